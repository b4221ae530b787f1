"""The one way in which a model and its training get a part's features, and the default: plain filters."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from lastream.inspection.appearance.features import CELL, Look
from lastream.inspection.appearance.memory import FILTER_METRIC, Metric
from lastream.inspection.appearance.unwrap import Material, PartPicture
from lastream.values.geometry import Circle


@dataclass(frozen=True, kw_only=True)
class Describer:
    """Describes each cell by the filters of `Look`. A subclass may add channels, and say how those are compared."""

    weights: Path | None = None  # the folder of a network's, if it has one and they are not the model hub's

    metric: ClassVar[Metric] = FILTER_METRIC
    least_limit: ClassVar[float] = 3.8  # a smaller distance is within what no camera repeats
    turn_rays: ClassVar[int] = CELL  # a turn by so many rays only moves the features to other cells
    most_turns: ClassVar[int] = 6  # at which one part is taught
    suits_streams: ClassVar[bool] = True

    def prepare(self) -> None:
        """Load what it needs, so that the first part does not wait. Raises LastreamError."""

    def describe(self, look: Look, picture: PartPicture, pose: Circle, material: Material, phase: float) -> Look:
        """`look` is of the rings that `picture` gave for the other arguments."""
        return look


FILTERS = Describer()
