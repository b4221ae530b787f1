"""Decides which circles are parts in their own right, and which are features of something that is not round."""

from collections.abc import Sequence

import cv2
import numpy as np

from lastream.geometry import Circle
from lastream.objects.blobs import Blob
from lastream.objects.cells import Grid
from lastream.objects.masks import RING
from lastream.objects.rims import WHOLE_SCORE, Rims, has_size, seen_places
from lastream.tracking.sightings import Sighting, outlined

FRINGE_RADII = 1.2  # what ends within this of a round part is its burr, or its ovality
SURROUNDED = 0.55  # share of a rim
TOUCHING = 0.25  # a whole rim with no more than this share beside a blob merely lies against it
REMAINDER = 0.8  # of an arc's radius; a smaller blob on it is what its circle fails to cover
OUTSIDE_CELLS = 2.5


def without_fringes(blobs: list[Blob], discs: np.ndarray, grid: Grid) -> list[Blob]:
    """`discs` are in cells."""
    if not (blobs and len(discs)):
        return blobs
    fringe = np.zeros(grid.shape, np.uint8)
    grid.paint(fringe, discs, 1, FRINGE_RADII)
    return [blob for blob in blobs if not fringe[blob.border[:, 1], blob.border[:, 0]].all()]


def find_holders(
    blobs: list[Blob], rims: Rims, is_disc: Sequence[bool], grid: Grid, part_px: float | None
) -> dict[int, int]:
    """The blob that each rim is a feature of, by their numbers, for the rims that are features."""
    holders: dict[int, int] = {}
    if not rims.circles:
        return holders
    for number in sorted(range(len(blobs)), key=lambda n: -blobs[n].radius_cells):  # the smallest has the last word
        blob, inside = blobs[number], np.zeros(grid.shape, np.uint8)
        cv2.fillPoly(inside, [blob.border], 1)
        beyond, within = (grid.rings(inside, rims.cells, cells) for cells in (OUTSIDE_CELLS, -1.0))
        for n in (beyond | within).any(axis=1).nonzero()[0].tolist():
            rim = rims.circles[n]
            needed = _share_needed(rim, blob, grid, part_px)
            if _share_held(rim, is_disc[n], beyond[n], within[n]) > needed:
                holders[n] = number
    return holders


def _share_needed(rim: Circle, blob: Blob, grid: Grid, part_px: float | None) -> float:
    """How much of a rim a blob must lie along, for the two to be one thing."""
    blob_radius_px = blob.radius_cells * grid.cell_px
    is_lesser = rim.radius < blob_radius_px and not has_size(rim.radius, part_px)
    if rim.score >= WHOLE_SCORE:
        return TOUCHING if is_lesser else SURROUNDED
    is_remainder = blob_radius_px < REMAINDER * rim.radius and not blob.is_cut(grid.shape)
    return 0.0 if is_lesser or is_remainder else SURROUNDED


def _share_held(rim: Circle, is_disc: bool, beyond: np.ndarray, within: np.ndarray) -> float:
    """A disc has been cut out of the blob, so only what lies beyond it tells."""
    seen = seen_places(rim)
    on_arcs = (beyond if is_disc else beyond | within)[seen]
    return max(np.count_nonzero(on_arcs) / max(len(on_arcs), 1), np.count_nonzero(beyond) / len(beyond))


def as_sighting(blob: Blob, held: Sequence[Circle], discs: Sequence[Circle], grid: Grid, faint: bool) -> Sighting:
    """`held` are all its circles. `discs` are those of them that were cut out of the blob."""
    outline = grid.to_px(blob.border)
    if protruding := [disc for disc in discs if cv2.pointPolygonTest(outline, disc[:2], True) < disc.radius]:
        places = np.concatenate([complex(disc.x, disc.y) + disc.radius * RING for disc in protruding])
        whole = np.vstack([outline, np.column_stack([places.real, places.imag]).astype(np.float32)])
        outline = cv2.convexHull(whole).reshape(-1, 2)
    cut = blob.is_cut(grid.shape)
    return outlined(outline, held, cut, faint)
