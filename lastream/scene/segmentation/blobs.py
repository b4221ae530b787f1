"""Cuts the foreground into blobs, and drops those that are only belt or light."""

from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.sampling import directions
from lastream.kernels.jit import inline, kernel
from lastream.scene.segmentation.background import CHROMA_LEVELS, Difference
from lastream.scene.segmentation.grid import outline_matrix, peak_in, square
from lastream.scene.segmentation.plain_belt import spans
from lastream.scene.segmentation.polygons import fill_polygon
from lastream.scene.segmentation.rims import OuterRims, may_be_light
from lastream.scene.segmentation.shading import Shading, has_hue_of_light
from lastream.values.geometry import SECTORS

NECK_DEPTH = 1.5  # in cells from the outside, so that a neck is at most two cells wide
BODY_DEPTH = 2.5  # a body must be this deep, so an object that is thin all over, such as a wire, is not split
NECK_CELLS = 2  # the border's cells on the two sides of a neck are at most this far apart
BODY_CELLS = 8  # and at least this far apart along the border

EDGE_SHARE = 0.6  # of the threshold: the least step that is an edge
EDGE_CELLS = 3  # over which a step may spread
MAX_OPEN_SHARE = 0.15  # of an object's border may show no edge
SEAM_SPAN = 0.6  # of the view: a faint band this long is a seam
FAINT_THRESHOLDS = 2.0  # a contrast under this many times the threshold is faint
HAIRLINE_CELLS = 0.75  # the most mean width of a hairline, between the centres of the cells on its two sides
ADJACENT_CELLS = 3.0  # blobs that are this near may be one object
_OUTLINE_FROM_CIRCLE = outline_matrix(directions(SECTORS))

Box = tuple[slice, slice]  # rows and columns


def _split_at_necks(blob: "Blob") -> list[np.ndarray]:
    """Return the borders of the bodies that necks join in a blob, or the blob's own if it has only one."""
    left, top = blob.box[:2]
    inside = cv2.copyMakeBorder(blob.within, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=0)
    depth = cv2.distanceTransform(inside, cv2.DIST_L2, 3)
    count, cores = cv2.connectedComponents((depth > NECK_DEPTH).view(np.uint8))
    if count <= 2:
        return [blob.border]
    bodies = np.unique(cores[depth >= BODY_DEPTH])
    if len(bodies) < 2:
        return [blob.border]
    distances = [cv2.distanceTransform((cores != body).view(np.uint8), cv2.DIST_L2, 3) for body in bodies]
    nearest = np.argmin(distances, axis=0)
    return [_outer_border(inside & (nearest == number), (left - 1, top - 1)) for number in range(len(bodies))]


def _outer_border(mask: np.ndarray, corner: tuple[int, int]) -> np.ndarray:
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE, offset=corner)
    return max(contours, key=len).reshape(-1, 2)


class Blob(NamedTuple):
    """A connected patch of foreground cells."""

    border: np.ndarray  # int32, (n, 2): the column and row of each cell on it
    radius_cells: float  # of the circle round it
    box: tuple[int, int, int, int]  # left, top, width and height
    within: np.ndarray  # for each cell of the box: 1 on and inside the border, and otherwise 0
    area: float  # within the centres of the border's cells
    peak: int  # the greatest contrast in the box
    is_cut: bool  # by the border of the view
    is_dark: bool
    is_open: bool  # edges do not close round it: it is light, a sliver of machinery, or where something was
    may_be_light: bool
    is_pinched: bool  # its border comes near itself, as at a neck

    @classmethod
    def of(cls, border: np.ndarray, frame: "CellFrame", radius_cells: float | None = None) -> "Blob":
        if radius_cells is None:
            radius_cells = cv2.minEnclosingCircle(border)[1]
        left, top, width, height = cv2.boundingRect(border)
        within = np.zeros((height, width), np.uint8)
        described = _describe(border, left, top, frame.planes, frame.difference, frame.threshold, within)
        return cls(border, radius_cells, (left, top, width, height), within, *described)

    @classmethod
    def hull_of(cls, pieces: list["Blob"], frame: "CellFrame") -> "Blob":
        return cls.of(cv2.convexHull(np.concatenate([piece.border for piece in pieces])).reshape(-1, 2), frame)

    @property
    def slices(self) -> Box:
        left, top, width, height = self.box
        return slice(top, top + height), slice(left, left + width)

    def foreground(self, frame: "CellFrame") -> np.ndarray:
        """Return a mask, over its box, of its cells that stand out from the background."""
        return np.asarray(self.within.view(bool) & (frame.difference.contrast[self.slices] > frame.threshold))

    def along(self, plane: np.ndarray) -> np.ndarray:
        """Return the cells of a plane that lie on its border."""
        return np.asarray(plane[self.border[:, 1], self.border[:, 0]])


class CellFrame(NamedTuple):
    """One frame in cells, with all that its blobs are judged by."""

    planes: np.ndarray
    difference: Difference
    threshold: float
    min_object_cells: float  # across
    shading: Shading


@kernel
def _describe(
    border: np.ndarray,
    left: int,
    top: int,
    planes: np.ndarray,
    difference: Difference,
    threshold: float,
    within: np.ndarray,
) -> tuple[float, int, bool, bool, bool, bool, bool]:
    """Fill a Blob's `within`, and return the fields that follow it."""
    fill_polygon(border, left, top, within)
    rows, columns = difference.contrast.shape
    height, width = within.shape
    twice_area = dark_cells = 0
    for n in range(len(border)):
        x, y = border[n, 0], border[n, 1]
        twice_area += border[n - 1, 0] * y - border[n - 1, 1] * x
        dark_cells += difference.darker[y, x] > threshold
    peak = peak_in(difference.contrast, left, top, width, height)
    is_cut = (left == 0) | (top == 0) | (left + width == columns) | (top + height == rows)
    is_dark = 2 * dark_cells > len(border)
    is_open = _open_share(border, twice_area > 0, planes, difference, threshold) > MAX_OPEN_SHARE
    is_light = may_be_light(difference, peak, left, top)
    return abs(twice_area) / 2, peak, is_cut, is_dark, is_open, is_light, _is_pinched(border)


@inline
def _is_pinched(border: np.ndarray) -> bool:
    for n in range(len(border)):
        other = n + BODY_CELLS
        while other < min(len(border), len(border) + n - BODY_CELLS + 1):
            apart = max(abs(border[other, 0] - border[n, 0]), abs(border[other, 1] - border[n, 1]))
            if apart <= NECK_CELLS:
                return True
            other += apart - NECK_CELLS  # each step along the border comes at most one cell nearer
    return False


@inline
def _open_share(
    border: np.ndarray, is_clockwise: bool, planes: np.ndarray, difference: Difference, threshold: float
) -> float:
    """Return the share of the border across which the picture shows no step, of that with background beyond it."""
    _, rows, columns = planes.shape
    count = len(border)
    tested = no_step = 0
    for n in range(count):
        ahead, behind = (n + 2) % count, (n - 2) % count
        along_x, along_y = border[ahead, 0] - border[behind, 0], border[ahead, 1] - border[behind, 1]
        scale = (1 if is_clockwise else -1) / (np.sqrt(float(along_x * along_x + along_y * along_y)) + 1e-6)
        out_x, out_y = along_y * scale, -along_x * scale
        middle_x, middle_y = border[n, 0] + 0.5, border[n, 1] + 0.5
        y, x = _cell_at(middle_x + 2 * out_x, middle_y + 2 * out_y, rows, columns)
        if y < 0 or difference.contrast[y, x] > threshold or (difference.erased.size and difference.erased[y, x]):
            continue
        greatest = 0.0
        for depth in range(EDGE_CELLS):
            row, column = _cell_at(middle_x - depth * out_x, middle_y - depth * out_y, rows, columns)
            if row < 0 or difference.contrast[row, column] <= threshold:
                break
            for c in range(len(planes)):
                step = abs(float(planes[c, row, column]) - float(planes[c, y, x]))
                greatest = max(greatest, step * (CHROMA_LEVELS if c else 1.0))
        tested += 1
        no_step += greatest < EDGE_SHARE * threshold
    return no_step / max(tested, 1)


@inline
def _cell_at(x: float, y: float, rows: int, columns: int) -> tuple[int, int]:
    """Return the row and the column. The row is -1 outside the view."""
    is_in_view = (x >= 0) & (x < columns) & (y >= 0) & (y < rows)
    return int(y) if is_in_view else -1, int(x)


def find_blobs(mask: np.ndarray, box: Box, frame: CellFrame) -> list[Blob]:
    """Return the blobs of a mask that are objects. The mask is empty outside `box`."""
    objects = []
    for blob in _trace_blobs(mask, box, frame):
        if _is_belt_or_light(blob, mask, frame):
            objects += _objects_within(blob, mask, frame)
        else:
            objects.append(blob)
    bodies = [body for blob in _outermost(objects, mask.size) for body in _bodies(blob, frame)]
    return _join_light_and_dark(bodies, frame)


def drop_stains(rims: OuterRims, frame: CellFrame) -> None:
    """Mark the circles that are only a round stain, or a patch of light, as no objects."""
    _, rows, columns = frame.planes.shape
    for n in rims.kinds["may_be_stain"].nonzero()[0].tolist():
        outline = np.rint(rims.cells[n] @ _OUTLINE_FROM_CIRCLE).reshape(-1, 2)
        border = np.minimum(np.maximum(outline, 0), (columns - 1, rows - 1)).astype(np.int32)
        if _is_shading(Blob.of(border, frame, rims.cells.item(n, 2)), frame, needs_edge=True):
            rims.kinds["is_disc"][n] = rims.kinds["is_object"][n] = False


def is_faint(blob: Blob, frame: CellFrame) -> bool:
    """Return whether a blob has little contrast or is a hairline, as a glint or the belt's edge may be."""
    return blob.area < HAIRLINE_CELLS * len(blob.border) / 2 or blob.peak < FAINT_THRESHOLDS * frame.threshold


def mask_of(blobs: list[Blob], shape: tuple[int, ...]) -> np.ndarray:
    """Return a mask that is 1 on and inside the blobs' borders."""
    mask = np.zeros(shape, np.uint8)
    for blob in blobs:
        mask[blob.slices] |= blob.within
    return mask


def _trace_blobs(mask: np.ndarray, box: Box, frame: CellFrame) -> list[Blob]:
    """Return the blobs that are large enough, even those in the holes of others, as machinery may frame the belt."""
    contours, _ = cv2.findContours(mask[box], cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE, offset=(box[1].start, box[0].start))
    blobs = []
    for contour in contours:
        if len(contour) < frame.min_object_cells or cv2.contourArea(contour, oriented=True) > 0:  # the latter is a hole
            continue
        radius_cells = cv2.minEnclosingCircle(contour)[1]
        if 2 * radius_cells + 0.5 >= frame.min_object_cells:
            blobs.append(Blob.of(contour.reshape(-1, 2), frame, radius_cells))
    return blobs


def _bodies(blob: Blob, frame: CellFrame) -> list[Blob]:
    """Split a blob at its necks."""
    may_split = blob.is_pinched and max(blob.box[2:]) >= 4 * BODY_DEPTH
    borders = _split_at_necks(blob) if may_split else []
    return [Blob.of(border, frame) for border in borders] if len(borders) > 1 else [blob]


def _is_belt_or_light(blob: Blob, mask: np.ndarray, frame: CellFrame) -> bool:
    return blob.is_open or _is_shading(blob, frame) or _is_seam(blob, mask, frame)


def _is_shading(blob: Blob, frame: CellFrame, needs_edge: bool = False) -> bool:
    return (
        blob.may_be_light
        and has_hue_of_light(frame.planes, frame.difference, frame.threshold, blob.within, *blob.box[:2])
        and frame.shading.explains(blob.border, frame.threshold, needs_edge)
    )


def _is_seam(blob: Blob, mask: np.ndarray, frame: CellFrame) -> bool:
    """Return whether a blob is a band from edge to edge of the view, or a faint one across most of it."""
    if not spans(blob.box, mask.shape, SEAM_SPAN):
        return False
    if spans(blob.box, mask.shape, 1.0) and blob.area < 0.15 * mask.size:
        return True
    contrasts = frame.difference.contrast[blob.slices][blob.within & mask[blob.slices] > 0]
    return bool(np.median(contrasts) < FAINT_THRESHOLDS * frame.threshold)


def _objects_within(patch: Blob, foreground: np.ndarray, frame: CellFrame) -> list[Blob]:
    """Return the objects that lie on a seam or in a patch of light, or touch one. They differ from its median tone."""
    left, top, width, height = patch.box
    mask = np.zeros(foreground.shape, np.uint8)
    cells = patch.within & foreground[patch.slices]
    if not _mark_unlike_median(frame.planes, cells, left, top, frame.threshold, np.empty(256, np.int64), mask):
        return []
    box = np.s_[max(top - 1, 0) : top + height + 2, max(left - 1, 0) : left + width + 2]
    # The opening takes off the patch's own edges, whose tone lies between its and the belt's.
    mask[box] = cv2.morphologyEx(mask[box], cv2.MORPH_OPEN, square(2))
    return [blob for blob in _trace_blobs(mask, box, frame) if not _is_belt_or_light(blob, mask, frame)]


@kernel
def _mark_unlike_median(
    planes: np.ndarray,
    cells: np.ndarray,
    left: int,
    top: int,
    threshold: float,
    histogram: np.ndarray,
    mask: np.ndarray,
) -> bool:
    """Set `mask` at those of a box's `cells` that differ from their median in any plane.

    Returns whether any of them form a square of four, and so would survive an opening.
    """
    height, width = cells.shape
    has_square = False
    for c in range(len(planes)):
        median = _median_in(planes[c], cells, left, top, histogram)
        for row in range(top, top + height):
            for column in range(left, left + width):
                if cells[row - top, column - left] and abs(planes[c, row, column] - median) > threshold:
                    mask[row, column] = 1
                if mask[row, column]:
                    up, back = max(row - 1, 0), max(column - 1, 0)
                    has_square |= (mask[up, back] & mask[up, column] & mask[row, back]) > 0
    return has_square


@inline
def _median_in(plane: np.ndarray, cells: np.ndarray, left: int, top: int, histogram: np.ndarray) -> int:
    """Return the median level of a box's `cells`. `histogram` is scratch space."""
    for level in range(len(histogram)):
        histogram[level] = 0
    count = 0
    for row in range(cells.shape[0]):
        for column in range(cells.shape[1]):
            if cells[row, column]:
                histogram[plane[top + row, left + column]] += 1
                count += 1
    median, up_to_median = 0, histogram[0]
    while up_to_median <= count // 2 and median < 255:
        median += 1
        up_to_median += histogram[median]
    return median


def _outermost(blobs: list[Blob], cells: int) -> list[Blob]:
    """Drop each blob in the hole of another, as a marking on it, unless the other is large enough to be machinery."""
    if len(blobs) < 2:
        return blobs
    kept: list[Blob] = []
    containers: list[Blob] = []
    for blob in sorted(blobs, key=lambda blob: -blob.radius_cells):
        point = blob.border[0].tolist()
        if not any(cv2.pointPolygonTest(container.border, point, False) > 0 for container in containers):
            kept.append(blob)
            if blob.radius_cells > 2 * ADJACENT_CELLS and blob.area < 0.25 * cells:
                containers.append(blob)
    return kept


def _join_light_and_dark(blobs: list[Blob], frame: CellFrame) -> list[Blob]:
    """Join each dark blob to an adjacent light one.

    Between a light object and its dark side or its shadow, the picture passes through the tone of the belt.
    """
    if len(blobs) < 2:
        return blobs
    light = [blob for blob in blobs if not blob.is_dark]
    dark = [blob for blob in blobs if blob.is_dark]
    alone = []
    for blob in dark:
        number = next((n for n, other in enumerate(light) if _are_adjacent(blob, other)), None)
        if number is None:
            alone.append(blob)
        else:
            light[number] = Blob.hull_of([light[number], blob], frame)
    return light + alone


def _are_adjacent(a: Blob, b: Blob) -> bool:
    gap_x = max(a.box[0] - b.box[0] - b.box[2], b.box[0] - a.box[0] - a.box[2])
    gap_y = max(a.box[1] - b.box[1] - b.box[3], b.box[1] - a.box[1] - a.box[3])
    if max(gap_x, gap_y) >= ADJACENT_CELLS:
        return False
    return any(cv2.pointPolygonTest(b.border, p, True) >= -ADJACENT_CELLS for p in a.border[::2].tolist())


def exercise_blobs() -> None:
    """Run the kernel that only some frames need, so that it does not compile in mid-stream."""
    planes = np.zeros((1, 1, 1), np.uint8)
    _mark_unlike_median(planes, planes[0], 0, 0, 1.0, np.empty(256, np.int64), planes[0])
