"""Signals during a run. A signal is only noted, so it cannot break into a write."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(slots=True)
class Requests:
    stop: bool = False
    reload: bool = False


@contextmanager
def noting_signals() -> Iterator[Requests]:
    """A hang-up that `nohup` has silenced stays silent."""
    requests = Requests()
    meanings = {signal.SIGINT: "stop", signal.SIGTERM: "stop"}
    if hasattr(signal, "SIGHUP"):
        meanings[signal.SIGUSR1] = "reload"
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            meanings[signal.SIGHUP] = "stop"

    def note(number: int, _: object) -> None:
        setattr(requests, meanings[signal.Signals(number)], True)

    previous = {number: signal.signal(number, note) for number in meanings}
    try:
        yield requests
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
