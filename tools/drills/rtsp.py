"""Read from a real RTSP server on loopback, lose it in three ways, and recover. Exits 1 if any check fails.

Needs ffmpeg and mediamtx, and a system with SIGSTOP:
    micromamba create -p mediamtx -c conda-forge mediamtx
    uv run python -m tools.drills.rtsp --mediamtx mediamtx/bin/mediamtx
"""

import argparse
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import yaml

from lastream.sources import SourceSettings
from tools.drills.source_checks import Checks, Watch

USER, PASSWORD = "viewer", "only-for-this-check"
MOVING, STILL = "testsrc2=size=320x240:rate=25", "smptebars=size=320x240:rate=25,hue=s=0"
SETTINGS = SourceSettings(stall_timeout_s=1, freeze_timeout_s=1, open_timeout_s=5)
OTHER_PROTOCOLS = ("rtmp", "hls", "webrtc", "srt")


class Server:
    """mediamtx with RTSP alone, and an ffmpeg that publishes H.264 to it."""

    def __init__(self, program: str, folder: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._program = program
        self._folder = folder
        self.mediamtx: subprocess.Popen | None = None
        self.ffmpeg: subprocess.Popen | None = None
        users = [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}]},
        ]
        config = {"rtspAddress": f"127.0.0.1:{self.port}", "rtspTransports": ["tcp"], "logLevel": "error"}
        config |= {"authInternalUsers": users, "paths": {"all_others": None}} | dict.fromkeys(OTHER_PROTOCOLS, False)
        (folder / "mediamtx.yml").write_text(yaml.safe_dump(config))

    def address(self, password: str = PASSWORD, path: str = "belt") -> str:
        return f"rtsp://{USER}:{password}@127.0.0.1:{self.port}/{path}"

    def start(self, scene: str = MOVING) -> None:
        self.mediamtx = subprocess.Popen([self._program, "mediamtx.yml"], cwd=self._folder)
        time.sleep(1)
        if self.mediamtx.poll() is not None:
            sys.exit("mediamtx did not start.")
        encode = "-c:v libx264 -preset ultrafast -tune zerolatency -pix_fmt yuv420p -qp 20 -g 25"
        publish = f"-f rtsp -rtsp_transport tcp rtsp://127.0.0.1:{self.port}/belt"
        self.ffmpeg = subprocess.Popen(f"ffmpeg -nostdin -v quiet -re -f lavfi -i {scene} {encode} {publish}".split())
        time.sleep(1.5)

    def signaller(self, number: int) -> Callable[[], None]:
        """Return a function that sends this signal to ffmpeg."""
        return lambda: self.ffmpeg.send_signal(number)

    def stop(self) -> None:
        for process in filter(None, (self.mediamtx, self.ffmpeg)):
            process.kill()
            process.wait()


def check_refusals(server: Server, checks: Checks) -> None:
    checks.refused(server.address(), "refused")
    server.start()
    checks.refused(server.address(password=PASSWORD + "-not"), "password is wrong")
    checks.refused(server.address(path="other"), "no stream at this path")


def check_faults(server: Server, checks: Checks) -> None:
    with Watch(server.address(), SETTINGS) as watch:
        frames = watch.frames(50)
        moving = len(frames) == 50 and not np.array_equal(frames[0].image, frames[-1].image)
        figures = f"{len(frames)} frames at {watch.source.fps:g} fps, {watch.capture.dropped} dropped"
        checks.expect(moving and frames[0].image.shape == (240, 320, 3), f"{watch.source.name}: {figures}")
        checks.recovers(watch, "lost", server.stop, server.start)
        checks.recovers(watch, "stalled", server.signaller(signal.SIGSTOP), server.signaller(signal.SIGCONT))
        server.mediamtx.send_signal(signal.SIGSTOP)
        watch.until(lambda: watch.capture.fault)
        watch.wait(1)
        took_s = watch.stop()
        checks.expect(watch.capture.fault and took_s < 1, f"stopped in {took_s:.2f} s while the server hangs")
    server.stop()


def check_still_scene(server: Server, checks: Checks) -> None:
    server.start(STILL)
    with Watch(server.address(), SETTINGS) as watch:
        frames = watch.frames(75)
        equal = sum(np.array_equal(frame.image, frames[-1].image) for frame in frames)
        checks.expect(equal > 50 and not watch.events, f"a still scene is no fault ({equal} equal frames)")
        checks.expect(frames[-1].image.ndim == 2, "a grey stream has one plane")


def run_checks(mediamtx: str) -> int:
    checks = Checks()
    with tempfile.TemporaryDirectory() as folder:
        server = Server(mediamtx, Path(folder))
        try:
            for check in (check_refusals, check_faults, check_still_scene):
                check(server, checks)
        finally:
            server.stop()
    return checks.failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mediamtx", default="mediamtx", help="the program, if it is not on the PATH")
    parser.add_argument("--inner", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    mediamtx = shutil.which(args.mediamtx)
    if not (mediamtx and shutil.which("ffmpeg")):
        parser.error("mediamtx or ffmpeg is missing")
    if args.inner:
        return bool(run_checks(str(Path(mediamtx).absolute())))
    # The checks run in a child process, so that what the C libraries print is captured too.
    this_drill = [sys.executable, "-m", "tools.drills.rtsp", *sys.argv[1:], "--inner"]
    child = subprocess.run(this_drill, capture_output=True, text=True)
    print(child.stdout + child.stderr, end="")
    checks = Checks()
    checks.expect(PASSWORD not in child.stdout + child.stderr, "the password is nowhere in the output")
    checks.expect(not child.stderr, "stderr is empty")
    checks.expect(child.returncode == 0, "all checks passed")
    return bool(checks.failed)


if __name__ == "__main__":
    sys.exit(main())
