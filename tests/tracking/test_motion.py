"""Motions other than a steady belt's, and sources that misbehave, scripted circle by circle."""

import cmath
from collections import Counter, defaultdict

import numpy as np
import pytest

from lastream.detection.detections import group_circles
from lastream.tracking.counter import PartCounter
from lastream.tracking.zone import CountingSettings
from lastream.values.geometry import Circle

WIDTH, HEIGHT = 640, 480
SEEDS = range(3)


def follow(frames, rng, missing=0.0, rough=0.0, **settings):
    """Each frame maps a part's name to its centre and radius. Gives the records, the notices and each part's ids."""
    counter = PartCounter(CountingSettings(**settings), WIDTH, HEIGHT)
    records, notices = [], []
    ids = defaultdict(set)
    for index, parts in enumerate(frames):
        shown = {
            name: noisy_circle(centre, radius, rough, rng)
            for name, (centre, radius) in parts.items()
            if counter.tracker.view.holds(centre, radius - 3) and rng.random() >= missing
        }
        count = counter.step(list(shown.values()), index)
        records += count.parts
        notices += [notice.kind for notice in counter.board.take()[0]]
        for name, part_id in zip(shown, count.track_ids, strict=True):
            ids[name] |= {part_id} - {None}
    return records + counter.finish(), notices, ids


def noisy_circle(centre, radius, rough, rng):
    sigma = max(rough * radius, 0.05)
    x, y, size = rng.normal((centre.real, centre.imag, radius), sigma)
    return Circle(x, y, size, 1.0, sigma, oval=0.25j * radius * (rough > 0 and rng.random() < 0.8))


def assert_exact(outcome, count):
    """There are `count` parts, each with one id and one record that says it crossed, and no warning."""
    records, notices, ids = outcome
    assert Counter(record.crossed for record in records) == {True: count}
    assert sorted(part_id for own in ids.values() for part_id in own) == sorted(record.id for record in records)
    assert all(len(own) == 1 for own in ids.values())
    assert notices == []
    assert not any(record.in_doubt for record in records)


def belt(rng, steps, count=12, radius=20, pitch=70):
    """Equal parts at random on a belt that starts and ends empty. `steps` gives each frame's travel."""
    places = [complex(-30 - pitch * n - rng.uniform(0, 20), rng.uniform(40, 120) + 150 * (n % 3)) for n in range(count)]
    travel = 0.0
    index = 0
    while travel < WIDTH + pitch * count + 200:
        yield {n: (place + travel, radius) for n, place in enumerate(places)}
        travel += steps(index)
        index += 1


STEPS = {
    "uneven": lambda index: 35 * (1 + index % 2),
    "each picture three times": lambda index: 60 * (index % 3 == 0),
    "stop and go": lambda index: 30 * (index % 9 < 4),
    "three diameters a frame": lambda _: 120,
    "speeding up": lambda index: 2 + index,
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", STEPS)
def test_parts_are_counted_however_unevenly_the_belt_moves(kind, seed):
    rng = np.random.default_rng(seed)
    assert_exact(follow(belt(rng, STEPS[kind]), rng), 12)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("rough", [0, 0.05])
def test_parts_may_be_missing_from_a_third_of_the_frames(rough, seed):
    rng = np.random.default_rng(seed)
    assert_exact(follow(belt(rng, lambda _: 8), rng, missing=1 / 3, rough=rough), 12)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("age", [1, 3])
def test_a_band_of_an_older_frame_makes_no_second_part(age, seed):
    rng = np.random.default_rng(seed)
    frames = list(belt(rng, lambda _: 25))
    torn = [dict(frame) for frame in frames]
    for index in range(age, len(frames), 4):
        top = rng.uniform(0, HEIGHT - 150)
        torn[index] |= {n: old for n, old in frames[index - age].items() if top < old[0].imag < top + 150}
    assert_exact(follow(torn, rng), 12)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("jolt_px", [5, 15])
def test_a_camera_may_be_jolted_in_every_frame(jolt_px, seed):
    rng = np.random.default_rng(seed)
    frames = list(belt(rng, lambda _: 8, count=20, pitch=35))
    jolts = rng.normal(0, jolt_px, (len(frames), 2)) @ [1, 1j]
    jolted = [
        {n: (place + jolt, radius) for n, (place, radius) in frame.items()}
        for frame, jolt in zip(frames, jolts, strict=True)
    ]
    records, notices, _ = follow(jolted, rng)
    assert ([record.crossed for record in records], notices) == ([True] * 20, [])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_false_pair_in_the_first_frames_sets_no_speed(seed):
    """One slow part is seen only in the first frame, and a like one far beyond the line from the second."""
    rng = np.random.default_rng(seed)
    first, lane = rng.uniform(100, 200), rng.uniform(100, 380)
    frames = [{0: (complex(first + 3 * i, lane), 20), 1: (complex(first + 280 + 3 * i, lane), 20)} for i in range(220)]
    del frames[0][1]
    for frame in frames[1 : rng.integers(2, 9)]:
        del frame[0]
    records, _, _ = follow(frames, rng, line={"x_px": 320})
    assert sorted(record.crossed for record in records) == [False, True]
    assert all(320 <= record.x_px < 324 for record in records if record.crossed)


@pytest.mark.parametrize("seed", SEEDS)
def test_falling_parts_are_counted(seed):
    rng = np.random.default_rng(seed)
    drops = list(zip(np.cumsum(rng.uniform(2, 8, 20)), rng.uniform(200, 400, 20), strict=True))
    frames = [
        {n: (complex(x, -20 + 6 * (i - t) + 2 * (i - t) ** 2), 14) for n, (t, x) in enumerate(drops) if i > t}
        for i in range(190)
    ]
    assert_exact(follow(frames, rng), 20)


@pytest.mark.parametrize("seed", SEEDS)
def test_parts_that_come_towards_the_camera_are_counted(seed):
    rng = np.random.default_rng(seed)
    places = [(rng.uniform(-0.5, 0.5), 4.5 + 0.25 * n) for n in range(20)]

    def seen(across, distance):
        return complex(320 + 500 * across / distance, -200 + 800 / distance), 45 / distance

    frames = [{n: seen(x, z - 0.04 * i) for n, (x, z) in enumerate(places) if z - 0.04 * i > 1} for i in range(220)]
    assert_exact(follow(frames, rng, missing=0.1, rough=0.03), 20)


@pytest.mark.parametrize("nests", [4, 6])
def test_an_indexing_dial_gives_each_part_one_record(nests):
    turns = [n + phase for n in range(18) for phase in [0] * 4 + list((1 - np.cos(np.arange(1, 12) / 12 * np.pi)) / 2)]
    frames = [
        {
            k: (320 + 240j + cmath.rect(170, 3.44 + (turn - k) * np.pi / 4), 40)
            for k in range(10)
            if 0 <= turn - k <= nests
        }
        for turn in turns
    ]
    assert_exact(follow(frames, np.random.default_rng(0), line={"x_px": 320}), 10)


def test_the_identity_of_a_part_that_is_taken_off_does_not_pass_to_the_next():
    def parts(x):
        first = {0: (complex(x, 240), 25)} if x < 420 else {}
        return first | ({1: (complex(x - 70, 240), 25)} if x > 370 else {}) | {2: (complex(x - 20, 100), 25)}

    assert_exact(follow(map(parts, range(0, 900, 10)), np.random.default_rng(0)), 3)


@pytest.mark.parametrize("pitch", [660, 700, 740])
def test_a_part_that_has_just_left_is_not_found_again_where_the_next_comes_in(pitch):
    frames = [{n: (complex(x - n * pitch, 240), 60) for n in range(5)} for x in range(0, 4000, 60)]
    assert_exact(follow(frames, np.random.default_rng(0)), 5)


def test_a_part_that_is_first_found_just_past_the_line_has_crossed_it():
    frames = [{0: (complex(x, 240), 25)} if x > 320 else {} for x in range(5, 900, 10)]
    assert_exact(follow(frames, np.random.default_rng(0)), 1)


def test_parts_that_never_cross_the_line_are_warned_of():
    rng = np.random.default_rng(0)
    records, notices, _ = follow(belt(rng, lambda _: 12), rng, line={"y_px": 5})
    assert ([record.crossed for record in records], notices) == ([False] * 12, ["line not crossed"])


@pytest.mark.parametrize("first_found", [0, 1, 6])
def test_parts_that_are_past_the_line_at_the_start_are_not_warned_of(first_found):
    parts = {n: complex(x, 50 + 70 * n) for n, x in enumerate([340, 425, 360, 345, 440, 390])}
    frames = [{n: (place + 8 * i, 20) for n, place in parts.items() if i >= first_found} for i in range(60)]
    records, notices, _ = follow(frames, np.random.default_rng(0), line={"x_px": 300})
    assert ([record.crossed for record in records], notices) == ([False] * 6, [])


def test_predictions_cover_tentative_and_unseen_tracks():
    counter = PartCounter(CountingSettings(), WIDTH, HEIGHT)
    for index in range(6):
        disc = Circle(100 + 10 * index, 100, 20)
        oval = Circle(100 + 10 * index, 300, 30, oval=8j)
        newcomer = Circle(40, 200, 12)
        count = counter.step([disc, oval] if index < 5 else [disc, newcomer], index)
        if index == 4:
            assert sorted(part.radius for part in count.in_view) == [20, 38]
    followed = counter.tracker.tracks[counter.rows]
    predictions = np.sort(counter.predict(6), order="radius")
    assert predictions["centre"] == pytest.approx([50 + 200j, 160 + 100j, 160 + 300j], abs=0.1)
    assert predictions[["confirmed", "misses", "oval"]].tolist() == [(False, 0, 0), (True, 0, 0), (True, 1, 8j)]
    assert followed["key"].tolist() == predictions["key"][[1, 0]].tolist()
    assert followed["travelled_px"] == pytest.approx([50, 0], abs=0.1)


def test_ovals_that_lie_side_by_side_are_not_one_object():
    ovals = [Circle(100, 100, 40, oval=28), Circle(100, 118, 36, oval=25), Circle(101, 100, 10)]
    assert group_circles(ovals[:2]).numbers == [0, 1]
    assert group_circles(ovals[::2]).numbers == [0, 0]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_lone_false_pair_across_the_line_at_the_start_is_no_crossing(seed):
    """The first frame shows one object, and the later ones only two others that stand beyond the line."""
    standing = {"second": (340 + 190j, 45), "third": (230 + 260j, 45)}
    frames = [{"first": (590 + 70j, 45)}] + [standing] * 12
    records, _, _ = follow(frames, np.random.default_rng(seed), line={"x_px": 500})
    assert [record.crossed for record in records] == [False, False]
