"""A job file's values with their line numbers, and messages that name a wrong key, its value and what is allowed."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic_core import ErrorDetails

from lastream.config.sections import Config
from lastream.config.version import NON_VERDICT_SECTIONS, is_version_file, read_version
from lastream.sources import safe_name
from lastream.values.errors import ConfigError

ValuePath = tuple[str | int, ...]  # the keys and list indices that lead to a value

SECRET_KEY = re.compile(r"pass|secret|token", re.IGNORECASE)

# A job that lastream saves has these lines. A copy that was cut short has only the first.
LAST_LINE = "# End of the job."
FIRST_LINE = f'# Saved by lastream. Keep the line "{LAST_LINE}", which shows that this file is whole.'

MAX_CHARACTERS = 100_000
MAX_VALUES = 20_000  # with aliases expanded

# Text that is copied from a web page, a chat or a mail may bring Markdown fences and unusual spaces along.
CODE_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
# White space of any kind between keys and values. That within a value is kept, as a file name may contain it.
GAP = re.compile(r"(?:^|(?<=[:,{\[]))[^\S\n]+|(?<![^\S\n])[^\S\n]+(?=[:,}\]#]|$)", re.MULTILINE)


class Document:
    """A job file's values, and the line on which each stands.

    Values stay text until their setting gives them a type. YAML would read 010 as 8, and `yes` as the number 1.
    """

    def __init__(self, path: Path, text: str | None = None) -> None:
        """With `text`, the file is not read. A version's .job.json file has values, but no line numbers."""
        self.path = path
        self.lines: dict[ValuePath, int] = {}
        self.blanks: list[ValuePath] = []  # keys with no value at all, not even `null`
        self.version = read_version(path) if text is None and is_version_file(path) else None
        sections: dict[str, Any] | None
        if self.version:
            self.text = self.version.text
            sections = _sections_of(self.version.config)
        else:
            self.text = self._read() if text is None else text
            sections = self._parse()
        self.sections: dict[str, Any] = sections or {}
        self.is_empty = sections is None  # it has nothing but comments

    def _parse(self) -> dict[str, Any] | None:
        path = self.path
        lines = [line.strip() for line in self.text.splitlines()]
        if FIRST_LINE in lines and LAST_LINE not in lines:
            raise ConfigError(
                f'{path} is cut short: it lacks the line "{LAST_LINE}" Copy it again, or see `lastream history`. '
                "If you removed that line yourself, put it back."
            )
        try:
            root = yaml.compose(self.text, yaml.SafeLoader)
            sections = self._value(root, ()) if root else None
        except yaml.YAMLError as error:
            raise ConfigError(_describe_syntax(path, error)) from None
        except RecursionError:
            raise ConfigError(f"{path} is nested too deeply.") from None
        if not isinstance(sections, dict | None):
            names = ", ".join(Config.model_fields)
            raise ConfigError(f"{path} must be a YAML mapping, with `key: value` lines under the sections {names}.")
        return sections

    def _read(self) -> str:
        try:
            with self.path.open(encoding="utf-8-sig") as file:
                text = file.read(MAX_CHARACTERS + 1)
        except OSError as error:
            raise ConfigError(f"Cannot read the configuration {self.path}: {error.strerror}.") from None
        except UnicodeError:
            raise ConfigError(f"{self.path} is not UTF-8 text. Save it as UTF-8.") from None
        if len(text) > MAX_CHARACTERS:
            raise ConfigError(f"{self.path} is longer than the limit of {MAX_CHARACTERS:,} characters.")
        return GAP.sub(_as_plain_spaces, CODE_FENCE.sub("", text))

    def _value(self, node: yaml.Node, key_path: ValuePath) -> object:
        """Return a YAML node as plain lists, dicts and strings, and note its line."""
        self.lines.setdefault(key_path, node.start_mark.line + 1)
        if len(self.lines) > MAX_VALUES:
            raise ConfigError(f"{self.path} has more than the limit of {MAX_VALUES:,} values.")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*key_path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key_path)
        if not node.value:
            self.blanks.append(key_path)
        return None if node.tag.endswith(":null") else node.value

    def _mapping(self, node: yaml.MappingNode, key_path: ValuePath) -> dict[str, object]:
        mapping: dict[str, object] = {}
        for key_node, value_node in node.value:
            key = key_node.value
            line = key_node.start_mark.line + 1
            if not isinstance(key, str):
                raise ConfigError(f"{self.path}, line {line}: a key must be a name.")
            here = (*key_path, key)
            first_line = self.lines.setdefault(here, line)
            value = self._value(value_node, here)
            if key in mapping:
                both = f"as {_shown(here, mapping[key])} on line {first_line} and as {_shown(here, value)} here"
                raise ConfigError(f"{self.path}, line {line}: {dotted(here)} is given twice, {both}. Give it once.")
            mapping[key] = value
        return mapping


def _as_plain_spaces(gap: re.Match[str]) -> str:
    """Return a gap as plain spaces. A tab in an indent is kept and later refused, as its width is ambiguous."""
    is_indent = gap.start() == 0 or gap.string[gap.start() - 1] == "\n"
    has_key = not gap.string.startswith(("\n", "#"), gap.end()) and gap.end() < len(gap.string)
    return gap[0] if is_indent and has_key and "\t" in gap[0] else " " * len(gap[0])


def _sections_of(config: Config) -> dict[str, Any]:
    """Return a version's sections. One that decides no verdict is left out if it is default, so a station's applies."""
    left_out = {name for name in NON_VERDICT_SECTIONS if getattr(config, name) == getattr(Config(), name)}
    sections = config.model_dump(mode="json", exclude=left_out)
    return {name: keys for name, keys in sections.items() if keys is not None}


def describe_problem(problem: ErrorDetails) -> str:
    """Return what is wrong with a setting, in words that name the key, its value and what is allowed."""
    key_path = problem["loc"]
    kind = problem["type"]
    key = dotted(key_path)
    value = _shown(key_path, problem["input"])
    if kind == "extra_forbidden":
        allowed = _keys_at(key_path[:-1])
        hint = _hint(str(key_path[-1]), allowed)
        return f"unknown key {key} (set to {value}).{hint} The keys here are {', '.join(allowed)}."
    if kind == "missing":
        return f"{key} is missing from {value}."
    if kind == "model_type":
        keys = ", ".join(_keys_at(key_path))
        space = " Put a plain space after the colon." if re.match(r"\w+:(?![ /])", str(problem["input"])) else ""
        return f"{key} is {value}, but must hold `key: value` lines with the keys {keys}.{space}"
    if kind == "value_error":
        return f"in {key}, {problem['ctx']['error']}."
    if kind in ("bool_parsing", "bool_type"):
        return f"{key} is {value}, but should be true or false."
    # Pydantic says "Input should be a valid integer, unable to parse string as an integer".
    requirement = problem["msg"].partition(", unable to")[0].replace("valid integer", "whole number")
    requirement = re.sub(r"^[A-Z][a-z]+ (?=should)", "", requirement)
    comma = " Write numbers with a decimal point and no commas." if re.fullmatch(r"-?[\d.]+,[\d,.]+", value) else ""
    return f"{key} is {value}, but {requirement}.{comma}"


def location_prefix(origin: str, key_path: ValuePath, lines: Mapping[ValuePath, int]) -> str:
    """Return "FILE, line N: " for a key, or for the nearest key above it that the file has."""
    for length in range(len(key_path), 0, -1):
        if key_path[:length] in lines:
            return f"{origin}, line {lines[key_path[:length]]}: "
    return f"{origin}: "


def dotted(key_path: ValuePath) -> str:
    return ".".join(map(str, key_path)) or "the configuration"


def _shown(key_path: ValuePath, value: object) -> str:
    """Return a value as a message shows it: shortened, and with anything like a password hidden."""
    if value is None or value == "":
        return "empty"
    text = str(value).replace("'", "")
    if SECRET_KEY.search(dotted(key_path)) or (isinstance(value, dict | list) and SECRET_KEY.search(text)):
        return "***"
    text = " ".join(map(safe_name, text.split()))
    return text if len(text) <= 80 else f"{text[:77]}..."


def _hint(key: str, allowed: list[str]) -> str:
    """Return a sentence that guesses what was meant by an unknown key, or an empty string."""
    if allowed == ["min", "max"] and key.lower() in ("tol", "target", "plus", "minus"):
        return " Write 20 +/- 0.1 as {nominal: 20, tolerance: 0.1}."
    if key.isdecimal():
        return " Is it the rest of a number? Write numbers with a decimal point."
    if ":" in key:
        return " Put a plain space after the colon."
    sections = [name for name in Config.model_fields if key in _keys_at((name,))]
    if sections:
        return f" It belongs under {' or '.join(sections)}."
    close = get_close_matches(key.lower(), allowed, n=1)
    return f" Did you mean {close[0]}?" if close else ""


def _keys_at(key_path: ValuePath) -> list[str]:
    """Return the keys that are allowed under this path."""
    model: Any = Config
    for name in key_path:
        if name == "products" and key_path[0] == "part":  # each product takes the keys of `part` itself
            return _keys_at(("part", *key_path[3:]))
        if isinstance(name, str):
            annotation = model.model_fields[name].annotation
            options = (annotation, *get_args(annotation))
            model = next(option for option in options if hasattr(option, "model_fields"))
    return list(model.model_fields)


def _describe_syntax(path: Path, error: yaml.YAMLError) -> str:
    """Return the message for invalid YAML, without PyYAML's quotation of the line, which might hold a password."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        where = f"{path}, line {error.problem_mark.line + 1}"
        if "'\\t'" in str(error.problem):
            return f"{where}: YAML allows no tabs here. Use spaces."
        return f"{where}: not valid YAML: {', '.join(filter(None, (error.context, error.problem)))}."
    return f"{path} is not UTF-8 text: it holds control characters. Save it as UTF-8."
