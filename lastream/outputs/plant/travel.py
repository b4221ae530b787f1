"""The belt's travel as a function of time, whether the camera or an encoder measures it."""

from bisect import bisect_left
from collections import deque
from typing import NamedTuple

HISTORY_S = 20.0  # how long readings are kept: a part that never crossed is recorded some time after it was last seen
MIN_SPEED_INTERVAL_NS = 30_000_000  # the speed is measured over at least this time, as one poll's counts are too coarse
# The travel is extrapolated beyond the last reading for this many of the usual gaps between readings, plus this time.
EXTRAPOLATED_GAPS = 2.5
EXTRAPOLATED_NS = 30_000_000

DELAY_WINDOW_FRAMES = 8  # the shortest delivery delay is sought among this many of the latest frames
HISTORY_FRAMES = 256  # how many frames' exposure times can be looked up
MAX_EXTRA_DELAY_NS = 100_000_000  # a frame that seems to be held up for longer shows a jump of the camera's clock


class _Reading(NamedTuple):
    at_ns: int
    distance: float


class Travel:
    """The readings of the belt's travel since it was last lost. Times are from `perf_counter_ns`."""

    def __init__(self) -> None:
        self.loss_count = 0  # a distance from before a loss cannot be compared with one after it
        self._readings: deque[_Reading] = deque()
        self._speed_per_ns = 0.0
        self._known_until_ns = 0

    @property
    def last_reading_ns(self) -> int:
        """When the last reading was taken, or 0."""
        return self._readings[-1].at_ns if self._readings else 0

    def add(self, at_ns: int, distance: float) -> None:
        """Add a reading. One that is not newer than the last is ignored."""
        readings = self._readings
        if at_ns <= self.last_reading_ns:
            return
        self._known_until_ns = at_ns
        if readings:
            old_enough = (reading for reading in reversed(readings) if at_ns - reading.at_ns >= MIN_SPEED_INTERVAL_NS)
            earlier = next(old_enough, readings[0])
            self._speed_per_ns = (distance - earlier.distance) / (at_ns - earlier.at_ns)
            usual_gap_ns = (at_ns - readings[0].at_ns) / len(readings)
            self._known_until_ns += round(EXTRAPOLATED_GAPS * usual_gap_ns) + EXTRAPOLATED_NS
        readings.append(_Reading(at_ns, distance))
        while at_ns - readings[0].at_ns > HISTORY_S * 1e9:
            readings.popleft()

    def lose(self) -> None:
        """Forget the readings, because the belt has since moved by an unknown distance."""
        if self._readings:
            self.loss_count += 1
        self._readings.clear()
        self._speed_per_ns = 0.0

    def at(self, at_ns: int) -> float | None:
        """The distance at that moment, or None if it is not known."""
        readings = self._readings
        if not readings or not readings[0].at_ns <= at_ns <= self._known_until_ns:
            return None
        last_ns, last = readings[-1]
        if at_ns >= last_ns:
            return last + self._speed_per_ns * (at_ns - last_ns)
        after = max(bisect_left(readings, (at_ns,)), 1)
        start_ns, start = readings[after - 1]
        end_ns, end = readings[after]
        return start + (end - start) * (at_ns - start_ns) / (end_ns - start_ns)

    def time_of(self, distance: float) -> int | None:
        """When the belt reached this distance, or will reach it at its present speed. None if that is not known."""
        if not self._readings:
            return None
        end_ns, end = self._readings[-1]
        if distance > end:
            return end_ns + round((distance - end) / self._speed_per_ns) if self._speed_per_ns > 0 else None
        for start_ns, start in reversed(self._readings):
            if start < distance:
                return start_ns + round((end_ns - start_ns) * (distance - start) / (end - start))
            end_ns, end = start_ns, start
        return end_ns


class ElapsedTime(Travel):
    """Time in milliseconds as a kind of travel, so that a delay in time is handled like one in distance."""

    def at(self, at_ns: int) -> float:
        return at_ns / 1e6

    def time_of(self, distance: float) -> int:
        return round(distance * 1e6)


class ExposureTimes:
    """Estimates when each picture was taken, on this computer's clock.

    A picture may be held up on its way from the camera, but never arrives early. So the camera's timestamps are mapped
    to this clock by the shortest delay of the last few pictures. Only a few are used, as the camera's clock may drift.
    """

    def __init__(self) -> None:
        self._delays_ns: deque[int] = deque(maxlen=DELAY_WINDOW_FRAMES)
        self._times: deque[tuple[int, int]] = deque(maxlen=HISTORY_FRAMES)  # when each arrived, and when it was taken

    def add(self, arrived_ns: int, camera_time_s: float) -> int:
        """Add a picture, and return when it was taken."""
        delay_ns = arrived_ns - round(camera_time_s * 1e9)
        if self._delays_ns and delay_ns - min(self._delays_ns) > MAX_EXTRA_DELAY_NS:  # the camera's clock has jumped
            self._delays_ns.clear()
        self._delays_ns.append(delay_ns)
        taken_ns = arrived_ns - (delay_ns - min(self._delays_ns))
        if self._times and taken_ns <= self._times[-1][1]:  # the camera gives no timestamps
            taken_ns = arrived_ns
        self._times.append((arrived_ns, taken_ns))
        return taken_ns

    def taken_ns(self, arrived_ns: int) -> int:
        """When the picture that arrived at this time was taken. For an unknown picture, this is its arrival."""
        return next((taken for arrived, taken in reversed(self._times) if arrived == arrived_ns), arrived_ns)
