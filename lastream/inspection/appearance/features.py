"""Describes each cell of an unwrapped part: its colour, its texture at three scales, and how it differs from the print.

A cell is a square of samples, and a row of cells is one vector in the kernels. Only the comparison with the usual print
depends on how the part is rotated. Levels are square roots of grey levels: see `unwrap.ROOT`.
"""

import threading
from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.sampling import directions, polar_grid
from lastream.inspection.appearance.colour_words import load_words, split_words
from lastream.inspection.appearance.unwrap import ANGLES, REACH, RINGS, ROOT, ROOT_PEDESTAL, Rings
from lastream.kernels.jit import float32, inline, kernel, step
from lastream.kernels.simd import (
    LANES,
    Vector,
    full,
    load,
    pick,
    scratch,
    sqrt,
    store,
    total,
)

CELL = 4  # samples along each side
ROWS, COLUMNS = RINGS // CELL, ANGLES // CELL

# The channels of a cell. Those from TEXTURE on are the first of a group.
LUMA, RED, BLUE = 0, 1, 2
RIPPLE = 3  # the luma minus that of the whole ring
TEXTURE = 4  # for each scale, the first and second derivatives across and along the rings
PRINT = 16  # the difference from the usual pattern, and the strength of that pattern
SPECKS = 18  # how much darker and how much lighter than its samples any pixel is
CHANNELS = 20

# A part's pattern is its luma at half resolution, without shading. It is kept as harmonics 1 to HARMONICS of each ring.
PATTERN_RINGS, _PATTERN_ANGLES = RINGS // 2, ANGLES // 2
HARMONICS = _PATTERN_ANGLES // 2

_SCALES = (0.7, 1.5, 3.0)  # sigmas of the texture's Gaussian filters, in samples
_PATTERN_SCALE = 1  # the index of the scale that the pattern is taken from
_SHADING_SIGMA = 3.0  # in the pattern's samples: anything smoother is light, and not print
_FILTER_REACH = 8  # samples to either side, for the widest filter
_WRAP = 16  # samples that are repeated at each end of a ring, for the filters
_PITCH = ANGLES + 2 * _WRAP
_BLUR_LANES = 2 * LANES  # of which _PITCH is a multiple
_KNEE = 0.15  # stronger texture counts by its root, so that a glint does not outweigh all else
_FIRST_TURNING_HARMONIC = 3  # lower ones come from the fixed lights, and say nothing of how a part is rotated
_REPEATABLE_HARMONICS = slice(4, 23)  # indices of those that stay the same between pictures of a part, and are no light
_LIGHT_TOLERANCE = 0.04  # a cell that differs more from smooth light is print
_SPECK_CELLS = np.ones((2, 3), np.uint8)  # a speck is spread over these, or the mean of the worst cells would hide it
_SUBSTEPS = 8  # a part's rotation is found to this fraction of one of the pattern's samples
_RING_AREAS = np.arange(1, PATTERN_RINGS + 1, dtype=np.float32)[:, None]
_FACE_AREAS = (np.arange(ROWS - 3) + 0.5) * 2 / (ROWS - 3) ** 2  # of the rows that are clear of the rim


def _gaussian(sigma: float, reach: int) -> np.ndarray:
    return cv2.getGaussianKernel(2 * reach + 1, sigma)[:, 0]


def _half_filters() -> np.ndarray:
    """Return a row for each scale, with the weights of its filter from the middle outwards, and then zeros."""
    filters = np.zeros((len(_SCALES), _FILTER_REACH + 1), np.float32)
    for weights, sigma in zip(filters, _SCALES, strict=True):
        reach = round(2.5 * sigma)
        weights[: reach + 1] = _gaussian(sigma, reach)[reach:]
    return filters


def aligned(table: np.ndarray) -> np.ndarray:
    """Return a float32 copy that begins at a cache line, from which vectors load faster."""
    copy = scratch(table.shape, np.float32)
    copy[:] = table
    return copy


def _planar(values: np.ndarray) -> np.ndarray:
    """Return complex rows as float32 rows with all the real parts, and then all the imaginary ones."""
    return np.hstack([values.real, values.imag]).astype(np.float32)


_NUMBERS = np.arange(1, HARMONICS + 1)
_FINE_TURNS = directions(_SUBSTEPS * _PATTERN_ANGLES)
_TURN_FACTORS = _FINE_TURNS[-np.outer(np.arange(len(_FINE_TURNS)), _NUMBERS) % len(_FINE_TURNS)].astype(np.complex64)
_WAVES = directions(_PATTERN_ANGLES)[np.outer(np.arange(_PATTERN_ANGLES), _NUMBERS) % _PATTERN_ANGLES]
_SHADING_FILTER = _gaussian(_SHADING_SIGMA, _FILTER_REACH)
_ONE_SIDED = np.where(_NUMBERS < HARMONICS, 2, 1)  # every harmonic but the last stands for its mirror image too


class _Tables(NamedTuple):
    """The constants of `_describe`. Transforms this small are quickest as products of matrices."""

    scales: np.ndarray = np.array(_SCALES)
    filters: np.ndarray = _half_filters()
    places: np.ndarray = _planar(polar_grid((np.arange(ROWS) + 0.5) * REACH / ROWS, COLUMNS))  # of the cells, in radii
    transform: np.ndarray = aligned(_WAVES.conj().view(float))  # from a ring to its harmonics
    # The filter for shading, as a matrix across the rings and as a gain for each harmonic along them.
    shading_across: np.ndarray = cv2.filter2D(
        np.eye(PATTERN_RINGS, dtype=np.float32), -1, _SHADING_FILTER[:, None], borderType=cv2.BORDER_REPLICATE
    )
    shading_along: np.ndarray = np.repeat(
        _SHADING_FILTER @ _WAVES[np.arange(-_FILTER_REACH, _FILTER_REACH + 1)].real, 2
    ).astype(np.float32)


_TABLES = _Tables()
_INVERSE_TRANSFORM = aligned(_planar(_WAVES.conj() * _ONE_SIDED / _PATTERN_ANGLES).T)  # from planar harmonics
_SUBSTEP_TURNS = _planar(
    _FINE_TURNS[np.outer(np.arange(_SUBSTEPS), _NUMBERS)] * (_NUMBERS >= _FIRST_TURNING_HARMONIC) / _ONE_SIDED
)


class _Workspace(threading.local):
    """Scratch space for `_describe`. Each thread keeps its own, as clearing a new one for each part is slow."""

    def __init__(self) -> None:
        self.planes = scratch((3, RINGS + 1, _PITCH), np.float32)


_WORKSPACE = _Workspace()


class Look(NamedTuple):
    """What one part looks like, before it is compared with any other."""

    cells: np.ndarray  # (ROWS, CHANNELS, COLUMNS); the PRINT channels are not filled
    spectrum: np.ndarray  # of its pattern: complex64, (PATTERN_RINGS, HARMONICS)
    tones: np.ndarray  # the mean luma of each row of cells
    colour: np.ndarray  # of the whole face: its luma and two chromas
    learned: np.ndarray | None = None  # (ROWS, COLUMNS, channels): what a network adds

    @classmethod
    def of(cls, rings: Rings, most_slope: float = 0.0) -> "Look":
        """Describe a part. Light that rises evenly across it is taken out, up to `most_slope` over one radius."""
        cells = np.zeros((ROWS, CHANNELS, COLUMNS), np.float32)
        spectrum = np.empty((PATTERN_RINGS, _PATTERN_ANGLES), np.float32)
        means = np.empty((RIPPLE, ROWS), np.float32)
        planes = _WORKSPACE.planes
        luma = planes[0, :RINGS]
        root_slope = most_slope / 2  # in root levels, light rises half as steeply
        workspace = planes[1], planes[2], np.empty_like(spectrum)
        _describe(rings.colours, _TABLES, root_slope, luma, workspace, cells, means, spectrum)
        if rings.extremes is not None:
            _add_specks(rings.extremes, ROOT, luma, cells)
            for channel in range(SPECKS, CHANNELS):
                cells[:, channel] = cv2.dilate(cells[:, channel], _SPECK_CELLS)
        return cls(cells, spectrum.view(np.complex64), means[LUMA], means[:, : len(_FACE_AREAS)] @ _FACE_AREAS)

    @property
    def fine_pattern(self) -> np.ndarray:
        """A unit vector of its print and grain, at the angle at which it lies, without the effect of fixed lights."""
        waves = (np.sqrt(_RING_AREAS) * self.spectrum)[:, _REPEATABLE_HARMONICS].ravel()
        return np.asarray(waves.view(np.float32) / (np.linalg.norm(waves) + 1e-9))

    def turn_from(self, usual: np.ndarray) -> np.ndarray:
        """Return the factor for each harmonic that rotates the `usual` spectrum to this part's angle."""
        turned = np.empty((_SUBSTEPS, _PATTERN_ANGLES), np.float32)
        spectra = self.spectrum.view(np.float32), usual.view(np.float32)
        turn = _best_turn(*spectra, _SUBSTEP_TURNS, _INVERSE_TRANSFORM, turned, np.empty_like(turned))
        return np.asarray(_TURN_FACTORS[turn])

    def features(self, usual: np.ndarray, gain: float) -> np.ndarray:
        """Return features of shape (ROWS, COLUMNS, channels).

        `usual` is the spectrum of the good parts' pattern. The part's levels are multiplied by `gain`.
        """
        cells = np.empty_like(self.cells)
        spectra = self.spectrum.view(np.float32), (usual * self.turn_from(usual)).view(np.float32)
        harmonics = np.empty((2 * PATTERN_RINGS, _PATTERN_ANGLES), np.float32)
        _fill_features(self.cells, *spectra, gain, _INVERSE_TRANSFORM, harmonics, np.empty_like(harmonics), cells)
        filters = cells.transpose(0, 2, 1)
        return filters if self.learned is None else np.dstack([filters, self.learned])


@inline
def _row_start(row: int, channel: int) -> int:
    """Return the flat index, in `Look.cells`, of one channel of a row of cells."""
    return (row * CHANNELS + channel) * COLUMNS


@inline
def _cell_means(sums: Vector) -> Vector:
    """Return the mean of each cell, from samples that are already summed over its rings."""
    pairs = pick(sums, 0, 2) + pick(sums, 1, 2)
    return (pick(pairs, 0, 2) + pick(pairs, 1, 2)) * (1 / (CELL * CELL))


@step
def _multiply(left: np.ndarray, right: np.ndarray, product: np.ndarray) -> None:
    """Multiply matrices. `left` has an even number of rows, and `right` has _PATTERN_ANGLES columns.

    BLAS would start threads at this size.
    """
    for row in range(0, len(left), 2):
        upper = lower = full(0, float32, _PATTERN_ANGLES)
        for k in range(left.shape[1]):
            values = load(right, k * _PATTERN_ANGLES, _PATTERN_ANGLES)
            upper += left[row, k] * values
            lower += left[row + 1, k] * values
        store(product, row * _PATTERN_ANGLES, upper)
        store(product, (row + 1) * _PATTERN_ANGLES, lower)


@kernel
def _describe(
    rings: np.ndarray,
    tables: _Tables,
    most_slope: float,
    luma: np.ndarray,
    workspace: tuple[np.ndarray, np.ndarray, np.ndarray],
    cells: np.ndarray,
    means: np.ndarray,
    spectrum: np.ndarray,
) -> None:
    """Fill `luma`, the channels before PRINT, the mean colour of each row of cells, and the pattern's spectrum."""
    half_blurred, blurred, pattern = workspace
    _add_colours(rings, luma, cells)
    _level_light(tables.places, most_slope, cells, means)
    for scale in range(len(tables.scales)):
        _blur(luma, tables.filters, scale, half_blurred, blurred)
        _add_texture(blurred, tables.scales[scale], TEXTURE + 4 * scale, cells)
        if scale == _PATTERN_SCALE:
            for ring in range(PATTERN_RINGS):
                at = 2 * ring * _PITCH + _WRAP
                sums = load(blurred, at, ANGLES) + load(blurred, at + _PITCH, ANGLES)
                store(pattern, ring * _PATTERN_ANGLES, (pick(sums, 0, 2) + pick(sums, 1, 2)) * 0.25)
    _multiply(pattern, tables.transform, spectrum)
    _multiply(tables.shading_across, spectrum, pattern)
    for at in range(0, spectrum.size, _PATTERN_ANGLES):
        shading = load(pattern, at, _PATTERN_ANGLES) * load(tables.shading_along, 0, _PATTERN_ANGLES)
        store(spectrum, at, load(spectrum, at, _PATTERN_ANGLES) - shading)


@step
def _add_colours(rings: np.ndarray, luma: np.ndarray, cells: np.ndarray) -> None:
    """Fill `luma`, with the ends of each ring wrapped, and the channels LUMA, RED and BLUE."""
    for row in range(ROWS):
        for start in range(0, ANGLES, LANES):
            lumas = reds = blues = full(0, float32, LANES)
            for ring in range(CELL * row, CELL * row + CELL):
                blue, green, red = split_words(load_words(rings, ring * ANGLES + start, rings.shape[2] == 1))
                blue, green, red = sqrt(blue + ROOT_PEDESTAL), sqrt(green + ROOT_PEDESTAL), sqrt(red + ROOT_PEDESTAL)
                level = 0.114 * blue + 0.587 * green + 0.299 * red
                store(luma, ring * _PITCH + _WRAP + start, level)
                lumas += level
                reds += red - green
                blues += blue - (red + green) * 0.5
            store(cells, _row_start(row, LUMA) + start // CELL, _cell_means(lumas))
            store(cells, _row_start(row, RED) + start // CELL, _cell_means(reds))
            store(cells, _row_start(row, BLUE) + start // CELL, _cell_means(blues))
    for at in range(0, luma.size, _PITCH):
        store(luma, at, load(luma, at + ANGLES, _WRAP))
        store(luma, at + _WRAP + ANGLES, load(luma, at + _WRAP, _WRAP))


@step
def _level_light(places: np.ndarray, most_slope: float, cells: np.ndarray, means: np.ndarray) -> None:
    """Fit a plane to each cell's luma relative to its ring's, and divide the colours by it. Fill RIPPLE and `means`.

    The fit is reweighted in each round, so that print and stains count for little.
    """
    slope_x = slope_y = 0.0
    for _ in range(3):
        moments_x = moments_y = weights = full(0, float32, COLUMNS)
        for row in range(ROWS):
            x, y = load(places, 2 * row * COLUMNS, COLUMNS), load(places, (2 * row + 1) * COLUMNS, COLUMNS)
            luma = load(cells, _row_start(row, LUMA), COLUMNS)
            error = luma * (COLUMNS / total(luma)) - 1 - slope_x * x - slope_y * y
            weight = 1 / (1 + error * error * _LIGHT_TOLERANCE**-2.0)
            moments_x += weight * error * x
            moments_y += weight * error * y
            weights += weight * (x * x + y * y)
        slope_x += total(moments_x) / (total(weights) / 2 + 1e-6)
        slope_y += total(moments_y) / (total(weights) / 2 + 1e-6)
    share = min(1.0, most_slope / ((slope_x * slope_x + slope_y * slope_y) ** 0.5 + 1e-9))
    for row in range(ROWS):
        x, y = load(places, 2 * row * COLUMNS, COLUMNS), load(places, (2 * row + 1) * COLUMNS, COLUMNS)
        gain = 1 / (1 + share * slope_x * x + share * slope_y * y)
        luma = load(cells, _row_start(row, LUMA), COLUMNS)
        store(cells, _row_start(row, RIPPLE), gain * luma - total(luma) / COLUMNS)
        for channel in range(RIPPLE):
            levelled = gain * load(cells, _row_start(row, channel), COLUMNS)
            store(cells, _row_start(row, channel), levelled)
            means[channel, row] = total(levelled) / COLUMNS


@step
def _blur(luma: np.ndarray, filters: np.ndarray, scale: int, half_blurred: np.ndarray, blurred: np.ndarray) -> None:
    """Filter across the rings and then along them. Within the filter's reach of a row's ends, the result is unusable.

    `half_blurred` is scratch space, with a spare row so that reads may go beyond the first and the last.
    """
    reach = _FILTER_REACH
    while filters[scale, reach] == 0:
        reach -= 1
    for ring in range(RINGS):
        for start in range(0, _PITCH, _BLUR_LANES):
            sums = filters[scale, 0] * load(luma, ring * _PITCH + start, _BLUR_LANES)
            for k in range(1, reach + 1):
                inner = load(luma, max(ring - k, 0) * _PITCH + start, _BLUR_LANES)
                outer = load(luma, min(ring + k, RINGS - 1) * _PITCH + start, _BLUR_LANES)
                sums += filters[scale, k] * (inner + outer)
            store(half_blurred, _WRAP + ring * _PITCH + start, sums)
    for start in range(0, luma.size, _BLUR_LANES):
        at = _WRAP + start
        sums = filters[scale, 0] * load(half_blurred, at, _BLUR_LANES)
        for k in range(1, reach + 1):
            sums += filters[scale, k] * (
                load(half_blurred, at - k, _BLUR_LANES) + load(half_blurred, at + k, _BLUR_LANES)
            )
        store(blurred, start, sums)


@step
def _add_texture(blurred: np.ndarray, sigma: float, first_channel: int, cells: np.ndarray) -> None:
    """Fill four channels with the mean size of the first and second derivatives, across and along the rings."""
    for row in range(ROWS):
        for start in range(0, ANGLES, LANES):
            across = along = across_2 = along_2 = full(0, float32, LANES)
            for ring in range(CELL * row, CELL * row + CELL):
                at = ring * _PITCH + _WRAP + start
                inner = load(blurred, at - _PITCH * (ring > 0), LANES)
                outer = load(blurred, at + _PITCH * (ring < RINGS - 1), LANES)
                before, here, after = (
                    load(blurred, at - 1, LANES),
                    load(blurred, at, LANES),
                    load(blurred, at + 1, LANES),
                )
                across += abs(outer - inner)
                along += abs(after - before)
                across_2 += abs(outer + inner - here - here)
                along_2 += abs(after + before - here - here)
            at = _row_start(row, first_channel) + start // CELL
            store(cells, at, _cell_means(across) * (sigma / 2))
            store(cells, at + COLUMNS, _cell_means(along) * (sigma / 2))
            store(cells, at + 2 * COLUMNS, _cell_means(across_2) * (sigma * sigma))
            store(cells, at + 3 * COLUMNS, _cell_means(along_2) * (sigma * sigma))


@kernel
def _add_specks(extremes: np.ndarray, root: np.ndarray, luma: np.ndarray, cells: np.ndarray) -> None:
    """Fill the SPECKS channels, which start as zeros."""
    for ring in range(RINGS):
        for angle in range(ANGLES):
            row, column = ring // CELL, angle // CELL
            darker = luma[ring, _WRAP + angle] - root[extremes[ring, angle, 0]]
            lighter = root[extremes[ring, angle, 1]] - luma[ring, _WRAP + angle]
            cells[row, SPECKS, column] = max(cells[row, SPECKS, column], darker)
            cells[row, SPECKS + 1, column] = max(cells[row, SPECKS + 1, column], lighter)


@inline
def _load_harmonics(spectrum: np.ndarray, ring: int) -> tuple[Vector, Vector]:
    """Return the real and the imaginary parts, from a complex spectrum that is viewed as floats."""
    pairs = load(spectrum, ring * _PATTERN_ANGLES, _PATTERN_ANGLES)
    return pick(pairs, 0, 2), pick(pairs, 1, 2)


@inline
def _store_planar(harmonics: np.ndarray, row: int, real: Vector, imaginary: Vector) -> None:
    store(harmonics, 2 * row * HARMONICS, real)
    store(harmonics, (2 * row + 1) * HARMONICS, imaginary)


@kernel
def _best_turn(
    spectrum: np.ndarray,
    usual: np.ndarray,
    substep_turns: np.ndarray,
    inverse_transform: np.ndarray,
    turned: np.ndarray,
    correlation: np.ndarray,
) -> int:
    """Return the rotation, in substeps, at which two patterns correlate best. The last two arguments are scratch."""
    cross_real = cross_imaginary = full(0, float32, HARMONICS)
    for ring in range(PATTERN_RINGS):
        a, b = _load_harmonics(spectrum, ring)
        c, d = _load_harmonics(usual, ring)
        area = ring + 1
        cross_real += area * (a * c + b * d)
        cross_imaginary += area * (b * c - a * d)
    for substep in range(_SUBSTEPS):
        cos = load(substep_turns, 2 * substep * HARMONICS, HARMONICS)
        sin = load(substep_turns, (2 * substep + 1) * HARMONICS, HARMONICS)
        _store_planar(
            turned, substep, cross_real * cos - cross_imaginary * sin, cross_real * sin + cross_imaginary * cos
        )
    _multiply(turned, inverse_transform, correlation)
    best, peak = 0, correlation[0, 0]
    for angle in range(_PATTERN_ANGLES):
        for substep in range(_SUBSTEPS):
            if correlation[substep, angle] > peak:
                best, peak = angle * _SUBSTEPS + substep, correlation[substep, angle]
    return best


@kernel
def _fill_features(
    cells: np.ndarray,
    spectrum: np.ndarray,
    expected: np.ndarray,
    gain: float,
    inverse_transform: np.ndarray,
    harmonics: np.ndarray,
    patterns: np.ndarray,
    features: np.ndarray,
) -> None:
    """Fill `features`, laid out as `cells`. `harmonics` and `patterns` are scratch: a half for each PRINT channel."""
    for ring in range(PATTERN_RINGS):
        real, imaginary = _load_harmonics(spectrum, ring)
        expected_real, expected_imaginary = _load_harmonics(expected, ring)
        _store_planar(harmonics, ring, gain * real - expected_real, gain * imaginary - expected_imaginary)
        _store_planar(harmonics, PATTERN_RINGS + ring, expected_real, expected_imaginary)
    _multiply(harmonics, inverse_transform, patterns)
    for row in range(ROWS):
        for channel in range(CHANNELS):
            values = gain * load(cells, _row_start(row, channel), COLUMNS)
            if TEXTURE <= channel < PRINT:
                values = sqrt(4 * _KNEE * (values + _KNEE))
            elif PRINT <= channel < SPECKS:
                at = ((channel - PRINT) * PATTERN_RINGS + 2 * row) * _PATTERN_ANGLES
                sums = abs(load(patterns, at, _PATTERN_ANGLES)) + abs(
                    load(patterns, at + _PATTERN_ANGLES, _PATTERN_ANGLES)
                )
                values = (pick(sums, 0, 2) + pick(sums, 1, 2)) * 0.25
            store(features, _row_start(row, channel), values)
