"""What tracking tells the rest of the product."""

from dataclasses import dataclass
from typing import NamedTuple

Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class PartRecord:
    """The one record of a physical part. Its place is where it was in `frame`."""

    part_id: int
    frame: int
    time_s: float
    x_px: float
    y_px: float
    outer_diameter_px: float
    inner_diameter_px: float | None
    crossed: bool  # False for a part that left, or was still in view at the end, without crossing the line
    views: int = 0  # the number of frames from which the outer diameter was taken


class PartInView(NamedTuple):
    """A confirmed part in this frame. One that is hidden for the moment is at its predicted place."""

    id: int
    x: float
    y: float
    radius: float
    counted: bool
