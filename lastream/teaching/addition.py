"""`teach --add`: more good parts for the appearance models of a taught job."""

import math
from collections.abc import Sequence
from pathlib import Path

from lastream.config import Config, load_config
from lastream.config.document import Document
from lastream.inspection.appearance.file import AppearanceFile
from lastream.inspection.appearance.training import extend
from lastream.inspection.checks.appearance import specimen_of
from lastream.inspection.recipe import Recipe
from lastream.station.stills import Still
from lastream.system.files import check_writable, write_user_file
from lastream.teaching.samples import MOST_VIEWS, SAME_SIZE, Sample, gather_stills
from lastream.teaching.trial import find_escapes
from lastream.values.errors import InputError
from lastream.values.settings import path_in_job

MOST_SCORE = 4.0  # a part that is still less like the others would teach the model to pass defects


class TaughtLook:
    """The appearance model of a job, or of one of its products, before and after parts are added."""

    def __init__(self, recipe: Recipe, path: Path) -> None:
        check_writable(path, True, "model")
        self.path, self.added = path, 0
        self.before = self.after = recipe
        self._model = recipe.appearance.loaded()
        self.diameter_px = 2 * self._model.form.radius_px

    def add(self, samples: Sequence[Sample]) -> list[str]:
        """Gives remarks on what was not added."""
        specimens, remarks, settings = [], [], self.before.appearance
        for sample in samples:
            specimen = specimen_of(sample.views[0])
            if (score := self._model.compare(specimen).score) > MOST_SCORE:
                remarks.append(f"Not added, as it scores {score:.1f}: {sample.name}. If it is good, teach afresh.")
            else:
                specimens.append(specimen)
        if specimens:
            extended = AppearanceFile.of(extend(self._model, specimens), settings.model.id)
            if len(extended.text()) > extended.most_bytes:
                raise InputError("The model is full. Teach afresh, with these parts among the good ones.")
            self.after = self.before.model_copy(update={"appearance": settings.model_copy(update={"model": extended})})
            self.added = len(specimens)
        return remarks

    def save(self) -> Path:
        """Gives the file that keeps the model as it was."""
        kept = self.path.with_suffix(".before.json")
        write_user_file(kept, self.before.appearance.model.text(), True, "model")
        write_user_file(self.path, self.after.appearance.model.text(), True, "model")
        return kept


class Addition:
    """Raises InputError or ConfigError if the job has no model to add to."""

    def __init__(self, job_file: Path) -> None:
        self.config = load_config(job_file)
        self._looks: dict[str, TaughtLook] = {}
        for name, recipe in self.config.part.by_product.items() if self.config.part else ():
            if recipe.appearance:
                self._looks[name] = TaughtLook(recipe, _model_file(job_file, name))
        if not self._looks:
            raise InputError(f"{job_file} has no part.appearance to add to. Teach it first, without --add.")

    @property
    def is_deep(self) -> bool:
        return all(look.before.appearance.model.weights_sha256 for look in self._looks.values())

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

    def new_escapes(self, paths: Sequence[Still]) -> list[str]:
        """Those that the job did not have before."""
        assert self.config.part
        recipes = self.config.part.by_product | {name: look.after for name, look in self._looks.items()}
        recipe = recipes[""] if "" in recipes else self.config.part.model_copy(update={"products": recipes})
        old = {(id(escape.still), escape.position) for escape in find_escapes(self.config, paths)}
        escapes = find_escapes(self.config.model_copy(update={"part": recipe}), paths)
        return [escape.text for escape in escapes if (id(escape.still), escape.position) not in old]


def _model_file(job_file: Path, product: str) -> Path:
    keys = Document(job_file).sections["part"]
    if product:
        own = {str(name): each for name, each in keys["products"].items()}[product]
        if "appearance" not in own:
            raise InputError(f"The products of {job_file} share one look. Teach them with --products to add to it.")
        keys = own
    if not isinstance(named := keys["appearance"]["model"], str):
        raise InputError(f"{job_file} holds its model itself. Give --config the job that `teach` wrote.")
    return path_in_job(job_file.parent, named)
