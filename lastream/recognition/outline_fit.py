"""From a cell of the accumulator to a fraction of a pixel: an outline is pulled onto the edges along its normals."""

from typing import NamedTuple

import numpy as np

from lastream.imaging.r_table import Edges, Gradient
from lastream.imaging.window import sample

_REACH_PX = 6
_STEPS = np.arange(-_REACH_PX, _REACH_PX + 1, dtype=np.float32)
_SHIFTS = (np.arange(-7, 8) + 1j * np.arange(-7, 8)[:, None]).astype(np.complex64).ravel()
_NEARER = 1 / (1 + (_STEPS[1:-1] / 4) ** 2)  # of two edges on a normal, the nearer is preferred
_ALIGNED = 0.85  # the cosine between a gradient and the normal


class Pose(NamedTuple):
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


def refine(gradient: Gradient, outline: Edges, pose: Pose, cutoffs_px: tuple[float, ...]) -> Pose:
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
    return Pose(pose.place + complex(step[0], step[1]), pose.turn * np.exp(1j * step[2] / radius))


def best_shift(gradient: Gradient, outline: Edges, pose: Pose) -> Pose:
    """Tries every shift nearby. With one end hidden, an outline can slide and stick at the edge of a cover."""
    places, normals = (each.astype(np.complex64) for each in pose.of(outline))
    vectors = vectors_at(gradient, _SHIFTS[:, None] + places) * normals.conj()
    agreement = vectors.real - np.abs(vectors.imag)
    full = max(float(np.sort(agreement[len(_SHIFTS) // 2])[len(places) * 3 // 4]), gradient.floor)
    return Pose(pose.place + complex(_SHIFTS[np.clip(agreement, 0, full).sum(axis=1).argmax()]), pose.turn)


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

    def scores(self, gradient: Gradient, pose: Pose) -> np.ndarray:
        """For each turn on from the pose, about how many of the points lie on edges."""
        turn = np.complex64(pose.turn)
        vectors = vectors_at(gradient, self._arms * turn + np.complex64(pose.place + pose.turn * self._pivot))
        vectors *= self._normals * turn.conj()
        agreement = vectors.real - np.abs(vectors.imag)
        full = max(float(np.sort(agreement[0])[agreement.shape[1] * 2 // 3]) * 0.8, gradient.floor)
        return np.clip(agreement, 0, full).sum(axis=1) / full

    def turned(self, pose: Pose, index: int) -> Pose:
        turn = pose.turn * self.turns[index]
        return Pose(pose.place + (pose.turn - turn) * self._pivot, turn)

    def lead(self, scores: np.ndarray, symmetry: int) -> float:
        """By how much the best turn beats any that is clearly another."""
        apart = np.abs(np.angle((self.turns / self.turns[scores.argmax()]) ** symmetry)) / symmetry
        return float(scores.max() - scores[apart >= min(0.35, 0.7 * np.pi / symmetry)].max(initial=0))
