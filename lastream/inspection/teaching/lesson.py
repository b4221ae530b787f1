"""From measured parts to a recipe."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lastream.errors import InputError
from lastream.gauging.measurement import QUANTITIES
from lastream.inspection.judge import examine
from lastream.inspection.recipe import Recipe
from lastream.inspection.teaching.limits import Taught, teach_limits
from lastream.inspection.teaching.optics import Finding, assess_optics
from lastream.inspection.teaching.sample import Sample, Series, robust_sigma
from lastream.inspection.teaching.sorting import Stray, check_one_size, set_strays_aside

ENOUGH_PARTS = 20
BORE_AGREEMENT = 0.8  # this share of the parts must agree on having one, or not, for it to be judged
MOST_STRAYS = 1 / 3
WIDE_SPREAD = 0.03  # of the diameter
BLUR_HEADROOM = 1.5
LEAST_BLUR_LIMIT_PX = 2.0
OF_THE_BORE = ("inner_diameter", "bore_offset", "least_wall")


@dataclass(frozen=True, slots=True)
class Lesson:
    used: int  # parts from which the limits come
    taught: list[Taught]
    bore: bool | None
    max_blur_px: float
    strays: list[Stray]
    optics: list[Finding]
    warnings: list[str]

    @property
    def recipe(self) -> Recipe:
        limits = {taught.key: taught.limits for taught in self.taught}
        return Recipe.model_validate(limits | {"bore": self.bore, "max_blur_px": self.max_blur_px})


def learn(samples: Sequence[Sample]) -> Lesson:
    """Raises InputError if no recipe could be trusted. Each sample needs a name of its own."""
    whole = [sample for sample in samples if not sample.measurement.hidden]
    if not whole:
        raise InputError(
            "No round part was seen whole, so there is nothing to learn. "
            "See what the camera shows with `lastream run` or `lastream inspect`."
        )
    with_bore = len(Series.of(whole, "inner_diameter").values)
    agreed = max(with_bore, len(whole) - with_bore) >= BORE_AGREEMENT * len(whole)
    bore = 2 * with_bore > len(whole) if agreed else None
    check_one_size(whole, bool(bore))
    good, strays = set_strays_aside(whole, bore)
    if len(strays) > MOST_STRAYS * len(whole):
        raise InputError(
            f"{len(strays):,} of the {len(whole):,} parts are unlike the rest, such as {': '.join(strays[0])}. "
            "Teach with good parts of one kind."
        )
    series = {name: Series.of(good, name) for name in QUANTITIES if bore or name not in OF_THE_BORE}
    outer, flaw = series["outer_diameter"], float(series["rim_defect"].values.max())
    taught = [teach_limits(name, seen, outer.median, flaw, Recipe().guard_sigmas) for name, seen in series.items()]
    lesson = Lesson(len(good), taught, bore, _blur_limit(good), strays, assess_optics(good), [])
    warnings = _warnings(outer, len(samples) - len(whole), with_bore if bore is None else 0)
    return replace(lesson, warnings=[*warnings, *_trial(lesson.recipe, good), *_poor_picture(lesson.optics)])


def _poor_picture(optics: Sequence[Finding]) -> Iterator[str]:
    if topics := [finding.topic.lower() for finding in optics if finding.advice]:
        yield (
            f"The picture is poor ({', '.join(topics)}), which widens or shifts the limits, so bad parts may pass. "
            "Improve it and teach again."
        )


def _blur_limit(samples: Sequence[Sample]) -> float:
    worst = max(sample.measurement.optics.worst_blur_px for sample in samples)
    return math.ceil(10 * max(BLUR_HEADROOM * worst, LEAST_BLUR_LIMIT_PX)) / 10


def _trial(recipe: Recipe, good: Sequence[Sample]) -> Iterator[str]:
    """Limits are not widened for parts that touch, as a real flaw could then pass on any part."""
    doubted = [
        (sample.name, findings[0].detail) for sample in good if (findings := examine(sample.measurement, recipe))
    ]
    if doubted:
        yield f"This recipe would not pass {len(doubted):,} of the parts used, such as {': '.join(doubted[0])}."


def _warnings(outer: Series, hidden: int, unjudged_bores: int) -> Iterator[str]:
    if (count := len(outer.values)) < ENOUGH_PARTS:
        yield f"Too few parts to know how good ones vary: {count}. The limits are a guess; show {ENOUGH_PARTS} or more."
    if robust_sigma(outer.values) > WIDE_SPREAD * outer.median:
        sizes = f"{outer.text(outer.values.min())} to {outer.text(outer.values.max())} {outer.unit}"
        yield f"Diameters range from {sizes}, so the limits are wide. Is this one kind of part, seen squarely?"
    if unjudged_bores:
        yield f"Only {unjudged_bores:,} of the parts show a bore, so it is not judged. If all have one, add contrast."
    if hidden:
        yield f"Left out, as part of the rim could not be seen: {hidden:,}."
