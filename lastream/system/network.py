"""Listening on a port, and the thread and event loop that serve it."""

import asyncio
import errno
import socket
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, suppress
from ipaddress import ip_address
from typing import Any

from lastream.system.scheduling import use_batch_scheduling

PORT_IN_USE = "Address already in use"


def listen(host: str, port: int) -> socket.socket:
    """Return a listening socket. Raises OSError.

    On Windows SO_REUSEADDR is not set, because there it would let two servers share one port.
    """
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


def is_loopback(host: str) -> bool:
    """Whether a host name or address is loopback. An IPv6 address may be in brackets, as in a URL."""
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def why_not_listening(error: OSError) -> str:
    """Return the system's message for an error from `listen`, without the address that Python adds."""
    if error.errno == errno.EADDRINUSE:
        return PORT_IN_USE
    return (error.strerror or str(error)).partition(" (while attempting")[0]


def run_event_loop(serving: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine as `asyncio.run` does, but on a selector loop on every system.

    Windows's default loop closes its listening socket for ever if one accept fails, and Tornado needs a selector.
    """
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(serving)


class ServerThread:
    """Runs a server on its own thread and event loop.

    It enters the context `serving`, and leaves it at `close`. An error from entering is raised by the constructor.
    Unless it `is_urgent`, the thread does not preempt the processing thread when it wakes.
    """

    def __init__(self, name: str, serving: AbstractAsyncContextManager[object], is_urgent: bool = False) -> None:
        self._is_urgent = is_urgent
        self._stop = asyncio.Event()
        started: Future[asyncio.AbstractEventLoop] = Future()
        self._thread = threading.Thread(
            target=lambda: run_event_loop(self._serve(serving, started)), name=name, daemon=True
        )
        self._thread.start()
        self._loop = started.result()

    def call_soon(self, function: Callable[[], object]) -> None:
        """Call a function on the server's loop. Any thread may call this."""
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(function)

    def close(self) -> None:
        self.call_soon(self._stop.set)
        self._thread.join()

    async def _serve(
        self, serving: AbstractAsyncContextManager[object], started: Future[asyncio.AbstractEventLoop]
    ) -> None:
        if not self._is_urgent:
            use_batch_scheduling()
        try:
            await serving.__aenter__()
        except Exception as error:  # the thread that waits for the start raises it
            started.set_exception(error)
            return
        started.set_result(asyncio.get_running_loop())
        await self._stop.wait()
        await serving.__aexit__(None, None, None)
