"""Learns an appearance model from good parts, and sets its limits by cross-validation.

A *stray* is an outlier among the taught parts, which is left out of the model.
"""

from collections.abc import Sequence
from functools import cache, partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from lastream.inspection.appearance.centring import PROFILE_RINGS
from lastream.inspection.appearance.describer import FILTERS, Describer
from lastream.inspection.appearance.distance_limits import (
    MAD_TO_SIGMA,
    PASS_RATE,
    cell_limit,
    narrowest_limit,
    prediction_limit,
)
from lastream.inspection.appearance.features import COLUMNS, ROWS, Look
from lastream.inspection.appearance.form import USUAL, Form, Specimen, Unwrapped, is_mostly_seen
from lastream.inspection.appearance.form_learning import MAX_LIGHT_SLOPE, learn_form
from lastream.inspection.appearance.groups import find_looks, group_pictures
from lastream.inspection.appearance.memory import BLOCK, MemoryBank, Metric
from lastream.inspection.appearance.model import AppearanceModel, gain_of
from lastream.inspection.appearance.shapes import misfit, most_varied, with_gaps_filled
from lastream.inspection.appearance.stains import rejecting_stains
from lastream.inspection.appearance.unwrap import REACH
from lastream.measurement.outline import RAYS
from lastream.values.geometry import Circle

FOLDS = 4

# These were set on bottle mouths, castings, biscuits and ray-traced washers.
# A part is suspect if its distance exceeds the median by a factor, plus this many standard deviations.
_SUSPECT_SIGMAS = 3.0
_SUSPECT_FACE_FACTOR = 1.4  # for the face alone
_SUSPECT_FACTOR = 1.7  # for the whole part
_STRAY_SCORE = 1.5  # a suspect that scores more, by a model of the other parts, is a stray
_STRAY_SCORE_IN_PACK = 3.0  # set on one blister pack
_MIN_TINT_LIMIT = np.array([0.6, 0.4, 0.4])  # in root levels: a tenth more light, or about 8 levels of one colour
_TINT_HEADROOM = 1.5
_PARTS_FOR_A_TAIL = 20  # with fewer, the colours' median distance stands in for their 90th percentile
_MIN_PARTS_TO_SCREEN = 4
_RIM_BLUR = 0.06  # in radii
_PATTERN_ROUNDS = 3  # of aligning the parts' patterns and averaging them
_VIEWS_WANTED = 200  # of different parts. Fewer parts are augmented with rotated views.
_MAX_VIEWS = 600  # of all their pictures
_POSE_JITTER = 0.007  # in radii: the random error in place and size that augmented views get
_SHAPES_PASS_RATE = 0.995
_MIN_SHAPE_LIMITS = np.array([0.025, 0.013])  # for the two distances of a Misfit
_ADDED_SCORE = 0.6  # the most that a part scores once it has been added to a model


class AppearanceFit(NamedTuple):
    """A trained model, and what training found. All the other fields have one entry for each specimen."""

    model: AppearanceModel
    unwrapped: list[Unwrapped]
    scores: np.ndarray  # by a memory bank that was built without it
    is_stray: np.ndarray  # it is so unlike the others that it was left out
    groups: np.ndarray  # a number that the pictures of one part share
    looks: np.ndarray  # for a good part's first view 0, or 1 if it has a second, rarer appearance; otherwise -1


def train(
    specimens: Sequence[Specimen],
    in_pack: int = 1,
    is_circle: bool = True,
    bore: float = 0.0,
    describer: Describer = FILTERS,
    parts: Sequence[int] | None = None,
) -> AppearanceFit:
    """Learn a model from pictures of good parts.

    Args:
        specimens: The parts.
        in_pack: How many parts pass or fail together. A pack's pockets glint and blur the rims, so a stray must stand
            out more.
        is_circle: Whether the rim is left to the gauge.
        bore: The diameter of a bore that is left to the gauge, as a share of the part's.
        describer: What computes the features.
        parts: A number for each specimen, if some are views of one part, which must then pass in all of them.
    """
    form = learn_form(specimens, is_circle, bore)
    pass_rate = PASS_RATE ** (1 / in_pack)
    numbers = np.arange(len(specimens)) if parts is None else np.array(parts)
    screened = _fit_without_strays(specimens, form, numbers, in_pack, pass_rate)
    if describer == FILTERS:
        return screened
    # The filters find the strays and looks for any describer: they are quick, and the thresholds were set on them.
    form = form._replace(describer=describer)
    fit = _fit(specimens, form, _Views.of(specimens, form, numbers), screened.is_stray, pass_rate)[0]
    return fit._replace(looks=screened.looks)


def _fit_without_strays(
    specimens: Sequence[Specimen], form: Form, parts: np.ndarray, in_pack: int, pass_rate: float
) -> AppearanceFit:
    """Fit all the parts, and then again without those that prove to be strays."""
    views = _Views.of(specimens, form, parts)
    fit = partial(_fit, specimens, form, views, pass_rate=pass_rate)
    training, features, held_out = fit(np.zeros(len(specimens), bool))
    if len(specimens) < _MIN_PARTS_TO_SCREEN:
        return training
    open_bore = float(np.median([specimen.bore for specimen in specimens]))
    faces = _face_distances(features, views.unwrapped, open_bore)
    suspects = _are_outliers(faces, _SUSPECT_FACE_FACTOR) | _are_outliers(held_out, _SUSPECT_FACTOR)
    suspects |= training.scores > 2 * _STRAY_SCORE
    if not suspects.any() or suspects.all():
        return training
    # One that the others' model only just rejects is more likely a rare good part, which the model should know.
    without = fit(suspects)[0]
    is_stray = suspects & (without.scores > (_STRAY_SCORE if in_pack == 1 else _STRAY_SCORE_IN_PACK))
    return without if np.array_equal(is_stray, suspects) else fit(is_stray)[0]


def extend(model: AppearanceModel, specimens: Sequence[Specimen]) -> AppearanceModel:
    """Return the model with more good parts in its memory bank. Its limit does not change."""
    parts = [model.form.unwrap(specimen) for specimen in specimens]
    features = np.stack([model.features(part.look) for part in parts])
    memory = model.memory.extended(features, _ADDED_SCORE * model.limit)
    colours = np.vstack([model.colours, *(model.colour(part.look) for part in parts)])
    traced = (part.shape for part in parts if part.shape is not None and is_mostly_seen(part.shape))
    shapes = np.vstack([model.shapes, *map(with_gaps_filled, traced)])
    return model._replace(memory=memory, colours=colours, shapes=shapes, parts=model.parts + len(specimens))


class _Views(NamedTuple):
    """The specimens, unwrapped. If they are few, each is also sampled on rotated rays, as augmentation."""

    unwrapped: list[Unwrapped]
    turned: list[list[Look]]  # the rotated views of each
    parts: np.ndarray  # for each, a number that the views of one pass through the picture share
    groups: np.ndarray  # for each, a number that all the pictures of one part share

    @classmethod
    def of(cls, specimens: Sequence[Specimen], form: Form, parts: np.ndarray) -> "_Views":
        unwrapped = [form.unwrap(specimen) for specimen in specimens]
        groups = group_pictures([each.look for each in unwrapped], parts)
        wanted = min(_VIEWS_WANTED // len(np.unique(groups)), _MAX_VIEWS // len(specimens))
        turns = min(max(wanted, 1), form.describer.most_turns)
        rng = np.random.default_rng(0)
        if turns == 1:
            return cls(unwrapped, [[] for _ in specimens], parts, groups)
        turned = []
        for specimen in specimens:
            phases = ((np.arange(1, turns) + rng.random()) * form.describer.turn_rays / turns).round(1).tolist()
            errors = (_POSE_JITTER * rng.normal(size=(turns - 1, 3))).tolist()
            placed = form.place(specimen)
            views = (
                form.unwrap_placed(placed, USUAL, phase, complex(x, y), growth)
                for phase, (x, y, growth) in zip(phases, errors, strict=True)
            )
            turned.append([view.look for view in views])
        return cls(unwrapped, turned, parts, groups)


def _fit(
    specimens: Sequence[Specimen], form: Form, views: _Views, is_stray: np.ndarray, pass_rate: float
) -> tuple[AppearanceFit, np.ndarray, np.ndarray]:
    """Fit a model to all but the strays. Also returns the features of those parts, and their held-out distances."""
    numbers = np.flatnonzero(~is_stray).tolist()
    good = [views.unwrapped[n] for n in numbers]
    groups = views.groups[numbers]
    spectrum, tones, features = _learn_pattern([each.look for each in good])
    turned = [[look.features(spectrum, gain_of(look, tones)) for look in views.turned[n]] for n in numbers]
    taught = np.stack([[own, *others] for own, others in zip(features, turned, strict=True)])
    folds = _folds(groups)
    held_out = _held_out_distances(taught, good, folds, form.describer.metric)
    colours, units, tints = _learn_colours([gain_of(each.look, tones) * each.look.colour for each in good], groups)
    shapes, shape_limits, shape_scores = _learn_shapes(good, folds, form.radius_px)
    channels = min(3, *(np.atleast_3d(each.image).shape[2] for each in specimens))
    parts = views.parts[numbers]
    worst_views = np.array([held_out[parts == part].max() for part in np.unique(parts)])
    limit = cell_limit(worst_views, pass_rate, len(np.unique(groups)))
    memory = MemoryBank.of(taught.reshape(-1, *taught.shape[2:]), form.describer.metric)
    model = AppearanceModel(
        form,
        spectrum,
        tones,
        memory,
        max(limit, form.describer.min_limit),
        len(worst_views),
        channels,
        colours,
        units,
        shapes,
        shape_limits,
    )
    lowest_limit = max(narrowest_limit(worst_views), form.describer.min_limit)
    model = rejecting_stains(model, [specimens[n] for n in numbers], lowest_limit)
    scores = np.zeros(len(specimens))
    scores[~is_stray] = np.max([held_out / model.limit, tints, shape_scores], axis=0)
    scores[is_stray] = [model.compare(specimens[n]).score for n in np.flatnonzero(is_stray).tolist()]
    firsts = np.unique(parts, return_index=True)[1]
    looks = np.full(len(specimens), -1)
    looks[np.array(numbers)[firsts]] = find_looks((features[firsts] - memory.mean) @ memory.whitening, groups[firsts])
    return AppearanceFit(model, views.unwrapped, scores, is_stray, views.groups, looks), features, held_out


def _folds(groups: np.ndarray) -> np.ndarray:
    """Return each picture's cross-validation fold. Pictures of one part share a fold, and so do consecutive parts."""
    _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
    if len(firsts) < 2:  # all show one part, so only its pictures can be told apart
        firsts = numbers = np.arange(len(groups))
    ranks = np.argsort(np.argsort(firsts))
    return np.asarray(ranks[numbers] * min(FOLDS, len(firsts)) // len(firsts))


def _learn_shapes(
    parts: Sequence[Unwrapped], folds: np.ndarray, radius_px: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the outlines to keep, the limits on a Misfit, and each part's score by the outlines of other folds."""
    is_traced = np.array([part.shape is not None and is_mostly_seen(part.shape) for part in parts])
    seen = np.array([part.shape for part in compress(parts, is_traced)], np.float32).reshape(-1, RAYS)
    shapes = np.array([with_gaps_filled(shape) for shape in seen], np.float32).reshape(-1, RAYS)
    scores = np.zeros(len(parts))
    own_folds = folds[is_traced]
    least = _MIN_SHAPE_LIMITS * max(1.0, 1 / (_MIN_SHAPE_LIMITS[0] * radius_px))  # at least a pixel
    if len(np.unique(own_folds)) < 2:
        return shapes, 2 * least, scores
    others = {fold: shapes[own_folds != fold] for fold in np.unique(own_folds).tolist()}
    misfits = np.array([misfit(shape, others[fold]).distances for shape, fold in zip(seen, own_folds, strict=True)])
    limits = [
        prediction_limit(own.clip(floor / 3), _SHAPES_PASS_RATE, len(shapes))
        for own, floor in zip(misfits.T, least, strict=True)
    ]
    limits = np.maximum(limits, least)
    scores[is_traced] = (misfits / limits).max(axis=1)
    return most_varied(shapes), limits, scores


def _learn_pattern(looks: Sequence[Look]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean pattern's spectrum, the median tones, and each part's features against the others' pattern."""
    tones = np.median([look.tones for look in looks], axis=0)
    gains = [gain_of(look, tones) for look in looks]
    powers = [np.abs(look.spectrum).sum() for look in looks]
    usual = looks[np.argsort(powers)[len(looks) // 2]].spectrum  # neither a blank part nor a blotted one
    for _ in range(_PATTERN_ROUNDS):
        upright = [gain * look.spectrum * look.turn_from(usual).conj() for look, gain in zip(looks, gains, strict=True)]
        usual = np.mean(upright, axis=0)
    patterns_of_others = [usual + (usual - own) / max(len(looks) - 1, 1) for own in upright]
    features = list(map(Look.features, looks, patterns_of_others, gains))
    return usual, tones, np.stack(features)


def _face_distances(features: np.ndarray, parts: Sequence[Unwrapped], bore: float) -> np.ndarray:
    """Return each face's median distance from several small sets of other parts.

    In one large set, two parts with the same defect would vouch for each other. The belt is left out, as a mark on it
    is normal however rare it is.
    """
    count = len(parts)
    edges = np.arange(ROWS + 1) * REACH / ROWS
    innermost = bore + _RIM_BLUR if bore else 0.0
    is_face = (edges[:-1] >= innermost) & (edges[1:] <= 1 - _RIM_BLUR / 2)
    off_face = np.tile(~is_face[:, None], COLUMNS)
    sets = min(max(count // 5, 8), count, 12)
    distances = np.full((sets, count), np.nan)
    for first in range(sets):
        memory = MemoryBank.of(features[first::sets], FILTERS.metric._replace(size=2 * BLOCK))
        for n in np.flatnonzero(np.arange(count) % sets != first).tolist():
            ignored = parts[n].ignored
            distances[first, n] = memory.anomaly(features[n], off_face if ignored is None else off_face | ignored)[0]
    return np.asarray(np.nanmedian(distances, axis=0))


def _are_outliers(distances: np.ndarray, factor: float) -> np.ndarray:
    """Return a mask of the distances that exceed the upper end of the usual scatter by this factor."""
    logs = np.log(distances.clip(FILTERS.min_limit / factor))
    excess = logs - np.median(logs)
    return np.asarray(excess > np.log(factor) + _SUSPECT_SIGMAS * MAD_TO_SIGMA * np.median(np.abs(excess)))


def _learn_colours(faces: Sequence[np.ndarray], groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the colours in units of their limit, those units, and each one's distance to the nearest other part."""
    colours = np.array(faces) / _MIN_TINT_LIMIT
    is_other = groups[:, None] != groups if len(set(groups.tolist())) > 1 else ~np.eye(len(groups), dtype=bool)
    apart = np.linalg.norm(colours[:, None] - colours, axis=2).min(axis=1, where=is_other, initial=np.inf)
    apart[np.isinf(apart)] = 0
    usual = np.quantile(apart, 0.9 if len(colours) >= _PARTS_FOR_A_TAIL else 0.5)
    limit = max(_TINT_HEADROOM * float(usual), _TINT_HEADROOM * float(np.sqrt(colours.var(axis=0).sum())), 1.0)
    return colours / limit, _MIN_TINT_LIMIT * limit, apart / limit


def _held_out_distances(
    taught: np.ndarray, parts: Sequence[Unwrapped], folds: np.ndarray, metric: Metric
) -> np.ndarray:
    """Return each part's distance from a memory bank of the other folds. `taught` has its features at each turn."""
    distances = np.zeros(len(parts))
    if not folds.any():
        return distances
    for fold in np.unique(folds):
        memory = MemoryBank.of(taught[folds != fold].reshape(-1, *taught.shape[2:]), metric)
        for n in np.flatnonzero(folds == fold).tolist():
            distances[n] = memory.anomaly(taught[n, 0], parts[n].ignored).distance
    return distances


@cache
def exercise_appearance() -> None:
    """Run each kernel once, so that none compiles in mid-stream."""
    specimen = Specimen(np.zeros((64, 64), np.uint8), 255, Circle(32, 32, 20), [Circle(72, 32, 20).outline()])
    form = Form(20.0, np.zeros(PROFILE_RINGS, np.float32), 255, is_traced=True, face=0.0, most_slope=MAX_LIGHT_SLOPE)
    part = form.unwrap(specimen)
    form._replace(radius_px=400.0).unwrap(specimen._replace(others=()))
    form.picture(specimen).balanced(np.ones(3))
    features = part.look.features(part.look.spectrum, 1.0)
    MemoryBank.of(features[None]).anomaly(features)
    assert part.shape is not None
    misfit(part.shape, np.ones((1, RAYS), np.float32))
