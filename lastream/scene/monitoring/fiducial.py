"""Follows a mark that is fixed to the machine, and so tells when the camera has moved."""

from typing import NamedTuple, Self

import cv2
import numpy as np
from pydantic import Field, field_validator, model_validator

from lastream.imaging.template import Match, best_match
from lastream.sources.images import Picture
from lastream.values.errors import ConfigError
from lastream.values.frame import grey_levels
from lastream.values.notices import Notice
from lastream.values.settings import Settings

FIDUCIAL_SIDES_PX = (16, 256)


NEAR_PX = 4
COARSE_SIDE_PX = 12  # the least to which the mark is reduced for a wide search
LEAST_STEP_PX = 0.6
LEAST_TOLD_PX = 2.0
CHECK_FRAMES = 15
EVERYWHERE_FRAMES = 30
SETTLE_FRAMES = 8  # a bump is told once, when the picture has come to rest
LONGEST_SHAKE_FRAMES = 600


class FiducialSettings(Settings):
    picture: Picture | None = None  # None follows nothing
    at_px: tuple[float, float] | None = None  # its centre when region and line were set; None is where it is first seen
    search_px: int = Field(default=64, ge=4, le=512)  # the longest jump that is followed within the same frame
    min_score: float = Field(default=0.8, ge=0.3, le=0.99)
    lost_frames: int = Field(default=120, ge=2)

    @field_validator("picture")
    @classmethod
    def _can_be_followed(cls, picture: Picture | None) -> Picture | None:
        if picture:
            image, (least, most) = picture.image, FIDUCIAL_SIDES_PX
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
    """The picture has moved."""

    step: complex
    unseen_frames: int  # 0 if it did so in this frame; else in one of so many, in which the fiducial was not seen


class FiducialMark(NamedTuple):
    position: complex  # of its centre, when last seen
    size: complex
    shift: complex  # from its home
    seen: bool


class FiducialTracker:
    """For each frame call `check_for_bump` before its parts are looked for, and `check` afterwards."""

    def __init__(self, settings: FiducialSettings, picture: np.ndarray, notices: list[Notice]) -> None:
        self.alarm: str | None = None
        self._settings, self._notices = settings, notices
        self._template = grey_levels(picture)
        self._height, self._width = self._template.shape
        self._halvings = min(max(min(self._template.shape) // COARSE_SIDE_PX, 1).bit_length() - 1, 3)
        self._coarse = self._reduced(self._template)
        self._home = self._position = complex(*settings.at_px) if settings.at_px else None
        self._candidate: complex | None = None
        self._last_pixels: np.ndarray | None = None  # its pixels when last matched; None while it is not seen
        self._box, self._tolerance = (slice(0), slice(0)), 0.0
        self._unseen = self._frames = self._still = self._untold = 0
        self._told = 0j
        best_match(self._template, self._template)  # OpenCV's first transform is slow

    @property
    def mark(self) -> FiducialMark | None:
        if self._position is None or self._home is None:
            return None
        size = complex(self._width, self._height)
        return FiducialMark(self._position, size, self._position - self._home, self._last_pixels is not None)

    def check_for_bump(self, image: np.ndarray) -> CameraShift | None:
        """A jump must be known before parts are tracked. This takes microseconds while the mark's pixels stay alike."""
        if self._last_pixels is None:
            return None
        pixels = image[self._box]
        alike = (pixels.shape, pixels.dtype) == (self._last_pixels.shape, self._last_pixels.dtype)
        return None if alike and cv2.norm(pixels, self._last_pixels) <= self._tolerance else self._follow(image)

    def check(self, image: np.ndarray) -> CameraShift | None:
        """Follows a slow creep, and looks for a mark that is not seen."""
        if self._height > image.shape[0] or self._width > image.shape[1]:
            raise ConfigError(f"fiducial.picture is larger than the {image.shape[1]}x{image.shape[0]} image.")
        self._frames += 1
        if self._last_pixels is None:
            bump = self._recover(image)
        else:
            bump = self._follow(image) if self._frames % CHECK_FRAMES == 0 else None
        self._tell_of_shift()
        return bump

    def _follow(self, image: np.ndarray) -> CameraShift | None:
        found = self._near(image, self._position or 0j)
        if found is None:
            self._last_pixels = None
            return None
        return self._accept(image, found, 0)

    def _recover(self, image: np.ndarray) -> CameraShift | None:
        """A match at a new place counts once it has stood for two frames, which a passing look-alike does not."""
        expected = self._position if self._candidate is None else self._candidate
        found = None if expected is None else self._near(image, expected)
        if found is None and self._unseen % EVERYWHERE_FRAMES == 0 and (self._unseen or self._frames == 1):
            found = self._wide(image, 0j, max(image.shape))
        self._candidate = found
        if found is not None and expected is not None and abs(found - expected) <= 1:
            if self.alarm:
                self._notices.append(Notice("fiducial found", "The fiducial is in view again."))
            self.alarm, unseen, self._unseen, self._candidate = None, self._unseen, 0, None
            return self._accept(image, found, unseen + 1)
        self._unseen += 1
        if self._unseen == self._settings.lost_frames:
            self.alarm = (
                f"The fiducial has not been seen for {self._unseen} frames, so the region and the counting line may be "
                "out of place. Check that it is clean and in view."
            )
            self._notices.append(Notice("fiducial lost", self.alarm))
        return None

    def _accept(self, image: np.ndarray, found: complex, unseen_frames: int) -> CameraShift | None:
        self._box = self._box_round(found, 0)
        self._last_pixels = kept = image[self._box].copy()
        # Half of what a shift by two pixels would change, in the direction in which that is least.
        self._tolerance = 0.5 * min(cv2.norm(kept[2:], kept[:-2]), cv2.norm(kept[:, 2:], kept[:, :-2]))
        if self._position is None:
            self._home = self._position = found
        step = found - self._position
        if abs(step) < LEAST_STEP_PX:
            return None
        self._position, self._still = found, 0
        return CameraShift(step, unseen_frames if abs(step) > LEAST_TOLD_PX else 0)

    def _tell_of_shift(self) -> None:
        self._still += 1
        mark = self.mark
        if mark is None or abs(mark.shift - self._told) < LEAST_TOLD_PX:
            return
        self._untold += 1
        if self._still >= SETTLE_FRAMES or self._untold >= LONGEST_SHAKE_FRAMES:
            step, shift, self._told, self._untold = mark.shift - self._told, mark.shift, mark.shift, 0
            message = (
                f"The picture has moved by x {step.real:+.1f}, y {step.imag:+.1f} px, and is now x {shift.real:+.1f}, "
                f"y {shift.imag:+.1f} px from its home. The region and the counting line have followed."
            )
            self._notices.append(Notice("camera moved", message))

    def _near(self, image: np.ndarray, position: complex) -> complex | None:
        found = self._exact(image, position, NEAR_PX)
        return self._wide(image, position, self._settings.search_px + NEAR_PX) if found is None else found

    def _wide(self, image: np.ndarray, position: complex, reach: int) -> complex | None:
        rows, columns = self._box_round(position, reach)
        window = image[rows, columns]
        if not self._fits(window):
            return None
        match, scale = best_match(self._reduced(window), self._coarse), 1 << self._halvings
        corner = scale * (_centre(match) - complex(self._coarse.shape[1] - 1, self._coarse.shape[0] - 1) / 2)
        rough = corner + complex(columns.start + (self._width - 1) / 2, rows.start + (self._height - 1) / 2)
        return self._exact(image, rough, NEAR_PX + scale // 2)

    def _exact(self, image: np.ndarray, position: complex, reach: int) -> complex | None:
        """A best match on the border of the search is refused, as the true peak may lie beyond it."""
        rows, columns = self._box_round(position, reach)
        if not self._fits(image[rows, columns]):
            return None
        match = best_match(image[rows, columns], self._template)
        found = _centre(match) + complex(columns.start, rows.start)
        within = max(abs((found - position).real), abs((found - position).imag)) < reach - 0.75
        return found if within and match.score >= self._settings.min_score else None

    def _fits(self, window: np.ndarray) -> bool:
        return window.shape[0] >= self._height and window.shape[1] >= self._width

    def _box_round(self, position: complex, reach: int) -> tuple[slice, slice]:
        left, top = round(position.real - (self._width - 1) / 2), round(position.imag - (self._height - 1) / 2)
        rows = slice(max(top - reach, 0), max(top + self._height + reach, 0))
        return rows, slice(max(left - reach, 0), max(left + self._width + reach, 0))

    def _reduced(self, image: np.ndarray) -> np.ndarray:
        for _ in range(self._halvings):
            even = image[: image.shape[0] // 2 * 2, : image.shape[1] // 2 * 2]
            image = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return image


def _centre(match: Match) -> complex:
    return complex(match.x, match.y)
