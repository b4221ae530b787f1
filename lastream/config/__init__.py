"""Loads the settings in a job file, which is one YAML mapping of sections."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from lastream.config.document import Document, ValuePath, describe_problem, dotted, location_prefix
from lastream.config.sections import Config
from lastream.inspection.checks import CHECKS
from lastream.inspection.recipe import Recipe
from lastream.values.errors import ConfigError
from lastream.values.settings import path_in_job

__all__ = ["Config", "config_of", "load_config", "parse_config", "read_document"]

MAX_PROBLEMS = 10  # listed in one error message
RECIPE_KEYS = {("part", key) for key in Recipe.model_fields}


def load_config(path: Path | None, base: Config | None = None, without: Sequence[str] = ()) -> Config:
    """Return the file's settings, with those that it leaves out from `base` or the defaults. Raises ConfigError.

    A path in the file is relative to the file's folder. The sections in `without` are not read.
    """
    if not path:
        return base or Config()
    return config_of(read_document(path), base, without)


def read_document(path: Path) -> Document:
    """Read a job file without validating its keys. Raises ConfigError."""
    document = Document(path)
    if document.is_empty:  # a failed copy or save leaves this, and the defaults would judge no part
        raise ConfigError(f"{path} is empty, so it holds no job. For the defaults, give no file.")
    return document


def config_of(document: Document, base: Config | None = None, without: Sequence[str] = ()) -> Config:
    """Validate a document's settings, as `load_config` does those of a file."""
    path = document.path
    _refuse_blank_limits(document)
    sections = base.model_dump(exclude_unset=True) if base else {}
    for name, keys in document.sections.items():
        if name in without:
            continue
        given = {} if keys is None else keys  # a section whose keys are all commented out
        if isinstance(given, dict) and not _replaces_whole_section(name, given):
            given = sections.get(name, {}) | given
        sections[name] = given
    config = parse_config(sections, str(path), document.lines, path.parent)
    return _with_paths_from(path.parent, config)


def parse_config(
    sections: object, origin: str, lines: Mapping[ValuePath, int] | None = None, folder: Path = Path()
) -> Config:
    """Validate a mapping of sections. Raises ConfigError, which names `origin` and the `lines` of the wrong keys."""
    try:
        return Config.model_validate(sections, context={"folder": folder})
    except ValidationError as error:
        problems = [
            location_prefix(origin, problem["loc"], lines or {}) + describe_problem(problem)
            for problem in error.errors()
        ]
        raise ConfigError("\n".join(problems[:MAX_PROBLEMS])) from None


def _with_paths_from(folder: Path, config: Config) -> Config:
    """Return the settings with the paths of the links, challenge set and calibration joined to the job's folder."""
    if config.outputs.links:
        links = {key: link.with_paths_from(folder.absolute()) for key, link in config.outputs.links.items()}
        config = config.model_copy(update={"outputs": config.outputs.model_copy(update=links)})
    for key, pictures in (("good", config.challenge.good), ("bad", config.challenge.bad)):
        if pictures:
            challenge = config.challenge.model_copy(update={key: str(path_in_job(folder.absolute(), pictures))})
            config = config.model_copy(update={"challenge": challenge})
    if config.calibration.file:
        calibration = config.calibration.model_copy(update={"file": str(path_in_job(folder, config.calibration.file))})
        config = config.model_copy(update={"calibration": calibration})
    return config


def _refuse_blank_limits(document: Document) -> None:
    """Raise ConfigError for a recipe key with no value, which would otherwise turn its check off in silence."""
    for key_path in document.blanks:
        key = str(key_path[-1])
        # A key that is no name, such as the 25 of `0,25`, gets a better message from validation.
        if key_path[:2] in RECIPE_KEYS and key.isidentifier():
            where = location_prefix(str(document.path), key_path, document.lines)
            raise ConfigError(f"{where}{dotted(key_path)} is empty. Give it {_what_it_needs(key)}, or remove it.")


def _what_it_needs(key: str) -> str:
    """Return the words for what a blank recipe key should hold, such as "a number"."""
    if key in ("min", "max"):
        return "a number"
    settings = next((check.keys[key] for check in CHECKS if key in check.keys), None)
    fields = getattr(settings, "model_fields", {})
    required = [name for name, field in fields.items() if field.is_required()]
    if required:
        return f"a {required[0]}"
    has_defaults = any(field.default is not None for field in fields.values())
    return "{}" if has_defaults else "a value"


def _replaces_whole_section(section: str, keys: Mapping[str, object]) -> bool:
    """Whether it is a new recipe or calibration. If those inherited keys, a replay would differ from a live run."""
    return section == "part" or (section == "calibration" and bool(keys.get("file") or keys.get("mm_per_px")))
