"""Single situations, scripted circle by circle, in a 640x480 view."""

import math
from itertools import pairwise

import numpy as np
import pytest
from pydantic import ValidationError

from lastream.tracking.counter import PartCounter
from lastream.tracking.zone import CountingSettings
from lastream.values.errors import ConfigError, InputError
from lastream.values.geometry import Circle


def washer(x, y=240, radius=30):
    return [Circle(x, y, radius), Circle(x, y, radius / 2)]


def wholly_in_view(circles):
    return [c for c in circles if c.radius <= c.x <= 639 - c.radius and c.radius <= c.y <= 479 - c.radius]


def run(frames, **settings):
    """The records, and each frame's outcome. A frame of None is lost."""
    counter = PartCounter(CountingSettings(**settings), 640, 480)
    counts = [
        counter.step(wholly_in_view(circles), i, i / 60) for i, circles in enumerate(frames) if circles is not None
    ]
    return [record for count in counts for record in count.parts] + counter.finish(), counts


def crossings(frames, **settings):
    """For each record, whether its part crossed the line."""
    return [record.crossed for record in run(frames, **settings)[0]]


def ids(counts):
    return {part_id for count in counts for part_id in count.track_ids if part_id}


def path(*stops, step=10):
    """The x of each frame on a journey between the stops."""
    return [x for a, b in pairwise(stops) for x in range(a, b, step if b > a else -step)]


def test_a_part_is_recorded_in_the_frame_in_which_it_crosses_the_middle():
    (record,), counts = run([washer(x) for x in path(5, 700)])
    assert (record.frame, record.time_s, record.x_px, record.y_px) == (32, 32 / 60, 325, 240)
    assert (record.outer_diameter_px, record.inner_diameter_px, record.crossed) == (60, 30, True)
    assert counts[32].parts == [record]
    assert [counts[i].in_view[0].counted for i in (31, 32)] == [False, True]
    assert counts[0].line is None
    assert counts[32].line == ((319.5, 0), (319.5, 479))


def test_a_part_that_stops_on_the_line_and_shakes_has_one_record():
    shaking = 319.5 + np.random.default_rng(0).uniform(-6, 6, 200)
    assert crossings([washer(x) for x in [*path(0, 320), *shaking, *path(320, 700)]]) == [True]


def test_a_part_that_only_ever_shakes_on_the_line_has_not_crossed_it():
    assert crossings([washer(300 + 2 * (-1) ** i) for i in range(50)], line={"x_px": 300}) == [False]


@pytest.mark.parametrize("seed", range(5))
def test_specks_that_last_one_frame_have_no_record(seed):
    rng = np.random.default_rng(seed)
    frames = [[Circle(*rng.uniform((20, 20, 8), (620, 460, 14))) for _ in range(rng.integers(3))] for _ in range(400)]
    records, counts = run(frames)
    assert (records, ids(counts)) == ([], set())


@pytest.mark.parametrize("first", [8, 25, 31, 45])
@pytest.mark.parametrize("frames", [1, 2, 7, 15, 22])
@pytest.mark.parametrize("gone", [[], None], ids=["hidden", "lost"])
def test_a_part_that_is_not_seen_for_a_while_keeps_its_identity(first, frames, gone):
    records, counts = run([gone if first <= i < first + frames else washer(x) for i, x in enumerate(path(0, 900))])
    assert [record.crossed for record in records] == [True]
    assert ids(counts) == {1}


def test_a_part_that_passes_the_line_and_leaves_during_lost_frames_is_counted():
    assert crossings([None if 28 < i < 75 else washer(x) for i, x in enumerate(path(0, 900))]) == [True]


def test_a_part_that_enters_and_passes_the_line_during_lost_frames_is_counted():
    assert crossings([None if 2 < i < 50 else washer(x) for i, x in enumerate(path(-100, 900))]) == [True]


def test_a_belt_that_stops_during_lost_frames_keeps_its_parts():
    def parts(x):
        return washer(x, 100) + washer(x - 90, 260, 26) + washer(x - 30, 380, 34)

    frames = [*map(parts, path(0, 450)), *[None] * 200, *map(parts, path(470, 900))]
    assert crossings(frames) == [True] * 3


@pytest.mark.parametrize(
    ("turn_x", "has_other_parts"),
    [(400, True), (200, True), (200, False)],
    ids=["counted", "not yet counted", "not yet counted, and the belt looks empty"],
)
def test_a_part_that_backs_out_and_comes_in_again_has_one_record(turn_x, has_other_parts):
    leaders = [250, 500] if has_other_parts else []
    frames = [
        [c for ahead in [0, *leaders] for c in washer(x + ahead, 100 + ahead / 2)]
        for x in path(-600, turn_x, -300, 1000)
    ]
    records, counts = run(frames)
    assert [record.crossed for record in records] == [True] * (1 + len(leaders))
    assert len(ids(counts)) == len(records)


@pytest.mark.parametrize("away", [-40, -100, -300])
@pytest.mark.parametrize("step", [10, 35])
def test_parts_that_are_each_brought_over_the_line_and_taken_back_have_a_row_each(away, step):
    records, _ = run([washer(x) for x in path(away, *[420, away] * 3, step=step)])
    assert [(record.id, record.crossed) for record in records] == [(1, True), (2, True), (3, True)]


def test_a_part_that_leaves_and_is_brought_back_has_one_record():
    assert crossings([washer(x) for x in path(0, 900, 100, 900)]) == [True]


def test_a_part_that_lands_beyond_the_line_is_recorded_as_it_leaves():
    (record,), counts = run([washer(x) if x > 400 else [] for x in path(0, 900)])
    assert not record.crossed
    assert record.x_px == 620
    assert any(count.parts for count in counts[:70])


def test_a_part_that_is_taken_off_before_the_line_has_not_crossed():
    assert crossings([washer(x) if x < 250 else [] for x in path(0, 900)]) == [False]


def test_parts_in_view_at_the_end_are_recorded_once():
    counter = PartCounter(CountingSettings(), 640, 480)
    for index in range(10):
        counter.step(washer(100 + index), index)
    assert [(record.frame, record.x_px, record.crossed) for record in counter.finish()] == [(9, 109, False)]
    assert counter.finish() == []


@pytest.mark.parametrize("x_px", [0, 5, 35, 605, 635, 639])
@pytest.mark.parametrize("step", [2, 10, 70])
def test_a_line_at_the_border_counts(x_px, step):
    (record,), _ = run([washer(x) for x in path(-200, 900, step=step)], line={"x_px": x_px})
    assert record.crossed
    assert record.outer_diameter_px == 60


@pytest.mark.parametrize("line", [{"y_px": 100}, {"through_px": [[0, 80], [600, 120]]}])
def test_a_configured_line_is_where_parts_are_counted(line):
    (record,), _ = run([washer(300, y) for y in path(455, -100)], line=line)
    assert (record.crossed, record.y_px) == (True, 95)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"line": {"x_px": 700}}, r"counting\.line\.x_px is 700.*x 0 to 639"),
        ({"line": {"through_px": [[-50, 0], [0, -50]]}}, r"counting\.line\.through_px .* misses the view"),
        ({"line": {"y_px": 50}, "region": {"x_px": 0, "y_px": 99, "width_px": 99, "height_px": 99}}, "y 99 to 197"),
        ({"region": {"x_px": 600, "y_px": 0, "width_px": 99, "height_px": 99}}, "counting.region .* 640x480 .* 699"),
    ],
)
def test_settings_that_do_not_fit_the_image_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        PartCounter(CountingSettings(**settings), 640, 480)


@pytest.mark.parametrize("line", [{}, {"x_px": 1, "y_px": 1}, {"x_px": math.nan}, {"through_px": [[1, 1], [1, 1]]}])
def test_an_ill_defined_line_is_refused(line):
    with pytest.raises(ValidationError):
        CountingSettings(line=line)


def test_frames_out_of_order_are_refused():
    counter = PartCounter(CountingSettings(), 640, 480)
    counter.step([], 5)
    with pytest.raises(InputError, match="frame 5 came after frame 5"):
        counter.step([], 5)


@pytest.mark.parametrize("bore", [0.3, 0.6, 0.9])
def test_a_bore_off_centre_is_of_the_same_part(bore):
    (record,), counts = run([[Circle(x + 2, 240, 30 * bore), Circle(x, 240, 30)] for x in path(0, 700)])
    assert record.inner_diameter_px == pytest.approx(60 * bore)
    assert counts[30].track_ids == [1, 1]


@pytest.mark.parametrize("seed", range(5))
def test_rims_and_markings_that_come_and_go_are_one_part(seed):
    rng = np.random.default_rng(seed)

    def coin(x):
        rims = [(Circle(x, 240, 50), 0.6), (Circle(x, 240, 33), 1.0), (Circle(x + 25, 220, 9), 0.6)]
        return [circle for circle, chance in rims if rng.random() < chance and 50 < x < 590]

    (record,), counts = run([coin(x) for x in path(0, 700, step=5)])
    assert (record.outer_diameter_px, record.inner_diameter_px, record.crossed) == (100, 66, True)
    assert ids(counts) == {1}


@pytest.mark.parametrize("radii", [(50, 36), (36, 50)])
def test_a_part_whose_fit_changes_before_the_line_has_one_record(radii):
    frames = [[Circle(x, 240, radii[0]) if x < 290 else Circle(x + 25, 245, radii[1])] for x in path(0, 900, step=20)]
    assert crossings(frames) == [True]


def test_machinery_that_a_bump_moves_once_has_no_record():
    def frame(index, x):
        bump = 25 * (index > 100)
        return [Circle(310 + bump, 40, 14), *washer(x % 700 + bump), *washer((x + 350) % 700 + bump, 380)]

    records, _ = run([frame(index, x) for index, x in enumerate(path(0, 1500))])
    assert {record.outer_diameter_px for record in records} == {60}


def test_a_flange_whose_bolt_holes_enter_first_is_one_part():
    def flange(x):
        return [Circle(x, 240, 90), *(Circle(x + dx, 240 + dy, 10) for dx in (-45, 45) for dy in (-45, 45))]

    (record,), counts = run([flange(x) for x in path(-100, 800, step=6)])
    assert (record.outer_diameter_px, record.crossed) == (180, True)
    assert counts[70].track_ids == [record.id] * 5
    leader = [flange(x) + washer(x + 300, 60) + washer(x + 600, 420) for x in path(-700, 400, -300, 800, step=6)]
    assert crossings(leader) == [True] * 3


def test_a_marking_that_perspective_draws_off_its_place_is_no_part():
    frames = [[Circle(x, 240, 100), Circle(x - 45 - x / 22, 240, 12)] for x in path(0, 640)]
    assert crossings(frames) == [True]


def test_parts_are_counted_within_a_round_window():
    frames = [[Circle(320, 240, 220), *(washer(x, 180) if 140 < x < 500 else [])] for x in path(0, 700) * 3]
    assert crossings(frames) == [True, True, True]


@pytest.mark.parametrize("step", [3, 70])
def test_round_machinery_does_not_hide_the_motion_of_one_part(step):
    screws = [Circle(x, 40, 12) for x in range(50, 640, 70)]
    records, _ = run([screws + washer(x) for x in path(-200, 900, step=step)])
    assert [(record.outer_diameter_px, record.crossed) for record in records] == [(60, True)]


def test_outliers_and_half_hidden_views_do_not_move_the_diameter():
    def view(i, x):
        return [Circle(x, 240, 30.6, score=0.5) if i % 3 else Circle(x, 240, 33 if i == 30 else 30)]

    (record,), _ = run([view(i, x) for i, x in enumerate(path(0, 700))])
    assert (record.outer_diameter_px, record.inner_diameter_px) == (60, None)


def test_a_coin_that_is_slid_under_a_finger_before_a_shaking_camera_keeps_its_identity():
    rng = np.random.default_rng(0)
    frames = []
    for i, sway in enumerate(np.cumsum(rng.normal(0, 1.5, (90, 2)), axis=0)):
        slid = [] if 34 < i < 44 else [(500 - 11 * min(max(i - 30, 0), 15), 380)]
        frames.append([Circle(*(sway + place), 25) for place in [(100, 100), (150, 110), (300, 200), *slid]])
    records, counts = run(frames)
    assert (len(records), len(ids(counts)), len(counts[-1].in_view)) == (4, 4, 4)


def test_balls_that_roll_and_bounce_in_all_directions_keep_their_identities():
    speeds = [3, -14, 9, -6, 18, 0]
    frames = [
        [
            Circle(20 + abs((100 * n + speed * max(i - 10, 0)) % 1200 - 600), 60 + 60 * n, 10)
            for n, speed in enumerate(speeds)
        ]
        for i in range(150)
    ]
    _, counts = run(frames)
    assert {tuple(count.track_ids) for count in counts[2:]} == {(1, 2, 3, 4, 5, 6)}


def test_nothing_is_kept_of_parts_that_have_long_gone():
    counter = PartCounter(CountingSettings(), 640, 480)
    rows_used_and_allocated = []
    counted = 0
    for index in range(2001):
        circles = [Circle(x, 240, 15) for x in range(index * 40 % 100, 640, 100)]
        counted += sum(record.crossed for record in counter.step(circles, index).parts)
        if index in (500, 2000):
            tracks = counter.tracker.tracks
            rows_used_and_allocated.append((np.count_nonzero(tracks["state"]), len(tracks)))
    assert counted == 800
    assert rows_used_and_allocated[0] == rows_used_and_allocated[1]
