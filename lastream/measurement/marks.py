"""Tells a rim from the belt's own marks beneath it, where those have much the part's tone.

A mark that peeps out looks like a burr, and one just beyond the rim draws the edge in. The pattern says where its marks
are only to a few pixels, so whole stretches of the rim are judged, and not single rays. A burr that adjoins a
mark is told from it by a copy of that mark, laid exactly over it.
"""

from collections.abc import Callable, Iterator

import numpy as np

from lastream.measurement.casting import Rays
from lastream.measurement.material import BeltMarks, Patch

_BLUR_PX, _DRAWING_PX = 2.0, 3.5  # a mark this near to the rim merges with it; one this near draws its edge in
_PEAK_FLANKS = 1.5  # a burr's hidden peak, over the flank that shows
_BULGE, _FLAW = 0.5, 1.5  # heights above the form
_EXPLAINED = 0.3  # of a bulge must lie on a mark
_SLACK_RAYS = 1
_OWN_TONE = 1.06  # a material level above this is beyond the part's own
_MOST_FAINT_SLOPE, _LEAST_STEP_RAYS, _FLAW_RAYS = 0.1, 7, 3
_STEP_PX = 1.5  # to either side of a faint step, where its levels are read
# A mark is matched with its copies on these rings beyond the rim, and on some rays to either side of it.
_AROUND_PX, _FLANK_RAYS = np.array([2.0, 4.0, 6.0, 8.0]), 4
# The shifts that are tried, in whole pixels and then in thirds.
_SEARCH = [(steps + 1j * steps[:, None]).ravel() for steps in (np.arange(-5.0, 6), np.arange(-1, 2) / 3)]
_SHADOW_TO_SOLID = 0.3, 0.8  # material levels are clipped to this, as the copy lies in no part's shadow
_TIP_PX = 0.75  # within a bulge's edge
_MATCHING, _LACKING = 0.06, 0.65  # differences of material level; good parts reached 0.45 on three ray-traced belts


def _within(marks: BeltMarks, on_form: np.ndarray, outwards: np.ndarray, reach_px: float) -> np.ndarray:
    """A mask of the rays that have a mark so near. `outwards` are steps of a pixel out of the material."""
    near = marks.cover(on_form + np.array([[0.0], [reach_px]]) * outwards).any(axis=0)
    return np.asarray(near | np.roll(near, 1) | np.roll(near, -1))


def lost_on_marks(
    marks: BeltMarks,
    patch: Patch,
    on_form: np.ndarray,
    outwards: np.ndarray,
    rays: Rays,
    cast_rising: Callable[[], Rays],
    is_bore: bool,
) -> tuple[np.ndarray, float]:
    """A mask of the rays that a mark keeps from showing the rim, and how high a burr that runs into them may be.

    Over a mark, the part may still end in a faint step the other way, which `cast_rising` finds. Where that shows a
    flaw, it is written into `rays`.
    """
    near, sign = _within(marks, on_form, outwards, _DRAWING_PX), -1 if is_bore else 1
    if not near.any():
        return near, 0.0
    beside = _within(marks, on_form, outwards, _BLUR_PX)
    height, is_blank = sign * (rays.radius - rays.expected), rays.strength == 0
    bulges, beyond = is_blank | (height > _BULGE), 1 - rays.within if is_bore else rays.beyond
    on_mark = marks.cover(on_form + np.where(is_blank, _BLUR_PX, height / 2) * outwards)
    lost, rising = (near | beside) & ~bulges, cast_rising()
    for run in _runs_of(beside | bulges):
        own = run[bulges[run]]
        if len(own) and beside[run].any() and (on_mark[own].mean() >= _EXPLAINED or beyond[own].max() > _OWN_TONE):
            evidence = on_mark[run] | beside[run] | (beyond[run] > _OWN_TONE)
            lost[run] |= np.convolve(evidence, np.ones(2 * _SLACK_RAYS + 1))[_SLACK_RAYS:-_SLACK_RAYS] > 0
            tall = own[(height[own] > _FLAW) & ~is_blank[own]]
            if len(tall):
                tips = on_form[tall] + (height[tall] - _TIP_PX) * outwards[tall]
                wider = np.arange(run[0] - _FLANK_RAYS, run[0] + len(run) + _FLANK_RAYS, 2) % len(height)
                around = (on_form[wider] + _AROUND_PX[:, None] * outwards[wider]).ravel()
                lost[tall[_lacking_in_copies(marks, patch, around, tips)]] = False
            steps = run[lost[run] & (rising.strength[run] > 0) & (rising.strength[run] < _MOST_FAINT_SLOPE)]
            heights = sign * (rising.radius - rising.expected)[steps]
            is_flaw, heights = _flaws_in_steps(marks, patch, on_form[steps], outwards[steps], heights)
            flaws = steps[is_flaw]
            rays.radius[flaws], rays.strength[flaws] = rays.expected[flaws] + sign * heights[is_flaw], 1.0
            lost[flaws], is_blank[flaws], height[flaws] = False, False, heights[is_flaw]
    lost &= is_blank | (height > -_FLAW)
    flanks = height[~(lost | is_blank) & (np.roll(lost, 1) | np.roll(lost, -1)) & (height > _FLAW)]
    return lost, _PEAK_FLANKS * float(flanks.max(initial=0))


def _flaws_in_steps(
    marks: BeltMarks, patch: Patch, on_form: np.ndarray, outwards: np.ndarray, heights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which of a row of faint steps at these heights show a burr or a chip, and their heights above the usual one."""
    if len(heights) < _FLAW_RAYS:
        return np.zeros(len(heights), bool), heights
    within, half_way, beyond = patch.levels_in(
        marks.frame, on_form + np.array([heights - _STEP_PX, heights / 2, heights + _STEP_PX]) * outwards
    )
    is_step = (beyond > _OWN_TONE) & (np.minimum(within, half_way) > 2 - _OWN_TONE)  # with no belt before the mark
    # A step may lie at the top of a dark wall, within the form. So a chip shows only against the others.
    usual = min(float(np.quantile(heights[is_step], 0.6)), 0) if is_step.sum() >= _LEAST_STEP_RAYS else None
    heights = heights - (usual or 0)
    is_off = is_step & ((heights > _FLAW) | ((heights < -_FLAW) & (usual is not None)))
    in_a_row = np.convolve(is_off, np.ones(_FLAW_RAYS), "same") == _FLAW_RAYS
    return is_off & (np.convolve(in_a_row, np.ones(_FLAW_RAYS), "same") > 0), heights


def without_marks(profiles: np.ndarray) -> np.ndarray:
    """Material levels on rays out of the material. One that has fallen to the belt's rises again only on a mark."""
    is_outside = np.arange(profiles.shape[1]) > profiles.shape[1] // 2
    beyond = np.minimum.accumulate(np.where(is_outside, profiles, np.inf), axis=1)
    return np.asarray(np.minimum(profiles, np.maximum(beyond, 0)))


def _lacking_in_copies(marks: BeltMarks, patch: Patch, around: np.ndarray, tips: np.ndarray) -> np.ndarray:
    """A mask of the `tips` that are bare belt in the copy that best matches them and the positions `around` them.

    It is empty if none matches, as when parts hide them all.
    """
    positions, middle = np.append(tips, around), complex(around.mean())
    own = patch.levels_in(marks.frame, positions[None])[0]
    solid, least, lacking = own.clip(*_SHADOW_TO_SOLID), _MATCHING, np.zeros(len(tips), bool)
    for shift in marks.copies(middle) - middle:
        for shifts in _SEARCH:
            levels = patch.levels_in(marks.frame, positions + (shift + shifts)[:, None])
            misfits = np.abs(levels.clip(*_SHADOW_TO_SOLID) - solid).mean(axis=1)
            best = misfits.argmin()
            shift += shifts[best]
        if misfits[best] < least:
            least, lacking = misfits[best], (own - levels[best])[: len(tips)] > _LACKING
            if least < _MATCHING / 2 and not lacking.any():
                break
    return lacking


def _runs_of(mask: np.ndarray) -> Iterator[np.ndarray]:
    """The indices of each stretch of true rays, round the rim."""
    count, start = len(mask), int(mask.argmin())
    if mask.all():
        yield np.arange(count)
        return
    bounds = np.flatnonzero(np.diff(np.roll(mask, -start), append=False)) + 1 + start
    for first, end in bounds.reshape(-1, 2).tolist():
        yield np.arange(first, end) % count
