"""The belt's own pattern of holes, links, mesh, rods or lacing, which is painted out before objects are looked for.

A mark is the belt's if its copies, a few steps away in the same frame, show it too. So only the steps are remembered:
the belt's speed, a shaking camera and the light do not matter, and a still is treated as a stream is.
A light pattern is handled as a dark one in the negative picture.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.planes import RUN, load_run
from lastream.kernels.jit import float32, inline, int16, int32, kernel, uint8, uint64
from lastream.kernels.simd import (
    LANES,
    Vector,
    bits,
    convert,
    count_bits,
    first_bit,
    full,
    gather,
    lane,
    load,
    load_rows,
    pick,
    ramp,
    store,
    view,
    where,
)
from lastream.scene.segmentation.grid import NEUTRAL, above, cells_to_px, px_to_cells, square
from lastream.scene.segmentation.repeats import REFINING_FIT, Repeats, Step
from lastream.scene.segmentation.rims import MIN_CONTRAST

BLOCK = 4  # the cells in a square of this side share their steps
VOTERS = 8  # the number of a cell's nearest visible copies that vote on whether it lies on a mark
_RANKS = VOTERS // 2 + 1  # so many of the voters' lowest levels include their median
COPIES = 3  # the number of a place's copies that show the gauge what lies under a rim
QUORUM = 0.45  # of the voters must show a mark, as objects may hide the others
DEPTH_RATIO = 2  # a mark may be this many times as deep as its copies
MIN_MARK_CELLS = 32  # with fewer cells in marks, there is no pattern
EDGE_SHARE = 0.25  # of a mark's depth is reached at its edge
GRAIN_SHARE = 0.15  # of a usual mark's depth; anything shallower is the belt's grain
CLEAR_SHARE = 2 * GRAIN_SHARE  # anything deeper is clearly a mark
_SHADOW_SHARE = 0.2  # of a usual mark's depth: anything shallower is left out of a fit. Set on ray-traced belts
_SHIFT_LANES = 2 * LANES  # the x and y of a block's nearest copies; every block has at least LANES
_FAR_CELLS = 9999  # a shift that leaves any view
_CHROMA_TO_BGR = np.array([[0, 1.773], [-0.714, -0.344], [1.403, 0]])

# The bits of a cell's state.
EXPECTED = 1  # its copies have a mark within a cell of it
EXACT = 2  # they have one just there
SHOWN = 4  # it is as dark as their marks


class Relief(NamedTuple):
    """A grey picture, split into a smooth belt and the depth of the dark marks in it: a black top-hat."""

    tones: np.ndarray
    levels: np.ndarray  # of the belt
    depths: np.ndarray  # below that level
    covered: np.ndarray  # a mask of the parts

    @classmethod
    def of(
        cls, tones: np.ndarray, covered: np.ndarray, level: float, side: int, line: np.ndarray | None = None
    ) -> "Relief":
        """Find the belt's level by closing with a square, or with the element `line` wherever that fills less.

        Parts are dimmed to `level` first, or the gaps between light ones would be marks.
        """
        dimmed = cv2.copyTo(cv2.threshold(tones, level, 0, cv2.THRESH_TRUNC)[1], covered, tones.copy())
        levels = cv2.dilate(dimmed, square(side))
        if side < min(tones.shape):  # a square that the border cuts would fit into a mark there
            half = side // 2
            levels[:half] = levels[-half:] = levels[:, :half] = levels[:, -half:] = 255
        levels = cv2.erode(levels, square(side))
        if line is not None:
            levels = cv2.min(levels, cv2.morphologyEx(dimmed, cv2.MORPH_CLOSE, line))
        return cls(tones, levels, cv2.subtract(levels, tones), covered)


def _packed(relief: Relief) -> np.ndarray:
    """Return a word for each cell: its level, its depth, the greatest depth next to it, and whether it is covered.

    A border of BLOCK covered cells saves the kernels their tests for the edge of the view.
    """
    words = cv2.merge([relief.levels, relief.depths, cv2.dilate(relief.depths, square(3)), relief.covered])
    padded = cv2.copyMakeBorder(words, BLOCK, BLOCK, BLOCK, BLOCK, cv2.BORDER_CONSTANT, value=(0, 0, 0, 1))
    return padded.view(np.uint32)[..., 0]


@inline
def _unpacked(words: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    return (
        convert(words & 255, int16),
        convert(words >> 8 & 255, int16),
        convert(words >> 16 & 255, int16),
        words >> 24 > 0,
    )


@inline
def _block_at(words: np.ndarray, row: int, column: int) -> Vector:
    """Return the cells of a block, one in each lane. For a block outside the view, they are those of the border."""
    rows, columns = words.shape
    at = min(max(row + BLOCK, 0), rows - BLOCK) * columns + min(max(column + BLOCK, 0), columns - BLOCK)
    return load_rows(words, at, columns, BLOCK)


@kernel
def poll_copies(
    words: np.ndarray,
    tones: np.ndarray,
    copies: np.ndarray,
    grain: int,
    under_parts: bool,
    ranked: np.ndarray,
    states: np.ndarray,
    fills: np.ndarray,
) -> None:
    """Let each cell's copies vote on its state, and put the belt's level over each mark in `fills`.

    Only cells as deep as `grain` are polled and, with `under_parts`, the covered ones. `words` are `_packed`, and
    `copies` has the shifts in x and y for each block. `ranked` is scratch space.
    """
    rows, columns = tones.shape
    down, across = ramp(int32, LANES) >> 2, ramp(int32, LANES) & 3
    for row in range(0, rows, BLOCK):
        for column in range(0, columns, BLOCK):
            own, depth, _, covered = _unpacked(_block_at(words, row, column))
            wanted = ((depth >= grain) | covered & under_parts) & (row + down < rows) & (column + across < columns)
            if not bits(wanted):
                continue
            at = where(wanted, (row + down) * columns + column + across, 0)
            tone = convert(gather(tones, at, uint8), int16)
            shifts = copies[row // BLOCK, column // BLOCK]
            voters = expected = exact = shown = full(0, int16, LANES)
            for k in range(_RANKS):
                store(ranked, k * LANES, full(255, int16, LANES))
            for n in range(len(shifts)):
                level, depth, nearby, covered = _unpacked(_block_at(words, row + shifts[n, 1], column + shifts[n, 0]))
                votes = (voters < VOTERS) & ~covered
                least = max(min(own, level) - tone, DEPTH_RATIO * grain)
                agrees = votes & (DEPTH_RATIO * nearby >= least)
                voters += convert(votes, int16)
                expected += convert(agrees, int16)
                exact += convert(agrees & (DEPTH_RATIO * depth >= least), int16)
                shown += convert(agrees & (DEPTH_RATIO * (level - tone) >= nearby), int16)
                _insert(ranked, where(agrees, level, 255))
                if not bits(wanted & (voters < VOTERS)):
                    break
            needed = max(convert(QUORUM * convert(voters, float32) + 0.999, int16), max(min(voters, 2), 1))
            state = EXPECTED + EXACT * convert(exact >= needed, int16) + SHOWN * convert(shown >= needed, int16)
            # Between two light objects the closing is too high, so the copies' median bounds it.
            fill = min(own, gather(ranked, convert(expected >> 1, int32) * LANES + ramp(int32, LANES), int16))
            lanes = bits(wanted & (expected >= needed))
            while lanes:
                i = first_bit(lanes)
                lanes &= lanes - uint64(1)
                states[row + i // BLOCK, column + i % BLOCK] = lane(state, i)
                fills[row + i // BLOCK, column + i % BLOCK] = lane(fill, i)


@kernel
def _spare_objects(states: np.ndarray, depths: np.ndarray, grain: int, mask: np.ndarray) -> None:
    """Clear from a mask of the marks the objects of their tone that lie against them.

    A sliver that is only near a mark is the mark's edge. Anything thicker is an object.
    """
    columns = states.shape[1]
    row = 0
    for start in range(0, states.size, RUN):
        is_doubtful = (load_run(mask, start) > 0) & _is_only_near_mark(load_run(states, start))
        cells = bits(is_doubtful & (ramp(int16, RUN) < min(states.size - start, RUN)))
        while cells:
            at = start + first_bit(cells)
            cells &= cells - uint64(1)
            while at >= (row + 1) * columns:
                row += 1
            if _is_thick(states, depths, grain, row, at - row * columns):
                mask[row, at - row * columns] = 0


@inline
def _is_only_near_mark(state: Vector) -> Vector:
    return state & (EXPECTED | EXACT | SHOWN) == EXPECTED | SHOWN


@inline
def _is_thick(states: np.ndarray, depths: np.ndarray, grain: int, row: int, column: int) -> bool:
    """Return whether a cell is in a square of four that are all dark and near a mark, but not on one."""
    rows, columns = states.shape
    for bottom in range(row, min(row + 2, rows)):
        for right in range(column, min(column + 2, columns)):
            near = 0
            for corner in range(4):
                i, j = max(bottom - corner // 2, 0), max(right - corner % 2, 0)
                near += _is_only_near_mark(states[i, j]) & (depths[i, j] >= grain)
            if near == 4:
                return True
    return False


@inline
def _insert(ranked: np.ndarray, levels: Vector) -> None:
    """Insert levels into rows that are sorted in each lane. The greatest drops out."""
    for k in range(_RANKS):
        row = load(ranked, k * LANES, LANES)
        store(ranked, k * LANES, min(row, levels))
        levels = max(row, levels)


@inline
def _block_of(x: float, y: float, shifts: np.ndarray) -> tuple[int, int]:
    """Return the row and the column of the block that is nearest to a place in cells."""
    return int(min(max(y / BLOCK, 0), len(shifts) - 1)), int(min(max(x / BLOCK, 0), shifts.shape[1] - 1))


@inline
def _depth_between(pairs: Vector, share: Vector) -> Vector:
    """Interpolate the depth within pairs of adjacent `_packed` words."""
    depths = convert(pairs >> 8 & 255, float32)
    first, second = pick(depths, 0, 2), pick(depths, 1, 2)
    return first + share * (second - first)


@inline
def _nearer(pairs: Vector, share: Vector) -> Vector:
    return where(share < 0.5, pick(pairs, 0, 2), pick(pairs, 1, 2))


@kernel
def _find_marked(
    words: np.ndarray, copies: np.ndarray, cell_px: int, points: np.ndarray, least: float, marked: np.ndarray
) -> None:
    """Fill `marked` with whether the nearest copies of each point are deeper than `least`."""
    rows, columns = words.shape
    for n in range(len(points)):
        own_x, own_y = px_to_cells(points[n, 0], cell_px), px_to_cells(points[n, 1], cell_px)
        row, column = _block_of(own_x, own_y, copies)
        shifts = view(load(copies[row, column], 0, _SHIFT_LANES), int32)
        x = min(max(own_x + BLOCK + convert(shifts << 16 >> 16, float32), 0), columns - 2)
        y = min(max(own_y + BLOCK + convert(shifts >> 16, float32), 0), rows - 2)
        left, top = convert(x, int32), convert(y, int32)
        right, down = x - convert(left, float32), y - convert(top, float32)
        at = top * columns + left
        upper, lower = view(gather(words, at, uint64), int32), view(gather(words, at + columns, uint64), int32)
        depth = (1 - down) * _depth_between(upper, right) + down * _depth_between(lower, right)
        shown = where(down < 0.5, _nearer(upper, right), _nearer(lower, right)) >> 24 == 0
        marked[n] = count_bits(bits(shown & (depth > least))) >= max(QUORUM * count_bits(bits(shown)), 1)


@kernel
def _find_copies_in_view(
    words: np.ndarray, shifts: np.ndarray, cell_px: int, points: np.ndarray, found: np.ndarray, in_view: np.ndarray
) -> None:
    """Fill the results of `copies_of`. A part's edge blurs, so the four cells round a copy must all be uncovered."""
    rows, columns = words.shape
    for n in range(len(points)):
        own_x, own_y = px_to_cells(points[n, 0], cell_px), px_to_cells(points[n, 1], cell_px)
        block_row, block_column = _block_of(own_x, own_y, shifts)
        count = 0
        for k in range(shifts.shape[2]):
            x = own_x + shifts[block_row, block_column, k, 0]
            y = own_y + shifts[block_row, block_column, k, 1]
            left, top = int(min(max(x + BLOCK - 0.5, 0), columns - 3)), int(min(max(y + BLOCK - 0.5, 0), rows - 3))
            corners = words[top, left] | words[top, left + 2] | words[top + 2, left] | words[top + 2, left + 2]
            if corners >> 24:
                continue
            found[n, count, 0], found[n, count, 1] = cells_to_px(x, cell_px), cells_to_px(y, cell_px)
            count += 1
            if count == COPIES:
                break
        in_view[n] = count > 0
        for k in range(count, COPIES):
            found[n, k, 0], found[n, k, 1] = found[n, 0, 0], found[n, 0, 1]


class PatternMarks(NamedTuple):
    """Whatever is dark and narrow in a picture, away from the parts. It may be a pattern."""

    picture: np.ndarray  # float32: 0 on the belt, and 1 at the depth of a usual mark
    visible: np.ndarray  # a mask of the cells that were looked at
    depth: float  # of a usual mark
    level: float  # of the belt round the marks
    chroma: list[int]  # the belt's two chromas, unless the picture is grey

    @property
    def colour_depth(self) -> float:
        """The depth of a usual mark in the belt's brightest colour."""
        excess = (_CHROMA_TO_BGR @ np.subtract(self.chroma, NEUTRAL)).max() if self.chroma else 0.0
        return self.depth * (1 + excess / max(self.level, 1))

    @classmethod
    def of(cls, planes: np.ndarray, hidden: np.ndarray, side: int, hidden_level: float = 0) -> "PatternMarks | None":
        """Find the marks that are under `side` cells wide, outside the mask `hidden`. Returns None if there are few."""
        if min(hidden.shape) < 2 * BLOCK:
            return None
        relief = Relief.of(planes[0], hidden, hidden_level, side)
        visible = hidden == 0
        depths = relief.depths * visible
        deep = depths > int(max(cv2.threshold(depths, 0, 1, cv2.THRESH_OTSU)[0], 2 * MIN_CONTRAST))
        if np.count_nonzero(deep) < MIN_MARK_CELLS:
            return None
        depth = median_level(depths, deep)
        level = median_level(relief.levels, deep)
        grain = min(median_level(depths[::3, ::3]), depth / 2)
        scaled = (np.arange(256, dtype=np.float32) - np.float32(grain)) / np.float32(depth - grain)
        picture = cv2.LUT(depths, scaled.clip(0, 1))
        beside = np.flatnonzero((cv2.dilate(deep.view(np.uint8), square(5)) > deep) & visible)[::7]
        chroma = [int(median_level(plane.take(beside))) if len(beside) else NEUTRAL for plane in planes[1:]]
        return cls(picture, visible, depth, level, chroma)


def median_level(levels: np.ndarray, mask: np.ndarray | None = None) -> float:
    """Return what `np.median` does for bytes, or for those in a boolean mask, but quicker."""
    counts = cv2.calcHist([levels], [0], None if mask is None else mask.view(np.uint8), [256], [0, 256]).cumsum()
    return (counts.searchsorted(counts[-1] / 2) + counts.searchsorted(counts[-1] / 2, "right")).item() / 2


class MarkPredictor(NamedTuple):
    """Predicts where the belt's marks lie in one frame, even under parts. Points are x and y in pixels."""

    words: np.ndarray  # as `_packed` gives them
    copies: np.ndarray  # for each block, the shifts to its copies
    exact: np.ndarray  # the same shifts, not rounded
    cell_px: int
    least_depth: float
    colour: np.ndarray  # of the marks, grey or BGR

    def on_marks(self, points: np.ndarray) -> np.ndarray:
        """Return whether points (n, 2) lie on a mark, hidden or not."""
        marked = np.empty(len(points), bool)
        _find_marked(self.words, self.copies, self.cell_px, points, self.least_depth, marked)
        return marked

    def copies_of(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each point's nearest uncovered copies, of shape (n, COPIES, 2), and a mask of the points with any.

        Where there are too few, the nearest is repeated.
        """
        found, in_view = np.zeros((len(points), COPIES, 2), np.float32), np.zeros(len(points), bool)
        _find_copies_in_view(self.words, self.exact, self.cell_px, points, found, in_view)
        return found, in_view


class Erased(NamedTuple):
    """A frame without one pattern."""

    planes: np.ndarray
    states: np.ndarray  # of each cell
    mask: np.ndarray  # 255 where a mark was painted out


class BeltPattern:
    """Marks that repeat by one or two steps. They are darker than the belt, or else all `light`."""

    _words: np.ndarray  # of the frame last erased

    def __init__(self, steps: list[Step], light: bool, marks: PatternMarks, widest_cells: int) -> None:
        self.steps = steps
        self.light = light
        self._marks = marks
        self._colour = self._colour_of_marks()
        self._chroma_planes = [np.full(marks.picture.shape, level, np.uint8) for level in marks.chroma]
        self._next_refit_stage: Callable[[], None] | None = None
        rows, columns = (np.arange(0, side, BLOCK) + (BLOCK - 1) / 2 for side in marks.picture.shape)
        self._blocks = (columns + 1j * rows[:, None]).astype(np.complex64)
        inside = cv2.distanceTransform((marks.picture > CLEAR_SHARE).view(np.uint8), cv2.DIST_C, 3)
        self.half_width_cells = min(round(float(np.percentile(inside[inside > 0], 98))), widest_cells // 2)
        self._side = 2 * self.half_width_cells + 3  # of the closing: whatever is thicker is no mark
        # In a row of close marks the nearest copies are passed over, or an object would be its own copy.
        self._stride = 1 if len(steps) > 1 else math.ceil(widest_cells / 2 / abs(steps[0].at_middle))
        # A rail that runs beside a row of marks repeats too, but it does not alternate.
        self._line = _line(steps[0].at_middle) if len(steps) == 1 and abs(steps[0].at_middle) > self._side / 2 else None
        self._find_copies()

    def erase(self, planes: np.ndarray, covered: np.ndarray, under_parts: bool = True) -> "Erased":
        """Paint the marks out of a frame. `covered` masks the parts, where states are only set with `under_parts`."""
        marks = self._marks
        planes = ~planes if self.light else planes.copy()
        relief = Relief.of(planes[0], covered, marks.level, self._side, self._line)
        self._words = _packed(relief)
        grain = round(max(MIN_CONTRAST, GRAIN_SHARE * marks.depth))
        states, fills = np.zeros((2, *covered.shape), np.uint8)
        ranked = np.empty((_RANKS, LANES), np.int16)
        poll_copies(self._words, relief.tones, self._copies, grain, under_parts, ranked, states, fills)
        mask = above(cv2.subtract(fills, relief.tones), grain - 1)
        _spare_objects(states, relief.depths, grain, mask)
        for plane, belt in zip(planes, (fills, *self._chroma_planes), strict=False):
            cv2.copyTo(belt, mask, plane)
        return Erased(~planes if self.light else planes, states, mask)

    def predictor(self, cell_px: int) -> MarkPredictor:
        """Return the predictor for the frame last erased."""
        least_depth = EDGE_SHARE * self._marks.depth
        return MarkPredictor(self._words, self._copies, self._exact, cell_px, least_depth, self._colour)

    def _colour_of_marks(self) -> np.ndarray:
        """Return their grey level, or their blue, green and red."""
        marks = self._marks
        luma = marks.level - marks.depth
        chroma = np.array(marks.chroma, float)
        if self.light:
            luma, chroma = 255 - luma, 255 - chroma
        else:  # a dark mark has the belt's hue
            chroma = NEUTRAL + (chroma - NEUTRAL) * luma / max(marks.level, 1)
        return luma + _CHROMA_TO_BGR @ (chroma - NEUTRAL) if len(chroma) else np.array([luma])

    def refit(self, planes: np.ndarray, covered: np.ndarray) -> None:
        """Fit the steps finely, and keep up with the light and with a camera that turns or comes nearer.

        With the belt's level known, marks show right up to the parts, which `covered` masks.
        """
        self.start_refit(planes, covered)
        while self.is_refitting:
            self.continue_refit()

    def start_refit(self, planes: np.ndarray, covered: np.ndarray) -> None:
        """Begin a `refit` that `continue_refit` does in stages, so that no one frame is delayed by all of it."""
        self._next_refit_stage = partial(self._find_marks_again, planes, covered)

    @property
    def is_refitting(self) -> bool:
        return self._next_refit_stage is not None

    def continue_refit(self) -> None:
        stage = self._next_refit_stage
        self._next_refit_stage = None
        if stage:
            stage()

    def _find_marks_again(self, planes: np.ndarray, covered: np.ndarray) -> None:
        planes = ~planes if self.light else planes.copy()
        level = round(self._marks.level)
        planes[0, covered > 0] = level
        if marks := PatternMarks.of(planes, covered, self._side, level):
            self._next_refit_stage = partial(self._sample_marks, marks)

    def _sample_marks(self, marks: PatternMarks) -> None:
        repeats = Repeats(marks.picture.clip(_SHADOW_SHARE), cv2.erode(marks.visible.view(np.uint8), square(3)))
        self._next_refit_stage = partial(self._fit_steps, repeats, marks.level)

    def _fit_steps(self, repeats: Repeats, level: float) -> None:
        self._next_refit_stage = partial(self._adopt_steps, repeats, level, repeats.fit(self.steps, REFINING_FIT))

    def _adopt_steps(self, repeats: Repeats, level: float, fitted: list[Step]) -> None:
        steps = repeats.shortest(fitted)
        if all(map(repeats.holds, steps)):
            self.steps = steps
            self._marks = self._marks._replace(level=level)
            self._colour = self._colour_of_marks()
            self._find_copies()

    @np.errstate(over="ignore", invalid="ignore")  # far outside the view, a step means nothing
    def _find_copies(self) -> None:
        """Work out the shifts from each block to its copies, the nearest first."""
        first, *second = self.steps
        walked = first.walk(self._blocks, 3 if second else VOTERS * self._stride)
        copies = {(i, 0): row for i, row in walked.items() if i % self._stride == 0}
        for step in second:
            rows = list(copies.items())
            copies = {(i, j): each for (i, _), row in rows for j, each in step.walk(row, 3 - abs(i)).items()}
        order = sorted(copies, key=lambda steps: steps[0] ** 2 + steps[1] ** 2)[1:]
        shifts = np.stack([copies[steps] - self._blocks for steps in order], axis=-1, dtype=np.complex64)
        shifts = np.fmin(shifts.view(np.float32), _FAR_CELLS).clip(-_FAR_CELLS)  # NaN becomes far too
        self._exact = shifts.reshape(*self._blocks.shape, -1, 2)
        self._copies = np.rint(self._exact).astype(np.int16)


def _line(half: complex) -> np.ndarray:
    """Return a structuring element that is a line, from `-half` to `half`."""
    points = np.linspace(-1, 1, 2 * round(abs(half)) + 1) * half
    rows, columns = np.rint(points.imag).astype(int), np.rint(points.real).astype(int)
    element = np.zeros((2 * rows.max() + 1, 2 * columns.max() + 1), np.uint8)
    element[rows + rows.max(), columns + columns.max()] = 1
    return element
