"""Modbus clients and an MQTT broker for the tests. They share no code with the station, and all run on loopback."""

import getpass
import json
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from importlib.util import find_spec

import psutil
import pytest

import lastream
from lastream.config.links import OutputsSettings
from tests.runs import wait_until

PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])  # where Debian keeps mosquitto


def needs(*programs, modules=()):
    """A mark that skips the test if a program or a Python module is missing. In CI the test runs, and so fails."""
    present = all(shutil.which(name, path=PATH) for name in programs) and all(map(find_spec, modules))
    return pytest.mark.skipif(
        not present and os.environ.get("CI") != "true", reason=f"needs {', '.join([*programs, *modules])}"
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def listening_addresses(port):
    """The addresses on which any process listens on this port. Wine does not tell which process owns a socket."""
    listeners = [connection for connection in psutil.net_connections() if connection.status == psutil.CONN_LISTEN]
    return [connection.laddr.ip for connection in listeners if connection.laddr.port == port]


def signed_32(number):
    return number - 2**32 if number >= 2**31 else number


class ModbusClient:
    """Speaks Modbus TCP through a plain socket. Addresses are written out here as docs/plc.md has them."""

    READ_REGISTERS, WRITE_REGISTERS = 3, 16  # function codes

    def __init__(self, port):
        self.port = port

    def words(self):
        """Registers 0 to 63, or an empty list if the station does not answer."""
        answer = self._ask(self.READ_REGISTERS, struct.pack(">2H", 0, 64))
        return list(struct.unpack(">x64H", answer)) if answer else []

    def read(self):
        """The fields by name, or None if the station does not answer."""
        words = self.words()
        if not words:
            return None
        singles = {"status": 3, "faults": 4, "heartbeat": 5, "waiting": 8, "flags": 12, "verdict": 13, "reason": 14}
        singles |= {"job_in_force": 54, "job_state": 56, "refusal": 57, "trigger": 60, "job": 61, "parts": 62}
        pairs = {"run": 6, "sequence": 10, "reasons": 16, "age_ms": 18, "part_id": 20, "frame": 22, "x_px": 24}
        pairs |= {"y_px": 26, "outer_diameter_px": 28, "inner_diameter_px": 30, "outer_diameter_mm": 32}
        pairs |= {"inner_diameter_mm": 34, "encoder": 38, "counted": 40, "PASS": 42, "FAIL": 44, "UNKNOWN": 46}
        pairs |= {"uncrossed": 48, "late": 50, "lost": 52}
        unsigned = {name: words[at] << 16 | words[at + 1] for name, at in pairs.items()}
        signed = {name: signed_32(value) for name, value in unsigned.items() if name != "run"}
        return {name: words[at] for name, at in singles.items()} | unsigned | signed

    def command(self, register, *values):
        """Write the values from this register on. Returns whether the station accepted the write."""
        count = len(values)
        data = struct.pack(f">2HB{count}H", register, count, 2 * count, *values)
        return bool(self._ask(self.WRITE_REGISTERS, data))

    def acknowledge(self, sequence):
        assert self.command(0, *divmod(sequence, 0x10000))

    def _ask(self, function, data):
        """Send one request. Returns the answer's data, or None if the station refuses or is not there."""
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port), timeout=20) as connection:
            connection.sendall(struct.pack(">3H2B", 1, 0, len(data) + 2, 1, function) + data)
            with connection.makefile("rb") as answer:
                if head := answer.read(8):
                    *_, length, _, answered = struct.unpack(">3H2B", head)
                    return answer.read(length - 2) if answered == function else None
        return None


class Mbpoll(ModbusClient):
    """The same client, but through the program mbpoll and so through libmodbus."""

    def request(self, *options, values=()):
        command = ["mbpoll", "-m", "tcp", "-p", self.port, "-0", "-1", "-B", *options, "127.0.0.1", *values]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=20)

    def words(self, *options):
        found = re.findall(r"(?m)^\[\d+\]:\s+(\d+)", self.request("-r", 0, "-c", 64, *options).stdout)
        return list(map(int, found))

    def command(self, register, *values):
        return self.request("-r", register, values=values).returncode == 0

    def acknowledge(self, sequence):
        assert self.request("-r", 0, "-t", "4:int", values=[sequence]).returncode == 0


def modbus_client():
    """A client for a free port. It uses mbpoll, except on Windows, which has none."""
    client_class = ModbusClient if sys.platform == "win32" else Mbpoll
    return client_class(free_port())


needs_mbpoll = needs("mbpoll")
needs_modbus = needs(modules=["pymodbus"]) if sys.platform == "win32" else needs("mbpoll", modules=["pymodbus"])


class Mosquitto(ExitStack):
    """A broker that keeps its sessions over a restart, and its subscribers. Leaving the block ends them all."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.port = folder, free_port()
        self._received = folder / "received.txt"

    def start(self, *lines):
        """Start the broker. `lines` go into its configuration, in place of the one that allows anonymous clients."""
        persistence = [f"user {getpass.getuser()}", "persistence true", f"persistence_location {self.folder}/"]
        listener = [f"listener {self.port} 127.0.0.1", *(lines or ["allow_anonymous true"])]
        (self.folder / "broker.conf").write_text("\n".join([*persistence, *listener, ""]))
        self.process = self._spawn([shutil.which("mosquitto", path=PATH), "-c", self.folder / "broker.conf"])
        wait_until(lambda: listens(self.port))

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def subscribe(self, *options, leaf="parts"):
        """Start a subscriber. Its session is made first, so that it misses nothing that is published after this."""
        command = [*self._subscriber(f"line1/{leaf}"), "-q", 1, "-c", "-i", "listener", *options]
        subprocess.run([*map(str, command), "-E"], check=True, timeout=20)
        self._spawn(command, self.enter_context(self._received.open("w")))

    def parts(self):
        """The messages that the subscriber has received, in order, without the repeats that QoS 1 allows."""
        received = [json.loads(line) for line in self._received.read_text().split("\n")[:-1]]
        return list({part["uid"]: part for part in received}.values())

    def status(self):
        """The retained status message, as a new subscriber gets it. It is empty if there is none."""
        command = [*self._subscriber("line1/status"), "-C", 1, "-W", 2, "--retained-only"]
        return json.loads(subprocess.run(list(map(str, command)), capture_output=True, timeout=20).stdout or "{}")

    def _subscriber(self, topic):
        return ["mosquitto_sub", "-h", "127.0.0.1", "-p", self.port, "-t", topic]

    def _spawn(self, command, out=subprocess.DEVNULL):
        process = self.enter_context(subprocess.Popen(list(map(str, command)), stdout=out, stderr=subprocess.DEVNULL))
        self.callback(process.kill)
        return process


needs_plant = needs("mbpoll", "mosquitto", "mosquitto_sub", modules=["pymodbus", "paho"])


def run_one_part_with_plc_and_broker(folder, source, config, checks=()):
    """Run a job that records one part, with a PLC and a broker.

    Returns the PLC's registers 0 to 53 as the run ends, the part's MQTT message, and the last MQTT status.
    """
    plc = Mbpoll(free_port())

    def registers_once_ending():
        words = plc.words()
        is_ending = words and words[3] & 4  # bit 2 of `status`
        return words[:54] if is_ending else None

    def take_the_last_result():
        words = wait_until(registers_once_ending)
        plc.acknowledge(plc.read()["sequence"])
        return words

    with Mosquitto(folder) as broker, pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr("lastream.outputs.output.LINGER_S", 60)
        broker.start()
        broker.subscribe()
        mqtt = {"port": broker.port, "topic": "line1"}
        modbus = {"port": plc.port, "max_age_ms": 3_600_000}
        config = config.model_copy(update={"outputs": OutputsSettings(mqtt=mqtt, modbus=modbus)})
        taken = pool.submit(take_the_last_result)
        lastream.run(source, config, checks=checks, out=folder / "run")
        (part,) = wait_until(broker.parts)
        return taken.result(), part, broker.status()
