"""The part model as the kernels see it: the size and shape expected at a place, and the odds of a pixel's tone.

A tone is three numbers: log luma, and the two chromas over luma, which shading changes little. The part's tones are a
normal distribution on each of two rings of its face. Comparing that with a histogram of the background's tones gives
the odds that a pixel lies on a part.
"""

import numpy as np

from lastream.detection.automaton import uniform
from lastream.detection.ellipse import (
    all_around,
    contains,
    length,
    place_at_level,
    rough_level,
    spokes,
)
from lastream.imaging.pyramid import Level, Pyramid, from_level, level_of
from lastream.kernels.jit import Record, float32, inline, int32, kernel, step, uint8
from lastream.kernels.simd import LANES, Vector, bits, convert, count_bits, gather, lane, ramp, view, where

RING_RADII = (0.35, 0.72)  # of the two rings, as shares of the part's radius
INNER, OUTER = 0, 1  # their indices
OUTSIDE_RADII = 1.25  # the surroundings of a part are read at this many radii from its centre
MAX_ODDS = 2.5  # a pixel's log odds are limited to this, either way
BINS = 9  # of the histogram, along each axis of tone
BINS_REACH_SIGMAS = 4.05  # the bins cover this many standard deviations on either side of the part's mean tone
MAX_MISFIT = 12.0  # an outline with this misfit, in squared sigmas, does not have the part's size and shape
PATCH_ODDS = 1.0  # the least mean log odds of a patch that is taken to have the part's tones
_LEAST_DISTINCT_SHARE = 0.8  # set on eight real belts: most have over 0.9 in colour, and under 0.7 in grey

_TURNED_MISFIT = 4.0  # added to the misfit of an oval that does not lie at the part's usual angle
_LUMA_OFFSET = 24.0  # added to luma, so that noise on a black belt does not change its tone
_BACKGROUND_SAMPLES = 1216
_R2_STEPS = (0.7548776662, 0.5698402910)  # steps in x and y that cover a square evenly: Roberts' R2 sequence

MODEL = np.dtype(
    [
        ("centre", np.complex128),  # the place in the picture for which `radius` holds
        ("radius", np.float64),  # of a part at that place, or 0 until it is known
        ("slope", np.complex128),  # by how much the radius grows for each pixel in x and in y
        ("oval", np.complex128),  # as a share of the radius
        *((name, np.float64) for name in ("radius_sigma", "oval_sigma")),  # as shares of the radius
        ("is_needed", np.bool_),  # the part is known, and its edges alone are too poor to find it reliably
        ("certainty", np.float64),  # from 0 to 1: the confidence that a poor outline unlike the part is clutter
        ("distinct_share", np.float64),  # the share of a part's pixels whose log odds exceed PATCH_ODDS
        ("crowding", np.float64),  # log odds added in a still: the more of it parts cover, the likelier is another
        ("tone", np.float64, (2, 3)),  # the mean tone of each ring
        ("whitening", np.float64, (2, 3, 3)),  # maps a difference from that mean to sigmas along three axes
        ("shares", np.float64, (2, 3, BINS)),  # the share of each ring's pixels in each bin, along each axis
        ("odds", np.float32, (2, BINS**3)),  # for each ring and bin: the log odds of the part against the background
    ],
    align=True,
)

Tones = tuple[Vector, Vector, Vector]


@inline
def radius_at(model: Record, place: complex) -> float:
    """The part's expected radius at a place.

    Under perspective, size is linear in the place. The result is kept within a factor of 3 of the learned radius.
    """
    offset = place - model.centre
    radius = model.radius + model.slope.real * offset.real + model.slope.imag * offset.imag
    return min(max(radius, model.radius / 3), 3 * model.radius)


@inline
def misfit(model: Record, place: complex, radius: float, oval: complex) -> float:
    """How far an ellipse's size and shape are from the part's, in squared sigmas. Lengths are at full resolution."""
    size_sigmas = (radius / radius_at(model, place) - 1) / model.radius_sigma
    _, shape_misfit = expected_oval(model, oval * (1 / radius))
    return size_sigmas * size_sigmas + shape_misfit


@inline
def expected_oval(model: Record, oval: complex) -> tuple[complex, float]:
    """The part's oval that best matches this one, and its misfit. Both ovals are shares of the radius.

    It is the part's oval at its usual angle, or turned to the angle of this one if that fits better.
    """
    turned = oval * (length(model.oval) / (length(oval) + 1e-9))
    usual_misfit = 0.5 * (length(oval - model.oval) / model.oval_sigma) ** 2
    turned_misfit = 0.5 * (length(oval - turned) / model.oval_sigma) ** 2 + _TURNED_MISFIT
    return (model.oval, usual_misfit) if usual_misfit <= turned_misfit else (turned, turned_misfit)


@inline
def fits_model(model: Record, place: complex, radius: float, oval: complex) -> bool:
    """Whether the model is in use, and an ellipse at full resolution has the part's size and shape."""
    return model.is_needed and misfit(model, place, radius, oval) < MAX_MISFIT


@inline
def is_dish(model: Record, ellipse: Record) -> bool:
    """Whether an outline is so much larger than the part that it is a dish or a window, in which parts may lie."""
    return ellipse.radius >= 2 * radius_at(model, ellipse.centre)


@inline
def is_known_by_tone(model: Record) -> bool:
    """Whether enough parts have been seen, and their tones stand out enough, for the tones to show where parts are."""
    return model.is_needed and model.certainty >= 0.5 and model.distinct_share >= _LEAST_DISTINCT_SHARE


@inline
def tones_of(luma: Vector, red: Vector, blue: Vector) -> Tones:
    """The tones of pixels with these values of Y, Cr and Cb."""
    scale = 1 / (luma + _LUMA_OFFSET)
    return _log(luma + _LUMA_OFFSET), (red - 128) * scale, (blue - 128) * scale


@inline
def _log(x: Vector) -> Vector:
    """The natural logarithm, to 0.001: a float's exponent, plus a cubic in its mantissa. A table would be slower."""
    word = view(x, int32)
    exponent = convert((word >> 23) - 127, float32)
    mantissa = convert(word & 0x7FFFFF, float32) * 2.0**-23
    return (exponent + mantissa + mantissa * (1 - mantissa) * (0.4209 - 0.1564 * mantissa)) * np.log(2.0)


@step
def read_tones(image: Level, x: Vector, y: Vector) -> Tones:
    """The tones of the pixels nearest to these positions in the level."""
    planes, height, width = image.planes.shape
    row = convert(min(max(y + 0.5, 0), height - 1), int32)
    column = convert(min(max(x + 0.5, 0), width - 1), int32)
    at = row * width + column
    luma = convert(gather(image.planes, at, uint8), float32)
    red = blue = 0 * luma + 128  # no colour, in every lane
    if planes > 1:
        red = convert(gather(image.planes[1], at, uint8), float32)
        blue = convert(gather(image.planes[2], at, uint8), float32)
    return tones_of(luma, red, blue)


@inline
def ring_tones(image: Level, level: int, ellipse: Record, radii: float) -> Tones:
    """The tones all round an ellipse, scaled by `radii` about its centre. The ellipse is at full resolution."""
    centre = place_at_level(ellipse.centre, level)
    x, y = spokes(ellipse, *all_around(), radii / (1 << level))
    return read_tones(image, centre.real + x, centre.imag + y)


@step
def log_odds(model: Record, ring: int, tones: Tones) -> Vector:
    """The log odds that pixels of these tones lie on that ring of a part, rather than on the background."""
    bins = _bins_of(model, ring, tones)
    return where(bins >= 0, gather(model.odds[ring], max(bins, 0), float32), -MAX_ODDS)


@inline
def _bins_of(model: Record, ring: int, tones: Tones) -> Vector:
    """The index of each tone's bin in the ring's histogram, or -1 for a tone that is far from the part's."""
    mean = model.tone[ring]
    whitening = model.whitening[ring]
    a, b, c = tones[0] - mean[0], tones[1] - mean[1], tones[2] - mean[2]
    bins = convert(0 * a, int32)
    is_near = a == a  # true in every lane
    for axis in range(3):
        sigmas = whitening[axis, 0] * a + whitening[axis, 1] * b + whitening[axis, 2] * c
        is_near &= abs(sigmas) < BINS_REACH_SIGMAS
        axis_bin = convert(
            min(max((sigmas + BINS_REACH_SIGMAS) * (BINS / (2 * BINS_REACH_SIGMAS)), 0), BINS - 1), int32
        )
        bins = bins * BINS + axis_bin
    return where(is_near, bins, -1)


@inline
def random_places(image: Level, rng: np.ndarray) -> tuple[Vector, Vector]:
    """A vector of positions that are spread evenly over a level."""
    x, y = uniform(rng) + _R2_STEPS[0] * ramp(float32, LANES), uniform(rng) + _R2_STEPS[1] * ramp(float32, LANES)
    x, y = x - convert(convert(x, int32), float32), y - convert(convert(y, int32), float32)  # the fractional parts
    return (image.planes.shape[2] - 1) * x, (image.planes.shape[1] - 1) * y


@kernel
def set_odds(pyramid: Pyramid, found: np.ndarray, models: np.ndarray, rng: np.ndarray) -> None:
    """Set the log odds of each bin of tones, from the part's share of pixels in it and the background's.

    It also sets `distinct_share`. `found` are the frame's rims, whose insides are not background.
    """
    model = models[0]
    samples = _count_background(pyramid, found, model, rng)
    is_grey = pyramid.levels[0].shape[0] == 1
    all_shares = distinct_shares = 0.0
    for index in range(BINS**3):
        for ring in range(2):
            share = model.shares[ring, 0, index // BINS**2]
            if not is_grey:
                share *= model.shares[ring, 1, index // BINS % BINS] * model.shares[ring, 2, index % BINS]
            # The small constant keeps the odds of an empty bin finite.
            background = model.odds[ring, index] / samples + 0.25 / _BACKGROUND_SAMPLES
            odds = share / background
            model.odds[ring, index] = min(np.log(odds), MAX_ODDS) if odds > np.exp(-MAX_ODDS) else -MAX_ODDS
            can_occur = not is_grey or index % BINS**2 == BINS**2 // 2  # grey pixels are in the middle chroma bins
            if ring == OUTER and can_occur:
                all_shares += share
                distinct_shares += share * (model.odds[ring, index] > PATCH_ODDS)
    model.distinct_share = distinct_shares / all_shares


@inline
def _count_background(pyramid: Pyramid, found: np.ndarray, model: Record, rng: np.ndarray) -> float:
    """Fill `model.odds` with a histogram of random pixels outside the rims that were found. Returns their number."""
    level = rough_level(pyramid, model.radius)
    image = level_of(pyramid, level)
    counts = model.odds
    for index in range(BINS**3):
        counts[INNER, index] = counts[OUTER, index] = 0.0
    samples = 1e-6
    for _ in range(_BACKGROUND_SAMPLES // LANES):
        x, y = random_places(image, rng)
        tones = read_tones(image, x, y)
        is_background = x == x  # true in every lane
        for ellipse in found:
            if not is_dish(model, ellipse):
                is_background &= ~contains(ellipse, from_level(x, level), from_level(y, level), 1.0)
        samples += count_bits(bits(is_background))
        for ring in range(2):
            bins = where(is_background, _bins_of(model, ring, tones), -1)
            for i in range(LANES):
                counts[ring, max(lane(bins, i), 0)] += lane(bins, i) >= 0
    return samples
