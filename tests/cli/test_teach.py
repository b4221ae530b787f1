import cv2
import pytest

from lastream.config import load_config
from tests.cli.test_inspection import WASHERS, part_of
from tests.runs import belt, sim, table

TOPICS = ("focus", "clipping", "contrast", "motion")


def washers(**options):
    return sim(**WASHERS | options, paced=False)


def test_a_recipe_taught_with_some_bad_parts_on_the_belt_passes_good_parts_and_no_bad_one(cli, tmp_path):
    status, out, _ = cli("teach", washers(bad_share=0.15, faults=["oversize", "burr", "chip"]), "--parts", 24)
    assert (status, "Left out part" in out, "# Left out" in (tmp_path / "recipe.yaml").read_text()) == (0, True, True)
    trial = {"seed": 1, "bad_share": 0.5, "frames": 200, "end_empty": True}
    assert cli("run", washers(**trial), "--config", "recipe.yaml", "--out", "run").status == 0
    source = belt(**WASHERS | trial)
    passed = [part_of(source, row) for row in table(tmp_path / "run/parts.csv") if row["verdict"] == "PASS"]
    assert sorted(passed) == sorted(part for part in source.parts if not part.fault)
    assert 5 < len(passed) < len(source.parts) - 5


@pytest.mark.parametrize(
    ("camera", "topic", "advice"),
    [
        ({}, None, "Too few parts"),
        ({"blur_px": 2.2}, "focus", "close the aperture"),
        ({"gain": 2}, "clipping", "shorten the exposure"),
        ({"gain": 0.2}, "contrast", "Add light"),
        ({"exposure": 0.5}, "motion", "source.exposure_ms"),
    ],
)
def test_each_fault_of_the_picture_is_named_alone_with_its_remedy(cli, camera, topic, advice):
    out = cli("teach", washers(**camera), "--parts", 6).out
    reports = {line.split()[0].lower(): line for line in out.splitlines()}
    assert [name for name in TOPICS if not reports[name].endswith(": good")] == ([topic] if topic else [])
    assert (advice in out, "teach again" in out) == (True, bool(topic))


def test_a_file_is_replaced_only_on_request(cli, tmp_path):
    (tmp_path / "recipe.yaml").write_text("mine")
    status, _, err = cli("teach", washers(), "--parts", 2)
    assert (status, "--overwrite" in err, "Watching" in err) == (1, True, False)
    assert (tmp_path / "recipe.yaml").read_text() == "mine"
    assert cli("teach", washers(), "--parts", 2, "--overwrite").status == 0
    assert load_config(tmp_path / "recipe.yaml").part.bore


def test_stills_and_a_calibration_give_a_whole_job_in_millimetres(cli, tmp_path):
    (tmp_path / "good").mkdir()
    for seed in range(4):
        cv2.imwrite(str(tmp_path / f"good/{seed}.png"), belt(**WASHERS, seed=seed, start_fill=1).render(0))
    (tmp_path / "camera.yaml").write_text("calibration: {mm_per_px: 0.5}\ndetector: {min_radius_px: 10}")
    assert cli("teach", "good", "--config", "camera.yaml", "--out", "jobs/washer.yaml").status == 0
    job = load_config(tmp_path / "jobs/washer.yaml")
    assert 29.5 < job.part.outer_diameter_mm.min < 30 < job.part.outer_diameter_mm.max < 30.5
    assert (job.calibration.mm_per_px, job.detector.min_radius_px) == (0.5, 10)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"parts_in_view": 0, "frames": 5}, "No round part"),
        ({"bad_share": 0.5, "faults": ["oversize"], "min_fault_px": 6, "max_fault_px": 6}, "two sizes"),
    ],
)
def test_what_cannot_be_trusted_gives_no_recipe(cli, tmp_path, options, words):
    status, _, err = cli("teach", washers(**options), "--parts", 12)
    assert (status, words in err, (tmp_path / "recipe.yaml").exists()) == (1, True, False)
