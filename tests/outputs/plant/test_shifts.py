"""What a PLC and a broker are told of a lot and of a start-of-shift check."""

import pytest

from tests.peers import Mbpoll, free_port, needs_plant
from tests.runs import wait_until
from tests.shifts import BAD, GOOD, REQUIRED, bench

pytestmark = [pytest.mark.slow, needs_plant]

READY, FAULT = 1, 2
ACCEPT, CROSSED, KNOWN_BAD = 1, 2, 32
CHECK = 105


def test_a_plc_runs_a_check_and_no_known_bad_part_is_accepted_or_counted(tmp_path, broker):
    plc = Mbpoll(free_port())
    broker.start()
    broker.subscribe()
    modbus = {"port": plc.port, "allow_commands": True, "max_age_ms": 3_600_000}
    job = REQUIRED | {"outputs": {"modbus": modbus, "mqtt": {"port": broker.port, "topic": "line1"}}}

    def status():
        """The status bits, the fault bits, the check's state, and the number of parts still to come."""
        words = plc.words()
        return words[3], words[4], words[58], words[59]

    def command(value):
        return plc.command(CHECK, value) and plc.command(CHECK, 0)

    with bench(job, tmp_path / "run", lot="A") as station:
        assert status() == (0, 0, 4, 0) and not command(3)
        assert command(1) and status() == (0, 0, 1, 2)
        assert command(2)
        wait_until(lambda: status() == (0, 0, 4, 0))
        assert command(1)
        station.show(GOOD)
        assert status() == (FAULT, 1 << 8, 1, 1)
        station.show(BAD)
        assert status() == (FAULT, 1 << 8, 3, 0)
        wait_until(lambda: broker.status().get("shift_check") == "failed")
        assert command(1)
        station.show(BAD, BAD)
        station.begin_lot("B")
        station.show(GOOD)
        assert status() == (READY, 0, 2, 0)

        wait_until(lambda: plc.read()["waiting"] == 5)
        taken = []  # only now, when the station is ready and all of them are in time
        for _ in range(5):
            taken.append(plc.read())
            plc.acknowledge(taken[-1]["sequence"])
    known_bad = CROSSED | KNOWN_BAD
    flags = [(read["verdict"], read["flags"]) for read in taken]
    assert flags == [(1, known_bad), *[(2, known_bad)] * 3, (1, CROSSED | ACCEPT)]
    assert [taken[-1][total] for total in ("counted", "PASS", "FAIL")] == [1, 1, 0]
    told = broker.status()
    assert (told["lot"], told["job_id"], told["counted"]) == ("B", station.controls.job_id, 1)
    wait_until(lambda: len(broker.parts()) == 5)
    assert [(part["lot"], part["shift_check"]) for part in broker.parts()] == [("A", True)] * 4 + [("B", None)]
    assert not any("Nothing can begin" in message for _, message in station.events("shift check due"))


def test_the_stand_in_plc_begins_and_cancels_a_check(tmp_path):
    from tools.plc import Plc

    port = free_port()
    job = REQUIRED | {"outputs": {"modbus": {"port": port, "allow_commands": True}}}
    with bench(job, tmp_path / "run") as station, Plc(port) as plc:
        plc.begin_check()
        station.show(BAD)
        (taken,) = wait_until(lambda: plc.taken)
        assert (taken.shift_check, taken.check, taken.check_left, taken.ready) == (True, "running", 1, False)
        plc.cancel_check()
        wait_until(lambda: plc.latest.check == "due" and not plc.latest.waiting)
