"""The warm start saves work, and never changes what is true."""

import numpy as np
import pytest

from lastream import Detector, detect
from lastream.simulation.belt import Belt, BeltSettings
from tests.scenes import assert_found, canvas, disc, expose, paint, ring


def whole(circles, settings):
    room = lambda c: min(c.x, c.y, settings.width_px - 1 - c.x, settings.height_px - 1 - c.y)  # noqa: E731
    return [circle for circle in circles if room(circle) > circle.radius + 3]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"colour": True, "direction_deg": 135},
        {"speed_px_per_frame": 70, "exposure": 0.02},
        {"profile": [{"frames": 9}, {"frames": 4, "speed": 0}, {"frames": 6, "speed": -1}]},
        {"bore_ratio": 0.88},
    ],
    ids=str,
)
def test_every_whole_rim_is_found_in_every_frame(changes):
    settings = BeltSettings(**{"width_px": 640, "height_px": 400, "parts_in_view": 6, "start_fill": 1} | changes)
    belt, detector, warm = Belt(settings), Detector(), []
    for index in (*range(30), *range(33, 45)):
        circles, truth = detector.detect(belt.render(index), index), belt.truth(index)
        for true in whole(truth, settings):
            assert min(np.abs(np.subtract(c[:3], true[:3])).max() for c in circles) < 0.2, (index, true)
        assert len(circles) <= len(truth)
        warm += [circle.warm for circle in circles]
    assert np.mean(warm) > 0.6


@pytest.mark.parametrize("first", [5, 6, 7])
@pytest.mark.parametrize(("radius", "y"), [(5, 30), (9, 80), (30, 160), (90, 120)])
@pytest.mark.parametrize("grain", [0, 14])
def test_a_part_that_lands_is_found_by_its_third_frame(first, radius, y, grain):
    background = (
        canvas() + np.kron(np.random.default_rng(0).laplace(0, 1, (80, 80)) ** 3, np.ones((3, 4))).clip(-2, 2) * grain
    )
    empty, landed = expose(background), expose(paint(background, 160, y, disc(radius), 220))
    detector = Detector(min_radius=min(radius - 1, 8))
    for _ in range(first):
        assert detector.detect(empty) == []
    assert_found([detector.detect(landed) for _ in range(3)][-1], [(160, y, radius)], 0.3)


def test_a_hint_is_not_reported_once_the_part_is_gone():
    detector, present = Detector(), expose(paint(canvas(), 160, 120, ring(40, 20)))
    assert [len(detector.detect(image)) for image in (present, present, expose(canvas()), present)] == [2, 2, 0, 2]


def test_without_warm_start_each_frame_is_a_still():
    detector, image = Detector(warm_start=False), expose(paint(canvas(), 160, 120, disc(40)))
    assert [detector.detect(image, 0) for _ in range(3)] == [detect(image)] * 3


def test_a_change_of_size_or_colour_is_survived():
    detector, grey = Detector(), expose(paint(canvas(), 100, 100, disc(40)))
    for image in (
        grey,
        grey,
        grey[:170, :201],
        np.dstack([grey, grey // 2, grey]),
        grey,
        np.dstack([grey, grey, 255 - grey]),
    ):
        for _ in range(2):
            assert_found(detector.detect(image), [(100, 100, 40)], 0.06)
