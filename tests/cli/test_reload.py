"""A recipe that changes while the station runs, and identities across restarts."""

import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from lastream.config.folder import JobFolder
from lastream.config.history import History
from lastream.sources import open_source
from lastream.station import reloading
from lastream.station.admission import admit
from tests.nests import running
from tests.runs import line_count, manifest, sim, table, wait_until

pytestmark = pytest.mark.slow

BELT = sim(min_diameter_px=48, max_diameter_px=48, speed_px_per_frame=5)
FITS = "record: {min_free_mb: 0}\npart: {outer_diameter_px: {min: 47, max: 49}}"
TOO_TIGHT = FITS.replace("max: 49", "max: 47.5")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGUSR1")
def test_a_reload_is_checked_lets_parts_in_view_finish_and_replays_exactly(spawn, tmp_path):
    job = tmp_path / "job.yaml"
    run = tmp_path / "run"
    job.write_text(FITS)
    process = spawn("run", BELT, "--config", job, "--out", run, "--no-display", "--record")
    wait_until(lambda: line_count(run / "parts.csv") > 2)
    attempts = {
        FITS.replace("49", "4"): "must be less than max",
        FITS.replace("_px", "_mm"): "needs a calibration",
        FITS + "\ndetector: {min_radius_px: 10}": "detector changed",
        "": "is empty",
        "{}": "only a restart",
        TOO_TIGHT: "Recipe 2 judges",
    }
    for text, answer in attempts.items():
        job.write_text(text)
        process.send_signal(signal.SIGUSR1)
        wait_until(lambda answer=answer: answer in (run / "events.csv").read_text())
    wait_until(lambda: (run / "parts.csv").read_text().count("FAIL") > 1)
    process.terminate()
    assert process.wait(60) == 0

    (change,) = table(run / "recipes.csv")
    confirmed = {row["track_id"]: int(row["frame"]) for row in reversed(table(run / "circles.csv"))}
    parts = [part for part in table(run / "parts.csv") if part["crossed"] == "true"]
    for part in parts:
        is_old = confirmed[part["part_id"]] < int(change["frame"])
        assert (part["recipe"], part["verdict"]) == (("1", "PASS") if is_old else ("2", "FAIL"))
    assert any(part["recipe"] == "1" and int(part["frame"]) >= int(change["frame"]) for part in parts)

    assert spawn("replay", run, "--fast", "--no-display", "--out", "again").wait(60) == 0
    assert (tmp_path / "again/parts.csv").read_bytes() == (run / "parts.csv").read_bytes()


def test_the_command_reloads_a_saved_job_and_shows_the_answer(cli, spawn):
    job = Path("job.yaml")
    parts = Path("run/parts.csv")
    job.write_text(FITS)
    spawn("run", BELT, "--config", job, "--out", "run", "--no-display")
    wait_until(lambda: line_count(parts) > 1)
    job.write_text(TOO_TIGHT)  # saved, but never asked for
    rows = line_count(parts)
    wait_until(lambda: line_count(parts) > rows + 1)
    job.write_text(TOO_TIGHT[:-4])
    status, _, err = cli("reload", job)
    assert (status, f"keeps version {manifest('run')['job_id']}" in err) == (1, True)
    assert table("run/recipes.csv") == []
    job.write_text(TOO_TIGHT)
    status, out, _ = cli("reload", job)
    wait_until(lambda: "FAIL" in parts.read_text())
    (change,) = table("run/recipes.csv")
    assert (status, f"as version {change['job_id']}" in out) == (0, True)
    assert not list(History(job).folder.glob("reload-*"))


def test_each_station_on_a_job_answers_and_no_other(cli, tmp_path, monkeypatch):
    first, second = tmp_path / "1.yaml", tmp_path / "2.yaml"
    for path in (first, second):
        path.write_text(FITS)
    with ExitStack() as stations:
        runs = []
        for name, number in {"a": 1, "b": 1, "c": 2}.items():
            jobs = JobFolder(tmp_path)
            job = jobs.start(number)
            admit(job, jobs.file_of(number), print)
            runs.append(stations.enter_context(running(open_source(BELT), job, tmp_path / name, jobs=jobs)))
            stations.enter_context(closing(reloading.ReloadListener(runs[-1].controls, name)))
        first.write_text(TOO_TIGHT)
        second.write_text("part: {")
        answers = reloading.request_reload(first)
        assert {name: answer.refusal for name, answer in answers.items()} == {"a": "", "b": ""}
        wait_until(lambda: runs[0].controls.job_id == runs[1].controls.job_id == answers["a"].job_id)
        assert runs[2].controls.job_id != answers["a"].job_id
        status, _, err = cli("reload", second)
        assert (status, err.count("refused"), "Run c" in err) == (1, 1, True)
    monkeypatch.setattr(reloading, "FIRST_STATION_S", 0.3)
    Path("unused.yaml").write_text(FITS)
    for path, cause in {first: "No station answered", "unused.yaml": "has run", "typo.yaml": "no job file"}.items():
        status, _, err = cli("reload", path)
        assert (status, cause in err) == (1, True)


def test_two_starts_never_give_the_same_identity(cli, tmp_path):
    uids = []
    for name in "ab":
        assert cli("run", sim(frames=30), "--out", name).status == 0
        rows = table(tmp_path / name / "parts.csv")
        assert [row["uid"] for row in rows] == [f"{manifest(name)['run_id']}-{row['part_id']}" for row in rows]
        uids += [row["uid"] for row in rows]
    assert len(set(uids)) == len(uids) > 2
