"""The last values of a PLC's command variables, kept on the disk over a restart of the station.

A command acts when its variable changes. Without this file, a new run would take a value that the PLC still holds
from before for a new command.
"""

import json
import os
import threading
from collections.abc import Callable
from pathlib import Path

from lastream.outputs.output import Event
from lastream.system.scheduling import use_batch_scheduling, wait_for_live_frame

FILE_BYTES = 128  # the file is padded and overwritten in place, which works on a full disk and survives a power cut
CLOSE_TIMEOUT_S = 1.0  # how long `close` waits for the disk
NOT_REMEMBERED = "commands not remembered"  # the kind of event for a failure here


class HeldValues:
    """The value of each command variable. A thread of its own saves them, so that a stalled disk delays no command."""

    def __init__(self) -> None:
        self._values: dict[str, int] = {}  # replaced whole, so that the saving thread never sees half a change
        self._changed = threading.Event()
        self._closing = False
        self._saver: threading.Thread | None = None

    def get(self, name: str) -> int:
        return self._values.get(name, 0)

    def set(self, name: str, value: int) -> None:
        if value != self.get(name):
            self._values = {**self._values, name: value}
            self._changed.set()

    def load_and_keep_saving(self, path: Path, tell: Callable[[Event], None]) -> None:
        """Load the values that the last run left in this file, and from then on save each change there."""
        try:
            with path.open("rb") as file:
                self._values = {name: int(value) for name, value in json.loads(file.read(FILE_BYTES)).items()}
        except FileNotFoundError:
            pass
        except (OSError, ValueError, TypeError, AttributeError, OverflowError):
            tell(Event(NOT_REMEMBERED, f"{path} cannot be read, so the PLC's last command may act again."))
        self._saver = threading.Thread(target=self._save_changes, args=(path, tell), name="held commands", daemon=True)
        self._saver.start()

    def close(self) -> None:
        self._closing = True
        self._changed.set()
        if self._saver:
            self._saver.join(CLOSE_TIMEOUT_S)

    def _save_changes(self, path: Path, tell: Callable[[Event], None]) -> None:
        use_batch_scheduling()
        is_last = has_failed = False
        while not is_last:
            self._changed.wait()
            self._changed.clear()
            is_last = self._closing
            wait_for_live_frame()
            try:
                self._save(path)
            except OSError as error:
                if not has_failed:
                    cause = f"{path} cannot be written: {error.strerror}."
                    effect = "The PLC's last command may act again after a restart."
                    tell(Event(NOT_REMEMBERED, f"{cause} {effect}"))
                has_failed = True

    def _save(self, path: Path) -> None:
        if not self._values:
            return
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb", buffering=0) as file:
            file.write(json.dumps(self._values).encode().ljust(FILE_BYTES))
            os.fsync(file.fileno())
