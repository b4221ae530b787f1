"""How `teach` and `calibrate` show their progress in a terminal, and in a window."""

from collections.abc import Callable
from pathlib import Path

from lastream.cli.options import get_ready, noting_signals
from lastream.cli.terminal import complain, note, warn
from lastream.cli.watching import watch
from lastream.config import Config
from lastream.sources import Source
from lastream.station.station import Station
from lastream.teaching.frontend import Frontend
from lastream.values.errors import LastreamError


class TerminalFrontend(Frontend):
    def __init__(self, snapshots: Path | None = None) -> None:
        """With a folder for the window's `snapshots`, a stream is shown in a window if there can be one."""
        super().__init__()
        self._snapshots = snapshots

    def reword(self, message: str) -> str:
        return message

    def note(self, message: str) -> None:
        note(message)

    def warn(self, message: str) -> None:
        warn(message)

    def skip(self, error: LastreamError) -> None:
        complain(str(error))

    def get_ready(self, config: Config, may_watch: bool) -> None:
        self.has_window = get_ready(may_watch and self._snapshots is not None, config.detector.method, gauging=True)

    def watch(
        self, station: Station, source: Source, max_frames: int | None, goal: str, has_enough: Callable[[], bool]
    ) -> None:
        snapshots = self._snapshots if self.has_window else None
        with noting_signals() as requests:
            keys = f"{' or q' if snapshots else ''}.{' The key t takes a picture.' * station.takes_triggers}"
            note(f"Watching {source.name} for {goal}. To finish sooner, press Ctrl-C{keys}")
            watch(station, source, max_frames, snapshots, lambda: requests.stop or has_enough())
