"""Canny's marks on their own."""

import numba
import numpy as np

from lastream.imaging.edges import mark_edges
from lastream.imaging.pyramid import level_of


@numba.njit(_nrt=False)  # as the steps are, which return arrays without counting their references
def _mark(pyramid, tiles, edges):
    mark_edges(level_of(pyramid, 0), tiles, edges)


def mark(pyramid, edges, drawn=True):
    tiles = np.zeros([(side + 1) // 2 for side in edges.blocks.shape], [("drawn", bool)])
    tiles["drawn"] = drawn
    _mark(pyramid, tiles.ravel(), edges)
    return edges.marks
