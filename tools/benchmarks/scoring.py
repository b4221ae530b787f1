"""Scores the circles that a detector found against the true ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

Circles = Sequence[Sequence[float]]
_MATCH_PX = 3.0  # the most that the distance between the centres plus the difference of the radii may be


@dataclass
class Score:
    """Totals over many frames. A circle that the frame's border cuts is not a hit, a miss or a false alarm."""

    false_alarms: int = 0
    misses: int = 0
    radius_errors: list[float] = field(default_factory=list)

    def add(self, found: Circles, truth: Circles, shape: tuple[int, ...]) -> None:
        ours, true = (np.array([circle[:3] for circle in circles]).reshape(-1, 3) for circles in (found, truth))
        distances = cdist(ours[:, :2], true[:, :2]) + cdist(ours[:, 2:], true[:, 2:])
        rows, columns = linear_sum_assignment(np.minimum(distances, 2 * _MATCH_PX))
        is_match = distances[rows, columns] <= _MATCH_PX
        rows, columns = rows[is_match], columns[is_match]
        self.false_alarms += int(np.delete(_is_inside_frame(ours, shape), rows).sum())
        self.misses += int(np.delete(_is_inside_frame(true, shape), columns).sum())
        self.radius_errors += list((ours[rows, 2] - true[columns, 2])[_is_inside_frame(true[columns], shape)])

    @property
    def f1(self) -> float:
        hits = len(self.radius_errors)
        return 2 * hits / max(2 * hits + self.false_alarms + self.misses, 1)

    @property
    def radius_rms(self) -> float:
        return float(np.sqrt(np.mean(np.square(self.radius_errors)))) if self.radius_errors else np.nan


def _is_inside_frame(circles: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    x, y, radius = circles.T
    return np.min([x, y, shape[1] - 1 - x, shape[0] - 1 - y], axis=0) > radius + 2
