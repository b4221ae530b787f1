"""The MQTT link, against the broker mosquitto."""

import signal
import subprocess

import pytest

from lastream.outputs.health import Fault
from lastream.values.errors import ConfigError
from tests.peers import needs
from tests.runs import wait_until

pytestmark = [pytest.mark.slow, needs("mosquitto", "mosquitto_sub", "mosquitto_passwd", "openssl", modules=["paho"])]


@pytest.fixture
def station(start_station, broker, monkeypatch):
    monkeypatch.setattr("lastream.outputs.plant.mqtt.RETRY_S", 0.05)
    return lambda **keys: start_station(mqtt={"port": broker.port, "topic": "line1"} | keys)


def received_part_ids(broker, count):
    wait_until(lambda: len(broker.parts()) >= count)
    return [part["part_id"] for part in broker.parts()]


def certificate(folder, name, address="127.0.0.1", key_options=("-nodes",)):
    files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem"]
    kind = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", *key_options]
    subject = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{address}"]
    subprocess.run(["openssl", "req", "-x509", *kind, *subject, *files], check=True, capture_output=True)
    return str(folder / f"{name}.pem"), str(folder / f"{name}.key")


def test_an_outage_from_the_start_keeps_the_newest_parts_in_order_and_counts_the_rest(station, broker):
    broker.start()
    broker.subscribe()
    broker.stop()
    line = station(backlog_parts=300)
    line.send(*range(400))
    wait_until(lambda: line.output._backlog.lost == 100)
    assert "refused" in wait_until(lambda: line.health.faults().get(Fault.BROKER))
    assert line.health.ready
    broker.start()
    assert received_part_ids(broker, 300) == list(range(100, 400))
    assert (line.health.faults(), broker.status()["lost"]) == ({}, 100)
    delivery = line.worker.close()
    assert (delivery.written, delivery.lost, delivery.failed) == (300, 100, True)
    assert sorted(event.kind for event in line.events[:3]) == ["broker lost", "output behind", "output recovered"]


def test_parts_that_a_hung_broker_never_acknowledged_are_sent_again_in_order(station, broker):
    broker.start()
    broker.subscribe()
    broker.stop()  # which saves the subscriber's session
    broker.start()
    line = station()
    wait_until(broker.status)
    broker.process.send_signal(signal.SIGSTOP)
    line.send(*range(120))
    wait_until(lambda: line.output._backlog._sent)
    broker.process.kill()
    broker.process.wait()
    broker.start()
    assert received_part_ids(broker, 120) == list(range(120))


def test_a_message_waits_for_its_row_without_holding_up_a_file_source(station, broker):
    broker.start()
    broker.subscribe()
    line = station()
    line.output.store_wait_s = 600
    first = line.send(0, stored=False)
    line.send(*range(1, 100))
    assert wait_until(broker.status)["counted"] == len(broker.parts()) == 0
    first.stored.set()
    assert received_part_ids(broker, 100) == list(range(100))


def test_the_retained_status_follows_the_station(station, broker):
    broker.start()
    line = station()
    wait_until(lambda: broker.status().get("ready"))
    line.health.watch(Fault.CAMERA, lambda: "Unplugged.")
    wait_until(lambda: broker.status().get("faults") == {"camera": "Unplugged."})
    assert not broker.status()["ready"]
    line.send(1, 2, 3)
    assert not line.worker.close().failed
    status = broker.status()
    assert (status["state"], status["verdicts"]) == ("stopped", {"PASS": 2, "FAIL": 1, "UNKNOWN": 0})


def test_credentials_come_from_the_environment_and_a_refusal_is_named(station, broker, tmp_path, monkeypatch):
    subprocess.run(["mosquitto_passwd", "-b", "-c", tmp_path / "users", "line", "päss word"], check=True)
    broker.start(f"password_file {tmp_path / 'users'}")
    broker.subscribe("-u", "line", "-P", "päss word")
    monkeypatch.setenv("LASTREAM_MQTT_USERNAME", "line")
    monkeypatch.setenv("LASTREAM_MQTT_PASSWORD", "hunter2")
    refused = station()
    assert "refused the credentials" in wait_until(lambda: refused.messages("broker lost"))
    assert "hunter2" not in repr(refused.events)
    monkeypatch.setenv("LASTREAM_MQTT_PASSWORD", "päss word\r")
    station().send(1)
    assert received_part_ids(broker, 1) == [1]


def test_credentials_leave_the_machine_unencrypted_only_on_request(monkeypatch):
    from lastream.config.links.mqtt import MqttSettings
    from lastream.outputs.plant.mqtt_connection import load_access

    monkeypatch.setenv("LASTREAM_MQTT_USERNAME", "line")
    with pytest.raises(ConfigError, match="unencrypted"):
        load_access(MqttSettings(host="broker.invalid"))
    assert load_access(MqttSettings(host="broker.invalid", tls=False)).tls is None
    assert load_access(MqttSettings(host="broker.invalid", port=8883)).tls.check_hostname


def test_tls_with_a_client_certificate(station, broker, tmp_path, monkeypatch):
    server, server_key = certificate(tmp_path, "broker")
    own, own_key = certificate(tmp_path, "station", key_options=("-passout", "pass:sesame"))
    tls = [f"certfile {server}", f"keyfile {server_key}", f"cafile {own}", "require_certificate true"]
    broker.start("allow_anonymous true", *tls)
    with pytest.raises(ConfigError, match="LASTREAM_MQTT_KEY_PASSWORD"):
        station(ca_file=server, cert_file=own, key_file=own_key)
    monkeypatch.setenv("LASTREAM_MQTT_KEY_PASSWORD", "sesame")
    monkeypatch.setattr("lastream.outputs.output.LINGER_S", 5)
    line = station(ca_file=server, cert_file=own, key_file=own_key)
    line.send(*range(200))
    assert (line.worker.close().written, line.events) == (200, [])


@pytest.mark.parametrize(("address", "trusted"), [("127.0.0.1", False), ("127.0.0.2", True)])
def test_an_unknown_authority_or_another_name_is_refused(station, broker, tmp_path, address, trusted):
    server, server_key = certificate(tmp_path, "broker", address)
    broker.start("allow_anonymous true", f"certfile {server}", f"keyfile {server_key}")
    line = station(tls=True, ca_file=server if trusted else None)
    assert "certificate is not trusted" in wait_until(lambda: line.messages("broker lost"))


def test_a_port_without_tls_and_a_broker_that_hangs_are_named(station, broker, monkeypatch):
    monkeypatch.setattr("lastream.outputs.plant.mqtt_connection.KEEPALIVE_S", 1)
    broker.start()
    secure = station(tls=True)
    assert "port for TLS" in wait_until(lambda: secure.messages("broker lost"))
    secure.worker.close()
    broker.process.send_signal(signal.SIGSTOP)
    line = station()
    assert "does not answer" in wait_until(lambda: line.messages("broker lost"))


def test_lanes_batches_grades_and_millimetres_are_published(start_station, broker):
    broker.start()
    broker.subscribe()
    job = {"counting": {"lanes": 2, "batch": 1}, "calibration": {"mm_per_px": 0.25}}
    job["grades"] = {"by": "outer_diameter_px", "from": {"S": 0, 'L "x"': 30}}
    station = start_station(job=job, mqtt={"port": broker.port, "topic": "line1"})
    labels = {"lane": 2, "batch": 1, "batch_place": 1, "fills_batch": True, "grade": 'L "x"', "x_mm": -0.375, "y_mm": 5}
    station.send(1, **labels)
    (part,) = wait_until(broker.parts)
    assert part.items() >= labels.items() and part["fills_batch"] is True
    station.worker.close()
    totals = {"lanes": {"1": 0, "2": 1}, "grades": {"S": 0, 'L "x"': 1}, "batches": 1}
    assert broker.status().items() >= totals.items()
