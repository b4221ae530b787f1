"""From a stream's timestamps, through its frame indices, to the count."""

import cv2
import numpy as np
import pytest

from lastream.pipeline import Pipeline
from lastream.simulation.belt import Belt, BeltSettings
from lastream.sources import open_source

FRAMES = 150
BELT = BeltSettings(
    width_px=320, height_px=160, frames=FRAMES, parts_in_view=3, min_diameter_px=36, max_diameter_px=48, end_empty=True
)
STEPS = np.arange(FRAMES)
STAMPS = {
    "steady": STEPS,
    "zero": 0 * STEPS,
    "repeated": STEPS // 3,
    "backward": STEPS % 40,
    "uneven": np.cumsum(np.random.default_rng(0).uniform(0.1, 3, FRAMES)),
    "one wild": np.where(STEPS == 70, 85, STEPS),
}


class Stream:
    """Stands in for cv2.VideoCapture. The belt starts with the first frame that is retrieved."""

    def __init__(self, belt, stamps):
        self.belt = belt
        self.stamps = stamps
        self.index = 0

    def isOpened(self):
        return True

    def grab(self):
        return True

    def get(self, key):
        return self.stamps[self.index] * 1000 / 60 if key == cv2.CAP_PROP_POS_MSEC else 60

    def set(self, key, value):
        return False

    def retrieve(self):
        self.index += 1
        return True, self.belt.render(self.index - 1)


@pytest.mark.parametrize("kind", STAMPS)
def test_wrong_timestamps_leave_the_count_unchanged(monkeypatch, kind):
    belt = Belt(BELT)
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: Stream(belt, STAMPS[kind]))
    source = open_source("rtsp://127.0.0.1/belt")
    pipeline = Pipeline()
    records = [record for _ in range(FRAMES) for record in pipeline.step(source.read()).parts] + pipeline.finish()
    assert len(records) == len(belt.parts) > 5
    assert all(record.crossed for record in records)
