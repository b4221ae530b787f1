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

WORKER_PROGRAM = "from lastream.offline.batch.workers import serve; serve()"
STALLED_STATUS = 75  # the exit status of a worker that gives up
THREAD_COUNT_VARIABLES = ("OPENCV_FOR_THREADS_NUM", "OPENCV_FFMPEG_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS")


class Pending(Protocol):
    """A call that was submitted: a future of the standard library's, or of Dask's."""

    def done(self) -> bool: ...

    def result(self) -> Any: ...  # noqa: ANN401 - whatever the call returns


class Workers(Protocol):
    """What a batch needs of its workers, whether they are local processes or a cluster."""

    def submit(self, function: Callable[[], object]) -> Pending:
        """Queue a call. Calls begin in the order in which they were submitted."""

    def check(self) -> None:
        """Raise LastreamError if the workers are lost, so that the calls would never end."""

    def close(self) -> None: ...


class LocalWorkers:
    """Worker processes on this machine, with one thread to wait for each."""

    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count, "batch")
        self._processes = ProcessPool()

    def submit(self, function: Callable[[], object]) -> Pending:
        return self._threads.submit(self._processes.call, function)

    def check(self) -> None:
        """Do nothing, as a local process that dies is replaced."""

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._processes.close()
        self._threads.shutdown()


class WorkerError(LastreamError):
    """A call in a worker process failed, or the process died."""


class ProcessPool:
    """A pool with a process for each thread that calls at the same time."""

    def __init__(self) -> None:
        self._idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        self._all: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self._closed = False

    def call(self, function: Callable[[], Returned]) -> Returned:
        """Run a function in a worker process, and return its result. Raises WorkerError.

        If the process dies, the call is tried once more, as it may not have been the cause.
        """
        for _ in range(2):
            process = self._idle_or_new_process()
            try:
                result, error = _exchange(process, function)
            except (OSError, EOFError, pickle.UnpicklingError):
                self._end(process)
                if process.returncode == STALLED_STATUS:
                    raise WorkerError("Reading it did not return. Is its disk or network share in trouble?") from None
                continue
            if error:  # the process may be in a bad state, so it gets no other recording
                self._end(process)
                raise WorkerError(error)
            self._idle.put(process)
            return result
        raise WorkerError(f"Its worker died twice ({_describe_exit(process.returncode)}).")

    def end_idle(self) -> None:
        with suppress(Empty):
            while True:
                self._end(self._idle.get_nowait())

    def close(self) -> None:
        """Kill all the processes. Calls that are under way fail at once."""
        with self._lock:
            self._closed = True
            for process in self._all:
                process.kill()
        self.end_idle()

    def _idle_or_new_process(self) -> "subprocess.Popen[bytes]":
        with suppress(Empty):
            return self._idle.get_nowait()
        with self._lock:
            if self._closed:
                raise WorkerError("The batch has ended.")
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", WORKER_PROGRAM],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | dict.fromkeys(THREAD_COUNT_VARIABLES, "1"),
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
    """Send a call to a worker, and return its result and its error message, which is empty if it succeeded."""
    assert process.stdin and process.stdout
    pickle.dump(function, process.stdin)
    process.stdin.flush()
    return pickle.load(process.stdout)


def _describe_exit(status: int) -> str:
    if sys.platform == "win32" or status >= 0:
        return f"exit status {status}"
    number = -status
    hint = "; is memory short?" if number == signal.SIGKILL else ""
    return f"signal {number}, {signal.strsignal(number)}{hint}"


@contextmanager
def exiting_if_stalled(stall_timeout_s: float) -> Iterator[Callable[[], None]]:
    """Yield a function to call on any progress, and end this process if a whole timeout passes without a call.

    It is for a worker process. A thread that hangs in a read cannot be stopped in any other way.
    """
    progressed = threading.Event()
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(stall_timeout_s):
            if not progressed.is_set():
                os._exit(STALLED_STATUS)
            progressed.clear()

    threading.Thread(target=watch, name="stall watch", daemon=True).start()
    try:
        yield progressed.set
    finally:
        ended.set()


def serve() -> None:
    """Be a worker: read calls from standard input, and write their answers to standard output.

    The process exits as soon as its input closes, even in mid-call, so it never outlives its parent.
    """
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, signal.SIG_IGN)  # Ctrl-Break reaches every process group, but is for the batch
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
