"""Gathering the parts for a lesson, and making a whole job of its recipe."""

import os
from datetime import datetime
from pathlib import Path

import yaml

from lastream import __version__
from lastream.assembly.job import Job
from lastream.assembly.stills import inspect_still
from lastream.config import Config
from lastream.inspection.teaching import Lesson, Sample
from lastream.inspection.teaching.text import recipe_text
from lastream.inspection.verdict import JudgedPart
from lastream.sources.folder import list_images
from lastream.sources.images import IMAGE_SUFFIXES


def teaching_job(config: Config) -> Job:
    """It measures but does not judge, whatever recipe the configuration has."""
    return Job(config.model_copy(update={"part": None}), always_gauge=True)


def still_paths(source: str) -> list[Path]:
    """The images that a source names, or none if it is a stream. As in `run`, a bare number is a camera."""
    path = Path(source)
    if source.isdecimal() or not os.path.exists(source):  # noqa: PTH110 - Path's raises for a name that is too long
        return []
    return list_images(path) if path.is_dir() else [path] if path.suffix.lower() in IMAGE_SUFFIXES else []


def still_samples(path: Path, job: Job) -> list[Sample]:
    return [
        Sample(f"part {part.part_id} of {path.name} (x {part.x_px:.0f}, y {part.y_px:.0f})", part.measurement)
        for part in inspect_still(path, job).result.records
        if isinstance(part, JudgedPart) and part.measurement
    ]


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
