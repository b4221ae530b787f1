"""Which of the taught pictures show the same part."""

from collections.abc import Sequence

import numpy as np

from lastream.inspection.appearance.features import Look

SAME_PART = 0.75  # the correlation of two patterns as they lie. Two parts seldom lie at one angle, and differ in grain.


def group_pictures(looks: Sequence[Look]) -> np.ndarray:
    """A number for each. One joins the group of the earlier picture that it is most like, if it is like enough."""
    patterns = np.array([look.fine_pattern for look in looks])
    likeness = patterns @ patterns.T
    groups = np.arange(len(looks))
    for n in range(1, len(looks)):
        nearest = likeness[n, :n].argmax()
        groups[n] = groups[nearest] if likeness[n, nearest] > SAME_PART else n
    return groups
