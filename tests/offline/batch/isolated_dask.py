"""A real scheduler and real workers. test_cluster.py runs this in a network namespace."""

import gc
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from lastream.offline.batch import cluster
from tests.isolation import has_only_loopback
from tests.offline.batch.archive import RECIPE, Mishaps, has_ended, statuses, tables, video
from tests.peers import free_port, listens
from tests.runs import wait_until

OUT = Path("out")
LOOPBACK = "--host", "127.0.0.1", "--no-dashboard"


@pytest.fixture(autouse=True)
def only_loopback():
    assert has_only_loopback(), "run this through test_cluster.py"


@pytest.fixture
def cli(cli):
    """Dask deadlocks if an earlier client is collected while the next one starts."""

    def run(*arguments):
        gc.collect()
        return cli(*arguments)

    return run


@pytest.fixture
def dask(tmp_path):
    processes = []

    def start(*arguments, within=()):
        command = [*within, sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--dashboard-address", "127.0.0.1:0"]
        processes.append(subprocess.Popen(list(map(str, command)), cwd=tmp_path, stderr=subprocess.DEVNULL))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def start_scheduler(dask):
    port = free_port()
    process = dask("scheduler", "--port", port)
    wait_until(lambda: listens(port))
    return process, f"tcp://127.0.0.1:{port}"


def start_worker(dask, address, within=()):
    return dask("worker", address, "--nthreads", 1, "--no-nanny", "--local-directory", "scratch", within=within)


def test_the_tables_are_those_of_single_runs_though_a_worker_is_killed(cli, spawn, dask, tmp_path, monkeypatch):
    mishaps = Mishaps(tmp_path, monkeypatch)
    scheduler, address = start_scheduler(dask)
    workers = [start_worker(dask, address) for _ in range(2)]
    Path("job.yaml").write_text(RECIPE)
    videos = [video(Path(f"held{seed}.avi"), seed) for seed in range(3)]
    Path("mine.py").write_text("def size(view):\n    return {'radius': view.part.radius}")
    judging = "--config", "job.yaml", "--check", "mine.py:size"
    options = "--out", OUT, *judging, "--scheduler", address
    batch = spawn("batch", *videos, *options)
    busy = {process.ppid(): process for process in mishaps.held(2)}
    assert set(busy) == {worker.pid for worker in workers}
    workers[0].kill()
    wait_until(partial(has_ended, busy[workers[0].pid]))
    mishaps.release()
    _, err = batch.communicate(timeout=120)
    assert batch.returncode == 0, err
    for path in videos:
        cli("run", path, *judging, "--out", path.stem)
        assert tables(OUT / path.stem) == tables(Path(path.stem))
    assert not list(OUT.glob(".*/unfinished*"))

    mishaps.hold()
    batch = spawn("batch", video(Path("held-late.avi")), *options)
    wait_until(lambda: "held-late.avi" in statuses(OUT))
    scheduler.kill()
    _, err = batch.communicate(timeout=120)
    assert (batch.returncode, "was lost" in err, "Traceback" in err) == (1, True, False), err
    assert statuses(OUT) == {"held-late.avi": "left"}


def test_an_unreachable_scheduler(cli, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 0.3)
    for address in (f"tcp://127.0.0.1:{free_port()}", "nonsense://127.0.0.1"):
        status, _, err = cli("batch", video(Path("a.avi"), frames=5), "--out", OUT, "--scheduler", address)
        assert (status, f"Cannot reach the Dask scheduler at {address}" in err) == (1, True)


def test_no_workers_and_a_worker_that_cannot_see_the_files(cli, dask, monkeypatch):
    _, address = start_scheduler(dask)
    command = "batch", video(Path("hidden/a.avi"), frames=5), "--scheduler", address, "--out"
    with monkeypatch.context() as patch:
        patch.setattr(cluster, "NO_WORKERS_TIMEOUT_S", 0.3)
        status, _, err = cli(*command, OUT)
    assert (status, "no workers" in err) == (1, True)
    start_worker(dask, address, ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none hidden && exec "$@"', "sh"])
    status, _, err = cli(*command, "hidden/out")
    assert (status, "cannot see or cannot write to" in err) == (1, True), err
    status, _, err = cli(*command, OUT)
    assert (status, "cannot see the recording" in err) == (1, True), err
