"""A configuration file's values, and the line on which each stands."""

from pathlib import Path
from typing import Any

import yaml

from lastream.config.problems import Place, dotted, shown
from lastream.config.sections import Config
from lastream.errors import ConfigError

MAX_CHARACTERS = 100_000
MAX_VALUES = 20_000  # with aliases expanded


class Document:
    """Values stay text until their setting gives them a type. YAML would read 010 as 8, and `yes` as the number 1."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.lines: dict[Place, int] = {}
        self.blanks: list[Place] = []  # with no value at all, not even `null`
        try:
            root = yaml.compose(self._read(), yaml.SafeLoader)
            sections = self._value(root, ()) if root else None
        except yaml.YAMLError as error:
            raise ConfigError(_describe_syntax(path, error)) from None
        except RecursionError:
            raise ConfigError(f"{path} is nested too deeply.") from None
        if not isinstance(sections, dict | None):
            names = ", ".join(Config.model_fields)
            raise ConfigError(f"{path} must be a YAML mapping, with `key: value` lines under the sections {names}.")
        self.sections: dict[str, Any] = sections or {}

    def _read(self) -> str:
        try:
            with self._path.open(encoding="utf-8-sig") as file:
                text = file.read(MAX_CHARACTERS + 1)
        except OSError as error:
            raise ConfigError(f"Cannot read the configuration {self._path}: {error.strerror}.") from None
        except UnicodeError:
            raise ConfigError(f"{self._path} is not UTF-8 text. Save it as UTF-8.") from None
        if len(text) > MAX_CHARACTERS:
            raise ConfigError(f"{self._path} is longer than the limit of {MAX_CHARACTERS:,} characters.")
        return text

    def _value(self, node: yaml.Node, place: Place) -> object:
        self.lines.setdefault(place, node.start_mark.line + 1)
        if len(self.lines) > MAX_VALUES:
            raise ConfigError(f"{self._path} has more than the limit of {MAX_VALUES:,} values.")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        if not node.value:
            self.blanks.append(place)
        return None if node.tag.endswith(":null") else node.value

    def _mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, object]:
        mapping: dict[str, object] = {}
        for key_node, value_node in node.value:
            key, line = key_node.value, key_node.start_mark.line + 1
            if not isinstance(key, str):
                raise ConfigError(f"{self._path}, line {line}: a key must be a name.")
            here = (*place, key)
            first_line = self.lines.setdefault(here, line)
            value = self._value(value_node, here)
            if key in mapping:
                both = f"as {shown(here, mapping[key])} on line {first_line} and as {shown(here, value)} here"
                raise ConfigError(f"{self._path}, line {line}: {dotted(here)} is given twice, {both}. Give it once.")
            mapping[key] = value
        return mapping


def _describe_syntax(path: Path, error: yaml.YAMLError) -> str:
    """Without the library's quotation of the line, which might hold a password."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        tabs = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        return f"{path}, line {error.problem_mark.line + 1}: not valid YAML: {cause}.{tabs}"
    return f"{path} is not UTF-8 text: it holds control characters. Save it as UTF-8."
