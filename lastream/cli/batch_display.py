"""A batch's progress bar and its closing table. In a log, the bar is a line for each recording that ends."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic

from rich.cells import cell_len
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from lastream.batch.batch import SUMMARY_FILE, Batch
from lastream.batch.task import Outcome, Status
from lastream.cli.terminal import complain, counted, note, notices, say, warn
from lastream.cli.watching import REDRAW_S
from lastream.errors import LastreamError
from lastream.verdict import Verdict

WORDS = 3  # the first columns, which are flush left


class BatchProgress:
    def __init__(self, batch: Batch) -> None:
        self._batch, self._ended, self._shown_s = batch, 0, 0.0
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
        self._bar = Progress(*columns, console=notices, auto_refresh=False, transient=True)
        self._line = self._bar.add_task("", total=1)

    def show(self, ended: Sequence[str]) -> None:
        total = len(self._batch.left)
        for given in ended:
            self._ended += 1
            note(f"[{self._ended:,}/{total:,}] {given}: {self._batch.outcomes[given].status}")
        if notices.is_interactive and monotonic() > self._shown_s + REDRAW_S:
            self._shown_s = monotonic()
            with suppress(OSError):  # the terminal may have been closed
                self._bar.update(self._line, completed=self._batch.share_done(), description=f"{self._ended}/{total}")
                self._bar.start()
                self._bar.refresh()

    def close(self) -> None:
        if self._shown_s:
            with suppress(OSError):
                self._bar.stop()


def print_outcomes(outcomes: Mapping[str, Outcome], out: Path) -> None:
    verdicts = list(Verdict) if any(outcome.verdicts for outcome in outcomes.values()) else []
    numbers = [[each.frames, each.counted, *map(each.verdicts.get, verdicts)] for each in outcomes.values()]
    rows = [["Recording", "Folder", "Status", "Frames", "Counted", *verdicts]]
    for (given, outcome), values in zip(outcomes.items(), numbers, strict=True):
        rows.append([given, outcome.folder, outcome.status, *("" if n is None else f"{n:,}" for n in values)])
    rows.append(["Total", "", "", *(f"{sum(filter(None, column)):,}" for column in zip(*numbers, strict=True))])
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        say("  ".join(cell + gaps[n] if n < WORDS else gaps[n] + cell for n, cell in enumerate(row)).rstrip())
    say(f"Summary  {out / SUMMARY_FILE}")
    for given, outcome in outcomes.items():
        if outcome.message:
            (warn if outcome.status == Status.DONE else complain)(f"{given}: {outcome.message}")


def raise_unless_done(outcomes: Mapping[str, Outcome]) -> None:
    counts = Counter(outcome.status for outcome in outcomes.values() if outcome.status != Status.DONE)
    if counts:
        kinds = ", ".join(f"{number:,} {status}" for status, number in counts.items())
        again = " The same command goes on from here." if counts[Status.LEFT] else ""
        raise LastreamError(f"Of {counted(len(outcomes), 'recording')}: {kinds}.{again}")
