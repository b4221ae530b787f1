"""Applying and undoing a lens's distortion. Points are complex numbers inside, which halves the NumPy calls."""

import numpy as np

from lastream.gauging.calibration.model import Lens

TABLE_STEPS = 4096
TABLE_REACH = 2.5  # times the distance to the farthest corner


class Distortion:
    """Between pixels as the camera gives them and as a perfect lens would. Arrays are (n, 2)."""

    def __init__(self, lens: Lens, width_px: int, height_px: int) -> None:
        self._lens = lens
        self._centre, self._focal = complex(lens.cx_px, lens.cy_px), lens.fx_px
        self._aspect = lens.fx_px / lens.fy_px
        self._tangential = complex(lens.p2, lens.p1) / self._focal
        corners = np.array([(x, y) for x in (0, width_px - 1) for y in (0, height_px - 1)], float)
        corner_px = np.abs(self._centred(corners)).max()
        ideal = np.linspace(0, TABLE_REACH * corner_px, TABLE_STEPS)
        gains = self._gain(ideal)
        falling = np.flatnonzero(np.diff(ideal * gains) <= 0)
        end = falling[0] + 1 if len(falling) else TABLE_STEPS
        self._radii, self._inverse_gains = (ideal * gains)[:end], 1 / gains[:end]
        self.folds = bool(self._radii[-1] < corner_px)  # the model turns back on itself inside the image

    def apply(self, points: np.ndarray) -> np.ndarray:
        ideal = self._centred(points)
        return self._pixels(ideal * self._gain(np.abs(ideal)) + self._decentring(ideal))

    def undo(self, points: np.ndarray) -> np.ndarray:
        """The radial part comes from a table. The tangential part is so small that one correction is enough."""
        seen = self._centred(points)
        if self._tangential:
            seen -= self._decentring(self._straightened(seen))
        return self._pixels(self._straightened(seen))

    def _straightened(self, seen: np.ndarray) -> np.ndarray:
        return seen * np.interp(np.abs(seen), self._radii, self._inverse_gains)

    def _gain(self, radii_px: np.ndarray) -> np.ndarray:
        squares = (radii_px / self._focal) ** 2
        return 1 + squares * (self._lens.k1 + squares * (self._lens.k2 + squares * self._lens.k3))

    def _decentring(self, ideal: np.ndarray) -> np.ndarray:
        return ideal * (2 * self._tangential * ideal.conj() + self._tangential.conjugate() * ideal)

    def _centred(self, points: np.ndarray) -> np.ndarray:
        centred = np.ascontiguousarray(points, np.float64).view(np.complex128)[:, 0] - self._centre
        centred.imag *= self._aspect
        return centred

    def _pixels(self, centred: np.ndarray) -> np.ndarray:
        centred.imag /= self._aspect
        centred += self._centre
        return centred.view(np.float64).reshape(-1, 2)
