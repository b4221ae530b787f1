"""The counter on the simulator's true circles, spoiled as a detector would spoil them."""

import numpy as np
import pytest

from lastream.tracking.counter import PartCounter
from lastream.tracking.zone import CountingSettings
from lastream.values.geometry import Circle
from tests.tracking.belts import BELTS, assert_one_record_each, kept_frames, make_belt

FAULTS = {"lost frames": {"loss": 0.1}, "misses and specks": {"misses": 0.1, "specks": 0.3}}


def spoiled(belt, index, rng, misses, specks):
    """A frame's true circles in random order, with noise, a share `misses` left out, and a speck by that chance."""
    width, height = belt.settings.width_px, belt.settings.height_px
    circles = [
        Circle(x + rng.normal(0, 0.1), y + rng.normal(0, 0.1), radius + rng.normal(0, 0.04))
        for x, y, radius, *_ in belt.truth(index)
        if 0 <= x < width and 0 <= y < height and rng.random() >= misses
    ]
    if rng.random() < specks:
        circles.append(Circle(rng.uniform(0, width), rng.uniform(0, height), rng.uniform(8, 30)))
    return [circles[i] for i in rng.permutation(len(circles))]


def count(belt, loss=0.0, misses=0.0, specks=0.0):
    rng = np.random.default_rng(belt.settings.seed)
    counter = PartCounter(CountingSettings(), belt.settings.width_px, belt.settings.height_px)
    records = []
    for index in kept_frames(belt, rng, loss):
        records += counter.step(spoiled(belt, index, rng, misses, specks), index).parts
    return records + counter.finish()


@pytest.mark.parametrize("seed", [0, 12])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", BELTS)
def test_each_part_has_one_record(kind, fault, seed):
    belt = make_belt(seed=seed, **BELTS[kind])
    assert_one_record_each(belt, count(belt, **FAULTS[fault]))


@pytest.mark.parametrize("speed", [45, 60])
def test_a_belt_that_starts_empty_may_move_like_parts_by_over_half_their_pitch(speed):
    belt = make_belt(**{**BELTS["evenly spaced, fast"], "pitch_px": 80, "speed_px_per_frame": speed})
    assert_one_record_each(belt, count(belt))
