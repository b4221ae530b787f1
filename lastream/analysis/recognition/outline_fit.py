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
_MIN_OVER_MEDIAN = 4.0  # an edge's gradient is at least this many times the crop's median
_MIN_OF_STRONGEST = 0.12  # and at least this share of its strongest
_REACH_PX = 6  # how far along a normal an edge is sought
_OFFSETS_PX = np.arange(-_REACH_PX, _REACH_PX + 1, dtype=np.float32)
_SHIFTS_PX = (np.arange(-7, 8) + 1j * np.arange(-7, 8)[:, None]).astype(np.complex64).ravel()
_NEARNESS_WEIGHTS = 1 / (1 + (_OFFSETS_PX[1:-1] / 4) ** 2)  # of two edges on a normal, the nearer is preferred
_MIN_ALIGNMENT = 0.85  # the least cosine between a gradient and the normal


class Edges(NamedTuple):
    """Edge points of an image, or of a taught outline."""

    positions: np.ndarray
    normals: np.ndarray  # of length 1, towards the brighter side

    def thinned(self, max_count: int) -> "Edges":
        """At most `max_count` of the points, evenly chosen."""
        kept = np.linspace(0, len(self.positions) - 1, min(max_count, len(self.positions))).astype(int)
        return Edges(self.positions[kept], self.normals[kept])

    def balanced(self, max_count: int) -> "Edges":
        """At most about `max_count` points, with common directions thinned so that they do not outvote the rest."""
        if len(self.positions) <= max_count:
            return self
        bins = np.rint(np.angle(self.normals) * (_DIRECTIONS / 2 / np.pi)).astype(int) % _DIRECTIONS
        counts = np.bincount(bins)
        # Find the cap on the points of one direction that leaves `max_count` in all.
        caps = np.linspace(0, counts.max(), 200)
        cap = np.interp(max_count, np.minimum(counts, caps[:, None]).sum(axis=1), caps)
        order = np.argsort(bins, kind="stable")
        along = np.cumsum(np.minimum(cap / counts[bins[order]], 1))
        kept = order[np.diff(np.floor(along + 1e-6), prepend=0) > 0]
        return Edges(self.positions[kept], self.normals[kept])


class Gradient(NamedTuple):
    smooth: np.ndarray  # the levels that it was taken from
    vectors: np.ndarray  # (height, width, 2), in levels per pixel
    min_strength: float  # a weaker gradient is taken for texture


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
    dx = cv2.Scharr(smooth, cv2.CV_32F, 1, 0, scale=1 / 32)
    dy = cv2.Scharr(smooth, cv2.CV_32F, 0, 1, scale=1 / 32)
    strength = np.sort(cv2.magnitude(dx, dy)[::2, ::2], axis=None)
    median = float(strength[len(strength) // 2])
    strongest = float(strength[-1])
    min_strength = max(min(_MIN_OVER_MEDIAN * median, strongest / 3), _MIN_OF_STRONGEST * strongest, 1e-3)
    return Gradient(smooth, cv2.merge([dx, dy]), min_strength)


def edges_of(gradient: Gradient, min_steepness: float) -> Edges:
    """Canny's edges that are steep enough. Steepness is the gradient over the level, so gain does not change it."""
    dx, dy = cv2.split((gradient.vectors * (100 / gradient.min_strength)).astype(np.int16))
    mask = cv2.Canny(dx, dy, 100, 130, L2gradient=True) > 0
    vectors = gradient.vectors.view(np.complex64)[..., 0][mask]
    kept = np.abs(vectors) >= min_steepness * gradient.smooth[mask]
    return Edges(positions_of(mask)[kept], (vectors / np.abs(vectors))[kept])


def accumulate(table: Edges, edges: Edges, shape: tuple[int, ...], cell_px: float) -> np.ndarray:
    """The accumulator: votes by (row, column, turn). `table` is the R-table, with points measured from the centre.

    The textbook tries each turn, and looks up the entries at the edge's direction minus that turn. An edge and an entry
    agree at exactly one turn, so it is the same to go through the pairs, with no loop.
    """
    rows, columns = int(shape[0] / cell_px) + 1, int(shape[1] / cell_px) + 1
    arms = (-table.positions / table.normals / cell_px).astype(np.complex64)  # (r, beta), with beta from the normal
    edge_cells = (edges.positions / cell_px).astype(np.complex64)
    centres = edge_cells[:, None] + edges.normals.astype(np.complex64)[:, None] * arms
    seen, taught = ((np.angle(each.normals) * (TURNS / 2 / np.pi)).astype(np.float32) for each in (edges, table))
    turn = (seen[:, None] - taught + (TURNS + 0.5)).astype(np.int32) % TURNS
    inside = (centres.real >= 0) & (centres.real < columns) & (centres.imag >= 0) & (centres.imag < rows)
    cells = (centres.imag.astype(np.int32) * columns + centres.real.astype(np.int32)) * TURNS + turn
    return np.bincount(cells[inside], minlength=rows * columns * TURNS).reshape(rows, columns, TURNS)


def peaks(votes: np.ndarray, cell_px: float, max_count: int) -> list[Peak]:
    """The accumulator's peaks, highest first. Cells are pooled two by two, so that none is split."""
    pooled = cv2.boxFilter(votes.astype(np.float32), -1, (2, 2), normalize=False, borderType=cv2.BORDER_CONSTANT)
    pooled = pooled + np.roll(pooled, -1, axis=2)
    turns = pooled.argmax(axis=2)
    best = np.take_along_axis(pooled, turns[..., None], 2)[..., 0]
    rows, columns = np.nonzero((best == cv2.dilate(best, np.ones((3, 3), np.uint8))) & (best > 0))
    order = np.argsort(-best[rows, columns], kind="stable")[:max_count]
    return [
        Peak(complex(x, y) * cell_px, np.exp(2j * np.pi * (turns[y, x] + 0.5) / TURNS), float(best[y, x]))
        for y, x in zip(rows[order], columns[order], strict=True)
    ]


def vectors_at(gradient: Gradient, positions: np.ndarray) -> np.ndarray:
    """The gradient at these positions, as complex numbers."""
    return sample(gradient.vectors, positions).view(np.complex64)[..., 0]


def offsets_to_edges(gradient: Gradient, outline: Edges) -> np.ndarray:
    """How far along each normal an edge of the same direction lies; infinite where there is none."""
    positions, normals = (each.astype(np.complex64)[:, None] for each in outline)
    vectors = vectors_at(gradient, positions + normals * _OFFSETS_PX) * normals.conj()
    slope = vectors.real
    before, here, after = slope[:, :-2], slope[:, 1:-1], slope[:, 2:]
    is_peak = (here >= before) & (here > after)
    is_edge = is_peak & (here > gradient.min_strength) & (here > _MIN_ALIGNMENT * np.abs(vectors[:, 1:-1]))
    best_steps = (is_edge * here * _NEARNESS_WEIGHTS).argmax(axis=1)
    best = np.arange(len(slope)), best_steps
    before, here, after = before[best], here[best], after[best]
    vertex = 0.5 * (after - before) / np.maximum(2 * here - before - after, 1e-9)  # of the parabola through the three
    return np.where(is_edge[best], _OFFSETS_PX[1:-1][best_steps] + vertex, np.inf)


def refine(gradient: Gradient, outline: Edges, pose: OutlinePose, cutoffs_px: tuple[float, ...]) -> OutlinePose:
    """Pull a pose onto the edges, by a Gauss-Newton step with Tukey's weights for each cutoff.

    As the cutoffs shrink, the edges of whatever covers the part stop counting.
    """
    placed = pose.of(outline)
    offsets = np.minimum(offsets_to_edges(gradient, placed), 1e3)
    arms = placed.positions - pose.position
    radius = np.abs(arms).max()
    jacobian = np.array([placed.normals.real, placed.normals.imag, (arms.conj() * placed.normals).imag / radius])
    damping = 0.02 * np.eye(3)  # since a round outline does not fix the turn
    step = np.zeros(3)
    for cutoff in cutoffs_px:
        weighted = jacobian * np.maximum(1 - ((offsets - step @ jacobian) / cutoff) ** 2, 0) ** 2
        step = np.linalg.solve(weighted @ jacobian.T + damping, weighted @ offsets)
    return OutlinePose(pose.position + complex(step[0], step[1]), pose.turn * np.exp(1j * step[2] / radius))


def best_shift(gradient: Gradient, outline: Edges, pose: OutlinePose) -> OutlinePose:
    """The best of all nearby shifts of a pose. With one end hidden, `refine` can stick at the edge of the cover."""
    positions, normals = (each.astype(np.complex64) for each in pose.of(outline))
    vectors = vectors_at(gradient, _SHIFTS_PX[:, None] + positions) * normals.conj()
    agreement = vectors.real - np.abs(vectors.imag)
    ceiling = max(float(quick_quantile(agreement[len(_SHIFTS_PX) // 2], 0.75)), gradient.min_strength)
    scores = np.clip(agreement, 0, ceiling).sum(axis=1)
    return OutlinePose(pose.position + complex(_SHIFTS_PX[scores.argmax()]), pose.turn)


def pivot_of(outline: Edges) -> complex:
    """The point about which a turn changes the outline least: for a washer with a notch, the centre of its circles."""
    across = np.array([outline.normals.imag, -outline.normals.real])
    levers = (outline.positions.conj() * outline.normals).imag
    pivot = np.zeros(2)
    for scale_px in np.geomspace(np.abs(outline.positions).max(), 1, 12):
        weighted = across / (1 + ((levers - pivot @ across) / scale_px) ** 2)
        pivot = np.linalg.solve(weighted @ across.T + 1e-3 * np.eye(2), weighted @ levers)
    return complex(*pivot)


class RotationSweep:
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
        ceiling = max(float(np.sort(agreement[0])[agreement.shape[1] * 2 // 3]) * 0.8, gradient.min_strength)
        return np.clip(agreement, 0, ceiling).sum(axis=1) / ceiling

    def turned(self, pose: OutlinePose, index: int) -> OutlinePose:
        """The pose, turned about the pivot by `turns[index]`."""
        turn = pose.turn * self.turns[index]
        return OutlinePose(pose.position + (pose.turn - turn) * self._pivot, turn)

    def margin(self, scores: np.ndarray, symmetry: int) -> float:
        """By how much the best turn beats those that differ clearly from it, allowing for the symmetry."""
        apart = np.abs(np.angle((self.turns / self.turns[scores.argmax()]) ** symmetry)) / symmetry
        is_distinct = apart >= min(0.35, 0.7 * np.pi / symmetry)
        return float(scores.max() - scores[is_distinct].max(initial=0))
