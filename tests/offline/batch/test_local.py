import ctypes
import os
import socket
import subprocess
import sys
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from pathlib import Path

import cv2
import pytest

from lastream.offline.batch.task import one_core, usable_cores
from lastream.offline.batch.workers import LocalWorkers
from tests.desktop import OWN_CONSOLE, WINDOWS, press
from tests.nests import saved
from tests.offline.batch.archive import RECIPE, Mishaps, has_ended, statuses, tables, video
from tests.runs import belt, manifest, sim, table, wait_until

pytestmark = pytest.mark.slow

OUT = Path("out")


@pytest.fixture
def in_process(monkeypatch):
    """Runs a batch's calls in this process, to save starting workers. Gives the list of recordings that were run."""
    performed = []

    def submit(_, function):
        if function.func.__name__ == "run_task":
            performed.append(function.args[0].recording.given)
        future = Future()
        future.set_result(function())
        return future

    monkeypatch.setattr(LocalWorkers, "submit", submit)
    return performed


def test_every_kind_of_recording_gives_the_tables_of_a_single_run(cli, record):
    Path("job.yaml").write_text(RECIPE)
    video(Path("mon/cam.avi"), seed=1)
    video(Path("tue/cam.avi"), seed=2)
    Path("7").mkdir()
    source = belt(seed=3)
    for index in range(40):
        cv2.imwrite(f"7/{index}.png", source.render(index))
    cli("run", sim(frames=40), *record, "--out", "recorded")
    link = "MON/cam.avi" if WINDOWS else "link.avi"  # another name for the same file
    if not WINDOWS:
        Path(link).symlink_to("mon/cam.avi")
    inputs = ["mon/cam.avi", "tue/cam.avi", "7", "recorded", link, "./tue/cam.avi"]
    status, out, err = cli("batch", *inputs, "--out", OUT, "--config", "job.yaml", "--workers", 2)
    assert (status, "2 repeats" in err) == (0, True)
    rows = table(OUT / "summary.csv")
    assert [row["folder"] for row in rows] == ["mon-cam", "tue-cam", "'7", "recorded"]
    singles = [("run", "mon/cam.avi"), ("run", "tue/cam.avi"), ("run", "./7"), ("replay", "recorded", "--fast")]
    for row, single in zip(rows, singles, strict=True):
        name = row["folder"].lstrip("'")
        cli(*single, "--config", "job.yaml", "--out", f"single/{name}")
        assert tables(OUT / name) == tables(Path("single", name))
        verdicts = [part["verdict"] for part in table(OUT / name / "parts.csv") if part["crossed"] == "true"]
        assert [int(row[key]) for key in ("counted", "PASS", "FAIL")] == [
            len(verdicts),
            *map(verdicts.count, ("PASS", "FAIL")),
        ]
    assert out.splitlines()[-2].split()[:3] == ["Total", "200", str(sum(int(row["counted"]) for row in rows))]


def test_bad_files_are_named_and_stop_nothing(cli, tmp_path, monkeypatch):
    Mishaps(tmp_path, monkeypatch)
    whole = video(Path("good.avi")).read_bytes()
    Path("cut.avi").write_bytes(whole[: len(whole) // 2])
    Path("crash.avi").write_bytes(whole)
    Path("=1+1.avi").touch()
    inputs = ["cut.avi", "=1+1.avi", "gone.avi", "good.avi"]
    status, _, err = cli("batch", "crash.avi", *inputs, "--out", OUT, "--workers", 1)
    assert status == 1
    assert list(statuses(OUT).values()) == ["failed", "damaged", "failed", "failed", "done"]
    assert "'=1+1.avi" in statuses(OUT)
    killed = "exit status 9" if WINDOWS else "signal 9"
    gone = ctypes.WinError(2).strerror.rstrip(".") if WINDOWS else "No such file"
    for name, cause in {"crash": killed, "cut": "truncated", "=1+1": "empty", "gone": gone}.items():
        assert any(line.startswith(f"Error: {name}.avi") and cause in line for line in err.splitlines())
    status, _, err = cli("batch", "cut.avi", "--out", OUT)
    assert (status, "truncated" in err, "Running" in err) == (1, True, False)


def test_a_recording_that_lacks_frames_of_its_run_is_damaged(cli, in_process):
    Path("small.yaml").write_text("record: {min_free_mb: 0, segment_mb: 0.5, overlay: false}")
    cli("run", sim(frames=30), "--record", "--config", "small.yaml", "--out", "recorded")
    sorted(Path("recorded/raw").iterdir())[1].unlink()
    status, _, err = cli("batch", "recorded", "--out", OUT)
    assert (status, statuses(OUT), "of the run's 30 frames" in err) == (1, {"recorded": "damaged"}, True)


def test_only_what_is_outdated_runs_again_and_nothing_is_lost(cli, in_process):
    def performed(*options):
        in_process.clear()
        assert cli("batch", "a.avi", "b.avi", "--out", OUT, *options).status == 0
        return in_process

    video(Path("a.avi"), frames=20)
    changing = video(Path("b.avi"), frames=30)
    assert performed() == ["b.avi", "a.avi"]  # the longest first
    assert performed() == []
    (OUT / "b/notes.txt").write_text("mine")
    before = changing.stat()
    changing.write_bytes(changing.read_bytes())
    if not WINDOWS:  # which has no time of the last change of status
        os.utime(changing, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert performed() == ["b.avi"]
    assert (OUT / "superseded/b/notes.txt").read_text() == "mine"
    (OUT / "a/parts.csv").unlink()
    assert performed() == ["a.avi"]
    Path("job.yaml").write_text(RECIPE)
    assert performed("--config", "job.yaml") == ["b.avi", "a.avi"]
    assert "verdicts" in manifest(OUT / "a")["totals"]
    Path("job.yaml").write_text(f"# only a comment is new\n{RECIPE}")
    assert performed("--config", "job.yaml") == []


def test_files_that_no_batch_wrote_are_left_alone(cli, in_process):
    video(Path("a.avi"), frames=10)
    (OUT / "A").mkdir(parents=True)
    (OUT / "summary.csv").write_text("mine")
    status, _, err = cli("batch", "a.avi", "--out", OUT)
    assert (status, "summary.csv" in err, (OUT / "summary.csv").read_text()) == (1, True, "mine")
    (OUT / "summary.csv").unlink()
    assert cli("batch", "a.avi", "--out", OUT).status == 0
    assert table(OUT / "summary.csv")[0]["folder"].endswith("-a")
    assert not any((OUT / "A").iterdir())


@pytest.mark.parametrize("ending", ["ctrl-c", "ctrl-break", "kill"] if WINDOWS else ["ctrl-c", "kill"])
def test_a_second_call_finishes_a_batch_that_was_stopped(ending, cli, spawn, tmp_path, monkeypatch, in_process):
    mishaps = Mishaps(tmp_path, monkeypatch)
    command = "batch", video(Path("held.avi"), frames=20), video(Path("long.avi")), "--out", OUT, "--workers", 1
    first = spawn(*command, **OWN_CONSOLE)
    (worker,) = mishaps.held()
    wait_until((OUT / "long").exists)
    status, _, err = cli(*command)
    assert (status, "Another batch" in err) == (1, True)
    if ending == "kill":
        first.kill()
    else:
        press(ending, first)
    assert "Traceback" not in first.communicate(timeout=30)[1]
    assert first.returncode != 0
    wait_until(partial(has_ended, worker))
    assert (statuses(OUT)["held.avi"], (OUT / "held").exists()) == ("left", False)
    assert (cli(*command).status, in_process) == (0, ["held.avi"])
    assert set(statuses(OUT).values()) == {"done"}
    assert not list(OUT.glob(".*/unfinished*"))


@pytest.mark.parametrize(
    "source", ["0", "genicam:" if WINDOWS else "/dev/video9", "sim:", "pylon:", "rtsp://me:secret@127.0.0.1/belt"]
)
def test_live_sources_are_refused(cli, source):
    status, _, err = cli("batch", source, "--out", OUT)
    assert (status, "only recordings" in err, "secret" in err, OUT.exists()) == (1, True, False, False)


def test_a_batch_ignores_the_jobs_outputs_and_quota(cli, in_process):
    with socket.create_server(("127.0.0.1", 0)) as broker:
        plant = f"{{host: 127.0.0.1, port: {broker.getsockname()[1]}}}"
        Path("job.yaml").write_text(f"storage: {{quota_mb: 1}}\noutputs: {{mqtt: {plant}}}")
        assert cli("batch", video(Path("a.avi"), frames=10), "--out", OUT, "--config", "job.yaml").status == 0
        broker.setblocking(False)
        with pytest.raises(BlockingIOError):
            broker.accept()
    assert (OUT / "a/frames.csv").is_file()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_a_worker_keeps_to_one_core_for_a_run(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cores = usable_cores()
    with one_core():
        assert len(usable_cores()) == 1
    assert usable_cores() == cores


def test_what_a_call_does_with_standard_input_does_not_touch_the_workers_pipe():
    read_input = [sys.executable, "-c", "import sys; print(len(sys.stdin.read()), end='')"]
    with closing(LocalWorkers(1)) as workers:
        assert workers.submit(partial(subprocess.check_output, read_input, timeout=30)).result() == b"0"


@pytest.mark.skipif(WINDOWS, reason="Windows has no named pipes among its files")
def test_a_recording_whose_read_never_returns_fails_alone(cli):
    Path("job.yaml").write_text("source: {open_timeout_s: 0.7}")
    saved(Path("stuck"), [belt().render(index) for index in range(3)])
    os.mkfifo("stuck/0003.png")
    status, _, _ = cli("batch", "stuck", video(Path("a/cam.avi")), "--config", "job.yaml", "--out", OUT)
    assert (status, statuses(OUT)) == (1, {"stuck": "failed", "a/cam.avi": "done"})
    assert "did not return" in table(OUT / "summary.csv")[0]["message"]
