"""Learns an appearance model from good parts, and sets its limit by those that were left out of the fit."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from lastream.inspection.appearance.features import COLUMNS, ROWS, Look
from lastream.inspection.appearance.memory import BLOCK, Memory
from lastream.inspection.appearance.model import AppearanceModel, Form, Specimen, Unwrapped, gain_of
from lastream.inspection.appearance.unwrap import PROFILE_RINGS, REACH, PartPicture
from lastream.values.geometry import Circle

FOLDS = 4

# These were set on bottle mouths, castings, biscuits and ray-traced washers.
_PASSING = 0.976  # of good parts, if their distances are log-normal with the tail that was seen
_MOST_SIGMAS, _LEAST_SPREAD = 3.0, 0.1  # of the log distance
_LEAST_LIMIT = 3.8  # a smaller distance is within what no camera repeats
_STRAY_SIGMAS, _STRAY_FACE, _STRAY, _STRAY_SCORE = 3.0, 1.4, 1.7, 1.5
_STRAY_SCORE_IN_PACK = 3.0  # set on one blister pack
_LEAST_TINT = np.array([0.6, 0.4, 0.4])  # in root levels: a tenth more light, or about 8 levels of one colour
_TINT_HEADROOM, _PARTS_FOR_A_TAIL = 1.5, 20
_LEAST_TO_SCREEN = 4
_RIM_BLUR = 0.06  # in radii
_PROFILE_PARTS, _PATTERN_ROUNDS = 40, 3
_ADDED_SCORE = 0.6  # at most, for a part that has been added
_Z90, _Z95, _MAD_TO_SIGMA = 1.2816, 1.6449, 1.4826
_TAIL_EFFICIENCY = 0.27  # a spread from the median and the 90th percentile has so many degrees of freedom for each part
_HEAVIEST_TAIL = 2.0  # times the spread of the bulk; a heavier one is bad parts that were not told from the good


class AppearanceFit(NamedTuple):
    model: AppearanceModel
    unwrapped: list[Unwrapped]  # of each specimen
    scores: np.ndarray  # of each, by a memory that it had no part in
    is_stray: np.ndarray  # it is so unlike the others that it was left out


def train(specimens: Sequence[Specimen], in_pack: int = 1) -> AppearanceFit:
    """`in_pack` parts pass or fail together. Its pockets glint and blur the rims, so a stray must stand out more."""
    fit = partial(_fit, passing=_PASSING ** (1 / in_pack))
    form = _learn_form(specimens)
    unwrapped = [form.unwrap(specimen) for specimen in specimens]
    training, features, held_out = fit(specimens, form, unwrapped, np.zeros(len(specimens), bool))
    if len(specimens) < _LEAST_TO_SCREEN:
        return training
    bore = float(np.median([specimen.bore for specimen in specimens]))
    suspects = _stand_out(_face_distances(features, unwrapped, bore), _STRAY_FACE) | _stand_out(held_out, _STRAY)
    if not suspects.any():
        return training
    # One that the others' model only just rejects is more likely a rare good part, which the model should know.
    without = fit(specimens, form, unwrapped, suspects)[0]
    is_stray = suspects & (without.scores > (_STRAY_SCORE if in_pack == 1 else _STRAY_SCORE_IN_PACK))
    return without if np.array_equal(is_stray, suspects) else fit(specimens, form, unwrapped, is_stray)[0]


def extend(model: AppearanceModel, specimens: Sequence[Specimen]) -> AppearanceModel:
    """The model with more good parts in its memory. Its limit stays."""
    looks = [model.form.unwrap(specimen).look for specimen in specimens]
    memory = model.memory.extended(np.stack([model.features(look) for look in looks]), _ADDED_SCORE * model.limit)
    colours = np.vstack([model.colours, *map(model.colour, looks)])
    return model._replace(memory=memory, colours=colours, parts=model.parts + len(specimens))


def _fit(
    specimens: Sequence[Specimen], form: Form, unwrapped: list[Unwrapped], is_stray: np.ndarray, passing: float
) -> tuple[AppearanceFit, np.ndarray, np.ndarray]:
    """Also gives the features of the good parts, and their distances when they are left out."""
    good = [each for each, stray in zip(unwrapped, is_stray, strict=True) if not stray]
    spectrum, tones, features = _describe([each.look for each in good])
    held_out = _held_out(features, good)
    colours, units, tints = _learn_colours([gain_of(each.look, tones) * each.look.colour for each in good])
    channels, limit = min(3, *(np.atleast_3d(each.image).shape[2] for each in specimens)), _limit(held_out, passing)
    model = AppearanceModel(form, spectrum, tones, Memory.of(features), limit, len(good), channels, colours, units)
    scores = np.zeros(len(specimens))
    scores[~is_stray] = np.maximum(held_out / limit, tints)
    scores[is_stray] = [model.compare(specimens[n]).score for n in np.flatnonzero(is_stray).tolist()]
    return AppearanceFit(model, unwrapped, scores, is_stray), features, held_out


def _learn_form(specimens: Sequence[Specimen]) -> Form:
    radius_px = float(np.median([specimen.rough.radius for specimen in specimens]))
    form = Form(radius_px, np.zeros(0), max(specimen.white_level for specimen in specimens))
    pictures: list[PartPicture] = [form.picture(each) for each in specimens[:: len(specimens) // _PROFILE_PARTS + 1]]
    poses = [picture.centred() for picture in pictures]
    first = np.median([picture.profile(pose) for picture, pose in zip(pictures, poses, strict=True)], axis=0)
    profiles = [picture.profile(picture.scaled_to(pose, first)) for picture, pose in zip(pictures, poses, strict=True)]
    return form._replace(profile=np.median(profiles, axis=0))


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
        memory = Memory.of(features[first::sets], 2 * BLOCK)
        for n in np.flatnonzero(np.arange(count) % sets != first).tolist():
            ignored = parts[n].ignored
            distances[first, n] = memory.departure(features[n], off_face if ignored is None else off_face | ignored)[0]
    return np.asarray(np.nanmedian(distances, axis=0))


def _stand_out(distances: np.ndarray, factor: float) -> np.ndarray:
    """Which lie this many times beyond the usual scatter."""
    logs = np.log(distances.clip(_LEAST_LIMIT / factor))
    excess = logs - np.median(logs)
    return np.asarray(excess > np.log(factor) + _STRAY_SIGMAS * _MAD_TO_SIGMA * np.median(np.abs(excess)))


def _learn_colours(faces: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The colours in units of their limit, those units, and each one's distance from the nearest other."""
    colours = np.array(faces) / _LEAST_TINT
    apart = np.sort(np.linalg.norm(colours[:, None] - colours, axis=2), axis=1)[:, min(1, len(colours) - 1)]
    usual = np.quantile(apart, 0.9 if len(colours) >= _PARTS_FOR_A_TAIL else 0.5)
    limit = max(_TINT_HEADROOM * float(usual), 1.0)
    return colours / limit, _LEAST_TINT * limit, apart / limit


def _held_out(features: np.ndarray, parts: Sequence[Unwrapped]) -> np.ndarray:
    folds = min(FOLDS, len(parts))
    distances, fold_of = np.zeros(len(parts)), np.arange(len(parts)) % folds
    for fold in range(folds if folds > 1 else 0):
        memory = Memory.of(features[fold_of != fold])
        for n in np.flatnonzero(fold_of == fold).tolist():
            distances[n] = memory.departure(features[n], parts[n].ignored).distance
    return distances


def _limit(distances: np.ndarray, passing: float) -> float:
    """By the tail and not by the worst, which one odd part would decide."""
    from scipy.special import stdtrit  # here, as only teaching needs it

    logs = np.log(distances.clip(1e-3))
    middle, high = np.quantile(logs, [0.5, 0.9])
    spread = min((high - middle) / _Z90, _HEAVIEST_TAIL * _MAD_TO_SIGMA * np.median(np.abs(logs - middle)))
    if passing > _PASSING:  # in a pack the tail is heavy with good parts
        spread = (spread + max(spread, (float(np.quantile(logs, 0.95)) - middle) / _Z95)) / 2
    count = len(distances)
    factor = float(stdtrit(max(_TAIL_EFFICIENCY * count, 1), passing)) * math.sqrt(1 + math.pi / 2 / count)
    sigmas = min(factor, _MOST_SIGMAS)  # that of a prediction interval about a median
    return max(float(np.exp(middle + sigmas * max(spread, _LEAST_SPREAD))), _LEAST_LIMIT)


@cache
def exercise_appearance() -> None:
    """Run each kernel once, so that none compiles in mid-stream."""
    specimen = Specimen(np.zeros((64, 64), np.uint8), 255, Circle(32, 32, 20), [Circle(72, 32, 20).outline()])
    look = Form(20.0, np.zeros(PROFILE_RINGS, np.float32), 255).unwrap(specimen).look
    features = look.features(look.spectrum, 1.0)
    Memory.of(features[None]).departure(features)
