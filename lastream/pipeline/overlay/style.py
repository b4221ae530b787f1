"""Colours (BGR) and lettering. Verdicts differ in shape too, for people who are colour-blind."""

from functools import cache, lru_cache

import cv2
import numpy as np

from lastream.values.verdict import Verdict

Colour = tuple[int, int, int]

PANEL: Colour = (34, 28, 24)  # the dark background
WELL: Colour = (52, 44, 38)  # a box within a panel
INK: Colour = (244, 242, 240)  # text
MUTED: Colour = (176, 166, 158)  # text and marks that matter less
WAITING: Colour = (255, 200, 60)  # a part that is not yet counted or judged
COUNTED: Colour = (110, 230, 80)
UNCONFIRMED: Colour = (230, 130, 230)  # a circle that belongs to no part
LINE: Colour = (40, 200, 255)  # the counting line
FAULT: Colour = (44, 36, 200)
VERDICTS: dict[str, Colour] = {Verdict.PASS: COUNTED, Verdict.FAIL: (84, 84, 255), Verdict.UNKNOWN: (30, 165, 255)}

FONT = cv2.FONT_HERSHEY_SIMPLEX


@lru_cache(maxsize=2048)
def text_width(text: str, height: int) -> int:
    return cv2.getTextSize(text, FONT, *_font(height))[0][0]


def put_text(image: np.ndarray, text: str, x: int, baseline: int, height: int, colour: Colour) -> None:
    """Draw text from `x` on. `height` is that of a capital letter, in pixels."""
    scale, thickness = _font(height)
    cv2.putText(image, text, (x, baseline), FONT, scale, colour, thickness, cv2.LINE_AA)


@lru_cache(maxsize=64)
def shortened(text: str, height: int, width: int) -> str:
    """The text, with its middle left out if it is too wide."""
    text = "".join(letter if letter.isprintable() else "?" for letter in text)  # a file name may hold anything
    short = text
    keep = min(len(text) // 2, width // 4)  # letters at each end
    while keep > 1 and text_width(short, height) > width:
        keep -= 1
        short = f"{text[:keep]}...{text[-keep:]}"
    return short


def fill(image: np.ndarray, left: int, top: int, right: int, bottom: int, colour: Colour) -> None:
    """Fill a rectangle. `right` and `bottom` are just outside it."""
    cv2.rectangle(image, (left, top), (right - 1, bottom - 1), colour, cv2.FILLED)


@cache
def _font(height: int) -> tuple[float, int]:
    """The scale and the thickness for letters of this height. One is measured, as OpenCV 4 and 5 differ in fonts."""
    sample = np.zeros((100, 100), np.uint8)
    cv2.putText(sample, "H", (10, 80), FONT, 2, 255)
    height_at_scale_2 = int(sample.any(axis=1).sum())
    thickness = 1 if height < 18 else 2
    return 2 * height / height_at_scale_2, thickness
