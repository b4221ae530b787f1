"""What the scene model learns while it runs, what it must never learn, and what `teach` stores of it."""

import cv2
import numpy as np
import pytest
import yaml

import lastream
from lastream.config import load_config
from lastream.values.errors import ConfigError
from tests.nests import saved
from tests.scene.segmentation.lines import BOLT, WASHER, Thing, bar, one_each, passed, pictures, pipeline, run
from tests.scenes import canvas, disc, expose, paint, ring

TRAVELS = range(0, 2400, 16)
WASHERS = [Thing(WASHER, -40 - 130 * n, 70) for n in range(14)]


def test_a_run_of_identical_bolts_is_never_learned_as_background():
    things = WASHERS + [Thing(BOLT, -60 - 80 * n, 200, 120) for n in range(22)]
    records = one_each(run(pictures(things, TRAVELS))[1], things, TRAVELS)
    assert passed(records) == [True] * 14 + [False] * 22


def test_foreign_objects_leave_the_parts_rows_as_they_were():
    bolts = [Thing(bar(60, 12), -40 - 260 * n, 101) for n in range(7)]  # each touches a washer
    alone, together = (run(pictures(things, TRAVELS))[1] for things in (WASHERS, WASHERS + bolts))
    of_parts = [record for record in together if abs(record.y_px - 70) < 3]
    assert [(r.frame, round(r.x_px)) for r in of_parts] == [(r.frame, round(r.x_px)) for r in alone]
    assert len(together) == len(WASHERS + bolts)


def with_arm(images):
    """An arm of the machine swings to and fro across the line, below the washers."""
    for index, image in enumerate(images):
        x = 240 + round(18 * np.sin(index / 3))
        yield cv2.rectangle(image, (x - 10, 230), (x + 10, 290), 170, -1)


def test_machinery_that_moves_in_its_place_gets_no_record_and_is_not_outlined_for_long():
    things = [*WASHERS, Thing(BOLT, -1500, 160)]
    results, records = run(with_arm(pictures(things, TRAVELS)))
    assert passed(one_each(records, things, TRAVELS)) == [True] * 14 + [False]
    assert not any(outline.points[:, 1].min() > 200 for result in results[60:] for outline in result.outlines)


def test_a_wall_that_shows_beside_every_part_is_no_object():
    def wall(dx, dy):
        return np.minimum(np.minimum(24 - abs(dx), dy), np.hypot(dx, dy) - 24).clip(max=70 - dy)

    things = [thing._replace(x=thing.x + 400) for thing in WASHERS]
    walls = [thing._replace(shape=wall, level=130) for thing in things]
    records = run(pictures(walls + things, TRAVELS))[1]
    once_learned = [record for record in records if record.frame > 40]
    assert {round(record.y_px) for record in once_learned} == {70}
    assert len(once_learned) >= 8


def nest(seed, extra=None):
    """A washer beside a clamp, and an `extra` shape on its other side."""
    image = paint(canvas(40, (200, 360)), 50, 100, bar(36, 110), 130)  # a clamp
    paint(image, 180 + seed % 3, 100, ring(40, 20), 190)
    return expose(paint(image, 290, 100, extra, 190) if extra else image, seed=seed)


@pytest.fixture
def taught(cli, tmp_path):
    (tmp_path / "station.yaml").write_text("counting: {mode: triggered}")
    folder = saved(tmp_path / "good", [nest(seed) for seed in range(12)])
    assert cli("teach", folder, "--config", "station.yaml", "--out", "job.yaml").status == 0
    return tmp_path / "job.yaml"


def test_a_clamp_is_stored_as_scene_and_strays_beside_it_are_still_found(taught):
    assert not load_config(taught).counting.carrier
    station = lastream.Pipeline(taught)
    verdicts = [station.step(nest(50, extra)).trigger.verdict for extra in (None, bar(50, 12, 0.4), disc(15), None)]
    assert [verdict == "PASS" for verdict in verdicts] == [True, False, False, True]


def test_a_stored_scene_still_applies_under_another_exposure(taught):
    dimmer = (0.9 * nest(51)).astype(np.uint8)
    assert len(lastream.Pipeline(taught).inspect(dimmer).parts) == 1


def test_a_stored_scene_of_another_size_hides_nothing(taught):
    wider = np.pad(nest(52), ((0, 0), (0, 40)), mode="edge")
    assert len(lastream.Pipeline(taught).inspect(wider).parts) == 2


@pytest.mark.parametrize("damage", [lambda text: text[: len(text) // 2], lambda text: "?" + text[8:], lambda text: ""])
def test_a_damaged_scene_is_refused(taught, damage):
    scene = yaml.safe_load(taught.read_text())["scene"]
    with pytest.raises(ConfigError, match="Teach again, or remove the section"):
        lastream.Pipeline({"scene": scene | {"ranges": damage(scene["ranges"])}})


def test_a_plain_belt_is_not_worth_storing():
    steps = pipeline()
    for image in pictures(WASHERS, TRAVELS[:60]):
        steps.step(image)
    assert steps.scene_model is None


def test_a_rim_too_large_for_the_view_is_a_window():
    image = paint(paint(canvas(160, (200, 300)), 150, 100, disc(135), 20), 150, 100, disc(60), 190)
    assert [round(part.outer_diameter_px) for part in lastream.Pipeline().inspect(expose(image)).parts] == [120]


def test_parts_under_the_least_radius_in_a_still_get_a_hint():
    image = canvas(size=(200, 300))
    for n in range(24):
        paint(image, 30 + 47 * (n % 6), 30 + 45 * (n // 6), disc(6.5), 200)
    result = lastream.Pipeline().inspect(expose(image))
    assert not result.parts
    assert "set detector.min_radius_px to 5" in result.notices[0].message
