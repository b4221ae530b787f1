"""The name under which a kernel's machine code is cached: a digest of everything that goes into that code.

Numba compiles into a kernel the steps that it calls and the values of the globals that they read, but it notices a
change only in the kernel's own file. So the key follows each global name in the kernel's code to its value, and does
the same for each step that it calls. A constant counts by its value, wherever and however it was defined.

As in Numba itself, a global must not be changed once a kernel has used it. Numba's `intrinsic` and `overload` hide
code from this search, so use them only in this package, whose whole source is part of every key.
"""

import enum
import hashlib
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite.binding
import numba
import numpy as np

from lastream.kernels.arguments import ArgumentType

_LIBRARIES = {"numba", "numpy", *sys.stdlib_module_names}  # the key holds their versions, not their code
_HARMLESS_SETTINGS = ("CACHE", "THREAD")  # Numba's settings with these in their names do not change the code


def cache_key(function: Callable[..., Any], options: dict[str, Any], types: ArgumentType) -> str:
    """Return the key of a function that is compiled with these Numba options for these argument types."""
    file = function.__code__.co_filename  # Numba keeps a cache for each path, and drops it when the file changes
    digests = {}  # of the function, and of every function that it calls directly or indirectly
    pending = [function]
    while pending:
        current = pending.pop()
        if current not in digests:
            digests[current], called = _function_digest(current)
            pending += called
    parts = [installation_key(), function.__qualname__, file, _file_digest(file), repr(options), _describe_type(types)]
    return _digest(*parts, *digests.values())


@cache
def installation_key() -> str:
    """Return a digest of what all kernels depend on: this package, the compiler, its settings and the processor."""
    versions = [sys.version, numba.__version__, llvmlite.__version__, np.__version__]
    settings = [
        f"{name}={value!r}"
        for name, value in sorted(vars(numba.config).items())
        if name.isupper() and isinstance(value, int | str | None)
        if not any(word in name for word in _HARMLESS_SETTINGS)
    ]
    folder = Path(__file__).parent
    sources = [_file_digest(str(path)) for path in sorted(folder.glob("*.py"))]
    return _digest(*versions, *settings, _processor(), str(folder), *sources)


def _processor() -> str:
    """Describe the processor, as different machines may share a cache through a home folder or a container image."""
    if numba.config.CPU_NAME is not None and numba.config.CPU_FEATURES is not None:
        return ""  # Numba compiles for the processor that its settings name, not for this one
    name = llvmlite.binding.get_host_cpu_name()
    try:
        return f"{name} {llvmlite.binding.get_host_cpu_features().flatten()}"
    except RuntimeError:  # LLVM cannot list the features on every system
        return name


@cache
def _function_digest(function: FunctionType) -> tuple[str, list[FunctionType]]:
    """Return a digest of a function's code and of the values that it reads, and the functions that it refers to."""
    called: list[FunctionType] = []
    codes = list(_with_inner_code(function.__code__))
    # These include attribute names. If a global happens to have the same name, the key is only stricter than needed.
    names = dict.fromkeys(name for code in codes for name in code.co_names)

    def describe(value: object, modules: tuple[ModuleType, ...] = ()) -> str:
        if isinstance(value, tuple):
            return f"{_describe_class(type(value))}({','.join(map(describe, value))})"
        if isinstance(value, ModuleType) and not _is_library(value.__name__) and value not in modules:
            return describe_names(vars(value), (*modules, value))
        inner = getattr(value, "__wrapped__", value)
        if isinstance(inner, FunctionType) and not _is_library(inner.__module__):
            called.append(inner)
            return f"{inner.__module__}.{inner.__qualname__} {getattr(value, 'is_inline', None)}"
        return _describe_constant(value)

    def describe_names(scope: dict[str, object], modules: tuple[ModuleType, ...] = ()) -> str:
        return ",".join(f"{name}={describe(scope[name], modules)}" for name in names if name in scope)

    closure = tuple(cell.cell_contents for cell in function.__closure__ or ())
    parts = [describe_names(function.__globals__), describe(closure), describe(function.__defaults__)]
    for code in codes:
        parts += [code.co_code.hex(), repr((code.co_argcount, code.co_names, code.co_varnames))]
        parts.append(describe(code.co_consts))
    return _digest(*parts), called


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object, and those of the functions and comprehensions nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


def _describe_constant(value: object) -> str:
    """Describe a value by a text that is the same in every process. One that Numba cannot compile in is only named."""
    if isinstance(value, np.ndarray | np.generic):
        return f"{_describe_dtype(value.dtype)} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, np.dtype):
        return _describe_dtype(value)
    if isinstance(value, int | float | complex | str | bytes | slice | range | enum.Enum | numba.types.Type):
        return repr(value)
    if isinstance(value, frozenset):
        return repr(sorted(map(_describe_constant, value)))
    if isinstance(value, type):
        return _describe_class(value)
    return f"{_describe_class(type(value))} {getattr(value, '__module__', '')} {getattr(value, '__name__', '')}"


def _describe_class(kind: type) -> str:
    members = list(kind) if issubclass(kind, enum.Enum) else None
    fields = getattr(kind, "_fields", None), getattr(kind, "_field_defaults", None)
    return f"{kind.__module__}.{kind.__qualname__} {members} {fields}"


def _describe_type(argument: ArgumentType) -> str:
    details = argument.details if isinstance(argument.details, tuple) else (argument.details,)
    parts = [_describe_class(argument.kind), *map(_describe_constant, details), *map(_describe_type, argument.items)]
    return f"({','.join(parts)})"


@cache
def _describe_dtype(dtype: np.dtype) -> str:
    return f"{dtype.descr} {dtype.itemsize}"


def _is_library(module: str) -> bool:
    """Whether `installation_key` covers a module, so that its code need not be searched."""
    return module.partition(".")[0] in _LIBRARIES or module.startswith(f"{__package__}.")


@cache
def _file_digest(path: str) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:  # a function that was typed in has no file, and Numba does not cache it
        return ""


def _digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]
