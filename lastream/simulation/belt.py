"""A conveyor seen from above: how it moves and what lies on it. A frame depends only on the settings and its index."""

import cmath
import math
from bisect import bisect_right
from collections.abc import Container, Sequence
from functools import lru_cache
from itertools import accumulate
from random import Random

import cv2
import numpy as np

from lastream.simulation.camera import FIDUCIAL_CLEARANCE_PX, Camera, ProjectingCamera, Projection
from lastream.simulation.part import PlacedPart, Shape, SimulatedPart
from lastream.simulation.settings import FAULTS, BeltSettings, Phase
from lastream.values.errors import InputError
from lastream.values.geometry import Circle

__all__ = ["FAULTS", "Belt", "BeltSettings", "Phase", "PlacedPart", "SimulatedPart"]

RIPPLE_BOUND = 1.5**0.5  # the difference of two uniform offsets within this bound has a standard deviation of 1
BROKEN_DEPTHS = (0.4, 1.2)  # how far the break lies inside the rim, in radii
RAGGED_WAVES = range(3, 14)  # round the rim
GAP_PX = 6.0  # between scattered parts
MARGIN_PX = 4.0  # between a part and the border, as it passes the middle of the view
TRIES_PER_PART = 30
METALS_BGR = ((205, 200, 195), (95, 185, 220), (110, 150, 225), (215, 205, 170))  # steel, brass, copper, zinc


class Belt:
    """Frames and their truth. Every part is wholly in view as it passes the middle.

    >>> belt = Belt(BeltSettings(direction_deg=90, frames=300))
    >>> image, circles = belt.render(120), belt.truth(120)
    """

    def __init__(self, settings: BeltSettings | None = None) -> None:
        self.settings = settings = settings or BeltSettings()
        angle = math.radians(settings.direction_deg)
        self._cos, self._sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
        self._projection = None if settings.square_on else Projection(settings)
        inner = outer = np.array([settings.width_px, settings.height_px]) / 2
        if self._projection:
            inner, outer = self._projection.half_views(settings.part_height_mm)
        length = float(2 * outer @ np.abs([self._cos, self._sin]))
        self._reach = length / 2 + settings.footprint_px  # from the middle; nothing farther can show
        self._head_at_start = settings.start_fill * 2 * self._reach - self._reach
        self._drive = _Drive(settings)
        self._layout = _Layout(settings, length, self._loaded_width(*(2 * inner).tolist()))
        self._camera: Camera | None = None
        self._tail = math.inf
        if settings.end_empty and settings.frames:
            self._tail = self._head(settings.frames - 1) - self._reach

    def render(self, index: int, ejected: Container[tuple[int, int]] = ()) -> np.ndarray:
        """The image of one frame: 8-bit grey, or BGR. The parts whose keys are in `ejected` are left out."""
        shown = [placed for placed in self.placed(index) if placed.part.key not in ejected]
        return self._expose(index, shown, self._drive.travel(index), self._drive.speed(index) * self.settings.exposure)

    def render_still(self, index: int, parts: Sequence[SimulatedPart]) -> np.ndarray:
        """These parts at rest, with the belt's head in the middle of the view."""
        bump = self.settings.bump_at(index)
        return self._expose(index, [self._locate(part, 0.0, bump) for part in parts], 0.0, 0.0)

    def truth(self, index: int) -> list[Circle]:
        """Every rim and bore that reaches into the frame, those cut by the border included.

        Through a lens or at a tilt they are not quite round, and each is given as the circle of its centroid and area.
        Oval parts have their `oval` too, and a ragged or toothed rim is given at its mean radius.
        """
        circles = (self._circle(placed, *rim) for placed in self.placed(index) for rim in placed.part.rims)
        return [circle for circle in circles if self._shows(circle.x, circle.y, circle.half_axes[0])]

    def placed(self, index: int) -> list[PlacedPart]:
        """The parts that reach into the frame, with their centres."""
        head, bump = self._head(index), self.settings.bump_at(index)
        reach = self._reach + math.hypot(*bump)
        near = self.between(head - reach, head + reach)
        landed = (self._locate(part, head, bump) for part in near if head - part.behind_px >= part.lands_at_px)
        return [placed for placed in landed if self._shows(placed.x, placed.y, self._extent(placed))]

    @property
    def parts(self) -> list[SimulatedPart]:
        """The parts that have passed the middle of the view by the last frame, or began beyond it."""
        if self.settings.frames is None:
            raise InputError("an endless belt has no list of parts: set `frames`")
        return self.between(0, self._head(self.settings.frames - 1))

    def between(self, start_px: float, end_px: float) -> list[SimulatedPart]:
        """The parts whose centres lie between two distances behind the head, in view or not."""
        return self._layout.between(start_px, min(end_px, self._tail))

    def head_px(self, time_s: float) -> float:
        """How far the head is past the middle of the view, so long after frame 0. A part is `behind_px` short of that.

        The belt moves evenly from each frame to the next. It stands before the first and after the last.
        """
        last = self.settings.frames - 1 if self.settings.frames else math.inf
        frames = min(max(time_s * self.settings.fps, 0.0), last)
        index = math.floor(frames)
        head = self._head(index)
        return head + (frames - index) * (self._head(index + 1) - head)

    def encoder_count(self, time_s: float) -> int:
        """What a 32-bit counter on the belt shows, so long after frame 0."""
        travel_px = self.head_px(time_s) - self._head(0)
        return (self.settings.encoder_start + math.floor(travel_px * self.settings.counts_per_px)) % 2**32

    @property
    def view_reach_px(self) -> float:
        """No part shows whose centre is farther than this from the middle of the view, along the belt."""
        return self._reach + math.hypot(*self.settings.bump_px)

    @property
    def reversal_px(self) -> float:
        """The belt never goes back by more than this, unless its profile as a whole runs backwards."""
        return self._drive.reversal()

    def _expose(self, index: int, parts: Sequence[PlacedPart], travel: float, smear: float) -> np.ndarray:
        if self._camera is None:
            projection = self._projection
            self._camera = ProjectingCamera(self.settings, projection) if projection else Camera(self.settings)
        dx, dy = self.settings.bump_at(index)
        moved = (travel * self._cos + dx, travel * self._sin + dy)
        return self._camera.expose(index, parts, moved, (smear * self._cos, smear * self._sin))

    def _head(self, index: int) -> float:
        """How far the belt's head is past the middle of the view."""
        return self._head_at_start + self._drive.travel(index)

    def _locate(self, part: SimulatedPart, head: float, bump_px: tuple[float, float]) -> PlacedPart:
        along = head - part.behind_px
        x = along * self._cos - part.across_px * self._sin + bump_px[0]
        y = along * self._sin + part.across_px * self._cos + bump_px[1]
        if self._projection:
            return PlacedPart(part, *self._projection.outline(x, y, 0, points=1)[0].tolist())
        return PlacedPart(part, (self.settings.width_px - 1) / 2 + x, (self.settings.height_px - 1) / 2 + y)

    def _circle(self, placed: PlacedPart, dx: float, dy: float, radius: float) -> Circle:
        oval, shape = 0j, placed.part.shape
        if shape:
            oval = cmath.rect(radius * (1 - shape.oval_ratio) / 2, 2 * shape.turn_rad)
            radius -= abs(oval)
        if self._projection is None:
            return Circle(placed.x + dx, placed.y + dy, radius, oval=oval)
        x, y = self._projection.on_top(placed.x, placed.y)
        outline = self._projection.outline(x + dx, y + dy, radius, oval=oval)
        if oval:  # the terms of `Circle.outline`, whose phase the view has turned
            terms = np.fft.fft(outline @ (1, 1j)) / len(outline)
            centre, forward, backward = terms[[0, 1, -1]].tolist()
            return Circle(centre.real, centre.imag, abs(forward), oval=backward * forward / abs(forward))
        moments = cv2.moments(outline.astype(np.float32))
        area, unit_area = moments["m00"], len(outline) / 2 * math.sin(math.tau / len(outline))  # both of polygons
        if not area:
            return Circle(placed.x, placed.y, 0.0)
        return Circle(moments["m10"] / area, moments["m01"] / area, math.sqrt(area / unit_area))

    def _extent(self, placed: PlacedPart) -> float:
        """How far a part reaches in the image."""
        if self._projection is None:
            return placed.part.reach_px
        outline = self._projection.outline(*self._projection.on_top(placed.x, placed.y), placed.part.reach_px)
        return float(np.hypot(*(outline - (placed.x, placed.y)).T).max())

    def _shows(self, x: float, y: float, radius: float) -> bool:
        beyond_x = max(-0.5 - x, x - self.settings.width_px + 0.5, 0)
        beyond_y = max(-0.5 - y, y - self.settings.height_px + 0.5, 0)
        return math.hypot(beyond_x, beyond_y) < radius

    def _loaded_width(self, width_px: float, height_px: float) -> float:
        """The widest strip whose parts all clear the border as they pass the middle, and any fiducial."""
        diameter = self.settings.footprint_px
        sides = ((width_px, self._sin), (height_px, self._cos))
        width = diameter + min((side - diameter - 2 * MARGIN_PX) / abs(share) for side, share in sides if share)
        if mark := self.settings.fiducial_px:
            x, y = mark[0] - (self.settings.width_px - 1) / 2, mark[1] - (self.settings.height_px - 1) / 2
            width = min(width, 2 * (abs(y * self._cos - x * self._sin) - FIDUCIAL_CLEARANCE_PX))
        return width


class _Drive:
    """How far the belt has moved in each frame. It is in closed form, so that any frame can be made alone."""

    def __init__(self, settings: BeltSettings) -> None:
        self._settings = settings
        self._phases = settings.profile or (Phase(frames=1),)
        self._starts = [0, *accumulate(phase.frames for phase in self._phases)]
        self._covered = [0.0, *accumulate(phase.frames * phase.speed for phase in self._phases)]

    def speed(self, index: int) -> float:
        """Pixels a frame, without ripple or shaking."""
        return self._phases[self._phase_number(index)].speed * self._settings.speed_px_per_frame

    def travel(self, index: int) -> float:
        """Pixels along the belt's direction since frame 0."""
        cycles, within = divmod(index, self._starts[-1])
        number = self._phase_number(index)
        phase = self._phases[number]
        steps = cycles * self._covered[-1] + self._covered[number] + (within - self._starts[number]) * phase.speed
        jitter = Random(f"{self._settings.seed} {index}").uniform(-1, 1)
        return steps * self._settings.speed_px_per_frame + self._wobble(phase) * jitter

    def reversal(self) -> float:
        """The pixels of all phases that run backwards, and of the widest jump."""
        steps = sum(-phase.frames * phase.speed for phase in self._phases if phase.speed < 0)
        return steps * self._settings.speed_px_per_frame + 2 * max(map(self._wobble, self._phases))

    def _wobble(self, phase: Phase) -> float:
        """How far ripple and shaking can take the belt from its place."""
        speed = abs(phase.speed * self._settings.speed_px_per_frame)
        return phase.shake_px + RIPPLE_BOUND * self._settings.speed_ripple * speed

    def _phase_number(self, index: int) -> int:
        return bisect_right(self._starts, index % self._starts[-1]) - 1


class _Layout:
    """Where the parts lie on a belt whose view is `length_px` long, in a strip `width_px` wide.

    The belt is cut into sections, each filled from its own seed when it is needed, so an endless belt takes no more
    memory than a short one. Distances along it are counted back from its head, where the first parts lie.
    """

    def __init__(self, settings: BeltSettings, length_px: float, width_px: float) -> None:
        self._settings = settings
        self._view_length = length_px
        self._half_width = max(width_px - settings.footprint_px, 0) / 2
        even_pitch = settings.pitch_px or 1.5 * settings.footprint_px
        # A section holds a few dozen parts at most, so that filling one never delays a frame.
        crowded_length = max(length_px * 24 / max(settings.parts_in_view, 24), 3 * settings.footprint_px)
        self._length = even_pitch if settings.layout == "even" else crowded_length
        self._section = lru_cache(maxsize=int(length_px / self._length) + 8)(self._fill)

    def between(self, start_px: float, end_px: float) -> list[SimulatedPart]:
        """The parts whose centres lie between two distances behind the head."""
        sections = range(max(math.floor(start_px / self._length), 0), math.floor(end_px / self._length) + 1)
        return [part for number in sections for part in self._section(number) if start_px <= part.behind_px <= end_px]

    def _fill(self, section: int) -> list[SimulatedPart]:
        settings = self._settings
        rng = np.random.default_rng([settings.seed, section])
        parts = []
        for number, (behind, across, radius) in enumerate(
            self._row(rng) if settings.layout == "even" else self._scatter(rng)
        ):
            shade = rng.uniform(0.85, 1.0)
            bgr = tuple(shade * level for level in METALS_BGR[rng.integers(len(METALS_BGR))])
            bgr = bgr if settings.mixed_metals else METALS_BGR[0]
            bgr = tuple(settings.part_gain * level for level in bgr)
            lands = rng.random() < settings.landing_share
            lands_at = -rng.uniform(0.15, 0.35) * self._view_length if lands else -math.inf
            behind += section * self._length
            parts.append(
                SimulatedPart((section, number), behind, across, radius, radius * settings.bore_ratio, bgr, lands_at)
            )
        if settings.logo:  # with a seed of its own, so that the parts lie as they would without
            angles = np.random.default_rng([settings.seed, section, 0, 3]).uniform(0, math.tau, len(parts)).tolist()
            parts = [part._replace(logo_rad=angle) for part, angle in zip(parts, angles, strict=True)]
        return [_maybe_faulty(_shaped(part, settings), settings) for part in parts]

    def _radius(self, rng: np.random.Generator) -> float:
        return rng.uniform(self._settings.min_diameter_px, self._settings.max_diameter_px) / 2

    def _row(self, rng: np.random.Generator) -> list[tuple[float, float, float]]:
        diameter = self._settings.footprint_px
        lanes = min(self._settings.lanes, int(2 * self._half_width / diameter) + 1)
        spacing = min(self._length, 2 * self._half_width / max(lanes - 1, 1))
        return [(diameter / 2, (lane - (lanes - 1) / 2) * spacing, self._radius(rng)) for lane in range(lanes)]

    def _scatter(self, rng: np.random.Generator) -> list[tuple[float, float, float]]:
        touching = self._settings.layout == "touching"
        gap = 0.0 if touching else GAP_PX + 2 * self._settings.growth_px
        wanted = int(self._settings.parts_in_view * self._length / self._view_length + rng.random())
        placed: list[tuple[float, float, float]] = []
        for _ in range(wanted * TRIES_PER_PART):
            radius = self._radius(rng)
            if touching and len(placed) % 4:  # clusters of four
                behind, across, other_radius = placed[-1]
                angle = rng.uniform(0, math.tau)
                behind += (radius + other_radius) * math.cos(angle)
                across += (radius + other_radius) * math.sin(angle)
            else:
                behind, across = rng.uniform(0, self._length), rng.uniform(-self._half_width, self._half_width)
            inside = radius + gap / 2 <= behind <= self._length - radius - gap / 2 and abs(across) <= self._half_width
            if inside and all(math.hypot(behind - b, across - a) >= radius + r + gap - 1e-9 for b, a, r in placed):
                placed.append((behind, across, radius))
                if len(placed) == wanted:
                    break
        return placed


def _shaped(part: SimulatedPart, settings: BeltSettings) -> SimulatedPart:
    """The part as an oval, or with a ragged or toothed rim. Shapes have their own seed too."""
    if settings.round_parts:
        return part
    rng = np.random.default_rng([settings.seed, *part.key, 4])
    turn = rng.uniform(0, math.tau) if settings.oval_angle_deg is None else math.radians(settings.oval_angle_deg)
    waves = [(settings.teeth, settings.tooth_share, 0.0)] if settings.teeth else []
    if settings.ragged_share:
        depths = rng.random(len(RAGGED_WAVES)) / RAGGED_WAVES
        depths *= settings.ragged_share / depths.sum()
        waves += zip(RAGGED_WAVES, depths.tolist(), rng.uniform(0, math.tau, len(depths)).tolist(), strict=True)
    return part._replace(shape=Shape(settings.oval_ratio, turn, tuple(waves)))


def _maybe_faulty(part: SimulatedPart, settings: BeltSettings) -> SimulatedPart:
    """The part, or for a share of parts a faulty one. Faults have their own seed, so they do not move other parts."""
    if not settings.bad_share:
        return part
    rng = np.random.default_rng([settings.seed, *part.key, 2])
    if rng.random() >= settings.bad_share:
        return part
    kinds = settings.possible_faults
    fault = kinds[rng.integers(len(kinds))]
    size = rng.uniform(settings.min_fault_px, settings.max_fault_px)
    outer, inner = part.outer_radius_px, part.inner_radius_px
    if fault == "broken":
        size = outer * rng.uniform(*BROKEN_DEPTHS)
    outer += {"oversize": size / 2, "undersize": -size / 2}.get(fault, 0.0)
    inner += {"wide_bore": size / 2, "tight_bore": -size / 2, "no_bore": -inner}.get(fault, 0.0)
    return part._replace(
        outer_radius_px=max(outer, 0.5),
        inner_radius_px=max(inner, 0.0),
        fault=fault,
        fault_px=size,
        fault_rad=rng.uniform(0, math.tau),
    )
