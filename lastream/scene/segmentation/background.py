"""The background model: the empty belt and the machinery round it, and how each frame differs from them."""

import math
from collections import deque
from collections.abc import Sequence
from functools import reduce
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.ranks import quantile
from lastream.imaging.sampling import quick_median
from lastream.kernels.jit import float32, kernel, uint8
from lastream.scene.segmentation.grid import square
from lastream.scene.segmentation.rims import LEAST_CONTRAST, NOISE_SIGMAS, STUDIES_REMEMBERED, Difference

NOTHING_ERASED = np.zeros((0, 0), np.uint8)
FIT_SAMPLES = 2500
FIT_ROUNDS = 6
BELT_LEVELS = 14.0  # a cell this near to the fitted lighting is belt, however even the belt is
SPANNING = 0.9  # of the view's width or height


SAMPLES = 608  # whole vectors
LEARNING_RATE = 0.35  # at each update
SHAKE_CELLS = 2  # machinery may move this far in the picture
MACHINERY_PLAY = 0.25  # metal glints and clips, so it follows a change of exposure only to within this share
VERGE_SHARE = 0.04  # of the view's shorter side: beside the rails, where the belt's edge wanders and throws shadows
VERGE_LEVELS = 32
PEDESTAL = 16.0  # added before levels are divided, so that noise on a black belt is no change of exposure
MOST_GAIN = 1.8
NOISE_PLAY = 1.5  # the noise is at most this many times what it has been lately


class EmptyScene(NamedTuple):
    planes: np.ndarray  # float32
    machinery: np.ndarray  # a mask


def estimate_background(planes: np.ndarray, covered: np.ndarray) -> EmptyScene:
    """The belt is the commonest tone, under smooth lighting. What runs from edge to edge beside it is machinery.

    `covered` masks cells known to hold parts, which on a full belt would outvote it.
    """
    picture = planes.astype(np.float32)
    lighting, tolerance = _fit_lighting(picture, covered)
    unlike = (np.abs(picture - lighting).max(axis=0) > tolerance).astype(np.uint8)
    belt = (cv2.dilate(unlike | covered, square(3)) == 0).astype(np.float32)
    reach = (max(min(belt.shape) // 8, 1) | 1,) * 2
    weight = cv2.blur(belt, reach) + 0.05
    empty = lighting + np.array([cv2.blur(plane * belt, reach) / weight for plane in picture - lighting])
    # Under uneven light the tolerance is wide, and a rail may show only against the belt just beside it.
    unlike |= cv2.blur(np.abs(picture - empty).max(axis=0), (3, 3)) > BELT_LEVELS
    machinery = cv2.dilate(_spanning(unlike & (covered == 0)), square(3)) & (covered == 0)
    return EmptyScene(np.where(machinery, picture, empty.clip(0, 255)).astype(np.float32), machinery)


def spans(box: Sequence[int], shape: tuple[int, ...], share: float = SPANNING) -> bool:
    """Whether a box runs across the view as a rail or a seam does. A part that nearly fills the view does not."""
    left, top, width, height = box
    is_compact = (
        2 * min(width, height) > max(width, height)
        and min(left, top, shape[1] - left - width, shape[0] - top - height) > 0
    )
    return not is_compact and (width >= share * shape[1] or height >= share * shape[0])


def _fit_lighting(picture: np.ndarray, covered: np.ndarray) -> tuple[np.ndarray, float]:
    """A quadratic surface for each plane, grown from the commonest tone, and how far the belt strays from it."""
    down, across = (np.linspace(-1, 1, side, dtype=np.float32) for side in covered.shape)
    free = np.flatnonzero(covered == 0) if cv2.countNonZero(covered) < 0.98 * covered.size else np.arange(covered.size)
    chosen = np.random.default_rng(0).choice(free, min(FIT_SAMPLES, len(free)), replace=False)
    y, x = down[chosen // len(across)], across[chosen % len(across)]
    basis, tones = (
        np.array([np.ones_like(x), x, y, x * x, x * y, y * y], float).T,
        picture.reshape(len(picture), -1)[:, chosen].T,
    )
    weights = np.zeros((6, len(picture)))
    weights[0] = common = _commonest(tones)
    tolerance = BELT_LEVELS
    for _ in range(FIT_ROUNDS):
        errors = reduce(np.maximum, np.abs(tones - basis @ weights).T)
        near = errors <= max(tolerance, errors.min())
        tolerance, fitted = max(BELT_LEVELS, 4 * quick_median(errors[near])), basis.T * near
        # The ridge keeps the surface level where no belt shows.
        weights = np.linalg.solve(fitted @ basis + np.eye(6), fitted @ (tones - common))
        weights[0] += common
    a, b, c, d, e, f = weights.astype(np.float32)[..., None, None]
    return a + across * (b + d * across) + down[:, None] * (c + e * across + f * down[:, None]), tolerance


def _commonest(tones: np.ndarray) -> np.ndarray:
    candidates = tones[:64]
    near = (np.abs(plane[: len(candidates), None] - plane) <= BELT_LEVELS for plane in tones.T.copy())
    votes = np.count_nonzero(reduce(np.logical_and, near), axis=1)
    return candidates[votes.argmax()]


def _spanning(mask: np.ndarray) -> np.ndarray:
    if not cv2.countNonZero(mask):
        return mask
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(mask)
    wide = np.array([spans(box[:4], mask.shape) for box in boxes.tolist()], np.uint8)
    wide[0] = 0
    return wide.take(np.asarray(labels, np.intp))


class BackgroundModel:
    """It learns only where nothing lies, so objects on a stopped belt never fade into it."""

    def __init__(self, planes: np.ndarray, covered: np.ndarray) -> None:
        self._model, self._machinery = estimate_background(planes, covered)
        verge = cv2.dilate(self._machinery, square(2 * round(VERGE_SHARE * min(covered.shape)) + 1))
        self._allowance = verge * np.uint8(VERGE_LEVELS)
        self._spots = np.random.default_rng(0).integers(covered.size, size=SAMPLES)
        self._gain = 1.0
        self._noise, self._most_noise = 0.0, math.inf
        self._noises: deque[float] = deque(maxlen=STUDIES_REMEMBERED)
        self._prepare(covered)
        self._work = np.zeros(SAMPLES, np.float32)
        self._spread = _exposure(planes, self._probes, self._expected, self._work)[1]

    def follow_exposure(self, planes: np.ndarray) -> bool:
        """Call it for each new frame. False after a change too great to follow, as when the lamp is switched on."""
        if planes.shape != self._model.shape:
            return False
        self._gain, self._spread = _exposure(planes, self._probes, self._expected, self._work)
        return 1 / MOST_GAIN < self._gain < MOST_GAIN

    def compare(self, planes: np.ndarray, erased: np.ndarray | None) -> tuple[Difference, float, float]:
        """For the frame that it was made from, or whose exposure it last followed. `erased` cells show nothing.

        Also gives the empty belt's noise, which includes its texture, and its level in its brightest colour.
        """
        gain, offset = self._gain, PEDESTAL * (self._gain - 1)
        # A crowd of parts and shadows may cover most of the probes, and must not pass for a rougher belt.
        noise = self._noise = min(1.48 * self._spread, self._most_noise)
        low, high = self._low, self._high
        if abs(gain - 1) > 0.02:
            low, high = (cv2.addWeighted(limit, gain, limit, 0, offset) for limit in (low, high))
        contrast: np.ndarray = np.zeros(planes.shape[1:], np.uint8)
        darker: np.ndarray = np.zeros(planes.shape[1:], np.uint8)
        _measure_difference(planes, low, high, contrast, darker)
        if erased is not None:
            contrast, darker = cv2.subtract(contrast, erased), cv2.subtract(darker, erased)
        difference = Difference(contrast, darker, self._belt, NOTHING_ERASED if erased is None else erased)
        return difference, noise, gain * self._level + offset

    def learn(self, planes: np.ndarray, taken: np.ndarray, erased: np.ndarray | None) -> None:
        """Follow the lighting in the frame last compared, but for cells that are `taken` by objects or `erased`."""
        taken = cv2.dilate(taken, square(2 * SHAKE_CELLS + 3))
        _blend(planes, taken if erased is None else taken | erased, self._gain, self._model)
        self._gain = 1.0
        self._prepare(taken)
        self._noises.append(self._noise)
        self._most_noise = NOISE_PLAY * max(median(self._noises), LEAST_CONTRAST / NOISE_SIGMAS)

    def adopt(self, planes: np.ndarray, mask: np.ndarray) -> None:
        """Take the masked cells for machinery from now on."""
        inside = mask > 0
        self._model[:, inside] = (planes[:, inside] + PEDESTAL) / self._gain - PEDESTAL
        self._machinery[inside] = 1
        self._set_limits()

    def move(self, step_cells: complex) -> None:
        """The picture has moved. What comes into view is taken to continue what was at the border."""
        matrix, size = np.array([[1, 0, step_cells.real], [0, 1, step_cells.imag]]), self._machinery.shape[::-1]

        def moved(plane: np.ndarray) -> np.ndarray:
            return cv2.warpAffine(plane, matrix, size, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)

        self._model = np.array([moved(plane) for plane in self._model])
        self._machinery, self._allowance = moved(self._machinery), moved(self._allowance)
        self._prepare(np.zeros_like(self._machinery))

    def _prepare(self, taken: np.ndarray) -> None:
        """Choose the cells by which exposure and noise are judged."""
        free = self._spots[(taken.reshape(-1)[self._spots] | self._machinery.reshape(-1)[self._spots]) == 0]
        spots = free if len(free) >= SAMPLES // 20 else self._spots
        self._probes = spots + taken.size * (np.arange(len(spots)) % len(self._model))
        self._expected = self._model.reshape(-1)[self._probes] + np.float32(PEDESTAL)
        self._level = (
            max(quick_median(self._expected[n :: len(self._model)]) for n in range(len(self._model))) - PEDESTAL
        )
        self._set_limits()

    def _set_limits(self) -> None:
        """A cell is background if it looks like any background within reach of a shake, or of the belt's wandering."""
        reach, lows, highs = square(2 * SHAKE_CELLS + 1), [], []
        near = cv2.dilate(self._machinery, reach) if cv2.countNonZero(self._machinery) else None
        self._belt = np.array([cv2.convertScaleAbs(plane) for plane in self._model])
        for tone in self._belt:
            low, high = cv2.erode(tone, square(3)), cv2.dilate(tone, square(3))
            if near is not None:
                cv2.copyTo(cv2.convertScaleAbs(cv2.dilate(tone, reach), alpha=1 + MACHINERY_PLAY), near, high)
                cv2.copyTo(cv2.convertScaleAbs(cv2.erode(tone, reach), alpha=1 - MACHINERY_PLAY), near, low)
            lows.append(cv2.subtract(low, self._allowance))
            highs.append(cv2.add(high, self._allowance))
        self._low, self._high = np.concatenate(lows), np.concatenate(highs)


@kernel
def _exposure(planes: np.ndarray, probes: np.ndarray, expected: np.ndarray, work: np.ndarray) -> tuple[float, float]:
    """The median ratio of the probes to what is expected of them, and their median distance from that."""
    tones = planes.reshape(-1)
    for n in range(probes.size):
        work[n] = (tones[probes[n]] + float32(PEDESTAL)) / expected[n]
    gain = quantile(work, probes.size, 0.5)
    for n in range(probes.size):
        work[n] = abs(work[n] - gain) * expected[n]
    return gain, quantile(work, probes.size, 0.5)


@kernel
def _measure_difference(
    planes: np.ndarray, low: np.ndarray, high: np.ndarray, contrast: np.ndarray, darker: np.ndarray
) -> None:
    """Raise each cell's results to how far any plane lies outside its limits, and to how far below them."""
    outside, below = contrast.reshape(-1), darker.reshape(-1)
    for start in range(0, planes.size, outside.size):
        tones, lows, highs = planes.reshape(-1)[start:], low.reshape(-1)[start:], high.reshape(-1)[start:]
        for n in range(outside.size):
            under, over = uint8(max(lows[n], tones[n]) - tones[n]), uint8(max(tones[n], highs[n]) - highs[n])
            below[n] = max(below[n], under)
            outside[n] = max(outside[n], max(under, over))


@kernel
def _blend(planes: np.ndarray, taken: np.ndarray, gain: float, model: np.ndarray) -> None:
    """Bring the model to this exposure, and its free cells nearer to the planes."""
    scale, offset, is_taken = float32(gain), float32(PEDESTAL * (gain - 1)), taken.reshape(-1)
    for c in range(len(planes)):
        tones, own = planes[c].reshape(-1), model[c].reshape(-1)
        for n in range(own.size):
            level = scale * own[n] + offset
            own[n] = level + float32(LEARNING_RATE) * float32(is_taken[n] == 0) * (float32(tones[n]) - level)
