"""A tool that looks at each part once, on its way to the line."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from lastream.inspection.verdict import Observation
from lastream.tracking import PartInView


class Specimen(NamedTuple):
    """The part in the first frame that shows it whole and free, or else as it is at the line."""

    image: np.ndarray  # the whole frame
    part: PartInView
    neighbours: Sequence[PartInView]  # whose enclosing circles meet its own, or nearly
    whole: bool  # the image's border does not cut it; if it does, the part is `hidden` whatever is found
    mm_per_px: float | None  # at the part


class Examiner(Protocol):
    """It is made before the first frame, and raises ConfigError then for what it cannot use."""

    @property
    def columns(self) -> tuple[str, ...]:
        """What it adds to parts.csv."""

    def examine(self, specimen: Specimen) -> Observation: ...
