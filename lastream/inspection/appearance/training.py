"""Learns an appearance model from good parts, and sets its limit by those that were left out of the fit."""

import math
from collections.abc import Sequence
from functools import cache, partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from lastream.inspection.appearance.describer import FILTERS, Describer
from lastream.inspection.appearance.features import COLUMNS, ROWS, Look
from lastream.inspection.appearance.form import USUAL, Form, Specimen, Unwrapped, is_mostly_seen
from lastream.inspection.appearance.form_learning import MOST_SLOPE, learn_form
from lastream.inspection.appearance.groups import find_looks, group_pictures
from lastream.inspection.appearance.memory import BLOCK, Memory, Metric
from lastream.inspection.appearance.model import AppearanceModel, gain_of
from lastream.inspection.appearance.shapes import completed, misfit, varied
from lastream.inspection.appearance.unwrap import PROFILE_RINGS, REACH
from lastream.measurement.outline import RAYS
from lastream.values.geometry import Circle

FOLDS = 4

# These were set on bottle mouths, castings, biscuits and ray-traced washers.
_PASSING = 0.972  # of good parts, if their distances are log-normal with the tail that was seen
_MOST_SIGMAS, _LEAST_SPREAD = 3.0, 0.1  # of the log distance
_FEW_PARTS, _FEW_PARTS_SIGMAS = 12, 2.0
_STRAY_SIGMAS, _STRAY_FACE, _STRAY, _STRAY_SCORE = 3.0, 1.4, 1.7, 1.5
_STRAY_SCORE_IN_PACK = 3.0  # set on one blister pack
_LEAST_TINT = np.array([0.6, 0.4, 0.4])  # in root levels: a tenth more light, or about 8 levels of one colour
_TINT_HEADROOM, _PARTS_FOR_A_TAIL = 1.5, 20
_LEAST_TO_SCREEN = 4
_RIM_BLUR = 0.06  # in radii
_PATTERN_ROUNDS = 3
_VIEWS_WANTED, _MOST_VIEWS = 200, 600  # of different parts, and of all their pictures
_POSE_PLAY = 0.007  # in radii: how far those views are off in place and size
_SHAPES_PASSING, _LEAST_MISFITS = 0.995, np.array([0.025, 0.013])
_ADDED_SCORE = 0.6  # at most, for a part that has been added
_Z90, _Z95, _MAD_TO_SIGMA = 1.2816, 1.6449, 1.4826
_TAIL_EFFICIENCY = 0.27  # a spread from the median and the 90th percentile has so many degrees of freedom for each part
_HEAVIEST_TAIL = 2.0  # times the spread of the bulk; a heavier one is bad parts that were not told from the good


class AppearanceFit(NamedTuple):
    model: AppearanceModel
    unwrapped: list[Unwrapped]  # of each specimen
    scores: np.ndarray  # of each, by a memory that it had no part in
    is_stray: np.ndarray  # it is so unlike the others that it was left out
    groups: np.ndarray  # of each: a number that the pictures of one part share
    looks: np.ndarray  # of each good part's first view: 0, or 1 if it has a second, rarer look. The others have -1.


def train(
    specimens: Sequence[Specimen],
    in_pack: int = 1,
    is_circle: bool = True,
    bore: float = 0.0,
    describer: Describer = FILTERS,
    parts: Sequence[int] | None = None,
) -> AppearanceFit:
    """`in_pack` parts pass or fail together. Its pockets glint and blur the rims, so a stray must stand out more.

    The rim of a part that `is_circle` is left to the gauge, as is a `bore` of that share of its diameter. `parts`
    numbers the specimens, if some are views of one part, which must pass in all of them.
    """
    form, passing = learn_form(specimens, is_circle, bore), _PASSING ** (1 / in_pack)
    numbers = np.arange(len(specimens)) if parts is None else np.array(parts)
    screened = _screened(specimens, form, numbers, in_pack, passing)
    if describer == FILTERS:
        return screened
    # The filters pick the strays and the looks for any describer: they are quick, and the thresholds are theirs.
    form = form._replace(describer=describer)
    fit = _fit(specimens, form, _Views.of(specimens, form, numbers), screened.is_stray, passing)[0]
    return fit._replace(looks=screened.looks)


def _screened(
    specimens: Sequence[Specimen], form: Form, parts: np.ndarray, in_pack: int, passing: float
) -> AppearanceFit:
    """A fit without the strays."""
    views = _Views.of(specimens, form, parts)
    fit = partial(_fit, specimens, form, views, passing=passing)
    training, features, held_out = fit(np.zeros(len(specimens), bool))
    if len(specimens) < _LEAST_TO_SCREEN:
        return training
    open_bore = float(np.median([specimen.bore for specimen in specimens]))
    faces = _face_distances(features, views.unwrapped, open_bore)
    suspects = _stand_out(faces, _STRAY_FACE) | _stand_out(held_out, _STRAY) | (training.scores > 2 * _STRAY_SCORE)
    if not suspects.any() or suspects.all():
        return training
    # One that the others' model only just rejects is more likely a rare good part, which the model should know.
    without = fit(suspects)[0]
    is_stray = suspects & (without.scores > (_STRAY_SCORE if in_pack == 1 else _STRAY_SCORE_IN_PACK))
    return without if np.array_equal(is_stray, suspects) else fit(is_stray)[0]


def extend(model: AppearanceModel, specimens: Sequence[Specimen]) -> AppearanceModel:
    """The model with more good parts in its memory. Its limit stays."""
    parts = [model.form.unwrap(specimen) for specimen in specimens]
    features = np.stack([model.features(part.look) for part in parts])
    memory = model.memory.extended(features, _ADDED_SCORE * model.limit)
    colours = np.vstack([model.colours, *(model.colour(part.look) for part in parts)])
    traced = (part.shape for part in parts if part.shape is not None and is_mostly_seen(part.shape))
    shapes = np.vstack([model.shapes, *map(completed, traced)])
    return model._replace(memory=memory, colours=colours, shapes=shapes, parts=model.parts + len(specimens))


class _Views(NamedTuple):
    """The specimens, unwrapped. While they are few, each is also sampled on rays between its own, as a turn would."""

    unwrapped: list[Unwrapped]
    turned: list[list[Look]]  # of each
    parts: np.ndarray  # of each: a number that the views of one passage share
    groups: np.ndarray  # of each: a number that all the pictures of one part share

    @classmethod
    def of(cls, specimens: Sequence[Specimen], form: Form, parts: np.ndarray) -> "_Views":
        unwrapped = [form.unwrap(specimen) for specimen in specimens]
        groups = group_pictures([each.look for each in unwrapped], parts)
        wanted = min(_VIEWS_WANTED // len(np.unique(groups)), _MOST_VIEWS // len(specimens))
        turns, rng = min(max(wanted, 1), form.describer.most_turns), np.random.default_rng(0)
        turned: list[list[Look]] = []
        for specimen in specimens:
            phases = ((np.arange(1, turns) + rng.random()) * form.describer.turn_rays / turns).round(1).tolist()
            errors = (_POSE_PLAY * rng.normal(size=(turns - 1, 3))).tolist()
            views = (
                form.unwrap(specimen, USUAL, phase, complex(x, y), growth)
                for phase, (x, y, growth) in zip(phases, errors, strict=True)
            )
            turned.append([view.look for view in views])
        return cls(unwrapped, turned, parts, groups)


def _fit(
    specimens: Sequence[Specimen], form: Form, views: _Views, is_stray: np.ndarray, passing: float
) -> tuple[AppearanceFit, np.ndarray, np.ndarray]:
    """Also gives the features of the good parts, and their distances when they are left out."""
    numbers = np.flatnonzero(~is_stray).tolist()
    good, groups = [views.unwrapped[n] for n in numbers], views.groups[numbers]
    spectrum, tones, features = _describe([each.look for each in good])
    turned = [[look.features(spectrum, gain_of(look, tones)) for look in views.turned[n]] for n in numbers]
    taught = np.stack([[own, *others] for own, others in zip(features, turned, strict=True)])
    folds = _folds(groups)
    held_out = _held_out(taught, good, folds, form.describer.metric)
    colours, units, tints = _learn_colours([gain_of(each.look, tones) * each.look.colour for each in good], groups)
    shapes, shape_limits, shape_scores = _learn_shapes(good, folds, form.radius_px)
    channels = min(3, *(np.atleast_3d(each.image).shape[2] for each in specimens))
    parts = views.parts[numbers]
    worst_views = np.array([held_out[parts == part].max() for part in np.unique(parts)])
    limit = _limit(worst_views, passing, len(np.unique(groups)))
    memory = Memory.of(taught.reshape(-1, *taught.shape[2:]), form.describer.metric)
    model = AppearanceModel(
        form,
        spectrum,
        tones,
        memory,
        max(limit, form.describer.least_limit),
        len(worst_views),
        channels,
        colours,
        units,
        shapes,
        shape_limits,
    )
    scores = np.zeros(len(specimens))
    scores[~is_stray] = np.max([held_out / model.limit, tints, shape_scores], axis=0)
    scores[is_stray] = [model.compare(specimens[n]).score for n in np.flatnonzero(is_stray).tolist()]
    firsts, looks = np.unique(parts, return_index=True)[1], np.full(len(specimens), -1)
    looks[np.array(numbers)[firsts]] = find_looks((features[firsts] - memory.mean) @ memory.whitening, groups[firsts])
    return AppearanceFit(model, views.unwrapped, scores, is_stray, views.groups, looks), features, held_out


def _folds(groups: np.ndarray) -> np.ndarray:
    """For each picture. Those of one part are left out together, and so are parts that came one after another."""
    _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
    if len(firsts) < 2:  # all show one part, so only its pictures can be told apart
        firsts = numbers = np.arange(len(groups))
    ranks = np.argsort(np.argsort(firsts))
    return np.asarray(ranks[numbers] * min(FOLDS, len(firsts)) // len(firsts))


def _learn_shapes(
    parts: Sequence[Unwrapped], folds: np.ndarray, radius_px: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The outlines that are kept, the limits of a misfit, and each part's score by the outlines of the other folds."""
    is_traced = np.array([part.shape is not None and is_mostly_seen(part.shape) for part in parts])
    seen = np.array([part.shape for part in compress(parts, is_traced)], np.float32).reshape(-1, RAYS)
    shapes = np.array([completed(shape) for shape in seen], np.float32).reshape(-1, RAYS)
    scores, own_folds = np.zeros(len(parts)), folds[is_traced]
    least = _LEAST_MISFITS * max(1.0, 1 / (_LEAST_MISFITS[0] * radius_px))  # a pixel, on a small part
    if len(np.unique(own_folds)) < 2:
        return shapes, 2 * least, scores
    others = {fold: shapes[own_folds != fold] for fold in np.unique(own_folds).tolist()}
    misfits = np.array([misfit(shape, others[fold]).distances for shape, fold in zip(seen, own_folds, strict=True)])
    limits = [
        _limit(own.clip(floor / 3), _SHAPES_PASSING, len(shapes)) for own, floor in zip(misfits.T, least, strict=True)
    ]
    limits = np.maximum(limits, least)
    scores[is_traced] = (misfits / limits).max(axis=1)
    return varied(shapes), limits, scores


def _describe(looks: Sequence[Look]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The usual spectrum and tones, and each part's features against the pattern of the others."""
    tones = np.median([look.tones for look in looks], axis=0)
    gains = [gain_of(look, tones) for look in looks]
    powers = [np.abs(look.spectrum).sum() for look in looks]
    usual = looks[np.argsort(powers)[len(looks) // 2]].spectrum  # neither a blank part nor a blotted one
    for _ in range(_PATTERN_ROUNDS):
        upright = [gain * look.spectrum * look.turn_from(usual).conj() for look, gain in zip(looks, gains, strict=True)]
        usual = np.mean(upright, axis=0)
    rests = [usual + (usual - own) / max(len(looks) - 1, 1) for own in upright]
    return (
        usual,
        tones,
        np.stack([look.features(rest, gain) for look, rest, gain in zip(looks, rests, gains, strict=True)]),
    )


def _face_distances(features: np.ndarray, parts: Sequence[Unwrapped], bore: float) -> np.ndarray:
    """Of each face from most of several small sets of others. In one large set, two with the same defect look alike.

    The belt is left out, as a mark on it is normal however rare it is.
    """
    count, edges = len(parts), np.arange(ROWS + 1) * REACH / ROWS
    is_face = (edges[:-1] >= (bore and bore + _RIM_BLUR)) & (edges[1:] <= 1 - _RIM_BLUR / 2)
    off_face = np.tile(~is_face[:, None], COLUMNS)
    distances = np.full((sets := min(max(count // 5, 8), count, 12), count), np.nan)
    for first in range(sets):
        memory = Memory.of(features[first::sets], FILTERS.metric._replace(size=2 * BLOCK))
        for n in np.flatnonzero(np.arange(count) % sets != first).tolist():
            ignored = parts[n].ignored
            distances[first, n] = memory.departure(features[n], off_face if ignored is None else off_face | ignored)[0]
    return np.asarray(np.nanmedian(distances, axis=0))


def _stand_out(distances: np.ndarray, factor: float) -> np.ndarray:
    """Which lie this many times beyond the usual scatter."""
    logs = np.log(distances.clip(FILTERS.least_limit / factor))
    excess = logs - np.median(logs)
    return np.asarray(excess > np.log(factor) + _STRAY_SIGMAS * _MAD_TO_SIGMA * np.median(np.abs(excess)))


def _learn_colours(faces: Sequence[np.ndarray], groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The colours in units of their limit, those units, and each one's distance from the nearest of another part."""
    colours = np.array(faces) / _LEAST_TINT
    is_other = groups[:, None] != groups if len(set(groups.tolist())) > 1 else ~np.eye(len(groups), dtype=bool)
    apart = np.linalg.norm(colours[:, None] - colours, axis=2).min(axis=1, where=is_other, initial=np.inf)
    apart[np.isinf(apart)] = 0
    usual = np.quantile(apart, 0.9 if len(colours) >= _PARTS_FOR_A_TAIL else 0.5)
    limit = max(_TINT_HEADROOM * float(usual), _TINT_HEADROOM * float(np.sqrt(colours.var(axis=0).sum())), 1.0)
    return colours / limit, _LEAST_TINT * limit, apart / limit


def _held_out(taught: np.ndarray, parts: Sequence[Unwrapped], folds: np.ndarray, metric: Metric) -> np.ndarray:
    """`taught` has the features of each part at each turn."""
    distances = np.zeros(len(parts))
    for fold in np.unique(folds) if folds.any() else ():
        memory = Memory.of(taught[folds != fold].reshape(-1, *taught.shape[2:]), metric)
        for n in np.flatnonzero(folds == fold).tolist():
            distances[n] = memory.departure(taught[n, 0], parts[n].ignored).distance
    return distances


def _limit(distances: np.ndarray, passing: float, parts: int) -> float:
    """By the tail and not by the worst, which one odd part would decide."""
    from scipy.special import stdtrit  # here, as only teaching needs it

    logs = np.log(distances.clip(1e-3))
    middle, high = np.quantile(logs, [0.5, 0.9])
    spread = min((high - middle) / _Z90, _HEAVIEST_TAIL * _MAD_TO_SIGMA * np.median(np.abs(logs - middle)))
    if passing > _PASSING:  # in a pack the tail is heavy with good parts
        spread = (spread + max(spread, (float(np.quantile(logs, 0.95)) - middle) / _Z95)) / 2
    count = len(distances)
    factor = float(stdtrit(max(_TAIL_EFFICIENCY * parts, 1), passing)) * math.sqrt(1 + math.pi / 2 / parts)
    sigmas = min(factor, _MOST_SIGMAS)  # that of a prediction interval about a median
    if min(count, 2 * parts) < _FEW_PARTS:  # too few to show a tail, so good parts are risked rather than bad ones
        sigmas, spread = _FEW_PARTS_SIGMAS, min(spread, _MAD_TO_SIGMA * np.median(np.abs(logs - middle)))
    return float(np.exp(middle + sigmas * max(spread, _LEAST_SPREAD)))


@cache
def exercise_appearance() -> None:
    """Run each kernel once, so that none compiles in mid-stream."""
    specimen = Specimen(np.zeros((64, 64), np.uint8), 255, Circle(32, 32, 20), [Circle(72, 32, 20).outline()])
    form = Form(20.0, np.zeros(PROFILE_RINGS, np.float32), 255, is_traced=True, face=0.0, most_slope=MOST_SLOPE)
    part = form.unwrap(specimen)
    form._replace(radius_px=400.0).unwrap(specimen._replace(others=()))
    features = part.look.features(part.look.spectrum, 1.0)
    Memory.of(features[None]).departure(features)
    assert part.shape is not None
    misfit(part.shape, np.ones((1, RAYS), np.float32))
