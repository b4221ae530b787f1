"""What lies where on the simulated belt: the parts' places, sizes, shapes and faults."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lastream.simulation.part import Shape, SimulatedPart
from lastream.simulation.settings import BeltSettings

BROKEN_DEPTHS = (0.4, 1.2)  # the range of how far a break lies inside the rim, in radii
RAGGED_WAVES = range(3, 14)  # the numbers of waves round a ragged rim
GAP_PX = 6.0  # between scattered parts
CLUSTER_SIZE = 4  # parts that touch each other, in the layout "touching"
TRIES_PER_PART = 30  # to find a free place
METALS_BGR = ((205, 200, 195), (95, 185, 220), (110, 150, 225), (215, 205, 170))  # steel, brass, copper, zinc


class _Place(NamedTuple):
    behind_px: float  # from the start of its section
    across_px: float
    radius_px: float


class Layout:
    """Where the parts lie on a belt whose view is `view_length_px` long, in a strip `width_px` wide.

    The belt is cut into sections, each filled from its own seed when it is needed, so an endless belt takes no more
    memory than a short one. Distances along it are counted back from its head, where the first parts lie.
    """

    def __init__(self, settings: BeltSettings, view_length_px: float, width_px: float) -> None:
        self._settings = settings
        self._view_length_px = view_length_px
        self._half_width_px = max(width_px - settings.footprint_px, 0) / 2  # within which the centres lie
        if settings.layout == "even":
            self._section_px = settings.pitch_px or 1.5 * settings.footprint_px
        else:
            # A section holds a few dozen parts at most, so that filling one never delays a frame.
            self._section_px = max(view_length_px * 24 / max(settings.parts_in_view, 24), 3 * settings.footprint_px)
        self._section = lru_cache(maxsize=int(view_length_px / self._section_px) + 8)(self._fill_section)

    def between(self, start_px: float, end_px: float) -> list[SimulatedPart]:
        """The parts whose centres lie between two distances behind the head."""
        sections = range(max(math.floor(start_px / self._section_px), 0), math.floor(end_px / self._section_px) + 1)
        return [part for number in sections for part in self._section(number) if start_px <= part.behind_px <= end_px]

    def _fill_section(self, section: int) -> list[SimulatedPart]:
        settings = self._settings
        rng = np.random.default_rng([settings.seed, section])
        places = self._row(rng) if settings.layout == "even" else self._scatter(rng)
        parts = [self._good_part(section, number, place, rng) for number, place in enumerate(places)]
        if settings.logo:  # with a seed of its own, so that the parts lie as they would without
            angles = np.random.default_rng([settings.seed, section, 0, 3]).uniform(0, math.tau, len(parts)).tolist()
            parts = [part._replace(logo_rad=angle) for part, angle in zip(parts, angles, strict=True)]
        return [_maybe_faulty(_with_shape(part, settings), settings) for part in parts]

    def _good_part(self, section: int, number: int, place: _Place, rng: np.random.Generator) -> SimulatedPart:
        settings = self._settings
        # These are drawn even if they are not used, so that `mixed_metals` changes nothing but the colours.
        shade = rng.uniform(0.85, 1.0)
        metal_bgr = METALS_BGR[rng.integers(len(METALS_BGR))]
        bgr = [shade * level for level in metal_bgr] if settings.mixed_metals else METALS_BGR[0]
        lands_at_px = -math.inf
        if rng.random() < settings.landing_share:
            lands_at_px = -rng.uniform(0.15, 0.35) * self._view_length_px
        return SimulatedPart(
            key=(section, number),
            behind_px=place.behind_px + section * self._section_px,
            across_px=place.across_px,
            outer_radius_px=place.radius_px,
            inner_radius_px=place.radius_px * settings.bore_ratio,
            bgr=tuple(settings.part_gain * level for level in bgr),
            lands_at_px=lands_at_px,
        )

    def _random_radius(self, rng: np.random.Generator) -> float:
        return rng.uniform(self._settings.min_diameter_px, self._settings.max_diameter_px) / 2

    def _row(self, rng: np.random.Generator) -> list[_Place]:
        """The places of one row across the belt, with a part in each lane that fits."""
        diameter = self._settings.footprint_px
        lanes = min(self._settings.lanes, int(2 * self._half_width_px / diameter) + 1)
        spacing = min(self._section_px, 2 * self._half_width_px / max(lanes - 1, 1))
        offsets = [(lane - (lanes - 1) / 2) * spacing for lane in range(lanes)]
        return [_Place(diameter / 2, across_px, self._random_radius(rng)) for across_px in offsets]

    def _scatter(self, rng: np.random.Generator) -> list[_Place]:
        """Random places that do not overlap. There are fewer than were asked for if the section has no room."""
        touching = self._settings.layout == "touching"
        gap_px = 0.0 if touching else GAP_PX + 2 * self._settings.growth_px
        wanted = int(self._settings.parts_in_view * self._section_px / self._view_length_px + rng.random())
        places: list[_Place] = []
        for _ in range(wanted * TRIES_PER_PART):
            radius = self._random_radius(rng)
            if touching and len(places) % CLUSTER_SIZE:
                last = places[-1]
                angle = rng.uniform(0, math.tau)
                behind = last.behind_px + (radius + last.radius_px) * math.cos(angle)
                across = last.across_px + (radius + last.radius_px) * math.sin(angle)
            else:
                behind = rng.uniform(0, self._section_px)
                across = rng.uniform(-self._half_width_px, self._half_width_px)
            place = _Place(behind, across, radius)
            if self._is_free(place, places, gap_px):
                places.append(place)
                if len(places) == wanted:
                    break
        return places

    def _is_free(self, place: _Place, taken: list[_Place], gap_px: float) -> bool:
        """Whether a part at this place lies within its section and the strip, and clear of the others."""
        behind, across, radius = place
        is_in_section = radius + gap_px / 2 <= behind <= self._section_px - radius - gap_px / 2
        if not is_in_section or abs(across) > self._half_width_px:
            return False
        return all(
            math.hypot(behind - other_behind, across - other_across) >= radius + other_radius + gap_px - 1e-9
            for other_behind, other_across, other_radius in taken
        )


def _with_shape(part: SimulatedPart, settings: BeltSettings) -> SimulatedPart:
    """The part as an oval, or with a ragged or toothed rim. Shapes have their own seed, so they move no parts."""
    if settings.round_parts:
        return part
    rng = np.random.default_rng([settings.seed, *part.key, 4])
    turn = rng.uniform(0, math.tau) if settings.oval_angle_deg is None else math.radians(settings.oval_angle_deg)
    waves = [(settings.teeth, settings.tooth_share, 0.0)] if settings.teeth else []
    if settings.ragged_share:
        depths = rng.random(len(RAGGED_WAVES)) / RAGGED_WAVES
        depths *= settings.ragged_share / depths.sum()
        phases = rng.uniform(0, math.tau, len(depths))
        waves += zip(RAGGED_WAVES, depths.tolist(), phases.tolist(), strict=True)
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
