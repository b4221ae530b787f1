"""What an output tells of its files."""

import math
from enum import IntEnum
from pathlib import Path


class Kind(IntEnum):
    """In the order in which they are deleted. The numbers are stored."""

    VIDEO = 0
    LOG = 1
    EVENTS = 2
    CROP = 3
    RECORD = 4  # counted, but never deleted


class Storage:
    """This one has no quota, so it notes nothing and deletes nothing."""

    def segment_bytes(self, kind: Kind) -> float:
        """The size at which a file must be ended, so that it can be deleted."""
        return math.inf

    def claim(self, path: Path, kind: Kind, size: float, head: bytes) -> None:
        """Call this before making a file that will start with `head` and grow to `size`."""

    def opened(self, path: Path) -> None:
        """Call this at once for a file that stays open, so that one which is saved over it is not taken for it."""

    def release(self, path: Path) -> None:
        """The file is finished, or could not be made. This never raises."""


NO_QUOTA = Storage()
