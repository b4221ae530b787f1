import itertools
import math

import cv2
import numpy as np
import pytest

from lastream import describe
from lastream.analysis.recognition.features import measure
from lastream.scene.segmentation.silhouette import Silhouette, isolate


def plate(degrees, scale=1):
    """80 by 40 with a hole of radius 10, of level 200 on 50."""
    y, x = (np.mgrid[: 128 * scale, : 128 * scale] / scale) - 63.7
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    u, v = x * cos + y * sin, y * cos - x * sin
    depth = np.minimum(np.minimum(40 - abs(u), 20 - abs(v)), np.hypot(u - 12, v) - 10)
    return np.rint(50 + 150 * np.clip(depth * scale + 0.5, 0, 1)).astype(np.uint8)


def polygon_area(points):
    return abs(sum(x * v - y * u for (x, y), (u, v) in zip(points, np.roll(points, 1, 0), strict=True))) / 2


@pytest.mark.parametrize("seed", range(5))
def test_features_match_their_slow_twins(seed):
    rng = np.random.default_rng(seed)
    turn = np.linspace(0, math.tau, 25)[1:]
    radii = rng.uniform(20, 40, 24)
    outline = np.column_stack([1.7 * radii * np.cos(turn), radii * np.sin(turn)]).astype(np.float32)
    angles = np.radians(np.arange(0, 180, 0.02))
    extents = np.ptp(outline @ [np.cos(angles), np.sin(angles)], axis=0)
    box = min(zip(extents, np.roll(extents, len(angles) // 2), strict=True), key=math.prod)
    area = polygon_area(outline) - polygon_area(outline / 4)
    perimeter = sum(map(math.dist, outline, np.roll(outline, 1, 0)))
    length = max(itertools.starmap(math.dist, itertools.combinations(outline, 2)))
    assert measure(Silhouette(outline, [outline / 4], 90, True))._asdict() == pytest.approx(
        {
            "area": area,
            "optical_density": 90 * area,
            "length": length,
            "width": extents.min(),
            "perimeter": perimeter,
            "box_length": max(box),
            "box_width": min(box),
            "holes": 1,
            "hole_share": 1 / 16,
            "rectangularity": area / math.prod(box),
            "aspect_ratio": min(box) / max(box),
            "elongation": length / extents.min(),
            "circularity": polygon_area(outline) / perimeter**2,
        },
        rel=1e-3,
    )


def test_a_plate_measures_the_same_at_every_angle():
    seen = [describe(plate(degrees))[0].features for degrees in range(0, 180, 7)]
    area = 3200 - 100 * math.pi
    for features in seen:
        assert (features.box_length, features.box_width) == pytest.approx((80, 40), abs=0.25)
        assert (features.area, features.holes) == pytest.approx((area, 1), rel=0.005)
        assert features.optical_density == pytest.approx(200 * area, rel=0.02)
    assert (np.ptp(seen, axis=0) <= 0.012 * np.mean(seen, axis=0)).all()


@pytest.mark.parametrize(
    "changed",
    [
        lambda image: 255 - image,
        lambda image: image.astype(np.uint16) * 16,
        lambda image: cv2.merge([image, 250 - image, np.full_like(image, 125)]),
        lambda image: cv2.cvtColor(image, cv2.COLOR_GRAY2BGRA),
        lambda image: (image + np.linspace(0, 50, 128)).astype(np.uint8),
        lambda image: image[23:106, 17:112],
    ],
    ids=["backlit", "12 bit", "colour", "alpha", "uneven light", "cropped close"],
)
def test_the_kind_of_picture_does_not_matter(changed):
    (found,) = describe(changed(plate(30)))
    assert found.features.area == pytest.approx(describe(plate(30))[0].features.area, rel=0.005)


def test_a_large_part_is_measured_in_the_images_own_pixels():
    (found,) = describe(plate(30, scale=10))
    assert (found.x, found.y, found.features.box_length) == pytest.approx((637, 637, 800), abs=1)


def test_a_coarse_outline_gives_what_the_picture_alone_does():
    image = plate(30)
    (found,) = describe(image)
    coarse = np.rint(found.silhouette.outline[::9] / 4) * 4
    assert measure(isolate(image, coarse)) == pytest.approx(found.features, rel=0.003)


@pytest.mark.parametrize("listed", [True, False])
def test_a_disc_is_separated_from_one_that_it_touches(listed):
    image = np.full((120, 200), 50, np.uint8)
    discs = [cv2.ellipse2Poly((x, 60), (35, 35), 0, 0, 360, 5) for x in (60, 130)]
    for x in (60, 130):
        cv2.circle(image, (x, 60), 35, 200, -1)
    silhouette = isolate(image, discs[0], discs[1:] if listed else [])
    assert not silhouette.free
    assert measure(silhouette).length == pytest.approx(71, abs=1)


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (90, 90)])
def test_a_plain_background_shows_nothing(shape):
    assert describe(np.zeros(shape, np.uint8)) == []
    assert describe(np.random.default_rng(0).normal(90, 8, shape).astype(np.uint8)) == []
