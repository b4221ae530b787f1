"""The live page's HTTP routes: updates, rejects, metrics and commands."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from prometheus_client import generate_latest
from tornado.web import HTTPError

from lastream.config.folder import MAX_JOB_NUMBER
from lastream.config.links.web import WEB_SECRET, WebSettings
from lastream.outputs.controls import Controls, RefusedError
from lastream.values.errors import InputError
from lastream.web.rejects import Rejects
from lastream.web.server import Handler


class Update(NamedTuple):
    """One update of the page. Each body is a line of JSON and then a JPEG, so that the two always belong together."""

    full: bytes
    small: bytes  # for a slow link


class UpdateFeed:
    """Where viewers wait for the next update. Nothing is queued, so a slow viewer just gets fewer.

    Only the server's thread calls its methods. Any thread may read `waiting`, `asked_s` and `small_asked_s`.
    """

    def __init__(self) -> None:
        self.waiting: set[asyncio.Future[Update]] = set()
        self.asked_s = -math.inf  # when a viewer last asked, by `monotonic`
        self.small_asked_s = -math.inf  # when one last asked for a small picture
        self._final: Update | None = None  # once the run has ended

    async def next(self, is_small: bool) -> bytes:
        """Wait for the next update. The caller cancels this if the viewer leaves."""
        self.asked_s = monotonic()
        if is_small:
            self.small_asked_s = self.asked_s
        update = self._final
        if update is None:
            waiter: asyncio.Future[Update] = asyncio.Future()
            self.waiting.add(waiter)
            waiter.add_done_callback(self.waiting.discard)
            update = await waiter
        return update.small if is_small else update.full

    def publish(self, update: Update, is_last: bool) -> None:
        """Answer all waiting viewers. The last update also answers any that come later."""
        self._final = update if is_last else None
        for waiter in self.waiting:
            if not waiter.done():
                waiter.set_result(update)


class _LiveHandler(Handler):
    _update: asyncio.Future[bytes] | None = None

    async def get(self) -> None:
        self._update = asyncio.ensure_future(self.settings["feed"].next("small" in self.request.arguments))
        with suppress(asyncio.CancelledError):
            self.answer(await self._update, "application/octet-stream")

    def on_connection_close(self) -> None:
        if self._update:
            self._update.cancel()


class _RejectsHandler(Handler):
    async def get(self) -> None:
        rejects: Rejects = self.settings["rejects"]
        before = self.get_argument("before", "")
        reason = self.get_argument("reason", "")
        number = int(before) if before.isascii() and before.isdecimal() and len(before) < 16 else None
        self.answer_json(await asyncio.to_thread(rejects.history, number, reason))


class _RejectPictureHandler(Handler):
    async def get(self, card_id: str) -> None:
        rejects: Rejects = self.settings["rejects"]
        jpeg = await asyncio.to_thread(rejects.picture, card_id, "large" in self.request.arguments)
        if jpeg is None:
            raise HTTPError(404)
        self.answer(jpeg, "image/jpeg")


class _MetricsHandler(Handler):
    def get(self) -> None:
        self.answer(generate_latest(self.settings["metrics"]), "text/plain; version=0.0.4; charset=utf-8")


def why_read_only(settings: WebSettings) -> str:
    """Return why the page takes no commands, or an empty string if it takes them."""
    if settings.takes_commands:
        return ""
    if settings.allow_commands:
        return f"This page is read-only: off loopback it needs a secret. Start the station with {WEB_SECRET} set."
    return f"This page is read-only. To start a lot or a check here, set outputs.web.allow_commands or {WEB_SECRET}."


class _CommandHandler(Handler):
    is_for_operators = False  # such a command needs no secret at the station itself

    @property
    def controls(self) -> Controls:
        return self.settings["controls"]

    def require_permission(self) -> None:
        if why := self.settings["why_read_only"]:
            self.refuse(403, why)
        is_open = self.is_for_operators and self.settings["is_open_to_operators"]
        self.require_own_page(needs_secret=not is_open)

    def carry_out(self, command: Callable[[], None]) -> None:
        """Give the station a command, and answer with its refusal if there is one."""
        try:
            command()
        except RefusedError as error:
            self.refuse(409, str(error))
        except InputError as error:
            self.refuse(400, str(error))
        self.answer_json({})


class _TriggerHandler(_CommandHandler):
    def post(self) -> None:
        self.require_permission()
        self.carry_out(lambda: self.controls.request_trigger(0))


class _JobHandler(_CommandHandler):
    def post(self, number: str) -> None:
        self.require_permission()
        if not 1 <= int(number) <= MAX_JOB_NUMBER:
            self.refuse(400, f"A job's number is from 1 to {MAX_JOB_NUMBER:,}.")
        self.carry_out(lambda: self.controls.request_job(int(number)))


class _LotHandler(_CommandHandler):
    is_for_operators = True

    def post(self) -> None:
        """Begin the lot that the request's body names."""
        self.require_permission()
        try:
            name = self.request.body.decode()
        except UnicodeError:
            self.refuse(400, "A lot's name is text in UTF-8.")
        self.carry_out(lambda: self.controls.request_lot(name))


class _ShiftCheckHandler(_CommandHandler):
    is_for_operators = True

    def post(self, action: str) -> None:
        self.require_permission()
        self.carry_out(lambda: self.controls.request_check(cancel=action == "cancel"))


class _SetUpHandler(_CommandHandler):
    def post(self) -> None:
        """Go back to the set-up page. Whoever could use that page may do so, without `allow_commands`."""
        self.require_own_page()
        set_up = self.controls.set_up
        if not set_up:
            self.refuse(409, "This run has no set-up to go back to.")
        self.answer_json({})  # first, as the server is about to close
        set_up()


ROUTES = [
    ("/live", _LiveHandler),
    ("/rejects", _RejectsHandler),
    (r"/rejects/(t?[0-9]{1,12})\.jpg", _RejectPictureHandler),
    ("/metrics", _MetricsHandler),
    ("/trigger", _TriggerHandler),
    ("/job/([0-9]{1,5})", _JobHandler),
    ("/lot", _LotHandler),
    ("/check/(begin|cancel)", _ShiftCheckHandler),
    ("/setup", _SetUpHandler),
]
