"""`teach --add`: adds more good parts to the appearance models of a taught job."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lastream.config import Config, config_of, read_document
from lastream.config.document import Document
from lastream.config.job import Job, JobSpec
from lastream.config.loading import named_files
from lastream.config.revision import look_key, require_job_file
from lastream.inspection.appearance.file import AppearanceFile
from lastream.inspection.appearance.training import extend
from lastream.inspection.checks.appearance import specimen_of
from lastream.inspection.recipe import Recipe
from lastream.station.admission import NewEscapeError
from lastream.station.challenge import describe_new_escapes, new_escapes
from lastream.station.stills import Still
from lastream.teaching.footage import Footage
from lastream.teaching.frontend import Frontend
from lastream.teaching.learning import Stray
from lastream.teaching.report import warning_line
from lastream.teaching.samples import MAX_KEPT_VIEWS, SIZE_TOLERANCE, Sample, gather_stills
from lastream.teaching.taught_job import NewJob, TaughtJob
from lastream.values.errors import InputError

MAX_ADDED_SCORE = 4.0  # adding a part with a higher score would teach the model to pass defects


class _ProductLook:
    """The appearance model of a job, or of one of its products, to which parts are added."""

    def __init__(self, recipe: Recipe) -> None:
        self.added = 0
        self.model = recipe.appearance.model
        self._loaded = recipe.appearance.loaded()
        self.diameter_px = 2 * self._loaded.form.radius_px

    def add(self, samples: Sequence[Sample]) -> list[Stray]:
        """Add the parts to `model`, and return those that are too unlike it. Raises InputError if it is full."""
        specimens = []
        strays = []
        for sample in samples:
            specimen = specimen_of(sample.views[0])
            score = self._loaded.compare(specimen).score
            if score > MAX_ADDED_SCORE:
                strays.append(Stray(sample.name, f"it scores {score:.1f}"))
            else:
                specimens.append(specimen)
        if specimens:
            extended = AppearanceFile.of(extend(self._loaded, specimens))
            if len(extended.text()) > extended.most_bytes:
                raise InputError("The appearance model is full. Teach afresh, with these parts among the good ones.")
            self.model = extended
            self.added = len(specimens)
        return strays


def add_parts(footage: Footage, job: JobSpec, bad: Sequence[Still], deep: bool, frontend: Frontend) -> TaughtJob:
    """Return `job`, which is a `TaughtJob` or the path of one, with the parts in these stills added.

    Raises:
        LastreamError: The job has no appearance model, or no part could be added.
    """
    if not isinstance(job, TaughtJob | str | os.PathLike):
        raise InputError("--add needs the taught job as --config.")
    if not footage.stills:
        raise InputError(
            f"--add takes a picture or a folder of pictures, such as a run's rejects. {footage.name} is neither."
        )
    origin: NewJob | Document
    if isinstance(job, TaughtJob):
        origin = job.origin
        config = job.config
        job_name = "`job`"
        unsaved_looks = job.looks
        bad = [*job.known_bad, *bad]
    else:
        require_job_file(Path(job))
        origin = read_document(Path(job))
        config = config_of(origin)
        job_name = str(job)
        unsaved_looks = {}
    looks = _looks_to_add_to(config, origin, job_name, deep)
    frontend.prepare(config, may_watch=False)
    strays = _add_to_nearest_size(list(looks.values()), footage.stills, config)
    warnings = [f"Not added, as {stray.why}: {stray.name}. If it is good, teach afresh." for stray in strays]
    added = sum(look.added for look in looks.values())
    if not added:
        cause = " ".join(warnings[:3]) or "None of the taught size was seen whole."
        raise InputError(f"No part was added. {cause}")
    changed_looks = {product: look.model for product, look in looks.items() if look.added}
    extended = TaughtJob(
        parts_used=added,
        left_out=strays,
        is_addition=True,
        origin=origin,
        looks={**unsaved_looks, **changed_looks},
        report=[warning_line(warning) for warning in warnings],
        recipe_warnings=warnings,
        known_bad=bad,
    )
    if not bad:
        return extended
    before = Job(config)
    escapes = new_escapes(before, Job(extended.version), bad)
    if not escapes:
        return replace(extended, tried_against=before.id)
    error = NewEscapeError(describe_new_escapes(escapes))
    return replace(extended, escapes=[escape.text for escape in escapes], error=error)


def _looks_to_add_to(config: Config, origin: NewJob | Document, job_name: str, deep: bool) -> dict[str, _ProductLook]:
    """Return the job's appearance models by product. Raises InputError if parts cannot be added to them."""
    recipes = config.part.by_product if config.part else {}
    looks = {product: _ProductLook(recipe) for product, recipe in recipes.items() if recipe.appearance}
    if not looks:
        raise InputError(f"{job_name} has no part.appearance to add to. Teach it first, without --add.")
    if isinstance(origin, Document):
        for product in looks:
            _require_model_file(origin, product)
    if deep and not all(look.model.weights_sha256 for look in looks.values()):
        raise InputError(f"The look of {job_name} is not deep, and --add cannot make it so. Teach afresh with --deep.")
    return looks


def _add_to_nearest_size(looks: Sequence[_ProductLook], stills: Sequence[Still], config: Config) -> list[Stray]:
    """Add each part to the look that is nearest to it in size, and return those that were refused."""
    smallest_px, *larger_px = sorted(look.diameter_px for look in looks)
    recipe = {"outer_diameter_px": {"min": smallest_px, "max": max(larger_px, default=None)}}
    # The pictures may be crops, so the job's region and calibration do not apply.
    settings = Config.model_validate({"detector": config.detector.model_dump(exclude_unset=True), "part": recipe})
    samples, errors = gather_stills(stills, settings, MAX_KEPT_VIEWS)
    if errors:
        raise errors[0]
    by_look: dict[_ProductLook, list[Sample]] = {look: [] for look in looks}
    for sample in samples:
        size_errors = [abs(math.log(sample.diameter_px / look.diameter_px)) for look in looks]
        if sample.views and min(size_errors) <= SIZE_TOLERANCE:
            nearest = looks[size_errors.index(min(size_errors))]
            by_look[nearest].append(sample)
    strays = []
    for look, its_samples in by_look.items():
        strays += look.add(its_samples)
    return strays


def _require_model_file(document: Document, product: str) -> None:
    """Raise InputError unless the product's appearance model is in a file of its own, which saving can replace."""
    if look_key(product) in named_files(document):
        return
    if product and look_key() in named_files(document):
        raise InputError(f"The products of {document.path} share one look. Teach them with --products to add to it.")
    raise InputError(f"{document.path} has its appearance model inline. Give --config the job that `teach` wrote.")
