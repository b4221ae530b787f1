"""Tells systemd, as sd_notify(3) describes, that the station has started, is alive, and is stopping."""

import os
import socket
import sys
from contextlib import suppress
from time import monotonic

from lastream.outputs.health import Health

PINGS_PER_TIMEOUT = 4  # pings in each of systemd's watchdog timeouts


class SystemdNotifier:
    """The link to systemd. It does nothing unless the process is a service with Type=notify or WatchdogSec."""

    def __init__(self, health: Health) -> None:
        self._health = health
        self._due_s = 0.0
        self._period_s = _watchdog_timeout_s() / PINGS_PER_TIMEOUT

    def ping(self) -> None:
        """Tell systemd's watchdog that the station is alive, if a ping is due. Call this often.

        A lost camera is no reason for a restart, so pings stop only when the processing thread is stuck.
        """
        if self._period_s and monotonic() >= self._due_s and self._health.is_awake:
            self._due_s = monotonic() + self._period_s
            self.notify("WATCHDOG=1")

    def notify(self, state: str) -> None:
        address = os.environ.get("NOTIFY_SOCKET")
        if sys.platform == "linux" and address:
            if address.startswith("@"):  # a name in Linux's abstract namespace
                address = "\0" + address[1:]
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.sendto(state.encode(), socket.MSG_DONTWAIT, address)


def _watchdog_timeout_s() -> float:
    """Return WatchdogSec, or 0 if systemd watches another process: a child's pings would hide a stuck parent."""
    watched = os.environ.get("WATCHDOG_PID")
    if watched and watched != str(os.getpid()):
        return 0.0
    return int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6
