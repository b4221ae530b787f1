"""Describes each cell of an unwrapped part: its colour, its texture at three scales, and how it departs from the print.

Nothing but the last depends on how the part is turned.
"""

from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.sampling import polar_grid
from lastream.inspection.appearance.unwrap import ANGLES, REACH, RINGS, ROOT, Rings
from lastream.kernels.jit import float32, kernel

CELL = 4  # samples along each side
ROWS, COLUMNS = RINGS // CELL, ANGLES // CELL
# The channels of a cell.
LUMA, RED, BLUE, RIPPLE = range(4)  # the last is the luma less that of the whole ring
TEXTURE, PRINT, SPECKS, CHANNELS = slice(4, 16), slice(16, 18), slice(18, 20), 20
PATTERN_SHAPE = (RINGS // 2, ANGLES // 2)

_SCALES = (0.7, 1.5, 3.0)  # in samples
_SHADING = 3.0  # in the pattern's samples: what is smoother is light, and not print
_WRAP = 16  # samples that are repeated at each end of a ring, for the filters
_KNEE = 0.15  # stronger texture counts by its root, so that a glint does not outweigh all else
_LIGHT_HARMONICS = 3  # the light falls from fixed sides, so these say nothing of how a part is turned
_LIGHT_PLAY = 0.04  # a cell that departs further from smooth light is print
_FINEST_HARMONIC = 24  # finer ones change from one picture of a part to the next
_SPECK_CELLS = np.ones((2, 3), np.uint8)  # a speck counts in so many, or the mean of the worst would hide it
_FINE_ANGLES = 1024
_AREAS = np.arange(1, PATTERN_SHAPE[0] + 1, dtype=np.float32)[:, None]
_FACE_AREAS = (np.arange(ROWS - 3) + 0.5) * 2 / (ROWS - 3) ** 2  # of the rows that are clear of the rim
_EVEN = np.full(COLUMNS, 1 / COLUMNS, np.float32)
_PLACES = polar_grid((np.arange(ROWS) + 0.5) * REACH / ROWS, COLUMNS)
_HARMONICS = np.arange(PATTERN_SHAPE[1] // 2 + 1)


class Look(NamedTuple):
    """Of one part, before it is compared with any other."""

    cells: np.ndarray  # (CHANNELS, ROWS, COLUMNS)
    spectrum: np.ndarray  # of each ring of its pattern, which is its luma less shading and the ring's mean
    tones: np.ndarray  # the mean luma of each row of cells
    colour: np.ndarray  # of the whole face: its luma and two chromas
    learned: np.ndarray | None = None  # (ROWS, COLUMNS, channels): what a network adds

    @classmethod
    def of(cls, rings: Rings, most_slope: float = 0.0) -> "Look":
        """Light that rises evenly across the part is taken out, up to `most_slope` of it over a radius."""
        cells = np.zeros((CHANNELS, ROWS, COLUMNS), np.float32)
        luma, row = np.empty((RINGS, ANGLES + 2 * _WRAP), np.float32), np.empty((4, ANGLES), np.float32)
        _add_tones(rings.colours, ROOT, luma, row, cells)
        if rings.extremes is not None:
            _add_specks(rings.extremes, ROOT, luma, cells[SPECKS])
            cells[SPECKS] = [cv2.dilate(plane, _SPECK_CELLS) for plane in cells[SPECKS]]
        if most_slope:
            _level_light(_PLACES, most_slope / 2, cells)  # in root levels it is half as steep
        blurred = [
            cv2.GaussianBlur(luma, (2 * round(2.5 * s) + 1,) * 2, s, None, s, cv2.BORDER_REPLICATE) for s in _SCALES
        ]
        for n, scale in enumerate(_SCALES):
            _add_texture(blurred[n], scale, row, cells[TEXTURE][4 * n : 4 * n + 4])
        half = cv2.resize(blurred[1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        pattern = half - cv2.GaussianBlur(half, (_WRAP + 1,) * 2, _SHADING, None, _SHADING, cv2.BORDER_REPLICATE)
        spectrum = np.fft.rfft(pattern[:, _WRAP // 2 : -_WRAP // 2])
        spectrum[:, 0] = 0
        means = cells[:RIPPLE] @ _EVEN
        return cls(cells, spectrum, means[LUMA], means[:, : len(_FACE_AREAS)] @ _FACE_AREAS)

    @property
    def fine_pattern(self) -> np.ndarray:
        """A unit vector of its print and grain as it lies, without the waves that fixed lights make."""
        waves = (
            (np.sqrt(_AREAS) * self.spectrum)[:, _LIGHT_HARMONICS + 2 : _FINEST_HARMONIC].ravel().astype(np.complex64)
        )
        return np.asarray(waves.view(np.float32) / (np.linalg.norm(waves) + 1e-9))

    def turn_from(self, usual: np.ndarray) -> np.ndarray:
        """The factors that turn the `usual` spectrum to this part's angle."""
        cross = (_AREAS * self.spectrum * usual.conj()).sum(axis=0)
        cross[:_LIGHT_HARMONICS] = 0
        angle = np.fft.irfft(cross, _FINE_ANGLES).argmax() * 2 * np.pi / _FINE_ANGLES
        return np.asarray(np.exp(-1j * angle * _HARMONICS), np.complex64)

    def features(self, usual: np.ndarray, gain: float) -> np.ndarray:
        """(ROWS, COLUMNS, CHANNELS), against the spectrum of the usual pattern, and with the light times `gain`."""
        cells, expected = gain * self.cells, usual * self.turn_from(usual)
        planes = np.abs(np.fft.irfft(np.concatenate([gain * self.spectrum - expected, expected])), dtype=np.float32)
        cells[PRINT] = cv2.resize(planes, (COLUMNS, 2 * ROWS), interpolation=cv2.INTER_AREA).reshape(2, ROWS, COLUMNS)
        cells[TEXTURE] = np.sqrt(4 * _KNEE * (cells[TEXTURE] + _KNEE))
        filters = cells.transpose(1, 2, 0)
        return np.asarray(filters if self.learned is None else np.dstack([filters, self.learned]))


@kernel
def _add_tones(rings: np.ndarray, root: np.ndarray, luma: np.ndarray, row: np.ndarray, cells: np.ndarray) -> None:
    """Fill `luma`, with its ends wrapped, and the first four channels."""
    share, last = float32(1 / CELL**2), min(rings.shape[2] - 1, 2)
    for i in range(RINGS):
        mean = float32(0)
        for j in range(ANGLES):
            blue, green, red = root[rings[i, j, 0]], root[rings[i, j, last // 2]], root[rings[i, j, last]]
            level = float32(0.114) * blue + float32(0.587) * green + float32(0.299) * red
            luma[i, _WRAP + j] = row[LUMA, j] = level
            row[RED, j], row[BLUE, j] = red - green, blue - (red + green) * float32(0.5)
        for j in range(_WRAP):
            luma[i, j], luma[i, _WRAP + ANGLES + j] = luma[i, ANGLES + j], luma[i, _WRAP + j]
        for channel in range(RIPPLE):
            for j in range(COLUMNS):
                four = row[channel, CELL * j :]
                cells[channel, i // CELL, j] += share * ((four[0] + four[1]) + (four[2] + four[3]))
        if i % CELL == CELL - 1:
            for j in range(COLUMNS):
                mean += cells[LUMA, i // CELL, j] * float32(1 / COLUMNS)
            for j in range(COLUMNS):
                cells[RIPPLE, i // CELL, j] = cells[LUMA, i // CELL, j] - mean


@kernel
def _add_specks(extremes: np.ndarray, root: np.ndarray, luma: np.ndarray, cells: np.ndarray) -> None:
    """How much darker and how much lighter than its samples any pixel of a cell is."""
    for i in range(RINGS):
        darker, lighter = cells[0, i // CELL], cells[1, i // CELL]
        for j in range(ANGLES):
            darker[j // CELL] = max(darker[j // CELL], luma[i, _WRAP + j] - root[extremes[i, j, 0]])
            lighter[j // CELL] = max(lighter[j // CELL], root[extremes[i, j, 1]] - luma[i, _WRAP + j])


@kernel
def _level_light(places: np.ndarray, most_slope: float, cells: np.ndarray) -> None:
    """Fit a plane to each cell's share of its ring's luma, and divide by it. Print and stains have little weight."""
    slope = 0j
    for _ in range(3):
        moment, weights = 0j, 1e-6
        for i in range(ROWS):
            for j in range(COLUMNS):
                place = places[i, j]
                share = cells[RIPPLE, i, j] / (cells[LUMA, i, j] - cells[RIPPLE, i, j])
                error = share - slope.real * place.real - slope.imag * place.imag
                weight = 1 / (1 + (error / _LIGHT_PLAY) ** 2)
                moment += weight * error * place
                weights += weight * (place.real**2 + place.imag**2) / 2
        slope += moment * (1 / weights)
    slope *= min(1.0, most_slope / (abs(slope) + 1e-9))
    for i in range(ROWS):
        for j in range(COLUMNS):
            gain = float32(1 / (1 + slope.real * places[i, j].real + slope.imag * places[i, j].imag))
            cells[RIPPLE, i, j] += (gain - 1) * cells[LUMA, i, j]
            for channel in range(RIPPLE):
                cells[channel, i, j] *= gain


@kernel
def _add_texture(luma: np.ndarray, scale: float, sums: np.ndarray, cells: np.ndarray) -> None:
    """The mean size of the first and second derivatives across and along the rings, in four channels."""
    for top in range(ROWS):
        for channel in range(4):
            for j in range(ANGLES):
                sums[channel, j] = 0
        across, along, across_2, along_2 = sums[0], sums[1], sums[2], sums[3]
        for i in range(CELL * top, CELL * top + CELL):
            inner, outer = luma[max(i - 1, 0), _WRAP:], luma[min(i + 1, RINGS - 1), _WRAP:]
            before, here, after = luma[i, _WRAP - 1 :], luma[i, _WRAP:], luma[i, _WRAP + 1 :]
            for j in range(ANGLES):
                across[j] += abs(outer[j] - inner[j])
                across_2[j] += abs(outer[j] + inner[j] - here[j] - here[j])
            for j in range(ANGLES):
                along[j] += abs(after[j] - before[j])
                along_2[j] += abs(after[j] + before[j] - here[j] - here[j])
        for channel in range(4):
            share = float32((scale / 2 if channel < 2 else scale * scale) / CELL**2)
            for j in range(COLUMNS):
                four = sums[channel, CELL * j :]
                cells[channel, top, j] = share * ((four[0] + four[1]) + (four[2] + four[3]))
