"""The window, which belongs to the main thread. It shows the newest result and skips the rest."""

import os
import subprocess
import sys
from pathlib import Path
from time import perf_counter

import cv2
import numpy as np

from lastream.detector import edge_map
from lastream.outputs.controls import CheckState
from lastream.outputs.display import Display
from lastream.outputs.health import Fault
from lastream.outputs.output import Event, FrameReport
from lastream.station.station import Station
from lastream.system.files import create_unique_png, write_png

NAME = "lastream"
KEYS = "[space] pause   [n] step   [e] edges   [s] snapshot   [q] quit"
REFRESH_S = 1 / 30
NOTICE_S = 5.0
ESCAPE = "\x1b"
PROBE = "import cv2; cv2.namedWindow('probe'); cv2.destroyAllWindows()"
PROBE_TIMEOUT_S = 15


def why_no_window() -> str | None:
    """Return why no window can open, or None if one can.

    OpenCV aborts the process if it cannot reach the display, so another process tries first.
    """
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return "there is no display"
    try:
        # -P: a cv2.py in the user's working folder must not be run.
        subprocess.run([sys.executable, "-P", "-c", PROBE], capture_output=True, timeout=PROBE_TIMEOUT_S, check=True)
    except (OSError, subprocess.SubprocessError):
        return "OpenCV cannot open a window on this display"
    return None


class Window:
    """The overlay and its keys. A pause stops a file; with a live source it freezes only the picture, not the count."""

    def __init__(self, station: Station, title: str, snapshots: Path) -> None:
        self.quit = False
        self._station = station
        self._snapshots = snapshots
        self._controls = station.controls
        self._controls.has_window = True
        keys = KEYS
        if self._controls.begin_check:
            keys = f"[c] check   {keys}"
        if station.takes_triggers:
            keys = f"[t] trigger   {keys}"
        self._display = Display(title, keys)
        self._paused = False
        self._shows_edges = False
        self._was_visible = False
        self._paused_report: FrameReport | None = None  # of a live source
        self._drawn_report: FrameReport | None = None
        self._drawn_state: tuple[object, ...] = ()  # nothing is drawn again until this changes
        self._notice = ""
        self._notice_until_s = 0.0
        self._overlay = np.empty((0, 0, 3), np.uint8)
        self._next_s = perf_counter()
        cv2.namedWindow(NAME, cv2.WINDOW_NORMAL | cv2.WINDOW_KEEPRATIO | cv2.WINDOW_GUI_NORMAL)

    def refresh(self) -> None:
        """Draw, and then wait for a key until the next refresh is due."""
        self._draw()
        self._next_s = max(self._next_s + REFRESH_S, perf_counter())
        key = cv2.waitKey(max(1, round(1e3 * (self._next_s - perf_counter()))))
        if key > 0:
            self._on_key(chr(key & 0xFF).lower())
        self.quit |= self._was_closed()

    def notify(self, text: str) -> None:
        self._notice = text
        self._notice_until_s = perf_counter() + NOTICE_S

    def close(self) -> None:
        cv2.destroyAllWindows()
        cv2.waitKey(1)

    def _draw(self) -> None:
        report = self._paused_report or self._station.latest
        fault = self._why_no_picture()
        notice = self._current_notice()
        frame_index = report.result.frame.index if report else None
        state = (frame_index, fault, notice, self._shows_edges)
        if state == self._drawn_state:
            return
        picture = edge_map(report.result.frame.image) if report and self._shows_edges else None
        overlay = self._display.draw(report, picture, fault, notice)
        cv2.imshow(NAME, overlay)
        if overlay.shape != self._overlay.shape:
            cv2.resizeWindow(NAME, overlay.shape[1], overlay.shape[0])
        if report and not self._paused:
            report.stamp.mark_drawn()
        self._drawn_state = state
        self._drawn_report = report
        self._overlay = overlay

    def _why_no_picture(self) -> str | None:
        """Return the banner's text, if any. After a missed trigger, an older verdict must not look like the latest."""
        missed = self._station.missed
        return self._station.fault or (f"Trigger {missed.frame} is UNKNOWN: {missed.detail}." if missed else None)

    def _current_notice(self) -> str:
        notices = []
        check = self._controls.check()
        if check.state is CheckState.RUNNING:
            notices.append(f"SHIFT CHECK: {check.left} known bad to come")
        elif check.state.blocks_ready:
            notices.append("NOT READY: press c for a shift check")
        if perf_counter() < self._notice_until_s and not self._station.fault:
            notices.append(self._notice)
        notices += [f"FAULT: {fault}" for fault in self._station.health.faults() if fault is not Fault.CAMERA]
        if self._paused:
            notices.insert(0, "PICTURE PAUSED - counting goes on" if self._station.live else "PAUSED")
        return "  |  ".join(notices)

    def _on_key(self, key: str) -> None:
        if key in ("q", ESCAPE):
            self.quit = True
        elif key in (" ", "p"):
            self._pause(not self._paused)
        elif key in ("n", "."):
            self._step()
        elif key == "t":
            self._station.trigger()
        elif key == "c":
            self._begin_or_cancel_check()
        elif key == "e":
            self._shows_edges = not self._shows_edges
        elif key == "s":
            self._snapshot()

    def _begin_or_cancel_check(self) -> None:
        controls = self._controls
        if controls.cancel_check and controls.check().state is CheckState.RUNNING:
            controls.cancel_check()
        elif controls.begin_check:
            refusal = controls.begin_check()
            if refusal:
                self.notify(refusal)

    def _pause(self, paused: bool) -> None:
        self._paused = paused
        if self._station.live:
            self._paused_report = self._station.latest if paused else None
        else:
            self._station.pause.set(paused)

    def _step(self) -> None:
        if self._paused and not self._station.live:
            self._station.pause.step()
        else:
            self._pause(True)

    def _snapshot(self) -> None:
        """Save the overlay as it is shown, and the raw frame."""
        report = self._drawn_report
        if report is None:
            return
        stem = f"frame-{report.result.frame.index:06}"
        try:
            self._snapshots.mkdir(exist_ok=True)
            path = create_unique_png(self._snapshots, f"{stem}-overlay")
            write_png(path, self._overlay)
            write_png(create_unique_png(self._snapshots, stem), report.result.frame.image)
        except OSError as error:
            self._station.tell(Event("output failed", f"The snapshot cannot be written: {error.strerror}."))
        else:
            self._station.tell(Event("snapshot", f"Saved {path}"))

    def _was_closed(self) -> bool:
        """Whether the user closed the window. Some backends never report it visible, so only a change counts."""
        try:
            visible = cv2.getWindowProperty(NAME, cv2.WND_PROP_VISIBLE) >= 1
        except cv2.error:
            visible = False
        self._was_visible |= visible
        return self._was_visible and not visible
