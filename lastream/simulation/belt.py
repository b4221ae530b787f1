"""A conveyor seen from above: how it moves and what lies on it. A frame depends only on the settings and its index.

The belt's head is the point on it where its load begins. Places along the belt are distances behind the head.
"""

import cmath
import math
from bisect import bisect_right
from collections.abc import Container, Sequence
from itertools import accumulate
from random import Random

import cv2
import numpy as np

from lastream.simulation.camera import FIDUCIAL_CLEARANCE_PX, Camera, ProjectingCamera, Projection
from lastream.simulation.layout import Layout
from lastream.simulation.part import PlacedPart, SimulatedPart
from lastream.simulation.settings import FAULTS, BeltSettings, Phase
from lastream.values.errors import InputError
from lastream.values.geometry import Circle

__all__ = ["FAULTS", "Belt", "BeltSettings", "Phase", "PlacedPart", "SimulatedPart"]

RIPPLE_BOUND = 1.5**0.5  # the difference of two uniform offsets within this bound has a standard deviation of 1
MARGIN_PX = 4.0  # between a part and the border, as it passes the middle of the view


class Belt:
    """Renders frames, and gives their ground truth. Every part is wholly in view as it passes the middle.

    >>> belt = Belt(BeltSettings(direction_deg=90, frames=300))
    >>> image, circles = belt.render(120), belt.truth(120)
    """

    def __init__(self, settings: BeltSettings | None = None) -> None:
        self.settings = settings = settings or BeltSettings()
        angle = math.radians(settings.direction_deg)
        # Rounded, so that a belt along an axis runs exactly along it.
        self._cos, self._sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
        self._projection = None if settings.square_on else Projection(settings)
        inner_half_view = outer_half_view = np.array([settings.width_px, settings.height_px]) / 2
        if self._projection:
            inner_half_view, outer_half_view = self._projection.half_views(settings.part_height_mm)
        view_length_px = float(2 * outer_half_view @ np.abs([self._cos, self._sin]))
        self._reach_px = view_length_px / 2 + settings.footprint_px  # from the middle; nothing farther can show
        self._head_at_start_px = settings.start_fill * 2 * self._reach_px - self._reach_px
        self._drive = _Drive(settings)
        self._layout = Layout(settings, view_length_px, self._loaded_width(*(2 * inner_half_view).tolist()))
        self._camera: Camera | None = None  # made for the first image, as the truth needs none
        self._load_end_px = math.inf  # no part lies farther behind the head
        if settings.end_empty and settings.frames:
            self._load_end_px = self._head_in_frame(settings.frames - 1) - self._reach_px

    def render(self, index: int, ejected: Container[tuple[int, int]] = ()) -> np.ndarray:
        """The image of one frame: 8-bit grey, or BGR. The parts whose keys are in `ejected` are left out."""
        shown = [placed for placed in self.placed(index) if placed.part.key not in ejected]
        smear_px = self._drive.speed(index) * self.settings.exposure
        return self._expose(index, shown, self._drive.travel(index), smear_px)

    def render_still(self, index: int, parts: Sequence[SimulatedPart]) -> np.ndarray:
        """An image of these parts at rest, with the belt's head in the middle of the view."""
        bump = self.settings.bump_at(index)
        return self._expose(index, [self._locate(part, 0.0, bump) for part in parts], 0.0, 0.0)

    def truth(self, index: int) -> list[Circle]:
        """Every rim and bore that reaches into the frame, those cut by the border included.

        Through a lens or at a tilt they are not quite round, and each is given as the circle of its centroid and area.
        Oval parts have their `oval` too, and a ragged or toothed rim is given at its mean radius.
        """
        circles = (self._true_circle(placed, *rim) for placed in self.placed(index) for rim in placed.part.rims)
        return [circle for circle in circles if self._touches_view(circle.x, circle.y, circle.half_axes[0])]

    def placed(self, index: int) -> list[PlacedPart]:
        """The parts that reach into the frame, with their centres."""
        head = self._head_in_frame(index)
        bump = self.settings.bump_at(index)
        reach = self._reach_px + math.hypot(*bump)
        near = self.between(head - reach, head + reach)
        landed = (self._locate(part, head, bump) for part in near if head - part.behind_px >= part.lands_at_px)
        return [placed for placed in landed if self._touches_view(placed.x, placed.y, self._reach_in_image(placed))]

    @property
    def parts(self) -> list[SimulatedPart]:
        """The parts that have passed the middle of the view by the last frame, or began beyond it."""
        if self.settings.frames is None:
            raise InputError("an endless belt has no list of parts: set `frames`")
        return self.between(0, self._head_in_frame(self.settings.frames - 1))

    def between(self, start_px: float, end_px: float) -> list[SimulatedPart]:
        """The parts whose centres lie between two distances behind the head, in view or not."""
        return self._layout.between(start_px, min(end_px, self._load_end_px))

    def head_px(self, time_s: float) -> float:
        """How far the head is past the middle of the view, `time_s` after frame 0. A part is `behind_px` less far.

        The belt moves evenly from each frame to the next. It stands before the first and after the last.
        """
        last = self.settings.frames - 1 if self.settings.frames else math.inf
        frames = min(max(time_s * self.settings.fps, 0.0), last)
        index = math.floor(frames)
        head = self._head_in_frame(index)
        return head + (frames - index) * (self._head_in_frame(index + 1) - head)

    def encoder_count(self, time_s: float) -> int:
        """The count of the belt's 32-bit encoder, `time_s` after frame 0."""
        travel_px = self.head_px(time_s) - self._head_in_frame(0)
        return (self.settings.encoder_start + math.floor(travel_px * self.settings.counts_per_px)) % 2**32

    @property
    def view_reach_px(self) -> float:
        """The farthest from the middle of the view, along the belt, that the centre of a visible part can be."""
        return self._reach_px + math.hypot(*self.settings.bump_px)

    @property
    def reversal_px(self) -> float:
        """The farthest that the belt ever goes back, unless its profile as a whole runs backwards."""
        return self._drive.reversal()

    def _expose(self, index: int, parts: Sequence[PlacedPart], travel_px: float, smear_px: float) -> np.ndarray:
        if self._camera is None:
            projection = self._projection
            self._camera = ProjectingCamera(self.settings, projection) if projection else Camera(self.settings)
        dx, dy = self.settings.bump_at(index)
        moved_px = (travel_px * self._cos + dx, travel_px * self._sin + dy)
        return self._camera.expose(index, parts, moved_px, (smear_px * self._cos, smear_px * self._sin))

    def _head_in_frame(self, index: int) -> float:
        """How far the belt's head is past the middle of the view."""
        return self._head_at_start_px + self._drive.travel(index)

    def _locate(self, part: SimulatedPart, head: float, bump_px: tuple[float, float]) -> PlacedPart:
        """The part with its centre in the image, when the head is `head` pixels past the middle of the view."""
        along = head - part.behind_px
        x = along * self._cos - part.across_px * self._sin + bump_px[0]
        y = along * self._sin + part.across_px * self._cos + bump_px[1]
        if self._projection:
            return PlacedPart(part, *self._projection.outline(x, y, 0, points=1)[0].tolist())
        return PlacedPart(part, (self.settings.width_px - 1) / 2 + x, (self.settings.height_px - 1) / 2 + y)

    def _true_circle(self, placed: PlacedPart, dx: float, dy: float, radius: float) -> Circle:
        """The circle in the image of a rim whose centre is (dx, dy) from the part's."""
        shape = placed.part.shape
        oval = 0j
        if shape:
            oval = cmath.rect(radius * (1 - shape.oval_ratio) / 2, 2 * shape.turn_rad)
            radius -= abs(oval)
        if self._projection is None:
            return Circle(placed.x + dx, placed.y + dy, radius, oval=oval)
        x, y = self._projection.pixel_to_top_face(placed.x, placed.y)
        outline = self._projection.outline(x + dx, y + dy, radius, oval=oval)
        if oval:
            # These Fourier terms are those of `Circle.outline`, except that the view has turned their phase.
            terms = np.fft.fft(outline @ (1, 1j)) / len(outline)
            centre, forward, backward = terms[[0, 1, -1]].tolist()
            return Circle(centre.real, centre.imag, abs(forward), oval=backward * forward / abs(forward))
        moments = cv2.moments(outline.astype(np.float32))
        area = moments["m00"]
        unit_area = len(outline) / 2 * math.sin(math.tau / len(outline))  # of such a polygon with a radius of 1
        if not area:
            return Circle(placed.x, placed.y, 0.0)
        return Circle(moments["m10"] / area, moments["m01"] / area, math.sqrt(area / unit_area))

    def _reach_in_image(self, placed: PlacedPart) -> float:
        """How far a part reaches from its centre, in pixels of the image."""
        if self._projection is None:
            return placed.part.reach_px
        outline = self._projection.outline(
            *self._projection.pixel_to_top_face(placed.x, placed.y), placed.part.reach_px
        )
        return float(np.hypot(*(outline - (placed.x, placed.y)).T).max())

    def _touches_view(self, x: float, y: float, radius: float) -> bool:
        beyond_x = max(-0.5 - x, x - self.settings.width_px + 0.5, 0)
        beyond_y = max(-0.5 - y, y - self.settings.height_px + 0.5, 0)
        return math.hypot(beyond_x, beyond_y) < radius

    def _loaded_width(self, width_px: float, height_px: float) -> float:
        """The width of the widest strip whose parts all clear the border as they pass the middle, and any fiducial."""
        diameter = self.settings.footprint_px
        sides = ((width_px, self._sin), (height_px, self._cos))
        width = diameter + min((side - diameter - 2 * MARGIN_PX) / abs(share) for side, share in sides if share)
        if mark := self.settings.fiducial_px:
            x = mark[0] - (self.settings.width_px - 1) / 2
            y = mark[1] - (self.settings.height_px - 1) / 2
            from_centre_line = abs(y * self._cos - x * self._sin)
            width = min(width, 2 * (from_centre_line - FIDUCIAL_CLEARANCE_PX))
        return width


class _Drive:
    """How far the belt has moved in each frame. It is in closed form, so that any frame can be made alone."""

    def __init__(self, settings: BeltSettings) -> None:
        self._settings = settings
        self._phases = settings.profile or (Phase(frames=1),)
        # For each phase, and then for the end of the cycle. A step is a frame's travel at the belt's own speed.
        self._first_frames = [0, *accumulate(phase.frames for phase in self._phases)]
        self._steps_before = [0.0, *accumulate(phase.frames * phase.speed for phase in self._phases)]

    def speed(self, index: int) -> float:
        """The speed in pixels per frame, without ripple or shaking."""
        return self._phases[self._phase_number(index)].speed * self._settings.speed_px_per_frame

    def travel(self, index: int) -> float:
        """How many pixels the belt has moved along its direction since frame 0."""
        cycles, frame_in_cycle = divmod(index, self._first_frames[-1])
        number = self._phase_number(index)
        phase = self._phases[number]
        frames_in_phase = frame_in_cycle - self._first_frames[number]
        steps = cycles * self._steps_before[-1] + self._steps_before[number] + frames_in_phase * phase.speed
        jitter = Random(f"{self._settings.seed} {index}").uniform(-1, 1)
        return steps * self._settings.speed_px_per_frame + self._wobble_px(phase) * jitter

    def reversal(self) -> float:
        """The pixels of travel in all phases that run backwards, plus the widest jump from ripple and shaking."""
        steps = sum(-phase.frames * phase.speed for phase in self._phases if phase.speed < 0)
        return steps * self._settings.speed_px_per_frame + 2 * max(map(self._wobble_px, self._phases))

    def _wobble_px(self, phase: Phase) -> float:
        """How far ripple and shaking can take the belt from its place."""
        speed = abs(phase.speed * self._settings.speed_px_per_frame)
        return phase.shake_px + RIPPLE_BOUND * self._settings.speed_ripple * speed

    def _phase_number(self, index: int) -> int:
        return bisect_right(self._first_frames, index % self._first_frames[-1]) - 1
