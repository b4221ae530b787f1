"""A recipe's limits beside the good parts' values, and the yield that they would give."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from lastream.config import Config
from lastream.config.job import Job
from lastream.config.version import KeyPath
from lastream.inspection.checks.appearance import specimen_of
from lastream.inspection.recipe import Recipe, Rules
from lastream.teaching.learning import TeachingResult
from lastream.teaching.products import TeachingResults
from lastream.teaching.recipe_fit import judge_rims, observations_if_passing
from lastream.teaching.samples import Sample
from lastream.teaching.series import ReadingSeries
from lastream.values.measurement import Reading
from lastream.values.verdict import Verdict
from lastream.web.setup.recipe import product_path


class LimitChart(NamedTuple):
    """One limit of the recipe, as step 6 charts it."""

    path: KeyPath  # of its key in the job
    product: str
    title: str
    unit: str
    low: float | None
    high: float | None
    values: list[float]  # of the good parts; a diameter has its least and greatest


class ExpectedYield(NamedTuple):
    passed: int
    tried: int


def mean_diameters_px(results: TeachingResults) -> dict[Sample, float]:
    """Return the diameter of each good part that cannot be gauged, as the appearance check measures it."""
    diameters: dict[Sample, float] = {}
    for result in results.values():
        if not result.recipe.round:
            model = result.recipe.appearance.loaded()
            views = {sample: sample.view for sample in result.proof.samples if sample.view}
            diameters |= {sample: 2 * model.compare(specimen_of(view)).pose.radius for sample, view in views.items()}
    return diameters


def limit_charts(config: Config, results: TeachingResults, diameters_px: Mapping[Sample, float]) -> list[LimitChart]:
    """Return each limit of the job, with the good parts' values if they have been shown."""
    products = config.part.by_product if config.part else {}
    charts: list[LimitChart] = []
    for name, recipe in products.items():
        charts += _product_charts(name, recipe, results.get(name), diameters_px)
    return charts


def expected_yield(
    config: Config, results: TeachingResults, diameters_px: Mapping[Sample, float]
) -> ExpectedYield | None:
    """Count the good parts that the job's limits would pass, by their sizes and their held-out appearance scores."""
    passed = 0
    tried = 0
    for rules in _rules_of_products(config):
        result = results.get(rules.product)
        if not (rules.recipe and result):
            continue
        max_score = rules.recipe.appearance.max_score
        for sample, score in zip(result.proof.samples, result.proof.scores.tolist(), strict=True):
            has_size = sample not in diameters_px or _has_mean_diameter(rules.recipe, sample, diameters_px[sample])
            if score <= max_score and has_size and not judge_rims(sample, rules):
                passed += 1
        tried += len(result.proof.samples)
    return ExpectedYield(passed, tried) if tried else None


def passing_samples(config: Config, samples: Sequence[Sample]) -> list[Sample]:
    """Return the samples that would pass as one of the job's products."""
    products = _rules_of_products(config)
    return [
        sample for sample in samples if any(observations_if_passing(sample, rules) is not None for rules in products)
    ]


def _rules_of_products(config: Config) -> list[Rules]:
    rules = Job(config).rules
    if not (rules and rules.recipe):
        return []
    return rules.products or [rules]


def _has_mean_diameter(recipe: Recipe, sample: Sample, diameter_px: float) -> bool:
    """Return whether a part that cannot be gauged is within the recipe's limits on its size."""
    look = recipe.appearance
    sizes = ((look.diameter_px, diameter_px), (look.diameter_mm, diameter_px * (sample.mm_per_px or 1)))
    return all(limits.verdict(size, size) is Verdict.PASS for limits, size in sizes if limits)


def _product_charts(
    product: str, recipe: Recipe, result: TeachingResult | None, diameters_px: Mapping[Sample, float]
) -> Iterator[LimitChart]:
    path = product_path(product)
    samples = result.proof.samples if result else ()
    for limited in recipe.quantity_limits():
        unit, limits = limited.unit, limited.limits
        series = ReadingSeries.two_point([_in_unit(sample, unit) for sample in samples], limited.quantity.name)
        values = series.values.round(5).tolist() if series.unit == unit else []
        yield LimitChart((*path, limited.key), product, series.label, unit, limits.min, limits.max, values)
    look = recipe.appearance
    if not look:
        return
    look_path = (*path, "appearance")
    measured = [sample for sample in samples if sample in diameters_px]
    for unit in ("mm", "px"):
        key = f"diameter_{unit}"
        if size := getattr(look, key):
            readings = [(_in_unit(sample, unit), Reading(diameters_px[sample], 0)) for sample in measured]
            series = ReadingSeries.of("mean diameter", readings)
            values = series.values.round(5).tolist()
            yield LimitChart((*look_path, key), product, series.label, unit, size.min, size.max, values)
    scores = result.proof.scores.round(3).tolist() if result else []
    yield LimitChart((*look_path, "max_score"), product, "appearance", "score", None, look.max_score, scores)


def _in_unit(sample: Sample, unit: str) -> Sample:
    """Drop the sample's scale for a limit in pixels, which may remain after the camera has been calibrated."""
    return replace(sample, mm_per_px=None) if unit == "px" else sample
