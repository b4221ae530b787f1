"""While a live frame waits for its result, other threads stand aside.

The processing thread lets go of the GIL a hundred times in a frame. Each time, a thread that wants it may take it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event
from time import perf_counter

LONGEST_S = 0.010  # of each claim
MOST_SHARE = 0.5  # of the time; a processing thread that is busier would starve the outputs
MEMORY = 0.95


class RightOfWay:
    def __init__(self) -> None:
        self._free = Event()
        self._free.set()
        self._claimed_s = self._released_s = 0.0
        self._share = 0.0  # of recent time that was claimed

    @contextmanager
    def claim(self) -> Iterator[None]:
        """For the processing thread."""
        self._claimed_s = perf_counter()
        if self._share < MOST_SHARE:
            self._free.clear()
        try:
            yield
        finally:
            self._free.set()
            now_s = perf_counter()
            share = (now_s - self._claimed_s) / max(now_s - self._released_s, 1e-6)
            self._share, self._released_s = share + MEMORY * (self._share - share), now_s

    def stand_aside(self) -> None:
        """For any other thread, between short steps of its work."""
        if not self._free.is_set():
            self._free.wait(self._claimed_s + LONGEST_S - perf_counter())


_of_the_gil = RightOfWay()  # one for the process, as there is one GIL
claim, stand_aside = _of_the_gil.claim, _of_the_gil.stand_aside
