"""What the outputs that tell other machines of parts have in common."""

import math
from abc import abstractmethod
from collections.abc import Callable
from time import monotonic, sleep

from lastream.runtime.messages import Message, PartReport
from lastream.runtime.worker import Destination

LINGER_S = 2.0  # at the end of a run, for a peer that takes nothing
LONGEST_LINGER_S = 7.0  # for one that takes, but slowly; within the worker's patience


class Announcer(Destination[PartReport]):
    """A part waits here only for its row in parts.csv. The bounded queue for the peer is the subclass's."""

    capacity = math.inf
    holds_source = False
    fault = None
    store_wait_s: float

    def pick(self, message: Message) -> PartReport | None:
        return message if isinstance(message, PartReport) else None

    def write(self, item: PartReport) -> None:
        item.wait_until_stored(self.store_wait_s)
        self.announce(item)

    @abstractmethod
    def announce(self, report: PartReport) -> None:
        """Must not wait for the peer."""


def linger(left: Callable[[], int]) -> None:
    """Give a peer a short chance to take what is left."""
    begun_s = progress_s = monotonic()
    before = left()
    while (now := left()) and monotonic() < min(progress_s + LINGER_S, begun_s + LONGEST_LINGER_S):
        if now < before:
            before, progress_s = now, monotonic()
        sleep(0.01)
