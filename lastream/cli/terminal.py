"""Printing: results go to standard output, and progress, warnings and errors to standard error."""

import re
from contextlib import suppress

from rich.console import Console

REDRAW_S = 0.25  # between redraws of a progress bar or a status line
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Stop printing if the reader has gone, as that is no reason to abandon a run."""
        self.quiet = True


# Markup is off, as the name of a file or a class may look like markup.
results = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
notices = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def say(text: str, style: str | None = None) -> None:
    """Print a result on standard output."""
    _print(results, text, style)


def note(text: str) -> None:
    """Print progress on standard error."""
    _print(notices, text, None)


def warn(text: str) -> None:
    _print(notices, f"Warning: {text}", "yellow")


def complain(text: str) -> None:
    """Print an error on standard error."""
    _print(notices, f"Error: {text}", "bold red")


def _print(console: Console, text: str, style: str | None) -> None:
    """Print any text without raising. File names may hold any character, and the terminal may have gone."""
    printable = CONTROL_CHARACTERS.sub("?", text)
    printable = printable.encode(console.encoding, "backslashreplace").decode(console.encoding)
    with suppress(OSError):
        console.print(printable, style=style)
