"""The main thread during a run: the window, the status line, signals and the closing summary."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from ipaddress import ip_address
from pathlib import Path
from time import monotonic

from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from lastream.cli.options import noting_signals
from lastream.cli.summary import print_summary
from lastream.cli.terminal import REDRAW_S, note, notices, warn
from lastream.cli.window import Window
from lastream.config.job import Job
from lastream.outputs.output import Event
from lastream.sources import Source
from lastream.station.reloading import ReloadListener
from lastream.station.run import Run, RunOptions
from lastream.station.runner import POLL_S, run_until_done
from lastream.station.station import Station, Summary
from lastream.values.errors import LastreamError

# Without a terminal the status is logged at intervals that double, so that a run of months does not fill the log.
FIRST_LOG_S = 2.0
LONGEST_LOG_S = 60.0


def run_to_end(
    source: Source,
    job: Job,
    options: RunOptions,
    with_window: bool,
    prepare_set_up: Callable[[Run], None] | None = None,
) -> tuple[Run, Summary]:
    """Run and show a station, print its summary, and close the source. Call `Run.raise_failure` afterwards.

    With `prepare_set_up`, the live page may ask to open the set-up. That function is then called and the run ends,
    unless the function raises LastreamError.
    """
    with noting_signals() as requests, ExitStack() as listening:
        run = Run(source, job, options)
        if options.label == "run":  # a replay must not reload when the line's job is reloaded
            listening.enter_context(closing(ReloadListener(run.controls, options.run_id)))
        wants_set_up = threading.Event()
        run.controls.set_up = wants_set_up.set if prepare_set_up else None
        plant = options.plant(job)
        if page := plant.web:
            reach = "this machine only" if ip_address(page.host).is_loopback else "anyone who can reach this machine"
            note(f"The live page is at {page.url} for {reach}.")
        note(f"Reading {source.name} into {run.folder}. To stop, press Ctrl-C{' or q' if with_window else ''}.")
        has_commands = any(link.takes_commands for link in plant.links.values())
        if run.station.takes_triggers and not (with_window or has_commands):
            warn("Nothing can trigger this station. Set source.trigger to an input, or outputs.modbus.allow_commands.")
        snapshots = run.folder / "snapshots" if with_window else None

        def should_stop() -> bool:
            if requests.reload:
                requests.reload = False
                run.reload()
            if prepare_set_up and wants_set_up.is_set() and not requests.stop:
                wants_set_up.clear()
                try:
                    prepare_set_up(run)
                except LastreamError as error:
                    run.station.tell(Event("set-up refused", f"The set-up cannot open, so the run goes on. {error}"))
                else:
                    return True
            return requests.stop

        summary = watch(run.station, source, options.max_frames, snapshots, should_stop, run.save_totals)
        print_summary(summary, run.folder)
    return run, summary


def watch(
    station: Station,
    source: Source,
    max_frames: int | None,
    snapshots: Path | None,
    should_stop: Callable[[], bool],
    on_end: Callable[[Summary], None] = lambda summary: None,
) -> Summary:
    """Start the station, show it until it ends, and finish it. With a folder for `snapshots` there is a window."""
    frame_count = None
    if not station.live:
        frame_count = min(filter(None, (source.frame_count, max_frames)), default=None)
    with ExitStack() as showing:
        status = showing.enter_context(closing(_StatusLine(station, frame_count)))
        window = showing.enter_context(closing(Window(station, source.name, snapshots))) if snapshots else None
        if window:  # it is slow to open, so do that before the first frame
            window.refresh()

        def attend() -> bool:
            if station.done.is_set() or should_stop() or (window and window.quit):
                showing.close()  # at once, as the outputs may take seconds to finish
                return True
            _show_events(station, window)
            status.refresh()
            if window:
                window.refresh()
            else:
                station.done.wait(POLL_S)
            return False

        summary = run_until_done(station, attend, on_end)
    _show_events(station, None)
    return summary


def _show_events(station: Station, window: Window | None) -> None:
    for event in station.take_events():
        show = note if event.is_good_news else warn
        show(f"[{event.at.astimezone():%H:%M:%S}] {event.message}")
        if window:
            window.notify(event.message)


class _StatusLine:
    """The status of a live source, or the progress bar of a file. In a log it is a plain line now and then."""

    def __init__(self, station: Station, frame_count: int | None) -> None:
        """Without a `frame_count` there is no bar."""
        self._station = station
        self._frame_count = frame_count
        self._live = Live(console=notices, auto_refresh=False, transient=True) if notices.is_interactive else None
        self._interval_s = REDRAW_S if self._live else FIRST_LOG_S
        self._started_s = monotonic()
        self._shown_s = self._started_s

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
        report = self._station.latest
        if fault := self._station.fault:
            return f"NO PICTURE, NOT COUNTING: {fault}"
        if report is None:
            return "Waiting for the first trigger" if self._station.health.ready else "Waiting for the first frame"
        parts = report.result.totals.verdicts_text() or f"counted {report.result.totals.counted:,}"
        if trigger := report.result.trigger:
            parts = f"trigger {trigger.frame:,}: {trigger.verdict} | {parts}"
        faults = "".join(f"FAULT: {fault} | " for fault in self._station.health.faults())
        counts = f"{faults}{parts} | in view {len(report.result.in_view)} | {report.fps:.0f} fps"
        if not self._frame_count:
            return f"{counts} | latency {report.latency_ms:.1f} ms | dropped {report.dropped:,}"
        share = min(self._station.latency.count / self._frame_count, 1.0)
        left_s = (monotonic() - self._started_s) * (1 - share) / share
        return f"{share:.0%} | {left_s:.0f} s left | {counts}"
