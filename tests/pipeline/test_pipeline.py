"""From rendered frames to part records, through the real detector."""

from dataclasses import replace

import numpy as np
import pytest

from lastream.pipeline import Pipeline
from lastream.pipeline.timing import STAGES
from lastream.values.errors import ConfigError, InputError
from lastream.values.frame import Frame
from tests.tracking.belts import BELTS, assert_one_record_each, kept_frames, make_belt


def play(belt, indices=None, clock=lambda index: index / 60, **counting):
    pipeline = Pipeline({"counting": counting})
    indices = range(belt.settings.frames) if indices is None else indices
    results = [pipeline.step(Frame(belt.render(index), index, clock(index))) for index in indices]
    return [record for result in results for record in result.parts] + pipeline.finish(), results


@pytest.mark.parametrize("kind", BELTS)
def test_each_part_has_one_record(kind):
    belt = make_belt(**BELTS[kind])
    records, results = play(belt)
    assert_one_record_each(belt, records)
    assert (results[-1].totals.counted, results[-1].totals.uncrossed) == (len(belt.parts), 0)


@pytest.mark.parametrize("kind", ["downward", "diagonal", "reverses", "touching", "evenly spaced"])
def test_lost_frames_do_not_change_the_count(kind):
    belt = make_belt(**BELTS[kind], seed=1)
    indices = list(kept_frames(belt, np.random.default_rng(1), loss=0.15))
    assert len(indices) < 0.8 * belt.settings.frames
    assert_one_record_each(belt, play(belt, indices)[0])


def test_a_colour_belt_is_counted():
    belt = make_belt(colour=True, frames=120)
    assert_one_record_each(belt, play(belt)[0])


@pytest.mark.parametrize("clock", [lambda _: 0.0, lambda index: -index, lambda index: index * 37 % 11])
def test_timestamps_change_nothing_but_the_recorded_time(clock):
    belt = make_belt(frames=100)
    expected = [replace(record, time_s=clock(record.frame)) for record in play(belt)[0]]
    assert play(belt, clock=clock)[0] == expected != []


def test_a_region_leaves_out_other_lanes_and_places_stay_those_of_the_whole_image():
    belt = make_belt(layout="even", lanes=3, pitch_px=100, frames=120)
    records, results = play(belt, region={"x_px": 150, "y_px": 100, "width_px": 220, "height_px": 100})
    assert len(records) == len(belt.parts) / 3 > 0
    assert all(r.crossed and 259.5 <= r.x_px < 269 and abs(r.y_px - 149.5) < 0.2 for r in records)
    assert np.array(results[-1].line) == pytest.approx(np.array([(259.5, 100), (259.5, 199)]), abs=0.5)


def test_a_result_names_the_part_of_each_circle_and_times_each_stage():
    belt = make_belt(layout="even", pitch_px=1000, start_fill=0.4, end_empty=False)
    _, results = play(belt, range(4))
    assert [result.track_ids for result in results] == [[None, None]] * 2 + [[1, 1]] * 2
    assert [part.id for part in results[-1].in_view] == [1]
    assert tuple(results[-1].stage_ms) == STAGES


def test_a_line_outside_the_image_is_refused_at_the_first_frame():
    with pytest.raises(ConfigError, match=r"counting\.line\.x_px"):
        play(make_belt(), [0], line={"x_px": 400})


def test_a_change_of_size_is_an_error_that_loses_no_part():
    belt = make_belt(layout="even", pitch_px=1000, start_fill=0.3, end_empty=False)
    pipeline = Pipeline()
    for index in range(4):
        pipeline.step(Frame(belt.render(index), index, 0.0))
    with pytest.raises(InputError, match=r"frame 4 is 100x80.* 400x300"):
        pipeline.step(Frame(np.zeros((80, 100), np.uint8), 4, 0.0))
    assert len(pipeline.finish()) == 1
