"""Makes Ctrl-Break, a closed console and a shutdown on Windows stop the program as cleanly as Ctrl-C does."""

import signal
import sys
import threading

# Windows's console events. The others are a closed console and a shutdown.
CTRL_C = 0
CTRL_BREAK = 1
LOGOFF = 5


def on_console_event(event: int) -> bool:
    """Handle a console event, and return whether it was handled. Windows calls this on a new thread."""
    if event == CTRL_C:
        return False  # Python's own handler takes it
    if event == LOGOFF:
        return True  # only services get this event, and they must keep running
    signal.raise_signal(signal.SIGINT)
    if event != CTRL_BREAK:
        threading.Event().wait()  # Windows ends the process as soon as this returns, or else after about 5 s
    return True


if sys.platform == "win32":
    import ctypes

    _HANDLER = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)(on_console_event)  # it must never be freed

    def treat_stops_as_ctrl_c() -> None:
        """Install the handler. Python's SIGBREAK would not do: its handler returns at once, ending the process."""
        ctypes.windll.kernel32.SetConsoleCtrlHandler(_HANDLER, True)
