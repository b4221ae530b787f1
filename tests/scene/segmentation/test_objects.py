"""With a recipe, whatever rides the belt gets one record, and nothing else gets any."""

import cv2
import numpy as np
import pytest

from lastream.detection.detections import group_circles
from lastream.kernels import jit
from lastream.scene.model import NO_MODEL, NO_PREDICTIONS, SceneModel
from lastream.scene.segmentation.foreign import DetectedFrame, ObjectCriteria
from lastream.values.frame import Frame
from lastream.values.geometry import SECTORS, Circle
from tests.scene.segmentation.lines import (
    BOLT,
    HEIGHT,
    WASHER,
    WIDTH,
    Thing,
    bar,
    nut,
    one_each,
    passed,
    pictures,
    piece,
    pipeline,
    run,
)
from tests.scenes import disc, polygon, ring

STEADY = range(0, 900, 18)
GOOD = Thing(WASHER, 90, 70)
FOREIGN = {
    "half": [Thing(piece(0), 200, 190)],
    "sliver": [Thing(piece(13), 200, 190)],
    "bolt": [Thing(BOLT, 200, 190)],
    "dark bolt": [Thing(BOLT, 200, 190, 15)],
    "nut": [Thing(nut, 200, 190)],
    "huge": [Thing(ring(90, 45), 200, 190)],
    "tiny": [Thing(disc(6), 200, 190)],
    "plate": [Thing(polygon(95, 4, 0.2), 200, 190)],
    "overlapping": [Thing(WASHER, 200, 190, 160), Thing(WASHER, 226, 200)],
    "corner to corner": [Thing(bar(30, 30), 200, 190), Thing(bar(30, 30), 229, 219)],
    "chip beside a half": [Thing(piece(0), 200, 190), Thing(bar(12, 9), 188, 174)],
}


def upstream(things):
    """Move the things that ride to before the view, so that they travel through it."""
    return [thing._replace(x=thing.x - 330) if thing.rides else thing for thing in things]


def still(things, **scene):
    return pipeline().inspect(next(pictures(things, [0], **scene)))


@pytest.mark.parametrize("name", FOREIGN)
def test_a_foreign_object_gets_one_verdict_at_the_line(name):
    things = upstream([GOOD, *FOREIGN[name]])
    records = one_each(run(pictures(things, STEADY))[1], things, STEADY)
    assert all(record.crossed for record in records)
    assert passed(records)[:2] == [True, False]


@pytest.mark.parametrize("name", FOREIGN)
def test_a_foreign_object_gets_one_verdict_in_a_still(name):
    things = [GOOD, *FOREIGN[name]]
    assert passed(one_each(still(things).parts, things))[:2] == [True, False]


def test_a_part_that_fills_most_of_a_still_is_one_object():
    image = cv2.GaussianBlur(cv2.circle(np.full((300, 300), 60, np.uint8), (150, 150), 140, 200, -1), (0, 0), 1)
    assert [round(record.outer_diameter_px, -1) for record in pipeline().inspect(image).parts] == [280]


def test_an_oval_that_fits_one_end_of_a_fragment_does_not_split_it():
    def fragment(dx, dy):
        return np.minimum(ring(40, 20)(dx, dy), np.minimum(dx - 0.3 * dy, dx - dy))

    image = next(pictures([Thing(fragment, 200, 160)], [0]))
    seen = sum(1 << sector % SECTORS for sector in range(-SECTORS * 9 // 32, SECTORS // 8))
    circles = [Circle(230.0, 163.0, 16.0, score=0.72, oval=-7 + 0j), Circle(200.0, 160.0, 40.0, score=0.4, seen=seen)]
    scene = SceneModel((WIDTH, HEIGHT), ObjectCriteria(diameters_px=(79, 81)))
    found = scene.objects(DetectedFrame(image, 255, NO_MODEL, NO_PREDICTIONS, 0j), circles, group_circles(circles))
    assert len(found) == 1
    assert list(found.numbers) == [0, 0]


def test_small_washers_that_touch_a_bolt_stay_apart_from_it():
    things = [GOOD, Thing(bar(90, 14), 250, 200), Thing(ring(16, 8), 250, 223)]
    one_each(still(things).parts, things)


@pytest.mark.parametrize(("belt", "level"), [(110, 220), (200, 40)])
@pytest.mark.parametrize("shadow", [(5, 4), (-11, 7)])
def test_hard_shadows_are_not_objects(belt, level, shadow):
    things = [Thing(WASHER, 90, 70, level), Thing(BOLT, 200, 190, level), Thing(WASHER, 80, 230, level)]
    one_each(still(things, belt=belt, shadow=shadow).parts, things)
    things = upstream(things)
    one_each(run(pictures(things, STEADY, belt, shadow=shadow))[1], things, STEADY)


def test_a_grey_chip_near_a_part_is_not_its_shadow():
    things = [Thing(WASHER, 200, 150, 30), Thing(bar(8, 14), 235, 150, 130)]
    one_each(still(things, belt=200).parts, things)


def test_machinery_texture_and_specks_get_no_record():
    fixed = [Thing(bar(50, 30), 100, 280, 170, False), Thing(disc(20), 400, 275, 190, False)]
    things = upstream([GOOD, Thing(BOLT, 200, 170), *fixed])
    specks = [Thing(disc(2), x, 120, 255) for x in range(-300, 400, 70)]
    one_each(run(pictures(things + specks, STEADY, grain=12, rails=True))[1], things, STEADY)


def test_an_empty_belt_gets_no_record_as_the_light_changes():
    rows, columns = np.indices((320, 480))

    def lit(index, image):
        shade = 1 - 0.45 * np.exp(-((columns - 12 * index) ** 2 + (rows - 160) ** 2) / (2 * 70**2))
        return (image * shade * (1.3 if index > 25 else 1)).clip(0, 255).astype(np.uint8)

    assert run(lit(*each) for each in enumerate(pictures([], STEADY, 130, grain=8, rails=True)))[1] == []


def test_a_belt_edge_that_wanders_gets_no_record():
    def edged(index, image):
        image[30:33] = 10
        image[33:35, 40 + 8 * index : 140 + 8 * index] = 10
        image[:30] = image[:30] // 4 + 60
        return image

    assert run(edged(*each) for each in enumerate(pictures([], STEADY)))[1] == []


@pytest.mark.parametrize("stop_at", [0, 6])
def test_objects_on_a_stopped_belt_are_not_learned_as_background(stop_at):
    things = [Thing(BOLT, 60, 190, 120), Thing(piece(0), 70, 70), Thing(nut, 50, 270)]
    travels = [*STEADY[:stop_at], *[STEADY[stop_at]] * 200, *STEADY[stop_at:30]]
    results, records = run(pictures(things, travels))
    assert sum(part.seen for part in results[199].in_view) == 3
    assert all(record.crossed for record in one_each(records, things, travels))


def test_a_thing_that_comes_back_on_a_reversed_belt_is_not_new():
    things = [Thing(BOLT, 0, 190), Thing(WASHER, -20, 70), Thing(WASHER, -250, 120), Thing(nut, -300, 250)]
    travels = [*range(0, 640, 16), *range(640, 400, -16), *range(400, 900, 16)]
    one_each(run(pictures(things, travels))[1], things, travels)


def test_a_bolt_keeps_its_id_and_its_outline():
    results, _ = run(pictures([Thing(BOLT, -40, 190)], STEADY[:24]))
    for result, travel in list(zip(results, STEADY, strict=False))[8:]:
        (part,) = result.in_view
        centre, sides, _ = cv2.minAreaRect(part.outline)
        assert part.id == 1
        assert centre == pytest.approx((travel - 40, 190), abs=1.5)
        assert sorted(sides) == pytest.approx([12, 60], abs=3.5)


def test_the_least_size_and_contrast_can_be_set():
    image = next(pictures([GOOD, Thing(bar(14, 8), 200, 190), Thing(BOLT, 350, 190, 86)], [0], grain=1))
    settings = ({}, {"min_size_px": 25}, {"min_contrast_levels": 9})
    assert [len(pipeline(objects=objects).inspect(image).parts) for objects in settings] == [2, 1, 3]


def test_without_a_recipe_only_circles_are_parts():
    assert len(pipeline(part=None).inspect(next(pictures([GOOD, *FOREIGN["bolt"]], [0]))).parts) == 1


@pytest.mark.parametrize("kind", ["colour", "12 bit", "read-only"])
def test_other_images_give_the_same_things_and_compile_nothing(kind):
    things = [GOOD, *FOREIGN["bolt"], Thing(piece(0), 350, 100)]
    grey = next(pictures(things, [0]))
    pipeline().step(Frame(grey, 0, 0.0))
    image = {"colour": cv2.merge([grey] * 3), "12 bit": grey.astype(np.uint16) << 4, "read-only": grey}[kind]
    image.flags.writeable = kind != "read-only"
    compiled = jit.signature_count()
    one_each(pipeline().inspect(image).parts, things)
    assert jit.signature_count() == compiled
