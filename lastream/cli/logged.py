"""Prints the warnings that the library logs on the terminal."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from lastream.cli.terminal import warn


class _WarningHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if text not in self._shown:  # a command may list one folder several times
            self._shown.add(text)
            warn(text)


@contextmanager
def showing_warnings(logger_name: str) -> Iterator[None]:
    """Print each of a logger's warnings once."""
    logger = logging.getLogger(logger_name)
    handler = _WarningHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
