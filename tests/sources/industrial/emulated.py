"""For tests that load a camera's SDK. `test_sdks.py` starts them in a network namespace."""

import threading
import time
from contextlib import contextmanager

from lastream.sources import SourceSettings, open_source
from lastream.station.capture import Capture
from tests.isolation import has_only_loopback

if not has_only_loopback():
    raise RuntimeError("These tests would broadcast on the network. Run test_sdks.py, which isolates them.")


def camera(spec, **settings):
    return open_source(spec, SourceSettings(**settings))


def ignored_settings(source):
    return [event.message for event in source.take_events() if event.kind == "setting ignored"]


@contextmanager
def captured(source):
    events = []
    source.take_events()
    capture = Capture(source, on_event=events.append)
    capture.start()
    try:
        yield capture, events
    finally:
        capture.stop()
    assert capture.error is None


def wakeups_while(wait):
    """Count how often this thread gets to run while another calls `wait`. It hardly does if that keeps the GIL."""
    waiter = threading.Thread(target=wait)
    waiter.start()
    wakeups = 0
    while waiter.is_alive():
        time.sleep(0.001)
        wakeups += 1
    return wakeups
