"""Says so when all parts look squashed along the picture's rows or columns, which nothing in the job accounts for."""

from collections import deque

import numpy as np

from lastream.notices import Notice, NoticeBoard

SIGHTINGS = 5
LEAST_OVALITY = 0.02  # half the difference of the axes over their mean
MOST_SPREAD = 0.25  # about that, as a share of it


class SquashWatch:
    """Recorders that stretch their pixels do not always say so in the file. It tells once in a stream."""

    def __init__(self, board: NoticeBoard) -> None:
        self._board, self._has_told = board, False
        self._sightings: deque[np.ndarray] = deque(maxlen=SIGHTINGS)

    def check(self, ovalities: np.ndarray) -> None:
        """Call it as a part is counted, with `Circle.oval` over the radius for each outline in view."""
        if self._has_told or not ovalities.size:
            return
        self._sightings.append(ovalities)
        seen = np.concatenate(self._sightings)
        along_rows = float(np.median(seen.real))
        is_alike = np.quantile(np.abs(seen - along_rows), 0.75) < MOST_SPREAD * abs(along_rows)
        if len(self._sightings) == SIGHTINGS and abs(along_rows) > LEAST_OVALITY and is_alike:
            self._has_told, percent = True, 200 * abs(along_rows) / (1 - abs(along_rows))
            message = (
                f"All parts look {percent:.0f} % {'wider than high' if along_rows > 0 else 'higher than wide'}. If "
                "they are round, the pixels are not square or the camera is tilted. The count holds, but for true "
                "sizes run `lastream calibrate board`."
            )
            self._board.notices.append(Notice("parts look oval", message))
