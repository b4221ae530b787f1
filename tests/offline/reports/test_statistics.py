"""Against arithmetic by hand, the usual tables of control chart constants, and the standard library."""

import statistics as plain

import numpy as np
import pytest

from lastream.offline.reports import statistics
from lastream.offline.reports.statistics import Tolerance, gauge_indices, process_indices


@pytest.mark.parametrize(
    ("size", "c4", "a3", "b3", "b4"),
    [(2, 0.7979, 2.659, 0, 3.267), (5, 0.9400, 1.427, 0, 2.089), (10, 0.9727, 0.975, 0.284, 1.716)],
)
def test_control_limits_match_the_tabled_constants(size, c4, a3, b3, b4):
    groups = np.random.default_rng(size).normal(20, 1, (30, size))
    mean = plain.fmean(groups.flat)
    s_bar = plain.fmean(plain.stdev(row) for row in groups.tolist())
    chart = statistics.control_chart(groups)
    assert chart.sigma == pytest.approx(s_bar / c4, rel=1e-4)
    assert chart.mean_lines == pytest.approx((mean - a3 * s_bar, mean, mean + a3 * s_bar), abs=1e-3)
    assert chart.deviation_lines == pytest.approx((b3 * s_bar, s_bar, b4 * s_bar), abs=1e-3)


def test_a_shifted_subgroup_and_a_wide_one_are_signals():
    groups = np.tile([-2.0, -1, 0, 1, 2], (40, 1))
    assert statistics.control_chart(groups).signals == 0
    groups[3] += 3
    groups[9] *= 3
    assert statistics.control_chart(groups).signals == 2


def test_no_subgroup_spans_two_sequences():
    groups = statistics.subgroups([np.arange(5.0), np.arange(1.0), np.arange(10.0, 13)], 2)
    assert groups.tolist() == [[0, 1], [2, 3], [10, 11]]


@pytest.mark.parametrize(
    ("tolerance", "potential", "actual"),
    [((4, 16), 2, 5 / 3), ((None, 17), None, 2), ((2, None), None, 3), ((12, 18), 1, -1 / 3), ((), None, None)],
)
def test_process_indices_for_a_mean_of_11_and_a_sigma_of_1(tolerance, potential, actual):
    found = process_indices(11, 1, 30, Tolerance(*tolerance))
    assert [index.value for index in found] == pytest.approx([potential, actual])


@pytest.mark.parametrize("bias", [0.005, -0.005])
def test_gauge_indices(bias):
    found = gauge_indices(bias, 0.002, 25, Tolerance(19.9, 20.1))
    assert [index.value for index in found] == pytest.approx([0.04 / 0.012, 0.015 / 0.006])


def test_an_index_without_support_is_withheld():
    both = Tolerance(19, 21)
    assert process_indices(20, 0.1, 29, both)[1] == (None, "needs 30 parts, has 29")
    assert gauge_indices(0, 0.1, 24, both)[1] == (None, "needs 25 passes, has 24")
    assert gauge_indices(0, 0.1, 50, Tolerance(None, 21))[0] == (None, "needs both limits")
    equal = np.full(35, 20.0137)
    for sigma in (statistics.sample_sigma(equal), statistics.control_chart(equal.reshape(7, 5)).sigma):
        assert process_indices(20.0137, sigma, 35, both)[1] == (None, "the values do not vary")


def test_the_interval_holds_the_true_index_19_times_in_20():
    samples = np.random.default_rng(1).normal(0, 1, (2000, 50))
    found = [process_indices(row.mean(), row.std(ddof=1), 50, Tolerance(-9, 4))[1].value for row in samples]
    held = [low < 4 / 3 < high for low, high in (statistics.ppk_interval(index, 50) for index in found)]
    assert 0.93 < np.mean(held) < 0.97


def test_a_skewed_spread_is_told_from_a_normal_one():
    rng = np.random.default_rng(2)
    assert statistics.looks_normal(rng.normal(20, 0.01, 500))
    assert not statistics.looks_normal(rng.exponential(0.1, 500))
