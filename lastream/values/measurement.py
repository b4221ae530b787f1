"""The gauge's result for a part: its readings, its worst defect, and how well it was seen."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Reading(NamedTuple):
    """A measured value with its uncertainty."""

    value: float
    sigma: float  # its standard uncertainty

    def scaled(self, factor: float) -> "Reading":
        return Reading(self.value * factor, self.sigma * factor)


class Defect(NamedTuple):
    """The worst defect on a part's rims."""

    kind: Literal["burr", "chip", "gap"]
    rim: Literal["outer", "inner"]
    dx_px: float  # from the part's centre in the image
    dy_px: float
    height_px: float


class Optics(NamedTuple):
    """How well the camera shows the outer rim."""

    blur_px: float  # standard deviation of the edge's spread, in the direction where it is least
    smear_px: float  # length of the motion blur that would explain the rest, in the direction where it is most
    contrast_levels: float  # between the part and the background, of 255
    clipped: float  # share of the rim with black or white clipping beside it

    @property
    def worst_blur_px(self) -> float:
        """The standard deviation of the edge's spread in the direction where it is most."""
        return (self.blur_px**2 + self.smear_px**2 / 12) ** 0.5


@dataclass(frozen=True, slots=True)
class Measurement:
    """The gauged sizes of one part, from one view or pooled over several.

    A quantity that the part does not have, such as the bore of a disc, is absent.
    """

    px: dict[str, Reading]  # by the name of the quantity
    mm_per_px: float | None  # at the part; None without a calibration
    optics: Optics
    defect: Defect
    hidden: float = 0.0  # share of the rims that could not be seen
    touched: bool = False  # another part touches it, which blurs the rim there
    views: int = 1
    # The calibration has an edge offset from a master part, which corrects for gamma and clipping.
    has_edge_offset: bool = False
    contact_px: float = 0.0  # how high a flaw could be hidden where a neighbour touches the rim, or over a belt mark
    blocked: bool = False  # something lies in its bore
    wall_px: float = 0.0  # the greatest width at which its side wall shows
    # For each diameter, how far the least caliper size lies below the mean, and the greatest above it.
    two_point: dict[str, tuple[float, float]] = field(default_factory=dict)
    # For each diameter, the calibration's own uncertainty, which averaging over views cannot reduce.
    least_sigma_px: dict[str, float] = field(default_factory=dict)

    @property
    def mm(self) -> dict[str, Reading]:
        """The readings in millimetres. It is empty without a calibration."""
        scale = self.mm_per_px
        return {name: size.scaled(scale) for name, size in self.px.items()} if scale else {}
