"""Messages for the operator: notices, which are logged once, and alarms, which stay raised for some frames."""

from typing import NamedTuple

QUIET_FRAMES = 1800  # the least time between two warnings of one kind


class Notice(NamedTuple):
    """A message for the terminal and the log of events."""

    kind: str
    message: str


class NoticeBoard:
    """Collects the notices and alarms of a stream's stages, for its next result. Times are in frames.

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
        self.notices: list[Notice] = []  # append to it directly to bypass the limit on repeated warnings
        self._frame = 0
        self._quiet_until: dict[str, int] = {}
        self._alarms: dict[str, tuple[str, int]] = {}  # by fault: its cause, and the frame at which it ends

    def warn(self, kind: str, message: str, fault: str | None = None, frames: int = 1) -> None:
        """Post a notice, unless one of its kind was posted within QUIET_FRAMES.

        If `fault` names a `Fault`, also raise that alarm for so many frames.
        """
        if self._frame >= self._quiet_until.get(kind, 0):
            self._quiet_until[kind] = self._frame + QUIET_FRAMES
            self.notices.append(Notice(kind, message))
        if fault:
            self.alarm(fault, message, frames)

    def alarm(self, fault: str, cause: str, frames: int = 1) -> None:
        """Raise an alarm for so many frames. One that is already raised for longer is not cut short."""
        _, raised_until = self._alarms.get(fault, ("", 0))
        self._alarms[fault] = cause, max(self._frame + frames, raised_until)

    def take(self) -> tuple[tuple[Notice, ...], dict[str, str]]:
        """Return the new notices, and the cause of each alarm that is still raised. Call it once a frame."""
        self._frame += 1
        notices = tuple(self.notices)
        self.notices.clear()
        return notices, {fault: cause for fault, (cause, until) in self._alarms.items() if self._frame <= until}
