"""Gets the records from the system's cache onto the disk, so that a power cut loses about a second of them.

It has a thread of its own, as a sync can take long and a part is announced only once its row is written.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from time import monotonic

from lastream.runtime.messages import Message
from lastream.runtime.worker import Destination

INTERVAL_S = 1.0


class DiskSync(Destination[None]):
    name = "the disk's copy of the records"
    fault = None  # a slow sync holds up nothing

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self._synced_sizes = {folder / name: -1 for name in names}
        self._new_folders = [folder, folder.resolve().parent] if os.name == "posix" else []
        self._due_s = 0.0

    def pick(self, message: Message) -> None:
        return None

    def write(self, item: None) -> None:
        """Nothing is picked."""

    def idle(self) -> None:
        if monotonic() >= self._due_s:
            self._due_s = monotonic() + INTERVAL_S
            self._sync_changes()

    def close(self) -> None:
        self._sync_changes()

    def _sync_changes(self) -> None:
        for path, synced_size in self._synced_sizes.items():
            if (size := path.stat().st_size) != synced_size:
                _sync(path, os.O_WRONLY)
                self._synced_sizes[path] = size
        while self._new_folders:
            _sync(self._new_folders.pop(), os.O_RDONLY)


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
