"""The detector's formulas against slow, obvious reference implementations."""

import numba
import numpy as np
import pytest
from scipy.optimize import least_squares

from lastream.detection import automaton, ellipse, fit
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
    """An empty tree of weights, and actions with these priors."""
    actions = np.zeros(len(priors), ACTION)
    actions["prior"] = priors
    return np.zeros(16), actions


@pytest.mark.parametrize(("rate", "steps"), [(0.003, 200), (0.6, 5000)])
def test_weights_follow_equation_1(rate, steps):
    rng = np.random.default_rng(0)
    priors = rng.random(7)
    chosen = rng.integers(7, size=steps)
    rewards = rng.random(steps)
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
def fit_outline(rims, probes, n, oval_weight):
    rim = rims[0]
    probe = probes[0]
    for _ in range(20):
        fit.update_misfits(rim, n, probe)
        fit.update_weights(n, 1e3, probe)
        ellipse.solve(probe.equations, n, (0.0, 0.0, 0j, oval_weight), rim)
    return rim.centre.real, rim.centre.imag, rim.radius, ellipse.radius_variance(probe.equations), rim.oval


def fitted(points, oval_weight, n=64):
    """Fit an ellipse to complex points. Returns its x, y, radius, the radius's variance, and its oval."""
    rims = np.zeros(1, RIM)
    probes = fit.make_probe()
    rims["radius"] = 29
    probes["trust"][0, : len(points)] = 1
    probes["rays"]["x"][0] = np.resize(points.real, 256)
    probes["rays"]["y"][0] = np.resize(points.imag, 256)
    return fit_outline(rims, probes, n, oval_weight)


def test_the_fit_of_a_circle_is_geometric_least_squares():
    angles = 2 * np.pi * (np.arange(40) + 0.5) / 64
    points = (30 + 1.5 * np.cos(angles) + np.random.default_rng(0).normal(0, 0.2, 40)) * np.exp(1j * angles)
    reference = least_squares(lambda c: abs(points - c[0] - 1j * c[1]) - c[2], [0, 0, 29])
    variance = np.linalg.inv(reference.jac.T @ reference.jac)[2, 2]
    assert fitted(points, 1e9)[:4] == pytest.approx((*reference.x, variance), abs=1e-3)


def test_the_fit_finds_an_ellipse_from_two_thirds_of_it():
    units = np.exp(2j * np.pi * np.arange(43) / 64)
    x, y, radius, _, oval = fitted(1 - 2j + 30 * units + (4 + 3j) * units.conj(), 0.0)
    assert (x, y, radius, oval) == pytest.approx((1, -2, 30, 4 + 3j), abs=0.01)
