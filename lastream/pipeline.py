"""The steps from a frame to its result."""

from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from lastream.calibration.file import load_calibration
from lastream.config import Config
from lastream.detection.detections import Detection, Detections, group_circles, outlined
from lastream.detector import Detector
from lastream.errors import ConfigError, InputError
from lastream.frame import Frame
from lastream.geometry import Bounds, Circle, Roi
from lastream.imaging.planes import check_image
from lastream.imaging.rectification import Rectification, ViewSettings
from lastream.inspection.recipe import Recipe
from lastream.monitoring.fiducial import CameraShift
from lastream.monitoring.monitor import SceneSettings
from lastream.outputs.run_tables import part_columns
from lastream.part import Contour, PartRecord, Tally
from lastream.result import Result, StillResult
from lastream.segmentation.segmenter import ObjectSettings, Segmenter, warm_up
from lastream.tracking.counter import PartCounter, count_still
from lastream.tracking.zone import BeltEdges, CountingSettings, Region

if TYPE_CHECKING:
    from lastream.inspection.inspector import Inspector
    from lastream.monitoring.monitor import SceneMonitor


BORDER_CELLS = 2
HINT_PX = 3  # after a longer jump, the last frame's circles would mislead the detector


LEAST_SIDE_PX = 16


SAME_SIZE = 0.1  # for parts that differ by more, the search for objects starts afresh
MARKING_SHARE = 0.8  # of the part's diameter; in a still, a smaller circle on a round face is a marking on it


# MERGED From an image to its circles and things. They are found in the region, stretched, and given in image pixels.
class CircleFinder(Protocol):
    """What is needed of a detector."""

    @property
    def stage_ms(self) -> dict[str, float]: ...

    def detect(self, image: np.ndarray, frame_index: int | None = None) -> list[Circle]: ...

    def reset(self) -> None: ...


class Seen(NamedTuple):
    circles: list[Circle]
    things: Detections
    stage_ms: dict[str, float]


class Sight:
    """Without an object finder, the things are the circles, grouped."""

    def __init__(self, detector: CircleFinder, stretch: Rectification, objects: Segmenter | None) -> None:
        self._detector, self._stretch, self._objects = detector, stretch, objects
        self._cell_px = objects.cell_px if objects else 1

    @property
    def part_px(self) -> float | None:
        """The diameter of a part, if objects are looked for and it is known."""
        return self._objects.norms.part_px if self._objects else None

    def look(self, image: np.ndarray, index: int) -> Seen:
        stretch = self._stretch
        picture = stretch.apply(image)
        circles = self._detector.detect(picture, index)
        detected = perf_counter()
        things = self._objects.find(picture, circles) if self._objects else Detections(*group_circles(circles))
        objects_ms = 1e3 * (perf_counter() - detected) if self._objects else 0.0
        if stretch.moves_points:
            circles = stretch.circles_to_image(circles)
            things = things._replace(sightings=[self._to_image(sighting) for sighting in things.sightings])
        return Seen(circles, things, {**self._detector.stage_ms, "objects": objects_ms})

    def catch_up(self) -> None:
        if self._objects:
            self._objects.catch_up()

    def ignore(self, machinery: list[np.ndarray]) -> None:
        """Take these outlines of the last frame for ground."""
        if self._objects and machinery:
            self._objects.ignore([self._stretch.points_from_image(outline) for outline in machinery])

    def move(self, step: complex, stretch: Rectification) -> bool:
        """The picture has moved, and the window with it. False if its size has changed, which needs a new Sight."""
        old, self._stretch = self._stretch, stretch
        middle = old.window.points(0.5)
        moved = stretch.points_from_image(np.add(middle, (step.real, step.imag))) - old.points_from_image(middle)
        within = complex(*moved[0])
        if abs(within) > HINT_PX:
            self._detector.reset()
        if self._objects:
            self._objects.move(within)
        return (stretch.width, stretch.height) == (old.width, old.height)

    def start_afresh(self, belt: BeltEdges | None) -> None:
        """Judge the ground anew. Whatever lies beside the belt is machinery, however much of the view it takes."""
        if not self._objects:
            return
        beside = None
        if belt:
            left, top, width, height = self._stretch.window
            beside = self._stretch.apply(belt.beside(left + width, top + height))
        self._objects.start_afresh(beside)

    def ovals(self, things: Detections, track_ids: list[int | None]) -> list[Contour]:
        """In an oblique view, the outline of each round thing."""
        if not self._stretch.oblique:
            return []
        ids = dict(zip(things.numbers, track_ids, strict=True))
        rounds = ((n, sighting) for n, sighting in enumerate(things.sightings) if sighting.outline is None)
        return [Contour(ids[n], self._stretch.oval(sighting.rims[0])) for n, sighting in rounds]

    def _to_image(self, sighting: Detection) -> Detection:
        rims = self._stretch.circles_to_image(list(sighting.rims))
        if sighting.outline is None:
            return sighting._replace(place=complex(rims[0].x, rims[0].y), rims=rims)
        outline = self._stretch.points_to_image(sighting.outline)
        cut = sighting.cut or (self._stretch.oblique and self._meets_border(outline))
        return outlined(outline, rims, cut, sighting.faint)

    def _meets_border(self, outline: np.ndarray) -> bool:
        """In a stretched picture the window's border runs through the inside."""
        first, *_, last = self._stretch.window.points(0, 1)
        return bool(min((outline - first).min(), (last - outline).min()) < BORDER_CELLS * self._cell_px)


# MERGED Where in the images of one stream things are looked for and counted, and how that follows the scene.
class _Ingredients(NamedTuple):
    """All that makes a Sight, but for its window."""

    detector: CircleFinder
    inspector: "Inspector | None"
    objects: ObjectSettings
    view: ViewSettings

    def sight(self, window: Roi, size: tuple[int, int]) -> Sight:
        stretch, inspector = self.stretch(window, size), self.inspector
        if not (inspector and inspector.wants_objects):
            return Sight(self.detector, stretch, None)
        mm_per_px = inspector.calibration.mm_per_px(*window.points(0.5)[0].tolist()) if inspector.calibration else None
        part_px, least_px = inspector.size_px(*size), self.objects.least_px(mm_per_px)
        least_contrast = self.objects.min_contrast_levels
        objects = Segmenter(stretch.width, stretch.height, part_px, least_px, least_contrast, stretch.shown())
        return Sight(self.detector, stretch, objects)

    def stretch(self, window: Roi, size: tuple[int, int]) -> Rectification:
        """A calibration that shows a steep tilt says more than the `view` section can."""
        calibration = self.inspector.calibration if self.inspector else None
        if calibration and not calibration.uniform:
            calibration.check_size(*size)
            if stretch := Rectification.from_plane(window, calibration.to_mm):
                return stretch
        return Rectification.from_settings(window, self.view)


class Stream:
    """Raises ConfigError if the region, the counting line or the calibration does not fit images of this size."""

    def __init__(
        self, optics: _Ingredients, counting: CountingSettings, size: tuple[int, int], scene: "SceneMonitor | None"
    ) -> None:
        self.size, self.region = size, counting.region
        with_objects = bool(optics.inspector and optics.inspector.wants_objects)
        self.counter = PartCounter(counting, *size, record_fixed=not with_objects)
        self._optics, self._scene = optics, scene
        self._home = self._window = Roi(*dict(self.region).values()) if self.region else Roi(0, 0, *size)
        self.sight = optics.sight(self._window, size)

    def look(self, image: np.ndarray, index: int) -> Seen:
        if not self._scene:
            return self.sight.look(image, index)
        self._follow(self._scene.glance(image), self._scene.shift)
        if self._scene.adrift:
            self.counter.expect_jolt()
        seen = self.sight.look(image, index)
        return seen._replace(things=self._scene.on_belt(seen.things))

    def catch_up(self, result: Result) -> None:
        self.sight.catch_up()
        if scene := self._scene:
            self._follow(scene.check_fiducial(result.frame.image), scene.shift)
            self.find_belt(result.frame.image)
            scene.check_lighting(result.frame.image, result.circles, result.in_view)

    def find_belt(self, image: np.ndarray) -> None:
        if self._scene and self._scene.check_belt(image, self._window, self.counter.heading):
            self.counter.keep_to(self._scene.belt)
            self.sight.start_afresh(self._scene.belt)

    def renew_sight(self) -> None:
        self.sight = self._optics.sight(self._window, self.size)
        self.sight.start_afresh(self._scene.belt if self._scene else None)

    def _follow(self, jolt: CameraShift | None, shift: complex) -> None:
        if jolt is None:
            return
        left, width = _moved_span(self._home.left, self._home.width, round(shift.real), self.size[0])
        top, height = _moved_span(self._home.top, self._home.height, round(shift.imag), self.size[1])
        self._window = Roi(left, top, width, height)
        self.region = self.region and Region(x_px=left, y_px=top, width_px=width, height_px=height)
        self.counter.move(jolt.step, Bounds.of(*self._window), jolt.unseen_frames)
        # After a late jolt the ground has already learnt from frames that did not fit it.
        if not self.sight.move(jolt.step, self._optics.stretch(self._window, self.size)) or jolt.unseen_frames:
            self.renew_sight()


def _moved_span(start: int, length: int, shift: int, limit: int) -> tuple[int, int]:
    """Cut to the image. A span from border to border stays so."""
    if length == limit:
        return start, length
    first = min(max(start + shift, 0), limit - LEAST_SIDE_PX)
    return first, max(min(start + shift + length, limit) - first, LEAST_SIDE_PX)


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
        self._optics = _Ingredients(
            detector, inspector, object_settings or ObjectSettings(), view_settings or ViewSettings()
        )
        self._scene_settings = scene_settings
        self._scene = self._new_watch()
        self._stream: Stream | None = None
        self._counted = self._uncrossed = 0
        if inspector and inspector.wants_objects:
            warm_up()

    def step(self, frame: Frame) -> Result:
        """Raises ConfigError if the region, the counting line or the calibration does not fit the frame."""
        result = self.answer(frame)
        self.catch_up(result)
        return result

    def answer(self, frame: Frame) -> Result:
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
        return Result(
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

    def catch_up(self, result: Result) -> None:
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

    def _new_stream(self, image: np.ndarray, counting: CountingSettings, scene: "SceneMonitor | None") -> Stream:
        check_image(image)
        return Stream(self._optics, counting, (image.shape[1], image.shape[0]), scene)

    def _new_watch(self) -> "SceneMonitor | None":
        if not (self._scene_settings and self._scene_settings.watches_something):
            return None
        from lastream.monitoring.monitor import SceneMonitor  # here, so that it costs nothing when off

        return SceneMonitor(self._scene_settings)


# MERGED A configuration that is known to be usable.
class Job:
    """Make it before opening the source: it raises ConfigError for all that can be known without a picture."""

    def __init__(self, config: Config, always_gauge: bool = False) -> None:
        # With the calibration file read in, the run's folder no longer depends on that file.
        self.config = config.model_copy(update={"calibration": config.calibration.resolved(Path())})
        self.calibration = load_calibration(self.config.calibration)
        self.judges = config.part is not None
        self.gauges = always_gauge or self.judges or config.identify.wanted or self.calibration is not None
        if config.objects.min_size_mm and not self.calibration:
            raise ConfigError("objects.min_size_mm needs a calibration. Add that section, or give min_size_px.")
        model = config.identify.model
        self.tally = Tally.empty(self.judges, model.names if model else ())  # as it is before the first part
        inspector = self._inspector()
        self.columns = (*part_columns(self.gauges), *(inspector.columns if inspector else ()))  # of parts.csv

    def pipeline(self) -> Pipeline:
        """A new one, which remembers no frame."""
        config = self.config
        detector = Detector.from_settings(config.detector)
        scene = SceneSettings(config.belt, config.fiducial, config.lighting)
        return Pipeline(detector, config.counting, self._inspector(), config.objects, config.view, scene)

    def recipe_from(self, config: Config) -> Recipe:
        """The recipe of a configuration that is this one in all else. Raises ConfigError."""
        job = Job(config)
        new = job.config
        if not (self.judges and new.part):
            raise ConfigError("A part section can be changed, but only a restart can add or remove it.")
        if changed := [name for name, keys in new if name != "part" and keys != getattr(self.config, name)]:
            raise ConfigError(f"Only part can change in a run, but {' and '.join(changed)} changed. Restart for that.")
        if added := [column for column in job.columns if column not in self.columns]:
            raise ConfigError(f"It adds the column {added[0]} to parts.csv. Restart for that.")
        return new.part

    def _inspector(self) -> "Inspector | None":
        if not self.gauges:
            return None
        from lastream.inspection.inspector import Inspector  # here, to keep it out of the start of a plain count

        return Inspector(self.config.part, self.calibration, self.config.identify)
