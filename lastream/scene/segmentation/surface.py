"""Learns which patterns the belt has, and takes them out of a frame and its circles.

Parts in rows repeat too, so repeating is not enough to show that marks are the belt's: see `_Evidence`.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import reduce
from operator import neg
from typing import NamedTuple

import cv2
import numpy as np

from lastream.detection.detections import Detections, max_centre_offset_px
from lastream.detection.rim import CIRCLE
from lastream.kernels.jit import int32, kernel
from lastream.kernels.simd import bits, convert, count_bits
from lastream.scene.segmentation.grid import RING_CELLS, Grid, ring_of, set_circle, square
from lastream.scene.segmentation.pattern import (
    CLEAR_SHARE,
    EXACT,
    EXPECTED,
    SHOWN,
    BeltPattern,
    PatternMarks,
    median_level,
)
from lastream.scene.segmentation.repeats import Repeats
from lastream.scene.segmentation.rims import FRINGE_RADII, USUAL_CONTRAST, WHOLE_SCORE, is_convincing
from lastream.values.geometry import Circle

WIDEST_MARK = 0.6  # of the part's diameter
MAX_PATTERNS = 2  # such as holes and lacing, or the gaps between rods and the glints on them
MAX_COVER = 0.8  # of the way from the belt's tone to the marks': the picture's median tone may lie no further
WHOLE_BELT = 0.85  # a pattern that reaches over this share of the belt covers all of it
TEXTURE_EDGES = 0.25  # marks with this many edges to a cell may be only texture
MAX_SURVEY_FRAMES = 64  # from one survey to the next
FEW = 4  # crossings of a rim, or loose circles, that chance may give
MANY_STRAYS = 8  # objects that are unlike the parts. More than this many may be the marks of a pattern.
HOLE_SHARE = 0.5  # of a hole's inside lies where a mark is expected; a part may hide half of that
_INSIDE_HOLE = (0.35, 0.7)  # of a circle's radius: the two rings on which its inside is read


class BeltFrame(NamedTuple):
    """One frame in cells, with its circles."""

    grid: Grid
    planes: np.ndarray
    circles: Sequence[Circle]
    part_px: float
    parts: np.ndarray  # the circles that are too large to be marks, in cells

    def covered(self, scale: float = 1.0) -> np.ndarray:
        """Return a mask of the parts, enlarged by `scale`."""
        mask = np.zeros(self.grid.shape, np.uint8)
        self.grid.paint(mask, self.parts, 1, scale)
        return mask


class PlainFrame(NamedTuple):
    """A frame as it would be on a plain belt."""

    planes: np.ndarray
    circles: Sequence[Circle]
    is_hole: Sequence[bool] = ()  # for each of the frame's circles, or empty if none is a hole
    erased_by: Sequence[tuple[BeltPattern, np.ndarray]] = ()  # a mask for each pattern
    erased: np.ndarray | None = None  # the union of those masks

    def spread(self, numbers: Sequence[int | None]) -> Sequence[int | None]:
        """Expand a number for each remaining circle to one for each of the frame's, with None for the holes."""
        remaining = iter(numbers)
        return [None if hole else next(remaining) for hole in self.is_hole]


class BeltSurface:
    """The patterns of one belt. `part_px` is the good part's diameter, if that is known."""

    def __init__(self, grid: Grid, part_px: float | None) -> None:
        self.patterns: list[BeltPattern] = []
        self.grid = grid
        self._part_px = part_px
        self._frames_waited = self._strays = 0
        self._frames_to_wait = MAX_SURVEY_FRAMES
        self._largest_px = 0.0

    def start(self, planes: np.ndarray, circles: Sequence[Circle]) -> PlainFrame:
        """Learn from a first frame, and erase what it shows."""
        self._search(self._frame(planes, circles), from_start=self._part_px is not None)
        return self.erase(planes, circles)

    def erase(self, planes: np.ndarray, circles: Sequence[Circle]) -> PlainFrame:
        """Return a frame without the known patterns, and without the circles that are their holes."""
        if not self.patterns:
            return PlainFrame(planes, circles)
        frame = self._frame(planes, circles)
        covered = frame.covered()
        may_have_holes = any(2 * circle.radius <= WIDEST_MARK * frame.part_px for circle in circles)
        states, masks = [], []
        for pattern in self.patterns:
            planes, own_states, mask = pattern.erase(planes, covered, under_parts=may_have_holes)
            states.append(own_states)
            masks.append(mask)
        is_hole = _find_holes(frame, reduce(np.bitwise_or, states)) if may_have_holes else []
        if is_hole:
            circles = [circle for circle, hole in zip(circles, is_hole, strict=True) if not hole]
        erased_by = list(zip(self.patterns, masks, strict=True))
        return PlainFrame(planes, circles, is_hole, erased_by, reduce(np.bitwise_or, masks))

    def is_due(self, strays: int) -> bool:
        """Return whether to `survey` this frame. Call it for each, with the number of objects unlike the parts.

        A survey is due at once when many appear, as when lacing comes into view, and ever less often while they stay.
        """
        self._frames_waited += 1
        is_sudden = strays > 1.5 * self._strays + MANY_STRAYS
        if is_sudden:
            self._frames_to_wait = 1
        elif self._frames_waited < self._frames_to_wait or not (self.patterns or strays > MANY_STRAYS):
            if strays <= FEW:
                self._strays = 0
            return False
        self._frames_waited = 0
        self._frames_to_wait = min(2 * self._frames_to_wait, MAX_SURVEY_FRAMES)
        self._strays = strays
        return True

    def survey(self, planes: np.ndarray, circles: Sequence[Circle]) -> bool:
        """Refit the known patterns and, if there are many strays, look for another. Returns whether one was found.

        With no search, the refit is only begun, and `continue_refits` goes on with it.
        """
        frame = self._frame(planes, circles)
        must_search = self._strays > MANY_STRAYS
        for pattern in self.patterns:
            if must_search:
                pattern.refit(planes, frame.covered())
            else:
                pattern.start_refit(planes, frame.covered())
        return must_search and self._search(frame, from_start=False)

    def continue_refits(self) -> None:
        """Do the next stage of one refit that has been begun, if there is any."""
        for pattern in self.patterns:
            if pattern.is_refitting:
                pattern.continue_refit()
                return

    def _search(self, frame: BeltFrame, from_start: bool) -> bool:
        """Add the patterns that a frame shows beside the known ones. Returns whether there were any."""
        known = len(self.patterns)
        while len(self.patterns) < MAX_PATTERNS:
            plain = self.erase(frame.planes, frame.circles)
            plainer = frame._replace(planes=plain.planes, circles=plain.circles)
            pattern = _find_pattern(plainer, plain.erased, from_start)
            if not pattern:
                break
            pattern.refit(plain.planes, frame.covered())
            self.patterns.append(pattern)
        return len(self.patterns) > known

    def _frame(self, planes: np.ndarray, circles: Sequence[Circle]) -> BeltFrame:
        """Pick out a frame's parts. With no size given, a part is the largest whole circle until a pattern is found."""
        view_px = self.grid.cell_px * min(self.grid.shape)
        if not (self._part_px or self.patterns):
            whole = (2 * circle.radius for circle in circles if circle.score >= WHOLE_SCORE)
            self._largest_px = max((diameter for diameter in whole if diameter < view_px / 2), default=view_px / 8)
        part_px = self._part_px or self._largest_px
        least = WIDEST_MARK * part_px / 2
        widest = max(part_px, view_px / 4)  # a larger circle may be a window
        parts = [circle for circle in circles if least < circle.radius <= widest and is_convincing(circle, part_px)]
        return BeltFrame(self.grid, planes, circles, part_px, self.grid.circles_in_cells(parts))


def count_small(rounds: Detections, part_px: float | None) -> int:
    """Count the round objects that are small enough to be holes. With no size given, the largest is the part."""
    radii = rounds.rows["radius"].tolist()  # the largest first
    if not radii:
        return 0
    widest = WIDEST_MARK * (part_px / 2 if part_px else radii[0])
    return len(radii) - bisect_left(radii, -widest, key=neg)


def _find_holes(frame: BeltFrame, states: np.ndarray) -> list[bool]:
    """Return whether each circle is the rim of a mark, or an empty list if none is.

    A mark counts even if it lies partly under a part, or shows through its bore.
    """
    circles = np.fromiter(frame.circles, CIRCLE, len(frame.circles))
    is_hole = np.empty(len(circles), bool)
    max_radius_px = WIDEST_MARK * frame.part_px / 2
    _mark_holes(states, circles, frame.parts, max_radius_px, frame.grid.cell_px, np.empty((len(circles), 5)), is_hole)
    return list(is_hole.tolist()) if is_hole.any() else []


@kernel
def _mark_holes(
    states: np.ndarray,
    circles: np.ndarray,
    parts: np.ndarray,
    max_radius_px: float,
    cell_px: int,
    cells: np.ndarray,
    is_hole: np.ndarray,
) -> None:
    """Fill `is_hole` for CIRCLE records. `parts` are in cells, and `cells` is scratch space for the circles."""
    samples = len(_INSIDE_HOLE) * RING_CELLS
    for n in range(circles.size):
        circle = circles[n]
        expected = shown = 0
        for share in _INSIDE_HOLE:
            set_circle(cells, n, complex(circle.x, circle.y), share * circle.radius, share * circle.oval, cell_px)
            inside = convert(ring_of(states, cells[n], 0.0), int32)
            expected += count_bits(bits(inside & EXPECTED > 0))
            shown += count_bits(bits(inside & SHOWN > 0))
        cells[n, 2] = circle.radius / cell_px
        is_on_mark = (expected > HOLE_SHARE * samples) & (shown > HOLE_SHARE / 2 * samples)
        is_hole[n] = is_on_mark & (circle.radius <= max_radius_px)
    # A part's only bore may be no wider than a mark, and lie just over one.
    for part in range(len(parts)):
        bore = -1
        widest = 0.0
        for n in range(len(cells)):
            dx, dy, radius = cells[n, 0] - parts[part, 0], cells[n, 1] - parts[part, 1], cells[n, 2]
            slack = max_centre_offset_px(0.0) / cell_px + 0.1 * radius
            if (dx * dx + dy * dy <= slack * slack) & (widest <= radius) & (radius < 0.9 * parts[part, 2]):
                bore, widest = n, radius
        if bore >= 0:
            is_hole[bore] = False


def _find_pattern(frame: BeltFrame, erased: np.ndarray | None, from_start: bool) -> BeltPattern | None:
    """Return a new pattern, if there is one. `erased` masks the known ones, whose remains must not be taken for it.

    `from_start` is true for the first frame of a job that gives the part's size.
    """
    widest = max(round(WIDEST_MARK * frame.part_px / frame.grid.cell_px), 3) | 1
    hidden = frame.covered(FRINGE_RADII)  # with their shadows, which repeat as they do
    if erased is not None:
        hidden |= cv2.dilate(erased, square(3))
    for light, marks in _find_marks(frame.planes, hidden, widest):
        # Faint marks are left alone until they turn up as objects.
        if (from_start or erased is not None) and marks.colour_depth < USUAL_CONTRAST:
            continue
        steps = Repeats(marks.picture, marks.visible).find()
        if len(steps) == 1 and len(frame.parts) and erased is None:  # a crowd's fringes may hide the second step
            with_fringes = PatternMarks.of(~frame.planes if light else frame.planes, frame.covered(), widest)
            if with_fringes:
                steps = max(steps, Repeats(with_fringes.picture, with_fringes.visible).find(), key=len)
        if not steps:
            continue
        pattern = BeltPattern(steps, light, marks, widest)
        evidence = _Evidence(pattern, marks, frame)
        if evidence.is_lacing() or (from_start and evidence.covers_belt()):
            return pattern
        if (from_start or erased is None) and evidence.is_under_parts():
            return pattern
    return None


def _find_marks(planes: np.ndarray, hidden: np.ndarray, widest: int) -> list[tuple[bool, PatternMarks]]:
    """Return the dark marks and the light ones, each with whether they are light. The likelier pattern comes first.

    The belt between dark marks is a light pattern too. Of the two tones, the commoner is the belt's.
    """
    found = []
    for light, picture in ((False, planes), (True, ~planes)):
        marks = PatternMarks.of(picture, hidden, widest)
        if marks and not _is_texture(marks, picture):
            cover = (marks.level - median_level(picture[0][marks.visible][::7])) / marks.depth
            found.append((cover, light, marks))
    found.sort(key=lambda each: each[0])
    return [(light, marks) for cover, light, marks in found if cover <= MAX_COVER]


def _is_texture(marks: PatternMarks, planes: np.ndarray) -> bool:
    """Return whether the marks are everywhere and so fine that a few cells average them out, like knurling."""
    deep = marks.picture > 0.5
    edges = deep[1:] != deep[:-1], deep[:, 1:] != deep[:, :-1]
    if max(np.count_nonzero(each) / each.size for each in edges) < TEXTURE_EDGES:
        return False
    steps = cv2.morphologyEx(cv2.blur(planes[0], (3, 3)), cv2.MORPH_GRADIENT, square(5))
    return median_level(steps) < USUAL_CONTRAST / 2


class _Evidence:
    """Three tests of whether repeating marks are the belt's, and not loose objects. Any one is enough."""

    def __init__(self, pattern: BeltPattern, marks: PatternMarks, frame: BeltFrame) -> None:
        self._pattern = pattern
        self._marks = marks
        self._frame = frame
        self._covered = frame.covered()
        _, self._states, erased = pattern.erase(frame.planes, self._covered)
        self._shown = (((self._states & erased) == EXPECTED | EXACT | SHOWN) > self._covered).view(np.uint8)
        self._points = np.argwhere(self._shown)[:, ::-1].astype(np.int32)
        boxes = cv2.connectedComponentsWithStats(self._shown)[2][1:]
        self._count = len(boxes)
        self._step = pattern.steps[0].at_middle
        self._length = float(np.median(np.repeat(boxes[:, 2:4].max(axis=1), boxes[:, 4]))) if len(boxes) else 0.0
        self._widest = WIDEST_MARK * frame.part_px / frame.grid.cell_px + 1

    def is_under_parts(self) -> bool:
        """Return whether marks run up to the rims of parts and, going by their copies, continue beneath them."""
        grid, parts = self._frame.grid, self._frame.parts
        under = grid.rings(self._states, parts, -1.0) & EXACT > 0
        crossings = under & (grid.rings(self._shown, parts, grid.blur_cells + 0.75) > 0)
        if crossings.any(axis=1).sum() <= 1 and crossings.sum() <= FEW:
            return False
        # Parts may lie on a run of bolts too, but that is narrow, and its marks are long.
        return self._share_of_belt() >= WHOLE_BELT / 2 or (self._length <= self._widest and self._spans_view())

    def is_lacing(self) -> bool:
        """Return whether the marks cross the view in a row and are longer than their pitch, unlike round parts."""
        return 1.25 * abs(self._step) < self._length <= self._widest and self._spans_view()

    def covers_belt(self) -> bool:
        """Return whether no plain belt is left beside the marks, and they are small holes or one thin mesh."""
        frame, pattern, shown = self._frame, self._pattern, self._shown
        if self._count == 0 or self._share_of_belt() < WHOLE_BELT:
            return False
        rounds = frame.grid.circles_in_cells([circle for circle in frame.circles if circle.score >= WHOLE_SCORE])
        explained = self._covered | shown
        if np.count_nonzero(frame.grid.centres(explained, rounds) == 0) > max(FEW, len(rounds) / 2):
            return False  # the marks are small round parts, or the gaps between them
        if self._length > min(shown.shape) / 2:
            return 4 * pattern.half_width_cells <= self._widest
        return self._length <= self._widest

    def _spans_view(self) -> bool:
        pitch = abs(self._step)
        span = np.ptp(self._points @ (self._step.real, self._step.imag)) / pitch + pitch
        return bool(min(span, 2 * pitch * self._count) >= WHOLE_BELT * min(self._shown.shape))

    def _share_of_belt(self) -> float:
        """Return the share of the belt that lies among the marks."""
        marks, shown = self._marks, self._shown
        level = 255 - marks.level if self._pattern.light else marks.level
        belt = (np.abs(self._frame.planes[0] - np.float32(level)) <= marks.depth / 4) | (shown > 0)
        # The belt's grain has copies everywhere, by any step, so it says nothing of how far the marks reach.
        points = cv2.findNonZero(shown & (marks.picture > CLEAR_SHARE))
        if points is None:
            return 0.0
        hull = cv2.fillConvexPoly(np.zeros_like(shown), cv2.convexHull(points), 1)
        return float(cv2.dilate(hull, square(round(abs(self._step)) | 1))[belt].mean())
