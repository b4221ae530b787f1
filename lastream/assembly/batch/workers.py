"""Where calls run. This machine's cores are the default."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from lastream.assembly.batch.process import Processes


class Pending(Protocol):
    def done(self) -> bool: ...

    def result(self) -> Any: ...  # noqa: ANN401 - the call's own


class Workers(Protocol):
    def submit(self, function: Callable[[], object]) -> Pending:
        """Calls begin in the order in which they were submitted."""

    def check(self) -> None:
        """Raises LastreamError if no call can end any more."""

    def close(self) -> None: ...


class LocalWorkers:
    def __init__(self, count: int) -> None:
        self._threads, self._processes = ThreadPoolExecutor(count, "batch"), Processes()

    def submit(self, function: Callable[[], object]) -> Pending:
        return self._threads.submit(self._processes.call, function)

    def check(self) -> None:
        """A process that dies is replaced."""

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._processes.close()
        self._threads.shutdown()
