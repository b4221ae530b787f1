"""Whether something that was found near a part is that part, and whether all of it is."""

import math
from collections.abc import Iterable
from typing import Protocol, TypeVar

from lastream.inspection.examiner import Specimen

_LARGER = 1.15  # times the taught radius; a thing beyond that has something lying on it or against it
_SLACK_PX = 3


class Placed(Protocol):
    @property
    def x(self) -> float: ...

    @property
    def y(self) -> float: ...


Match = TypeVar("Match", bound=Placed)


def reach_px(specimen: Specimen, taught_radius_px: float) -> float:
    """How far from the part's centre to search. A cover makes a thing larger or smaller than the part in it."""
    return min(max(specimen.part.radius + 0.3 * taught_radius_px, 1.3 * taught_radius_px), 3 * taught_radius_px) + 4


def own_match(specimen: Specimen, matches: Iterable[Match]) -> Match | None:
    """The first that is not a neighbour's."""
    part = specimen.part
    for match in matches:
        own, *others = (math.hypot(match.x - each.x, match.y - each.y) for each in (part, *specimen.neighbours))
        if own <= min([part.radius, *others]):
            return match
    return None


def is_oversize(specimen: Specimen, taught_radius_px: float) -> bool:
    return specimen.part.radius > _LARGER * taught_radius_px + _SLACK_PX


def may_be_covered(specimen: Specimen, taught_radius_px: float) -> bool:
    return bool(specimen.neighbours) or is_oversize(specimen, taught_radius_px)
