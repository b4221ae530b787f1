"""`lastream batch`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lastream.cli.options import ConfigFile, noting_signals, require_opencv
from lastream.cli.terminal import counted, note

if TYPE_CHECKING:
    from lastream.batch.batch import Batch
    from lastream.batch.workers import Workers

RECORDINGS = "Videos, folders of frames, and run folders made with --record."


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
) -> None:
    """Run many recordings side by side, with one summary. A second call does only what is left."""
    if workers and scheduler is not None:
        raise typer.BadParameter("a cluster has its own workers, so give --workers or --scheduler, not both.")
    if scheduler is not None and not scheduler.strip():
        raise typer.BadParameter("--scheduler is empty. Give it as tcp://HOST:PORT.")
    require_opencv()
    from lastream.batch.batch import Batch, claiming
    from lastream.batch.recordings import distinct, survey
    from lastream.cli.batch_display import print_outcomes, raise_unless_done

    inputs = distinct(videos)
    if repeats := len(videos) - len(inputs):
        note(f"Leaving out {counted(repeats, 'repeat')} of a recording that was already given.")
    recordings, refused = survey(inputs, config)
    with claiming(out) as folder:
        work = Batch(folder, inputs, recordings, refused)
        if kept := len(recordings) - len(work.left):
            note(f"Keeping the results of {counted(kept, 'recording')} from an earlier call.")
        if work.left:
            with closing(_start_workers(work, workers, scheduler, folder.workspace)) as started:
                _run(work, started, out)
        else:
            work.save_summary()
    print_outcomes(work.outcomes, out)
    raise_unless_done(work.outcomes)


def _start_workers(work: "Batch", count: int | None, scheduler: str | None, workspace: Path) -> "Workers":
    from lastream.batch.cluster import Cluster
    from lastream.batch.task import usable_cores
    from lastream.batch.workers import LocalWorkers
    from lastream.station.kernels import load_kernels

    if scheduler:
        note("Looking for the cluster's workers.")
        return Cluster(scheduler, workspace)
    load_kernels(sorted({group for recording in work.left for group in recording.settings.kernels}), note)
    return LocalWorkers(count or len(usable_cores()))


def _run(work: "Batch", workers: "Workers", out: Path) -> None:
    from lastream.batch.batch import SUPERSEDED
    from lastream.cli.batch_display import BatchProgress

    with noting_signals() as requests, closing(BatchProgress(work)) as progress:
        if outdated := work.begin():
            why = "the recording, the configuration or the results have changed"
            note(f"Moved {counted(outdated, 'earlier run')} to {out / SUPERSEDED}: {why}.")
        note(f"Running {counted(len(work.left), 'recording')} into {out}. To stop, press Ctrl-C.")
        try:
            for ended in work.run(workers):
                progress.show(ended)
                if requests.stop:
                    break
        finally:
            work.save_summary()
