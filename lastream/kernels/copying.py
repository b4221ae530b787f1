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
    """A base for classes that users pickle or copy. It covers everything that the object holds, however deeply nested.

    The objects inside need not inherit it, but they must not hold a lambda, a local function or a memory address.
    """

    def __getstate__(self) -> "_State":
        file = io.BytesIO()
        packer = _Packer(file, self)
        packer.dump(vars(self))
        return _State(file.getvalue(), packer.functions, *_blocks_and_views(packer.arrays))

    def __setstate__(self, state: "_State") -> None:
        blocks = [block.to_new_memory() for block in state.blocks]
        arrays = [view.restore(blocks) for view in state.views]
        referenced = {"owner": [self], "function": state.functions, "array": arrays}
        vars(self).update(_Unpacker(io.BytesIO(state.pickled), referenced).load())

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate


class _Block(NamedTuple):
    """A stretch of memory that one or more arrays look at."""

    content: bytes
    offset_in_line: int  # how far into a processor cache line it starts; the copy gets the same alignment

    def to_new_memory(self) -> np.ndarray:
        memory = scratch((self.offset_in_line + len(self.content),), np.uint8)[self.offset_in_line :]
        memory[:] = np.frombuffer(self.content, np.uint8)
        return memory


class _View(NamedTuple):
    """Where an array lies in its block, and how it reads that memory."""

    block: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    is_writeable: bool
    is_record: bool  # one element of a structured array, which NumPy also gives as a view

    def restore(self, blocks: list[np.ndarray]) -> np.ndarray | np.void:
        array: np.ndarray = np.ndarray(self.shape, self.dtype, blocks[self.block].data, self.offset, self.strides)
        array.flags.writeable = self.is_writeable
        return array[()] if self.is_record else array


class _State(NamedTuple):
    pickled: bytes  # the object's attributes, with references in place of functions, classes and arrays
    functions: list[object]  # and classes; left to the outer pickle or deepcopy, as deepcopy can keep a user's lambda
    blocks: list[_Block]
    views: list[_View]


class _Packer(pickle.Pickler):
    """Pickles an object's attributes, but collects its arrays, functions and classes and writes references to them."""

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
        """Pickle a nested Copyable as an ordinary object, as it may share arrays with the object that holds it."""
        if isinstance(value, Copyable):
            return _new_instance, (type(value),), vars(value), None, None, _set_attributes
        return NotImplemented


class _Unpacker(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, referenced: dict[str, Any]) -> None:
        super().__init__(file)
        self._referenced = referenced

    def persistent_load(self, reference: tuple[str, int]) -> object:
        kind, number = reference
        return self._referenced[kind][number]


def _new_instance(kind: type) -> object:
    return object.__new__(kind)


def _set_attributes(instance: object, attributes: dict[str, object]) -> None:
    vars(instance).update(attributes)


def _blocks_and_views(values: list[np.ndarray | np.void]) -> tuple[list[_Block], list[_View]]:
    """Merge the memory of overlapping arrays into blocks, and describe each array as a view of its block.

    Only the memory that the arrays span is copied, so one frame of a long stack does not bring the stack along.
    """
    arrays = [np.asarray(value) for value in values]
    spans = [byte_bounds(array) if array.size else (array.ctypes.data,) * 2 for array in arrays]
    block_starts: list[int] = []
    block_ends: list[int] = []
    views = {}
    for number in sorted(range(len(arrays)), key=spans.__getitem__):
        start, end = spans[number]
        if not block_ends or start >= block_ends[-1]:
            block_starts.append(start)
            block_ends.append(end)
        block_ends[-1] = max(block_ends[-1], end)
        array = arrays[number]
        views[number] = _View(
            block=len(block_starts) - 1,
            offset=array.ctypes.data - block_starts[-1],
            shape=array.shape,
            strides=array.strides,
            dtype=array.dtype,
            is_writeable=array.flags.writeable,
            is_record=isinstance(values[number], np.void),
        )
    blocks = [
        _Block(bytes((ctypes.c_char * (end - start)).from_address(start)), start % LINE_BYTES)
        for start, end in zip(block_starts, block_ends, strict=True)
    ]
    return blocks, [views[number] for number in range(len(arrays))]
