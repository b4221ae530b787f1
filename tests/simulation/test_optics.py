"""The lens, tilt, height and response, against geometry that is worked out here."""

import cv2
import numpy as np
import pytest
from pydantic import ValidationError

from lastream.simulation.belt import Belt
from lastream.simulation.boards import Pose
from lastream.simulation.camera import Projection
from tests.lenses import CHESSBOARD, DOTS, camera

CLEAN = {"noise_levels": 0, "texture_levels": 0, "exposure": 0, "mixed_metals": False}
MIDDLE = np.array([319.5, 199.5])
POINTS_MM = np.random.default_rng(0).uniform((-70, -40, 0), (70, 40, 12), (50, 3))


def test_a_tilted_camera_is_a_pinhole():
    seen = Projection(camera(distortion=0, tilt_deg=20, tilt_direction_deg=90)).to_image(POINTS_MM)
    x, y, height = POINTS_MM.T
    cos, sin = np.cos(np.radians(20)), np.sin(np.radians(20))
    depth = 200 + y * sin - height * cos
    assert seen == pytest.approx(MIDDLE + 800 * np.column_stack([x, y * cos + height * sin]) / depth[:, None])


@pytest.mark.parametrize("distortion", [-0.05, 0.2])
def test_distortion_is_the_extra_field_of_view_in_a_corner(distortion):
    projection = Projection(camera(distortion=distortion, tilt_deg=0))
    corner = projection.to_plane(np.array(639.5), np.array(399.5), (0, 0, 0))
    assert corner == pytest.approx((80 * (1 + distortion), 50 * (1 + distortion)))


def test_a_pixels_ray_meets_the_point_that_it_shows():
    projection = Projection(camera(lens_offset_px=(9, -5)))
    for point, (x, y) in zip(POINTS_MM, projection.to_image(POINTS_MM), strict=True):
        assert projection.to_plane(x, y, (0, 0, point[2])) == pytest.approx(point[:2], abs=1e-4)


def test_a_higher_part_looks_larger():
    belt = Belt(camera(distortion=0, tilt_deg=0, part_height_mm=20, min_diameter_px=63, max_diameter_px=63))
    assert {round(circle.radius, 3) for circle in belt.truth(0)} == {35.0, 17.5}


@pytest.mark.parametrize("height_mm", [0, 12])
def test_a_parts_light_has_the_centre_and_area_of_its_truth(height_mm):
    belt = Belt(camera(**CLEAN, part_height_mm=height_mm, bore_ratio=0, layout="even", pitch_px=130, lanes=3))
    image = belt.render(7).astype(float)
    cover = (image - image.min()) / (image.max() - image.min())
    y, x = np.indices(image.shape)
    whole = [circle for circle in belt.truth(7) if min(circle.x, circle.y, 640 - circle.x, 400 - circle.y) > 45]
    assert len(whole) >= 4
    for circle in whole:
        light = cover * (np.hypot(x - circle.x, y - circle.y) < circle.radius + 8)
        assert np.sqrt(light.sum() / np.pi) == pytest.approx(circle.radius, abs=0.03)
        assert [np.average(x, weights=light), np.average(y, weights=light)] == pytest.approx(circle[:2], abs=0.02)


def test_gain_clips_and_gamma_bends_the_light():
    linear, bent = (Belt(camera(**response)).render(0) for response in ({}, {"gain": 1.5, "gamma": 2.0}))
    assert bent == pytest.approx(255 * np.sqrt(np.minimum(linear / 255 * 1.5, 1)), abs=0.51)
    assert linear.max() < 255
    assert np.mean(bent == 255) > 0.01


def test_a_chessboards_corners_are_at_their_truth():
    settings = camera(noise_levels=0)
    pose = Pose(5, -3, 4, turn_deg=7, lean_deg=25, lean_direction_deg=40)
    truth = CHESSBOARD.truth(settings, pose)
    start = np.rint(truth).astype(np.float32)
    found = cv2.cornerSubPix(CHESSBOARD.render(settings, pose), start, (7, 7), (-1, -1), (3, 50, 1e-4))
    assert np.sqrt(np.mean((found - truth) ** 2)) < 0.05


def test_the_dots_of_a_grid_are_at_their_truth():
    shade = 200 - DOTS.render(camera(noise_levels=0), Pose()).astype(float)
    y, x = np.indices(shade.shape)
    for true in DOTS.truth(camera(), Pose())[::9]:
        dot = shade * (np.hypot(x - true[0], y - true[1]) < 16)
        assert [np.average(x, weights=dot), np.average(y, weights=dot)] == pytest.approx(true, abs=0.05)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"part_height_mm": 60}, "at most camera_distance_mm"),
        ({"tilt_deg": 60}, "from the vertical"),
        ({"lens_offset_px": (50, 0)}, "a tenth"),
    ],
)
def test_an_impossible_camera_is_refused(changes, words):
    with pytest.raises(ValidationError, match=words):
        camera(**changes)
