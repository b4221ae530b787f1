"""What only a process of its own can show: signals, kills, a full disk, imports and a terminal."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import cv2
import pytest

from lastream.outputs.segments import segments
from tests.runs import ROOT, belt, line_count, manifest, sim, table, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals, limits and terminals"),
]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_run_cleanly(spawn, tmp_path, number):
    # Nothing answers on this display, and OpenCV would abort the process if it were asked for a window.
    env = {"DISPLAY": str(tmp_path / "no-server:0"), "QT_QPA_PLATFORM": "xcb"} if number == signal.SIGINT else {}
    process = spawn("run", sim(), "--out", "out", *([] if env else ["--no-display"]), env=env)
    wait_until(lambda: line_count(tmp_path / "out/parts.csv") > 1)
    process.send_signal(number)
    process.send_signal(number)
    out, err = process.communicate(timeout=60)
    totals = manifest(tmp_path / "out")["totals"]
    assert (process.returncode, totals["ended"], "p99" in out, "Traceback" in err) == (0, "stopped", True, False)
    assert ("without a window" in err) == bool(env)
    assert len(table(tmp_path / "out/frames.csv")) == totals["frames"]
    assert len(table(tmp_path / "out/parts.csv")) == totals["counted"] + totals["uncrossed"]


def test_a_killed_run_can_be_read_and_replayed(spawn, record, tmp_path):
    run = tmp_path / "run"
    process = spawn("run", sim(paced=False), "--out", run, "--no-display", *record)
    wait_until(lambda: line_count(run / "parts.csv") > 8)
    process.kill()
    process.wait()
    assert all(table(run / name) for name in ("frames.csv", "circles.csv", "parts.csv"))
    assert ("totals" in manifest(run), len(segments(run))) == (False, 1)
    assert cv2.VideoCapture(str(next((run / "overlay").iterdir()))).read()[0]
    out, err = spawn("replay", run, "--fast", "--no-display").communicate(timeout=60)
    assert "was killed" in err
    assert "Circles  the same in" in out
    assert "Records  the same in" in out


def test_on_a_full_disk_tables_stay_whole_and_unwritten_parts_are_printed(spawn, record, tmp_path):
    import resource

    options = {"frames": 360, "end_empty": True, "speed_px_per_frame": 14, "parts_in_view": 12}
    process = spawn(
        *("run", sim(**options, paced=False), "--out", "out", "--no-display", *record),
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000)),
    )
    out, err = process.communicate(timeout=120)
    saved = [row["part_id"] for row in table(tmp_path / "out/parts.csv")]
    printed = [line.split(",")[0] for line in out.splitlines() if ",true," in line]
    assert (process.returncode, "File too large" in err, "Traceback" in err) == (1, True, False)
    assert "overlay video: 360 of 360 frames" in out
    assert saved
    assert printed
    assert len(set(saved + printed)) == len(saved + printed) == len(belt(**options).parts)
    assert all(table(tmp_path / "out" / name) for name in ("frames.csv", "circles.csv"))
    assert all(f"Lost     {name}" in out for name in ("raw frames", "frames.csv", "circles.csv"))


def test_a_terminal_gets_a_progress_bar(spawn):
    reader, terminal = os.openpty()
    env = {"TERM": "xterm", "PYTHONUTF8": "1", "TTY_INTERACTIVE": "1"}
    process = spawn("run", sim(frames=10**6, paced=False), "--no-display", stderr=terminal, env=env)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while b"s left" not in shown:
            shown += os.read(reader, 4096)
    os.close(reader)  # as when the user's connection drops
    process.send_signal(signal.SIGTERM)
    assert "━".encode() in shown
    assert "p99" in process.communicate(timeout=60)[0]
    assert process.returncode == 0


def test_the_first_start_says_that_it_compiles_and_can_be_interrupted(spawn, tmp_path):
    process = spawn("demo", "--no-display", env={"XDG_CACHE_HOME": str(tmp_path / "cache")}, start_new_session=True)
    assert "compiling" in process.stderr.readline()
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert not (tmp_path / "recordings").exists()


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "lastream", "run", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    names = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in names
    assert names.isdisjoint({"numpy", "numba", "cv2", "scipy"})


def test_a_missing_system_library_comes_with_its_remedy(spawn, tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    process = spawn("demo", env={"PYTHONPATH": str(tmp_path)})
    err = process.communicate(timeout=60)[1]
    assert (process.returncode, "apt-get install libgl1" in err, "Traceback" in err) == (1, True, False)


def test_ctrl_c_while_a_driver_hangs_skips_the_interpreters_shutdown(spawn, tmp_path):
    """If OpenCV returned during the shutdown, the process would abort."""
    (tmp_path / "sitecustomize.py").write_text("import atexit; atexit.register(print, 'shutting down')")
    env = {"PYTHONPATH": os.pathsep.join((str(tmp_path), str(ROOT)))}
    assert "shutting down" in spawn("--version", env=env).communicate(timeout=60)[0]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        process = spawn("run", f"rtsp://127.0.0.1:{silent.getsockname()[1]}/a", "--no-display", env=env)
        with silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=60)
    assert (process.returncode, "shutting down" in out, "Traceback" in err) == (130, False, False)
