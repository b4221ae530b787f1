"""A rehearsal is a run against a simulated ejector. This serves its I/O module, and logs what the ejector did."""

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
    """Start the source's simulated I/O module, or return None if it has none. Raises LastreamError.

    The run owns the module, not the source: a source is closed at each fault, and before the links to the plant.
    """
    rehearsal = source.rehearse()
    if rehearsal is None:
        return None
    if rehearsal.settings.nest and not job.is_triggered:
        raise ConfigError("A simulated nest with an io_port needs `counting: {mode: triggered}`.")
    module = require("lastream.simulation.io_module", "modbus").IoModule(rehearsal)
    return ServedRehearsal(rehearsal, module.close)


class EjectorTable(Table[None]):
    """A row for each part that reached the ejector. Close it after the links, as it also closes the I/O module."""

    name = "ejector.csv"
    unit = "rows"
    columns = Outcome._fields

    def __init__(self, folder: Path, storage: Storage, served: ServedRehearsal, on_start: Callable[[], None]) -> None:
        """`on_start` is called once the simulated belt has started, and is retried until it does not raise."""
        super().__init__(folder, storage)
        self._served = served
        self._on_start: Callable[[], None] | None = on_start
        self._unwritten: list[Outcome] = []

    def pick(self, message: Message) -> None:
        return None

    def write(self, item: None) -> None:
        """Do nothing: the rows come from the rehearsal, not from the station's messages."""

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
        """Write the new rows, starting with any that failed. Meanwhile later ones wait in the rehearsal's queue."""
        while True:
            self._unwritten = self._unwritten or self._served.rehearsal.take_outcomes()
            if not self._unwritten:
                return
            self.append(map(_cells, self._unwritten))
            self._unwritten = []


def _cells(outcome: Outcome) -> Row:
    return (
        outcome.part,
        decimal(outcome.time_s),
        decimal(outcome.across_px, 2),
        outcome.fault,
        decimal(outcome.fault_px or None, 2),
        boolean(outcome.ejected),
    )
