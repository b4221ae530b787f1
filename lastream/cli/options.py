"""What the commands share: options, loading the heavy libraries, and signals."""

import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from lastream.cli.terminal import note
from lastream.values.errors import LastreamError

ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The job: a YAML file in which every key is optional.")
]
Out = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="Where results go; by default a new folder in recordings/.")
]
Checks = Annotated[
    list[str] | None,
    typer.Option("--check", metavar="NAME", help="Your own check: FILE.py:FUNCTION or MODULE:FUNCTION. Repeatable."),
]
NoDisplay = Annotated[bool, typer.Option("--no-display", help="Open no window.")]
Record = Annotated[bool, typer.Option("--record", help="Save the overlay video, and the raw frames for a replay.")]
WebPort = Annotated[
    int | None,
    typer.Option("--web", metavar="PORT", min=1, max=65535, help="Serve a live page, and /metrics, on this port."),
]
MaxFrames = Annotated[int | None, typer.Option("--max-frames", metavar="N", min=1, help="Stop after N frames.")]

SYSTEM_LIBRARIES = "On Debian or Ubuntu: sudo apt-get install libgl1 libglib2.0-0"


def require_opencv() -> None:
    """Call this before importing anything that needs OpenCV."""
    try:
        import_module("cv2")
    except ImportError as error:
        remedy = f"It needs system libraries, even with no screen. {SYSTEM_LIBRARIES}"
        raise LastreamError(f"OpenCV cannot be loaded: {error}. {remedy if '.so' in str(error) else ''}") from None


def get_ready(want_window: bool, method: str = "la", gauging: bool = False) -> bool:
    """Load or compile the kernels before any camera opens, and return whether a window is wanted and can open."""
    from lastream.cli.window import why_no_window
    from lastream.kernels.loading import kernel_groups, load_kernels

    with ThreadPoolExecutor(1) as pool:
        probe = pool.submit(why_no_window) if want_window else None
        load_kernels(kernel_groups(method, gauging), note)
    if probe is None:
        return False
    obstacle = probe.result()
    if obstacle:
        note(f"Running without a window: {obstacle}.")
    return obstacle is None


@dataclass(slots=True)
class SignalRequests:
    """What the signals that have arrived ask for."""

    stop: bool = False
    reload: bool = False


@contextmanager
def noting_signals() -> Iterator[SignalRequests]:
    """Turn signals into flags, so that none can interrupt a write. A SIGHUP that `nohup` ignores stays ignored."""
    requests = SignalRequests()
    meanings = {signal.SIGINT: "stop", signal.SIGTERM: "stop"}
    if sys.platform != "win32":
        meanings[signal.SIGUSR1] = "reload"
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            meanings[signal.SIGHUP] = "stop"

    def set_flag(number: int, _: object) -> None:
        setattr(requests, meanings[signal.Signals(number)], True)

    previous = {number: signal.signal(number, set_flag) for number in meanings}
    if sys.platform != "win32":
        blocked = signal.pthread_sigmask(signal.SIG_UNBLOCK, meanings)
    try:
        yield requests
    finally:
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
        for number, handler in previous.items():
            signal.signal(number, handler)
