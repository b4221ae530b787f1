"""Helpers for the wording of messages.

Messages name the command line's options. For a caller in Python, these are reworded as the matching arguments.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lastream.values.errors import LastreamError

_SAME_NAME = (
    "bad", "belt", "calibration", "camera-distance-mm", "chessboard", "dots", "example", "inner-mm", "max-frames",
    "outer-mm", "part-height-mm", "pitch-mm", "weights",
)  # fmt: skip
_FLAGS = ("add", "count-only", "deep", "overwrite", "products", "stream")
_PYTHON_TERMS = {
    **{f"--{option}": f"`{option.replace('-', '_')}`" for option in _SAME_NAME},
    **{f"--{option}": f"`{option.replace('-', '_')}=True`" for option in _FLAGS},
    "--config": "`job`",
    "--out": "`path`",
    "--record": "`record=True`",
    "`teach --weights`": "`weights`",
    "`lastream calibrate board`": "`lastream.calibrate` on a board",
}
_COMMAND_LINE_TERM = re.compile(rf"(?<!\S)({'|'.join(map(re.escape, _PYTHON_TERMS))})(?![\w-]|\.\w)")


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 part" or "1,200 parts"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_python_terms(message: str) -> str:
    """Replace the command line's options in a message with the Python arguments that do the same.

    >>> in_python_terms("Leave out --count-only, or give --config for lot--bad.png.")
    'Leave out `count_only=True`, or give `job` for lot--bad.png.'
    """
    return _COMMAND_LINE_TERM.sub(lambda term: _PYTHON_TERMS[term[0]], message)


@contextmanager
def errors_worded_by(reword: Callable[[str], str]) -> Iterator[None]:
    """Reword the message of any LastreamError that is raised in the block."""
    try:
        yield
    except LastreamError as error:
        error.args = (reword(str(error)),)
        raise
