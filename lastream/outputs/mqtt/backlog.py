"""Messages that the broker has not acknowledged. Any thread may call."""

import threading
from collections import deque


class Backlog:
    """Beyond `capacity` the oldest that wait are lost. Those that are on their way do not count against it."""

    def __init__(self, capacity: int) -> None:
        self.lost = 0
        self._capacity = capacity
        self._waiting: deque[bytes] = deque()
        self._sent: dict[int, bytes] = {}  # by ticket, in order
        self._tickets = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        with self._lock:
            return len(self._waiting) + len(self._sent)

    def add(self, payload: bytes) -> None:
        with self._lock:
            self._waiting.append(payload)
            self._trim()

    def lend(self, window: int) -> tuple[int, bytes] | None:
        """The next message with a ticket for `settle`, unless `window` are on their way already."""
        with self._lock:
            if not self._waiting or len(self._sent) >= window:
                return None
            self._tickets += 1
            self._sent[self._tickets] = self._waiting.popleft()
            return self._tickets, self._sent[self._tickets]

    def settle(self, ticket: int) -> None:
        with self._lock:
            del self._sent[ticket]

    def recall(self) -> None:
        """The connection has gone, so what was on its way is first in line again."""
        with self._lock:
            self._waiting.extendleft(reversed(self._sent.values()))
            self._sent.clear()
            self._trim()

    def _trim(self) -> None:
        while len(self._waiting) > self._capacity:
            self._waiting.popleft()
            self.lost += 1
