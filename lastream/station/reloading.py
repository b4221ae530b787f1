"""How `lastream reload` asks the stations that run a job to read it again, and how they answer.

Requests and answers are files in the job's history folder. That needs no signal and no port, and only a user who may
write there can ask. The job file itself is never watched, as a half-saved file can be valid and have a wrong limit.
"""

import json
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path

from lastream.config.history import History
from lastream.outputs.controls import Controls, ReloadAnswer
from lastream.system.files import write_atomically
from lastream.system.scheduling import use_batch_scheduling, wait_for_live_frame
from lastream.values.errors import InputError, OutputError

REQUEST_SUFFIX = ".request"
ANSWER_SUFFIX = ".answer"  # a station's answer file is empty until it has tried the job
POLL_S = 0.25
FIRST_STATION_S = 5.0  # the longest wait for a station to notice a request
OTHER_STATIONS_S = 1.0  # after that, for other stations that run the same job
ANSWER_TIMEOUT_S = 300.0  # a station may have a large challenge set to try


class ReloadListener:
    """Answers reload requests for the active job until `close`. It polls on a thread, as a network share is slow."""

    def __init__(self, controls: Controls, run_id: str) -> None:
        self._controls = controls
        self._run_id = run_id
        self._job_file = controls.job_file
        self._seen_requests = _requests_for(self._job_file)  # any that exist already were left by a killed command
        self._closed = threading.Event()
        threading.Thread(target=self._listen, name="reload requests", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _listen(self) -> None:
        use_batch_scheduling()
        while not self._closed.wait(POLL_S):
            wait_for_live_frame()
            job_file = self._controls.job_file
            requests = _requests_for(job_file)
            if job_file == self._job_file:
                for request in requests - self._seen_requests:
                    self._answer(request)
            self._job_file = job_file
            self._seen_requests |= requests

    def _answer(self, request: Path) -> None:
        assert self._controls.reload
        answer_file = request.with_suffix(f".{self._run_id}{ANSWER_SUFFIX}")
        try:
            answer_file.touch()
        except OSError:  # the command will report that nothing was reloaded, so do not reload
            return
        self._controls.reload().add_done_callback(partial(_write_answer, answer_file))


def request_reload(job_file: Path) -> dict[str, ReloadAnswer]:
    """Ask every station that runs the job to reload it. Return their answers by run id. Raises LastreamError."""
    folder = History(job_file).folder
    request = folder / f"reload-{secrets.token_hex(4)}{REQUEST_SUFFIX}"
    if not folder.is_dir():
        raise InputError(f"No station has run {job_file}, or none could write its history in {folder}.")

    def answer_files() -> list[Path]:
        return sorted(folder.glob(f"{request.stem}.*{ANSWER_SUFFIX}"))

    try:
        request.touch()
        if not _wait_for(lambda: bool(answer_files()), FIRST_STATION_S):
            why = f"None is running that job, or it cannot write in {folder}."
            raise InputError(f"No station answered, so {job_file} was not reloaded. {why}")
        time.sleep(OTHER_STATIONS_S)
        if not _wait_for(lambda: all(path.stat().st_size for path in answer_files()), ANSWER_TIMEOUT_S):
            raise InputError(f"A station began to reload {job_file}, but gave no answer. See its log.")
        answers = {}
        for path in answer_files():
            run_id = path.suffixes[0].removeprefix(".")
            answers[run_id] = ReloadAnswer(*json.loads(path.read_bytes()))
        return answers
    except OSError as error:
        raise OutputError(f"Cannot ask for a reload through {folder}: {error.strerror}.") from None
    finally:
        for path in (request, *answer_files()):
            with suppress(OSError):
                path.unlink()


def _requests_for(job_file: Path | None) -> set[Path]:
    with suppress(OSError):
        if job_file:
            return set(History(job_file).folder.glob(f"reload-*{REQUEST_SUFFIX}"))
    return set()


def _write_answer(path: Path, answer: Future[ReloadAnswer]) -> None:
    with suppress(OSError):  # the run's log has it too
        write_atomically(path, json.dumps(answer.result()).encode())


def _wait_for(condition: Callable[[], bool], patience_s: float) -> bool:
    deadline_s = time.monotonic() + patience_s
    while not condition():
        if time.monotonic() > deadline_s:
            return False
        time.sleep(POLL_S)
    return True
