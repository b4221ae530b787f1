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
IDLE_TIMEOUT_S = 120.0

OWN_HEADER = "X-Lastream"  # our own pages send it, with the secret if there is one
MIN_SECRET_LENGTH = 12
CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
WRONG_HOST_MESSAGE = (
    "This page answers to localhost only. To wait_for_state it by another name, set outputs.web.host.\n"
)


# With no handler at all, Tornado's complaints about clients would go to the terminal.
logging.getLogger("tornado.general").addHandler(logging.NullHandler())


class WebServer:
    """Runs Tornado on a thread of its own until `close`. Raises OutputError if it cannot listen."""

    def __init__(self, settings: WebSettings, application: Application) -> None:
        started: Future[None] = Future()
        serving = self._serve(_listen(settings.host, settings.port), application, started)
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
        self._loop = asyncio.get_running_loop()
        self._stop = asyncio.Event()
        try:
            server = _BoundedServer(
                application,
                idle_connection_timeout=IDLE_TIMEOUT_S,
                body_timeout=IDLE_TIMEOUT_S,
                max_buffer_size=MAX_BUFFER_BYTES,
                max_body_size=MAX_REQUEST_BYTES,
            )
            server.add_socket(listener)
        except Exception as error:  # the thread that waits for the start raises it
            started.set_exception(error)
            return
        started.set_result(None)
        await self._stop.wait()
        server.stop()
        await server.close_all_connections()


class _BoundedServer(HTTPServer):
    """A server that closes its oldest connection when it has too many. A viewer that is still there connects again.

    So stalled viewers use up neither memory nor the run's file descriptors, and cannot lock others out.
    """

    def initialize(self, *arguments: Any, **options: Any) -> None:  # noqa: ANN401
        super().initialize(*arguments, **options)
        self._streams: list[IOStream] = []

    def handle_stream(self, stream: IOStream, address: tuple[Any, ...]) -> None:
        self._streams = [other for other in self._streams if not other.closed()]
        self._streams.append(stream)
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
    """Make the application that serves these routes and the page in `folder`.

    Handlers find `shared` in their `settings`. Raises ConfigError if the secret is too short.
    """
    secret = web_secret()
    if 0 < len(secret) < MIN_SECRET_LENGTH:
        raise ConfigError(f"{WEB_SECRET} must have at least {MIN_SECRET_LENGTH} characters.")
    guards = {"on_loopback": ip_address(settings.host).is_loopback, "secret": secret}
    all_routes = [*routes, *_file_routes(folder)]
    return Application(all_routes, log_function=lambda handler: None, **guards, **shared)  # type: ignore[arg-type]


def _file_routes(folder: Traversable) -> list[Any]:
    """Return a route for each of the page's files. They are read here, so that no request leads to the disk."""
    shared_script = files(__package__) / "page" / "elements.js"
    routes = []
    for file in (*folder.iterdir(), shared_script):
        content_type = CONTENT_TYPES.get(file.name.rpartition(".")[2])
        if content_type:
            pattern = "/" + file.name.removesuffix("index.html").replace(".", "[.]")
            routes.append((pattern, _FileHandler, {"body": file.read_bytes(), "content_type": content_type}))
    return routes


class Handler(RequestHandler):
    """The base of every handler. It has the guards, and the ways to answer."""

    def prepare(self) -> None:
        """Refuse other host names, which stops DNS rebinding: a site that points its own name at 127.0.0.1."""
        if self.settings["on_loopback"] and not is_loopback(self.request.host_name):
            self.refuse(403, WRONG_HOST_MESSAGE)

    def answer(self, body: bytes, content_type: str) -> None:
        self.set_header("Content-Type", content_type)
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
        """Refuse a request that another site's page made, or that lacks the secret.

        A browser lets another site send our header only after a CORS preflight, which this server never allows.
        """
        headers = self.request.headers
        secret = self.settings["secret"]
        origin = headers.get("Origin")
        if OWN_HEADER not in headers or (origin and urlsplit(origin).netloc.lower() != self.request.host.lower()):
            self.refuse(403, "Only the station's own page may do this.")
        if not (secret or self.settings["on_loopback"]):
            self.refuse(403, f"From another machine this needs a secret. Start the station with {WEB_SECRET} set.")
        given = unquote_to_bytes(headers[OWN_HEADER])
        if secret and needs_secret and not hmac.compare_digest(given, os.fsencode(secret)):
            self.refuse(401, "The secret is wrong.")

    def compute_etag(self) -> None:
        """Send no ETag. Nothing is cached, so hashing each body would be wasted."""


class _FileHandler(Handler):
    def initialize(self, body: bytes, content_type: str) -> None:
        self._body = body
        self._content_type = content_type

    def get(self) -> None:
        self.set_header("Content-Security-Policy", CONTENT_SECURITY_POLICY)
        self.answer(self._body, f"{self._content_type}; charset=utf-8")
