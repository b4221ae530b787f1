"""Finds the belt: the nearest long, straight edge on each side of the picture's middle."""

import cmath
import math
from itertools import combinations

import cv2
import numpy as np

from lastream.imaging.lines import StraightLine, find_lines
from lastream.imaging.planes import check_image
from lastream.tracking.zone import BeltEdges
from lastream.values.frame import grey_levels, in_native_order
from lastream.values.geometry import Bounds, Line, dot
from lastream.values.settings import Settings

LONGER_SIDE_CELLS = 320  # the picture is shrunk to about this, at which the belt's weave has blurred away
MIN_SUPPORT_SHARE = 0.55  # of a line's length within the picture must show an edge
MIN_LENGTH_SHARE = 0.4  # of the picture's shorter side, for an edge
MIN_WIDTH_SHARE = 0.12  # of the same, for the belt
MIN_PARALLEL_COSINE = math.cos(math.radians(25))
SIDE_CELLS = 4  # how far to each side of a line the grey levels are compared
MIN_STEP_LEVELS = 5
MIN_STEP_SHARE = 0.7  # of a line's length must step so. A row of parts has gaps, and a seam has belt on both sides.


class EdgeSettings(Settings):
    """The `belt` section."""

    find: bool = False


def find_belt(image: np.ndarray) -> BeltEdges | None:
    """Return the edges of the belt that covers the middle of the image, or None unless both show."""
    check_image(image)
    image = in_native_order(image)
    height, width = image.shape[:2]
    cell_px = max(round(max(width, height) / LONGER_SIDE_CELLS), 1)
    rows, columns = height // cell_px, width // cell_px
    if min(rows, columns) < 4 * SIDE_CELLS:
        return None
    small = cv2.resize(image[: rows * cell_px, : columns * cell_px], (columns, rows), interpolation=cv2.INTER_AREA)
    levels = grey_levels(small)
    view = Bounds.of(0, 0, columns, rows)
    levels *= 255 / max(float(levels.max()), 128)  # for dim light
    lines = find_lines(levels, MIN_LENGTH_SHARE * min(rows, columns))
    edges = [edge for line in lines if (edge := _as_edge(line, levels, view))]
    pairs = [BeltEdges(a, b) for a, b in combinations(edges, 2) if -dot(a.normal, b.normal) >= MIN_PARALLEL_COSINE]
    pairs = [pair for pair in pairs if pair.width_px(view.centre) >= MIN_WIDTH_SHARE * min(rows, columns)]
    if not pairs:
        return None
    longest = max(pairs, key=lambda pair: sum(_length(edge, view) for edge in pair))
    alongside = (pair for pair in pairs if abs(dot(pair.along, longest.along)) >= MIN_PARALLEL_COSINE)
    innermost = min(alongside, key=lambda pair: pair.width_px(view.centre))
    return BeltEdges(*(Line(edge.point * cell_px + (1 + 1j) * (cell_px - 1) / 2, edge.normal) for edge in innermost))


def _as_edge(line: StraightLine, levels: np.ndarray, view: Bounds) -> Line | None:
    """Return the line with its normal towards the middle, if it crosses most of the view and divides two surfaces."""
    normal = cmath.rect(1, math.radians(line.angle_deg))
    edge = Line(line.distance_px * normal, normal)
    ends = edge.ends(view)
    if ends is None or line.support_px < MIN_SUPPORT_SHARE * math.dist(*ends):
        return None
    positions = np.linspace(complex(*ends[0]), complex(*ends[1]), 100)
    brighter, darker = (_levels_at(levels, positions + side * SIDE_CELLS * normal) for side in (1, -1))
    if np.mean(brighter - darker >= MIN_STEP_LEVELS) < MIN_STEP_SHARE:
        return None
    return edge if edge.distance(view.centre) >= 0 else Line(edge.point, -normal)


def _length(edge: Line, view: Bounds) -> float:
    ends = edge.ends(view)
    return math.dist(*ends) if ends else 0.0


def _levels_at(levels: np.ndarray, positions: np.ndarray) -> np.ndarray:
    rows, columns = np.rint([positions.imag, positions.real]).astype(int)
    return levels[rows.clip(0, levels.shape[0] - 1), columns.clip(0, levels.shape[1] - 1)]
