"""The kernels' vectors against NumPy."""

import numba
import numpy as np
import pytest

from lastream.kernels import simd
from lastream.kernels.simd import LANES, load, store


@numba.njit
def operators(a, b, out):
    x, y = load(a, 0, LANES), load(b, 0, LANES)
    results = (x + y, x - 3, 5 * y, min(x, y), max(x, 7), abs(x), -y, simd.where(x < y, x, 1), simd.pick(x, -1, 1))
    for n in range(len(results)):
        store(out, n * LANES, results[n])
    return simd.bits((x >= y) & ~(x == y)), simd.greatest(x), simd.lane(y, 5)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.float32])
def test_operators_are_those_of_numpy(dtype):
    a, b = np.random.default_rng(0).integers(-200, 200, (2, LANES)).astype(dtype)
    out = np.zeros((9, LANES), dtype)
    assert operators(a, b, out) == ((a > b) @ (1 << np.arange(LANES)), a.max(), b[5])
    expected = a + b, a - 3, 5 * b, np.minimum(a, b), np.maximum(a, 7), abs(a), -b, np.where(a < b, a, 1), np.roll(a, 1)
    assert np.array_equal(out, expected)


@numba.njit
def second_and_third_channels(pixels, out):
    store(out, 0, simd.pick_pairs(load(pixels, 0, 12), 1, 3))


def test_pairs_are_picked_from_interleaved_pixels():
    pixels = np.arange(12, dtype=np.uint8).reshape(4, 3)
    out = np.zeros((4, 2), np.uint8)
    second_and_third_channels(pixels, out)
    assert np.array_equal(out, pixels[:, 1:])


@numba.njit
def sum_of(values):
    return simd.total(load(values, 0, LANES))


def test_a_sum_is_taken_in_halves_so_that_it_is_the_same_on_every_processor():
    values = halves = np.random.default_rng(0).normal(0, 1e3, LANES).astype(np.float32)
    while len(halves) > 1:
        halves = halves[: len(halves) // 2] + halves[len(halves) // 2 :]
    assert sum_of(values) == halves[0]


@numba.njit(boundscheck=True)
def pairs_at(pixels, indices, out):
    store(out, 0, simd.convert(simd.gather(pixels, simd.load_each(indices, 0, 4), np.uint16), np.float32))


def test_a_gather_packs_neighbours_and_checks_its_bounds_when_asked_to():
    pixels = np.arange(200, 212, dtype=np.uint8).reshape(3, 4)
    out = np.zeros(4, np.float32)
    pairs_at(pixels, np.array([0, 3, 10, 3]), out)
    assert out.tolist() == [first + 256 * (first + 1) for first in (200, 203, 210, 203)]
    for outside in (11, -1):
        with pytest.raises(IndexError):
            pairs_at(pixels, np.array([0, outside, 0, 0]), out)
