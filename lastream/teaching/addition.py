"""`teach --add`: more good parts for the appearance models of a taught job."""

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
from lastream.teaching.samples import MOST_VIEWS, SAME_SIZE, Sample, gather_stills
from lastream.teaching.taught_job import NewJob, TaughtJob
from lastream.values.errors import InputError

MOST_SCORE = 4.0  # adding a part with a higher score would teach the model to pass defects


class TaughtLook:
    """The appearance model of a job, or of one of its products, to which parts are added."""

    def __init__(self, recipe: Recipe) -> None:
        self.added = 0
        self.model = recipe.appearance.model
        self._loaded = recipe.appearance.loaded()
        self.diameter_px = 2 * self._loaded.form.radius_px

    def add(self, samples: Sequence[Sample]) -> list[Stray]:
        """Gives the parts that were not added."""
        specimens, strays = [], []
        for sample in samples:
            specimen = specimen_of(sample.views[0])
            if (score := self._loaded.compare(specimen).score) > MOST_SCORE:
                strays.append(Stray(sample.name, f"it scores {score:.1f}"))
            else:
                specimens.append(specimen)
        if specimens:
            extended = AppearanceFile.of(extend(self._loaded, specimens))
            if len(extended.text()) > extended.most_bytes:
                raise InputError("The model is full. Teach afresh, with these parts among the good ones.")
            self.model = extended
            self.added = len(specimens)
        return strays


def add_parts(footage: Footage, job: JobSpec, bad: Sequence[Still], deep: bool, frontend: Frontend) -> TaughtJob:
    """`job` is a `TaughtJob` or the path of one. Raises LastreamError."""
    if not isinstance(job, TaughtJob | str | os.PathLike):
        raise InputError("--add needs the taught job as --config.")
    if not footage.stills:
        raise InputError(
            f"--add takes a picture or a folder of pictures, such as a run's rejects. {footage.name} is neither."
        )
    origin: NewJob | Document
    if isinstance(job, TaughtJob):
        origin, config, name = job.origin, job.config, "`job`"
        unsaved_looks, bad = job.looks, [*job.known_bad, *bad]
    else:
        require_job_file(Path(job))
        origin = read_document(Path(job))
        config, name, unsaved_looks = config_of(origin), str(job), {}
    recipes = config.part.by_product if config.part else {}
    looks = {product: TaughtLook(recipe) for product, recipe in recipes.items() if recipe.appearance}
    if not looks:
        raise InputError(f"{name} has no part.appearance to add to. Teach it first, without --add.")
    if isinstance(origin, Document):
        for product in looks:
            _require_own_file(origin, product)
    if deep and not all(look.model.weights_sha256 for look in looks.values()):
        raise InputError(f"The look of {name} is not deep, and --add cannot make it so. Teach afresh with --deep.")
    frontend.get_ready(config, may_watch=False)
    strays = _add_to_nearest_size(list(looks.values()), footage.stills, config)
    remarks = [f"Not added, as {stray.why}: {stray.name}. If it is good, teach afresh." for stray in strays]
    if not (added := sum(look.added for look in looks.values())):
        raise InputError(
            " ".join(["No part was added.", *(remarks[:3] or ["None of the taught size was seen whole."])])
        )
    new = TaughtJob(
        parts_used=added,
        left_out=strays,
        is_addition=True,
        origin=origin,
        looks={**unsaved_looks, **{product: look.model for product, look in looks.items() if look.added}},
        report=[*map(warning_line, remarks)],
        recipe_warnings=remarks,
        known_bad=bad,
    )
    if not bad:
        return new
    escapes = new_escapes(Job(config), Job(new.version), bad)
    error = NewEscapeError(describe_new_escapes(escapes)) if escapes else None
    return replace(new, escapes=[escape.text for escape in escapes], error=error)


def _add_to_nearest_size(looks: Sequence[TaughtLook], stills: Sequence[Still], config: Config) -> list[Stray]:
    """Gives the parts that were not added. The pictures may be crops, so no region or calibration applies."""
    least_px, *others_px = sorted(look.diameter_px for look in looks)
    size = {"outer_diameter_px": {"min": least_px, "max": max(others_px, default=None)}}
    settings = Config.model_validate({"detector": config.detector.model_dump(exclude_unset=True), "part": size})
    samples, errors = gather_stills(stills, settings, MOST_VIEWS)
    if errors:
        raise errors[0]
    by_look: dict[TaughtLook, list[Sample]] = {look: [] for look in looks}
    for sample in samples:
        misfits = [abs(math.log(sample.diameter_px / look.diameter_px)) for look in looks]
        if sample.views and min(misfits) <= SAME_SIZE:
            by_look[looks[misfits.index(min(misfits))]].append(sample)
    return [stray for look, own in by_look.items() for stray in look.add(own)]


def _require_own_file(document: Document, product: str) -> None:
    if look_key(product) in named_files(document):
        return
    if product and look_key() in named_files(document):
        raise InputError(f"The products of {document.path} share one look. Teach them with --products to add to it.")
    raise InputError(f"{document.path} holds its model itself. Give --config the job that `teach` wrote.")
