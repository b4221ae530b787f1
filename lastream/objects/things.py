"""Decides which circles are parts in their own right, and which are features of something that is not round."""

from collections.abc import Sequence
from itertools import compress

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
    if not (blobs and rims.circles):
        return {}
    labels, holders = np.zeros(grid.shape, np.uint8), {}
    by_size = sorted(range(len(blobs)), key=lambda n: -blobs[n].radius_cells)[:255]
    for label, number in enumerate(by_size, 1):
        cv2.fillPoly(labels, [blobs[number].border], label)
    beyond, within = (grid.rings(labels, rims.cells, cells) for cells in (OUTSIDE_CELLS, -1.0))
    for n in (beyond | within).any(axis=1).nonzero()[0].tolist():
        label, share = _best_holder(rims.circles[n], is_disc[n], beyond[n].tolist(), within[n].tolist())
        if label and share > _share_needed(rims.circles[n], blobs[by_size[label - 1]], grid, part_px):
            holders[n] = by_size[label - 1]
    return holders


def _share_needed(rim: Circle, blob: Blob, grid: Grid, part_px: float | None) -> float:
    """How much of a rim a blob must lie along, for the two to be one thing."""
    blob_radius_px = blob.radius_cells * grid.cell_px
    is_lesser = rim.radius < blob_radius_px and not has_size(rim.radius, part_px)
    if rim.score >= WHOLE_SCORE:
        return TOUCHING if is_lesser else SURROUNDED
    is_remainder = blob_radius_px < REMAINDER * rim.radius and not blob.is_cut(grid.shape)
    return 0.0 if is_lesser or is_remainder else SURROUNDED


def _best_holder(rim: Circle, is_disc: bool, beyond: list[int], within: list[int]) -> tuple[int, float]:
    """The label that lies along most of a rim, and its share. A disc has been cut out, so only what is beyond tells."""
    along = beyond if is_disc else [inner or outer for inner, outer in zip(within, beyond, strict=True)]
    on_arcs = list(compress(along, seen_places(rim))) or [0]
    shares = {
        label: max(on_arcs.count(label) / len(on_arcs), beyond.count(label) / len(beyond))
        for label in {*along, *beyond} - {0}
    }
    return max(shares.items(), key=lambda item: item[1], default=(0, 0.0))


def as_sighting(blob: Blob, held: Sequence[Circle], discs: Sequence[Circle], grid: Grid, faint: bool) -> Sighting:
    """`held` are all its circles. `discs` are those of them that were cut out of the blob."""
    outline = grid.to_px(blob.border)
    if protruding := [disc for disc in discs if cv2.pointPolygonTest(outline, disc[:2], True) < disc.radius]:
        places = np.concatenate([complex(disc.x, disc.y) + disc.radius * RING for disc in protruding])
        whole = np.vstack([outline, np.column_stack([places.real, places.imag]).astype(np.float32)])
        outline = cv2.convexHull(whole).reshape(-1, 2)
    cut = blob.is_cut(grid.shape)
    return outlined(outline, held, cut, faint)
