"""Tells systemd, as sd_notify(3) describes, that the station has started, is alive, and is stopping."""

import os
import socket
import sys
from contextlib import suppress
from time import monotonic

from lastream.outputs.health import Health

PINGS = 4  # in the time after which the watchdog bites


class Supervisor:
    """It does nothing unless the process is a service with Type=notify or WatchdogSec."""

    def __init__(self, health: Health) -> None:
        self._health = health
        self._due_s = 0.0
        self._period_s = _watchdog_timeout_s() / PINGS

    def ping(self) -> None:
        """Call it often. A lost camera is no reason for a restart, but processing that does not return is."""
        if self._period_s and monotonic() >= self._due_s and self._health.is_awake:
            self._due_s = monotonic() + self._period_s
            self.notify("WATCHDOG=1")

    def notify(self, state: str) -> None:
        if sys.platform == "linux" and (address := os.environ.get("NOTIFY_SOCKET")):
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.sendto(state.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


def _watchdog_timeout_s() -> float:
    """0 unless this process is the one that is watched. A child's pings would hide that its parent is stuck."""
    watched = os.environ.get("WATCHDOG_PID")
    if watched and watched != str(os.getpid()):
        return 0.0
    return int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6
