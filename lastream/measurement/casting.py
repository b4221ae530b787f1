"""Casts a ray through each pixel of a rim, and finds the edge on it.

Unlike the detector, this keeps edges that stray far from the circle, because they are the defects. Lengths are in the
patch's pixels, and levels are material levels.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lastream.imaging.ranks import ranked
from lastream.imaging.sampling import directions
from lastream.kernels.jit import float32, inline, int64, kernel, step
from lastream.kernels.simd import LANES, Vector, bits, count_bits, full, load, store, total, where
from lastream.measurement.fit import HARMONICS, TERMS, Polar, fit_form, radii_of
from lastream.measurement.material import levels_at

FIRST_RAYS = 64  # these find the form, along which the full set of rays is then cast
BESIDE = 3  # the levels are read this far to either side of the expected radius
NO_MATERIAL = 0.5  # a ray with no edge and a lower level than this has found a gap

_FEWEST_RAYS = 48
_LEAST_REACH, _MAX_REACH, _REACH_SHARE = 5, 40, 0.17  # how far from the form an edge is sought; a share of the radius
_MARGIN = 3  # samples beyond the reach, for the slope filter and the peak's neighbours
_SAMPLES = (2, 2 * (_MAX_REACH + _MARGIN) + 1, LANES)  # along the rays at hand, and their slopes
_NEAR = 3.0  # an edge this far from the expected radius counts for half
_NEAR_BORE, _BORE_SHARE = 12.0, 0.45  # for a bore's first rays, as the detector may have taken a shadow for its rim
_BEHIND = 2  # the material is read this far behind an edge
_LEAST_SLOPE = 0.02  # in levels a pixel
_WEAK = 0.35  # a ray with less than this share of the rim's usual slope has met no edge
_IN_SHADOW = 0.5  # an edge may be this much weaker still, if the ray meets a shadow's edge too


class Rays(NamedTuple):
    """The rows of one float32 block."""

    expected: np.ndarray  # the form's radius
    radius: np.ndarray  # of the edge
    strength: np.ndarray  # the edge's slope, or 0 if the ray met none
    flatness: np.ndarray  # the product of the slopes beside the peak, over its square: 0 sharp, 1 flat
    trace: np.ndarray  # the steepest slope either way just at the form, however faint
    within: np.ndarray  # the level a little inside the form; for a bore, 1 less that
    beyond: np.ndarray  # and a little outside it


@inline
def rays_of(block: np.ndarray) -> Rays:
    return Rays(block[0], block[1], block[2], block[3], block[4], block[5], block[6])


class Fan:
    """The rays of one rim. `skipped` masks those of the FIRST_RAYS that are not to shape the form."""

    def __init__(self, levels: np.ndarray, centre: complex, radius: float, is_bore: bool, skipped: np.ndarray) -> None:
        count = max(_FEWEST_RAYS, LANES * round(2 * np.pi * radius / LANES))
        self.waves, self.block = _waves(count), np.empty((len(Rays._fields), count), np.float32)
        self.form = np.zeros(TERMS)
        memory = self.form, np.empty((len(Rays._fields), FIRST_RAYS), np.float32), np.empty(_SAMPLES, np.float32)
        first_waves = _waves(FIRST_RAYS)
        self.least_slope = _cast(levels, centre, radius, is_bore, skipped, first_waves, self.waves, *memory, self.block)


@lru_cache(256)
def _waves(count: int) -> np.ndarray:
    """As `Polar.waves`, for evenly spread rays."""
    along = directions(count)
    waves = [part for k in range(1, HARMONICS + 1) for part in ((along**k).real, (along**k).imag)]
    return np.array([np.ones(count), *waves], np.float32)


@kernel
def _cast(
    levels: np.ndarray,
    centre: complex,
    radius: float,
    is_bore: bool,
    skipped: np.ndarray,
    first_waves: np.ndarray,
    waves: np.ndarray,
    form: np.ndarray,
    first_block: np.ndarray,
    samples: np.ndarray,
    block: np.ndarray,
) -> float:
    """Find the form, and then fill the block. Gives the least slope of an edge."""
    reach = min(max(_LEAST_REACH, int(_REACH_SHARE * radius)), _MAX_REACH)
    form[0], wide = radius, min(max(reach, int(_BORE_SHARE * radius)), _MAX_REACH)
    wanted = _Wanted(wide if is_bore else reach, _LEAST_SLOPE, _NEAR_BORE if is_bore else _NEAR, is_bore)
    _find_edges(levels, centre, form, first_waves, wanted, samples, first_block)
    least = _find_form(rays_of(first_block), first_waves, skipped, is_bore, form)
    _find_edges(levels, centre, form, waves, _Wanted(reach, least, _NEAR, is_bore), samples, block)
    return least


class _Wanted(NamedTuple):
    reach: int
    least_slope: float
    near: float  # as _NEAR
    is_bore: bool  # the level rises outwards at its edge


@inline
def _find_form(first: Rays, waves: np.ndarray, skipped: np.ndarray, is_bore: bool, form: np.ndarray) -> float:
    """Gives the least slope of an edge. The first rays are used up."""
    strength, radii = load(first.strength, 0, FIRST_RAYS), load(first.radius, 0, FIRST_RAYS)
    least = max(_WEAK * ranked(strength, int64(FIRST_RAYS * 2 // 3)), _LEAST_SLOPE)
    usable = (strength > least) & (load(skipped, 0, FIRST_RAYS) == 0)
    if is_bore and bits(usable):
        form[0] = ranked(where(usable, radii, np.inf), count_bits(bits(usable)) // 2)
        for term in (1, 2):
            form[term] = 2 * total(where(usable, radii - form[0], 0) * load(waves[term], 0, FIRST_RAYS)) / FIRST_RAYS
    store(first.strength, 0, where(usable, 1, 0))
    fit_form(Polar(first.radius, first.strength, first.trace, first.flatness, waves), int64(FIRST_RAYS), form)
    return least


@step
def _find_edges(
    levels: np.ndarray,
    centre: complex,
    form: np.ndarray,
    waves: np.ndarray,
    wanted: _Wanted,
    scratch: np.ndarray,
    block: np.ndarray,
) -> None:
    rays, half, samples, slopes = rays_of(block), wanted.reach + _MARGIN, scratch[0], scratch[1]
    for i in range(0, waves.shape[1], LANES):
        expected, cos, sin = radii_of(form, waves, i), load(waves[1], i, LANES), load(waves[2], i, LANES)
        for k in range(2 * half + 1):
            distance = max(expected + (k - half), 0)
            level = levels_at(levels, centre.real + distance * cos, centre.imag + distance * sin)
            store(samples, k * LANES, 1 - level if wanted.is_bore else level)
        for k in range(2, 2 * half - 1):
            far, near = _row(samples, k - 2) - _row(samples, k + 2), _row(samples, k - 1) - _row(samples, k + 1)
            store(slopes, k * LANES, (far + 2 * near) * (1 / 8))
        store(rays.expected, i, expected)
        store(rays.within, i, _row(samples, half - BESIDE))
        store(rays.beyond, i, _row(samples, half + BESIDE))
        store(
            rays.trace, i, max(max(abs(_row(slopes, half - 1)), abs(_row(slopes, half))), abs(_row(slopes, half + 1)))
        )
        _locate_edges(samples, slopes, wanted, rays, i)


@inline
def _row(rows: np.ndarray, k: int) -> Vector:
    return load(rows, k * LANES, LANES)


@inline
def _locate_edges(samples: np.ndarray, slopes: np.ndarray, wanted: _Wanted, rays: Rays, i: int) -> None:
    """The steepest edge near the form that has the material behind it. A shadow's edge may be steeper, but has not."""
    half = wanted.reach + _MARGIN
    steepest = best = offset = before = peak = after = full(0, float32, LANES)
    for k in range(_MARGIN, half + wanted.reach + 1):
        inner, slope, outer = _row(slopes, k - 1), _row(slopes, k), _row(slopes, k + 1)
        is_edge = (slope > _IN_SHADOW * wanted.least_slope) & (slope > inner) & (slope >= outer)
        behind = 1 - _row(samples, k + _BEHIND) if wanted.is_bore else _row(samples, k - _BEHIND)
        behind = min(max(behind, NO_MATERIAL), 1)
        merit = where(is_edge, slope * behind * behind * (1 / (1 + abs(k - half) / wanted.near)), 0)
        wins, best, steepest = merit > best, max(merit, best), where(is_edge, max(slope, steepest), steepest)
        offset, peak = where(wins, k - half, offset), where(wins, slope, peak)
        before, after = where(wins, inner, before), where(wins, outer, after)
    found = steepest > wanted.least_slope
    offset += 0.5 * (after - before) / (2 * peak - before - after)
    store(rays.radius, i, load(rays.expected, i, LANES) + where(found, offset, 0))
    store(rays.strength, i, where(found, peak, 0))
    store(rays.flatness, i, where(found, max(before, 0) * max(after, 0) / (peak * peak), 0))
