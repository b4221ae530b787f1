"""Casts a ray through each pixel of a rim, and finds the edge on each ray.

Unlike the detector, this keeps edges that stray far from the circle, because they are the defects. Lengths are in the
patch's pixels, and levels are material levels, as `material` defines them. A *form* is as `fit` defines it.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lastream.imaging.ranks import value_at_rank
from lastream.imaging.sampling import directions
from lastream.kernels.jit import float32, inline, int64, kernel, step
from lastream.kernels.simd import LANES, Vector, bits, count_bits, full, load, store, total, where
from lastream.measurement.fit import HARMONICS, TERMS, Polar, fit_form, radii_of
from lastream.measurement.material import levels_at

FIRST_RAYS = 64  # these find the form, along which the full set of rays is then cast
BESIDE = 3  # the levels are read this far to either side of the expected radius
NO_MATERIAL = 0.5  # a ray with no edge and a lower level than this has found a gap

_FEWEST_RAYS = 48
_REACH_SHARE = 0.17  # an edge is looked for within this share of the radius from the form,
_LEAST_REACH, _MAX_REACH = 5, 40  # but within these bounds
_MARGIN = 3  # samples beyond the reach, for the slope filter and the peak's neighbours
# The shape of the scratch space for one vector of rays: their samples, and their slopes.
_SAMPLES = (2, 2 * (_MAX_REACH + _MARGIN) + 1, LANES)
_NEAR = 3.0  # an edge this far from the expected radius counts for half
# A bore's first rays search more widely, as the detector may have taken a shadow for its rim.
_NEAR_BORE = 12.0
_BORE_SHARE = 0.45
_BEHIND = 2  # the material is read this far behind an edge
_LEAST_SLOPE = 0.02  # in levels a pixel
_WEAK_SLOPE_SHARE = 0.35  # a ray with less than this share of the rim's usual slope has met no edge
_SHADOW_SLOPE_SHARE = 0.5  # an edge may be this much weaker still, if the ray meets a shadow's edge too


class Rays(NamedTuple):
    """The rows of one float32 block."""

    expected: np.ndarray  # the form's radius
    radius: np.ndarray  # of the edge
    strength: np.ndarray  # the edge's slope, or 0 if the ray met none
    flatness: np.ndarray  # the product of the slopes beside the peak, over its square: 0 sharp, 1 flat
    trace: np.ndarray  # the steepest slope of either sign right at the form, however faint
    within: np.ndarray  # the level a little inside the form; for a bore, 1 less that
    beyond: np.ndarray  # the same, a little outside it


_RAY_ROWS = len(Rays._fields)


@inline
def rays_of(block: np.ndarray) -> Rays:
    return Rays(block[0], block[1], block[2], block[3], block[4], block[5], block[6])


class Fan:
    """The rays of one rim, once they have been cast. `skipped` masks the FIRST_RAYS that must not shape the form."""

    __slots__ = ("block", "form", "least_slope", "waves")

    def __init__(self, levels: np.ndarray, centre: complex, radius: float, is_bore: bool, skipped: np.ndarray) -> None:
        count = max(_FEWEST_RAYS, LANES * round(2 * np.pi * radius / LANES))
        self.waves = waves = ray_waves(count)
        self.block = block = np.empty((_RAY_ROWS, count), np.float32)  # see `rays_of`
        self.form = form = np.zeros(TERMS)
        first_block = np.empty((_RAY_ROWS, FIRST_RAYS), np.float32)
        samples = np.empty(_SAMPLES, np.float32)
        self.least_slope = _cast(
            levels, centre, radius, is_bore, skipped, ray_waves(FIRST_RAYS), waves, form, first_block, samples, block
        )


@lru_cache(256)
def ray_waves(count: int) -> np.ndarray:
    """Return `Polar.waves` for so many evenly spread rays."""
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
    """Find the form with the first rays, and then fill `block`. Return the least slope that counts as an edge."""
    reach = min(max(_LEAST_REACH, int(_REACH_SHARE * radius)), _MAX_REACH)
    wide = min(max(reach, int(_BORE_SHARE * radius)), _MAX_REACH)
    form[0] = radius
    search = _EdgeSearch(wide if is_bore else reach, _LEAST_SLOPE, _NEAR_BORE if is_bore else _NEAR, is_bore)
    _find_edges(levels, centre, form, first_waves, search, samples, first_block)
    least = _find_form(rays_of(first_block), first_waves, skipped, is_bore, form)
    _find_edges(levels, centre, form, waves, _EdgeSearch(reach, least, _NEAR, is_bore), samples, block)
    return least


class _EdgeSearch(NamedTuple):
    reach: int
    least_slope: float
    near: float  # an edge this far from the form counts for half
    is_bore: bool  # the level rises outwards at its edge


@inline
def _find_form(first: Rays, waves: np.ndarray, skipped: np.ndarray, is_bore: bool, form: np.ndarray) -> float:
    """Fit `form` to the first rays, whose rows are overwritten. Return the least slope that counts as an edge."""
    strength = load(first.strength, 0, FIRST_RAYS)
    radii = load(first.radius, 0, FIRST_RAYS)
    least = max(_WEAK_SLOPE_SHARE * value_at_rank(strength, int64(FIRST_RAYS * 2 // 3)), _LEAST_SLOPE)
    usable = (strength > least) & (load(skipped, 0, FIRST_RAYS) == 0)
    if is_bore and bits(usable):
        form[0] = value_at_rank(where(usable, radii, np.inf), count_bits(bits(usable)) // 2)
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
    search: _EdgeSearch,
    scratch: np.ndarray,
    block: np.ndarray,
) -> None:
    """Fill a block of Rays, by sampling along each ray to either side of the form."""
    rays = rays_of(block)
    samples, slopes = scratch[0], scratch[1]
    half = search.reach + _MARGIN
    for i in range(0, waves.shape[1], LANES):
        expected = radii_of(form, waves, i)
        cos, sin = load(waves[1], i, LANES), load(waves[2], i, LANES)
        for k in range(2 * half + 1):
            distance = max(expected + (k - half), 0)
            level = levels_at(levels, centre.real + distance * cos, centre.imag + distance * sin)
            store(samples, k * LANES, 1 - level if search.is_bore else level)
        for k in range(2, 2 * half - 1):
            far = _row(samples, k - 2) - _row(samples, k + 2)
            near = _row(samples, k - 1) - _row(samples, k + 1)
            store(slopes, k * LANES, (far + 2 * near) * (1 / 8))
        store(rays.expected, i, expected)
        store(rays.within, i, _row(samples, half - BESIDE))
        store(rays.beyond, i, _row(samples, half + BESIDE))
        beside_form = max(abs(_row(slopes, half - 1)), abs(_row(slopes, half + 1)))
        store(rays.trace, i, max(beside_form, abs(_row(slopes, half))))
        _locate_edges(samples, slopes, search, rays, i)


@inline
def _row(rows: np.ndarray, k: int) -> Vector:
    return load(rows, k * LANES, LANES)


@inline
def _locate_edges(samples: np.ndarray, slopes: np.ndarray, search: _EdgeSearch, rays: Rays, i: int) -> None:
    """Store the steepest edge near the form that has material behind it.

    A shadow's edge may be steeper, but has none.
    """
    half = search.reach + _MARGIN
    steepest = best = offset = before = peak = after = full(0, float32, LANES)
    for k in range(_MARGIN, half + search.reach + 1):
        inner, slope, outer = _row(slopes, k - 1), _row(slopes, k), _row(slopes, k + 1)
        is_edge = (slope > _SHADOW_SLOPE_SHARE * search.least_slope) & (slope > inner) & (slope >= outer)
        behind = 1 - _row(samples, k + _BEHIND) if search.is_bore else _row(samples, k - _BEHIND)
        behind = min(max(behind, NO_MATERIAL), 1)
        merit = where(is_edge, slope * behind * behind * (1 / (1 + abs(k - half) / search.near)), 0)
        steepest = where(is_edge, max(slope, steepest), steepest)
        wins = merit > best
        best = max(merit, best)
        offset = where(wins, k - half, offset)
        before, peak, after = where(wins, inner, before), where(wins, slope, peak), where(wins, outer, after)
    found = steepest > search.least_slope
    offset += 0.5 * (after - before) / (2 * peak - before - after)
    store(rays.radius, i, load(rays.expected, i, LANES) + where(found, offset, 0))
    store(rays.strength, i, where(found, peak, 0))
    store(rays.flatness, i, where(found, max(before, 0) * max(after, 0) / (peak * peak), 0))
