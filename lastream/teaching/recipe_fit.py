"""Fits the limits of one product's recipe to its good parts, and cross-validates them."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lastream.calibration.model import Calibration
from lastream.inspection.appearance.training import FOLDS
from lastream.inspection.judge import NEVER_WHOLE, NOT_ROUND, judge_measurement
from lastream.inspection.recipe import Recipe, Rules
from lastream.teaching.features import PartFeatures, teach_features
from lastream.teaching.limits import TaughtKey, as_part_section, prediction_factor, teach_limits, teach_rims
from lastream.teaching.proof import MIN_PARTS_FOR_PROOF, Proof
from lastream.teaching.samples import Sample
from lastream.teaching.screening import ScreenedParts
from lastream.values.part import Observation
from lastream.values.verdict import Finding

MAX_FEATURE_REJECT_SHARE = 0.02  # a feature's limits are dropped if they reject more of the good parts
MIN_OVAL_SPREAD = 0.01  # the least standard deviation that is assumed of the short axis over the long one
OVAL_HEADROOM = 0.03  # the limit on that ratio is at least this far below the lowest seen
POSE_RESOLUTION = 0.01  # of a diameter that comes from the fitted ellipse, as a share of it

_TOP_LEVEL = ""  # stands for the limits on size and rims, which are in no section of the recipe


class RecipeFitter:
    """Teaches the keys of a recipe, other than its appearance model, from parts that have been screened."""

    def __init__(self, screened: ScreenedParts, calibration: Calibration | None) -> None:
        self._screened = screened
        self._calibration = calibration
        self._features = {
            sample: PartFeatures.of(sample, sample.view, calibration) for sample in screened.good if sample.view
        }

    def fit_and_cross_validate(self) -> tuple[list[TaughtKey], Proof]:
        """Fit limits to all the good parts, and judge each part by limits that were fitted to the others.

        A feature, such as the holes, is left out of the recipe if its limits reject too many good parts.
        """
        screened = self._screened
        taught = self._fit(screened.good)
        taught_sections = {_TOP_LEVEL, *(key.section for key in taught)}
        scored = [sample for sample in screened.unobstructed if sample in screened.scores]
        folds = FOLDS if len(screened.good) >= MIN_PARTS_FOR_PROOF else 1
        failed_sections: dict[Sample, set[str]] = {}
        for fold in range(folds):
            held_out = scored[fold::folds]
            others = [sample for sample in screened.good if sample not in held_out]
            fold_keys = self._fit(others) if folds > 1 and others else taught
            fold_keys = [key for key in fold_keys if key.section in taught_sections]
            failed_sections |= self._failed_sections(held_out, fold_keys)

        rejects = Counter(section for sections in failed_sections.values() for section in sections)
        max_rejects = MAX_FEATURE_REJECT_SHARE * len(scored)
        unreliable = {section for section, count in rejects.items() if count > max_rejects} - {_TOP_LEVEL}
        tried = list(failed_sections)
        proof = Proof(
            samples=tried,
            scores=np.array([screened.scores[sample] for sample in tried]),
            is_rejected=np.array([bool(failed_sections[sample] - unreliable) for sample in tried], bool),
            distinct_parts=len({screened.identities[sample] for sample in tried}),
            never_whole=len(screened.overlapped - screened.stray_reasons.keys()),
        )
        return [key for key in taught if key.section not in unreliable], proof

    def _fit(self, good: Sequence[Sample]) -> list[TaughtKey]:
        screened = self._screened
        strays = list(screened.stray_reasons)
        if screened.is_gauged:
            taught = list(teach_rims(good, strays, screened.has_bore))
            rims = ["outer_diameter", "inner_diameter"] if screened.has_bore else ["outer_diameter"]
            measurements = [sample.measurement for sample in good if sample.measurement]
            rim_diameters_px = [float(np.median([each.px[rim].value for each in measurements])) for rim in rims]
        else:
            taught = list(self._teach_size_and_ovality(good, strays))
            rim_diameters_px = [2 * screened.appearance.model.form.radius_px]
        features = [self._features[sample] for sample in good if sample in self._features]
        if features:
            taught += teach_features(features, rim_diameters_px)
        return taught

    def _teach_size_and_ovality(self, good: Sequence[Sample], strays: Sequence[Sample]) -> Iterator[TaughtKey]:
        """Yield the keys for parts whose rims cannot be gauged."""
        yield TaughtKey("round", False, "The rim is not gauged, so it need not be a circle")
        diameters = self._screened.mean_diameters(good)
        yield teach_limits(
            "appearance.diameter",
            "The mean of the long and the short axis",
            diameters,
            headroom=POSE_RESOLUTION * diameters.median,
            strays=self._screened.mean_diameters(strays).values,
        )
        half_axes = [self._screened.poses[sample].half_axes for sample in good]
        ratios = np.array([short / long for long, short in half_axes])
        margin = prediction_factor(len(good)) * max(float(ratios.std()), MIN_OVAL_SPREAD)
        min_ratio = math.floor(100 * min(np.median(ratios) - margin, ratios.min() - OVAL_HEADROOM)) / 100
        seen = f"{ratios.min():.2f} to {ratios.max():.2f}"
        yield TaughtKey("appearance.min_oval_ratio", max(min_ratio, 0.1), "The short axis over the long one", seen)

    def _failed_sections(self, samples: Sequence[Sample], taught: Sequence[TaughtKey]) -> dict[Sample, set[str]]:
        """Return, for each part, the sections of this recipe that reject it."""
        keys = as_part_section(taught)
        shape_limits = keys.pop("appearance", {})  # a recipe takes these only together with a model
        rules = Rules(Recipe.model_validate(keys), self._calibration)
        failed: dict[Sample, set[str]] = {}
        for sample in samples:
            failed[sample] = set()
            for check in rules.checks:
                if sample.view and check.examine(sample.view).findings:
                    failed[sample].update(check.keys)
            if self._screened.is_gauged:
                has_right_size = not judge_rims(sample, rules)
            else:
                has_right_size = self._is_within_shape_limits(sample, shape_limits)
            if not has_right_size:
                failed[sample].add(_TOP_LEVEL)
        return failed

    def _is_within_shape_limits(self, sample: Sample, shape_limits: Mapping[str, Any]) -> bool:
        long, short = self._screened.poses[sample].half_axes
        (diameter,) = self._screened.mean_diameters([sample]).values
        limits = shape_limits["diameter_mm" if sample.mm_per_px else "diameter_px"]
        return bool(limits["min"] <= diameter <= limits["max"] and short >= shape_limits["min_oval_ratio"] * long)


def judge_rims(sample: Sample, rules: Rules) -> list[Finding]:
    """Return what the rules find wrong with the part's rims. That is nothing if the recipe does not gauge them."""
    if not (rules.criteria and rules.recipe and rules.recipe.round):
        return []
    if sample.measurement is None:
        return [NEVER_WHOLE if sample.is_round else NOT_ROUND]
    return judge_measurement(sample.measurement, rules.criteria)


def observations_if_passing(sample: Sample, rules: Rules) -> list[Observation] | None:
    """Return what each check observes of a part that passes. Return None if it does not, or if it has no view."""
    if sample.view is None or judge_rims(sample, rules):
        return None
    observations = [check.examine(sample.view) for check in rules.checks]
    return None if any(observation.findings for observation in observations) else observations
