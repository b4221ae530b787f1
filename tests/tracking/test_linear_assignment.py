"""The assignment solver against SciPy's."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from lastream.tracking.linear_assignment import cheapest_pairs

COSTS = {
    "all different": lambda rng, shape: rng.normal(size=shape),
    "many equal": lambda rng, shape: rng.integers(-2, 1, shape).astype(float),
    "equal but for rounding": lambda rng, shape: 0.1 * rng.integers(-9, 1, shape),
    "few offers": lambda rng, shape: -16 * rng.random(shape) * (rng.random(shape) < 0.2),
}


@pytest.mark.parametrize("draw", COSTS.values(), ids=COSTS)
def test_it_makes_the_same_pairs_as_scipy(draw):
    rng = np.random.default_rng(0)
    for _ in range(500):
        costs = draw(rng, rng.integers(0, 25, 2))
        assert set(zip(*cheapest_pairs(costs), strict=True)) == set(zip(*linear_sum_assignment(costs), strict=True))


@pytest.mark.parametrize("cost", [np.nan, np.inf, -np.inf])
def test_a_row_with_no_finite_cost_is_refused(cost):
    with pytest.raises(ValueError, match="finite"):
        cheapest_pairs(np.array([[1.0, 2.0], [cost, cost]]))
