"""The capture thread and its watchdog, on sources that fail in every way."""

import queue
import threading
import time

import numpy as np
import pytest

from lastream.sources import Source, SourceSettings, open_source
from lastream.station import watchdog
from lastream.station.capture import Capture, Pace
from lastream.station.handover import Handover
from lastream.values.errors import SourceError
from lastream.values.frame import Frame
from tests.runs import sim, wait_until

pytestmark = pytest.mark.slow

PATIENCE_S = 20
STILL = np.random.default_rng(0).integers(0, 255, (40, 60), np.uint8)


def picture(number):
    return np.full((40, 60), number % 256, np.uint8)


class Film(Source):
    """A file of these frames. After them, each read calls `then`."""

    fps = 500

    def __init__(self, frames, then=None):
        super().__init__("film", SourceSettings())
        self.frames = iter(frames)
        self.then = then
        self.closed = False

    def read(self):
        frame = next(self.frames, None)
        return self.then() if frame is None and self.then else frame

    def close(self):
        self.closed = True


class Camera(Source):
    """Each read calls `see` with the frame's index. Reopening returns the next of `later`, or raises it."""

    live = True
    noisy = True
    fps = 200

    def __init__(self, see, *later, **settings):
        # A picture's level is its number, so the first few are all but black.
        super().__init__("camera", SourceSettings(**{"dark_timeout_s": None} | settings))
        self.see = see
        self.later = list(later)
        self.index = -1
        self.closed = False

    def read(self):
        time.sleep(1 / self.fps)
        self.index += 1
        image = self.see(self.index)
        return None if image is None else Frame(image, self.index, self.stamp(), time.perf_counter_ns())

    def stamp(self):
        return self.index / self.fps

    def reopen(self):
        camera = self.later.pop(0)
        if isinstance(camera, Exception):
            raise camera
        return camera

    def close(self):
        self.closed = True


def first(count, see=picture, then=lambda: None):
    """A camera's `see` that gives `count` images, and then calls `then`. By default the source then ends."""
    return lambda index: see(index) if index < count else then()


def unplug():
    raise SourceError("camera is unplugged.")


class CaptureRun:
    """A running capture, with each of its events and the fault that it had at that event."""

    def __init__(self, source, realtime):
        self.events = []
        self.faults = []
        self.capture = Capture(source, realtime, self.note)
        self.capture.start()

    def note(self, event):
        self.events.append(event)
        self.faults.append(self.capture.fault)

    @property
    def kinds(self):
        return [event.kind for event in self.events]

    def to_end(self):
        frames = list(iter(lambda: self.capture.get(PATIENCE_S), None))
        assert self.capture.finished
        assert self.capture.dropped == sum(frame.dropped_before for frame in frames)
        return frames


@pytest.fixture
def start():
    runs = []

    def start_capture(source, realtime=False):
        runs.append(CaptureRun(source, realtime))
        return runs[-1]

    yield start_capture
    for run in runs:
        run.capture.stop()


@pytest.fixture
def hang():
    """A read that blocks until the test has ended."""
    released = threading.Event()

    def read():
        released.wait()
        return STILL

    yield read
    released.set()


def film(count):
    return [Frame(picture(index), index, index / 500) for index in range(count)]


def test_a_file_waits_for_a_slow_reader(start):
    source = Film(film(30))
    run = start(source)
    time.sleep(0.1)
    assert [frame.index for frame in run.to_end()] == list(range(30))
    assert run.capture.dropped == 0 and run.capture.error is None and source.closed


def test_a_file_in_real_time_does_not_wait_for_a_slow_reader(start):
    source = Film(film(30))
    run = start(source, realtime=True)
    wait_until(lambda: source.closed)
    assert [(frame.index, frame.dropped_before) for frame in run.to_end()] == [(29, 29)]


@pytest.mark.parametrize(
    ("times", "due"),
    [([5, 5.1, 5.5], [0, 0.1, 0.5]), ([0, 0, 0], [0, 0.04, 0.08]), ([3, 2, 9000], [0, 0.04, 0.08])],
)
def test_pace_follows_timestamps_only_where_they_make_sense(monkeypatch, times, due):
    monkeypatch.setattr(time, "perf_counter", lambda: 7.0)
    pace = Pace(25)
    assert [pace.wait_s(time_s) for time_s in times] == pytest.approx(due)


def test_an_event_at_the_end_of_a_file_is_reported(start):
    source = Film(film(2), then=lambda: source.tell("truncated", "cut"))
    run = start(source)
    assert len(run.to_end()) == 2 and run.kinds == ["truncated"]


@pytest.mark.parametrize("make", [lambda: Film(film(1), lambda: 1 / 0), lambda: Camera(first(1, then=lambda: 1 / 0))])
def test_an_unexpected_error_ends_the_capture_and_is_kept(start, make):
    run = start(make())
    assert len(run.to_end()) == 1 and isinstance(run.capture.error, ZeroDivisionError)


def test_a_reader_that_stalls_gets_the_newest_frame_with_its_wait_and_the_drops(start):
    images = queue.Queue()
    source = Camera(lambda _: images.get(), stall_timeout_s=60)
    run = start(source)
    images.put(picture(0))
    assert run.capture.get(PATIENCE_S).dropped_before == 0
    for number in range(1, 7):  # 100 ms at 60 fps
        images.put(picture(number))
    wait_until(lambda: source.index == 7)
    arrived_by_ns = time.perf_counter_ns()
    frame = run.capture.get(PATIENCE_S)
    assert (frame.index, frame.image[0, 0], frame.dropped_before, run.capture.dropped) == (6, 6, 5, 5)
    assert 0 < frame.captured_ns < arrived_by_ns
    assert run.capture.get(0) is None and not run.capture.finished
    images.put(None)


def test_a_driver_that_reuses_its_buffer_changes_no_frame(start):
    buffer = picture(0)

    def refill(level):
        buffer.fill(level)
        return buffer

    frames = start(Camera(first(20, refill, then=lambda: buffer.fill(99)))).to_end()
    assert frames and all((frame.image == frame.index).all() for frame in frames)


def test_a_lost_camera_is_reported_and_reopened(start):
    gone = SourceError("no such device.")
    source = Camera(first(5, then=unplug), gone, gone, Camera(first(5)))
    run = start(source)
    frames = run.to_end()
    assert run.kinds == ["lost", "waiting", "recovered"] and source.closed
    assert run.faults == ["camera is unplugged.", "camera is unplugged.", None]
    blind_s = run.events[-1].blind_s
    assert blind_s >= 0.1 + 0.2 + 0.4  # the three waits
    assert frames[-1].index == pytest.approx(4 + blind_s * 200 + 4, abs=1)
    assert frames[-1].time_s == pytest.approx(frames[-1].index / 200, abs=0.01)


def test_a_read_that_never_returns_is_a_fault_and_the_camera_is_reopened(start, hang):
    source = Camera(first(3, then=hang), Camera(first(3)), stall_timeout_s=0.3)
    run = start(source)
    assert run.to_end()[-1].index > 60
    assert run.kinds == ["stalled", "recovered"] and run.events[1].blind_s > 0.3
    assert not source.closed  # not while its read runs


def test_a_frame_from_a_reader_that_was_given_up_is_discarded(start):
    released = threading.Event()

    def late_read():
        released.wait()
        return STILL

    source = Camera(first(1, then=late_read), *[SourceError("busy.")] * 99, stall_timeout_s=0.1)
    run = start(source)
    assert run.capture.get(PATIENCE_S).index == 0
    wait_until(lambda: "waiting" in run.kinds)
    assert "has not returned" in run.events[1].message
    released.set()
    wait_until(lambda: source.closed)
    assert run.capture.get(0) is None and run.capture.fault


@pytest.mark.parametrize("where", ["read", "reopen", "file"])
def test_stop_does_not_wait_for_a_hang(start, hang, where):
    hanging = threading.Event()

    def block():
        hanging.set()
        return hang()

    source = Film([], block) if where == "file" else Camera(lambda _: block() if where == "read" else unplug())

    def reopen():
        block()
        return Camera(picture)

    source.reopen = reopen
    run = start(source)
    assert hanging.wait(PATIENCE_S)
    stopper = threading.Thread(target=run.capture.stop, daemon=True)
    stopper.start()
    stopper.join(5)
    assert not stopper.is_alive() and run.capture.finished


def test_hung_readers_do_not_pile_up_for_ever(start, hang, monkeypatch):
    monkeypatch.setattr(watchdog, "MAX_HUNG_READERS", 2)
    run = start(Camera(first(1, then=hang), Camera(first(1, lambda _: STILL, hang)), stall_timeout_s=0.1))
    run.to_end()
    assert "hung 2 times" in str(run.capture.error)


def test_a_repeated_frame_is_a_fault_until_the_image_changes(start):
    still_frozen = Camera(lambda _: STILL)
    run = start(Camera(lambda _: STILL, still_frozen, Camera(first(3)), freeze_timeout_s=0.1))
    assert run.to_end()[-1].image[0, 0] == 2
    assert run.kinds == ["frozen", "recovered"] and still_frozen.closed
    assert run.events[1].blind_s > 0.2


def test_the_repeats_of_a_short_freeze_are_lost_frames(start):
    run = start(Camera(first(30, lambda index: STILL if 10 <= index < 20 else picture(index))))
    indices = [frame.index for frame in run.to_end()]
    assert (indices[-1], set(indices) & set(range(11, 20)), run.events) == (29, set(), [])


def test_a_stream_whose_image_and_clock_both_stand_still_is_frozen(start):
    source = Camera(lambda _: STILL, Camera(first(3, lambda _: STILL)), freeze_timeout_s=0.1)
    source.noisy = False
    source.stamp = lambda: 4.0
    run = start(source)
    run.to_end()
    assert run.kinds == ["frozen", "recovered"]


def one_noisy_pixel(index):
    image = STILL.copy()
    image[5, 5] = index
    return image


@pytest.mark.parametrize(
    ("see", "noisy", "timeout_s"),
    [
        pytest.param(one_noisy_pixel, True, 0.05, id="stopped belt with sensor noise"),
        pytest.param(lambda _: STILL, False, 0.05, id="compressed still scene"),
        pytest.param(lambda _: picture(255), True, 0.05, id="empty backlight"),
        pytest.param(lambda _: STILL, True, None, id="switched off"),
    ],
)
def test_a_still_scene_is_no_fault(start, see, noisy, timeout_s):
    source = Camera(first(60, see), freeze_timeout_s=timeout_s)
    source.noisy = noisy
    run = start(source)
    assert run.to_end()[-1].index == 59 and not run.events


def black(_):
    return picture(0)


def lit(_):
    return picture(90)


def test_darkness_is_a_fault_until_there_is_light_and_is_timed_from_the_last_good_frame(start):
    still_dark = Camera(lambda index: black(index) if index < 80 else first(83, lit)(index))
    source = Camera(first(3, lit, lambda: picture(0)), still_dark, dark_timeout_s=0.2)
    run = start(source)
    frames = run.to_end()
    assert run.kinds == ["dark", "recovered"] and "dark_level_percent" in run.faults[0] and source.closed
    assert run.events[1].blind_s > 0.2 + 80 / 200 and frames[-1].image[0, 0] == 90


@pytest.mark.parametrize(
    ("see", "timeout_s"), [(black, None), (lambda index: picture(90 * (index % 3 == 0)), 0.05)], ids=["off", "flicker"]
)
def test_darkness_that_is_short_or_allowed_is_no_fault(start, see, timeout_s):
    run = start(Camera(first(60, see), dark_timeout_s=timeout_s))
    assert run.to_end()[-1].index == 59 and not run.events


def test_a_short_blackout_is_a_fault_while_it_lasts_and_the_camera_stays_open(start):
    run = start(Camera(first(30, lambda index: black(index) if 10 <= index < 20 else lit(index)), dark_timeout_s=60))
    indices = [frame.index for frame in run.to_end()]
    assert run.kinds == ["dark", "recovered"] and "is dark" in run.faults[0] and run.faults[1] is None
    assert run.events[1].blind_s > 10 / 200 and indices[-1] == 29 and set(indices).isdisjoint(range(12, 20))


def test_the_simulated_belt_goes_dark_too(start):
    run = start(open_source(sim(gain=0.05), SourceSettings(dark_timeout_s=0.1)))
    wait_until(lambda: run.kinds == ["dark"])
    assert run.capture.blind_s > 0.1


def triggered(see, *later, **settings):
    camera = Camera(see, *later, **settings)
    camera.triggered = True
    camera.last_answer_s = time.perf_counter()
    return camera


def test_a_triggered_camera_stalls_only_when_it_stops_answering(start, hang, monkeypatch):
    monkeypatch.setattr(watchdog, "MIN_ANSWER_TIMEOUT_S", 0.1)
    source = triggered(lambda _: hang(), Camera(first(1, lit)), stall_timeout_s=0.1, open_timeout_s=0.1)
    source.last_answer_s += 60
    run = start(source)
    time.sleep(0.4)
    assert not run.events
    source.last_answer_s = time.perf_counter()
    run.to_end()
    assert run.kinds == ["stalled", "recovered"] and source.is_cancelled


def test_arming_a_dark_camera_again_does_not_end_its_fault(start, hang):
    silent = triggered(lambda _: hang())
    silent.last_answer_s += 60
    run = start(triggered(black, silent, dark_timeout_s=0.05))
    wait_until(lambda: silent.index == 0)
    time.sleep(0.2)
    assert run.kinds == ["dark"] and run.capture.fault


def test_an_ignored_setting_is_reported_once(start):
    cameras = [Camera(first(2))]
    cameras.append(Camera(first(2, then=unplug), cameras[0]))
    for camera in cameras:
        camera.tell("setting ignored", "fps")
    run = start(cameras[1])
    run.to_end()
    assert run.kinds == ["setting ignored", "lost", "recovered"]


def test_stop_closes_the_source_whether_or_not_it_was_started(start):
    running, waiting, unused = Camera(picture), Film(film(9)), Camera(picture)
    for capture in (start(running).capture, start(waiting).capture, Capture(unused)):
        capture.stop()
    wait_until(lambda: running.closed and waiting.closed and unused.closed)


@pytest.mark.parametrize(("period_ms", "count", "taken"), [(4, 3, [0, 1, 2]), (4, 6, [5]), (17, 2, [1])])
def test_a_fast_camera_loses_no_frame_to_one_slow_step_but_a_stall_keeps_only_the_newest(period_ms, count, taken):
    handover = Handover()
    for index in range(count):
        handover.offer(Frame(np.zeros((1, 1), np.uint8), index, captured_ns=index * period_ms * 1_000_000))
    assert [frame.index for frame in iter(lambda: handover.take(0), None)] == taken
