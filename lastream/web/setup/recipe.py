"""Writes a taught recipe into a job that may have one already, and keeps the keys and comments that the user set.

Each taught key has its value again in a comment. A key that lacks the comment, or differs from it, is the user's,
whether it was typed on the page or in the file.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from lastream.config.document import Document
from lastream.config.editing import comments_in, entry_text, with_entry, with_key, with_section
from lastream.config.version import KeyPath
from lastream.inspection.recipe import MAX_PRODUCT_SIZE_ERROR, Recipe
from lastream.teaching.job_file import recipe_section
from lastream.teaching.learning import TeachingResult
from lastream.teaching.products import TeachingResults

TAUGHT_AS = "# Taught as "
# Teaching always replaces these keys, so they are never the user's. All but `round` are in `appearance`.
ALWAYS_TAUGHT = ("model", "model_id", "weights", "round")
FEATURE_SECTIONS = ("appearance", "holes", "balls", "teeth")  # teaching writes their keys one by one
# The comments in which a teaching gives its figures, which would be wrong after the next teaching.
_TEACHING_COMMENTS = re.compile(rf"(?m)^ *# Taught by lastream .*\n(?: *#.*\n)*|^ *# .* Seen: .*\.\n| *{TAUGHT_AS}.*")
_SIZE_NAME = re.compile(r"[\d.]+ (mm|px)")  # the name that teaching gives a product


def product_path(name: str) -> KeyPath:
    """Return the path of a product's keys in the job."""
    return ("part", "products", name) if name else ("part",)


def split_product(path: KeyPath) -> tuple[str, KeyPath]:
    """Split the path of a recipe's key into the product's name, which may be empty, and the path within it."""
    return (path[2], path[3:]) if path[1] == "products" else ("", path[1:])


def section_text(text: str, name: str) -> str:
    """Return the text of one of the job's sections, without the comments above it."""
    return re.sub(r"\A(?:#.*\n)*", "", entry_text(text, [name]))


def user_keys(document: Document) -> list[KeyPath]:
    """Return the paths of the recipe's keys that the user set."""
    lines = document.text.split("\n")
    paths = _editable_paths(("part",), document.sections.get("part") or {})
    return [path for path in paths if not _is_as_taught(lines[document.lines[path] - 1])]


def with_old_product_names(results: TeachingResults, old: Recipe | None) -> tuple[TeachingResults, dict[str, str]]:
    """Give each taught product the name that its size has in the old recipe.

    Returns the renamed results, and the new name of each old product that was matched.
    """
    if old is None:
        return results, {}
    if "" in results and not old.products:
        return results, {"": ""}
    pairs = [
        (_size_mismatch(result, recipe), old_name, taught_name)
        for old_name, recipe in old.by_product.items()
        for taught_name, result in results.items()
    ]
    new_name_by_old: dict[str, str] = {}
    new_name_by_taught: dict[str, str] = {}
    for mismatch, old_name, taught_name in sorted(pairs):
        if (
            mismatch <= MAX_PRODUCT_SIZE_ERROR
            and old_name not in new_name_by_old
            and taught_name not in new_name_by_taught
        ):
            keeps_name = old_name and not _is_in_another_unit(old_name, taught_name)
            new_name = old_name if keeps_name else taught_name
            new_name_by_old[old_name] = new_name
            new_name_by_taught[taught_name] = new_name
    renamed = {new_name_by_taught.get(name, name): result for name, result in results.items()}
    return renamed, new_name_by_old


def with_recipe(
    text: str,
    results: TeachingResults,
    origin: str,
    job_file: Path,
    kept: Sequence[KeyPath],
    new_names: Mapping[str, str],
) -> str:
    """Return the job's text with the taught recipe in place of the old one.

    `kept` are the old keys that override taught ones, and `new_names` is from `with_old_product_names`.
    """
    by_yaml_key = {_yaml_key(name): result for name, result in results.items()}
    taught = _with_taught_comments(recipe_section(by_yaml_key, origin, job_file))
    old = _TEACHING_COMMENTS.sub("", section_text(text, "part"))
    had_products = bool(kept) and "products" in yaml.safe_load(old)["part"]
    new = taught
    for path in sorted(kept, key=len):  # a product's own key comes after the shared one that it overrides
        product, keys = split_product(path)
        entry = _without_comments_of(taught, entry_text(old, path))
        if had_products and not product:  # a key that all the products share
            for name in results:
                new = _without_same_quantity(new, product_path(name), keys)
            new = with_entry(new, path, entry)
        elif product in new_names:
            recipe_path = product_path(new_names[product])
            new = _without_same_quantity(new, recipe_path, keys, keep=keys[-1])
            new = with_entry(new, (*recipe_path, *keys), entry)
    return with_section(text, "part", _with_lost_comments(new, old, new_names))


def _with_lost_comments(new: str, old: str, new_names: Mapping[str, str]) -> str:
    """Copy the old section's comments that the new one lacks.

    Each goes above the key that it was beside or above. If that key has gone, it goes to the end.
    """
    present = {comment for _, comment in comments_in(new)}
    lost = [comment for _, comment in comments_in(old) if comment not in present]
    old_line_numbers = Document(Path(), old).lines
    new_line_numbers = Document(Path(), new).lines
    lines = [*new.splitlines(keepends=True), ""]
    comments_above: list[list[str]] = [[] for _ in lines]
    for number, line in enumerate(old.splitlines(), 1):
        comment = next((each for each in lost if line.endswith(each)), None)
        if not comment:
            continue
        path = next((path for path, key_line in old_line_numbers.items() if path and key_line >= number), ())
        if path[1:2] == ("products",) and len(path) > 2:
            path = (*product_path(new_names.get(str(path[2]), "?")), *path[3:])
        index = max(new_line_numbers[path] - 1, 1) if path and path in new_line_numbers else -1
        indent = max(len(lines[index]) - len(lines[index].lstrip(" ")), 2)
        comments_above[index].append(f"{' ' * indent}{comment}\n")
    return "".join("".join(comments) + line for comments, line in zip(comments_above, lines, strict=True))


def _without_same_quantity(section: str, recipe_path: KeyPath, keys: KeyPath, keep: str = "") -> str:
    """Remove the taught limits on the same quantity as `keys`, in any unit.

    The key `keep` stays, so that the user's entry replaces it where it stands.
    """
    *parents, key = (*recipe_path, *keys)
    siblings: Any = yaml.load(section, yaml.BaseLoader)
    for parent in parents:
        siblings = siblings.get(parent) or {}
    for other in siblings:
        if other != keep and _quantity(other) == _quantity(key):
            section = with_key(section, [*parents, other], None)
    # A recipe that does not say whether its parts are round takes that from the limits that it has.
    return with_key(section, [*recipe_path, "round"], None)


def _editable_paths(parents: KeyPath, keys: Mapping[str, Any]) -> Iterator[KeyPath]:
    """Yield the path of each key in a recipe that the user could have set."""
    for key, value in keys.items():
        is_section = key in FEATURE_SECTIONS or key == "products" or parents[-1] == "products"
        if is_section and isinstance(value, dict) and value:
            yield from _editable_paths((*parents, key), value)
        elif not _is_always_taught(parents[-1], key):
            yield (*parents, key)


def _is_always_taught(parent: str, key: str) -> bool:
    if key == "round":
        return parent != "appearance"
    return key in ALWAYS_TAUGHT and parent == "appearance"


def _yaml_key(name: str) -> str:
    """Quote a product's name if it needs it. The user may have given one with signs that mean something in YAML."""
    return name if re.fullmatch(r"[\w.][\w. -]*|", name) else json.dumps(name, ensure_ascii=False)


def _with_taught_comments(section: str) -> str:
    """Repeat each taught value in a comment beside it, by which a later edit is noticed."""

    def with_comment(line: re.Match[str]) -> str:
        return line[0] if line["key"] in ALWAYS_TAUGHT else f"{line[0]}  {TAUGHT_AS}{line['value']}"

    return re.sub(r"(?m)^ +(?P<key>\w+): (?P<value>[^#\n]+)$", with_comment, section)


def _is_as_taught(line: str) -> bool:
    """Return whether a key's line still has the value in its "Taught as" comment."""
    entry, _, taught = line.partition(TAUGHT_AS)
    try:
        return bool(taught) and yaml.safe_load(entry.partition(":")[2]) == yaml.safe_load(taught)
    except yaml.YAMLError:  # the user has added to the line
        return False


def _without_comments_of(section: str, entry: str) -> str:
    """Remove from an old entry the comment lines that the new section has too."""
    explanations = {line.strip() for line in section.splitlines() if line.strip().startswith("#")}
    return "".join(line for line in entry.splitlines(keepends=True) if line.strip() not in explanations)


def _size_mismatch(result: TeachingResult, recipe: Recipe) -> float:
    """Return how far the taught parts' diameter lies outside the recipe's limits, as a share of it."""
    size = recipe.sizes.get("outer_diameter")
    samples = result.proof.samples
    if size is None:
        return 0.0
    if not samples:
        return math.inf
    diameter_px = float(np.median([sample.size / (sample.mm_per_px or 1) for sample in samples]))
    return size.beyond_px(diameter_px, samples[0].mm_per_px or 1) / diameter_px


def _is_in_another_unit(old_name: str, new_name: str) -> bool:
    """Return whether the old name is a size in another unit than the new one, as after a calibration."""
    return bool(_SIZE_NAME.fullmatch(old_name)) and old_name[-2:] != new_name[-2:]


def _quantity(key: str) -> str:
    return re.sub(r"_(mm|px|percent)$", "", key)
