"""Without a recipe only circles are objects, but those that are the belt's holes are still none."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from lastream.detection.detections import Detections, group_circles
from lastream.imaging.planes import bgr_planes, read_only
from lastream.imaging.pyramid import Pyramid
from lastream.scene.segmentation.grid import Grid
from lastream.scene.segmentation.surface import BeltSurface, count_small
from lastream.values.geometry import Circle

GLANCE_FRAMES = 4  # until there is a pattern, the circles' sizes are compared once in this many


class HoleFilter:
    """With no part size to go by, small circles are holes only once larger ones are seen to lie over them."""

    def __init__(self) -> None:
        self._surface: BeltSurface | None = None
        self._size: tuple[int, ...] = ()
        self._frames = 0

    def segment(
        self,
        image: np.ndarray,
        circles: Sequence[Circle],
        rounds: Detections,
        white_level: int = 255,
        pyramid: Pyramid | None = None,
    ) -> Detections:
        """As `Segmenter.segment`. While the belt shows no pattern, it seldom looks at the image."""
        if self._surface is None or image.shape[:2] != self._size:
            self._size = height, width = image.shape[:2]
            self._surface = BeltSurface(Grid(width, height, None), None)
        surface = self._surface
        if surface.patterns:
            planes = surface.grid.reduce(image, white_level, pyramid)
            if surface.is_due(0):
                surface.survey(planes, circles)
        else:
            self._frames += 1
            is_turn = self._frames % GLANCE_FRAMES == 1
            if not (is_turn and surface.is_due(count_small(rounds, None))):
                return rounds
            planes = surface.grid.reduce(image, white_level, pyramid)
            surface.survey(planes, circles)
        plain = surface.erase(planes, circles)
        rounds = group_circles(plain.circles)
        return rounds.with_numbers(plain.spread(rounds.numbers))


@cache
def exercise_patterns() -> None:
    """Run each kernel once, so that none compiles in mid-stream."""
    planes = np.full((1, 64, 64), 200, np.uint8)
    planes[..., ::8] = 100
    surface = BeltSurface(Grid(64, 64, None), 20.0)
    surface.start(planes, [Circle(32.0, 32.0, 10.0)])
    surface.patterns[0].predictor().on_marks(np.zeros((1, 2)))
    bgr_planes(read_only(np.zeros((3, 8, 8), np.uint8)))
