"""Teaches each product of a job. If a job has only one product, its name is the empty string."""

from collections.abc import Mapping, Sequence

import numpy as np

from lastream.config import Config
from lastream.config.job import Job
from lastream.inspection.appearance.describer import FILTERS, Describer
from lastream.inspection.recipe import Recipe
from lastream.teaching.learning import TeachingResult, learn
from lastream.teaching.samples import Sample, split_into_products
from lastream.values.errors import InputError

TeachingResults = Mapping[str, TeachingResult]  # by the product's name


def learn_job(
    samples: Sequence[Sample],
    config: Config,
    by_size: bool = False,
    bad: Sequence[Sample] = (),
    describer: Describer = FILTERS,
) -> TeachingResults:
    """Learn one product or, with `by_size`, one for each size of part.

    Raises:
        InputError: No job could be trusted. If there are several sizes, the message lists them.
    """
    groups = split_into_products(samples)
    calibration = Job(config).calibration
    parts_per_pack = 1
    if config.counting.carrier and config.counting.expect_parts:
        parts_per_pack = config.counting.expect_parts
    if by_size and len(groups) > 1:
        results = {_size_name(group): learn(group, calibration, parts_per_pack, bad, describer) for group in groups}
        try:
            recipe_of(results)
        except ValueError:
            raise InputError(
                f"The sizes {', '.join(results)} are too near to be told apart. Teach each alone."
            ) from None
        return results
    try:
        return {"": learn(samples, calibration, parts_per_pack, bad, describer)}
    except InputError as error:
        if len(groups) < 2:
            raise
        sizes = ", ".join(f"{len(group):,} of {_size_name(group)}" for group in groups)
        raise InputError(f"{error} To teach a product for each size ({sizes}), add --products.") from None


def recipe_of(results: TeachingResults) -> Recipe:
    """Return the one recipe that holds all the products. Raises ValueError if they cannot be told apart."""
    if "" in results:
        return results[""].recipe
    return Recipe.model_validate({"products": {name: result.recipe for name, result in results.items()}})


def _size_name(group: Sequence[Sample]) -> str:
    """Name a product by its diameter, such as "20.0 mm"."""
    unit = "mm" if group[0].mm_per_px else "px"
    return f"{np.median([sample.size for sample in group]):.1f} {unit}"
