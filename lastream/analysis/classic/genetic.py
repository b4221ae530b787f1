"""The genetic algorithm of section 5.1. An individual is three indices into the edge vector, as one string of bits."""

import numpy as np

from lastream.analysis.classic.problem import Problem, circle_of, in_range, random_below, sampled_match
from lastream.detection.arcs import Triple
from lastream.detection.automaton import has_actions, select, set_weight, tree_length, uniform
from lastream.kernels.jit import inline, kernel, step

POPULATION = 70
CROSSOVER = 0.55
MUTATION = 0.10  # for each bit
ELITE = 2
GENERATIONS = 200
_MAX_POINTS = 1 << 17  # three indices must fit the 53 bits of one random number
_BREEDING_COST = 60  # in units of the budget

INDIVIDUAL = np.dtype([("genes", np.int64), ("fitness", np.float64)])


def search(problem: Problem) -> Triple | None:
    """The fittest circle after the last generation, or None if none touches an edge."""
    stride = -(-problem.x.size // _MAX_POINTS)
    problem = problem._replace(x=problem.x[::stride].copy(), y=problem.y[::stride].copy())
    wheel = np.zeros(tree_length(POPULATION))
    bits = (problem.x.size - 1).bit_length()
    fitness, circle = _evolve(problem, bits, np.zeros((2, POPULATION), INDIVIDUAL), wheel)
    return circle if fitness > 0 else None


@kernel
def _evolve(problem: Problem, bits: int, generations: np.ndarray, wheel: np.ndarray) -> tuple[float, Triple]:
    parents, children = generations[0], generations[1]
    for i in range(POPULATION):
        parents[i].genes = random_below(problem.rng, 1 << 3 * bits)
    for _ in range(GENERATIONS):
        _set_fitness(problem, bits, parents)
        breed(parents, children, 3 * bits, wheel, problem.rng)
        parents, children = children, parents
        problem.budget[0] -= POPULATION * _BREEDING_COST
    return parents[0].fitness, _decode(problem, bits, parents[0].genes)  # the elite come first


@step
def _set_fitness(problem: Problem, bits: int, population: np.ndarray) -> None:
    for i in range(population.size):
        circle = _decode(problem, bits, population[i].genes)
        population[i].fitness = sampled_match(problem, circle) if in_range(problem, circle[2]) else 0.0


@inline
def _decode(problem: Problem, bits: int, genes: int) -> Triple:
    """An index past the end of the edge vector wraps round."""
    mask, count = (1 << bits) - 1, problem.x.size
    return circle_of(problem, (genes & mask) % count, (genes >> bits & mask) % count, (genes >> 2 * bits) % count)


@kernel
def breed(parents: np.ndarray, children: np.ndarray, length: int, wheel: np.ndarray, rng: np.ndarray) -> None:
    """The elite unchanged, then pairs by roulette wheel, one-point crossover and mutation of `length` bits."""
    for i in range(parents.size):
        set_weight(wheel, i, parents[i].fitness)
    _keep_elite(parents, children)
    for i in range(ELITE, children.size, 2):
        first, second = parents[_spin(wheel, parents.size, rng)].genes, parents[_spin(wheel, parents.size, rng)].genes
        if uniform(rng) < CROSSOVER:
            swapped = (first ^ second) & ((2 << random_below(rng, length - 1)) - 1)
            first, second = first ^ swapped, second ^ swapped
        children[i].genes, children[i + 1].genes = _mutate(first, length, rng), _mutate(second, length, rng)


@step
def _keep_elite(parents: np.ndarray, children: np.ndarray) -> None:
    best, second = (0, 1) if parents[0].fitness >= parents[1].fitness else (1, 0)
    for i in range(2, parents.size):
        if parents[i].fitness > parents[best].fitness:
            best, second = i, best
        elif parents[i].fitness > parents[second].fitness:
            second = i
    children[0].genes, children[0].fitness = parents[best].genes, parents[best].fitness
    children[1].genes, children[1].fitness = parents[second].genes, parents[second].fitness


@inline
def _spin(wheel: np.ndarray, count: int, rng: np.ndarray) -> int:
    """A roulette wheel is the draw of Eq. 2, with fitness for probability."""
    return select(wheel, rng) if has_actions(wheel) else random_below(rng, count)


@step
def _mutate(genes: int, length: int, rng: np.ndarray) -> int:
    for bit in range(length):
        genes ^= int(uniform(rng) < MUTATION) << bit
    return genes
