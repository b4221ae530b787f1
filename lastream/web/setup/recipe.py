"""Writing a taught recipe into a job that may have one already. The keys that a person set are kept.

Each taught key has its value again in a comment. A key that lacks the comment, or differs from it, is a person's,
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
from lastream.config.revision import KeyPath
from lastream.inspection.recipe import LIKE_PRODUCT, Recipe
from lastream.teaching.job_file import recipe_section
from lastream.teaching.learning import TeachingResult
from lastream.teaching.products import TeachingResults

TAUGHT_AS = "# Taught as "
OF_EACH_TEACHING = ("model", "model_id", "weights", "round")  # never a person's
FEATURES = ("appearance", "holes", "balls", "teeth")  # teaching writes their keys one by one
# The comments in which a teaching gives its figures, and which would be wrong after the next.
_FIGURES = re.compile(rf"(?m)^ *# Taught by lastream .*\n(?: *#.*\n)*|^ *# .* Seen: .*\.\n| *{TAUGHT_AS}.*")
_AUTOMATIC_NAME = re.compile(r"[\d.]+ (mm|px)")


def product_path(name: str) -> KeyPath:
    return ("part", "products", name) if name else ("part",)


def own_keys(document: Document) -> list[KeyPath]:
    """The keys of the job's recipe that a person set."""
    lines = document.text.split("\n")
    paths = _paths(("part",), document.sections.get("part") or {})
    return [path for path in paths if not _is_as_taught(lines[document.lines[path] - 1])]


def named_as_before(results: TeachingResults, old: Recipe | None) -> tuple[TeachingResults, dict[str, str]]:
    """The results under the names that their sizes have in the old recipe, and the new name for each old one."""
    if old is None:
        return results, {}
    if "" in results and not old.products:
        return results, {"": ""}
    pairs = [(_misfit(results[new], recipe), name, new) for name, recipe in old.by_product.items() for new in results]
    matches: dict[str, str] = {}
    for misfit, name, new in sorted(pairs):
        if misfit <= LIKE_PRODUCT and name not in matches and new not in matches.values():
            matches[name] = new
    names = {new: name if name and not _is_in_another_unit(name, new) else new for name, new in matches.items()}
    renamed = {names.get(new, new): result for new, result in results.items()}
    return renamed, {name: names[new] for name, new in matches.items()}


def with_recipe(
    text: str,
    results: TeachingResults,
    origin: str,
    job_file: Path,
    kept: Sequence[KeyPath],
    new_names: Mapping[str, str],
) -> str:
    """`kept` are the old keys that take the place of taught ones, and `new_names` is from `named_as_before`."""
    by_key = {_as_key(name): result for name, result in results.items()}
    taught = _marked(recipe_section(by_key, origin, job_file))
    old = _FIGURES.sub("", _section_alone(text))
    had_products = "products" in yaml.safe_load(old)["part"] if kept else False
    new = taught
    for path in sorted(kept, key=len):  # a product's own key comes after the shared one that it overrides
        product, keys = (path[2], path[3:]) if path[1] == "products" else ("", path[1:])
        lines = _without_comments_of(taught, entry_text(old, path))
        if had_products and not product:
            for name in results:
                new = _without_rivals(new, product_path(name), keys)
            new = with_entry(new, path, lines)
        elif product in new_names:
            recipe_path = product_path(new_names[product])
            new = with_entry(_without_rivals(new, recipe_path, keys, keep=keys[-1]), (*recipe_path, *keys), lines)
    return with_section(text, "part", _with_lost_comments(new, old, new_names))


def _with_lost_comments(new: str, old: str, new_names: Mapping[str, str]) -> str:
    """A person's other comments go above the key that they were beside or above, or else to the end."""
    known = {comment for _, comment in comments_in(new)}
    lost = [comment for _, comment in comments_in(old) if comment not in known]
    old_places, new_places = Document(Path(), old).lines, Document(Path(), new).lines
    lines = [*new.splitlines(keepends=True), ""]
    above: list[list[str]] = [[] for _ in lines]
    for number, line in enumerate(old.splitlines(), 1):
        if comment := next((each for each in lost if line.endswith(each)), None):
            path = next((path for path, place in old_places.items() if path and place >= number), ())
            if path[1:2] == ("products",) and len(path) > 2:
                path = (*product_path(new_names.get(str(path[2]), "?")), *path[3:])
            index = max(new_places[path] - 1, 1) if path and path in new_places else -1
            indent = max(len(lines[index]) - len(lines[index].lstrip(" ")), 2)
            above[index].append(f"{' ' * indent}{comment}\n")
    return "".join("".join(comments) + line for comments, line in zip(above, lines, strict=True))


def _section_alone(text: str) -> str:
    """The `part` section, without the comments above it."""
    return re.sub(r"\A(?:#.*\n)*", "", entry_text(text, ["part"]))


def _without_rivals(section: str, recipe_path: KeyPath, keys: KeyPath, keep: str = "") -> str:
    """Less the taught limits on the same quantity in any unit, but for the one to `keep` as a place for the new."""
    *parents, key = (*recipe_path, *keys)
    siblings: Any = yaml.load(section, yaml.BaseLoader)
    for parent in parents:
        siblings = siblings.get(parent) or {}
    for rival in [other for other in siblings if other != keep and _quantity(other) == _quantity(key)]:
        section = with_key(section, [*parents, rival], None)
    # A recipe that does not say whether its parts are round takes that from the limits that it has.
    return with_key(section, [*recipe_path, "round"], None)


def _paths(parents: KeyPath, keys: Mapping[str, Any]) -> Iterator[KeyPath]:
    for key, value in keys.items():
        holds_keys = key in FEATURES or key == "products" or parents[-1] == "products"
        if holds_keys and isinstance(value, dict) and value:
            yield from _paths((*parents, key), value)
        elif not (key in OF_EACH_TEACHING and (parents[-1] == "appearance") == (key != "round")):
            yield (*parents, key)


def _as_key(name: str) -> str:
    """A person may have named a product with signs that mean something in YAML."""
    return name if re.fullmatch(r"[\w.][\w. -]*|", name) else json.dumps(name, ensure_ascii=False)


def _marked(section: str) -> str:
    def marked(line: re.Match[str]) -> str:
        return line[0] if line["key"] in OF_EACH_TEACHING else f"{line[0]}  {TAUGHT_AS}{line['value']}"

    return re.sub(r"(?m)^ +(?P<key>\w+): (?P<value>[^#\n]+)$", marked, section)


def _is_as_taught(line: str) -> bool:
    entry, _, taught = line.partition(TAUGHT_AS)
    try:
        return bool(taught) and yaml.safe_load(entry.partition(":")[2]) == yaml.safe_load(taught)
    except yaml.YAMLError:  # a person has added to the line
        return False


def _without_comments_of(section: str, entry: str) -> str:
    """The new section explains its keys itself."""
    explanations = {line.strip() for line in section.splitlines() if line.strip().startswith("#")}
    return "".join(line for line in entry.splitlines(keepends=True) if line.strip() not in explanations)


def _misfit(result: TeachingResult, recipe: Recipe) -> float:
    """How far the taught parts' size lies outside the recipe's, as a share of it."""
    size, samples = recipe.sizes.get("outer_diameter"), result.proof.samples
    if size is None:
        return 0.0
    if not samples:
        return math.inf
    diameter_px = float(np.median([sample.size / (sample.mm_per_px or 1) for sample in samples]))
    return size.beyond_px(diameter_px, samples[0].mm_per_px or 1) / diameter_px


def _is_in_another_unit(old_name: str, new_name: str) -> bool:
    return bool(_AUTOMATIC_NAME.fullmatch(old_name)) and old_name[-2:] != new_name[-2:]


def _quantity(key: str) -> str:
    return re.sub(r"_(mm|px|percent)$", "", key)
