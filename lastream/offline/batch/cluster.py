"""A Dask cluster whose workers share the recordings and the folder of results with this machine."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from time import monotonic

from lastream import __version__
from lastream.offline.batch.workers import Pending, Processes
from lastream.sources import safe_name
from lastream.values.errors import LastreamError, require

CONNECT_S = 10.0
NO_WORKERS_S = 30.0  # time enough for a worker to start, or to be restarted
ASK_S = 2.0

_processes = Processes()  # used only within a Dask worker


class Cluster:
    def __init__(self, address: str, staging: Path) -> None:
        """Raises LastreamError unless there are workers, all of which can do the work."""
        distributed = require("distributed", "dask")
        for log in ("distributed", "distributed.client"):  # each fault is named here, without a traceback
            logging.getLogger(log).setLevel(logging.CRITICAL)
        self._name = f"the Dask scheduler at {safe_name(address)}"
        self._staging, self._numbers = staging, count()
        try:
            self._client = distributed.Client(address, timeout=CONNECT_S, set_as_default=False)
        except Exception as error:  # a wrong address fails in many ways
            cause = str(error.__cause__ or error).rpartition(">: ")[2].replace(address, safe_name(address))
            raise LastreamError(f"Cannot reach {self._name} ({cause}). Give it as tcp://HOST:PORT.") from None
        try:
            self._check_workers()
        except BaseException:
            self._client.close()
            raise
        self._asked_s = self._staffed_s = monotonic()

    def submit(self, function: Callable[[], object]) -> Pending:
        number = next(self._numbers)
        key = f"lastream-{self._staging.name}-{number}"
        self._check_connection()
        return self._client.submit(partial(_call, function), key=key, priority=-number)

    def check(self) -> None:
        self._check_connection()
        if monotonic() < self._asked_s + ASK_S:
            return
        self._asked_s = monotonic()
        try:
            staffed = self._client.nthreads()
        except Exception:
            raise self._lost() from None
        if staffed:
            self._staffed_s = monotonic()
        elif monotonic() > self._staffed_s + NO_WORKERS_S:
            raise self._no_workers()

    def close(self) -> None:
        with suppress(Exception):  # the cluster may be gone
            if self._client.status == "running":
                self._client.run(_end_idle, on_error="ignore", callback_timeout=CONNECT_S)
        with suppress(Exception):
            self._client.close()

    def _check_workers(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=NO_WORKERS_S)
        except TimeoutError:
            raise self._no_workers() from None
        except OSError:
            raise self._lost() from None
        try:
            answers = self._client.run(_probe_worker, str(self._staging))
        except Exception as error:
            raise LastreamError(f"A worker of {self._name} cannot run lastream ({error}). Install it there.") from None
        for worker, (version, can_write) in answers.items():
            if version != __version__:
                raise LastreamError(f"The worker {worker} has lastream {version}, and this is {__version__}.")
            if not can_write:
                raise LastreamError(
                    f"The worker {worker} cannot see or cannot write to {self._staging.parents[1]}. "
                    "Every worker needs that folder and the recordings at the same paths as here."
                )

    def _check_connection(self) -> None:
        if self._client.status != "running":
            raise self._lost()

    def _lost(self) -> LastreamError:
        return LastreamError(f"The connection to {self._name} was lost.")

    def _no_workers(self) -> LastreamError:
        return LastreamError(f"For {NO_WORKERS_S:g} s, {self._name} has had no workers. Start some with `dask worker`.")


def _call(function: Callable[[], object]) -> object:
    return _processes.call(function)


def _end_idle() -> None:
    _processes.end_idle()


def _probe_worker(staging: str) -> tuple[str, bool]:
    """The worker's version, and whether it can write to the staging folder, whose name is random."""
    return __version__, os.access(staging, os.W_OK)
