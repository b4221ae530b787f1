"""A taught recipe as a commented job file."""

import os
import textwrap
from datetime import datetime
from pathlib import Path

import yaml

from lastream import __version__
from lastream.config import Config
from lastream.teaching.lesson import Lesson, TaughtLimits

WIDTH = 118
NAMED_STRAYS = 10
CAUTION = (
    "These limits say what the parts shown were like, not what the drawing allows. "
    "Put the drawing's in their place where you have them."
)


# MERGED A lesson as the commented `part` section of a configuration.
def recipe_text(lesson: Lesson, origin: str) -> str:
    """`origin` is the first comment: where the parts came from, and when."""
    remarks = [origin, CAUTION, *(f"WARNING: {warning}" for warning in lesson.warnings), *stray_lines(lesson)]
    remarks += [f"{finding.topic}: {finding}" for finding in lesson.optics]
    lines = [*map(_comment, remarks), "", "part:"]
    for taught in lesson.taught:
        lines += [
            f"  # {taught.quantity.meaning}. Seen: {seen_text(taught)}.",
            f"  {limit_text(taught)}",
        ]
    if lesson.bore is not None:
        lines += ["  # Whether the part has a bore.", f"  bore: {str(lesson.bore).lower()}"]
    lines += ["  # A part with softer edges than this does not pass.", f"  max_blur_px: {lesson.max_blur_px}"]
    return "\n".join(lines) + "\n"


def limit_text(taught: TaughtLimits) -> str:
    bounds = taught.limits.model_dump(exclude_none=True)
    return f"{taught.key}: {{{', '.join(f'{side}: {taught.seen.text(value)}' for side, value in bounds.items())}}}"


def seen_text(taught: TaughtLimits) -> str:
    seen = taught.seen
    return f"{seen.text(seen.values.min())} to {seen.text(seen.values.max())}, median {seen.text(seen.median)}"


def stray_lines(lesson: Lesson) -> list[str]:
    lines = [f"Left out {stray.name}: {stray.why}." for stray in lesson.strays[:NAMED_STRAYS]]
    more = len(lesson.strays) - len(lines)
    return [*lines, f"Left out {more:,} more that are unlike the rest."] if more else lines


def _comment(remark: str) -> str:
    """A file's name may hold anything, such as a line break."""
    printable = "".join(letter if letter.isprintable() else "?" for letter in remark)
    return textwrap.fill(printable, WIDTH, initial_indent="# ", subsequent_indent="#   ", break_long_words=False)


# MERGED Gathering the parts for a lesson, and making a whole job of its recipe.
def job_text(lesson: Lesson, source_name: str, config: Config, out: Path) -> str:
    """The recipe, then the settings that it was taught with: a run takes one file, and the limits depend on them."""
    when = f"{datetime.now():%Y-%m-%d %H:%M}"
    text = recipe_text(
        lesson, f"Taught by lastream {__version__} on {when}, from {source_name}. Parts used: {lesson.used:,}."
    )
    sections = config.model_dump(mode="json", exclude_unset=True, exclude={"part"})
    if config.calibration.file:
        sections["calibration"]["file"] = _as_seen_from(out.parent, Path(config.calibration.file))
    if sections := {name: keys for name, keys in sections.items() if keys}:
        text += "\n# The settings with which the parts were measured.\n" + yaml.safe_dump(sections, sort_keys=False)
    return text


def _as_seen_from(folder: Path, file: Path) -> str:
    try:
        return Path(os.path.relpath(file.resolve(), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return str(file.resolve())
