"""Gathers the parts that are shown, from stills or a stream."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lastream.config import Config
from lastream.config.job import Job
from lastream.inspection.check import Check, PartView
from lastream.inspection.recipe import Recipe
from lastream.outputs.output import Message, Output, PartReport
from lastream.pipeline import Pipeline
from lastream.station.stills import Still, inspect_still
from lastream.values.errors import LastreamError
from lastream.values.measurement import Measurement
from lastream.values.part import Observation, Part

SECOND_SIZE_SHARE = 0.2  # an odd size with a smaller share of the parts counts as strays
SAME_SIZE = 0.25  # how far a part's diameter may be from the median of its kind, as a log ratio
DEBRIS_SHARE = 0.3  # an object under this share of the part's diameter is debris
MOST_ROUNDNESS = 0.05  # of the diameter; a hexagon has 0.067
SIZING_STILLS = 6
SIZE_GAP, APART_SIGMAS = 0.012, 6.0  # the least gap between two products' sizes: as a log ratio, and in sigmas
LEAST_OF_A_SIZE, SIZE_SHARE = 3, 0.04  # a product needs this many parts, and this share of all
MOST_VIEWS, MOST_VIEW_BYTES = 400, 1e9  # beyond these, a part's measurements are kept but not its pixels


class Place(NamedTuple):
    """Where an object got its record."""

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
    views: Sequence[PartView]  # the first whole view and, in a stream, the view at the line. Empty after MOST_VIEWS.
    is_round: bool
    place: Place

    @property
    def view(self) -> PartView | None:
        return self.views[0] if self.views else None

    @property
    def size(self) -> float:
        """Its diameter as exactly as it is known, in millimetres if there is a calibration."""
        gauged = self.measurement.px["outer_diameter"].value if self.measurement else None
        return (gauged or self.diameter_px) * (self.mm_per_px or 1)

    @property
    def is_gauged(self) -> bool:
        """Its rims were traced all round."""
        return self.measurement is not None and not self.measurement.hidden and self.measurement.defect.kind != "gap"

    @property
    def is_circle(self) -> bool:
        """It is gauged, and round enough for a diameter to describe it."""
        sizes = self.measurement.px if self.measurement else {}
        return self.is_gauged and sizes["roundness"].value <= MOST_ROUNDNESS * sizes["outer_diameter"].value


class Collector(Check):
    """Keeps the views that the checks of a recipe would get, until the part is recorded."""

    def __init__(self) -> None:
        self.views: dict[int, list[PartView]] = {}

    def examine(self, view: PartView) -> Observation:
        self.views[view.part.id] = [view.cut_out()]
        return Observation({})

    def examine_again(self, view: PartView, before: Observation, has_changed: bool) -> Observation:
        self.views[view.part.id].append(view.cut_out())
        return before


class Samples(Output[Part]):
    """Collects the objects that `teach` is shown by running `job`, which measures but does not judge.

    With a model of the part, only those of about its size are taken. The queue has no bound, as teaching ends at a
    number of parts.
    """

    name = "taught parts"
    unit = "parts"
    capacity = math.inf

    def __init__(self, config: Config, wanted: int, all_objects: bool = True) -> None:
        self._wanted, self._example, self._collector = wanted, config.part_model, Collector()
        self.job = Job(config, collector=self._collector, all_objects=all_objects)
        self._crossed: list[Sample] = []
        self._uncrossed: deque[Sample] = deque(maxlen=wanted)
        self._views = self._bytes = 0
        self.enough = False

    @property
    def samples(self) -> list[Sample]:
        """The parts that crossed, as others may belong to the machine. If none crossed, all that were seen."""
        return self._crossed or list(self._uncrossed)

    def pick(self, message: Message) -> Part | None:
        return message.part if isinstance(message, PartReport) else None

    def write(self, item: Part) -> None:
        self.add(item, f"part {item.id} (frame {item.frame})")

    def add(self, part: Part, name: str, still: Still | None = None) -> None:
        views = self._collector.views.pop(part.id, [])
        if self.enough or not views or not (view := views[0]).whole:
            return
        diameter_px = 2 * view.part.ellipse.radius
        if self._example and abs(math.log(diameter_px / (2 * self._example.radius_px))) > SAME_SIZE:
            return
        is_kept = self._views < MOST_VIEWS and self._bytes < MOST_VIEW_BYTES
        if part.crossed:
            self._views += 1
            self._bytes += sum(each.frame.image.nbytes for each in views)
        kept, place = views if is_kept else [], Place(still, part.frame, complex(part.x_px, part.y_px))
        sample = Sample(name, diameter_px, view.mm_per_px, part.measurement, kept, view.part.is_round, place)
        (self._crossed if part.crossed else self._uncrossed).append(sample)
        if len(self._crossed) >= self._wanted:
            self.enough = len(self._crossed) - len(sort_by_size(self._crossed)[2]) >= self._wanted


def gather_stills(
    paths: Sequence[Still], config: Config, wanted: int, by_size: bool = False
) -> tuple[list[Sample], list[LastreamError]]:
    """The objects in pictures, and why some pictures could not be used.

    The part's size is first found from a few pictures, as a run needs it to tell parts from their holes and marks.
    With `by_size`, there may be several sizes.
    """
    if config.part is None and (first := _from_stills(spread_sample(paths), config, wanted)[0]):
        config = with_size_limits(config, size_groups(first, by_size))
    return _from_stills(paths, config, wanted)


def spread_sample(paths: Sequence[Still]) -> Sequence[Still]:
    """A few pictures, evenly spread over all."""
    return paths[:: len(paths) // SIZING_STILLS + 1]


def size_groups(samples: Sequence[Sample], by_size: bool) -> Sequence[Sequence[Sample]]:
    """The samples of the commonest size as one group or, with `by_size`, a group for each size."""
    return (find_sizes(samples) if by_size else []) or sort_by_size(samples)[:1]


def diameter_of(kind: Sequence[Sample]) -> float:
    return float(np.median([sample.diameter_px for sample in kind]))


def with_size_limits(config: Config, kinds: Sequence[Sequence[Sample]]) -> Config:
    """With a recipe that only says how large the parts are."""
    least, *others = sorted(map(diameter_of, kinds))
    size = {"min": least, "max": others[-1] if others else None}
    return config.model_copy(update={"part": Recipe.model_validate({"outer_diameter_px": size})})


def find_sizes(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Groups of clearly different size, smallest first. Every other sample joins the group nearest in size."""
    rounds = sorted((sample for sample in samples if sample.is_round), key=lambda sample: sample.size)
    sizes = np.log([sample.size for sample in rounds])
    groups = np.split(sizes, np.flatnonzero(np.diff(sizes) > SIZE_GAP) + 1)
    least = max(LEAST_OF_A_SIZE, SIZE_SHARE * len(rounds))
    kinds: list[np.ndarray] = []
    for group in (
        group for group in groups if len(group) >= least and group[0] > sizes[-1] + math.log(DEBRIS_SHARE / 2)
    ):
        if kinds and group.mean() - kinds[-1].mean() < APART_SIGMAS * max(group.std(), kinds[-1].std()):
            group = np.concatenate([kinds.pop(), group])
        kinds.append(group)
    if not kinds:
        return []
    nearest = np.abs(np.log([[sample.size] for sample in samples]) - [np.median(kind) for kind in kinds]).argmin(axis=1)
    return [[sample for sample, own in zip(samples, nearest, strict=True) if own == n] for n in range(len(kinds))]


def _from_stills(paths: Sequence[Still], config: Config, wanted: int) -> tuple[list[Sample], list[LastreamError]]:
    seen, errors = Samples(config, wanted), []
    pipeline = Pipeline(seen.job)
    for path in paths:
        try:
            for part in inspect_still(path, pipeline).parts:
                seen.add(part, f"part {part.id} of {path.name} (x {part.x_px:.0f}, y {part.y_px:.0f})", path)
        except LastreamError as error:
            errors.append(error)
        if seen.enough:
            break
    return seen.samples, errors


def sort_by_size(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample], list[Sample]]:
    """Split into parts, objects of other sizes, and debris.

    The part's size is the commonest, with each object weighted by its diameter so that many crumbs cannot outvote it.
    """
    diameters = np.array([sample.diameter_px for sample in samples])
    candidates = diameters[:: len(diameters) // MOST_VIEWS + 1]
    alike = np.abs(np.log(candidates[:, None] / candidates)) <= SAME_SIZE / 2
    sizes = diameters / np.median(candidates[alike[(alike @ candidates).argmax()]])
    kinds = np.where(np.abs(np.log(sizes)) <= SAME_SIZE, 0, 1 + (sizes < DEBRIS_SHARE))
    parts, others, debris = ([s for s, own in zip(samples, kinds, strict=True) if own == kind] for kind in range(3))
    return parts, others, debris
