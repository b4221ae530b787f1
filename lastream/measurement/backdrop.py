"""Predicts what a patterned belt shows behind a rim, from the pattern's repeats elsewhere in the frame.

A *strip* is an array with a row for each ray of a rim, and a column for each of OFFSETS along it, out of the material.
"""

from typing import NamedTuple

import numpy as np

from lastream.imaging.ranks import quantile
from lastream.kernels.jit import float32, inline, kernel
from lastream.kernels.simd import LANES
from lastream.measurement.material import BeltMarks, Patch

REACH = 6  # to either side of the rim's form, in the patch's pixels
MIDDLE = REACH + 1  # the column on the form; those beyond the reach only repeat its ends
OFFSETS = np.arange(LANES, dtype=np.float32) - MIDDLE
_SAMPLED = np.arange(-REACH, REACH + 1.0)
_BELT_BELOW = 0.4  # a sample below this share of the marks' usual level is belt
_MARK_ABOVE = 0.85  # and one above this share is mark
_MARK_QUANTILE = 0.6  # of the mark samples, which gives the marks' level although some lie on an edge
_LEAST_SAMPLES = 10


class Backdrop(NamedTuple):
    shares: np.ndarray  # a strip: how much of each sample is a mark, whether or not the part hides it
    known: np.ndarray  # a strip: 1, or 0 where no copy is in view and beyond the reach
    mark_level: float  # a material level


def backdrop_of(
    marks: BeltMarks, patch: Patch, on_form: np.ndarray, outwards: np.ndarray, near: np.ndarray, inner_reach: int
) -> Backdrop:
    """Return the backdrop of the rays that are `near` a mark. `outwards` are steps of one of the patch's pixels.

    Samples that lie more than `inner_reach` within the form are left unknown.
    """
    rays = near.nonzero()[0]
    copies, in_view = marks.copies(on_form.take(rays)[:, None] + _SAMPLED * outwards.take(rays)[:, None])
    levels = patch.levels_in(marks.frame, copies.reshape(len(rays), -1)).reshape(copies.shape)
    shares, known = np.zeros((2, len(near), LANES), np.float32)
    known[:, MIDDLE - inner_reach : MIDDLE + REACH + 1] = 1
    scratch = np.empty(in_view.size + LANES, np.float32)
    return Backdrop(shares, known, _fill_backdrop(levels, in_view, rays, patch.mark_level, scratch, shares, known))


@kernel
def _fill_backdrop(
    levels: np.ndarray,
    in_view: np.ndarray,
    rays: np.ndarray,
    usual_mark: float,
    scratch: np.ndarray,
    shares: np.ndarray,
    known: np.ndarray,
) -> float:
    """Fill `shares` and `known` from the median `levels` of three copies of each sample. Return the marks' level."""
    for n in range(len(rays)):
        for k in range(len(_SAMPLED)):
            a, b, c = levels[n, k, 0], levels[n, k, 1], levels[n, k, 2]
            levels[n, k, 0] = max(min(a, b), min(max(a, b), c)) / usual_mark
    belt = _quantile_between(levels, in_view, float32(-np.inf), float32(_BELT_BELOW), 0.5, 0.0, scratch)
    mark = _quantile_between(levels, in_view, float32(_MARK_ABOVE), float32(np.inf), _MARK_QUANTILE, 1.0, scratch)
    for n, ray in enumerate(rays):
        for column in range(LANES):
            k = min(max(column - 1, 0), 2 * REACH)
            known[ray, column] *= in_view[n, k]
            shares[ray, column] = in_view[n, k] * min(max((levels[n, k, 0] - belt) / (mark - belt), 0), 1)
    return mark * usual_mark


@inline
def _quantile_between(
    levels: np.ndarray, in_view: np.ndarray, low: float, high: float, share: float, default: float, scratch: np.ndarray
) -> float:
    """Return a quantile of the levels that lie between two bounds, or `default` if there are too few."""
    count = 0
    for n in range(levels.shape[0]):
        for k in range(levels.shape[1]):
            scratch[count] = levels[n, k, 0]
            count += in_view[n, k] and low < levels[n, k, 0] < high
    return quantile(scratch, count, share) if count >= _LEAST_SAMPLES else default
