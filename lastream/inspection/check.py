"""A tool that looks at each part once, on its way to the line."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from lastream.errors import ConfigError, InputError
from lastream.part import Observation, PartInView
from lastream.sources.images import Picture

_LARGER = 1.15  # times the taught radius; a thing beyond that has something lying on it or against it
_SLACK_PX = 3


class PartView(NamedTuple):
    """The part in the first frame that shows it whole and free, or else as it is at the line."""

    image: np.ndarray  # the whole frame
    part: PartInView
    neighbours: Sequence[PartInView]  # whose enclosing circles meet its own, or nearly
    whole: bool  # the image's border does not cut it; if it does, the part is `hidden` whatever is found
    mm_per_px: float | None  # at the part


class Check(Protocol):
    """It is made before the first frame, and raises ConfigError then for what it cannot use."""

    @property
    def columns(self) -> tuple[str, ...]:
        """What it adds to parts.csv."""

    def examine(self, specimen: PartView) -> Observation: ...


# MERGED Whether something that was found near a part is that part, and whether all of it is.
class Placed(Protocol):
    @property
    def x(self) -> float: ...

    @property
    def y(self) -> float: ...


AnyMatch = TypeVar("AnyMatch", bound=Placed, covariant=True)


class Locator(Protocol[AnyMatch]):
    @property
    def radius_px(self) -> float: ...

    def find_near(self, image: np.ndarray, x: float, y: float, reach_px: float, /) -> Iterable[AnyMatch]: ...


AnyLocator = TypeVar("AnyLocator", bound=Locator)


def teach(key: str, picture: Picture, learn: Callable[[np.ndarray], AnyLocator]) -> AnyLocator:
    """Raises ConfigError. It also searches once, as the first search is the slowest."""
    image = picture.image
    try:
        taught = learn(image)
    except InputError as error:
        raise ConfigError(f"part.{key} cannot be taught from {picture.name}: {error}.") from None
    next(iter(taught.find_near(image, 0, 0, max(image.shape))), None)
    return taught


def own_match(specimen: PartView, taught: Locator[AnyMatch]) -> AnyMatch | None:
    """The best that is not a neighbour's. A cover makes a thing larger or smaller than the part in it."""
    part, radius = specimen.part, taught.radius_px
    reach_px = min(max(part.radius + 0.3 * radius, 1.3 * radius), 3 * radius) + 4
    for match in taught.find_near(specimen.image, part.x, part.y, reach_px):
        own, *others = (math.hypot(match.x - each.x, match.y - each.y) for each in (part, *specimen.neighbours))
        if own <= min([part.radius, *others]):
            return match
    return None


def is_oversize(specimen: PartView, taught_radius_px: float) -> bool:
    return specimen.part.radius > _LARGER * taught_radius_px + _SLACK_PX


def may_be_covered(specimen: PartView, taught_radius_px: float) -> bool:
    return bool(specimen.neighbours) or is_oversize(specimen, taught_radius_px)
