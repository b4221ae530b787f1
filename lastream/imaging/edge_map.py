"""Canny's edges of a whole image, as a picture."""

import numpy as np

from lastream.imaging.chains import LINKED, EdgeLevel, chain_points, next_seed, trace_chain
from lastream.imaging.edges import EdgeMarker
from lastream.imaging.planes import PlaneMaker
from lastream.imaging.pyramid import Pyramid, PyramidMaker, level_of
from lastream.jit import kernel


def edge_map(image: np.ndarray) -> np.ndarray:
    """255 on the full-resolution edges that the detector works from, and 0 elsewhere."""
    planes = PlaneMaker()(image)
    _, height, width = planes.shape
    pyramid, marker = PyramidMaker(planes.shape, 1)(planes), EdgeMarker(0, height, width)
    marker.mark(pyramid, 0, height)
    _link_all(pyramid, marker.marks, chain_points())
    return (marker.marks[:, :width] == LINKED) * np.uint8(255)


@kernel
def _link_all(pyramid: Pyramid, marks: np.ndarray, points: np.ndarray) -> None:
    edges = EdgeLevel(level_of(pyramid, 0), marks)
    for y in range(marks.shape[0]):
        x = next_seed(marks[y], 0)
        while x >= 0:
            trace_chain(edges, x, y, points)
            x = next_seed(marks[y], x)
