"""Loading the configuration file, which is one YAML mapping."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from lastream.config.document import Document, KeyPath, describe, dotted, located
from lastream.config.sections import Config
from lastream.inspection.checks import CHECKS
from lastream.inspection.recipe import Recipe
from lastream.values.errors import ConfigError
from lastream.values.settings import path_in_job

__all__ = ["Config", "config_of", "load_config", "parse_config", "read_document"]

MAX_PROBLEMS = 10
RECIPE_KEYS = {("part", key) for key in Recipe.model_fields}
WANTED = {"min": "a number", "max": "a number"}


def load_config(path: Path | None, base: Config | None = None, without: Sequence[str] = ()) -> Config:
    """The file's keys in place of those of `base`, or of the defaults. Raises ConfigError.

    A path in the file is relative to the file's folder. The sections in `without` are not read.
    """
    if not path:
        return base or Config()
    return config_of(read_document(path), base, without)


def read_document(path: Path) -> Document:
    """Raises ConfigError."""
    document = Document(path)
    if document.is_empty:  # as after a failed copy or save, when parts would go unjudged in silence
        raise ConfigError(f"{path} is empty, so it holds no job. For the defaults, give no file.")
    return document


def config_of(document: Document, base: Config | None = None, without: Sequence[str] = ()) -> Config:
    path = document.path
    _refuse_blank_limits(document, path)
    sections = base.model_dump(exclude_unset=True) if base else {}
    for name, keys in document.sections.items():
        if name in without:
            continue
        given = {} if keys is None else keys  # a section whose keys are all commented out
        merge = isinstance(given, dict) and not _stands_alone(name, given)
        sections[name] = sections.get(name, {}) | given if merge else given
    config = parse_config(sections, str(path), document.lines, path.parent)
    if links := config.outputs.links:
        found = {key: link.with_paths_from(path.parent.absolute()) for key, link in links.items()}
        config = config.model_copy(update={"outputs": config.outputs.model_copy(update=found)})
    for key, folder in (("good", config.challenge.good), ("bad", config.challenge.bad)):
        if folder:
            challenge = config.challenge.model_copy(update={key: str(path_in_job(path.parent.absolute(), folder))})
            config = config.model_copy(update={"challenge": challenge})
    if file := config.calibration.file:
        beside = config.calibration.model_copy(update={"file": str(path_in_job(path.parent, file))})
        return config.model_copy(update={"calibration": beside})
    return config


def parse_config(
    sections: object, origin: str, lines: Mapping[KeyPath, int] | None = None, folder: Path = Path()
) -> Config:
    try:
        return Config.model_validate(sections, context={"folder": folder})
    except ValidationError as error:
        problems = [located(origin, problem["loc"], lines or {}) + describe(problem) for problem in error.errors()]
        raise ConfigError("\n".join(problems[:MAX_PROBLEMS])) from None


def _refuse_blank_limits(document: Document, path: Path) -> None:
    """A check whose keys were left blank, commented out or lost their indent would stop judging in silence."""
    for key_path in document.blanks:
        # An odd key, as from `0,25`, has a better message of its own.
        if key_path[:2] in RECIPE_KEYS and str(key_path[-1]).isidentifier():
            wanted = WANTED.get(str(key_path[-1])) or _wanted_by_check(str(key_path[-1]))
            where = located(str(path), key_path, document.lines)
            raise ConfigError(f"{where}{dotted(key_path)} is empty. Give it {wanted}, or remove it.")


def _wanted_by_check(key: str) -> str:
    settings = next((check.keys[key] for check in CHECKS if key in check.keys), None)
    fields = getattr(settings, "model_fields", None)
    if required := [name for name, field in (fields or {}).items() if field.is_required()]:
        return f"a {required[0]}"
    return "{}" if fields and any(field.default is not None for field in fields.values()) else "a value"


def _stands_alone(section: str, keys: Mapping[str, object]) -> bool:
    """A new recipe or calibration inherits nothing, or it would judge a replay differently from a live run."""
    return section == "part" or (section == "calibration" and bool(keys.get("file") or keys.get("mm_per_px")))
