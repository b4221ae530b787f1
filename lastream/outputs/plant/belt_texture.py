"""Measures the belt's travel by matching a strip of its bare texture from one picture to a later one.

Points and directions in the picture are complex numbers, x + iy.
"""

import cv2
import numpy as np

from lastream.pipeline.result import Result
from lastream.values.geometry import Bounds

# Set on simulated belts, and tried on the real clips.
MIN_STRIP_LENGTH_PX, MAX_STRIP_LENGTH_PX = 96, 320
STRIP_WIDTH_PX = 48
HIGH_PASS_PX = 15  # coarser changes of tone along the strip come from the lighting, which does not move with the belt
NEW_REFERENCE_PX = 16  # one reference strip is kept over this much travel, so that small errors do not add up
MIN_CORRELATION = 0.4  # that a shift needs to be a candidate
CANDIDATE_SHARE = 0.85  # a candidate also needs this share of the best correlation
RUNNER_UP_MARGIN = 3  # the chosen candidate must be this many times nearer to the expected step than any other
MAX_GAP_FRAMES = 2  # after more frames with no step, the speed may have changed by a whole repeat of the pattern
# The texture is trusted while its count of frames that agreed with the parts is at least the first of these.
MIN_AGREEMENTS, MAX_AGREEMENTS = 3, 10


class TextureTracker:
    """Follows the strip of belt that ends at the counting line, which is the first to be bare after the last part."""

    def __init__(self) -> None:
        self._agreements = 0
        self._reference: np.ndarray | None = None
        self._strip_to_image = np.zeros((2, 3))  # the affine transform by which the reference was cut out
        self._since_reference_px = 0.0  # the travel from the reference to the last step
        self._speed_px_per_frame = 0.0
        self._top_speed_px_per_frame = 0.0

    def forget_reference(self) -> None:
        self._reference = None

    def step(
        self, result: Result, view: Bounds, end: complex, heading: complex, frames: int, parts_px: float | None
    ) -> float | None:
        """The travel in the last `frames` frames, or None if the texture does not show it or is not trusted.

        The strip runs along `heading` up to the point `end`. `parts_px` is the travel of the parts, if they show it.
        """
        length = _strip_length(view, end, heading)
        if length < MIN_STRIP_LENGTH_PX or (parts_px is not None and _has_part_on_strip(result, end, heading, length)):
            self._reference = None
            return None
        frames = max(frames, 1)
        had_reference = self._reference is not None
        expected_px = frames * self._speed_px_per_frame if parts_px is None else parts_px
        matched_px = self._match(result.frame.image, expected_px, frames)
        if parts_px is not None and had_reference:
            self._compare_with_parts(matched_px, parts_px)
        trusted_px = matched_px if self._agreements >= MIN_AGREEMENTS else None
        step_px = trusted_px if parts_px is None else parts_px
        if step_px is None:
            return None
        self._speed_px_per_frame = step_px / frames
        self._top_speed_px_per_frame = max(self._top_speed_px_per_frame, abs(self._speed_px_per_frame))
        self._since_reference_px += matched_px or 0.0
        if matched_px is None or abs(self._since_reference_px) > NEW_REFERENCE_PX:
            self._take_reference(result.frame.image, end, heading, length)
        return trusted_px

    def _compare_with_parts(self, matched_px: float | None, parts_px: float) -> None:
        """Count an agreement, or halve the count. A belt that stands proves nothing, as a smear would agree too."""
        if abs(parts_px) <= 0.5:
            return
        tolerance_px = 0.3 + 0.15 * abs(parts_px)
        if matched_px is not None and abs(matched_px - parts_px) < tolerance_px:
            self._agreements = min(self._agreements + 1, MAX_AGREEMENTS)
        else:
            self._agreements //= 2

    def _take_reference(self, image: np.ndarray, end: complex, heading: complex, length: int) -> None:
        corner = end - length * heading - 0.5j * STRIP_WIDTH_PX * heading
        columns = np.array([heading, 1j * heading, corner])
        self._strip_to_image = np.array([columns.real, columns.imag])
        self._reference = _cut_strip(image, self._strip_to_image, length)
        self._since_reference_px = 0.0

    def _match(self, image: np.ndarray, expected_px: float, frames: int) -> float | None:
        """The travel since the last step by correlation with the reference, or None if no shift clearly fits.

        On a belt with a repeating pattern several shifts fit. One is taken only if it is clearly the expected one.
        """
        if self._reference is None:
            return None
        length = self._reference.shape[1]
        # A belt that stands may start at once at its top speed.
        longest_step_px = max(3 * abs(expected_px), frames * self._top_speed_px_per_frame)
        search_px = min(round(NEW_REFERENCE_PX + 8 + longest_step_px), length // 3)
        strip = _cut_strip(image, self._strip_to_image, length)
        candidates_px = _matching_shifts(strip, self._reference, search_px) - self._since_reference_px
        if not candidates_px.size:
            return None
        errors_px = np.abs(candidates_px - expected_px)
        nearest, *others = errors_px.argsort()
        if others:
            is_ambiguous = RUNNER_UP_MARGIN * errors_px[nearest] > errors_px[others[0]]
            if is_ambiguous or frames > MAX_GAP_FRAMES:
                self._reference = None  # no later picture can tell which shift was right
                return None
        return float(candidates_px[nearest])


def _matching_shifts(strip: np.ndarray, reference: np.ndarray, search_px: int) -> np.ndarray:
    """The shifts within `search_px` at which the correlation has a high peak, refined by a parabola through each."""
    scores = cv2.matchTemplate(strip, reference[:, search_px:-search_px], cv2.TM_CCOEFF_NORMED)[0]
    min_score = max(MIN_CORRELATION, CANDIDATE_SHARE * scores.max())
    left, middle, right = scores[:-2], scores[1:-1], scores[2:]
    is_peak = (middle > left) & (middle >= right) & (middle >= min_score)
    left, middle, right = left[is_peak], middle[is_peak], right[is_peak]
    subpixel = (right - left) / (2 * (2 * middle - left - right))
    return np.flatnonzero(is_peak) + 1 - search_px + subpixel


def _cut_strip(image: np.ndarray, strip_to_image: np.ndarray, length: int) -> np.ndarray:
    """The strip in grey, with the belt's travel along its rows, and with noise and lighting filtered out."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    size = (length, STRIP_WIDTH_PX)
    strip = cv2.warpAffine(image, strip_to_image, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    grey = strip.astype(np.float32) if strip.ndim == 2 else strip[..., :3].sum(axis=2, dtype=np.float32)
    smooth = cv2.GaussianBlur(grey, (5, 5), 1.0)
    return smooth - cv2.blur(smooth, (HIGH_PASS_PX, 1))


def _strip_length(view: Bounds, end: complex, heading: complex) -> int:
    """The length of the longest strip that ends at `end` and starts in the view."""
    lengths = range(MAX_STRIP_LENGTH_PX, 0, -16)
    return next((length for length in lengths if view.holds(end - length * heading, 0)), 0)


def _has_part_on_strip(result: Result, end: complex, heading: complex, length: int) -> bool:
    """Whether a part lies on the strip, so that a match would say nothing of the bare belt."""
    for part in result.in_view:
        offset = (complex(part.x, part.y) - end) / heading  # along the strip, and across it
        if -length - part.radius < offset.real < part.radius and abs(offset.imag) < STRIP_WIDTH_PX / 2 + part.radius:
            return True
    return False
