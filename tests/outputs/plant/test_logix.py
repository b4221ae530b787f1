"""What only the Allen-Bradley link does. test_conformance.py has the rest."""

import socket

import pytest

from lastream.outputs.health import Fault
from tests.outputs.plant.plcs import LogixPlc, needs_logix
from tests.runs import wait_until

pytestmark = [pytest.mark.slow, *needs_logix]


@pytest.mark.parametrize(("kind", "message"), [("REAL[64]", "not an array of DINTs"), ("DINT[8]", "a DINT[64]")])
def test_a_tag_of_another_shape_is_a_fault_and_is_not_written(start_station, tmp_path, kind, message):
    with LogixPlc(tmp_path, (f"LastreamResult={kind}", "LastreamCommand=DINT[6]")) as plc:
        station = start_station(logix=plc.settings)
        wait_until(lambda: message in station.health.faults().get(Fault.BROKER, ""))
        assert not any(plc.ask("{}"))


def test_the_tags_do_not_say_ready_or_accept_once_the_station_has_stopped(start_station, tmp_path):
    with LogixPlc(tmp_path) as plc:
        station = start_station(logix=plc.settings | {"max_age_ms": 600_000})
        station.send(1)
        assert wait_until(plc.result)["flags"] & 1
        station.health.running = False
        station.worker.close()
        wait_until(lambda: (tag := plc.tag())["status"] == 4 and not tag["flags"] & 1)


def test_a_plc_that_goes_in_the_middle_of_an_answer_is_a_fault(start_station):
    with socket.create_server(("127.0.0.1", 0)) as server:
        station = start_station(logix={"port": server.getsockname()[1]})
        with server.accept()[0] as connection:
            connection.recv(99)
            connection.sendall(b"\x65\0\x04\0")
    wait_until(lambda: "does not answer" in station.messages("link lost"))
