"""A recipe's limits beside the good parts' values, and the yield that they would give."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from lastream.config import Config
from lastream.config.job import Job
from lastream.config.revision import KeyPath
from lastream.inspection.checks.appearance import specimen_of
from lastream.inspection.recipe import Recipe, Rules
from lastream.teaching.learning import TeachingResult, judge_rims
from lastream.teaching.products import TeachingResults
from lastream.teaching.samples import Sample
from lastream.teaching.series import ReadingSeries
from lastream.values.measurement import Reading
from lastream.values.verdict import Verdict
from lastream.web.setup.recipe import product_path


class Limit(NamedTuple):
    path: KeyPath
    product: str
    title: str
    unit: str
    low: float | None
    high: float | None
    values: list[float]  # of the good parts; a diameter has its least and greatest


class Yield(NamedTuple):
    passed: int
    of: int


def mean_diameters_px(results: TeachingResults) -> dict[Sample, float]:
    """Of the parts that cannot be gauged, as the check of their appearance measures them."""
    diameters: dict[Sample, float] = {}
    for result in results.values():
        if not result.recipe.round:
            model = result.recipe.appearance.loaded()
            views = {sample: sample.view for sample in result.proof.samples if sample.view}
            diameters |= {sample: 2 * model.compare(specimen_of(view)).pose.radius for sample, view in views.items()}
    return diameters


def limits_of(config: Config, results: TeachingResults, diameters_px: Mapping[Sample, float]) -> list[Limit]:
    products = config.part.by_product if config.part else {}
    return [
        limit for name, recipe in products.items() for limit in _limits(name, recipe, results.get(name), diameters_px)
    ]


def expected_yield(config: Config, results: TeachingResults, diameters_px: Mapping[Sample, float]) -> Yield | None:
    """Of the good parts, by their sizes and by the score that each had when it was left out of the fit."""
    passed = count = 0
    for rules in _rules_of_products(config):
        if rules.recipe and (result := results.get(rules.product)):
            look = rules.recipe.appearance
            for sample, score in zip(result.proof.samples, result.proof.scores.tolist(), strict=True):
                has_size = sample not in diameters_px or _has_mean_diameter(rules.recipe, sample, diameters_px[sample])
                passed += score <= look.max_score and has_size and not judge_rims(sample, rules)
            count += len(result.proof.samples)
    return Yield(passed, count) if count else None


def passing(config: Config, samples: Sequence[Sample]) -> list[Sample]:
    """Those that would pass as one of the job's products."""
    products = _rules_of_products(config)
    return [sample for sample in samples if any(_passes(sample, rules) for rules in products)]


def _rules_of_products(config: Config) -> list[Rules]:
    rules = Job(config).rules
    return (rules.products or [rules]) if rules and rules.recipe else []


def _passes(sample: Sample, rules: Rules) -> bool:
    if sample.view is None or judge_rims(sample, rules):
        return False
    return not any(check.examine(sample.view).findings for check in rules.checks)


def _has_mean_diameter(recipe: Recipe, sample: Sample, diameter_px: float) -> bool:
    look = recipe.appearance
    sizes = ((look.diameter_px, diameter_px), (look.diameter_mm, diameter_px * (sample.mm_per_px or 1)))
    return all(limits.verdict(size, size) is Verdict.PASS for limits, size in sizes if limits)


def _limits(
    product: str, recipe: Recipe, result: TeachingResult | None, diameters_px: Mapping[Sample, float]
) -> Iterator[Limit]:
    path = product_path(product)
    samples = result.proof.samples if result else ()
    for each in recipe.quantity_limits():
        series = ReadingSeries.two_point([_in_unit(sample, each.unit) for sample in samples], each.quantity.name)
        values = series.values.round(5).tolist() if series.unit == each.unit else []
        yield Limit((*path, each.key), product, series.label, each.unit, each.limits.min, each.limits.max, values)
    if look := recipe.appearance:
        for unit in ("mm", "px"):
            if size := getattr(look, f"diameter_{unit}"):
                readings = [(_in_unit(s, unit), Reading(diameters_px[s], 0)) for s in samples if s in diameters_px]
                series = ReadingSeries.of("mean diameter", readings)
                key_path, values = (*path, "appearance", f"diameter_{unit}"), series.values.round(5).tolist()
                yield Limit(key_path, product, series.label, unit, size.min, size.max, values)
        scores = result.proof.scores.round(3).tolist() if result else []
        yield Limit((*path, "appearance", "max_score"), product, "appearance", "score", None, look.max_score, scores)


def _in_unit(sample: Sample, unit: str) -> Sample:
    """A limit may stay in pixels after the camera has been calibrated."""
    return replace(sample, mm_per_px=None) if unit == "px" else sample
