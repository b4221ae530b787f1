"""The calibration file, which is commented YAML with a version, and the `calibration` section that names it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import Field, ValidationError, field_validator, model_validator

from lastream.calibration.model import (
    MAX_EDGE_OFFSET_PX,
    MAX_LENGTH_MM,
    Calibration,
    CameraModel,
    Distortion,
    describe_problem,
)
from lastream.system.files import write_user_file
from lastream.values.errors import ConfigError
from lastream.values.settings import Settings

VERSION_KEY = "calibration_format"
VERSION = 2
NEW_IN_VERSION_2 = ("sigma_px", "masters_px", "outer_bias", "bore_bias")
MAX_CHARACTERS = 100_000
MAX_VALUES = 400
REMEDY = "Make one with `lastream calibrate`."
OVERRIDES = {"part_height_mm", "camera_distance_mm", "edge_offset_px"}


class CalibrationSettings(Settings):
    """The `calibration` section of a job. With none of `mm_per_px`, `file` and `camera`, sizes stay in pixels."""

    mm_per_px: float | None = Field(default=None, ge=1e-6, le=1000)  # at the parts' top face
    file: str | None = Field(default=None, min_length=1)  # from `lastream calibrate`; relative to the configuration
    camera: CameraModel | None = None  # a file's content, as a run stores it; the two keys above take precedence
    # Each of these replaces the file's value.
    part_height_mm: float | None = Field(default=None, ge=0, le=MAX_LENGTH_MM)
    camera_distance_mm: float | None = Field(default=None, gt=0, le=MAX_LENGTH_MM)
    edge_offset_px: float | None = Field(default=None, ge=-MAX_EDGE_OFFSET_PX, le=MAX_EDGE_OFFSET_PX)

    @model_validator(mode="before")
    @classmethod
    def _take_a_result(cls, given: object) -> object:
        """Accept the result of `lastream.calibrate` in place of the whole section."""
        camera = getattr(given, "model", None)
        return {"camera": camera} if isinstance(camera, CameraModel) else given

    @field_validator("file", mode="before")
    @classmethod
    def _path_as_text(cls, file: object) -> object:
        return os.fspath(file) if isinstance(file, os.PathLike) else file

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.mm_per_px and self.file:
            raise ValueError("give mm_per_px or file, not both")
        if self.mm_per_px and (self.part_height_mm or self.camera_distance_mm):
            raise ValueError(
                "mm_per_px is the scale at the parts' top face, so part_height_mm and camera_distance_mm have no "
                "effect. Remove them, or give a file from `lastream calibrate`"
            )
        if self._overrides and not (self.mm_per_px or self.file or self.camera):
            raise ValueError(f"{' and '.join(self._overrides)} cannot be used without mm_per_px or file")
        return self

    def resolved(self, base: Path) -> "CalibrationSettings":
        """Return the same calibration with its file read in, so that a run can store it whole. Raises ConfigError."""
        if self.file is None:
            return self
        return CalibrationSettings(camera=read_model(base / Path(self.file).expanduser()), **self._overrides)

    @property
    def _overrides(self) -> dict[str, Any]:
        return self.model_dump(include=OVERRIDES, exclude_none=True)


def load_calibration(settings: CalibrationSettings, base: Path = Path()) -> Calibration | None:
    """Return a job's calibration, or None if it has none.

    A relative `file` is looked for in `base`. Raises ConfigError.
    """
    if settings.mm_per_px:
        return Calibration.from_scale(settings.mm_per_px, settings.edge_offset_px or 0.0)
    camera = settings.resolved(base).camera
    if camera is None:
        return None
    fields = camera.model_dump() | settings._overrides
    if any(fields[key] != getattr(camera, key) for key in OVERRIDES):
        fields["masters_px"] = None  # the masters' edge bias holds only for the file's own values
    try:
        return Calibration.from_model(CameraModel.model_validate(fields))
    except ValidationError as error:
        raise ConfigError(f"In calibration, {describe_problem(error)}.") from None


def read_model(path: Path) -> CameraModel:
    """Read and check a calibration file. Raises ConfigError."""
    fields = _parse(path)
    if not isinstance(fields, dict) or VERSION_KEY not in fields:
        raise ConfigError(f"{path} is not a calibration file: it has no {VERSION_KEY}. {REMEDY}")
    version = fields.pop(VERSION_KEY)
    if version not in ("1", str(VERSION)):
        raise ConfigError(f"{path} has format {version}, but this lastream reads up to {VERSION}. {REMEDY}")
    # The file is written whole, so a missing key means damage, and its default would measure wrongly.
    optional = NEW_IN_VERSION_2 if version == "1" else ()
    if missing := [key for key in CameraModel.model_fields if key not in (*fields, *optional)]:
        raise ConfigError(f"The calibration {path} is incomplete: it lacks {', '.join(missing)}. {REMEDY}")
    try:
        model = CameraModel.model_validate(fields)
    except ValidationError as error:
        raise ConfigError(f"In the calibration {path}, {describe_problem(error)}.") from None
    if model.lens and Distortion(model.lens, model.width_px, model.height_px).folds:
        raise ConfigError(f"In the calibration {path}, the lens's distortion folds over inside the image. {REMEDY}")
    return model


def write_model(path: Path, model: CameraModel, remarks: Sequence[str] = (), overwrite: bool = False) -> None:
    """Write the file atomically, with the remarks as comments at its top. Raises OutputError."""
    write_user_file(path, model_text(model, remarks), overwrite, "calibration")


def model_text(model: CameraModel, remarks: Sequence[str]) -> str:
    """Return the text of a calibration file, with the remarks as comments at its top."""
    printable = ("".join(letter if letter.isprintable() else "?" for letter in remark) for remark in remarks)
    lines = [*(f"# {remark}".rstrip() for remark in printable), f"{VERSION_KEY}: {VERSION}"]
    for key, value in model.model_dump(mode="json").items():
        if description := CameraModel.model_fields[key].description:
            lines += ["", f"# {description}"]
        lines.append(yaml.safe_dump({key: value}, sort_keys=False, default_flow_style=_flow_style(value)).rstrip())
    return "\n".join(lines) + "\n"


def _flow_style(value: object) -> bool | None:
    """Return the YAML flow style that writes a matrix one row to a line, and a list of weights as one row."""
    has_list = isinstance(value, dict) and "weights" in value
    return None if isinstance(value, list) or has_list else False


def _parse(path: Path) -> object:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
        if len(text) > MAX_CHARACTERS:
            raise ConfigError(f"{path} is not a calibration file: it has over {MAX_CHARACTERS:,} characters.")
        root = yaml.compose(text, yaml.SafeLoader)
        return _as_python(root, path, []) if root else None
    except OSError as error:
        raise ConfigError(f"Cannot read the calibration {path}: {error.strerror}.") from None
    except UnicodeError:
        raise ConfigError(f"The calibration {path} is not UTF-8 text. Save it as UTF-8.") from None
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise ConfigError(f"The calibration {path} is not valid YAML{where}. {REMEDY}") from None


def _as_python(node: yaml.Node, path: Path, seen: list[yaml.Node]) -> object:
    """Convert a YAML node to dicts, lists and strings, and refuse a key that is given twice.

    Values stay text until the model gives them types. `seen` collects the nodes, to limit their number.
    """
    seen.append(node)
    if len(seen) > MAX_VALUES:
        raise ConfigError(f"{path} is not a calibration file: it has over {MAX_VALUES} values.")
    if isinstance(node, yaml.SequenceNode):
        return [_as_python(item, path, seen) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        keys = [str(_as_python(key, path, seen)) for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise ConfigError(f"In the calibration {path}, {twice[0]} is given twice. Give it once.")
        return {key: _as_python(value, path, seen) for key, (_, value) in zip(keys, node.value, strict=True)}
    return None if node.tag.endswith(":null") else node.value
