"""The status line of a live source, or the progress bar of a file. In a log it is a plain line now and then."""

from contextlib import suppress
from time import monotonic

from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from lastream.cli.terminal import note, notices
from lastream.runtime.station import Station

REDRAW_S = 0.25
FIRST_LOG_S, LONGEST_LOG_S = 2.0, 60.0  # the interval doubles, so that a run of months does not fill a log


class Status:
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
