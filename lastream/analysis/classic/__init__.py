"""The detectors of Cuevas et al., "Circle detection on images using Learning Automata": its own, and others.

Sections and equations in this package are that paper's. docs/paper.md says how its gaps were filled.
"""

from functools import partial
from itertools import islice
from time import perf_counter

import numpy as np

from lastream.analysis.classic import genetic, hough, paper
from lastream.analysis.classic.problem import ContinuityTest, Problem, Search, find_in_turn, make_problem
from lastream.detection.rim import NO_HINT, RIM
from lastream.imaging.edges import edge_map
from lastream.values.geometry import Circle

SEARCHES: dict[str, Search] = {"paper": paper.search, "ga": genetic.search, "irht": hough.search_irht}
_PIECES = ContinuityTest(least_arc=1 / 16, least_total=1 / 16)  # a piece of a curve is a small part of its circle
_LEAST_POINTS = 40  # 5 % of the last piece of a curve would make too few triplets


class ClassicFinder:
    """Searches each image afresh: these methods take no hints."""

    def __init__(self, method: str, min_radius: float, max_radius: float | None, seed: int) -> None:
        self._method, self._radii, self._seed = method, (min_radius, max_radius), seed
        self.search_s = 0.0  # time spent searching the last image; the rest went on edges
        self.gave_up = False  # on that image, as its budget was spent

    def find(self, image: np.ndarray, frame_index: int, hints: np.ndarray, warm_frame: int | None = None) -> np.ndarray:
        problem = make_problem(edge_map(image), *self._radii, self._seed, frame_index)
        start = perf_counter()
        if self._method == "hough":
            circles = hough.find_with_opencv(problem)
        else:
            circles = list(find_in_turn(problem, SEARCHES[self._method]))
        self.search_s, self.gave_up = perf_counter() - start, bool(problem.budget[0] <= 0)
        return _as_rims(circles)


def approximate_edges(problem: Problem, count: int, method: str) -> list[Circle]:
    """Section 4.4: a curve as up to `count` circles. Each is fitted to the edges that those before it left."""
    search = partial(paper.search, least_points=_LEAST_POINTS) if method == "paper" else SEARCHES[method]
    return list(islice(find_in_turn(problem, search, _PIECES), count))


def _as_rims(circles: list[Circle]) -> np.ndarray:
    rims = np.zeros(len(circles), RIM)
    for rim, circle in zip(rims, circles, strict=True):
        rim["centre"] = complex(circle.x, circle.y)
        rim["radius"], rim["coverage"], rim["radius_sigma"], rim["seen"] = circle[2:6]
    rims["hint"] = NO_HINT
    return rims
