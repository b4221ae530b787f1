"""What only the pictures can tell, and what is said when nothing can."""

from itertools import pairwise

import cv2
import numpy as np
import pytest

import lastream
from lastream.outputs.health import BLINDING_FAULTS, Fault
from lastream.outputs.table_reader import read_table
from tests.scene.segmentation.lines import WASHER, Thing, pictures, run

pytestmark = pytest.mark.slow


def washers(count, pitch, first=-40):
    return [Thing(WASHER, first - pitch * n, (90, 220)[n % 2] + 3 * n) for n in range(count)]


def shots(things, travels, **scene):
    """A picture for each travel of the belt. Things beyond the view are left out."""
    for index, travel in enumerate(travels):
        near = [thing for thing in things if -60 < thing.x + travel < 540]
        *_, image = pictures(near, [travel] * (1 + index % 3), **scene)  # each with other noise than the last
        yield image


def notice_kinds(results):
    return [notice.kind for result in results for notice in result.notices]


@pytest.mark.parametrize("noise", [0, 0.4], ids=["exactly", "nearly"])
def test_a_repeated_picture_is_no_time_step(noise):
    rng = np.random.default_rng(0)
    images = list(shots(washers(6, 130), range(0, 1300, 55)))
    cv2.circle(images[8], (400, 290), 12, 220, -1, cv2.LINE_AA)  # a speck, however often its picture comes
    repeated = [image for image in images for _ in range(rng.integers(3, 5))]
    results, records = run(np.rint(rng.normal(image, noise)).astype(np.uint8) for image in repeated)
    assert [(record.crossed, record.verdict) for record in records] == [(True, "PASS")] * 6
    assert notice_kinds(results) == []
    assert np.mean([circle.warm for result in results for circle in result.circles]) > 0.85


def test_a_copy_is_not_searched_again_but_a_belt_that_stands_is():
    images = list(shots(washers(6, 130), range(0, 550, 55)))
    results, _ = run(images + [images[-1].copy() for _ in range(8)])
    is_reused = [result.circles is before.circles for before, result in pairwise(results)]
    assert is_reused == [False] * 9 + [True] * 5 + [False] * 3


def test_faint_parts_after_bright_ones_are_not_taken_for_a_repeated_picture():
    things = [Thing(WASHER, -40 - 500 * n, (90, 220)[n % 2], 230 if n < 2 else 90) for n in range(6)]
    pipeline = lastream.Pipeline()
    records = [part for image in shots(things, range(0, 3200, 60), grain=0) for part in pipeline.step(image).parts]
    assert [record.crossed for record in records + pipeline.finish()] == [True] * 6


def even_row(grain):
    things = [Thing(WASHER, 440 - 70 * n, 160) for n in range(30)]
    return run(shots(things, range(0, 63 * 20, 63), grain=grain))


def test_the_belts_texture_tells_the_speed_of_an_even_row():
    results, records = even_row(grain=4)
    assert [record.verdict for record in records if record.crossed] == ["PASS"] * 17
    assert notice_kinds(results) == []


def test_an_even_row_on_a_plain_belt_is_warned_of_and_does_not_pass():
    results, records = even_row(grain=0)
    assert {record.verdict for record in records} == {"UNKNOWN"}
    assert notice_kinds(results) == ["speed in doubt"]
    assert "mark the belt" in results[-1].alarms[Fault.TRACKING]
    assert Fault.TRACKING in BLINDING_FAULTS


def test_a_picture_that_freezes_while_the_belt_runs_is_warned_of_and_a_belt_that_stops_is_not():
    images = list(shots(washers(9, 130), range(0, 1700, 20)))
    frozen, _ = run(images[:25] + images[24:25] * 30 + images[55:])
    assert [(result.frame.index, *notice_kinds([result])) for result in frozen if result.notices] == [
        (55, "picture jumped")
    ]
    assert [bool(frozen[index].alarms) for index in (54, 55, 56)] == [False, True, True]
    stopped, records = run(images[:25] + images[24:25] * 30 + images[25:])
    assert (notice_kinds(stopped), [record.verdict for record in records]) == ([], ["PASS"] * 9)


def test_parts_that_are_seen_once_raise_one_warning_and_a_fault_that_clears(tmp_path):
    images = [*shots(washers(12, 470, first=200), range(0, 470 * 12, 470))]
    images = [image for shot in images for image in (shot, *shots([], [0, 1]))]
    results, records = run(images + images[-2:] * 70)
    assert (records, notice_kinds(results)) == ([], ["parts not followed"])
    assert "frame rate" in results[len(images)].alarms[Fault.TRACKING]
    assert results[-1].alarms == {}

    for number, image in enumerate(images):
        cv2.imwrite(str(tmp_path / f"{number:03}.png"), image)
    summary = lastream.run(tmp_path, out=tmp_path / "run")
    assert (summary.counted, summary.glimpses > 6) == (0, True)
    assert [row["kind"] for row in read_table(summary.folder, "events.csv")] == ["parts not followed"]
