"""Decides which circles are features of a blob, like a nut's bore, and which blobs belong to a part, like its tail."""

import math
from typing import NamedTuple

import numpy as np

from lastream.detection.ellipse import length
from lastream.kernels.jit import kernel
from lastream.kernels.simd import bits, count_bits, greatest, total, where
from lastream.scene.segmentation.background import PEDESTAL
from lastream.scene.segmentation.blobs import Blob, CellFrame
from lastream.scene.segmentation.grid import NEUTRAL, RING_CELLS, Grid, distance_outside, ring_of
from lastream.scene.segmentation.rims import OUTSIDE_CELLS, WHOLE_SCORE, OuterRims, seen_cells
from lastream.values.geometry import Circle

SURROUNDED_SHARE = 0.55  # a rim with more than this share beside a blob is a feature of it
TOUCHING_SHARE = 0.25  # a whole rim with no more than this share beside a blob merely lies against it
REMAINDER_RADII = 0.8  # of a rim; a smaller blob on it may be the rest of the part, which its ellipse fails to cover
ATTACHED_RADII = 0.5  # of a rough part: its corners and its tail end within this distance of its rim
WHISKER_CELLS = 2.5  # the most mean width of a whisker, between the centres of the cells on its two sides
SAME_HUE = 0.25  # the most difference in chroma over luma, as a share of the part's own plus this for dull colours
FACE_RADII = 0.7  # where a part's colour is read

_TO_FACE = np.array([1, 1, FACE_RADII, FACE_RADII, FACE_RADII])
_CONTACT = np.dtype([("number", np.int64), ("label", np.int64), ("share", np.float64)])


class SortedBlobs(NamedTuple):
    loose: list[Blob]  # those that are objects of their own
    attached: dict[int, list[Blob]]  # the others, by the number of the round object that they belong to


def attach(blobs: list[Blob], rims: OuterRims, frame: CellFrame, grid: Grid, is_stream: bool) -> SortedBlobs:
    """Sort blobs into loose objects and pieces of round ones.

    A whisker belongs to the disc that it touches, and a blob close round a rough part does if it has the part's colour.
    In a stream, such a blob that reaches further is dropped: it is a neighbour in a heap, counted once its rim shows.
    """
    result = SortedBlobs([], {})
    for blob in blobs:
        number, start, end = _nearest_rim(blob.border, blob.radius_cells, rims.cells, rims.kinds)
        touches = start < grid.blur_cells + 1.5
        is_thin = blob.area <= WHISKER_CELLS * 2 * blob.radius_cells
        if number >= 0 and rims.kinds["is_rough"][number]:
            is_attached = end < ATTACHED_RADII * rims.cells.item(number, 2)
            is_on_rim = end < grid.blur_cells or (is_attached and touches and is_thin)
            is_near = is_attached or (touches and is_stream)
            belongs = is_on_rim or (is_near and _has_hue_of(blob, rims.cells[number], frame))
        else:  # a whisker points away from the rim, unlike a glint along the rim or a scratch that passes by
            belongs = is_attached = touches and is_thin and 0 < start < end - blob.radius_cells
        if not belongs:
            result.loose.append(blob)
        elif is_attached:
            result.attached.setdefault(number, []).append(blob)
    return result


def find_containers(blobs: list[Blob], rims: OuterRims, grid: Grid) -> dict[int, int]:
    """Map the number of each rim that is a feature of a blob to the number of that blob."""
    if not blobs or rims.kinds["is_part"].all():
        return {}
    labels = np.zeros(grid.shape, np.uint8)
    by_size = sorted(range(len(blobs)), key=lambda n: -blobs[n].radius_cells)[:255]
    for label, number in enumerate(by_size, 1):
        np.copyto(labels[blobs[number].slices], label, where=blobs[number].within.view(bool))
    contacts = np.empty(len(rims.cells), _CONTACT)
    count = _find_contacts(labels, rims.found.rows, rims.cells, rims.kinds, contacts)
    containers = {}
    for n, label, share in contacts[:count].tolist():
        number = by_size[label - 1]
        if share > _share_needed(rims.circle(n), rims.kinds["has_size"][n], blobs[number], grid):
            containers[n] = number
    return containers


def _has_hue_of(blob: Blob, part: np.ndarray, frame: CellFrame) -> bool:
    """Return whether a blob has a part's colour, in any shade."""
    tones = np.zeros((2, len(frame.planes)))
    _mean_tones(frame.planes, frame.difference.contrast, frame.threshold, blob.within, blob.box, part * _TO_FACE, tones)
    blob_hue, part_hue = ([(c - NEUTRAL) / (luma + PEDESTAL) for c in chroma] for luma, *chroma in tones.tolist())
    return math.dist(blob_hue, part_hue) < SAME_HUE * (math.hypot(*part_hue) + SAME_HUE)


@kernel
def _mean_tones(
    planes: np.ndarray,
    contrast: np.ndarray,
    threshold: float,
    within: np.ndarray,
    box: tuple[int, int, int, int],
    ring: np.ndarray,
    tones: np.ndarray,
) -> None:
    """Fill the first row of `tones` with the mean of a blob's foreground, and the second with that of a ring."""
    left, top, width, height = box
    for c in range(len(planes)):
        level_sum = count = 0
        for row in range(top, top + height):
            for column in range(left, left + width):
                if within[row - top, column - left] and contrast[row, column] > threshold:
                    level_sum += planes[c, row, column]
                    count += 1
        tones[0, c] = level_sum / max(count, 1)
        tones[1, c] = total(ring_of(planes[c], ring, 0.0)) / RING_CELLS


def _share_needed(rim: Circle, has_size: bool, blob: Blob, grid: Grid) -> float:
    """Return the share of a rim that a blob must lie along, for the two to be one object."""
    blob_radius_px = blob.radius_cells * grid.cell_px
    is_smaller = rim.radius < blob_radius_px and not has_size
    if rim.score >= WHOLE_SCORE:
        return TOUCHING_SHARE if is_smaller else SURROUNDED_SHARE
    is_remainder = blob_radius_px < REMAINDER_RADII * rim.radius and not blob.is_cut
    return 0.0 if is_smaller or is_remainder else SURROUNDED_SHARE


@kernel
def _find_contacts(
    labels: np.ndarray, rows: np.ndarray, cells: np.ndarray, kinds: np.ndarray, contacts: np.ndarray
) -> int:
    """For each rim that blobs lie along, note the label with the greatest share of it. Returns the number of those."""
    count = 0
    for n in range(rows.size):
        if kinds[n].is_part:
            continue
        along = beyond = ring_of(labels, cells[n], OUTSIDE_CELLS)
        if not kinds[n].is_disc:  # a disc has been cleared from the foreground, so no blob lies within it
            within = ring_of(labels, cells[n], -max(0.15 * cells[n, 2], 1.0))
            along = where(within > 0, within, beyond)
        seen = seen_cells(rows[n])
        label = greatest(max(along, beyond))
        contact = contacts[count]
        contact.number = n
        contact.share = -1.0
        count += label > 0
        while label:
            on_arcs = count_bits(bits(seen & (along == label))) / max(count_bits(bits(seen)), 1)
            share = max(on_arcs, count_bits(bits(beyond == label)) / RING_CELLS)
            if share >= contact.share:
                contact.label, contact.share = label, share
            label = greatest(max(where(along < label, along, 0), where(beyond < label, beyond, 0)))
    return count


@kernel
def _nearest_rim(border: np.ndarray, radius: float, cells: np.ndarray, kinds: np.ndarray) -> tuple[int, float, float]:
    """Return the number of the rim nearest to a blob, or -1, and how far outside that rim the blob starts and ends.

    Arcs that may be features of the blob are left out.
    """
    nearest, nearest_start, nearest_end = -1, np.inf, np.inf
    for n in range(len(cells)):
        rim_radius = cells[n, 2]
        counts = kinds[n].is_disc or (kinds[n].is_rough and radius < REMAINDER_RADII * rim_radius)
        reach = (1 + ATTACHED_RADII) * rim_radius + length(complex(cells[n, 3], cells[n, 4])) + 2 * radius
        if counts and abs(border[0, 0] - cells[n, 0]) < reach:
            start, end = np.inf, -np.inf
            for i in range(len(border)):
                distance = distance_outside(cells[n], border[i, 0], border[i, 1])
                start, end = min(start, distance), max(end, distance)
            is_surrounded = radius > rim_radius and start > 0 and ATTACHED_RADII * rim_radius < end < radius  # a bore
            if start < nearest_start and not is_surrounded:
                nearest, nearest_start, nearest_end = n, start, end
    return nearest, nearest_start, nearest_end


def exercise_containers() -> None:
    """Run the kernel that only some frames need, so that it does not compile in mid-stream."""
    planes = np.zeros((1, 1, 1), np.uint8)
    _mean_tones(planes, planes[0], 1.0, planes[0], (0, 0, 1, 1), np.zeros(5), np.zeros((2, 1)))
