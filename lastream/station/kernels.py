"""Loading the compiled kernels, and compiling them if the cache lacks them."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from lastream import detector, jit
from lastream.appearance.training import warm_up_appearance
from lastream.inspection.inspector import warm_up_gauge
from lastream.ovals.finder import warm_up_ovals
from lastream.overlay import canvas
from lastream.segmentation.holes import warm_up_patterns
from lastream.segmentation.segmenter import warm_up_segmenter
from lastream.simulation import sensor
from lastream.tracking.counter import warm_up_counter

COMPILE = "import sys; from lastream.station.kernels import warm_up; warm_up(sys.argv[1:])"
GAUGING, DRAWING, TRACKING, OVALS = "gauging", "drawing", "tracking", "ovals"


class _NotCachedError(BaseException):
    """Not an Exception, which Numba would turn into one of its own."""


def kernel_groups(method: str, gauging: bool) -> list[str]:
    """Each group compiles on its own. One is the detector's method. DRAWING is the overlay and the simulator."""
    return [method, TRACKING, OVALS, DRAWING, *[GAUGING] * gauging]


def load_kernels(groups: Sequence[str], tell: Callable[[str], None]) -> None:
    """Load the kernels from the cache. If they are not there, other processes compile them first, side by side.

    That keeps the compiler's memory out of the run. Of several that start at once, one compiles and the rest wait.
    """
    folder = jit.cache_folder()
    if folder is None:
        warm_up(groups, lambda: tell("Compiling, as at every start: the user's cache folder cannot be written."))
    elif not _loads_from_cache(groups):
        from filelock import FileLock  # here, to keep it out of an ordinary start

        tell("First start: compiling, which takes a minute or so. Later starts are quick.")
        with FileLock(folder / "compiling.lock"):
            if _loads_from_cache(groups):
                return
            with ThreadPoolExecutor() as pool:
                pool.map(_compile_in_subprocess, groups)
        warm_up(groups)  # if that failed, this compiles or shows why it cannot


def warm_up(groups: Sequence[str], on_compile: Callable[[], None] | None = None) -> None:
    for group in groups:
        if group == GAUGING:
            warm_up_gauge(on_compile)
            warm_up_segmenter(on_compile)
            warm_up_appearance(on_compile)
        elif group == TRACKING:
            warm_up_counter(on_compile)
        elif group == OVALS:
            warm_up_ovals(on_compile)
        elif group == DRAWING:
            jit.load(canvas.exercise_kernels, on_compile)
            jit.load(sensor.exercise_kernels, on_compile)
        else:
            detector.warm_up(on_compile, group)
            warm_up_patterns(on_compile)


def _loads_from_cache(groups: Sequence[str]) -> bool:
    def interrupt() -> None:
        raise _NotCachedError

    try:
        warm_up(groups, interrupt)
    except _NotCachedError:
        return False
    return True


def _compile_in_subprocess(group: str) -> None:
    subprocess.run([sys.executable, "-P", "-c", COMPILE, group], capture_output=True, check=False)
