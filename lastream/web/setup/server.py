"""The set-up's server: it runs one step at a time, and keeps the state that the page shows."""

import asyncio
import json
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.resources import files
from typing import Any, NoReturn

from pydantic import ConfigDict, ValidationError, validate_call
from tornado.web import stream_request_body

from lastream.config.links.web import WEB_SECRET, WebSettings
from lastream.sources.images import decode_image
from lastream.station.stills import Snapshot
from lastream.values.errors import ConfigError, InputError, LastreamError
from lastream.values.frame import Frame
from lastream.web.server import Handler, WebServer, application
from lastream.web.setup.preview import LARGE_CARD_PX, Preview, card_of, jpeg_of, shown
from lastream.web.setup.state import describe, in_words
from lastream.web.setup.steps import Steps

MOST_UPLOAD_BYTES = 100_000_000
MOST_DRAINED_BYTES = 10**12  # of an upload that was refused; the server's time limit ends it first
QUICK = {"exposure", "region", "line", "mode", "stills", "click", "box", "take", "clear"}
QUICK |= {"purpose", "strike", "limit", "plc", "leave"}
LONG = {"master", "board", "run_good", "run_bad", "learn", "use_taught", "try_out", "save"}


class SetupServer:
    """Raises LastreamError if it cannot listen. `wants_run` is set when the user asks to run the job on disk."""

    def __init__(self, steps: Steps, settings: WebSettings, problem: str = "") -> None:
        """The page shows `problem` until the first step."""
        self.steps, self.wants_run = steps, threading.Event()
        self._worker, self._viewer = ThreadPoolExecutor(1, "set-up step"), ThreadPoolExecutor(1, "preview")
        self._preview = Preview()
        self._busy, self._problem = "", problem
        self._revision = 0
        self._state: tuple[int, dict[str, Any]] = (0, describe(steps))
        routes = [("/api/upload", _Upload), (r"/api/(\w+)", _Api)]
        served = application(settings, routes, files(__package__) / "page", setup=self)
        if not (served.settings["on_loopback"] or served.settings["secret"]):
            raise ConfigError(f"On {settings.host}, other machines could change the job. Set {WEB_SECRET} first.")
        self._server = WebServer(settings, served)

    def close(self) -> None:
        self.steps.player.cancelled.set()
        self._server.close()
        for pool in (self._worker, self._viewer):
            pool.shutdown(cancel_futures=True)

    async def picture(self, stop: int) -> bytes:
        """One line of JSON, then the JPEG."""
        about, jpeg = await asyncio.wrap_future(self._viewer.submit(self._look, stop))
        about |= {"busy": self._busy, "progress": self.steps.player.progress, "revision": self._revision}
        return json.dumps(about).encode() + b"\n" + jpeg

    async def state(self) -> dict[str, Any]:
        """It does not change while a long step runs. It is read on the steps' thread, so never in the middle of one."""
        if self._state[0] != self._revision and not self._busy:
            self._state = await asyncio.wrap_future(self._worker.submit(lambda: (self._revision, describe(self.steps))))
        about = {"revision": self._state[0], "problem": self._problem, "is_leaving": self.wants_run.is_set()}
        return self._state[1] | about | {"most_upload_bytes": MOST_UPLOAD_BYTES}

    async def act(self, name: str, action: Callable[[], object]) -> object:
        """Raises LastreamError. A long step goes on after the answer, and its failure is in the state."""
        if self._busy or self.wants_run.is_set():
            raise LastreamError("Another step is still running. Wait for it, or press Stop.")
        self._problem, self.steps.player.progress = "", ""
        self.steps.player.cancelled.clear()
        if name in LONG:
            self._busy = name
            self._worker.submit(self._attempt, action)
            return None
        try:
            return await asyncio.wrap_future(self._worker.submit(action))
        finally:
            self._revision += 1

    def save(self, who: str, /, name: str, despite: tuple[str, ...] = (), run: bool = False) -> None:
        """`despite` has the doubts that the user has seen and accepted."""
        if self.steps.save(name, despite, who) and run:
            self.wants_run.set()

    def leave(self) -> None:
        """Run the job as its file has it."""
        if not self.steps.draft.has_file:
            raise InputError("There is no job to run yet. Save it first.")
        self.wants_run.set()

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except (LastreamError, ValidationError) as error:
            self._problem = in_words(error)
        except Exception as error:  # even a defect must not leave the page waiting
            logging.getLogger("lastream").exception("A step of the set-up failed.")
            self._problem = f"The step failed with {error!r}. Your other work is kept."
        finally:
            self._revision += 1
            self._busy = ""

    def _look(self, stop: int) -> tuple[dict[str, Any], bytes]:
        if result := self.steps.player.showing:
            return shown(result), jpeg_of(result.frame)
        try:
            about, jpeg = self._preview.of(self.steps.feed.frame(stop), self.steps.draft.config)
        except LastreamError as error:
            about, jpeg = {"problem": str(error), "outlines": []}, b""
        return about | {"stops": self.steps.feed.stops}, jpeg


class _Api(Handler):
    """Every request but for the page's own files must come from that page."""

    def prepare(self) -> None:
        super().prepare()
        self.require_own_page()

    async def get(self, name: str) -> None:
        setup: SetupServer = self.settings["setup"]
        if name == "state":
            self.answer_json(await setup.state())
        elif name == "picture":
            self.answer(await setup.picture(self._number("stop")), "application/octet-stream")
        elif name == "part" and (found := setup.steps.teaching.samples[self._number("number") :]) and found[0].view:
            self.answer_json(await asyncio.to_thread(card_of, found[0].view.image, LARGE_CARD_PX))
        else:
            self.refuse(404, "There is no such page.")

    async def post(self, name: str) -> None:
        setup: SetupServer = self.settings["setup"]
        if name == "cancel":
            setup.steps.player.cancelled.set()
            self.answer_json(None)
            return
        try:
            self.answer_json(await setup.act(name, self._action(setup, name)))
        except (LastreamError, ValidationError) as error:
            self.refuse(400, in_words(error))

    def _number(self, name: str) -> int:
        text = self.get_argument(name, "0")
        if not (text.isdecimal() and len(text) < 10):
            self.refuse(404, "There is no such page.")
        return int(text)

    def _action(self, setup: SetupServer, name: str) -> Callable[[], object]:
        if name not in QUICK | LONG:
            self.refuse(404, "There is no such step.")
        try:
            arguments = json.loads(self.request.body)
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, dict):
            self.refuse(400, "The request is not a JSON object.")
        checked = validate_call(config=ConfigDict(allow_inf_nan=False))
        if name == "save":
            return partial(checked(setup.save), f"from {self.request.remote_ip}", **arguments)
        return partial(checked(setup.leave if name == "leave" else getattr(setup.steps, name)), **arguments)


class _RefusalError(Exception):
    pass


@stream_request_body
class _Upload(Handler):
    """A picture is refused by its headers, before any of it is kept.

    The answer is sent at once, and the rest is read and dropped. Closing instead would reset the connection, and most
    clients would then never see why.
    """

    def prepare(self) -> None:
        self._chunks: list[bytes] | None = []  # None once refused
        self._size = 0
        self.request.connection.set_max_body_size(MOST_DRAINED_BYTES)  # type: ignore[union-attr]
        with suppress(_RefusalError):
            super().prepare()
            self.require_own_page()
            declared = self.request.headers.get("Content-Length", "")
            self._check_size(int(declared) if declared.isdecimal() and len(declared) < 20 else 0)

    def data_received(self, chunk: bytes) -> None:
        if self._chunks is not None:
            self._chunks.append(chunk)
            self._size += len(chunk)
            with suppress(_RefusalError):
                self._check_size(self._size)

    async def post(self) -> None:
        if self._chunks is None:
            return
        setup: SetupServer = self.settings["setup"]
        pile, name, data = self.get_argument("pile", ""), self.get_argument("name", "picture"), b"".join(self._chunks)
        try:
            if pile not in setup.steps.piles:
                raise InputError("There is no such pile of pictures.")
            self.answer_json(await setup.act("upload", lambda: setup.steps.add(pile, _uploaded(name[:100], data))))
        except LastreamError as error:
            super().refuse(400, in_words(error))

    def refuse(self, status: int, why: str) -> NoReturn:
        self._chunks = None
        if "Expect" in self.request.headers and not self._size:  # the client waits to hear whether to send it
            super().refuse(status, why)
        body = why.encode()
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.set_header("Content-Length", len(body))
        self.write(body)
        self.flush()
        raise _RefusalError

    def _check_size(self, size: int) -> None:
        if size > MOST_UPLOAD_BYTES:
            self.refuse(413, f"A picture may have up to {MOST_UPLOAD_BYTES / 1e6:g} MB.")


def _uploaded(name: str, data: bytes) -> Snapshot:
    try:
        return Snapshot(name, Frame(decode_image(data)))
    except LastreamError as error:
        raise LastreamError(f"Cannot use {name}: {error}.") from None
