"""Tornado on a thread of its own, which sleeps while nobody asks."""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.iostream import IOStream
from tornado.web import Application

from lastream.errors import OutputError
from lastream.outputs.web.settings import WebSettings

MAX_CONNECTIONS = 128
MAX_REQUEST_BYTES = 65_536
IDLE_S = 120.0

# With no handler at all, its complaints about clients would go to the terminal.
logging.getLogger("tornado.general").addHandler(logging.NullHandler())


class Server:
    """Listens from its making until `close`. Raises OutputError if it cannot."""

    def __init__(self, settings: WebSettings, application: Application) -> None:
        serving = self._serve(_listen(settings.host, settings.port), application, started := Future[None]())
        self._thread = threading.Thread(target=asyncio.run, args=[serving], name="web", daemon=True)
        self._thread.start()
        started.result()

    def call(self, action: Callable[..., object], *arguments: object) -> None:
        """From any thread, on the server's."""
        self._loop.call_soon_threadsafe(action, *arguments)

    def close(self) -> None:
        if self._thread.is_alive():
            self.call(self._stop.set)
            self._thread.join()

    async def _serve(self, listener: socket.socket, application: Application, started: Future[None]) -> None:
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        try:
            sizes: dict[str, Any] = {"max_buffer_size": MAX_REQUEST_BYTES, "max_body_size": MAX_REQUEST_BYTES}
            server = _BoundedServer(application, idle_connection_timeout=IDLE_S, body_timeout=IDLE_S, **sizes)
            server.add_socket(listener)
        except Exception as error:  # the thread that waits for the start raises it
            started.set_exception(error)
            return
        started.set_result(None)
        await self._stop.wait()
        server.stop()
        await server.close_all_connections()


class _BoundedServer(HTTPServer):
    """Stalled viewers must use up neither memory nor the run's file descriptors, nor lock others out.

    So the oldest connection makes way for the newest. A viewer that is still there connects again.
    """

    def initialize(self, *arguments: Any, **options: Any) -> None:  # noqa: ANN401
        super().initialize(*arguments, **options)
        self._streams: list[IOStream] = []

    def handle_stream(self, stream: IOStream, address: tuple[Any, ...]) -> None:
        self._streams = [*(other for other in self._streams if not other.closed()), stream]
        if len(self._streams) > MAX_CONNECTIONS:
            self._streams.pop(0).close()
        stream.set_nodelay(True)
        super().handle_stream(stream, address)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
        raise OutputError(
            f"Cannot serve the live page on {host} port {port}: {cause}. Check --web and outputs.web."
        ) from None
    listener.setblocking(False)
    return listener
