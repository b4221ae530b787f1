"""The time that each stage of a frame takes, for frames.csv. No decision reads it."""

from time import perf_counter

STAGES = ("edges", "search", "objects", "track", "gauge")
# Done after the result is out: gauging parts before the line, and learning the scene.
DEFERRED_STAGES = ("gauge_ahead", "learn")


class StageTimer:
    def __init__(self, stages: tuple[str, ...] = STAGES) -> None:
        self.stage_ms = dict.fromkeys(stages, 0.0)
        self._started_s = self._last_s = perf_counter()

    @property
    def total_ms(self) -> float:
        return 1e3 * (self._last_s - self._started_s)

    def lap(self, stage: str) -> None:
        """Add the time since the last lap to this stage."""
        now_s = perf_counter()
        self.stage_ms[stage] += 1e3 * (now_s - self._last_s)
        self._last_s = now_s

    def move(self, ms: float, stage: str, to: str) -> None:
        """Move some milliseconds from one stage to another that ran within it and timed itself."""
        self.stage_ms[stage] -= ms
        self.stage_ms[to] += ms
