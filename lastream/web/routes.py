"""What the live page can ask of the server."""

import asyncio
import math
from contextlib import suppress
from time import monotonic

from prometheus_client import generate_latest
from tornado.web import HTTPError

from lastream.outputs.controls import Controls
from lastream.web.rejects import Rejects
from lastream.web.server import Handler


class Updates:
    """Where viewers wait for the next update. Nothing is queued, so a slow viewer just gets fewer.

    It is for the server's thread, though any thread may read `waiting`, `asked_s` and `small_asked_s`.
    """

    def __init__(self) -> None:
        self.waiting: set[asyncio.Future[tuple[bytes, bytes]]] = set()
        self.asked_s = self.small_asked_s = -math.inf
        self._last: tuple[bytes, bytes] | None = None  # once the run has ended

    async def next(self, is_small: bool) -> bytes:
        """Cancel it if the viewer leaves."""
        self.asked_s = monotonic()
        self.small_asked_s = self.asked_s if is_small else self.small_asked_s
        if self._last:
            return self._last[is_small]
        update: asyncio.Future[tuple[bytes, bytes]] = asyncio.Future()
        self.waiting.add(update)
        update.add_done_callback(self.waiting.discard)
        return (await update)[is_small]

    def publish(self, bodies: tuple[bytes, bytes], is_last: bool) -> None:
        """The second is for a slow link."""
        self._last = bodies if is_last else None
        for update in self.waiting:
            if not update.done():
                update.set_result(bodies)


class _Live(Handler):
    _update: asyncio.Future[bytes] | None = None

    async def get(self) -> None:
        self._update = asyncio.ensure_future(self.settings["feed"].next("small" in self.request.arguments))
        with suppress(asyncio.CancelledError):
            self.answer(await self._update, "application/octet-stream")

    def on_connection_close(self) -> None:
        if self._update:
            self._update.cancel()


class _History(Handler):
    async def get(self) -> None:
        rejects: Rejects = self.settings["rejects"]
        before, reason = self.get_argument("before", ""), self.get_argument("reason", "")
        number = int(before) if before.isascii() and before.isdecimal() and len(before) < 16 else None
        self.answer_json(await asyncio.to_thread(rejects.history, number, reason))


class _Picture(Handler):
    async def get(self, key: str) -> None:
        rejects: Rejects = self.settings["rejects"]
        if (jpeg := await asyncio.to_thread(rejects.picture, key, "large" in self.request.arguments)) is None:
            raise HTTPError(404)
        self.answer(jpeg, "image/jpeg")


class _Metrics(Handler):
    def get(self) -> None:
        self.answer(generate_latest(self.settings["metrics"]), "text/plain; version=0.0.4; charset=utf-8")


class _Command(Handler):
    def post(self, job: str | None = None) -> None:
        controls: Controls = self.settings["controls"]
        if not self.settings["allow_commands"]:
            self.refuse(403, "This page is read-only. Set outputs.web.allow_commands.")
        self.require_own_page()
        if job and controls.select:
            controls.select(int(job))
        elif job or not (controls.trigger and controls.trigger(0)):
            self.refuse(409, "The station was started without --jobs." if job else "The station takes no trigger.")
        self.answer_json({})


ROUTES = [
    ("/live", _Live),
    ("/rejects", _History),
    (r"/rejects/(t?[0-9]{1,12})\.jpg", _Picture),
    ("/metrics", _Metrics),
    ("/trigger", _Command),
    ("/job/([0-9]{1,5})", _Command),
]
