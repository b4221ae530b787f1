"""Which circles are features of a blob, as a nut's bore is, and which blobs are features of a part, as its tail is."""

from typing import NamedTuple

import cv2
import numpy as np

from lastream.detection.ellipse import length
from lastream.kernels.jit import kernel
from lastream.kernels.simd import bits, count_bits, greatest, where
from lastream.scene.segmentation.background import PEDESTAL
from lastream.scene.segmentation.blobs import Blob, Foreground
from lastream.scene.segmentation.grid import NEUTRAL, RING_CELLS, Grid, ring_of
from lastream.scene.segmentation.rims import OUTSIDE_CELLS, WHOLE_SCORE, OuterRims, seen_cells
from lastream.values.geometry import Circle

SURROUNDED = 0.55  # share of a rim
TOUCHING = 0.25  # a whole rim with no more than this share beside a blob merely lies against it
REMAINDER = 0.8  # of a rim's radius; a smaller blob on it may be what its ellipse fails to cover
HUGGING = 0.5  # of a rough part's radius: its corners and its tail end within this of its rim
WHISKER_CELLS = 2.5  # the most mean width, between the centres of the cells on its two sides
SAME_HUE = 0.25  # the most difference in chroma over luma, as a share of the part's own, and of a dull colour's

_CLAIM = np.dtype([("number", np.int64), ("label", np.int64), ("share", np.float64)])


class Belonging(NamedTuple):
    loose: list[Blob]  # that are objects of their own
    attached: dict[int, list[Blob]]  # by the number of the round object that they are part of


def attach(blobs: list[Blob], rims: OuterRims, scene: Foreground, grid: Grid, is_stream: bool) -> Belonging:
    """A whisker is part of the disc that it stands on. A blob in the colour of a rough part that hugs it is part of it.

    In a stream, one that reaches further is neither: it is a neighbour in a heap, counted once its own rim shows.
    """
    sorted_out = Belonging([], {})
    for blob in blobs:
        number, foot, tip = _nearest_rim(blob.border, blob.radius_cells, rims.cells, rims.kinds)
        touches, radius = foot < grid.blur_cells + 1.5, rims.cells[number, 2] if number >= 0 else 0.0
        is_thin = blob.area <= WHISKER_CELLS * 2 * blob.radius_cells
        if number >= 0 and rims.kinds["is_rough"][number]:
            is_attached = tip < HUGGING * radius
            is_on_rim = tip < grid.blur_cells or (is_attached and touches and is_thin)
            is_near = is_attached or (touches and is_stream)
            is_own = is_on_rim or (is_near and _has_colour_of(blob, rims.cells[number : number + 1], scene, grid))
        else:  # a whisker leads away from the rim, as a glint along the rim or a scratch that passes by does not
            is_own = is_attached = touches and is_thin and 0 < foot < tip - blob.radius_cells
        if not is_own:
            sorted_out.loose.append(blob)
        elif is_attached:
            sorted_out.attached.setdefault(number, []).append(blob)
    return sorted_out


def find_holders(blobs: list[Blob], rims: OuterRims, grid: Grid) -> dict[int, int]:
    """The blob that each rim is a feature of, by their numbers, for the rims that are features."""
    if not blobs or rims.kinds["is_part"].all():
        return {}
    labels, holders, claims = np.zeros(grid.shape, np.uint8), {}, np.empty(len(rims.cells), _CLAIM)
    by_size = sorted(range(len(blobs)), key=lambda n: -blobs[n].radius_cells)[:255]
    for label, number in enumerate(by_size, 1):
        cv2.fillPoly(labels, [blobs[number].border], label)
    for n, label, share in claims[: _claim(labels, rims.found.rows, rims.cells, rims.kinds, claims)].tolist():
        if share > _share_needed(rims.circle(n), rims.kinds["has_size"][n], blobs[by_size[label - 1]], grid):
            holders[n] = by_size[label - 1]
    return holders


def _has_colour_of(blob: Blob, part: np.ndarray, scene: Foreground, grid: Grid) -> bool:
    """In any shade of it."""
    box, inside = blob.inside(scene)
    own = np.array([cv2.mean(plane[box], inside.view(np.uint8))[0] for plane in scene.planes])
    face = np.array([grid.rings(plane, part * (1, 1, 0.7, 0.7, 0.7), 0.0).mean() for plane in scene.planes])
    own_hue, hue = ((tone[1:] - NEUTRAL) / (tone[0] + PEDESTAL) for tone in (own, face))
    return bool(np.linalg.norm(own_hue - hue) < SAME_HUE * (np.linalg.norm(hue) + SAME_HUE))


def _share_needed(rim: Circle, has_size: bool, blob: Blob, grid: Grid) -> float:
    """How much of a rim a blob must lie along, for the two to be one object."""
    blob_radius_px = blob.radius_cells * grid.cell_px
    is_lesser = rim.radius < blob_radius_px and not has_size
    if rim.score >= WHOLE_SCORE:
        return TOUCHING if is_lesser else SURROUNDED
    is_remainder = blob_radius_px < REMAINDER * rim.radius and not blob.is_cut
    return 0.0 if is_lesser or is_remainder else SURROUNDED


@kernel
def _claim(labels: np.ndarray, rows: np.ndarray, cells: np.ndarray, kinds: np.ndarray, claims: np.ndarray) -> int:
    """For each rim that blobs lie along, note the label with the greatest share of it. Gives the number of claims."""
    count = 0
    for n in range(rows.size):
        if kinds[n].is_part:
            continue
        along = beyond = ring_of(labels, cells[n], OUTSIDE_CELLS)
        if not kinds[n].is_disc:  # a disc has been cut out, so only what is beyond it tells
            within = ring_of(labels, cells[n], -max(0.15 * cells[n, 2], 1.0))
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
def _nearest_rim(border: np.ndarray, radius: float, cells: np.ndarray, kinds: np.ndarray) -> tuple[int, float, float]:
    """Its number or -1, and how far outside it the blob begins and ends. Arcs that the blob may hold are left out."""
    nearest, least_foot, its_tip = -1, np.inf, np.inf
    for n in range(len(cells)):
        size, oval = cells[n, 2], complex(cells[n, 3], cells[n, 4])
        counts = kinds[n].is_disc or (kinds[n].is_rough and radius < REMAINDER * size)
        if counts and abs(border[0, 0] - cells[n, 0]) < (1 + HUGGING) * size + length(oval) + 2 * radius:
            foot, tip = np.inf, -np.inf
            for i in range(len(border)):
                way = complex(border[i, 0] - cells[n, 0], border[i, 1] - cells[n, 1])
                rim = (size**2 - length(oval) ** 2) / (length(size * way - oval * way.conjugate()) + 1e-9)
                foot, tip = min(foot, length(way) * (1 - rim)), max(tip, length(way) * (1 - rim))
            is_surrounded = radius > size and foot > 0 and tip < radius and tip > HUGGING * size  # as a nut's bore is
            if foot < least_foot and not is_surrounded:
                nearest, least_foot, its_tip = n, foot, tip
    return nearest, least_foot, its_tip
