"""What lies against most parts in the same place, such as a side wall, a base or a hard shadow, and belongs to them."""

import cv2
import numpy as np

from lastream.scene.segmentation.grid import square

SIDE, CELLS_TO_A_RADIUS = 41, 5  # of the map round a part
PARTS_KEPT, LEAST_PARTS = 12, 3
_PLACES = (np.arange(SIDE) - SIDE // 2) / CELLS_TO_A_RADIUS


class Surround:
    """`taught` is a `mask` from an earlier run. Parts are rows of x, y, radius and oval, in cells."""

    def __init__(self, taught: np.ndarray | None = None) -> None:
        self._taught = np.zeros((SIDE, SIDE), np.uint8) if taught is None else taught
        self._maps: dict[int, np.ndarray] = {}  # for each of the latest parts: where something has lain against it
        self._set_mask(self._taught)

    def learn(self, key: int, part: np.ndarray, unexplained: np.ndarray) -> None:
        """From one view of a part. `unexplained` masks the cells that are neither background nor any part's."""
        x, y, radius, real, imaginary = part.tolist()
        scale = radius / CELLS_TO_A_RADIUS
        matrix = np.array([[scale, 0, x - scale * (SIDE // 2)], [0, scale, y - scale * (SIDE // 2)]])
        seen = cv2.warpAffine(unexplained, matrix, (SIDE, SIDE), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        own = self._maps.setdefault(key, np.zeros((SIDE, SIDE), bool))
        if cv2.countNonZero(seen):
            own |= _against_part(seen, complex(real, imaginary) / radius, 2 / radius)
        if len(self._maps) > PARTS_KEPT:
            del self._maps[next(iter(self._maps))]
        if len(self._maps) >= LEAST_PARTS and (self.mask.any() or own.any()):
            is_usual = 2 * sum(self._maps.values(), np.zeros((SIDE, SIDE), int)) > len(self._maps)
            self._set_mask(cv2.max(cv2.dilate(is_usual.view(np.uint8), square(3)), self._taught))

    def paint(self, mask: np.ndarray, parts: np.ndarray, level: int) -> None:
        for outline in self._outlines:
            for polygon in np.rint(parts[:, None, :2] + parts[:, None, 2:3] * outline).astype(np.int32):
                cv2.fillPoly(mask, [polygon], level)

    def _set_mask(self, mask: np.ndarray) -> None:
        self.mask = mask
        contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        self._outlines = [_PLACES[np.asarray(contour, int).reshape(-1, 2)] for contour in contours]


def _against_part(seen: np.ndarray, oval: complex, margin: float) -> np.ndarray:
    """The pieces of a map that touch the part in its middle. `oval` and `margin` are shares of its radius."""
    places = _PLACES + 1j * _PLACES[:, None]
    radii = np.abs(places - oval * places.conj()) / (1 - abs(oval) ** 2)
    count, numbered = cv2.connectedComponents(seen)
    labels = np.asarray(numbered, np.intp)
    touches = np.zeros(count, bool)
    touches[labels[radii < 1 + margin + 2 / CELLS_TO_A_RADIUS]] = True
    touches[0] = False
    return np.asarray(touches[labels])
