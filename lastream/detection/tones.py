"""The part model as the kernels see it: the size and shape expected at a place, and the odds of a pixel's tone.

A tone is log luma, then the two chromas over luma, which shading changes little. The part's tones are a normal
distribution on each of two rings of its face. A histogram of the background's then gives each pixel its odds.
"""

import numpy as np

from lastream.detection.automaton import uniform
from lastream.detection.ellipse import (
    all_around,
    holds,
    length,
    place_at_level,
    rough_level,
    spokes,
)
from lastream.imaging.pyramid import Level, Pyramid, from_level, level_of
from lastream.kernels.jit import Record, float32, inline, int32, kernel, step, uint8
from lastream.kernels.simd import LANES, Vector, bits, convert, count_bits, gather, lane, ramp, view, where

RING_RADII = (0.35, 0.72)
INNER, OUTER = 0, 1
OUTSIDE_RADII = 1.25  # where the surroundings of a part are read
MAX_ODDS = 2.5  # as a logarithm
BINS, REACH = 9, 4.05  # along each axis of tone, out to this many standard deviations
MOST_MISFIT = 12.0  # squared sigmas
PATCH_ODDS = 1.0  # the least mean log odds of a patch that is taken to have the part's tones
_LEAST_DISTINCT_SHARE = 0.8  # set on eight real belts: most have over 0.9 in colour, and under 0.7 in grey

_TURNED_MISFIT = 4.0
_PEDESTAL = 24.0  # added to luma, so that noise on a black belt is no change of tone
_BACKGROUND_SAMPLES = 1216
_SCATTER = (0.7548776662, 0.5698402910)  # steps in x and y that cover a square evenly: Roberts' R2 sequence

MODEL = np.dtype(
    [
        ("centre", np.complex128),  # a place in the picture
        ("radius", np.float64),  # of a part there, or 0 until it is known
        ("slope", np.complex128),  # by how much the radius grows for each pixel in x and in y
        ("oval", np.complex128),  # as a share of the radius, as are the two sigmas
        *((name, np.float64) for name in ("radius_sigma", "oval_sigma")),
        ("is_needed", np.bool_),  # it is known, and the parts' edges alone leave doubt
        ("monopoly", np.float64),  # from 0 to 1: how sure it is that a poor outline which is not the part's is nothing
        ("distinct_share", np.float64),  # of a part's pixels: those with log odds above PATCH_ODDS
        ("crowding", np.float64),  # of a still: log odds, since the more of it parts cover, the likelier is one more
        ("tone", np.float64, (2, 3)),
        ("whitening", np.float64, (2, 3, 3)),
        ("shares", np.float64, (2, 3, BINS)),  # of a part's pixels, along each axis
        ("odds", np.float32, (2, BINS**3)),
    ],
    align=True,
)

Tones = tuple[Vector, Vector, Vector]


@inline
def radius_at(model: Record, place: complex) -> float:
    """Under perspective, size is linear in the place. It is not followed far beyond the size that was learned."""
    offset = place - model.centre
    radius = model.radius + model.slope.real * offset.real + model.slope.imag * offset.imag
    return min(max(radius, model.radius / 3), 3 * model.radius)


@inline
def misfit(model: Record, place: complex, radius: float, oval: complex) -> float:
    """The square of the sigmas by which an ellipse differs from the part. Lengths are at full resolution."""
    size = (radius / radius_at(model, place) - 1) / model.radius_sigma
    return size * size + expected_oval(model, oval * (1 / radius))[1]


@inline
def expected_oval(model: Record, oval: complex) -> tuple[complex, float]:
    """The part's oval as it usually lies, or turned like this one if that fits better. Also gives the misfit."""
    turned = oval * (length(model.oval) / (length(oval) + 1e-9))
    as_usual = 0.5 * (length(oval - model.oval) / model.oval_sigma) ** 2
    as_turned = 0.5 * (length(oval - turned) / model.oval_sigma) ** 2 + _TURNED_MISFIT
    return (model.oval, as_usual) if as_usual <= as_turned else (turned, as_turned)


@inline
def fits_model(model: Record, place: complex, radius: float, oval: complex) -> bool:
    return model.is_needed and misfit(model, place, radius, oval) < MOST_MISFIT


@inline
def is_known_by_tone(model: Record) -> bool:
    """Whether enough parts have been seen, and their tones stand out enough, for the tones to show where parts are."""
    return model.is_needed and model.monopoly >= 0.5 and model.distinct_share >= _LEAST_DISTINCT_SHARE


@inline
def tones_of(luma: Vector, red: Vector, blue: Vector) -> Tones:
    scale = 1 / (luma + _PEDESTAL)
    return _log(luma + _PEDESTAL), (red - 128) * scale, (blue - 128) * scale


@inline
def _log(x: Vector) -> Vector:
    """The natural logarithm, to 0.001: a float's exponent, plus a cubic in its mantissa. A table would be slower."""
    word = view(x, int32)
    exponent = convert((word >> 23) - 127, float32)
    mantissa = convert(word & 0x7FFFFF, float32) * 2.0**-23
    return (exponent + mantissa + mantissa * (1 - mantissa) * (0.4209 - 0.1564 * mantissa)) * np.log(2.0)


@step
def read_tones(image: Level, x: Vector, y: Vector) -> Tones:
    """Of the pixels nearest to positions in the level."""
    planes, height, width = image.planes.shape
    at = convert(min(max(y + 0.5, 0), height - 1), int32) * width + convert(min(max(x + 0.5, 0), width - 1), int32)
    luma = convert(gather(image.planes, at, uint8), float32)
    red = blue = 0 * luma + 128
    if planes > 1:
        red = convert(gather(image.planes[1], at, uint8), float32)
        blue = convert(gather(image.planes[2], at, uint8), float32)
    return tones_of(luma, red, blue)


@inline
def ring_tones(image: Level, level: int, ellipse: Record, radii: float) -> Tones:
    """All round an ellipse that is given at full resolution, at this share of its size."""
    centre = place_at_level(ellipse.centre, level)
    x, y = spokes(ellipse, *all_around(), radii / (1 << level))
    return read_tones(image, centre.real + x, centre.imag + y)


@step
def log_odds(model: Record, ring: int, tones: Tones) -> Vector:
    """That pixels of these tones lie on that ring of a part, rather than on the background."""
    bins = _bins_of(model, ring, tones)
    return where(bins >= 0, gather(model.odds[ring], max(bins, 0), float32), -MAX_ODDS)


@inline
def _bins_of(model: Record, ring: int, tones: Tones) -> Vector:
    """-1 for a tone that is far from the part's."""
    mean, whitening = model.tone[ring], model.whitening[ring]
    a, b, c = tones[0] - mean[0], tones[1] - mean[1], tones[2] - mean[2]
    bins, is_near = convert(0 * a, int32), a == a
    for axis in range(3):
        sigmas = whitening[axis, 0] * a + whitening[axis, 1] * b + whitening[axis, 2] * c
        is_near &= abs(sigmas) < REACH
        bins = bins * BINS + convert(min(max((sigmas + REACH) * (BINS / (2 * REACH)), 0), BINS - 1), int32)
    return where(is_near, bins, -1)


@inline
def random_places(image: Level, rng: np.ndarray) -> tuple[Vector, Vector]:
    """A vector of positions that are spread evenly over a level."""
    x, y = uniform(rng) + _SCATTER[0] * ramp(float32, LANES), uniform(rng) + _SCATTER[1] * ramp(float32, LANES)
    x, y = x - convert(convert(x, int32), float32), y - convert(convert(y, int32), float32)
    return (image.planes.shape[2] - 1) * x, (image.planes.shape[1] - 1) * y


@kernel
def set_odds(pyramid: Pyramid, found: np.ndarray, models: np.ndarray, rng: np.ndarray) -> None:
    """Set the log odds of each bin of tones: a part's share of pixels in that bin against the background's."""
    model = models[0]
    samples = _count_background(pyramid, found, model, rng)
    is_grey = pyramid.levels[0].shape[0] == 1
    all_shares = distinct_shares = 0.0
    for index in range(BINS**3):
        for ring in range(2):
            share = model.shares[ring, 0, index // BINS**2]
            if not is_grey:
                share *= model.shares[ring, 1, index // BINS % BINS] * model.shares[ring, 2, index % BINS]
            background = model.odds[ring, index] / samples + 0.25 / _BACKGROUND_SAMPLES  # an empty bin is only rare
            odds = share / background
            model.odds[ring, index] = min(np.log(odds), MAX_ODDS) if odds > np.exp(-MAX_ODDS) else -MAX_ODDS
            can_occur = not is_grey or index % BINS**2 == BINS**2 // 2  # grey pixels are in the middle chroma bins
            if ring == OUTER and can_occur:
                all_shares += share
                distinct_shares += share * (model.odds[ring, index] > PATCH_ODDS)
    model.distinct_share = distinct_shares / all_shares


@inline
def _count_background(pyramid: Pyramid, found: np.ndarray, model: Record, rng: np.ndarray) -> float:
    """Make `model.odds` a histogram of random pixels outside the rims that were found. Gives their number."""
    level = rough_level(pyramid, model.radius)
    image = level_of(pyramid, level)
    counts = model.odds
    for index in range(BINS**3):
        counts[INNER, index] = counts[OUTER, index] = 0.0
    samples = 1e-6
    for _ in range(_BACKGROUND_SAMPLES // LANES):
        x, y = random_places(image, rng)
        tones = read_tones(image, x, y)
        is_free = x == x  # true in every lane
        for ellipse in found:
            if ellipse.radius < 2 * radius_at(model, ellipse.centre):  # a larger one is a dish or a window
                is_free &= ~holds(ellipse, from_level(x, level), from_level(y, level), 1.0)
        samples += count_bits(bits(is_free))
        for ring in range(2):
            bins = where(is_free, _bins_of(model, ring, tones), -1)
            for i in range(LANES):
                counts[ring, max(lane(bins, i), 0)] += lane(bins, i) >= 0
    return samples
