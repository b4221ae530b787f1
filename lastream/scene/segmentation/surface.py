"""Learns which patterns the belt has, and takes them out of a frame and its circles.

Parts in rows repeat too, so it takes more than repeating for marks to be the belt's: see `_Evidence`.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import reduce
from operator import neg
from typing import NamedTuple

import cv2
import numpy as np

from lastream.detection.detections import Detections, centring_px
from lastream.scene.segmentation.grid import Grid, square
from lastream.scene.segmentation.pattern import ERASED, EXACT, EXPECTED, SHOWN, BeltPattern, Marks
from lastream.scene.segmentation.repeats import Repeats
from lastream.scene.segmentation.rims import FRINGE_RADII, USUAL_CONTRAST, WHOLE_SCORE, is_convincing
from lastream.values.geometry import Circle

WIDEST_MARK = 0.6  # of the part's diameter
MOST_PATTERNS = 2  # such as holes and lacing, or the gaps between rods and the glints on them
MOST_COVER = 0.8  # the usual tone lies no further than this from the belt's towards the marks'
WHOLE_BELT = 0.85  # the share of the belt that a pattern reaches over
TEXTURE_EDGES = 0.25  # to a cell
SURVEY_FRAMES = 64  # at the most, from one survey to the next
FEW = 4  # crossings of a rim, or loose circles, that chance may give
MANY = 8  # objects unlike the parts, which may be the marks of a pattern
HOLE_SHARE = 0.5  # of a hole's inside is where a mark is expected; a part may hide half of that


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
    erased_by: Sequence[tuple[BeltPattern, np.ndarray]] = ()  # a mask for each pattern
    erased: np.ndarray | None = None  # by any

    def spread(self, numbers: Sequence[int | None]) -> Sequence[int | None]:
        """From a number for each circle that is left to one for each of the frame's, with None for the holes."""
        left = iter(numbers)
        return [None if hole else next(left) for hole in self.is_hole] if self.is_hole else numbers


class BeltSurface:
    """The patterns of one belt. `part_px` is the good part's diameter, if that is known."""

    def __init__(self, grid: Grid, part_px: float | None) -> None:
        self.patterns: list[BeltPattern] = []
        self.grid, self._part_px = grid, part_px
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
        return PlainFrame(
            planes, left, holes, list(zip(self.patterns, erased_by, strict=True)), reduce(np.bitwise_or, erased_by)
        )

    def is_due(self, strays: int) -> bool:
        """Call it for each frame, with the number of objects that are not like the parts. Whether to survey it.

        That is at once when many appear, as when lacing comes into view, and less and less often while they stay.
        """
        self._waited += 1
        is_sudden = strays > 1.5 * self._strays + MANY
        if is_sudden:
            self._wait = 1
        elif self._waited < self._wait or not (self.patterns or strays > MANY):
            self._strays = self._strays if strays > FEW else 0
            return False
        self._waited, self._wait, self._strays = 0, min(2 * self._wait, SURVEY_FRAMES), strays
        return True

    def survey(self, planes: np.ndarray, circles: Sequence[Circle]) -> bool:
        """Follow the known patterns, and look for another. Gives whether there is one."""
        scene = self._scene(planes, circles)
        for pattern in self.patterns:
            pattern.follow(planes, scene.covered())
        return self._strays > MANY and self._search(scene, from_start=False)

    def _search(self, scene: Scene, from_start: bool) -> bool:
        known = len(self.patterns)
        while len(self.patterns) < MOST_PATTERNS:
            plain = self.erase(scene.planes, scene.circles)
            plainer = scene._replace(planes=plain.planes, circles=plain.circles)
            if not (pattern := _find_pattern(plainer, plain.erased, from_start)):
                break
            pattern.follow(plain.planes, scene.covered())
            self.patterns.append(pattern)
        return len(self.patterns) > known

    def _scene(self, planes: np.ndarray, circles: Sequence[Circle]) -> Scene:
        """With no size given, the part is the largest whole circle lately."""
        view_px = self.grid.cell_px * min(self.grid.shape)
        if not (self._part_px or self.patterns):
            whole = (2 * circle.radius for circle in circles if circle.score >= WHOLE_SCORE)
            self._largest_px = max((diameter for diameter in whole if diameter < view_px / 2), default=view_px / 8)
        part_px = self._part_px or self._largest_px
        large = (circle for circle in circles if 2 * circle.radius > WIDEST_MARK * part_px)
        widest = max(part_px, view_px / 4)  # a larger circle may be a window
        parts = [circle for circle in large if circle.radius <= widest and is_convincing(circle, part_px)]
        return Scene(self.grid, planes, circles, part_px, self.grid.circles_in_cells(parts))


def count_small(rounds: Detections, part_px: float | None) -> int:
    """How many are small enough to be holes. With no size given, the part is the largest."""
    radii = rounds.rows["radius"].tolist()  # the largest first
    widest = WIDEST_MARK * (part_px / 2 if part_px else radii[0] if radii else 0)
    return len(radii) - bisect_left(radii, -widest, key=neg)


def _find_holes(scene: Scene, state: np.ndarray) -> list[bool]:
    """Whether each circle is the rim of a mark, even one that lies partly under a part or shows through its bore."""
    grid = scene.grid
    cells = grid.circles_in_cells(scene.circles)
    inside = np.hstack([grid.rings(state, cells * (1, 1, share, share, share), 0.0) for share in (0.35, 0.7)])
    holes = ((inside & EXPECTED > 0).mean(axis=1) > HOLE_SHARE) & ((inside & SHOWN > 0).mean(axis=1) > HOLE_SHARE / 2)
    holes &= 2 * cells[:, 2] * grid.cell_px <= WIDEST_MARK * scene.part_px
    # A part's only bore may be no wider than a mark, and lie just over one.
    positions, radii = cells[:, 0] + 1j * cells[:, 1], cells[:, 2]
    for x, y, radius, *_ in scene.parts.tolist():
        centred = np.abs(positions - complex(x, y)) * grid.cell_px <= centring_px(0) + 0.1 * radii * grid.cell_px
        if (bores := centred & (radii < 0.9 * radius)).any():
            holes[np.argmax(radii * bores)] = False
    return list(holes.tolist())


def _find_pattern(scene: Scene, erased: np.ndarray | None, from_start: bool) -> BeltPattern | None:
    """`erased` masks the patterns that are known, whose remains must not be taken for another."""
    widest = max(round(WIDEST_MARK * scene.part_px / scene.grid.cell_px), 3) | 1
    hidden = scene.covered(FRINGE_RADII)  # with their shadows, which repeat as they do
    if erased is not None:
        hidden |= cv2.dilate(erased, square(3))
    for light, marks in _find_marks(scene.planes, hidden, widest):
        # Faint marks are left alone until they turn up as objects.
        if (from_start or erased is not None) and marks.colour_depth < USUAL_CONTRAST:
            continue
        steps = Repeats(marks.picture, marks.visible).find()
        if len(steps) == 1 and len(scene.parts) and erased is None:  # a crowd's fringes may hide the second step
            closer = Marks.of(~scene.planes if light else scene.planes, scene.covered(), widest)
            steps = max(steps, Repeats(closer.picture, closer.visible).find() if closer else [], key=len)
        if not steps:
            continue
        pattern = BeltPattern(steps, light, marks, widest)
        evidence = _Evidence(pattern, marks, scene)
        if evidence.is_lacing() or (from_start and evidence.covers_belt()):
            return pattern
        if (from_start or erased is None) and evidence.is_under_parts():
            return pattern
    return None


def _find_marks(planes: np.ndarray, hidden: np.ndarray, widest: int) -> list[tuple[bool, Marks]]:
    """The dark and the light ones, each with whether it is light. The likelier comes first.

    The belt between dark marks is a light pattern too. Of the two tones, the commoner is the belt's.
    """
    found = []
    for light, picture in ((False, planes), (True, ~planes)):
        if (marks := Marks.of(picture, hidden, widest)) and not _is_texture(marks, picture):
            found.append(((marks.level - np.median(picture[0][marks.visible][::7])) / marks.depth, light, marks))
    return [(light, marks) for cover, light, marks in sorted(found, key=lambda each: each[0]) if cover <= MOST_COVER]


def _is_texture(marks: Marks, planes: np.ndarray) -> bool:
    """Marks all over, so fine that a few cells average them out, as on knurled rubber. They count as noise."""
    deep = marks.picture > 0.5
    if max((deep[1:] != deep[:-1]).mean(), (deep[:, 1:] != deep[:, :-1]).mean()) < TEXTURE_EDGES:
        return False
    steps = cv2.morphologyEx(cv2.blur(planes[0], (3, 3)), cv2.MORPH_GRADIENT, square(5))
    return bool(np.median(steps) < USUAL_CONTRAST / 2)


class _Evidence:
    """That marks which repeat are the belt's, and no loose objects. Any one of the three kinds is enough."""

    def __init__(self, pattern: BeltPattern, marks: Marks, scene: Scene) -> None:
        self._pattern, self._marks, self._scene, self._covered = pattern, marks, scene, scene.covered()
        self._states = pattern.erase(scene.planes, self._covered)[1]
        self._shown = ((self._states == EXPECTED | EXACT | SHOWN | ERASED) > self._covered).view(np.uint8)
        self._points = np.argwhere(self._shown)[:, ::-1].astype(np.int32)
        boxes = cv2.connectedComponentsWithStats(self._shown)[2][1:]
        self._count, self._step = len(boxes), pattern.steps[0].at_middle
        self._length = float(np.median(np.repeat(boxes[:, 2:4].max(axis=1), boxes[:, 4]))) if len(boxes) else 0.0
        self._widest = WIDEST_MARK * scene.part_px / scene.grid.cell_px + 1

    def is_under_parts(self) -> bool:
        """Marks run up to the rims of parts and, by their copies, go on beneath."""
        grid, parts = self._scene.grid, self._scene.parts
        under = grid.rings(self._states, parts, -1.0) & EXACT > 0
        crossings = under & (grid.rings(self._shown, parts, grid.blur_cells + 0.75) > 0)
        if crossings.any(axis=1).sum() <= 1 and crossings.sum() <= FEW:
            return False
        # Parts may lie on a run of bolts too, but that is narrow, and its marks are long.
        return self._reach() >= WHOLE_BELT / 2 or (self._length <= self._widest and self._spans_view())

    def is_lacing(self) -> bool:
        """A row from edge to edge of clips that are longer than their pitch, as no round or square parts can be."""
        return 1.25 * abs(self._step) < self._length <= self._widest and self._spans_view()

    def covers_belt(self) -> bool:
        """No plain belt is left beside the marks, and they are small holes, or thin and all of a piece."""
        scene, pattern, shown = self._scene, self._pattern, self._shown
        if self._count == 0 or self._reach() < WHOLE_BELT:
            return False
        rounds = scene.grid.circles_in_cells([circle for circle in scene.circles if circle.score >= WHOLE_SCORE])
        explained = self._covered | shown
        if np.count_nonzero(scene.grid.centres(explained, rounds) == 0) > max(FEW, len(rounds) / 2):
            return False  # the marks are small round parts, or the gaps between them
        if self._length > min(shown.shape) / 2:
            return 4 * pattern.half_width_cells <= self._widest
        return self._length <= self._widest

    def _spans_view(self) -> bool:
        pitch = abs(self._step)
        span = np.ptp(self._points @ (self._step.real, self._step.imag)) / pitch + pitch
        return bool(min(span, 2 * pitch * self._count) >= WHOLE_BELT * min(self._shown.shape))

    def _reach(self) -> float:
        """The share of the belt that lies among the marks."""
        marks, shown = self._marks, self._shown
        level = 255 - marks.level if self._pattern.light else marks.level
        belt = (np.abs(self._scene.planes[0] - np.float32(level)) <= marks.depth / 4) | (shown > 0)
        hull = cv2.fillConvexPoly(np.zeros_like(shown), cv2.convexHull(self._points), 1)
        return float(cv2.dilate(hull, square(round(abs(self._step)) | 1))[belt].mean())
