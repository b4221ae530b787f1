"""What the live page can ask of the server."""

import asyncio
import math
from contextlib import suppress
from time import monotonic

from prometheus_client import generate_latest
from tornado.web import HTTPError

from lastream.config.folder import MOST_NUMBER
from lastream.config.links.web import WEB_SECRET, WebSettings
from lastream.outputs.controls import Controls
from lastream.values.errors import InputError
from lastream.values.lot import lot_name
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
        if is_small:
            self.small_asked_s = self.asked_s
        if self._last:
            return self._last[is_small]
        update: asyncio.Future[tuple[bytes, bytes]] = asyncio.Future()
        self.waiting.add(update)
        update.add_done_callback(self.waiting.discard)
        return (await update)[is_small]

    def publish(self, bodies: tuple[bytes, bytes], is_last: bool) -> None:
        """Answer all waiting viewers. The second body is for a slow link."""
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


def why_read_only(settings: WebSettings) -> str:
    """Empty if the page takes commands."""
    if settings.takes_commands:
        return ""
    if settings.allow_commands:
        return f"This page is read-only: off loopback it needs a secret. Start the station with {WEB_SECRET} set."
    return f"This page is read-only. To start a lot or a check here, set outputs.web.allow_commands or {WEB_SECRET}."


class _Command(Handler):
    is_for_operators = False  # such a command needs no secret at the station itself

    @property
    def controls(self) -> Controls:
        return self.settings["controls"]

    def require_permission(self) -> None:
        if why := self.settings["why_read_only"]:
            self.refuse(403, why)
        self.require_own_page(needs_secret=not (self.is_for_operators and self.settings["is_open_to_operators"]))


class _Trigger(_Command):
    def post(self) -> None:
        self.require_permission()
        if not (self.controls.trigger and self.controls.trigger(0)):
            self.refuse(409, "The station takes no trigger.")
        self.answer_json({})


class _Job(_Command):
    def post(self, number: str) -> None:
        self.require_permission()
        if not 1 <= int(number) <= MOST_NUMBER:
            self.refuse(400, f"A job's number is from 1 to {MOST_NUMBER:,}.")
        if not self.controls.select:
            self.refuse(409, "The station was started without --jobs.")
        self.controls.select(int(number))
        self.answer_json({})


class _Lot(_Command):
    is_for_operators = True

    def post(self) -> None:
        """The body is the lot's name."""
        self.require_permission()
        if not self.controls.begin_lot:
            self.refuse(409, "This run takes no lot.")
        try:
            self.controls.begin_lot(lot_name(self.request.body.decode()))
        except UnicodeError:
            self.refuse(400, "A lot's name is text in UTF-8.")
        except InputError as error:
            self.refuse(400, str(error))
        self.answer_json({})


class _Check(_Command):
    is_for_operators = True

    def post(self, action: str) -> None:
        self.require_permission()
        if not (self.controls.begin_check and self.controls.cancel_check):
            self.refuse(409, "This run takes no start-of-shift check.")
        if action == "cancel":
            self.controls.cancel_check()
        elif why_not := self.controls.begin_check():
            self.refuse(409, why_not)
        self.answer_json({})


class _SetUp(_Command):
    def post(self) -> None:
        """Whoever could use the set-up page may go back to it, so it needs no `allow_commands`."""
        self.require_own_page()
        if not (set_up := self.controls.set_up):
            self.refuse(409, "This run has no set-up to go back to.")
        self.answer_json({})  # first, as the server is about to close
        set_up()


ROUTES = [
    ("/live", _Live),
    ("/rejects", _History),
    (r"/rejects/(t?[0-9]{1,12})\.jpg", _Picture),
    ("/metrics", _Metrics),
    ("/trigger", _Trigger),
    ("/job/([0-9]{1,5})", _Job),
    ("/lot", _Lot),
    ("/check/(begin|cancel)", _Check),
    ("/setup", _SetUp),
]
