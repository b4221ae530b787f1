"""A file that is written as a series of files, so that the oldest can be deleted."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lastream.outputs.files import RecordFile
from lastream.outputs.quota import Kind, Storage


class Segments:
    """Each starts with `header`, and holds as many whole records as fit in `limit_bytes`, but at least one."""

    def __init__(self, storage: Storage, kind: Kind, limit_bytes: float, header: bytes = b"") -> None:
        self._storage, self._kind, self._limit_bytes, self._header = storage, kind, limit_bytes, header
        self.file: RecordFile | None = None

    def append(self, next_path: Callable[[], Path], head: bytes, *rest: memoryview) -> None:
        """Write one record, or on failure nothing. `next_path` is asked only if a new file is due."""
        size = len(head) + sum(map(len, rest))
        if self.file and self.file.size + size <= self._limit_bytes:
            self.file.append(head, *rest)
        else:
            self.close()
            self._begin(next_path(), max(self._limit_bytes, len(self._header) + size), self._header + head, *rest)

    def close(self) -> None:
        file, self.file = self.file, None
        if file:
            try:
                file.close()
            finally:
                self._storage.release(file.path)

    def _begin(self, path: Path, most_bytes: float, head: bytes, *rest: memoryview) -> None:
        self._storage.claim(path, self._kind, most_bytes, head)
        file = None
        try:
            file = RecordFile(path)
            self._storage.opened(path)
            file.append(head, *rest)
        except OSError:
            if file:  # a full disk must not fill with empty files
                with suppress(OSError):
                    file.close()
                    path.unlink()
            self._storage.release(path)
            raise
        self.file = file
