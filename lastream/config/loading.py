"""Reading a job file, with all the files that it names, as a version."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lastream.config import config_of, read_document
from lastream.config.document import Document
from lastream.config.sections import Config
from lastream.config.version import BESIDE_THE_VERDICT, Version
from lastream.values.errors import ConfigError
from lastream.values.settings import path_in_job

FILE_KEYS = ("file", "model", "picture", "reference")  # those whose value may name a file


def load_version(path: Path, base: Config | None = None) -> Version:
    """The job as it stands. Its keys take the place of those of `base`. Raises ConfigError."""
    document = read_document(path)
    config = resolved(config_of(document, base))
    if document.version:
        return replace(document.version, config=config)
    return Version(config, path.stem, document.text, files_of(document), station_keys(base))


def resolved(config: Config) -> Config:
    """With its calibration file read in, as its models and pictures already are. Raises ConfigError."""
    return config.model_copy(update={"calibration": config.calibration.resolved(Path())})


def station_keys(base: Config | None) -> Config | None:
    """Those of a station's own file that decide verdicts. None if it has none."""
    if base is None or Version(resolved(base)).job_id == Version(Config()).job_id:
        return None
    return Config.model_validate(resolved(base).model_dump(exclude_unset=True, exclude=set(BESIDE_THE_VERDICT)))


def files_of(document: Document) -> dict[tuple[str, ...], bytes]:
    """The content of the files that it names, except its looks, which can be written again from the job."""
    files = {}
    for key_path, name in named_files(document).items():
        try:
            if not is_look(key_path):
                files[key_path] = path_in_job(document.path.parent, name).read_bytes()
        except OSError as error:
            raise ConfigError(f"Cannot read {error.filename}, which {document.path} names: {error.strerror}.") from None
    return files


def named_files(document: Document) -> dict[tuple[str, ...], str]:
    """The name that each key gives, for the files that decide a verdict."""
    sections = {name: keys for name, keys in document.sections.items() if name not in BESIDE_THE_VERDICT}
    return dict(_named_files((), sections))


def is_look(key_path: tuple[str, ...]) -> bool:
    return key_path[-2:] == ("appearance", "model")


def _named_files(parents: tuple[str, ...], keys: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], str]]:
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from _named_files((*parents, key), value)
        elif key in FILE_KEYS and isinstance(value, str) and value:
            yield (*parents, key), value
