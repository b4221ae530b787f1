"""A core for each worker, so that its decoding, processing and writing threads leave the others' cores alone."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import platformdirs
from filelock import FileLock


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


@contextmanager
def one_core() -> Iterator[None]:
    """Keep this thread, and those it starts, to a core that no other worker of any batch has. With none free, roam."""
    cores = usable_cores()
    locks = platformdirs.user_cache_path("lastream") / "cores"
    first = os.getppid() % len(cores)  # batches that cannot see each other's locks should not all begin at core 0
    with ExitStack() as undo:
        for core in cores[first:] + cores[:first] if hasattr(os, "sched_setaffinity") else ():
            with suppress(OSError):  # taken
                undo.enter_context(FileLock(locks / f"{socket.gethostname()}-{core}.lock", blocking=False))
                os.sched_setaffinity(0, {core})
                undo.callback(os.sched_setaffinity, 0, cores)
                break
        yield
