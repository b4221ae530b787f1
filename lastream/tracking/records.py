"""What tracking tells the rest of the product."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lastream.geometry import Circle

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
    radius: float  # covers the whole thing, round or not
    counted: bool
    rims: Sequence[Circle] = ()  # its circles in this frame, largest first; none if it is hidden or has none
    seen: bool = True  # it shows in this frame, as circles or as an object
    outline: np.ndarray | None = None  # as in Outline, if it shows and is not round


class Outline(NamedTuple):
    """The border of a thing that no circle describes."""

    part_id: int | None  # None until it is confirmed
    points: np.ndarray  # float32, (n, 2): x and y of a closed polygon
