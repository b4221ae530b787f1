"""What a person's desktop does to a program: it keeps files open, and presses the keys that stop it."""

import errno
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

WINDOWS = sys.platform == "win32"
# The keys as Windows's console events, or what is nearest to them elsewhere.
STOP_KEYS = {"ctrl-c": 0, "ctrl-break": 1} if WINDOWS else {"ctrl-c": signal.SIGINT, "sigterm": signal.SIGTERM}
# Options of Popen for a program that `press` can reach, and nothing else with it.
OWN_CONSOLE = {"creationflags": subprocess.CREATE_NO_WINDOW} if WINDOWS else {"start_new_session": True}
PRESS = """
import ctypes, signal, sys
kernel = ctypes.windll.kernel32
for number in (signal.SIGINT, signal.SIGBREAK):
    signal.signal(number, signal.SIG_IGN)
kernel.FreeConsole()
if not (kernel.AttachConsole(int(sys.argv[1])) and kernel.GenerateConsoleCtrlEvent(int(sys.argv[2]), 0)):
    print(ctypes.WinError(), flush=True)
"""
READ, WRITE, SHARE_READ, SHARE_WRITE, OPEN_EXISTING = 0x80000000, 0x40000000, 1, 2, 3


def press(key, process):
    """As from the keyboard, it reaches the program's children too."""
    if WINDOWS:
        command = [sys.executable, "-c", PRESS, str(process.pid), str(STOP_KEYS[key])]
        assert not subprocess.run(command, capture_output=True, check=False).stdout
    else:
        os.killpg(process.pid, STOP_KEYS[key])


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
