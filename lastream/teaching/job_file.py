"""Writes the text of the commented job file that `teach` saves."""

import os
import textwrap
from datetime import datetime
from pathlib import Path

import yaml

from lastream import __version__
from lastream.config import Config
from lastream.config.revision import model_path
from lastream.config.sections import TAUGHT_SECTIONS
from lastream.detection.part_model import PartModelSettings
from lastream.scene.segmentation.stored import SceneSettings
from lastream.teaching.learning import TeachingResult
from lastream.teaching.limits import TaughtKey
from lastream.teaching.products import TeachingResults

COMMENT_WIDTH = 116
MAX_NAMED_STRAYS = 10
CAUTION = (
    "These limits say what the parts shown were like, not what the drawing allows. "
    "Replace them with the drawing's tolerances where you have those."
)


def variety_path(out: Path, product: str = "") -> Path:
    """Return the file for the picture that illustrates a warning about the parts' variety."""
    return model_path(out, product).with_suffix(".png")


def job_text(results: TeachingResults, source_name: str, config: Config, out: Path) -> str:
    """Return the job file: any recipe, the part model, the settings that they were taught with, and the scene.

    The settings are included because a run takes one file, and the limits depend on them. `out` is the file's path.
    """
    origin = origin_of(source_name)
    text = recipe_section(results, origin, out) if results else _comment(origin) + "\n"
    if config.part_model:
        text += "\n" + model_section(config.part_model)
    sections = config.model_dump(mode="json", exclude_unset=True, exclude=set(TAUGHT_SECTIONS))
    if config.calibration.file:
        sections["calibration"]["file"] = relative_path(out.parent, Path(config.calibration.file))
    for key in ("good", "bad"):
        if folder := getattr(config.challenge, key):
            sections["challenge"][key] = relative_path(out.parent, Path(folder))
    sections = {name: keys for name, keys in sections.items() if keys}
    if sections:
        text += "\n# The settings with which the parts were measured.\n" + yaml.safe_dump(sections, sort_keys=False)
    if config.scene:
        text += "\n" + scene_section(config.scene)
    return text


def origin_of(source_name: str) -> str:
    """Return the sentence that says when, and from what, a job was taught."""
    return f"Taught by lastream {__version__} on {datetime.now():%Y-%m-%d %H:%M}, from {source_name}."


def model_section(model: PartModelSettings) -> str:
    text = yaml.safe_dump({"part_model": model.model_dump(mode="json")}, sort_keys=False, default_flow_style=None)
    heading, keys = text.split("\n", 1)
    comment = "the part's size, shape and look, by which it is found. Teach again rather than edit these."
    return f"{heading}  # {comment}\n{keys}"


def scene_section(scene: SceneSettings) -> str:
    lines = [
        "scene:  # the machinery and the belt, which are not foreign objects. Teach again rather than edit these.",
        f"  format_version: {scene.format_version}",
        f"  size_px: {list(scene.size_px)}",
        f"  planes: {scene.planes}",
    ]
    for key, picture in (("surround", scene.surround), ("ranges", scene.ranges)):
        lines += [f"  {key}: |", *(f"    {line}" for line in picture.split())]
    return "\n".join(lines) + "\n"


def stray_lines(result: TeachingResult) -> list[str]:
    """Return a sentence on each of the first few strays, and one for the rest."""
    lines = [f"Left out {stray.name}: {stray.why}." for stray in result.strays[:MAX_NAMED_STRAYS]]
    unnamed = len(result.strays) - len(lines)
    if unnamed:
        lines.append(f"Left out {unnamed:,} more that are unlike the rest.")
    return lines


def recipe_section(results: TeachingResults, origin: str, out: Path) -> str:
    """Return the commented `part` section. `origin` is its first comment: where the parts came from, and when."""
    parts_used = sum(result.used for result in results.values())
    remarks = [f"{origin} Parts used: {parts_used:,}.", CAUTION]
    lines = []
    if "" not in results:
        lines.append("  products: # a name is the class of its parts, and may be changed")
    for name, result in results.items():
        key_lines = _key_lines(result, model_path(out, name))
        if name:
            remarks += [f"{name}: {remark}" for remark in _remarks(result)]
            lines += [f"    {name}:", *(f"    {line}" for line in key_lines)]
        else:
            remarks += _remarks(result)
            lines += key_lines
    # The remarks are indented into the section, so that they are removed with it.
    comments = textwrap.indent("\n".join(map(_comment, remarks)), "  ")
    return "\n".join(["part:", comments, "", *lines]) + "\n"


def _remarks(result: TeachingResult) -> list[str]:
    return [
        *result.proof.lines,
        *(f"WARNING: {warning}" for warning in result.warnings),
        *stray_lines(result),
        *(f"{finding.topic}: {finding}" for finding in result.optics),
    ]


def _key_lines(result: TeachingResult, model_file: Path) -> list[str]:
    """Return one product's keys as lines of YAML, each under its comment. The appearance comes last."""
    sections: dict[str, list[TaughtKey]] = {"": []}
    for key in result.taught:
        sections.setdefault(key.section, []).append(key)
    shape_limits = sections.pop("appearance", [])
    sections["appearance"] = [*_model_keys(result, model_file), *shape_limits]
    lines = []
    for section, keys in sections.items():
        if section:
            lines.append(f"  {section}:")
        indent = "    " if section else "  "
        for key in keys:
            seen = f" Seen: {key.seen}." if key.seen else ""
            lines += [f"{indent}# {key.meaning}.{seen}", f"{indent}{key.name}: {key.text}"]
    return lines


def _model_keys(result: TeachingResult, model_file: Path) -> list[TaughtKey]:
    keys = [
        TaughtKey("appearance.model", model_file.name, "What good parts look like. Keep that file beside this one"),
        TaughtKey("appearance.model_id", result.model.id, "Another model is refused"),
        TaughtKey("appearance.max_score", 1, "Raise it to let more pass, or add good rejects with `teach --add`"),
    ]
    if result.weights:
        folder = relative_path(model_file.parent, result.weights)
        keys.append(TaughtKey("appearance.weights", folder, "The folder of the network's weights"))
    return keys


def _comment(remark: str) -> str:
    """Wrap a remark as a YAML comment. It may quote a file's name, which can hold anything, such as a line break."""
    printable = "".join(letter if letter.isprintable() else "?" for letter in remark)
    return textwrap.fill(
        printable, COMMENT_WIDTH, initial_indent="# ", subsequent_indent="#   ", break_long_words=False
    )


def relative_path(folder: Path, file: Path) -> str:
    """Return the file's path relative to the folder, or its absolute path if there is none."""
    try:
        return Path(os.path.relpath(file.resolve(), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return str(file.resolve())
