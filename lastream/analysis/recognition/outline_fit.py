"""Locates an outline by the generalised Hough transform (Ballard, 1981), then refines its pose.

The transform votes for a position and a rotation. The refinement pulls the outline onto the edges along its normals,
to a fraction of a pixel. Positions, directions and rotations are complex numbers; a rotation is called a turn.

OpenCV's classes are not used. GeneralizedHoughBallard has no rotation. GeneralizedHoughGuil votes with pairs of edge
points: it takes 30 to 60 ms for one 80 px part, gives whole pixels, and does not tell which edges matched.
"""

from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.sampling import directions, positions_of, quick_quantile, sample

TURNS = 36  # cells of the accumulator in a full turn
_DIRECTIONS = 16  # bins of direction among which edges are balanced
_ABOVE_GRAIN = 4.0  # an edge's gradient is at least this many times the crop's median
_OF_STRONGEST = 0.12  # and at least this share of its strongest
_REACH_PX = 6  # how far along a normal an edge is sought
_STEPS = np.arange(-_REACH_PX, _REACH_PX + 1, dtype=np.float32)
_SHIFTS = (np.arange(-7, 8) + 1j * np.arange(-7, 8)[:, None]).astype(np.complex64).ravel()
_NEARER = 1 / (1 + (_STEPS[1:-1] / 4) ** 2)  # of two edges on a normal, the nearer is preferred
_ALIGNED = 0.85  # the least cosine between a gradient and the normal


class Edges(NamedTuple):
    """Edge points of an image, or of a taught outline."""

    positions: np.ndarray
    normals: np.ndarray  # of length 1, towards the brighter side

    def thinned(self, most: int) -> "Edges":
        kept = np.linspace(0, len(self.positions) - 1, min(most, len(self.positions))).astype(int)
        return Edges(self.positions[kept], self.normals[kept])

    def balanced(self, most: int) -> "Edges":
        """Thinned most in the common directions, so that a bolt's long sides, or stripes, do not outvote the rest."""
        if len(self.positions) <= most:
            return self
        bins = np.rint(np.angle(self.normals) * (_DIRECTIONS / 2 / np.pi)).astype(int) % _DIRECTIONS
        counts = np.bincount(bins)
        caps = np.linspace(0, counts.max(), 200)
        cap = np.interp(most, np.minimum(counts, caps[:, None]).sum(axis=1), caps)
        order = np.argsort(bins, kind="stable")
        along = np.cumsum(np.minimum(cap / counts[bins[order]], 1))
        kept = order[np.diff(np.floor(along + 1e-6), prepend=0) > 0]
        return Edges(self.positions[kept], self.normals[kept])


class Gradient(NamedTuple):
    smooth: np.ndarray  # the levels that it was taken from
    vectors: np.ndarray  # (height, width, 2), in levels a pixel
    floor: float  # anything weaker is grain


class Peak(NamedTuple):
    position: complex
    turn: complex  # of length 1
    votes: float


class OutlinePose(NamedTuple):
    position: complex
    turn: complex  # of length 1

    def of(self, outline: Edges) -> Edges:
        """The outline, moved into this pose."""
        return Edges(self.position + self.turn * outline.positions, self.turn * outline.normals)


def gradient_of(grey: np.ndarray) -> Gradient:
    smooth = cv2.GaussianBlur(grey, (5, 5), 0.9)
    dx, dy = (cv2.Scharr(smooth, cv2.CV_32F, *order, scale=1 / 32) for order in ((1, 0), (0, 1)))
    strength = np.sort(cv2.magnitude(dx, dy)[::2, ::2], axis=None)
    grain, strongest = float(strength[len(strength) // 2]), float(strength[-1])
    floor = max(min(_ABOVE_GRAIN * grain, strongest / 3), _OF_STRONGEST * strongest, 1e-3)
    return Gradient(smooth, cv2.merge([dx, dy]), floor)


def edges_of(gradient: Gradient, least_steepness: float) -> Edges:
    """Canny's edges that are steep enough. Steepness is the gradient over the level, so gain does not change it."""
    dx, dy = cv2.split((gradient.vectors * (100 / gradient.floor)).astype(np.int16))
    mask = cv2.Canny(dx, dy, 100, 130, L2gradient=True) > 0
    vectors = gradient.vectors.view(np.complex64)[..., 0][mask]
    kept = np.abs(vectors) >= least_steepness * gradient.smooth[mask]
    return Edges(positions_of(mask)[kept], (vectors / np.abs(vectors))[kept])


def accumulate(table: Edges, edges: Edges, shape: tuple[int, ...], cell_px: float) -> np.ndarray:
    """Votes by (row, column, turn). The table holds the outline's points, measured from its reference point.

    The textbook tries each turn, and looks up the entries at the edge's direction minus that turn. An edge and an entry
    agree at exactly one turn, so it is the same to go through the pairs, with no loop.
    """
    rows, columns = int(shape[0] / cell_px) + 1, int(shape[1] / cell_px) + 1
    arms = (-table.positions / table.normals / cell_px).astype(np.complex64)  # (r, beta), with beta from the normal
    at = (edges.positions / cell_px).astype(np.complex64)[:, None] + edges.normals.astype(np.complex64)[:, None] * arms
    seen, taught = ((np.angle(each.normals) * (TURNS / 2 / np.pi)).astype(np.float32) for each in (edges, table))
    turn = (seen[:, None] - taught + (TURNS + 0.5)).astype(np.int32) % TURNS
    inside = (at.real >= 0) & (at.real < columns) & (at.imag >= 0) & (at.imag < rows)
    cells = (at.imag.astype(np.int32) * columns + at.real.astype(np.int32)) * TURNS + turn
    return np.bincount(cells[inside], minlength=rows * columns * TURNS).reshape(rows, columns, TURNS)


def peaks(votes: np.ndarray, cell_px: float, most: int) -> list[Peak]:
    """The highest first. Cells are pooled two by two, so that a peak on a boundary is not split."""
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


def vectors_at(gradient: Gradient, positions: np.ndarray) -> np.ndarray:
    return sample(gradient.vectors, positions).view(np.complex64)[..., 0]


def offsets_to_edges(gradient: Gradient, outline: Edges) -> np.ndarray:
    """How far along each normal an edge of the same direction lies; infinite where there is none."""
    positions, normals = (each.astype(np.complex64)[:, None] for each in outline)
    vectors = vectors_at(gradient, positions + normals * _STEPS) * normals.conj()
    slope = vectors.real
    before, here, after = slope[:, :-2], slope[:, 1:-1], slope[:, 2:]
    is_edge = (here >= before) & (here > after) & (here > gradient.floor) & (here > _ALIGNED * np.abs(vectors[:, 1:-1]))
    at = np.arange(len(slope)), (is_edge * here * _NEARER).argmax(axis=1)
    before, here, after = before[at], here[at], after[at]
    vertex = 0.5 * (after - before) / np.maximum(2 * here - before - after, 1e-9)
    return np.where(is_edge[at], _STEPS[1:-1][at[1]] + vertex, np.inf)


def refine(gradient: Gradient, outline: Edges, pose: OutlinePose, cutoffs_px: tuple[float, ...]) -> OutlinePose:
    """Gauss-Newton with Tukey's weights, once for each cutoff. As they shrink, a cover's edges stop counting."""
    placed = pose.of(outline)
    offsets = np.minimum(offsets_to_edges(gradient, placed), 1e3)
    arms = placed.positions - pose.position
    radius = np.abs(arms).max()
    slopes = np.array([placed.normals.real, placed.normals.imag, (arms.conj() * placed.normals).imag / radius])
    step, damping = np.zeros(3), 0.02 * np.eye(3)  # damped, since a round outline does not fix the turn
    for cutoff in cutoffs_px:
        weighted = slopes * np.maximum(1 - ((offsets - step @ slopes) / cutoff) ** 2, 0) ** 2
        step = np.linalg.solve(weighted @ slopes.T + damping, weighted @ offsets)
    return OutlinePose(pose.position + complex(step[0], step[1]), pose.turn * np.exp(1j * step[2] / radius))


def best_shift(gradient: Gradient, outline: Edges, pose: OutlinePose) -> OutlinePose:
    """Tries every shift nearby. With one end hidden, an outline can slide and stick at the edge of a cover."""
    positions, normals = (each.astype(np.complex64) for each in pose.of(outline))
    vectors = vectors_at(gradient, _SHIFTS[:, None] + positions) * normals.conj()
    agreement = vectors.real - np.abs(vectors.imag)
    full = max(float(quick_quantile(agreement[len(_SHIFTS) // 2], 0.75)), gradient.floor)
    return OutlinePose(pose.position + complex(_SHIFTS[np.clip(agreement, 0, full).sum(axis=1).argmax()]), pose.turn)


def pivot_of(outline: Edges) -> complex:
    """The point about which a turn changes the outline least: for a washer with a notch, the centre of its circles."""
    across = np.array([outline.normals.imag, -outline.normals.real])
    levers = (outline.positions.conj() * outline.normals).imag
    pivot = np.zeros(2)
    for scale_px in np.geomspace(np.abs(outline.positions).max(), 1, 12):
        weighted = across / (1 + ((levers - pivot @ across) / scale_px) ** 2)
        pivot = np.linalg.solve(weighted @ across.T + 1e-3 * np.eye(2), weighted @ levers)
    return complex(*pivot)


class Sweep:
    """Tries every turn about the pivot, since a small feature such as a keyway has too few votes to fix the turn."""

    def __init__(self, outline: Edges, radius_px: float) -> None:
        self.turns = directions(12 * int(radius_px / 4 + 1))
        self._pivot = pivot_of(outline)
        self._arms = np.outer(self.turns, outline.positions - self._pivot).astype(np.complex64)
        self._normals = np.outer(self.turns, outline.normals).conj().astype(np.complex64)

    def scores(self, gradient: Gradient, pose: OutlinePose) -> np.ndarray:
        """For each further turn from the pose, roughly how many of the points lie on edges."""
        turn = np.complex64(pose.turn)
        vectors = vectors_at(gradient, self._arms * turn + np.complex64(pose.position + pose.turn * self._pivot))
        vectors *= self._normals * turn.conj()
        agreement = vectors.real - np.abs(vectors.imag)
        full = max(float(np.sort(agreement[0])[agreement.shape[1] * 2 // 3]) * 0.8, gradient.floor)
        return np.clip(agreement, 0, full).sum(axis=1) / full

    def turned(self, pose: OutlinePose, index: int) -> OutlinePose:
        turn = pose.turn * self.turns[index]
        return OutlinePose(pose.position + (pose.turn - turn) * self._pivot, turn)

    def lead(self, scores: np.ndarray, symmetry: int) -> float:
        """By how much the best turn beats those that differ clearly from it, allowing for the symmetry."""
        apart = np.abs(np.angle((self.turns / self.turns[scores.argmax()]) ** symmetry)) / symmetry
        return float(scores.max() - scores[apart >= min(0.35, 0.7 * np.pi / symmetry)].max(initial=0))
