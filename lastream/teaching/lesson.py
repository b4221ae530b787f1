"""From measured parts to a recipe and its commented job file, with advice on how well the camera shows them."""

import math
import os
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from scipy.special import stdtrit

from lastream import __version__
from lastream.config import Config
from lastream.errors import InputError
from lastream.inspection.judge import judge_measurement
from lastream.inspection.limits import Limits
from lastream.inspection.recipe import Recipe
from lastream.measurement.quantities import QUANTITIES
from lastream.measurement.readings import Optics, Quantity
from lastream.teaching.samples import (
    Sample,
    SampleSeries,
    Stray,
    check_one_size,
    quantities_of,
    robust_sigma,
    set_strays_aside,
)

MISS_PROBABILITY = 1e-4  # that a good part lies beyond one limit, if sizes are normally distributed
MOST_SIGMAS = 8.0  # for very few parts, where the exact factor would pass anything
TRUSTED_COUNT = 5  # with fewer parts, their spread says little
ASSUMED_SPREAD = 0.002  # of the diameter, in that case
LEAST_REACH_PX = 0.2  # edges move this much with the light and across the picture
LEAST_FLAW_PX = 0.5
FLAW_HEADROOM = 1.5  # times the worst seen, as flaws have a long tail
GUARD_HEADROOM = 1.5  # a later part may have fewer views, and so a wider guard band


# For the advice on the picture.
SHARP_PX = 1.5
STILL_PX = 2.0  # of smear, which is as much as 0.6 px of blur
STILL_BLURS = 2.0  # a smear of fewer times the blur adds little to it, and cannot be told from noise
AIMED_SMEAR_PX = 1.0
CLEAR_LEVELS = 40
UNCLIPPED_SHARE = 0.1

ENOUGH_PARTS = 20
BORE_AGREEMENT = 0.8  # this share of the parts must agree on having one, or not, for it to be judged
MOST_STRAYS = 1 / 3
WIDE_SPREAD = 0.03  # of the diameter
BLUR_HEADROOM = 1.5
LEAST_BLUR_LIMIT_PX = 2.0

COMMENT_WIDTH = 118
NAMED_STRAYS = 10
CAUTION = (
    "These limits say what the parts shown were like, not what the drawing allows. "
    "Put the drawing's in their place where you have them."
)


class TaughtLimits(NamedTuple):
    quantity: Quantity
    limits: Limits
    seen: SampleSeries

    @property
    def key(self) -> str:
        return f"{self.quantity.name}_{self.seen.unit}"


class OpticsAdvice(NamedTuple):
    topic: str
    figure: str
    advice: str  # empty if all is well

    def __str__(self) -> str:
        return f"{self.figure}. {self.advice}" if self.advice else f"{self.figure}: good"


@dataclass(frozen=True, slots=True)
class Lesson:
    used: int  # parts from which the limits come
    taught: list[TaughtLimits]
    bore: bool | None
    max_blur_px: float
    strays: list[Stray]
    optics: list[OpticsAdvice]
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
    with_bore = len(SampleSeries.of(whole, "inner_diameter").values)
    agreed = max(with_bore, len(whole) - with_bore) >= BORE_AGREEMENT * len(whole)
    bore = 2 * with_bore > len(whole) if agreed else None
    check_one_size(whole, bool(bore))
    good, strays = set_strays_aside(whole, bore)
    if len(strays) > MOST_STRAYS * len(whole):
        raise InputError(
            f"{len(strays):,} of the {len(whole):,} parts are unlike the rest, such as {': '.join(strays[0])}. "
            "Teach with good parts of one kind."
        )
    series = {quantity.name: SampleSeries.of(good, quantity.name) for quantity in quantities_of(bore)}
    outer, flaw = series["outer_diameter"], float(series["rim_defect"].values.max())
    taught = [
        _teach_limits(QUANTITIES[name], seen, outer.median, flaw, Recipe().guard_sigmas)
        for name, seen in series.items()
    ]
    lesson = Lesson(len(good), taught, bore, _blur_limit(good), strays, _assess_optics(good), [])
    warnings = _warnings(outer, len(samples) - len(whole), with_bore if bore is None else 0)
    return replace(lesson, warnings=[*warnings, *_trial(lesson.recipe, good), *_poor_picture(lesson.optics)])


def _teach_limits(
    quantity: Quantity, series: SampleSeries, diameter: float, flaw: float, guard_sigmas: float
) -> TaughtLimits:
    """Limits that the parts shown, and others like them, pass with the guard band to spare.

    Strays must be gone from the series. `diameter` and `flaw`, the worst rim defect, are in the series' unit.
    """
    values, count = series.values, len(series.values)
    spread = float(values.std(ddof=1)) if count > 1 else 0.0
    if count < TRUSTED_COUNT:
        spread = max(spread, ASSUMED_SPREAD * diameter)
    reach = max(_prediction_factor(count) * spread, LEAST_REACH_PX * series.pixel)
    guard = guard_sigmas * GUARD_HEADROOM * float(np.quantile(series.sigmas, 0.9))
    if quantity.local:
        guard += FLAW_HEADROOM * flaw  # judging allows that blur may have flattened a flaw to half its height
    low = min(series.median - reach - guard, (values - guard_sigmas * series.sigmas).min())
    high = max(series.median + reach + guard, (values + guard_sigmas * series.sigmas).max())
    if quantity.is_flaw:
        high = max(high, FLAW_HEADROOM * values.max() + guard, LEAST_FLAW_PX * series.pixel + guard)
    steps = 10**series.decimals
    limits = Limits(
        min=None if quantity.is_flaw else max(math.floor(low * steps) / steps, 0.0),
        max=None if quantity.limited == "min" else math.ceil(high * steps) / steps,
    )
    return TaughtLimits(quantity, limits, series)


def _prediction_factor(count: int) -> float:
    """How many of the sample's standard deviations hold one more part. Student's t allows for having seen few."""
    if count < 2:
        return MOST_SIGMAS
    return min(float(stdtrit(count - 1, 1 - MISS_PROBABILITY)) * math.sqrt(1 + 1 / count), MOST_SIGMAS)


def _blur_limit(samples: Sequence[Sample]) -> float:
    worst = max(sample.measurement.optics.worst_blur_px for sample in samples)
    return math.ceil(10 * max(BLUR_HEADROOM * worst, LEAST_BLUR_LIMIT_PX)) / 10


def _warnings(outer: SampleSeries, hidden: int, unjudged_bores: int) -> Iterator[str]:
    if (count := len(outer.values)) < ENOUGH_PARTS:
        yield f"Too few parts to know how good ones vary: {count}. The limits are a guess; show {ENOUGH_PARTS} or more."
    if robust_sigma(outer.values) > WIDE_SPREAD * outer.median:
        sizes = f"{outer.text(outer.values.min())} to {outer.text(outer.values.max())} {outer.unit}"
        yield f"Diameters range from {sizes}, so the limits are wide. Is this one kind of part, seen squarely?"
    if unjudged_bores:
        yield f"Only {unjudged_bores:,} of the parts show a bore, so it is not judged. If all have one, add contrast."
    if hidden:
        yield f"Left out, as part of the rim could not be seen: {hidden:,}."


def _trial(recipe: Recipe, good: Sequence[Sample]) -> Iterator[str]:
    """Warn of parts that their own recipe would not pass. Widening the limits for them would let real flaws pass."""
    doubted = [
        (sample.name, findings[0].detail)
        for sample in good
        if (findings := judge_measurement(sample.measurement, recipe))
    ]
    if doubted:
        yield f"This recipe would not pass {len(doubted):,} of the parts used, such as {': '.join(doubted[0])}."


def _poor_picture(optics: Sequence[OpticsAdvice]) -> Iterator[str]:
    if topics := [finding.topic.lower() for finding in optics if finding.advice]:
        yield (
            f"The picture is poor ({', '.join(topics)}), which widens or shifts the limits, so bad parts may pass. "
            "Improve it and teach again."
        )


def _assess_optics(samples: Sequence[Sample]) -> list[OpticsAdvice]:
    """Advice from the median part. Clipping uses the mean, as a bright patch of the view may touch only a few."""
    table = np.array([sample.measurement.optics for sample in samples], float)
    usual = Optics(*np.median(table, axis=0))._replace(clipped=float(Optics(*table.mean(axis=0)).clipped))
    return [_focus(usual), _clipping(usual), _contrast(usual), _motion(usual)]


def _focus(optics: Optics) -> OpticsAdvice:
    advice = "Focus on the parts' top face, or close the aperture: blur hides small defects."
    figure = f"edges are blurred by {optics.blur_px:.1f} px"
    return OpticsAdvice("Focus", figure, advice if optics.blur_px > SHARP_PX else "")


def _clipping(optics: Optics) -> OpticsAdvice:
    advice = (
        "Clipping moves edges. If it is white, shorten the exposure or dim the light; "
        "if black, raise the camera's black level or lower its contrast."
    )
    figure = f"{optics.clipped:.0%} of the rims lie beside pure white or black"
    return OpticsAdvice("Clipping", figure, advice if optics.clipped > UNCLIPPED_SHARE else "")


def _contrast(optics: Optics) -> OpticsAdvice:
    advice = "Add light, or use a belt of another shade or a backlight: faint edges are uncertain."
    figure = f"parts differ from the background by {abs(optics.contrast_levels):.0f} of 255 levels"
    return OpticsAdvice("Contrast", figure, advice if abs(optics.contrast_levels) < CLEAR_LEVELS else "")


def _motion(optics: Optics) -> OpticsAdvice:
    figure = f"parts are smeared over {optics.smear_px:.1f} px"
    if optics.smear_px <= max(STILL_PX, STILL_BLURS * optics.blur_px):
        return OpticsAdvice("Motion", figure, "")
    share = AIMED_SMEAR_PX / optics.smear_px
    return OpticsAdvice(
        "Motion", figure, f"Cut source.exposure_ms to {share:.0%} of what it is and add light, or slow the belt."
    )


def job_text(lesson: Lesson | None, source_name: str, config: Config, out: Path) -> str:
    """The recipe if there is one, the part's model, and then the settings that they were taught with.

    A run takes one file, and the limits depend on those settings.
    """
    origin = f"Taught by lastream {__version__} on {datetime.now():%Y-%m-%d %H:%M}, from {source_name}."
    text = _recipe_text(lesson, f"{origin} Parts used: {lesson.used:,}.") if lesson else _comment(origin) + "\n"
    if config.part_model:
        section = {"part_model": config.part_model.model_dump(mode="json")}
        text += "\n# The part's size, shape and look, by which it is found. Teach again rather than edit these.\n"
        text += yaml.safe_dump(section, sort_keys=False, default_flow_style=None)
    sections = config.model_dump(mode="json", exclude_unset=True, exclude={"part", "part_model"})
    if config.calibration.file:
        sections["calibration"]["file"] = _as_seen_from(out.parent, Path(config.calibration.file))
    if sections := {name: keys for name, keys in sections.items() if keys}:
        text += "\n# The settings with which the parts were measured.\n" + yaml.safe_dump(sections, sort_keys=False)
    return text


def limit_text(taught: TaughtLimits) -> str:
    bounds = taught.limits.model_dump(exclude_none=True)
    return f"{taught.key}: {{{', '.join(f'{side}: {taught.seen.text(value)}' for side, value in bounds.items())}}}"


def seen_text(taught: TaughtLimits) -> str:
    seen = taught.seen
    return f"{seen.text(seen.values.min())} to {seen.text(seen.values.max())}, median {seen.text(seen.median)}"


def stray_lines(lesson: Lesson) -> list[str]:
    lines = [f"Left out {stray.name}: {stray.why}." for stray in lesson.strays[:NAMED_STRAYS]]
    more = len(lesson.strays) - len(lines)
    return [*lines, f"Left out {more:,} more that are unlike the rest."] if more else lines


def _recipe_text(lesson: Lesson, origin: str) -> str:
    """The commented `part` section. `origin` is its first comment: where the parts came from, and when."""
    remarks = [origin, CAUTION, *(f"WARNING: {warning}" for warning in lesson.warnings), *stray_lines(lesson)]
    remarks += [f"{finding.topic}: {finding}" for finding in lesson.optics]
    lines = [*map(_comment, remarks), "", "part:"]
    for taught in lesson.taught:
        lines += [
            f"  # {taught.quantity.meaning}. Seen: {seen_text(taught)}.",
            f"  {limit_text(taught)}",
        ]
    if lesson.bore is not None:
        lines += ["  # Whether the part has a bore.", f"  bore: {str(lesson.bore).lower()}"]
    lines += ["  # A part with softer edges than this does not pass.", f"  max_blur_px: {lesson.max_blur_px}"]
    return "\n".join(lines) + "\n"


def _comment(remark: str) -> str:
    """A file's name may hold anything, such as a line break."""
    printable = "".join(letter if letter.isprintable() else "?" for letter in remark)
    return textwrap.fill(
        printable, COMMENT_WIDTH, initial_indent="# ", subsequent_indent="#   ", break_long_words=False
    )


def _as_seen_from(folder: Path, file: Path) -> str:
    try:
        return Path(os.path.relpath(file.resolve(), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return str(file.resolve())
