"""Says so when all parts look squashed along the picture's rows or columns, which nothing in the job accounts for."""

import numpy as np

from lastream.imaging.sampling import quick_median, quick_quantile
from lastream.values.notices import Notice, NoticeBoard

SIGHTINGS = 5
REST = 50  # counts, after sightings that were not all alike
LEAST_OVALITY = 0.02  # half the difference of the axes over their mean
MOST_SPREAD = 0.25  # about that, as a share of it


class SquashWatch:
    """Recorders that stretch their pixels do not always say so in the file. It tells once in a stream."""

    def __init__(self, board: NoticeBoard) -> None:
        self._board, self._rest = board, 0.0
        self._sightings: list[np.ndarray] = []

    def is_due(self) -> bool:
        """Call it as a part is counted."""
        self._rest -= 1
        return self._rest < 0

    def check(self, ovalities: np.ndarray) -> None:
        """With `Circle.oval` over the radius for each outline in view."""
        self._sightings += [ovalities] * bool(ovalities.size)
        if len(self._sightings) < SIGHTINGS:
            return
        seen, self._sightings, self._rest = np.concatenate(self._sightings), [], REST
        along_rows = quick_median(seen.real)
        is_alike = quick_quantile(np.abs(seen - along_rows), 0.75) < MOST_SPREAD * abs(along_rows)
        if abs(along_rows) > LEAST_OVALITY and is_alike:
            self._rest, percent = np.inf, 200 * abs(along_rows) / (1 - abs(along_rows))
            message = (
                f"All parts look {percent:.0f} % {'wider than high' if along_rows > 0 else 'higher than wide'}. If "
                "they are round, the pixels are not square or the camera is tilted. The count holds, but for true "
                "sizes run `lastream calibrate board`."
            )
            self._board.notices.append(Notice("parts look oval", message))
