"""The output that serves the live page. An update is made only while a viewer waits, and once for all viewers.

Work on it begins just after a frame's result, when the next frame is furthest away, since every thread that runs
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
from lastream.web.routes import ROUTES, Update, UpdateFeed, why_read_only
from lastream.web.server import WebServer, application
from lastream.web.state import PageState, figures

OVERLAY_QUALITY = 70
SMALL_PX, SMALL_QUALITY = 480, 45  # of the picture for a slow link
SLOW_LINK_S = 30.0  # small pictures are made for this long after a viewer last asked for one
NO_MOTION_S = 3.0  # after this long without motion, the page says that nothing is moving
MOTION_CELLS = (64, 36)  # pictures are compared as the means of a grid of cells
MOTION_LEVELS = 6.0  # a cell whose grey level changes by more shows motion

UPDATE_PERIOD_S = 0.2
SPLIT_UPDATE_FPS = 35  # above this, an update is made in one gap between frames and sent in the next
VIEWER_TIMEOUT_S = 2.0  # a viewer counts as present for this long after its last request
FINAL_UPDATE_S = 0.5  # the server stays up for this long, for viewers to fetch the last update and its pictures


class WebOutput(Link[FrameReport]):
    name = "live page"
    unit = "updates"
    holds_source = False
    fault = None

    def __init__(self, settings: WebSettings, context: LinkContext) -> None:
        self._health = context.health
        self._controls = context.controls
        self._state = PageState(context)
        self._why_read_only = why_read_only(settings)
        self._run_names: dict[str, object] = {"run": context.run_id, "source": context.source_name}
        self._picture = _LivePicture()
        self._feed = UpdateFeed()
        self._next_update_s = 0.0
        self._is_frame_queued = False
        self._unsent: Update | None = None
        served = application(
            settings,
            ROUTES,
            files(__package__) / "page",
            feed=self._feed,
            metrics=Metrics(self._state, self._health),
            rejects=self._state.rejects,
            controls=self._controls,
            why_read_only=self._why_read_only,
            is_open_to_operators=settings.is_open_to_operators,
        )
        self._server = WebServer(settings, served)

    def begin(self, folder: Path) -> None:
        self._state.rejects.folder = folder

    def pick(self, message: Message) -> FrameReport | None:
        self._state.note(message)
        if self._is_frame_queued or not isinstance(message, FrameReport):
            return None
        if self._unsent or (self._feed.waiting and monotonic() >= self._next_update_s):
            self._is_frame_queued = True
            return message
        return None

    def write(self, item: FrameReport) -> None:
        try:
            if self._unsent:
                self._send(self._unsent)
            elif item.fps > SPLIT_UPDATE_FPS:
                self._unsent = self._make_update(item)
            else:
                self._send(self._make_update(item))
        finally:
            self._is_frame_queued = False

    def idle(self) -> None:
        """Keep updating the viewers while no frames come, so that they see the fault."""
        self._unsent = None
        if self._feed.waiting:
            self._send(self._make_update(self._state.latest_report))
        else:
            self._state.apply_queued()

    def close(self) -> None:
        try:
            if monotonic() < self._feed.asked_s + VIEWER_TIMEOUT_S:
                self._send(self._make_update(self._state.latest_report, ended=True), is_last=True)
                sleep(FINAL_UPDATE_S)
        finally:
            self._server.close()
            self._state.rejects.close()

    def _make_update(self, report: FrameReport | None, ended: bool = False) -> Update:
        self._next_update_s = monotonic() + UPDATE_PERIOD_S
        state = self._state
        state.apply_queued()
        trigger = state.missed_trigger
        if trigger:  # the last frame must not be shown as if it were this trigger's
            jpeg = small_jpeg = b""
        else:
            trigger = report.result.trigger if report else None
            with_small = monotonic() < self._feed.small_asked_s + SLOW_LINK_S
            jpeg, small_jpeg = self._picture.jpegs_of(report, with_small)
        fields = {
            **self._run_names,
            **self._offered_commands(ended),
            **figures(state, self._health, self._controls.check(), ended),
            "is_still": self._picture.is_still,
            "result": trigger.values if trigger else None,
        }
        line = _json_line(fields)
        if not ended:
            return Update(line + jpeg, line + small_jpeg)
        fields["final_rejects"] = state.rejects.final_cards(state.totals.by_lot[state.in_force].judged.reasons)
        return Update(_json_line(fields) + jpeg, line + small_jpeg)

    def _offered_commands(self, ended: bool) -> dict[str, object]:
        """Return which commands the page may offer."""
        controls = self._controls
        job = self._state.job
        takes_commands = not (self._why_read_only or ended)
        return {
            "job": controls.job._asdict(),
            "jobs": list(controls.jobs.items()) if takes_commands else [],
            "can_trigger": takes_commands and bool(controls.trigger),
            "can_begin_lot": takes_commands and bool(controls.begin_lot),
            "can_check": takes_commands and bool(controls.begin_check) and (job.judges or job.is_triggered),
            "can_set_up": not ended and controls.set_up is not None,
            "why_read_only": "" if ended else self._why_read_only,
        }

    def _send(self, update: Update, is_last: bool = False) -> None:
        self._unsent = None
        self._server.call(self._feed.publish, update, is_last)


def _json_line(fields: dict[str, object]) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


class _LivePicture:
    """Draws the overlay without its panels, whose figures the page shows itself. A frame is drawn only once."""

    def __init__(self) -> None:
        self._display = Display("")
        self._drawn_index: int | None = None
        self._jpegs = b"", b""
        self._cells: np.ndarray | None = None  # the picture in a few cells, when it last moved
        self._moved_s = 0.0
        self._seen_s = 0.0

    @property
    def is_still(self) -> bool:
        return self._seen_s - self._moved_s > NO_MOTION_S

    def jpegs_of(self, report: FrameReport | None, with_small: bool) -> tuple[bytes, bytes]:
        """Return the JPEG at full size, and the one for a slow link. Without `with_small`, they are the same."""
        if report and report.result.frame.index != self._drawn_index:
            top = HEADER_HEIGHT + tally_height(report.result.totals)
            picture = self._display.draw(report)[top:-FOOTER_HEIGHT]
            jpeg = jpeg_of(picture, OVERLAY_QUALITY)
            small_jpeg = thumbnail(picture, SMALL_PX, SMALL_QUALITY) if with_small else jpeg
            self._jpegs = jpeg, small_jpeg
            self._drawn_index = report.result.frame.index
            if not report.result.trigger:
                self._watch_for_motion(report)
        return self._jpegs

    def _watch_for_motion(self, report: FrameReport) -> None:
        frame = report.result.frame
        self._seen_s = monotonic()
        samples = cv2.resize(frame.image, [4 * side for side in MOTION_CELLS], interpolation=cv2.INTER_NEAREST)
        cells = cv2.resize(grey_levels(samples, frame.white_level), MOTION_CELLS, interpolation=cv2.INTER_AREA)
        if self._cells is None or np.abs(cells - self._cells).max() > MOTION_LEVELS:
            self._cells = cells
            self._moved_s = self._seen_s
