"""An object on the simulated belt: its size, outline and print.

Lengths are in pixels as a square-on camera would see them at belt level.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from lastream.simulation.sensor import FINE

FOREIGN = ("nut", "bolt", "plate")
NUT_BORE_SHARE = 0.45  # of the radius to its corners

# Each letter is one stroke, in a box from -1 to 1 with y down.
LETTERS: dict[str, list[tuple[float, float]]] = {
    "L": [(-1, -1), (-1, 1), (1, 1)],
    "F": [(1, -1), (-1, -1), (-1, 0), (0.5, 0), (-1, 0), (-1, 1)],
    "7": [(-1, -1), (1, -1), (-0.4, 1)],
    "4": [(0.5, 1), (0.5, -1), (-1, 0.4), (1, 0.4)],
    "Z": [(-1, -1), (1, -1), (-1, 1), (1, 1)],
    "V": [(-1, -1), (0, 1), (1, -1)],
}
LOGO, WRONG_LOGO = "LF74", "LZ7V"
INK_REFLECTANCE = 0.45
STAIN_REFLECTANCE = 0.65
SCRATCH_REFLECTANCE = 0.6
SCRATCH_WIDTH_PX = 1.3
SUBPIXEL_BITS = 4


class Shape(NamedTuple):
    """How a good part departs from a circle. It stays within the circle of its outer radius."""

    oval_ratio: float
    turn_rad: float  # of the long axis and the first tooth
    waves: tuple[tuple[int, float, float], ...]  # in the outer rim: how many, their depth in radii, and their phase

    @property
    def mean_share(self) -> float:
        """The outer rim's mean radius over its greatest, before it is squeezed into an oval."""
        return 1 - sum(depth for _, depth, _ in self.waves) / 2


class SimulatedPart(NamedTuple):
    """A washer or, with an inner radius of 0, a disc. The radii are the true ones, with any fault of size."""

    key: tuple[int, int]  # its section of the belt, and its number there
    behind_px: float  # back from the belt's head, where its load begins
    across_px: float  # from the belt's centre line
    outer_radius_px: float  # of a foreign object, the circle round it
    inner_radius_px: float
    bgr: tuple[float, ...]
    lands_at_px: float  # it drops onto the belt this far past the middle of the view, and is absent before
    fault: str = ""  # a settings.Fault; empty for a good part
    fault_px: float = 0.0  # how far it departs from a good part; docs/simulator.md defines it for each fault
    fault_rad: float = 0.0  # where on the rim the fault is, or how the object lies; from +x towards +y
    logo_rad: float | None = None  # how far its logo is turned, if the belt's parts have one
    shape: Shape | None = None  # None is round

    @property
    def reach_px(self) -> float:
        """The distance from its centre to its farthest point."""
        return self.outer_radius_px + {"burr": 1.0, "oval": 0.5}.get(self.fault, 0.0) * self.fault_px

    @property
    def rims(self) -> list[tuple[float, float, float]]:
        """Its circles as (dx, dy, radius), the outer first. Ovals, broken pieces and foreign objects have none."""
        if self.fault in ("oval", "broken", *FOREIGN):
            return []
        outer_radius = self.outer_radius_px * (self.shape.mean_share if self.shape else 1)
        rims = [(0.0, 0.0, outer_radius)]
        if self.inner_radius_px:
            offset = self.fault_px if self.fault == "eccentric" else 0.0
            rims.append((offset * math.cos(self.fault_rad), offset * math.sin(self.fault_rad), self.inner_radius_px))
        return rims


class PlacedPart(NamedTuple):
    """A part and the centre of its top face in the image."""

    part: SimulatedPart
    x: float
    y: float


def signed_distance_px(part: SimulatedPart, dx: np.ndarray, dy: np.ndarray, fault_width_px: float) -> np.ndarray:
    """The part's signed distance function: how far each point lies inside the material, or negative outside.

    The offsets are from the part's centre, and broadcast against each other. In this form an intersection of shapes is
    a minimum, and a union a maximum. The helpers below get coordinates in which the fault lies along +x.
    """
    if part.shape and part.fault not in FOREIGN:
        return _shaped_depth(part, part.shape, dx, dy, fault_width_px)
    if not part.fault:
        return _ring_depth(part, np.sqrt(dx * dx + dy * dy))
    cos, sin = math.cos(part.fault_rad), math.sin(part.fault_rad)
    x, y = dx * cos + dy * sin, dy * cos - dx * sin
    if part.fault in FOREIGN:
        return _foreign_depth(part.fault, part.outer_radius_px, x, y)
    if part.fault in ("burr", "chip", "inner_burr", "inner_chip"):
        return _burr_or_chip_depth(part, x, y, fault_width_px)
    return _misshapen_depth(part, x, y)


def _shaped_depth(
    part: SimulatedPart, shape: Shape, dx: np.ndarray, dy: np.ndarray, fault_width_px: float
) -> np.ndarray:
    """The round part with waves cut into its outer rim, and then squeezed."""
    turn = np.exp(1j * shape.turn_rad)
    unturned = (dx + 1j * dy) / turn
    unsqueezed = unturned.real + 1j * unturned.imag / shape.oval_ratio
    on_round_part = unsqueezed * turn
    depth = signed_distance_px(part._replace(shape=None), on_round_part.real, on_round_part.imag, fault_width_px)
    cut = sum(share * (1 - np.cos(count * np.angle(unsqueezed) + phase)) / 2 for count, share, phase in shape.waves)
    return np.minimum(depth, part.outer_radius_px * (1 - cut) - np.abs(unsqueezed))


def _ring_depth(part: SimulatedPart, distance: np.ndarray) -> np.ndarray:
    depth = part.outer_radius_px - distance
    return np.minimum(depth, distance - part.inner_radius_px) if part.inner_radius_px else depth


def _misshapen_depth(part: SimulatedPart, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    size = part.fault_px
    distance = np.sqrt(x * x + y * y)
    match part.fault:
        case "eccentric":
            return np.minimum(part.outer_radius_px - distance, np.sqrt((x - size) ** 2 + y * y) - part.inner_radius_px)
        case "oval":  # both rims move alike, as when a ring is squeezed
            return _ring_depth(part, distance - size / 2 * (x * x - y * y) / np.maximum(distance * distance, 1e-9))
        case "gap":
            return np.minimum(_ring_depth(part, distance), np.maximum(np.abs(y) - size / 2, -x))
        case "broken":  # along a crooked line
            crook = 0.06 * part.outer_radius_px * np.sin(y * (5 / part.outer_radius_px))
            return np.minimum(_ring_depth(part, distance), part.outer_radius_px - size + crook - x)
    return _ring_depth(part, distance)


def _burr_or_chip_depth(part: SimulatedPart, x: np.ndarray, y: np.ndarray, width_px: float) -> np.ndarray:
    """A burr is half an ellipse that is added to a rim, and a chip is one that is cut out of it."""
    distance = np.sqrt(x * x + y * y)
    is_on_bore = part.fault.startswith("inner")
    radius = part.inner_radius_px if is_on_bore else part.outer_radius_px
    blemish = _ellipse_depth(x - radius, y, part.fault_px, width_px / 2)
    if part.fault.endswith("chip"):
        return np.minimum(_ring_depth(part, distance), -blemish)
    # The ellipse is cut off at the middle of the wall, so that it does not come out of a thin wall's other side.
    beyond_mid_wall = distance - (part.outer_radius_px + part.inner_radius_px) / 2
    burr = np.minimum(blemish, -beyond_mid_wall if is_on_bore else beyond_mid_wall)
    return np.maximum(_ring_depth(part, distance), burr)


def _foreign_depth(kind: str, radius: float, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if kind == "nut":
        flats = np.maximum(np.abs(y), np.abs(x) * math.cos(math.pi / 6) + np.abs(y) / 2)
        return np.minimum(radius * math.cos(math.pi / 6) - flats, np.sqrt(x * x + y * y) - NUT_BORE_SHARE * radius)
    if kind == "bolt":  # lying on its side
        head = _box_depth(x - 0.72 * radius, y, 0.18 * radius, 0.42 * radius)
        return np.maximum(head, _box_depth(x + 0.1 * radius, y, 0.85 * radius, 0.22 * radius))
    return _box_depth(x, y, 0.8 * radius, 0.6 * radius)


def _box_depth(x: np.ndarray, y: np.ndarray, half_length: float, half_width: float) -> np.ndarray:
    return np.minimum(half_length - np.abs(x), half_width - np.abs(y))


def _ellipse_depth(x: np.ndarray, y: np.ndarray, a: float, b: float) -> np.ndarray:
    """The depth in an ellipse with half-axes a and b. It is exact only near the outline, which shading needs."""
    level = np.sqrt((x / a) ** 2 + (y / b) ** 2) + 1e-6
    slope = (np.sqrt((x / a**2) ** 2 + (y / b**2) ** 2) + 1e-6) / level
    return (1 - level) / slope


def is_marked(part: SimulatedPart) -> bool:
    """Whether the part's face has print, a stain or a scratch."""
    return part.fault in ("stain", "scratch") or _has_logo(part)


def reflectance(part: SimulatedPart, side: int) -> np.ndarray:
    """The brightness of the part's face relative to unmarked metal, on a square of the fine grid centred on it."""
    face = np.ones((side, side), np.float32)
    if _has_logo(part):
        face *= _draw_strokes(side, _logo_strokes(part), 0.06 * part.outer_radius_px, INK_REFLECTANCE)
    position = np.exp(1j * part.fault_rad) * (part.outer_radius_px + part.inner_radius_px) / 2
    if part.fault == "stain":
        face *= _draw_strokes(side, [np.array([position, position])], 2 * part.fault_px, STAIN_REFLECTANCE)
    if part.fault == "scratch":
        reach = 2.5 * part.fault_px * np.exp(1j * (part.fault_rad + 1.1))  # slanting across the wall
        face *= _draw_strokes(
            side, [np.array([position - reach, position + reach])], SCRATCH_WIDTH_PX, SCRATCH_REFLECTANCE
        )
    return face


def _has_logo(part: SimulatedPart) -> bool:
    return part.logo_rad is not None and part.fault not in ("no_logo", *FOREIGN)


def _logo_strokes(part: SimulatedPart) -> list[np.ndarray]:
    """The logo's polylines, as x + iy. Unturned, its letters lie round the top of a washer, or across a disc."""
    outer, inner = part.outer_radius_px, part.inner_radius_px
    height = 0.24 * (outer - inner)
    strokes = []
    for number, letter in enumerate(WRONG_LOGO if part.fault == "wrong_logo" else LOGO):
        stroke: np.ndarray = np.array([complex(0.7 * x, y) for x, y in LETTERS[letter]]) * height
        if inner:
            stroke = (stroke - 0.5j * (outer + inner)) * np.exp(1j * (number - 1.5) * math.radians(36))
        else:
            stroke = 0.7 * stroke + (number - 1.5) * 0.38 * outer
        strokes.append(-stroke.conj() if part.fault == "mirrored_logo" else stroke)
    return [stroke * np.exp(1j * (part.logo_rad or 0.0)) for stroke in strokes]


def _draw_strokes(side: int, strokes: list[np.ndarray], width_px: float, ink_reflectance: float) -> np.ndarray:
    """A square of the fine grid that is 1, except for `ink_reflectance` along these polylines."""
    on_fine_grid = [FINE * np.column_stack([stroke.real, stroke.imag]) + side // 2 for stroke in strokes]
    lines = [np.rint(points * 2**SUBPIXEL_BITS).astype(np.int32) for points in on_fine_grid]
    thickness = max(round(FINE * width_px) - 1, 1)
    ink = cv2.polylines(np.zeros((side, side), np.uint8), lines, False, 255, thickness, cv2.LINE_AA, SUBPIXEL_BITS)
    return 1 - ink * np.float32((1 - ink_reflectance) / 255)
