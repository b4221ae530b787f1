"""A nest under the camera, which holds one part at a time. A load depends only on the settings and its number."""

import math
from typing import NamedTuple

import numpy as np

from lastream.simulation.belt import Belt
from lastream.simulation.layout import GAP_PX
from lastream.simulation.part import SimulatedPart
from lastream.simulation.settings import BeltSettings

EMPTY, DOUBLE = "empty_nest", "double_feed"  # the faults of a load as a whole
SEATING_ERROR_PX = 2.0  # a part lies up to this far from its place, along each axis
LOADING_SHARE = 0.25  # a nest that loads by itself is empty for this first share of each cycle


class Load(NamedTuple):
    """What lies in the nest. The parts' `behind_px` and `across_px` are measured from the middle of the view."""

    parts: tuple[SimulatedPart, ...]
    fault: str  # EMPTY, DOUBLE or the fault of its one part; "" if it is good
    fault_px: float = 0.0


class Nest:
    """Gives each load of the nest, and its picture. Loads count from 0.

    >>> nest = Nest(BeltSettings(nest=True, double_share=1))
    >>> nest.load(7).fault, nest.render(0, 7).shape
    ('double_feed', (720, 1280))
    """

    def __init__(self, settings: BeltSettings) -> None:
        self.settings = settings
        self._pitch_px = settings.footprint_px + GAP_PX + 2 * SEATING_ERROR_PX
        # The parts are taken from a belt that is never shown. Each load has two of its places.
        single_file = {"layout": "even", "lanes": 1, "pitch_px": self._pitch_px, "end_empty": False}
        self._feed_belt = Belt(settings.model_copy(update=single_file))

    def load(self, number: int) -> Load:
        rng = np.random.default_rng([self.settings.seed, number, 0, 5])
        chance = rng.random()
        if chance < self.settings.empty_share:
            return Load((), EMPTY)
        first, second = self._feed_belt.between(2 * number * self._pitch_px, 2 * (number + 1) * self._pitch_px)
        if chance < self.settings.empty_share + self.settings.double_share:
            return Load((_seated(first, -self._pitch_px / 2, rng), _seated(second, self._pitch_px / 2, rng)), DOUBLE)
        return Load((_seated(first, 0.0, rng),), first.fault, first.fault_px)

    def render(self, index: int, number: int | None) -> np.ndarray:
        """A picture of the load with this number, or with None of the bare nest. `index` counts the pictures."""
        return self._feed_belt.render_still(index, () if number is None else self.load(number).parts)

    def arrival_and_departure_s(self, number: int) -> tuple[float, float]:
        """When this load arrives and when it leaves. Both are infinite unless the nest loads by itself."""
        load_count = self.settings.frames
        cycle_ms = self.settings.nest_cycle_ms
        if cycle_ms is None or (load_count is not None and number >= load_count):
            return math.inf, math.inf
        return (number + LOADING_SHARE) * cycle_ms / 1e3, (number + 1) * cycle_ms / 1e3


def _seated(part: SimulatedPart, behind_px: float, rng: np.random.Generator) -> SimulatedPart:
    """The part, moved to about `behind_px` from the middle of the nest."""
    along_px, across_px = rng.uniform(-SEATING_ERROR_PX, SEATING_ERROR_PX, 2).tolist()
    return part._replace(behind_px=behind_px + along_px, across_px=across_px)
