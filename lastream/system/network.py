"""Listening on a port, and the event loop that serves it."""

import asyncio
import errno
import socket
from collections.abc import Coroutine
from typing import Any

PORT_IN_USE = "Address already in use"


def listen(host: str, port: int) -> socket.socket:
    """Raises OSError. On Windows this sets no SO_REUSEADDR, which there would let two servers have one port."""
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


def why_not_listening(error: OSError) -> str:
    """The system's words for an error of `listen`, without the address that Python adds."""
    if error.errno == errno.EADDRINUSE:
        return PORT_IN_USE
    return (error.strerror or str(error)).partition(" (while attempting")[0]


def run_event_loop(serving: Coroutine[Any, Any, None]) -> None:
    """As `asyncio.run`, but with the same kind of loop on every system.

    Windows's default loop closes its listening socket for good if one accept fails, and Tornado needs a selector.
    """
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(serving)
