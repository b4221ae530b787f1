"""Teaches each product of a job. The only product of a job has the name ''."""

from collections.abc import Mapping, Sequence

import numpy as np

from lastream.config import Config
from lastream.config.job import Job
from lastream.inspection.appearance.describer import FILTERS, Describer
from lastream.inspection.recipe import Recipe
from lastream.teaching.learning import TeachingResult, learn
from lastream.teaching.samples import Sample, find_sizes
from lastream.values.errors import InputError

TeachingResults = Mapping[str, TeachingResult]


def learn_job(
    samples: Sequence[Sample],
    config: Config,
    by_size: bool = False,
    bad: Sequence[Sample] = (),
    describer: Describer = FILTERS,
) -> TeachingResults:
    """With `by_size`, each size of part is a product. Raises InputError, which lists the sizes if several show."""
    kinds, calibration, counting = find_sizes(samples), Job(config).calibration, config.counting
    parts_per_pack = (counting.carrier and counting.expect_parts) or 1
    if by_size and len(kinds) > 1:
        results = {_name(kind): learn(kind, calibration, parts_per_pack, bad, describer) for kind in kinds}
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
        if len(kinds) < 2:
            raise
        sizes = ", ".join(f"{len(kind):,} of {_name(kind)}" for kind in kinds)
        raise InputError(f"{error} To teach a product for each size ({sizes}), add --products.") from None


def recipe_of(results: TeachingResults) -> Recipe:
    if "" in results:
        return results[""].recipe
    return Recipe.model_validate({"products": {name: result.recipe for name, result in results.items()}})


def _name(kind: Sequence[Sample]) -> str:
    return f"{np.median([sample.size for sample in kind]):.1f} {'mm' if kind[0].mm_per_px else 'px'}"
