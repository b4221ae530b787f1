"""Loading the heavy libraries, and saying why if that is slow or fails."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from lastream.cli.terminal import note
from lastream.errors import LastreamError

SYSTEM_LIBRARIES = "On Debian or Ubuntu: sudo apt-get install libgl1 libglib2.0-0"
COMPILE = "import sys; from lastream.detector import warm_up; warm_up(method=sys.argv[1])"


class _NotCachedError(BaseException):
    """Not an Exception, which the loader would take for a damaged cache."""


def require_opencv() -> None:
    """Call this before importing anything that needs OpenCV."""
    try:
        import_module("cv2")
    except ImportError as error:
        remedy = f"It needs system libraries, even with no screen. {SYSTEM_LIBRARIES}"
        raise LastreamError(f"OpenCV cannot be loaded: {error}. {remedy if '.so' in str(error) else ''}") from None


def get_ready(want_window: bool, method: str = "la") -> bool:
    """Load or compile the detector, before any camera opens. Returns whether to open a window."""
    from lastream.outputs.window import why_no_window

    with ThreadPoolExecutor(1) as pool:
        probe = pool.submit(why_no_window) if want_window else None
        _load_detector(method)
    if probe and probe.result():
        note(f"Running without a window: {probe.result()}.")
    return probe is not None and probe.result() is None


def _load_detector(method: str) -> None:
    """Another process compiles, and this one loads the result from the cache, as every later one will.

    That keeps the compiler's memory out of the run.
    """
    from lastream.detector import warm_up
    from lastream.jit import cache_folder

    def interrupt() -> None:
        raise _NotCachedError

    if cache_folder() is None:
        why = "Compiling the detector, as at every start: the user's cache folder cannot be written."
        warm_up(lambda: note(why), method)
        return
    try:
        warm_up(interrupt, method)
    except _NotCachedError:
        note("First start: compiling the detector, which takes up to a minute. Later starts are quick.")
        subprocess.run([sys.executable, "-P", "-c", COMPILE, method], capture_output=True, check=False)
        warm_up(method=method)  # if that failed, this compiles or shows why it cannot
