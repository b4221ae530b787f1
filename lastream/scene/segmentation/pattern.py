"""The belt's own pattern of holes, links, mesh, rods or lacing, which is painted out before objects are looked for.

A mark is the belt's if its copies, a few steps away in the same frame, show it too. So only the steps are remembered:
the belt's speed, a shaking camera and the light do not matter, and a still is treated as a stream is.
A light pattern is handled as a dark one in the negative picture.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from lastream.kernels.jit import float32, inline, int16, int32, kernel, uint8, uint32, uint64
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
from lastream.scene.segmentation.grid import NEUTRAL, square
from lastream.scene.segmentation.repeats import REFINING_FIT, Repeats, Step
from lastream.scene.segmentation.rims import LEAST_CONTRAST

BLOCK = 4  # the cells in a square of this side share their steps
VOTERS = 8  # the nearest copies that are in view
COPIES = 3  # of a place, which show the gauge what lies under a rim
QUORUM = 0.45  # of them must show a mark, as objects may hide the others
DEPTH_PLAY = 2  # a mark may be this many times as deep as its copies
LEAST_CELLS = 32  # with fewer in marks there is no pattern
EDGE_SHARE = 0.25  # of its depth, at the edge of a mark
GRAIN_SHARE = 0.15  # of a usual mark's depth; anything shallower is the belt's grain
_SHADOW_SHARE = 0.2  # of a usual mark's depth: anything shallower is left out of a fit. Set on ray-traced belts
_CHROMA_TO_BGR = np.array([[0, 1.773], [-0.714, -0.344], [1.403, 0]])

# A cell's state is a sum of these.
EXPECTED = 1  # its copies have a mark within a cell of it
EXACT = 2  # they have one just there
SHOWN = 4  # it is as dark as theirs
ERASED = 8


class Relief(NamedTuple):
    """A grey picture as a smooth belt with marks sunk into it."""

    tones: np.ndarray
    levels: np.ndarray  # of the belt
    depths: np.ndarray  # below that level
    covered: np.ndarray  # a mask of the parts

    @classmethod
    def of(
        cls, tones: np.ndarray, covered: np.ndarray, level: float, side: int, line: np.ndarray | None = None
    ) -> "Relief":
        """By closing with a square, and with the `line` if that fills less.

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
    """A word for each cell: its level, its depth, the greatest depth within a cell of it, and whether it is covered.

    A border of BLOCK covered cells saves the kernels their tests for the edge of the view.
    """
    words = cv2.merge([relief.levels, relief.depths, cv2.dilate(relief.depths, square(3)), relief.covered])
    return cv2.copyMakeBorder(words, BLOCK, BLOCK, BLOCK, BLOCK, cv2.BORDER_CONSTANT, value=(0, 0, 0, 1)).view(
        np.uint32
    )[..., 0]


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
    """The cells of a block, one in each lane. One that lies outside the view is of the border."""
    rows, columns = words.shape
    at = min(max(row + BLOCK, 0), rows - BLOCK) * columns + min(max(column + BLOCK, 0), columns - BLOCK)
    return load_rows(words, at, columns, BLOCK)


@kernel
def poll_copies(
    words: np.ndarray,
    tones: np.ndarray,
    copies: np.ndarray,
    grain: int,
    ranked: np.ndarray,
    states: np.ndarray,
    fills: np.ndarray,
) -> None:
    """Set the state of each cell that is sunk or covered, and in `fills` the belt's level over it.

    `words` are `_packed`, and `copies` has the shifts in x and y for each block. `ranked` is scratch space.
    """
    rows, columns = tones.shape
    down, across = ramp(int32, LANES) >> 2, ramp(int32, LANES) & 3
    for row in range(0, rows, BLOCK):
        for column in range(0, columns, BLOCK):
            own, depth, _, covered = _unpacked(_block_at(words, row, column))
            wanted = ((depth >= grain) | covered) & (row + down < rows) & (column + across < columns)
            if not bits(wanted):
                continue
            at = where(wanted, (row + down) * columns + column + across, 0)
            tone, shifts = convert(gather(tones, at, uint8), int16), copies[row // BLOCK, column // BLOCK]
            voters = expected = exact = shown = full(0, int16, LANES)
            for k in range(VOTERS):
                store(ranked, k * LANES, full(255, int16, LANES))
            for n in range(len(shifts)):
                level, depth, nearby, covered = _unpacked(_block_at(words, row + shifts[n, 1], column + shifts[n, 0]))
                votes, least = (voters < VOTERS) & ~covered, max(min(own, level) - tone, DEPTH_PLAY * grain)
                agrees = votes & (DEPTH_PLAY * nearby >= least)
                voters, expected = voters + convert(votes, int16), expected + convert(agrees, int16)
                exact += convert(agrees & (DEPTH_PLAY * depth >= least), int16)
                shown += convert(agrees & (DEPTH_PLAY * (level - tone) >= nearby), int16)
                _insert(ranked, where(agrees, level, 255))
                if not bits(wanted & (voters < VOTERS)):
                    break
            needed = max(convert(QUORUM * convert(voters, float32) + 0.999, int16), max(min(voters, 2), 1))
            state = EXPECTED + EXACT * convert(exact >= needed, int16) + SHOWN * convert(shown >= needed, int16)
            # Between two light objects the closing is too high, so the copies' median bounds it.
            fill = min(own, gather(ranked, convert(expected >> 1, int32) * LANES + ramp(int32, LANES), int16))
            lanes = bits(wanted & (expected >= needed))
            while lanes:
                i, lanes = first_bit(lanes), lanes & lanes - uint64(1)
                cell = row + i // BLOCK, column + i % BLOCK
                states[cell], fills[cell] = lane(state, i), lane(fill, i)


@inline
def _insert(ranked: np.ndarray, levels: Vector) -> None:
    """Into rows that are in order in each lane. The greatest drops out."""
    for k in range(VOTERS):
        row = load(ranked, k * LANES, LANES)
        store(ranked, k * LANES, min(row, levels))
        levels = max(row, levels)


@kernel
def _find_marked(words: np.ndarray, copies: np.ndarray, points: np.ndarray, least: float, marked: np.ndarray) -> None:
    """Whether the nearest copies of each point, as x and y in cells, are deeper than `least`."""
    (rows, columns), last = words.shape, 2 * copies.shape[2] - 2
    numbers = 2 * ramp(int32, LANES)
    for n in range(len(points)):
        row, column = (
            int(min(max(points[n, 1] / BLOCK, 0), len(copies) - 1)),
            int(min(max(points[n, 0] / BLOCK, 0), copies.shape[1] - 1)),
        )
        shifts = gather(copies[row, column], min(numbers, last), int32)
        x = min(max(points[n, 0] + BLOCK + convert(shifts << 16 >> 16, float32), 0), columns - 2)
        y = min(max(points[n, 1] + BLOCK + convert(shifts >> 16, float32), 0), rows - 2)
        left, top = convert(x, int32), convert(y, int32)
        right, down, at = x - convert(left, float32), y - convert(top, float32), top * columns + left
        depth, nearest = full(0, float32, LANES), where(down < 0.5, at, at + columns) + convert(right >= 0.5, int32)
        for offset, share in ((0, 1 - down), (columns, down)):
            pairs = view(gather(words, at + offset, uint64), int32) >> 8 & 255
            first, second = convert(pick(pairs, 0, 2), float32), convert(pick(pairs, 1, 2), float32)
            depth += share * (first + right * (second - first))
        shown = (numbers <= last) & (gather(words, nearest, uint32) >> 24 == 0)
        marked[n] = count_bits(bits(shown & (depth > least))) >= max(QUORUM * count_bits(bits(shown)), 1)


@kernel
def _find_copies_in_view(
    words: np.ndarray, shifts: np.ndarray, points: np.ndarray, found: np.ndarray, in_view: np.ndarray
) -> None:
    """A part's edge blurs into the cells next to it, so the four cells round a copy must all be clear."""
    rows, columns = words.shape
    for n in range(len(points)):
        block_row = int(min(max(points[n, 1] / BLOCK, 0), len(shifts) - 1))
        block_column = int(min(max(points[n, 0] / BLOCK, 0), shifts.shape[1] - 1))
        count = 0
        for k in range(shifts.shape[2]):
            x = points[n, 0] + shifts[block_row, block_column, k, 0]
            y = points[n, 1] + shifts[block_row, block_column, k, 1]
            left, top = int(min(max(x + BLOCK - 0.5, 0), columns - 3)), int(min(max(y + BLOCK - 0.5, 0), rows - 3))
            corners = words[top, left] | words[top, left + 2] | words[top + 2, left] | words[top + 2, left + 2]
            if corners >> 24:
                continue
            found[n, count, 0], found[n, count, 1] = x, y
            count += 1
            if count == COPIES:
                break
        in_view[n] = count > 0
        for k in range(count, COPIES):
            found[n, k, 0], found[n, k, 1] = found[n, 0, 0], found[n, 0, 1]


class Marks(NamedTuple):
    """Whatever is dark and narrow in a picture, beside the parts."""

    picture: np.ndarray  # float32: 0 on the belt, and 1 at the depth of a usual mark
    visible: np.ndarray
    depth: float
    level: float  # of the belt round them
    chroma: list[int]  # and its two chromas, unless it is grey

    @property
    def colour_depth(self) -> float:
        """In the belt's brightest colour."""
        excess = (_CHROMA_TO_BGR @ np.subtract(self.chroma, NEUTRAL)).max() if self.chroma else 0.0
        return self.depth * (1 + excess / max(self.level, 1))

    @classmethod
    def of(cls, planes: np.ndarray, hidden: np.ndarray, side: int, hidden_level: float = 0) -> "Marks | None":
        if min(hidden.shape) < 2 * BLOCK:
            return None
        relief, visible = Relief.of(planes[0], hidden, hidden_level, side), hidden == 0
        depths = relief.depths * visible
        deep = depths > max(cv2.threshold(depths, 0, 1, cv2.THRESH_OTSU)[0], 2 * LEAST_CONTRAST)
        if np.count_nonzero(deep) < LEAST_CELLS:
            return None
        depth, level = float(np.median(depths[deep])), float(np.median(relief.levels[deep]))
        grain = min(float(np.median(depths[::3, ::3])), depth / 2)
        picture = ((depths - np.float32(grain)) / np.float32(depth - grain)).clip(0, 1)
        beside = np.flatnonzero((cv2.dilate(deep.view(np.uint8), square(5)) > deep) & visible)[::7]
        chroma = [int(np.median(plane.reshape(-1)[beside])) if len(beside) else NEUTRAL for plane in planes[1:]]
        return cls(picture, visible, depth, level, chroma)


class Predictor(NamedTuple):
    """What the copies say of the belt in one frame. Places are x and y in cells."""

    words: np.ndarray
    copies: np.ndarray
    exact: np.ndarray  # the same shifts, not rounded
    least_depth: float
    colour: np.ndarray  # of the marks, grey or BGR

    def on_marks(self, points: np.ndarray) -> np.ndarray:
        """Whether points (n, 2) lie on a mark, hidden or not."""
        marked = np.empty(len(points), bool)
        _find_marked(self.words, self.copies, np.ascontiguousarray(points, float), self.least_depth, marked)
        return marked

    def copies_of(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For points (n, 2), the nearest copies (n, COPIES, 2) that are clear of parts, and a mask of those with any.

        Where there are too few, the nearest is repeated.
        """
        found, in_view = np.zeros((len(points), COPIES, 2)), np.zeros(len(points), bool)
        _find_copies_in_view(self.words, self.exact, np.ascontiguousarray(points, float), found, in_view)
        return found, in_view


class BeltPattern:
    """Marks that repeat by one or two steps. They are darker than the belt, or else all `light`."""

    _words: np.ndarray  # of the frame last erased

    def __init__(self, steps: list[Step], light: bool, marks: Marks, widest_cells: int) -> None:
        self.steps, self.light, self._marks = steps, light, marks
        rows, columns = (np.arange(0, side, BLOCK) + (BLOCK - 1) / 2 for side in marks.picture.shape)
        self._blocks = (columns + 1j * rows[:, None]).astype(np.complex64)
        inside = cv2.distanceTransform((marks.picture > GRAIN_SHARE * 2).view(np.uint8), cv2.DIST_C, 3)
        self.half_width_cells = min(round(float(np.percentile(inside[inside > 0], 98))), widest_cells // 2)
        self._side = 2 * self.half_width_cells + 3  # whatever is thicker than this is no mark
        # In a row of close marks the nearest copies are passed over, or an object would be its own copy.
        self._stride = 1 if len(steps) > 1 else math.ceil(widest_cells / 2 / abs(steps[0].at_middle))
        # A rail that runs beside a row of marks repeats too, but it does not alternate.
        self._line = _line(steps[0].at_middle) if len(steps) == 1 and abs(steps[0].at_middle) > self._side / 2 else None
        self._find_copies()

    def erase(self, planes: np.ndarray, covered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The planes without the marks, and the state of each cell. `covered` masks the parts."""
        planes, marks = ~planes if self.light else planes.copy(), self._marks
        relief = Relief.of(planes[0].copy(), covered, marks.level, self._side, self._line)
        self._words = words = _packed(relief)
        grain = round(max(LEAST_CONTRAST, GRAIN_SHARE * marks.depth))
        states, fills = np.zeros((2, *covered.shape), np.uint8)
        poll_copies(words, relief.tones, self._copies, grain, np.empty((VOTERS, LANES), np.int16), states, fills)
        # A sliver that is only near a mark is the mark's edge. Anything thicker is an object of the same tone.
        near = (states & (EXPECTED | EXACT | SHOWN) == EXPECTED | SHOWN) & (relief.depths >= grain)
        thick = cv2.dilate(cv2.erode(near.view(np.uint8), square(2)), square(2), anchor=(0, 0))
        erased = ((cv2.subtract(fills, relief.tones) >= grain) > thick).view(np.uint8)
        cv2.copyTo(fills, erased, planes[0])
        for plane, chroma in zip(planes[1:], marks.chroma, strict=False):
            cv2.copyTo(np.full_like(plane, chroma), erased, plane)
        return ~planes if self.light else planes, states + erased * np.uint8(ERASED)

    def predictor(self) -> "Predictor":
        """For the frame last erased."""
        marks = self._marks
        luma, chroma = marks.level - marks.depth, np.array(marks.chroma, float)
        if self.light:
            luma, chroma = 255 - luma, 255 - chroma
        else:  # a dark mark has the belt's hue
            chroma = NEUTRAL + (chroma - NEUTRAL) * luma / max(marks.level, 1)
        colour = luma + _CHROMA_TO_BGR @ (chroma - NEUTRAL) if len(chroma) else np.array([luma])
        return Predictor(self._words, self._copies, self._exact, EDGE_SHARE * marks.depth, colour)

    def follow(self, planes: np.ndarray, covered: np.ndarray) -> None:
        """Fit the steps finely, and keep up with the light and with a camera that turns or comes nearer.

        Now that the belt's level is known, marks show right up to the parts, which `covered` masks.
        """
        planes = ~planes if self.light else planes.copy()
        planes[0, covered > 0] = level = round(self._marks.level)
        if marks := Marks.of(planes, covered, self._side, level):
            repeats = Repeats(marks.picture.clip(_SHADOW_SHARE), cv2.erode(marks.visible.view(np.uint8), square(3)))
            steps = repeats.shortest([repeats.fit(step, REFINING_FIT) for step in self.steps])
            if all(map(repeats.holds, steps)):
                self.steps, self._marks = steps, self._marks._replace(level=marks.level)
                self._find_copies()

    @np.errstate(over="ignore", invalid="ignore")  # far outside the view, a step means nothing
    def _find_copies(self) -> None:
        """The nearest come first."""
        first, *second = self.steps
        walked = first.walk(self._blocks, 3 if second else VOTERS * self._stride)
        copies = {(i, 0): row for i, row in walked.items() if i % self._stride == 0}
        for step in second:
            rows = list(copies.items())
            copies = {(i, j): each for (i, _), row in rows for j, each in step.walk(row, 3 - abs(i)).items()}
        order = sorted(copies, key=lambda steps: steps[0] ** 2 + steps[1] ** 2)[1:]
        shifts = np.stack([copies[steps] for steps in order], axis=-1) - self._blocks[..., None]
        shifts = np.nan_to_num(shifts.astype(np.complex64).view(np.float32), nan=9999).clip(-9999, 9999)
        self._exact = shifts.reshape(*self._blocks.shape, -1, 2)
        self._copies = np.rint(self._exact).astype(np.int16)


def _line(half: complex) -> np.ndarray:
    """A structuring element that reaches this far each way."""
    reach = round(abs(half))
    points = np.linspace(-1, 1, 2 * reach + 1) * half
    element = np.zeros((2 * reach + 1, 2 * reach + 1), np.uint8)
    element[reach + np.rint(points.imag).astype(int), reach + np.rint(points.real).astype(int)] = 1
    return element
