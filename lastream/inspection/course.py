"""Whether a track has surely been one part all along.

Among like parts, tracking can take one for another after a time in which they were not seen. A picture that freezes
is such a time, and looks like a belt that stands.
"""

MOST_UNSEEN_FRAMES = 3
STANDING_PX, STANDING_FRAMES = 0.1, 3
RESUMED_PX = 1.0


class Course:
    def __init__(self) -> None:
        self._last: tuple[complex, int] | None = None
        self._still_frames = 0
        self._stands_at: complex | None = None

    def is_broken_by(self, place: complex, index: int) -> bool:
        """Give it each sighting, with the source's index of the frame."""
        (last_place, last_index), self._last = self._last or (place, index), (place, index)
        self._still_frames = self._still_frames + 1 if abs(place - last_place) < STANDING_PX else 0
        resumed = self._stands_at is not None and abs(place - self._stands_at) > RESUMED_PX
        if resumed:
            self._stands_at, self._still_frames = None, 0
        elif self._stands_at is None and self._still_frames >= STANDING_FRAMES:
            self._stands_at = place
        return resumed or index - last_index - 1 > MOST_UNSEEN_FRAMES
