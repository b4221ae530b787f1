"""Loading the heavy libraries, and saying why if that is slow or fails."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from lastream.cli.terminal import note
from lastream.errors import LastreamError

SYSTEM_LIBRARIES = "On Debian or Ubuntu: sudo apt-get install libgl1 libglib2.0-0"
COMPILE = "import sys; from lastream.cli.startup import warm_up; warm_up(sys.argv[1:])"
GAUGING = "gauging"


class _NotCachedError(BaseException):
    """Not an Exception, which the loader would take for a damaged cache."""


def require_opencv() -> None:
    """Call this before importing anything that needs OpenCV."""
    try:
        import_module("cv2")
    except ImportError as error:
        remedy = f"It needs system libraries, even with no screen. {SYSTEM_LIBRARIES}"
        raise LastreamError(f"OpenCV cannot be loaded: {error}. {remedy if '.so' in str(error) else ''}") from None


def get_ready(want_window: bool, method: str = "la", gauging: bool = False) -> bool:
    """Load or compile the kernels, before any camera opens. Returns whether to open a window."""
    from lastream.outputs.window import why_no_window

    with ThreadPoolExecutor(1) as pool:
        probe = pool.submit(why_no_window) if want_window else None
        _load_kernels([method, *[GAUGING] * gauging])
    if probe and probe.result():
        note(f"Running without a window: {probe.result()}.")
    return probe is not None and probe.result() is None


def warm_up(groups: Sequence[str], on_compile: Callable[[], None] | None = None) -> None:
    """A group of kernels is a detector's method, or GAUGING."""
    from lastream import detector

    for group in groups:
        if group == GAUGING:
            from lastream.inspection import inspector
            from lastream.objects import finder

            inspector.warm_up(on_compile)
            finder.warm_up(on_compile)
        else:
            detector.warm_up(on_compile, group)


def _load_kernels(groups: Sequence[str]) -> None:
    """Other processes compile, side by side, and this one loads the result from the cache, as every later one will.

    That keeps the compiler's memory out of the run.
    """
    from lastream import jit

    def interrupt() -> None:
        raise _NotCachedError

    def compile_apart(group: str) -> None:
        subprocess.run([sys.executable, "-P", "-c", COMPILE, group], capture_output=True, check=False)

    if jit.cache_folder() is None:
        warm_up(groups, lambda: note("Compiling, as at every start: the user's cache folder cannot be written."))
        return
    try:
        warm_up(groups, interrupt)
    except _NotCachedError:
        note("First start: compiling, which takes up to a minute. Later starts are quick.")
        with ThreadPoolExecutor() as pool:
            pool.map(compile_apart, groups)
        warm_up(groups)  # if that failed, this compiles or shows why it cannot
