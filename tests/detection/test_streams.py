"""The warm start saves work, and does not change which circles are found."""

import numpy as np
import pytest

from lastream import Detector, detect
from lastream.simulation.belt import Belt, BeltSettings
from tests.scenes import assert_found, canvas, disc, expose, paint, ring


def whole(circles, settings):
    """The circles that lie well inside the image."""

    def distance_to_border(circle):
        return min(circle.x, circle.y, settings.width_px - 1 - circle.x, settings.height_px - 1 - circle.y)

    return [circle for circle in circles if distance_to_border(circle) > circle.radius + 3]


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
    belt = Belt(settings)
    detector = Detector()
    warm = []
    for index in (*range(30), *range(33, 45)):
        circles = detector.detect(belt.render(index), index)
        truth = belt.truth(index)
        for true in whole(truth, settings):
            assert min(np.abs(np.subtract(c[:3], true[:3])).max() for c in circles) < 0.2, (index, true)
        assert len(circles) <= len(truth)
        warm += [circle.warm for circle in circles]
    assert np.mean(warm) > 0.6


@pytest.mark.parametrize("empty_frames", [5, 6, 7])
@pytest.mark.parametrize(("radius", "y"), [(5, 30), (9, 80), (30, 160), (90, 120)])
@pytest.mark.parametrize("grain", [0, 14])
def test_a_part_that_lands_is_found_by_its_third_frame(empty_frames, radius, y, grain):
    specks = np.kron(np.random.default_rng(0).laplace(0, 1, (80, 80)) ** 3, np.ones((3, 4))).clip(-2, 2)
    background = canvas() + specks * grain
    empty = expose(background)
    landed = expose(paint(background, 160, y, disc(radius), 220))
    detector = Detector(min_radius=min(radius - 1, 8))
    for _ in range(empty_frames):
        assert detector.detect(empty) == []
    for _ in range(2):
        detector.detect(landed)
    assert_found(detector.detect(landed), [(160, y, radius)], 0.3)


def test_a_hint_is_not_reported_once_the_part_is_gone():
    detector = Detector()
    present = expose(paint(canvas(), 160, 120, ring(40, 20)))
    assert [len(detector.detect(image)) for image in (present, present, expose(canvas()), present)] == [2, 2, 0, 2]


def test_without_warm_start_each_frame_is_a_still():
    detector = Detector(warm_start=False)
    image = expose(paint(canvas(), 160, 120, disc(40)))
    assert [detector.detect(image, 0) for _ in range(3)] == [detect(image)] * 3


def test_the_circle_is_found_through_changes_of_size_and_colour():
    detector = Detector()
    grey = expose(paint(canvas(), 100, 100, disc(40)))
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


@pytest.mark.parametrize("first_x", [-20, -5, 10, 25])
def test_a_part_that_enters_beside_its_shadow_is_measured_finely_once_it_is_whole(first_x):
    """At half resolution the shadow merges with the edge, and pulls the rim out by 0.7 px."""
    detector = Detector()
    for _ in range(4):
        detector.detect(expose(canvas(200)))
    for x in range(first_x, 200, 29):
        shadow = paint(canvas(200), x, 116, disc(41), 150)
        circles = detector.detect(expose(paint(shadow, x, 120, disc(40), 80), seed=x + 20))
        if x > 45:
            assert_found(circles, [(x, 120, 40)], 0.25)
