"""Runs Canny's marking without the linking that follows it."""

import numba
import numpy as np

from lastream.imaging.edges import mark_edges
from lastream.imaging.pyramid import level_of


@numba.njit(_nrt=False)  # without reference counting, like the steps that it calls
def _mark(pyramid, tiles, edges):
    mark_edges(level_of(pyramid, 0), tiles, edges)


def mark(pyramid, edges, drawn=True):
    """Mark the edges of level 0 in the tiles that are `drawn`, and return the marks."""
    tiles = np.zeros([(side + 1) // 2 for side in edges.blocks.shape], [("drawn", bool)])
    tiles["drawn"] = drawn
    _mark(pyramid, tiles.ravel(), edges)
    return edges.marks
