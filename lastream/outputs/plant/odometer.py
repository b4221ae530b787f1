"""Measures the belt's travel in the pictures: by the parts near the line or, with none in view, by the belt's texture.

A smear on the lens looks like a belt that stands. So the texture is believed only if it has just agreed with parts.
"""

from itertools import islice
from statistics import fmean, median
from typing import NamedTuple

import cv2
import numpy as np

from lastream.calibration.model import Calibration
from lastream.pipeline.result import Result
from lastream.tracking.zone import resolve_view
from lastream.values.geometry import Bounds, Line, dot
from lastream.values.part import Part, PartInView

WITNESSES = 5  # parts that measure a step: those nearest to the line, as perspective changes the speed of the others
MOVED_RADII = 0.25  # that a witness must have gone; an object that has never moved may lie beside the belt
HEADING_MEMORY = 0.9  # the weight that the earlier parts keep in the heading when another crosses
SAME_WAY = 0.9  # a cosine; a part that goes another way has fallen off, or rides another belt

# Set on simulated belts, and tried on the real clips.
STRIP_PX, LEAST_STRIP_PX, STRIP_WIDTH_PX = 320, 96, 48  # of the strip of belt whose texture is followed
DETAIL_PX = 15  # coarser changes of tone along the strip come from the lighting, which does not move with the belt
NEW_REFERENCE_PX = 16  # matching one picture over some travel keeps small errors from adding up
LEAST_MATCH = 0.4  # the correlation that a shift needs
RIVAL_SHARE = 0.85  # of the best correlation; another shift that reaches it is a rival
RIVAL_MARGIN = 3  # a shift is taken only if each rival is this many times as far from the expected shift
BLIND_FRAMES = 2  # after more frames with no step, the speed may have changed by a whole repeat of the pattern
AGREEMENTS, MOST_AGREEMENTS = 3, 10  # frames in which texture and parts agreed: the least to trust it, and the cap


class Step(NamedTuple):
    """The belt's travel from one picture to a later one. Forward is positive."""

    since_ns: int
    px: float
    mm: float | None  # None without a calibration


class Odometer:
    """Give it each frame of a stream."""

    def __init__(self, calibration: Calibration | None) -> None:
        self.calibration = calibration
        self._ways = 0j  # a weighted sum of the last parts' ways to the line, which gives the belt's direction
        self._first_moves = 0j  # the sum of the parts' moves, which gives the direction until a part has crossed
        self._line: Line | None = None
        self._origins: dict[int, complex] = {}  # where each part in view was first seen
        self._seen: dict[int, complex] = {}  # the places of those that show in this frame
        self._places: dict[int, complex] = {}  # the same, in the last frame that gave a step
        self._index = self._since_index = self._since_ns = 0  # of this frame, and of that one
        self._path: complex | None = None  # where the last part crossed the line, which is surely on the belt
        self._texture = _Texture()

    @property
    def heading(self) -> complex:
        """The belt's direction, of length 1. It is 0 until a part has moved."""
        way = self._ways or self._first_moves
        return way / abs(way) if way else 0j

    def see(self, result: Result, captured_ns: int, needs_texture: bool) -> Step | None:
        """The travel since the last step, or None if this frame does not show it."""
        view = resolve_view(result.region, *result.frame.size)
        self._index = result.frame.index
        self._line = Line.through(*result.line) if result.line else None
        self._origins = {part.id: self._origins.get(part.id, _place(part)) for part in result.in_view}
        self._seen = {part.id: _place(part) for part in result.in_view if part.seen}
        for part in (part for part in result.parts if part.crossed and part.id in self._origins):
            place = complex(part.x_px, part.y_px)
            self._ways = HEADING_MEMORY * self._ways + place - self._origins[part.id]
            on_line = place - self.heading * (self.past_line_px(part) or 0.0)
            if view.holds(on_line, STRIP_WIDTH_PX / 2):
                self._path = on_line

        step = self._step_of_parts(result, view)
        if needs_texture and self._path is not None and self.heading:
            frames = result.frame.index - self._since_index
            px = self._texture.step(result, view, self._path, self.heading, frames, step.px if step else None)
            if step is None and px is not None:
                step = Step(self._since_ns, px, self._in_mm(self._path, px))
        else:
            self._texture.forget_reference()
        if step:
            self._go_on_from(captured_ns)
        return step

    def restart(self, captured_ns: int) -> None:
        """The travel has been given up as lost, or nothing waits for it. The next step is from this frame."""
        self._go_on_from(captured_ns)
        self._texture.forget_reference()

    def past_line_px(self, part: Part) -> float | None:
        """How far the belt had carried a part beyond the line when it was recorded. None if that is not known."""
        slant = dot(self._line.normal, self.heading) if self._line else 0.0
        if not self._line or abs(slant) < 0.1:
            return None
        return self._line.distance(complex(part.x_px, part.y_px)) / slant

    def past_line_mm(self, part: Part) -> float | None:
        px = self.past_line_px(part)
        return None if px is None else self._in_mm(complex(part.x_px, part.y_px) - px * self.heading, px)

    def _go_on_from(self, captured_ns: int) -> None:
        self._places = self._seen
        self._since_ns = captured_ns
        self._since_index = self._index

    def _step_of_parts(self, result: Result, view: Bounds) -> Step | None:
        seen_twice = [part for part in result.in_view if part.seen and part.id in self._places]
        if line := self._line:
            seen_twice.sort(key=lambda part: abs(line.distance(_place(part))))
        witnesses = islice((part for part in seen_twice if self._is_witness(part, view)), WITNESSES)
        moves = [(self._places[part.id], _place(part) - self._places[part.id]) for part in witnesses]
        if not moves:
            return None
        usual = complex(median(move.real for _, move in moves), median(move.imag for _, move in moves))
        # A mean of the same parts' moves adds up to their whole way, so its errors cancel. A median's do not.
        alike = [(start, move) for start, move in moves if abs(move - usual) <= 1 + 0.2 * abs(usual)]
        if not alike:
            return None
        self._first_moves += usual
        steps_px = [(start, dot(move, self.heading)) for start, move in alike]
        mm = fmean(self._in_mm(start, px) or 0.0 for start, px in steps_px) if self.calibration else None
        return Step(self._since_ns, fmean(px for _, px in steps_px), mm)

    def _is_witness(self, part: PartInView, view: Bounds) -> bool:
        """Whether a part's move is the belt's.

        Its front and back must be in view, as the centre of a part that is entering or leaving lags behind the belt.
        """
        way = _place(part) - self._origins[part.id]
        if abs(way) <= MOVED_RADII * part.radius:
            return False
        if self._ways and abs(dot(way, self.heading)) < SAME_WAY * abs(way):
            return False
        reach = part.radius * way / abs(way)
        return view.holds(self._places[part.id] - reach, 0) and view.holds(_place(part) + reach, 0)

    def _in_mm(self, start: complex, px: float) -> float | None:
        if not self.calibration:
            return None
        end = start + px * self.heading
        first, last = self.calibration.to_mm(np.array([[start.real, start.imag], [end.real, end.imag]]))
        return float(np.copysign(np.hypot(*(last - first)), px))


class _Texture:
    """Follows a strip of the belt that ends at the line, as it is the first to be bare after the last part."""

    def __init__(self) -> None:
        self._agreements = 0
        self._reference: np.ndarray | None = None
        self._placing = np.zeros((2, 3))  # from the strip's pixels to the picture's, for as long as that reference
        self._gone_px = 0.0  # from the reference to the last step
        self._speed_px = self._top_speed_px = 0.0  # in a frame

    def forget_reference(self) -> None:
        self._reference = None

    def step(
        self, result: Result, view: Bounds, end: complex, heading: complex, frames: int, known_px: float | None
    ) -> float | None:
        """The travel in the frames since the last step. `known_px` is that of the parts, if they show it."""
        length = _room_before(view, end, heading)
        if length < LEAST_STRIP_PX or (known_px is not None and _holds_parts(result, end, heading, length)):
            self._reference = None
            return None
        frames = max(frames, 1)
        had_reference = self._reference is not None
        found_px = self._match(result.frame.image, frames * self._speed_px if known_px is None else known_px, frames)
        if known_px is not None and had_reference and abs(known_px) > 0.5:
            agrees = found_px is not None and abs(found_px - known_px) < 0.3 + 0.15 * abs(known_px)
            self._agreements = min(self._agreements + 1, MOST_AGREEMENTS) if agrees else self._agreements // 2
        step_px = found_px if self._agreements >= AGREEMENTS else None
        if step_px is None and known_px is None:
            return None
        self._speed_px = ((step_px or 0.0) if known_px is None else known_px) / frames
        self._top_speed_px = max(self._top_speed_px, abs(self._speed_px))
        self._gone_px += found_px or 0.0
        if found_px is None or abs(self._gone_px) > NEW_REFERENCE_PX:
            start = end - length * heading - 0.5j * STRIP_WIDTH_PX * heading
            axes = np.array([heading, 1j * heading, start])
            self._placing = np.array([axes.real, axes.imag])
            self._reference = _strip(result.frame.image, self._placing, length)
            self._gone_px = 0.0
        return step_px

    def _match(self, image: np.ndarray, expected_px: float, frames: int) -> float | None:
        """On a belt with a pattern several shifts fit. One is taken only if it is clearly the expected one."""
        if self._reference is None:
            return None
        length = self._reference.shape[1]
        longest_px = max(3 * abs(expected_px), frames * self._top_speed_px)  # a belt that stands may start at once
        reach = min(round(NEW_REFERENCE_PX + 8 + longest_px), length // 3)
        strip = _strip(image, self._placing, length)
        scores = cv2.matchTemplate(strip, self._reference[:, reach:-reach], cv2.TM_CCOEFF_NORMED)[0]
        left, middle, right = scores[:-2], scores[1:-1], scores[2:]
        is_peak = (middle > left) & (middle >= right) & (middle >= max(LEAST_MATCH, RIVAL_SHARE * scores.max()))
        if not is_peak.any():
            return None
        left, middle, right = left[is_peak], middle[is_peak], right[is_peak]
        shifts = np.flatnonzero(is_peak) + 1 - reach + (right - left) / (2 * (2 * middle - left - right))
        steps = shifts - self._gone_px
        nearest, *rivals = steps[np.abs(steps - expected_px).argsort()]
        is_close_call = rivals and RIVAL_MARGIN * abs(nearest - expected_px) > abs(rivals[0] - expected_px)
        if is_close_call or (rivals and frames > BLIND_FRAMES):
            self._reference = None  # no later picture can settle it
            return None
        return float(nearest)


def _strip(image: np.ndarray, placing: np.ndarray, length: int) -> np.ndarray:
    """In grey, with the belt's travel along its rows."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    strip = cv2.warpAffine(image, placing, (length, STRIP_WIDTH_PX), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    grey = strip.astype(np.float32) if strip.ndim == 2 else strip[..., :3].sum(axis=2, dtype=np.float32)
    smooth = cv2.GaussianBlur(grey, (5, 5), 1.0)
    return smooth - cv2.blur(smooth, (DETAIL_PX, 1))


def _room_before(view: Bounds, end: complex, heading: complex) -> int:
    """The length of the longest strip that ends at `end` and starts in the view."""
    lengths = range(STRIP_PX, 0, -16)
    return next((length for length in lengths if view.holds(end - length * heading, 0)), 0)


def _holds_parts(result: Result, end: complex, heading: complex, length: int) -> bool:
    """Whether a part lies on the strip, so that a match would say nothing of the bare belt."""
    for part in result.in_view:
        offset = (_place(part) - end) / heading
        if -length - part.radius < offset.real < part.radius and abs(offset.imag) < STRIP_WIDTH_PX / 2 + part.radius:
            return True
    return False


def _place(part: PartInView) -> complex:
    return complex(part.x, part.y)
