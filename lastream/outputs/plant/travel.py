"""How far the belt has gone against time, whether the camera or an encoder measures it."""

from bisect import bisect_left
from collections import deque

KEPT_S = 20.0  # a part that never crossed is recorded only some time after it was last seen
SPEED_OVER_NS = 30_000_000  # the least time over which the speed is measured; one poll's counts are too coarse
# The travel is extrapolated beyond the last reading for this many of the usual gaps between readings, plus this time.
AHEAD_READINGS, AHEAD_NS = 2.5, 30_000_000
STEADIED_FRAMES = 8  # among which the least delay is sought
KEPT_FRAMES = 256  # whose times can be looked up
MOST_HOLD_UP_NS = 100_000_000  # of a picture on its way here


class Travel:
    """The readings of the belt's travel since it was last lost. Times are by `perf_counter_ns`."""

    def __init__(self) -> None:
        self.losses = 0  # a distance from before a loss cannot be compared with one after it
        self._readings: deque[tuple[int, float]] = deque()
        self._speed = 0.0  # the distance in a nanosecond
        self._known_until_ns = 0

    @property
    def read_ns(self) -> int:
        """When the last reading was taken, or 0."""
        return self._readings[-1][0] if self._readings else 0

    def add(self, at_ns: int, distance: float) -> None:
        readings = self._readings
        if at_ns <= self.read_ns:
            return
        self._known_until_ns = at_ns
        if readings:
            before = next((each for each in reversed(readings) if at_ns - each[0] >= SPEED_OVER_NS), readings[0])
            self._speed = (distance - before[1]) / (at_ns - before[0])
            usual_gap_ns = (at_ns - readings[0][0]) / len(readings)
            self._known_until_ns += round(AHEAD_READINGS * usual_gap_ns) + AHEAD_NS
        readings.append((at_ns, distance))
        while at_ns - readings[0][0] > KEPT_S * 1e9:
            readings.popleft()

    def lose(self) -> None:
        if self._readings:
            self.losses += 1
        self._readings.clear()
        self._speed = 0.0

    def at(self, at_ns: int) -> float | None:
        """The distance at that moment, or None if it is not known."""
        readings = self._readings
        if not readings or not readings[0][0] <= at_ns <= self._known_until_ns:
            return None
        last_ns, last = readings[-1]
        if at_ns >= last_ns:
            return last + self._speed * (at_ns - last_ns)
        after = max(bisect_left(readings, (at_ns,)), 1)
        (start_ns, start), (end_ns, end) = readings[after - 1], readings[after]
        return start + (end - start) * (at_ns - start_ns) / (end_ns - start_ns)

    def time_of(self, distance: float) -> int | None:
        """When the belt came to this distance or, at its present speed, will. None if that cannot be said."""
        if not self._readings:
            return None
        end_ns, end = self._readings[-1]
        if distance > end:
            return end_ns + round((distance - end) / self._speed) if self._speed > 0 else None
        for start_ns, start in reversed(self._readings):
            if start < distance:
                return start_ns + round((end_ns - start_ns) * (distance - start) / (end - start))
            end_ns, end = start_ns, start
        return end_ns


class Clock(Travel):
    """Time as one more kind of travel, in milliseconds, which is always known."""

    def at(self, at_ns: int) -> float:
        return at_ns / 1e6

    def time_of(self, distance: float) -> int:
        return round(distance * 1e6)


class ExposureTimes:
    """When each picture was taken, on this computer's clock.

    A picture may be held up on its way here, but never comes early. So the camera's own times are set against the
    least delay of the last few pictures. Only a few are used, as the camera's clock may run at a wrong rate.
    """

    def __init__(self) -> None:
        self._delays_ns: deque[int] = deque(maxlen=STEADIED_FRAMES)
        self._times: deque[tuple[int, int]] = deque(maxlen=KEPT_FRAMES)  # when each arrived, and when it was taken

    def add(self, arrived_ns: int, camera_time_s: float) -> int:
        """Gives when this picture was taken."""
        delay_ns = arrived_ns - round(camera_time_s * 1e9)
        if self._delays_ns and delay_ns - min(self._delays_ns) > MOST_HOLD_UP_NS:  # the camera's clock has jumped
            self._delays_ns.clear()
        self._delays_ns.append(delay_ns)
        taken_ns = arrived_ns - (delay_ns - min(self._delays_ns))
        if self._times and taken_ns <= self._times[-1][1]:  # a camera that gives no times
            taken_ns = arrived_ns
        self._times.append((arrived_ns, taken_ns))
        return taken_ns

    def of(self, arrived_ns: int) -> int:
        return next((taken_ns for each_ns, taken_ns in reversed(self._times) if each_ns == arrived_ns), arrived_ns)
