"""The detector's formulas against slow, obvious twins."""

import numba
import numpy as np
import pytest
from scipy.optimize import least_squares

from lastream.detection import automaton, refinement
from lastream.detection.actions import ACTION
from lastream.detection.arcs import circle_through
from lastream.detection.rim import RIM


@numba.njit
def learn(tree, actions, chosen, rewards, rate):
    automaton.set_priors(tree, actions)
    for i in range(chosen.size):
        automaton.reinforce(tree, chosen[i], rate, rewards[i])
    return [automaton.probability(tree, action) for action in range(actions.size)]


@numba.njit
def draw(tree, actions, retired, count):
    automaton.set_priors(tree, actions)
    automaton.set_weight(tree, retired, 0.0)
    rng = np.zeros(1, np.uint64)
    return [automaton.select(tree, rng) for _ in range(count)]


def with_priors(priors):
    actions = np.zeros(len(priors), ACTION)
    actions["prior"] = priors
    return np.zeros(16), actions


@pytest.mark.parametrize(("rate", "steps"), [(0.003, 200), (0.6, 5000)])
def test_weights_follow_equation_1(rate, steps):
    rng = np.random.default_rng(0)
    priors, chosen, rewards = rng.random(7), rng.integers(7, size=steps), rng.random(steps)
    expected = priors / priors.sum()
    for action, reward in zip(chosen, rewards, strict=True):
        expected += rate * reward * ((np.arange(7) == action) - expected)
    assert learn(*with_priors(priors), chosen, rewards, rate) == pytest.approx(expected)


def test_selection_follows_the_probabilities_and_skips_a_retired_action():
    drawn = draw(*with_priors([1, 2, 1e30, 3, 4]), 2, 50_000)
    assert np.bincount(drawn) / 50_000 == pytest.approx([0.1, 0.2, 0, 0.3, 0.4], abs=0.01)


def test_three_points_give_their_circle():
    points = 7 - 3j + 20 * np.exp(1j * np.array([0.3, 1.1, 4.0]))
    assert circle_through(*points.view(float)) == pytest.approx((7, -3, 20))
    assert circle_through(0, 0, 1, 1, 5, 5)[2] == np.inf


@numba.njit
def fit_circle(rims, probes, n):
    rim, probe = rims[0], probes[0]
    for _ in range(10):
        refinement.update_residuals(rim, n, probe.rays, probe.fit)
        refinement.update_weights(n, 1e3, probe.fit)
        refinement.fit_step(rim, n, refinement.RIGID, probe.fit)
    return rim.x, rim.y, rim.radius, refinement.radius_variance(probe.fit)


def test_the_fit_is_geometric_least_squares():
    n, used = 64, 40
    rims, probes, angles = np.zeros(1, RIM), refinement.make_probe(), 2 * np.pi * (np.arange(used) + 0.5) / n
    distances = 30 + 1.5 * np.cos(angles) + np.random.default_rng(0).normal(0, 0.2, used)
    rims["radius"], probes["rays"]["distance"][0, :used], probes["fit"]["trust"][0, :used] = 29, distances, 1
    points = distances * np.exp(1j * angles)
    twin = least_squares(lambda c: abs(points - c[0] - 1j * c[1]) - c[2], [0, 0, 29])
    variance = np.linalg.inv(twin.jac.T @ twin.jac)[2, 2]
    assert fit_circle(rims, probes, n) == pytest.approx((*twin.x, variance), abs=1e-3)
