"""Finding the belt's edges, and ignoring what lies beyond them."""

import math

import cv2
import numpy as np
import pytest

from lastream.config import parse_config
from lastream.imaging import lines
from lastream.pipeline import Pipeline
from lastream.scene.monitoring.belt_edges import find_belt
from tests.runs import belt
from tests.scene.monitoring.plant import BELT_PX, MIDDLE, RECIPE, Plant, kinds, run

FIND = {"find": True}


def test_the_votes_match_a_slow_twin():
    rng = np.random.default_rng(0)
    places, angles = rng.uniform(0, 30, 50) + 1j * rng.uniform(0, 30, 50), rng.uniform(-math.pi, math.pi, 50)
    slow = np.zeros((360, 101), int)
    for place, angle in zip(places, angles, strict=True):
        for degrees in range(round(math.degrees(angle)) - lines.SPREAD, round(math.degrees(angle)) + lines.SPREAD + 1):
            phi = math.radians(degrees)
            slow[degrees % 360, 50 + round(place.real * math.cos(phi) + place.imag * math.sin(phi))] += 1
    assert np.array_equal(lines.vote(places, angles, 50), slow)


@pytest.mark.parametrize("angle_deg", [3, 47, 90, 200, 359.6])
def test_a_line_is_found_with_its_brighter_side(angle_deg):
    y, x = np.mgrid[:200, :200]
    cos, sin = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
    (line,) = lines.find_lines(60 + 100 * np.clip((x - 100) * cos + (y - 100) * sin + 0.5, 0, 1))
    phi = math.radians(line.angle_deg)
    assert abs((line.angle_deg - angle_deg + 180) % 360 - 180) < 0.3
    assert line.distance_px == pytest.approx(100 * (math.cos(phi) + math.sin(phi)), abs=0.6)


@pytest.mark.parametrize("angle_deg", [0, 7, -25, 45, 88])
@pytest.mark.parametrize("form", ["grey", "colour", "12 bits"])
def test_the_edges_are_the_belts_and_not_the_rails(angle_deg, form):
    image = Plant(angle_deg=angle_deg, start_fill=1, end_empty=False).picture(0)
    forms = {"grey": image, "colour": cv2.merge([image] * 3), "12 bits": image.astype(np.uint16) << 4}
    edges = find_belt(forms[form])
    assert edges.direction_deg == pytest.approx(angle_deg, abs=0.3)
    assert [edge.distance(MIDDLE) for edge in edges] == pytest.approx([BELT_PX / 2] * 2, abs=1.5)


def test_a_seam_along_the_belt_is_no_edge():
    image = Plant().picture(0)
    image[180:183] = 200
    assert find_belt(image).width_px(MIDDLE) == pytest.approx(BELT_PX, abs=2)


def test_rows_of_touching_parts_and_blank_or_tiny_pictures_have_no_belt():
    rows = belt(layout="even", lanes=3, pitch_px=52, min_diameter_px=52, start_fill=1).render(0)
    assert [find_belt(image) for image in (rows, np.zeros((90, 90), np.uint8), rows[:5])] == [None] * 3


@pytest.mark.parametrize("recipe", [None, RECIPE])
def test_what_lies_beside_a_slanted_belt_is_not_counted(recipe):
    plant = Plant(angle_deg=20)
    images = [plant.picture(index, stray=True) for index in range(plant.frames)]
    results, records, notices = run(images, belt=FIND, part=recipe)
    assert [record.crossed for record in records] == [True] * len(plant.belt.parts)
    assert not recipe or {record.verdict for record in records} == {"PASS"}
    assert kinds(notices) == ["belt found"]
    (x0, y0), (x1, y1) = results[1].line
    assert (x1 - x0) / (y1 - y0) == pytest.approx(-math.tan(math.radians(20)), abs=0.01)
    assert len(run(images, part=recipe)[1]) > len(records)


def test_without_edges_it_says_so_once_and_counts_everything():
    scene = belt(frames=90, end_empty=True)
    _, records, notices = run(map(scene.render, range(90)), belt=FIND)
    assert kinds(notices) == ["belt not found"]
    assert len(records) == len(scene.parts)


def test_a_camera_that_starts_dark_finds_the_belt_later():
    plant = Plant()
    notices = run((plant.picture(index, gain=index > 3) for index in range(35)), belt=FIND)[2]
    assert kinds(notices) == ["belt not found", "belt found"]


def test_lines_across_the_travel_are_given_up():
    scene = belt(frames=120, end_empty=True, start_fill=0)
    images = [scene.render(index) for index in range(120)]
    for image in images:
        image[:, :40] += 20
        image[:, -40:] += 20
    _, records, notices = run(images, belt=FIND)
    assert kinds(notices) == ["belt found", "belt not found"]
    assert [record.crossed for record in records] == [True] * len(scene.parts)


def test_in_a_still_only_the_parts_on_the_belt_count():
    image = Plant(angle_deg=10).picture(20, stray=True)
    every, on_belt = (Pipeline(parse_config(keys, "test")).inspect(image) for keys in ({}, {"belt": FIND}))
    inside = [r for r in every.parts if on_belt.scene.belt.holds(complex(r.x_px, r.y_px))]
    assert 0 < len(on_belt.parts) == len(inside) < len(every.parts)
