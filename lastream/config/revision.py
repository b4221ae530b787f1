"""A change to a job file and the files that it names, which takes effect whole or not at all.

The change takes effect when the new job file is renamed into place. No file that the old job needs is changed before
that: a new calibration or picture gets a free name. A look (an appearance model) keeps its name, so it is replaced
afterwards. Until then the new job finds it in the history by its id.
"""

import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lastream.config import config_of
from lastream.config.document import FIRST_LINE, LAST_LINE, Document
from lastream.config.editing import with_key
from lastream.config.loading import files_of, is_look, named_files, station_keys, with_calibration_loaded
from lastream.config.sections import Config
from lastream.config.version import SUFFIX as VERSION_SUFFIX
from lastream.config.version import KeyPath, Version, is_version_file
from lastream.inspection.appearance.file import SUFFIX, AppearanceFile
from lastream.system.files import check_writable, write_user_file
from lastream.values.errors import InputError, OutputError
from lastream.values.settings import path_in_job

CALIBRATION_KEY = ("calibration", "file")
CAMERA_SUFFIX = ".camera.yaml"


def model_path(job_file: Path, product: str = "") -> Path:
    """Return the path for the appearance model of this job, or of one of its products."""
    word = "".join(letter for letter in product if letter.isalnum() or letter in "._-")
    return job_file.with_name(f"{job_file.stem}.{word}{SUFFIX}" if word else job_file.stem + SUFFIX)


def look_key(product: str = "") -> KeyPath:
    """Return the path of the key that names the appearance model of the recipe, or of one product."""
    if product:
        return ("part", "products", product, "appearance", "model")
    return ("part", "appearance", "model")


def require_job_file(path: Path) -> None:
    """Raise InputError if this is a stored version's file, which cannot be edited."""
    if is_version_file(path):
        raise InputError(
            f"A {VERSION_SUFFIX} file is one version of a job, and is never changed. "
            f"Make a job file of it with `lastream history JOB.yaml --restore {path}`."
        )


class Revision:
    """A new text and files for a job. Nothing is written until `write`. Raises ConfigError if it would not load."""

    def __init__(self, path: Path, text: str, new_files: Mapping[KeyPath, bytes], base: Config | None = None) -> None:
        """`new_files` has the content for each key whose file is new or has changed."""
        require_job_file(path)
        self.path = path
        self._files: dict[Path, bytes] = {}  # the content of each file that has to be made
        self._looks: dict[Path, AppearanceFile] = {}
        self._text = text
        document = Document(path, text)
        names = named_files(document)
        with tempfile.TemporaryDirectory() as staging:
            for number, (key_path, content) in enumerate(new_files.items()):
                name = self._add_file(key_path, names[key_path], content)
                _stage(document, key_path, Path(staging, str(number), Path(name).name), content)
            config = with_calibration_loaded(config_of(document, base))
            files = files_of(document)
        for key_path in filter(is_look, names):
            self._add_look(key_path, document, config)
        self.version = Version(config, path.stem, _with_end_marks(self._text), files, station_keys(base))

    def write(self) -> None:
        """Write the job and its files. The history must already have stored the version. Raises OutputError."""
        for path in self._looks:
            check_writable(path, overwrite=True, noun="model")
        for path, content in self._files.items():
            write_user_file(path, content, overwrite=False, noun="job's file")
        text = self.version.text.replace("\n", _line_end_of(self.path))
        write_user_file(self.path, text, overwrite=True, noun="job")
        try:
            for path, look in self._looks.items():
                write_user_file(path, look.text(), overwrite=True, noun="model")
        except OutputError as error:
            raise OutputError(f"{error} The job was saved, and takes that model from its history.") from None

    def _add_file(self, key_path: KeyPath, name: str, content: bytes) -> str:
        """Plan a file for this content, without replacing any other. Return the name that the job will use."""
        if is_look(key_path) or _has_content(path_in_job(self.path.parent, name), content):
            return name
        wanted = self.path.with_name(self.path.stem + CAMERA_SUFFIX if key_path == CALIBRATION_KEY else Path(name).name)
        path = wanted
        number = 1
        while not self._can_hold(path, content):
            number += 1
            path = wanted.with_stem(f"{wanted.stem}-{number}")
        if not os.path.lexists(path):
            self._files[path] = content
        self._text = with_key(self._text, key_path, path.name)
        return path.name

    def _can_hold(self, path: Path, content: bytes) -> bool:
        """Whether this path is free, or has this very content already."""
        if path in self._files:
            return self._files[path] == content
        return not os.path.lexists(path) or _has_content(path, content)

    def _add_look(self, key_path: KeyPath, document: Document, config: Config) -> None:
        """Plan the job's own copy of an appearance model, so that teaching another job cannot change this one."""
        assert config.part
        product = key_path[2] if key_path[1] == "products" else ""
        products = products_using_look(key_path, document)
        if not products:
            return
        look = config.part.by_product[products[0]].appearance.model
        path = model_path(self.path, product)
        if path in self._looks:  # two products' names differ only in characters that a file name cannot hold
            path = model_path(self.path, f"{product}-{len(self._looks) + 1}")
        self._looks[path] = look
        self._text = with_key(self._text, key_path, path.name)
        self._text = with_key(self._text, (*key_path[:-1], "model_id"), look.id)


def products_using_look(key_path: KeyPath, document: Document) -> list[str]:
    """Return the products that use the appearance model which this key names.

    A model beside `products` serves those with none of their own. A recipe without products counts as one, named "".
    """
    if key_path[1] == "products":
        return [key_path[2]]
    products = document.sections["part"].get("products") or {"": {}}
    return [name for name, keys in products.items() if "appearance" not in keys]


def _stage(document: Document, key_path: KeyPath, path: Path, content: bytes) -> None:
    """Write the content to a temporary file, and point the document's key at it."""
    try:
        path.parent.mkdir()
        path.write_bytes(content)
    except OSError as error:
        raise OutputError(f"Cannot write the temporary file {path}: {error.strerror}.") from None
    keys: Any = document.sections
    for parent in key_path[:-1]:
        keys = keys[parent]
    keys[key_path[-1]] = str(path)
    if is_look(key_path):
        keys.pop("model_id", None)  # it is the id of the model that is being replaced


def _has_content(path: Path, content: bytes) -> bool:
    with suppress(OSError):
        return path.read_bytes() == content
    return False


def _line_end_of(path: Path) -> str:
    """Return the line end that the file has, so that one which was saved on Windows keeps its kind."""
    with suppress(OSError):
        return "\r\n" if b"\r\n" in path.read_bytes() else "\n"
    return "\n"


def _with_end_marks(text: str) -> str:
    """Return the text between the first and last marker lines, by which a truncated copy is recognised."""
    lines = [line for line in text.splitlines() if line.strip() not in (FIRST_LINE, LAST_LINE)]
    body = "\n".join(lines).strip("\n")
    return f"{FIRST_LINE}\n{body}\n\n{LAST_LINE}\n"
