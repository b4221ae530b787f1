"""Learns which patterns the belt has, and takes them out of a frame and its circles.

Parts in rows repeat too, so it takes more than repeating for marks to be the belt's: see `_is_belt`.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np

from lastream.detection.detections import centring_px
from lastream.geometry import Circle
from lastream.segmentation.grid import Grid, square
from lastream.segmentation.pattern import ERASED, EXACT, EXPECTED, SHOWN, Marks, Pattern, grey
from lastream.segmentation.repeats import Repeats
from lastream.segmentation.rims import FRINGE_RADII, USUAL_CONTRAST, WHOLE_SCORE, is_convincing

WIDEST_MARK = 0.6  # of the part's diameter
MOST_PATTERNS = 2  # such as holes and lacing, or the gaps between rods and the glints on them
MOST_COVER = 0.6  # the share of the belt that its marks may take up
WHOLE_BELT = 0.85  # the share of the belt that a pattern reaches over
SURVEY_FRAMES = 64
FEW = 4  # crossings of a rim, or loose circles, that chance may give


class Scene(NamedTuple):
    """One frame in cells, with its circles."""

    grid: Grid
    planes: np.ndarray
    circles: Sequence[Circle]
    part_px: float
    parts: np.ndarray  # the circles that are too large to be marks, in cells

    def covered(self, scale: float = 1.0) -> np.ndarray:
        mask = np.zeros(self.grid.shape, np.uint8)
        self.grid.paint(mask, self.parts, 1, scale)
        return mask


class PlainFrame(NamedTuple):
    """A frame as it would be on a plain belt."""

    planes: np.ndarray
    circles: Sequence[Circle]
    is_hole: Sequence[bool] = ()  # for each of the frame's circles, if the belt has a pattern
    erased_by: Sequence[np.ndarray] = ()  # a mask for each pattern
    erased: np.ndarray | None = None  # by any

    def spread(self, numbers: list[int | None]) -> list[int | None]:
        """From a number for each circle that is left to one for each of the frame's, with None for the holes."""
        left = iter(numbers)
        return [None if hole else next(left) for hole in self.is_hole] if self.is_hole else numbers


class BeltSurface:
    """The patterns of one belt. `part_px` is the good part's diameter, if that is known."""

    def __init__(self, grid: Grid, part_px: float | None) -> None:
        self.patterns: list[Pattern] = []
        self._grid, self._part_px = grid, part_px
        self._waited = self._strays = 0
        self._wait = SURVEY_FRAMES
        self._largest_px = 0.0

    def start(self, planes: np.ndarray, circles: Sequence[Circle]) -> PlainFrame:
        """Learn from a first frame, and erase what it shows."""
        self._search(self._scene(planes, circles), from_start=self._part_px is not None)
        return self.erase(planes, circles)

    def erase(self, planes: np.ndarray, circles: Sequence[Circle]) -> PlainFrame:
        if not self.patterns:
            return PlainFrame(planes, circles)
        scene = self._scene(planes, circles)
        covered, states = scene.covered(), []
        for pattern in self.patterns:
            planes, own = pattern.erase(planes, covered)
            states.append(own)
        holes = _find_holes(scene, reduce(np.bitwise_or, states))
        erased_by = [cv2.compare(own, ERASED, cv2.CMP_GE) for own in states]  # type: ignore[call-overload]
        left = [circle for circle, hole in zip(circles, holes, strict=True) if not hole]
        return PlainFrame(planes, left, holes, erased_by, reduce(np.bitwise_or, erased_by))

    def is_due(self, strays: int) -> bool:
        """Call it for each frame, with the number of objects that are not like the parts. Whether to survey it.

        That is at once when many appear, as when lacing comes into view, and less and less often while they stay.
        """
        self._waited += 1
        is_sudden = strays > 1.5 * self._strays + 2 * FEW
        if is_sudden:
            self._wait = 1
        elif self._waited < self._wait or not (self.patterns or strays > 2 * FEW):
            self._strays = self._strays if strays > FEW else 0
            return False
        self._waited, self._wait, self._strays = 0, min(2 * self._wait, SURVEY_FRAMES), strays
        return True

    def survey(self, planes: np.ndarray, circles: Sequence[Circle]) -> bool:
        """Follow the known patterns, and look for another. Gives whether there is one."""
        scene = self._scene(planes, circles)
        for pattern in self.patterns:
            pattern.follow(planes, scene.covered(FRINGE_RADII))
        return self._strays > 2 * FEW and self._search(scene, from_start=False)

    def _search(self, scene: Scene, from_start: bool) -> bool:
        known = len(self.patterns)
        while len(self.patterns) < MOST_PATTERNS:
            plain = self.erase(scene.planes, scene.circles)
            plainer = scene._replace(planes=plain.planes, circles=plain.circles)
            if not (pattern := _find_pattern(plainer, plain.erased, from_start)):
                break
            self.patterns.append(pattern)
        return len(self.patterns) > known

    def _scene(self, planes: np.ndarray, circles: Sequence[Circle]) -> Scene:
        """With no size given, the part is the largest whole circle lately."""
        view_px = self._grid.cell_px * min(self._grid.shape)
        if not (self._part_px or self.patterns):
            whole = (2 * circle.radius for circle in circles if circle.score >= WHOLE_SCORE)
            self._largest_px = max((diameter for diameter in whole if diameter < view_px / 2), default=view_px / 8)
        part_px = self._part_px or self._largest_px
        large = (circle for circle in circles if 2 * circle.radius > WIDEST_MARK * part_px)
        widest = max(part_px, view_px / 4)  # a larger circle may be a window
        parts = [circle for circle in large if circle.radius <= widest and is_convincing(circle, part_px)]
        return Scene(self._grid, planes, circles, part_px, self._grid.circles_in_cells(parts))


def _find_holes(scene: Scene, state: np.ndarray) -> list[bool]:
    """Whether each circle is the rim of a mark, even one that lies partly under a part or shows through its bore."""
    grid = scene.grid
    cells = grid.circles_in_cells(scene.circles)
    inside = np.hstack([grid.rings(state, cells * (1, 1, share, share, share), 0.0) for share in (0.35, 0.7)])
    holes = ((inside & EXPECTED > 0).mean(axis=1) > 1 - 1 / FEW) & ((inside & SHOWN > 0).mean(axis=1) > 1 / FEW)
    holes &= 2 * cells[:, 2] * grid.cell_px <= WIDEST_MARK * scene.part_px
    # A part's only bore may be no wider than a mark, and lie just over one.
    positions, radii = cells[:, 0] + 1j * cells[:, 1], cells[:, 2]
    for x, y, radius, *_ in scene.parts.tolist():
        centred = np.abs(positions - complex(x, y)) * grid.cell_px <= centring_px(0) + 0.1 * radii * grid.cell_px
        if (bores := centred & (radii < 0.9 * radius)).any():
            holes[np.argmax(radii * bores)] = False
    return list(holes.tolist())


def _find_pattern(scene: Scene, erased: np.ndarray | None, from_start: bool) -> Pattern | None:
    widest = max(round(WIDEST_MARK * scene.part_px / scene.grid.cell_px), 3) | 1
    hidden = scene.covered(FRINGE_RADII)  # with their shadows, which repeat as they do
    if erased is not None:
        hidden |= cv2.dilate(erased, square(3))
    candidates = []
    for light in (False, True):
        planes = ~scene.planes if light else scene.planes
        if marks := Marks.of(planes, hidden, widest):
            # The belt between dark marks is a light pattern too. Of the two tones, the commoner is the belt's.
            sunk = (marks.level - np.median(grey(planes)[marks.visible])) / marks.depth
            candidates += (
                [(sunk, light, marks)]
                if sunk <= MOST_COVER and (erased is None or marks.depth >= USUAL_CONTRAST)
                else []
            )
    for _, light, marks in sorted(candidates, key=lambda candidate: candidate[0]):
        if steps := Repeats(marks.picture, marks.visible).find():
            pattern = Pattern(steps, light, marks, widest)
            if _is_belt(pattern, marks, scene, from_start, only_lacing=erased is not None and not from_start):
                return pattern
    return None


def _is_belt(pattern: Pattern, marks: Marks, scene: Scene, from_start: bool, only_lacing: bool) -> bool:
    """Parts must lie over the marks. Failing that, they must be lacing, or have covered the whole belt all along."""
    grid, covered = scene.grid, scene.covered()
    states = pattern.erase(scene.planes, covered)[1]
    shown = ((states == EXPECTED | EXACT | SHOWN | ERASED) > covered).view(np.uint8)
    boxes = cv2.connectedComponentsWithStats(shown)[2][1:]
    if not len(boxes):
        return False
    under = grid.rings(states, scene.parts, -1.0) & EXACT > 0
    beside = grid.rings(shown, scene.parts, grid.blur_cells + 0.75) > 0
    import os

    if os.environ.get("DBG"):
        print(
            "light",
            pattern.light,
            [complex(np.round(s.usual, 1)) for s in pattern.steps],
            "lain",
            np.count_nonzero(under & beside),
            len(boxes),
            marks.depth,
        )
    if not only_lacing and (
        np.count_nonzero((under & beside).any(axis=1)) > 1 or np.count_nonzero(under & beside) > FEW
    ):
        return True

    step, widest = pattern.steps[0].usual, WIDEST_MARK * scene.part_px / grid.cell_px
    length = float(np.median(np.repeat(boxes[:, 2:4].max(axis=1), boxes[:, 4])))  # of a usual mark
    points = cv2.findNonZero(shown).reshape(-1, 2)
    span = np.ptp(points @ (step.real, step.imag)) / abs(step) + abs(step)
    # Clips are longer than their pitch, which no round or square part can be.
    if 1.25 * abs(step) < length <= widest + 1 and min(span, 2 * abs(step) * len(boxes)) >= WHOLE_BELT * min(
        grid.shape
    ):
        return True

    tones = grey(scene.planes)
    level = 255 - marks.level if pattern.light else marks.level
    belt = (np.abs(tones - np.float32(level)) <= marks.depth / 4) | (shown > 0)
    reached = cv2.dilate(
        cv2.fillConvexPoly(np.zeros_like(shown), cv2.convexHull(points), 1), square(round(abs(step)) | 1)
    )
    if not from_start or reached[belt].mean() < WHOLE_BELT:
        return False
    rounds = grid.circles_in_cells([circle for circle in scene.circles if circle.score >= WHOLE_SCORE])
    holes = shown * np.uint8(not pattern.light)
    if np.count_nonzero(grid.centres(holes | covered, rounds) == 0) > max(FEW, len(rounds) / 2):
        return False  # they are the gaps between small round parts, or those parts themselves
    if length > min(grid.shape) / 2:  # all of a piece, as no loose parts are
        return 2 * pattern.half_width_cells <= widest / 2
    return length <= widest + 1 and not pattern.light
