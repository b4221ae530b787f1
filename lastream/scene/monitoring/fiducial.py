"""Follows a mark that is fixed to the machine, and so tells when the camera has moved."""

from typing import NamedTuple, Self

import cv2
import numpy as np
from pydantic import Field, field_validator, model_validator

from lastream.imaging.template import Match, best_match
from lastream.sources.job_pictures import Picture
from lastream.values.errors import ConfigError
from lastream.values.frame import grey_levels
from lastream.values.notices import Notice
from lastream.values.settings import Settings

FIDUCIAL_SIDES_PX = (16, 256)  # the least and the greatest
FINE_SEARCH_PX = 4  # how far the search at full resolution reaches
COARSE_SIDE_PX = 12  # the least to which the mark is reduced for a wide search
MIN_STEP_PX = 0.6  # a smaller movement is ignored
MIN_REPORTED_PX = 2.0  # a smaller one is followed without a notice
CHECK_EVERY_FRAMES = 15  # for a slow creep
FULL_SEARCH_EVERY_FRAMES = 30  # while the mark is not seen
SETTLE_FRAMES = 8  # a bump is reported once, when the picture has been at rest for this long
MAX_SHAKE_FRAMES = 600  # or after this long, if it does not come to rest


class FiducialSettings(Settings):
    """The `fiducial` section."""

    picture: Picture | None = None  # of the mark; None turns the monitor off
    at_px: tuple[float, float] | None = None  # its centre when region and line were set; None is where it is first seen
    search_px: int = Field(default=64, ge=4, le=512)  # the longest jump that is followed within the same frame
    min_score: float = Field(default=0.8, ge=0.3, le=0.99)
    lost_frames: int = Field(default=120, ge=2)

    @field_validator("picture")
    @classmethod
    def _can_be_followed(cls, picture: Picture | None) -> Picture | None:
        if picture:
            image = picture.image
            least, most = FIDUCIAL_SIDES_PX
            height, width = image.shape[:2]
            if min(width, height) < least or max(width, height) > most:
                raise ValueError(f"{picture.name} is {width}x{height} px, but each side must be {least} to {most}")
            down, across = (float(image.std(axis).mean()) for axis in (0, 1))
            if min(down, across) <= max(0.2 * max(down, across), 1):
                raise ValueError(f"{picture.name} is blank or a plain edge. Choose a mark with corners")
        return picture

    @model_validator(mode="after")
    def _has_picture(self) -> Self:
        if self.at_px and not self.picture:
            raise ValueError("at_px needs a picture of the fiducial")
        return self


class CameraShift(NamedTuple):
    """A movement of the picture, because the camera has moved."""

    step: complex
    unseen_frames: int  # 0 if it happened in this frame; else how long the fiducial was not seen before it was noticed


class FiducialMark(NamedTuple):
    """Where the fiducial is in the image."""

    position: complex  # of its centre, when last seen
    size: complex
    shift: complex  # from its home, where it was when the job was set up
    seen: bool


class FiducialTracker:
    """For each frame call `check_for_bump` before its parts are looked for, and `check` afterwards."""

    def __init__(self, settings: FiducialSettings, picture: np.ndarray, notices: list[Notice]) -> None:
        self.alarm: str | None = None
        self._settings = settings
        self._notices = notices
        self._template = grey_levels(picture)
        self._height, self._width = self._template.shape
        self._halvings = min(max(min(self._template.shape) // COARSE_SIDE_PX, 1).bit_length() - 1, 3)
        self._coarse_template = self._reduced(self._template)
        self._home = self._position = complex(*settings.at_px) if settings.at_px else None
        self._candidate: complex | None = None
        self._last_pixels: np.ndarray | None = None  # its pixels when last matched; None while it is not seen
        self._box = (slice(0), slice(0))  # round those pixels
        self._tolerance = 0.0  # how far they may change before the mark is searched for
        self._unseen_frames = self._frames = self._still_frames = self._unreported_frames = 0
        self._reported_shift = 0j
        best_match(self._template, self._template)  # warms up OpenCV, whose first transform is slow

    @property
    def mark(self) -> FiducialMark | None:
        if self._position is None or self._home is None:
            return None
        size = complex(self._width, self._height)
        return FiducialMark(self._position, size, self._position - self._home, self._last_pixels is not None)

    def check_for_bump(self, image: np.ndarray) -> CameraShift | None:
        """Notice a jump before parts are tracked. This takes microseconds while the mark's pixels stay the same."""
        if self._last_pixels is None:
            return None
        pixels = image[self._box]
        is_same_format = (pixels.shape, pixels.dtype) == (self._last_pixels.shape, self._last_pixels.dtype)
        if is_same_format and cv2.norm(pixels, self._last_pixels) <= self._tolerance:
            return None
        return self._follow(image)

    def check(self, image: np.ndarray) -> CameraShift | None:
        """Follow a slow creep, or look for the mark if it has been lost."""
        if self._height > image.shape[0] or self._width > image.shape[1]:
            raise ConfigError(f"fiducial.picture is larger than the {image.shape[1]}x{image.shape[0]} image.")
        self._frames += 1
        if self._last_pixels is None:
            bump = self._recover(image)
        else:
            bump = self._follow(image) if self._frames % CHECK_EVERY_FRAMES == 0 else None
        self._report_shift()
        return bump

    def _follow(self, image: np.ndarray) -> CameraShift | None:
        found = self._search_near(image, self._position or 0j)
        if found is None:
            self._last_pixels = None
            return None
        return self._accept(image, found, 0)

    def _recover(self, image: np.ndarray) -> CameraShift | None:
        """Look for a lost mark. A new place counts after two frames in a row, which rules out a passing look-alike."""
        expected = self._position if self._candidate is None else self._candidate
        found = None if expected is None else self._search_near(image, expected)
        is_retry_due = self._unseen_frames > 0 and self._unseen_frames % FULL_SEARCH_EVERY_FRAMES == 0
        if found is None and (is_retry_due or self._frames == 1):
            found = self._search_coarsely(image, 0j, max(image.shape))
        self._candidate = found
        if found is not None and expected is not None and abs(found - expected) <= 1:
            if self.alarm:
                self._notices.append(Notice("fiducial found", "The fiducial is in view again."))
            unseen_frames = self._unseen_frames + 1
            self.alarm = None
            self._candidate = None
            self._unseen_frames = 0
            return self._accept(image, found, unseen_frames)
        self._unseen_frames += 1
        if self._unseen_frames == self._settings.lost_frames:
            self.alarm = (
                f"The fiducial has not been seen for {self._unseen_frames} frames, so the region and the counting line "
                "may be out of place. Check that it is clean and in view."
            )
            self._notices.append(Notice("fiducial lost", self.alarm))
        return None

    def _accept(self, image: np.ndarray, found: complex, unseen_frames: int) -> CameraShift | None:
        """Take the mark to be at `found`, and return the shift if it has moved."""
        self._box = self._box_round(found, 0)
        self._last_pixels = kept = image[self._box].copy()
        # Half of what a shift by two pixels would change, in the direction in which that is least.
        self._tolerance = 0.5 * min(cv2.norm(kept[2:], kept[:-2]), cv2.norm(kept[:, 2:], kept[:, :-2]))
        if self._position is None:
            self._home = self._position = found
        step = found - self._position
        if abs(step) < MIN_STEP_PX:
            return None
        self._position = found
        self._still_frames = 0
        return CameraShift(step, unseen_frames if abs(step) > MIN_REPORTED_PX else 0)

    def _report_shift(self) -> None:
        self._still_frames += 1
        mark = self.mark
        if mark is None or abs(mark.shift - self._reported_shift) < MIN_REPORTED_PX:
            return
        self._unreported_frames += 1
        if self._still_frames >= SETTLE_FRAMES or self._unreported_frames >= MAX_SHAKE_FRAMES:
            shift = mark.shift
            step = shift - self._reported_shift
            self._reported_shift = shift
            self._unreported_frames = 0
            message = (
                f"The picture has moved by x {step.real:+.1f}, y {step.imag:+.1f} px, and is now x {shift.real:+.1f}, "
                f"y {shift.imag:+.1f} px from its home. The region and the counting line have followed."
            )
            self._notices.append(Notice("camera moved", message))

    def _search_near(self, image: np.ndarray, position: complex) -> complex | None:
        found = self._search_finely(image, position, FINE_SEARCH_PX)
        if found is None:
            return self._search_coarsely(image, position, self._settings.search_px + FINE_SEARCH_PX)
        return found

    def _search_coarsely(self, image: np.ndarray, position: complex, reach_px: int) -> complex | None:
        rows, columns = self._box_round(position, reach_px)
        window = image[rows, columns]
        if not self._fits(window):
            return None
        match = best_match(self._reduced(window), self._coarse_template)
        scale = 1 << self._halvings
        coarse_height, coarse_width = self._coarse_template.shape
        corner = scale * (_centre(match) - complex(coarse_width - 1, coarse_height - 1) / 2)
        rough = corner + complex(columns.start + (self._width - 1) / 2, rows.start + (self._height - 1) / 2)
        return self._search_finely(image, rough, FINE_SEARCH_PX + scale // 2)

    def _search_finely(self, image: np.ndarray, position: complex, reach_px: int) -> complex | None:
        """Return the best match, unless it is poor or on the border of the search, where the peak may lie beyond."""
        rows, columns = self._box_round(position, reach_px)
        if not self._fits(image[rows, columns]):
            return None
        match = best_match(image[rows, columns], self._template)
        found = _centre(match) + complex(columns.start, rows.start)
        within = max(abs((found - position).real), abs((found - position).imag)) < reach_px - 0.75
        return found if within and match.score >= self._settings.min_score else None

    def _fits(self, window: np.ndarray) -> bool:
        return window.shape[0] >= self._height and window.shape[1] >= self._width

    def _box_round(self, position: complex, reach_px: int) -> tuple[slice, slice]:
        left, top = round(position.real - (self._width - 1) / 2), round(position.imag - (self._height - 1) / 2)
        rows = slice(max(top - reach_px, 0), max(top + self._height + reach_px, 0))
        return rows, slice(max(left - reach_px, 0), max(left + self._width + reach_px, 0))

    def _reduced(self, image: np.ndarray) -> np.ndarray:
        for _ in range(self._halvings):
            even = image[: image.shape[0] // 2 * 2, : image.shape[1] // 2 * 2]
            image = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return image


def _centre(match: Match) -> complex:
    return complex(match.x, match.y)
