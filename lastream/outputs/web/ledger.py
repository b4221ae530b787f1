"""What the page and the metrics know of a run, in fixed memory."""

from bisect import bisect_left
from collections import deque
from time import monotonic, perf_counter_ns

from lastream.inspection.recipe import Recipe
from lastream.outputs.web.charts import Charts
from lastream.outputs.web.rejects import Rejects
from lastream.runtime.messages import FrameReport, Message, PartReport, RecipeChange
from lastream.runtime.tally import Tally

LATENCY_BOUNDS_MS = (1, 2, 3, 4, 5, 7.5, 10, 15, 25, 50, 100, 250, 1000)


class Ledger:
    """The processing thread calls `note`, and the output's thread `settle`. Any thread may read the totals."""

    def __init__(self, tally: Tally | None, recipe: Recipe | None) -> None:
        self.latest: FrameReport | None = None
        self.frame_s: float | None = None  # when the latest frame came, by `monotonic`
        self.part_s: float | None = None
        self.latency_counts = [0] * (len(LATENCY_BOUNDS_MS) + 1)
        self.latency_sum_ms = 0.0
        self.counted = self.uncrossed = 0
        self.tally = tally or Tally({})
        self.recipe = 1 if recipe else None
        self.charts, self.rejects = Charts(recipe), Rejects()
        self._unsettled: deque[PartReport | RecipeChange] = deque()

    def note(self, message: Message) -> None:
        """Wakes no thread, and leaves all that can wait to `settle`."""
        if isinstance(message, FrameReport):
            self.frame_s, self.latest = monotonic(), message
            self.latency_counts[bisect_left(LATENCY_BOUNDS_MS, message.latency_ms)] += 1
            self.latency_sum_ms += message.latency_ms
        elif isinstance(message, PartReport | RecipeChange):
            self._unsettled.append(message)

    def settle(self) -> None:
        crossed = []
        for _ in range(len(self._unsettled)):
            message = self._unsettled.popleft()
            if isinstance(message, RecipeChange):
                self.recipe = message.number
                self.charts.change_recipe(message.number, message.recipe)
            elif message.record.crossed:
                age_s = (perf_counter_ns() - message.made_ns) / 1e9
                self.part_s = monotonic() - age_s
                self.charts.add(message.record)
                self.rejects.add(message.record, age_s)
                crossed.append(message.record)
            else:
                self.uncrossed += 1
        self.counted += len(crossed)
        self.tally = self.tally.plus(crossed)
