"""Learns what lies against most parts in the same place, such as a side wall or a hard shadow, and belongs to them."""

import cv2
import numpy as np

from lastream.kernels.jit import int64, kernel
from lastream.scene.segmentation.grid import square
from lastream.scene.segmentation.polygons import fill_polygon

SURROUND_SIDE = 41  # of the map round a part, in its own cells
CELLS_TO_A_RADIUS = 5
PARTS_KEPT = 12  # the latest, whose maps vote
MIN_PARTS = 3
_PLACES = (np.arange(SURROUND_SIDE) - SURROUND_SIDE // 2) / CELLS_TO_A_RADIUS  # of the map's rows and columns, in radii
_POSITIONS = _PLACES + 1j * _PLACES[:, None]


class Surround:
    """A map of what surrounds a part. `taught` is a `mask` from an earlier run, and parts are circles in cells."""

    def __init__(self, taught: np.ndarray | None = None) -> None:
        self._taught = np.zeros((SURROUND_SIDE, SURROUND_SIDE), np.uint8) if taught is None else taught
        self._maps: dict[int, np.ndarray] = {}  # for each of the latest parts: where something has lain against it
        self._set_mask(self._taught)

    def learn(self, key: int, part: np.ndarray, unexplained: np.ndarray) -> None:
        """Add one view of the part with this track key. `unexplained` masks what is neither background nor a part."""
        x, y, radius, real, imaginary = part.tolist()
        scale = radius / CELLS_TO_A_RADIUS
        matrix = np.array([[scale, 0, x - scale * (SURROUND_SIDE // 2)], [0, scale, y - scale * (SURROUND_SIDE // 2)]])
        seen = cv2.warpAffine(
            unexplained, matrix, (SURROUND_SIDE, SURROUND_SIDE), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        )
        own = self._maps.setdefault(key, np.zeros((SURROUND_SIDE, SURROUND_SIDE), bool))
        if cv2.countNonZero(seen):
            own |= _against_part(seen, complex(real, imaginary) / radius, 2 / radius)
        if len(self._maps) > PARTS_KEPT:
            del self._maps[next(iter(self._maps))]
        if len(self._maps) >= MIN_PARTS and (self.mask.any() or own.any()):
            is_usual = 2 * sum(self._maps.values(), np.zeros((SURROUND_SIDE, SURROUND_SIDE), int)) > len(self._maps)
            self._set_mask(cv2.max(cv2.dilate(is_usual.view(np.uint8), square(3)), self._taught))

    def paint(self, mask: np.ndarray, parts: np.ndarray, level: int) -> None:
        """Set the surround of each part to `level`."""
        if not (self._outlines and len(parts)):
            return
        max_radius = max(parts[:, 2].tolist())
        for outline, (width, height) in zip(self._outlines, self._outline_sizes, strict=True):
            within = np.zeros((int(max_radius * height) + 3, int(max_radius * width) + 3), np.uint8)
            _paint_round_parts(mask, outline, parts, level, np.empty(outline.shape, np.int32), within)

    def _set_mask(self, mask: np.ndarray) -> None:
        self.mask = mask
        contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        self._outlines = [_PLACES[np.asarray(contour, int).reshape(-1, 2)] for contour in contours]
        self._outline_sizes = [np.ptp(outline, axis=0).tolist() for outline in self._outlines]  # in radii


@kernel
def _paint_round_parts(
    mask: np.ndarray, outline: np.ndarray, parts: np.ndarray, level: int, corners: np.ndarray, within: np.ndarray
) -> None:
    """Fill an outline, which is in radii, round each part. It may reach beyond the mask.

    `corners` is scratch space, and `within` is zeros with room for the largest.
    """
    for n in range(len(parts)):
        for k in range(len(outline)):
            for axis in range(2):
                corners[k, axis] = round(parts[n, axis] + parts[n, 2] * outline[k, axis])
        left, top = corners[0, 0], corners[0, 1]
        for k in range(len(corners)):
            left, top = min(left, corners[k, 0]), min(top, corners[k, 1])
        fill_polygon(corners, int64(left), int64(top), within)
        for row in range(within.shape[0]):
            for column in range(within.shape[1]):
                if within[row, column] and 0 <= top + row < mask.shape[0] and 0 <= left + column < mask.shape[1]:
                    mask[top + row, left + column] = level
                within[row, column] = 0


def _against_part(seen: np.ndarray, oval: complex, margin: float) -> np.ndarray:
    """Return the pieces of a map that touch the part in its middle. `oval` and `margin` are shares of its radius."""
    radii = np.abs(_POSITIONS - oval * _POSITIONS.conj()) / (1 - abs(oval) ** 2)
    count, numbered = cv2.connectedComponents(seen)
    labels = np.asarray(numbered, np.intp)
    touches = np.zeros(count, bool)
    touches[labels[radii < 1 + margin + 2 / CELLS_TO_A_RADIUS]] = True
    touches[0] = False
    return np.asarray(touches[labels])
