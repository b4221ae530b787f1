"""Tries a recipe on pictures of bad parts, as `lastream inspect` would judge them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lastream.config import Config
from lastream.pipeline import Pipeline
from lastream.station.stills import Still, inspect_still
from lastream.teaching.products import Lessons, recipe_of
from lastream.teaching.samples import still_paths
from lastream.values.errors import InputError
from lastream.values.verdict import Verdict


def bad_pictures(path: Path) -> Sequence[Still]:
    if not (paths := still_paths(str(path.absolute()))):
        raise InputError(f"--bad takes a folder of pictures of bad parts, or one picture. {path} is neither.")
    return paths


class Escape(NamedTuple):
    still: Still
    text: str
    score: float = 0.0  # of its appearance
    product: str = ""


def try_bad_parts(lessons: Lessons, config: Config, paths: Sequence[Still]) -> Lessons:
    """With the limit of the appearance lowered if that rejects more of them, and with those that still escape."""
    escapes = find_escapes(config.model_copy(update={"part": recipe_of(lessons)}), paths)
    lowered = {name: own.below([e.score for e in escapes if e.product == name]) for name, own in lessons.items()}
    if any(lowered[name] is not lesson for name, lesson in lessons.items()):
        again = list({id(escape.still): escape.still for escape in escapes}.values())
        escapes = find_escapes(config.model_copy(update={"part": recipe_of(lowered)}), again)
    texts, last = list({id(escape.still): escape.text for escape in escapes}.values()), list(lowered)[-1]
    return lowered | {last: lowered[last].having_tried(len(paths), texts)}


def find_escapes(config: Config, paths: Sequence[Still]) -> list[Escape]:
    """Each part that passes, and each picture in which nothing is found. A triggered picture is judged as a whole."""
    pipeline, escapes = Pipeline(config), []
    for path in paths:
        result = inspect_still(path, pipeline)
        if result.trigger and result.trigger.verdict is not Verdict.PASS:
            continue
        if not result.parts:
            escapes.append(Escape(path, f"no part was found in {path.name}, so none is rejected"))
        passed = [(part.values["appearance_score"], part) for part in result.parts if part.verdict is Verdict.PASS]
        for score, part in [max(passed, key=lambda pair: pair[0])] if result.trigger else passed:
            where = f"the part at x {part.x_px:.0f}, y {part.y_px:.0f} of {path.name}"
            product = part.class_name if config.part and config.part.products else None
            escapes.append(Escape(path, f"{where} passes, with a score of {score:.2f}", score, product or ""))
    return escapes
