"""Loading the compiled kernels, and compiling them if the cache lacks them."""

import gc
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pkgutil import resolve_name

from lastream.kernels import cache, jit
from lastream.kernels.cache_key import installation_key

# Groups of kernels that can compile in parallel, each with the functions that run its kernels once. The detector's
# kernels are one more group, which is named after its method and takes the longest. It needs "learning" only at its
# end, so another core has time to compile that. Otherwise the slowest come first.
_GROUPS = {
    "tracking": ["tracking.counter:exercise_counter", "scene.model:exercise_patterns"],
    "learning": ["detection.part_model:exercise_part_model"],
    "gauging": ["inspection.inspector:exercise_gauge", "inspection.inspector:exercise_calibrated_gauge"],
    "segmenting": ["scene.model:exercise_foreign"],
    "appearance": ["inspection.appearance.training:exercise_appearance"],
    "drawing": ["pipeline.overlay.canvas:exercise_kernels", "simulation.sensor:exercise_kernels"],
}
_FOR_GAUGING = ("gauging", "segmenting", "appearance")
_COMPILE = "import sys; from lastream.kernels.loading import compile_unclaimed; compile_unclaimed(sys.argv[1:])"


class _NotCachedError(BaseException):
    """Stops a load that would have to compile. It is no `Exception`, as Numba would wrap that in one of its own."""


def kernel_groups(method: str, gauging: bool) -> list[str]:
    """Return the names of the groups that a job needs, starting with that of the detector's `method`."""
    return [method, *(group for group in _GROUPS if gauging or group not in _FOR_GAUGING)]


def load_kernels(groups: Sequence[str], tell: Callable[[str], None]) -> None:
    """Load the kernels from the cache. If they are not there, subprocesses compile them first, in parallel.

    That keeps the compiler's memory out of this process. If several programs start at once, one compiles and the rest
    wait. `tell` is given a message for the user before anything compiles.
    """
    if cache.root() is None:
        warm_up(groups, lambda: tell("Compiling, as at every start: the user's cache folder cannot be written."))
    elif not _loads_from_cache(groups):
        from filelock import FileLock  # here, to keep it out of an ordinary start

        tell("Some code is not cached yet: compiling, which takes up to half a minute. Later starts are quick.")
        with FileLock(_lock_file("compiling")):
            if _loads_from_cache(groups):
                return
            processes = min(os.cpu_count() or 1, len(groups))
            with ThreadPoolExecutor() as pool:
                pool.map(_compile_in_subprocess, [groups] * processes)
        warm_up(groups)  # if a subprocess failed, this compiles what is missing, or raises the error


def warm_up(groups: Sequence[str], on_compile: Callable[[], None] | None = None) -> None:
    """Load the groups in this process. `on_compile` is called if one must compile."""

    def exercise() -> None:
        for group in groups:
            if group not in _GROUPS:
                resolve_name("lastream.detector:exercise_kernels")(group)
            for name in _GROUPS.get(group, ()):
                resolve_name(f"lastream.{name}")()

    jit.load(exercise, on_compile)


def compile_unclaimed(groups: Sequence[str]) -> None:
    """Compile each group that no other subprocess has locked, and then end the process."""
    from filelock import FileLock, Timeout

    gc.disable()  # collecting would scan the compiler's many objects again and again, and the process soon ends
    with ExitStack() as claims:
        for group in groups:
            with suppress(Timeout):
                claims.enter_context(FileLock(_lock_file(group), blocking=False))
                warm_up([group])
    os._exit(0)


def _lock_file(name: str) -> str:
    """Return a lock's path. Installations that share the cache compile different kernels, so each has its own locks."""
    return f"{cache.root()}/locks-{installation_key()}/{name}.lock"


def _loads_from_cache(groups: Sequence[str]) -> bool:
    """Load the groups, but stop and return False at the first kernel that would have to compile."""

    def interrupt() -> None:
        raise _NotCachedError

    try:
        warm_up(groups, interrupt)
    except _NotCachedError:
        return False
    return True


def _compile_in_subprocess(groups: Sequence[str]) -> None:
    subprocess.run([sys.executable, "-P", "-c", _COMPILE, *groups], capture_output=True, check=False)
