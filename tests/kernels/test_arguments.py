"""A kernel reads each argument by its real type and layout, whatever earlier calls were given."""

from typing import NamedTuple

import numba
import numpy as np
import pytest

from lastream.kernels import guard, jit, simd
from lastream.kernels.arguments import call_with_plain_arrays

pytestmark = pytest.mark.usefixtures("own_cache")


class Work(NamedTuple):
    values: np.ndarray
    out: np.ndarray


def scale(work, factor):
    """Multiply four values. Vectors index an array as if it were flat, so any other layout would be misread."""
    simd.store(work.out, 0, simd.convert(simd.load(work.values, 0, 4), np.float64) * factor)


def read_only(array):
    array.flags.writeable = False
    return array


SQUARE = np.array([[1, 2], [3, 4]], np.int32)


@pytest.mark.parametrize("has_guard", [True, False])
def test_each_call_gives_the_result_of_a_plain_copy(has_guard, monkeypatch):
    if not has_guard:
        monkeypatch.setattr(guard, "compiled_check", lambda: None)
    compiled = jit.kernel(scale)
    others = [SQUARE.T, SQUARE[::-1], SQUARE.repeat(2, 1)[:, ::2], SQUARE.astype(">i4"), SQUARE.astype(np.float32)]
    for values in [SQUARE, *others, SQUARE]:
        for out in (np.zeros(4), np.zeros(8)[::2], np.zeros(4, ">f8")):
            compiled(Work(values, out), 2)
            assert out.tolist() == (2 * values).ravel().tolist()


def test_the_guard_notices_every_change_that_needs_other_machine_code():
    records = np.zeros(2, [("a", np.int32), ("b", np.float32)])
    arguments = (1, Work(SQUARE, records), (1.0, 2.0))
    matches = guard.compiled_check()
    pattern = guard.pattern_of(arguments)
    same_types = (7, Work(np.zeros((5, 3), np.int32), records[1:]), (3.0, 4.0))
    assert matches(id(same_types), pattern)
    arrays = [SQUARE.T, SQUARE[0], SQUARE.astype(">i4"), SQUARE.view(np.float32), read_only(SQUARE.copy()), 3]
    misaligned = np.ndarray((2, 2), np.int32, bytearray(17), offset=1)
    changes = [  # each is an argument's index, and what replaces that argument
        *((1, Work(array, records)) for array in [*arrays, misaligned]),
        (1, Work(SQUARE, records.view([("b", np.float32), ("a", np.int32)]))),
        (1, (SQUARE, records)),
        *((0, number) for number in (1.0, True, np.int32(1), None)),
        *((2, other) for other in ((1.0,), (1.0, 2.0, 3.0), (1.0, 2), [1.0, 2.0])),
    ]
    for index, changed in changes:
        other = (*arguments[:index], changed, *arguments[index + 1 :])
        assert not matches(id(other), pattern), changed
    shorter = arguments[:2]
    assert not matches(id(shorter), pattern)


def test_only_the_first_call_works_out_its_types_in_python(monkeypatch):
    slow_calls = []

    def counted(run, arguments):
        slow_calls.append(arguments)
        return call_with_plain_arrays(run, arguments)

    monkeypatch.setattr(jit, "call_with_plain_arrays", counted)
    compiled = jit.kernel(scale)
    for factor in range(3):
        compiled(Work(SQUARE.copy(), np.zeros(4)), factor)
    assert len(slow_calls) == 1


@pytest.mark.parametrize(("argument", "error"), [([1.0], TypeError), ("1", TypeError), (2**63, OverflowError)])
def test_what_a_kernel_cannot_take_is_refused(argument, error):
    with pytest.raises(error, match="a kernel takes"):
        jit.kernel(scale)(Work(SQUARE, np.zeros(4)), argument)


def test_vectors_refuse_a_strided_view_that_is_made_inside_a_kernel():
    with pytest.raises(TypeError, match="no gaps"):
        numba.njit(lambda values: simd.total(simd.load(values[::2], 0, 4)))(np.zeros(8))
