"""What `detect` finds, and how exactly."""

import cv2
import numpy as np
import pytest

from lastream import detect
from tests.scenes import assert_found, canvas, disc, expose, grid_of_discs, oval, paint, polygon, ring, toothed

X, Y = 160.3, 119.6


@pytest.mark.parametrize("radius", [3.5, 6, 11, 40, 110])
@pytest.mark.parametrize("level", [10, 190])
def test_sharp_disc(radius, level):
    image = expose(paint(canvas(100), X, Y, disc(radius), level))
    assert_found(detect(image, min_radius=3), [(X, Y, radius)], 0.08 if radius < 10 else 0.035)


def test_very_large_disc():
    rows, columns = np.indices((1500, 1500))
    image = expose(70 + 120 * np.clip(700.5 - np.hypot(columns - 750.2, rows - 749.7), 0, 1))
    assert_found(detect(image), [(750.2, 749.7, 700)], 0.03)


@pytest.mark.parametrize(("radius", "blur"), [(11, 1.5), (20, 2.5), (30, 4), (60, 8)])
def test_blur_does_not_shrink_the_radius(radius, blur):
    scene = paint(canvas(), X, Y, disc(radius))
    radii = [circle.radius for seed in range(8) for circle in detect(expose(scene, blur, seed=seed))]
    assert len(radii) == 8
    assert abs(np.mean(radii) - radius) < 0.3 * blur**2 / (2 * radius)


def test_diameter_is_steady_under_noise_and_its_uncertainty_is_honest():
    scene = paint(canvas(size=(100, 100)), 50.2, 49.7, disc(30))
    circles = [circle for seed in range(100) for circle in detect(expose(scene, noise=3, seed=seed))]
    scatter = np.std([circle.radius for circle in circles])
    assert len(circles) == 100
    assert 2 * scatter < 0.05
    assert 0.6 < np.mean([circle.radius_sigma for circle in circles]) / scatter < 1.7


def test_a_disc_is_placed_exactly_at_every_sub_pixel_position():
    for x in 50 + np.arange(21) * 0.05:
        assert_found(detect(expose(paint(canvas(size=(100, 100)), x, 50, disc(30)), noise=0)), [(x, 50, 30)], 0.015)


@pytest.mark.parametrize("bore", [0.3, 0.6, 0.9])
@pytest.mark.parametrize("offset", [0, 2])
def test_both_rims_of_a_ring(bore, offset):
    image = expose(paint(canvas(), X, Y, ring(60, 60 * bore, offset)))
    assert_found(detect(image), [(X, Y, 60), (X + offset, Y, 60 * bore)], 0.06)


@pytest.mark.parametrize("wall", [3.2, 4, 5])
def test_thin_walls_are_not_pushed_apart(wall):
    assert_found(detect(expose(paint(canvas(), X, Y, ring(50, 50 - wall)))), [(X, Y, 50), (X, Y, 50 - wall)], 0.1)


@pytest.mark.parametrize("width", [1, 2])
def test_a_stroke_is_one_circle(width):
    image = expose(paint(canvas(230), X, Y, ring(50 + width / 2, 50 - width / 2), 20))
    assert_found(detect(image), [(X, Y, 50)], 0.08)


def test_a_hand_drawn_circle():
    def stroke(dx, dy):
        angle = np.arctan2(dy, dx)
        return 0.9 - abs(np.hypot(dx, dy) - 70 - 2 * np.cos(2 * angle) - 1.5 * np.sin(3 * angle + 1) - 0.6 * angle)

    assert_found(detect(expose(paint(canvas(230), X, Y, stroke, 20))), [(X, Y, 70)], 2.0)


def test_a_disc_without_antialiasing():
    assert_found(detect(cv2.circle(np.zeros((200, 200), np.uint8), (90, 100), 40, 255, -1)), [(90, 100, 40)], 0.2)


def test_a_disc_that_touches_six_others():
    centres = [(X, Y), *((X + 50 * np.cos(t), Y + 50 * np.sin(t)) for t in 0.2 + np.arange(6) * np.pi / 3)]
    scene = canvas()
    for x, y in centres:
        paint(scene, x, y, disc(25))
    assert_found(detect(expose(scene)), [(x, y, 25) for x, y in centres], 0.1)


def test_a_half_hidden_disc_reports_its_visible_arc():
    (whole,) = detect(expose(paint(canvas(), X, Y, disc(50))))
    (half,) = detect(expose(paint(canvas(), X, Y, lambda dx, dy: np.minimum(disc(50)(dx, dy), dx))))
    assert_found([half], [(X, Y, 50)], 0.1)
    assert whole.arcs == [(0, 360)]
    assert half.arcs == [(pytest.approx(270, abs=10), pytest.approx(450, abs=10))]
    assert half.score == pytest.approx(0.5, abs=0.05)
    assert half.radius_sigma > 2 * whole.radius_sigma


def test_a_centre_outside_the_image():
    assert_found(detect(expose(paint(canvas(), -25, Y, disc(80)))), [(-25, Y, 80)], 0.2)


def test_a_faint_disc_under_uneven_light():
    scene = paint(canvas(100), X, Y, disc(40), 114) + np.linspace(-40, 60, 320)
    assert_found(detect(expose(scene, noise=3)), [(X, Y, 40)], 0.15)


def test_salt_and_pepper():
    image = expose(paint(canvas(), X, Y, disc(40)))
    rng = np.random.default_rng(0)
    specks = rng.random(image.shape) < 0.04
    image[specks] = 255 * rng.integers(0, 2, specks.sum())
    assert_found(detect(image), [(X, Y, 40)], 0.05)


def test_a_disc_that_differs_only_in_colour():
    levels = ((100, 100), (130, 79), (60, 160))
    image = np.dstack([expose(paint(canvas(a), X, Y, disc(40), b), seed=a) for a, b in levels])
    assert detect(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)) == []
    assert_found(detect(image), [(X, Y, 40)], 0.04)


def test_a_shadow_is_not_a_second_circle():
    scene = cv2.GaussianBlur(paint(canvas(200), X + 7, Y + 5, disc(50), 140), (0, 0), 1.5)
    assert_found(detect(expose(paint(scene, X, Y, disc(50), 50))), [(X, Y, 50)], 0.2)


@pytest.mark.parametrize("ratio", [0.95, 0.85])
def test_a_slight_oval_gives_its_mean_radius(ratio):
    assert_found(detect(expose(paint(canvas(), X, Y, oval(60, 60 * ratio, 0.4)))), [(X, Y, 30 + 30 * ratio)], 0.4)


@pytest.mark.parametrize("size", [14, 40, 110])
def test_polygons_and_long_ellipses_are_not_circles(size):
    shapes = [polygon(size, sides, 0.3) for sides in range(3, 9)] + [oval(size, size * q, 0.3) for q in (0.4, 0.6, 0.7)]
    assert [detect(expose(paint(canvas(), X, Y, shape))) for shape in shapes] == [[]] * len(shapes)


@pytest.mark.parametrize("radius", [20, 28, 40, 56, 80])
@pytest.mark.parametrize(("teeth", "depth"), [(21, 0.05), (14, 0.05), (24, 0.07)])
def test_a_toothed_rim_is_a_circle_through_the_middle_of_its_teeth(radius, teeth, depth):
    scene = paint(canvas(size=(330, 330)), X, 170, toothed(radius, teeth, depth), 150)
    image = expose(paint(scene, X, 170, disc(0.45 * radius), 230))
    truth = [(X, 170, radius), (X, 170, 0.45 * radius)]
    assert_found(detect(image), truth, 0.02 * radius)
    assert_found(detect(image, max_radius=1.15 * radius), truth, 0.02 * radius)


@pytest.mark.parametrize("radius", [20, 40, 80])
def test_a_few_lobes_are_not_teeth(radius):
    scenes = [paint(canvas(size=(330, 330)), X, 170, toothed(radius, lobes, 0.08)) for lobes in (5, 6, 8)]
    assert [detect(expose(scene), min_radius=0.6 * radius) for scene in scenes] == [[]] * 3


@pytest.mark.parametrize("radius", [14, 20, 30])
@pytest.mark.parametrize("light", [0.4, 2.0, 3.3, 5.0])
def test_a_hole_lit_from_one_side(radius, light):
    shift = 0.35 * radius * np.exp(1j * light)

    def shifted_disc(dx, dy):
        return disc(radius)(dx - shift.real, dy - shift.imag)

    def floor(dx, dy):
        return np.minimum(disc(radius)(dx, dy), shifted_disc(dx, dy))

    def shadow(dx, dy):
        return np.minimum(disc(radius)(dx, dy), -shifted_disc(dx, dy))

    scene = paint(paint(canvas(130), X, Y, floor, 121), X, Y, shadow, 35)
    assert_found(detect(expose(scene, noise=3.5)), [(X, Y, radius)], 0.8)


@pytest.mark.parametrize("grain", [0.1, 1, 2, 5])
def test_texture_and_noise_have_no_circles(grain):
    texture = cv2.GaussianBlur(np.random.default_rng(1).normal(size=(480, 640)), (0, 0), grain)
    assert detect(np.clip(128 + 35 * texture / texture.std(), 0, 255).astype(np.uint8)) == []


def test_five_thousand_discs():
    assert len(detect(grid_of_discs(100, 50))) == 5000


def test_only_radii_in_the_range_are_reported():
    scene = canvas()
    for x, radius in ((30, 12), (100, 30), (230, 70)):
        paint(scene, x, Y, disc(radius))
    assert_found(detect(expose(scene), min_radius=20, max_radius=50), [(100, Y, 30)], 0.05)
