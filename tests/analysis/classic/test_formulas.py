import math
from collections import Counter, defaultdict
from itertools import combinations

import cv2
import numpy as np
import pytest
from numba import njit
from scipy import stats

from lastream.analysis.classic import genetic, hough, paper
from lastream.analysis.classic.paper import count_actions, sample_points
from lastream.analysis.classic.problem import (
    TEST_POINTS,
    beta,
    find_in_turn,
    make_problem,
    random_triplet,
    sampled_match,
    seen_sectors,
    unbroken_arcs,
)
from lastream.values.geometry import Circle
from tests.analysis.classic import naive

pytestmark = pytest.mark.slow


def speckled(density, shape=(60, 80), seed=0):
    edges = (np.random.default_rng(1).random(shape) < density) * np.uint8(255)
    return make_problem(edges, 4.01, 30.01, seed)


def drawn(*pixel_sets):
    edges = np.zeros((100, 100), np.uint8)
    for x, y in set().union(*pixel_sets):
        edges[y, x] = 255
    return make_problem(edges, 8, None, 0)


def random_circles(count):
    return map(tuple, np.random.default_rng(0).uniform((-20, -20, 3), (100, 80, 60), (count, 3)).tolist())


def test_beta_is_eq_8_on_the_midpoint_circle():
    problem = speckled(0.4)
    assert len(naive.midpoint_pixels(0, 0, 10)) == 56  # as in the paper's Fig. 3
    for circle in random_circles(300):
        assert beta(problem, circle) == pytest.approx(naive.match(problem.edges, naive.midpoint_pixels(*circle)))


def test_fitness_is_eq_8_on_the_points_of_eq_10():
    problem = speckled(0.4)
    fitness = njit(lambda problem, circle: sampled_match(problem, circle))
    angles = [2 * math.pi * i / TEST_POINTS for i in range(TEST_POINTS)]
    for x, y, r in random_circles(100):
        pixels = [(naive.nearest(x + r * math.cos(a)), naive.nearest(y + r * math.sin(a))) for a in angles]
        assert fitness(problem, (x, y, r)) == pytest.approx(naive.match(problem.edges, pixels))


def test_all_triplets_are_equally_likely():
    rng = np.zeros(1, np.uint64)
    draw = njit(lambda rng: random_triplet(rng, 6))
    counts = Counter(draw(rng) for _ in range(4000))
    assert set(counts) == set(combinations(range(6), 3))
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_the_sample_is_a_random_twentieth_of_the_edge_points():
    problem = speckled(0.4)
    sample = sample_points(problem)
    assert len(set(zip(sample.x, sample.y, strict=True))) == sample.x.size == round(problem.x.size / 20)
    assert problem.edges[sample.y, sample.x].all()
    assert stats.ks_2samp(sample.y, problem.y).pvalue > 0.001


@pytest.mark.parametrize("problem", [speckled(0.006), speckled(0.4, (7, 9))], ids=["sparse", "many circles repeated"])
def test_the_actions_counted_are_the_distinct_circles_in_range(problem):
    assert count_actions(problem) == len(naive.actions(problem)) > 100


def test_the_count_of_very_many_actions_is_estimated():
    problem = speckled(0.027)
    assert math.comb(problem.x.size, 3) > 200_000
    assert count_actions(problem) == pytest.approx(len(naive.actions(problem)), rel=0.1)


def test_lazy_drawing_learns_as_the_listed_automaton_does():
    """Both make 300 searches. Their winners' rewards and probabilities must have the same distributions."""
    edges = speckled(0.1).edges
    cv2.circle(edges, (40, 30), 20, 255)
    on_rim = np.array(sorted(naive.midpoint_pixels(40, 30, 20.0))[5::16]) + np.array([1, 0])
    x, y = np.array([*on_rim, *np.random.default_rng(2).integers(0, 60, (14, 2))], np.int32).T.copy()
    edges[::3] = 0  # no reward is high enough for the early stop
    samples = [make_problem(edges, 4.01, 30.01, seed)._replace(x=x, y=y) for seed in range(300)]
    betas = [naive.match(edges, naive.midpoint_pixels(*action)) for action in naive.actions(samples[0])]
    rng = np.random.default_rng(0)
    listed, lazy = [], []
    for sample in samples:
        p = naive.learn(betas, 0.003, rng)
        listed.append((betas[p.argmax()], p.max(), (p > 1 / p.size).sum()))
        automaton = paper.Automaton(sample)
        automaton.learn(10**9)
        assert automaton.cycles == math.ceil(len(betas) / 2)
        _, p = automaton.tried()
        lazy.append((beta(sample, automaton.solution()), p.max(), (p > 1 / len(betas)).sum()))
    for ours, theirs in zip(np.round(lazy, 9).T, np.round(listed, 9).T, strict=True):
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 0.001


def test_a_close_match_ends_the_search_early():
    automaton = paper.Automaton(drawn(naive.midpoint_pixels(50, 50, 30)))
    automaton.learn(10**9)
    assert automaton.cycles < 50 < automaton.max_cycles
    assert automaton.solution() == pytest.approx((50, 50, 30), abs=0.5)


def test_masking_goes_on_past_a_broken_circle_and_ends_below_the_threshold():
    dotted = {(x, y) for x, y in naive.midpoint_pixels(50, 50, 45) if (x // 5 + y // 5) % 2}
    problem = drawn(dotted, naive.midpoint_pixels(50, 50, 30), naive.midpoint_pixels(50, 50, 15))
    answers = iter([(50.0, 50.0, 45.0), (50.0, 50.0, 30.0), (50.0, 50.0, 30.0), (50.0, 50.0, 15.0)])
    assert [circle[:4] for circle in find_in_turn(problem, lambda _: next(answers))] == [(50, 50, 30, 1)]
    assert np.count_nonzero(problem.edges) == len(naive.midpoint_pixels(50, 50, 15))


def test_arcs_may_cross_the_zero_angle_and_short_ones_are_dropped():
    degrees = np.r_[-45:46, 100:120, 180:271]
    arcs = unbroken_arcs(np.radians(degrees), 50, 1 / 6)
    assert Circle(0, 0, 50, seen=seen_sectors(arcs)).arcs == [(180, 270), (315, 405)]
    assert unbroken_arcs(np.empty(0), 50, 1 / 6).shape == (0, 2)


def offspring(genes, fitness, length, generations=300):
    parents = np.rec.fromarrays([genes, fitness], genetic.INDIVIDUAL).view(genetic.INDIVIDUAL, np.ndarray)
    children = np.zeros((generations, parents.size), genetic.INDIVIDUAL)
    rng = np.zeros(1, np.uint64)
    for generation in children:
        genetic.breed(parents, generation, length, np.zeros(256), rng)
    return children["genes"]


def test_breeding_keeps_the_elite_and_follows_the_wheel_and_the_rates():
    ones = 2**48 - 1
    genes = offspring([5] * 68 + [ones, 0], [0] * 68 + [0.25, 0.75], 48)
    assert (genes[:, :2] == [0, ones]).all()
    bits = genes[:, 2:, None] >> np.arange(48) & 1
    assert bits.mean() == pytest.approx(0.25 * 0.9 + 0.75 * 0.1, abs=0.01)
    # The end bits differ if unlike parents crossed over, or if one of the two mutated.
    crossed = 2 * 0.25 * 0.75 * 0.55
    one_mutated = 2 * 0.1 * 0.9
    differ = crossed * (1 - one_mutated) + (1 - crossed) * one_mutated
    assert (bits[..., 0] != bits[..., -1]).mean() == pytest.approx(differ, abs=0.012)


def test_the_peak_is_the_mean_of_the_fullest_cell():
    rng = np.random.default_rng(0)
    votes = np.vstack([rng.uniform((-20, -20, 8), (20, 20, 40), (3000, 3)), rng.normal((-7, 3, 21), 0.7, (40, 3))])
    cells = defaultdict(list)
    for vote in votes:
        cells[tuple(vote // hough.CELL_PX)].append(vote)
    assert hough.peak(votes, np.zeros(4096, hough.CELL)) == pytest.approx(np.mean(max(cells.values(), key=len), axis=0))


def test_the_region_of_interest_is_a_ring_as_wide_as_the_deviations():
    problem = drawn(*(naive.midpoint_pixels(50, 50, radius) for radius in (21, 24, 36, 39)))
    region = hough.region_of_interest(problem, (50, 50, 30), np.array([3, 4, 2]))
    ring = naive.midpoint_pixels(50, 50, 24) | naive.midpoint_pixels(50, 50, 36)
    assert set(zip(region.x, region.y, strict=True)) == ring
