"""What a run does in a rehearsal: it serves the simulated I/O module, and writes down what the ejector did."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from lastream.config.job import Job
from lastream.outputs.output import Message
from lastream.outputs.quota_ledger import Storage
from lastream.outputs.table import Row, Table, boolean, decimal
from lastream.simulation.ejector import Outcome
from lastream.simulation.rehearsal import Rehearsal
from lastream.sources import Source
from lastream.values.errors import ConfigError, require


class ServedRehearsal(NamedTuple):
    rehearsal: Rehearsal
    close: Callable[[], None]  # closes the simulated I/O module


def serve_rehearsal(source: Source, job: Job) -> ServedRehearsal | None:
    """The run owns the module, as the source is closed at each fault and before the links. Raises LastreamError."""
    rehearsal = source.rehearse()
    if rehearsal is None:
        return None
    if rehearsal.settings.nest and not job.is_triggered:
        raise ConfigError("A simulated nest with an io_port needs `counting: {mode: triggered}`.")
    module = require("lastream.simulation.io_module", "modbus").IoModule(rehearsal)
    return ServedRehearsal(rehearsal, module.close)


class EjectorTable(Table[None]):
    """A row for each part that reached the ejector. It closes the module, so it must be closed after the links."""

    name = "ejector.csv"
    unit = "rows"
    columns = Outcome._fields

    def __init__(self, folder: Path, storage: Storage, served: ServedRehearsal, on_start: Callable[[], None]) -> None:
        """`on_start` is called once the machine has started to move, and again for as long as it raises."""
        super().__init__(folder, storage)
        self._served = served
        self._on_start: Callable[[], None] | None = on_start
        self._unwritten: list[Outcome] = []

    def pick(self, message: Message) -> None:
        return None

    def write(self, item: None) -> None:
        """Its rows come from the rehearsal, not from the station."""

    def idle(self) -> None:
        if self._on_start and self._served.rehearsal.time_s:
            self._on_start()
            self._on_start = None
        self._write_outcomes()

    def close(self) -> None:
        self._served.close()
        self._write_outcomes()
        super().close()

    def _write_outcomes(self) -> None:
        """Rows that could not be written are tried first, while later ones wait in the rehearsal's bounded queue."""
        while outcomes := self._unwritten or self._served.rehearsal.take_outcomes():
            self._unwritten = outcomes
            self.append(map(_cells, outcomes))
            self._unwritten = []


def _cells(outcome: Outcome) -> Row:
    fault_px = decimal(outcome.fault_px or None, 2)
    where = (decimal(outcome.time_s), decimal(outcome.across_px, 2))
    return (outcome.part, *where, outcome.fault, fault_px, boolean(outcome.ejected))
