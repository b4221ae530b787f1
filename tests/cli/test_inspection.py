"""A recipe through `run`, `replay` and `inspect`."""

import math

import cv2
import pytest

from lastream.outputs import crops
from tests.runs import belt, manifest, sim, table

pytestmark = pytest.mark.slow

WASHERS = {"min_diameter_px": 60, "max_diameter_px": 60, "parts_in_view": 5, "speed_px_per_frame": 12, "exposure": 0.05}
BELT = WASHERS | {"frames": 110, "end_empty": True, "bad_share": 0.5, "faults": ["oversize", "burr"], "min_fault_px": 3}
RECIPE = "part: {outer_diameter_mm: {min: 29.7, max: %s}, rim_defect_mm: {max: 0.5}}\n"


@pytest.fixture
def job(tmp_path):
    settings = "calibration: {mm_per_px: 0.5}\nrecord: {min_free_mb: 0, overlay: false}\n"
    (tmp_path / "job.yaml").write_text(RECIPE % 30.3 + settings)
    return "--config", "job.yaml"


@pytest.fixture
def rows(cli, job, tmp_path):
    """The rows of a recorded run, each with the simulated part that it is about."""
    assert cli("run", sim(**BELT, paced=False), *job, "--record", "--out", "run").status == 0
    source = belt(**BELT)
    found = [row | {"part": part_of(source, row)} for row in table(tmp_path / "run/parts.csv")]
    assert sorted(row["part"] for row in found) == sorted(source.parts)
    assert {row["part"].fault for row in found} == {"", "oversize", "burr"}
    return found


def place(row, prefix=""):
    return float(row[f"{prefix}x_px"]), float(row[f"{prefix}y_px"])


def part_of(source, row):
    return min(source.placed(int(row["frame"])), key=lambda placed: math.dist(placed[1:], place(row))).part


def test_the_table_has_verdicts_millimetres_and_the_place_of_each_defect(rows, tmp_path):
    for row in rows:
        part = row["part"]
        expected = {"": ("PASS", ""), "oversize": ("FAIL", "outer_diameter"), "burr": ("FAIL", "burr")}[part.fault]
        assert (row["verdict"], row["reasons"]) == expected
        assert float(row["outer_diameter_mm"]) == pytest.approx(part.outer_radius_px, abs=0.08)
        if part.fault == "burr":
            x, y = place(row)
            reach = part.outer_radius_px
            burr = (x + reach * math.cos(part.fault_rad), y + reach * math.sin(part.fault_rad))
            assert math.dist(place(row, "defect_"), burr) < 6
    bad = sum(bool(row["part"].fault) for row in rows)
    assert manifest(tmp_path / "run")["totals"]["verdicts"] == {"PASS": len(rows) - bad, "FAIL": bad, "UNKNOWN": 0}


def test_each_part_that_did_not_pass_has_a_crop_of_its_frames_own_pixels(rows, tmp_path):
    rejects = [row for row in rows if row["verdict"] != "PASS"]
    assert sorted((tmp_path / "run/rejects").iterdir()) == sorted(tmp_path / "run" / row["crop"] for row in rejects)
    for row in rejects:
        crop = cv2.imread(str(tmp_path / "run" / row["crop"]), cv2.IMREAD_UNCHANGED)
        frame = belt(**BELT).render(int(row["frame"]))
        left, top = cv2.minMaxLoc(cv2.matchTemplate(frame, crop, cv2.TM_SQDIFF))[2]
        height, width = crop.shape
        x, y = place(row)
        assert (frame[top : top + height, left : left + width] == crop).all()
        assert left < x - 30 < x + 30 < left + width and top < y - 30 < y + 30 < top + height


def test_parts_cut_off_by_the_end_of_a_run_have_crops_too(cli, job, tmp_path):
    cli("run", sim(**WASHERS, paced=False), *job, "--max-frames", 30, "--out", "run")
    uncrossed = [row for row in table(tmp_path / "run/parts.csv") if row["crossed"] == "false"]
    assert {row["verdict"] for row in uncrossed} == {"UNKNOWN"}
    assert all((tmp_path / "run" / row["crop"]).is_file() for row in uncrossed)


def test_crops_that_cannot_be_saved_are_reported(cli, job, monkeypatch):
    monkeypatch.setattr(crops, "RESERVE_MB", math.inf)
    status, out, _ = cli("run", sim(**BELT, paced=False), *job, "--max-frames", 30)
    assert (status, "Lost     rejects" in out) == (1, True)


def test_a_replay_is_exact(cli, rows, tmp_path):
    status, out, _ = cli("replay", "run", "--fast", "--out", "again")
    assert (status, f"none in {len(rows)} verdicts" in out) == (0, True)
    for name in ("parts.csv", *(row["crop"] for row in rows if row["crop"])):
        assert (tmp_path / "again" / name).read_bytes() == (tmp_path / "run" / name).read_bytes()


def test_a_replay_lists_the_verdicts_that_another_recipe_changes(cli, rows, tmp_path):
    (tmp_path / "wider.yaml").write_text(RECIPE % 34)
    status, out, _ = cli("replay", "run", "--config", "wider.yaml", "--fast", "--out", "again")
    oversize = (row for row in rows if row["part"].fault == "oversize")
    freed = sorted(oversize, key=lambda row: (int(row["frame"]), int(row["part_id"])))
    changes = [(row["part_id"], row["was"], row["now"]) for row in table(tmp_path / "again/changes.csv")]
    assert (status, changes) == (3, [(row["part_id"], "FAIL", "PASS") for row in freed])
    assert all(f"part {row['part_id']}, frame {row['frame']}: FAIL -> PASS" in out for row in freed)
    assert "outer_diameter_mm was {min: 29.7, max: 30.3}" in out


def test_stills_get_the_runs_measurements_and_verdicts(cli, job, rows, tmp_path):
    names = [f"{row['part_id']}.png" for row in rows]
    for name, row in zip(names, rows, strict=True):
        cv2.imwrite(str(tmp_path / name), belt(**BELT).render(int(row["frame"])))
    assert cli("inspect", *names, *job, "--out", "stills").status == 0
    stills = table(tmp_path / "stills/parts.csv")
    assert list(stills[0]) == ["source", *table(tmp_path / "run/parts.csv")[0]]
    for name, row in zip(names, rows, strict=True):
        (same,) = (still for still in stills if still["source"] == name and math.dist(place(still), place(row)) < 2)
        assert (same["verdict"], same["reasons"]) == (row["verdict"], row["reasons"])
        for column in ("outer_diameter_mm", "inner_diameter_mm"):
            assert float(same[column]) == pytest.approx(float(row[column]), abs=0.04)
    assert all((tmp_path / "stills" / still["crop"]).is_file() == (still["verdict"] != "PASS") for still in stills)


def test_millimetres_with_no_calibration_are_refused_before_anything_is_made(cli, tmp_path):
    (tmp_path / "job.yaml").write_text(RECIPE % 30.3)
    status, _, err = cli("run", sim(), "--config", "job.yaml", "--out", "run")
    assert (status, "outer_diameter_mm needs a calibration" in err, (tmp_path / "run").exists()) == (1, True, False)


def test_an_edited_table_is_named(cli, rows, tmp_path):
    parts = tmp_path / "run/parts.csv"
    parts.write_text(parts.read_text().replace(rows[0]["x_px"], "middle"))
    status, _, err = cli("replay", "run", "--fast")
    assert (status, "parts.csv is not as lastream wrote it" in err) == (1, True)
