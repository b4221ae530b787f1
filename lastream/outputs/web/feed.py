"""Where viewers wait for the next update. Nothing is queued for anyone, so a slow viewer simply gets fewer."""

import asyncio
import math
from time import monotonic


class Feed:
    """For the server's thread, though any thread may read `waiting` and `asked_s`."""

    def __init__(self) -> None:
        self.waiting: set[asyncio.Future[bytes]] = set()
        self.asked_s = -math.inf
        self._last: bytes | None = None  # once the run has ended

    def next(self) -> asyncio.Future[bytes]:
        """Cancel it if the viewer leaves."""
        self.asked_s = monotonic()
        update: asyncio.Future[bytes] = asyncio.Future()
        if self._last:
            update.set_result(self._last)
        else:
            self.waiting.add(update)
            update.add_done_callback(self.waiting.discard)
        return update

    def publish(self, body: bytes, is_last: bool) -> None:
        self._last = body if is_last else None
        for update in self.waiting:
            if not update.done():
                update.set_result(body)
