"""The main thread during a run: the window, the status line, signals and the closing summary."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from lastream.assembly import Job, Run, RunOptions
from lastream.cli.signals import noting_signals
from lastream.cli.status import Status
from lastream.cli.summary import print_summary
from lastream.cli.terminal import note, warn
from lastream.errors import LastreamError, OutputError
from lastream.outputs.window import Window
from lastream.runtime.scheduling import low_latency
from lastream.runtime.station import Station, Totals
from lastream.sources import Source

POLL_S = 0.1
GOOD_NEWS = (
    "recovered",
    "output recovered",
    "snapshot",
    "recipe",
    "belt found",
    "fiducial found",
    "lighting recovered",
)


def run_to_end(source: Source, job: Job, options: RunOptions, with_window: bool) -> tuple[Run, Totals]:
    """Takes over the source. Call `raise_failure` afterwards."""
    with noting_signals() as requests:
        try:
            run = Run(source, job, options)
        except LastreamError:
            source.close()
            raise
        note(f"Reading {source.name} into {run.folder}. To stop, press Ctrl-C{' or q' if with_window else ''}.")
        snapshots = run.folder / "snapshots" if with_window else None

        def should_stop() -> bool:
            if requests.reload:
                requests.reload = False
                run.reload()
            return requests.stop

        totals = watch(run.station, source, options.max_frames, snapshots, should_stop)
        print_summary(totals, run.folder)
        try:
            run.save_totals(totals)
        except OutputError as error:
            run.station.error = run.station.error or error
    return run, totals


def raise_failure(run: Run, totals: Totals) -> None:
    if run.station.error:
        raise run.station.error
    if failed := [output.name for output in totals.outputs if output.failed]:
        raise OutputError(f"Not everything was saved: {', '.join(failed)}.")


def watch(
    station: Station, source: Source, max_frames: int | None, snapshots: Path | None, should_stop: Callable[[], bool]
) -> Totals:
    """Start the station, show it until it ends, and finish it. With a folder for `snapshots` there is a window."""
    limits = () if station.live else (source.frame_count, max_frames)
    status = Status(station, min(filter(None, limits), default=None))
    with low_latency():
        # A window is slow to open, so that comes before the first frame.
        window = Window(station, source.name, snapshots) if snapshots else None
        if window:
            window.refresh()
        station.start()
        try:
            _attend(station, status, window, should_stop)
        finally:
            totals = station.finish()
            _show_events(station, None)
    return totals


def _attend(station: Station, status: Status, window: Window | None, should_stop: Callable[[], bool]) -> None:
    with ExitStack() as stack:
        stack.callback(status.close)
        if window:
            stack.callback(window.close)
        while not (station.done.is_set() or should_stop() or (window and window.quit)):
            _show_events(station, window)
            status.refresh()
            if window:
                window.refresh()
            else:
                station.done.wait(POLL_S)


def _show_events(station: Station, window: Window | None) -> None:
    for event in station.take_events():
        (note if event.kind in GOOD_NEWS else warn)(f"[{event.at.astimezone():%H:%M:%S}] {event.message}")
        if window:
            window.notify(event.message)
