"""The generalised Hough transform with rotation (Ballard, 1981). Places and directions are complex numbers.

OpenCV's classes do not serve. GeneralizedHoughBallard has no rotation. GeneralizedHoughGuil votes with pairs of edge
points: it takes 30 to 60 ms for one 80 px part, and gives whole pixels with no way to tell which edges matched.
"""

from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.window import places_of

TURNS = 36  # cells of the accumulator in a full turn
_DIRECTIONS = 16
_ABOVE_GRAIN = 4.0  # an edge's gradient, in medians of the window's
_OF_STRONGEST = 0.12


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
