"""Decides which circles are parts in their own right, and which are features of something that is not round."""

from collections.abc import Sequence

import cv2
import numpy as np

from lastream.geometry import SECTORS, Circle
from lastream.objects.blobs import Blob
from lastream.objects.cells import Grid
from lastream.tracking.sightings import Sighting, outlined

SIZE_TOLERANCE = 0.2  # within which a circle has the part's size
WHOLE_SCORE = 0.7
FRINGE_RADII = 1.2  # what ends within this of a round part is its burr, or its ovality
SURROUNDED = 0.55  # share of a rim
RING_STEP = 2  # sectors
RING = np.exp(2j * np.pi * (np.arange(0, SECTORS, RING_STEP) + 0.5) / SECTORS)


def has_size(radius: float, part_px: float | None) -> bool:
    return part_px is not None and abs(2 * radius - part_px) <= SIZE_TOLERANCE * part_px


def is_convincing(rim: Circle, part_px: float | None) -> bool:
    """A short arc of another size may be no more than the rounded corner of something."""
    return rim.score >= WHOLE_SCORE or has_size(rim.radius, part_px)


def rings(circles: Sequence[Circle], offset_px: float) -> np.ndarray:
    """Places round each circle, `offset_px` outside it."""
    centres = np.array([complex(circle.x, circle.y) for circle in circles], complex)
    return centres[:, None] + np.array([circle.radius + offset_px for circle in circles])[:, None] * RING


def without_fringes(blobs: list[Blob], discs: Sequence[Circle], grid: Grid) -> list[Blob]:
    if not (blobs and discs):
        return blobs
    fringe = np.zeros(grid.shape, np.uint8)
    grid.paint(fringe, discs, 1, FRINGE_RADII)
    return [blob for blob in blobs if not fringe[blob.border[:, 1], blob.border[:, 0]].all()]


def find_holders(
    blobs: list[Blob], rims: Sequence[Circle], is_disc: Sequence[bool], grid: Grid, part_px: float | None
) -> dict[int, int]:
    """The blob that each rim is a feature of, by their numbers, for the rims that are features."""
    if not (blobs and rims):
        return {}
    labels = np.zeros(grid.shape, np.uint16)
    for number in sorted(range(len(blobs)), key=lambda n: -blobs[n].radius_cells):
        cv2.fillPoly(labels, [blobs[number].border], number + 1)
    outside, inside = (grid.read(labels, rings(rims, cells * grid.cell_px)) for cells in (2.5, -1.0))
    holders = {}
    for n in np.flatnonzero((outside | inside).any(axis=1)).tolist():
        rim, seen = rims[n], _seen(rims[n])
        around = outside[n] if is_disc[n] else np.maximum(outside[n], inside[n])[seen]
        if not around.any():
            continue
        label = int(np.bincount(around[around > 0]).argmax())
        share = max(np.mean(around == label), np.mean(outside[n][seen] == label) if seen.any() else 0)
        is_lesser = rim.radius < blobs[label - 1].radius_cells * grid.cell_px and not has_size(rim.radius, part_px)
        if share >= SURROUNDED or (is_lesser and (part_px is not None or rim.score < WHOLE_SCORE)):
            holders[n] = label - 1
    return holders


def as_sighting(blob: Blob, held: Sequence[Circle], discs: Sequence[Circle], grid: Grid, faint: bool) -> Sighting:
    """`held` are all its circles. `discs` are those of them that were cut out of the blob."""
    outline = grid.to_px(blob.border)
    if discs:
        places = rings(discs, 0).ravel()
        whole = np.vstack([outline, np.column_stack([places.real, places.imag]).astype(np.float32)])
        outline = cv2.convexHull(whole).reshape(-1, 2)
    left, top, width, height = cv2.boundingRect(blob.border)
    cut = min(left, top, grid.shape[1] - left - width, grid.shape[0] - top - height) == 0
    return outlined(outline, held, cut, faint)


def _seen(rim: Circle) -> np.ndarray:
    return np.array([rim.seen >> sector & 1 for sector in range(0, SECTORS, RING_STEP)], bool)
