"""What only the OPC UA link does. test_conformance.py has the rest."""

import asyncio
import socket
import struct

import pytest

from lastream.values.errors import ConfigError
from tests.outputs.plant.plcs import OpcUaPlc, needs_opcua
from tests.peers import free_port, listening_addresses, needs
from tests.runs import wait_until

pytestmark = [pytest.mark.slow, needs(modules=["asyncua"])]


@pytest.fixture(scope="module")
def plc(tmp_path_factory):
    with OpcUaPlc(tmp_path_factory.mktemp("opcua")) as peer:
        yield peer


@pytest.fixture
def user(monkeypatch, tmp_path):
    monkeypatch.setenv("LASTREAM_OPCUA_USERNAME", "plc")
    monkeypatch.setenv("LASTREAM_OPCUA_PASSWORD", "right")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))


@needs_opcua
def test_on_loopback_nobody_is_an_administrator_and_a_subscriber_is_told(start_station, plc):
    station = start_station(opcua=plc.settings | {"allow_commands": True, "max_age_ms": 600_000})
    done = station.accept_commands()
    assert listening_addresses(plc.port) == ["127.0.0.1"]
    assert plc.do("connect", user="admin", password="any").startswith("Error")
    plc.connect()
    assert plc.do("write", name="accept", value=True).startswith("Bad")
    for name, values in (("trigger", []), ("trigger", ["1"]), ("trigger", [1, 2]), ("lot", [1]), ("lot", ["a\0"])):
        assert plc.do("call", name=name, values=values).startswith("Bad")
    assert plc.send_command("lot", "A 17") and done == [("lot", "A 17")]
    assert plc.do("subscribe", name="part_id") == plc.do("subscribe", name="accept") == "Good"
    station.send(5)
    wait_until(lambda: plc.do("changes") == {"part_id": 5, "accept": True})

    with socket.create_connection(("127.0.0.1", plc.port), timeout=20) as client, pytest.raises(ConnectionError):
        client.sendall(b"HELF" + struct.pack("<I", 2**30))
        for _ in range(500):  # a message that never ends
            client.sendall(bytes(65_536))
    plc.acknowledge(plc.result()["sequence"])
    assert station.worker.close().lost == 0


def test_a_client_in_python_reads_a_result(start_station):
    """This client uses the server's own library, so the test runs where node-opcua is not installed."""
    from asyncua.sync import Client

    port = free_port()
    station = start_station(opcua={"port": port})
    with Client(f"opc.tcp://127.0.0.1:{port}", timeout=20) as client:
        station.send(5)
        assert wait_until(client.get_node("ns=2;s=part_id").read_value) == 5


async def read_without_encryption(port):
    """Read a variable as a client would that ignores the endpoints on offer."""
    from asyncua import Client, ua

    client = Client(f"opc.tcp://127.0.0.1:{port}", timeout=20)
    await client.connect_sessionless()
    try:
        await client.uaclient.create_session(ua.CreateSessionParameters(RequestedSessionTimeout=10_000))
        login = ua.UserNameIdentityToken(PolicyId="username", UserName="plc", Password=b"right")
        await client.uaclient.activate_session(ua.ActivateSessionParameters(UserIdentityToken=login))
        return await client.get_node("ns=2;s=run").read_value()
    finally:
        client.disconnect_socket()


@needs_opcua
def test_with_a_user_it_serves_only_that_user_and_only_encrypted(start_station, plc, user, tmp_path):
    from asyncua.ua.uaerrors import BadUserAccessDenied

    start_station(run="00000007", opcua=plc.settings)
    for login in ({}, {"user": "plc", "password": "wrong"}, {"user": "admin", "password": "right"}):
        assert plc.do("connect", encrypted=True, **login).startswith("Error")
    assert plc.do("connect", user="plc", password="right").startswith("Error")
    with pytest.raises(BadUserAccessDenied):
        asyncio.run(read_without_encryption(plc.port))
    assert plc.do("connect", encrypted=True, user="plc", password="right") == "Good"
    assert plc.do("read", names=["run"]) == {"run": 7}
    assert (tmp_path / "lastream/opcua.pem").stat().st_mode & 0o077 == 0


def test_off_loopback_it_needs_a_user(monkeypatch):
    from lastream.config.links.opcua import OpcUaSettings
    from lastream.outputs.plant.opcua_access import load_access

    with pytest.raises(ConfigError, match="off loopback needs a user"):
        load_access(OpcUaSettings(host="0.0.0.0"))
    monkeypatch.setenv("LASTREAM_OPCUA_USERNAME", "plc")
    with pytest.raises(ConfigError, match="needs both"):
        load_access(OpcUaSettings(host="0.0.0.0"))
    with pytest.raises(ValueError, match="credentials do not belong"):
        OpcUaSettings(password="right")


def test_a_certificate_that_cannot_be_used_is_an_error_at_the_start(start_station, user, tmp_path):
    (tmp_path / "empty.pem").touch()
    for name, message in (("none.pem", "Cannot read"), ("empty.pem", "must hold")):
        with pytest.raises(ConfigError, match=message):
            start_station(opcua={"cert_file": str(tmp_path / name)})
