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
from lastream.offline.batch.workers import Pending, ProcessPool
from lastream.sources import safe_name
from lastream.values.errors import LastreamError, require

CONNECT_TIMEOUT_S = 10.0
NO_WORKERS_TIMEOUT_S = 30.0  # time enough for a worker to start, or to be restarted
WORKER_CHECK_S = 2.0  # how often the scheduler is asked whether it still has workers

_processes = ProcessPool()  # used only within a Dask worker


class Cluster:
    """Runs a batch's calls on a Dask cluster. It follows the `Workers` protocol."""

    def __init__(self, address: str, staging: Path) -> None:
        """Connect to the scheduler. Raises LastreamError unless it has workers, and all of them can do the work."""
        distributed = require("distributed", "dask")
        for log in ("distributed", "distributed.client"):  # this class reports each fault, without a traceback
            logging.getLogger(log).setLevel(logging.CRITICAL)
        self._name = f"the Dask scheduler at {safe_name(address)}"
        self._staging = staging
        self._task_numbers = count()
        try:
            self._client = distributed.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
        except Exception as error:  # a wrong address fails in many ways
            _, _, cause = str(error.__cause__ or error).rpartition(">: ")  # Dask starts with an object's repr
            cause = cause.replace(address, safe_name(address))
            raise LastreamError(f"Cannot reach {self._name} ({cause}). Give it as tcp://HOST:PORT.") from None
        try:
            self._check_workers()
        except BaseException:
            self._client.close()
            raise
        self._checked_s = self._had_workers_s = monotonic()

    def submit(self, function: Callable[[], object]) -> Pending:
        number = next(self._task_numbers)
        key = f"lastream-{self._staging.name}-{number}"
        self._check_connection()
        return self._client.submit(partial(_call, function), key=key, priority=-number)

    def check(self) -> None:
        self._check_connection()
        if monotonic() < self._checked_s + WORKER_CHECK_S:
            return
        self._checked_s = monotonic()
        try:
            threads_by_worker = self._client.nthreads()
        except Exception:
            raise self._lost_error() from None
        if threads_by_worker:
            self._had_workers_s = monotonic()
        elif monotonic() > self._had_workers_s + NO_WORKERS_TIMEOUT_S:
            raise self._no_workers_error()

    def close(self) -> None:
        with suppress(Exception):  # the cluster may be gone
            if self._client.status == "running":
                self._client.run(_end_idle, on_error="ignore", callback_timeout=CONNECT_TIMEOUT_S)
        with suppress(Exception):
            self._client.close()

    def _check_workers(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=NO_WORKERS_TIMEOUT_S)
        except TimeoutError:
            raise self._no_workers_error() from None
        except OSError:
            raise self._lost_error() from None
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
            raise self._lost_error()

    def _lost_error(self) -> LastreamError:
        return LastreamError(f"The connection to {self._name} was lost.")

    def _no_workers_error(self) -> LastreamError:
        return LastreamError(
            f"For {NO_WORKERS_TIMEOUT_S:g} s, {self._name} has had no workers. Start some with `dask worker`."
        )


def _call(function: Callable[[], object]) -> object:
    return _processes.call(function)


def _end_idle() -> None:
    _processes.end_idle()


def _probe_worker(staging: str) -> tuple[str, bool]:
    """Return the worker's version, and whether it can write to the staging folder.

    That folder's name is random, so a worker that has it must share this machine's folder of results.
    """
    return __version__, os.access(staging, os.W_OK)
