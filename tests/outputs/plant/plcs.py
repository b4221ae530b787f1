"""A PLC for each link, all with the same methods. Each speaks through a process that shares no code with ours.

Addresses, indices and names are written out here as the manual has them.
"""

import json
import os
import queue
import subprocess
import sys
import threading
from contextlib import AbstractContextManager, suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest

from tests.peers import free_port, needs, signed_32
from tests.runs import wait_until

PROGRAMS = Path(__file__).with_name("programs")
NODE_MODULES = Path(sys.prefix, "peers", "node_modules")  # where .ci/run puts them
TIMEOUT_S = 60

RESULT_FIELDS = (
    "run",
    "sequence",
    "flags",
    "verdict",
    "reason",
    "part_id",
    "x_px",
    "x_mm",
    "y_mm",
    "lane",
    "grade",
    "batch",
)
STATUS_FIELDS = ("status", "waiting", "counted", "lost", "job_asked", "job_state", "job_refusal", "lane_2", "grade_3")
SCALES = {"x_px": 1e4, "x_mm": 1e5, "y_mm": 1e5}
COMMAND_VARIABLES = ("trigger", "job", "reset", "check")

needs_opcua = pytest.mark.skipif(
    not (find_spec("asyncua") and (NODE_MODULES / "node-opcua-client").exists()) and os.environ.get("CI") != "true",
    reason="needs asyncua and node-opcua-client; see .ci/run",
)
needs_logix = [needs(modules=["pylogix", "cpppo"])]


def in_units(whole_numbers):
    return {name: number / SCALES[name] if name in SCALES else number for name, number in whole_numbers.items()}


class PlcProcess(AbstractContextManager):
    """A PLC in another process.

    In each subclass, `result` returns the fields of the result that the station shows, or None, and `send_command`
    returns whether the station accepted the command.
    """

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.environment = {}
        self.settings = {"port": self.port}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        command = list(map(str, self.command()))
        pipe = subprocess.PIPE
        with (self.folder / "peer.log").open("a") as log:
            self.process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=log, env=os.environ | self.environment, cwd=self.folder
            )
        self.lines = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._queue_lines, daemon=True)
        self._reader.start()

    def _queue_lines(self):
        for line in self.process.stdout:
            self.lines.put(line)

    def kill(self):
        self.process.kill()
        self._reader.join()
        with suppress(OSError):
            self.process.__exit__(None, None, None)

    def pause(self):
        psutil.Process(self.process.pid).suspend()
        if os.name == "posix":  # there it is a signal, which takes effect later
            os.waitpid(self.process.pid, os.WUNTRACED)

    def resume(self):
        psutil.Process(self.process.pid).resume()

    def connect(self):
        """Connect to the station, after either it or this PLC has started."""

    def scan(self):
        """Write the command variables again as they stand, on a link that has those."""

    def send_line(self, line):
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()

    def ask(self, line):
        self.send_line(line)
        return json.loads(self.lines.get(timeout=TIMEOUT_S))


class ModbusPlc(PlcProcess):
    key = "modbus"
    WORDS = (("status", 3), ("waiting", 8), ("flags", 12), ("verdict", 13), ("reason", 14), ("job_asked", 55))
    WORDS += (("job_state", 56), ("job_refusal", 57), ("lane", 64), ("grade", 65), ("refused", 72))
    PAIRS = (("run", 6), ("sequence", 10), ("part_id", 20), ("x_px", 24), ("counted", 40), ("lost", 52))
    PAIRS += (("batch", 66), ("x_mm", 68), ("y_mm", 70), ("lane_2", 112), ("grade_3", 130))

    def __init__(self, folder):
        super().__init__(folder)
        self.held = dict.fromkeys(COMMAND_VARIABLES, 0)
        subprocess.run(["gcc", PROGRAMS / "modbus_client.c", "-o", folder / "client", "-lmodbus"], check=True)

    def command(self):
        return [self.folder / "client", self.port]

    def connect(self):
        wait_until(lambda: self.ask("r 0 1"))

    def result(self):
        read = self._fields(self.ask("r 0 73"))
        return read if read["sequence"] else None

    def status(self):
        return self._fields(self.ask("r 0 100") + self.ask("r 100 42"))

    def acknowledge(self, sequence):
        assert self._write(0, *divmod(sequence, 0x10000))

    def send_command(self, name, value):
        for written in (0, value):
            self.held[name] = written % 0x10000
            is_taken = self.scan()
        if is_taken:
            is_taken = not self.status()["refused"] >> COMMAND_VARIABLES.index(name) & 1
        if not is_taken:
            self.held[name] = 0
        return is_taken

    def scan(self):
        return self._write(102, *self.held.values())

    def _write(self, address, *words):
        return self.ask(f"w {address} {len(words)} {' '.join(map(str, words))}") == list(words)

    def _fields(self, words):
        pairs = {name: words[at] << 16 | words[at + 1] for name, at in self.PAIRS if at < len(words)}
        signed = {name: signed_32(number) for name, number in pairs.items()}
        return in_units({name: words[at] for name, at in self.WORDS} | signed)


class TextPlc(PlcProcess):
    key = "text"

    def command(self):
        return [sys.executable, PROGRAMS / "tcp_relay.py", self.port]

    def start(self):
        super().start()
        self._results = []

    def connect(self):
        self.kill()
        self.start()

    def result(self):
        with suppress(queue.Empty):
            while not self._results:
                assert not self._read_line(0.2)
            return self._results.pop(0)
        return None

    def status(self):
        return self._fields(self.answer_to("status"))

    def acknowledge(self, sequence):
        self.send_line(f"acknowledge {sequence}")

    def send_command(self, name, value):
        answer = self.answer_to(name if name == "reset" else f"{name} {quote(str(value))}")
        assert answer == f"ok {name}" or answer.startswith("error ")
        return answer == f"ok {name}"

    def answer_to(self, line):
        self.send_line(line)
        while not (answer := self._read_line(TIMEOUT_S)):
            pass
        return answer

    def _read_line(self, timeout_s):
        """Return the next line. A result is put aside for `result`, and gives an empty string."""
        line = self.lines.get(timeout=timeout_s).decode("ascii")
        assert line.endswith("\r\n")
        if not line.startswith("result "):
            return line.strip()
        self._results.append(self._fields(line))
        return ""

    def _fields(self, line):
        _, *pairs, last = line.split()
        assert last == "end"
        named = dict(pair.split("=") for pair in pairs)
        return {name: text if name in ("lot", "grade_name") else json.loads(text) for name, text in named.items()}


class SerialPlc(TextPlc):
    def __init__(self, folder):
        super().__init__(folder)
        self.settings = {"serial": str(folder / "tty")}

    def command(self):
        return ["socat", "STDIO", f"PTY,raw,echo=0,link={self.folder / 'tty'}"]

    def start(self):
        super().start()
        wait_until((self.folder / "tty").exists)

    def kill(self):
        (self.folder / "tty").unlink(missing_ok=True)  # or it might come to name another test's terminal
        super().kill()

    def connect(self):
        """A station that opens the port first sends an empty line."""
        while self.lines.get(timeout=TIMEOUT_S) != b"\r\n":
            pass


class OpcUaPlc(PlcProcess):
    key = "opcua"

    def command(self):
        home = str(self.folder)  # where it makes its certificate
        self.environment = {"NODE_PATH": str(NODE_MODULES), "HOME": home, "XDG_CONFIG_HOME": home}
        return ["node", PROGRAMS / "opcua_client.js", self.port]

    def do(self, what, **details):
        return self.ask(json.dumps({"do": what, **details}))

    def connect(self):
        assert self.do("connect") == "Good"

    def result(self):
        read = self.do("read", names=RESULT_FIELDS)
        return read if read["sequence"] else None

    def status(self):
        return self.do("read", names=STATUS_FIELDS)

    def acknowledge(self, sequence):
        assert self.send_command("acknowledge", sequence)

    def send_command(self, name, value):
        return self.do("call", name=name, values=[] if name == "reset" else [value]) == "Good"


class LogixPlc(PlcProcess):
    key = "logix"
    TAGS = ("LastreamResult=DINT[64]", "LastreamCommand=DINT[6]")
    INDICES = (("status", 2), ("run", 5), ("waiting", 6), ("sequence", 7), ("flags", 8), ("verdict", 9), ("reason", 10))
    INDICES += (("part_id", 14), ("x_px", 16), ("counted", 24), ("lost", 30), ("job_asked", 32), ("job_state", 33))
    INDICES += (("job_refusal", 34), ("lane", 41), ("grade", 42), ("batch", 43), ("x_mm", 44), ("y_mm", 45))
    INDICES += (("refused", 46), ("lane_2", 48), ("grade_3", 57))

    def __init__(self, folder, tags=TAGS):
        super().__init__(folder)
        self.settings["poll_ms"] = 1
        self._tags = tags

    def command(self):
        options = ["--address", f"127.0.0.1:{self.port}", "--no-udp"]
        return [sys.executable, PROGRAMS / "logix_plc.py", *options, *self._tags]

    def connect(self):
        self.scan()

    def scan(self):
        self.tag(settle=True)

    def result(self):
        read = self.tag(result=True)
        return read if read["sequence"] else None

    def status(self):
        return self.tag(settle=True)

    def acknowledge(self, sequence):
        self.tag(set=[(0, sequence)])

    def send_command(self, name, value):
        place = COMMAND_VARIABLES.index(name)
        self.tag(set=[(2 + place, 0)], settle=True)
        is_refused = self.tag(set=[(2 + place, value)], settle=True)["refused"] >> place & 1
        if is_refused:
            self.tag(set=[(2 + place, 0)])
        return not is_refused

    def tag(self, **request):
        dints = self.ask(json.dumps(request))
        assert dints[0] == dints[-1]
        return in_units({name: dints[index] for name, index in self.INDICES})
