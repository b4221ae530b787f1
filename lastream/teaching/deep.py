"""What `teach --deep` needs beside the network: which weights to use, and how long a part takes."""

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
    """Without `weights`, a job that is taught again keeps its folder, as its station may have no network."""
    if weights is None:
        folders = (look.get("weights") for look in _looks_of(job))
        weights = next((path_in_job(job.folder, each) for each in folders if isinstance(each, str)), None)
    return DeepDescriber.with_weights_in(weights.absolute() if weights else None)


def is_deep(job: GivenJob) -> bool:
    """Whether it has a deep look that can be read."""
    for look in _looks_of(job):
        with suppress(ValidationError):
            if AppearanceFile.model_validate(look.get("model"), context={"folder": job.folder}).weights_sha256:
                return True
    return False


def look_ms(result: TeachingResult) -> float:
    """How long the look of one part takes on this computer."""
    model, times_s = result.recipe.appearance.loaded(), []
    for view in [sample.view for sample in result.proof.samples if sample.view][:_TIMED_PARTS]:
        start_s = perf_counter()
        model.compare(specimen_of(view))
        times_s.append(perf_counter() - start_s)
    return 1000 * float(np.median(times_s))


def _looks_of(job: GivenJob) -> list[dict]:
    """The keys of each `appearance` section in the job."""
    recipe = _keys(job.sections, "part")
    products = _keys(recipe, "products")
    return [_keys(each, "appearance") for each in (recipe, *(_keys(products, name) for name in products))]


def _keys(section: Mapping, name: str) -> dict:
    keys = section.get(name)
    return keys if isinstance(keys, dict) else {}
