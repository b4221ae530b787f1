"""How often the checks on a gauge study's order err, on simulated studies of 3 appraisers, 3 rounds and 10 parts."""

import numpy as np
import pytest

from lastream.offline.reports.grr import order

STUDIES = 40


def refusals(noise, spoil, sizes=1):
    """Count the simulated studies that are refused after `spoil`. `noise` is the gauge's sigma over the parts'."""
    rng = np.random.default_rng(0)
    count = 0
    for _ in range(STUDIES):
        readings = rng.normal(size=(10, sizes)) + noise * rng.normal(size=(3, 1, 1, sizes))
        readings = spoil(readings + noise * rng.normal(size=(3, 3, 10, sizes)), rng)
        wrong_count = order.better_part_count(list(readings.reshape(3, 30, sizes)), 10)
        wrong_order = order.is_part_by_part(readings) or order.is_shuffled(readings)
        count += bool(wrong_count or wrong_order or order.first_slipped_round(order.stray_passes(readings)))
    return count


@pytest.mark.parametrize("noise", [0.02, 0.3, 10])
def test_a_study_in_good_order_is_not_refused_however_poor_the_gauge(noise):
    assert refusals(noise, lambda readings, _: readings, sizes=3) == 0


def test_appraisers_who_disagree_on_parts_are_not_taken_for_a_wrong_order():
    assert refusals(0.005, lambda readings, rng: readings + rng.normal(0, 0.1, (3, 1, 10, 1))) == 0


def one_round_shifted(readings, _):
    readings[1, 2] = np.roll(readings[1, 2], 1, axis=0)
    return readings


@pytest.mark.parametrize("spoil", [one_round_shifted, lambda readings, rng: rng.permuted(readings, axis=2)])
def test_a_wrong_order_is_always_refused_if_the_gauge_is_good(spoil):
    assert refusals(0.07, spoil) == STUDIES
