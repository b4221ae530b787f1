"""`lastream batch`, with its progress bar and its closing table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated

import typer
from rich.cells import cell_len

from lastream.cli.options import Checks, ConfigFile, noting_signals, require_opencv
from lastream.cli.terminal import REDRAW_S, complain, note, notices, say, warn
from lastream.values.errors import LastreamError
from lastream.values.verdict import Verdict
from lastream.values.wording import counted

if TYPE_CHECKING:
    from lastream.offline.batch.batch import Batch
    from lastream.offline.batch.task import Outcome
    from lastream.offline.batch.workers import Workers

RECORDINGS = "Videos, folders of frames, and run folders made with --record."
OUT = "The folder for the results: a run folder for each recording, and summary.csv."
WORKERS = "The number of worker processes; by default one for each core."
TEXT_COLUMNS = 3  # the columns at the left of the closing table that hold text; the rest hold numbers


def batch(
    videos: Annotated[list[str], typer.Argument(metavar="VIDEO", help=RECORDINGS)],
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help=OUT)],
    config: ConfigFile = None,
    workers: Annotated[int | None, typer.Option("--workers", metavar="N", min=1, max=512, help=WORKERS)] = None,
    scheduler: Annotated[
        str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster: tcp://HOST:PORT.")
    ] = None,
    check: Checks = None,
) -> None:
    """Run many recordings in parallel, with one summary. Running it again does only the unfinished recordings."""
    if workers and scheduler is not None:
        raise typer.BadParameter("a cluster has its own workers, so give --workers or --scheduler, not both.")
    if scheduler is not None and not scheduler.strip():
        raise typer.BadParameter("--scheduler is empty. Give it as tcp://HOST:PORT.")
    require_opencv()
    from lastream.inspection.check_loading import NamedChecks
    from lastream.offline.batch.batch import Batch, locked_batch_folder
    from lastream.offline.batch.recordings import distinct_inputs, find_recordings

    inputs = distinct_inputs(videos)
    if repeats := len(videos) - len(inputs):
        note(f"Leaving out {counted(repeats, 'repeat')} of a recording that was already given.")
    recordings, refused = find_recordings(inputs, config, NamedChecks.of(check or ()))
    with locked_batch_folder(out) as folder:
        work = Batch(folder, inputs, recordings, refused)
        if kept := len(recordings) - len(work.left):
            note(f"Keeping the results of {counted(kept, 'recording')} from an earlier call.")
        if work.left:
            with closing(_start_workers(work, workers, scheduler, folder.staging)) as started:
                _run(work, started, out)
        else:
            work.save_summary()
    _print_outcomes(work.outcomes, out)
    _raise_unless_done(work.outcomes)


def _start_workers(work: "Batch", count: int | None, scheduler: str | None, staging: Path) -> "Workers":
    from lastream.kernels.loading import load_kernels
    from lastream.offline.batch.cluster import Cluster
    from lastream.offline.batch.task import usable_cores
    from lastream.offline.batch.workers import LocalWorkers

    if scheduler:
        note("Looking for the cluster's workers.")
        return Cluster(scheduler, staging)
    load_kernels(sorted({group for recording in work.left for group in recording.settings.kernels}), note)
    return LocalWorkers(count or len(usable_cores()))


def _run(work: "Batch", workers: "Workers", out: Path) -> None:
    from lastream.offline.batch.batch import SUPERSEDED

    with noting_signals() as requests, closing(_BatchProgress(work)) as progress:
        outdated = work.begin()
        if outdated:
            why = "the recording, the configuration, a check or the results have changed"
            note(f"Moved {counted(outdated, 'earlier run')} to {out / SUPERSEDED}: {why}.")
        note(f"Running {counted(len(work.left), 'recording')} into {out}. To stop, press Ctrl-C.")
        try:
            for ended in work.run(workers):
                progress.show(ended)
                if requests.stop:
                    break
        finally:
            work.save_summary()


class _BatchProgress:
    """A line for each recording that ends, and on a terminal a bar below them."""

    def __init__(self, batch: "Batch") -> None:
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

        self._batch = batch
        self._ended = 0
        self._shown_s = 0.0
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


def _print_outcomes(outcomes: Mapping[str, "Outcome"], out: Path) -> None:
    from lastream.offline.batch.batch import SUMMARY_FILE
    from lastream.offline.batch.task import Status

    verdicts = list(Verdict) if any(outcome.verdicts for outcome in outcomes.values()) else []
    rows = [["Recording", "Folder", "Status", "Frames", "Counted", *verdicts]]
    number_rows = []
    for given, outcome in outcomes.items():
        numbers = [outcome.frames, outcome.counted, *map(outcome.verdicts.get, verdicts)]
        number_rows.append(numbers)
        cells = ["" if number is None else f"{number:,}" for number in numbers]
        rows.append([given, outcome.folder, outcome.status, *cells])
    totals = [sum(filter(None, column)) for column in zip(*number_rows, strict=True)]
    rows.append(["Total", "", "", *(f"{total:,}" for total in totals)])
    _print_table(rows)
    say(f"Summary  {out / SUMMARY_FILE}")
    for given, outcome in outcomes.items():
        if outcome.message:
            show = warn if outcome.status == Status.DONE else complain
            show(f"{given}: {outcome.message}")


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    """Align the text columns left and the numbers right. Some letters, such as Chinese, are two cells wide."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padded = []
        for column, cell in enumerate(row):
            padding = " " * (widths[column] - cell_len(cell))
            padded.append(cell + padding if column < TEXT_COLUMNS else padding + cell)
        say("  ".join(padded).rstrip())


def _raise_unless_done(outcomes: Mapping[str, "Outcome"]) -> None:
    from lastream.offline.batch.task import Status

    counts = Counter(outcome.status for outcome in outcomes.values() if outcome.status != Status.DONE)
    if counts:
        kinds = ", ".join(f"{number:,} {status}" for status, number in counts.items())
        again = " Run the same command again to continue." if counts[Status.LEFT] else ""
        raise LastreamError(f"Of {counted(len(outcomes), 'recording')}: {kinds}.{again}")
