"""Which circles are features of a blob, such as the bore of a nut or the head of a bolt, and no objects themselves."""

import math

import cv2
import numpy as np

from lastream.kernels.jit import kernel
from lastream.kernels.simd import bits, count_bits, greatest, where
from lastream.scene.segmentation.blobs import Blob
from lastream.scene.segmentation.grid import RING_CELLS, Grid, ring_of
from lastream.scene.segmentation.rims import FRINGE_RADII, WHOLE_SCORE, OuterRims, seen_cells
from lastream.values.geometry import Circle

SURROUNDED = 0.55  # share of a rim
TOUCHING = 0.25  # a whole rim with no more than this share beside a blob merely lies against it
REMAINDER = 0.8  # of an arc's radius; a smaller blob on it is what its circle fails to cover
OUTSIDE_CELLS = 2.5
WHISKER_CELLS = 2.5  # the most mean width, between the centres of the cells on its two sides

_CLAIM = np.dtype([("number", np.int64), ("label", np.int64), ("share", np.float64)])


def find_holders(blobs: list[Blob], rims: OuterRims, grid: Grid) -> dict[int, int]:
    """The blob that each rim is a feature of, by their numbers, for the rims that are features."""
    if not (blobs and len(rims.cells)):
        return {}
    labels, holders, claims = np.zeros(grid.shape, np.uint8), {}, np.empty(len(rims.cells), _CLAIM)
    by_size = sorted(range(len(blobs)), key=lambda n: -blobs[n].radius_cells)[:255]
    for label, number in enumerate(by_size, 1):
        cv2.fillPoly(labels, [blobs[number].border], label)
    for n, label, share in claims[: _claim(labels, rims.found.rows, *rims[1:], claims)].tolist():
        if share > _share_needed(rims.circle(n), rims.kinds.item(n)[0], blobs[by_size[label - 1]], grid):
            holders[n] = by_size[label - 1]
    for number, blob in enumerate(blobs):
        if blob.area <= WHISKER_CELLS * 2 * blob.radius_cells:
            n = _disc_under(blob.border, blob.radius_cells, rims.cells, rims.kinds, grid.blur_cells)
            holders = {n: number} | holders if n >= 0 else holders
    return holders


def _share_needed(rim: Circle, has_size: bool, blob: Blob, grid: Grid) -> float:
    """How much of a rim a blob must lie along, for the two to be one object."""
    blob_radius_px = blob.radius_cells * grid.cell_px
    if rim.oval and has_size:  # a blob is the rest of a ragged part, or else a heap's remains
        return TOUCHING if blob_radius_px < FRINGE_RADII * rim.half_axes[0] else math.inf
    is_lesser = rim.radius < blob_radius_px and not has_size
    if rim.score >= WHOLE_SCORE:
        return TOUCHING if is_lesser else SURROUNDED
    is_remainder = blob_radius_px < REMAINDER * rim.radius and not blob.is_cut
    return 0.0 if is_lesser or is_remainder else SURROUNDED


@kernel
def _claim(
    labels: np.ndarray, rows: np.ndarray, cells: np.ndarray, reaches: np.ndarray, kinds: np.ndarray, claims: np.ndarray
) -> int:
    """For each rim that blobs lie along, note the label with the greatest share of it. Gives the number of claims."""
    count = 0
    for n in range(rows.size):
        along = beyond = ring_of(labels, reaches[n], OUTSIDE_CELLS)
        if not kinds[n].is_disc:  # a disc has been cut out, so only what is beyond it tells
            within = ring_of(labels, cells[n], -1.0)
            along = where(within > 0, within, beyond)
        claim, seen, label = claims[count], seen_cells(rows[n]), greatest(max(along, beyond))
        claim.number, claim.share, count = n, -1.0, count + (label > 0)
        while label:
            on_arcs = count_bits(bits(seen & (along == label))) / max(count_bits(bits(seen)), 1)
            share = max(on_arcs, count_bits(bits(beyond == label)) / RING_CELLS)
            if share >= claim.share:
                claim.label, claim.share = label, share
            label = greatest(max(where(along < label, along, 0), where(beyond < label, beyond, 0)))
    return count


@kernel
def _disc_under(border: np.ndarray, radius: float, cells: np.ndarray, kinds: np.ndarray, blur_cells: float) -> int:
    """The disc that a whisker stands on, or -1. A ring of samples would miss something so thin."""
    for n in range(len(cells)):
        if kinds[n].is_disc and abs(border[0, 0] - cells[n, 0]) < cells[n, 2] + 2 * (radius + blur_cells + 1):
            foot, tip = np.inf, 0.0
            for i in range(len(border)):
                distance = np.sqrt((border[i, 0] - cells[n, 0]) ** 2 + (border[i, 1] - cells[n, 1]) ** 2)
                foot, tip = min(foot, distance), max(tip, distance)
            # It leads away from the rim, as a glint along the rim or a scratch that passes by does not.
            if 0 < foot - cells[n, 2] < blur_cells + 1.5 and tip - foot > radius:
                return n
    return -1
