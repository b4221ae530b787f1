"""What a live station keeps over a restart."""

import errno
import os
import shutil
from collections import Counter

import pytest

import lastream
from lastream.outputs.controls import CheckState
from lastream.outputs.totals import MAX_KEPT_LOTS, JobLot, Totals
from lastream.station.memory import restore_state
from lastream.station.shift_check import CheckRecord
from lastream.station.state_file import StateFile, StationState
from lastream.values.part import PartKind
from tests.runs import line_count, sim, table, wait_until
from tests.shifts import BAD, GOOD, JOB, bench

NAMED = JOB | {"storage": {"station": "line"}}
LOT = '=A, "é"'


@pytest.fixture
def file(tmp_path):
    return StateFile(tmp_path, "line")


@pytest.fixture
def killed(tmp_path, file):
    """A run as a kill leaves it just after its first save: none of its rows is in the state file."""
    with bench(NAMED, tmp_path / "killed", lot="old") as station:
        at_start = file.path.read_bytes()
        station.show(GOOD)
        station.begin_lot(LOT)
        station.show(GOOD, BAD, GOOD)
        station.check(GOOD)
    file.path.write_bytes(at_start)
    return station.folder


def counts(file):
    """For each lot, its number of triggers and whether its totals are marked as partial."""
    return {key.lot: (totals.triggers.counted, totals.is_partial) for key, totals in restore_state(file)[0].totals}


def test_a_lot_continues_until_another_is_given_and_an_earlier_lot_resumes_its_totals(tmp_path, file):
    for number, (given, lot) in enumerate([("A", "A"), (None, "A"), ("", ""), ("A", "A")]):
        with bench(NAMED, tmp_path / f"{number}", lot=given) as station:
            station.show(GOOD)
        assert [row["lot"] for row in table(station.folder / "triggers.csv")] == [lot]
        assert any("Going on" in message for _, message in station.events("lot")) == (number == 1)
        shutil.rmtree(station.folder)  # a run that has ended is never read again
    assert counts(file) == {"": (1, False), "A": (3, False)} and not restore_state(file)[1]


def test_after_a_kill_the_rows_give_the_totals_the_lot_and_a_failed_check(tmp_path, file, killed):
    with (killed / "triggers.csv").open("a") as rows:
        rows.write("9,0.1,PASS")  # half a row
    with bench(NAMED, tmp_path / "next") as station:
        assert (station.controls.lot, station.state) == (LOT, CheckState.FAILED)
        station.show(BAD)
    assert counts(file) == {"old": (1, False), LOT: (4, False)} and not station.events("state")
    assert restore_state(file)[0].totals[-1][1].triggers.reasons == {"outer_diameter": 2}


@pytest.mark.parametrize("mishap", ["moved", "edited"])
def test_rows_that_cannot_be_read_mark_the_totals_and_are_a_warning(tmp_path, file, killed, mishap):
    if mishap == "moved":
        killed.rename(tmp_path / "elsewhere")
    else:
        (killed / "triggers.csv").write_text("frame;verdict\n1;PASS\n")
    with bench(NAMED, tmp_path / "next") as station:
        pass
    assert "may lack the last parts" in station.events("state not restored")[0][1]
    assert counts(file)[station.controls.lot][1]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: text.replace('"counted": 1', '"counted": 7'),
        lambda text: text.replace('"format_version": 1', '"format_version": 2'),
        lambda text: "[]",
    ],
)
def test_a_damaged_file_is_a_warning_and_gives_no_total(tmp_path, file, damage):
    totals = Totals({})
    totals.add_part(JobLot("job", "abc", "A"), PartKind(True), 0.0)
    file.write(StationState("run", JobLot("job", "abc", "A"), list(totals.by_lot.items())))
    assert restore_state(file)[0].totals == list(totals.by_lot.items())
    file.path.write_text(damage(file.path.read_text()))
    state, (warning,) = restore_state(file)
    assert state == StationState() and "start from 0" in warning.message and not warning.is_good_news


def test_a_file_that_cannot_be_written_is_a_warning_then_and_at_the_next_start(tmp_path, file, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with bench(NAMED, tmp_path / "first", lot="A") as station:
        station.show(GOOD)
    monkeypatch.setattr("lastream.station.state_file.write_atomically", refuse)
    with bench(NAMED, tmp_path / "second") as station:
        station.show(GOOD)
        assert station.health.ready and not station.health.faults()
    assert ["No space" in message for _, message in station.events("state not saved")] == [True]
    monkeypatch.undo()
    with bench(NAMED, tmp_path / "third") as station:
        assert station.controls.lot == "A"
    assert station.events("state not restored") and counts(file) == {"A": (1, True)} and not restore_state(file)[1]


def test_a_start_deletes_the_draft_that_a_kill_left_long_ago(tmp_path):
    draft = tmp_path / ".lastream-1.new"
    draft.touch()
    os.utime(draft, (1e9, 1e9))
    with bench(NAMED, tmp_path / "run"):
        assert not draft.exists()


def test_two_stations_of_one_name_do_not_write_over_each_other(tmp_path, file):
    with bench(NAMED, tmp_path / "first", lot="A") as first, bench(NAMED, tmp_path / "second", lot="B"):
        first.begin_lot("C")
        assert "storage.station" in wait_until(lambda: first.events("state not saved"))[0][1]
    assert restore_state(file)[0].in_force.lot == "B"


def test_a_check_that_a_kill_cut_off_gets_its_outcome_at_the_next_start(file):
    file.write(StationState(check=CheckRecord(is_running=True)))
    state, warnings = restore_state(file)
    assert (state.check, [event.kind for event in warnings]) == (CheckRecord(), ["shift check cancelled"])


def test_only_the_latest_lots_are_kept():
    totals = Totals({})
    for number in range(MAX_KEPT_LOTS + 5):
        totals.enter(JobLot("", "", f"empty {number}"), 0.0)
        totals.enter(JobLot("", "", f"{number}"), 0.0)
        totals.add_part(JobLot("", "", f"{number}"), PartKind(True), 0.0)
    assert [key.lot for key in totals.by_lot] == [f"{number}" for number in range(5, MAX_KEPT_LOTS + 5)]


def test_a_run_of_a_file_saves_no_state(tmp_path):
    lastream.run(sim(paced=False, frames=5), out=tmp_path / "run", lot="A", realtime=True)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.slow
def test_the_totals_agree_with_the_rows_through_kills(spawn, tmp_path, file):
    products = "{small: {outer_diameter_px: {min: 41, max: 45}}, '=big': {outer_diameter_px: {min: 47, max: 51}}}"
    (tmp_path / "caps.yaml").write_text(f"{{storage: {{station: line}}, part: {{products: {products}}}}}")
    belt = sim(speed_px_per_frame=8, parts_in_view=8)
    rows = []
    for out, lot in (("first", ["--lot", "A"]), ("second", [])):
        process = spawn("run", belt, "--no-display", "--config", "caps.yaml", "--out", out, *lot)
        wait_until(lambda out=out: line_count(tmp_path / out / "parts.csv") > 8)
        process.kill()
        said = process.communicate()[1]
        rows += [row for row in table(tmp_path / out / "parts.csv") if row["crossed"] == "true"]
    state, warnings = restore_state(file)
    ((key, totals),) = state.totals
    assert key == ("caps", rows[0]["job_id"], "A") and not warnings and "last run's lot, A" in said
    assert Counter(totals.parts.verdicts) == Counter(row["verdict"] for row in rows)
    assert totals.parts.classes == Counter(row["class"].lstrip("'") for row in rows)
    assert totals.parts.reasons == Counter(reason for row in rows for reason in row["reasons"].split())
