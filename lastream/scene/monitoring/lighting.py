"""Watches the lighting: compares the background's histogram with a reference, and raises an alarm while they differ."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from lastream.imaging.histogram import histogram, histogram_distance, histogram_features
from lastream.sources.job_pictures import Picture, read_configured_image
from lastream.values.errors import ConfigError
from lastream.values.frame import Frame, grey_levels, in_native_order, white_level_of
from lastream.values.notices import Notice
from lastream.values.settings import Settings

REFERENCE_SIDE_PX = 320  # a reference picture is subsampled to at most this
CELLS = (64, 40)  # across and down
SAMPLES_ACROSS_CELL = 3
CHECK_EVERY_FRAMES = 6
MAX_REFERENCE_FRAMES = 20  # from which the reference is learned
COVER_RADII = 1.15  # cells within this of an object's centre are left out
MIN_SHARED_CELLS = 64  # for a comparison
MIN_LEVEL = 16.0  # of 255; it keeps noise on a black belt from counting as drift
MAX_GAIN_RATIO = 1.25  # a cell whose change differs from the median by this factor has something lying on it
SCALED_MEAN_LEVEL = 80  # the reference is scaled to this mean, so that any bit depth fills the histogram alike
CLEAR_SHARE = 0.7  # an alarm ends below this share of the limit, so that it does not chatter


class LightingSettings(Settings):
    """The `lighting` section."""

    watch: bool = False
    reference: Picture | None = None  # a whole frame in good light; None learns from the first frames
    learn_frames: int = Field(default=120, ge=1, le=1200)
    max_drift_percent: float = Field(default=15.0, ge=2, le=100)
    hold_frames: int = Field(default=60, ge=0)  # a drift, or its end, must last this long

    @field_validator("reference", mode="before")
    @classmethod
    def _subsampled(cls, given: object, info: ValidationInfo) -> object:
        """Read the picture, and keep only a sample of its pixels, so that a frame of any size will do."""
        if not isinstance(given, str | Path):
            return given
        image, name = read_configured_image(given, info)
        step = math.ceil(max(image.shape[:2]) / REFERENCE_SIDE_PX)
        return Picture.of(image[::step, ::step], name)

    @model_validator(mode="after")
    def _is_watched(self) -> Self:
        if self.reference and "watch" not in self.model_fields_set:
            raise ValueError("reference has no effect without `watch: true`")
        return self


class Drift(NamedTuple):
    """A change of the lighting, in percent of the reference's mean grey level."""

    distance_percent: float  # between the histograms
    mean_percent: float  # below 0 is darker
    spread_percent: float  # the change in standard deviation


def lighting_drift(image: np.ndarray, reference: np.ndarray) -> Drift | None:
    """Return how the lighting differs between two pictures of one scene, or None if they have too little in common.

    Objects may cover up to half of the scene.
    """
    return _compare(_cell_levels(image), _cell_levels(reference), white_level_of(image, white_level_of(reference)))


class LightingMonitor:
    """Compares a stream with the reference every few frames. `alarm` is the message of an active alarm."""

    def __init__(self, settings: LightingSettings, notices: list[Notice]) -> None:
        self.alarm: str | None = None
        self.drift: Drift | None = None
        self._settings = settings
        self._notices = notices
        self._picture = settings.reference.image if settings.reference else None
        self._reference = None if self._picture is None else _cell_levels(self._picture)
        self._samples: list[np.ndarray] = []
        self._frames = self._frames_past_limit = 0

    def is_due(self) -> bool:
        """Return whether to `check` this frame. Call it once for each frame."""
        self._frames += 1
        return self._frames % CHECK_EVERY_FRAMES == 2

    def check(self, frame: Frame, objects: Iterable[tuple[float, float, float]], shift: complex) -> None:
        """Learn the reference from this frame, or compare the frame with it.

        `objects` are the x, y and radius of what lies on the belt. `shift` is how far a bump has moved the picture.
        """
        image = frame.image
        if self._picture is not None and self._picture.itemsize != image.itemsize:
            bits = f"{8 * self._picture.itemsize} bits a channel, but the frames have {8 * image.itemsize}"
            raise ConfigError(f"lighting.reference has {bits}. Use a frame as the camera gives it.")
        cells = _background_cells(image, objects, shift)
        if self._reference is None:
            self._learn(cells)
        elif drift := _compare(cells, self._reference, frame.white_level):
            self.drift = drift
            self._update_alarm(drift)

    def _learn(self, cells: np.ndarray) -> None:
        """Collect frames, and then take as the reference each cell's median over those in which nothing lay on it."""
        if len(self._samples) * self._settings.learn_frames <= MAX_REFERENCE_FRAMES * self._frames:
            self._samples.append(cells)
        if self._frames >= self._settings.learn_frames:
            ordered = np.sort(self._samples, axis=0)  # NaN goes last
            middle = np.isfinite(ordered).sum(axis=0, keepdims=True) // 2
            self._reference = np.take_along_axis(ordered, middle, axis=0)[0]
            self._samples = []

    def _update_alarm(self, drift: Drift) -> None:
        """Raise or end the alarm, once the drift has been past the limit for `hold_frames`."""
        limit = self._settings.max_drift_percent
        is_past_limit = drift.distance_percent < CLEAR_SHARE * limit if self.alarm else drift.distance_percent > limit
        self._frames_past_limit = self._frames_past_limit + CHECK_EVERY_FRAMES if is_past_limit else 0
        if self._frames_past_limit <= self._settings.hold_frames:
            return
        self._frames_past_limit = 0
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


def _cell_levels(image: np.ndarray) -> np.ndarray:
    """Return the mean grey of each cell.

    Levels are not scaled, so a reference stays valid if the stream turns out to have more bits than it seemed to.
    """
    size = (SAMPLES_ACROSS_CELL * CELLS[0], SAMPLES_ACROSS_CELL * CELLS[1])
    samples = cv2.resize(in_native_order(image), size, interpolation=cv2.INTER_NEAREST)
    return cv2.resize(grey_levels(samples, white_level=255), CELLS, interpolation=cv2.INTER_AREA)


def _background_cells(image: np.ndarray, objects: Iterable[tuple[float, float, float]], shift: complex) -> np.ndarray:
    """Return the cells' levels with the shift undone, and NaN where a cell is covered or out of view."""
    cells = _cell_levels(image)
    across, down = CELLS[0] / image.shape[1], CELLS[1] / image.shape[0]
    covered = np.zeros(cells.shape, np.uint8)
    for x, y, radius in objects:
        axes = (math.ceil(COVER_RADII * radius * across), math.ceil(COVER_RADII * radius * down))
        cv2.ellipse(covered, (int(x * across), int(y * down)), axes, 0, 0, 360, 1, -1)
    cells[covered > 0] = np.nan
    back = np.array([[1, 0, -shift.real * across], [0, 1, -shift.imag * down]])
    return cv2.warpAffine(cells, back, CELLS, flags=cv2.INTER_NEAREST, borderValue=math.nan)


def _compare(cells: np.ndarray, reference: np.ndarray, white_level: int) -> Drift | None:
    """Compare histograms of only the cells that are bare in both, so it does not matter how many are covered."""
    shared = np.isfinite(cells + reference)
    if shared.sum() < MIN_SHARED_CELLS:
        return None
    now, then = cells[shared], reference[shared]
    min_level = MIN_LEVEL * white_level / 255
    gains = np.log((now + min_level) / (then + min_level))
    bare = np.abs(gains - np.sort(gains)[len(gains) // 2]) < math.log(MAX_GAIN_RATIO)
    scale = SCALED_MEAN_LEVEL / max(float(then[bare].mean()), min_level)
    histograms = [histogram(scale * levels[bare][None]) for levels in (now, then)]
    new, old = map(histogram_features, histograms)
    changes = histogram_distance(*histograms), new.mean - old.mean, new.variance**0.5 - old.variance**0.5
    return Drift(*(100 * change / SCALED_MEAN_LEVEL for change in changes))
