"""One frame in, one result out. No threads and no I/O, and no decision reads a clock, so a replay is exact."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Protocol

import numpy as np

from lastream.errors import InputError
from lastream.frame import Frame
from lastream.geometry import Circle
from lastream.imaging.oblique import ViewSettings
from lastream.inspection.recipe import Recipe
from lastream.inspection.verdict import JudgedPart
from lastream.objects import ObjectSettings
from lastream.tracking import CountingSettings, PartInView, PartRecord, Region
from lastream.tracking.counter import PartCounter
from lastream.tracking.records import Outline, Point
from lastream.tracking.sightings import group_circles

STAGES = ("edges", "search", "objects", "track", "gauge")


class CircleFinder(Protocol):
    """What the pipeline needs of a detector."""

    @property
    def stage_ms(self) -> dict[str, float]: ...

    def detect(self, image: np.ndarray, frame_index: int | None = None) -> list[Circle]: ...


@dataclass(frozen=True, slots=True)
class FrameResult:
    """All that is known after one frame. Places are in pixels of the whole image."""

    frame: Frame
    circles: list[Circle]
    track_ids: list[int | None]  # for each circle, its part; None until that is confirmed
    in_view: list[PartInView]
    records: list[PartRecord]  # made by this frame
    counted: int  # parts that have crossed the line so far
    uncrossed: int  # parts recorded so far without having crossed it
    line: tuple[Point, Point] | None  # None while the direction of travel is unknown
    region: Region | None
    stage_ms: dict[str, float]  # keyed by STAGES
    process_ms: float
    verdicts: Mapping[int, JudgedPart] = field(default_factory=dict)  # by id, for judged parts in view
    outlines: Sequence[Outline] = ()  # of the things that are not round, or are seen as ovals


class PartInspector(Protocol):
    """What the pipeline needs of an inspector. Objects are looked for only if it has a recipe."""

    @property
    def recipe(self) -> Recipe | None: ...


@dataclass(frozen=True, slots=True)
class StillResult:
    """One picture on its own. Its parts are numbered from the top down."""

    circles: list[Circle]
    track_ids: list[int | None]  # for each circle, its part
    in_view: list[PartInView]  # each with its rims
    records: list[PartRecord]  # in the same order; JudgedPart if there is an inspector
    outlines: Sequence[Outline] = ()


class Pipeline:
    """Detects, tracks and counts. Give it the frames of one stream, in order."""

    def __init__(
        self,
        detector: CircleFinder,
        counting_settings: CountingSettings | None = None,
        inspector: PartInspector | None = None,
        object_settings: ObjectSettings | None = None,
        view_settings: ViewSettings | None = None,
    ) -> None:
        self._detector = detector
        self._settings = counting_settings or CountingSettings()
        self._counter: PartCounter | None = None
        self._size = (0, 0)
        self._counted = self._uncrossed = 0

    def step(self, frame: Frame) -> FrameResult:
        """Raises ConfigError if the region or the counting line does not fit the frame."""
        started = perf_counter()
        counter = self._counter_for(frame)
        circles = self._detect(frame)
        detected = perf_counter()
        count = counter.step(circles, frame.index, frame.time_s)
        crossed = sum(record.crossed for record in count.records)
        self._counted += crossed
        self._uncrossed += len(count.records) - crossed
        finished = perf_counter()
        return FrameResult(
            frame=frame,
            circles=circles,
            track_ids=count.track_ids,
            in_view=count.in_view,
            records=count.records,
            counted=self._counted,
            uncrossed=self._uncrossed,
            line=count.line,
            region=self._settings.region,
            stage_ms={**self._detector.stage_ms, "objects": 0, "track": 1e3 * (finished - detected), "gauge": 0},
            process_ms=1e3 * (finished - started),
        )

    def still(self, image: np.ndarray) -> StillResult:
        """The counting line does not apply, and every part is taken to have crossed it."""
        circles = self._detect(Frame(image, 0, 0.0))
        sightings, numbers = group_circles(circles)
        order = sorted(range(len(sightings)), key=lambda n: (sightings[n].place.imag, sightings[n].place.real))
        ids = {number: part_id for part_id, number in enumerate(order, 1)}
        things = [sightings[number] for number in order]
        in_view = [PartInView(n, s.place.real, s.place.imag, s.radius, True, s.rims) for n, s in enumerate(things, 1)]
        records = [
            PartRecord(p.id, 0, 0.0, p.x, p.y, 2 * p.radius, 2 * p.rims[-1].radius if p.rims[1:] else None, True, 1)
            for p in in_view
        ]
        return StillResult(circles, [ids[number] for number in numbers], in_view, records)

    def finish(self) -> list[PartRecord]:
        """At the end of the stream: the records of the parts that have none yet. Total them by `crossed`."""
        return self._counter.finish() if self._counter else []

    def _counter_for(self, frame: Frame) -> PartCounter:
        height, width = frame.image.shape[:2]
        if self._counter is None:
            self._counter, self._size = PartCounter(self._settings, width, height), (width, height)
        elif (width, height) != self._size:
            raise InputError(
                f"frame {frame.index} is {width}x{height}, but the frames before it are "
                f"{self._size[0]}x{self._size[1]}: parts cannot be followed through a change of size"
            )
        return self._counter

    def _detect(self, frame: Frame) -> list[Circle]:
        region = self._settings.region
        if region is None:
            return self._detector.detect(frame.image, frame.index)
        left, top = region.x_px, region.y_px
        crop = frame.image[top : top + region.height_px, left : left + region.width_px]
        return [c._replace(x=c.x + left, y=c.y + top) for c in self._detector.detect(crop, frame.index)]
