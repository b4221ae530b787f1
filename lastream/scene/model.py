"""The model of the scene: the belt's pattern, the background's tones, and what lies against every part.

It removes the circles that belong to the scene from a frame's objects and, if they are wanted, adds the foreign ones.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from lastream.detection.detections import PREDICTION, Detections, group_circles
from lastream.detection.tones import MODEL
from lastream.imaging.pyramid import Pyramid
from lastream.scene.segmentation.blobs import exercise_blobs
from lastream.scene.segmentation.containers import exercise_containers
from lastream.scene.segmentation.foreign import (
    LEARNING_FRAMES,
    MIN_OBJECT_SHARE,
    DetectedFrame,
    ForeignFinder,
    ObjectCriteria,
)
from lastream.scene.segmentation.grid import Grid
from lastream.scene.segmentation.pattern import BeltPattern
from lastream.scene.segmentation.rims import SIZE_TOLERANCE
from lastream.scene.segmentation.stored import SceneSettings
from lastream.scene.segmentation.surface import BeltSurface, count_small
from lastream.scene.segmentation.surround import SURROUND_SIDE, Surround
from lastream.values.geometry import Circle

PARTS_PER_STRAY = 16  # one stray is allowed for this many parts, as the border always cuts some of a crowd
NO_PREDICTIONS = np.zeros(0, PREDICTION)
NO_MODEL = np.zeros(1, MODEL)


class SceneModel:
    """Takes the frames of one camera, in order. Without `wanted`, only round objects are looked for.

    `shown` masks the pixels that show the scene, if rectification has added others.
    """

    def __init__(
        self, size: tuple[int, int], wanted: ObjectCriteria | None = None, shown: np.ndarray | None = None
    ) -> None:
        if wanted and wanted.taught and wanted.taught.size_px != size:
            wanted = wanted._replace(taught=None)
        part_px = wanted.diameters_px[0] if wanted and wanted.diameters_px else None
        min_object_px = wanted.min_size_px if wanted else None
        if part_px and not min_object_px:
            min_object_px = MIN_OBJECT_SHARE * part_px
        self._size = size
        self.grid = Grid(*size, min_object_px)
        self._surface = BeltSurface(self.grid, part_px)
        self.foreign = ForeignFinder(self.grid, wanted, shown) if wanted else None
        self._survey: Callable[[], None] | None = None  # work on the belt's patterns that `learn` is to do
        self._frames = 0

    @property
    def patterns(self) -> Sequence[BeltPattern]:
        return self._surface.patterns

    @property
    def settings(self) -> SceneSettings | None:
        """The `scene` section with which a job starts from this model, if the scene is worth storing."""
        if not (self.foreign and self.foreign.background):
            return None
        return SceneSettings.of(self.foreign.background.ranges, self.foreign.surround.mask, self._size)

    def objects(
        self, seen: DetectedFrame, circles: Sequence[Circle], rounds: Detections, pyramid: Pyramid | None = None
    ) -> Detections:
        """Return a frame's objects. `rounds` are the objects that its circles make, and `pyramid` is the detector's."""
        self.learn()
        self._frames += 1
        surface, foreign = self._surface, self.foreign
        # A job that only counts, on a belt with no known pattern, just checks now and then for many small circles.
        is_checked = self._frames % LEARNING_FRAMES == 1 and not (foreign or surface.patterns)
        must_survey = is_checked and surface.is_due(count_small(rounds, None))
        if not (foreign or surface.patterns or must_survey):
            return rounds
        planes = self.grid.reduce(seen.image, seen.white_level, pyramid)
        if must_survey:
            surface.survey(planes, circles)
        plain = surface.erase(planes, circles)
        if foreign and not foreign.follows(plain.planes):
            plain = surface.start(planes, circles)
        if plain.is_hole:
            rounds = group_circles(plain.circles)
        found = foreign.find(seen, plain, rounds) if foreign else rounds
        if surface.is_due(self._count_strays(found, rounds)):
            self._survey = partial(self._survey_belt, planes, circles)
        elif surface.patterns:
            self._survey = surface.continue_refits
        return found.with_numbers(plain.spread(found.numbers)) if plain.is_hole else found

    def learn(self) -> None:
        """Learn from the last frame. The next call of `objects` does so if nobody has."""
        if self.foreign and self.foreign.deferred:
            work = self.foreign.deferred
            self.foreign.deferred = None
            work()
        if self._survey:
            work = self._survey
            self._survey = None
            work()

    def _count_strays(self, found: Detections, rounds: Detections) -> int:
        """Count the objects that are not like the parts, and so may be the marks of a pattern."""
        if not self.foreign:
            return 0
        small = count_small(rounds, self.foreign.part_px)
        return len(found.outlines) + small - (len(rounds) - small) // PARTS_PER_STRAY

    def _survey_belt(self, planes: np.ndarray, circles: Sequence[Circle]) -> None:
        is_first_pattern = self._surface.survey(planes, circles) and len(self.patterns) == 1
        if is_first_pattern and self.foreign:  # the background has taken some of it for machinery
            self.foreign.forget_background()


def parts_in_carrier(circles: Sequence[Circle], diameters_px: tuple[float, float] | None) -> Detections:
    """Keep the circles of about the part's size, and those on their faces. With no size given, all are kept."""
    least, greatest = diameters_px or (0, math.inf)
    least *= 1 - SIZE_TOLERANCE
    greatest *= 1 + SIZE_TOLERANCE
    parts = [each for each in circles if least <= 2 * each.radius <= greatest]
    is_kept = [
        any(math.dist(each[:2], part[:2]) + each.radius <= part.radius + 1 for part in parts) for each in circles
    ]
    found = group_circles([each for each, kept in zip(circles, is_kept, strict=True) if kept])
    numbers = iter(found.numbers)
    return found.with_numbers([next(numbers) if kept else None for kept in is_kept])


@cache
def exercise_patterns() -> None:
    """Run each kernel once, so that none compiles in mid-stream."""
    _striped_belt()


@cache
def exercise_foreign() -> None:
    """As `exercise_patterns`, for the kernels that only a job which judges needs."""
    predictor = _striped_belt().patterns[0].predictor(1)
    predictor.on_marks(np.zeros((1, 2)))
    predictor.copies_of(np.zeros((1, 2)))

    image = np.full((64, 64), 100, np.uint8)
    image[20:22, 20:40] = 60
    circles = [Circle(50.0, 50.0, 8.0)]
    scene = SceneModel((64, 64), ObjectCriteria())
    scene.objects(DetectedFrame(image, 255, NO_MODEL, NO_PREDICTIONS, 0j), circles, group_circles(circles))
    scene.learn()
    exercise_blobs()
    exercise_containers()
    Surround(np.ones((SURROUND_SIDE, SURROUND_SIDE), np.uint8)).paint(image, scene.grid.circles_in_cells(circles), 0)


def _striped_belt() -> BeltSurface:
    planes = np.full((1, 64, 64), 200, np.uint8)
    planes[..., ::8] = 100
    surface = BeltSurface(Grid(64, 64, None), 20.0)
    surface.start(planes, [Circle(32.0, 32.0, 10.0), Circle(8.0, 8.0, 2.0)])
    return surface
