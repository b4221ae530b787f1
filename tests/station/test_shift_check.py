"""The start-of-shift check, on a running station."""

import time

import pytest

from lastream.config.folder import JobFolder
from lastream.outputs.controls import CheckState, JobState
from lastream.outputs.health import Fault
from lastream.sources import open_source
from tests.nests import running, sized
from tests.runs import sim, table, wait_until
from tests.shifts import BAD, EMPTY, GOOD, JOB, REQUIRED, bench


def kinds(station):
    return [kind.removeprefix("shift check ") for kind, _ in station.events("shift check")]


def test_known_bad_pictures_stay_out_of_the_totals_and_an_empty_nest_proves_nothing(tmp_path):
    with bench(JOB, tmp_path / "run") as station:
        station.show(GOOD)
        station.check(BAD, EMPTY)
        assert (station.controls.check().left, station.health.ready) == (1, False)
        station.show(BAD, BAD)
        assert (station.state, station.health.ready) == (CheckState.PASSED, True)
    assert [row["shift_check"] for row in table(tmp_path / "run/triggers.csv")] == ["", "true", "true", "true", ""]
    assert station.summary.triggers.verdicts == station.summary.verdicts == {"PASS": 1, "FAIL": 1, "UNKNOWN": 0}
    assert kinds(station) == ["begun", "passed"]
    assert "trigger 1 FAIL outer_diameter; trigger 3 FAIL outer_diameter" in station.events("shift check passed")[0][1]


def test_a_part_that_passes_is_a_fault_that_only_a_passed_check_ends(tmp_path):
    with bench(JOB, tmp_path / "first") as station:
        station.check(BAD, BAD)
        station.check(GOOD)
        assert "trigger 2 is known to be bad" in station.health.faults()[Fault.SHIFT_CHECK]
        station.show(BAD)
        assert (station.state, station.health.ready) == (CheckState.FAILED, False)
        wait_until(lambda: "due" in kinds(station))
    assert kinds(station) == ["begun", "passed", "begun", "failed", "ended", "due"]
    with bench(JOB, tmp_path / "second") as station:
        assert (list(station.health.faults()), station.health.ready) == ([Fault.SHIFT_CHECK], False)
        station.check(BAD)
        station.controls.cancel_check()
        wait_until(lambda: station.state is CheckState.FAILED)
        station.check(BAD, BAD)
        assert station.health.ready and not station.health.faults()


def test_a_required_pass_is_for_one_version_and_a_time_and_outlasts_a_restart(tmp_path, monkeypatch):
    path = tmp_path / "job.yaml"
    path.write_text(str(REQUIRED))
    with bench(path, tmp_path / "first") as station:
        assert (station.state, station.health.ready, station.health.faults()) == (CheckState.DUE, False, {})
        assert "Nothing can begin one" in wait_until(lambda: station.events("shift check due"))[0][1]
        station.check(BAD, BAD)
    with bench(path, tmp_path / "second", config_file=path) as station:
        assert station.health.ready
        station.reload(path, REQUIRED | {"part": sized(41)})
        wait_until(lambda: station.state is CheckState.DUE)
        station.reload(path, REQUIRED)
        wait_until(lambda: station.health.ready)
        for hours, is_ready in ((11.9, True), (12.1, False), (-1, False)):
            monkeypatch.setattr("lastream.station.shift_check.time", lambda hours=hours: time.time() + 3600 * hours)
            assert station.health.ready == is_ready


def test_a_reload_during_a_check_voids_it_but_its_parts_stay_out_of_the_totals(tmp_path):
    path = tmp_path / "job.yaml"
    path.write_text(str(REQUIRED))
    with bench(path, tmp_path / "run", config_file=path) as station:
        station.check(BAD)
        station.reload(path, REQUIRED | {"part": sized(41)})
        station.show(BAD)
        assert station.state is CheckState.DUE
    assert station.summary.triggers.counted == 0
    assert "came into force meanwhile" in station.events("shift check cancelled")[0][1]


@pytest.mark.slow
def test_lots_checks_and_changeovers_between_the_same_two_pictures_replay_exactly(cli, tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/1-large.yaml").write_text(str(JOB))
    (tmp_path / "jobs/2-small.yaml").write_text(str(JOB | {"part": sized(36)}))
    jobs = JobFolder(tmp_path / "jobs")
    with bench(jobs.start(), tmp_path / "run", jobs=jobs, record=True, lot="=A") as station:
        station.check(BAD, BAD, GOOD)
        station.check()
        station.begin_lot("B")
        station.controls.select(2)
        assert "being changed" in station.controls.begin_check()
        wait_until(lambda: station.controls.job.state is JobState.TAKEN)
        assert station.state is CheckState.NONE
        station.show(BAD)
        station.check(GOOD, GOOD, BAD)
    rows = [(row["job"], row["lot"], row["shift_check"]) for row in table(tmp_path / "run/triggers.csv")]
    of_check = [("2", "B", "true")] * 2
    assert rows == [("1", "'=A", "true")] * 2 + [("1", "'=A", ""), ("2", "B", ""), *of_check, ("2", "B", "")]
    assert cli("replay", "run", "--fast", "--out", "again").status == 0
    for name in ("parts.csv", "triggers.csv"):
        assert table(tmp_path / "again" / name) == table(tmp_path / "run" / name)


@pytest.mark.slow
def test_on_a_belt_exactly_the_checks_parts_are_left_out_and_the_replay_is_exact(cli, tmp_path):
    job = {"part": sized(30), "record": JOB["record"]}
    belt = open_source(sim(min_diameter_px=48, max_diameter_px=48, speed_px_per_frame=8))
    with running(belt, job, tmp_path / "run", record=True, lot="A") as run:
        wait_until(lambda: run.station.latest.result.totals.counted)
        run.controls.begin_check()
        wait_until(lambda: run.controls.check().left < 3)
        run.controls.begin_lot("B")
        wait_until(lambda: run.controls.check().state is CheckState.PASSED)
    crossed = [row for row in table(tmp_path / "run/parts.csv") if row["crossed"] == "true"]
    assert sum(row["shift_check"] == "true" for row in crossed) == 3 == len(crossed) - run.summary.counted
    assert cli("replay", "run", "--fast", "--out", "again").status == 0
    assert table(tmp_path / "again/parts.csv") == table(tmp_path / "run/parts.csv")


def test_a_job_that_only_counts_refuses_a_check(tmp_path):
    with running(open_source(sim()), {}, tmp_path / "run") as run:
        assert "only counts" in run.controls.begin_check() and run.station.health.ready
