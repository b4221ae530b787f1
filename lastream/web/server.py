"""The web server that the live page and the set-up share: Tornado on a thread of its own, and its guards."""

import asyncio
import hmac
import json
import logging
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from importlib.resources import files
from importlib.resources.abc import Traversable
from ipaddress import ip_address
from typing import Any, NoReturn
from urllib.parse import unquote_to_bytes, urlsplit

from tornado.httpserver import HTTPServer
from tornado.iostream import IOStream
from tornado.web import Application, Finish, RequestHandler

from lastream.config.links.web import WEB_SECRET, WebSettings, web_secret
from lastream.system.network import is_loopback, listen, run_event_loop, why_not_listening
from lastream.values.errors import ConfigError, OutputError

MAX_CONNECTIONS = 128
MAX_REQUEST_BYTES = 65_536  # unless its handler takes the body piece by piece
MAX_BUFFER_BYTES = 4 * MAX_REQUEST_BYTES  # room for one such piece, and what arrives meanwhile
IDLE_S = 120.0

OWN_HEADER, LEAST_SECRET = "X-Lastream", 12  # the header holds the secret, if there is one
KINDS = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
FOREIGN = "This page answers to localhost only. To reach it by another name, set outputs.web.host.\n"


# With no handler at all, Tornado's complaints about clients would go to the terminal.
logging.getLogger("tornado.general").addHandler(logging.NullHandler())


class WebServer:
    """Tornado on a thread of its own, listening until `close`. Raises OutputError if it cannot."""

    def __init__(self, settings: WebSettings, application: Application) -> None:
        serving = self._serve(_listen(settings.host, settings.port), application, started := Future[None]())
        self._thread = threading.Thread(target=run_event_loop, args=[serving], name="web", daemon=True)
        self._thread.start()
        started.result()

    def call(self, action: Callable[..., object], *arguments: object) -> None:
        """Run an action on the server's thread. Any thread may call this."""
        self._loop.call_soon_threadsafe(action, *arguments)

    def close(self) -> None:
        if self._thread.is_alive():
            self.call(self._stop.set)
            self._thread.join()

    async def _serve(self, listener: socket.socket, application: Application, started: Future[None]) -> None:
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        try:
            sizes: dict[str, Any] = {"max_buffer_size": MAX_BUFFER_BYTES, "max_body_size": MAX_REQUEST_BYTES}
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
        listener = listen(host, port)
    except OSError as error:
        cause = why_not_listening(error)
        raise OutputError(f"Cannot serve the page on {host} port {port}: {cause}. Give another port.") from None
    listener.setblocking(False)
    return listener


def application(settings: WebSettings, routes: list[Any], folder: Traversable, **shared: object) -> Application:
    """With the folder's files, which are read now, so that no request names one. Raises ConfigError."""
    secret = web_secret()
    if 0 < len(secret) < LEAST_SECRET:
        raise ConfigError(f"{WEB_SECRET} must have at least {LEAST_SECRET} characters.")
    page = [
        (
            "/" + file.name.removesuffix("index.html").replace(".", "[.]"),
            _File,
            {"body": file.read_bytes(), "kind": kind},
        )
        for file in (*folder.iterdir(), files(__package__) / "page" / "elements.js")
        if (kind := KINDS.get(file.name.rpartition(".")[2]))
    ]
    guards = {"on_loopback": ip_address(settings.host).is_loopback, "secret": secret}
    return Application([*routes, *page], log_function=lambda handler: None, **guards, **shared)  # type: ignore[arg-type]


class Handler(RequestHandler):
    def prepare(self) -> None:
        """Refuse other host names, which stops DNS rebinding: a site that points its own name at 127.0.0.1."""
        if self.settings["on_loopback"] and not is_loopback(self.request.host_name):
            self.refuse(403, FOREIGN)

    def answer(self, body: bytes, kind: str) -> None:
        self.set_header("Content-Type", kind)
        self.set_header("Cache-Control", "no-store")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.finish(body)

    def answer_json(self, value: object) -> None:
        self.answer(json.dumps(value, separators=(",", ":")).encode(), "application/json")

    def refuse(self, status: int, why: str) -> NoReturn:
        self.set_status(status)
        self.answer(why.encode(errors="replace"), "text/plain; charset=utf-8")
        raise Finish

    def require_own_page(self, needs_secret: bool = True) -> None:
        """A browser sends this header for another site's page only after asking leave, which is never given."""
        headers, secret = self.request.headers, self.settings["secret"]
        origin = headers.get("Origin")
        if OWN_HEADER not in headers or (origin and urlsplit(origin).netloc.lower() != self.request.host.lower()):
            self.refuse(403, "Only the station's own page may do this.")
        if not (secret or self.settings["on_loopback"]):
            self.refuse(403, f"From another machine this needs a secret. Start the station with {WEB_SECRET} set.")
        given = unquote_to_bytes(headers[OWN_HEADER])
        if secret and needs_secret and not hmac.compare_digest(given, os.fsencode(secret)):
            self.refuse(401, "The secret is wrong.")

    def compute_etag(self) -> None:
        """Nothing is cached, so nothing need be hashed."""


class _File(Handler):
    def initialize(self, body: bytes, kind: str) -> None:
        self._body, self._kind = body, kind

    def get(self) -> None:
        self.set_header("Content-Security-Policy", POLICY)
        self.answer(self._body, f"{self._kind}; charset=utf-8")
