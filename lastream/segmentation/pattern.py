"""The belt's own pattern of holes, links, mesh, rods or lacing, which is painted out before objects are looked for.

A mark is the belt's if its copies, a few steps away in the same frame, show it too. So only the steps are remembered:
the belt's speed, a shaking camera and the light do not matter, and a still is treated as a stream is.
A light pattern is handled as a dark one in the negative picture.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from lastream.jit import inline, int32, kernel
from lastream.segmentation.grid import square
from lastream.segmentation.repeats import Repeats, Step
from lastream.segmentation.rims import LEAST_CONTRAST

BLOCK = 4  # the cells in a square of this side share their steps
VOTERS = 8  # the nearest copies that are in view
QUORUM = 0.45  # of them must show a mark, as objects may hide the others
DEPTH_PLAY = 2  # a mark may be this many times as deep as its copies
LEAST_CELLS = 32  # with fewer in marks there is no pattern
EDGE_SHARE = 0.25  # of its depth, at the edge of a mark
MOST_POINTS = 32_000  # OpenCV remaps no more rows at once
GRAIN_SHARE = 0.15  # of a usual mark's depth; anything shallower is the belt's grain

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


@kernel
def poll_copies(
    relief: Relief, nearby: np.ndarray, copies: np.ndarray, grain: int, states: np.ndarray, fills: np.ndarray
) -> None:
    """Set the state of each cell that is sunk or covered, and in `fills` the belt's level over it.

    `nearby` holds the greatest depth within a cell of each place, and `copies` the shifts in x and y for each block.
    """
    tones, levels, depths, covered = relief
    rows, columns = tones.shape
    for row in range(rows):
        for column in range(columns):
            if depths[row, column] < grain and not covered[row, column]:
                continue
            tone, own = int32(tones[row, column]), int32(levels[row, column])
            shifts = copies[row // BLOCK, column // BLOCK]
            voters = expected = exact = shown = ranked = 0
            for n in range(len(shifts)):
                i, j = row + shifts[n, 1], column + shifts[n, 0]
                if voters < VOTERS and 0 <= i < rows and 0 <= j < columns and not covered[i, j]:
                    voters += 1
                    level = int32(levels[i, j])
                    least = max(min(own, level) - tone, DEPTH_PLAY * grain)
                    if DEPTH_PLAY * nearby[i, j] >= least:
                        ranked = _insert(ranked, expected, level)
                        expected += 1
                        exact += DEPTH_PLAY * depths[i, j] >= least
                        shown += DEPTH_PLAY * (level - tone) >= nearby[i, j]
            needed = max(QUORUM * voters, min(voters, 2), 1)
            if expected >= needed:
                states[row, column] = EXPECTED + EXACT * (exact >= needed) + SHOWN * (shown >= needed)
                # Between two light objects the closing is too high, so the copies' median bounds it.
                fills[row, column] = min(own, ranked >> 8 * (expected // 2) & 255)


@inline
def _insert(ranked: int, count: int, level: int) -> int:
    """Up to eight levels are kept in order as the bytes of one number, since a kernel cannot allocate a list."""
    at = 0
    while at < count and ranked >> 8 * at & 255 < level:
        at += 1
    lower = ranked & (1 << 8 * at) - 1
    return (ranked - lower) << 8 | level << 8 * at | lower


class Marks(NamedTuple):
    """Whatever is dark and narrow in a picture, beside the parts."""

    picture: np.ndarray  # float32: 0 on the belt, and 1 at the depth of a usual mark
    visible: np.ndarray
    depth: float
    level: float  # of the belt round them
    tint: np.ndarray  # each plane's share of that level

    @classmethod
    def of(cls, planes: np.ndarray, hidden: np.ndarray, side: int) -> "Marks | None":
        relief, visible = Relief.of(grey(planes), hidden, 0, side), hidden == 0
        depths = relief.depths * visible
        deep = depths > max(cv2.threshold(depths, 0, 1, cv2.THRESH_OTSU)[0], 2 * LEAST_CONTRAST)
        if np.count_nonzero(deep) < LEAST_CELLS:
            return None
        depth, level = float(np.median(depths[deep])), float(np.median(relief.levels[deep]))
        grain = min(float(np.median(depths[::3, ::3])), depth / 2)
        picture = ((depths - np.float32(grain)) / np.float32(depth - grain)).clip(0, 1)
        beside = np.flatnonzero((cv2.dilate(deep.view(np.uint8), square(5)) > deep) & visible)[::7]
        belt = (
            np.median(planes.reshape(len(planes), -1)[:, beside], axis=1) + 1 if len(beside) else np.ones(len(planes))
        )
        return cls(picture, visible, depth, level, belt / belt.mean())


class BeltPattern:
    """Marks that repeat by one or two steps. They are darker than the belt, or else all `light`."""

    _relief: Relief  # of the frame last erased

    def __init__(self, steps: list[Step], light: bool, marks: Marks, widest_cells: int) -> None:
        self.steps, self.light, self._marks = steps, light, marks
        rows, columns = (np.arange(0, side, BLOCK) + (BLOCK - 1) / 2 for side in marks.picture.shape)
        self._blocks = (columns + 1j * rows[:, None]).astype(np.complex64)
        inside = cv2.distanceTransform((marks.picture > GRAIN_SHARE * 2).view(np.uint8), cv2.DIST_C, 3)
        self.half_width_cells = min(round(float(np.percentile(inside[inside > 0], 98))), widest_cells // 2)
        self._side = 2 * self.half_width_cells + 3  # whatever is thicker than this is no mark
        # In a row of close marks the nearest copies are passed over, or an object would be its own copy.
        self._stride = 1 if len(steps) > 1 else math.ceil(widest_cells / 2 / abs(steps[0].usual))
        # A rail that runs beside a row of marks repeats too, but it does not alternate.
        self._line = _line(steps[0].usual) if len(steps) == 1 and abs(steps[0].usual) > self._side / 2 else None
        self._copies = self._find_copies()

    def erase(self, planes: np.ndarray, covered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The planes without the marks, and the state of each cell. `covered` masks the parts."""
        planes, marks = ~planes if self.light else planes.copy(), self._marks
        relief = Relief.of(grey(planes), covered, marks.level, self._side, self._line)
        self._relief = relief
        grain = round(max(LEAST_CONTRAST, GRAIN_SHARE * marks.depth))
        states, fills = np.zeros((2, *covered.shape), np.uint8)
        poll_copies(relief, cv2.dilate(relief.depths, square(3)), self._copies, grain, states, fills)
        # A sliver that is only near a mark is the mark's edge. Anything thicker is an object of the same tone.
        near = (states & (EXPECTED | EXACT | SHOWN) == EXPECTED | SHOWN) & (relief.depths >= grain)
        thick = cv2.dilate(cv2.erode(near.view(np.uint8), square(2)), square(2), anchor=(0, 0))
        erased = ((cv2.subtract(fills, relief.tones) >= grain) > thick).view(np.uint8)
        for plane, share in zip(planes, marks.tint.tolist(), strict=True):
            cv2.copyTo(cv2.convertScaleAbs(fills, alpha=share), erased, plane)
        return ~planes if self.light else planes, states + erased * np.uint8(ERASED)

    def predictor(self) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
        """For the frame last erased: whether points (n, 2) in cells lie on a mark, hidden or not; its colour."""
        relief, copies, marks = self._relief, self._copies[:, :, : 2 * VOTERS], self._marks

        def on_marks(points: np.ndarray) -> np.ndarray:
            if len(points) > MOST_POINTS:
                return np.concatenate([on_marks(points[:MOST_POINTS]), on_marks(points[MOST_POINTS:])])
            columns, rows = (points // BLOCK).astype(int).T
            own = copies[rows.clip(0, len(copies) - 1), columns.clip(0, copies.shape[1] - 1)]
            places = (points[:, None] + own).astype(np.float32)
            depths = cv2.remap(relief.depths, places, None, cv2.INTER_LINEAR)
            shown = cv2.remap(relief.covered, places, None, cv2.INTER_NEAREST, None, cv2.BORDER_CONSTANT, 1) == 0
            votes = np.count_nonzero(shown & (depths > EDGE_SHARE * marks.depth), axis=1)
            return np.asarray(votes >= np.maximum(QUORUM * np.count_nonzero(shown, axis=1), 1))

        colour = (marks.level - marks.depth) * marks.tint
        return on_marks, 255 - colour if self.light else colour

    def follow(self, planes: np.ndarray, hidden: np.ndarray) -> None:
        """Keep up with the light, and with a camera that turns or comes nearer."""
        if marks := Marks.of(~planes if self.light else planes, hidden, self._side):
            repeats = Repeats(marks.picture, marks.visible)
            steps = [repeats.fit(step) for step in self.steps]
            if all(map(repeats.holds, steps)):
                self.steps, self._marks = steps, self._marks._replace(level=marks.level)
                self._copies = self._find_copies()

    @np.errstate(over="ignore", invalid="ignore")  # far outside the view, a step means nothing
    def _find_copies(self) -> np.ndarray:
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
        return np.rint(shifts).astype(np.int16).reshape(*self._blocks.shape, -1, 2)


def grey(planes: np.ndarray) -> np.ndarray:
    if len(planes) == 1:
        return planes[0].copy()
    return cv2.addWeighted(cv2.addWeighted(planes[0], 0.5, planes[2], 0.5, 0), 2 / 3, planes[1], 1 / 3, 0)


def _line(half: complex) -> np.ndarray:
    """A structuring element that reaches this far each way."""
    reach = round(abs(half))
    points = np.linspace(-1, 1, 2 * reach + 1) * half
    element = np.zeros((2 * reach + 1, 2 * reach + 1), np.uint8)
    element[reach + np.rint(points.imag).astype(int), reach + np.rint(points.real).astype(int)] = 1
    return element
