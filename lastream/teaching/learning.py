"""Fits one product's recipe to the parts that were shown, and cross-validates it."""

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
from lastream.teaching.limits import TaughtKey, as_keys, prediction_factor, quantities_of, teach_limits, teach_rims
from lastream.teaching.optics import BETTER_LIGHT, LEAST_TOLERANCE_SIGMAS, UNCERTAIN_PX, OpticsAdvice, assess_optics
from lastream.teaching.proof import LEAST_TO_PROVE, Proof
from lastream.teaching.samples import Sample, sort_by_size
from lastream.teaching.series import ReadingSeries, robust_sigma
from lastream.teaching.variety import Variety, assess_variety
from lastream.values.errors import InputError
from lastream.values.geometry import Circle
from lastream.values.measurement import Reading
from lastream.values.verdict import Finding

BORE_AGREEMENT = 0.8  # the bore is judged only if this share of the parts have one, or this share have none
MOST_STRAYS, MANY_STRAYS = 1 / 2, 1 / 3  # shares of the parts, above which teaching stops or warns
MOST_UNGAUGED = 0.05  # if a larger share of the good parts cannot be gauged, only the appearance judges the rims
# More may be ungauged if the other rims are this smooth, since the appearance alone would pass wrong sizes.
MOST_UNGAUGED_SHARP, SHARP_RIM_PX = 0.25, 0.6
MOST_FEATURE_REJECTS = 0.02  # a feature's limits are dropped if they reject a larger share of the good parts
WIDE_SPREAD = 0.03  # of the diameter
LEAST_OVAL_SPREAD, OVAL_HEADROOM = 0.01, 0.03
POSE_STEP = 0.01  # the resolution of a diameter that comes from the pose, as a share of it
ROUGH_STRAY_SIGMAS = 10.0  # the sizes of rough parts have long tails
NOT_ROUND_STRAY = "it is not round"
BELOW_BAD = 0.95  # a lowered score limit lies at this share of the bad part's score
LEAST_KEPT = 0.9  # share of the good parts that must still pass a lowered limit


class Stray(NamedTuple):
    """A part that was left out, as it is unlike the rest."""

    name: str
    why: str


@dataclass(frozen=True, slots=True)
class TeachingResult:
    """What was learned of one product."""

    used: int  # parts from which the limits come
    taught: list[TaughtKey]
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

    def with_score_limit_below(self, scores: Sequence[float]) -> "TeachingResult":
        """With the appearance limit lowered to reject as many of these scores as it can while good parts pass."""
        floor = np.quantile(self.proof.scores, LEAST_KEPT, method="higher")
        factor = min((BELOW_BAD * score for score in scores if floor <= BELOW_BAD * score < 1), default=1.0)
        if factor == 1 or len(self.proof.scores) < LEAST_TO_PROVE:
            return self
        lowered = AppearanceFile.of(self.model.model().stricter(factor))
        return replace(self, model=lowered, proof=self.proof._replace(scores=self.proof.scores / factor))

    def with_bad_parts(self, bad: int, escapes: Sequence[str]) -> "TeachingResult":
        proof = self.proof
        return replace(self, proof=proof._replace(bad=proof.bad + bad, escapes=[*proof.escapes, *escapes]))


def learn(
    samples: Sequence[Sample],
    calibration: Calibration | None = None,
    parts_per_pack: int = 1,
    bad: Sequence[Sample] = (),
    describer: Describer = FILTERS,
) -> TeachingResult:
    """The limits are tightened to reject strays and `bad` parts. Raises InputError if no recipe could be trusted."""
    if not samples:
        raise InputError(
            "No round part was seen whole, so there is nothing to learn. "
            "See what the camera shows with `lastream run` or `lastream inspect`."
        )
    parts, others, debris = sort_by_size(samples)
    others = _without_early_holes(others, parts)
    _require_one_kind(parts, others)
    teacher = _Teacher(parts, calibration, parts_per_pack, describer)
    reasons = teacher.stray_reasons | {
        sample: f"it is {sample.diameter_px:.0f} px across, unlike the parts" for sample in others
    }
    strays = [Stray(sample.name, reasons[sample]) for sample in samples if sample in reasons]
    if len(teacher.stray_reasons) > MOST_STRAYS * len(parts):
        raise _too_many(strays, len(samples) - len(debris))
    taught, proof = teacher.teach_and_prove()
    measured = [sample.measurement for sample in teacher.good if sample.measurement]
    are_moving = any(len(sample.views) > 1 for sample in parts)
    optics = assess_optics(measured, are_moving) if measured else []
    variety = teacher.variety()
    warnings = [*variety.warnings, *teacher.warnings(), *_poor_picture(optics)]
    model = AppearanceFile.of(teacher.training.model)
    result = TeachingResult(
        len(teacher.good), taught, model, strays, proof, optics, warnings, variety, describer.weights
    )
    reasons |= dict.fromkeys(bad, "it was shown as bad")
    samples = [*samples, *bad]
    passing = _scores_of_passing(list(reasons), result, calibration)
    # A part that looked odd in the first fit, but passes the final recipe, is not a stray after all.
    reasons = {
        sample: text for sample, text in reasons.items() if not (sample in passing and sample in teacher.odd_looking)
    }
    if passing := {sample: score for sample, score in passing.items() if sample in reasons}:
        result = result.with_score_limit_below(list(passing.values()))
        passing = _scores_of_passing(list(passing), result, calibration)
    escapes = [f"{sample.name} was left out, but passes" for sample in passing if sample in bad]
    if like_good := [sample for sample in passing if sample not in bad]:
        reasons = {sample: text for sample, text in reasons.items() if sample not in like_good}
        odd = f"Odd, but within the limits of the good parts: {len(like_good):,}, such as {like_good[0].name}."
        result = replace(result, warnings=[*result.warnings, f"{odd} If it is bad, show it with --bad."])
    result = replace(result, strays=[Stray(sample.name, reasons[sample]) for sample in samples if sample in reasons])
    return result.with_bad_parts(len(reasons), escapes)


def _without_early_holes(others: Sequence[Sample], parts: Sequence[Sample]) -> list[Sample]:
    """Drop what a stream recorded before its first part: until then, the belt's holes look like objects."""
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
    """Sorts parts of about one size into good parts and strays, and fits recipes to the good parts."""

    training: AppearanceFit

    def __init__(
        self, parts: Sequence[Sample], calibration: Calibration | None, parts_per_pack: int, describer: Describer
    ) -> None:
        self._describer = describer
        self._parts, self._calibration, self._parts_per_pack = parts, calibration, parts_per_pack
        self.stray_reasons: dict[Sample, str] = {}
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
        if self.is_gauged:
            self._sort_by_rims()
        else:
            self._sort_by_pose()
        fit_for_look = [
            s for s in self._poses if s not in self.stray_reasons and s not in unlike and s not in self._overlapped
        ]
        self.stray_reasons = unlike | self.stray_reasons
        bores = [share for sample in fit_for_look if self.bore and (share := _bore_share(sample))]
        self._is_circle, self._bore_share = self.is_gauged, round(float(np.median(bores or [0])), 4)
        has_changed = bores or self.is_gauged != is_circle or len(fit_for_look) < len(self._poses.keys() - unlike)
        if fit_for_look and has_changed:
            self.stray_reasons = self._train(fit_for_look) | self.stray_reasons
        self._clear = [
            sample for sample in parts if sample not in self.stray_reasons and sample not in self._overlapped
        ]
        self.good = [s for s in self._clear if (s.is_gauged if self.is_gauged else s in self._poses)]
        if not self.good:
            raise InputError("No part was seen clear of the others, so there is nothing to learn. Lay them apart.")
        self._surveys = {s: Survey.of(s, s.view, calibration) for s in self.good if s.view}

    def teach_and_prove(self) -> tuple[list[TaughtKey], Proof]:
        """Each good part is judged by limits that were fitted to the others."""
        tried = [sample for sample in self._clear if sample in self._scores]
        folds = FOLDS if len(self.good) >= LEAST_TO_PROVE else 1
        taught, failed = self._fit(self.good), []
        for fold in range(folds):
            held_out = tried[fold::folds]
            known = [sample for sample in self.good if sample not in held_out]
            limits = self._fit(known) if folds > 1 and known else taught
            limits = [each for each in limits if each.section in {"", *(own.section for own in taught)}]
            failed += self._failed_sections(held_out, limits)
        unreliable = {
            key
            for key in set().union(*failed)
            if key and sum(key in own for own in failed) > MOST_FEATURE_REJECTS * len(tried)
        }
        order = [sample for fold in range(folds) for sample in tried[fold::folds]]
        scores = np.array([self._scores[sample] for sample in order])
        is_rejected = np.array([bool(own - unreliable) for own in failed], bool)
        unseen = len(self._overlapped - self.stray_reasons.keys())
        proof = Proof(order, scores, is_rejected, len({self._groups[sample] for sample in order}), unseen)
        return [each for each in taught if each.section not in unreliable], proof

    def variety(self) -> Variety:
        looked_at = [sample for sample in self.good if sample in self._groups]
        groups, looks = ([own[sample] for sample in looked_at] for own in (self._groups, self._looks))
        return assess_variety(looked_at, groups, looks, len(self.good))

    def warnings(self) -> Iterator[str]:
        if len(self.stray_reasons) > MANY_STRAYS * len(self._parts):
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
        if hidden := len(self._parts) - len(self.stray_reasons) - len(self.good):
            yield (
                f"Left out, as part of the rim could not be seen: {hidden:,}."
                if self.is_gauged
                else f"Left out: {hidden:,}."
            )

    def _train(self, samples: Sequence[Sample]) -> dict[Sample, str]:
        """Fit the appearance model. Gives the parts whose look is unlike the rest, each with the reason."""
        owners = [number for number, sample in enumerate(samples) for _ in sample.views]
        specimens = [specimen_of(view, _bore_share(sample)) for sample in samples for view in sample.views]
        training = train(specimens, self._parts_per_pack, self._is_circle, self._bore_share, self._describer, owners)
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
            self.bore = None  # good parts have something in the bore, such as a hub or a mesh
        self.stray_reasons = {sample: NOT_ROUND_STRAY for sample in self._parts if not sample.is_round}
        for sample in whole:
            if sample.measurement and sample.measurement.defect.kind == "gap":
                self.stray_reasons[sample] = f"a gap in the {sample.measurement.defect.rim} rim"
            elif self.bore and sample.measurement and sample.measurement.blocked:
                self.stray_reasons[sample] = "something in its bore"
            elif self.bore is not None and self.bore != (sample in bored):
                self.stray_reasons[sample] = "no bore" if self.bore else "a bore"
        # The first reason found is kept: sizes come first, then a defect, then the flaws that a defect also causes.
        sizes_and_flaws = (each for each in quantities_of(self.bore) if each.limited != "min")
        for quantity in sorted(sizes_and_flaws, key=lambda each: (each.is_flaw, each.reason is not None)):
            series = ReadingSeries.gauged(whole, quantity.name)
            if not quantity.is_flaw:
                series.require_one_size()
            self.stray_reasons = dict(series.strays(quantity.is_flaw)) | self.stray_reasons

    def _sort_by_pose(self) -> None:
        series = self._diameters(list(self._poses))
        series.require_one_size()
        self.stray_reasons = dict(series.strays(sigmas=ROUGH_STRAY_SIGMAS))

    def _diameters(self, samples: Sequence[Sample]) -> ReadingSeries:
        return ReadingSeries.of(
            "mean diameter", [(s, Reading(2 * self._poses[s].radius, 0)) for s in samples if s in self._poses]
        )

    def _fit(self, good: Sequence[Sample]) -> list[TaughtKey]:
        strays, surveys = (
            list(self.stray_reasons),
            [self._surveys[sample] for sample in good if sample in self._surveys],
        )
        if self.is_gauged:
            taught = list(teach_rims(good, strays, self.bore))
            names = ("outer_diameter", "inner_diameter")[: 1 + bool(self.bore)]
            rims = [float(np.median([s.measurement.px[name].value for s in good if s.measurement])) for name in names]
        else:
            taught, rims = list(self._teach_shape(good, strays)), [2 * self.training.model.form.radius_px]
        return taught + (teach_features(surveys, rims) if surveys else [])

    def _teach_shape(self, good: Sequence[Sample], strays: Sequence[Sample]) -> Iterator[TaughtKey]:
        yield TaughtKey("round", False, "The rim is not gauged, so it need not be a circle")
        meaning, outside = "The mean of the long and the short axis", self._diameters(strays).values
        sizes = self._diameters(good)
        yield teach_limits("appearance.diameter", meaning, sizes, headroom=POSE_STEP * sizes.median, strays=outside)
        ratios = np.array([short / long for long, short in (self._poses[sample].half_axes for sample in good)])
        reach = prediction_factor(len(good)) * max(float(ratios.std()), LEAST_OVAL_SPREAD)
        least = math.floor(100 * min(np.median(ratios) - reach, ratios.min() - OVAL_HEADROOM)) / 100
        seen = f"{ratios.min():.2f} to {ratios.max():.2f}"
        yield TaughtKey("appearance.min_oval_ratio", max(least, 0.1), "The short axis over the long one", seen)

    def _failed_sections(self, samples: Sequence[Sample], taught: Sequence[TaughtKey]) -> list[set[str]]:
        """For each part, the recipe's sections that reject it. The limits on its size and rims are the section ''."""
        keys = as_keys(taught)
        shape = keys.pop("appearance", {})
        rules, failed = Rules(Recipe.model_validate(keys), self._calibration), []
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
            failed.append(own | {""} if fails else own)
        return failed


def _bore_share(sample: Sample) -> float:
    sizes = sample.measurement.px if sample.measurement else {}
    return sizes["inner_diameter"].value / sizes["outer_diameter"].value if "inner_diameter" in sizes else 0.0


def judge_rims(sample: Sample, rules: Rules) -> list[Finding]:
    if not (rules.criteria and rules.recipe and rules.recipe.round):
        return []
    if sample.measurement is None:
        return [NEVER_WHOLE if sample.is_round else NOT_ROUND]
    return judge_measurement(sample.measurement, rules.criteria)


def _scores_of_passing(
    samples: Sequence[Sample], result: TeachingResult, calibration: Calibration | None
) -> Mapping[Sample, float]:
    """The appearance score of each sample that the recipe passes."""
    rules, passing = Rules(result.recipe, calibration), {}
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
