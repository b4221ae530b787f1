"""The main thread during a run: the window, the status line, signals and the closing summary."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from time import monotonic

from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from lastream.cli.options import noting_signals
from lastream.cli.summary import print_summary
from lastream.cli.terminal import note, notices, warn
from lastream.cli.window import Window
from lastream.errors import LastreamError, OutputError
from lastream.pipeline import Job
from lastream.scheduling import low_latency
from lastream.sources import Source
from lastream.station.run import Run, RunOptions
from lastream.station.station import Station, Summary

REDRAW_S = 0.25
FIRST_LOG_S, LONGEST_LOG_S = 2.0, 60.0  # the interval doubles, so that a run of months does not fill a log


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


# MERGED The status line of a live source, or the progress bar of a file. In a log it is a plain line now and then.
class StatusLine:
    def __init__(self, station: Station, frame_count: int | None) -> None:
        """Without a `frame_count` there is no bar."""
        self._station, self._frame_count = station, frame_count
        self._live = Live(console=notices, auto_refresh=False, transient=True) if notices.is_interactive else None
        self._interval_s = REDRAW_S if self._live else FIRST_LOG_S
        self._started_s = self._shown_s = monotonic()

    def refresh(self) -> None:
        if monotonic() < self._shown_s + self._interval_s:
            return
        self._shown_s = monotonic()
        if self._live:
            with suppress(OSError):  # the terminal may have been closed
                self._live.start()
                self._live.update(self._line(), refresh=True)
        else:
            note(self._text())
            self._interval_s = min(2 * self._interval_s, LONGEST_LOG_S)

    def close(self) -> None:
        if self._live:
            with suppress(OSError):
                self._live.stop()

    def _line(self) -> RenderableType:
        text = Text(
            self._text(), style="bold red" if self._station.health.faults() else "", no_wrap=True, overflow="ellipsis"
        )
        if not self._frame_count:
            return text
        line = Table.grid(padding=(0, 1))
        line.add_row(ProgressBar(self._frame_count, self._station.latency.count, width=14), text)
        return line

    def _text(self) -> str:
        report, frames = self._station.latest, self._station.latency.count
        if fault := self._station.fault:
            return f"NO PICTURE, NOT COUNTING: {fault}"
        if report is None:
            return "Waiting for the first frame"
        parts = (report.tally and report.tally.verdicts_text()) or f"counted {report.result.counted:,}"
        faults = "".join(f"FAULT: {fault} | " for fault in self._station.health.faults())
        counts = f"{faults}{parts} | in view {len(report.result.in_view)} | {report.fps:.0f} fps"
        if not self._frame_count:
            return f"{counts} | latency {report.latency_ms:.1f} ms | dropped {report.dropped:,}"
        share = min(frames / self._frame_count, 1.0)
        left_s = (monotonic() - self._started_s) * (1 - share) / share
        return f"{share:.0%} | {left_s:.0f} s left | {counts}"


def run_to_end(source: Source, job: Job, options: RunOptions, with_window: bool) -> tuple[Run, Summary]:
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


def raise_failure(run: Run, totals: Summary) -> None:
    if run.station.error:
        raise run.station.error
    if failed := [output.name for output in totals.outputs if output.failed]:
        raise OutputError(f"Not everything was saved: {', '.join(failed)}.")


def watch(
    station: Station, source: Source, max_frames: int | None, snapshots: Path | None, should_stop: Callable[[], bool]
) -> Summary:
    """Start the station, show it until it ends, and finish it. With a folder for `snapshots` there is a window."""
    limits = () if station.live else (source.frame_count, max_frames)
    status = StatusLine(station, min(filter(None, limits), default=None))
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


def _attend(station: Station, status: StatusLine, window: Window | None, should_stop: Callable[[], bool]) -> None:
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
