"""From the parts that were shown to a recipe, which is then tried on parts that it was not fitted to."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lastream.calibration.model import Calibration
from lastream.inspection.appearance.describer import FILTERS, Describer
from lastream.inspection.appearance.file import AppearanceFile
from lastream.inspection.appearance.training import FOLDS, AppearanceFit, train
from lastream.inspection.checks.appearance import MOST_COVERED, MOST_COVERED_UNGAUGED, specimen_of
from lastream.inspection.judge import NEVER_WHOLE, NOT_ROUND, judge_measurement
from lastream.inspection.recipe import Recipe, Rules
from lastream.teaching.features import Survey, teach_features
from lastream.teaching.limits import Taught, as_keys, prediction_factor, quantities_of, teach_limits, teach_rims
from lastream.teaching.optics import BETTER_LIGHT, LEAST_TOLERANCE_SIGMAS, UNCERTAIN_PX, OpticsAdvice, assess_optics
from lastream.teaching.proof import LEAST_TO_PROVE, Proof
from lastream.teaching.samples import Sample, sort_by_size
from lastream.teaching.series import ReadingSeries, robust_sigma
from lastream.teaching.variety import Variety, assess_variety
from lastream.values.errors import InputError
from lastream.values.geometry import Circle
from lastream.values.measurement import Reading
from lastream.values.verdict import Finding

BORE_AGREEMENT = 0.8  # this share of the parts must agree on having one, or not, for it to be judged
MOST_STRAYS, MANY_STRAYS = 1 / 2, 1 / 3
MOST_UNGAUGED = 0.05  # of the good parts; with more, the rims are left to the appearance
MOST_UNGAUGED_SHARP, SHARP_RIM_PX = 0.25, 0.6  # if the rest have no higher flaw, as the look would pass wrong sizes
MOST_FEATURE_REJECTS = 0.02  # of the good parts; a feature that is found less surely is left to the appearance
WIDE_SPREAD = 0.03  # of the diameter
LEAST_OVAL_SPREAD, OVAL_HEADROOM = 0.01, 0.03
POSE_STEP = 0.01  # of the diameter: how finely the pose gives it
ROUGH_STRAY_SIGMAS = 10.0  # the sizes of rough parts have long tails
NOT_ROUND_STRAY = "it is not round"
BELOW_BAD = 0.95  # of a bad part's score, where the limit goes if it must be lowered
LEAST_KEPT = 0.9  # of the good parts must still pass then


class Stray(NamedTuple):
    name: str
    why: str


@dataclass(frozen=True, slots=True)
class Lesson:
    used: int  # parts from which the limits come
    taught: list[Taught]
    model: AppearanceFile
    strays: list[Stray]
    proof: Proof
    optics: list[OpticsAdvice]
    warnings: list[str]
    variety: Variety
    weights: Path | None = None  # the folder of a deep look's network

    @property
    def recipe(self) -> Recipe:
        keys = as_keys(self.taught)
        look = {"model": self.model} | ({"weights": str(self.weights)} if self.weights else {})
        return Recipe.model_validate(keys | {"appearance": keys.get("appearance", {}) | look})

    def below(self, scores: Sequence[float]) -> "Lesson":
        """With the limit of the appearance lowered under as many of these scores as the good parts allow."""
        floor = np.quantile(self.proof.scores, LEAST_KEPT, method="higher")
        factor = min((BELOW_BAD * score for score in scores if floor <= BELOW_BAD * score < 1), default=1.0)
        if factor == 1 or len(self.proof.scores) < LEAST_TO_PROVE:
            return self
        lowered = AppearanceFile.of(self.model.model().stricter(factor))
        return replace(self, model=lowered, proof=self.proof._replace(scores=self.proof.scores / factor))

    def having_tried(self, bad: int, escapes: Sequence[str]) -> "Lesson":
        proof = self.proof
        return replace(self, proof=proof._replace(bad=proof.bad + bad, escapes=[*proof.escapes, *escapes]))


def learn(
    samples: Sequence[Sample],
    calibration: Calibration | None = None,
    in_pack: int = 1,
    bad: Sequence[Sample] = (),
    describer: Describer = FILTERS,
) -> Lesson:
    """`bad` parts must be rejected, as strays must. Raises InputError if no recipe could be trusted."""
    if not samples:
        raise InputError(
            "No round part was seen whole, so there is nothing to learn. "
            "See what the camera shows with `lastream run` or `lastream inspect`."
        )
    parts, others, crumbs = sort_by_size(samples)
    others = _since_first_part(others, parts)
    _require_one_kind(parts, others)
    teacher = _Teacher(parts, calibration, in_pack, describer)
    why = teacher.why | {sample: f"it is {sample.diameter_px:.0f} px across, unlike the parts" for sample in others}
    strays = [Stray(sample.name, why[sample]) for sample in samples if sample in why]
    if len(teacher.why) > MOST_STRAYS * len(parts):
        raise _too_many(strays, len(samples) - len(crumbs))
    taught, proof = teacher.teach_and_prove()
    measured, are_moving = [s.measurement for s in teacher.good if s.measurement], any(len(s.views) > 1 for s in parts)
    optics, variety = assess_optics(measured, are_moving) if measured else [], teacher.variety()
    warnings = [*variety.warnings, *teacher.warnings(), *_poor_picture(optics)]
    model = AppearanceFile.of(teacher.training.model)
    lesson = Lesson(len(teacher.good), taught, model, strays, proof, optics, warnings, variety, describer.weights)
    why, samples = why | dict.fromkeys(bad, "it was shown as bad"), [*samples, *bad]
    passing = _passing(list(why), lesson, calibration)
    # A part that only looked odd among a few others, and is like the good ones in the end, is no stray.
    why = {sample: text for sample, text in why.items() if not (sample in passing and sample in teacher.odd_looking)}
    if passing := {sample: score for sample, score in passing.items() if sample in why}:
        lesson = lesson.below(list(passing.values()))
        passing = _passing(list(passing), lesson, calibration)
    escapes = [f"{sample.name} was left out, but passes" for sample in passing if sample in bad]
    if like_good := [sample for sample in passing if sample not in bad]:
        why = {sample: text for sample, text in why.items() if sample not in like_good}
        odd = f"Odd, but within the limits of the good parts: {len(like_good):,}, such as {like_good[0].name}."
        lesson = replace(lesson, warnings=[*lesson.warnings, f"{odd} If it is bad, show it with --bad."])
    lesson = replace(lesson, strays=[Stray(sample.name, why[sample]) for sample in samples if sample in why])
    return lesson.having_tried(len(why), escapes)


def _since_first_part(others: Sequence[Sample], parts: Sequence[Sample]) -> list[Sample]:
    """A belt's holes are told from objects only once the part is known, so in a stream the first may be holes."""
    first_frame = min(sample.place.frame for sample in parts)
    return [s for s in others if s.place.still or s.is_gauged or not 0 < s.place.frame < first_frame]


def _require_one_kind(parts: Sequence[Sample], others: Sequence[Sample]) -> None:
    if rounds := [sample for sample in others if sample.is_round]:
        ReadingSeries.of(
            "outer diameter", [(s, Reading(s.diameter_px, 0)) for s in (*parts, *rounds)]
        ).require_one_size()
    if len(others) >= len(parts):
        stray = Stray(
            others[0].name, f"it is {others[0].diameter_px:.0f} px across, against {parts[0].diameter_px:.0f}"
        )
        raise _too_many([stray] * len(others), len(parts) + len(others))


def _too_many(strays: Sequence[Stray], count: int) -> InputError:
    return InputError(
        f"{len(strays):,} of the {count:,} parts are unlike the rest, such as {': '.join(strays[0])}. "
        "Teach with good parts of one kind."
    )


class _Teacher:
    """Sorts parts of about one size into the good and the strays, and fits recipes to the good."""

    training: AppearanceFit

    def __init__(
        self, parts: Sequence[Sample], calibration: Calibration | None, in_pack: int, describer: Describer
    ) -> None:
        self._describer = describer
        self._parts, self._calibration, self._in_pack = parts, calibration, in_pack
        self.why: dict[Sample, str] = {}  # of each stray
        self.odd_looking: set[Sample] = set()
        self._poses: dict[Sample, Circle] = {}
        self._overlapped: set[Sample] = set()
        rounds = [sample for sample in parts if sample.is_round]
        is_circle = sum(sample.is_circle for sample in rounds) > len(parts) / 2
        self._is_circle, self._bore_share = is_circle, 0.0
        self._most_covered = MOST_COVERED if is_circle else MOST_COVERED_UNGAUGED
        unlike = {sample: NOT_ROUND_STRAY for sample in parts if is_circle and not sample.is_round}
        unlike |= self._train([sample for sample in parts if sample.view and sample not in unlike])
        alike = [sample for sample in parts if sample not in unlike and sample not in self._overlapped]
        ungauged = sum(not sample.is_gauged for sample in alike)
        flaws = [s.measurement.px["rim_defect"].value for s in alike if s.measurement and s.is_gauged]
        allowed = MOST_UNGAUGED_SHARP if flaws and np.median(flaws) < SHARP_RIM_PX else MOST_UNGAUGED
        self.is_gauged = is_circle and ungauged <= max(allowed * len(alike), 1) and ungauged < len(alike) / 2
        self.bore: bool | None = None
        self._sort_by_rims() if self.is_gauged else self._sort_by_pose()
        fit_for_look = [s for s in self._poses if s not in self.why and s not in unlike and s not in self._overlapped]
        self.why = unlike | self.why
        bores = [share for sample in fit_for_look if self.bore and (share := _bore_share(sample))]
        self._is_circle, self._bore_share = self.is_gauged, round(float(np.median(bores or [0])), 4)
        has_changed = bores or self.is_gauged != is_circle or len(fit_for_look) < len(self._poses.keys() - unlike)
        if fit_for_look and has_changed:
            self.why = self._train(fit_for_look) | self.why
        self._clear = [sample for sample in parts if sample not in self.why and sample not in self._overlapped]
        self.good = [s for s in self._clear if (s.is_gauged if self.is_gauged else s in self._poses)]
        if not self.good:
            raise InputError("No part was seen clear of the others, so there is nothing to learn. Lay them apart.")
        self._surveys = {s: Survey.of(s, s.view, calibration) for s in self.good if s.view}

    def teach_and_prove(self) -> tuple[list[Taught], Proof]:
        """Each good part is judged by limits that were fitted to the others."""
        tried = [sample for sample in self._clear if sample in self._scores]
        folds = FOLDS if len(self.good) >= LEAST_TO_PROVE else 1
        taught, doubts = self._fit(self.good), []
        for fold in range(folds):
            held_out = tried[fold::folds]
            known = [sample for sample in self.good if sample not in held_out]
            limits = self._fit(known) if folds > 1 and known else taught
            limits = [each for each in limits if each.section in {"", *(own.section for own in taught)}]
            doubts += self._doubts(held_out, limits)
        unsure = {
            key
            for key in set().union(*doubts)
            if key and sum(key in own for own in doubts) > MOST_FEATURE_REJECTS * len(tried)
        }
        order = [sample for fold in range(folds) for sample in tried[fold::folds]]
        scores = np.array([self._scores[sample] for sample in order])
        held_back = np.array([bool(own - unsure) for own in doubts], bool)
        unseen = len(self._overlapped - self.why.keys())
        proof = Proof(order, scores, held_back, len({self._groups[sample] for sample in order}), unseen)
        return [each for each in taught if each.section not in unsure], proof

    def variety(self) -> Variety:
        looked_at = [sample for sample in self.good if sample in self._groups]
        groups, looks = ([own[sample] for sample in looked_at] for own in (self._groups, self._looks))
        return assess_variety(looked_at, groups, looks, len(self.good))

    def warnings(self) -> Iterator[str]:
        if len(self.why) > MANY_STRAYS * len(self._parts):
            yield "Over a third of the parts are unlike the rest, and will be rejected. Is this one kind of part?"
        sizes = ReadingSeries.gauged(self.good, "outer_diameter") if self.is_gauged else self._diameters(self.good)
        if robust_sigma(sizes.values) > WIDE_SPREAD * sizes.median:
            span = f"{sizes.text(sizes.values.min())} to {sizes.text(sizes.values.max())} {sizes.unit}"
            yield f"Diameters range from {span}, so the limits are wide. Is this one kind of part, seen squarely?"
        if self.is_gauged and (sigma := float(np.median(sizes.sigmas))) > UNCERTAIN_PX * sizes.pixel:
            tolerance = f"+/- {sizes.text(LEAST_TOLERANCE_SIGMAS * sigma)} {sizes.unit}"
            yield f"This picture holds no tolerance under {tolerance} on the diameter. {BETTER_LIGHT}"
        if not (self.is_gauged or self.training.model.form.is_traced):
            yield "The outlines are not clear against the belt, so only the face, mean size and ovality are judged."
        elif not self.is_gauged:
            yield "The rims are too rough, toothed or faint to gauge. Their outline, look and mean size are judged."
        elif self.bore is None:
            bores = len(ReadingSeries.gauged(self.good, "inner_diameter").values)
            yield f"Only {bores:,} of the parts show a bore, so it is not judged. If all have one, add contrast."
        if hidden := len(self._parts) - len(self.why) - len(self.good):
            yield (
                f"Left out, as part of the rim could not be seen: {hidden:,}."
                if self.is_gauged
                else f"Left out: {hidden:,}."
            )

    def _train(self, samples: Sequence[Sample]) -> dict[Sample, str]:
        """Gives the strays."""
        owners = [number for number, sample in enumerate(samples) for _ in sample.views]
        specimens = [specimen_of(view, _bore_share(sample)) for sample in samples for view in sample.views]
        training = train(specimens, self._in_pack, self._is_circle, self._bore_share, self._describer, owners)
        self.training, firsts = training, np.searchsorted(owners, range(len(samples)))
        self._scores = dict(zip(samples, np.maximum.reduceat(training.scores, firsts).tolist(), strict=True))
        self._groups = dict(zip(samples, training.groups[firsts].tolist(), strict=True))
        self._looks = dict(zip(samples, np.maximum.reduceat(training.looks, firsts).clip(0).tolist(), strict=True))
        for sample, first in zip(samples, firsts.tolist(), strict=True):
            views = training.unwrapped[first : first + len(sample.views)]
            clear = [view for view in views if view.covered <= self._most_covered]
            self._poses[sample] = (clear or views)[0].pose
            if not clear:
                self._overlapped.add(sample)
        strays = list(compress(samples, np.logical_and.reduceat(training.is_stray, firsts)))
        self.odd_looking.update(strays)
        return {sample: f"its appearance scores {self._scores[sample]:.2f}" for sample in strays}

    def _sort_by_rims(self) -> None:
        whole = [s for s in self._parts if s.measurement and not s.measurement.hidden]
        bored = set(ReadingSeries.gauged(whole, "inner_diameter").samples)
        if max(len(bored), len(whole) - len(bored)) >= BORE_AGREEMENT * len(whole):
            self.bore = 2 * len(bored) > len(whole)
        if sum(bool(sample.measurement and sample.measurement.blocked) for sample in bored) > (
            1 - BORE_AGREEMENT
        ) * len(bored):
            self.bore = None  # something belongs in it, such as a hub or a mesh
        self.why = {sample: NOT_ROUND_STRAY for sample in self._parts if not sample.is_round}
        for sample in whole:
            if sample.measurement and sample.measurement.defect.kind == "gap":
                self.why[sample] = f"a gap in the {sample.measurement.defect.rim} rim"
            elif self.bore and sample.measurement and sample.measurement.blocked:
                self.why[sample] = "something in its bore"
            elif self.bore is not None and self.bore != (sample in bored):
                self.why[sample] = "no bore" if self.bore else "a bore"
        # The first reason found is kept: sizes come first, then a defect, then the flaws that a defect also causes.
        sizes_and_flaws = (each for each in quantities_of(self.bore) if each.limited != "min")
        for quantity in sorted(sizes_and_flaws, key=lambda each: (each.is_flaw, each.reason is not None)):
            series = ReadingSeries.gauged(whole, quantity.name)
            if not quantity.is_flaw:
                series.require_one_size()
            self.why = dict(series.strays(quantity.is_flaw)) | self.why

    def _sort_by_pose(self) -> None:
        series = self._diameters(list(self._poses))
        series.require_one_size()
        self.why = dict(series.strays(sigmas=ROUGH_STRAY_SIGMAS))

    def _diameters(self, samples: Sequence[Sample]) -> ReadingSeries:
        return ReadingSeries.of(
            "mean diameter", [(s, Reading(2 * self._poses[s].radius, 0)) for s in samples if s in self._poses]
        )

    def _fit(self, good: Sequence[Sample]) -> list[Taught]:
        strays, surveys = list(self.why), [self._surveys[sample] for sample in good if sample in self._surveys]
        if self.is_gauged:
            taught = list(teach_rims(good, strays, self.bore))
            names = ("outer_diameter", "inner_diameter")[: 1 + bool(self.bore)]
            rims = [float(np.median([s.measurement.px[name].value for s in good if s.measurement])) for name in names]
        else:
            taught, rims = list(self._teach_shape(good, strays)), [2 * self.training.model.form.radius_px]
        return taught + (teach_features(surveys, rims) if surveys else [])

    def _teach_shape(self, good: Sequence[Sample], strays: Sequence[Sample]) -> Iterator[Taught]:
        yield Taught("round", False, "The rim is not gauged, so it need not be a circle")
        meaning, outside = "The mean of the long and the short axis", self._diameters(strays).values
        sizes = self._diameters(good)
        yield teach_limits("appearance.diameter", meaning, sizes, headroom=POSE_STEP * sizes.median, strays=outside)
        ratios = np.array([short / long for long, short in (self._poses[sample].half_axes for sample in good)])
        reach = prediction_factor(len(good)) * max(float(ratios.std()), LEAST_OVAL_SPREAD)
        least = math.floor(100 * min(np.median(ratios) - reach, ratios.min() - OVAL_HEADROOM)) / 100
        seen = f"{ratios.min():.2f} to {ratios.max():.2f}"
        yield Taught("appearance.min_oval_ratio", max(least, 0.1), "The short axis over the long one", seen)

    def _doubts(self, samples: Sequence[Sample], taught: Sequence[Taught]) -> list[set[str]]:
        """For each part the features whose limits do not pass it, and "" if those on its size and rims do not."""
        keys = as_keys(taught)
        shape = keys.pop("appearance", {})
        rules, doubts = Rules(Recipe.model_validate(keys), self._calibration), []
        for sample in samples:
            views = [sample.view] if sample.view else []
            own = {
                key for check in rules.checks for view in views if check.examine(view).findings for key in check.keys
            }
            if self.is_gauged:
                fails = bool(judge_rims(sample, rules))
            else:
                (long, short), (size,) = self._poses[sample].half_axes, self._diameters([sample]).values
                limits = shape["diameter_mm" if sample.mm_per_px else "diameter_px"]
                fails = not limits["min"] <= size <= limits["max"] or short < shape["min_oval_ratio"] * long
            doubts.append(own | {""} if fails else own)
        return doubts


def _bore_share(sample: Sample) -> float:
    sizes = sample.measurement.px if sample.measurement else {}
    return sizes["inner_diameter"].value / sizes["outer_diameter"].value if "inner_diameter" in sizes else 0.0


def judge_rims(sample: Sample, rules: Rules) -> list[Finding]:
    if not (rules.criteria and rules.recipe and rules.recipe.round):
        return []
    if sample.measurement is None:
        return [NEVER_WHOLE if sample.is_round else NOT_ROUND]
    return judge_measurement(sample.measurement, rules.criteria)


def _passing(samples: Sequence[Sample], lesson: Lesson, calibration: Calibration | None) -> Mapping[Sample, float]:
    """Those that the recipe passes, with their appearance scores."""
    rules, passing = Rules(lesson.recipe, calibration), {}
    for sample in samples:
        if sample.view and not judge_rims(sample, rules):
            seen = [check.examine(sample.view) for check in rules.checks]
            if not any(each.findings for each in seen):
                passing[sample] = float(seen[-1].values["appearance_score"])
    return passing


def _poor_picture(optics: Sequence[OpticsAdvice]) -> Iterator[str]:
    if topics := [finding.topic.lower() for finding in optics if finding.advice]:
        yield (
            f"The picture is poor ({', '.join(topics)}), which widens or shifts the limits, so bad parts may pass. "
            "Improve it and teach again."
        )
