"""Helps `teach --deep`: picks the network's weights, and times the deep look of a part."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from time import perf_counter

import numpy as np
from pydantic import ValidationError

from lastream.inspection.appearance.deep import DeepDescriber
from lastream.inspection.appearance.file import AppearanceFile
from lastream.inspection.checks.appearance import specimen_of
from lastream.teaching.given_job import GivenJob
from lastream.teaching.learning import TeachingResult
from lastream.values.settings import path_in_job

_TIMED_PARTS = 5


def deep_describer(weights: Path | None, job: GivenJob) -> DeepDescriber:
    """Load the network from the folder `weights`, or else from the one that the job names, or else from the hub.

    A job that is taught again keeps its folder, as its station may be offline.
    """
    if weights is None:
        named = [section.get("weights") for section in _appearance_sections(job)]
        weights = next((path_in_job(job.folder, folder) for folder in named if isinstance(folder, str)), None)
    return DeepDescriber.with_weights_in(weights.absolute() if weights else None)


def has_deep_look(job: GivenJob) -> bool:
    """Return whether the job has a readable appearance model that uses the network."""
    for section in _appearance_sections(job):
        with suppress(ValidationError):
            if AppearanceFile.model_validate(section.get("model"), context={"folder": job.folder}).weights_sha256:
                return True
    return False


def time_look_ms(result: TeachingResult) -> float:
    """Measure how long it takes to judge the appearance of one part on this computer."""
    model = result.recipe.appearance.loaded()
    views = [sample.view for sample in result.proof.samples if sample.view]
    times_s = []
    for view in views[:_TIMED_PARTS]:
        start_s = perf_counter()
        model.compare(specimen_of(view))
        times_s.append(perf_counter() - start_s)
    return 1000 * float(np.median(times_s))


def _appearance_sections(job: GivenJob) -> list[dict]:
    """Return the `appearance` section of the job's recipe, and that of each product."""
    recipe = _subsection(job.sections, "part")
    products = _subsection(recipe, "products")
    recipes = [recipe, *(_subsection(products, name) for name in products)]
    return [_subsection(each, "appearance") for each in recipes]


def _subsection(section: Mapping, name: str) -> dict:
    """Return the keys under this name, or none if it holds anything else. The job has not been validated."""
    keys = section.get(name)
    return keys if isinstance(keys, dict) else {}
