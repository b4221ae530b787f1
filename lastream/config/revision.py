"""A change to a job file and the files that it names, which takes effect whole or not at all.

The change takes effect with the rename of the job file. No file that the old job needs is changed before that: a
calibration or a picture goes to a free name. A look (an appearance model) is replaced afterwards, and until then the
new job finds it in the history by its id.
"""

import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from lastream.config import config_of
from lastream.config.document import FIRST_LINE, LAST_LINE, Document
from lastream.config.editing import with_key
from lastream.config.loading import files_of, is_look, named_files, resolved, station_keys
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
    """Where the appearance model of this job, or of one of its products, goes."""
    word = "".join(letter for letter in product if letter.isalnum() or letter in "._-")
    return job_file.with_name(f"{job_file.stem}.{word}{SUFFIX}" if word else job_file.stem + SUFFIX)


def look_key(product: str = "") -> KeyPath:
    return ("part", *(("products", product) if product else ()), "appearance", "model")


def require_job_file(path: Path) -> None:
    if is_version_file(path):
        raise InputError(
            f"A {VERSION_SUFFIX} file is one version of a job, and is never changed. "
            f"Make a job file of it with `lastream history JOB.yaml --restore {path}`."
        )


class Revision:
    """Nothing is written beside the job until `write`. Raises ConfigError if the new job would not load."""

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
            config = resolved(config_of(document, base))
            files = files_of(document)
        for key_path in filter(is_look, names):
            self._add_look(key_path, document, config)
        self.version = Version(config, path.stem, _with_end_marks(self._text), files, station_keys(base))

    def write(self) -> None:
        """The history must already have stored the version. Raises OutputError."""
        for path in self._looks:
            check_writable(path, True, "model")
        for path, content in self._files.items():
            write_user_file(path, content, False, "job's file")
        write_user_file(self.path, self.version.text.replace("\n", _line_end_of(self.path)), True, "job")
        try:
            for path, look in self._looks.items():
                write_user_file(path, look.text(), True, "model")
        except OutputError as error:
            raise OutputError(f"{error} The job was saved, and takes that model from its history.") from None

    def _add_file(self, key_path: KeyPath, name: str, content: bytes) -> str:
        """Gives the name under which the job will find that content."""
        if is_look(key_path) or _holds(path_in_job(self.path.parent, name), content):
            return name
        wanted = self.path.with_name(self.path.stem + CAMERA_SUFFIX if key_path == CALIBRATION_KEY else Path(name).name)
        candidates = (wanted.with_stem(f"{wanted.stem}-{number}") if number > 1 else wanted for number in count(1))
        path = next(path for path in candidates if self._can_hold(path, content))
        if not os.path.lexists(path):
            self._files[path] = content
        self._text = with_key(self._text, key_path, path.name)
        return path.name

    def _can_hold(self, path: Path, content: bytes) -> bool:
        if path in self._files:
            return self._files[path] == content
        return not os.path.lexists(path) or _holds(path, content)

    def _add_look(self, key_path: KeyPath, document: Document, config: Config) -> None:
        """The job gets a copy of its own, so that teaching another job again cannot change this one."""
        assert config.part
        product = key_path[2] if key_path[1] == "products" else ""
        users = users_of_look(key_path, document)
        if not users:
            return
        look = config.part.by_product[users[0]].appearance.model
        path = model_path(self.path, product)
        if path in self._looks:  # two products' names differ only in what a file's name cannot hold
            path = model_path(self.path, f"{product}-{len(self._looks) + 1}")
        self._looks[path] = look
        self._text = with_key(self._text, key_path, path.name)
        self._text = with_key(self._text, (*key_path[:-1], "model_id"), look.id)


def users_of_look(key_path: KeyPath, document: Document) -> list[str]:
    """The products that have the look which this key names. One beside `products` serves those with none of their own.

    A recipe without products has one, whose name is empty.
    """
    if key_path[1] == "products":
        return [key_path[2]]
    products = document.sections["part"].get("products") or {"": {}}
    return [name for name, keys in products.items() if "appearance" not in keys]


def _stage(document: Document, key_path: KeyPath, path: Path, content: bytes) -> None:
    """Make the document's key name a temporary file with this content."""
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
        keys.pop("model_id", None)  # that of the look which it replaces


def _holds(path: Path, content: bytes) -> bool:
    with suppress(OSError):
        return path.read_bytes() == content
    return False


def _line_end_of(path: Path) -> str:
    """A file that was saved on Windows stays so."""
    with suppress(OSError):
        return "\r\n" if b"\r\n" in path.read_bytes() else "\n"
    return "\n"


def _with_end_marks(text: str) -> str:
    """The text between a marking first and last line, by which a copy that was cut short is recognised."""
    lines = [line for line in text.splitlines() if line.strip() not in (FIRST_LINE, LAST_LINE)]
    body = "\n".join(lines).strip("\n")
    return f"{FIRST_LINE}\n{body}\n\n{LAST_LINE}\n"
