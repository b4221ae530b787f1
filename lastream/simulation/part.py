"""A thing on the simulated belt. Its lengths are in pixels as a square-on camera would see them at belt level."""

import math
from typing import NamedTuple

FOREIGN = ("nut", "bolt", "plate")


class Part(NamedTuple):
    """A washer or, with an inner radius of 0, a disc. The radii are the true ones, with any fault of size."""

    key: tuple[int, int]  # its section, and its number there
    behind_px: float
    across_px: float
    outer_radius_px: float  # of a foreign thing, the circle round it
    inner_radius_px: float
    bgr: tuple[float, ...]
    lands_at_px: float  # it is absent before this place along the view, counted from the middle
    fault: str = ""  # a settings.Fault; empty for a good part
    fault_px: float = 0.0  # how far it departs from a good part; docs/simulator.md defines it for each fault
    fault_rad: float = 0.0  # where on the rim the fault is, or how the thing lies; from +x towards +y
    logo_rad: float | None = None  # how far its logo is turned, if the belt's parts have one

    @property
    def reach_px(self) -> float:
        """From its centre to its farthest point."""
        return self.outer_radius_px + {"burr": 1.0, "oval": 0.5}.get(self.fault, 0.0) * self.fault_px

    @property
    def rims(self) -> list[tuple[float, float, float]]:
        """Its circles as (dx, dy, radius), the outer first. Ovals, broken pieces and foreign things have none."""
        if self.fault in ("oval", "broken", *FOREIGN):
            return []
        offset = self.fault_px if self.fault == "eccentric" else 0.0
        bore = (offset * math.cos(self.fault_rad), offset * math.sin(self.fault_rad), self.inner_radius_px)
        return [(0.0, 0.0, self.outer_radius_px), *([bore] if self.inner_radius_px else [])]


class PlacedPart(NamedTuple):
    """A part and the centre of its top face in the image."""

    part: Part
    x: float
    y: float
