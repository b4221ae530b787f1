"""Worker processes, which start once and take one call after another.

A decoder that crashes takes only its own process with it. That holds on a cluster too, where each thread of a Dask
worker calls one of these. They are plain subprocesses, as a Dask worker may not use multiprocessing.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

from lastream.values.errors import LastreamError

Returned = TypeVar("Returned")

SERVE = "from lastream.offline.batch.workers import serve; serve()"
STALLED = 75  # the exit status of a worker that gives up
THREAD_POOLS = ("OPENCV_FOR_THREADS_NUM", "OPENCV_FFMPEG_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS")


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


class WorkerError(LastreamError):
    """A call that gave no result."""


class Processes:
    """A pool with a process for each thread that calls at the same time."""

    def __init__(self) -> None:
        self._idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        self._all: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self._closed = False

    def call(self, function: Callable[[], Returned]) -> Returned:
        """Raises WorkerError. A process may die for other reasons than the call, so the call is tried twice."""
        for _ in range(2):
            process = self._take()
            try:
                result, error = _exchange(process, function)
            except (OSError, EOFError, pickle.UnpicklingError):
                self._end(process)
                if process.returncode == STALLED:
                    raise WorkerError("Reading it did not return. Is its disk or network share in trouble?") from None
                continue
            if error:  # whatever it left behind must not touch the next recording
                self._end(process)
                raise WorkerError(error)
            self._idle.put(process)
            return result
        raise WorkerError(f"Its worker died twice ({_cause(process.returncode)}).")

    def end_idle(self) -> None:
        with suppress(Empty):
            while True:
                self._end(self._idle.get_nowait())

    def close(self) -> None:
        """Calls that are under way fail at once."""
        with self._lock:
            self._closed = True
            for process in self._all:
                process.kill()
        self.end_idle()

    def _take(self) -> "subprocess.Popen[bytes]":
        with suppress(Empty):
            return self._idle.get_nowait()
        with self._lock:
            if self._closed:
                raise WorkerError("The batch has ended.")
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", SERVE],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | dict.fromkeys(THREAD_POOLS, "1"),
                start_new_session=True,  # Ctrl-C is for the batch, which then ends its workers
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same on Windows
            )
            self._all.add(process)
        return process

    def _end(self, process: "subprocess.Popen[bytes]") -> None:
        with suppress(OSError), process:  # closes its input, upon which it exits, and waits
            pass
        process.wait()
        with self._lock:
            self._all.discard(process)


def _exchange(process: "subprocess.Popen[bytes]", function: Callable[[], Returned]) -> tuple[Returned, str]:
    assert process.stdin and process.stdout
    pickle.dump(function, process.stdin)
    process.stdin.flush()
    return pickle.load(process.stdout)


def _cause(status: int) -> str:
    if sys.platform == "win32" or status >= 0:
        return f"exit status {status}"
    return f"signal {-status}, {signal.strsignal(-status)}" + "; is memory short?" * (-status == signal.SIGKILL)


@contextmanager
def giving_up_if_stalled(patience_s: float) -> Iterator[Callable[[], None]]:
    """In a worker: ends the process, as no thread can be freed from a read, unless what it gives is called in time."""
    moved, ended = threading.Event(), threading.Event()

    def watch() -> None:
        while not ended.wait(patience_s):
            if not moved.is_set():
                os._exit(STALLED)
            moved.clear()

    threading.Thread(target=watch, name="stall watch", daemon=True).start()
    try:
        yield moved.set
    finally:
        ended.set()


def serve() -> None:
    """The worker's side. It exits as soon as its input closes, even in mid-call, so it never outlives its parent."""
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, signal.SIG_IGN)  # the key reaches every process group
    requests = os.fdopen(os.dup(0), "rb")
    # On Windows, while one thread waits to read a pipe, a library that looks at that pipe as it loads waits too.
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not get among the answers
    calls: SimpleQueue[Callable[[], Any]] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                calls.put(pickle.load(requests))
        finally:
            os._exit(1)

    threading.Thread(target=listen, name="listener", daemon=True).start()
    while True:
        function = calls.get()
        try:
            answer = function(), ""
        except Exception as error:
            answer = None, f"Unexpected {type(error).__name__}: {error}"
        with suppress(OSError):  # the parent has gone
            answers.write(pickle.dumps(answer))
            answers.flush()
