"""A frame on the screen, and the marks that can be drawn on it: circles, outlines, labels, the region and the line."""

import math
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from lastream.kernels.jit import inline, kernel, uint8
from lastream.pipeline.overlay import style
from lastream.pipeline.overlay.style import Colour
from lastream.tracking.zone import Region
from lastream.values.frame import Frame, to_8_bits
from lastream.values.geometry import Circle, Point

RING_HALF_WIDTH_PX = 1.0  # of a ring's coloured line
RING_EDGE_PX = 1.0  # the width of the dark line outside it, which shows on a pale background

SHIFT = 4  # OpenCV draws to a sixteenth of a pixel
LABEL_HEIGHT_PX = 10
TAG_HEIGHT_PX = LABEL_HEIGHT_PX + 6
SCREEN_PX = 1300  # the longer side of a picture that about fills a screen


class Canvas(NamedTuple):
    """Where a frame is drawn: a box on a larger image, the sheet, and its scale relative to the frame."""

    sheet: np.ndarray
    box: tuple[int, int, int, int]  # the picture's left, top, width and height on the sheet
    scale_x: float
    scale_y: float

    @classmethod
    def of(cls, frame: Frame) -> "Canvas":
        """A canvas on a new sheet that holds the frame alone, at its own size."""
        rows, columns = frame.image.shape[:2]
        canvas = cls(np.empty((rows, columns, 3), np.uint8), (0, 0, columns, rows), 1.0, 1.0)
        canvas.show(frame.image, frame.white_level)
        return canvas

    def show(self, image: np.ndarray, white_level: int) -> None:
        """Fill the box with an image of its size."""
        image = to_8_bits(image, white_level)
        if image.ndim == 2 or image.shape[2] == 1:
            cv2.cvtColor(image, cv2.COLOR_GRAY2BGR, dst=self.pixels)
        else:
            self.pixels[:] = image[..., :3]

    @property
    def pixels(self) -> np.ndarray:
        """A view of the box on the sheet. Screen coordinates are those of this array."""
        left, top, width, height = self.box
        return self.sheet[top : top + height, left : left + width]

    @property
    def zoom(self) -> int:
        """The factor by which lettering is enlarged, on a picture that is larger than a screen."""
        return max(round(max(self.box[2:]) / SCREEN_PX), 1)

    @property
    def tag_height(self) -> int:
        return TAG_HEIGHT_PX * self.zoom

    def to_screen(self, x: float, y: float) -> tuple[float, float]:
        """A point of the frame on the screen. Scaling is about the corner, half a pixel from the first centre."""
        return (x + 0.5) * self.scale_x - 0.5, (y + 0.5) * self.scale_y - 0.5

    def to_fixed_point(self, x: float, y: float) -> tuple[int, int]:
        """A point of the frame on the screen, for the OpenCV calls that take SHIFT."""
        x, y = self.to_screen(x, y)
        return round(x * 2**SHIFT), round(y * 2**SHIFT)


def draw_region(canvas: Canvas, region: Region) -> None:
    """Dim what lies outside the region."""
    left, right = (round(x * canvas.scale_x) for x in (region.x_px, region.x_px + region.width_px))
    top, bottom = (round(y * canvas.scale_y) for y in (region.y_px, region.y_px + region.height_px))
    band = canvas.pixels[top:bottom]
    for outside in (canvas.pixels[:top], canvas.pixels[bottom:], band[:, :left], band[:, right:]):
        outside >>= 1
    cv2.rectangle(canvas.pixels, (left, top), (right - 1, bottom - 1), style.MUTED, 1)


def draw_line(canvas: Canvas, line: tuple[Point, Point]) -> None:
    """Draw the counting line between its two ends."""
    cv2.line(
        canvas.pixels,
        canvas.to_fixed_point(*line[0]),
        canvas.to_fixed_point(*line[1]),
        style.LINE,
        2,
        cv2.LINE_AA,
        SHIFT,
    )


def draw_outline(canvas: Canvas, points: np.ndarray, colour: Colour, thickness: int = 2) -> None:
    """Draw a closed polygon, (n, 2), that is given in the frame's pixels."""
    corners = np.rint(((points + 0.5) * (canvas.scale_x, canvas.scale_y) - 0.5) * 2**SHIFT).astype(np.int32)
    cv2.polylines(canvas.pixels, [corners], True, colour, thickness, cv2.LINE_8, SHIFT)


def draw_circles(canvas: Canvas, circles: Iterable[tuple[Circle, Colour]]) -> None:
    rings = [
        (*canvas.to_screen(circle.x, circle.y), circle.radius * canvas.scale_x, *colour) for circle, colour in circles
    ]
    _draw_rings(canvas.sheet, canvas.box, rings)


def draw_label(
    canvas: Canvas, circle: Circle, texts: Sequence[str], colour: Colour, solid: bool, crowded: bool
) -> None:
    """Draw the first of the texts that fits within the circle. If none does, draw one above it unless `crowded`."""
    x, y = canvas.to_screen(circle.x, circle.y)
    radius = circle.radius * canvas.scale_x
    half_height = canvas.tag_height / 2
    for text in texts:
        half_width = _tag(text, colour, solid, canvas.zoom).shape[1] / 2
        if math.hypot(half_width, half_height) < radius - 2:
            draw_tag(canvas, text, x, y, colour, solid)
            return
    if not crowded:
        draw_tag(canvas, texts[0], x, y - radius - half_height - 3, colour, solid)


def draw_tag(canvas: Canvas, text: str, x: float, y: float, colour: Colour, solid: bool) -> None:
    """Draw text in a small box that is centred on a point of the screen, but kept within the picture.

    A `solid` tag is dark text on the colour. Any other is coloured text on a dark box.
    """
    rows, columns = canvas.pixels.shape[:2]
    tag = _tag(text, colour, solid, canvas.zoom)[:rows, :columns]
    height, width = tag.shape[:2]
    left = min(max(round(x) - width // 2, 0), columns - width)
    top = min(max(round(y) - height // 2, 0), rows - height)
    canvas.pixels[top : top + height, left : left + width] = tag


@lru_cache(maxsize=1024)
def _tag(text: str, colour: Colour, solid: bool, zoom: int) -> np.ndarray:
    """The image of a tag. It is cached, as a part keeps its tag for many frames and lettering is slow."""
    background, ink = (colour, style.PANEL) if solid else (style.PANEL, colour)
    width = style.text_width(text, zoom * LABEL_HEIGHT_PX) // 2 * 2 + 8 * zoom
    tag = np.full((zoom * TAG_HEIGHT_PX, width, 3), background, np.uint8)
    baseline = zoom * (TAG_HEIGHT_PX + LABEL_HEIGHT_PX) // 2
    style.put_text(tag, text, 4 * zoom, baseline, zoom * LABEL_HEIGHT_PX, ink)
    return tag


@cache
def exercise_kernels() -> None:
    """Run the kernel once, so that it does not compile in mid-stream."""
    _draw_rings(np.zeros((8, 8, 3), np.uint8), (0, 0, 8, 8), [(4, 4, 2, *style.INK)])


def _draw_rings(sheet: np.ndarray, box: tuple[int, int, int, int], rings: Sequence[tuple[float, ...]]) -> None:
    """Draw anti-aliased circles with a dark edge, all in one call. OpenCV takes four times as long.

    Each ring is x, y, radius, blue, green and red, in the box (left, top, width, height) of a contiguous sheet.
    """
    _paint_rings(sheet, box, np.array(rings, float).reshape(-1, 6), style.PANEL)


@kernel
def _paint_rings(sheet: np.ndarray, box: tuple[int, int, int, int], rings: np.ndarray, dark: style.Colour) -> None:
    left, top, width, height = box
    for ring in rings:
        x, y, radius = ring[0], ring[1], ring[2]
        inner = max(radius - RING_HALF_WIDTH_PX - 0.5, 0.0)
        outer = radius + RING_HALF_WIDTH_PX + RING_EDGE_PX + 0.5
        for row in range(max(math.ceil(y - outer), 0), min(math.floor(y + outer) + 1, height)):
            near, far = _half_chord(inner, row - y), _half_chord(outer, row - y)
            for start, end in ((x - far, x - near), (x + near, x + far)):
                for column in range(max(math.ceil(start), 0), min(math.ceil(end), width)):
                    outside_px = math.sqrt((column - x) ** 2 + (row - y) ** 2) - radius
                    _blend_ring(sheet[top + row, left + column], outside_px, ring[3:], dark)


@inline
def _half_chord(radius: float, offset: float) -> float:
    return math.sqrt(max(radius * radius - offset * offset, 0.0))


@inline
def _blend_ring(pixel: np.ndarray, outside_px: float, colour: np.ndarray, dark: style.Colour) -> None:
    """Blend a ring's line and dark edge into a pixel whose centre lies `outside_px` outside its circle."""
    line = _coverage(outside_px, -RING_HALF_WIDTH_PX, RING_HALF_WIDTH_PX)
    edge = _coverage(outside_px, RING_HALF_WIDTH_PX, RING_HALF_WIDTH_PX + RING_EDGE_PX)
    for channel in range(3):
        pixel[channel] = uint8((1 - line - edge) * pixel[channel] + line * colour[channel] + edge * dark[channel] + 0.5)


@inline
def _coverage(middle: float, start: float, end: float) -> float:
    """How much of a pixel, whose centre is at `middle`, lies between two radial distances."""
    return max(min(middle + 0.5, end) - max(middle - 0.5, start), 0.0)
