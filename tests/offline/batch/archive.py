"""Small recordings, and workers that can be made to crash or to wait."""

import os

import cv2
import psutil

from tests.runs import belt, table, wait_until

RECIPE = "part: {outer_diameter_px: {min: 40, max: 46}}\n"
# Python runs this in every process. It acts only in a batch's workers, and on the name of the video that they opened.
MISHAPS = """
import os, pathlib, sys, time
here = pathlib.Path(__file__).parent
video = ""
def hook(event, arguments):
    global video
    name = os.path.basename(str(arguments[0])) if event == "open" else ""
    video = name if name.endswith(".avi") else video
    if name == "crash.avi":
        os.kill(os.getpid(), 9)  # SIGKILL or, on Windows, the exit status
    if name.endswith(".progress") and video.startswith("held") and (here / "hold").exists():
        (here / f"{os.getpid()}.held").touch()
        while (here / "hold").exists():
            time.sleep(0.02)
if "serve()" in sys.orig_argv[-1]:
    sys.addaudithook(hook)
"""


def video(path, seed=1, frames=60):
    path.parent.mkdir(exist_ok=True)
    source = belt(seed=seed)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 30, (320, 200), False)
    for index in range(frames):
        writer.write(source.render(index))
    writer.release()
    return path


def tables(folder):
    """Return the bytes of a run's parts.csv, which must have rows, and of its circles.csv."""
    assert table(folder / "parts.csv")
    return [(folder / name).read_bytes() for name in ("parts.csv", "circles.csv")]


def statuses(out):
    return {row["source"]: row["status"] for row in table(out / "summary.csv")}


class Mishaps:
    """Kills a worker that opens crash.avi. Until `release`, it holds up any whose video's name starts with `held`."""

    def __init__(self, tmp_path, monkeypatch):
        self._folder = tmp_path / "mishaps"
        self._folder.mkdir()
        (self._folder / "sitecustomize.py").write_text(MISHAPS)
        self.hold()
        monkeypatch.setenv("PYTHONPATH", str(self._folder), prepend=os.pathsep)

    def hold(self):
        (self._folder / "hold").touch()

    def held(self, count=1):
        """Wait until this many workers are held up, and return their processes."""
        wait_until(lambda: len(list(self._folder.glob("*.held"))) >= count)
        return [psutil.Process(int(path.stem)) for path in self._folder.glob("*.held")]

    def release(self):
        (self._folder / "hold").unlink()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
