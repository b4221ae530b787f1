"""Section 4.4: an arc, an ellipse or another curve as a chain of circles."""

from functools import partial
from itertools import islice

from lastream.detection.classic import paper
from lastream.detection.classic.finder import SEARCHES
from lastream.detection.classic.masking import Continuity, find_in_turn
from lastream.detection.classic.scene import Scene
from lastream.geometry import Circle

_PIECES = Continuity(least_arc=1 / 16, least_total=1 / 16)  # a piece of a curve is a small part of its circle
_LEAST_POINTS = 40  # 5 % of the last piece of a curve would make too few triplets


def approximate_edges(scene: Scene, count: int, method: str) -> list[Circle]:
    """Up to `count` circles in the order found. Each fits edges that those before it left."""
    search = partial(paper.search, least_points=_LEAST_POINTS) if method == "paper" else SEARCHES[method]
    return list(islice(find_in_turn(scene, search, _PIECES), count))
