"""The interface by which a model and its training get a part's features. The default is plain filters."""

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

    weights: Path | None = None  # the folder with its network's weights; None if it has no network, or uses the hub's

    metric: ClassVar[Metric] = FILTER_METRIC
    min_limit: ClassVar[float] = 3.8  # of a model's distance; camera noise alone can reach this
    turn_rays: ClassVar[int] = CELL  # rotating a part by this many rays only moves its features to other cells
    most_turns: ClassVar[int] = 6  # the most rotations at which one part is taught
    suits_streams: ClassVar[bool] = True  # it is fast enough for a moving belt

    def prepare(self) -> None:
        """Load what it needs, so that the first part does not wait. Raises LastreamError."""

    def describe(self, look: Look, picture: PartPicture, pose: Circle, material: Material, phase: float) -> Look:
        """Return `look` with any channels added. It was computed from `picture.unwrap(pose, material, phase)`."""
        return look


FILTERS = Describer()
