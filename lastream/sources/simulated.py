"""The simulated belt, or the simulated nest, as a camera."""

import time

import numpy as np
import yaml
from pydantic import ValidationError

from lastream.kernels import jit
from lastream.simulation.belt import Belt, BeltSettings
from lastream.simulation.nest import Nest
from lastream.simulation.rehearsal import BeltRehearsal, NestRehearsal, Rehearsal
from lastream.simulation.sensor import exercise_kernels
from lastream.sources.source import Shutter, Source, SourceSettings
from lastream.values.errors import SourceError
from lastream.values.frame import Frame

QUEUED_FRAMES = 4  # as in a camera's driver: a reader that falls further behind loses frames
RENDER_LEAD_FRAMES = 0.55  # rendering starts this early, which leaves the rest of the period to process the last frame
TRIGGER_WAIT_S = 0.05  # one wait for a trigger; a read can be cancelled between two of them
LAST_STAY_S = 1.0  # a triggered nest keeps its last part this long, so that its verdict and ejector pulse can follow
TIME_ZERO = "time_zero_monotonic_s"  # the key in `read_back` for the time.monotonic() of the first frame


class SimulatedSource(Source):
    """The simulated belt. Paced, it is live at its own rate. Unpaced, it is read like a file, with no frame lost."""

    reuses_buffer = False

    def __init__(self, belt: BeltSettings, settings: SourceSettings, paced: bool = True, name: str = "sim:") -> None:
        super().__init__(name, settings)
        jit.load(exercise_kernels)
        self.belt = Belt(belt)
        self.live = paced
        self.fps = belt.fps
        self.frame_count = belt.frames
        self._belt_settings = belt
        self._next_index = 0
        self._start_s: float | None = None
        self._rehearsal: BeltRehearsal | None = None

    def rehearse(self) -> Rehearsal | None:
        if self._belt_settings.io_port is None:
            return None
        if not self.live:
            raise SourceError(f"{self.name} has an io_port, so it must move in real time. Leave out paced=false.")
        return self._begin_rehearsal()

    def read(self) -> Frame | None:
        if self.frame_count is not None and self._next_index >= self.frame_count:
            return None
        index = self._due_index()
        self._next_index = index + 1
        self._wait_until_frame(index - RENDER_LEAD_FRAMES)
        image = self._render(index)
        if self.live and self._start_s is None:
            self._start_clock()
        self._wait_until_frame(index)
        return Frame(image, index, index / self.fps, time.perf_counter_ns())

    def reopen(self) -> "SimulatedSource":
        """Return a new source for the same belt, which has moved on in the meantime."""
        source = SimulatedSource(self._belt_settings, self.settings, self.live, self.name)
        source._next_index = self._next_index
        source._start_s = self._start_s
        source._rehearsal = self._rehearsal
        return source

    def _begin_rehearsal(self) -> Rehearsal:
        self._rehearsal = BeltRehearsal(self.belt)
        return self._rehearsal

    def _render(self, index: int) -> np.ndarray:
        return self.belt.render(index, self._rehearsal.ejected_keys() if self._rehearsal else ())

    def _start_clock(self) -> None:
        self.read_back[TIME_ZERO] = time.monotonic()
        self._start_s = time.perf_counter()
        self._start_machine(self._start_s)

    def _start_machine(self, zero_s: float) -> None:
        if self._rehearsal:
            self._rehearsal.start(zero_s)

    def _due_index(self) -> int:
        """Return the next frame's index or, if the reader has fallen too far behind, that of the present frame."""
        present = 0 if self._start_s is None else int((time.perf_counter() - self._start_s) * self.fps)
        index = present if present - self._next_index >= QUEUED_FRAMES else self._next_index
        return index if self.frame_count is None else min(index, self.frame_count - 1)

    def _wait_until_frame(self, index: float) -> None:
        if self._start_s is not None:
            time.sleep(max(0.0, self._start_s + index / self.fps - time.perf_counter()))


class NestSource(SimulatedSource):
    """The simulated nest. In triggered mode it takes a picture on request. Otherwise each frame shows the next load."""

    def __init__(self, belt: BeltSettings, settings: SourceSettings, paced: bool = True, name: str = "sim:") -> None:
        super().__init__(belt, settings, paced, name)
        self.nest = Nest(belt)
        self._feeder = NestRehearsal(self.nest)
        self._shutter: Shutter | None = None

    def arm(self, shutter: Shutter) -> None:
        if self.live:
            self._shutter = shutter
            self.triggered = self.on_request = True

    def read(self) -> Frame | None:
        if self._shutter is None:
            return super().read()
        if self._start_s is None:
            self.nest.render(0, None)  # the first picture is slow, and no trigger should wait for that
            self._start_clock()
        while not (self.is_cancelled or self._feeder.has_ended(LAST_STAY_S)):
            self.last_answer_s = time.perf_counter()
            self.apply_exposure_change()
            if self._feeder.is_used_up:
                time.sleep(TRIGGER_WAIT_S)
            elif self._shutter.wait(TRIGGER_WAIT_S):
                return self._take_picture()
        return None

    def reopen(self) -> "NestSource":
        source = NestSource(self._belt_settings, self.settings, self.live, self.name)
        source._next_index = self._next_index
        source._start_s = self._start_s
        source._feeder = self._feeder
        return source

    def _begin_rehearsal(self) -> Rehearsal:
        return self._feeder

    def _render(self, index: int) -> np.ndarray:
        return self.nest.render(index, index)

    def _start_machine(self, zero_s: float) -> None:
        self._feeder.start(zero_s)

    def _take_picture(self) -> Frame:
        index = self._next_index
        self._next_index += 1
        time_s = self._feeder.time_s
        image = self.nest.render(index, self._feeder.trigger())
        return Frame(image, index, time_s, time.perf_counter_ns())


def open_simulated(spec: str, settings: SourceSettings, belt: BeltSettings) -> SimulatedSource:
    """Open `sim:KEY=VALUE,...`. The keys are `paced` and those of the belt's settings, which they override."""
    options = _parse_options(spec)
    paced = options.pop("paced", True)
    if not isinstance(paced, bool):
        raise SourceError(f"In {spec}, paced={paced} must be true or false.")
    try:
        belt = BeltSettings.model_validate(belt.model_dump(exclude_unset=True) | options)
    except ValidationError as error:
        problem = error.errors()[0]
        where = f"{problem['loc'][0]}={problem['input']}" if problem["loc"] else "the options"
        raise SourceError(f"In {spec}, {where} cannot be used: {problem['msg']}.") from None
    source_class = NestSource if belt.nest else SimulatedSource
    return source_class(belt, settings, paced, spec)


def _parse_options(spec: str) -> dict[str, object]:
    """Parse the options as YAML, with = for the colons, so that values are written as they are in a job file."""
    known = ["paced", *BeltSettings.model_fields]
    try:
        options = yaml.safe_load("{" + spec.partition(":")[2].replace("=", ": ") + "}")
    except yaml.YAMLError:
        raise SourceError(f"Cannot read the options of {spec}. Write them as sim:frames=300,colour=true.") from None
    for key in options:
        if key not in known or f"{key}=" not in spec.replace(" ", ""):
            raise SourceError(f"In {spec}, {key} is not KEY=VALUE with one of the keys {', '.join(known)}.")
    return options
