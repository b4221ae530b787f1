"""The job that is being set up: its text, and the models and calibration that will be saved beside it."""

import difflib
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lastream.calibration.file import model_text
from lastream.calibration.result import CalibrationResult
from lastream.config import Config, config_of
from lastream.config.document import Document
from lastream.config.editing import with_key, with_section
from lastream.config.job import Job
from lastream.config.revision import CALIBRATION_KEY, CAMERA_SUFFIX, look_key, require_job_file
from lastream.config.version import KeyPath
from lastream.station.admission import require_no_new_escape, save_job
from lastream.teaching.job_file import model_section, scene_section
from lastream.teaching.products import TeachingResults
from lastream.values.errors import ConfigError, InputError
from lastream.web.setup.recipe import section_text, user_keys, with_old_product_names, with_recipe

MAX_NAME_LENGTH = 60
SHOWN_EDITS, SHOWN_EDIT_LENGTH = 3, 80  # of the lines that someone else has changed in the file
JUDGING_SECTIONS = ("part", "scene")
KEY_COMMENTS = {  # the comments that these keys get in the job
    "region": "Only this part of the picture is looked at",
    "line": "A part is counted as it crosses this",
    "mode": "One picture, and one result, for each trigger",
    "expect_parts": "In a good picture",
    "carrier": "The pack or tray round the parts is not judged",
    "min_radius_px": "Lowered to suit the part",
    "file": "Turns pixels into millimetres. Keep it beside this file",
    "host": "The PLC connects here; see docs/plc.md",
}


class _UnsavedFile(NamedTuple):
    """A file that the job names, and that has not been written yet."""

    text: str
    keys: Mapping[str, object]  # what stands in for the file's name when the job is validated


class Draft:
    """The job as it would be saved, held in memory.

    Every change is checked as `run` would check it. One that is refused raises ConfigError and leaves no trace.
    """

    def __init__(self, path: Path, base: Config | None = None) -> None:
        """Open the job at `path`, or begin one. Raises LastreamError.

        If it is in a station's folder of jobs, `base` is the station's own configuration, which the job adds to.
        """
        require_job_file(path)
        self.path = path
        self._base = base
        self._unsaved: dict[KeyPath, _UnsavedFile] = {}
        self._set_aside: dict[str, str] = {}  # the sections that judge, while the job only counts
        self._text_on_disk = _text_of(path)  # as the set-up last read or wrote it
        self._apply(self._text_on_disk or "", {})
        self._saved_version = self.job.version

    @property
    def is_saved(self) -> bool:
        return self.text == self._text_on_disk and not self._named_files(self.text, self._unsaved)

    @property
    def has_file(self) -> bool:
        return self._text_on_disk is not None

    @property
    def is_numbered(self) -> bool:
        """Whether it is in a folder of jobs, where a PLC chooses it by the number in its name."""
        return self._base is not None

    def set(self, keys: Mapping[KeyPath, object]) -> None:
        """Set these keys in the job. A value of None removes its key."""
        text = self.text
        for path, value in keys.items():
            text = with_key(text, path, value, KEY_COMMENTS.get(path[-1], ""))
        self._apply(text, self._unsaved)

    def calibrate(self, calibration: CalibrationResult) -> None:
        """Replace the job's calibration with this one, whose file is written when the job is saved."""
        unsaved_file = _UnsavedFile(model_text(calibration.model, calibration.report()), {"camera": calibration.model})
        text = self.text
        for key in Config.model_fields["calibration"].default.model_dump():
            text = with_key(text, ("calibration", key), None)
        text = with_key(text, CALIBRATION_KEY, self.path.stem + CAMERA_SUFFIX, KEY_COMMENTS["file"])
        self._apply(text, self._unsaved | {CALIBRATION_KEY: unsaved_file})

    def set_models(self, config: Config) -> None:
        """Copy from `config` the part model, the scene, and the other keys that teaching finds."""
        text = with_section(self.text, "part_model", model_section(config.part_model) if config.part_model else "")
        text = with_section(text, "scene", scene_section(config.scene) if config.scene else "")
        for section, key in (("detector", "min_radius_px"), ("counting", "expect_parts"), ("counting", "carrier")):
            new_section = getattr(config, section)
            old_section = getattr(self.config, section)
            if getattr(new_section, key) != getattr(old_section, key):
                value = getattr(new_section, key) if key in new_section.model_fields_set else None
                text = with_key(text, (section, key), value, KEY_COMMENTS[key])
        self._apply(text, self._unsaved)

    def teach(
        self, results: TeachingResults, origin: str, dropped: Collection[KeyPath] = ()
    ) -> tuple[TeachingResults, list[str]]:
        """Write the taught recipe into the job. The keys that the user set stay, unless they are `dropped`.

        Returns the results under the names of the job's products, and the names of the products that were removed.
        """
        old_recipe = self.config.part
        results, new_names = with_old_product_names(results, old_recipe)
        kept = [path for path in self.user_keys if path not in dropped]
        unsaved = {path: file for path, file in self._unsaved.items() if path[0] != "part"}
        for name, result in results.items():
            unsaved[look_key(name)] = _UnsavedFile(result.model.text(), {"model": result.model})
        self._apply(with_recipe(self.text, results, origin, self.path, kept, new_names), unsaved)
        old_names = old_recipe.by_product if old_recipe else ()
        return results, [name for name in old_names if name not in new_names]

    def stop_judging(self) -> None:
        """Make this a job that only counts. Its recipe is set aside, so that `resume_judging` can bring it back."""
        text = self.text
        set_aside = {}
        for name in JUDGING_SECTIONS:
            set_aside[name] = section_text(text, name)
            text = with_section(text, name, "")
        self._apply(text, self._unsaved)
        self._set_aside = set_aside

    def resume_judging(self) -> None:
        text = self.text
        for name, section in self._set_aside.items():
            text = with_section(text, name, section)
        self._apply(text, self._unsaved)
        self._set_aside = {}

    def path_for(self, name: str) -> Path:
        """Return the path for a name that the user typed. It is always in the job's folder. Raises InputError."""
        if name.strip() in (self.path.stem, self.path.name):
            return self.path
        if self.is_numbered:
            raise InputError(f"The station chooses this job by its name, so it must stay {self.path.stem}.")
        words = re.findall(r"\w+", re.sub(r"(?i)\.ya?ml$", "", name.strip()))
        stem = "-".join(words)
        if not 0 < len(stem) <= MAX_NAME_LENGTH:
            raise InputError(f"Give the job a name of 1 to {MAX_NAME_LENGTH} letters or digits.")
        return self.path.with_name(f"{stem}.yaml")

    def overwrite_warning(self, path: Path) -> str:
        """Return a warning if saving to this path would replace something that the user has not seen."""
        if not os.path.lexists(path):
            return ""
        if path != self.path or self._text_on_disk is None:
            return f"{path.name} exists, and would be replaced."
        remedy = "Saving replaces that. To keep both, save under another name."
        try:
            found = _text_of(path) or ""
        except ConfigError as error:
            return f"{path.name} was edited since it was opened here. {error} {remedy}"
        differences = difflib.ndiff(self._text_on_disk.splitlines(), found.splitlines())
        edits = [f"{line[0]} {line[1:].strip()}"[:SHOWN_EDIT_LENGTH] for line in differences if line[0] in "+-"]
        if not edits:
            return ""
        shown = "; ".join(edits[:SHOWN_EDITS])
        if len(edits) > SHOWN_EDITS:
            shown += "; and more"
        return f"{path.name} was edited since it was opened here ({shown}). {remedy}"

    def save(self, path: Path, who: str) -> None:
        """Write the job and its new files as a version. If that raises LastreamError, nothing has changed."""
        if path != self.path and self.has_file:
            # A new name has no history to compare with, but must not be a way round the challenge set.
            require_no_new_escape(self._saved_version, self.job)
        text = self.text
        if Document(path, text).is_empty:  # `run` would take an empty file for a failed copy
            text = with_key(text, ("counting", "mode"), "line")
        files = {key_path: file.text.encode() for key_path, file in self._named_files(text, self._unsaved).items()}
        version = save_job(path, text, files, "set-up", who, base=self._base)
        self.path = path
        self._text_on_disk = version.text
        self._saved_version = version
        still_unsaved = {key_path: file for key_path, file in self._unsaved.items() if key_path not in files}
        self._apply(version.text, still_unsaved)

    def _named_files(self, text: str, unsaved: Mapping[KeyPath, _UnsavedFile]) -> dict[KeyPath, _UnsavedFile]:
        """Return the unsaved files that this text names. That leaves out the looks of a recipe that is set aside."""
        lines = Document(self.path, text).lines if unsaved else {}
        return {key_path: file for key_path, file in unsaved.items() if key_path in lines}

    def _apply(self, text: str, unsaved: dict[KeyPath, _UnsavedFile]) -> None:
        """Validate this text with its unsaved files, and make it the draft. Raises ConfigError."""
        document = Document(self.path, text)
        for (*parents, key), unsaved_file in self._named_files(text, unsaved).items():
            section: Any = document.sections
            for parent in parents:
                section = section[parent]
            del section[key]
            section.update(unsaved_file.keys)
        self.job = Job(config_of(document, self._base))
        self.config = self.job.config
        self.user_keys = user_keys(document)
        self.text = text
        self._unsaved = unsaved


def _text_of(path: Path) -> str | None:
    return Document(path).text if path.exists() else None
