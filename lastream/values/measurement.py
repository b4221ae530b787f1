"""What the gauge says of a part: its readings, its worst defect, and how well it was seen."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Reading(NamedTuple):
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
        return (self.blur_px**2 + self.smear_px**2 / 12) ** 0.5


@dataclass(frozen=True, slots=True)
class Measurement:
    """One part, from one view or from all its good ones. A quantity that the part does not have is absent."""

    px: dict[str, Reading]  # by the name of the quantity
    mm_per_px: float | None  # at the part; None without a calibration
    optics: Optics
    defect: Defect
    hidden: float = 0.0  # share of the rims that could not be seen
    touched: bool = False  # another part touches it, which blurs the rim there
    views: int = 1
    has_edge_offset: bool = False  # from a master part, which takes out the bias of gamma and clipping
    contact_px: float = 0.0  # the height of a flaw that may lie where another part touches it, or over a mark
    blocked: bool = False  # something lies in its bore
    wall_px: float = 0.0  # the most that shows of a side wall
    two_point: dict[str, tuple[float, float]] = field(default_factory=dict)  # for each diameter, as in RimFit
    least_sigma_px: dict[str, float] = field(default_factory=dict)  # the share of each that no averaging removes

    @property
    def mm(self) -> dict[str, Reading]:
        """As `px`. Empty without a calibration."""
        scale = self.mm_per_px
        return {name: size.scaled(scale) for name, size in self.px.items()} if scale else {}
