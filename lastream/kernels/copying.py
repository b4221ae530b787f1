"""Pickling and deep copies for objects that hold the kernels' memory.

NumPy copies each array on its own. A view then no longer shows what a kernel writes to the array behind it, a read-only
array becomes writeable, and scratch space loses its alignment. Here arrays that overlap are stored as one block of
memory, and come back as the same views of it.
"""

import ctypes
import io
import pickle
from types import FunctionType
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lastream.kernels.simd import LINE_BYTES, scratch


class Copyable:
    """Inherit this in a class that users pickle or copy. It covers all that the object holds, however deep.

    The objects inside need nothing of their own. They only must not keep a lambda, a local function or an address.
    """

    def __getstate__(self) -> "_State":
        file = io.BytesIO()
        packer = _Packer(file, self)
        packer.dump(vars(self))
        return _State(file.getvalue(), packer.functions, *_blocks_and_views(packer.arrays))

    def __setstate__(self, state: "_State") -> None:
        blocks = [block.in_new_memory() for block in state.blocks]
        arrays = [view.of(blocks) for view in state.views]
        outside = {"owner": [self], "function": state.functions, "array": arrays}
        vars(self).update(_Unpacker(io.BytesIO(state.pickled), outside).load())

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


class _Block(NamedTuple):
    content: bytes
    offset_in_line: int  # of the processor's cache

    def in_new_memory(self) -> np.ndarray:
        memory = scratch((self.offset_in_line + len(self.content),), np.uint8)[self.offset_in_line :]
        memory[:] = np.frombuffer(self.content, np.uint8)
        return memory


class _View(NamedTuple):
    block: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    is_writeable: bool
    is_record: bool  # one element of a structured array, which NumPy also gives as a view

    def of(self, blocks: list[np.ndarray]) -> np.ndarray | np.void:
        array: np.ndarray = np.ndarray(self.shape, self.dtype, blocks[self.block].data, self.offset, self.strides)
        array.flags.writeable = self.is_writeable
        return array[()] if self.is_record else array


class _State(NamedTuple):
    pickled: bytes  # the object's attributes, with numbers in place of what follows
    functions: list[object]  # and classes. The caller copies these in its own way: deepcopy can keep a user's lambda.
    blocks: list[_Block]
    views: list[_View]


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, owner: Copyable) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.functions: list[object] = []
        self.arrays: list[np.ndarray | np.void] = []
        self._references = {id(owner): ("owner", 0)}

    def persistent_id(self, value: Any) -> tuple[str, int] | None:  # noqa: ANN401
        if id(value) not in self._references:
            if type(value) in (np.ndarray, np.void) and not value.dtype.hasobject:
                self._references[id(value)] = ("array", len(self.arrays))
                self.arrays.append(value)
            elif isinstance(value, FunctionType | type):
                self._references[id(value)] = ("function", len(self.functions))
                self.functions.append(value)
        return self._references.get(id(value))

    def reducer_override(self, value: object) -> Any:  # noqa: ANN401
        """A Copyable inside another is not packed apart, as it may share arrays with the rest."""
        if isinstance(value, Copyable):
            return _blank, (type(value),), vars(value), None, None, _fill
        return NotImplemented


class _Unpacker(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, outside: dict[str, Any]) -> None:
        super().__init__(file)
        self._outside = outside

    def persistent_load(self, reference: tuple[str, int]) -> object:
        kind, number = reference
        return self._outside[kind][number]


def _blank(kind: type) -> object:
    return object.__new__(kind)


def _fill(blank: object, attributes: dict[str, object]) -> None:
    vars(blank).update(attributes)


def _blocks_and_views(values: list[np.ndarray | np.void]) -> tuple[list[_Block], list[_View]]:
    """Only the memory that the arrays span is taken, so one frame of a long stack does not bring the stack along."""
    arrays = [np.asarray(value) for value in values]
    spans = [byte_bounds(array) if array.size else (array.ctypes.data,) * 2 for array in arrays]
    starts: list[int] = []
    ends: list[int] = []
    views = {}
    for number in sorted(range(len(arrays)), key=spans.__getitem__):
        start, end = spans[number]
        if not ends or start >= ends[-1]:
            starts.append(start)
            ends.append(end)
        ends[-1] = max(ends[-1], end)
        array = arrays[number]
        offset, is_record = array.ctypes.data - starts[-1], isinstance(values[number], np.void)
        views[number] = _View(
            len(starts) - 1, offset, array.shape, array.strides, array.dtype, array.flags.writeable, is_record
        )
    blocks = [
        _Block(bytes((ctypes.c_char * (end - start)).from_address(start)), start % LINE_BYTES)
        for start, end in zip(starts, ends, strict=True)
    ]
    return blocks, [views[number] for number in range(len(arrays))]
