"""The job that is being set up: its text, and the models and calibration that will be saved beside it."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from lastream.calibration.file import model_text
from lastream.calibration.model import CalibrationResult
from lastream.config import Config, config_of
from lastream.config.document import Document
from lastream.config.editing import with_key, with_section
from lastream.config.job import Job
from lastream.system.files import check_writable, write_user_file
from lastream.teaching.job_file import model_path, model_section, recipe_section, scene_section
from lastream.teaching.limits import as_keys
from lastream.teaching.products import Lessons
from lastream.values.errors import InputError

KeyPath = tuple[str, ...]

MOST_NAME_LETTERS = 60
CALIBRATION, CAMERA_SUFFIX = ("calibration", "file"), ".camera.yaml"
TAUGHT = "Taught, and replaced by the next teaching"
NOT_TAUGHT = ("face", "surface", "outline", "landmarks", "shape", "class", "flexible", "guard_sigmas")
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

    suffix: str
    text: str
    keys: Mapping[str, object]  # what stands in its section meanwhile


class Draft:
    """Every change is checked as `run` would check it. One that is refused raises ConfigError and leaves no trace."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_saved = path, path.exists()
        self.text = Document(path).text if self.is_saved else ""
        self._attachments: dict[KeyPath, _Attachment] = {}
        self._typed: dict[KeyPath, object] = {}
        self.config = self._checked(self.text, self._attachments)

    def set(self, keys: Mapping[KeyPath, object]) -> None:
        """None removes a key."""
        text = self.text
        for path, value in keys.items():
            text = with_key(text, path, value, MEANINGS.get(path[-1], ""))
        self._take(text, self._attachments)

    def set_limits(self, path: KeyPath, limits: object) -> None:
        """They outlast a later teaching."""
        self.set({path: limits})
        self._typed[path] = limits

    def calibrate(self, outcome: CalibrationResult) -> None:
        remarks = [*outcome.summary(), *(f"Warning: {warning}" for warning in outcome.warnings)]
        attachment = _Attachment(CAMERA_SUFFIX, model_text(outcome.model, remarks), {"camera": outcome.model})
        text = self.text
        for key in Config.model_fields["calibration"].default.model_dump():
            text = with_key(text, ("calibration", key), None)
        text = with_key(text, CALIBRATION, self.path.stem + CAMERA_SUFFIX, MEANINGS["file"])
        self._take(text, self._attachments | {CALIBRATION: attachment})

    def point_at_part(self, config: Config) -> None:
        """Take the part's model, and what teaching has found of the detector's radii and the triggered picture."""
        text = self.text
        if config.part_model:
            text = with_section(text, "part_model", model_section(config.part_model))
        if config.scene or self.config.scene:
            text = with_section(text, "scene", scene_section(config.scene) if config.scene else "")
        for section, key in (("detector", "min_radius_px"), ("counting", "expect_parts"), ("counting", "carrier")):
            if (value := getattr(getattr(config, section), key)) != getattr(getattr(self.config, section), key):
                text = with_key(text, (section, key), value, MEANINGS[key])
        self._take(text, self._attachments)

    def teach(self, lessons: Lessons, origin: str) -> None:
        """Limits that a person wrote stay, and get what they lack. Those that were taught are replaced."""
        text = re.sub(rf"(?m)^.*  # {TAUGHT}\n", "", self.text)
        old = (yaml.safe_load(text) or {}).get("part") or {}
        if old and "" in lessons and not old.keys() & {"appearance", "products"}:
            taught = as_keys(lessons[""].taught)
            look = {"model": model_path(self.path).name, "model_id": lessons[""].model.id}
            for key, value in (taught | {"appearance": taught.get("appearance", {}) | look}).items():
                if key != "round" and _quantity(key) not in map(_quantity, old):
                    text = with_key(text, ("part", key), json.loads(json.dumps(value)), TAUGHT)
        else:
            text = with_section(text, "part", recipe_section(lessons, origin, self.path))
            for key in (key for key in NOT_TAUGHT if key in old):
                text = with_key(text, ("part", key), old[key])
        for path, limits in self._typed.items():
            text = with_key(text, path, limits) if _holds(yaml.safe_load(text), path) else text
        attachments = {path: own for path, own in self._attachments.items() if path[0] != "part"}
        for name, lesson in lessons.items():
            suffix = model_path(self.path, name).name.removeprefix(self.path.stem)
            attachment = _Attachment(suffix, lesson.model.text(), {"model": lesson.model})
            attachments[*product_path(name), "appearance", "model"] = attachment
        self._take(text, attachments)

    def save(self, name: str, overwrite: bool) -> list[str]:
        """Gives the files that are in the way, in which case nothing is written. Raises OutputError."""
        path, text = self.path.with_name(self._file_name(name)), self.text
        files = {path.with_name(path.stem + own.suffix): own.text for own in self._attachments.values()}
        for key_path, attachment in self._attachments.items():
            text = with_key(text, key_path, path.stem + attachment.suffix)
        files[path] = text
        if (taken := [file.name for file in files if os.path.lexists(file)]) and not overwrite:
            return taken
        for file in files:
            check_writable(file, overwrite, "job")
        for file, content in files.items():
            write_user_file(file, content, overwrite, "job")
        self.path, self.text, self.is_saved = path, text, True
        return []

    def _file_name(self, name: str) -> str:
        """Whatever is typed names a file in the job's folder."""
        if name.strip() in (self.path.stem, self.path.name):
            return self.path.name
        words = re.findall(r"\w+", re.sub(r"(?i)\.ya?ml$", "", name.strip()))
        if not 0 < len(stem := "-".join(words)) <= MOST_NAME_LETTERS:
            raise InputError(f"Give the job a name of 1 to {MOST_NAME_LETTERS} letters or digits.")
        return f"{stem}.yaml"

    def _take(self, text: str, attachments: dict[KeyPath, _Attachment]) -> None:
        self.config = self._checked(text, attachments)
        self.is_saved &= text == self.text
        self.text, self._attachments = text, attachments

    def _checked(self, text: str, attachments: Mapping[KeyPath, _Attachment]) -> Config:
        document = Document(self.path, text)
        for (*parents, key), attachment in attachments.items():
            section: Any = document.sections
            for parent in parents:
                section = section[parent]
            del section[key]
            section.update(attachment.keys)
        return Job(config_of(document)).config


def product_path(name: str) -> KeyPath:
    return ("part", "products", name) if name else ("part",)


def _holds(keys: Any, path: Sequence[str]) -> bool:  # noqa: ANN401
    return not path or (isinstance(keys, dict) and path[0] in keys and _holds(keys[path[0]], path[1:]))


def _quantity(key: str) -> str:
    return re.sub(r"_(mm|px|percent)$", "", key)
