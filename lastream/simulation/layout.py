"""Where the parts lie on the belt.

The belt is cut into sections, each filled from its own seed when it is needed, so an endless belt takes no memory.
A place on the belt is `behind_px` back from the belt's head and `across_px` from its centre line.
"""

import math
from functools import lru_cache

import numpy as np

from lastream.simulation.faults import spoil
from lastream.simulation.part import Part
from lastream.simulation.settings import BeltSettings

GAP_PX = 6.0  # between scattered parts
MARGIN_PX = 4.0  # between a part and the border, as it passes the middle of the view
TRIES_PER_PART = 30
METALS_BGR = ((205, 200, 195), (95, 185, 220), (110, 150, 225), (215, 205, 170))  # steel, brass, copper, zinc


class Layout:
    """The parts of a belt whose view is `length_px` long, in a strip `width_px` wide."""

    def __init__(self, settings: BeltSettings, length_px: float, width_px: float) -> None:
        self._settings = settings
        self._view_length = length_px
        self._half_width = max(width_px - settings.footprint_px, 0) / 2
        even_pitch = settings.pitch_px or 1.5 * settings.footprint_px
        # A section holds a few dozen parts at most, so that filling one never delays a frame.
        crowded_length = max(length_px * 24 / max(settings.parts_in_view, 24), 3 * settings.footprint_px)
        self._length = even_pitch if settings.layout == "even" else crowded_length
        self._section = lru_cache(maxsize=int(length_px / self._length) + 8)(self._fill)

    def between(self, start_px: float, end_px: float) -> list[Part]:
        """The parts whose centres lie between two distances behind the head."""
        sections = range(max(math.floor(start_px / self._length), 0), math.floor(end_px / self._length) + 1)
        return [part for number in sections for part in self._section(number) if start_px <= part.behind_px <= end_px]

    def _fill(self, section: int) -> list[Part]:
        settings = self._settings
        rng = np.random.default_rng([settings.seed, section])
        parts = []
        for number, (behind, across, radius) in enumerate(
            self._row(rng) if settings.layout == "even" else self._scatter(rng)
        ):
            shade = rng.uniform(0.85, 1.0)
            bgr = tuple(shade * level for level in METALS_BGR[rng.integers(len(METALS_BGR))])
            bgr = bgr if settings.mixed_metals else METALS_BGR[0]
            lands = rng.random() < settings.landing_share
            lands_at = -rng.uniform(0.15, 0.35) * self._view_length if lands else -math.inf
            behind += section * self._length
            parts.append(Part((section, number), behind, across, radius, radius * settings.bore_ratio, bgr, lands_at))
        if settings.logo:  # with a seed of its own, so that the parts lie as they would without
            angles = np.random.default_rng([settings.seed, section, 0, 3]).uniform(0, math.tau, len(parts)).tolist()
            parts = [part._replace(logo_rad=angle) for part, angle in zip(parts, angles, strict=True)]
        return [spoil(part, settings) for part in parts]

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
