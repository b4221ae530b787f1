"""How much of a circle lies on edge pixels. Test points outside the image are left out (section 3.3)."""

import numpy as np

from lastream.detection.classic.scene import Scene
from lastream.detection.triplets import Triple
from lastream.jit import inline, kernel, step

TEST_POINTS = 128  # N_s of Eq. 10
_COS = np.cos(2 * np.pi * np.arange(TEST_POINTS) / TEST_POINTS)
_SIN = np.sin(2 * np.pi * np.arange(TEST_POINTS) / TEST_POINTS)


@kernel
def beta(scene: Scene, circle: Triple) -> float:
    """Eq. 8, on the pixels of the midpoint circle algorithm, each counted once."""
    column, row, radius = _nearest(circle[0]), _nearest(circle[1]), _nearest(circle[2])
    x, y, decision = radius, 0, 1 - radius
    hits, tested = 0, 0
    while y <= x:
        for mirrored in range(2 if 0 < y < x else 1):
            dx, dy = (y, x) if mirrored else (x, y)
            for _ in range(4):
                inside, hit = _test(scene.edges, column + dx, row + dy)
                hits, tested = hits + hit, tested + inside
                dx, dy = -dy, dx
        y += 1
        if decision >= 0:
            x -= 1
            decision -= 2 * x
        decision += 2 * y + 1
    scene.budget[0] -= 8 * y
    return hits / max(tested, 1)


@step
def sampled_match(scene: Scene, circle: Triple) -> float:
    """The genetic algorithm's fitness: Eq. 8 on the evenly spaced points of Eq. 10."""
    x, y, radius = circle
    hits, tested = 0, 0
    for i in range(TEST_POINTS):
        inside, hit = _test(scene.edges, _nearest(x + radius * _COS[i]), _nearest(y + radius * _SIN[i]))
        hits, tested = hits + hit, tested + inside
    scene.budget[0] -= TEST_POINTS
    return hits / max(tested, 1)


@inline
def _nearest(value: float) -> int:
    return int(np.floor(value + 0.5))


@inline
def _test(edges: np.ndarray, column: int, row: int) -> tuple[int, int]:
    """Whether a pixel is in the image, and Eq. 9."""
    if 0 <= row < edges.shape[0] and 0 <= column < edges.shape[1]:
        return 1, int(edges[row, column] != 0)
    return 0, 0
