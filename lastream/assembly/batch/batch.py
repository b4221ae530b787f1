"""The course of a batch: what is left, in which order, and what became of each."""

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from lastream.assembly.batch import summary
from lastream.assembly.batch.folder import BatchFolder
from lastream.assembly.batch.outcome import Outcome, Status, failure
from lastream.assembly.batch.recordings import Recording, look_at
from lastream.assembly.batch.task import Task, measure, perform
from lastream.assembly.batch.workers import Pending, Workers
from lastream.errors import LastreamError

POLL_S = 0.05


class Batch:
    def __init__(
        self, folder: BatchFolder, inputs: Sequence[str], recordings: Sequence[Recording], refused: Mapping[str, str]
    ) -> None:
        self._folder = folder
        self.outcomes = dict.fromkeys(inputs, Outcome(status=Status.LEFT))
        self.outcomes |= {given: failure(cause) for given, cause in refused.items()}
        self.outcomes |= {each.given: found for each in recordings if (found := folder.current(each))}
        self.left = [each for each in recordings if self.outcomes[each.given].status == Status.LEFT]
        self._tasks = [Task(recording, folder.workspace, number) for number, recording in enumerate(self.left)]
        self._pixels = [0] * len(self._tasks)
        self._running: dict[int, Pending] = {}
        self._shares = [0.0] * len(self._tasks)

    def begin(self) -> int:
        """From here on the folder shows nothing outdated, even after a kill. Returns how many runs were set aside."""
        self.save_summary()
        return self._folder.make_room(self.left)

    def save_summary(self) -> None:
        summary.write(self._folder.path, self._folder.workspace, self.outcomes)

    def run(self, workers: Workers) -> Iterator[list[str]]:
        """Yields many times a second, with the inputs that have just ended. Leave the loop to stop."""
        for number, pending in enumerate([workers.submit(partial(measure, task)) for task in self._tasks]):
            while not pending.done():
                yield []
                _wait(workers)
            self._pixels[number] = 0 if isinstance(pixels := _result(pending, workers), Outcome) else pixels
        # The longest go first, so that no worker is left with one when the others have finished.
        for task in sorted(self._tasks, key=lambda task: -self._pixels[task.number]):
            self._running[task.number] = workers.submit(partial(perform, task))
        while self._running:
            _wait(workers)
            ended = [number for number, pending in self._running.items() if pending.done()]
            yield [self._settle(number, _result(self._running.pop(number), workers)) for number in ended]

    def share_done(self) -> float:
        for path in self._folder.workspace.glob("*.progress"):
            number = int(path.stem)
            self._shares[number] = max(self._shares[number], self._tasks[number].share_done())
        done = sum(share * pixels for share, pixels in zip(self._shares, self._pixels, strict=True))
        return done / max(sum(self._pixels), 1)

    def _settle(self, number: int, outcome: Outcome) -> str:
        recording = self.left[number]
        self._shares[number] = 1.0
        self._tasks[number].progress_file.unlink(missing_ok=True)
        if outcome.folder and _has_changed(recording):
            outcome = failure("It changed while the batch was running.")
        self.outcomes[recording.given] = self._folder.publish(recording, outcome) if outcome.folder else outcome
        return recording.given


def _wait(workers: Workers) -> None:
    time.sleep(POLL_S)
    workers.check()


def _result(pending: Pending, workers: Workers) -> Any:  # noqa: ANN401 - the call's own, or a failure
    try:
        return pending.result()
    except Exception as error:  # a cluster has errors of its own
        workers.check()
        return failure(str(error) or type(error).__name__)


def _has_changed(recording: Recording) -> bool:
    try:
        return look_at(recording.path)[0] != recording.state
    except LastreamError:
        return True
