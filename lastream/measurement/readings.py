"""The definition of a quantity: a length that is worked out from a part's fitted rims."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lastream.measurement.fit import RimFit
from lastream.values.measurement import Defect, Reading
from lastream.values.verdict import Reason


class FittedRims(NamedTuple):
    """The fits of a part's rims, from which each quantity is worked out."""

    fits: Sequence[RimFit]  # the outer rim, then the bore if there is one
    defect: Defect

    @property
    def outer(self) -> RimFit:
        return self.fits[0]

    @property
    def bore(self) -> RimFit:
        return self.fits[1]

    @property
    def point_sigma(self) -> float:
        """The uncertainty of one point on the noisier rim."""
        return max(self.fits[0].point_sigma, self.fits[-1].point_sigma)


@dataclass(frozen=True, slots=True)
class Quantity:
    """A length that is measured on every round part. Its recipe keys, columns, teaching and report follow from this."""

    name: str
    meaning: str  # for the comment in a taught recipe
    measure: Callable[[FittedRims], Reading]  # in pixels
    reason: Reason | None  # why a part beyond its limits fails. With None, the reason is burr, chip or gap
    limited: Literal["both", "max", "min"]  # the sides that matter: "both" for a size, "max" for a flaw
    of_bore: bool = False  # only a part with a bore has it
    local: bool = False  # one small flaw can decide it
    taught: bool = True  # false if `teach` sets no limit on it, as it only repeats another quantity

    units = ("mm", "px")

    @property
    def is_flaw(self) -> bool:
        """Whether it is 0 on a perfect part.

        A shift of the whole edge, as from clipping, does not change such a length.
        """
        return self.limited == "max"
