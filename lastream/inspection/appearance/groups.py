"""Finds which taught pictures show the same part, and whether the parts have one appearance or two."""

from collections.abc import Sequence

import numpy as np

from lastream.inspection.appearance.features import Look

# Pictures whose unrotated patterns correlate better show one part. Two parts seldom share both angle and grain.
SAME_PART_CORRELATION = 0.75
_PRINCIPAL_AXES = 3  # along which a split into two appearances is sought
_MIN_GAP_SPREADS = 3.0  # between two appearances, in their own standard deviations
_MIN_GAP = 1.0  # the same, in those of a cell
_MIN_PARTS_OF_A_LOOK = 3  # different parts; fewer are outliers, or rare good ones


def group_pictures(looks: Sequence[Look], parts: np.ndarray) -> np.ndarray:
    """Return a group number for each picture. It joins the most similar earlier picture, if that is similar enough.

    Pictures with the same number in `parts` are known to show one part.
    """
    patterns = np.array([look.fine_pattern for look in looks])
    correlation = np.where(parts[:, None] == parts, 2, patterns @ patterns.T)
    groups = np.arange(len(looks))
    for n in range(1, len(looks)):
        nearest = correlation[n, :n].argmax()
        groups[n] = groups[nearest] if correlation[n, nearest] > SAME_PART_CORRELATION else n
    return groups


def find_looks(cells: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return 1 for each part with the rarer of two appearances, as when some lie upside down, and 0 for the rest.

    `cells` are the parts' whitened features. The mean of each ring stands for a part, as rotation does not change it.
    """
    rings = cells.mean(axis=2).reshape(len(cells), -1)
    rings -= rings.mean(axis=0)
    vectors, lengths, _ = np.linalg.svd(rings, full_matrices=False)
    for along in (vectors * lengths).T[:_PRINCIPAL_AXES]:
        order = np.argsort(along)
        for count in range(_MIN_PARTS_OF_A_LOOK, len(along) - _MIN_PARTS_OF_A_LOOK + 1):
            low, high = along[order[:count]], along[order[count:]]
            spread = np.sqrt((low.var() * len(low) + high.var() * len(high)) / len(along))
            if high[0] - low[-1] > max(_MIN_GAP_SPREADS * spread, _MIN_GAP):
                is_rare = (along > low[-1]) == (len(high) < len(low))
                if len(np.unique(groups[is_rare])) >= _MIN_PARTS_OF_A_LOOK:
                    return is_rare.astype(int)
    return np.zeros(len(cells), int)
