"""The program's entry. It is kept bare, so that the first thing done is to make a reload harmless."""

import gc
import os
import signal
import sys

# Between collections. With Python's 700, the imports would be walked again and again, as would a crowded frame's parts.
GC_OBJECTS = 50_000


def main() -> None:
    if sys.platform == "win32":
        from lastream.system.console import treat_stops_as_ctrl_c

        treat_stops_as_ctrl_c()
    else:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])  # it waits until a run is there to take it
    gc.set_threshold(GC_OBJECTS)
    # The matrices are small, and BLAS's threads spin: on a busy computer they made teaching four times as slow.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from lastream import cli

    try:
        cli.main()
    finally:
        gc.freeze()  # or the interpreter would walk all of Numba as it ends


if __name__ == "__main__":
    main()
