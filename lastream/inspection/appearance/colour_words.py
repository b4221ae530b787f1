"""Lets a kernel treat grey and BGRA pixels alike, as vectors of 32-bit words with blue in the lowest byte."""

import numpy as np

from lastream.kernels.jit import float32, inline, int32, uint8
from lastream.kernels.simd import LANES, Vector, convert, load, store, view

_WORD_BYTES = 4 * LANES


@inline
def load_words(pixels: np.ndarray, start: int, is_grey: bool) -> Vector:
    """Return LANES pixels, from the one with this flat index on. A grey level is repeated in each colour."""
    if is_grey:
        return convert(load(pixels, start, LANES), int32) * 0x010101
    return view(load(pixels, 4 * start, _WORD_BYTES), int32)


@inline
def store_words(pixels: np.ndarray, start: int, is_grey: bool, words: Vector) -> None:
    if is_grey:
        store(pixels, start, convert(words, uint8))
    else:
        store(pixels, 4 * start, view(words, uint8))


@inline
def split_words(words: Vector) -> tuple[Vector, Vector, Vector]:
    """Return blue, green and red, as floats."""
    return convert(words & 255, float32), convert(words >> 8 & 255, float32), convert(words >> 16 & 255, float32)
