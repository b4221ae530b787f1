"""Frame indices and times from a live source's own timestamps, which may be wrong."""

from collections import deque
from statistics import median

WINDOW = 15  # intervals from which the frame period is taken
LEAST_INTERVALS = 4
JITTER = 0.25  # of a period
STEADY_SHARE = 0.8
LONGEST_GAP_S = 30.0  # a longer step is a clock that was set, not frames that were lost


class FrameClock:
    """Counts frames, and the ones that a gap in otherwise steady timestamps shows to be lost.

    OpenCV does not pass on the driver's frame numbers. Zero, repeated, backward or uneven stamps count no loss.
    """

    def __init__(self) -> None:
        self.index = -1
        self.time_s = 0.0
        self._stamp_s: float | None = None
        self._intervals: deque[float] = deque(maxlen=WINDOW)

    @property
    def period_s(self) -> float | None:
        """The time between frames, once it is steady."""
        if len(self._intervals) < LEAST_INTERVALS:
            return None
        period = median(self._intervals)
        steady = sum(abs(interval - period) < JITTER * period for interval in self._intervals)
        return period if steady >= STEADY_SHARE * len(self._intervals) else None

    def tick(self, stamp_s: float) -> None:
        """Move on to the frame with this timestamp."""
        self.index += 1
        if self._stamp_s is not None:
            interval = stamp_s - self._stamp_s
            if 0 < interval <= LONGEST_GAP_S:
                self.index += self._lost_in(interval)
                self.time_s += interval
            self._intervals.append(interval)
        self._stamp_s = stamp_s

    def _lost_in(self, interval_s: float) -> int:
        period = self.period_s
        return int(interval_s / period + JITTER) - 1 if period and interval_s > period else 0
