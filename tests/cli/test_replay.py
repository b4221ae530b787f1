import itertools
import json
import time

import cv2
import numpy as np
import pytest

from lastream.outputs.segments import read_segment, segments
from lastream.pipeline import Pipeline
from tests.runs import belt, manifest, sim, table

pytestmark = pytest.mark.slow

SAME = "same circles and parts"


@pytest.fixture
def run(cli, tmp_path):
    """A recording in segments of five frames."""
    (tmp_path / "job.yaml").write_text("record: {segment_mb: .18, overlay: false, min_free_mb: 0}\ndetector: {seed: 7}")
    assert cli("run", sim(frames=50, paced=False), "--record", "--config", "job.yaml", "--out", "run").status == 0
    return tmp_path / "run"


def assert_exact(cli, folder):
    status, out, _ = cli("replay", folder, "--fast", "--out", "again")
    assert (status, SAME in out) == (0, True)
    for name in ("circles.csv", "parts.csv"):
        assert table(folder / name) == table(folder.parent / "again" / name) != []


@pytest.mark.parametrize("colour", [False, True])
def test_a_live_run_that_dropped_frames_replays_exactly(cli, record, tmp_path, monkeypatch, colour):
    step = Pipeline.step
    steps = itertools.count()

    def step_slowly_once(*arguments, **options):
        if next(steps) == 9:
            time.sleep(0.06)
        return step(*arguments, **options)

    monkeypatch.setattr(Pipeline, "step", step_slowly_once)
    assert cli("run", sim(frames=50, colour=colour), *record, "--out", "run").status == 0
    assert manifest(tmp_path / "run")["totals"]["dropped"] > 0
    assert_exact(cli, tmp_path / "run")


def test_16_bit_frames_of_odd_size_replay_exactly(cli, record, tmp_path):
    (tmp_path / "frames").mkdir()
    source = belt(width_px=321, height_px=199)
    for index in range(25):
        cv2.imwrite(str(tmp_path / f"frames/{index}.png"), source.render(index).astype(np.uint16) * 16 + 3)
    assert cli("run", "frames", *record, "--out", "run").status == 0
    assert next(read_segment(segments(tmp_path / "run")[0])).image.dtype == np.uint16
    assert_exact(cli, tmp_path / "run")


def test_a_replay_keeps_the_recorded_times_and_configuration(cli, run):
    assert cli("replay", run, "--out", "again").status == 0
    again = manifest(run.parent / "again")
    assert again["totals"]["duration_s"] >= 49 / 60
    assert again["config"] == manifest(run)["config"]


def test_another_configuration_shows_what_differs(cli, run):
    (run.parent / "other.yaml").write_text("detector: {min_radius_px: 17}")
    status, out, _ = cli("replay", run, "--fast", "--config", "other.yaml")
    assert (status, SAME in out) == (4, False)
    assert "circles in the run" in out
    assert "inner_diameter_px was" in out


def test_a_different_count_exits_with_3_and_not_4(cli, run):
    (run.parent / "other.yaml").write_text("detector: {min_radius_px: 60, max_radius_px: 80}")
    assert cli("replay", run, "--fast", "--config", "other.yaml", "--out", "again").status == 3
    assert manifest(run.parent / "again")["totals"]["counted"] != manifest(run)["totals"]["counted"]


def test_one_changed_value_is_found(cli, run):
    lines = (run / "circles.csv").read_text().splitlines(keepends=True)
    frame, track_id, _, rest = lines[40].split(",", 3)
    lines[40] = ",".join((frame, track_id, "1.0000", rest))
    (run / "circles.csv").write_text("".join(lines))
    status, out, _ = cli("replay", run, "--fast")
    assert (status, "differ in 1 of 50 frames" in out, f"frame {frame}: x_px was 1.0000" in out) == (4, True, True)


def test_gaps_are_named(cli, run):
    for number in (8, 3, 2):
        segments(run)[number].unlink()
    segments(run)[-1].unlink()
    status, out, _ = cli("replay", run, "--fast")
    assert (status, "lacks 20 frames: 10-19, 40-49" in out) == (3, True)


def test_a_damaged_segment_is_named_and_the_rest_is_replayed(cli, run):
    path = segments(run)[1]
    path.write_bytes(path.read_bytes()[:-100])
    status, out, err = cli("replay", run, "--fast")
    assert (status, path.name in err, "lacks 1 frame: 9" in out, "49 frames" in out) == (1, True, True, True)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda run: (run / "run.json").unlink(), "not a run folder"),
        (lambda run: (run / "run.json").write_text("{"), "damaged"),
        (lambda run: (run / "run.json").write_text(json.dumps({"format_version": 4})), "format version 4"),
        (lambda run: [path.unlink() for path in segments(run)], "--record"),
        (lambda run: (run / "parts.csv").write_text("part_id;frame\n"), "no column 'part_id'"),
    ],
)
def test_a_folder_that_cannot_be_replayed_says_why(cli, run, damage, cause):
    damage(run)
    status, _, err = cli("replay", run, "--out", "again")
    assert (status, cause in err, (run.parent / "again").exists()) == (1, True, False)


def test_a_recording_of_only_the_seconds_around_rejects_can_be_replayed_and_taught_from(cli, tmp_path):
    limits = "part: {outer_diameter_px: {min: 47, max: 49}, rim_defect_px: {max: %s}}\n"
    (tmp_path / "job.yaml").write_text(limits % 1.5 + "record: {around_s: 0.8, min_free_mb: 0, overlay_every: 20}")
    (tmp_path / "loose.yaml").write_text("part: {outer_diameter_px: {min: 30, max: 70}}")
    washers = {"min_diameter_px": 48, "max_diameter_px": 48, "speed_px_per_frame": 8, "min_fault_px": 3}
    source = sim(**washers, frames=1500, bad_share=0.04, paced=False)
    assert cli("run", source, "--record", "--config", "job.yaml", "--out", "run").status == 0
    rejects = [int(row["frame"]) for row in table("run/parts.csv") if row["reasons"] and row["crossed"] == "true"]
    kept = [frame.index for path in segments(tmp_path / "run") for frame in read_segment(path)]
    assert len(rejects) > 2 and kept == sorted(set(kept)) and len(kept) < 900
    assert {frame + step for frame in rejects for step in range(-40, 40)} & set(range(1500)) <= set(kept)

    status, out, _ = cli("replay", "run", "--fast", "--out", "again")
    assert (status, "Changes  none" in out) == (0, True)
    assert set(rejects) <= {int(row["frame"]) for row in table("again/parts.csv") if row["reasons"]}
    status, out, _ = cli("replay", "run", "--fast", "--config", "loose.yaml")
    assert (status, "FAIL to PASS" in out) == (3, True)
    assert " used, and " in cli("teach", "run", "--out", "taught.yaml").out
    assert Pipeline("taught.yaml").config.part.outer_diameter_px.max == pytest.approx(48, abs=1)
