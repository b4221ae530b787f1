"""Tells a rim from the belt's own marks beneath it, where those have much the part's tone.

A mark that peeps out looks like a burr, and one just beyond the rim draws the edge in. The pattern says where its marks
are only to a few pixels, so whole stretches of the rim are judged, and not single rays.
"""

from collections.abc import Callable, Iterator

import numpy as np

from lastream.measurement.casting import Rays
from lastream.measurement.material import BeltMarks

_BLUR_PX = 2.0  # a mark this near to the rim disturbs its edge
_BULGE, _FLAW = 0.5, 1.5  # heights above the form
_EXPLAINED = 0.3  # of a bulge must lie on a mark
_SLACK_RAYS = 1
_OWN_TONE = 1.06  # a material level above this is beyond the part's own
_MOST_FAINT_SLOPE, _LEAST_STEP_RAYS = 0.1, 9


def beside_marks(marks: BeltMarks, on_form: np.ndarray, outwards: np.ndarray) -> np.ndarray:
    """A mask of the rays. `outwards` are steps of a pixel out of the material."""
    beside = marks.cover(on_form + np.array([[0.0], [_BLUR_PX]]) * outwards).any(axis=0)
    return np.asarray(beside | np.roll(beside, 1) | np.roll(beside, -1))


def lost_on_marks(
    marks: BeltMarks,
    on_form: np.ndarray,
    outwards: np.ndarray,
    rays: Rays,
    cast_rising: Callable[[], Rays],
    is_bore: bool,
) -> np.ndarray:
    """A mask of the rays that a mark keeps from showing the rim.

    Over a mark, the part may still end in a faint step the other way, which `cast_rising` finds. Where that shows a
    flaw, it is written into `rays`.
    """
    beside, sign = beside_marks(marks, on_form, outwards), -1 if is_bore else 1
    if not beside.any():
        return beside
    height, is_blank = sign * (rays.radius - rays.expected), rays.strength == 0
    bulges, beyond = is_blank | (height > _BULGE), 1 - rays.within if is_bore else rays.beyond
    on_mark = marks.cover(on_form + np.where(is_blank, _BLUR_PX, height / 2) * outwards)
    lost, rising = beside & ~bulges, cast_rising()
    for run in _runs_of(beside | bulges):
        own = run[bulges[run]]
        if len(own) and beside[run].any() and (on_mark[own].mean() >= _EXPLAINED or beyond[own].max() > _OWN_TONE):
            evidence = on_mark[run] | beside[run] | (beyond[run] > _OWN_TONE)
            lost[run] = np.convolve(evidence, np.ones(2 * _SLACK_RAYS + 1))[_SLACK_RAYS:-_SLACK_RAYS] > 0
            steps = own[
                (rising.strength[own] > 0) & (rising.strength[own] < _MOST_FAINT_SLOPE) & (beyond[own] > _OWN_TONE)
            ]
            if len(steps) >= _LEAST_STEP_RAYS:
                # The step lies at the top of a dark wall, so only its changes along the run tell.
                offsets = rising.radius[steps] - rising.expected[steps]
                offsets -= np.median(offsets)
                is_flaw = np.convolve(np.abs(offsets) > _FLAW, [1, 1, 1], "same") == 3
                flaws = steps[is_flaw]
                rays.radius[flaws], rays.strength[flaws] = rays.expected[flaws] + offsets[is_flaw], 1.0
                lost[flaws] = False
    return np.asarray(lost & (is_blank | (height > -_FLAW)))


def _runs_of(mask: np.ndarray) -> Iterator[np.ndarray]:
    """The indices of each stretch of true rays, round the rim."""
    count, start = len(mask), int(mask.argmin())
    if mask.all():
        yield np.arange(count)
        return
    bounds = np.flatnonzero(np.diff(np.roll(mask, -start), append=False)) + 1 + start
    for first, end in bounds.reshape(-1, 2).tolist():
        yield np.arange(first, end) % count
