"""The Modbus server, as mbpoll and the stand-in PLC of tools/plc.py see it."""

import socket
import struct
import threading

import pytest

from lastream.outputs.health import Fault
from tests.peers import listening_addresses, listens, modbus_client, needs, needs_mbpoll, needs_modbus
from tests.runs import sim, wait_until
from tests.web.conftest import WatchedRun

pytestmark = [pytest.mark.slow, needs_modbus]
READY, FAULT, ENDING = 1, 2, 4
ACCEPT, CROSSED, LATE, UNRECORDED = 1, 2, 4, 16


@pytest.fixture
def plc():
    return modbus_client()


@pytest.fixture
def station(start_station, plc):
    return start_station(modbus={"port": plc.port, "max_age_ms": 60_000, "queue_results": 3})


def result(plc, **wanted):
    """Wait until a result is shown and the registers have the wanted values. Returns all the fields."""

    def read_if_wanted():
        read = plc.read()
        return read if read["sequence"] and wanted.items() <= read.items() else None

    return wait_until(read_if_wanted)


@needs_mbpoll
def test_it_listens_on_loopback_for_any_unit_and_both_kinds_of_register(station, plc):
    assert listening_addresses(plc.port) == ["127.0.0.1"]
    station.health.frames = 0x10007
    assert plc.words()[:9] == [0, 0, 1, READY, 0, 7, 0xF000, 0xFFFF, 0]
    assert plc.words("-a", 255) == plc.words("-t", 3) == plc.words()


@needs_mbpoll
def test_only_a_whole_acknowledgement_can_be_written(station, plc):
    station.send(1)
    before = result(plc)
    high, low = divmod(before["sequence"], 0x10000)
    writes = [(0, 4, [high]), (1, 4, [low]), (0, 4, [high, low, 0]), (10, 4, [high, low]), (13, 4, [2]), (0, 0, [1])]
    for address, kind, values in writes:
        assert "Illegal" in plc.request("-r", address, "-t", kind, values=values).stderr
    assert "[64]: \t0" in plc.request("-r", 63, "-c", 2).stdout
    assert plc.read() | {"age_ms": 0} == before | {"age_ms": 0}
    assert before["x_px"] == -15000


def test_a_blind_station_accepts_nothing_but_one_with_a_full_disk_does(station, plc):
    causes = {Fault.DISK: "full"}
    for fault in (Fault.DISK, Fault.CAMERA):
        station.health.watch(fault, lambda fault=fault: causes.get(fault))
    station.send(1)
    result(plc, status=READY | FAULT, faults=4, flags=ACCEPT | CROSSED)
    causes[Fault.CAMERA] = "lost"
    result(plc, status=FAULT, faults=5, flags=CROSSED, verdict=1)


def test_a_late_pass_stays_a_pass_without_accept_and_is_logged(station, plc):
    station.send(7, age_s=61)
    read = result(plc, flags=LATE | CROSSED, verdict=1)
    plc.acknowledge(read["sequence"])
    assert read["age_ms"] >= 61_000
    assert "part 7 late" in wait_until(lambda: station.messages("late"))


def test_missing_acknowledgements_are_a_fault_from_which_the_plc_recovers(station, plc):
    station.send(1, 2, 3, 4, 5)
    result(plc, lost=2, faults=8, status=READY | FAULT, counted=5)
    wait_until(lambda: station.messages("overflow"))
    for number, verdict in [(1, 1), (2, 2), (3, 1)]:
        plc.acknowledge(result(plc, part_id=number, verdict=verdict, flags=CROSSED)["sequence"])
    assert (plc.read()["status"], plc.read()["sequence"]) == (READY, 0)
    delivery = station.worker.close()
    assert (delivery.written, delivery.lost, delivery.failed) == (3, 2, True)
    assert "part 4" in station.messages("results lost") or "parts 4-5" in station.messages("results lost")
    assert station.messages("output recovered")


def test_a_result_waits_for_its_row_and_is_not_accepted_without_it(station, plc):
    usual_s = station.output.store_wait_s
    station.output.store_wait_s = 60
    report = station.send(1, stored=False)
    assert [plc.read()["sequence"] for _ in range(3)] == [0, 0, 0]
    report.stored.set()
    result(plc, waiting=1)
    station.output.store_wait_s = usual_s
    station.send(2)
    plc.acknowledge(result(plc, waiting=2, flags=ACCEPT | CROSSED)["sequence"])
    report = station.send(3, stored=False)
    plc.acknowledge(result(plc, waiting=2)["sequence"])
    result(plc, part_id=3, verdict=1, flags=CROSSED | UNRECORDED)
    report.stored.set()
    result(plc, part_id=3, flags=ACCEPT | CROSSED)


def test_at_the_end_the_plc_may_take_what_is_left_and_the_rest_is_named(station, plc, monkeypatch):
    monkeypatch.setattr("lastream.outputs.output.LINGER_S", 1.0)
    station.send(1, 2, 3)
    station.health.running = False
    closing = threading.Thread(target=station.worker.close)
    closing.start()
    plc.acknowledge(result(plc, status=ENDING, part_id=1, flags=CROSSED)["sequence"])
    closing.join()
    assert "parts 2-3" in station.messages("results lost")
    assert not listens(plc.port)


def test_the_stand_in_takes_each_result_once_across_a_restart(start_station, plc):
    from tools.plc import Plc

    with Plc(plc.port) as stand_in:
        for numbers in ([1, 2, 3], [4, 5]):
            station = start_station(modbus={"port": plc.port, "max_age_ms": 60_000})
            station.send(*numbers)
            wait_until(lambda last=numbers[-1]: len(stand_in.taken) == last)
            assert station.worker.close().lost == 0
    assert [(got.part_id, got.accept) for got in stand_in.taken] == [(n, n % 2 == 1) for n in range(1, 6)]
    assert stand_in.taken[1].row().items() >= {"verdict": "FAIL", "x_px": "-1.5000", "inner_diameter_px": ""}.items()


def test_every_function_that_is_not_served_gets_exception_1(station, plc):
    file_record = struct.pack(">B3H", 6, 1, 0, 1)
    bodies = {20: b"\x07" + file_record, 21: b"\x09" + file_record + b"\0\1", 24: b"\0\0", 43: b"\x0e\1\0"}
    bodies |= {7: b"", 11: b"", 12: b"", 17: b"", 22: bytes(6)}
    with socket.create_connection(("127.0.0.1", plc.port), timeout=20) as client:
        for function in sorted(set(range(1, 128)) - {3, 4, 6, 16, 23}):
            body = bodies.get(function, b"\0\0\0\1")
            client.sendall(struct.pack(">3H2B", function, 0, len(body) + 2, 1, function) + body)
            assert client.recv(99) == struct.pack(">3H3B", function, 0, 3, 1, function | 0x80, 1)


def test_a_client_that_floods_is_dropped_and_the_plc_is_served(station, plc):
    with socket.create_connection(("127.0.0.1", plc.port), timeout=20) as client, pytest.raises(ConnectionError):
        while True:
            client.sendall(struct.pack(">3H2B2H", 1, 0, 6, 1, 3, 0, 125) * 1000)
    station.send(1)
    result(plc, part_id=1)


@needs(modules=["tornado", "prometheus_client"])
def test_the_page_refuses_a_job_whose_number_fits_no_register(plc, tmp_path):
    outputs = {"modbus": {"port": plc.port}, "web": {"allow_commands": True}}
    line = WatchedRun(tmp_path, sim(), str({"counting": {"mode": "triggered"}, "outputs": outputs}), None, ())
    selected = []
    line.run.controls.select = selected.append
    line.start()
    answers = [line.request(f"/job/{number}", "POST", **{"X-Lastream": "-"})[0] for number in (70_000, 0, 32_767)]
    line.finish()
    assert (answers, selected) == ([400, 400, 200], [32_767])
