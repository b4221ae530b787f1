"""`teach --add`: more good parts for the appearance models of a taught job."""

import math
from collections.abc import Sequence
from pathlib import Path

from lastream.config import Config, config_of, read_document
from lastream.config.document import Document
from lastream.config.loading import named_files
from lastream.config.revision import look_key, require_job_file
from lastream.config.version import Version
from lastream.inspection.appearance.file import AppearanceFile
from lastream.inspection.appearance.training import extend
from lastream.inspection.checks.appearance import specimen_of
from lastream.inspection.recipe import Recipe
from lastream.station.admission import save_job
from lastream.station.stills import Still
from lastream.system.files import check_writable
from lastream.teaching.samples import MOST_VIEWS, SAME_SIZE, Sample, gather_stills
from lastream.values.errors import InputError

MOST_SCORE = 4.0  # a part that is still less like the others would teach the model to pass defects


class TaughtLook:
    """The appearance model of a job, or of one of its products, before and after parts are added."""

    def __init__(self, recipe: Recipe) -> None:
        self.added = 0
        self.before = self.after = recipe.appearance.model
        self._model = recipe.appearance.loaded()
        self.diameter_px = 2 * self._model.form.radius_px

    def add(self, samples: Sequence[Sample]) -> list[str]:
        """Gives remarks on what was not added."""
        specimens, remarks = [], []
        for sample in samples:
            specimen = specimen_of(sample.views[0])
            if (score := self._model.compare(specimen).score) > MOST_SCORE:
                remarks.append(f"Not added, as it scores {score:.1f}: {sample.name}. If it is good, teach afresh.")
            else:
                specimens.append(specimen)
        if specimens:
            extended = AppearanceFile.of(extend(self._model, specimens))
            if len(extended.text()) > extended.most_bytes:
                raise InputError("The model is full. Teach afresh, with these parts among the good ones.")
            self.after = extended
            self.added = len(specimens)
        return remarks


class Addition:
    """Raises InputError or ConfigError if the job has no model to add to."""

    def __init__(self, job_file: Path) -> None:
        require_job_file(job_file)
        check_writable(job_file, True, "job")
        self._document = read_document(job_file)
        self.config = config_of(self._document)
        self._looks: dict[str, TaughtLook] = {}
        for name, recipe in self.config.part.by_product.items() if self.config.part else ():
            if recipe.appearance:
                _require_own_file(self._document, name)
                self._looks[name] = TaughtLook(recipe)
        if not self._looks:
            raise InputError(f"{job_file} has no part.appearance to add to. Teach it first, without --add.")

    @property
    def is_deep(self) -> bool:
        return all(look.before.weights_sha256 for look in self._looks.values())

    @property
    def changed(self) -> list[TaughtLook]:
        return [look for look in self._looks.values() if look.added]

    def add(self, paths: Sequence[Still]) -> list[str]:
        """Each part goes to the product of the nearest size. Gives remarks on what was not added.

        The pictures may be crops, so no region or calibration applies.
        """
        looks = list(self._looks.values())
        least_px, *others_px = sorted(look.diameter_px for look in looks)
        size = {"outer_diameter_px": {"min": least_px, "max": max(others_px, default=None)}}
        settings = Config.model_validate(
            {"detector": self.config.detector.model_dump(exclude_unset=True), "part": size}
        )
        samples, errors = gather_stills(paths, settings, MOST_VIEWS)
        if errors:
            raise errors[0]
        by_look: dict[TaughtLook, list[Sample]] = {look: [] for look in looks}
        for sample in samples:
            misfits = [abs(math.log(sample.diameter_px / look.diameter_px)) for look in looks]
            if sample.views and min(misfits) <= SAME_SIZE:
                by_look[looks[misfits.index(min(misfits))]].append(sample)
        remarks = [remark for look, own in by_look.items() for remark in look.add(own)]
        if not self.changed:
            raise InputError(
                " ".join(["No part was added.", *(remarks[:3] or ["None of the taught size was seen whole."])])
            )
        return remarks

    def save(self, bad: Sequence[Still]) -> Version:
        """Raises LastreamError, as when one of `bad` or of the challenge set would pass that did not before."""
        files = {look_key(name): look.after.text().encode() for name, look in self._looks.items() if look.added}
        added = sum(look.added for look in self.changed)
        how = f"teach --add, of {added:,} part{'s' * (added != 1)}"
        return save_job(self._document.path, self._document.text, files, how, more_bad=bad)


def _require_own_file(document: Document, product: str) -> None:
    if look_key(product) in named_files(document):
        return
    if product and look_key() in named_files(document):
        raise InputError(f"The products of {document.path} share one look. Teach them with --products to add to it.")
    raise InputError(f"{document.path} holds its model itself. Give --config the job that `teach` wrote.")
