"""A version of a job: its `job_id`, the single file that stores it, and how it differs from another."""

import base64
import binascii
import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from lastream.config.sections import Config
from lastream.values.errors import ConfigError

KeyPath = tuple[str, ...]  # a key, after the keys that it is nested in

SUFFIX = ".job.json"
MAX_BYTES = 300_000_000  # a version holds each product's appearance model, and a deep one may have 30 MB
ID_DIGITS = 12

# These sections decide no verdict, so they are not part of the job_id, and a restore leaves them as they are.
NON_VERDICT_SECTIONS = ("grades", "record", "storage", "outputs", "simulator", "challenge", "shift_check")
# These keys of `counting` are not part of the job_id either, but a restore brings them back with their region.
COUNTING_LABELS = ("lanes", "lanes_from", "batch")

MAX_SHOWN_CHARACTERS = 80
_LEARNED_SECTIONS = ("part_model", "scene")


@dataclass(frozen=True)
class Version:
    """A job as it was at one time. It depends on no other file, except the weights of a deep look."""

    config: Config  # with its calibration, models and pictures read in
    name: str = ""
    text: str = ""  # of its job file, with the comments; empty if it had none
    files: Mapping[KeyPath, bytes] = field(default_factory=dict)  # those that the text names, but not the looks
    station: Config | None = None  # in a folder of jobs: the keys that decide verdicts in the station's own file

    @cached_property
    def job_id(self) -> str:
        """A hash of the settings that decide a verdict. Defaults are left out, so a release's new key changes no id."""
        counting = self.config.counting.model_copy(update=dict.fromkeys(COUNTING_LABELS))
        config = self.config.model_copy(update={"counting": counting})
        keys = config.model_dump(mode="json", exclude_defaults=True, exclude=set(NON_VERDICT_SECTIONS))
        return _digest(_without_names(keys))[:ID_DIGITS]

    @cached_property
    def labels_id(self) -> str:
        """A hash of its lanes, batch and grades, which show in its rows but not in its job_id. Empty without any."""
        labels = self.config.counting.model_dump(mode="json", include=set(COUNTING_LABELS), exclude_none=True)
        labels |= self.config.model_dump(mode="json", include={"grades"}, exclude_none=True)
        return _digest(labels)[:ID_DIGITS] if labels else ""

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the whole version. Unlike the job_id, it changes with any section, and even with a comment."""
        others = self.config.model_dump(mode="json", include=set(NON_VERDICT_SECTIONS))
        return _digest([self.job_id, self.labels_id, self.text, others])

    def as_file(self) -> bytes:
        """Return the content of its .job.json file."""
        files = [{"key": key, "base64": base64.b64encode(content).decode()} for key, content in self.files.items()]
        station = self.station.model_dump(mode="json", exclude_unset=True) if self.station else None
        header = {"kind": "lastream job", "format_version": 1, "job_id": self.job_id, "name": self.name}
        content = {"text": self.text, "config": self.config.model_dump(mode="json"), "files": files, "station": station}
        stored = header | {"checksum": _digest(content)} | content
        return (json.dumps(stored, indent=1) + "\n").encode()


class _StoredVersion(BaseModel):
    class File(BaseModel):
        key: tuple[str, ...]
        base64: str

    kind: Literal["lastream job"]
    format_version: Literal[1]
    job_id: str
    name: str
    checksum: str  # of the fields below; the job_id would not do, as a later release may have other defaults
    text: str
    config: Config
    files: list[File]
    station: Config | None


def version_id_in(job_id: str) -> str:
    """Return a row's job_id without the hash that the user's own checks add."""
    return job_id.partition("+")[0]


def is_version_file(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIX)


def read_version(path: Path) -> Version:
    """Read a .job.json file. Raises ConfigError."""
    damaged = f"{path} is damaged, or is no version of a job. Copy it again."
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is over {MAX_BYTES // 10**6} MB, so it is no version of a job.")
        fields = json.loads(path.read_bytes())
        stored = _StoredVersion.model_validate(fields)
        files: dict[KeyPath, bytes] = {file.key: base64.b64decode(file.base64) for file in stored.files}
    except OSError as error:
        raise ConfigError(f"Cannot read the job {path}: {error.strerror}.") from None
    except ValidationError as error:
        if any(each["loc"] == ("format_version",) and each["type"] != "missing" for each in error.errors()):
            raise ConfigError(f"{path} is of a later format. Upgrade lastream.") from None
        raise ConfigError(damaged) from None
    except (ValueError, RecursionError, binascii.Error):
        raise ConfigError(damaged) from None
    if stored.checksum != _digest({key: fields[key] for key in ("text", "config", "files", "station")}):
        raise ConfigError(f"{path} was changed since it was job {stored.job_id}. Restore it to a job file to edit it.")
    return Version(stored.config, stored.name, stored.text, files, stored.station)


def differences(old: Config, new: Config) -> list[str]:
    """Return a line for each key that differs, such as "part.outer_diameter_mm.max was 20.1, is 22"."""
    before = _summarised(old.model_dump(mode="json", exclude_none=True))
    after = _summarised(new.model_dump(mode="json", exclude_none=True))
    return list(_changed_keys((), before, after))


def _changed_keys(key_path: KeyPath, old: object, new: object) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changed_keys((*key_path, key), old.get(key), new.get(key))
    elif old != new:
        yield f"{'.'.join(map(str, key_path))} was {_shown(old)}, is {_shown(new)}"


def _summarised(value: Any, key: str = "") -> Any:  # noqa: ANN401 - any JSON
    """Return the settings with a short name in place of each model and picture, whose data would tell nothing."""
    if not isinstance(value, dict):
        return value
    if "arrays" in value and "checksum" in value:  # an appearance model
        return f"m{value['checksum'][:8]}, of {value['parts']:,} parts"
    if "png_base64" in value:
        return f"{value['name']} ({_digest(value['png_base64'])[:8]})"
    if key in (*_LEARNED_SECTIONS, "model"):
        return f"model {_digest(value)[:8]}"
    return {name: _summarised(each, name) for name, each in value.items() if name != "model_id"}


def _shown(value: object) -> str:
    if value is None:
        return "not set"
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, dict):
        text = "{" + ", ".join(f"{key}: {_shown(each)}" for key, each in value.items()) + "}"
        return text if len(text) <= MAX_SHOWN_CHARACTERS else f"{text[:MAX_SHOWN_CHARACTERS]}..."
    return value if isinstance(value, str) else json.dumps(value)


def _without_names(value: Any, key: str = "") -> Any:  # noqa: ANN401 - any JSON
    """Return the settings without file names, which decide no verdict. A deep look has its weights' checksum."""
    if not isinstance(value, dict):
        return value
    if key == "products":  # their order gives the PLC their numbers
        return [[name, _without_names(recipe)] for name, recipe in value.items()]
    names: tuple[str, ...] = ()
    if "png_base64" in value:
        names = ("name",)
    elif "model" in value:
        names = ("weights", "model_id")
    return {name: _without_names(each, name) for name, each in value.items() if name not in names}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
