"""Section 4.4: an arc, an ellipse or another curve as a chain of circles."""

from itertools import islice

from lastream.detection.classic.finder import SEARCHES
from lastream.detection.classic.masking import Continuity, find_in_turn
from lastream.detection.classic.scene import Scene
from lastream.geometry import Circle

_PIECES = Continuity(least_arc=1 / 16, least_total=1 / 16)  # a piece of a curve is a small part of its circle


def approximate_edges(scene: Scene, count: int, method: str) -> list[Circle]:
    """Up to `count` circles in the order found. Each fits edges that those before it left."""
    return list(islice(find_in_turn(scene, SEARCHES[method], _PIECES), count))
