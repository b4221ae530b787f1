"""Warns when all parts look squashed along the picture's rows or columns, and the job has no calibration for that."""

import numpy as np

from lastream.imaging.sampling import quick_median, quick_quantile
from lastream.values.notices import Notice, NoticeBoard

FRAMES_POOLED = 5  # for one decision
PAUSE_COUNTS = 50  # before the next attempt, if the outlines in those frames were not squashed alike
MIN_OVALITY = 0.02  # the difference of the axes over their sum
MAX_SPREAD = 0.25  # of the outlines' ovalities, as a share of their median


class SquashWatch:
    """Warns at most once in a stream. Recorders that stretch their pixels do not always say so in the file."""

    def __init__(self, board: NoticeBoard) -> None:
        self._board = board
        self._counts_to_skip = 0.0
        self._ovalities: list[np.ndarray] = []  # of each pooled frame

    def is_due(self) -> bool:
        """Return whether to `check` this frame. Call it whenever a part is counted."""
        self._counts_to_skip -= 1
        return self._counts_to_skip < 0

    def check(self, ovalities: np.ndarray) -> None:
        """Take in one frame. `ovalities` has `Circle.oval` over the radius, for each outline in view."""
        if ovalities.size:
            self._ovalities.append(ovalities)
        if len(self._ovalities) < FRAMES_POOLED:
            return
        pooled = np.concatenate(self._ovalities)
        self._ovalities = []
        self._counts_to_skip = PAUSE_COUNTS
        along_rows = quick_median(pooled.real)
        is_alike = quick_quantile(np.abs(pooled - along_rows), 0.75) < MAX_SPREAD * abs(along_rows)
        if abs(along_rows) > MIN_OVALITY and is_alike:
            self._counts_to_skip = np.inf
            percent = 200 * abs(along_rows) / (1 - abs(along_rows))
            message = (
                f"All parts look {percent:.0f} % {'wider than high' if along_rows > 0 else 'higher than wide'}. If "
                "they are round, the pixels are not square or the camera is tilted. The count holds, but for true "
                "sizes run `lastream calibrate board`."
            )
            self._board.notices.append(Notice("parts look oval", message))
