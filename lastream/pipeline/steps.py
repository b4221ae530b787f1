"""The steps from a frame to its result."""

from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from lastream.errors import ConfigError, InputError
from lastream.frame import Frame
from lastream.imaging.oblique import ViewSettings
from lastream.imaging.planes import check_image
from lastream.inspection.recipe import Recipe
from lastream.objects import ObjectSettings
from lastream.objects.finder import warm_up
from lastream.objects.sight import CircleFinder
from lastream.pipeline.results import FrameResult, StillResult
from lastream.pipeline.stream import Optics, Stream
from lastream.scene.settings import SceneSettings
from lastream.tracking import CountingSettings, PartRecord
from lastream.tracking.stills import count_still

if TYPE_CHECKING:
    from lastream.inspection.inspector import Inspector
    from lastream.scene.watch import SceneWatch

SAME_SIZE = 0.1  # for parts that differ by more, the search for objects starts afresh
MARKING_SHARE = 0.8  # of the part's diameter; in a still, a smaller circle on a round face is a marking on it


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
        scene_settings: SceneSettings | None = None,
    ) -> None:
        self._inspector = inspector
        self._counting = counting_settings or CountingSettings()
        self._optics = Optics(detector, inspector, object_settings or ObjectSettings(), view_settings or ViewSettings())
        self._scene_settings = scene_settings
        self._scene = self._new_watch()
        self._stream: Stream | None = None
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
        stream = self._stream_for(frame)
        circles, things, stage_ms = stream.look(frame.image, frame.index)
        looked = perf_counter()
        count = stream.counter.follow(things, frame.index, frame.time_s)
        stream.sight.ignore(count.machinery)
        tracked = perf_counter()
        if self._inspector:
            self._inspector.observe(frame.image, count.in_view, frame.index)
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
            region=stream.region,
            stage_ms={**stage_ms, "track": 1e3 * (tracked - looked), "gauge": 1e3 * (finished - tracked)},
            process_ms=1e3 * (finished - started),
            verdicts=self._inspector.verdicts if self._inspector else {},
            outlines=count.outlines + stream.sight.ovals(things, count.track_ids),
            scene=self._scene.report() if self._scene else None,
        )

    def catch_up(self, result: FrameResult) -> None:
        """The second half: what later results need of this frame, which a live run does while it waits for the next."""
        if self._stream:
            self._stream.catch_up(result)
        if self._inspector:
            self._inspector.study(result.line)

    def change_recipe(self, recipe: Recipe) -> int:
        """Parts that are in view finish on the old one. Gives the new one's number, counted from 1."""
        if not (self._inspector and self._inspector.recipe):
            raise ConfigError("A recipe can only take the place of another.")
        size = self._stream.size if self._stream else (0, 0)
        old_px = self._inspector.size_px(*size) or 0
        number = self._inspector.change_recipe(recipe)
        if self._stream and abs((self._inspector.size_px(*size) or 0) - old_px) > SAME_SIZE * old_px:
            self._stream.renew_sight()
        return number

    def finish(self) -> list[PartRecord]:
        """At the end of the stream: the records of the parts that have none yet. Total them by `crossed`."""
        return self._judged(self._stream.counter.finish()) if self._stream else []

    def still(self, image: np.ndarray) -> StillResult:
        """The counting line does not apply, and every part is taken to have crossed it."""
        scene = self._new_watch()
        stream = self._new_stream(image, CountingSettings(region=self._counting.region), scene)
        stream.find_belt(image)
        sight, (circles, things, _) = stream.sight, stream.look(image, 0)
        count = count_still(things, MARKING_SHARE * (sight.part_px or 0))
        records = (
            list[PartRecord](self._inspector.judge_still(image, count.in_view)) if self._inspector else count.records
        )
        outlines = count.outlines + sight.ovals(things, count.track_ids)
        return StillResult(
            circles, count.track_ids, count.in_view, records, outlines, scene.report() if scene else None
        )

    def _judged(self, records: list[PartRecord]) -> list[PartRecord]:
        return [self._inspector.judge(record) for record in records] if self._inspector else records

    def _stream_for(self, frame: Frame) -> Stream:
        height, width = frame.image.shape[:2]
        if self._stream is None:
            self._stream = self._new_stream(frame.image, self._counting, self._scene)
        elif (width, height) != (size := self._stream.size):
            raise InputError(
                f"frame {frame.index} is {width}x{height}, but the frames before it are "
                f"{size[0]}x{size[1]}: parts cannot be followed through a change of size"
            )
        return self._stream

    def _new_stream(self, image: np.ndarray, counting: CountingSettings, scene: "SceneWatch | None") -> Stream:
        check_image(image)
        return Stream(self._optics, counting, (image.shape[1], image.shape[0]), scene)

    def _new_watch(self) -> "SceneWatch | None":
        if not (self._scene_settings and self._scene_settings.watches_something):
            return None
        from lastream.scene.watch import SceneWatch  # here, so that it costs nothing when off

        return SceneWatch(self._scene_settings)
