"""The program's entry. It imports little, so that the reload signal is blocked before it can kill the process."""

import gc
import os
import signal
import sys

# Allocations between garbage collections. With Python's default of 700, the collector would walk the imported modules
# and a crowded frame's parts again and again.
GC_OBJECTS = 50_000


def main() -> None:
    if sys.platform == "win32":
        from lastream.system.console import treat_stops_as_ctrl_c

        treat_stops_as_ctrl_c()
    else:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])  # a reload stays pending until a run handles it
    gc.set_threshold(GC_OBJECTS)
    # The matrices are small, and BLAS's threads spin: on a busy computer they made teaching four times as slow.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from lastream import cli

    try:
        cli.main()
    finally:
        gc.freeze()  # or the collector would walk all of Numba's objects at exit


if __name__ == "__main__":
    main()
