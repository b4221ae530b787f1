import numpy as np
import pytest

from lastream.values.geometry import close_indices


@pytest.mark.parametrize("sizes", [(0, 5), (5, 0), (7, 9), (40, 50), (300, 400), (20_000, 1), (1, 20_000)])
@pytest.mark.parametrize("height", [0, 500])
def test_close_pairs_are_those_that_comparing_all_would_give(sizes, height):
    rng = np.random.default_rng(0)
    a, b = (rng.uniform(-300, 300, size) + 1j * rng.uniform(-height, height, size) for size in sizes)
    reach = rng.exponential(25, len(a))
    expected = [(i, j) for i in range(len(a)) for j in range(len(b)) if abs(a[i] - b[j]) <= reach[i]]
    assert sorted(zip(*close_indices(a, reach, b), strict=True)) == expected
