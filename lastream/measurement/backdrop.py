"""What a patterned belt shows behind a rim, from its copies of that place elsewhere in the frame.

A *strip* has a row for each ray of a rim, and a column for each of OFFSETS along it, out of the material.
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
_BELT, _MARK = 0.4, 0.85  # shares of the marks' usual level: samples below the first are belt, above the second mark
_MARK_QUANTILE = 0.6  # of the latter, some of which lie on an edge
_LEAST_SAMPLES = 10


class Backdrop(NamedTuple):
    shares: np.ndarray  # a strip: how much of each sample is a mark, whether or not the part hides it
    known: np.ndarray  # a strip: 1, or 0 where no copy is in view
    mark_level: float  # a material level


def backdrop_of(
    marks: BeltMarks, patch: Patch, on_form: np.ndarray, outwards: np.ndarray, near: np.ndarray
) -> Backdrop:
    """Only the rays that are `near` a mark are looked up. `outwards` are steps of one of the patch's pixels."""
    rays = np.flatnonzero(near)
    copies, in_view = marks.copies(on_form[rays, None] + _SAMPLED * outwards[rays, None])
    levels = patch.levels_in(marks.frame, copies.reshape(len(rays), -1)).reshape(copies.shape)
    shares, known = np.zeros((len(near), LANES), np.float32), np.ones((len(near), LANES), np.float32)
    scratch = np.empty(in_view.size + LANES, np.float32)
    return Backdrop(shares, known, _fill(levels, in_view, rays, patch.mark_level, scratch, shares, known))


@kernel
def _fill(
    levels: np.ndarray,
    in_view: np.ndarray,
    rays: np.ndarray,
    usual_mark: float,
    scratch: np.ndarray,
    shares: np.ndarray,
    known: np.ndarray,
) -> float:
    """From the `levels` of three copies of each sample. Gives the level of the marks here."""
    for n in range(len(rays)):
        for k in range(len(_SAMPLED)):
            a, b, c = levels[n, k, 0], levels[n, k, 1], levels[n, k, 2]
            levels[n, k, 0] = max(min(a, b), min(max(a, b), c)) / usual_mark
    belt = _usual(levels, in_view, float32(-np.inf), float32(_BELT), 0.5, 0.0, scratch)
    mark = _usual(levels, in_view, float32(_MARK), float32(np.inf), _MARK_QUANTILE, 1.0, scratch)
    for n, ray in enumerate(rays):
        for column in range(LANES):
            k = min(max(column - 1, 0), 2 * REACH)
            known[ray, column] = in_view[n, k]
            shares[ray, column] = in_view[n, k] * min(max((levels[n, k, 0] - belt) / (mark - belt), 0), 1)
    return mark * usual_mark


@inline
def _usual(
    levels: np.ndarray, in_view: np.ndarray, low: float, high: float, share: float, default: float, scratch: np.ndarray
) -> float:
    """A quantile of the levels between two bounds."""
    count = 0
    for n in range(levels.shape[0]):
        for k in range(levels.shape[1]):
            scratch[count] = levels[n, k, 0]
            count += in_view[n, k] and low < levels[n, k, 0] < high
    return quantile(scratch, count, share) if count >= _LEAST_SAMPLES else default
