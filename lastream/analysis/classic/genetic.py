"""The genetic algorithm of section 5.1. An individual is three indices into the edge vector, as one string of bits."""

import math

import numpy as np

from lastream.analysis.classic.problem import Problem, circle_of, in_range, random_below, sampled_match
from lastream.detection.arcs import Triple
from lastream.detection.automaton import has_actions, select, set_weight, tree_length, uniform
from lastream.kernels.jit import inline, kernel, step

POPULATION = 70
CROSSOVER_CHANCE = 0.55
MUTATION_CHANCE = 0.10  # for each bit
ELITE = 2
GENERATIONS = 200
_MAX_POINTS = 1 << 17  # three indices must fit the 53 bits of one random number
_BREEDING_COST = 60  # in units of the budget

INDIVIDUAL = np.dtype([("genes", np.int64), ("fitness", np.float64)])


def search(problem: Problem) -> Triple | None:
    """The fittest circle after the last generation, or None if none touches an edge."""
    stride = math.ceil(problem.x.size / _MAX_POINTS)
    problem = problem._replace(x=problem.x[::stride].copy(), y=problem.y[::stride].copy())
    wheel = np.zeros(tree_length(POPULATION))
    index_bits = (problem.x.size - 1).bit_length()
    fitness, circle = _evolve(problem, index_bits, np.zeros((2, POPULATION), INDIVIDUAL), wheel)
    return circle if fitness > 0 else None


@kernel
def _evolve(problem: Problem, index_bits: int, generations: np.ndarray, wheel: np.ndarray) -> tuple[float, Triple]:
    """Evolve a random population. Returns the best fitness, and its circle. `generations` has room for two."""
    parents, children = generations[0], generations[1]
    for i in range(POPULATION):
        parents[i].genes = random_below(problem.rng, 1 << 3 * index_bits)
    for _ in range(GENERATIONS):
        _set_fitness(problem, index_bits, parents)
        breed(parents, children, 3 * index_bits, wheel, problem.rng)
        parents, children = children, parents
        problem.budget[0] -= POPULATION * _BREEDING_COST
    return parents[0].fitness, _decode(problem, index_bits, parents[0].genes)  # the elite come first


@step
def _set_fitness(problem: Problem, index_bits: int, population: np.ndarray) -> None:
    for i in range(population.size):
        circle = _decode(problem, index_bits, population[i].genes)
        population[i].fitness = sampled_match(problem, circle) if in_range(problem, circle[2]) else 0.0


@inline
def _decode(problem: Problem, index_bits: int, genes: int) -> Triple:
    """The circle through an individual's three edge points. An index past the end of the edge vector wraps round."""
    mask = (1 << index_bits) - 1
    count = problem.x.size
    i = genes & mask
    j = genes >> index_bits & mask
    k = genes >> 2 * index_bits
    return circle_of(problem, i % count, j % count, k % count)


@kernel
def breed(parents: np.ndarray, children: np.ndarray, gene_bits: int, wheel: np.ndarray, rng: np.ndarray) -> None:
    """Fill `children`: the elite unchanged, then pairs by roulette wheel, one-point crossover and mutation."""
    for i in range(parents.size):
        set_weight(wheel, i, parents[i].fitness)
    _keep_elite(parents, children)
    for i in range(ELITE, children.size, 2):
        first = parents[_spin_wheel(wheel, parents.size, rng)].genes
        second = parents[_spin_wheel(wheel, parents.size, rng)].genes
        if uniform(rng) < CROSSOVER_CHANCE:
            # The two swap their bits below a random cut, which is to flip those in which they differ.
            below_cut = (2 << random_below(rng, gene_bits - 1)) - 1
            flips = (first ^ second) & below_cut
            first ^= flips
            second ^= flips
        children[i].genes = _mutate(first, gene_bits, rng)
        children[i + 1].genes = _mutate(second, gene_bits, rng)


@step
def _keep_elite(parents: np.ndarray, children: np.ndarray) -> None:
    """Copy the two fittest parents to the front of `children`."""
    best, second = (0, 1) if parents[0].fitness >= parents[1].fitness else (1, 0)
    for i in range(2, parents.size):
        if parents[i].fitness > parents[best].fitness:
            best, second = i, best
        elif parents[i].fitness > parents[second].fitness:
            second = i
    children[0] = parents[best]
    children[1] = parents[second]


@inline
def _spin_wheel(wheel: np.ndarray, count: int, rng: np.ndarray) -> int:
    """Draw a parent in proportion to its fitness, as Eq. 2 draws an action. If none is fit, any may be drawn."""
    return select(wheel, rng) if has_actions(wheel) else random_below(rng, count)


@step
def _mutate(genes: int, gene_bits: int, rng: np.ndarray) -> int:
    for bit in range(gene_bits):
        genes ^= int(uniform(rng) < MUTATION_CHANCE) << bit
    return genes
