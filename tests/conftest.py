"""Fixtures for tests that use the product as a whole."""

import os
import subprocess
import sys
from typing import NamedTuple

import pytest

# As the program does, before NumPy loads. BLAS's idle threads spin, which takes the cores from the other workers.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def pytest_configure(config):
    """Compile the kernels once, on all cores, before the workers start. Otherwise each worker would."""
    if config.getoption("numprocesses") and not hasattr(config, "workerinput"):
        from lastream.kernels.loading import kernel_groups, load_kernels

        load_kernels(kernel_groups("la", gauging=True), print)


@pytest.fixture(scope="session", autouse=True)
def opencv_options():
    """Set FFmpeg's options first: it reads them once, and a test may write a video before the product opens one."""
    from lastream.sources.opencv import configure_opencv

    configure_opencv()


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, in an empty folder and with no display."""
    from lastream.cli import execute

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        headless = ["--no-display"] if arguments[0] in ("demo", "run", "replay", "teach") else []
        monkeypatch.setattr(sys, "argv", ["lastream", *map(str, arguments), *headless])
        with pytest.raises(SystemExit) as ended:
            execute()
        return Outcome(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def record(tmp_path):
    """The options of a command that records, however little room the disk has. The last is the job file."""
    (tmp_path / "any-disk.yaml").write_text("record: {min_free_mb: 0}")
    return "--record", "--config", tmp_path / "any-disk.yaml"


@pytest.fixture
def spawn(tmp_path):
    """Starts a command as a process of its own, which is killed after the test."""
    from lastream.detector import warm_up

    warm_up()
    processes = []

    def start(*arguments, env=None, **options):
        command = [sys.executable, "-m", "lastream", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, cwd=tmp_path, env=os.environ | (env or {}), **pipes | options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()
