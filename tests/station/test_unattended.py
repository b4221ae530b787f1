"""What a station meets when nobody is there: a clock that is set, a full disk, signals and a supervisor."""

import select
import signal
import socket
import subprocess
import sys
import threading
import time
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

import lastream
from lastream.pipeline import Pipeline
from tests.isolation import AS_ROOT
from tests.peers import needs
from tests.runs import manifest, sim, table, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]
TEN_DAYS_S = 864_000

FILL = """
import contextlib, pathlib, sys
from lastream.outputs.run_tables import PartRows, PartsTable
disk = pathlib.Path(sys.argv[1])
parts = PartsTable(disk, PartRows(["part_id"]))
with contextlib.suppress(OSError):
    (disk / "filler").write_bytes(bytes(9_000_000))
for number in range(3000):
    parts.append([[f"{number:0399}"]])
print(len((disk / "parts.csv").read_text().splitlines()), end=" ")
parts.close()
print((disk / "parts.csv").stat().st_blocks * 512 < 1_300_000)
"""


@needs("unshare")
def test_the_table_of_parts_grows_on_a_full_disk_and_then_gives_its_reserve_back(tmp_path):
    small_disk = ["unshare", "--mount", *AS_ROOT, "sh", "-c", 'mount -t tmpfs -o size=4m none "$4" && exec "$@"', "sh"]
    assert subprocess.check_output([*small_disk, sys.executable, "-c", FILL, tmp_path], text=True) == "3001 True\n"


@needs(modules=["pandas"])
def test_a_run_is_dated_by_the_clock_as_it_was_last_set(tmp_path, monkeypatch):
    from lastream.offline.reports.blind import read_events
    from lastream.offline.reports.runs import find_runs

    clock_steps_s = [0]  # the latest is first
    stop = threading.Event()
    began_s = time.time()
    clock = SimpleNamespace(time=lambda: time.time() + clock_steps_s[0], monotonic=time.monotonic)
    monkeypatch.setattr("lastream.outputs.clock.time", clock)

    def on_event(event):
        if event.kind == "clock set":  # it is on the disk at once, in case of a kill
            wait_until(lambda: manifest(tmp_path).get("clock_steps_s"))
            stop.set()

    source = lastream.open_source(sim())
    source.tell("notice", "from before")

    def set_clock(_):
        clock_steps_s.insert(0, TEN_DAYS_S)

    lastream.run(source, on_part=set_clock, on_event=on_event, out=tmp_path, stop=stop)
    started_s = datetime.fromisoformat(manifest(tmp_path)["started_utc"]).timestamp()
    before, step = read_events(find_runs([tmp_path], [])[0])
    assert started_s == pytest.approx(began_s + TEN_DAYS_S, abs=100) == before.at_s
    assert "forward by 10 days" in step.message


def test_a_reload_during_the_start_waits_for_the_run(spawn, tmp_path):
    (tmp_path / "job.yaml").write_text("part: {outer_diameter_px: {min: 40}}")
    process = spawn("run", sim(frames=30), "--config", "job.yaml", "--no-display", "--out", "run")
    wait_until(lambda: "numpy" in Path(f"/proc/{process.pid}/maps").read_text())
    assert not (tmp_path / "run").exists()
    process.send_signal(signal.SIGUSR1)
    assert process.wait(200) == 0 and len(table(tmp_path / "run/recipes.csv")) == 1


def test_systemd_is_pinged_only_while_processing_is_not_stuck(tmp_path, monkeypatch):
    heard = []
    step = Pipeline.step
    stop = threading.Event()

    def hear(seconds):
        time.sleep(seconds)
        heard.append(set())
        while select.select([systemd], [], [], 0)[0]:
            heard[-1].add(systemd.recv(100))

    def stuck_once(pipeline, frame, **how):
        if frame.index > 20 and not heard:
            hear(1.3)
            hear(0.5)
        elif len(heard) == 2 and select.select([systemd], [], [], 0)[0]:
            stop.set()
        return step(pipeline, frame, **how)

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{tmp_path.name}-{time.time_ns()}")
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + systemd.getsockname()[1:].decode())
        monkeypatch.setenv("WATCHDOG_USEC", "1000000")
        monkeypatch.setattr(Pipeline, "step", stuck_once)
        lastream.run(sim(frames=1200), out=tmp_path, stop=stop)
        hear(0)
    assert heard == [{b"READY=1", b"WATCHDOG=1"}, set(), {b"WATCHDOG=1", b"STOPPING=1"}]
