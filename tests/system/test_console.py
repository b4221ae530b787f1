"""The keys and events that stop a program, on every system."""

import signal
from unittest import mock

import pytest

from lastream.system import console
from tests.desktop import OWN_CONSOLE, STOP_KEYS, WINDOWS, press
from tests.peers import free_port, listens
from tests.runs import line_count, manifest, sim, table, wait_until

CLOSE, SHUTDOWN = 2, 6


@pytest.mark.parametrize(
    ("event", "is_handled", "steps"),
    [
        (console.CTRL_C, False, []),
        (console.CTRL_BREAK, True, [signal.SIGINT]),
        (CLOSE, True, [signal.SIGINT, "waits"]),
        (SHUTDOWN, True, [signal.SIGINT, "waits"]),
        (console.LOGOFF, True, []),
    ],
)
def test_what_each_of_windows_events_does(event, is_handled, steps, monkeypatch):
    taken = []
    monkeypatch.setattr(signal, "raise_signal", taken.append)
    monkeypatch.setattr(console, "threading", mock.Mock(Event=lambda: mock.Mock(wait=lambda: taken.append("waits"))))
    assert (console.on_console_event(event), taken) == (is_handled, steps)


@pytest.mark.slow
@pytest.mark.parametrize("key", STOP_KEYS)
def test_a_key_ends_a_run_with_its_rows_and_totals(spawn, tmp_path, key):
    process = spawn("run", sim(), "--out", "out", "--no-display", **OWN_CONSOLE)
    wait_until(lambda: line_count(tmp_path / "out/parts.csv") > 1)
    press(key, process)
    out, err = process.communicate(timeout=60)
    totals = manifest(tmp_path / "out")["totals"]
    assert (process.returncode, totals["ended"], "p99" in out, "Traceback" in err) == (0, "stopped", True, False)
    assert len(table(tmp_path / "out/frames.csv")) == totals["frames"]
    assert len(table(tmp_path / "out/parts.csv")) == totals["counted"] + totals["uncrossed"]


@pytest.mark.slow
def test_a_key_ends_the_set_up(spawn):
    port = free_port()
    process = spawn("setup", sim(), "--port", port, "--no-browser", **OWN_CONSOLE)
    assert any("The set-up is at" in line for line in process.stderr)
    press("ctrl-break" if WINDOWS else "ctrl-c", process)
    out, err = process.communicate(timeout=60)
    assert (process.returncode, "not saved" in out, "Traceback" in err, listens(port)) == (0, True, False, False)
