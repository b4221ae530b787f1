"""Cuts the foreground into blobs, and sets aside those that are only belt or light."""

from typing import NamedTuple

import cv2
import numpy as np

from lastream.detection.ellipse import length
from lastream.imaging.sampling import quick_median
from lastream.kernels.jit import inline, kernel
from lastream.scene.segmentation.background import CHROMA_LEVELS, Difference
from lastream.scene.segmentation.grid import peak_in, square
from lastream.scene.segmentation.plain_belt import spans
from lastream.scene.segmentation.rims import OuterRims, may_be_light
from lastream.scene.segmentation.shading import Shading, has_hue_of_light
from lastream.values.geometry import Circle

NECK_DEPTH = 1.5  # cells from the outside, so that a neck is at most two cells wide
BODY_DEPTH = 2.5  # an object that is thin all over, such as a wire, has no neck
NECK_CELLS, BODY_CELLS = 2, 8  # the border's cells across a neck are at most that far apart, and this many round it

EDGE_SHARE = 0.6  # of the threshold: the least step that is an edge
EDGE_CELLS = 3  # over which a step may spread
MOST_OPEN = 0.15  # of an object's border
SEAM_SPAN = 0.6  # of the view, for a faint band
FAINT = 2.0  # thresholds
HAIRLINE_CELLS = 0.75  # between the centres of the cells on its two sides
ADJACENT_CELLS = 3.0


def _split_at_necks(border: np.ndarray, box: tuple[int, int, int, int]) -> list[np.ndarray]:
    """The borders of the bodies within a blob's border, or that border itself if there is only one body."""
    left, top, width, height = box
    inside = np.zeros((height + 2, width + 2), np.uint8)
    cv2.fillPoly(inside, [border], 1, offset=(1 - left, 1 - top))
    depth = cv2.distanceTransform(inside, cv2.DIST_L2, 3)
    count, cores = cv2.connectedComponents((depth > NECK_DEPTH).view(np.uint8))
    if count <= 2 or len(bodies := np.unique(cores[depth >= BODY_DEPTH])) < 2:
        return [border]
    distances = [cv2.distanceTransform((cores != body).view(np.uint8), cv2.DIST_L2, 3) for body in bodies]
    nearest = np.argmin(distances, axis=0)
    return [_border(inside & (nearest == number), (left - 1, top - 1)) for number in range(len(bodies))]


def _border(mask: np.ndarray, corner: tuple[int, int]) -> np.ndarray:
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE, offset=corner)
    return max(contours, key=len).reshape(-1, 2)


class Blob(NamedTuple):
    border: np.ndarray  # int32, (n, 2): the column and row of each cell on it
    radius_cells: float  # of the circle round it
    box: tuple[int, int, int, int]  # left, top, width and height
    area: float  # within the centres of the border's cells
    peak: int  # the greatest contrast in the box
    is_cut: bool  # by the border of the view
    is_dark: bool
    is_open: bool  # edges do not close round it: it is light, a sliver of machinery, or where something was
    may_be_light: bool
    is_pinched: bool  # its border comes near itself, as at a neck

    @classmethod
    def of(cls, border: np.ndarray, scene: "Foreground") -> "Blob":
        described = _describe(border, scene.planes, scene.difference, scene.threshold)
        return cls(border, cv2.minEnclosingCircle(border)[1], *described)

    @classmethod
    def round(cls, pieces: list["Blob"], scene: "Foreground") -> "Blob":
        """Their convex hull."""
        return cls.of(cv2.convexHull(np.vstack([piece.border for piece in pieces])).reshape(-1, 2), scene)

    def inside(self, scene: "Foreground") -> tuple[tuple[slice, slice], np.ndarray]:
        """The box round it, and in that a mask of its cells that stand out."""
        left, top, width, height = self.box
        box = slice(top, top + height), slice(left, left + width)
        within = fill([self.border - (left, top)], (height, width)) > 0
        return box, within & (scene.difference.contrast[box] > scene.threshold)

    def along(self, plane: np.ndarray) -> np.ndarray:
        """The cells of a plane that lie on its border."""
        return np.asarray(plane[self.border[:, 1], self.border[:, 0]])


class Foreground(NamedTuple):
    """One frame in cells."""

    planes: np.ndarray
    difference: Difference
    threshold: float
    least_cells: float  # across the least object
    shading: Shading


@kernel
def _describe(
    border: np.ndarray, planes: np.ndarray, difference: Difference, threshold: float
) -> tuple[tuple[int, int, int, int], float, int, bool, bool, bool, bool, bool]:
    """The fields of a Blob after its radius."""
    (rows, columns), count = difference.contrast.shape, len(border)
    left, top, right, bottom, area, dark = columns, rows, 0, 0, 0, 0
    for n in range(count):
        x, y = border[n, 0], border[n, 1]
        left, top, right, bottom = min(left, x), min(top, y), max(right, x + 1), max(bottom, y + 1)
        area += border[n - 1, 0] * y - border[n - 1, 1] * x
        dark += difference.darker[y, x] > threshold
    box, is_cut = (left, top, right - left, bottom - top), min(left, top, columns - right, rows - bottom) == 0
    peak = peak_in(difference.contrast, *box)
    is_light = may_be_light(difference, peak, left, top)
    return (
        box,
        abs(area) / 2,
        peak,
        is_cut,
        2 * dark > count,
        _open_share(border, area > 0, planes, difference, threshold) > MOST_OPEN,
        is_light,
        _is_pinched(border),
    )


@inline
def _is_pinched(border: np.ndarray) -> bool:
    for n in range(len(border)):
        other = n + BODY_CELLS
        while other < min(len(border), len(border) + n - BODY_CELLS + 1):
            apart = max(abs(border[other, 0] - border[n, 0]), abs(border[other, 1] - border[n, 1]))
            if apart <= NECK_CELLS:
                return True
            other += apart - NECK_CELLS  # each step comes a cell nearer at the most
    return False


@inline
def _open_share(
    border: np.ndarray, is_clockwise: bool, planes: np.ndarray, difference: Difference, threshold: float
) -> float:
    """Of the border that has background beyond it: the share across which the picture shows no step."""
    (_, rows, columns), count = planes.shape, len(border)
    tested = no_step = 0
    for n in range(count):
        ahead, behind = border[(n + 2) % count], border[(n + 2 * count - 2) % count]
        along = complex(ahead[0] - behind[0], ahead[1] - behind[1])
        outwards = along * ((-1j if is_clockwise else 1j) * (1 / (length(along) + 1e-6)))
        place = complex(border[n, 0] + 0.5, border[n, 1] + 0.5)
        y, x = _cell_at(place + 2 * outwards, rows, columns)
        if y < 0 or difference.contrast[y, x] > threshold or (difference.erased.size and difference.erased[y, x]):
            continue
        greatest = 0.0
        for depth in range(EDGE_CELLS):
            row, column = _cell_at(place - depth * outwards, rows, columns)
            if row < 0 or difference.contrast[row, column] <= threshold:
                break
            for c in range(len(planes)):
                step = abs(float(planes[c, row, column]) - float(planes[c, y, x]))
                greatest = max(greatest, step * (CHROMA_LEVELS if c else 1.0))
        tested, no_step = tested + 1, no_step + (greatest < EDGE_SHARE * threshold)
    return no_step / max(tested, 1)


@inline
def _cell_at(place: complex, rows: int, columns: int) -> tuple[int, int]:
    """The row is -1 outside the view."""
    is_in_view = 0 <= place.real < columns and 0 <= place.imag < rows
    return int(place.imag) if is_in_view else -1, int(place.real)


def above(contrast: np.ndarray, threshold: float) -> np.ndarray:
    return cv2.threshold(contrast, threshold, 255, cv2.THRESH_BINARY)[1]


def find_blobs(mask: np.ndarray, scene: Foreground) -> list[Blob]:
    """The blobs that are objects."""
    objects = []
    for blob in _trace(mask, scene):
        if blob.is_open or _is_shading(blob, scene) or _is_seam(blob, mask, scene):
            objects += _standing_out(blob, fill([blob.border], mask.shape) & mask, scene)
        else:
            objects.append(blob)
    bodies = [body for blob in _outermost(objects, mask.size) for body in _bodies(blob, scene)]
    return _join_tones(bodies, scene)


def drop_stains(rims: OuterRims, scene: Foreground) -> None:
    """Circles that are only a round stain or patch of light are no objects."""
    last = scene.planes.shape[2] - 1, scene.planes.shape[1] - 1
    for n in rims.kinds["may_be_stain"].nonzero()[0].tolist():
        x, y, radius, *oval = rims.cells[n].tolist()
        border = Circle(x, y, radius, oval=complex(*oval)).outline().round().clip(0, last).astype(np.int32)
        if _is_shading(Blob.of(border, scene), scene, needs_edge=True):
            rims.kinds["is_disc"][n] = rims.kinds["is_object"][n] = False


def is_faint(blob: Blob, scene: Foreground) -> bool:
    """Of little contrast, or a hairline, as a glint or the belt's edge may be."""
    return blob.area < HAIRLINE_CELLS * len(blob.border) / 2 or blob.peak < FAINT * scene.threshold


def fill(borders: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, np.uint8)
    for border in borders:
        cv2.fillPoly(mask, [border], 255)
    return mask


def _trace(mask: np.ndarray, scene: Foreground) -> list[Blob]:
    """Blobs within the holes of others count, or a frame of machinery would hide the whole belt."""
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    outer = (c for c in contours if len(c) >= scene.least_cells and cv2.contourArea(c, oriented=True) <= 0)
    blobs = (Blob.of(contour.reshape(-1, 2), scene) for contour in outer)
    return [blob for blob in blobs if 2 * blob.radius_cells + 0.5 >= scene.least_cells]


def _bodies(blob: Blob, scene: Foreground) -> list[Blob]:
    may_split = blob.is_pinched and max(blob.box[2:]) >= 4 * BODY_DEPTH
    borders = _split_at_necks(blob.border, blob.box) if may_split else []
    return [Blob.of(border, scene) for border in borders] if len(borders) > 1 else [blob]


def _is_shading(blob: Blob, scene: Foreground, needs_edge: bool = False) -> bool:
    if not blob.may_be_light:
        return False
    is_like_light = has_hue_of_light(scene.planes, scene.difference, blob.inside(scene)[1], *blob.box[:2])
    return is_like_light and scene.shading.explains(blob.border, scene.threshold, needs_edge)


def _is_seam(blob: Blob, mask: np.ndarray, scene: Foreground) -> bool:
    """A band from edge to edge of the view, or a faint one across most of it."""
    if not spans(blob.box, mask.shape, SEAM_SPAN):
        return False
    if spans(blob.box, mask.shape, 1.0) and blob.area < 0.15 * mask.size:
        return True
    return bool(
        np.median(scene.difference.contrast[fill([blob.border], mask.shape) & mask > 0]) < FAINT * scene.threshold
    )


def _standing_out(patch: Blob, inside: np.ndarray, scene: Foreground) -> list[Blob]:
    """The objects that lie on a seam or in a patch of light, or touch one. `inside` masks its cells."""
    left, top, width, height = patch.box
    box = np.s_[max(top - 1, 0) : top + height + 2, max(left - 1, 0) : left + width + 2]
    cells, mask = inside[box] > 0, np.zeros(inside.shape, np.uint8)
    unlike = np.zeros(cells.shape, bool)
    for plane in scene.planes:
        unlike |= np.abs(plane[box] - np.float32(quick_median(plane[box][cells]))) > scene.threshold
    if np.count_nonzero(unlike & cells) < 4:
        return []
    # The opening takes off the band's own edges, whose tone lies between its and the belt's.
    mask[box] = cv2.morphologyEx((unlike & cells).view(np.uint8), cv2.MORPH_OPEN, square(2))
    blobs = _trace(mask, scene)
    return [blob for blob in blobs if not (blob.is_open or _is_seam(blob, mask, scene) or _is_shading(blob, scene))]


def _outermost(blobs: list[Blob], cells: int) -> list[Blob]:
    """A blob within the hole of another is a marking on it, unless the other is wide enough to be a frame."""
    kept: list[Blob] = []
    hosts: list[Blob] = []
    for blob in sorted(blobs, key=lambda blob: -blob.radius_cells):
        point = blob.border[0].tolist()
        if not any(cv2.pointPolygonTest(host.border, point, False) > 0 for host in hosts):
            kept.append(blob)
            if blob.radius_cells > 2 * ADJACENT_CELLS and blob.area < 0.25 * cells:
                hosts.append(blob)
    return kept


def _join_tones(blobs: list[Blob], scene: Foreground) -> list[Blob]:
    """Between a light object and its dark side or its shadow, the picture passes through the tone of the belt."""
    if len(blobs) < 2:
        return blobs
    light: list[Blob] = []
    dark: list[Blob] = []
    for blob in blobs:
        (dark if blob.is_dark else light).append(blob)
    alone = []
    for blob in dark:
        number = next((n for n, other in enumerate(light) if _are_adjacent(blob, other)), None)
        if number is None:
            alone.append(blob)
        else:
            light[number] = Blob.round([light[number], blob], scene)
    return light + alone


def _are_adjacent(a: Blob, b: Blob) -> bool:
    if any(
        max(a.box[n] - b.box[n] - b.box[n + 2], b.box[n] - a.box[n] - a.box[n + 2]) >= ADJACENT_CELLS for n in (0, 1)
    ):
        return False
    return any(cv2.pointPolygonTest(b.border, p, True) >= -ADJACENT_CELLS for p in a.border[::2].tolist())
