"""What is served. Every answer comes from memory, and no request names a file."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from ipaddress import ip_address

from prometheus_client import generate_latest
from prometheus_client.registry import Collector
from tornado.web import Application, HTTPError, RequestHandler

from lastream.outputs.web.feed import Feed

FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/chart.js": ("chart.js", "text/javascript"),
    "/show.js": ("show.js", "text/javascript"),
}
POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'"
FOREIGN = "This page answers to localhost only. To reach it by another name, set outputs.web.host.\n"


def application(
    feed: Feed, metrics: Collector, picture: Callable[[int], bytes | None], on_loopback: bool
) -> Application:
    folder = files(__package__) / "page"
    page = [(path, _File, {"body": (folder / name).read_bytes(), "kind": kind}) for path, (name, kind) in FILES.items()]
    routes = [("/live", _Live), (r"/rejects/([0-9]{1,12})\.jpg", _Reject), ("/metrics", _Metrics), *page]
    shared = {"feed": feed, "metrics": metrics, "picture": picture, "on_loopback": on_loopback}
    return Application(routes, log_function=lambda handler: None, **shared)  # type: ignore[arg-type]


class _Handler(RequestHandler):
    def prepare(self) -> None:
        """A site elsewhere can point its own name at 127.0.0.1, and so read the page through a visitor's browser."""
        if self.settings["on_loopback"] and not _is_loopback(self.request.host_name):
            self.set_status(403)
            self.answer(FOREIGN.encode(), "text/plain")

    def answer(self, body: bytes, kind: str) -> None:
        self.set_header("Content-Type", kind)
        self.set_header("Cache-Control", "no-store")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.finish(body)

    def compute_etag(self) -> None:
        """Nothing is cached, so nothing need be hashed."""


class _File(_Handler):
    def initialize(self, body: bytes, kind: str) -> None:
        self._body, self._kind = body, kind

    def get(self) -> None:
        self.set_header("Content-Security-Policy", POLICY)
        self.answer(self._body, f"{self._kind}; charset=utf-8")


class _Live(_Handler):
    _update: asyncio.Future[bytes] | None = None

    async def get(self) -> None:
        self._update = self.settings["feed"].next()
        with suppress(asyncio.CancelledError):
            self.answer(await self._update, "application/octet-stream")

    def on_connection_close(self) -> None:
        if self._update:
            self._update.cancel()


class _Reject(_Handler):
    def get(self, part_id: str) -> None:
        if (jpeg := self.settings["picture"](int(part_id))) is None:
            raise HTTPError(404)
        self.answer(jpeg, "image/jpeg")


class _Metrics(_Handler):
    def get(self) -> None:
        self.answer(generate_latest(self.settings["metrics"]), "text/plain; version=0.0.4; charset=utf-8")


def _is_loopback(host: str) -> bool:
    if host in ("127.0.0.1", "localhost"):
        return True
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False
