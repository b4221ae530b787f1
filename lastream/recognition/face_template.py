"""Matching a face to a good one at every rotation. Unrolled round its centre, a turn is a shift along the rows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.template import Measure, best_match
from lastream.recognition.face_view import FaceView, RoundPart

MAX_RADIUS_PX = 40  # larger parts are reduced to this, which bounds the time
SMOOTHING_PX = 1.0
ANGLES = 144
RING_STEP_PX = 1.5
MAX_SHIFT_PX = 3  # of the print from the centre of the rim, at that size
LEAST_SHIFT_PX = 0.4
WRAP = 2  # columns past a full turn, so that a peak at either end has both neighbours
LEAST_CONTRAST = 0.025  # root mean square, as a share of the brightness
LEAST_RING_CONTRAST = 0.05  # more, as a soft rim darkens the outer rings of a blank face
ABOVE_NOISE = 0.7  # of a pixel's noise; smoothing leaves 0.3 of it
DETAIL_ANGLES = 11  # what is narrower than these is detail
CONTRAST_SLACK = 1.25  # light and focus change a print's contrast by this much, and no measure counts it
ROUND_ERROR = 0.1  # of the rings' contrast: what a small error in their centre adds round them


class FaceMatch(NamedTuple):
    score: float  # 1 for the same face, and about 0 for a blank one
    angle_deg: float | None  # how far it is turned from the good one, clockwise; None if that has only rings
    contrast: float  # of its pattern, over the good one's
    shift: tuple[float, float] = (0.0, 0.0)  # of its print from its centre, in radii


def likeness(face: np.ndarray, good: np.ndarray, measure: Measure) -> float:
    """Each measure, of patterns with no mean, scaled so that the same gives 1 and a blank 0."""
    if spread := float(np.linalg.norm(face)):
        face = face * min(max(float(np.linalg.norm(good)) / spread, 1 / CONTRAST_SLACK), CONTRAST_SLACK)
    own, wanted, product = (float(np.vdot(*pair)) for pair in ((face, face), (good, good), (face, good)))
    match measure:
        case "euclidean":
            return 1 - float(np.square(face - good).sum()) / (own + wanted)
        case "absolute":
            return 1 - float(np.abs(face - good).sum() / (np.abs(face).sum() + np.abs(good).sum()))
        case "correlation":
            return product / max(own, wanted)
    return product / math.sqrt(own * wanted) if own else 0.0


class FaceTemplate:
    """A good face at one size."""

    def __init__(self, good: RoundPart, radius_px: int, rings_only: bool = False) -> None:
        self._radius_px = radius_px
        inner, outer = good.span(radius_px)
        radii = np.linspace(max(inner, 0.5), outer, round((outer - inner) / RING_STEP_PX) + 1)[:, None]
        points = (radii * np.exp(1j * math.tau / ANGLES * np.arange(ANGLES))).astype(np.complex64)
        self._x, self._y = points.real + radius_px, points.imag + radius_px
        self._weights = np.sqrt(radii / radii.mean()).astype(np.float32)  # so that equal areas count equally
        lighting = np.stack([np.ones(points.shape, np.float32), points.real, points.imag]) * self._weights
        self._lighting = lighting.reshape(3, -1) / np.linalg.norm(lighting.reshape(3, -1), axis=1, keepdims=True)
        view = good.view(radius_px)
        self._flat = view.smoothed(SMOOTHING_PX)
        self._whole = self._unrolled(self._flat)
        self._turning = _without_rings(self._whole)
        rings, turning = float((self._whole - self._turning).std()), float(self._turning.std())
        least = max(LEAST_CONTRAST, ABOVE_NOISE * _noise(view), ROUND_ERROR * rings)
        self.turns = not rings_only and turning > least
        # Rings match at any angle and would drown a logo, as the patch where its ink lies would drown its letters.
        self._aspects: list[tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]]
        self._aspects = [(np.asarray, self._whole), (_without_rings, self._turning)]
        if (detail := _detail(self._whole)).std() > least:
            self._aspects.append((_detail, detail))
        self.has_features = self.turns or rings > LEAST_RING_CONTRAST

    def match(self, part: RoundPart, measure: Measure = "normalised", mirrored: bool = False) -> FaceMatch:
        flat = part.view(self._radius_px).smoothed(SMOOTHING_PX)
        flat = cv2.flip(flat, 1) if mirrored else flat
        whole = self._unrolled(flat)
        if not self.turns:
            rings, good = whole - _without_rings(whole), self._whole - self._turning
            return FaceMatch(likeness(rings, good, measure), None, float(rings.std() / good.std()))
        score, angle = self._best_turn(whole, measure)
        shift = self._shift(flat, angle)
        if math.hypot(*shift) > LEAST_SHIFT_PX:
            moved = self._unrolled(flat, *shift)
            if (better := self._best_turn(moved, measure))[0] > score:
                whole, (score, angle) = moved, better
            else:
                shift = (0.0, 0.0)
        contrast = float(_without_rings(whole).std() / self._turning.std())
        return FaceMatch(score, angle, contrast, (shift[0] / self._radius_px, shift[1] / self._radius_px))

    def _unrolled(self, flat: np.ndarray, dx: float = 0.0, dy: float = 0.0) -> np.ndarray:
        """A row for each ring, less the mean and any even slope of the light."""
        rows = cv2.remap(flat, self._x + dx, self._y + dy, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE) * self._weights
        return rows - (self._lighting @ rows.ravel() @ self._lighting).reshape(rows.shape)

    def _best_turn(self, whole: np.ndarray, measure: Measure) -> tuple[float, float]:
        """The score of its worst aspect, and the angle."""
        turning = _without_rings(whole)
        twice = np.hstack([turning[:, -WRAP:], turning, turning, turning[:, :WRAP]])
        columns = best_match(twice, self._turning, measure, centred=False).x - (ANGLES - 1) / 2 - WRAP
        first, share = math.floor(columns), columns % 1
        back = (1 - share) * np.roll(whole, -first, axis=1) + share * np.roll(whole, -first - 1, axis=1)
        score = min(likeness(aspect(back), good, measure) for aspect, good in self._aspects)
        return score, columns * 360 / ANGLES % 360

    def _shift(self, flat: np.ndarray, angle_deg: float) -> tuple[float, float]:
        good = turned(self._flat, angle_deg)[MAX_SHIFT_PX:-MAX_SHIFT_PX, MAX_SHIFT_PX:-MAX_SHIFT_PX]
        found = best_match(flat, good, "correlation")
        return found.x - self._radius_px, found.y - self._radius_px


def turned(square: np.ndarray, angle_deg: float, shift_px: tuple[float, float] = (0.0, 0.0)) -> np.ndarray:
    """Clockwise about its middle, and then shifted."""
    middle = (len(square) - 1) / 2
    move = cv2.getRotationMatrix2D((middle, middle), -angle_deg, 1)
    move[:, 2] = move[:, 2] + np.array(shift_px)
    return cv2.warpAffine(square, move, (len(square), len(square)), borderMode=cv2.BORDER_REPLICATE)


def _without_rings(rows: np.ndarray) -> np.ndarray:
    return rows - rows.mean(axis=1, keepdims=True)


def _detail(rows: np.ndarray) -> np.ndarray:
    half = DETAIL_ANGLES // 2
    return rows - cv2.blur(np.hstack([rows[:, -half:], rows, rows[:, :half]]), (DETAIL_ANGLES, 1))[:, half:-half]


def _noise(view: FaceView) -> float:
    """Of one pixel, as a share of the brightness. The lower quartile is that of the print's bare ground."""
    fine = np.abs(view.levels - cv2.blur(view.levels, (3, 3)))[view.mask]
    return 3.3 * float(np.quantile(fine, 0.25)) / view.brightness
