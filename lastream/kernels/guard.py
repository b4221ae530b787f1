"""A compiled check that a call's arguments have the same types as those of an earlier call.

Numba takes longer to work out the types of named tuples and records than many kernels take to run. This check reads
the headers of the Python objects instead, as the C macros of CPython and NumPy do. It is only a speed-up: where the
headers are not laid out as expected there is no such check, and the types are worked out in Python.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from lastream.kernels import compiling

Pattern = np.ndarray  # a _PATTERN_ROW for the tuple of arguments and for each object in it, a tuple before its items
Check = Callable[[int, Pattern], bool]  # takes the `id` of a tuple of arguments

# Byte offsets in PyObject, PyTupleObject and PyArrayObject.
_WORD_BYTES = 8
_HEADER = object.__basicsize__
_CLASS = _HEADER - _WORD_BYTES
_LENGTH = _HEADER
_ITEMS = tuple.__basicsize__
_NDIM = _HEADER + _WORD_BYTES
_DTYPE = _HEADER + 5 * _WORD_BYTES
_FLAGS = _HEADER + 6 * _WORD_BYTES
_PLAIN_AND_WRITEABLE = 0x001 | 0x100 | 0x400  # NumPy's C_CONTIGUOUS, ALIGNED and WRITEABLE

_MAX_DEPTH = 4  # of tuples within tuples
_PATTERN_ROW = np.dtype(
    [
        ("path", np.int16, _MAX_DEPTH),  # the index in each tuple on the way to the object
        ("depth", np.int16),
        ("length", np.int16),  # of a tuple, or else -1
        ("dimensions", np.int16),
        ("flag_bits", np.int16),
        ("dtype_address", np.int64),  # of an array, or else 0
        ("class_address", np.int64),
    ]
)


class _OwningPattern(np.ndarray):
    """A pattern that keeps its classes and dtypes alive, so that no other object can reuse their addresses."""

    referents: list[object]


def pattern_of(arguments: tuple[object, ...]) -> Pattern | None:
    """Return the pattern that later calls must match, or None if the check cannot tell these types from others."""
    rows = []
    referents: list[object] = []
    for path, argument in _walk(arguments, ()):
        if len(path) > _MAX_DEPTH or isinstance(argument, np.void):
            return None
        referents.append(type(argument))
        length = len(argument) if isinstance(argument, tuple) else -1
        array_fields = (0, 0, 0)
        if isinstance(argument, np.ndarray):
            referents.append(argument.dtype)
            array_fields = (argument.ndim, argument.flags.num & _PLAIN_AND_WRITEABLE, id(argument.dtype))
        padded_path = path + (0,) * (_MAX_DEPTH - len(path))
        rows.append((padded_path, len(path), length, *array_fields, id(type(argument))))
    pattern = np.array(rows, _PATTERN_ROW).view(_OwningPattern)
    pattern.referents = referents
    return pattern


@cache
def compiled_check() -> Check | None:
    """Return the check, or None if this Python or NumPy lays out its objects differently."""
    if not _headers_are_as_expected():
        return None
    example = (0,)
    # It is compiled without `nogil`, so no other thread can change the objects while it reads them.
    check, _ = compiling.first_call(_matches_pattern, {}, (id(example), pattern_of(example)))
    return check


def _walk(argument: object, path: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], object]]:
    """Yield an object and everything nested in its tuples, each with the indices that lead to it."""
    yield path, argument
    if isinstance(argument, tuple):
        for index, item in enumerate(argument):
            yield from _walk(item, (*path, index))


def _headers_are_as_expected() -> bool:
    if sys.implementation.name != "cpython" or ctypes.sizeof(ctypes.c_void_p) != _WORD_BYTES:
        return False
    array = np.zeros((1, 1, 1))
    pair = (None, array)
    fields = [
        (pair, _CLASS, ctypes.c_int64, id(tuple)),
        (pair, _LENGTH, ctypes.c_int64, 2),
        (pair, _ITEMS + _WORD_BYTES, ctypes.c_int64, id(array)),
        (array, _NDIM, ctypes.c_int32, 3),
        (array, _DTYPE, ctypes.c_int64, id(array.dtype)),
        (array, _FLAGS, ctypes.c_int32, array.flags.num),
    ]
    return all(kind.from_address(id(owner) + offset).value == value for owner, offset, kind, value in fields)


@intrinsic
def _read(_: object, address: Any, dtype: Any) -> Any:  # noqa: ANN401
    """Read a number of this dtype from a memory address."""
    kind = dtype.instance_type

    def write(context: Any, builder: Any, _: object, values: Any) -> object:  # noqa: ANN401
        return builder.load(builder.inttoptr(values[0], context.get_value_type(kind).as_pointer()))

    return kind(types.int64, dtype), write


def _matches_pattern(arguments_address: int, pattern: Pattern) -> bool:
    for expected in pattern:
        address = arguments_address
        for level in range(expected.depth):  # earlier rows have checked the tuples on the way
            address = _read(address + _ITEMS + _WORD_BYTES * expected.path[level], np.int64)
        if _read(address + _CLASS, np.int64) != expected.class_address:
            return False
        if expected.length >= 0 and _read(address + _LENGTH, np.int64) != expected.length:
            return False
        if expected.dtype_address and (
            _read(address + _DTYPE, np.int64) != expected.dtype_address
            or _read(address + _NDIM, np.int32) != expected.dimensions
            or _read(address + _FLAGS, np.int32) & _PLAIN_AND_WRITEABLE != expected.flag_bits
        ):
            return False
    return True
