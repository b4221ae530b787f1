"""Locates an outline by the generalised Hough transform (Ballard, 1981), then to a fraction of a pixel."""

from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.crop import places_of, sample

TURNS = 36  # cells of the accumulator in a full turn
_DIRECTIONS = 16
_ABOVE_GRAIN = 4.0  # an edge's gradient, in medians of the window's
_OF_STRONGEST = 0.12


_REACH_PX = 6
_STEPS = np.arange(-_REACH_PX, _REACH_PX + 1, dtype=np.float32)
_SHIFTS = (np.arange(-7, 8) + 1j * np.arange(-7, 8)[:, None]).astype(np.complex64).ravel()
_NEARER = 1 / (1 + (_STEPS[1:-1] / 4) ** 2)  # of two edges on a normal, the nearer is preferred
_ALIGNED = 0.85  # the cosine between a gradient and the normal


# MERGED The generalised Hough transform with rotation (Ballard, 1981). Places and directions are complex numbers.
# MERGED OpenCV's classes do not serve. GeneralizedHoughBallard has no rotation. GeneralizedHoughGuil votes with
# MERGED pairs of edge
# MERGED points: it takes 30 to 60 ms for one 80 px part, and gives whole pixels with no way to tell which edges
# MERGED matched.
class Edges(NamedTuple):
    places: np.ndarray
    normals: np.ndarray  # of length 1, towards the brighter side

    def thinned(self, most: int) -> "Edges":
        kept = np.linspace(0, len(self.places) - 1, min(most, len(self.places))).astype(int)
        return Edges(self.places[kept], self.normals[kept])

    def balanced(self, most: int) -> "Edges":
        """Thinned where a direction is common. Else a bolt's long sides, or stripes, would outvote all the rest."""
        if len(self.places) <= most:
            return self
        directions = np.rint(np.angle(self.normals) * (_DIRECTIONS / 2 / np.pi)).astype(int) % _DIRECTIONS
        counts = np.bincount(directions)
        caps = np.linspace(0, counts.max(), 200)
        cap = np.interp(most, np.minimum(counts, caps[:, None]).sum(axis=1), caps)
        order = np.argsort(directions, kind="stable")
        along = np.cumsum(np.minimum(cap / counts[directions[order]], 1))
        kept = order[np.diff(np.floor(along + 1e-6), prepend=0) > 0]
        return Edges(self.places[kept], self.normals[kept])


class Gradient(NamedTuple):
    smooth: np.ndarray  # the levels that it was taken from
    vectors: np.ndarray  # (height, width, 2), in levels a pixel
    floor: float  # anything weaker is grain


class Peak(NamedTuple):
    place: complex
    turn: complex  # of length 1
    votes: float


def gradient_of(grey: np.ndarray) -> Gradient:
    smooth = cv2.GaussianBlur(grey, (5, 5), 0.9)
    dx, dy = (cv2.Scharr(smooth, cv2.CV_32F, *order, scale=1 / 32) for order in ((1, 0), (0, 1)))
    strength = np.sort(cv2.magnitude(dx, dy)[::2, ::2], axis=None)
    grain, strongest = float(strength[len(strength) // 2]), float(strength[-1])
    floor = max(min(_ABOVE_GRAIN * grain, strongest / 3), _OF_STRONGEST * strongest, 1e-3)
    return Gradient(smooth, cv2.merge([dx, dy]), floor)


def edges_of(gradient: Gradient, least_steepness: float) -> Edges:
    """Steepness is the gradient over the level, which no gain changes."""
    dx, dy = cv2.split((gradient.vectors * (100 / gradient.floor)).astype(np.int16))
    mask = cv2.Canny(dx, dy, 100, 130, L2gradient=True) > 0
    vectors = gradient.vectors.view(np.complex64)[..., 0][mask]
    kept = np.abs(vectors) >= least_steepness * gradient.smooth[mask]
    return Edges(places_of(mask)[kept], (vectors / np.abs(vectors))[kept])


def accumulate(table: Edges, edges: Edges, shape: tuple[int, ...], cell_px: float) -> np.ndarray:
    """Votes by (row, column, turn). The table holds the outline's points, measured from its reference point.

    The textbook tries each turn, and looks up the entries at the edge's direction minus that turn. An edge and an entry
    agree at exactly one turn, so it is the same to go through the pairs, with no loop.
    """
    rows, columns = int(shape[0] / cell_px) + 1, int(shape[1] / cell_px) + 1
    arms = (-table.places / table.normals / cell_px).astype(np.complex64)  # (r, beta), with beta from the normal
    at = (edges.places / cell_px).astype(np.complex64)[:, None] + edges.normals.astype(np.complex64)[:, None] * arms
    seen, taught = ((np.angle(each.normals) * (TURNS / 2 / np.pi)).astype(np.float32) for each in (edges, table))
    turn = (seen[:, None] - taught + (TURNS + 0.5)).astype(np.int32) % TURNS
    inside = (at.real >= 0) & (at.real < columns) & (at.imag >= 0) & (at.imag < rows)
    cells = (at.imag.astype(np.int32) * columns + at.real.astype(np.int32)) * TURNS + turn
    return np.bincount(cells[inside], minlength=rows * columns * TURNS).reshape(rows, columns, TURNS)


def peaks(votes: np.ndarray, cell_px: float, most: int) -> list[Peak]:
    """The highest first. Cells are pooled two by two, lest a peak on a boundary be split."""
    pooled = cv2.boxFilter(votes.astype(np.float32), -1, (2, 2), normalize=False, borderType=cv2.BORDER_CONSTANT)
    pooled = pooled + np.roll(pooled, -1, axis=2)
    turns = pooled.argmax(axis=2)
    best = np.take_along_axis(pooled, turns[..., None], 2)[..., 0]
    rows, columns = np.nonzero((best == cv2.dilate(best, np.ones((3, 3), np.uint8))) & (best > 0))
    order = np.argsort(-best[rows, columns], kind="stable")[:most]
    return [
        Peak(complex(x, y) * cell_px, np.exp(2j * np.pi * (turns[y, x] + 0.5) / TURNS), float(best[y, x]))
        for y, x in zip(rows[order], columns[order], strict=True)
    ]


# MERGED From a cell of the accumulator to a fraction of a pixel: an outline is pulled onto the edges along its normals.
class OutlinePose(NamedTuple):
    place: complex
    turn: complex  # of length 1

    def of(self, outline: Edges) -> Edges:
        return Edges(self.place + self.turn * outline.places, self.turn * outline.normals)


def vectors_at(gradient: Gradient, places: np.ndarray) -> np.ndarray:
    return sample(gradient.vectors, places).view(np.complex64)[..., 0]


def offsets_to_edges(gradient: Gradient, outline: Edges) -> np.ndarray:
    """How far along each normal an edge of the same direction lies; infinite where there is none."""
    places, normals = (each.astype(np.complex64)[:, None] for each in outline)
    vectors = vectors_at(gradient, places + normals * _STEPS) * normals.conj()
    slope = vectors.real
    before, here, after = slope[:, :-2], slope[:, 1:-1], slope[:, 2:]
    is_edge = (here >= before) & (here > after) & (here > gradient.floor) & (here > _ALIGNED * np.abs(vectors[:, 1:-1]))
    at = np.arange(len(slope)), (is_edge * here * _NEARER).argmax(axis=1)
    before, here, after = before[at], here[at], after[at]
    vertex = 0.5 * (after - before) / np.maximum(2 * here - before - after, 1e-9)
    return np.where(is_edge[at], _STEPS[1:-1][at[1]] + vertex, np.inf)


def refine(gradient: Gradient, outline: Edges, pose: OutlinePose, cutoffs_px: tuple[float, ...]) -> OutlinePose:
    """Gauss-Newton with Tukey's weights, once for each cutoff. As they shrink, an occluder's edges lose their say."""
    placed = pose.of(outline)
    offsets = np.minimum(offsets_to_edges(gradient, placed), 1e3)
    arms = placed.places - pose.place
    radius = np.abs(arms).max()
    slopes = np.array([placed.normals.real, placed.normals.imag, (arms.conj() * placed.normals).imag / radius])
    step, damping = np.zeros(3), 0.02 * np.eye(3)  # a round outline leaves the turn open
    for cutoff in cutoffs_px:
        weighted = slopes * np.maximum(1 - ((offsets - step @ slopes) / cutoff) ** 2, 0) ** 2
        step = np.linalg.solve(weighted @ slopes.T + damping, weighted @ offsets)
    return OutlinePose(pose.place + complex(step[0], step[1]), pose.turn * np.exp(1j * step[2] / radius))


def best_shift(gradient: Gradient, outline: Edges, pose: OutlinePose) -> OutlinePose:
    """Tries every shift nearby. With one end hidden, an outline can slide and stick at the edge of a cover."""
    places, normals = (each.astype(np.complex64) for each in pose.of(outline))
    vectors = vectors_at(gradient, _SHIFTS[:, None] + places) * normals.conj()
    agreement = vectors.real - np.abs(vectors.imag)
    full = max(float(np.sort(agreement[len(_SHIFTS) // 2])[len(places) * 3 // 4]), gradient.floor)
    return OutlinePose(pose.place + complex(_SHIFTS[np.clip(agreement, 0, full).sum(axis=1).argmax()]), pose.turn)


def pivot_of(outline: Edges) -> complex:
    """The point about which a turn shows least: for a washer with a notch, the centre of its circles."""
    across = np.array([outline.normals.imag, -outline.normals.real])
    levers = (outline.places.conj() * outline.normals).imag
    pivot = np.zeros(2)
    for scale_px in np.geomspace(np.abs(outline.places).max(), 1, 12):
        weighted = across / (1 + ((levers - pivot @ across) / scale_px) ** 2)
        pivot = np.linalg.solve(weighted @ across.T + 1e-3 * np.eye(2), weighted @ levers)
    return complex(*pivot)


class Sweep:
    """Tries every turn about the pivot. A keyway has too few votes to stand out from those of the rims."""

    def __init__(self, outline: Edges, radius_px: float) -> None:
        self.turns = np.exp(2j * np.pi * np.linspace(0, 1, 12 * int(radius_px / 4 + 1), endpoint=False))
        self._pivot = pivot_of(outline)
        self._arms = np.outer(self.turns, outline.places - self._pivot).astype(np.complex64)
        self._normals = np.outer(self.turns, outline.normals).conj().astype(np.complex64)

    def scores(self, gradient: Gradient, pose: OutlinePose) -> np.ndarray:
        """For each turn on from the pose, about how many of the points lie on edges."""
        turn = np.complex64(pose.turn)
        vectors = vectors_at(gradient, self._arms * turn + np.complex64(pose.place + pose.turn * self._pivot))
        vectors *= self._normals * turn.conj()
        agreement = vectors.real - np.abs(vectors.imag)
        full = max(float(np.sort(agreement[0])[agreement.shape[1] * 2 // 3]) * 0.8, gradient.floor)
        return np.clip(agreement, 0, full).sum(axis=1) / full

    def turned(self, pose: OutlinePose, index: int) -> OutlinePose:
        turn = pose.turn * self.turns[index]
        return OutlinePose(pose.place + (pose.turn - turn) * self._pivot, turn)

    def lead(self, scores: np.ndarray, symmetry: int) -> float:
        """By how much the best turn beats any that is clearly another."""
        apart = np.abs(np.angle((self.turns / self.turns[scores.argmax()]) ** symmetry)) / symmetry
        return float(scores.max() - scores[apart >= min(0.35, 0.7 * np.pi / symmetry)].max(initial=0))
