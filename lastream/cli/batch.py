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
TEXT_COLUMNS = 3  # the first of the closing table, which are flush left


def batch(
    videos: Annotated[list[str], typer.Argument(metavar="VIDEO...", help=RECORDINGS)],
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="Gets a run folder for each, and summary.csv.")],
    config: ConfigFile = None,
    workers: Annotated[
        int | None, typer.Option("--workers", metavar="N", min=1, max=512, help="Processes; by default one a core.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster: tcp://HOST:PORT.")
    ] = None,
    check: Checks = None,
) -> None:
    """Run many recordings side by side, with one summary. A second call does only what is left."""
    if workers and scheduler is not None:
        raise typer.BadParameter("a cluster has its own workers, so give --workers or --scheduler, not both.")
    if scheduler is not None and not scheduler.strip():
        raise typer.BadParameter("--scheduler is empty. Give it as tcp://HOST:PORT.")
    require_opencv()
    from lastream.inspection.check_loading import NamedChecks
    from lastream.offline.batch.batch import Batch, claiming
    from lastream.offline.batch.recordings import distinct, survey

    inputs = distinct(videos)
    if repeats := len(videos) - len(inputs):
        note(f"Leaving out {counted(repeats, 'repeat')} of a recording that was already given.")
    recordings, refused = survey(inputs, config, NamedChecks.of(check or ()))
    with claiming(out) as folder:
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
        if outdated := work.begin():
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


def _print_outcomes(outcomes: Mapping[str, "Outcome"], out: Path) -> None:
    from lastream.offline.batch.batch import SUMMARY_FILE
    from lastream.offline.batch.task import Status

    verdicts = list(Verdict) if any(outcome.verdicts for outcome in outcomes.values()) else []
    numbers = [[each.frames, each.counted, *map(each.verdicts.get, verdicts)] for each in outcomes.values()]
    rows = [["Recording", "Folder", "Status", "Frames", "Counted", *verdicts]]
    for (given, outcome), values in zip(outcomes.items(), numbers, strict=True):
        rows.append([given, outcome.folder, outcome.status, *("" if n is None else f"{n:,}" for n in values)])
    rows.append(["Total", "", "", *(f"{sum(filter(None, column)):,}" for column in zip(*numbers, strict=True))])
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        say("  ".join(cell + gaps[n] if n < TEXT_COLUMNS else gaps[n] + cell for n, cell in enumerate(row)).rstrip())
    say(f"Summary  {out / SUMMARY_FILE}")
    for given, outcome in outcomes.items():
        if outcome.message:
            (warn if outcome.status == Status.DONE else complain)(f"{given}: {outcome.message}")


def _raise_unless_done(outcomes: Mapping[str, "Outcome"]) -> None:
    from lastream.offline.batch.task import Status

    counts = Counter(outcome.status for outcome in outcomes.values() if outcome.status != Status.DONE)
    if counts:
        kinds = ", ".join(f"{number:,} {status}" for status, number in counts.items())
        again = " The same command goes on from here." if counts[Status.LEFT] else ""
        raise LastreamError(f"Of {counted(len(outcomes), 'recording')}: {kinds}.{again}")
