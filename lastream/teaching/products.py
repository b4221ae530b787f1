"""A lesson for each product of a job. A job of one product has one lesson, with no name."""

from collections.abc import Mapping, Sequence

import numpy as np

from lastream.config import Config
from lastream.config.job import Job
from lastream.inspection.appearance.describer import FILTERS, Describer
from lastream.inspection.recipe import Recipe
from lastream.teaching.lesson import Lesson, learn
from lastream.teaching.samples import Sample, find_sizes
from lastream.values.errors import InputError

Lessons = Mapping[str, Lesson]


def learn_job(
    samples: Sequence[Sample],
    config: Config,
    several: bool = False,
    bad: Sequence[Sample] = (),
    describer: Describer = FILTERS,
) -> Lessons:
    """Raises InputError. Where one product was meant and several show, that names them."""
    kinds, calibration, counting = find_sizes(samples), Job(config).calibration, config.counting
    in_pack = (counting.carrier and counting.expect_parts) or 1
    if several and len(kinds) > 1:
        lessons = {_name(kind): learn(kind, calibration, in_pack, bad, describer) for kind in kinds}
        try:
            recipe_of(lessons)
        except ValueError:
            raise InputError(
                f"The sizes {', '.join(lessons)} are too near to be told apart. Teach each alone."
            ) from None
        return lessons
    try:
        return {"": learn(samples, calibration, in_pack, bad, describer)}
    except InputError as error:
        if len(kinds) < 2:
            raise
        sizes = ", ".join(f"{len(kind):,} of {_name(kind)}" for kind in kinds)
        raise InputError(f"{error} To teach a product for each size ({sizes}), add --products.") from None


def recipe_of(lessons: Lessons) -> Recipe:
    if "" in lessons:
        return lessons[""].recipe
    return Recipe.model_validate({"products": {name: lesson.recipe for name, lesson in lessons.items()}})


def _name(kind: Sequence[Sample]) -> str:
    return f"{np.median([sample.size for sample in kind]):.1f} {'mm' if kind[0].mm_per_px else 'px'}"
