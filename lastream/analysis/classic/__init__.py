"""The detector of Cuevas et al., "Circle detection on images using Learning Automata", and those it is compared with.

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
_CURVE_CONTINUITY = ContinuityTest(min_arc=1 / 16, min_total=1 / 16)  # a piece of a curve is a small part of its circle
_MIN_SAMPLE_POINTS = 40  # 5 % of the last piece of a curve would make too few triplets


class ClassicFinder:
    """Runs a classic method in place of the default `Finder`. It searches each image afresh, and ignores hints."""

    def __init__(self, method: str, min_radius: float, max_radius: float | None, seed: int) -> None:
        self._method = method
        self._radii = (min_radius, max_radius)
        self._seed = seed
        self.search_s = 0.0  # time spent searching the last image; the rest went on edges
        self.gave_up = False  # on that image, as its budget was spent

    def find(self, image: np.ndarray, frame_index: int, hints: np.ndarray, warm_frame: int | None = None) -> np.ndarray:
        """The circles in an image, as an array of RIM."""
        problem = make_problem(edge_map(image), *self._radii, self._seed, frame_index)
        start = perf_counter()
        if self._method == "hough":
            circles = hough.find_with_opencv(problem)
        else:
            circles = list(find_in_turn(problem, SEARCHES[self._method]))
        self.search_s = perf_counter() - start
        self.gave_up = bool(problem.budget[0] <= 0)
        return _as_rims(circles)


def approximate_edges(problem: Problem, count: int, method: str) -> list[Circle]:
    """Approximate a curve by up to `count` circles (section 4.4). Each fits the edges that the earlier ones left."""
    search = partial(paper.search, min_points=_MIN_SAMPLE_POINTS) if method == "paper" else SEARCHES[method]
    return list(islice(find_in_turn(problem, search, _CURVE_CONTINUITY), count))


def _as_rims(circles: list[Circle]) -> np.ndarray:
    rims = np.zeros(len(circles), RIM)
    for rim, circle in zip(rims, circles, strict=True):
        rim["centre"] = complex(circle.x, circle.y)
        rim["radius"] = circle.radius
        rim["coverage"] = circle.score
        rim["radius_sigma"] = circle.radius_sigma
        rim["seen"] = circle.seen
    rims["hint"] = NO_HINT
    return rims
