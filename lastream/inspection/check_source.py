"""The source files of a user's check, and their hash, by which a changed check is noticed."""

import ast
import hashlib
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

HASH_DIGITS = 16
LIBRARY_FOLDERS = ("site-packages", "dist-packages")


def source_hash(function: Callable[..., Any]) -> str:
    """Hash the function's whole file, as its limits may be constants there, and the local files that it imports.

    A notebook's function has no file, so its own text is used. The hash is empty if there is no source at all.
    """
    definition = _definition(function)
    try:
        path = Path(inspect.getfile(definition))
        if path.is_file():
            return hash_of_files(source_files(path))
        return _digest([inspect.getsource(definition).encode()])
    except (OSError, TypeError):
        return ""


def hash_of_files(paths: list[Path]) -> str:
    """Hash the files' contents, whatever their location and line endings. Raises OSError."""
    return _digest([path.read_bytes().replace(b"\r\n", b"\n") for path in paths])


def source_files(path: Path) -> list[Path]:
    """Return a Python file, and all that it imports from its own folder or package, however indirectly.

    Nothing is run.
    """
    files = [path.resolve()]
    for file in files:
        for imported in _imported_files(file):
            if imported not in files and imported.is_file():
                files.append(imported)
    return files


def _definition(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function or class in which a callable was written."""
    while isinstance(function, partial):
        function = function.func
    function = inspect.unwrap(function)
    return function if inspect.isroutine(function) or inspect.isclass(function) else type(function)


def _imported_files(file: Path) -> Iterator[Path]:
    """Yield the paths that each of a file's imports would have if it were local. Imports within functions count too."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # it is compiled, or its import will say what is wrong
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _module_files(file, 0, alias.name)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield from _module_files(file, node.level, f"{node.module or ''}.{alias.name}")


def _module_files(file: Path, level: int, module: str) -> Iterator[Path]:
    """Yield the paths that one imported module might have. `level` is the number of dots in a relative import."""
    names = module.strip(".").split(".")
    if level:
        folders = list(file.parents[level - 1 : level])
    else:
        above_package = next((each for each in file.parents if not (each / "__init__.py").exists()), file.parent)
        is_library = names[0] == "lastream" or (above_package.name in LIBRARY_FOLDERS and names[0] not in file.parts)
        folders = [] if is_library else [file.parent, above_package]
    for folder in folders:
        for depth in range(1, len(names) + 1):
            stem = folder.joinpath(*names[:depth])
            yield from (stem.with_suffix(".py"), stem / "__init__.py")


def _digest(texts: list[bytes]) -> str:
    return hashlib.sha256(b"\0".join(texts)).hexdigest()[:HASH_DIGITS]
