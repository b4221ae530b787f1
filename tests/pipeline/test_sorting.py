"""Each part's lane, batch, grade and place in millimetres."""

import pickle
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from lastream.config import load_config, parse_config
from lastream.config.grades import GradeSettings
from lastream.config.job import Job
from lastream.pipeline import Pipeline
from lastream.tracking.lanes import LaneLayout
from lastream.tracking.zone import BeltEdges, CountingSettings
from lastream.values.errors import ConfigError
from lastream.values.geometry import Line
from lastream.values.part import Part
from tests.nests import nest, sized

GRADES = {"by": "outer_diameter_px", "from": {"L": 45, "S": 0, "M": 35}}
SORTED = {"counting": {"lanes": 3, "batch": 4}, "grades": GRADES}
PART = Part(1, 0, 0.0, 0.0, 0.0, 60.0, None, True)


@cache
def three_lane_frames(ovality=0):
    """Six parts go right. They take the three lanes in turn, and each lane has its own size."""
    frames = np.full((62, 210, 240), 60, np.uint8)
    for index, frame in enumerate(frames):
        for number in range(6):
            radius = 15 + 5 * (number % 3)
            place = (10 * index - 60 * number - 30, 35 + 70 * (number % 3))
            cv2.ellipse(frame, place, (radius + ovality, radius - ovality), 20, 0, 360, 200, -1, cv2.LINE_AA)
    return frames


def records(pipeline, frames):
    return [part for frame in frames for part in pipeline.step(np.ascontiguousarray(frame)).parts] + pipeline.finish()


@pytest.mark.parametrize(
    ("turn", "ovality"),
    [(lambda f: f, 0), (lambda f: f[:, ::-1], 3), (lambda f: f.T, 3), (lambda f: f.T[::-1], 0)],
    ids=["right", "left", "down", "up"],
)
def test_lanes_count_from_the_top_or_the_left_whichever_way_the_belt_runs(turn, ovality):
    pipeline = Pipeline(SORTED)
    parts = records(pipeline, map(turn, three_lane_frames(ovality)))
    assert [(part.lane, part.grade) for part in parts] == [(1, "S"), (2, "M"), (3, "L")] * 2
    assert [(part.batch, part.batch_place) for part in parts] == [(1, 1), (1, 2), (1, 3), (1, 4), (2, 1), (2, 2)]
    assert [part.values["fills_batch"] for part in parts] == [None, None, None, True, None, None]
    totals = pipeline.totals
    assert (totals.lanes, totals.batches) == ({"1": 2, "2": 2, "3": 2}, 1)
    assert list(totals.grades.items()) == [("S", 2), ("M", 2), ("L", 2)]


def test_lanes_lie_in_the_region_at_given_borders_or_between_converging_belt_edges():
    def lanes_at(places, belt=None, shift=0j, **keys):
        lanes = LaneLayout(CountingSettings(**keys), (400, 300), is_still=True).lay(None, belt, shift)
        return [lanes.number_at(*place) for place in places]

    region = {"x_px": 0, "y_px": 100, "width_px": 400, "height_px": 100}
    assert lanes_at([(0, 5), (0, 149), (0, 150), (0, 290)], lanes=2, region=region) == [1, 1, 2, 2]
    assert lanes_at([(0, 49.9), (0, 50), (0, 200)], lanes=[50, 120]) == [1, 2, 3]
    assert lanes_at([(0, 59), (0, 61)], shift=10j, lanes=[50]) == [1, 2]
    for upright in ({"lanes_from": "left"}, {"line": {"y_px": 100}}):
        assert lanes_at([(199, 290), (200, 5)], lanes=2, **upright) == [1, 2]
    belt = BeltEdges(Line.through((400, 140), (0, 220)), Line.through((0, 20), (400, 100)))
    assert lanes_at([(0, 69), (0, 71), (400, 109), (400, 111), (400, 131)], belt, lanes=4) == [1, 2, 1, 2, 4]


def test_on_a_diagonal_belt_the_lanes_hold_still_while_the_heading_wavers():
    layout = LaneLayout(CountingSettings(lanes=2), (400, 300), is_still=False)
    assert layout.lay(None, None, 0j) is None
    lines = [((0, 0), end) for end in ((100, 110), (110, 100), (100, 110), (100, 10))]
    assert [layout.lay(line, None, 0j).number_at(390, 10) for line in lines] == [1, 1, 1, 2]


def test_only_parts_that_pass_fill_a_batch_and_a_new_lot_or_job_begins_with_batch_1():
    job = {"counting": {"mode": "triggered", "batch": 2}, "part": sized(40)}
    pipeline = Pipeline(job)
    good, bad = nest(40), nest(36)

    def batches(*pictures):
        return [part.batch for picture in pictures for part in pipeline.step(picture).parts]

    assert batches(good, bad, good, good) == [1, None, 1, 2]
    pipeline.begin_shift_check(1)
    pipeline.begin_lot("")
    pipeline.change_recipe(Job.of(job | {"part": sized(40.1)}))
    assert batches(good, good, good) == [None, 2, 3]
    pipeline.begin_lot("B")
    assert batches(good, good, good) == [1, 1, 2]
    pipeline.change_job(job)
    assert batches(good) == [1] and pipeline.totals.batches == 3


def test_no_part_of_a_rejected_picture_joins_a_batch():
    pipeline = Pipeline({"counting": {"mode": "triggered", "expect_parts": 2, "batch": 4}, "part": sized(40)})
    results = [pipeline.step(picture) for picture in (nest(40, 40), nest(40, 36), nest(40), nest(40, 40))]
    assert [result.trigger.verdict for result in results] == ["PASS", "FAIL", "FAIL", "PASS"]
    places = [[part.batch_place for part in result.parts] for result in results]
    assert (places, pipeline.totals.batches) == ([[1, 2], [None, None], [None], [3, 4]], 1)


def test_a_grade_goes_by_the_value_that_the_row_shows():
    grades = GradeSettings.model_validate({"by": "inner_diameter_px", "from": {"M": 60, "S": 10}})
    values = [None, float("nan"), 9.9, 10, 59.99994, 59.99996, 1e9]
    found = [grades.grade_of(replace(PART, inner_diameter_px=value)) for value in values]
    assert found == [None, None, None, "S", "S", "M", "M"]


def test_with_a_calibration_a_part_has_its_place_in_millimetres_and_can_be_graded_by_it():
    job = {"calibration": {"mm_per_px": 0.5}, "grades": {"by": "x_mm", "from": {"near": 0, "far": 80}}}
    parts = sorted(Pipeline(job).inspect(nest(40, 40)).parts, key=lambda part: part.x_px)
    places = [part.values[column] for part in parts for column in ("x_mm", "y_mm")]
    assert places == pytest.approx([50, 50, 105, 50], abs=0.1)
    assert [part.grade for part in parts] == ["near", "far"]


def test_grade_names_that_look_like_other_yaml_types_stay_text(tmp_path):
    (tmp_path / "job.yaml").write_text("grades: {by: x_px, from: {1: 0, 010: 1, yes: 2, =A: 3, <b>: 4, null: 5}}")
    config = load_config(tmp_path / "job.yaml")
    assert config.grades.names == ("1", "010", "yes", "=A", "<b>", "null")
    assert parse_config(config.model_dump(mode="json"), "again") == config == pickle.loads(pickle.dumps(config))


def test_lanes_batches_and_grades_leave_the_job_id_and_add_columns_only_if_used():
    plain, sorting = Job.of(None), Job.of(SORTED)
    assert sorting.id == plain.id and sorting.version.fingerprint != plain.version.fingerprint
    assert sorting.columns == (*plain.columns, "lane", "batch", "batch_place", "fills_batch", "grade")


def test_a_job_can_be_taught_although_its_grades_need_a_column_of_the_recipe():
    config = parse_config({"grades": {"by": "appearance_score", "from": {"A": 0}}}, "job")
    assert [part.grade for part in Pipeline(config).inspect(nest(40)).parts] == [None]


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"grades": GRADES | {"by": "outer_diameter"}}, "Did you mean outer_diameter_px"),
        ({"grades": GRADES | {"by": "lot"}}, "holds no number"),
        ({"grades": GRADES | {"by": "outer_diameter_mm"}, "part": sized(40)}, "needs a calibration"),
        ({"grades": GRADES | {"from": {"S": 5, "M": 5}}}, "S and M both begin at 5"),
        ({"grades": GRADES | {"from": {}}}, "give 1 to 32 grades"),
        ({"grades": GRADES | {"from": {"a\nb": 1}}}, "printable"),
        ({"grades": {"by": "x_px", "form": {"S": 0}}}, "The keys here are by, from"),
        *(({"counting": {"lanes": lanes}}, "give a number of lanes") for lanes in (0, 2.5, "two", [], [90, 30])),
        ({"counting": {"lanes": [100, 250]}}, "between y 0 and 199"),
        ({"counting": {"batch": 0}}, "counting.batch is 0"),
    ],
)
def test_a_mistake_is_named(job, words):
    with pytest.raises(ConfigError, match=words):
        Pipeline(job).inspect(nest())


def test_the_overlay_shows_lane_borders_grades_and_the_batch():
    result = Pipeline(SORTED).inspect(nest(40))
    sheet = result.draw()

    def rows_drawn_by(**field):
        return set(np.nonzero((replace(result, **field).draw() != sheet)[:, 60:])[0])

    assert {66, 133} <= rows_drawn_by(lanes=None) and 100 not in rows_drawn_by(lanes=None)
    assert 100 in rows_drawn_by(grades={})
    assert max(rows_drawn_by(batch=None)) < 20
