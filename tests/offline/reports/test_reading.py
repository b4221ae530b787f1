"""Folders in every state, files that were saved again, and bad arguments."""

import sys

import pytest

from tests.offline.reports.folders import make_run, needs_report, sized, write_table

pytestmark = needs_report

PARTS = sized([20.01, 19.98, 20.03] * 4) + sized([20.25], verdict="FAIL", reasons="outer_diameter", detail="a, é")


@pytest.fixture
def run(tmp_path):
    return make_run(tmp_path / "run", PARTS)


def edit(path, change):
    changed = change(path.read_text(encoding="utf-8"))
    path.write_bytes(changed if isinstance(changed, bytes) else changed.encode())


def undated(text):
    return text.partition("Made by")[0]


@pytest.mark.parametrize("tail", ["14,13,true,PASS,,,,1,,,2", '14,13,true,FAIL,gap,"a,', "\0" * 200_000])
def test_half_a_last_line_is_skipped(report, tmp_path, tail):
    run = make_run(tmp_path / "run", PARTS, length_s=None)
    whole = report(run)
    for name in ("parts.csv", "frames.csv", "events.csv"):
        edit(run / name, lambda text: text + tail)
    assert undated(report(run)) == undated(whole)
    assert "still going or was killed" in whole
    assert "Counted 13 " in whole


def test_a_log_in_segments_is_read_and_its_deleted_start_is_noted(report, run):
    (run / "frames.csv").unlink()
    for number in (3, 4):
        write_table(run / f"frames/{number:08}.csv", ["time_s", "dropped_before", "latency_ms"], [(number, 1, number)])
    (run / "frames/00000005.csv").touch()
    text = report(run)
    assert "2 2 50.00 % 3.00 ms 4.00 ms" in text
    assert "Latency and drops are from 2026-03-02 06:00:03 UTC on" in text


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("true", "TRUE").replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.rstrip(),
        lambda text: text + ",,,,,,,,,,\n\n",
        lambda text: "\n".join([text.splitlines()[0].upper(), *reversed(text.splitlines()[1:]), ""]),
    ],
)
def test_a_table_saved_by_a_spreadsheet_gives_the_same_report(report, run, save):
    before = report(run)
    edit(run / "parts.csv", save)
    assert undated(report(run)) == undated(before)


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda text: text.replace(",", ";"), "semicolons"),
        (lambda text: text.replace("20.25", '"20,25"'), "20,25"),
        (lambda text: text.replace("20.25", "20,25"), "in line 14"),
        (lambda text: text.replace("20.25", "inf"), "row 14"),
        (lambda text: text.replace("true", "WAHR"), "'WAHR' for crossed"),
        (lambda text: text.encode("cp1252"), "not in UTF-8"),
        (lambda text: text.encode("utf-16"), "not in UTF-8"),
        (lambda text: text.replace("outer_diameter_mm", "size"), "no column 'outer_diameter_mm'"),
        (lambda text: text + text.splitlines(keepends=True)[1], "part 1 has two rows"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused(cli, run, tmp_path, save, cause):
    edit(run / "parts.csv", save)
    status, _, error = cli("report", run)
    assert status == 1
    assert cause in error
    assert "parts.csv" in error
    assert not (tmp_path / "report.html").exists()


def test_missing_rows_and_a_damaged_run_are_pointed_out(report, run, tmp_path):
    edit(run / "parts.csv", lambda text: "".join(text.splitlines(keepends=True)[:-1]))
    (make_run(tmp_path / "cut", PARTS) / "run.json").write_text("")
    text = report(tmp_path)
    assert "has 12 rows, but the run recorded 13 parts" in text
    assert "A run is left out" in text


def test_only_a_report_is_replaced(cli, report, run, tmp_path):
    (tmp_path / "mine.html").write_text("<html>lastream report</html>")
    for path in (tmp_path / "mine.html", run / "parts.csv"):
        before = path.read_bytes()
        status, _, error = cli("report", run, "--out", path)
        assert (status, path.read_bytes()) == (1, before)
        assert "is not a lastream report" in error
    assert "Counted 13 " in report(run)
    assert "Counted 2 " in report(run, "--to", "2026-03-02T06:00:02")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--from", "02/03/2026"], "is not a time"),
        (["--from", "2026-03-03", "--to", "2026-03-02"], "must be before"),
        (["--zone", "Europe/Berlin", "--from", "2026-10-25T02:30"], "clocks change"),
        (["--zone", "Mars"], "not a time zone"),
        (["--master", "20,003"], "with a point"),
        (["--master", "inner_diameter_mm=10"], "one of: outer_diameter_mm"),
        (["nowhere"], "does not exist"),
        (["run/parts.csv"], "is a file"),
        (["--out", "run"], "it is a folder"),
    ],
)
def test_bad_arguments_are_explained(cli, run, arguments, cause):
    status, _, error = cli("report", run, *arguments)
    assert status == 1
    assert cause in error


def test_a_missing_extra_is_named(cli, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "--extra report" in cli("report", run).err
