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
        """With a folder for `snapshots`, a stream is shown in a window if one can open."""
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

    def prepare(self, config: Config, may_watch: bool) -> None:
        want_window = may_watch and self._snapshots is not None
        self.has_window = get_ready(want_window, config.detector.method, gauging=True)

    def watch(
        self, station: Station, source: Source, max_frames: int | None, goal: str, has_enough: Callable[[], bool]
    ) -> None:
        snapshots = self._snapshots if self.has_window else None
        with noting_signals() as requests:
            stop_keys = "Ctrl-C or q" if snapshots else "Ctrl-C"
            trigger_hint = " The key t takes a picture." if station.takes_triggers else ""
            note(f"Watching {source.name} for {goal}. To finish sooner, press {stop_keys}.{trigger_hint}")
            watch(station, source, max_frames, snapshots, lambda: requests.stop or has_enough())
