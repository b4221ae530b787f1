"""Where in the images of one stream things are looked for and counted, and how that follows the scene."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lastream.imaging.oblique import Stretch, ViewSettings, Window
from lastream.objects import ObjectSettings
from lastream.objects.finder import ObjectFinder
from lastream.objects.sight import CircleFinder, Seen, Sight
from lastream.pipeline.results import FrameResult
from lastream.scene.state import Jolt
from lastream.tracking import CountingSettings, Region
from lastream.tracking.counter import PartCounter
from lastream.tracking.plane import View

if TYPE_CHECKING:
    from lastream.inspection.inspector import Inspector
    from lastream.scene.watch import SceneWatch

LEAST_SIDE_PX = 16


class Optics(NamedTuple):
    """All that makes a Sight, but for its window."""

    detector: CircleFinder
    inspector: "Inspector | None"
    objects: ObjectSettings
    view: ViewSettings

    def sight(self, window: Window, size: tuple[int, int]) -> Sight:
        stretch, inspector = self.stretch(window, size), self.inspector
        if not (inspector and inspector.wants_objects):
            return Sight(self.detector, stretch, None)
        mm_per_px = inspector.calibration.mm_per_px(*window.points(0.5)[0].tolist()) if inspector.calibration else None
        part_px, least_px = inspector.size_px(*size), self.objects.least_px(mm_per_px)
        least_contrast = self.objects.min_contrast_levels
        objects = ObjectFinder(stretch.width, stretch.height, part_px, least_px, least_contrast, stretch.shown())
        return Sight(self.detector, stretch, objects)

    def stretch(self, window: Window, size: tuple[int, int]) -> Stretch:
        """A calibration that shows a steep tilt says more than the `view` section can."""
        calibration = self.inspector.calibration if self.inspector else None
        if calibration and not calibration.uniform:
            calibration.check_size(*size)
            if stretch := Stretch.from_plane(window, calibration.to_mm):
                return stretch
        return Stretch.from_settings(window, self.view)


class Stream:
    """Raises ConfigError if the region, the counting line or the calibration does not fit images of this size."""

    def __init__(
        self, optics: Optics, counting: CountingSettings, size: tuple[int, int], scene: "SceneWatch | None"
    ) -> None:
        self.size, self.region = size, counting.region
        with_objects = bool(optics.inspector and optics.inspector.wants_objects)
        self.counter = PartCounter(counting, *size, record_fixed=not with_objects)
        self._optics, self._scene = optics, scene
        self._home = self._window = Window(*dict(self.region).values()) if self.region else Window(0, 0, *size)
        self.sight = optics.sight(self._window, size)

    def look(self, image: np.ndarray, index: int) -> Seen:
        if not self._scene:
            return self.sight.look(image, index)
        self._follow(self._scene.glance(image), self._scene.shift)
        if self._scene.adrift:
            self.counter.expect_jolt()
        seen = self.sight.look(image, index)
        return seen._replace(things=self._scene.on_belt(seen.things))

    def catch_up(self, result: FrameResult) -> None:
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

    def _follow(self, jolt: Jolt | None, shift: complex) -> None:
        if jolt is None:
            return
        left, width = _moved_span(self._home.left, self._home.width, round(shift.real), self.size[0])
        top, height = _moved_span(self._home.top, self._home.height, round(shift.imag), self.size[1])
        self._window = Window(left, top, width, height)
        self.region = self.region and Region(x_px=left, y_px=top, width_px=width, height_px=height)
        self.counter.move(jolt.step, View.of(*self._window), jolt.unseen_frames)
        # After a late jolt the ground has already learnt from frames that did not fit it.
        if not self.sight.move(jolt.step, self._optics.stretch(self._window, self.size)) or jolt.unseen_frames:
            self.renew_sight()


def _moved_span(start: int, length: int, shift: int, limit: int) -> tuple[int, int]:
    """Cut to the image. A span from border to border stays so."""
    if length == limit:
        return start, length
    first = min(max(start + shift, 0), limit - LEAST_SIDE_PX)
    return first, max(min(start + shift + length, limit) - first, LEAST_SIDE_PX)
