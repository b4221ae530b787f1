"""Parts and the station's health, for a PLC. A PLC that falls behind loses the newest results, which is a fault."""

import asyncio
import logging
import os
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from time import monotonic, perf_counter_ns

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from lastream.config.sections import ModbusSettings
from lastream.outputs.controls import Controls
from lastream.outputs.health import Fault, Health
from lastream.outputs.output import Announcer, Event, LateLossError, PartReport, TriggerReport, linger
from lastream.outputs.plant import registers
from lastream.outputs.plant.registers import (
    ACKNOWLEDGE,
    COMMANDS_END,
    ENCODER,
    END,
    JOB,
    RESET,
    STATION,
    TRIGGER,
    ResultQueue,
    StatusBits,
)
from lastream.system.scheduling import stand_aside
from lastream.values.errors import OutputError

REGISTER_FUNCTIONS = (3, 4, 6, 16, 23)
ANY_UNIT = 0

Read = Callable[[range], Sequence[int]]  # given the addresses that were asked for, all registers from STATION to END
Write = Callable[[int, Sequence[int]], ExcCodes | None]  # given the first address and the values

ADDRESSES = 65_536
ENCODER_WRITES = 65_536  # that are remembered, to look up the count at a capture
LONGEST_STORE_WAIT_S = 1.0
LOG_EVERY_S = 5.0  # late and lost parts are gathered, so that a PLC in trouble cannot flood the log
OVERFLOW = "The PLC has left the queue of results full. Results were lost, and none is accepted until it is empty."


# With no handler at all, pymodbus's complaints about clients would go to the terminal.
logging.getLogger("pymodbus").addHandler(logging.NullHandler())


class ModbusOutput(Announcer):
    name = "modbus"
    unit = "results"

    def __init__(
        self, settings: ModbusSettings, health: Health, run: int, controls: Controls, is_triggered: bool
    ) -> None:
        self.kinds, self._noun = ((TriggerReport,), "trigger") if is_triggered else ((PartReport,), "part")
        self._controls, self._low_first = controls, settings.word_order == "low_first"
        self._commands = dict.fromkeys((TRIGGER, JOB, RESET), 0)  # as they were last written
        self._encoder: deque[tuple[int, int]] = deque(maxlen=ENCODER_WRITES)  # when it changed, and to what
        self._encoder_lock = threading.Lock()
        self.store_wait_s = min(settings.max_age_ms / 3000, LONGEST_STORE_WAIT_S)  # so that it is not also late
        self._settings, self._health, self._run = settings, health, run
        self._queue = ResultQueue(run, settings.queue_results, settings.max_age_ms, is_triggered)
        self._tell: Callable[[Event], None] = lambda event: None
        self._ending = self._told_of_overflow = False
        self._next_log_s = 0.0
        self._server = _ModbusServer(settings.host, settings.port, self._read, self._write)
        health.watch(Fault.OVERFLOW, lambda: OVERFLOW if self._queue.overflowed else None)

    def start(self, tell: Callable[[Event], None]) -> None:
        self._tell = tell

    def announce(self, report: PartReport | TriggerReport) -> None:
        at_ns = report.request.at_ns if isinstance(report, TriggerReport) and report.request else report.captured_ns
        with self._encoder_lock:
            encoder = next((count for since_ns, count in reversed(self._encoder) if since_ns <= at_ns), 0)
        self._queue.add(registers.result_of(report, encoder))
        self.idle()

    def idle(self) -> None:
        self._log_overflow()
        if monotonic() >= self._next_log_s and self._log_mishaps():
            self._next_log_s = monotonic() + LOG_EVERY_S

    def close(self) -> None:
        self._ending = True
        linger(lambda: len(self._queue))
        self._server.close()
        self._log_overflow()
        self._log_mishaps()
        if left := self._queue.part_ids():
            self._tell(Event("results lost", f"The run ended before the PLC acknowledged {_named(self._noun, left)}."))
        if lost := self._queue.lost + len(left):
            raise LateLossError(f"the PLC did not acknowledge them; they are in {self._noun}s.csv", lost)

    def _read(self, asked: range) -> Sequence[int]:
        stand_aside()  # a PLC that polls hard would otherwise delay the very result that it waits for
        faults = list(self._health.faults())
        ready = self._health.is_ready_with(faults)  # from the very faults that this read shows
        snapshot = self._queue.snapshot(
            perf_counter_ns(), ready, reads_sequence=registers.RESULT + (not self._low_first) in asked
        )
        status = StatusBits(
            ready * StatusBits.READY | bool(faults) * StatusBits.FAULT | self._ending * StatusBits.ENDING
        )
        station = registers.station_block(status, faults, self._health.frames, self._run, snapshot.waiting)
        totals = registers.totals_block(snapshot.tally, snapshot.late, snapshot.lost)
        jobs = registers.jobs_block(self._controls.job, snapshot.shown)
        return registers.words(station + registers.result_block(snapshot.shown) + totals + jobs, self._low_first)

    def _write(self, address: int, values: Sequence[int]) -> ExcCodes | None:
        """A pair is written at once, or its words might be of different numbers."""
        pair, end = sum(word << 16 * (n == self._low_first) for n, word in enumerate(values[:2])), address + len(values)
        if (address, len(values)) == (ACKNOWLEDGE, 2):
            self._queue.acknowledge(pair, perf_counter_ns())
            return None
        is_whole = address >= ENCODER and end <= COMMANDS_END and ENCODER + 1 not in (address, end)
        if not (self._settings.allow_commands and is_whole):
            return ExcCodes.ILLEGAL_ADDRESS
        if address == ENCODER and not (self._encoder and self._encoder[-1][1] == pair):
            with self._encoder_lock:
                self._encoder.append((perf_counter_ns(), pair))
        written = dict(enumerate(values, address))
        for register in (RESET, JOB, TRIGGER):
            # Only a change commands, so the PLC may write the same on every scan.
            if (value := written.get(register, self._commands[register])) != self._commands[register]:
                if value and not self._obey(register, value):
                    return ExcCodes.ILLEGAL_VALUE
                self._commands[register] = value
        return None

    def _obey(self, register: int, value: int) -> bool:
        controls = self._controls
        if register == TRIGGER:
            return bool(controls.trigger and controls.trigger(value))
        if register == RESET:
            self._queue.reset_totals()
            self._tell(Event("totals reset", "The PLC has reset its totals."))
        elif controls.select:
            controls.select(value)
        return register == RESET or controls.select is not None

    def _log_overflow(self) -> None:
        if self._queue.overflowed != self._told_of_overflow:
            self._told_of_overflow = not self._told_of_overflow
            recovered = Event("output recovered", "The PLC has emptied the queue of results.")
            self._tell(Event("overflow", OVERFLOW) if self._told_of_overflow else recovered)

    def _log_mishaps(self) -> bool:
        late, lost = self._queue.take_mishaps()
        if late:
            ids, ages_ms = zip(*late, strict=True)
            how = f"up to {max(ages_ms):,.0f} ms after capture, where {self._settings.max_age_ms:g} ms is in time"
            self._tell(Event("late", f"The PLC acknowledged {_named(self._noun, ids)} late: {how}."))
        if lost:
            self._tell(Event("results lost", f"The PLC's queue had no room for {_named(self._noun, lost)}."))
        return bool(late or lost)


def _named(noun: str, ids: Iterable[int]) -> str:
    """Such as "parts 3-7, 9"."""
    spans: list[list[int]] = []
    for number in sorted(ids):
        if spans and number == spans[-1][1] + 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    text = ", ".join(f"{first}-{last}" if first != last else str(first) for first, last in spans)
    return f"{noun} {text}" if text.isdecimal() else f"{noun}s {text}"


class _ModbusServer:
    """pymodbus on a thread of its own, listening until `close`. Raises OutputError if it cannot.

    The registers are worked out for each request, so none can go stale.
    """

    def __init__(self, host: str, port: int, read: Read, write: Write) -> None:
        self._address, self._read, self._write = (host, port), read, write
        started: Future[Callable[[], object]] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(started)), name="modbus", daemon=True)
        self._thread.start()
        self._stop = started.result()

    def close(self) -> None:
        if self._thread.is_alive():
            self._stop()
            self._thread.join()

    async def _serve(self, started: Future[Callable[[], object]]) -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        try:
            block = SimData(0, count=ADDRESSES, datatype=DataType.REGISTERS)
            server = ModbusTcpServer(SimDevice(ANY_UNIT, [block], action=self._answer), address=self._address)
            if not await server.listen():
                raise _cannot_listen(*self._address)
        except Exception as error:  # the thread that waits for the start raises it
            started.set_exception(error)
            return
        started.set_result(lambda: loop.call_soon_threadsafe(stop.set))
        await stop.wait()
        await server.shutdown()

    async def _answer(
        self, function: int, _first: int, address: int, count: int, registers: list[int], written: Sequence[int] | None
    ) -> ExcCodes | None:
        if function not in REGISTER_FUNCTIONS:
            return ExcCodes.ILLEGAL_FUNCTION
        if written is not None:
            return self._write(address, written)
        registers[STATION:END] = self._read(range(address, address + count))
        return None


def _cannot_listen(host: str, port: int) -> OutputError:
    """pymodbus keeps the cause to itself, so this asks the system again."""
    cause = "Address already in use"
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
    return OutputError(f"Cannot serve Modbus on {host} port {port}: {cause}. Check outputs.modbus.host and .port.")
