"""Shapes in image coordinates: x runs right, y down, and pixel centres are at integers."""

from itertools import groupby
from typing import NamedTuple

SECTORS = 64  # a rim is reported as seen or unseen in this many equal sectors
WHOLE_RIM = (1 << SECTORS) - 1


class Circle(NamedTuple):
    """A measured circle, in pixels."""

    x: float
    y: float
    radius: float
    score: float = 1.0  # the share of the whole rim that the image supports, 0 to 1
    radius_sigma: float = 0.0  # standard uncertainty of the radius
    seen: int = WHOLE_RIM  # bit i is set where sector i was seen; sectors run from +x towards +y
    warm: bool = False  # found from a circle of an earlier frame

    @property
    def arcs(self) -> list[tuple[float, float]]:
        """The arcs that were seen, as (start, end) in degrees from +x towards +y. An end may exceed 360."""
        step, runs = 360 / SECTORS, []
        for is_seen, group in groupby(range(SECTORS), lambda sector: self.seen >> sector & 1):
            sectors = list(group)
            if is_seen:
                runs.append((sectors[0] * step, (sectors[-1] + 1) * step))
        if len(runs) > 1 and runs[0][0] == 0 and runs[-1][1] == 360:
            return [*runs[1:-1], (runs[-1][0], 360 + runs[0][1])]
        return runs
