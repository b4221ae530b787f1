"""The live page. An update is made only while a viewer waits for one, and once for all of them.

It is begun just after a frame's result, when the next frame is furthest away, since every thread that runs
Python takes the GIL from the processing thread.
"""

import json
from ipaddress import ip_address
from time import monotonic, sleep

from lastream.config.sections import WebSettings
from lastream.outputs.crops import jpeg_of
from lastream.outputs.display import FOOTER_HEIGHT, HEADER_HEIGHT, Display, tally_height
from lastream.outputs.health import Health
from lastream.outputs.output import FrameReport, Message, Output
from lastream.web.server import Feed, Metrics, WebServer, application
from lastream.web.state import PageState, figures

OVERLAY_QUALITY = 70

PERIOD_S = 0.2
TIGHT_FPS = 35  # above this, an update is made in one gap between frames and sent in the next
WATCHED_S = 2.0  # since the last request, for a viewer to count as present
GOODBYE_S = 0.5  # for viewers to fetch the last update and its pictures


class WebOutput(Output[FrameReport]):
    name = "live page"
    unit = "updates"
    holds_source = False
    fault = None

    def __init__(self, settings: WebSettings, health: Health, state: PageState, run_id: str, source: str) -> None:
        """Raises OutputError if it cannot listen. `source` is shown, so it must hold no password."""
        self._health, self._state = health, state
        self._about = {"run": run_id, "source": source}
        self._picture, self._feed = _LivePicture(), Feed()
        self._due_s = 0.0
        self._busy = False
        self._unsent: bytes | None = None
        on_loopback = ip_address(settings.host).is_loopback
        routes = application(self._feed, Metrics(state, health), lambda n: state.rejects.pictures.get(n), on_loopback)
        self._server = WebServer(settings, routes)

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

    def _update(self, report: FrameReport | None, ended: bool = False) -> bytes:
        """One line of JSON, then the picture, so that the two always belong together."""
        self._due_s = monotonic() + PERIOD_S
        self._state.settle()
        line = json.dumps(self._about | figures(self._state, self._health, ended), separators=(",", ":"))
        return b"\n".join((line.encode(), self._picture.of(report)))

    def _send(self, update: bytes, is_last: bool = False) -> None:
        self._unsent = None
        self._server.call(self._feed.publish, update, is_last)


class _LivePicture:
    """The overlay without its panels, whose figures the page shows larger. A frame is drawn only once."""

    def __init__(self) -> None:
        self._display = Display("")
        self._frame: int | None = None
        self._jpeg = b""

    def of(self, report: FrameReport | None) -> bytes:
        if report and report.result.frame.index != self._frame:
            top = HEADER_HEIGHT + tally_height(report.result.totals)
            self._jpeg = jpeg_of(self._display.draw(report)[top:-FOOTER_HEIGHT], OVERLAY_QUALITY)
            self._frame = report.result.frame.index
        return self._jpeg
