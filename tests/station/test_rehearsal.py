"""The simulated machine in a real run. libmodbus's mbpoll takes the place of the station's own client."""

import re
import socket
import sys
import time

import pytest

from lastream.simulation.belt import BeltSettings
from lastream.simulation.nest import Nest
from lastream.sources import SourceSettings, open_source
from tests.nests import TRIGGERED, running, sized
from tests.peers import Mbpoll, free_port, listens, needs, needs_mbpoll
from tests.runs import SMALL, belt, line_count, manifest, sim, table, wait_until

pytestmark = [pytest.mark.slow, needs(modules=["pymodbus"])]

NEST = {"nest": True, "min_diameter_px": 60, "max_diameter_px": 60, "bad_share": 0.3, "faults": ["oversize"]}
NEST |= {"empty_share": 0.2, "double_share": 0.2, "seed": 2}
NEST_JOB = TRIGGERED | {"part": sized(30)}
PATIENT = SourceSettings(trigger_timeout_ms=30_000)


def read(module, kind):
    return int(re.search(r"(?m)^\[0\]:\s+(-?\d+)", module.request("-r", 0, "-t", kind).stdout)[1])


def write_coils(module, *values):
    """Write from coil 0 on. One value uses Modbus function 5, and several use 15."""
    assert module.request("-r", 0, "-t", 0, values=values).returncode == 0


@needs_mbpoll
def test_the_encoder_follows_the_belt_and_coil_0_ejects(tmp_path):
    module = Mbpoll(free_port())
    folder = tmp_path / "run"
    options = {"bad_share": 0.5, "ejector_px": 40, "counts_per_px": 1000, "speed_px_per_frame": 12}
    with running(open_source(sim(**options, io_port=module.port)), None, folder) as run:
        zero_s = wait_until(lambda: manifest(folder)["source_read_back"].get("time_zero_monotonic_s"))
        wait_until(lambda: belt(**options).encoder_count(time.monotonic() - 0.05 - zero_s) > 2**16)  # two registers
        before_s = time.monotonic()
        count = read(module, "3:int")
        after_s = time.monotonic()
        least, most = (belt(**options).encoder_count(time_s - zero_s) for time_s in (before_s - 0.05, after_s))
        assert 2**16 < least <= count <= most

        wait_until(lambda: line_count(folder / "ejector.csv") > 3)
        write_coils(module, 1, 0)
        on_s = time.monotonic() - zero_s
        wait_until(lambda: run.station.latest.result.frame.time_s > on_s + 0.4)
        wait_until(lambda: table(folder / "ejector.csv")[-1]["ejected"] == "true")
        assert all(circle.x < 159.5 + 40 for circle in run.station.latest.result.circles)
        write_coils(module, 0)
        wait_until(lambda: table(folder / "ejector.csv")[-1]["ejected"] == "false")

    rows = table(folder / "ejector.csv")
    assert re.fullmatch("f{3,}t+f+", "".join(row["ejected"][0] for row in rows))
    truth = sorted(belt(**options).between(0, 1e5), key=lambda part: part.behind_px)
    assert [row["fault"] for row in rows] == [part.fault for part in truth[: len(rows)]]
    kinds = [(bool(row["fault"]), row["ejected"]) for row in rows]
    totals = manifest(folder)["totals"]["ejector"]
    assert totals["bad_got_by"] == kinds.count((True, "false")) and totals["bad"] + totals["good"] == len(rows)
    assert totals["good_ejected"] == kinds.count((False, "true")) and not listens(module.port)


@needs_mbpoll
def test_each_trigger_gets_a_new_load_and_the_ejector_acts_on_it(tmp_path):
    module = Mbpoll(free_port())
    loads = 12
    source = open_source(sim(**NEST, frames=loads, io_port=module.port), PATIENT)
    with running(source, NEST_JOB, tmp_path / "run") as run:
        for number in range(loads):
            assert run.station.trigger()
            wait_until(lambda n=number: line_count(tmp_path / "run/triggers.csv") == n + 2)
            if table(tmp_path / "run/triggers.csv")[-1]["verdict"] != "PASS":
                write_coils(module, 1)
                write_coils(module, 0)
        wait_until(run.station.done.is_set)
    rows = table(tmp_path / "run/ejector.csv")
    faults = [Nest(BeltSettings(**SMALL | NEST)).load(number).fault for number in range(loads)]
    assert [row["fault"] for row in rows] == faults and len(set(faults)) == 4
    # The last load leaves after a second, whether or not this test has got to it.
    assert [row["ejected"] == "true" for row in rows[:-1]] == [bool(fault) for fault in faults[:-1]]
    assert run.summary.ended == "end of source"


@needs_mbpoll
def test_a_nest_that_loads_by_itself_raises_input_0(tmp_path):
    module = Mbpoll(free_port())
    source = open_source(sim(**NEST, nest_cycle_ms=300, io_port=module.port))
    with running(source, NEST_JOB, tmp_path / "run"):
        for level in (1, 0, 1):
            wait_until(lambda level=level: read(module, 1) == level)


def test_with_no_heartbeat_the_fail_safe_wiring_ejects_everything(cli):
    source = sim(frames=40, speed_px_per_frame=20, ejector_px=200, ejector_wiring="accept", io_port=free_port())
    status, out, _ = cli("run", source, "--no-display", "--out", "run")
    parts = len(table("run/ejector.csv"))
    assert status == 0 and parts > 2 and f"Ejector  0 of 0 bad parts got by; {parts} of {parts} good parts" in out


def test_what_cannot_be_rehearsed_is_refused(cli, monkeypatch):
    def refusal(**options):
        status, _, err = cli("run", sim(**{"io_port": free_port()} | options), "--no-display")
        assert status != 0
        return " ".join(err.split())

    assert "real time" in refusal(paced=False)
    assert "mode: triggered" in refusal(nest=True)
    assert "needs nest" in refusal(nest_cycle_ms=100)
    with socket.create_server(("127.0.0.1", 0)) as other:
        assert "another simulator.io_port" in refusal(io_port=other.getsockname()[1])
    monkeypatch.delitem(sys.modules, "lastream.simulation.io_module")
    monkeypatch.setitem(sys.modules, "pymodbus.server", None)
    assert "extra 'modbus'" in refusal()
