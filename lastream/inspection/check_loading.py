"""Loads the checks that `--check` names. Only the command line can do this: no job or run folder can name code."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Iterable, Sequence
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from lastream.inspection.check_source import hash_of_files, source_files
from lastream.inspection.own_check import FunctionCheck
from lastream.values.errors import InputError

USAGE = "Write path/to/file.py:function or module:function."


class NamedChecks(NamedTuple):
    """What another process needs to load the very checks that this one did."""

    names: tuple[str, ...] = ()
    folder: Path = Path()
    hashes: tuple[str, ...] = ()

    @classmethod
    def of(cls, names: Sequence[str]) -> "NamedChecks":
        """Load the checks, and record their source hashes. Raises InputError."""
        return cls(tuple(names), Path.cwd(), tuple(check.source_hash for check in load_checks(names)))

    def load(self) -> list[FunctionCheck]:
        """Load the checks again. Raises InputError if one's source has changed."""
        checks = load_checks(self.names, self.folder)
        for check, expected in zip(checks, self.hashes, strict=False):
            if check.source_hash != expected:
                raise InputError(f"The check {check.name} was edited after the start, or is another on this computer.")
        return checks


def load_checks(names: Iterable[str], folder: Path | None = None) -> list[FunctionCheck]:
    """Load each named check once. Raises InputError.

    Paths and modules are looked for in `folder`, which by default is the working folder.
    """
    checks: list[FunctionCheck] = []
    for name in names:
        try:
            check = _load(name, folder or Path.cwd())
        except InputError as error:
            raise InputError(f"Cannot load the check {name}. {error}") from None
        if not any(check.function is other.function for other in checks):
            checks.append(check)
    return checks


def _load(name: str, folder: Path) -> FunctionCheck:
    location, _, attribute = name.rpartition(":")  # the last colon, as a Windows drive has one too
    is_file = location.lower().endswith(".py")
    if not (attribute.isidentifier() and (is_file or all(map(str.isidentifier, location.split("."))))):
        raise InputError(USAGE)
    module = _import(location, folder, is_file)
    function = getattr(module, attribute, None)
    if not hasattr(module, attribute):
        raise InputError(
            f"{getattr(module, '__file__', None) or location} has no {attribute}.{_functions_text(module)}"
        )
    if not callable(function) or inspect.isclass(function):
        raise InputError(f"{attribute} is no function: its type is {type(function).__name__}.")
    try:
        inspect.signature(function).bind("view")
    except TypeError:
        raise InputError(f"It must take one argument, as in def {attribute}(view).") from None
    except ValueError:  # a compiled function may not tell its signature
        pass
    check = FunctionCheck(function, attribute)
    # Hash the file that was named: it may hold the limits of a function that was made in another file.
    if file := getattr(module, "__file__", None):
        check.source_hash = hash_of_files(source_files(Path(file)))
    return check


def _import(location: str, folder: Path, is_file: bool) -> ModuleType:
    path = (folder / Path(location).expanduser()).resolve() if is_file else None
    home = path.parent if path else folder
    if str(home) not in sys.path:
        sys.path.append(str(home))  # last, so that no file there can take the place of a library
    importlib.invalidate_caches()
    # Cached bytecode would miss an edit in the same second, and then the hash would not be of the code that runs.
    wrote_no_bytecode = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        return _import_file(path) if path else importlib.import_module(location)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(_failure_text(error, home)) from None
    finally:
        sys.dont_write_bytecode = wrote_no_bytecode


def _import_file(path: Path) -> ModuleType:
    """Import a file once, however many of its functions are named.

    The module gets a unique name, as the file may be called `select.py`, like a library.
    """
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    files = source_files(path)
    name = f"lastream_check_{abs(hash((path, hash_of_files(files))))}"
    if name not in sys.modules:
        spec = spec_from_file_location(name, path)
        if not (spec and spec.loader):
            raise InputError("Its file's name must end in .py, in lower case.")
        module = sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
            _require_own_imports(path, files[1:])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _require_own_imports(path: Path, imported: list[Path]) -> None:
    """Raise InputError if a module that the file imports from its own folder was shadowed by another of that name."""
    for neighbour in imported:
        loaded = getattr(sys.modules.get(neighbour.stem), "__file__", None)
        if neighbour.parent == path.parent and loaded and Path(loaded).resolve() != neighbour:
            raise InputError(
                f"It imports {neighbour.stem}, which gives {loaded} and not {neighbour}. Rename that file."
            )


def _failure_text(error: BaseException, home: Path) -> str:
    """Describe a failed import, with the last line of the user's own code that ran."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {error.msg}."
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).parent == home]
    where = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
    if isinstance(error, SystemExit):
        return f'Importing it exits{where}. Put a script\'s own work under if __name__ == "__main__".'
    return f"Importing it fails{where}: {type(error).__name__}: {error}"


def _functions_text(module: ModuleType) -> str:
    """Return a sentence that lists the module's public functions, or nothing if it has none."""
    functions = inspect.getmembers(module, inspect.isfunction)
    names = [name for name, function in functions if function.__module__ == module.__name__ and name[0] != "_"]
    return f" Its functions are {', '.join(names)}." if names else ""
