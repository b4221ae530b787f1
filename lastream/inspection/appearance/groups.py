"""Which of the taught pictures show the same part."""

from collections.abc import Sequence

import numpy as np

from lastream.inspection.appearance.features import Look


def group_pictures(looks: Sequence[Look]) -> np.ndarray:
    return np.arange(len(looks))
