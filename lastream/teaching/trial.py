"""Tries a recipe on pictures of bad parts, as `lastream inspect` would judge them."""

from collections.abc import Sequence
from pathlib import Path

from lastream.config import Config
from lastream.errors import InputError
from lastream.pipeline import Pipeline
from lastream.station.stills import inspect_still
from lastream.teaching.lesson import Lesson
from lastream.teaching.samples import still_paths
from lastream.verdict import Verdict


def bad_pictures(path: Path) -> list[Path]:
    if not (paths := still_paths(str(path.absolute()))):
        raise InputError(f"--bad takes a folder of pictures of bad parts, or one picture. {path} is neither.")
    return paths


def try_bad_parts(lesson: Lesson, config: Config, paths: Sequence[Path]) -> Lesson:
    """With the limit of the appearance lowered if that rejects more of them, and with those that still escape."""
    escapes = find_escapes(config.model_copy(update={"part": lesson.recipe}), paths)
    if (lowered := lesson.below([score for _, _, score in escapes])) is not lesson:
        again = list(dict.fromkeys(path for path, _, _ in escapes))
        escapes = find_escapes(config.model_copy(update={"part": lowered.recipe}), again)
    return lowered.having_tried(len(paths), list({path: text for path, text, _ in escapes}.values()))


def find_escapes(config: Config, paths: Sequence[Path]) -> list[tuple[Path, str, float]]:
    """Each part that passes, and each picture in which nothing is found, in words and with its appearance score."""
    pipeline, escapes = Pipeline(config), []
    for path in paths:
        if not (parts := inspect_still(path, pipeline).parts):
            escapes.append((path, f"no part was found in {path.name}, so none is rejected", 0.0))
        for part in (part for part in parts if part.verdict is Verdict.PASS):
            score = part.values["appearance_score"]
            where = f"the part at x {part.x_px:.0f}, y {part.y_px:.0f} of {path.name}"
            escapes.append((path, f"{where} passes, with a score of {score:.2f}", score))
    return escapes
