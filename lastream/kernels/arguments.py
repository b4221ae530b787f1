"""The types of a kernel's arguments, and plain copies of arrays that compiled code would misread.

Numba's own check is not enough: it overlooks the byte order of an array that is read-only or inside a tuple.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

_INT64 = range(-(2**63), 2**63)
_SCALARS = (int, float, complex, np.number, np.bool_, type(None))


class ArgumentType(NamedTuple):
    """Everything about an argument that decides which machine code a kernel needs for it."""

    kind: type
    details: Hashable = None  # an array's dtype, dimensions and writeability; a record's dtype; a named tuple's fields
    items: tuple["ArgumentType", ...] = ()  # the types of a tuple's items


def type_of(argument: object) -> ArgumentType:
    """Return an argument's type, or raise if no kernel can take it. Arrays are assumed to pass `is_plain`."""
    if isinstance(argument, np.ndarray):
        return ArgumentType(type(argument), (argument.dtype, argument.ndim, argument.flags.writeable))
    if isinstance(argument, tuple):
        return ArgumentType(type(argument), getattr(argument, "_fields", None), tuple(map(type_of, argument)))
    if isinstance(argument, np.void):
        return ArgumentType(np.void, argument.dtype)
    if isinstance(argument, int) and int(argument) not in _INT64:
        raise OverflowError(f"a kernel takes whole numbers of 64 bits, not {argument}")
    if isinstance(argument, _SCALARS):
        return ArgumentType(type(argument))
    raise TypeError(f"a kernel takes numbers, arrays and tuples of them, not {type(argument).__name__}")


def is_plain(array: np.ndarray) -> bool:
    """Whether an array is C-contiguous, aligned, and in the processor's own byte order."""
    return array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative


def call_with_plain_arrays(run: Callable[[tuple[Any, ...]], object], arguments: tuple[object, ...]) -> object:
    """Call `run` with a copy in place of each array that is not plain, and write any changes back to the originals."""
    copies: list[tuple[np.ndarray, np.ndarray, bytes]] = []  # each original, its copy, and the copy's first content

    def made_plain(argument: object) -> Any:  # noqa: ANN401
        if isinstance(argument, tuple):
            return tuple.__new__(type(argument), map(made_plain, argument))
        if not isinstance(argument, np.ndarray) or is_plain(argument):
            return argument
        copy = argument.astype(argument.dtype.newbyteorder("="), order="C")
        copy.flags.writeable = argument.flags.writeable
        copies.append((argument, copy, copy.tobytes()))
        return copy

    result = run(made_plain(arguments))
    for original, copy, before in copies:
        if copy.tobytes() != before:
            original[...] = copy
    return result
