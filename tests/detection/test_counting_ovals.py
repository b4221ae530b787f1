"""Ovals are counted, and the part model is learned, taught and used."""

import cv2
import numpy as np
import pytest

import lastream
from lastream.config import load_config
from lastream.detection.part_model import PartModelSettings
from lastream.values.errors import ConfigError
from tests.runs import belt, sim, table

pytestmark = pytest.mark.slow

OVALS = {"bore_ratio": 0, "oval_ratio": 0.6, "min_diameter_px": 52, "max_diameter_px": 58, "frames": 240}
OVALS |= {"width_px": 400, "height_px": 240, "parts_in_view": 5, "end_empty": True}
LINE = {"counting": {"line": {"x_px": 200}}}


def count_belt(source, job=LINE):
    """Run a whole simulated belt. Returns the pipeline, and the parts that crossed the line."""
    pipeline = lastream.Pipeline(job)
    parts = [part for i in range(source.settings.frames) for part in pipeline.step(source.render(i)).parts]
    return pipeline, [part for part in parts + pipeline.finish() if part.crossed]


def example_box(source, index):
    """The `--example` argument for the part that is nearest to the middle of a frame."""
    part = min(source.truth(index), key=lambda circle: abs(circle.x - 200))
    left, top = part.outline().min(axis=0)
    width, height = np.ptp(part.outline(), axis=0)
    return f"{index}:{left:.0f},{top:.0f},{width:.0f},{height:.0f}"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"oval_ratio": 0.4, "oval_angle_deg": 30},
        {"oval_ratio": 0.8, "ragged_share": 0.12},
        {"pattern": "rods", "belt_gain": 1.5},
        {"oval_ratio": 1, "tilt_deg": 60, "camera_distance_mm": 800, "min_diameter_px": 60, "max_diameter_px": 64},
    ],
    ids=str,
)
def test_ovals_are_counted_with_no_setting(options):
    source = belt(**OVALS | options)
    assert len(count_belt(source)[1]) == len(source.parts) > 5


def test_an_oval_is_placed_and_shaped_within_a_pixel():
    source = belt(**OVALS)
    found = lastream.Pipeline().inspect(source.render(120)).circles
    whole = [part for part in source.truth(120) if 40 < part.x < 360]
    assert len(whole) > 1
    for part in whole:
        best = min(found, key=lambda circle: abs(circle.x - part.x) + abs(circle.y - part.y))
        assert np.abs(best.outline() - part.outline()).max() < 1


@pytest.mark.parametrize("sides", [3, 4])
def test_a_polygon_is_not_found_as_an_oval(sides):
    image = np.full((200, 200), 60, np.uint8)
    corners = 100 + 100j + 50 * np.exp(2j * np.pi * (np.arange(sides) + 0.3) / sides)
    cv2.fillPoly(image, [np.column_stack([corners.real, corners.imag]).astype(np.int32)], 200, cv2.LINE_AA)
    assert lastream.Pipeline().inspect(cv2.GaussianBlur(image, (0, 0), 1)).circles == []


def test_the_model_has_the_parts_size_and_shape_and_a_run_repeats_exactly():
    source = belt(**OVALS, oval_angle_deg=30)
    first, parts = count_belt(source)
    second, again = count_belt(source)
    model = first.part_model
    assert (model.radius_px, model.oval_ratio, model.oval_angle_deg) == pytest.approx((22, 0.6, 30), rel=0.06)
    assert model == second.part_model
    assert parts == again


def test_parts_that_stand_still_teach_no_model():
    pipeline = lastream.Pipeline()
    image = belt(**OVALS).render(120)
    assert all(pipeline.step(image).circles for _ in range(30))
    assert pipeline.part_model is None


def test_a_model_finds_parts_whose_outline_alone_would_not_do():
    def picture(x, gaps):
        image = np.full((160, 320, 3), (90, 70, 60), np.uint8)
        cv2.ellipse(image, ((x, 80), (70, 50), 0), (70, 110, 190), -1, cv2.LINE_AA)
        for angle in gaps:  # smears of the part's colour, which hide some of its edge
            cv2.ellipse(image, (x, 80), (54, 39), 0, angle, angle + 45, (70, 110, 190), -1, cv2.LINE_AA)
        return cv2.GaussianBlur(image, (0, 0), 1)

    pipeline = lastream.Pipeline()
    poor = picture(160, (10, 130, 250))
    for x in range(50, 270, 5):
        pipeline.step(picture(x, ()))
    taught = lastream.Pipeline({"part_model": pipeline.part_model.model_dump()})
    assert lastream.Pipeline().inspect(poor).parts == []
    assert [(part.x_px, part.y_px) for part in taught.inspect(poor).parts] == [pytest.approx((160, 80), abs=2)]


def test_a_model_does_not_hide_parts_of_another_tone():
    model = count_belt(belt(**OVALS))[0].part_model
    dark = belt(**OVALS, belt_gain=3, part_gain=0.3)
    assert len(count_belt(dark, LINE | {"part_model": model.model_dump()})[1]) == len(dark.parts)


def test_an_oval_does_not_pass_for_a_round_part():
    source = belt(**OVALS)
    parts = count_belt(source, LINE | {"part": {"outer_diameter_px": {"min": 30, "max": 70}}})[1]
    assert [str(part.verdict) for part in parts] == ["FAIL"] * len(source.parts)


def test_an_example_teaches_a_job_that_counts_and_replays(cli, record, tmp_path):
    source = belt(**OVALS)
    spec = sim(**OVALS, paced=False)
    status, out, _ = cli("teach", spec, "--example", example_box(source, 120), *record[1:], "--out", "job.yaml")
    job = load_config(tmp_path / "job.yaml")
    assert status == 0
    assert "judges none" in out
    assert job.part is None
    assert job.part_model.radius_px == pytest.approx(22, rel=0.06)
    assert cli("run", spec, "--config", "job.yaml", "--record", "--out", "run").status == 0
    assert sum(row["crossed"] == "true" for row in table(tmp_path / "run/parts.csv")) == len(source.parts)
    assert "gives the same circles and parts" in cli("replay", "run").out


def test_an_example_picks_one_size_among_stills(cli, tmp_path):
    image = np.full((200, 600), 50, np.uint8)
    for number in range(6):
        cv2.circle(image, (50 + 100 * number, 100), 40 if number % 2 else 20, 190, -1, cv2.LINE_AA)
    cv2.imwrite(str(tmp_path / "both.png"), cv2.GaussianBlur(image, (0, 0), 1))
    assert "two sizes" in cli("teach", "both.png").err
    assert cli("teach", "both.png", "--example", "0:29,79,42,42").status == 0
    limits = load_config(tmp_path / "recipe.yaml").part.outer_diameter_px
    assert 38 < limits.min < limits.max < 44


@pytest.mark.parametrize(
    ("example", "cause"),
    [
        ("10,20,30,40", "FRAME:X,Y,WIDTH,HEIGHT"),
        ("0:10,20,3,40", "at least 8 px"),
        ("0:10,20,200,20", "too long and thin"),
        ("0:900,20,40,40", "outside the 400x240 image"),
        ("500:10,20,40,40", "only 240"),
        ("0:100,20,180,180", "No part like the example"),
    ],
)
def test_a_bad_example_is_refused_with_its_cause(cli, tmp_path, example, cause):
    status, _, err = cli("teach", sim(**OVALS, paced=False), "--example", example)
    assert status == 1
    assert cause in " ".join(err.split())
    assert not (tmp_path / "recipe.yaml").exists()


def test_a_damaged_model_is_refused():
    unit = np.eye(3).tolist()
    model = {"parts": 1, "radius_px": 20, "tones": [[5, 0, 0]] * 2, "tone_covariances": [unit, unit]}
    assert PartModelSettings(**model).radius_px == 20
    with pytest.raises(ConfigError, match="Teach again"):
        lastream.Pipeline({"part_model": model | {"tone_covariances": [unit, (-np.eye(3)).tolist()]}})


@pytest.mark.parametrize(("speed", "warns"), [(3, True), (0, False)])
def test_moving_parts_just_under_the_least_radius_give_a_warning(speed, warns):
    pipeline = lastream.Pipeline()
    messages = []
    for index in range(150):
        image = np.full((160, 320), 60, np.uint8)
        for number in range(6):
            cv2.circle(image, ((53 * number + speed * index) % 320, 25 + 22 * number), 6, 200, -1, cv2.LINE_AA)
        messages += [notice.message for notice in pipeline.step(cv2.GaussianBlur(image, (0, 0), 0.8)).notices]
    assert any("detector.min_radius_px to" in message for message in messages) == warns


@pytest.mark.parametrize(
    ("patch", "foreign_objects"), [((20, 30, 55), 0), ((250, 250, 250), 1)], ids=["shade", "object"]
)
def test_with_a_recipe_each_oval_of_a_heap_is_recorded_but_not_the_shade_between(patch, foreign_objects):
    def picture(x):
        image = np.full((260, 480, 3), 150, np.uint8)
        centres = [(x, 92), (x, 168), (x + 72, 130)]
        cv2.fillPoly(image, [np.array(centres)], patch)
        for centre in centres:
            cv2.ellipse(image, (centre, (70, 52), 0), (70, 110, 190), -1, cv2.LINE_AA)
        return cv2.GaussianBlur(image, (0, 0), 1)

    pipeline = lastream.Pipeline(LINE | {"part": {"outer_diameter_px": {"min": 40, "max": 85}}})
    parts = [part for x in range(-120, 520, 6) for part in pipeline.step(picture(x)).parts] + pipeline.finish()
    ovals = [part for part in parts if part.crossed and abs(part.outer_diameter_px - 61) < 4]
    assert sorted(round(part.y_px) for part in ovals) == [92, 130, 168]
    assert len(parts) == 3 + foreign_objects


@pytest.mark.parametrize(
    ("width", "expected_words"), [(320, []), (240, ["higher than wide"]), (350, ["wider than high"])]
)
def test_round_parts_that_all_look_squashed_give_one_warning(width, expected_words):
    pipeline = lastream.Pipeline()
    washers = belt(speed_px_per_frame=8)
    results = [pipeline.step(cv2.resize(washers.render(index), (width, 200))) for index in range(120)]
    messages = [notice.message for result in results for notice in result.notices]
    assert len(messages) == len(expected_words)
    assert all(words in message for words, message in zip(expected_words, messages, strict=True))
