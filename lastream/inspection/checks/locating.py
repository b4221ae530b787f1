"""What the checks that locate a taught shape share: is a match this part, and is all of the part in sight?"""

import math
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

import numpy as np

from lastream.inspection.check import PartView
from lastream.sources.job_pictures import Picture
from lastream.values.errors import ConfigError, InputError

_OVERSIZE_RATIO = 1.15  # times the taught radius; an object beyond that has something lying on it or against it
_OVERSIZE_MARGIN_PX = 3


class _Positioned(Protocol):
    @property
    def x(self) -> float: ...

    @property
    def y(self) -> float: ...


_Match = TypeVar("_Match", bound=_Positioned, covariant=True)


class _Locator(Protocol[_Match]):
    @property
    def radius_px(self) -> float: ...

    def find_near(self, image: np.ndarray, x: float, y: float, reach_px: float, /) -> Iterable[_Match]: ...


_AnyLocator = TypeVar("_AnyLocator", bound=_Locator)


def teach(key: str, picture: Picture, learn: Callable[[np.ndarray], _AnyLocator]) -> _AnyLocator:
    """Learn from the picture, and search it once, as the first search is the slowest. Raises ConfigError."""
    image = picture.image
    try:
        taught = learn(image)
    except InputError as error:
        raise ConfigError(f"part.{key} cannot be taught from {picture.name}: {error}.") from None
    next(iter(taught.find_near(image, 0, 0, max(image.shape))), None)
    return taught


def own_match(view: PartView, taught: _Locator[_Match]) -> _Match | None:
    """Return the best match that is nearer to this part than to a neighbour.

    The search reaches beyond the detected object, since a cover makes that larger or smaller than the part itself.
    """
    part = view.part
    radius = taught.radius_px
    reach_px = min(max(part.radius + 0.3 * radius, 1.3 * radius), 3 * radius) + 4
    for match in taught.find_near(view.frame.image, part.x, part.y, reach_px):
        own, *others = (math.hypot(match.x - each.x, match.y - each.y) for each in (part, *view.neighbours))
        if own <= min([part.radius, *others]):
            return match
    return None


def is_oversize(view: PartView, taught_radius_px: float) -> bool:
    """Return whether the object is so much larger than the taught part that something must lie on or against it."""
    return view.part.radius > _OVERSIZE_RATIO * taught_radius_px + _OVERSIZE_MARGIN_PX


def may_be_covered(view: PartView, taught_radius_px: float) -> bool:
    return bool(view.neighbours) or is_oversize(view, taught_radius_px)
