import numpy as np
import pytest

from lastream.simulation.belt import Belt, BeltSettings
from lastream.sources import open_source, simulated
from lastream.values.errors import SourceError

SMALL = BeltSettings(width_px=160, height_px=120, fps=50)


class Clock:
    now = 100.0

    def perf_counter(self):
        return self.now

    monotonic = perf_counter

    def perf_counter_ns(self):
        return round(self.now * 1e9)

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(simulated, "time", Clock())
    return simulated.time


def test_options_override_the_belt(clock):
    source = open_source("sim:frames=3, colour=true,paced=false", belt=SMALL)
    belt = Belt(SMALL.model_copy(update={"frames": 3, "colour": True}))
    assert np.array_equal([frame.image for frame in iter(source.read, None)], [belt.render(i) for i in range(3)])
    assert not source.live and source.frame_count == 3 and clock.now == 100


def test_it_is_live_and_paced_by_default(clock):
    source = open_source("sim:", belt=SMALL)
    assert [source.read().captured_ns / 1e9 for _ in range(5)] == pytest.approx(100 + np.arange(5) / 50)
    assert source.live and source.frame_count is None


def test_the_belt_does_not_wait_for_a_slow_reader(clock):
    source = open_source("sim:frames=80", belt=SMALL)
    source.read()
    clock.sleep(1.001)
    assert source.read().index == 50
    clock.sleep(5)
    assert source.read().index == 79 and source.read() is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("frams=3", "frams is not .* frames"),
        ("frames", "KEY=VALUE"),
        ("frames=0", "frames=0 .* greater than"),
        ("fps=.nan", "fps=nan"),
        ("paced=maybe", "true or false"),
        ("frames=[", "Cannot read the options"),
        ("width_px=40", "max_diameter_px"),
    ],
)
def test_wrong_options_name_the_cause(options, cause):
    with pytest.raises(SourceError, match=cause):
        open_source(f"sim:{options}")
