"""What is on a part's face, as the share of the bare metal's light that each point gives back."""

import math

import cv2
import numpy as np

from lastream.simulation.part import FOREIGN, Part
from lastream.simulation.sensor import FINE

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
INK = 0.45
STAIN = 0.65
SCRATCH = 0.6
SCRATCH_WIDTH_PX = 1.3
SUBPIXEL_BITS = 4


def is_marked(part: Part) -> bool:
    return part.fault in ("stain", "scratch") or _has_logo(part)


def reflectance(part: Part, side: int) -> np.ndarray:
    """On a square of the fine grid, centred on the part."""
    face = np.ones((side, side), np.float32)
    if _has_logo(part):
        face *= _drawn(side, _logo(part), 0.06 * part.outer_radius_px, INK)
    place = np.exp(1j * part.fault_rad) * (part.outer_radius_px + part.inner_radius_px) / 2
    if part.fault == "stain":
        face *= _drawn(side, [np.array([place, place])], 2 * part.fault_px, STAIN)
    if part.fault == "scratch":
        reach = 2.5 * part.fault_px * np.exp(1j * (part.fault_rad + 1.1))  # slanting across the wall
        face *= _drawn(side, [np.array([place - reach, place + reach])], SCRATCH_WIDTH_PX, SCRATCH)
    return face


def _has_logo(part: Part) -> bool:
    return part.logo_rad is not None and part.fault not in ("no_logo", *FOREIGN)


def _logo(part: Part) -> list[np.ndarray]:
    """Strokes as x + iy. Unturned, the letters stand round the top of a washer, or across the middle of a disc."""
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


def _drawn(side: int, strokes: list[np.ndarray], width_px: float, share: float) -> np.ndarray:
    fine = [(FINE * np.column_stack([each.real, each.imag]) + side // 2) * 2**SUBPIXEL_BITS for each in strokes]
    lines, thickness = [np.rint(each).astype(np.int32) for each in fine], max(round(FINE * width_px) - 1, 1)
    ink = cv2.polylines(np.zeros((side, side), np.uint8), lines, False, 255, thickness, cv2.LINE_AA, SUBPIXEL_BITS)
    return 1 - ink * np.float32((1 - share) / 255)
