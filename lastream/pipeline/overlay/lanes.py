"""Draws the borders between lanes, each lane's number, and how full the batch is."""

from itertools import pairwise

import cv2
import numpy as np

from lastream.pipeline.overlay import style
from lastream.pipeline.overlay.canvas import Canvas, draw_tag
from lastream.values.batch import Batch
from lastream.values.geometry import Bounds, Lanes, Line

DASH_PX = 12  # on the screen, and as long as the gap after it


def draw_lanes(canvas: Canvas, lanes: Lanes, view: Bounds) -> None:
    """Draw the borders as dashes, and the numbers along the view's left side, or its bottom if the lanes run down."""
    for border in lanes.borders:
        if ends := border.ends(view):
            _draw_dashes(canvas, *(np.array(canvas.to_screen(*end)) for end in ends))
    are_lanes_horizontal = abs(lanes.first.normal.imag) >= abs(lanes.first.normal.real)
    corner = view.centre + complex(-view.half_width, view.half_height)
    across = 1j if are_lanes_horizontal else 1 + 0j
    sides = [_intersection(line, corner, across) for line in (lanes.first, *lanes.borders, lanes.last)]
    for number, (start, end) in enumerate(pairwise(sides), 1):
        middle = (start + end) / 2
        is_wide = abs(end - start) * canvas.scale_x > 4 * canvas.tag_height
        text = f"lane {number}" if is_wide else str(number)
        draw_tag(canvas, text, *canvas.to_screen(middle.real, middle.imag), style.INK, solid=False)


def draw_batch(canvas: Canvas, batch: Batch, size: int) -> None:
    """Write how many of its `size` parts the batch has, in the top right corner."""
    text = f"batch {batch.number:,}: {batch.parts:,} of {size:,}"
    draw_tag(canvas, text, canvas.pixels.shape[1], 0, style.INK, solid=True)


def _intersection(line: Line, start: complex, step: complex) -> complex:
    """Where the line through `start` in the direction `step` meets `line`, or `start` if they are parallel."""
    approach = line.distance(start) - line.distance(start + step)
    return start + step * line.distance(start) / approach if abs(approach) > 1e-6 else start


def _draw_dashes(canvas: Canvas, start: np.ndarray, end: np.ndarray) -> None:
    """Draw a dashed line between two points of the screen. It is pale with a dark edge, to show on any belt."""
    count = max(round(float(np.hypot(*(end - start))) / (2 * DASH_PX * canvas.zoom)), 1)
    dashes = list(np.rint(np.linspace(start, end, 2 * count)).astype(np.int32).reshape(count, 2, 2))
    for colour, thickness in ((style.PANEL, 3), (style.INK, 1)):
        cv2.polylines(canvas.pixels, dashes, False, colour, thickness * canvas.zoom)
