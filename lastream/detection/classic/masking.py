"""Several circles from a search that finds one (section 4.3): find, mask, and search again."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lastream.detection.classic.continuity import TURN, seen_sectors, tolerance_px, unbroken_arcs
from lastream.detection.classic.matching import beta
from lastream.detection.classic.scene import Scene
from lastream.detection.triplets import Triple
from lastream.geometry import Circle

Search = Callable[[Scene], Triple | None]

M_TH = 0.1
_MASK_MARGIN_PX = 1.0  # beyond the tolerance, so that no stubs are left beside a masked rim
_ROUND_COST, _POINT_COST = 100_000, 15


class Continuity(NamedTuple):
    """What a circle must show, as shares of its whole rim."""

    least_arc: float
    least_total: float


WHOLE_CIRCLES = Continuity(least_arc=1 / 6, least_total=1 / 3)


def find_in_turn(scene: Scene, search: Search, continuity: Continuity = WHOLE_CIRCLES) -> Iterator[Circle]:
    """Ends when the best circle matches less than M_th, or the budget is spent. Discontinuous ones are only masked."""
    while scene.x.size >= 3 and scene.budget[0] > 0:
        found = search(scene)
        if found is None or beta(scene, found) < M_TH:
            return
        circle, rest = claim(scene, found, continuity)
        if circle:
            yield circle
        mask(scene, rest)
        scene = rest


def claim(scene: Scene, found: Triple, continuity: Continuity = WHOLE_CIRCLES) -> tuple[Circle | None, Scene]:
    """The circle with its arcs, or None if it is not continuous, and the scene without its points."""
    x, y, radius = found
    distance, tolerance = np.abs(offsets(scene, found)), tolerance_px(radius)
    on_rim, kept = distance <= tolerance, distance > tolerance + _MASK_MARGIN_PX
    rest = scene._replace(x=scene.x[kept], y=scene.y[kept])
    arcs = unbroken_arcs(np.arctan2(scene.y[on_rim] - y, scene.x[on_rim] - x), radius, continuity.least_arc)
    coverage = float(arcs[:, 1].sum() / TURN)
    if coverage < continuity.least_total:
        return None, rest
    scatter = float(np.sqrt(np.mean(distance[on_rim] ** 2)))
    return Circle(x, y, radius, coverage, scatter, seen_sectors(arcs)), rest


def mask(scene: Scene, rest: Scene) -> None:
    """Erase the scene's points from the edge map, but for those of `rest`."""
    scene.edges[scene.y, scene.x] = 0
    scene.edges[rest.y, rest.x] = 255


def offsets(scene: Scene, circle: Triple) -> np.ndarray:
    """How far outside the circle each edge point lies."""
    scene.budget[0] -= _ROUND_COST + _POINT_COST * scene.x.size
    return np.hypot(scene.x - circle[0], scene.y - circle[1]) - circle[2]
