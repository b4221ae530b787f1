"""What a person's desktop does to a program: it keeps files open, and presses the keys that stop it."""

import ctypes
import errno
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import psutil

WINDOWS = sys.platform == "win32"
# The keys, and closing the console, as Windows's events or as signals.
STOP_KEYS = {"ctrl-c": 0, "ctrl-break": 1} if WINDOWS else {"ctrl-c": signal.SIGINT}
STOP_KEYS["close"] = 2 if WINDOWS else signal.SIGTERM  # SIGHUP may be ignored, as under nohup
# Options of Popen for a program that `press` can reach, and nothing else with it.
OWN_CONSOLE = {"creationflags": subprocess.CREATE_NO_WINDOW} if WINDOWS else {"start_new_session": True}
SEND_CTRL_C = """
import ctypes, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
sys.exit(not (kernel.AttachConsole(int(sys.argv[1])) and kernel.GenerateConsoleCtrlEvent(0, 0)))
"""
READ, WRITE, SHARE_READ, SHARE_WRITE, OPEN_EXISTING = 0x80000000, 0x40000000, 1, 2, 3


def press(key, process):
    """As from the keyboard, it reaches the program's children too."""
    if not WINDOWS:
        os.killpg(process.pid, STOP_KEYS[key])
    elif key == "ctrl-c":
        subprocess.run([sys.executable, "-c", SEND_CTRL_C, str(process.pid)], capture_output=True, check=True)
    else:
        children = psutil.Process(process.pid).children(recursive=True)
        for each in [*(child for child in children if "conhost" not in child.cmdline()[0]), process]:
            _run_console_handlers(each.pid, STOP_KEYS[key])


def _run_console_handlers(pid, event):
    """Wine 8's console sends only Ctrl-C. This does what Windows's does: it runs CtrlRoutine on a new thread."""
    import _winapi

    handle = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)
    routine, pointer = ctypes.windll.kernelbase.CtrlRoutine, ctypes.c_void_p
    assert ctypes.windll.kernel32.CreateRemoteThread(pointer(handle), None, None, routine, pointer(event), 0, None)
    _winapi.CloseHandle(handle)


@contextmanager
def open_in_excel(path):
    """Off Windows, this process gets the errors that Windows gives for replacing or deleting the file."""
    with (_held_by_windows if WINDOWS else _held_by_mocks)(Path(path).absolute()):
        yield


@contextmanager
def _held_by_windows(path):
    """It shuts out writers and deleters. If a writer has the file already, it is opened read-only."""
    import _winapi

    try:
        handle = _winapi.CreateFile(str(path), READ | WRITE, SHARE_READ, 0, OPEN_EXISTING, 0, 0)
    except PermissionError:
        handle = _winapi.CreateFile(str(path), READ, SHARE_READ | SHARE_WRITE, 0, OPEN_EXISTING, 0, 0)
    try:
        yield
    finally:
        _winapi.CloseHandle(handle)


@contextmanager
def _held_by_mocks(path):
    def refusing(function, winerror):
        def call(*paths, **options):
            if Path(paths[-1]).absolute() == path:
                error = PermissionError(errno.EACCES, "Access is denied")
                error.winerror = winerror
                raise error
            return function(*paths, **options)

        return call

    with mock.patch.multiple(os, replace=refusing(os.replace, 5), unlink=refusing(os.unlink, 32)):
        yield
