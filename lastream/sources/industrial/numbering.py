"""Frame indices and times from a camera's frame IDs and timestamps."""

SHORT_IDS = 1 << 16  # GigE Vision counts from 1 to 65535, and then from 1 again
LONGEST_GAP = SHORT_IDS // 2  # a longer step is a counter that was reset
CLOCK_SLACK_S = 1.0  # a camera's clock that gains more than this on ours between two frames was set


class Numbering:
    """Without IDs only incomplete frames count as lost. Without timestamps, the time of arrival is used."""

    def __init__(self) -> None:
        self.index = -1
        self.time_s = 0.0
        self.incomplete = 0  # since the last whole frame; their own IDs cannot be trusted
        self._id: int | None = None
        self._stamp_s: float | None = None
        self._arrived_s: float | None = None

    def tick(self, frame_id: int | None, stamp_s: float | None, arrived_s: float) -> None:
        """Move on to this whole frame."""
        self.index += max(self._step_to(frame_id), 1 + self.incomplete)
        if self._arrived_s is not None:
            waited_s = arrived_s - self._arrived_s
            stamped_s = stamp_s - self._stamp_s if stamp_s and self._stamp_s else 0.0
            self.time_s += stamped_s if 0 < stamped_s < waited_s + CLOCK_SLACK_S else waited_s
        self._id, self._stamp_s, self._arrived_s, self.incomplete = frame_id, stamp_s, arrived_s, 0

    def _step_to(self, frame_id: int | None) -> int:
        if frame_id is None or self._id is None:
            return 1
        step = frame_id - self._id
        if step < 0 and self._id < SHORT_IDS:
            step += SHORT_IDS - (frame_id > 0)
        return step if 0 < step <= LONGEST_GAP else 1
