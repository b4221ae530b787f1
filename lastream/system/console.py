"""Gives the other ways in which Windows stops a console program the meaning of Ctrl-C."""

import signal
import sys
import threading

CTRL_C, CTRL_BREAK, LOGOFF = 0, 1, 5  # the other events are a closed console and a shutdown


def on_console_event(event: int) -> bool:
    """Windows calls this on a new thread. Gives whether the event is dealt with."""
    if event == CTRL_C:
        return False  # Python's own handler takes it
    if event == LOGOFF:
        return True  # only services get it, and they must go on
    signal.raise_signal(signal.SIGINT)
    if event != CTRL_BREAK:
        threading.Event().wait()  # Windows ends the process as soon as this returns, or else after about 5 s
    return True


if sys.platform == "win32":
    import ctypes

    _HANDLER = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)(on_console_event)  # it must never be freed

    def treat_stops_as_ctrl_c() -> None:
        """Python's SIGBREAK would not do, as its handler returns at once when the console closes."""
        ctypes.windll.kernel32.SetConsoleCtrlHandler(_HANDLER, True)
