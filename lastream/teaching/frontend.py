"""How `teach` and `calibrate` talk to their caller while they work."""

import logging
from collections.abc import Callable

from lastream.config import Config
from lastream.kernels.loading import kernel_groups, load_kernels
from lastream.sources import Source
from lastream.station.runner import POLL_S, run_until_done
from lastream.station.station import Station
from lastream.values.errors import LastreamError, SourceError
from lastream.values.wording import in_python_terms

_log = logging.getLogger("lastream")


class Frontend:
    """The frontend for Python callers: it prints nothing and keeps the warnings. The commands subclass it."""

    has_window = False

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def reword(self, message: str) -> str:
        """Return the message in the caller's terms. Messages are written with the command line's options."""
        return in_python_terms(message)

    def note(self, message: str) -> None:
        """Report progress."""
        _log.info("%s", self.reword(message))

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    def skip(self, error: LastreamError) -> None:
        """Report a picture that could not be used. The work goes on without it."""
        self.warn(str(error))

    def prepare(self, config: Config, may_watch: bool) -> None:
        """Load the kernels, before any camera opens. `may_watch` says whether there is a stream to show."""
        load_kernels(kernel_groups(config.detector.method, gauging=True), self.note)

    def watch(
        self, station: Station, source: Source, max_frames: int | None, goal: str, has_enough: Callable[[], bool]
    ) -> None:
        """Run the station until its source ends or it has seen enough."""
        self.note(f"Watching {source.name} for {goal}.")
        run_until_done(station, lambda: station.done.wait(POLL_S) or has_enough(), lambda summary: None)
        for event in station.take_events():
            if not event.is_good_news:
                self.warn(event.message)
        # A damaged video still teaches. Any other error is a mistake in the caller's frames or code.
        if station.error and not isinstance(station.error, SourceError):
            raise station.error
