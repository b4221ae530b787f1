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
from lastream.config.editing import entry_text, with_key, with_section
from lastream.config.job import Job
from lastream.config.revision import CALIBRATION_KEY, CAMERA_SUFFIX, KeyPath, look_key, require_job_file
from lastream.station.admission import require_no_new_escape, save_job
from lastream.teaching.job_file import model_section, scene_section
from lastream.teaching.products import TeachingResults
from lastream.values.errors import ConfigError, InputError
from lastream.web.setup.recipe import named_as_before, own_keys, with_recipe

MOST_NAME_LETTERS = 60
SHOWN_EDITS, SHOWN_EDIT_LETTERS = 3, 80
JUDGING_SECTIONS = ("part", "scene")
MEANINGS = {
    "region": "Only this part of the picture is looked at",
    "line": "A part is counted as it crosses this",
    "mode": "One picture, and one result, for each trigger",
    "expect_parts": "In a good picture",
    "carrier": "The pack or tray round the parts is not judged",
    "min_radius_px": "Lowered to suit the part",
    "file": "Turns pixels into millimetres. Keep it beside this file",
    "modbus": "The PLC connects here; see docs/plc.md",
}


class _Attachment(NamedTuple):
    """A file that the job names, and that has not been written yet."""

    text: str
    keys: Mapping[str, object]  # what stands in its section meanwhile


class Draft:
    """Every change is checked as `run` would check it. One that is refused raises ConfigError and leaves no trace."""

    def __init__(self, path: Path, base: Config | None = None) -> None:
        """`base` is the station's own file, under a folder of jobs. Raises LastreamError."""
        require_job_file(path)
        self.path, self._base = path, base
        self._attachments: dict[KeyPath, _Attachment] = {}
        self._set_aside: dict[str, str] = {}  # the sections that judge, while the job only counts
        self._on_disk = _text_of(path)  # as the set-up last read or wrote it
        self._take(self._on_disk or "", {})
        self._saved_version = self.job.version

    @property
    def is_saved(self) -> bool:
        return self.text == self._on_disk and not self._new_files(self.text, self._attachments)

    @property
    def has_file(self) -> bool:
        return self._on_disk is not None

    @property
    def is_numbered(self) -> bool:
        """A PLC chooses it by the number in its name."""
        return self._base is not None

    def set(self, keys: Mapping[KeyPath, object]) -> None:
        """None removes a key."""
        text = self.text
        for path, value in keys.items():
            text = with_key(text, path, value, MEANINGS.get(path[-1], ""))
        self._take(text, self._attachments)

    def calibrate(self, outcome: CalibrationResult) -> None:
        attachment = _Attachment(model_text(outcome.model, outcome.report()), {"camera": outcome.model})
        text = self.text
        for key in Config.model_fields["calibration"].default.model_dump():
            text = with_key(text, ("calibration", key), None)
        text = with_key(text, CALIBRATION_KEY, self.path.stem + CAMERA_SUFFIX, MEANINGS["file"])
        self._take(text, self._attachments | {CALIBRATION_KEY: attachment})

    def take_models(self, config: Config) -> None:
        """Take the part's model, the scene, and what teaching has found of the radii and the triggered picture."""
        text = with_section(self.text, "part_model", model_section(config.part_model) if config.part_model else "")
        text = with_section(text, "scene", scene_section(config.scene) if config.scene else "")
        for section, key in (("detector", "min_radius_px"), ("counting", "expect_parts"), ("counting", "carrier")):
            keys = getattr(config, section)
            if getattr(keys, key) != getattr(getattr(self.config, section), key):
                value = getattr(keys, key) if key in keys.model_fields_set else None
                text = with_key(text, (section, key), value, MEANINGS[key])
        self._take(text, self._attachments)

    def teach(
        self, results: TeachingResults, origin: str, dropped: Collection[KeyPath] = ()
    ) -> tuple[TeachingResults, list[str]]:
        """The keys that a person set stay, unless they are `dropped`.

        Gives the results under the names of the job's products, and the products that are no longer in it.
        """
        old = self.config.part
        results, new_names = named_as_before(results, old)
        kept = [path for path in self.own_keys if path not in dropped]
        attachments = {path: own for path, own in self._attachments.items() if path[0] != "part"}
        for name, result in results.items():
            attachments[look_key(name)] = _Attachment(result.model.text(), {"model": result.model})
        self._take(with_recipe(self.text, results, origin, self.path, kept, new_names), attachments)
        return results, [name for name in (old.by_product if old else ()) if name not in new_names]

    def stop_judging(self) -> None:
        """The recipe is set aside, so that the user can think again."""
        text, set_aside = self.text, {}
        for name in JUDGING_SECTIONS:
            set_aside[name] = re.sub(r"\A(?:#.*\n)*", "", entry_text(text, [name]))
            text = with_section(text, name, "")
        self._take(text, self._attachments)
        self._set_aside = set_aside

    def resume_judging(self) -> None:
        text = self.text
        for name, section in self._set_aside.items():
            text = with_section(text, name, section)
        self._take(text, self._attachments)
        self._set_aside = {}

    def path_for(self, name: str) -> Path:
        """Whatever is typed names a file in the job's folder. Raises InputError."""
        if name.strip() in (self.path.stem, self.path.name):
            return self.path
        if self.is_numbered:
            raise InputError(f"The station chooses this job by its name, so it must stay {self.path.stem}.")
        words = re.findall(r"\w+", re.sub(r"(?i)\.ya?ml$", "", name.strip()))
        if not 0 < len(stem := "-".join(words)) <= MOST_NAME_LETTERS:
            raise InputError(f"Give the job a name of 1 to {MOST_NAME_LETTERS} letters or digits.")
        return self.path.with_name(f"{stem}.yaml")

    def loss_by_saving(self, path: Path) -> str:
        """What saving under that path would replace that the user has not seen, if anything."""
        if not os.path.lexists(path):
            return ""
        if path != self.path or self._on_disk is None:
            return f"{path.name} exists, and would be replaced."
        remedy = "Saving replaces that. To keep both, save under another name."
        try:
            found = _text_of(path) or ""
        except ConfigError as error:
            return f"{path.name} was edited since it was opened here. {error} {remedy}"
        differences = difflib.ndiff(self._on_disk.splitlines(), found.splitlines())
        edits = [f"{line[0]} {line[1:].strip()}"[:SHOWN_EDIT_LETTERS] for line in differences if line[0] in "+-"]
        shown = "; ".join([*edits[:SHOWN_EDITS], *["and more"] * (len(edits) > SHOWN_EDITS)])
        return f"{path.name} was edited since it was opened here ({shown}). {remedy}" if edits else ""

    def save(self, path: Path, who: str) -> None:
        """Raises LastreamError, and then nothing has changed."""
        if path != self.path and self.has_file:  # a new name has no history, and is no way round the challenge set
            require_no_new_escape(self._saved_version, self.job)
        text = self.text
        if Document(path, text).is_empty:  # which `run` would take for a failed copy
            text = with_key(text, ("counting", "mode"), "line")
        files = {key_path: own.text.encode() for key_path, own in self._new_files(text, self._attachments).items()}
        version = save_job(path, text, files, "set-up", who, base=self._base)
        self.path, self._on_disk, self._saved_version = path, version.text, version
        set_aside = {key_path: own for key_path, own in self._attachments.items() if key_path not in files}
        self._take(version.text, set_aside)

    def _new_files(self, text: str, attachments: Mapping[KeyPath, _Attachment]) -> dict[KeyPath, _Attachment]:
        """Less the looks of a recipe that is set aside."""
        lines = Document(self.path, text).lines if attachments else {}
        return {key_path: own for key_path, own in attachments.items() if key_path in lines}

    def _take(self, text: str, attachments: dict[KeyPath, _Attachment]) -> None:
        document = Document(self.path, text)
        for (*parents, key), attachment in self._new_files(text, attachments).items():
            section: Any = document.sections
            for parent in parents:
                section = section[parent]
            del section[key]
            section.update(attachment.keys)
        self.job = Job(config_of(document, self._base))
        self.config, self.own_keys = self.job.config, own_keys(document)
        self.text, self._attachments = text, attachments


def _text_of(path: Path) -> str | None:
    return Document(path).text if path.exists() else None
