"""The outline of each kind of thing, as depth: how far a point lies inside the material, negative outside.

Intersection is then a minimum and union a maximum. The fault lies along +x here.
"""

import math

import numpy as np

from lastream.simulation.part import FOREIGN, Part

NUT_BORE = 0.45  # of the radius to its corners


def depth_px(part: Part, dx: np.ndarray, dy: np.ndarray, fault_width_px: float) -> np.ndarray:
    """At offsets from the part's centre, which broadcast against each other."""
    if not part.fault:
        return _ring(part, np.sqrt(dx * dx + dy * dy))
    cos, sin = math.cos(part.fault_rad), math.sin(part.fault_rad)
    x, y = dx * cos + dy * sin, dy * cos - dx * sin
    if part.fault in FOREIGN:
        return _foreign(part.fault, part.outer_radius_px, x, y)
    if part.fault in ("burr", "chip", "inner_burr", "inner_chip"):
        return _blemished(part, x, y, fault_width_px)
    return _misshapen(part, x, y)


def _ring(part: Part, distance: np.ndarray) -> np.ndarray:
    depth = part.outer_radius_px - distance
    return np.minimum(depth, distance - part.inner_radius_px) if part.inner_radius_px else depth


def _misshapen(part: Part, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    size, distance = part.fault_px, np.sqrt(x * x + y * y)
    match part.fault:
        case "eccentric":
            return np.minimum(part.outer_radius_px - distance, np.sqrt((x - size) ** 2 + y * y) - part.inner_radius_px)
        case "oval":  # both rims move alike, as when a ring is squeezed
            return _ring(part, distance - size / 2 * (x * x - y * y) / np.maximum(distance * distance, 1e-9))
        case "gap":
            return np.minimum(_ring(part, distance), np.maximum(np.abs(y) - size / 2, -x))
        case "broken":  # along a crooked line
            crook = 0.06 * part.outer_radius_px * np.sin(y * (5 / part.outer_radius_px))
            return np.minimum(_ring(part, distance), part.outer_radius_px - size + crook - x)
    return _ring(part, distance)


def _blemished(part: Part, x: np.ndarray, y: np.ndarray, width_px: float) -> np.ndarray:
    """Half an ellipse stands on a rim, or is cut out of it."""
    distance = np.sqrt(x * x + y * y)
    inner = part.fault.startswith("inner")
    radius = part.inner_radius_px if inner else part.outer_radius_px
    blemish = _ellipse(x - radius, y, part.fault_px, width_px / 2)
    if part.fault.endswith("chip"):
        return np.minimum(_ring(part, distance), -blemish)
    beyond_mid_wall = distance - (part.outer_radius_px + part.inner_radius_px) / 2  # lest it pierce a thin wall
    return np.maximum(_ring(part, distance), np.minimum(blemish, -beyond_mid_wall if inner else beyond_mid_wall))


def _foreign(kind: str, radius: float, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if kind == "nut":
        flats = np.maximum(np.abs(y), np.abs(x) * math.cos(math.pi / 6) + np.abs(y) / 2)
        return np.minimum(radius * math.cos(math.pi / 6) - flats, np.sqrt(x * x + y * y) - NUT_BORE * radius)
    if kind == "bolt":  # lying on its side
        head = _box(x - 0.72 * radius, y, 0.18 * radius, 0.42 * radius)
        return np.maximum(head, _box(x + 0.1 * radius, y, 0.85 * radius, 0.22 * radius))
    return _box(x, y, 0.8 * radius, 0.6 * radius)


def _box(x: np.ndarray, y: np.ndarray, half_length: float, half_width: float) -> np.ndarray:
    return np.minimum(half_length - np.abs(x), half_width - np.abs(y))


def _ellipse(x: np.ndarray, y: np.ndarray, a: float, b: float) -> np.ndarray:
    """Exact to first order near the outline, which is all that shading an edge needs."""
    level = np.sqrt((x / a) ** 2 + (y / b) ** 2) + 1e-6
    slope = (np.sqrt((x / a**2) ** 2 + (y / b**2) ** 2) + 1e-6) / level
    return (1 - level) / slope
