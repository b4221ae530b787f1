"""`teach --add`: more good parts for the appearance model of a taught job."""

import math
from collections.abc import Sequence
from pathlib import Path

from lastream.config import Config, load_config
from lastream.config.document import Document
from lastream.config.job import Job
from lastream.inspection.appearance.file import MAX_BYTES, AppearanceFile
from lastream.inspection.appearance.training import extend
from lastream.inspection.checks.appearance import AppearanceCheck, specimen_of
from lastream.station.stills import Still
from lastream.system.files import check_writable, write_user_file
from lastream.teaching.samples import MOST_VIEWS, SAME_SIZE, gather_stills
from lastream.teaching.trial import find_escapes
from lastream.values.errors import InputError
from lastream.values.settings import path_in_job

MOST_SCORE = 4.0  # a part that is still less like the others would teach the model to pass defects


class Addition:
    """Raises InputError or ConfigError if the job has no model to add to."""

    def __init__(self, job_file: Path) -> None:
        self.config = load_config(job_file)
        if not (self.config.part and self.config.part.appearance):
            raise InputError(f"{job_file} has no part.appearance to add to. Teach it first, without --add.")
        named = Document(job_file).sections["part"]["appearance"]["model"]
        if not isinstance(named, str):
            raise InputError(f"{job_file} holds its model itself. Give --config the job that `teach` wrote.")
        self.path, self.added = path_in_job(job_file.parent, named), 0
        self._recipe, self._before = self.config.part, self.config.part.appearance.model
        self._after = self._before
        check_writable(self.path, True, "model")

    def add(self, paths: Sequence[Still]) -> list[str]:
        """Gives remarks on what was not added. The pictures may be crops, so no region or calibration applies."""
        model, remarks = self._recipe.appearance.loaded(), []
        check = next(
            check for check in Job(self.config).rules_for(self._recipe).checks if isinstance(check, AppearanceCheck)
        )
        size = {"outer_diameter_px": {"min": 2 * model.form.radius_px}}
        settings = Config.model_validate(
            {"detector": self.config.detector.model_dump(exclude_unset=True), "part": size}
        )
        samples, errors = gather_stills(paths, settings, MOST_VIEWS)
        if errors:
            raise errors[0]
        specimens = []
        for sample in samples:
            if sample.view and abs(math.log(sample.diameter_px / (2 * model.form.radius_px))) <= SAME_SIZE:
                if (score := float(check.examine(sample.view).values["appearance_score"])) > MOST_SCORE:
                    remarks.append(f"Not added, as it scores {score:.1f}: {sample.name}. If it is good, teach afresh.")
                else:
                    specimens.append(specimen_of(sample.view))
        if not specimens:
            raise InputError(
                " ".join(["No part was added.", *(remarks[:3] or ["None of the taught size was seen whole."])])
            )
        self._after, self.added = AppearanceFile.of(extend(model, specimens), self._before.id), len(specimens)
        if len(self._after.text()) > MAX_BYTES:
            raise InputError("The model is full. Teach afresh, with these parts among the good ones.")
        return remarks

    def escapes(self, paths: Sequence[Still]) -> list[str]:
        look = self._recipe.appearance.model_copy(update={"model": self._after})
        config = self.config.model_copy(update={"part": self._recipe.model_copy(update={"appearance": look})})
        return [escape.text for escape in find_escapes(config, paths)]

    def save(self) -> Path:
        """Gives the file that keeps the model as it was."""
        kept = self.path.with_suffix(".before.json")
        write_user_file(kept, self._before.text(), True, "model")
        write_user_file(self.path, self._after.text(), True, "model")
        return kept
