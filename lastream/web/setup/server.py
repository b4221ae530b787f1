"""The set-up's server: it runs one step at a time, and keeps the state that the page shows."""

import asyncio
import json
import logging
import threading
from collections.abc import Callable, Sequence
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
from lastream.teaching.samples import Sample
from lastream.values.errors import ConfigError, InputError, LastreamError
from lastream.values.frame import Frame
from lastream.web.server import Handler, WebServer, application
from lastream.web.setup.preview import LARGE_CARD_PX, Preview, data_url_of, jpeg_of, result_fields
from lastream.web.setup.state import describe, error_for_page
from lastream.web.setup.steps import Steps

MAX_UPLOAD_BYTES = 100_000_000
MAX_DRAINED_BYTES = 10**12  # of an upload that was refused; the server's time limit ends it first
# The steps that the page may ask for. Each is a method of `Steps`, but for `save` and `leave` of `SetupServer`.
# A quick step is answered when it is done. A long one is answered at once, and the page follows its progress.
QUICK_STEPS = {"exposure", "region", "line", "mode", "stills", "click", "box", "take", "clear"}
QUICK_STEPS |= {"purpose", "strike", "limit", "plc", "leave"}
LONG_STEPS = {"master", "board", "run_good", "run_bad", "learn", "use_taught", "try_out", "save"}


class SetupServer:
    """Serves the set-up page until `close`. `wants_run` is set when the user asks to run the saved job."""

    def __init__(self, steps: Steps, settings: WebSettings, problem: str = "") -> None:
        """Start listening, or raise LastreamError. The page shows `problem` until the first step."""
        self.steps = steps
        self.wants_run = threading.Event()
        self._step_thread = ThreadPoolExecutor(1, "set-up step")
        self._preview_thread = ThreadPoolExecutor(1, "preview")
        self._preview = Preview()
        self._running_step = ""  # the name of the long step that is under way
        self._problem = problem
        self._revision = 0  # counts the steps, so that the page knows when to fetch the state again
        self._state = describe(steps)
        self._state_revision = 0
        routes = [("/api/upload", _UploadHandler), (r"/api/(\w+)", _ApiHandler)]
        served = application(settings, routes, files(__package__) / "page", setup=self)
        if not (served.settings["on_loopback"] or served.settings["secret"]):
            raise ConfigError(f"On {settings.host}, other machines could change the job. Set {WEB_SECRET} first.")
        self._server = WebServer(settings, served)

    def close(self) -> None:
        self.steps.player.cancelled.set()
        self._server.close()
        for pool in (self._step_thread, self._preview_thread):
            pool.shutdown(cancel_futures=True)

    async def picture(self, stop: int) -> bytes:
        """Return the view at this stop of the slider: one line of JSON, then the JPEG."""
        fields, jpeg = await asyncio.wrap_future(self._preview_thread.submit(self._render_view, stop))
        fields |= {"busy": self._running_step, "progress": self.steps.player.progress, "revision": self._revision}
        return json.dumps(fields).encode() + b"\n" + jpeg

    async def state(self) -> dict[str, Any]:
        """Return all that the page shows but the picture. While a long step runs, that is the state from before it."""
        if self._state_revision != self._revision and not self._running_step:
            # It is read on the steps' thread, so never in the middle of a step.
            reading = self._step_thread.submit(lambda: (self._revision, describe(self.steps)))
            self._state_revision, self._state = await asyncio.wrap_future(reading)
        return self._state | {
            "revision": self._state_revision,
            "problem": self._problem,
            "is_leaving": self.wants_run.is_set(),
            "max_upload_bytes": MAX_UPLOAD_BYTES,
        }

    async def act(self, name: str, action: Callable[[], object]) -> object:
        """Run a step. A quick one may raise LastreamError. A long one goes on, and any failure is in the state."""
        if self._running_step or self.wants_run.is_set():
            raise LastreamError("Another step is still running. Wait for it, or press Stop.")
        self._problem = ""
        self.steps.player.progress = ""
        self.steps.player.cancelled.clear()
        if name in LONG_STEPS:
            self._running_step = name
            self._step_thread.submit(self._run_long_step, action)
            return None
        try:
            return await asyncio.wrap_future(self._step_thread.submit(action))
        finally:
            self._revision += 1

    def save(self, who: str, /, name: str, despite: tuple[str, ...] = (), run: bool = False) -> None:
        """Save the job, and then run it if asked. `despite` has the doubts that the user has seen and accepted."""
        is_saved = self.steps.save(name, despite, who)
        if is_saved and run:
            self.wants_run.set()

    def leave(self) -> None:
        """Leave the set-up, and run the job as its file has it."""
        if not self.steps.draft.has_file:
            raise InputError("There is no job to run yet. Save it first.")
        self.wants_run.set()

    def _run_long_step(self, action: Callable[[], object]) -> None:
        try:
            action()
        except (LastreamError, ValidationError) as error:
            self._problem = error_for_page(error)
        except Exception as error:  # even a bug must not leave the page waiting
            logging.getLogger("lastream").exception("A step of the set-up failed.")
            self._problem = f"The step failed with {error!r}. Your other work is kept."
        finally:
            self._revision += 1
            self._running_step = ""

    def _render_view(self, stop: int) -> tuple[dict[str, Any], bytes]:
        if result := self.steps.player.showing:
            return result_fields(result), jpeg_of(result.frame)
        try:
            fields, jpeg = self._preview.render(self.steps.feed.frame(stop), self.steps.draft.config)
        except LastreamError as error:
            fields = {"problem": str(error), "outlines": []}
            jpeg = b""
        return fields | {"stops": self.steps.feed.stop_count}, jpeg


class _ApiHandler(Handler):
    """Answers /api/NAME. Even a GET must come from the set-up's own page."""

    def prepare(self) -> None:
        super().prepare()
        self.require_own_page()

    async def get(self, name: str) -> None:
        setup: SetupServer = self.settings["setup"]
        if name == "state":
            self.answer_json(await setup.state())
        elif name == "picture":
            self.answer(await setup.picture(self._number("stop")), "application/octet-stream")
        elif name == "part":
            await self._answer_enlarged_part(setup.steps.teaching.samples)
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
            self.refuse(400, error_for_page(error))

    async def _answer_enlarged_part(self, samples: Sequence[Sample]) -> None:
        number = self._number("number")
        view = samples[number].view if number < len(samples) else None
        if view is None:
            self.refuse(404, "There is no such page.")
        self.answer_json(await asyncio.to_thread(data_url_of, view.image, LARGE_CARD_PX))

    def _number(self, name: str) -> int:
        text = self.get_argument(name, "0")
        if not (text.isdecimal() and len(text) < 10):
            self.refuse(404, "There is no such page.")
        return int(text)

    def _action(self, setup: SetupServer, name: str) -> Callable[[], object]:
        """Bind the request's JSON to the step of this name. Calling the result validates the arguments first."""
        if name not in QUICK_STEPS | LONG_STEPS:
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
        step = setup.leave if name == "leave" else getattr(setup.steps, name)
        return partial(checked(step), **arguments)


class _UploadRefusedError(Exception):
    """Ends the checks of an upload without finishing its request, so that the rest of its body is still read."""


@stream_request_body
class _UploadHandler(Handler):
    """Takes an uploaded picture. It is refused by its headers if possible, before any of it is kept.

    A refusal is sent at once, and the rest is read and dropped. Closing instead would reset the connection, and most
    clients would then never see why.
    """

    def prepare(self) -> None:
        self._chunks: list[bytes] | None = []  # None once refused
        self._received_bytes = 0
        self.request.connection.set_max_body_size(MAX_DRAINED_BYTES)  # type: ignore[union-attr]
        with suppress(_UploadRefusedError):
            super().prepare()
            self.require_own_page()
            declared = self.request.headers.get("Content-Length", "")
            self._check_size(int(declared) if declared.isdecimal() and len(declared) < 20 else 0)

    def data_received(self, chunk: bytes) -> None:
        if self._chunks is not None:
            self._chunks.append(chunk)
            self._received_bytes += len(chunk)
            with suppress(_UploadRefusedError):
                self._check_size(self._received_bytes)

    async def post(self) -> None:
        if self._chunks is None:
            return
        setup: SetupServer = self.settings["setup"]
        pile = self.get_argument("pile", "")
        name = self.get_argument("name", "picture")[:100]
        data = b"".join(self._chunks)
        try:
            if pile not in setup.steps.piles:
                raise InputError("There is no such pile of pictures.")
            self.answer_json(await setup.act("upload", lambda: setup.steps.add(pile, _decode_upload(name, data))))
        except LastreamError as error:
            super().refuse(400, error_for_page(error))

    def refuse(self, status: int, why: str) -> NoReturn:
        self._chunks = None
        if "Expect" in self.request.headers and not self._received_bytes:
            super().refuse(status, why)  # the client waits for leave to send the body, so there is none to drop
        body = why.encode()
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.set_header("Content-Length", len(body))
        self.write(body)
        self.flush()
        raise _UploadRefusedError

    def _check_size(self, size: int) -> None:
        if size > MAX_UPLOAD_BYTES:
            self.refuse(413, f"A picture may have up to {MAX_UPLOAD_BYTES / 1e6:g} MB.")


def _decode_upload(name: str, data: bytes) -> Snapshot:
    try:
        return Snapshot(name, Frame(decode_image(data)))
    except LastreamError as error:
        raise LastreamError(f"Cannot use {name}: {error}.") from None
