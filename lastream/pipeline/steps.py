"""One frame in, one result out. No threads and no I/O, and no decision reads a clock, so a replay is exact."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from lastream.errors import ConfigError, InputError
from lastream.frame import Frame
from lastream.geometry import Circle
from lastream.imaging.oblique import Stretch, ViewSettings, Window
from lastream.imaging.planes import check_image
from lastream.inspection.recipe import Recipe
from lastream.inspection.verdict import JudgedPart
from lastream.objects import ObjectSettings
from lastream.objects.finder import ObjectFinder, warm_up
from lastream.objects.sight import CircleFinder, Sight
from lastream.tracking import CountingSettings, PartInView, PartRecord, Region
from lastream.tracking.counter import PartCounter
from lastream.tracking.line import resolve_view
from lastream.tracking.records import Outline, Point
from lastream.tracking.stills import count_still

if TYPE_CHECKING:
    from lastream.inspection.inspector import Inspector

STAGES = ("edges", "search", "objects", "track", "gauge")
SAME_SIZE = 0.1  # for parts that differ by more, the search for objects starts afresh
MARKING_SHARE = 0.8  # of the part's diameter; in a still, a smaller circle on a round face is a marking on it


@dataclass(frozen=True, slots=True)
class FrameResult:
    """All that is known after one frame. Places are in pixels of the whole image."""

    frame: Frame
    circles: list[Circle]
    track_ids: list[int | None]  # for each circle, its part; None until that is confirmed
    in_view: list[PartInView]
    records: list[PartRecord]  # made by this frame; JudgedPart if there is an inspector
    counted: int  # parts that have crossed the line so far
    uncrossed: int  # parts recorded so far without having crossed it
    line: tuple[Point, Point] | None  # None while the direction of travel is unknown
    region: Region | None
    stage_ms: dict[str, float]  # keyed by STAGES
    process_ms: float
    verdicts: Mapping[int, JudgedPart] = field(default_factory=dict)  # by id, for judged parts in view
    outlines: Sequence[Outline] = ()  # of the things that are not round, or are seen as ovals


@dataclass(frozen=True, slots=True)
class StillResult:
    """One picture on its own. Its parts are numbered from the top down."""

    circles: list[Circle]
    track_ids: list[int | None]  # for each circle, its part; None for a speck
    in_view: list[PartInView]  # each with its rims
    records: list[PartRecord]  # in the same order; JudgedPart if there is an inspector
    outlines: Sequence[Outline] = ()


class Pipeline:
    """Detects, tracks, counts and judges. Give it the frames of one stream, in order.

    Things that are not round are looked for only if the inspector wants them.
    """

    def __init__(
        self,
        detector: CircleFinder,
        counting_settings: CountingSettings | None = None,
        inspector: "Inspector | None" = None,
        object_settings: ObjectSettings | None = None,
        view_settings: ViewSettings | None = None,
    ) -> None:
        self._detector, self._inspector = detector, inspector
        self._counting = counting_settings or CountingSettings()
        self._objects = object_settings or ObjectSettings()
        self._view = view_settings or ViewSettings()
        self._stream: tuple[Sight, PartCounter] | None = None
        self._size = (0, 0)
        self._counted = self._uncrossed = 0
        if inspector and inspector.wants_objects:
            warm_up()

    def step(self, frame: Frame) -> FrameResult:
        """Raises ConfigError if the region, the counting line or the calibration does not fit the frame."""
        result = self.answer(frame)
        self.catch_up(result)
        return result

    def answer(self, frame: Frame) -> FrameResult:
        """The first half of a step: only what this frame's result needs. `catch_up` must follow."""
        started = perf_counter()
        sight, counter = self._stream_for(frame)
        circles, things, stage_ms = sight.look(frame.image, frame.index)
        looked = perf_counter()
        count = counter.follow(things, frame.index, frame.time_s)
        sight.ignore(count.machinery)
        tracked = perf_counter()
        if self._inspector:
            self._inspector.observe(frame.image, count.in_view)
        records = self._judged(count.records)
        crossed = sum(record.crossed for record in records)
        self._counted += crossed
        self._uncrossed += len(records) - crossed
        finished = perf_counter()
        return FrameResult(
            frame=frame,
            circles=circles,
            track_ids=count.track_ids,
            in_view=count.in_view,
            records=records,
            counted=self._counted,
            uncrossed=self._uncrossed,
            line=count.line,
            region=self._counting.region,
            stage_ms={**stage_ms, "track": 1e3 * (tracked - looked), "gauge": 1e3 * (finished - tracked)},
            process_ms=1e3 * (finished - started),
            verdicts=self._inspector.verdicts if self._inspector else {},
            outlines=count.outlines + sight.ovals(things, count.track_ids),
        )

    def catch_up(self, result: FrameResult) -> None:
        """The second half: what later results need of this frame, which a live run does while it waits for the next."""
        if self._stream:
            self._stream[0].catch_up()
        if self._inspector:
            self._inspector.study(result.line)

    def change_recipe(self, recipe: Recipe) -> int:
        """Parts that are in view finish on the old one. Gives the new one's number, counted from 1."""
        if not (self._inspector and self._inspector.recipe):
            raise ConfigError("A recipe can only take the place of another.")
        old_px = self._inspector.size_px(*self._size) or 0
        number = self._inspector.change_recipe(recipe)
        if self._stream and abs((self._inspector.size_px(*self._size) or 0) - old_px) > SAME_SIZE * old_px:
            self._stream = self._new_sight(*self._size), self._stream[1]
        return number

    def finish(self) -> list[PartRecord]:
        """At the end of the stream: the records of the parts that have none yet. Total them by `crossed`."""
        return self._judged(self._stream[1].finish()) if self._stream else []

    def still(self, image: np.ndarray) -> StillResult:
        """The counting line does not apply, and every part is taken to have crossed it."""
        sight = self._sight_for(image)
        circles, things, _ = sight.look(image, 0)
        count = count_still(things, MARKING_SHARE * (sight.part_px or 0))
        records = (
            list[PartRecord](self._inspector.judge_still(image, count.in_view)) if self._inspector else count.records
        )
        outlines = count.outlines + sight.ovals(things, count.track_ids)
        return StillResult(circles, count.track_ids, count.in_view, records, outlines)

    def _judged(self, records: list[PartRecord]) -> list[PartRecord]:
        return [self._inspector.judge(record) for record in records] if self._inspector else records

    def _stream_for(self, frame: Frame) -> tuple[Sight, PartCounter]:
        height, width = frame.image.shape[:2]
        if self._stream is None:
            with_objects = bool(self._inspector and self._inspector.wants_objects)
            counter = PartCounter(self._counting, width, height, record_fixed=not with_objects)
            self._stream, self._size = (self._sight_for(frame.image), counter), (width, height)
        elif (width, height) != self._size:
            raise InputError(
                f"frame {frame.index} is {width}x{height}, but the frames before it are "
                f"{self._size[0]}x{self._size[1]}: parts cannot be followed through a change of size"
            )
        return self._stream

    def _sight_for(self, image: np.ndarray) -> Sight:
        check_image(image)
        return self._new_sight(image.shape[1], image.shape[0])

    def _new_sight(self, width: int, height: int) -> Sight:
        region, inspector = self._counting.region, self._inspector
        centre = resolve_view(region, width, height).centre
        stretch = self._stretch_for(width, height)
        if not (inspector and inspector.wants_objects):
            return Sight(self._detector, stretch, None)
        mm_per_px = inspector.calibration.mm_per_px(centre.real, centre.imag) if inspector.calibration else None
        part_px, least_px = inspector.size_px(width, height), self._objects.least_px(mm_per_px)
        least_contrast = self._objects.min_contrast_levels
        objects = ObjectFinder(stretch.width, stretch.height, part_px, least_px, least_contrast, stretch.shown())
        return Sight(self._detector, stretch, objects)

    def _stretch_for(self, width: int, height: int) -> Stretch:
        """A calibration that shows a steep tilt says more than the `view` section can."""
        region, calibration = self._counting.region, self._inspector.calibration if self._inspector else None
        window = Window(0, 0, width, height)
        if region:
            window = Window(region.x_px, region.y_px, region.width_px, region.height_px)
        if calibration and not calibration.uniform:
            calibration.check_size(width, height)
            if stretch := Stretch.from_plane(window, calibration.to_mm):
                return stretch
        return Stretch.from_settings(window, self._view)
