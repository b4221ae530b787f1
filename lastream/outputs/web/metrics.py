"""The run's totals and the station's health for Prometheus, worked out at each scrape."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from lastream.inspection.verdict import Reason
from lastream.outputs.web.ledger import LATENCY_BOUNDS_MS, Ledger
from lastream.runtime.health import Fault, Health


class Metrics(Collector):
    def __init__(self, ledger: Ledger, health: Health) -> None:
        self._ledger, self._health = ledger, health

    def collect(self) -> Iterator[Metric]:
        yield from self._station()
        yield from self._frames()
        yield from self._parts()

    def _station(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("lastream_ready", "1 if a part that crosses the line now is seen.", self._health.ready)
        family = GaugeMetricFamily("lastream_fault", "1 while the station has this fault.", labels=["fault"])
        present = self._health.faults()
        for fault in Fault:
            family.add_metric([fault], fault in present)
        yield family

    def _frames(self) -> Iterator[Metric]:
        ledger = self._ledger
        dropped = ledger.latest.dropped if ledger.latest else 0
        within = list(accumulate(ledger.latency_counts))
        bounds = [*(str(bound / 1e3) for bound in LATENCY_BOUNDS_MS), "+Inf"]
        yield CounterMetricFamily("lastream_frames", "Frames processed.", within[-1])
        yield CounterMetricFamily("lastream_dropped_frames", "Frames that were never processed.", dropped)
        buckets, sum_s = list(zip(bounds, within, strict=True)), ledger.latency_sum_ms / 1e3
        yield HistogramMetricFamily("lastream_latency_seconds", "From capture to result.", buckets, sum_s)

    def _parts(self) -> Iterator[Metric]:
        ledger, tally = self._ledger, self._ledger.tally
        yield CounterMetricFamily("lastream_parts", "Parts that crossed the line.", ledger.counted)
        yield CounterMetricFamily("lastream_uncrossed_parts", "Parts seen that never crossed it.", ledger.uncrossed)
        if ledger.recipe:
            yield GaugeMetricFamily("lastream_recipe", "The number of the recipe in force, from 1.", ledger.recipe)
            yield _counters("lastream_verdicts", "verdict", tally.verdicts)
            # A series that began at 1 would hide its first part from increase().
            yield _counters("lastream_reasons", "reason", {name: tally.reasons.get(name, 0) for name in Reason})
        if tally.classes:
            yield _counters("lastream_classes", "class", tally.classes)


def _counters(name: str, label: str, counts: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(name, f"Parts that crossed the line, by {label}.", labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family
