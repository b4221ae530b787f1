"""The web server: Tornado on a thread of its own, its routes, and the metrics for Prometheus."""

import asyncio
import logging
import math
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from importlib.resources import files
from ipaddress import ip_address
from itertools import accumulate
from time import monotonic
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from tornado.httpserver import HTTPServer
from tornado.iostream import IOStream
from tornado.web import Application, HTTPError, RequestHandler

from lastream.config.sections import WebSettings
from lastream.errors import OutputError
from lastream.outputs.health import Fault, Health
from lastream.verdict import Reason
from lastream.web.state import LATENCY_BOUNDS_MS, PageState

MAX_CONNECTIONS = 128
MAX_REQUEST_BYTES = 65_536
IDLE_S = 120.0

FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/chart.js": ("chart.js", "text/javascript"),
    "/show.js": ("show.js", "text/javascript"),
}
POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'"
FOREIGN = "This page answers to localhost only. To reach it by another name, set outputs.web.host.\n"


# With no handler at all, Tornado's complaints about clients would go to the terminal.
logging.getLogger("tornado.general").addHandler(logging.NullHandler())


class Feed:
    """Where viewers wait for the next update. Nothing is queued, so a slow viewer just gets fewer.

    It is for the server's thread, though any thread may read `waiting` and `asked_s`.
    """

    def __init__(self) -> None:
        self.waiting: set[asyncio.Future[bytes]] = set()
        self.asked_s = -math.inf
        self._last: bytes | None = None  # once the run has ended

    def next(self) -> asyncio.Future[bytes]:
        """Cancel it if the viewer leaves."""
        self.asked_s = monotonic()
        update: asyncio.Future[bytes] = asyncio.Future()
        if self._last:
            update.set_result(self._last)
        else:
            self.waiting.add(update)
            update.add_done_callback(self.waiting.discard)
        return update

    def publish(self, body: bytes, is_last: bool) -> None:
        self._last = body if is_last else None
        for update in self.waiting:
            if not update.done():
                update.set_result(body)


class WebServer:
    """Tornado on a thread of its own, listening until `close`. Raises OutputError if it cannot."""

    def __init__(self, settings: WebSettings, application: Application) -> None:
        serving = self._serve(_listen(settings.host, settings.port), application, started := Future[None]())
        self._thread = threading.Thread(target=asyncio.run, args=[serving], name="web", daemon=True)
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


def application(
    feed: Feed, metrics: Collector, picture: Callable[[int], bytes | None], on_loopback: bool
) -> Application:
    """The routes. Every answer comes from memory, and no request names a file."""
    folder = files(__package__) / "page"
    page = [(path, _File, {"body": (folder / name).read_bytes(), "kind": kind}) for path, (name, kind) in FILES.items()]
    routes = [("/live", _Live), (r"/rejects/([0-9]{1,12})\.jpg", _RejectHandler), ("/metrics", _MetricsHandler), *page]
    shared = {"feed": feed, "metrics": metrics, "picture": picture, "on_loopback": on_loopback}
    return Application(routes, log_function=lambda handler: None, **shared)  # type: ignore[arg-type]


class _Handler(RequestHandler):
    def prepare(self) -> None:
        """Refuse other host names, which stops DNS rebinding: a site that points its own name at 127.0.0.1."""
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


class _RejectHandler(_Handler):
    def get(self, part_id: str) -> None:
        if (jpeg := self.settings["picture"](int(part_id))) is None:
            raise HTTPError(404)
        self.answer(jpeg, "image/jpeg")


class _MetricsHandler(_Handler):
    def get(self) -> None:
        self.answer(generate_latest(self.settings["metrics"]), "text/plain; version=0.0.4; charset=utf-8")


def _is_loopback(host: str) -> bool:
    if host in ("127.0.0.1", "localhost"):
        return True
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


class Metrics(Collector):
    """The run's totals and the station's health for Prometheus, worked out at each scrape."""

    def __init__(self, state: PageState, health: Health) -> None:
        self._state, self._health = state, health

    def collect(self) -> Iterator[Metric]:
        yield from self._station()
        yield from self._frames()
        yield from self._parts()

    def _station(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("lastream_ready", "1 if a part that crosses the line now is seen.", self._health.ready)
        family = GaugeMetricFamily("lastream_fault", "1 while the station has this fault.", labels=["fault"])
        present = self._health.faults()
        for fault in Fault:
            family.add_metric([fault], fault in present)
        yield family

    def _frames(self) -> Iterator[Metric]:
        state = self._state
        dropped = state.latest.dropped if state.latest else 0
        within = list(accumulate(state.latency_counts))
        bounds = [*(str(bound / 1e3) for bound in LATENCY_BOUNDS_MS), "+Inf"]
        yield CounterMetricFamily("lastream_frames", "Frames processed.", within[-1])
        yield CounterMetricFamily("lastream_dropped_frames", "Frames that were never processed.", dropped)
        buckets, sum_s = list(zip(bounds, within, strict=True)), state.latency_sum_ms / 1e3
        yield HistogramMetricFamily("lastream_latency_seconds", "From capture to result.", buckets, sum_s)

    def _parts(self) -> Iterator[Metric]:
        state, tally = self._state, self._state.tally
        yield CounterMetricFamily("lastream_parts", "Parts that crossed the line.", tally.counted)
        yield CounterMetricFamily("lastream_uncrossed_parts", "Parts seen that never crossed it.", tally.uncrossed)
        if state.recipe:
            yield GaugeMetricFamily("lastream_recipe", "The number of the recipe in force, from 1.", state.recipe)
            yield _counters("lastream_verdicts", "verdict", tally.verdicts)
            # A series that began at 1 would hide its first part from increase().
            yield _counters(
                "lastream_reasons", "reason", {**dict.fromkeys(sorted(Reason.declared), 0), **tally.reasons}
            )
        if tally.classes:
            yield _counters("lastream_classes", "class", tally.classes)


def _counters(name: str, label: str, counts: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(name, f"Parts that crossed the line, by {label}.", labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family
