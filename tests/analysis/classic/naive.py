"""Slow, obvious twins of the classic methods' formulas."""

import math
from fractions import Fraction
from itertools import combinations

import numpy as np


def circle(p1, p2, p3):
    """Eqs. 4 to 6 in exact arithmetic, with the slip in Eq. 5 put right: x, y and the radius squared, or None."""
    (x1, y1), (x2, y2), (x3, y3) = p1, p2, p3
    below = 4 * ((x2 - x1) * (y3 - y1) - (x3 - x1) * (y2 - y1))
    if below == 0:
        return None
    s2, s3 = x2**2 + y2**2 - x1**2 - y1**2, x3**2 + y3**2 - x1**2 - y1**2
    x = Fraction(s2 * 2 * (y3 - y1) - 2 * (y2 - y1) * s3, below)
    y = Fraction(2 * (x2 - x1) * s3 - s2 * 2 * (x3 - x1), below)
    return x, y, (x - x1) ** 2 + (y - y1) ** 2


def actions(problem):
    """Steps 1 and 2, listed."""
    circles = {
        circle(*triplet) for triplet in combinations(zip(problem.x.tolist(), problem.y.tolist(), strict=True), 3)
    }
    circles = sorted((float(x), float(y), math.sqrt(square)) for x, y, square in circles - {None})
    return [found for found in circles if problem.min_radius <= found[2] <= problem.max_radius]


def nearest(value):
    return math.floor(value + 0.5)


def midpoint_pixels(x, y, radius):
    """In each row of an octant, the pixel nearest to the circle."""
    x, y, radius = nearest(x), nearest(y), nearest(radius)
    octant = [(nearest(math.sqrt(radius**2 - b**2)), b) for b in range(radius + 1)]
    quadrant = [point for a, b in octant if b <= a for point in ((a, b), (b, a))]
    return {(x + i * a, y + j * b) for a, b in quadrant for i in (1, -1) for j in (1, -1)}


def match(edges, pixels):
    """Eqs. 8 and 9."""
    inside = [edges[y, x] != 0 for x, y in pixels if 0 <= y < edges.shape[0] and 0 <= x < edges.shape[1]]
    return sum(inside) / max(len(inside), 1)


def learn(betas, theta, rng):
    """Steps 3 to 9 on a full vector of probabilities."""
    p = np.full(len(betas), 1 / len(betas))
    k = 0
    while k < len(betas) / 2:
        chosen = np.argmax(np.cumsum(p) > rng.random())
        gain = theta * betas[chosen]
        p = np.where(np.arange(p.size) == chosen, p + gain * (1 - p), p - gain * p)
        k += 1
    return p
