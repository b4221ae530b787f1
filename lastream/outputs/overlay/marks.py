"""What is drawn on the picture itself: circles, outlines, labels, the region and the counting line."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from lastream.geometry import Circle
from lastream.outputs.overlay import style
from lastream.outputs.overlay.rings import draw_rings
from lastream.outputs.overlay.style import Colour
from lastream.runtime.right_of_way import stand_aside
from lastream.tracking import Region
from lastream.tracking.records import Point

SHIFT = 4  # OpenCV draws to a sixteenth of a pixel
LABEL_HEIGHT = 10
TAG_HEIGHT = LABEL_HEIGHT + 6
MIN_LABELLED_RADIUS = 7  # on the screen; labels on smaller parts would hide the picture


class View(NamedTuple):
    """The picture on the screen, and its size relative to the frame."""

    sheet: np.ndarray
    box: tuple[int, int, int, int]  # the picture's left, top, width and height on the sheet
    scale_x: float
    scale_y: float

    @property
    def pixels(self) -> np.ndarray:
        left, top, width, height = self.box
        return self.sheet[top : top + height, left : left + width]

    def place(self, x: float, y: float) -> tuple[float, float]:
        """Scaling is about the image's corner, which is half a pixel from the first pixel's centre."""
        return (x + 0.5) * self.scale_x - 0.5, (y + 0.5) * self.scale_y - 0.5

    def fixed(self, x: float, y: float) -> tuple[int, int]:
        x, y = self.place(x, y)
        return round(x * 2**SHIFT), round(y * 2**SHIFT)


def draw_line(view: View, line: tuple[Point, Point]) -> None:
    cv2.line(view.pixels, view.fixed(*line[0]), view.fixed(*line[1]), style.LINE, 2, cv2.LINE_AA, SHIFT)


def draw_outline(view: View, points: np.ndarray, colour: Colour, thickness: int = 2) -> None:
    stand_aside()
    fixed = np.rint(((points + 0.5) * (view.scale_x, view.scale_y) - 0.5) * 2**SHIFT).astype(np.int32)
    cv2.polylines(view.pixels, [fixed], True, colour, thickness, cv2.LINE_8, SHIFT)


def draw_circles(view: View, circles: Iterable[tuple[Circle, Colour]]) -> None:
    stand_aside()
    rings = [(*view.place(circle.x, circle.y), circle.radius * view.scale_x, *colour) for circle, colour in circles]
    draw_rings(view.sheet, view.box, rings)


def draw_label(view: View, circle: Circle, text: str, colour: Colour, solid: bool) -> None:
    """In the middle of a part that has room, otherwise above it."""
    radius = circle.radius * view.scale_x
    if radius < MIN_LABELLED_RADIUS:
        return
    x, y = view.place(circle.x, circle.y)
    if radius < style.text_width(text, LABEL_HEIGHT) + 8:
        y -= radius + TAG_HEIGHT // 2 + 3
    draw_tag(view, text, x, y, colour, solid)


def draw_tag(view: View, text: str, x: float, y: float, colour: Colour, solid: bool) -> None:
    """Centred on a place of the screen, but kept within the picture."""
    stand_aside()
    rows, columns = view.pixels.shape[:2]
    tag = _tag(text, colour, solid)[:rows, :columns]
    height, width = tag.shape[:2]
    left = min(max(round(x) - width // 2, 0), columns - width)
    top = min(max(round(y) - height // 2, 0), rows - height)
    view.pixels[top : top + height, left : left + width] = tag


@lru_cache(maxsize=1024)
def _tag(text: str, colour: Colour, solid: bool) -> np.ndarray:
    """A part keeps its tag for many frames, and lettering is slow."""
    ground, ink = (colour, style.PANEL) if solid else (style.PANEL, colour)
    tag = np.full((TAG_HEIGHT, style.text_width(text, LABEL_HEIGHT) // 2 * 2 + 8, 3), ground, np.uint8)
    style.put_text(tag, text, 4, (TAG_HEIGHT + LABEL_HEIGHT) // 2, LABEL_HEIGHT, ink)
    return tag


def draw_region(view: View, region: Region) -> None:
    """Dim what is not looked at."""
    left, right = (round(x * view.scale_x) for x in (region.x_px, region.x_px + region.width_px))
    top, bottom = (round(y * view.scale_y) for y in (region.y_px, region.y_px + region.height_px))
    band = view.pixels[top:bottom]
    for outside in (view.pixels[:top], view.pixels[bottom:], band[:, :left], band[:, right:]):
        outside >>= 1
    cv2.rectangle(view.pixels, (left, top), (right - 1, bottom - 1), style.MUTED, 1)
