"""The quota's own thread. It queues nothing, and must be the last output to close."""

import math
from collections.abc import Callable
from time import monotonic

from lastream.outputs.quota.rotation import Quota
from lastream.runtime.messages import Event, Message
from lastream.runtime.worker import Destination

REPEAT_S = 3600.0


class QuotaKeeper(Destination[None]):
    name = "the quota's list"

    def __init__(self, quota: Quota) -> None:
        self._quota = quota
        self._warned_s = -math.inf

    def start(self, tell: Callable[[Event], None]) -> None:
        self._tell = tell

    def pick(self, message: Message) -> None:
        return None

    def write(self, item: None) -> None:
        """Nothing is picked."""

    def idle(self) -> None:
        self._warn(self._quota.tend())

    def close(self) -> None:
        self._warn(self._quota.finish())

    def _warn(self, trouble: str | None) -> None:
        if trouble and monotonic() >= self._warned_s + REPEAT_S:
            self._warned_s = monotonic()
            self._tell(Event("quota", trouble))
