"""Results go to standard output; progress, warnings and errors to standard error. No text is taken for markup."""

import re
from contextlib import suppress

from rich.console import Console

REDRAW_S = 0.25  # of a progress bar or a status line
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader that has gone away is no reason to abandon a run."""
        self.quiet = True


results = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
notices = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def say(text: str, style: str | None = None) -> None:
    _print(results, text, style)


def note(text: str) -> None:
    _print(notices, text, None)


def warn(text: str) -> None:
    _print(notices, f"Warning: {text}", "yellow")


def complain(text: str) -> None:
    _print(notices, f"Error: {text}", "bold red")


def _print(console: Console, text: str, style: str | None) -> None:
    """File names may hold anything, and the terminal may be gone or its log's disk full."""
    printable = CONTROLS.sub("?", text).encode(console.encoding, "backslashreplace").decode(console.encoding)
    with suppress(OSError):
        console.print(printable, style=style)
