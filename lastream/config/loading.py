"""Reading a job file, with all the files that it names, as a version."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lastream.config import config_of, read_document
from lastream.config.document import Document
from lastream.config.sections import Config
from lastream.config.version import NON_VERDICT_SECTIONS, KeyPath, Version
from lastream.values.errors import ConfigError
from lastream.values.settings import path_in_job

FILE_KEYS = ("file", "model", "picture", "reference")  # the keys whose value may name a file


def load_version(path: Path, base: Config | None = None) -> Version:
    """Read a job as it is on disk. Its keys override those of `base`. Raises ConfigError."""
    document = read_document(path)
    config = with_calibration_loaded(config_of(document, base))
    if document.version:
        return replace(document.version, config=config)
    return Version(config, path.stem, document.text, files_of(document), station_keys(base))


def with_calibration_loaded(config: Config) -> Config:
    """Return the settings with the calibration file read in, as models already are. Raises ConfigError."""
    return config.model_copy(update={"calibration": config.calibration.resolved(Path())})


def station_keys(base: Config | None) -> Config | None:
    """Return the keys of a station's own file that decide verdicts, or None if it has none."""
    if base is None or Version(with_calibration_loaded(base)).job_id == Version(Config()).job_id:
        return None
    return Config.model_validate(
        with_calibration_loaded(base).model_dump(exclude_unset=True, exclude=set(NON_VERDICT_SECTIONS))
    )


def files_of(document: Document) -> dict[KeyPath, bytes]:
    """Read the files that a job names. Appearance models are left out, as the settings hold them whole."""
    files = {}
    for key_path, name in named_files(document).items():
        try:
            if not is_look(key_path):
                files[key_path] = path_in_job(document.path.parent, name).read_bytes()
        except OSError as error:
            raise ConfigError(f"Cannot read {error.filename}, which {document.path} names: {error.strerror}.") from None
    return files


def named_files(document: Document) -> dict[KeyPath, str]:
    """Return the name of each file that decides a verdict, by the key that gives it."""
    sections = {name: keys for name, keys in document.sections.items() if name not in NON_VERDICT_SECTIONS}
    return dict(_named_files((), sections))


def is_look(key_path: KeyPath) -> bool:
    """Whether this key names a look, which is the file of an appearance model."""
    return key_path[-2:] == ("appearance", "model")


def _named_files(parents: KeyPath, keys: Mapping[str, Any]) -> Iterator[tuple[KeyPath, str]]:
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from _named_files((*parents, key), value)
        elif key in FILE_KEYS and isinstance(value, str) and value:
            yield (*parents, key), value
