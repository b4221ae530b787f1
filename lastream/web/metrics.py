"""The metrics for Prometheus."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from lastream.outputs.health import Fault, Health
from lastream.values.verdict import Reason
from lastream.web.state import LATENCY_BOUNDS_MS, PageState


class Metrics(Collector):
    """The run's totals and the station's health for Prometheus, worked out at each scrape."""

    def __init__(self, state: PageState, health: Health) -> None:
        self._state = state
        self._health = health

    def collect(self) -> Iterator[Metric]:
        yield from self._station()
        yield from self._frames()
        yield from self._parts()

    def _station(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("lastream_ready", "1 if a part that crosses now can be accepted.", self._health.ready)
        family = GaugeMetricFamily("lastream_fault", "1 while the station has this fault.", labels=["fault"])
        present = self._health.faults()
        for fault in Fault:
            family.add_metric([fault], fault in present)
        yield family
        yield InfoMetricFamily("lastream_job", "The job and the lot in force.", self._state.in_force._asdict())

    def _frames(self) -> Iterator[Metric]:
        state = self._state
        dropped = state.latest_report.dropped if state.latest_report else 0
        cumulative_counts = list(accumulate(state.latency_counts))
        bounds_s = [*(str(bound_ms / 1e3) for bound_ms in LATENCY_BOUNDS_MS), "+Inf"]
        yield CounterMetricFamily("lastream_frames", "Frames processed.", cumulative_counts[-1])
        yield CounterMetricFamily("lastream_dropped_frames", "Frames that were never processed.", dropped)
        buckets = list(zip(bounds_s, cumulative_counts, strict=True))
        sum_s = state.latency_sum_ms / 1e3
        yield HistogramMetricFamily("lastream_latency_seconds", "From capture to result.", buckets, sum_s)

    def _parts(self) -> Iterator[Metric]:
        state = self._state
        tally = state.tally
        yield CounterMetricFamily("lastream_parts", "Parts that crossed the line.", tally.counted)
        yield CounterMetricFamily("lastream_uncrossed_parts", "Parts seen that never crossed it.", tally.uncrossed)
        if state.recipe_number:
            yield GaugeMetricFamily(
                "lastream_recipe", "The number of the recipe in force, from 1.", state.recipe_number
            )
            yield _counters("lastream_verdicts", "verdict", tally.verdicts)
            # Every reason starts at 0, since increase() would miss the first part of a series that began at 1.
            reasons = {**dict.fromkeys(sorted(Reason.declared), 0), **tally.reasons}
            yield _counters("lastream_reasons", "reason", reasons)
        if state.triggers:
            yield _counters("lastream_triggers", "verdict", state.triggers.verdicts, counted="Triggers")
        if tally.classes:
            yield _counters("lastream_classes", "class", tally.classes)
        if tally.lanes:
            yield _counters("lastream_lanes", "lane", tally.lanes)
        if tally.grades:
            yield _counters("lastream_grades", "grade", tally.grades)
        if tally.batches or state.job.config.counting.batch:
            yield CounterMetricFamily("lastream_batches", "Batches that were filled.", tally.batches)


def _counters(name: str, label: str, counts: Mapping[str, int], counted: str = "Parts that crossed the line") -> Metric:
    family = CounterMetricFamily(name, f"{counted}, by {label}.", labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family
