"""The commented job file that `teach` writes."""

import os
import textwrap
from datetime import datetime
from pathlib import Path

import yaml

from lastream import __version__
from lastream.config import Config
from lastream.config.revision import model_path
from lastream.config.sections import TAUGHT
from lastream.detection.part_model import PartModelSettings
from lastream.scene.segmentation.stored import SceneSettings
from lastream.teaching.learning import TeachingResult
from lastream.teaching.limits import TaughtKey
from lastream.teaching.products import TeachingResults

COMMENT_WIDTH = 116
NAMED_STRAYS = 10
CAUTION = (
    "These limits say what the parts shown were like, not what the drawing allows. "
    "Put the drawing's in their place where you have them."
)


def variety_path(out: Path, product: str = "") -> Path:
    """The file for the picture that illustrates a warning about the parts' variety."""
    return model_path(out, product).with_suffix(".png")


def job_text(results: TeachingResults, source_name: str, config: Config, out: Path) -> str:
    """The recipe if there is one, the part's model, the settings that they were taught with, and the scene.

    A run takes one file, and the limits depend on those settings.
    """
    origin = origin_of(source_name)
    text = recipe_section(results, origin, out) if results else _comment(origin) + "\n"
    if config.part_model:
        text += "\n" + model_section(config.part_model)
    sections = config.model_dump(mode="json", exclude_unset=True, exclude=set(TAUGHT))
    if config.calibration.file:
        sections["calibration"]["file"] = as_seen_from(out.parent, Path(config.calibration.file))
    for key in ("good", "bad"):
        if folder := getattr(config.challenge, key):
            sections["challenge"][key] = as_seen_from(out.parent, Path(folder))
    if sections := {name: keys for name, keys in sections.items() if keys}:
        text += "\n# The settings with which the parts were measured.\n" + yaml.safe_dump(sections, sort_keys=False)
    return text + "\n" + scene_section(config.scene) if config.scene else text


def origin_of(source_name: str) -> str:
    return f"Taught by lastream {__version__} on {datetime.now():%Y-%m-%d %H:%M}, from {source_name}."


def model_section(model: PartModelSettings) -> str:
    text = yaml.safe_dump({"part_model": model.model_dump(mode="json")}, sort_keys=False, default_flow_style=None)
    return text.replace(
        "\n", "  # its size, shape and look, by which it is found. Teach again rather than edit these.\n", 1
    )


def scene_section(scene: SceneSettings) -> str:
    lines = [
        "scene:  # the machinery and the belt, which are no foreign objects. Teach again rather than edit these.",
        f"  format_version: {scene.format_version}",
        f"  size_px: {list(scene.size_px)}",
        f"  planes: {scene.planes}",
    ]
    for key, picture in (("surround", scene.surround), ("ranges", scene.ranges)):
        lines += [f"  {key}: |", *(f"    {line}" for line in picture.split())]
    return "\n".join(lines) + "\n"


def stray_lines(result: TeachingResult) -> list[str]:
    lines = [f"Left out {stray.name}: {stray.why}." for stray in result.strays[:NAMED_STRAYS]]
    more = len(result.strays) - len(lines)
    return [*lines, f"Left out {more:,} more that are unlike the rest."] if more else lines


def recipe_section(results: TeachingResults, origin: str, out: Path) -> str:
    """The commented `part` section. `origin` is its first comment: where the parts came from, and when."""
    remarks = [f"{origin} Parts used: {sum(result.used for result in results.values()):,}.", CAUTION]
    lines = (
        ["part:"] if "" in results else ["part:", "  products: # a name is the class of its parts, and may be changed"]
    )
    for name, result in results.items():
        own = [*result.proof.lines, *(f"WARNING: {warning}" for warning in result.warnings), *stray_lines(result)]
        own += [f"{finding.topic}: {finding}" for finding in result.optics]
        remarks += [f"{name}: {remark}" for remark in own] if name else own
        keys = _key_lines(result, model_path(out, name))
        lines += [f"    {name}:", *(f"    {line}" for line in keys)] if name else keys
    comments = textwrap.indent("\n".join(map(_comment, remarks)), "  ")  # inside the section, so removed with it
    return "\n".join([lines[0], comments, "", *lines[1:]]) + "\n"


def _key_lines(result: TeachingResult, model_file: Path) -> list[str]:
    look = [
        TaughtKey("appearance.model", model_file.name, "What good parts look like. Keep that file beside this one"),
        TaughtKey("appearance.model_id", result.model.id, "Another model is refused"),
        TaughtKey("appearance.max_score", 1, "Raise it to let more pass, or add good rejects with `teach --add`"),
    ]
    if result.weights:
        folder = as_seen_from(model_file.parent, result.weights)
        look.append(TaughtKey("appearance.weights", folder, "The folder of the network's weights"))
    sections: dict[str, list[TaughtKey]] = {"": []}
    for taught in (*(each for each in result.taught if each.section != "appearance"), *look):
        sections.setdefault(taught.section, []).append(taught)
    sections["appearance"] += [each for each in result.taught if each.section == "appearance"]
    lines = []
    for section, entries in sections.items():
        indent = "    " if section else "  "
        lines += [f"  {section}:"] if section else []
        for taught in entries:
            seen = f" Seen: {taught.seen}." if taught.seen else ""
            lines += [f"{indent}# {taught.meaning}.{seen}", f"{indent}{taught.key.split('.')[-1]}: {taught.text}"]
    return lines


def _comment(remark: str) -> str:
    """A file's name may hold anything, such as a line break."""
    printable = "".join(letter if letter.isprintable() else "?" for letter in remark)
    return textwrap.fill(
        printable, COMMENT_WIDTH, initial_indent="# ", subsequent_indent="#   ", break_long_words=False
    )


def as_seen_from(folder: Path, file: Path) -> str:
    try:
        return Path(os.path.relpath(file.resolve(), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return str(file.resolve())
