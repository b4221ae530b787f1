"""Learns one product from the parts that were shown: its recipe, the proof of it, and the warnings for the user."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lastream.calibration.model import Calibration
from lastream.inspection.appearance.describer import FILTERS, Describer
from lastream.inspection.appearance.file import AppearanceFile
from lastream.inspection.recipe import Recipe, Rules
from lastream.teaching.limits import TaughtKey, as_part_section
from lastream.teaching.optics import LIGHTING_ADVICE, MAX_GOOD_SIGMA_PX, TOLERANCE_SIGMAS, OpticsAdvice, assess_optics
from lastream.teaching.proof import MIN_PARTS_FOR_PROOF, Proof
from lastream.teaching.recipe_fit import RecipeFitter, observations_if_passing
from lastream.teaching.samples import Sample, sort_by_size
from lastream.teaching.screening import ScreenedParts
from lastream.teaching.series import ReadingSeries, robust_sigma
from lastream.teaching.variety import Variety, assess_variety
from lastream.values.errors import InputError
from lastream.values.measurement import Reading

MAX_STRAY_SHARE = 1 / 2  # of the parts; with more strays, teaching stops
WARNING_STRAY_SHARE = 1 / 3
WIDE_SPREAD = 0.03  # diameters whose standard deviation is a larger share of their median get a warning
LOWERED_LIMIT_SHARE = 0.95  # a lowered score limit lies at this share of the bad part's score
MIN_PASSING_SHARE = 0.9  # of the good parts, which must still pass a lowered limit


class Stray(NamedTuple):
    """A part that was left out, because it is unlike the rest."""

    name: str
    why: str


@dataclass(frozen=True, slots=True)
class TeachingResult:
    """What was learned of one product."""

    used: int  # the number of parts from which the limits come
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
        keys = as_part_section(self.taught)
        appearance = keys.setdefault("appearance", {})
        appearance["model"] = self.model
        if self.weights:
            appearance["weights"] = str(self.weights)
        return Recipe.model_validate(keys)

    def with_score_limit_below(self, bad_scores: Sequence[float]) -> "TeachingResult":
        """Lower the appearance limit to reject as many of these scores as it can while most good parts still pass.

        Returns this same result if the limit stays.
        """
        lowest_allowed = np.quantile(self.proof.scores, MIN_PASSING_SHARE, method="higher")
        limits = [LOWERED_LIMIT_SHARE * score for score in bad_scores]
        limit = min((each for each in limits if lowest_allowed <= each < 1), default=1.0)
        if limit == 1 or len(self.proof.scores) < MIN_PARTS_FOR_PROOF:
            return self
        # Scores are scaled so that the limit is always 1.
        model = AppearanceFile.of(self.model.model().with_limits_scaled(limit))
        return replace(self, model=model, proof=self.proof._replace(scores=self.proof.scores / limit))

    def with_bad_parts(self, count: int, escapes: Sequence[str]) -> "TeachingResult":
        """Add to the proof that `count` more bad parts were tried, of which the `escapes` passed."""
        proof = self.proof
        return replace(self, proof=proof._replace(bad=proof.bad + count, escapes=[*proof.escapes, *escapes]))


def learn(
    samples: Sequence[Sample],
    calibration: Calibration | None = None,
    parts_per_pack: int = 1,
    bad: Sequence[Sample] = (),
    describer: Describer = FILTERS,
) -> TeachingResult:
    """Learn a recipe that passes parts like the samples, with its limits tightened to reject strays and `bad` parts.

    Raises:
        InputError: No recipe could be trusted.
    """
    if not samples:
        raise InputError(
            "No round part was seen whole, so there is nothing to learn. "
            "See what the camera shows with `lastream run` or `lastream inspect`."
        )
    parts, other_sizes, debris = sort_by_size(samples)
    other_sizes = _without_belt_holes(other_sizes, parts)
    _require_one_kind(parts, other_sizes)
    screened = ScreenedParts(parts, parts_per_pack, describer)
    reasons = dict(screened.stray_reasons)
    reasons |= {sample: f"it is {sample.diameter_px:.0f} px across, unlike the parts" for sample in other_sizes}
    strays = _strays_among(samples, reasons)
    if len(screened.stray_reasons) > MAX_STRAY_SHARE * len(parts):
        raise _too_many_strays(len(strays), len(samples) - len(debris), strays[0])

    taught, proof = RecipeFitter(screened, calibration).fit_and_cross_validate()
    measurements = [sample.measurement for sample in screened.good if sample.measurement]
    are_moving = any(len(sample.views) > 1 for sample in parts)
    optics = assess_optics(measurements, are_moving) if measurements else []
    variety = assess_variety(screened.good, screened.identities, screened.looks)
    warnings = [*variety.warnings, *_warnings_about_parts(screened), *_warnings_about_picture(optics)]
    model = AppearanceFile.of(screened.appearance.model)
    result = TeachingResult(
        len(screened.good), taught, model, strays, proof, optics, warnings, variety, describer.weights
    )

    reasons |= dict.fromkeys(bad, "it was shown as bad")
    passing = _scores_of_passing(list(reasons), result, calibration)
    # A part that looked odd in the first fit, but passes the final recipe, is not a stray after all.
    for sample in screened.odd_looking.intersection(passing):
        del reasons[sample], passing[sample]
    if passing:
        result = result.with_score_limit_below(list(passing.values()))
        passing = _scores_of_passing(list(passing), result, calibration)
    escapes = [f"{sample.name} was left out, but passes" for sample in passing if sample in bad]
    passing_strays = [sample for sample in passing if sample not in bad]
    for sample in passing_strays:
        del reasons[sample]
    if passing_strays:
        warning = (
            f"Odd, but within the limits of the good parts: {len(passing_strays):,}, such as "
            f"{passing_strays[0].name}. If it is bad, show it with --bad."
        )
        result = replace(result, warnings=[*result.warnings, warning])
    result = replace(result, strays=_strays_among([*samples, *bad], reasons))
    return result.with_bad_parts(len(reasons), escapes)


def _strays_among(samples: Sequence[Sample], reasons: dict[Sample, str]) -> list[Stray]:
    """Return the samples that have a reason to be left out, in the order in which they were seen."""
    return [Stray(sample.name, reasons[sample]) for sample in samples if sample in reasons]


def _without_belt_holes(other_sizes: Sequence[Sample], parts: Sequence[Sample]) -> list[Sample]:
    """Drop ungauged objects that a stream recorded before its first part. Until then, belt holes look like objects."""
    first_frame = min(sample.place.frame for sample in parts)
    return [
        sample
        for sample in other_sizes
        if sample.place.still or sample.is_gauged or not 0 < sample.place.frame < first_frame
    ]


def _require_one_kind(parts: Sequence[Sample], other_sizes: Sequence[Sample]) -> None:
    """Raise InputError if the objects of other sizes are a second product, or are as many as the parts."""
    round_others = [sample for sample in other_sizes if sample.is_round]
    if round_others:
        readings = [(sample, Reading(sample.diameter_px, 0)) for sample in (*parts, *round_others)]
        ReadingSeries.of("outer diameter", readings).require_one_size()
    if len(other_sizes) >= len(parts):
        other = other_sizes[0]
        example = Stray(other.name, f"it is {other.diameter_px:.0f} px across, against {parts[0].diameter_px:.0f}")
        raise _too_many_strays(len(other_sizes), len(parts) + len(other_sizes), example)


def _too_many_strays(strays: int, objects: int, example: Stray) -> InputError:
    return InputError(
        f"{strays:,} of the {objects:,} parts are unlike the rest, such as {example.name}: {example.why}. "
        "Teach with good parts of one kind."
    )


def _scores_of_passing(
    samples: Sequence[Sample], result: TeachingResult, calibration: Calibration | None
) -> dict[Sample, float]:
    """Return the appearance score of each sample that the recipe passes."""
    rules = Rules(result.recipe, calibration)
    scores = {}
    for sample in samples:
        if observations := observations_if_passing(sample, rules):
            scores[sample] = float(observations[-1].values["appearance_score"])  # the appearance is checked last
    return scores


def _warnings_about_parts(screened: ScreenedParts) -> Iterator[str]:
    good = screened.good
    if len(screened.stray_reasons) > WARNING_STRAY_SHARE * len(screened.parts):
        yield "Over a third of the parts are unlike the rest, and will be rejected. Is this one kind of part?"
    sizes = ReadingSeries.gauged(good, "outer_diameter") if screened.is_gauged else screened.mean_diameters(good)
    if robust_sigma(sizes.values) > WIDE_SPREAD * sizes.median:
        span = f"{sizes.format(sizes.values.min())} to {sizes.format(sizes.values.max())} {sizes.unit}"
        yield f"Diameters range from {span}, so the limits are wide. Is this one kind of part, seen squarely?"
    if screened.is_gauged:
        sigma = float(np.median(sizes.sigmas))
        if sigma > MAX_GOOD_SIGMA_PX * sizes.units_per_px:
            tolerance = f"+/- {sizes.format(TOLERANCE_SIGMAS * sigma)} {sizes.unit}"
            yield f"With this picture, no diameter tolerance tighter than {tolerance} can be checked. {LIGHTING_ADVICE}"
        if screened.has_bore is None:
            bores = len(ReadingSeries.gauged(good, "inner_diameter").values)
            yield f"Only {bores:,} of the parts show a bore, so it is not judged. If all have one, add contrast."
    elif screened.appearance.model.form.is_traced:
        yield "The rims are too rough, toothed or faint to gauge. Their outline, look and mean size are judged."
    else:
        yield "The outlines are not clear against the belt, so only the face, mean size and ovality are judged."
    unused = len(screened.parts) - len(screened.stray_reasons) - len(good)
    if unused and screened.is_gauged:
        yield f"Left out, as part of the rim could not be seen: {unused:,}."
    elif unused:
        yield f"Left out, as another part covered them or no more pictures could be kept: {unused:,}."


def _warnings_about_picture(optics: Sequence[OpticsAdvice]) -> Iterator[str]:
    poor_topics = [finding.topic.lower() for finding in optics if finding.advice]
    if poor_topics:
        yield (
            f"The picture is poor ({', '.join(poor_topics)}), which widens or shifts the limits, "
            "so bad parts may pass. Improve it and teach again."
        )
