"""Files that another program has open, which Windows neither replaces nor deletes."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest

import lastream
from lastream.station.admission import save_job
from lastream.station.state_file import StateFile, StationState
from lastream.system import files
from lastream.values.errors import OutputError
from tests.desktop import open_in_excel
from tests.offline.batch.archive import statuses, video
from tests.runs import manifest, sim, table

OPEN = "open in another program"


@pytest.fixture(autouse=True)
def little_patience(monkeypatch, tmp_path):
    monkeypatch.setattr(files, "IN_USE_PATIENCE_S", 0.1)
    monkeypatch.chdir(tmp_path)


def run_holding(*names):
    """Run with these files open in another program, from the first part until the run has ended."""
    with ExitStack() as excel:
        waiting = list(names)

        def open_files(_):
            while waiting:
                excel.enter_context(open_in_excel(Path("run", waiting.pop())))

        summary = lastream.run(sim(frames=150, paced=False), out="run", on_part=open_files)
    assert not waiting
    return summary


def test_a_file_that_a_virus_scanner_soon_closes_is_replaced(monkeypatch, tmp_path):
    monkeypatch.setattr(files, "IN_USE_PATIENCE_S", 60)
    state = StateFile(tmp_path, "line-1")
    state.write(StationState("first"))
    with ExitStack() as scanner:
        scanner.enter_context(open_in_excel(state.path))
        monkeypatch.setattr(files.time, "sleep", lambda _: scanner.close())
        state.write(StationState("second"))
    assert (state.read().run_id, list(tmp_path.iterdir())) == ("second", [state.path])


def test_tables_that_are_opened_during_a_run_lose_no_row():
    summary = run_holding("parts.csv", "frames.csv", "circles.csv", "events.csv")
    assert len(table("run/parts.csv")) == summary.counted + summary.uncrossed > 2
    assert len(table("run/frames.csv")) == manifest("run")["totals"]["frames"] == 150


def test_the_totals_go_beside_a_run_json_that_stays_open():
    with pytest.raises(OutputError, match=rf"{OPEN}.*run\.new\.json"):
        run_holding("run.json")
    spare = json.loads(Path("run/run.new.json").read_text())
    assert (spare["totals"]["frames"], spare["run_id"]) == (150, manifest("run")["run_id"])


def test_an_open_job_stays_whole_and_can_be_saved_later():
    job = Path("job.yaml")
    text = "part: {outer_diameter_px: {min: 40, max: 46}}\n"
    save_job(job, text, {}, "taught")
    before = job.read_text()
    with open_in_excel(job), pytest.raises(OutputError, match=OPEN):
        save_job(job, text.replace("46", "47"), {}, "taught")
    assert job.read_text() == before
    save_job(job, text.replace("46", "47"), {}, "taught")
    assert "47" in job.read_text()


@pytest.mark.slow
def test_a_batch_and_a_report_name_the_open_file_and_work_once_it_is_closed(cli):
    batch = "batch", video(Path("a.avi"), frames=40), "--out", "out"
    report = "report", "out/a", "--out", "report.html"
    assert cli(*batch).status == 0
    with open_in_excel("out/a/parts.csv"):
        assert cli(*report).status == 0
    for command, name in ((batch, "out/summary.csv"), (report, "report.html")):
        before = Path(name).read_bytes()
        with open_in_excel(name):
            status, _, err = cli(*command)
        assert (status, Path(name).name in err, OPEN in err, Path(name).read_bytes()) == (1, True, True, before)
        status, _, err = cli(*command)
        assert (status, "Running" in err) == (0, False)
    assert statuses(Path("out")) == {"a.avi": "done"}
