"""The real window, on a virtual screen, with real key presses."""

import os
import shutil
import subprocess

import cv2
import numpy as np
import pytest

from lastream.outputs.display import FOOTER_HEIGHT, HEADER_HEIGHT
from tests.runs import belt, line_count, manifest, sim, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.environ.get("CI") != "true" and not (shutil.which("Xvfb") and shutil.which("xdotool")),
        reason="needs Xvfb and xdotool",
    ),
]


@pytest.fixture(scope="module")
def display():
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1280x900x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield {"DISPLAY": f":{int(server.stdout.readline())}", "QT_QPA_PLATFORM": "xcb"}
        server.terminate()


class Desk:
    """Somebody at the window of a run."""

    def __init__(self, spawn, display, folder, source):
        self.folder = folder
        self._env = os.environ | display
        self.process = spawn("run", source, "--out", folder, env=display)
        wait_until(lambda: line_count(folder / "frames.csv") > 1)
        window = self._xdotool("search", "--sync", "--onlyvisible", "--name", "^lastream$").split()[0]
        self._xdotool("windowfocus", "--sync", window)
        wait_until(self._answers_a_key)

    def press(self, key):
        self._xdotool("key", key, "sleep", "0.15")

    def snapshot(self):
        """The number of the frame on the screen, the frame itself, and the overlay."""
        shutil.rmtree(self.folder / "snapshots", ignore_errors=True)
        logged = self._snapshots_logged()
        self.press("s")
        wait_until(lambda: self._snapshots_logged() > logged)
        overlay, frame = sorted((self.folder / "snapshots").iterdir())
        return int(frame.stem.split("-")[1]), cv2.imread(str(frame), cv2.IMREAD_UNCHANGED), cv2.imread(str(overlay))

    def quit(self):
        self.press("q")
        assert self.process.wait(60) == 0
        return manifest(self.folder)["totals"]

    def _answers_a_key(self):
        """A window that is still opening can lose a key: OpenCV keeps only the last one that came while it was busy."""
        self._xdotool("key", "s", "sleep", "0.5")
        return self._snapshots_logged() > 0

    def _snapshots_logged(self):
        return (self.folder / "events.csv").read_text().count(",snapshot,")

    def _xdotool(self, *arguments):
        return subprocess.check_output(["xdotool", *arguments], env=self._env, text=True, timeout=60)


def black_share(overlay):
    return (overlay[HEADER_HEIGHT:-FOOTER_HEIGHT] == 0).mean()


def test_pausing_a_live_source_holds_the_picture_but_not_the_count(spawn, display, tmp_path):
    desk = Desk(spawn, display, tmp_path / "out", sim())
    desk.press("space")
    held, frame, overlay = desk.snapshot()
    np.testing.assert_array_equal(frame, belt().render(held))
    parts = line_count(desk.folder / "parts.csv")
    wait_until(lambda: line_count(desk.folder / "parts.csv") > parts + 1)
    desk.press("e")
    still_held, _, edges = desk.snapshot()
    assert still_held == held
    assert black_share(edges) > 0.5 > black_share(overlay)
    desk.press("space")
    assert desk.snapshot()[0] > held
    assert desk.quit()["ended"] == "stopped"


def test_pausing_a_file_holds_it_and_a_step_is_one_frame(spawn, display, tmp_path):
    desk = Desk(spawn, display, tmp_path / "out", sim(paced=False))
    desk.press("space")
    held = desk.snapshot()[0]
    desk.press("n")
    desk.press("n")
    wait_until(lambda: line_count(desk.folder / "frames.csv") >= held + 4)
    assert desk.snapshot()[0] == held + 2
    totals = desk.quit()
    assert (totals["frames"], totals["dropped"]) == (held + 3, 0)
