"""The set-up page's server. Every request but for the page's own files must come from that page."""

import asyncio
import json
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import Any

from pydantic import ConfigDict, ValidationError, validate_call

from lastream.config.links.web import WEB_SECRET, WebSettings
from lastream.sources.images import decode_image
from lastream.station.stills import Snapshot
from lastream.values.errors import ConfigError, LastreamError
from lastream.values.frame import Frame
from lastream.web.server import Handler, WebServer, application
from lastream.web.setup.limits import expected_yield, limits_of
from lastream.web.setup.preview import Preview, card_of, jpeg_of, shown
from lastream.web.setup.steps import Steps

MOST_UPLOAD_BYTES = 100_000_000
QUICK = ("exposure", "region", "line", "mode", "stills", "click", "box", "take", "clear", "strike", "limit", "plc")
LONG = ("master", "board", "run_good", "run_bad", "learn", "try_out")
# The steps' messages name the commands' options.
OPTIONS = {
    "The box of --example": "The box",
    "point at one with --example": "point at one in step 3",
    "add --products": "tick 'several sizes'",
    "--outer-mm": "the outer diameter",
    "--inner-mm": "the bore",
    "--part-height-mm": "the part's height",
    "--camera-distance-mm": "the camera's distance",
    "teach again with this job as --config": "teach from stills of them",
}


class SetupServer:
    """Raises LastreamError if it cannot listen. `wants_run` is set when the user has saved and asks for a run."""

    def __init__(self, steps: Steps, settings: WebSettings) -> None:
        self.steps, self.wants_run = steps, threading.Event()
        self._worker, self._viewer = ThreadPoolExecutor(1, "set-up step"), ThreadPoolExecutor(1, "preview")
        self._preview = Preview()
        self._busy = self._problem = ""
        self._revision = 0
        self._state: tuple[int, dict[str, Any]] = (-1, {})
        routes = [(r"/api/(\w+)", _Api)]
        served = application(settings, routes, files(__package__) / "page", setup=self)
        if not (served.settings["on_loopback"] or served.settings["secret"]):
            raise ConfigError(f"On {settings.host}, other machines could change the job. Set {WEB_SECRET} first.")
        self._server = WebServer(settings, served, MOST_UPLOAD_BYTES)

    def close(self) -> None:
        self.steps.cancelled.set()
        self._server.close()
        for pool in (self._worker, self._viewer):
            pool.shutdown(cancel_futures=True)

    async def picture(self, stop: int) -> bytes:
        """One line of JSON, then the JPEG."""
        about, jpeg = await asyncio.wrap_future(self._viewer.submit(self._look, stop))
        about |= {"busy": self._busy, "progress": self.steps.progress, "revision": self._revision}
        return json.dumps(about).encode() + b"\n" + jpeg

    async def state(self) -> dict[str, Any]:
        """It does not change while a long step runs."""
        if self._state[0] != self._revision and not (self._busy and self._state[1]):
            self._state = self._revision, await asyncio.to_thread(self._describe)
        return self._state[1] | {"revision": self._state[0], "problem": self._problem}

    async def act(self, name: str, action: Callable[[], object]) -> object:
        """Raises LastreamError. A long step goes on after the answer, and its failure is in the state."""
        if self._busy:
            raise LastreamError("Another step is still running. Wait for it, or press Stop.")
        self._problem, self.steps.progress = "", ""
        self.steps.cancelled.clear()
        if name in LONG:
            self._busy = name
            self._worker.submit(self._attempt, action)
            return None
        try:
            return await asyncio.wrap_future(self._worker.submit(action))
        finally:
            self._revision += 1

    def save(self, name: str, overwrite: bool = False, run: bool = False) -> list[str]:
        if not (taken := self.steps.draft.save(name, overwrite)) and run:
            self.wants_run.set()
        return taken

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
        if result := self.steps.showing:
            return shown(result), jpeg_of(result.frame)
        try:
            about, jpeg = self._preview.of(self.steps.feed.frame(stop), self.steps.draft.config)
        except LastreamError as error:
            about, jpeg = {"problem": str(error), "outlines": []}, b""
        return about | {"stops": self.steps.feed.stops}, jpeg

    def _describe(self) -> dict[str, Any]:
        steps, feed, draft = self.steps, self.steps.feed, self.steps.draft
        config, modbus = draft.config, draft.config.outputs.modbus
        left_out = {stray.name for lesson in steps.lessons.values() for stray in lesson.strays}
        gallery = [
            {"number": number, "name": sample.name, "picture": card_of(sample.view.image)}
            | {"struck": sample in steps.struck, "left_out": sample.name in left_out}
            for number, sample in enumerate(steps.samples)
            if sample.view
        ]
        return {
            "source": {"name": feed.name, "is_live": feed.is_live, "is_folder": bool(feed.stills)},
            "is_stills": steps.is_stills,
            "takes_snapshots": steps.takes_snapshots,
            "exposure": config.source.model_dump(include={"exposure_ms", "gain_db"}),
            "counting": config.counting.model_dump(mode="json"),
            "plc": modbus and modbus.model_dump(),
            "said": {step: [for_the_page(line) for line in lines] for step, lines in steps.said.items()},
            "piles": {name: len(pile) for name, pile in steps.piles.items()},
            "gallery": gallery,
            "is_stale": steps.is_stale,
            "limits": [limit._asdict() for limit in limits_of(config, steps.lessons)],
            "yield": expected_yield(config, steps.lessons),
            "trial": steps.trial,
            "job": {"name": draft.path.stem, "path": str(draft.path), "is_saved": draft.is_saved, "text": draft.text},
        }


def in_words(error: LastreamError | ValidationError) -> str:
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        return f"{' '.join(map(str, problem['loc'])).replace('_', ' ')}: {problem['msg']}."
    return for_the_page(str(error))


def for_the_page(text: str) -> str:
    for option, words in OPTIONS.items():
        text = text.replace(option, words)
    return text


class _Api(Handler):
    def prepare(self) -> None:
        super().prepare()
        self.require_own_page()

    async def get(self, name: str) -> None:
        setup: SetupServer = self.settings["setup"]
        if name == "state":
            self.answer_json(await setup.state())
        elif name == "picture" and (stop := self.get_argument("stop", "0")).isdecimal() and len(stop) < 10:
            self.answer(await setup.picture(int(stop)), "application/octet-stream")
        else:
            self.refuse(404, "There is no such page.")

    async def post(self, name: str) -> None:
        setup: SetupServer = self.settings["setup"]
        if name == "cancel":
            setup.steps.cancelled.set()
            self.answer_json(None)
            return
        try:
            self.answer_json(await setup.act(name, self._action(setup, name)))
        except (LastreamError, ValidationError) as error:
            self.refuse(400, in_words(error))

    def _action(self, setup: SetupServer, name: str) -> Callable[[], object]:
        body, checked = self.request.body, validate_call(config=ConfigDict(allow_inf_nan=False))
        if name == "upload" and (pile := self.get_argument("pile", "")) in setup.steps.piles:
            file = self.get_argument("name", "picture")[:100]
            return lambda: setup.steps.add(pile, _uploaded(file, body))
        if name not in (*QUICK, *LONG, "save"):
            self.refuse(404, "There is no such step.")
        try:
            arguments = json.loads(body)
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, dict):
            self.refuse(400, "The request is not a JSON object.")
        return lambda: checked(setup.save if name == "save" else getattr(setup.steps, name))(**arguments)


def _uploaded(name: str, data: bytes) -> Snapshot:
    try:
        return Snapshot(name, Frame(decode_image(data)))
    except LastreamError as error:
        raise LastreamError(f"Cannot use {name}: {error}.") from None
