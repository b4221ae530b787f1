"""Learning across frames: where the scan goes, and what it must never lose."""

import cv2
import numpy as np
import pytest

from lastream import Detector, detect
from lastream.detection.attention import Attention
from lastream.detection.finder import NO_HINTS, Finder
from lastream.detection.rim import RIM
from lastream.imaging.edges import TILE, make_edge_map
from lastream.imaging.planes import PlaneMaker
from lastream.imaging.pyramid import PyramidMaker
from tests.imaging.marks import mark
from tests.scenes import assert_found, canvas, disc, expose, paint, toothed


def swarf(size=(300, 500), seed=0):
    """Straight scratches, which make every tile busy but give no circle."""
    image, rng = np.full(size, 70, np.uint8), np.random.default_rng(seed)
    for x, y, dx, dy in rng.uniform((0, 0, -20, -20), (*size[::-1], 20, 20), (size[0] * size[1] // 350, 4)).astype(int):
        cv2.line(image, (x, y), (x + dx, y + dy), 130, 2, cv2.LINE_AA)
    return image


def with_discs(image, circles, level=230):
    image = image.copy()
    for x, y, radius in circles:
        cv2.circle(image, (round(16 * x), round(16 * y)), round(16 * radius), level, -1, cv2.LINE_AA, 4)
    return image


def has(circles, x, y, radius):
    return any(np.abs(np.subtract(circle[:3], (x, y, radius))).max() < 1.5 for circle in circles)


def test_a_reward_follows_equation_1():
    attention, rims = Attention((1, 512, 512), 3, 8), np.zeros(1, RIM)
    rims[["centre", "found_at", "radius", "found_level", "age"]] = 200 + 320j, 200 + 320j, 20, 1, 2
    before, attention.frame = attention.tiles["probability"].copy(), 1
    for _ in range(5):
        attention.learn(rims)
    after, level = attention.tiles["probability"], attention.tiles["level"]
    assert after.sum() == pytest.approx(1)
    assert after[level != 1] / before[level != 1] == pytest.approx((1 - attention.rate) ** 5)
    assert attention.grids[1]["probability"][2, 1] == after.max() > 5 * before[level == 1].max() / 2


def test_tiles_get_the_marks_that_the_whole_level_would():
    planes = PlaneMaker()(expose(swarf((203, 331)).astype(float)))
    pyramid, whole, tiled = PyramidMaker(planes.shape, 1)(planes), make_edge_map(203, 331), make_edge_map(203, 331)
    mark(pyramid, whole)
    for seed in range(6):
        tiles = np.random.default_rng(seed).random((4, 6)) < 0.2
        mark(pyramid, tiled, tiles)
        blocks = cv2.dilate(np.kron(tiles, np.ones((2, 2))).astype(np.uint8), np.ones((3, 3)))
        wanted = np.roll(np.kron(blocks, np.ones((TILE // 2, TILE // 2), np.uint8)), 2, axis=1)
        found, expected = tiled.marks[:, :331], whole.marks[:, :331] * wanted[:203, :331]
        # Weak edges are left out of strips with no strong one, and the strips begin where the tiles do.
        differs = found != expected
        assert (np.maximum(found, expected)[differs] // 64 == 2).all()
        assert not np.minimum(found, expected)[differs].any()
        assert not found[wanted[:203, :331] == 0].any()


def test_parts_are_found_sooner_where_earlier_ones_came_into_view(monkeypatch):
    belt = swarf((300, 1500))

    def misses():
        detector, missed = Detector(), 0
        for index in range(160):
            parts = [(6 * (index - start) + 14, 100, 11) for start in range(0, index + 1, 7) if index - start < 70]
            found = detector.detect(expose(with_discs(np.roll(belt, 6 * index, 1)[:, :500], parts), seed=index))
            missed += sum(not has(found, *part) for part in parts if index > 50)
        return missed

    learning = misses()
    monkeypatch.setattr("lastream.detection.attention.RATE", 0.0)
    assert learning < 2 / 3 * misses()


@pytest.mark.parametrize(("speed", "frames"), [(0, 3), (5, 6)])
@pytest.mark.parametrize("place", [(60, 50), (255, 130), (440, 250)])
def test_a_part_that_lands_in_clutter_is_found_within_the_floor(speed, frames, place):
    belt, detector = swarf(), Detector()
    for index in range(30 + frames):
        parts = [(*place, 22)] * (index >= 30)
        found = detector.detect(expose(with_discs(np.roll(belt, speed * index, 1), parts), seed=index))
    assert has(found, *place, 22)


def test_still_clutter_is_scanned_less_than_moving_clutter():
    def work(speed):
        belt, finder, total = swarf(), Finder(8, None, 0), 0
        for index in range(60):
            finder.find(expose(np.roll(belt, speed * index, 1), seed=index), index, NO_HINTS, index or None)
            total += (finder.attention.tiles["drawn"] @ finder.attention.tiles["clutter"]) * (index > 20)
        return total

    assert 0 < work(0) < 0.4 * work(5)


def test_small_ringed_beads_that_jostle_are_found_warm_as_they_are_cold():
    rng, ground, detector, cold, warm = np.random.default_rng(0), swarf((200, 300)), Detector(), 0, 0
    x, y = np.mgrid[20:440:36, 25:190:36].reshape(2, -1)
    radii, phases = rng.uniform(9, 13, x.size), rng.uniform(0, 6.3, (2, x.size))
    for index in range(30):
        beads = np.c_[x - 5 * index + 4 * np.sin(phases[0] + index), y + 4 * np.sin(phases[1] + 1.2 * index), radii]
        image = with_discs(with_discs(with_discs(ground, beads), beads * (1, 1, 0.6), 40), beads * (1, 1, 0.3))
        image = cv2.imdecode(cv2.imencode(".jpg", expose(image, seed=index), [cv2.IMWRITE_JPEG_QUALITY, 60])[1], 0)
        found = detector.detect(image)
        truth = [circle for circle in detect(image) if circle.radius < circle.x < 300 - circle.radius]
        cold, warm = cold + len(truth), warm + sum(has(found, *circle[:3]) for circle in truth)
    assert cold > 1000
    assert warm > 0.97 * cold


def test_a_toothed_rim_is_followed_as_a_hint():
    detector, scene = Detector(), paint(canvas(), 70, 120, toothed(40, 21, 0.05))
    for index in range(20):
        found = detector.detect(expose(np.roll(scene, 5 * index, 1), seed=index))
        assert_found(found, [(70 + 5 * index, 120, 40)], 0.8)
        assert found[0].warm or index == 0


def test_lasting_circles_just_under_the_least_radius_are_reported_apart():
    finder, scene = Finder(20, None, 0), paint(paint(canvas(), 100, 120, disc(17)), 220, 120, disc(30))
    for index in range(3):
        assert len(finder.find(expose(scene, seed=index), index, NO_HINTS, index or None)) == 1
        assert len(finder.undersized) >= 1
    assert finder.undersized[0] == pytest.approx((100, 120, 17), abs=0.2)


def test_a_clean_part_of_another_colour_is_found_among_rough_ones():
    detector = Detector()
    for index in range(60):
        image = canvas(size=(200, 400))
        for x in range(8 * index % 100 - 100, 500, 100):
            is_odd = x == 8 * index - 300
            paint(image, x, 100, disc(30) if is_odd else toothed(30, 9, 0.04), 10 if is_odd else 200)
        found = detector.detect(expose(image, seed=index))
    assert any(abs(circle.x - (8 * 59 - 300)) < 1 for circle in found)
