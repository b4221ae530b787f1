import numpy as np
import pytest

from lastream.station.latency import LatencyHistogram


@pytest.mark.parametrize("percent", [50, 99, 100])
def test_a_percentile_is_at_most_half_a_percent_high_and_never_low(percent):
    samples = np.random.default_rng(0).lognormal(0.5, 1.0, 5000)
    histogram = LatencyHistogram()
    for sample in samples:
        histogram.add(sample)
    exact = np.percentile(samples, percent, method="inverted_cdf")
    assert exact <= histogram.percentile(percent) <= 1.005 * exact


def test_samples_beyond_the_bins_are_kept():
    histogram = LatencyHistogram()
    assert histogram.percentile(99) == 0
    for sample in (0.0, -1.0, 1e12):
        histogram.add(sample)
    assert (histogram.count, histogram.max_ms) == (3, 1e12)
