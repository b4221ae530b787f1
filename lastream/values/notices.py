"""What a stream has to tell a person: notices, which are logged, and alarms, which last."""

from typing import NamedTuple

QUIET_FRAMES = 1800  # between two warnings of one kind


class Notice(NamedTuple):
    """For the terminal and the log of events."""

    kind: str
    message: str


class NoticeBoard:
    """Gathers what the stages of one stream have to say, for its next result. Times are in frames.

    >>> board = NoticeBoard()
    >>> for _ in range(2):
    ...     board.warn("too fast", "Slow the belt.", fault="tracking", frames=1)
    ...     print(board.take())
    ((Notice(kind='too fast', message='Slow the belt.'),), {'tracking': 'Slow the belt.'})
    ((), {'tracking': 'Slow the belt.'})
    >>> board.take()
    ((), {})
    """

    def __init__(self) -> None:
        self.notices: list[Notice] = []  # append one that must be told every time
        self._frame = 0
        self._quiet_until: dict[str, int] = {}
        self._alarms: dict[str, tuple[str, int]] = {}

    def warn(self, kind: str, message: str, fault: str | None = None, frames: int = 1) -> None:
        """Tell of trouble, unless its kind was told of lately. `fault` names a `Fault` to raise for so many frames."""
        if self._frame >= self._quiet_until.get(kind, 0):
            self._quiet_until[kind] = self._frame + QUIET_FRAMES
            self.notices.append(Notice(kind, message))
        if fault:
            self.alarm(fault, message, frames)

    def alarm(self, fault: str, cause: str, frames: int = 1) -> None:
        self._alarms[fault] = cause, max(self._frame + frames, self._alarms.get(fault, ("", 0))[1])

    def take(self) -> tuple[tuple[Notice, ...], dict[str, str]]:
        """Once a frame: the new notices, and the cause of each alarm that stands."""
        notices, self._frame = tuple(self.notices), self._frame + 1
        self.notices.clear()
        return notices, {fault: cause for fault, (cause, until) in self._alarms.items() if self._frame <= until}
