"""The fiducial monitor: the line and the region follow a camera that is bumped."""

import math

import numpy as np
import pytest

from lastream.config import parse_config
from lastream.sources.job_pictures import Picture
from lastream.values.errors import ConfigError
from tests.scene.monitoring.plant import MARK_AT, RECIPE, Plant, kinds, run

BUMPS = {
    "forward": lambda index: (43.4 + 9.7j) * (index >= 40),
    "back, which shows more machinery": lambda index: (-52.3 - 11j) * (index >= 40),
    "ringing": lambda index: (index >= 40) * (20 + 14j) * (1 - math.cos(index - 39) * 0.8 ** max(index - 39, 0)),
    "creeping": lambda index: (0.3 + 0.1j) * min(index, 90),
}
COUNTING = {"line": {"x_px": 240}}


def assert_one_each(records, plant, judged):
    assert [record.crossed for record in records] == [True] * len(plant.belt.parts)
    assert not judged or {record.verdict for record in records} == {"PASS"}


@pytest.mark.parametrize("bump", BUMPS)
@pytest.mark.parametrize("sections", [{"part": RECIPE}, {"belt": {"find": True}}], ids=["judging", "counting"])
def test_through_a_bump_each_part_has_one_record(bump, sections):
    plant = Plant()
    shift = BUMPS[bump]
    images = (plant.picture(index, shift(index)) for index in range(plant.frames))
    results, records, notices = run(images, fiducial=plant.fiducial(), counting=COUNTING, **sections)
    assert_one_each(records, plant, "part" in sections)
    assert "camera moved" in kinds(notices)
    assert results[-1].line[0][0] == pytest.approx(240 + shift(119).real, abs=1)
    assert all(-1 < record.x_px - 240 - shift(record.frame).real < 14 for record in records)


@pytest.mark.parametrize("left", [20, 0])
def test_the_region_moves_in_the_frame_of_the_bump_and_the_shift_is_reported_once(left):
    plant = Plant()
    region = {"x_px": left, "y_px": 70, "width_px": 400, "height_px": 180}
    images = (plant.picture(index, (-12 + 25j) * (index >= 40)) for index in range(plant.frames))
    results, records, notices = run(images, fiducial=plant.fiducial(), counting={"region": region}, part=RECIPE)
    assert_one_each(records, plant, True)
    assert dict(results[39].region) == region
    assert list(dict(results[40].region).values()) == ([8, 95, 400, 180] if left else [0, 95, 388, 180])
    assert kinds(notices) == ["camera moved"]
    assert "x -12.0, y +25.0" in notices[0][2]


@pytest.mark.parametrize(("shift", "covered"), [(30 + 8j, range(35, 50)), (110 + 5j, ())], ids=["covered", "far"])
def test_a_bump_that_is_not_seen_at_once_is_followed_later(shift, covered):
    plant = Plant()
    images = (plant.picture(i, shift * (i >= 40), covered=i in covered) for i in range(plant.frames))
    results, records, notices = run(images, fiducial=plant.fiducial(), counting=COUNTING, part=RECIPE)
    assert_one_each(records, plant, True)
    assert kinds(notices) == ["camera moved"]
    assert results[-1].scene.fiducial.shift == pytest.approx(shift, abs=0.2)


def test_a_bump_between_runs_is_found_from_the_fiducials_stored_position():
    plant = Plant()
    fiducial = plant.fiducial(at_px=[at - 0.5 for at in MARK_AT])
    results = run((plant.picture(index, 25 + 6j) for index in range(4)), fiducial=fiducial, counting=COUNTING)[0]
    assert results[-1].line[0][0] == pytest.approx(265, abs=0.2)


def test_only_a_mark_that_stays_covered_is_a_fault():
    plant = Plant()
    images = (plant.picture(index, covered=5 <= index < 20 or 30 <= index < 60) for index in range(70))
    results, _, notices = run(images, fiducial=plant.fiducial(lost_frames=20))
    assert [notice[:2] for notice in notices] == [(50, "fiducial lost"), (61, "fiducial found")]
    assert [result.frame.index for result in results if result.scene.alarms] == list(range(50, 61))


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (np.full((32, 32), 90), "blank"),
        (np.tile(np.arange(32) // 16 * 200, (32, 1)), "plain edge"),
        (np.eye(8) * 200, "8x8 px"),
    ],
)
def test_a_picture_that_cannot_be_followed_is_refused(image, words):
    with pytest.raises(ConfigError, match=words):
        parse_config({"fiducial": {"picture": Picture.of(image.astype(np.uint8))}}, "test")
