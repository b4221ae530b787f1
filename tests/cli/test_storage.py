"""Runs under a quota, their replays, and the service's unit."""

import os
import shutil
import subprocess
import sys

import pytest

from lastream.outputs.segments import segments
from lastream.outputs.table_reader import first_complete_frame, has_rotated, read_table
from tests.runs import ROOT, line_count, manifest, sim, table, wait_until

pytestmark = pytest.mark.slow

JOB = "record: {min_free_mb: 0}\npart: {outer_diameter_px: {min: 40, max: 46}}\n"


def job(folder, storage):
    (folder / "job.yaml").write_text(f"{JOB}storage: {{{storage}}}")
    return "--config", folder / "job.yaml"


def size_mb(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def test_a_quota_changes_no_result_and_replay_names_what_is_gone(cli, tmp_path):
    source = sim(frames=300, paced=False)
    run = tmp_path / "runs/run"
    assert cli("run", source, *job(tmp_path, ""), "--out", "plain").status == 0
    assert cli("run", source, *job(tmp_path, "quota_mb: 8"), "--record", "--out", run).status == 0
    assert 5 < size_mb(run.parent) <= 8
    assert len(list((run / "circles").iterdir())) > 1
    for name in ("circles.csv", "parts.csv"):
        assert list(read_table(run, name)) == table(tmp_path / "plain" / name)
    assert all((run / row["crop"]).exists() for row in table(run / "parts.csv"))

    # Where the kept frames start depends on how the two recording threads shared the quota. A replay needs a few
    # frames to place its line, so it would record a part that crosses at once elsewhere: start clear of those.
    assert int(segments(run)[0].stem) > 0
    crossings = [int(row["frame"]) for row in table(run / "parts.csv") if row["crossed"] == "true"]
    while any(0 <= frame - int(segments(run)[0].stem) < 8 for frame in crossings):
        segments(run)[0].unlink()
    kept = sorted(run.rglob("*"))
    first = int(segments(run)[0].stem)
    status, out, _ = cli("replay", run, "--fast", "--out", "runs/again")
    assert (status, f"raw frames before frame {first} are gone" in out, "none in" in out) == (3, True, True)
    assert sorted(run.rglob("*")) == kept
    assert len(table(tmp_path / "runs/again/frames.csv")) == 300 - first


def test_a_replay_reads_across_segments_and_names_rotated_logs(cli, tmp_path):
    run = tmp_path / "run"
    (tmp_path / "job.yaml").write_text("record: {min_free_mb: 0, overlay: false}\nstorage: {quota_mb: 4}")
    source = sim(frames=150, paced=False, width_px=160, height_px=100, min_diameter_px=30, max_diameter_px=30)
    assert cli("run", source, "--config", "job.yaml", "--record", "--out", run).status == 0
    header, *rows = (run / "circles/00000001.csv").read_text().splitlines(keepends=True)
    later = next(number for number, row in enumerate(rows) if row.startswith("70,"))
    (run / "circles/00000001.csv").write_text("".join([header, *rows[:later]]))
    (run / "circles/00000002.csv").write_text("".join([header, *rows[later:]]))
    (run / "circles/00000003.csv").touch()  # as a kill can leave it
    assert cli("replay", run, "--fast").status == 0

    (run / "circles/00000001.csv").unlink()
    assert (has_rotated(run, "frames.csv"), first_complete_frame(run, "circles.csv")) == (False, 70)
    status, out, _ = cli("replay", run, "--fast")
    assert (status, "circles.csv is whole only from frame 70" in out, "same in 80 frames" in out) == (3, True, True)


def test_a_restart_after_a_kill_deletes_the_killed_runs_video_and_keeps_its_records(spawn, cli, tmp_path):
    options = ("--record", *job(tmp_path, "quota_mb: 8, station: line-1"))
    process = spawn("run", sim(), *options, "--no-display")
    parts = wait_until(lambda: next(tmp_path.glob("recordings/*/parts.csv"), None))
    wait_until(lambda: line_count(parts) > 3)
    assert "already running" in cli("run", sim(), *options).err
    process.kill()
    process.wait()
    records = parts.read_bytes()
    assert cli("run", sim(frames=150, paced=False), *options).status == 0
    assert size_mb(tmp_path / "recordings") <= 8
    assert (size_mb(parts.parent / "raw"), size_mb(parts.parent / "overlay"), parts.read_bytes()) == (0, 0, records)
    assert "rotated away" in cli("replay", parts.parent).err


def test_records_that_exceed_the_quota_are_kept_with_a_warning(cli, tmp_path):
    options = ("run", sim(frames=30), *job(tmp_path, "quota_gb: 0.001"))
    assert "quota" not in cli(*options, "--out", "first").err
    with (tmp_path / "first/parts.csv").open("ab") as file:
        file.write(bytes(2_000_000))
    status, _, err = cli(*options, "--out", "second")
    assert (status, "alone exceed the quota" in err, size_mb(tmp_path / "first") > 2) == (0, True, True)
    assert len(table(tmp_path / "second/parts.csv")) >= manifest("second")["totals"]["counted"] > 0


@pytest.mark.parametrize(
    ("storage", "cause"),
    [("quota_mb: 0", "quota_mb is 0"), ("quota_mb: 5, quota_gb: 1", "both set"), ("station: ../a", "letters, digits")],
)
def test_bad_settings_are_refused(cli, tmp_path, storage, cause):
    status, _, err = cli("run", sim(frames=5), *job(tmp_path, storage))
    assert (status, cause in err, (tmp_path / "recordings").exists()) == (1, True, False)


def test_part_records_are_synced_while_the_run_goes_on(cli, tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor)))
    assert cli("run", sim(frames=90), "--out", "run").status == 0
    parts = (tmp_path / "run/parts.csv").stat()
    sizes = [status.st_size for status in synced if status.st_ino == parts.st_ino]
    assert sizes[0] < sizes[-1] == parts.st_size


@pytest.mark.skipif(not (shutil.which("systemd-analyze") or os.environ.get("CI")), reason="needs systemd")
def test_systemd_accepts_the_example_unit(tmp_path):
    unit = tmp_path / "lastream.service"
    unit.write_text(
        (ROOT / "config/lastream.service").read_text().replace("/opt/lastream/bin/lastream", sys.executable)
    )
    verdict = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True, check=False)
    assert (verdict.returncode, "lastream" in verdict.stderr) == (0, False), verdict.stderr


def test_a_folder_with_any_letters_holds_a_recording_that_can_be_read(spawn, cli, record, tmp_path):
    """OpenCV is given the path of a video, and on Windows a pipe takes only the letters of one code page."""
    run = tmp_path / "Prüfung 検査"
    process = spawn("run", sim(frames=20, paced=False), "--out", run, "--no-display", *record, text=False)
    _, err = process.communicate(timeout=120)
    assert (process.returncode, b"WARN" in err) == (0, False), err
    (overlay,) = (run / "overlay").iterdir()
    assert cli("run", overlay, "--out", "again").status == 0
    assert manifest("again")["totals"]["frames"] == 20
