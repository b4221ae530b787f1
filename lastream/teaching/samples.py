"""Collects the objects that are shown for teaching, from stills or a stream, and groups them by size."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from lastream.config import Config
from lastream.config.job import Job
from lastream.inspection.check import Check, PartView
from lastream.inspection.recipe import Recipe
from lastream.outputs.output import Message, Output, PartReport
from lastream.pipeline import Pipeline
from lastream.pipeline.result import Result
from lastream.station.stills import Still, inspect_still
from lastream.values.errors import LastreamError
from lastream.values.measurement import Measurement
from lastream.values.part import Observation, Part

SIZE_TOLERANCE = 0.25  # how far a part's diameter may be from the median of its kind, as a log ratio
DEBRIS_SHARE = 0.3  # an object under this share of the part's diameter is debris
MAX_ROUNDNESS = 0.05  # the roundness error of a circle, as a share of its diameter; a hexagon has 0.067
SIZING_STILLS = 6  # the part's size is first found from up to this many pictures
MIN_PRODUCT_GAP = 0.012  # between the sizes of two products, as a log ratio
MIN_PRODUCT_GAP_SIGMAS = 6.0  # between their means, in standard deviations of the wider one
MIN_PRODUCT_PARTS, MIN_PRODUCT_SHARE = 3, 0.04  # a product needs this many parts, and this share of all
MAX_KEPT_VIEWS, MAX_KEPT_BYTES = 400, 1e9  # beyond these, a part's measurements are kept but not its pixels
# When the same pictures are read again, a record this near to a sample is of the same part.
SAME_PLACE_DIAMETERS, SAME_MOMENT_FRAMES = 0.35, 2


class Place(NamedTuple):
    """Where and when an object was recorded."""

    still: Still | None  # None in a stream
    frame: int
    position: complex


@dataclass(frozen=True, eq=False)
class Sample:
    """An object that was seen whole."""

    name: str  # how a person would find it again
    diameter_px: float
    mm_per_px: float | None
    measurement: Measurement | None
    views: Sequence[PartView]  # the first whole view and, in a stream, the one at the line; none after MAX_KEPT_VIEWS
    is_round: bool
    place: Place

    @property
    def view(self) -> PartView | None:
        return self.views[0] if self.views else None

    @property
    def size(self) -> float:
        """The diameter, from the gauge if it was gauged. It is in millimetres if there is a calibration."""
        gauged = self.measurement.px["outer_diameter"].value if self.measurement else None
        return (gauged or self.diameter_px) * (self.mm_per_px or 1)

    @property
    def is_gauged(self) -> bool:
        """Whether its rims were traced all round."""
        return self.measurement is not None and not self.measurement.hidden and self.measurement.defect.kind != "gap"

    @property
    def is_circle(self) -> bool:
        """Whether it is gauged, and round enough for a diameter to describe it."""
        sizes = self.measurement.px if self.measurement else {}
        return self.is_gauged and sizes["roundness"].value <= MAX_ROUNDNESS * sizes["outer_diameter"].value


class SizeClasses(NamedTuple):
    parts: list[Sample]  # of about the commonest size
    other_sizes: list[Sample]
    debris: list[Sample]


class ViewCollector(Check):
    """A check that judges nothing. It keeps the views that a recipe's checks would get, until the part is recorded."""

    def __init__(self) -> None:
        self.views: dict[int, list[PartView]] = {}

    def examine(self, view: PartView) -> Observation:
        self.views[view.part.id] = [view.cut_out()]
        return Observation({})

    def examine_again(self, view: PartView, before: Observation, has_changed: bool) -> Observation:
        self.views[view.part.id].append(view.cut_out())
        return before


class SampleCollector(Output[Part]):
    """Collects a sample of each object that a pipeline records. The pipeline must run `job`, which judges nothing.

    If the configuration has a part model, only objects of about its size are taken. As a station's output its queue
    has no bound, since teaching ends at the `wanted` number of parts.
    """

    name = "taught parts"
    unit = "parts"
    capacity = math.inf

    def __init__(self, config: Config, wanted: int, all_objects: bool = True) -> None:
        self._wanted = wanted
        self._part_model = config.part_model
        self._collector = ViewCollector()
        self.job = Job(config, collector=self._collector, all_objects=all_objects)
        self._crossed: list[Sample] = []
        self._uncrossed: deque[Sample] = deque(maxlen=wanted)
        self._kept_bytes = 0
        self.has_enough = False

    @property
    def samples(self) -> list[Sample]:
        """The objects that crossed the line, as others may be machinery. If none did, all that were seen."""
        return self._crossed or list(self._uncrossed)

    def pick(self, message: Message) -> Part | None:
        return message.part if isinstance(message, PartReport) else None

    def write(self, item: Part) -> None:
        self.add(item, f"part {item.id} (frame {item.frame})")

    def add(self, part: Part, name: str, still: Still | None = None) -> None:
        """Keep a recorded object as a sample, if it was seen whole and more are wanted."""
        views = self._collector.views.pop(part.id, [])
        if self.has_enough or not views or not views[0].whole:
            return
        view = views[0]
        diameter_px = 2 * view.part.ellipse.radius
        if self._part_model and abs(math.log(diameter_px / (2 * self._part_model.radius_px))) > SIZE_TOLERANCE:
            return
        has_room = len(self._crossed) < MAX_KEPT_VIEWS and self._kept_bytes < MAX_KEPT_BYTES
        kept_views = views if has_room else []
        place = Place(still, part.frame, complex(part.x_px, part.y_px))
        sample = Sample(name, diameter_px, view.mm_per_px, part.measurement, kept_views, view.part.is_round, place)
        if part.crossed:
            self._crossed.append(sample)
            self._kept_bytes += sum(each.frame.image.nbytes for each in kept_views)
        else:
            self._uncrossed.append(sample)
        if len(self._crossed) >= self._wanted:
            debris = sort_by_size(self._crossed).debris
            self.has_enough = len(self._crossed) - len(debris) >= self._wanted


def gather_stills(
    stills: Sequence[Still], config: Config, wanted: int, by_size: bool = False
) -> tuple[list[Sample], list[LastreamError]]:
    """Return the objects in the stills, and an error for each still that could not be used.

    The part's size is first found from a few pictures, as a run needs it to tell parts from their holes and marks.
    With `by_size`, there may be several sizes.
    """
    if config.part is None:
        first_samples, _ = _samples_in(sizing_stills(stills), config, wanted)
        if first_samples:
            config = with_size_limits(config, size_groups(first_samples, by_size))
    return _samples_in(stills, config, wanted)


def inspect_readable(stills: Sequence[Still], pipeline: Pipeline) -> Iterator[Result]:
    """Yield the result of each still that can be used. `gather_stills` reports the others."""
    for still in stills:
        try:
            yield inspect_still(still, pipeline)
        except LastreamError:
            continue


def sizing_stills(stills: Sequence[Still]) -> Sequence[Still]:
    """Return a few of the stills, evenly spread over all."""
    return stills[:: len(stills) // SIZING_STILLS + 1]


def size_groups(samples: Sequence[Sample], by_size: bool) -> Sequence[Sequence[Sample]]:
    """Return the samples of the commonest size as one group or, with `by_size`, a group for each size."""
    products = split_into_products(samples) if by_size else []
    return products or [sort_by_size(samples).parts]


def median_diameter_px(samples: Sequence[Sample]) -> float:
    return float(np.median([sample.diameter_px for sample in samples]))


def with_size_limits(config: Config, groups: Sequence[Sequence[Sample]]) -> Config:
    """Return the configuration with a recipe that only says how large these groups of parts are."""
    smallest_px, *larger_px = sorted(map(median_diameter_px, groups))
    limits = {"min": smallest_px, "max": max(larger_px, default=None)}
    return config.model_copy(update={"part": Recipe.model_validate({"outer_diameter_px": limits})})


def split_into_products(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Return groups of clearly different size, smallest first. Every other sample joins the group nearest in size."""
    log_sizes = np.log(sorted(sample.size for sample in samples if sample.is_round))
    min_parts = max(MIN_PRODUCT_PARTS, MIN_PRODUCT_SHARE * len(log_sizes))
    products: list[np.ndarray] = []
    for cluster in np.split(log_sizes, np.flatnonzero(np.diff(log_sizes) > MIN_PRODUCT_GAP) + 1):
        if len(cluster) < min_parts:
            continue
        if cluster[0] <= log_sizes[-1] + math.log(DEBRIS_SHARE / 2):  # crumbs, beside the largest part
            continue
        if products and _are_one_size(products[-1], cluster):
            products[-1] = np.concatenate([products[-1], cluster])
        else:
            products.append(cluster)
    if not products:
        return []
    medians = [np.median(product) for product in products]
    nearest = np.abs(np.log([[sample.size] for sample in samples]) - medians).argmin(axis=1)
    return [list(compress(samples, nearest == number)) for number in range(len(products))]


def _are_one_size(smaller: np.ndarray, larger: np.ndarray) -> bool:
    return bool(larger.mean() - smaller.mean() < MIN_PRODUCT_GAP_SIGMAS * max(larger.std(), smaller.std()))


def _samples_in(stills: Sequence[Still], config: Config, wanted: int) -> tuple[list[Sample], list[LastreamError]]:
    collected = SampleCollector(config, wanted)
    pipeline = Pipeline(collected.job)
    errors = []
    for still in stills:
        try:
            for part in inspect_still(still, pipeline).parts:
                collected.add(part, f"part {part.id} of {still.name} (x {part.x_px:.0f}, y {part.y_px:.0f})", still)
        except LastreamError as error:
            errors.append(error)
        if collected.has_enough:
            break
    return collected.samples, errors


def sort_by_size(samples: Sequence[Sample]) -> SizeClasses:
    """Split the samples into parts, objects of other sizes, and debris.

    The part's size is the commonest, with each object weighted by its diameter so that many crumbs cannot outvote it.
    """
    diameters = np.array([sample.diameter_px for sample in samples])
    candidates = diameters[:: len(diameters) // MAX_KEPT_VIEWS + 1]
    is_alike = np.abs(np.log(candidates[:, None] / candidates)) <= SIZE_TOLERANCE / 2
    votes = is_alike @ candidates
    ratios = diameters / np.median(candidates[is_alike[votes.argmax()]])
    is_part = np.abs(np.log(ratios)) <= SIZE_TOLERANCE
    is_debris = ratios < DEBRIS_SHARE
    return SizeClasses(
        parts=list(compress(samples, is_part)),
        other_sizes=list(compress(samples, ~is_part & ~is_debris)),
        debris=list(compress(samples, is_debris)),
    )
