"""Changing one key in a job file's text, so that its comments, order and spelling stay as a person wrote them.

Only the entry that changes is loaded and written again by ruamel.yaml. Given the whole file, that library would change
its indents, and move or drop the comments below a key together with that key.
"""

import io
import json
import math
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, takewhile
from typing import NamedTuple

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedBase, CommentedMap
from ruamel.yaml.composer import Composer
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.resolver import VersionedResolver

BYTE_ORDER_MARK = "\ufeff"
INDENT = 2


def with_key(text: str, path: Sequence[str], value: object, comment: str = "") -> str:
    """Return the text with one key set to `value`, or removed if that is None. Only a new key gets the `comment`.

    >>> with_key("counting:\\n  line: {x_px: 5}  # middle\\n", ["counting", "line"], {"y_px": 7}).splitlines()
    ['counting:', '  line: {y_px: 7}  # middle']
    """
    if value is None and _node_at(text, path) is None:
        return text
    return _in_same_form(text, _with_key(_plain_form(text), path, value, comment))


def with_section(text: str, name: str, section: str) -> str:
    """Return the text with `section`, which starts with `name:`, replacing that section or else added at the end."""
    plain, place = _place_of(_plain_form(text), [name])
    if place.entry:
        start, end = place.entry.lines(plain)
        return _in_same_form(text, plain[:start] + section + plain[end:])
    return _in_same_form(text, _with_new_entry(plain, place, section)) if section else text


def entry_text(text: str, path: Sequence[str]) -> str:
    """Return a key with its value and the comments above, beside and within it, unindented. Empty if it is absent.

    >>> entry_text("part:\\n  bore: yes\\n  # rev. C\\n  flexible: no  # steel\\n", ["part", "flexible"])
    '# rev. C\\nflexible: no  # steel\\n'
    """
    node = _node_at(text, path)
    if node is None:
        return ""
    plain, place = _place_of(_plain_form(text), path)
    if place.entry is None or place.depth < len(path):
        return f"{_flow(path[-1])}: {_on_one_line(node)}\n"
    start, end = place.entry.lines(plain)
    comment_start = " " * place.entry.column + "#"
    comments_above = takewhile(lambda line: line.startswith(comment_start), reversed(plain[:start].splitlines()))
    start -= sum(len(line) + 1 for line in comments_above)
    return textwrap.dedent(plain[start:end])


def with_entry(text: str, path: Sequence[str], lines: str) -> str:
    """Return the text with a key replaced by `lines` from `entry_text`. Its parent keys must be in block style."""
    with_placeholder = _with_key(_plain_form(text), path, value=0, comment="")
    plain, place = _place_of(with_placeholder, path)
    assert place.entry and place.depth == len(path)
    start, end = place.entry.lines(plain)
    return _in_same_form(text, plain[:start] + textwrap.indent(lines, " " * place.entry.column) + plain[end:])


def _with_key(text: str, path: Sequence[str], value: object, comment: str) -> str:
    """Do the work of `with_key` on a text in plain form."""
    text, place = _place_of(text, path)
    rest = path[place.depth :]
    if place.entry is None or (rest and place.takes_new_key):
        keys = [f"{' ' * INDENT * level}{_flow(key)}:" for level, key in enumerate(rest)]
        remark = f"  # {comment}" if comment else ""
        return _with_new_entry(text, place, "\n".join(keys) + f" {_flow(value)}{remark}\n")
    start, end = place.entry.lines(text)
    if value is None and not rest:
        return text[:start] + text[end:]
    changed = _round_trip(textwrap.dedent(text[start:end]), lambda keys: _put(keys, path[place.depth - 1 :], value))
    return text[:start] + textwrap.indent(changed, " " * place.entry.column) + text[end:]


def _plain_form(text: str) -> str:
    """Return the text with Unix line ends, no byte order mark, and each section starting on a line of its own."""
    text = text.removeprefix(BYTE_ORDER_MARK).replace("\r\n", "\n")
    if text and not text.endswith("\n"):
        text += "\n"
    root = _compose(text)
    if not (isinstance(root, MappingNode) and root.flow_style):
        return text
    start = root.start_mark.index
    end = _line_end(text, root.end_mark.index)
    block = _round_trip(text[start:end], lambda keys: keys.fa.set_block_style())
    return text[:start] + re.sub(r"(?m)^\{\}\s*", "", block) + text[end:]


def _in_same_form(original: str, text: str) -> str:
    """Return the text with the original's line ends and byte order mark."""
    mark = BYTE_ORDER_MARK if original.startswith(BYTE_ORDER_MARK) else ""
    return mark + (text.replace("\n", "\r\n") if "\r\n" in original else text)


class _Alias(ScalarNode):
    """A YAML alias, marked with its own place in the text. ruamel.yaml would give the node of its anchor instead."""

    target: Node


class _AliasComposer(Composer):
    def compose_node(self, parent: object, index: object) -> Node:
        event = self.parser.peek_event()
        node: Node = super().compose_node(parent, index)
        if not isinstance(event, AliasEvent):
            return node
        alias = _Alias(node.tag, event.anchor, event.start_mark, event.end_mark)
        alias.target = node
        return alias


class _TextResolver(VersionedResolver):
    """Keeps values as text, so that `012` and `yes` are written as they were read."""

    def resolve(self, kind: type, value: str | None, implicit: object) -> object:
        if kind is ScalarNode and value:
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


def _ruamel() -> YAML:
    library = YAML()
    library.Resolver = _TextResolver
    library.preserve_quotes = True
    library.width = 1_000_000
    library.indent(mapping=INDENT, sequence=2 * INDENT, offset=INDENT)
    return library


def _compose(text: str) -> Node | None:
    library = _ruamel()
    library.Composer = _AliasComposer
    return library.compose(text)


class _Entry(NamedTuple):
    """A key and its value in a mapping."""

    key: Node
    value: Node

    @property
    def column(self) -> int:
        return self.key.start_mark.column

    @property
    def end(self) -> int:
        return self.key.end_mark.index if _is_blank(self.value) else _end(self.value)

    def lines(self, text: str) -> tuple[int, int]:
        """Return the text offsets of its lines. The comments below it are its own only if they are indented further."""
        end = _line_end(text, len(text[: self.end].rstrip()))
        own_comments = re.compile(rf"(?:\n* {{{self.column + 1},}}#.*\n)*").match(text, end)
        return self.key.start_mark.index - self.column, own_comments.end() if own_comments else end


class _Place(NamedTuple):
    """How far a key path can be followed through block-style mappings, whose keys have lines of their own."""

    depth: int  # the number of keys that were followed
    entry: _Entry | None  # of the last key that was followed
    node: Node | None  # that key's value, or the whole file at depth 0

    @property
    def takes_new_key(self) -> bool:
        """Whether another key can be added here on a line of its own."""
        return _is_block(self.node) or _is_blank(self.node)


def _place_of(text: str, path: Sequence[str]) -> tuple[str, _Place]:
    """Follow a key path. Return the text to edit, and the place in it.

    If a change there would reach another key through an alias, the returned text has a copy in place of that alias.
    """
    while True:
        root = _compose(text)
        place, parents = _follow(root, path)
        only_grows = place.depth < len(path) and place.takes_new_key
        changing = {*parents, place.node} if only_grows else {*parents, *_nodes(place.node)}
        aliases = [node for node in _nodes(root) if isinstance(node, _Alias) and changing & {node, node.target}]
        if not aliases:
            return text, place
        for alias in reversed(aliases):
            text = text[: alias.start_mark.index] + _on_one_line(alias) + text[alias.end_mark.index :]


def _follow(root: Node | None, path: Sequence[str]) -> tuple[_Place, list[Node | None]]:
    """Return how far the path leads, and the mappings that it passes through."""
    place = _Place(0, None, root)
    parents = []
    for key in path:
        entry = _entry(place.node, key) if _is_block(place.node) else None
        if entry is None:
            break
        parents.append(place.node)
        place = _Place(place.depth + 1, entry, entry.value)
    return place, parents


def _with_new_entry(text: str, place: _Place, lines: str) -> str:
    """Return the text with `lines` added as the last entry at this place. A file's closing comment stays last."""
    if place.node and _is_block(place.node):
        last = _Entry(*place.node.value[-1])
        at = last.lines(text)[1]
        column = last.column
    elif place.entry:
        at = place.entry.lines(text)[1]
        column = place.entry.column + INDENT
    else:
        all_lines = text.splitlines(keepends=True)
        has_last_comment = len(all_lines) > 1 and all_lines[-1].startswith("#")
        at = len(text) - len(all_lines[-1]) if has_last_comment else len(text)
        column = 0
    gap = "\n" if at and not place.entry else ""
    return text[:at] + gap + textwrap.indent(lines, " " * column) + text[at:]


def _round_trip(text: str, change: Callable[[CommentedMap], None]) -> str:
    """Load the text, apply `change` and write it again. A comment that has lost its key goes above the entry."""
    library = _ruamel()
    written = io.StringIO()
    keys = library.load(text)
    change(keys)
    library.dump(keys, written)
    # The library pads a comment to its old column, which means nothing beside a value of another length.
    changed = written.getvalue()
    gaps = {comment: gap for gap, comment in comments_in(text)}
    for gap, comment in comments_in(changed):
        changed = changed.replace(gap + comment, gaps.pop(comment, gap) + comment, 1)
    return "".join(f"{comment}\n" for comment in gaps) + changed


def comments_in(text: str) -> list[tuple[str, str]]:
    """Return each comment in the text, as the spaces before it and the comment itself."""
    for token in yaml.scan(text):
        if isinstance(token, yaml.ScalarToken) and token.start_mark and token.end_mark:  # a # in it is no comment
            start, end = token.start_mark.index, token.end_mark.index
            text = text[:start] + text[start:end].replace("#", "_") + text[end:]
    return re.findall(r"( *)(#.*)", text)


def _put(keys: CommentedMap, path: Sequence[str], value: object) -> None:
    """Set or remove a key. A mapping is changed key by key, so that what stays keeps its comments and spelling."""
    key, *rest = path
    old = keys.get(key)
    if rest and isinstance(old, CommentedMap) and old:
        _put(old, rest, value)
    elif rest:
        _put(keys, path[:-1], {path[-1]: value})
    elif value is None:
        keys.pop(key, None)
    elif isinstance(old, CommentedMap) and isinstance(value, dict) and old and value:
        for name in old.keys() - value.keys():
            del old[name]
        for name, own in value.items():
            _put(old, [name], own)
    elif not _is_same_number(old, value):
        ((written_key, written),) = _ruamel().load(_flow({key: value})).items()
        if isinstance(old, CommentedBase) and old and not old.fa.flow_style():
            keys.ca.items.pop(key, None)  # or its comments would come between the key and the new value
        keys[written_key] = None  # or a new string would inherit the old one's quotes
        keys[written_key] = written


def _is_same_number(written: object, value: object) -> bool:
    try:
        return isinstance(written, str) and not isinstance(value, bool) and float(written) == value
    except ValueError:
        return False


def _node_at(text: str, path: Sequence[str]) -> Node | None:
    node = _compose(_plain_form(text))
    for key in path:
        entry = _entry(node.target if isinstance(node, _Alias) else node, key)
        if entry is None:
            return None
        node = entry.value
    return node


def _entry(node: Node | None, key: str) -> _Entry | None:
    pairs = node.value if isinstance(node, MappingNode) else ()
    return next((_Entry(*pair) for pair in pairs if pair[0].value == key), None)


def _nodes(node: Node | None) -> Iterator[Node]:
    """The node and all nodes within it, in the order of the text."""
    if node is None:
        return
    yield node
    if isinstance(node, ScalarNode):
        return
    children = chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value
    for child in children:
        yield from _nodes(child)


def _is_block(node: Node | None) -> bool:
    return isinstance(node, MappingNode) and not node.flow_style


def _is_blank(node: Node | None) -> bool:
    return node is None or (isinstance(node, ScalarNode) and not node.value and not node.style)


def _end(node: Node) -> int:
    """Return the offset of a value's end. A block's end mark lies beyond the comments of the next key."""
    if isinstance(node, ScalarNode) or getattr(node, "flow_style", False):
        return node.end_mark.index
    return _Entry(*node.value[-1]).end if isinstance(node, MappingNode) else _end(node.value[-1])


def _line_end(text: str, index: int) -> int:
    return text.index("\n", index) + 1


def _on_one_line(node: Node) -> str:
    """Return a node as flow-style YAML, with its aliases expanded."""
    if isinstance(node, _Alias):
        return _on_one_line(node.target)
    if isinstance(node, MappingNode):
        return "{" + ", ".join(f"{_on_one_line(key)}: {_on_one_line(value)}" for key, value in node.value) + "}"
    if not isinstance(node, ScalarNode):
        return "[" + ", ".join(map(_on_one_line, node.value)) + "]"
    needs_quotes = node.style or re.search(r"[][{},?\n]", node.value)
    return json.dumps(node.value, ensure_ascii=False) if needs_quotes else node.value


def _flow(value: object) -> str:
    """Return a value as YAML on one line. PyYAML writes it, because PyYAML is what reads jobs."""
    text = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, allow_unicode=True, width=math.inf)
    return text.strip()[1:-1]
