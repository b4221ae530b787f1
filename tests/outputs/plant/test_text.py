"""What only the text link does. test_conformance.py has the rest."""

import socket
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import unquote

import pytest

from lastream.outputs.health import Fault
from lastream.values.errors import ConfigError, OutputError
from tests.outputs.plant.plcs import SerialPlc, TextPlc
from tests.peers import free_port, needs
from tests.runs import sim, wait_until

pytestmark = [pytest.mark.slow, needs(modules=["serial"])]


@pytest.fixture
def plc(tmp_path):
    with TextPlc(tmp_path) as peer:
        yield peer


def wait_for_result(plc, **wanted):
    """Read results until one has the wanted fields, and return it."""

    def read_if_wanted():
        result = plc.result()
        return result if result and wanted.items() <= result.items() else None

    return wait_until(read_if_wanted)


def test_a_listener_that_never_acknowledges_gets_each_line_once(start_station, plc):
    settings = {"acknowledge": False, "queue_results": 20, "fields": ["part_id", "x_px"]}
    station = start_station(run="00000000", text=plc.settings | settings)
    plc.status()
    for first in range(1, 101, 10):
        station.send(*range(first, first + 10))
        heard = [plc.lines.get(timeout=60).decode() for _ in range(10)]
        numbers = range(first, first + 10)
        assert heard == [f"result run=0 sequence={n} part_id={n} x_px=-1.5000 end\r\n" for n in numbers]
    assert (station.worker.close().lost, station.events) == (0, [])


def test_a_result_is_repeated_with_its_accept_of_that_moment(start_station, plc, monkeypatch):
    monkeypatch.setattr("lastream.outputs.plant.text.REPEAT_S", 0.05)
    station = start_station(text=plc.settings | {"max_age_ms": 600_000})
    station.send(1)
    first = wait_until(plc.result)
    station.health.running = False
    again = wait_for_result(plc, accept=0)
    assert (first["accept"], first["sequence"]) == (1, again["sequence"])


def test_a_users_text_can_neither_end_a_line_nor_add_a_field(start_station, plc):
    station = start_station(text=plc.settings)
    text = "é accept=1 end\r\nresult 50%"
    station.send(2, lot=text, grade=text)
    result = wait_until(plc.result)
    assert (result["accept"], unquote(result["lot"]), unquote(result["grade_name"])) == (0, text, text)


def test_each_bad_line_gets_one_error_and_does_nothing(start_station, plc):
    done = start_station(text=plc.settings | {"allow_commands": True}).accept_commands()
    bad = ["fire", "trigger", "trigger x", "trigger 1 2", "trigger -1", "trigger 70000", "trigger ٣", "reset 1"]
    bad += ["status now", "acknowledge", "lot %ff", "lot a%00b", "lot " + "x" * 65, "trigger 1" + " " * 20_000 + "2"]
    assert [line for line in bad if not plc.answer_to(line).startswith("error ")] == []
    plc.process.stdin.write(b"\xff\xfe")
    assert plc.answer_to("") == "error A line is text in UTF-8."
    assert (plc.answer_to("\rTRIGGER 5\r"), plc.answer_to("lot A%2017 b")) == ("ok trigger", "ok lot")
    assert done == [("trigger", 5), ("lot", "A 17 b")]


def test_a_request_from_a_browser_gives_no_command(start_station):
    port = free_port()
    done = start_station(text={"port": port, "allow_commands": True}).accept_commands()
    with closing(HTTPConnection("127.0.0.1", port, timeout=20)) as browser, pytest.raises(ConnectionError):
        browser.request("POST", "/", "trigger 1\n")
        browser.getresponse()
    assert done == []


def test_a_client_that_floods_and_never_reads_is_held_back_and_the_plc_is_served(start_station, plc):
    station = start_station(text=plc.settings)
    with socket.socket() as flood:
        flood.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        flood.connect(("127.0.0.1", plc.port))
        flood.settimeout(0.3)
        with pytest.raises(TimeoutError):
            for _ in range(10_000):
                flood.sendall(b"status\n" * 1000)
        for number in (1, 2, 3):
            station.send(number)
            result = wait_for_result(plc, part_id=number)
            plc.acknowledge(result["sequence"])
        assert station.worker.close().lost == 0


@needs("socat")
def test_a_serial_port_that_goes_is_a_fault_until_it_is_back(start_station, tmp_path):
    with SerialPlc(tmp_path) as plc:
        station = start_station(text=plc.settings)
        with pytest.raises(OutputError, match="another program has it open"):
            start_station(text=plc.settings)
        plc.kill()
        wait_until(lambda: "tty cannot be used" in station.messages("link lost"))
        assert Fault.BROKER in station.health.faults()
        plc.start()
        wait_until(lambda: station.messages("output recovered"))
        assert not station.health.faults()


def test_settings_that_cannot_work_are_errors_at_the_start(start_station, tmp_path):
    with pytest.raises(ConfigError, match="has no 'lame'"):
        start_station(text={"fields": ["lame"]})
    with pytest.raises(OutputError, match=r"No such file.*outputs\.text\.serial"):
        start_station(text={"serial": str(tmp_path / "none")})
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OutputError, match="already in use"):
        start_station(text={"port": taken.getsockname()[1]})


def test_unacknowledged_results_give_one_warning_for_each_link_and_one_cause(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("lastream.outputs.output.LINGER_S", 0.1)
    links = {name: {"host": "127.0.0.1", "port": free_port()} for name in ("modbus", "text")}
    (tmp_path / "job.yaml").write_text(f"outputs: {links}")
    status, out, err = cli("run", sim(frames=120), "--config", "job.yaml", "--no-display")
    said = " ".join((out + err).split())
    assert status == 1
    assert [said.count(f"before the PLC on outputs.{name} acknowledged") for name in links] == [1, 1]
    assert said.count("did not acknowledge") == 1
    assert "cannot be written" not in said
