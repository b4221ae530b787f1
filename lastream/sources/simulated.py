"""The simulated belt as a camera."""

import time

import yaml
from pydantic import ValidationError

from lastream.kernels import jit
from lastream.simulation.belt import Belt, BeltSettings
from lastream.simulation.sensor import exercise_kernels
from lastream.sources.source import Source, SourceSettings
from lastream.values.errors import SourceError
from lastream.values.frame import Frame

QUEUED_FRAMES = 4  # as in a camera's driver: a reader that falls further behind loses frames
RENDER_SHARE = 0.55  # rendering starts this share of a period early; the rest is left for the last frame


class SimulatedSource(Source):
    """Live at the belt's own rate or, unpaced, like a file: as fast as it is read, with no frame lost."""

    reuses_buffer = False

    def __init__(self, belt: BeltSettings, settings: SourceSettings, paced: bool = True, name: str = "sim:") -> None:
        super().__init__(name, settings)
        jit.load(exercise_kernels)
        self.belt = Belt(belt)
        self.live, self.fps, self.frame_count = paced, belt.fps, belt.frames
        self._belt_settings = belt
        self._next = 0
        self._start_s: float | None = None

    def read(self) -> Frame | None:
        if self.frame_count is not None and self._next >= self.frame_count:
            return None
        index = self._due_index()
        self._next = index + 1
        self._wait_for(index - RENDER_SHARE)
        image = self.belt.render(index)
        if self.live and self._start_s is None:
            self._start_s = time.perf_counter()
        self._wait_for(index)
        return Frame(image, index, index / self.fps, time.perf_counter_ns())

    def reopen(self) -> "SimulatedSource":
        """The same belt, which has moved on in the meantime."""
        source = SimulatedSource(self._belt_settings, self.settings, self.live, self.name)
        source._next, source._start_s = self._next, self._start_s
        return source

    def _due_index(self) -> int:
        now = 0 if self._start_s is None else int((time.perf_counter() - self._start_s) * self.fps)
        index = now if now - self._next >= QUEUED_FRAMES else self._next
        return index if self.frame_count is None else min(index, self.frame_count - 1)

    def _wait_for(self, index: float) -> None:
        if self._start_s is not None:
            time.sleep(max(0.0, self._start_s + index / self.fps - time.perf_counter()))


def open_simulated(spec: str, settings: SourceSettings, belt: BeltSettings) -> SimulatedSource:
    """From `sim:KEY=VALUE,...`. The keys are `paced` and those of the belt's settings, which they override."""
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
    return SimulatedSource(belt, settings, paced, spec)


def _parse_options(spec: str) -> dict[str, object]:
    """The options are a YAML mapping with = for its colons, so values read as they do in a configuration."""
    known = ["paced", *BeltSettings.model_fields]
    try:
        options = yaml.safe_load("{" + spec.partition(":")[2].replace("=", ": ") + "}")
    except yaml.YAMLError:
        raise SourceError(f"Cannot read the options of {spec}. Write them as sim:frames=300,colour=true.") from None
    for key in options:
        if key not in known or f"{key}=" not in spec.replace(" ", ""):
            raise SourceError(f"In {spec}, {key} is not KEY=VALUE with one of the keys {', '.join(known)}.")
    return options
