"""Changing one key in a job file's text, so that its comments, order and spelling stay as a person wrote them."""

import math
from collections.abc import Sequence
from typing import Any, cast

import yaml


def with_key(text: str, path: Sequence[str], value: object, comment: str = "") -> str:
    """None removes the key. A comment is written only beside a new one.

    >>> with_key("counting:\\n  line: {x_px: 5}  # middle\\n", ["counting", "line"], {"y_px": 7}).splitlines()
    ['counting:', '  line: {y_px: 7}  # middle']
    """
    text = text if text.endswith("\n") or not text else text + "\n"
    key_node: Any = None
    node, depth = cast(Any, yaml.compose(text, yaml.SafeLoader)), 0  # None for an empty file
    while depth < len(path) and _is_block(node) and (pair := _pair(node, path[depth])):
        (key_node, node), depth = pair, depth + 1
    if depth == len(path) and value is None:
        return text[: _line_start(text, key_node)] + text[_line_end(text, node) :]
    if depth < len(path) and (_is_block(node) or _is_blank(node)):
        if value is None:
            return text
        indent = node.start_mark.column if _is_block(node) else key_node.start_mark.column + 2 if key_node else 0
        lines = [f"{' ' * (indent + 2 * n)}{_flow(key)}:" for n, key in enumerate(path[depth:])]
        at = _line_end(text, node if _is_block(node) else key_node) if key_node else len(text)
        added = "\n".join(lines) + f" {_flow(value)}" + f"  # {comment}" * bool(comment) + "\n"
        return text[:at] + "\n" * (depth == 0 and bool(text)) + added + text[at:]
    # What is left of the path lies within a value on one line, which is written anew.
    value = _changed(_plain(node), path[depth:], value)
    start = key_node.end_mark.index + 1 if key_node else node.start_mark.index
    return f"{text[:start]}{' ' * bool(key_node)}{_flow(value)}{text[max(_end(node), start) :]}"


def with_section(text: str, name: str, section: str) -> str:
    """With this text, which starts with `name:`, in place of the section or else at the end."""
    root = yaml.compose(text, yaml.SafeLoader)
    if root is not None and not _is_block(root):
        text = yaml.safe_dump(_plain(root), sort_keys=False, allow_unicode=True)
        root = yaml.compose(text, yaml.SafeLoader)
    if root is None or not (pair := _pair(root, name)):
        return f"{text.rstrip()}\n\n{section}".lstrip("\n")
    return text[: _line_start(text, pair[0])] + section + text[_line_end(text, pair[1]) :]


def _is_block(node: Any) -> bool:  # noqa: ANN401 - a node of any kind, or None
    return isinstance(node, yaml.MappingNode) and not node.flow_style


def _is_blank(node: yaml.Node | None) -> bool:
    return node is None or node.value == ""


def _pair(node: yaml.Node, key: str) -> tuple[yaml.Node, yaml.Node] | None:
    return next((pair for pair in node.value if pair[0].value == key), None)


def _end(node: yaml.Node) -> int:
    """A block's own end lies beyond the comments that follow it, which belong to the next key."""
    if isinstance(node, yaml.ScalarNode) or getattr(node, "flow_style", False):
        return int(node.end_mark.index)
    return _end(node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1])


def _line_start(text: str, node: yaml.Node) -> int:
    return text.rfind("\n", 0, node.start_mark.index) + 1


def _line_end(text: str, node: yaml.Node) -> int:
    return text.find("\n", _end(node) - 1) + 1 or len(text)


def _plain(node: yaml.Node) -> object:
    return yaml.SafeLoader("").construct_object(node, deep=True)


def _changed(old: object, path: Sequence[str], value: object) -> object:
    if not path:
        return value
    keys = dict(old) if isinstance(old, dict) else {}
    if value is not None or path[0] in keys:
        keys[path[0]] = _changed(keys.get(path[0]), path[1:], value)
    return {key: own for key, own in keys.items() if not (key == path[0] and own is None)}


def _flow(value: object) -> str:
    text = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, allow_unicode=True, width=math.inf)
    return text.strip()[1:-1]
