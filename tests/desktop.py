"""Imitates what a user does to a program: keeping its files open in Excel, and pressing the keys that stop it."""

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
# The ways to stop a program from its console, as Windows's console events or as signals.
STOP_KEYS = {"ctrl-c": 0, "ctrl-break": 1} if WINDOWS else {"ctrl-c": signal.SIGINT}
STOP_KEYS["close"] = 2 if WINDOWS else signal.SIGTERM  # SIGHUP may be ignored, as under nohup
# Options of Popen that give a program its own console or session, so that `press` stops nothing else.
OWN_CONSOLE = {"creationflags": subprocess.CREATE_NO_WINDOW} if WINDOWS else {"start_new_session": True}
SEND_CTRL_C = """
import ctypes, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
sys.exit(not (kernel.AttachConsole(int(sys.argv[1])) and kernel.GenerateConsoleCtrlEvent(0, 0)))
"""
# Constants of Windows's CreateFile.
READ, WRITE = 0x80000000, 0x40000000
SHARE_READ, SHARE_WRITE = 1, 2
OPEN_EXISTING = 3


def press(key, process):
    """Send one of STOP_KEYS to a process and its children, as the keyboard would."""
    if not WINDOWS:
        os.killpg(process.pid, STOP_KEYS[key])
    elif key == "ctrl-c":
        subprocess.run([sys.executable, "-c", SEND_CTRL_C, str(process.pid)], capture_output=True, check=True)
    else:
        children = psutil.Process(process.pid).children(recursive=True)
        for each in [*(child for child in children if "conhost" not in child.cmdline()[0]), process]:
            _run_console_handlers(each.pid, STOP_KEYS[key])


def _run_console_handlers(pid, event):
    """Run CtrlRoutine on a new thread of a process, as Windows's console does. Wine 8's sends only Ctrl-C."""
    import _winapi

    handle = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)
    routine = ctypes.windll.kernelbase.CtrlRoutine
    pointer = ctypes.c_void_p
    assert ctypes.windll.kernel32.CreateRemoteThread(pointer(handle), None, None, routine, pointer(event), 0, None)
    _winapi.CloseHandle(handle)


@contextmanager
def open_in_excel(path):
    """Hold a file open as Excel does. On other systems, mock Windows's errors for replacing or deleting it."""
    hold = _held_by_windows if WINDOWS else _held_by_mocks
    with hold(Path(path).absolute()):
        yield


@contextmanager
def _held_by_windows(path):
    """Open a file so that nobody can write or delete it. If it is being written already, open it read-only."""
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
