"""The wording of messages. They name the command line's options, which a caller in Python gets as its arguments."""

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
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_python_terms(message: str) -> str:
    """
    >>> in_python_terms("Leave out --count-only, or give --config for lot--bad.png.")
    'Leave out `count_only=True`, or give `job` for lot--bad.png.'
    """
    return _COMMAND_LINE_TERM.sub(lambda term: _PYTHON_TERMS[term[0]], message)


@contextmanager
def errors_worded_by(reword: Callable[[str], str]) -> Iterator[None]:
    """A LastreamError that leaves the block has its message reworded."""
    try:
        yield
    except LastreamError as error:
        error.args = (reword(str(error)),)
        raise
