"""Which of the taught pictures show the same part, and whether the parts have one look or two."""

from collections.abc import Sequence

import numpy as np

from lastream.inspection.appearance.features import Look

SAME_PART = 0.75  # the correlation of two patterns as they lie. Two parts seldom lie at one angle, and differ in grain.
_DIRECTIONS = 3  # the principal ones, along which two looks are sought
_GAP_SPREADS, _LEAST_GAP = 3.0, 1.0  # between two looks: in their own spreads, and in those of a cell
_LEAST_OF_A_LOOK = 3  # different parts; fewer are strays, or rare good ones


def group_pictures(looks: Sequence[Look], parts: np.ndarray) -> np.ndarray:
    """A number for each. One joins the group of the earlier picture that it is most like, if it is like enough.

    Pictures with the same number in `parts` are known to show one part.
    """
    patterns = np.array([look.fine_pattern for look in looks])
    likeness = np.where(parts[:, None] == parts, 2, patterns @ patterns.T)
    groups = np.arange(len(looks))
    for n in range(1, len(looks)):
        nearest = likeness[n, :n].argmax()
        groups[n] = groups[nearest] if likeness[n, nearest] > SAME_PART else n
    return groups


def find_looks(cells: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """1 for the parts of the rarer look if there are two, as when some lie upside down, and otherwise 0.

    `cells` are the parts' whitened features. The mean of each ring stands for a part, as a turn does not change it.
    """
    rings = cells.mean(axis=2).reshape(len(cells), -1)
    rings -= rings.mean(axis=0)
    vectors, lengths, _ = np.linalg.svd(rings, full_matrices=False)
    for along in (vectors * lengths).T[:_DIRECTIONS]:
        order = np.argsort(along)
        for count in range(_LEAST_OF_A_LOOK, len(along) - _LEAST_OF_A_LOOK + 1):
            low, high = along[order[:count]], along[order[count:]]
            spread = np.sqrt((low.var() * len(low) + high.var() * len(high)) / len(along))
            if high[0] - low[-1] > max(_GAP_SPREADS * spread, _LEAST_GAP):
                is_rare = (along > low[-1]) == (len(high) < len(low))
                if len(np.unique(groups[is_rare])) >= _LEAST_OF_A_LOOK:
                    return is_rare.astype(int)
    return np.zeros(len(cells), int)
