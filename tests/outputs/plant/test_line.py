"""`lastream run` as a whole, with a PLC and a broker."""

import signal
import socket
import sys
import time

import pytest

from lastream.config import Config, load_config
from lastream.values.errors import ConfigError
from lastream.values.verdict import Reason
from tests.peers import (
    Mbpoll,
    free_port,
    listens,
    modbus_client,
    needs_modbus,
    needs_plant,
    run_one_part_with_plc_and_broker,
)
from tests.runs import manifest, sim, table, wait_until

pytestmark = pytest.mark.slow

BELT = sim(min_diameter_px=48, max_diameter_px=48, bad_share=0.4, min_fault_px=3, max_fault_px=4)
RECIPE = "calibration: {mm_per_px: 0.25}\npart: {outer_diameter_mm: {min: 11.7, max: 12.3}, rim_defect_mm: {max: 0.4}}"
MAX_AGE_MS = 400


@pytest.fixture
def job(tmp_path):
    def write(outputs, more=RECIPE):
        (tmp_path / "job.yaml").write_text(f"outputs: {{{outputs}}}\n{more}")
        return "--config", tmp_path / "job.yaml"

    return write


def take(plc, taken, delay_s=0.0):
    """Take the shown result, if there is one. The last acknowledgement is repeated first, which must do no harm."""
    read = plc.read()
    if read and read["sequence"]:
        time.sleep(delay_s)
        plc.acknowledge(taken[-1]["sequence"] if taken else 1)
        plc.acknowledge(read["sequence"])
        taken.append(read)


def take_until(is_done, plc, taken, timeout_s=60, delay_s=0.0):
    def take_and_check():
        take(plc, taken, delay_s)
        return is_done()

    wait_until(take_and_check, timeout_s)


def assert_registers_match(read, row):
    codes = [Reason.declared[name].code for name in row["reasons"].split()]
    lengths = {name: int(row[name].replace(".", "") or 0) for name in read if name.endswith(("_px", "_mm"))}
    assert lengths.items() <= read.items()
    assert (f"{read['run']:08x}-{read['part_id']}", read["frame"]) == (row["uid"][16:], int(row["frame"]))
    assert (read["verdict"], bool(read["flags"] & 2)) == (
        ["PASS", "FAIL", "UNKNOWN"].index(row["verdict"]) + 1,
        row["crossed"] == "true",
    )
    assert (read["reason"], read["reasons"]) == ([*codes, 0][0], sum(1 << code - 1 for code in codes))
    assert not read["flags"] & 1 or (row["verdict"] == "PASS" and read["age_ms"] <= MAX_AGE_MS)


def assert_message_matches(part, row):
    for column, cell in row.items():
        if cell == "":
            wanted = None
        elif column in ("verdict", "reasons", "detail", "crop", "defect", "uid", "class", "job_id", "lot"):
            wanted = cell
        elif column == "crossed":
            wanted = cell == "true"
        else:
            wanted = float(cell)
        assert part[column] == wanted, column


@needs_modbus
def test_a_plc_takes_every_part_of_a_run(spawn, job, tmp_path):
    plc = modbus_client()
    taken = []
    config = job(f"modbus: {{port: {plc.port}, max_age_ms: {MAX_AGE_MS}}}")
    process = spawn("run", f"{BELT},frames=240", "--realtime", "--no-display", "--out", "out", *config)
    take_until(lambda: process.poll() is not None, plc, taken, 180)
    assert process.returncode == 0, process.communicate()
    rows = table(tmp_path / "out/parts.csv")
    for row, read in zip(rows, taken, strict=True):
        assert_registers_match(read, row)
    assert {row["verdict"] for row in rows} >= {"PASS", "FAIL"}


@needs_plant
def test_both_peers_get_every_part_through_late_acknowledgements_and_a_broker_restart(spawn, job, broker, tmp_path):
    plc = Mbpoll(free_port())
    taken = []
    broker.start()
    broker.subscribe()
    config = job(f"modbus: {{port: {plc.port}, max_age_ms: {MAX_AGE_MS}}}, mqtt: {{port: {broker.port}, topic: line1}}")
    process = spawn("run", BELT, "--realtime", "--no-display", "--out", "out", *config)

    def take_more(count, delay_s=0.0):
        goal = len(taken) + count
        take_until(lambda: len(taken) >= goal, plc, taken, 180, delay_s=delay_s)

    take_more(5)
    broker.stop()
    take_more(2, delay_s=0.5)
    take_more(5)
    assert plc.read()["faults"] == 16
    broker.start()
    take_until(lambda: not plc.read()["faults"], plc, taken)
    process.send_signal(signal.SIGTERM)
    take_until(lambda: process.poll() is not None, plc, taken)
    assert process.returncode == 0, process.communicate()

    rows = table(tmp_path / "out/parts.csv")
    wait_until(lambda: len(broker.parts()) >= len(rows))
    for row, read, part in zip(rows, taken, broker.parts(), strict=True):
        assert_registers_match(read, row)
        assert_message_matches(part, row)
    assert {(row["verdict"], row["crossed"]) for row in rows} >= {("PASS", "true"), ("FAIL", "true")}
    assert any(row["crossed"] == "false" for row in rows) and any(read["flags"] & 1 for read in taken)
    totals = manifest(tmp_path / "out")["totals"]
    expected = totals["verdicts"] | {"counted": totals["counted"], "uncrossed": totals["uncrossed"], "lost": 0}
    assert expected.items() <= taken[-1].items()
    assert {"late", "broker lost", "output recovered"} <= {row["kind"] for row in table(tmp_path / "out/events.csv")}
    assert broker.status()["state"] == "stopped"


@needs_plant
def test_a_killed_station_leaves_its_last_will_and_no_password(spawn, job, broker, tmp_path):
    broker.start()
    config = job(f"mqtt: {{port: {broker.port}, topic: line1}}", "")
    secrets = {"LASTREAM_MQTT_USERNAME": "line", "LASTREAM_MQTT_PASSWORD": "hunter2"}
    process = spawn("run", sim(), "--realtime", "--no-display", "--out", "out", *config, env=secrets)
    wait_until(lambda: broker.status().get("ready"))
    process.kill()
    wait_until(lambda: broker.status().get("state") == "lost")
    assert (broker.status()["ready"], broker.status()["run_id"]) == (False, manifest(tmp_path / "out")["run_id"])
    written = [path.read_text() for path in (tmp_path / "out").iterdir() if path.is_file()]
    assert "hunter2" not in "".join([*process.communicate(), *written])


@needs_plant
def test_a_run_with_no_plc_or_broker_reports_its_losses_and_other_commands_open_no_link(
    cli, job, tmp_path, monkeypatch
):
    monkeypatch.setattr("lastream.outputs.output.LINGER_S", 0.05)
    modbus, mqtt = free_port(), free_port()
    config = job(f"modbus: {{port: {modbus}}}, mqtt: {{port: {mqtt}}}", RECIPE + "\nrecord: {min_free_mb: 0}")
    ran = cli("run", f"{BELT},frames=120", "--out", "out", "--record", *config)
    count = len(table(tmp_path / "out/parts.csv"))
    assert ran.status == 1
    assert "broker lost" in [row["kind"] for row in table(tmp_path / "out/events.csv")]
    assert f"modbus: {count} of {count} results" in ran.out and f"mqtt: {count} of {count} parts" in ran.out
    with socket.create_server(("127.0.0.1", modbus)), socket.create_server(("127.0.0.1", mqtt)) as listener:
        assert cli("replay", "out", "--fast").status == 0
        assert cli("inspect", next((tmp_path / "out/rejects").iterdir()), *config).status == 0
        assert cli("teach", sim(min_diameter_px=48, max_diameter_px=48), "--parts", 10, *config).status == 0
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@needs_plant
def test_a_port_in_use_or_a_bad_certificate_stops_the_run_before_it_has_a_folder(cli, job, tmp_path):
    port = free_port()
    with socket.create_server(("127.0.0.1", port)):
        refusals = [cli("run", sim(), "--out", "out", *job(f"modbus: {{port: {port}}}", ""))]
    for file in ("none.pem", "job.yaml"):
        outputs = f"modbus: {{port: {port}}}, mqtt: {{port: {free_port()}, ca_file: {file}}}"
        refusals.append(cli("run", sim(), "--out", "out", *job(outputs, "")))
    for refusal, cause in zip(refusals, ["already in use", "No such file", "holds no certificate"], strict=True):
        assert refusal.status == 1 and cause in " ".join(refusal.err.split())
    assert not (tmp_path / "out").exists() and not listens(port)


@pytest.mark.parametrize(("extra", "module"), [("modbus", "pymodbus"), ("mqtt", "paho.mqtt")])
def test_a_missing_extra_gives_the_command_that_installs_it(cli, job, tmp_path, monkeypatch, extra, module):
    monkeypatch.setitem(sys.modules, module, None)
    refusal = cli("run", sim(), "--out", "out", *job(f"{extra}: {{port: {free_port()}}}", ""))
    assert refusal.status == 1 and f"--extra {extra}" in " ".join(refusal.err.split())
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        *((f'mqtt: {{topic: "{topic}"}}', "no wildcard") for topic in ("a/#", "a/+/b", "$SYS", "a/")),
        *((f'mqtt: {{topic: "{topic}"}}', "printable") for topic in ("", "a\\0", "a ", "a" * 201)),
        ("mqtt: {password: hunter2}", "LASTREAM_MQTT_PASSWORD"),
        ("mqtt: {host: 'mqtt://me:hunter2@127.0.0.1'}", "no mqtt://"),
        ("mqtt: {tls: false, ca_file: a.pem}", "tls is false"),
        ("mqtt: {key_file: a.key}", "needs its cert_file"),
        ("mqtt: {topc: a}", "Did you mean topic"),
        ("modbus: {port: 70000}", "65535"),
        ("modbus: {host: ''}", "IP addresses"),
        ("modbus: {max_age_ms: 0}", "greater than 0"),
    ],
)
def test_a_wrong_setting_is_named(job, outputs, words):
    with pytest.raises(ConfigError, match=words) as raised:
        load_config(job(outputs)[1])
    assert "hunter2" not in str(raised.value)


def test_a_certificate_is_found_beside_the_configuration(job, tmp_path):
    mqtt = load_config(job("mqtt: {ca_file: ca.pem}")[1]).outputs.mqtt
    assert (mqtt.ca_file, mqtt.address) == (str(tmp_path / "ca.pem"), ("127.0.0.1", 8883))


@needs_plant
def test_the_reason_of_a_python_check_is_code_24_for_the_plc_and_its_word_for_the_broker(tmp_path):
    one_part = sim(paced=False, frames=75, parts_in_view=1, end_empty=True)
    words, part, status = run_one_part_with_plc_and_broker(tmp_path, one_part, Config(), [lambda view: "404"])
    assert words[12:18] == [2, 2, 24, 1, 1 << 7, 0]  # crossed but not accepted, FAIL, the code, recipe 1, and bit 23
    assert words[40:48] == [0, 1, 0, 0, 0, 1, 0, 0]  # counted, PASS, FAIL and UNKNOWN
    assert (part["verdict"], part["reasons"], part["crop"]) == ("FAIL", "404", "rejects/000001-FAIL-404.png")
    assert status["verdicts"] == {"PASS": 0, "FAIL": 1, "UNKNOWN": 0}
