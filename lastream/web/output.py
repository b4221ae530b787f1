"""The live page. An update is made only while a viewer waits for one, and once for all of them.

It is begun just after a frame's result, when the next frame is furthest away, since every thread that runs
Python takes the GIL from the processing thread.
"""

import json
from importlib.resources import files
from pathlib import Path
from time import monotonic, sleep

import cv2
import numpy as np

from lastream.config.links.web import WebSettings
from lastream.outputs.crops import jpeg_of, thumbnail
from lastream.outputs.display import FOOTER_HEIGHT, HEADER_HEIGHT, Display, tally_height
from lastream.outputs.link import Link, LinkContext
from lastream.outputs.output import FrameReport, Message
from lastream.values.frame import grey_levels
from lastream.web.metrics import Metrics
from lastream.web.routes import ROUTES, Updates, why_read_only
from lastream.web.server import WebServer, application
from lastream.web.state import PageState, figures

OVERLAY_QUALITY = 70
SMALL_PX, SMALL_QUALITY = 480, 45  # of the picture for a slow link
SLOW_LINK_S = 30.0  # small pictures are made for so long after a viewer last asked for one
STILL_S = 3.0  # after so long without motion, the page says that nothing is moving
MOTION_CELLS = (64, 36)  # the picture is compared as the means of so many cells
MOVED_LEVELS = 6.0  # a cell whose grey level changes by more shows motion

PERIOD_S = 0.2
TIGHT_FPS = 35  # above this, an update is made in one gap between frames and sent in the next
WATCHED_S = 2.0  # since the last request, for a viewer to count as present
GOODBYE_S = 0.5  # for viewers to fetch the last update and its pictures


class WebOutput(Link[FrameReport]):
    name = "live page"
    unit = "updates"
    holds_source = False
    fault = None

    def __init__(self, settings: WebSettings, context: LinkContext) -> None:
        self._health = health = context.health
        self._controls = controls = context.controls
        self._state = state = PageState(context)
        self._why_read_only = why_read_only(settings)
        self._about: dict[str, object] = {"run": context.run_id, "source": context.source_name}
        self._picture, self._feed = _LivePicture(), Updates()
        self._due_s = 0.0
        self._busy = False
        self._unsent: tuple[bytes, bytes] | None = None
        shared = {"feed": self._feed, "metrics": Metrics(state, health), "rejects": state.rejects, "controls": controls}
        shared |= {"why_read_only": self._why_read_only, "is_open_to_operators": settings.is_open_to_operators}
        routes = application(settings, ROUTES, files(__package__) / "page", **shared)
        self._server = WebServer(settings, routes)

    def begin(self, folder: Path) -> None:
        self._state.rejects.folder = folder

    def pick(self, message: Message) -> FrameReport | None:
        self._state.note(message)
        if self._busy or not isinstance(message, FrameReport):
            return None
        if self._unsent or (self._feed.waiting and monotonic() >= self._due_s):
            self._busy = True  # so at most one frame is ever queued
            return message
        return None

    def write(self, item: FrameReport) -> None:
        try:
            if self._unsent:
                self._send(self._unsent)
            elif item.fps > TIGHT_FPS:
                self._unsent = self._update(item)
            else:
                self._send(self._update(item))
        finally:
            self._busy = False

    def idle(self) -> None:
        """Viewers get updates while no frames come too, so that they see the fault."""
        self._unsent = None
        if self._feed.waiting:
            self._send(self._update(self._state.latest))
        else:
            self._state.settle()

    def close(self) -> None:
        try:
            if monotonic() < self._feed.asked_s + WATCHED_S:
                self._send(self._update(self._state.latest, ended=True), is_last=True)
                sleep(GOODBYE_S)
        finally:
            self._server.close()
            self._state.rejects.close()

    def _update(self, report: FrameReport | None, ended: bool = False) -> tuple[bytes, bytes]:
        """One line of JSON, then the picture, so that the two always belong together."""
        self._due_s = monotonic() + PERIOD_S
        state = self._state
        state.settle()
        missed = state.missed
        trigger = missed or (report.result.trigger if report else None)
        with_small = monotonic() < self._feed.small_asked_s + SLOW_LINK_S
        jpeg, small_jpeg = (b"", b"") if missed else self._picture.of(report, with_small)
        update = self._about | self._commands(ended) | figures(state, self._health, self._controls.check(), ended)
        update |= {"is_still": self._picture.is_still, "result": trigger.values if trigger else None}
        line = _line(update)
        if not ended:
            return line + jpeg, line + small_jpeg
        parting = state.rejects.parting(state.totals.by_lot[state.in_force].judged.reasons)
        return _line(update | {"parting_rejects": parting}) + jpeg, line + small_jpeg

    def _commands(self, ended: bool) -> dict[str, object]:
        """What the page may offer."""
        controls, job = self._controls, self._state.job
        may = not (self._why_read_only or ended)
        return {
            "job": controls.job._asdict(),
            "jobs": list(controls.jobs.items()) if may else [],
            "can_trigger": may and bool(controls.trigger),
            "can_begin_lot": may and bool(controls.begin_lot),
            "can_check": may and bool(controls.begin_check) and (job.judges or job.is_triggered),
            "can_set_up": not ended and controls.set_up is not None,
            "why_read_only": "" if ended else self._why_read_only,
        }

    def _send(self, update: tuple[bytes, bytes], is_last: bool = False) -> None:
        self._unsent = None
        self._server.call(self._feed.publish, update, is_last)


def _line(update: dict[str, object]) -> bytes:
    return json.dumps(update, separators=(",", ":")).encode() + b"\n"


class _LivePicture:
    """The overlay without its panels, whose figures the page shows larger. A frame is drawn only once."""

    def __init__(self) -> None:
        self._display = Display("")
        self._frame: int | None = None
        self._jpegs = b"", b""
        self._cells: np.ndarray | None = None  # the picture in a few cells, when it last moved
        self._moved_s = self._seen_s = 0.0

    @property
    def is_still(self) -> bool:
        return self._seen_s - self._moved_s > STILL_S

    def of(self, report: FrameReport | None, with_small: bool) -> tuple[bytes, bytes]:
        """The JPEG at full size, and the one for a slow link."""
        if report and report.result.frame.index != self._frame:
            top = HEADER_HEIGHT + tally_height(report.result.totals)
            picture = self._display.draw(report)[top:-FOOTER_HEIGHT]
            jpeg = jpeg_of(picture, OVERLAY_QUALITY)
            self._jpegs = jpeg, thumbnail(picture, SMALL_PX, SMALL_QUALITY) if with_small else jpeg
            self._frame = report.result.frame.index
            if not report.result.trigger:
                self._watch_for_motion(report)
        return self._jpegs

    def _watch_for_motion(self, report: FrameReport) -> None:
        frame = report.result.frame
        self._seen_s = monotonic()
        samples = cv2.resize(frame.image, [4 * side for side in MOTION_CELLS], interpolation=cv2.INTER_NEAREST)
        cells = cv2.resize(grey_levels(samples, frame.white_level), MOTION_CELLS, interpolation=cv2.INTER_AREA)
        if self._cells is None or np.abs(cells - self._cells).max() > MOVED_LEVELS:
            self._cells, self._moved_s = cells, self._seen_s
