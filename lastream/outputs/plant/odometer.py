"""Measures the belt's travel from the pictures: by the parts near the line or, without parts, by the belt's texture.

A smear on the lens looks like a belt that stands still, so the texture is trusted only if it has recently agreed with
the parts. Points and directions in the picture are complex numbers, x + iy.
"""

from itertools import islice
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from lastream.calibration.model import Calibration
from lastream.outputs.plant.belt_texture import STRIP_WIDTH_PX, TextureTracker
from lastream.pipeline.result import Result
from lastream.tracking.zone import resolve_view
from lastream.values.geometry import Bounds, Line, dot
from lastream.values.part import Part, PartInView

MAX_MEASURING_PARTS = 5  # a step is measured on the parts nearest the line, as perspective changes the others' speed
MIN_MOVED_RADII = 0.25  # how far a part must have moved to be used; an object that never moves may lie beside the belt
HEADING_MEMORY = 0.9  # the weight that the earlier parts keep in the heading when another crosses
MIN_HEADING_COSINE = 0.9  # a part that moves in another direction has fallen off, or rides another belt
MIN_CROSSING_COSINE = 0.1  # between the heading and the line's normal; below it the belt runs almost along the line


class BeltStep(NamedTuple):
    """The belt's travel from the picture taken at `since_ns` to a later one. Forward is positive."""

    since_ns: int
    px: float
    mm: float | None  # None without a calibration


class Odometer:
    """Measures the belt's step in each frame of a stream. Call `measure` with every frame, in order."""

    def __init__(self, calibration: Calibration | None) -> None:
        self.calibration = calibration
        # The belt's direction comes from a weighted sum of how far the last parts moved on their way to the line.
        # Until a part has crossed, it comes from the sum of the parts' moves from frame to frame.
        self._crossed_displacement = 0j
        self._summed_moves = 0j
        self._line: Line | None = None
        self._first_centres: dict[int, complex] = {}  # where each part in view was first seen, by its id
        self._centres: dict[int, complex] = {}  # of the parts that were seen in this frame
        self._frame_index = 0
        self._last_step_centres: dict[int, complex] = {}  # of the parts in the frame that ended the last step
        self._last_step_frame = 0
        self._last_step_ns = 0
        self._crossing_point: complex | None = None  # where the last part crossed the line, which is surely on the belt
        self._texture = TextureTracker()

    @property
    def heading(self) -> complex:
        """The belt's direction, of length 1. It is 0 until a part has moved."""
        direction = self._crossed_displacement or self._summed_moves
        return direction / abs(direction) if direction else 0j

    def measure(self, result: Result, captured_ns: int, needs_texture: bool) -> BeltStep | None:
        """The travel since the last step, or None if this frame does not show it.

        The texture is followed only if `needs_texture` is set, which saves time while no pulse waits.
        """
        view = resolve_view(result.region, *result.frame.size)
        self._frame_index = result.frame.index
        self._line = Line.through(*result.line) if result.line else None
        self._first_centres = {part.id: self._first_centres.get(part.id, _centre(part)) for part in result.in_view}
        self._centres = {part.id: _centre(part) for part in result.in_view if part.seen}
        for part in result.parts:
            if part.crossed and part.id in self._first_centres:
                self._note_crossing(part, view)

        step = self._step_of_parts(result, view)
        if needs_texture and self._crossing_point is not None and self.heading:
            frames = result.frame.index - self._last_step_frame
            parts_px = step.px if step else None
            texture_px = self._texture.step(result, view, self._crossing_point, self.heading, frames, parts_px)
            if step is None and texture_px is not None:
                step = BeltStep(self._last_step_ns, texture_px, self._to_mm(self._crossing_point, texture_px))
        else:
            self._texture.forget_reference()
        if step:
            self._start_next_step(captured_ns)
        return step

    def restart(self, captured_ns: int) -> None:
        """Measure the next step from this frame. Call it when the travel is lost, or no pulse waits for it."""
        self._start_next_step(captured_ns)
        self._texture.forget_reference()

    def past_line_px(self, part: Part) -> float | None:
        """How far the belt had carried a part beyond the line when it was recorded. None if that is not known."""
        if not self._line:
            return None
        cosine = dot(self._line.normal, self.heading)
        if abs(cosine) < MIN_CROSSING_COSINE:
            return None
        return self._line.distance(complex(part.x_px, part.y_px)) / cosine

    def past_line_mm(self, part: Part) -> float | None:
        past_px = self.past_line_px(part)
        if past_px is None:
            return None
        on_line = complex(part.x_px, part.y_px) - past_px * self.heading
        return self._to_mm(on_line, past_px)

    def _note_crossing(self, part: Part, view: Bounds) -> None:
        """Update the heading and the crossing point from a part that has crossed the line."""
        centre = complex(part.x_px, part.y_px)
        self._crossed_displacement = HEADING_MEMORY * self._crossed_displacement + centre - self._first_centres[part.id]
        on_line = centre - self.heading * (self.past_line_px(part) or 0.0)
        if view.holds(on_line, STRIP_WIDTH_PX / 2):
            self._crossing_point = on_line

    def _start_next_step(self, captured_ns: int) -> None:
        self._last_step_centres = self._centres
        self._last_step_ns = captured_ns
        self._last_step_frame = self._frame_index

    def _step_of_parts(self, result: Result, view: Bounds) -> BeltStep | None:
        """The mean move along the belt of the parts nearest the line, without outliers. None if there are no such."""
        starts = self._last_step_centres
        seen_twice = [part for part in result.in_view if part.seen and part.id in starts]
        if line := self._line:
            seen_twice.sort(key=lambda part: abs(line.distance(_centre(part))))
        on_belt = (part for part in seen_twice if self._moves_with_belt(part, view))
        moves = [(starts[part.id], _centre(part) - starts[part.id]) for part in islice(on_belt, MAX_MEASURING_PARTS)]
        if not moves:
            return None
        median_move = complex(median(move.real for _, move in moves), median(move.imag for _, move in moves))
        # The median only picks the inliers, and the step is their mean. Means of the same parts' moves add up to the
        # parts' whole displacement, so their errors cancel over many frames. Those of medians do not.
        tolerance_px = 1 + 0.2 * abs(median_move)
        inliers = [(start, move) for start, move in moves if abs(move - median_move) <= tolerance_px]
        if not inliers:
            return None
        self._summed_moves += median_move
        steps_px = [(start, dot(move, self.heading)) for start, move in inliers]
        mm = fmean(self._to_mm(start, px) or 0.0 for start, px in steps_px) if self.calibration else None
        return BeltStep(self._last_step_ns, fmean(px for _, px in steps_px), mm)

    def _moves_with_belt(self, part: PartInView, view: Bounds) -> bool:
        """Whether a part's move can be taken as the belt's.

        Its front and back must be in view, as the centre of a part that is entering or leaving lags behind the belt.
        """
        displacement = _centre(part) - self._first_centres[part.id]
        moved_px = abs(displacement)
        if moved_px <= MIN_MOVED_RADII * part.radius:
            return False
        if self._crossed_displacement and abs(dot(displacement, self.heading)) < MIN_HEADING_COSINE * moved_px:
            return False
        centre_to_front = part.radius * displacement / moved_px
        back_at_start = self._last_step_centres[part.id] - centre_to_front
        front_now = _centre(part) + centre_to_front
        return view.holds(back_at_start, 0) and view.holds(front_now, 0)

    def _to_mm(self, start: complex, px: float) -> float | None:
        """Convert a signed travel of `px` along the belt from `start` to millimetres. None without a calibration."""
        if not self.calibration:
            return None
        end = start + px * self.heading
        first, last = self.calibration.to_mm(np.array([[start.real, start.imag], [end.real, end.imag]]))
        return float(np.copysign(np.hypot(*(last - first)), px))


def _centre(part: PartInView) -> complex:
    return complex(part.x, part.y)
