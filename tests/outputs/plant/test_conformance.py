"""What every link to a PLC must do, each tested against a PLC that shares no code with it."""

import time

import pytest

from lastream.outputs.health import Fault
from tests.outputs.plant.plcs import LogixPlc, ModbusPlc, OpcUaPlc, SerialPlc, TextPlc, needs_logix, needs_opcua
from tests.peers import needs
from tests.runs import wait_until

pytestmark = pytest.mark.slow

PLCS = [
    pytest.param(ModbusPlc, id="modbus", marks=needs("gcc", modules=["pymodbus"])),
    pytest.param(TextPlc, id="text over tcp"),
    pytest.param(SerialPlc, id="text over serial", marks=needs("socat", modules=["serial"])),
    pytest.param(OpcUaPlc, id="opcua", marks=needs_opcua),
    pytest.param(LogixPlc, id="logix", marks=needs_logix),
]
JOB = {"counting": {"lanes": 2}, "grades": {"by": "outer_diameter_px", "from": {"S": 0, "M": 20, "L": 30}}}
LABELS = {"lane": 2, "grade": "L", "batch": 70_000, "x_mm": -12.34567, "y_mm": 8.5}
ACCEPT, CROSSED, BATCH_FULL = 1, 2, 64
REFUSED, NO_SUCH_JOB = 3, 1


class StationAndPlc:
    """A station and a PLC that follows the cycle of docs/plc.md, and keeps its memory when it restarts."""

    def __init__(self, start_station, plc):
        self.plc, self._start_station = plc, start_station
        self.taken = []
        self._sent = 0

    def start_run(self, run, **settings):
        settings |= self.plc.settings | {"max_age_ms": 3_600_000, "queue_results": 1000}
        self.station = self._start_station(run=run, job=JOB, **{self.plc.key: settings})
        self.done = self.station.accept_commands()
        self.plc.connect()

    def stop_run(self):
        wait_until(lambda: self.plc.status()["waiting"] == 0)
        delivery = self.station.worker.close()
        assert (delivery.lost, delivery.error) == (0, None)

    def send(self, count, **fields):
        self.station.send(*range(self._sent + 1, self._sent + count + 1), **LABELS, **fields)
        self._sent += count

    def read_result(self):
        """Take the result on show if it is new, but do not acknowledge it."""
        result = wait_until(self.plc.result)
        if not self.taken or any(result[name] != self.taken[-1][name] for name in ("run", "sequence")):
            self.taken.append(result)
        return result

    def take(self, left=0):
        """Read and acknowledge results until only `left` of those that were sent remain."""
        deadline_s = time.monotonic() + 300
        while len(self.taken) < self._sent - left:
            self.plc.acknowledge(self.read_result()["sequence"])
            assert time.monotonic() < deadline_s

    def has_link_fault(self):
        return Fault.BROKER in self.station.health.faults()


@pytest.mark.parametrize("kind", PLCS)
def test_a_link_conforms(kind, start_station, tmp_path, monkeypatch):
    """All the steps are in one test, because starting the PLC's process takes much of the time."""
    with kind(tmp_path) as plc:
        line = StationAndPlc(start_station, plc)
        line.start_run("f000ffff", allow_commands=True)
        gives_every_field(line)
        refuses_bad_commands(line)
        survives_a_stall(line, monkeypatch)
        survives_a_restart_of_the_plc(line)
        repeats_no_command_after_its_own_restart(line)
        takes_no_commands_unless_allowed(line)
        line.stop_run()
    assert [result["part_id"] for result in line.taken] == list(range(1, 1001))
    assert [bool(result["flags"] & ACCEPT) for result in line.taken] == [True, False] * 500
    assert len({result["run"] for result in line.taken}) == 3


def gives_every_field(line):
    line.send(1, fills_batch=True)
    line.send(199)
    line.take()
    first, second = line.taken[:2]
    assert first.items() >= (LABELS | {"grade": 3, "x_px": -1.5, "run": 0xF000FFFF - 2**32}).items()
    assert (first["flags"], first["verdict"], first["reason"]) == (ACCEPT | CROSSED | BATCH_FULL, 1, 0)
    assert (second["flags"], second["verdict"], second["reason"]) == (CROSSED, 2, 8)
    assert line.plc.status().items() >= {"counted": 200, "lane_2": 200, "grade_3": 200, "lost": 0}.items()


def refuses_bad_commands(line):
    plc = line.plc
    line.send(100)
    wait_until(lambda: line.read_result()["part_id"] == 201)
    sequence = line.taken[-1]["sequence"]
    for wrong in (sequence + 1, sequence - 1, 0):
        plc.acknowledge(wrong)
        wait_until(lambda: plc.status()["waiting"] == 100)
    assert not plc.send_command("check", 3) and not plc.send_command("job", 70_000) and not plc.send_command("job", 5)
    assert plc.status().items() >= {"job_asked": 5, "job_state": REFUSED, "job_refusal": NO_SUCH_JOB}.items()
    assert plc.send_command("trigger", 1) and plc.send_command("reset", 1)
    assert (line.done, plc.status()["counted"]) == ([("trigger", 1)], 0)
    plc.acknowledge(sequence)
    line.take()


def survives_a_stall(line, monkeypatch):
    line.send(100)
    line.take(left=50)
    wait_until(lambda: not line.station.events or line.station.events[-1].kind != "link lost")
    line.station.events.clear()
    with monkeypatch.context() as patch:
        if not isinstance(line.plc, LogixPlc):  # there the station is the client, and its request times out
            patch.setattr("lastream.outputs.plant.plc.SILENCE_TIMEOUT_S", 0.2)
        line.plc.pause()
        line.send(100)
        wait_until(
            lambda: (
                line.has_link_fault() and line.station.messages("link lost") and len(line.station.output._queue) >= 150
            )
        )
        line.plc.resume()
    line.take()
    wait_until(lambda: not line.has_link_fault() and line.station.messages("output recovered"))


def survives_a_restart_of_the_plc(line):
    line.send(200)
    line.take(left=100)
    wait_until(lambda: line.read_result()["part_id"] == 601)
    line.plc.kill()
    line.plc.start()
    line.plc.connect()
    assert line.read_result()["part_id"] == 601  # its acknowledgement never came
    line.take()


def repeats_no_command_after_its_own_restart(line):
    plc = line.plc
    assert plc.send_command("trigger", 7) and plc.send_command("check", 1) and plc.send_command("reset", 1)
    line.stop_run()
    line.start_run("00001234", allow_commands=True)
    plc.scan()
    line.send(200)
    plc.acknowledge(line.taken[-1]["sequence"])  # of the last run
    line.take()
    assert (line.done, line.station.messages("totals reset")) == ([], "")
    assert plc.send_command("trigger", 8)
    assert line.done == [("trigger", 8)]


def takes_no_commands_unless_allowed(line):
    line.stop_run()
    line.start_run("7fffffce")  # its sequence numbers wrap
    line.send(100)
    line.take()
    for name in ("trigger", "job", "check", "reset"):
        line.plc.send_command(name, 2)
    assert (line.done, line.plc.status()["counted"]) == ([], 100)
