"""`outputs.io` against a module on libmodbus, over TCP and a serial line. tools/drills/ejector.py tests its timing."""

import subprocess
from contextlib import ExitStack

import pytest

from lastream.outputs.health import Fault
from lastream.sources import open_source
from tests.nests import TRIGGERED, running, sized
from tests.peers import free_port, needs
from tests.runs import sim, table, wait_until
from tools.io_module import INPUT, Module, build

pytestmark = [pytest.mark.slow, needs("gcc", "socat", modules=["pymodbus", "serial"])]

LOOSE_TIME_LIMITS = {"max_late_ms": 5000, "max_age_ms": 5000, "timeout_ms": 1000}  # as the machine may be busy
WASHERS = {"min_diameter_px": 48, "max_diameter_px": 48, "layout": "even", "pitch_px": 120, "start_fill": 0}
BELT = sim(**WASHERS, fps=30, speed_px_per_frame=12, bad_share=0.5, faults=["oversize"], min_fault_px=4)
SORTING = [
    {"coil": 0, "when": "reject", "after_px": 100, "pulse_px": 60},
    {"coil": 1, "when": "accept", "after_counts": 300, "pulse_ms": 50},
    {"coil": 3, "when": "ready"},
    {"coil": 4, "when": "heartbeat"},
]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build(tmp_path_factory.mktemp("module"))


def job_with(**keys):
    return {
        "part": sized(24),
        "outputs": {"io": LOOSE_TIME_LIMITS | {"signals": SORTING, "encoder_register": 0} | keys},
    }


def event_kinds(folder):
    return [row["kind"] for row in table(folder / "events.csv")]


@pytest.mark.parametrize("is_serial", [False, True])
def test_each_verdict_gets_its_pulse_and_the_end_leaves_all_off(program, tmp_path, is_serial):
    with ExitStack() as stack:
        address = free_port()
        keys = {"port": address}
        if is_serial:
            ends = [f"pty,raw,echo=0,link={tmp_path / name}" for name in "ab"]
            cable = stack.enter_context(subprocess.Popen(["socat", *ends]))
            stack.callback(cable.kill)
            wait_until((tmp_path / "b").exists)
            address = tmp_path / "a"
            keys = {"serial": str(tmp_path / "b"), "baud": 115_200}
        module = stack.enter_context(Module(program, address, counts_per_ms=1))
        with running(open_source(BELT), job_with(**keys), tmp_path / "run"):
            wait_until(lambda: min(len(module.rises_s(coil)) for coil in (0, 1)) >= 2)
            assert module.is_on(3) and len(module.rises_s(4)) > 5
        wait_until(lambda: not any(map(module.is_on, range(8))))
    pulses = [("FAIL", "PASS")[edge.coil] for edge in module.edges if edge.level and edge.coil < 2]
    verdicts = [row["verdict"] for row in table(tmp_path / "run/parts.csv") if row["crossed"] == "true"]
    assert pulses == verdicts[: len(pulses)]


def test_a_module_that_is_absent_stalls_or_restarts_is_a_fault_until_it_answers(program, tmp_path):
    port = free_port()
    out = tmp_path / "run"
    with ExitStack() as modules, ExitStack() as stack:
        first = modules.enter_context(Module(program, port))
        run = stack.enter_context(running(open_source(sim(parts_in_view=0)), job_with(port=port, timeout_ms=300), out))
        health = run.station.health
        wait_until(lambda: first.is_on(3))
        first.stall()
        assert "does not answer" in wait_until(lambda: health.faults().get(Fault.IO)) and not health.ready
        first.stall(False)
        wait_until(lambda: health.ready)
        first.__exit__()
        wait_until(lambda: "cannot be reached" in health.faults().get(Fault.IO, ""))
        second = modules.enter_context(Module(program, port))
        wait_until(lambda: second.is_on(3) and health.ready)
    assert event_kinds(out).count("io module lost") == event_kinds(out).count("output recovered") >= 2


def test_a_coil_that_the_module_lacks_is_named(program, tmp_path, cli):
    port = free_port()
    job = job_with(port=port, signals=[{"coil": 9, "when": "reject"}])
    (tmp_path / "job.yaml").write_text(str(job))
    with Module(program, port):
        err = cli("run", sim(frames=30), "--config", "job.yaml").err
    assert "refuses coil 9, with Modbus exception 2" in " ".join(err.split())


def test_each_rising_edge_of_an_input_triggers_one_picture(program, tmp_path):
    port = free_port()
    out = tmp_path / "run"
    signals = [{"coil": 0, "when": "reject", "after_ms": 20, "pulse_ms": 20}, {"coil": 3, "when": "ready"}]
    signals[0]["lane"] = 2  # an empty picture is rejected in every lane
    job = job_with(port=port, trigger_input=0, signals=signals) | {"counting": {"mode": "triggered", "lanes": 2}}
    with Module(program, port) as module:
        module.toggle_input()  # an input that is on at the start is no edge
        with running(open_source(sim(parts_in_view=0)), job, out):
            wait_until(lambda: module.is_on(3) and module.is_on(INPUT))
            for count in (1, 2):
                module.toggle_input()
                wait_until(lambda: not module.is_on(INPUT))
                module.toggle_input()
                wait_until(lambda count=count: len(module.rises_s(0)) == count and not module.is_on(0))
    assert [(row["reasons"], row["trigger"]) for row in table(out / "triggers.csv")] == [("empty", "1"), ("empty", "2")]


@pytest.mark.parametrize(
    ("signal", "job", "cause"),
    [
        ({"when": "reject"}, {"part": None}, "needs verdicts"),
        ({"when": "reject", "after_mm": 5}, {}, "needs a calibration"),
        ({"when": "reject", "after_px": 5}, TRIGGERED, "needs a stream"),
        ({"when": "batch_full"}, {}, "needs counting.batch"),
        ({"when": "lane", "lane": 3}, {"counting": {"lanes": 2}}, "no lane 3"),
        ({"when": "grade", "grade": "XL"}, {}, "no grade XL"),
    ],
)
def test_a_signal_that_the_job_cannot_give_stops_the_start(cli, tmp_path, signal, job, cause):
    keys = job_with(port=free_port(), signals=[{"coil": 0} | signal]) | job
    (tmp_path / "job.yaml").write_text(str({name: section for name, section in keys.items() if section}))
    status, _, err = cli("run", BELT, "--config", "job.yaml")
    assert (status, cause in " ".join(err.split()), (tmp_path / "recordings").exists()) == (1, True, False)
