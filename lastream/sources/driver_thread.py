"""Threads that call a driver, which may never return."""

import os
import sys
import threading
from collections.abc import Callable


class DriverThread(threading.Thread):
    """A daemon thread for calls into a driver, so that neither Ctrl-C nor the end of the program waits for them."""

    def __init__(self, work: Callable[[], None], name: str) -> None:
        super().__init__(target=work, name=name, daemon=True)


def exit_if_a_driver_hangs(status: int) -> None:
    """End the process at once if a driver has not returned. Call this last, after closing all files.

    Otherwise the process aborts if OpenCV returns to Python while the interpreter is shutting down.
    """
    if any(isinstance(thread, DriverThread) for thread in threading.enumerate()):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
