"""Matches the histogram of the background against that of a reference, and raises an alarm while they differ."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from lastream.imaging.histogram import histogram, histogram_distance, histogram_features
from lastream.sources.images import Picture, read_configured_image
from lastream.values.errors import ConfigError
from lastream.values.frame import Frame, grey_levels, in_native_order, white_level_of
from lastream.values.notices import Notice
from lastream.values.settings import Settings

REFERENCE_SIDE_PX = 320


CELLS = (64, 40)  # across and down
SAMPLES = 3  # along each side of a cell
CHECK_FRAMES = 6
MOST_SAMPLES = 20  # frames from which the reference is learned
COVER_RADII = 1.15
LEAST_CELLS = 64
LEAST_LEVEL = 16.0  # of 255; it keeps noise on a black belt from counting as drift
UNLIKE = 1.25  # a cell that has changed by this factor more or less than most has something lying on it
USUAL_LEVEL = 80  # the reference is scaled to this mean, so that any depth of pixel fills the histogram alike
CLEAR_SHARE = 0.7  # of the limit, so that an alarm does not chatter


class LightingSettings(Settings):
    watch: bool = False
    reference: Picture | None = None  # a whole frame in good light; None learns from the first frames
    learn_frames: int = Field(default=120, ge=1, le=1200)
    max_drift_percent: float = Field(default=15.0, ge=2, le=100)
    hold_frames: int = Field(default=60, ge=0)  # a drift, or its end, must last this long

    @field_validator("reference", mode="before")
    @classmethod
    def _thinned(cls, given: object, info: ValidationInfo) -> object:
        """A frame of any size will do, as only a sample of its pixels is kept."""
        if not isinstance(given, str | Path):
            return given
        image, name = read_configured_image(given, info)
        step = -(-max(image.shape[:2]) // REFERENCE_SIDE_PX)
        return Picture.of(image[::step, ::step], name)

    @model_validator(mode="after")
    def _is_watched(self) -> Self:
        if self.reference and "watch" not in self.model_fields_set:
            raise ValueError("reference has no effect without `watch: true`")
        return self


class Drift(NamedTuple):
    """In percent of the reference's mean grey level."""

    distance_percent: float  # between the histograms
    mean_percent: float  # below 0 is darker
    spread_percent: float  # the change in standard deviation


def lighting_drift(image: np.ndarray, reference: np.ndarray) -> Drift | None:
    """Between two pictures of one scene, of which under half is covered. None if they have too little in common."""
    return _compare(_cells(image), _cells(reference), white_level_of(image, white_level_of(reference)))


class LightingMonitor:
    def __init__(self, settings: LightingSettings, notices: list[Notice]) -> None:
        self.alarm: str | None = None
        self.drift: Drift | None = None
        self._settings, self._notices = settings, notices
        self._picture = settings.reference.image if settings.reference else None
        self._reference = None if self._picture is None else _cells(self._picture)
        self._samples: list[np.ndarray] = []
        self._frames = self._frames_against_alarm = 0

    def is_due(self) -> bool:
        """Call it once for each frame."""
        self._frames += 1
        return self._frames % CHECK_FRAMES == 2

    def check(self, frame: Frame, objects: Iterable[tuple[float, float, float]], shift: complex) -> None:
        """`objects` are x, y and radius of what lies on the belt. `shift` is how far the picture is from its home."""
        image = frame.image
        if self._picture is not None and self._picture.itemsize != image.itemsize:
            bits = f"{8 * self._picture.itemsize} bits a channel, but the frames have {8 * image.itemsize}"
            raise ConfigError(f"lighting.reference has {bits}. Use a frame as the camera gives it.")
        cells = _background_cells(image, objects, shift)
        if self._reference is None:
            self._learn(cells)
        elif drift := _compare(cells, self._reference, frame.white_level):
            self.drift = drift
            self._judge(drift)

    def _learn(self, cells: np.ndarray) -> None:
        """Each cell's median over the samples in which nothing lay on it."""
        if len(self._samples) * self._settings.learn_frames <= MOST_SAMPLES * self._frames:
            self._samples.append(cells)
        if self._frames >= self._settings.learn_frames:
            ordered = np.sort(self._samples, axis=0)  # NaN goes last
            middle = np.isfinite(ordered).sum(axis=0, keepdims=True) // 2
            self._reference, self._samples = np.take_along_axis(ordered, middle, axis=0)[0], []

    def _judge(self, drift: Drift) -> None:
        limit = self._settings.max_drift_percent
        contrary = drift.distance_percent < CLEAR_SHARE * limit if self.alarm else drift.distance_percent > limit
        self._frames_against_alarm = self._frames_against_alarm + CHECK_FRAMES if contrary else 0
        if self._frames_against_alarm <= self._settings.hold_frames:
            return
        self._frames_against_alarm = 0
        if self.alarm:
            self.alarm = None
            message = f"The lighting is back within {math.ceil(drift.distance_percent)} % of its reference."
            self._notices.append(Notice("lighting recovered", message))
        else:
            self.alarm = (
                f"The lighting is {drift.distance_percent:.0f} % off its reference, over the limit of {limit:g} %: "
                f"mean level {drift.mean_percent:+.0f} %, spread {drift.spread_percent:+.0f} %. Check the lamp."
            )
            self._notices.append(Notice("lighting drifted", self.alarm))


def _cells(image: np.ndarray) -> np.ndarray:
    """In the image's own levels, so that a reference stays valid if the stream proves deeper than it looked."""
    size = (SAMPLES * CELLS[0], SAMPLES * CELLS[1])
    samples = cv2.resize(in_native_order(image), size, interpolation=cv2.INTER_NEAREST)
    return cv2.resize(grey_levels(samples, white_level=255), CELLS, interpolation=cv2.INTER_AREA)


def _background_cells(image: np.ndarray, objects: Iterable[tuple[float, float, float]], shift: complex) -> np.ndarray:
    """Each cell at its home, and NaN where it is covered or out of view."""
    cells, across, down = _cells(image), CELLS[0] / image.shape[1], CELLS[1] / image.shape[0]
    covered = np.zeros(cells.shape, np.uint8)
    for x, y, radius in objects:
        axes = (math.ceil(COVER_RADII * radius * across), math.ceil(COVER_RADII * radius * down))
        cv2.ellipse(covered, (int(x * across), int(y * down)), axes, 0, 0, 360, 1, -1)
    cells[covered > 0] = np.nan
    back = np.array([[1, 0, -shift.real * across], [0, 1, -shift.imag * down]])
    return cv2.warpAffine(cells, back, CELLS, flags=cv2.INTER_NEAREST, borderValue=math.nan)


def _compare(cells: np.ndarray, reference: np.ndarray, white_level: int) -> Drift | None:
    """Both histograms are of the same cells, so it does not matter which or how many are covered."""
    shared = np.isfinite(cells + reference)
    if shared.sum() < LEAST_CELLS:
        return None
    now, then, least_level = cells[shared], reference[shared], LEAST_LEVEL * white_level / 255
    gains = np.log((now + least_level) / (then + least_level))
    bare = np.abs(gains - np.sort(gains)[len(gains) // 2]) < math.log(UNLIKE)
    scale = USUAL_LEVEL / max(float(then[bare].mean()), least_level)
    histograms = [histogram(scale * levels[bare][None]) for levels in (now, then)]
    new, old = map(histogram_features, histograms)
    changes = histogram_distance(*histograms), new.mean - old.mean, new.variance**0.5 - old.variance**0.5
    return Drift(*(100 * change / USUAL_LEVEL for change in changes))
