"""The circle detector: `detect` for one image, `Detector` for a stream, and `approximate` for other curves."""

import math
import warnings
from collections.abc import Callable
from functools import cache, partial
from numbers import Integral, Real
from time import perf_counter
from typing import TYPE_CHECKING, Literal, Self, get_args

import numpy as np
from pydantic import Field, field_validator, model_validator

from lastream.detection.detections import Detections
from lastream.detection.finder import NO_HINTS, Finder
from lastream.detection.hints import Hints, Sightings
from lastream.detection.part_model import PartModel, PartModelSettings, exercise_part_model
from lastream.detection.rim import LEAST_RADIUS, NO_HINT, RIM, WHOLE_COVERAGE, as_circles, drop_ovals, without_windows
from lastream.imaging.edges import edge_map
from lastream.imaging.planes import check_image
from lastream.kernels import jit
from lastream.kernels.copying import Copyable
from lastream.tracking.tracker import Tracker, exercise_tracker
from lastream.values.errors import InputError
from lastream.values.frame import mask_as_picture
from lastream.values.geometry import Bounds, Circle
from lastream.values.settings import Settings

if TYPE_CHECKING:
    from lastream.analysis.classic import ClassicFinder

__all__ = ["METHODS", "STAGES", "Detector", "DetectorSettings", "approximate", "detect", "edge_map", "warm_up"]

Method = Literal["la", "paper", "ga", "irht", "hough"]
GAVE_UP = "The search ran out of its budget of work, so circles may be missing. Use the default method, `la`."
METHODS: tuple[str, ...] = get_args(Method)
STAGES = ("edges", "search")


class DetectorSettings(Settings):
    """The `detector` section of a job."""

    method: Method = "la"
    min_radius_px: float = Field(default=8, ge=LEAST_RADIUS)
    max_radius_px: float | None = Field(default=None, ge=LEAST_RADIUS)
    warm_start: bool = True
    seed: int = Field(default=0, ge=0)

    @field_validator("method", mode="before")
    @classmethod
    def _ignore_case(cls, method: object) -> object:
        return method.lower() if isinstance(method, str) else method

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.max_radius_px is not None and self.max_radius_px < self.min_radius_px:
            raise ValueError(
                f"max_radius_px is {self.max_radius_px:g}, but must be at least min_radius_px, {self.min_radius_px:g}"
            )
        return self


class Detector(Copyable):
    """Finds circles in the frames of one stream, and starts each search from the circles of the frames before.

    `method` is one of METHODS. All but "la" are there for comparison, and search each frame afresh.

    >>> detector = Detector(min_radius=14, max_radius=50)
    >>> detector.detect(np.zeros((480, 640), np.uint8))
    []
    """

    def __init__(
        self,
        min_radius: float = 8,
        max_radius: float | None = None,
        warm_start: bool = True,
        seed: int = 0,
        method: str = "la",
        *,
        ovals: bool = False,
        taught: PartModelSettings | None = None,
    ) -> None:
        _check_arguments(min_radius, max_radius, seed)
        method = _checked_method(method, METHODS)
        _exercise_with_tracker(method)
        max_radius = None if max_radius is None else float(max_radius)
        self._finder = _make_finder(method, float(min_radius), max_radius, int(seed))
        self.finder = self._finder if isinstance(self._finder, Finder) else None  # None for a comparison method
        self._warm_start = warm_start and method == "la"
        self.stage_ms = dict.fromkeys(STAGES, 0.0)  # of the last frame
        self._sightings = Sightings(ovals)
        self._taught = taught
        self.model = PartModel(self.finder.model, taught) if self.finder else None
        self.reset()

    @classmethod
    def from_settings(cls, settings: DetectorSettings, taught: PartModelSettings | None = None) -> Self:
        """Make the detector for a pipeline, which reports ovals too."""
        radii = settings.min_radius_px, settings.max_radius_px
        return cls(*radii, settings.warm_start, settings.seed, settings.method, ovals=True, taught=taught)

    @property
    def gave_up(self) -> bool:
        """Whether the search of the last frame ended before it was done."""
        return not isinstance(self._finder, Finder) and self._finder.gave_up

    @property
    def ovalities(self) -> np.ndarray:
        """For each whole rim of the last `search`, its complex oval over its radius, however slight that is."""
        rims = self._rims[self._rims["coverage"] >= WHOLE_COVERAGE]
        return rims["oval"] / rims["radius"]

    def reset(self) -> None:
        """Forget earlier frames, as at a cut to another scene."""
        self._hints = Hints()
        self._rims = np.zeros(0, RIM)
        self._tracker: Tracker | None = None
        self._index = -1
        self._warm_frame = 0
        self._size: tuple[int, ...] | None = None

    def detect(self, image: np.ndarray, frame_index: int | None = None) -> list[Circle]:
        """The circles in a frame, best first.

        Give `frame_index` if frames can be lost, so that the last circles are looked for correspondingly further on.
        """
        start_s = perf_counter()
        tracker = self._tracker
        index = self._index + 1 if frame_index is None else int(frame_index)
        if tracker and getattr(image, "shape", ())[:2] == self._size:
            frames_since = max(index - self._index, 1)
            predictions = tracker.predict((tracker.index or 0) + frames_since)
            rims = self._find(image, index, self._hints.place(predictions, 0j))
        else:
            rims = self._find_in_still(image, index, is_warm=False)
            tracker = None
            if self.finder and self._warm_start:
                self.forget_part()
        rims = rims[: drop_ovals(rims)]
        circles = self._sightings.read(rims)
        if self.gave_up:
            warnings.warn(GAVE_UP, stacklevel=2)
        if self._warm_start:
            if tracker is None:
                tracker = self._tracker = Tracker(Bounds.of(0, 0, image.shape[1], image.shape[0]))
                tracker.predict(0)
            track_rows = tracker.update(self._sightings.rows)
            self._hints.keep(rims, self._sightings.numbers, track_rows)
        self._record_stage_times(start_s)
        return circles

    def search(
        self, image: np.ndarray, index: int, predictions: np.ndarray | None, belt_step: complex
    ) -> tuple[list[Circle], Detections]:
        """Like `detect`, for a caller that runs the tracker itself. Returns the circles, and the objects they make.

        The caller updates its tracker with them, and then calls `follow`. Without `predictions`, the image is a still.
        """
        start_s = perf_counter()
        is_warm = self._warm_start and image.shape[:2] == self._size
        if predictions is None:
            rims = self._find_in_still(image, index, is_warm)
        else:
            hints = self._hints.place(predictions, belt_step) if is_warm else None
            rims = self._find(image, index, hints)
        self._rims = rims = without_windows(rims, min(image.shape[:2]))
        circles = self._sightings.read(rims)
        self._record_stage_times(start_s)
        return circles, self._sightings.grouped(circles)

    def learn(self) -> None:
        """Update the part model from the parts in the last frame of a stream."""
        if self.finder and self.model:
            self.model.learn_from_frame(self.finder.pyramid, self._rims, self.finder.rng)

    def forget_part(self) -> None:
        """Discard the part model, even a taught one, and start to learn a new one."""
        self._taught = None
        self.model = PartModel(self.finder.model) if self.finder else None

    def follow(self, rows: np.ndarray) -> None:
        """Keep the last rims as hints. `rows` begins with the tracker's row for each circle that `search` gave."""
        if self._warm_start and len(rows) >= len(self._rims):
            self._hints.keep(self._rims, self._sightings.circle_indices, rows)

    def _find_in_still(self, image: np.ndarray, index: int, is_warm: bool) -> np.ndarray:
        """Find the rims of a still. With `is_warm`, start from the whole rims of the last one.

        The search may be repeated with the part model. That is the taught model or, if some rims just fell short, one
        that is learned from this picture's own clean outlines.
        """
        finder = self.finder
        if finder and not self._taught and self.model and self.model.is_known:
            self.model = PartModel(finder.model)
        if is_warm:
            # A hint may settle on a lesser circle near its part, so search afresh unless those found again are whole.
            whole_rims = self._rims[self._rims["coverage"] >= WHOLE_COVERAGE]
            rims = self._finder.find(image, index, whole_rims)
            is_partial_hint = (rims["hint"] != NO_HINT) & (rims["coverage"] < WHOLE_COVERAGE)
            is_warm = not is_partial_hint.any()
        if not is_warm:
            rims = self._find(image, index, None)
        if not (finder and self.model):
            return rims
        if self._taught:
            self.model.compare_with_background(finder.pyramid, rims, finder.rng)
            return finder.find_more() if finder.model["is_needed"][0] else rims
        if len(finder.doubtful) and self.model.learn_from_picture(finder.pyramid, rims, finder.rng):
            return finder.find_more()
        return rims

    def _find(self, image: np.ndarray, index: int, hints: np.ndarray | None) -> np.ndarray:
        """Find the rims of the stream's next frame. Without hints, search it whole and forget the earlier frames."""
        if hints is None:
            rims = self._finder.find(image, index, NO_HINTS)
            self.reset()
        else:
            self._warm_frame += 1
            rims = self._finder.find(image, index, hints, self._warm_frame)
        self._index = index
        self._size = image.shape[:2]
        return rims

    def _record_stage_times(self, start_s: float) -> None:
        search_ms = 1e3 * self._finder.search_s
        self.stage_ms = {"edges": 1e3 * (perf_counter() - start_s) - search_ms, "search": search_ms}


def detect(
    image: np.ndarray, min_radius: float = 8, max_radius: float | None = None, seed: int = 0, method: str = "la"
) -> list[Circle]:
    """The circles in one image: grey, BGR or BGRA, 8 or 16 bit. The same image and seed give the same list."""
    detector = Detector(min_radius, max_radius, warm_start=False, seed=seed, method=method)
    check_image(image)
    return detector.detect(mask_as_picture(image))


def approximate(
    image: np.ndarray,
    count: int = 3,
    min_radius: float = 8,
    max_radius: float | None = None,
    seed: int = 0,
    method: str = "paper",
) -> list[Circle]:
    """Up to `count` circles that together follow the edges of an arc, an ellipse or another curve.

    They come in the order found, and the `arcs` of each are the part of the curve that it stands for. `method` is
    "paper", "ga" or "irht". Without `max_radius`, a radius is at most half the image's longer side.
    """
    from lastream.analysis.classic import SEARCHES, approximate_edges
    from lastream.analysis.classic.problem import make_problem

    _check_arguments(min_radius, max_radius, seed)
    if not (isinstance(count, Integral) and count >= 1):
        raise InputError(f"count must be a whole number, 1 or more, not {count!r}")
    method = _checked_method(method, tuple(SEARCHES))
    warm_up(method=method)
    problem = make_problem(edge_map(image), min_radius, max_radius, int(seed))
    return approximate_edges(problem, int(count), method)


def warm_up(on_compile: Callable[[], None] | None = None, method: str = "la") -> None:
    """Load a method's kernels now, so that none compiles in mid-stream. `on_compile` is called if one must compile."""
    jit.load(partial(_exercise_with_tracker, _checked_method(method, METHODS)), on_compile)


def _exercise_with_tracker(method: str) -> None:
    exercise_kernels(method)
    exercise_tracker()


def _make_finder(method: str, min_radius: float, max_radius: float | None, seed: int) -> "Finder | ClassicFinder":
    if method == "la":
        return Finder(min_radius, max_radius, seed)
    from lastream.analysis.classic import ClassicFinder  # imported late, so that `la` starts sooner

    return ClassicFinder(method, min_radius, max_radius, seed)


@cache
def exercise_kernels(method: str) -> None:
    """Run each kernel of a method once."""
    y, x = np.mgrid[:64, :64]
    image = np.zeros((64, 64, 3), np.uint8)
    image[np.hypot(x - 32, y - 32) < 20] = (90, 150, 220)
    finder = _make_finder(method, 8.0, None, 0)
    rims = finder.find(image, 0, NO_HINTS)
    as_circles(rims)
    if isinstance(finder, Finder):
        finder.find(image, 1, rims, warm_frame=1)
        finder.model[:] = exercise_part_model()
        finder.find_more()


def _checked_method(method: str, allowed: tuple[str, ...]) -> str:
    if not (isinstance(method, str) and method.lower() in allowed):
        raise InputError(f"method must be one of {', '.join(allowed)}, not {method!r}")
    return method.lower()


def _check_arguments(min_radius: float, max_radius: float | None, seed: int) -> None:
    if not (isinstance(min_radius, Real) and LEAST_RADIUS <= min_radius < math.inf):
        raise InputError(f"min_radius must be a number of pixels, {LEAST_RADIUS} or more, not {min_radius!r}")
    if not (max_radius is None or (isinstance(max_radius, Real) and max_radius >= min_radius)):
        raise InputError(f"max_radius must be None or at least min_radius, {min_radius}, not {max_radius!r}")
    if not isinstance(seed, Integral):
        raise InputError(f"seed must be a whole number, not {seed!r}")
