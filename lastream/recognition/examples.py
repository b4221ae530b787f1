"""Reads the pictures to train on: a folder for each class, and one part in each picture."""

from pathlib import Path
from typing import NamedTuple

from lastream.errors import InputError, SourceError
from lastream.imaging.silhouette import rough_outlines
from lastream.recognition.features import Features, describe
from lastream.recognition.model import MAX_CLASSES, UNKNOWN, class_name
from lastream.sources.images import IMAGE_SUFFIXES, read_image

LAYOUT = "It needs a folder of pictures for each class, such as examples/nut/1.png and examples/bolt/1.png."
SYSTEM_NAMES = ("thumbs.db", "desktop.ini", "__macosx", "@eadir")


class Example(NamedTuple):
    path: Path
    features: Features


class Examples(NamedTuple):
    classes: dict[str, list[Example]]  # under "unknown" are things that should be in no class
    skipped: list[str]  # each file that was not used, with the cause


def read_examples(folder: Path) -> Examples:
    entries = _entries(folder)
    folders = _class_folders([entry for entry in entries if entry.is_dir()])
    if not folders.keys() - {UNKNOWN}:
        raise InputError(f"{folder} holds no class. {LAYOUT}")
    examples = Examples({name: [] for name in folders}, [])
    examples.skipped.extend(
        f"{entry}: it is in no class's folder." for entry in entries if entry.suffix.lower() in IMAGE_SUFFIXES
    )
    for name, class_folder in folders.items():
        for path in _entries(class_folder):
            try:
                examples.classes[name].append(Example(path, _features_in(path)))
            except SourceError as error:
                examples.skipped.append(str(error).removeprefix("Cannot read the image "))
            except InputError as error:
                examples.skipped.append(f"{path}: {error}.")
    return examples


def _entries(folder: Path) -> list[Path]:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}. {LAYOUT}") from None
    return [entry for entry in entries if not entry.name.startswith(".") and entry.name.lower() not in SYSTEM_NAMES]


def _class_folders(folders: list[Path]) -> dict[str, Path]:
    if len(folders) > MAX_CLASSES:
        raise InputError(f"There are {len(folders):,} folders, over the limit of {MAX_CLASSES} classes.")
    named: dict[str, Path] = {}
    for folder in folders:
        try:
            name = class_name(folder.name)
        except ValueError as error:
            raise InputError(f"Rename the folder {folder}: {error}.") from None
        if twin := next((path for other, path in named.items() if other.casefold() == name.casefold()), None):
            raise InputError(f"{twin} and {folder} name the same class. Merge them, or rename one.")
        named[UNKNOWN if name.casefold() == UNKNOWN else name] = folder
    return named


def _features_in(path: Path) -> Features:
    if not path.is_file() or path.suffix.lower() not in IMAGE_SUFFIXES:
        raise InputError("it is not a PNG, JPEG, TIFF, BMP, PNM or WebP file")
    image = read_image(path)
    things = describe(image)
    if len(things) > 1:
        raise InputError(f"it shows {len(things):,} parts, not one")
    if not things and rough_outlines(image)[1]:
        raise InputError("its border cuts the part, or something that touches the part")
    if not things:
        raise InputError("no part stands out from the ground")
    return things[0].features
