"""A recipe's limits beside the good parts' values, and the yield that they would give."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from lastream.config import Config
from lastream.config.job import Job
from lastream.inspection.recipe import Recipe
from lastream.teaching.lesson import Lesson, judge_rims
from lastream.teaching.products import Lessons
from lastream.teaching.series import ReadingSeries
from lastream.web.setup.draft import KeyPath, product_path


class Limit(NamedTuple):
    path: KeyPath
    title: str
    unit: str
    low: float | None
    high: float | None
    values: list[float]  # of the good parts; a diameter has its least and greatest


def limits_of(config: Config, lessons: Lessons) -> list[Limit]:
    products = config.part.by_product if config.part else {}
    return [limit for name, recipe in products.items() for limit in _limits(name, recipe, lessons.get(name))]


def expected_yield(config: Config, lessons: Lessons) -> dict[str, Any] | None:
    """Of the good parts, by their rims and by the score that each had when it was left out of the fit."""
    rules, passed, count = Job(config).rules, 0, 0
    for own in (rules.products or [rules]) if rules and rules.recipe else ():
        if own.recipe and (lesson := lessons.get(own.product)):
            most = own.recipe.appearance.max_score if own.recipe.appearance else float("inf")
            tried = zip(lesson.proof.samples, lesson.proof.scores.tolist(), strict=True)
            passed += sum(score <= most and not judge_rims(sample, own) for sample, score in tried)
            count += len(lesson.proof.samples)
    return {"passed": passed, "of": count} if count else None


def _limits(product: str, recipe: Recipe, lesson: Lesson | None) -> Iterator[Limit]:
    path, prefix = product_path(product), f"{product}: " * bool(product)
    for each in recipe.quantity_limits():
        series = ReadingSeries.two_point(lesson.proof.samples if lesson else (), each.quantity.name)
        values = series.values.round(5).tolist() if series.unit == each.unit else []
        yield Limit((*path, each.key), prefix + series.label, each.unit, each.limits.min, each.limits.max, values)
    if look := recipe.appearance:
        for unit in ("mm", "px"):
            if size := getattr(look, f"diameter_{unit}"):
                title = f"{prefix}mean diameter"
                yield Limit((*path, "appearance", f"diameter_{unit}"), title, unit, size.min, size.max, [])
        scores = lesson.proof.scores.round(3).tolist() if lesson else []
        yield Limit((*path, "appearance", "max_score"), f"{prefix}appearance", "score", None, look.max_score, scores)
