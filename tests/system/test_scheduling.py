"""Other threads pause while the processing thread works on a live frame."""

import threading
import time

from lastream.system import scheduling
from lastream.system.scheduling import RightOfWay


def standing_aside(way):
    thread = threading.Thread(target=way.wait_for_live_frame, daemon=True)
    thread.start()
    return thread


def goes_on(thread, within_s=10):
    thread.join(within_s)
    return not thread.is_alive()


def test_others_wait_for_the_result(monkeypatch):
    monkeypatch.setattr(scheduling, "MAX_WAIT_S", 60)
    way = RightOfWay()
    with way.claim():
        other = standing_aside(way)
        assert not goes_on(other, within_s=0.1)
    assert goes_on(other)


def test_a_frame_that_hangs_does_not_hold_up_the_outputs():
    way = RightOfWay()
    with way.claim():
        assert goes_on(standing_aside(way))


def test_the_claims_of_a_processing_thread_that_is_never_idle_are_ignored(monkeypatch):
    monkeypatch.setattr(scheduling, "MAX_WAIT_S", 60)
    way = RightOfWay()
    for _ in range(50):
        with way.claim():
            time.sleep(0.002)
    with way.claim():
        assert goes_on(standing_aside(way))
