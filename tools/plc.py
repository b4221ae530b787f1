"""A stand-in for a PLC. It takes a station's results by the handshake of docs/plc.md, and prints them as CSV.

    uv run python tools/plc.py [--port 5020] [--scan-ms 10] [--ack-delay-ms 0] [--once] [--job N] [--trigger-ms MS]
                               [--check]

It carries on when the station restarts, and like a real PLC it shares no code with the station. From another tool:

    with Plc(port) as plc:  # polls on a thread
        ...
    plc.taken, plc.latest  # the results, and the last reading; with `on_result`, results go there and are not kept
"""

import argparse
import csv
import logging
import signal
import struct
import sys
import threading
from collections.abc import Callable
from typing import NamedTuple, Self

from pymodbus.client import ModbusTcpClient
from pymodbus.exceptions import ModbusException

REGISTER_LAYOUT = struct.Struct(">4x4HIH2xI4H4I6i2I7I12HI2i")  # registers 0 to 71, as the fields of `Reading`
PAIR_ADDRESSES = (6, 10, *range(16, 54, 2), 66, 68, 70)  # the first register of each 32-bit value
ENCODER, TRIGGER, JOB, RESET, CHECK = 100, 102, 103, 104, 105  # the addresses of the commands
JOB_STATES = ("", "changing", "taken", "refused")
CHECK_STATES = ("", "running", "passed", "failed", "due")
MAP_VERSION = 1
VERDICTS = ("", "PASS", "FAIL", "UNKNOWN")
RECONNECT_S = 0.05
COLUMNS = ("run", "sequence", "part_id", "frame", "verdict", "reason", "accept", "crossed", "late", "age_ms")
COLUMNS += ("trigger", "job", "encoder", "shift_check")
LENGTHS = ("x_px", "y_px", "outer_diameter_px", "inner_diameter_px", "outer_diameter_mm", "inner_diameter_mm")
LABELS = ("lane", "grade", "batch", "batch_full")
POSITION_MM = ("x_mm", "y_mm")

logging.getLogger("pymodbus").addHandler(logging.NullHandler())


class Reading(NamedTuple):
    """The raw values of the registers, from one request. Lengths are in units of 0.0001 px and 0.00001 mm."""

    version: int
    status: int
    faults: int
    heartbeat: int
    run: int
    waiting: int
    sequence: int
    flags: int
    verdict_code: int
    reason: int
    recipe: int
    reasons: int
    age_ms: int
    part_id: int
    frame: int
    x_px: int
    y_px: int
    outer_diameter_px: int
    inner_diameter_px: int
    outer_diameter_mm: int
    inner_diameter_mm: int
    high_reasons: int
    encoder: int
    counted: int
    passed: int
    failed: int
    unknown: int
    uncrossed: int
    late_total: int
    lost_total: int
    job_in_force: int
    job_asked: int
    job_state: int
    job_refusal: int
    check_state: int
    check_left: int
    trigger: int
    job: int
    parts: int
    product: int
    lane: int
    grade: int
    batch: int
    x_mm: int
    y_mm: int

    ready = property(lambda self: bool(self.status & 1))
    accept = property(lambda self: bool(self.flags & 1))
    crossed = property(lambda self: bool(self.flags & 2))
    late = property(lambda self: bool(self.flags & 4))
    shift_check = property(lambda self: bool(self.flags & 32))
    batch_full = property(lambda self: bool(self.flags & 64))
    check = property(lambda self: CHECK_STATES[self.check_state])
    verdict = property(lambda self: VERDICTS[self.verdict_code])

    def row(self) -> dict[str, str]:
        """The result's cells, formatted as in parts.csv. `run` is the last eight digits of the run's id."""
        cells = {name: str(getattr(self, name)) for name in (*COLUMNS, *LABELS)}
        cells |= {name: cell.lower() for name, cell in cells.items() if cell in ("True", "False")}
        for name in (*LENGTHS, *POSITION_MM):
            value = getattr(self, name)
            places = 5 if name.endswith("mm") else 4
            is_unmeasured = "diameter" in name and not value
            cells[name] = "" if is_unmeasured else f"{value / 10**places:.{places}f}"
        return cells | {"run": f"{self.run:08x}"}


class Plc:
    """A Modbus client that follows the PLC's cycle of docs/plc.md, and can give the station's commands."""

    def __init__(
        self,
        port: int = 5020,
        host: str = "127.0.0.1",
        scan_ms: float = 10.0,
        ack_delay_ms: float = 0.0,
        on_result: Callable[[Reading], None] | None = None,
        low_first: bool = False,
    ) -> None:
        self.taken: list[Reading] = []
        self.latest: Reading | None = None  # None while the station does not answer
        self.stop = threading.Event()
        self._client = ModbusTcpClient(host, port=port, timeout=1, retries=0)
        self._scan_s, self._ack_delay_s = scan_ms / 1000, ack_delay_ms / 1000
        self._on_result = on_result or self.taken.append
        self._last_taken = (0, 0)  # the run and the sequence number
        self._word_order = -1 if low_first else 1  # as the step of a slice over a pair of registers
        self.triggers = 0  # how many have been given
        self._thread = threading.Thread(target=self.poll, name="plc", daemon=True)

    def __enter__(self) -> Self:
        self._client.connect()  # here, or a command and the first scan could both try to connect
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop.set()
        self._thread.join()

    def poll(self, once: bool = False) -> None:
        """Scan until `stop` is set or, with `once`, until a station has answered and then gone."""
        while not self.stop.is_set():
            try:
                had_result = self.scan()
                if not had_result:
                    self.stop.wait(self._scan_s)
            except (ModbusException, OSError):
                self._client.close()
                if once and self.latest:
                    break
                self.latest = None
                self.stop.wait(RECONNECT_S)
        self._client.close()

    def scan(self) -> bool:
        """Read the registers, act on a new result, and acknowledge it. Returns whether there was a result."""
        self.latest = reading = self._read()
        if not reading.sequence:
            return False
        if (reading.run, reading.sequence) != self._last_taken:  # a repeat means that the acknowledgement was lost
            self._last_taken = (reading.run, reading.sequence)
            self._on_result(reading)
            self.stop.wait(self._ack_delay_s)
        self._client.write_registers(0, self._to_words(reading.sequence))
        return True

    def trigger(self, encoder: int = 0) -> int:
        """Trigger a picture, and return the trigger's number. Any command raises ModbusException if it is refused."""
        if not self.triggers:
            self._command(TRIGGER, 0)  # or the first number might be the one that the station saw last
        self.triggers += 1
        number = self.triggers % 32_767 + 1
        self._command(ENCODER, *self._to_words(encoder), number)  # the trigger's register follows the encoder's
        return number

    def select(self, job: int) -> Reading:
        """Select a job, and return the reading that has the station's answer."""
        self._command(JOB, 0)
        self._command(JOB, job)
        reading = self._read()
        while JOB_STATES[reading.job_state] == "changing":
            self.stop.wait(self._scan_s)
            reading = self._read()
        return reading

    def reset_totals(self) -> None:
        self._command(RESET, 0)
        self._command(RESET, 1)

    def begin_check(self) -> None:
        self._command(CHECK, 1)
        self._command(CHECK, 0)

    def cancel_check(self) -> None:
        self._command(CHECK, 2)
        self._command(CHECK, 0)

    def _command(self, address: int, *words: int) -> None:
        if self._client.write_registers(address, list(words)).isError():
            raise ModbusException(f"the station refused register {address}. Is outputs.modbus.allow_commands set?")

    def _to_words(self, value: int) -> list[int]:
        return list(divmod(value & 0xFFFF_FFFF, 0x10000))[:: self._word_order]

    def _read(self) -> Reading:
        words = self._client.read_holding_registers(0, count=REGISTER_LAYOUT.size // 2).registers
        if len(words) != REGISTER_LAYOUT.size // 2 or words[2] != MAP_VERSION:
            raise SystemExit(f"That server does not have version {MAP_VERSION} of lastream's register map.")
        for first in PAIR_ADDRESSES:
            words[first : first + 2] = words[first : first + 2][:: self._word_order]
        return Reading(*REGISTER_LAYOUT.unpack(struct.pack(f">{len(words)}H", *words)))


def give_commands(plc: Plc, job: int | None, check: bool, trigger_ms: float | None) -> None:
    """Once the station is up, select the job, begin a start-of-shift check, and then go on triggering."""
    while not plc.stop.wait((trigger_ms or 100) / 1000):
        latest = plc.latest
        if not (latest and (latest.ready or latest.check in ("running", "failed", "due"))):
            continue
        try:
            if job:
                answer = plc.select(job)
                job = None
                print(f"Job {answer.job_asked}: {JOB_STATES[answer.job_state]}", file=sys.stderr)
            elif check:
                check = False
                plc.begin_check()
            elif trigger_ms and (latest.ready or latest.check == "running"):
                plc.trigger()
        except (ModbusException, OSError) as error:
            print(error, file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=5020)
    parser.add_argument("--scan-ms", type=float, default=10.0, help="between reads while there is no result")
    parser.add_argument("--ack-delay-ms", type=float, default=0.0, help="before each acknowledgement")
    parser.add_argument("--once", action="store_true", help="end when the station does")
    parser.add_argument("--low-first", action="store_true", help="for a station with word_order: low_first")
    parser.add_argument("--job", type=int, help="select this job first")
    parser.add_argument("--check", action="store_true", help="then begin a start-of-shift check")
    parser.add_argument("--trigger-ms", type=float, help="trigger the station this often")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    table = csv.DictWriter(sys.stdout, (*COLUMNS, *LENGTHS, *POSITION_MM, *LABELS), lineterminator="\n")
    plc = Plc(
        options.port,
        options.host,
        options.scan_ms,
        options.ack_delay_ms,
        lambda reading: table.writerow(reading.row()),
        options.low_first,
    )
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    table.writeheader()
    if options.job or options.check or options.trigger_ms:
        wanted = (options.job, options.check, options.trigger_ms)
        threading.Thread(target=give_commands, args=(plc, *wanted), daemon=True).start()
    plc.poll(options.once)


if __name__ == "__main__":
    main()
