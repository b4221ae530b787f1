"""Canny's edges of a whole image, as a picture."""

import numpy as np

from lastream.imaging.chains import LINKED, EdgeLevel, chain_points, edge_marks, next_seed, trace_chain
from lastream.imaging.edges import EdgeRows, edge_rows, mark_edges
from lastream.imaging.planes import PlaneMaker
from lastream.imaging.pyramid import Pyramid, PyramidMaker, level_of
from lastream.jit import kernel


def edge_map(image: np.ndarray) -> np.ndarray:
    """255 on the full-resolution edges that the detector works from, and 0 elsewhere."""
    planes = PlaneMaker()(image)
    _, height, width = planes.shape
    marks = edge_marks(height, width)
    if min(height, width) >= 5:
        _link_all(PyramidMaker(planes.shape, 1)(planes), edge_rows(width), marks, chain_points())
    return (marks[:, :width] == LINKED) * np.uint8(255)


@kernel
def _link_all(pyramid: Pyramid, rows: EdgeRows, marks: np.ndarray, points: np.ndarray) -> None:
    image = level_of(pyramid, 0)
    mark_edges(image, np.int64(2), marks.shape[0] - 2, rows, marks)
    edges = EdgeLevel(image, marks)
    for y in range(marks.shape[0]):
        x = next_seed(marks[y], 0)
        while x >= 0:
            trace_chain(edges, x, y, points)
            x = next_seed(marks[y], x)
