"""The belt is not a part: its pattern, stains and shadows get no record, and whatever lies on them gets one."""

import math

import cv2
import numpy as np
import pytest

from lastream.detection.detections import group_circles
from lastream.kernels import jit
from lastream.pipeline import Pipeline
from lastream.scene.model import NO_MODEL, NO_PREDICTIONS, SceneModel
from lastream.scene.segmentation.foreign import DetectedFrame, ObjectCriteria
from lastream.scene.segmentation.grid import Grid
from lastream.scene.segmentation.surface import BeltSurface
from lastream.simulation.belt import Belt, BeltSettings
from lastream.values.geometry import Circle
from tests.scene.segmentation.lines import BOLT, WASHER, Thing, bar, nut, one_each, pictures, pipeline, run
from tests.scenes import canvas, disc, expose, paint, polygon, ring

pytestmark = pytest.mark.slow

JOB = {"part": {"outer_diameter_px": {"min": 57, "max": 63}}}
LINE = {
    **{"width_px": 560, "height_px": 340, "min_diameter_px": 60, "max_diameter_px": 60, "belt_gain": 1.6},
    **{"frames": 70, "speed_px_per_frame": 18, "start_fill": 0, "end_empty": True, "parts_in_view": 8},
    **{"bad_share": 0.5, "faults": ["bolt", "nut", "broken", "undersize"], "pattern_pitch_px": 36},
}
BELTS = {
    "holes": {"pattern": "round_holes"},
    "holes in perspective": {"pattern": "round_holes", "pattern_angle_deg": 45, "tilt_deg": 25, "mm_per_px": 0.5},
    "dark parts over dark holes": {"pattern": "round_holes", "part_gain": 0.2, "direction_deg": 30},
    "a pitch a frame": {"pattern": "square_holes", "pattern_pitch_px": 18},
    "links through a lens": {"pattern": "links", "pattern_pitch_px": 60, "distortion": 0.1, "colour": True},
    "bright mesh": {"pattern": "mesh", "pattern_gain": 2, "belt_gain": 1, "direction_deg": 200},
    "rods": {"pattern": "rods", "direction_deg": 100},
    "lacing": {"pattern": "lacing", "pattern_pitch_px": 14, "pattern_gain": 1.8},
    "fading light": {"pattern": "round_holes", "drift_gain": 0.6, "drift_frames": 60},
}


def owners(belt, records):
    """Return for each record the key of the simulated object that lies there, or None."""
    near = [[(math.dist((x, y), (r.x_px, r.y_px)), part.key) for part, x, y in belt.placed(r.frame)] for r in records]
    return [min(each)[1] if each and min(each)[0] < 40 else None for each in near]


def stream(belt, job):
    steps = Pipeline(job)
    return [part for n in range(belt.settings.frames) for part in steps.step(belt.render(n)).parts] + steps.finish()


@pytest.mark.parametrize("name", BELTS)
def test_each_object_on_a_patterned_belt_gets_one_record(name):
    belt = Belt(BeltSettings(**LINE | BELTS[name]))
    assert len(belt.parts) >= 4
    assert sorted(owners(belt, stream(belt, JOB)), key=str) == sorted((part.key for part in belt.parts), key=str)


@pytest.mark.parametrize("name", BELTS)
def test_each_object_in_a_still_of_a_patterned_belt_gets_one_record(name):
    belt = Belt(BeltSettings(**LINE | BELTS[name] | {"start_fill": 1, "end_empty": False}))
    found = owners(belt, Pipeline(JOB).inspect(belt.render(0)).parts)
    assert None not in found
    assert all(found.count(part.key) == 1 for part, x, y in belt.placed(0) if 30 < x < 530 and 30 < y < 310)


@pytest.mark.parametrize("seed", range(3))
def test_oil_spots_get_no_record(seed):
    # A round spot of the part's own size would be taken for a part, so the parts are larger.
    sizes = {"min_diameter_px": 100, "max_diameter_px": 100}
    belt = Belt(BeltSettings(**LINE | sizes | {"oil_spots": 3, "parts_in_view": 3, "bad_share": 0, "seed": seed}))
    records = stream(belt, {"part": {"outer_diameter_px": {"min": 97, "max": 103}}})
    assert sorted(owners(belt, records), key=str) == sorted((part.key for part in belt.parts), key=str)


def perforated():
    return np.tile(paint(canvas(190, (32, 32)), 16, 16, disc(6), 30), (10, 15))


def test_a_refit_that_is_spread_over_frames_follows_a_camera_that_came_nearer():
    grid = Grid(480, 320, None)
    surface = BeltSurface(grid, 60.0)
    surface.start(grid.reduce(expose(perforated())), [])
    (pattern,) = surface.patterns
    nearer = cv2.warpAffine(perforated(), cv2.getRotationMatrix2D((240, 160), 0, 1.02), (480, 320))
    surface.survey(grid.reduce(expose(nearer)), [])
    frames = 0
    while pattern.is_refitting:
        surface.continue_refits()
        frames += 1
    assert frames > 1
    assert [abs(step.at_middle) * grid.cell_px for step in pattern.steps] == pytest.approx([1.02 * 32] * 2, abs=0.1)


def test_a_hole_that_shows_through_a_bore_or_touches_a_rim_is_no_rim():
    image = perforated()
    for x, y in [(80, 80), (211, 82), (336, 208), (100, 230)]:
        paint(image, x, y, ring(30, 15), 90)
    result = Pipeline(JOB).inspect(expose(image))
    assert [[round(rim.radius) for rim in part.rims] for part in result.in_view] == [[30, 15]] * 4


def test_a_small_part_among_holes_of_its_size_and_tone_gets_a_record():
    result = Pipeline(JOB).inspect(expose(paint(perforated(), 224, 160, disc(6), 30)))
    assert [(round(part.x_px), round(part.y_px)) for part in result.parts] == [(224, 160)]


def test_holes_are_not_counted_without_a_recipe_once_parts_lie_over_them():
    belt = Belt(
        BeltSettings(**LINE | {"pattern": "round_holes", "pattern_share": 0.5, "bad_share": 0, "start_fill": 0.5})
    )
    Pipeline()
    compiled = jit.signature_count()
    assert sorted(owners(belt, stream(belt, None)), key=str) == sorted((part.key for part in belt.parts), key=str)
    assert jit.signature_count() == compiled


@pytest.mark.parametrize(("belt", "level"), [(70, 200), (190, 40)])
@pytest.mark.parametrize(
    ("shape", "pitch", "lanes"),
    [
        (BOLT, 80, 1),
        (BOLT, 80, 4),
        (bar(12, 60), 24, 1),
        (nut, 64, 5),
        (disc(8), 30, 1),
        (disc(8), 40, 4),
        (ring(12, 6), 32, 10),
    ],
)
def test_evenly_spaced_objects_on_a_plain_belt_are_no_pattern(shape, pitch, lanes, belt, level):
    rows = [round(160 + (lane - (lanes - 1) / 2) * pitch) for lane in range(lanes)]
    things = [Thing(shape, x, y, level) for x in range(pitch // 2, 480 - pitch // 3, pitch) for y in rows]
    if pitch > 60:  # a good part takes the place of one
        things[3] = things[3]._replace(shape=WASHER)
    one_each(pipeline().inspect(next(pictures(things, [0], belt))).parts, things)


def test_small_dark_parts_that_arrive_in_a_grid_are_no_holes():
    things = [Thing(disc(8), -20 - 40 * column, 20 + 40 * row, 30) for column in range(14) for row in range(8)]
    travels = range(0, 1100, 11)
    one_each(run(pictures(things, travels, 190))[1], things, travels)


def test_a_run_of_bolts_at_the_pitch_of_the_holes_is_no_part_of_the_pattern():
    image = perforated()
    for x in range(48, 480, 64):
        paint(image, x, 160, bar(44, 12, 1.2), 30)
    assert len(Pipeline(JOB).inspect(expose(image)).parts) == 7


@pytest.mark.parametrize("gain", [0.6, 1.5])
def test_a_soft_patch_is_light_and_a_sharp_one_of_its_tone_is_an_object(gain):
    patch = paint(canvas(0, (320, 480)), 120, 200, polygon(30, 4, 0.3), 1)
    light = 1 + (gain - 1) * (cv2.GaussianBlur(patch, (0, 0), 4) + np.roll(patch, 220, axis=1))
    parts = pipeline().inspect(expose(paint(130 * light, 90, 70, WASHER, 240))).parts
    assert sorted(round(part.x_px, -1) for part in parts) == [90, 340]


def test_rails_under_uneven_light_get_no_record():
    image = next(pictures([Thing(WASHER, 200, 150, 250)], [0], 150)).astype(float)
    image[:30] *= 0.7
    image *= 1 - 0.5 * (np.abs(np.arange(320) - 160)[:, None] / 160) ** 3
    assert len(pipeline().inspect(image.astype(np.uint8)).parts) == 1


@pytest.mark.parametrize("oval", [12, -12, 9j, 6 - 8j])
def test_an_oval_is_a_disc_of_its_own_shape(oval):
    rim = Circle(200.0, 150.0, 40.0, oval=complex(oval))
    grid = Grid(480, 320, None)
    image = cv2.fillPoly(np.full((320, 480), 60, np.uint8), [np.int32(rim.outline().round())], 200)
    painted = np.zeros(grid.shape, np.uint8)
    grid.paint(painted, grid.circles_in_cells([rim]), 1)
    inside = grid.reduce(image)[0] > 70
    assert painted[inside].all()
    assert painted.sum() < 1.25 * inside.sum()
    beside = complex(200, 150) + 1j * np.sqrt(oval / abs(oval) + 0j) * 47  # within the circle round it
    cv2.circle(image, (round(beside.real), round(beside.imag)), 8, 200, -1)
    seen = DetectedFrame(image, 255, NO_MODEL, NO_PREDICTIONS, 0j)
    found = SceneModel((480, 320), ObjectCriteria((80, 80))).objects(seen, [rim], group_circles([rim]))
    assert sorted(obj.outline is None for obj in found.objects) == [False, True]


@pytest.mark.parametrize("size", [(16, 16), (17, 300), (300, 40)])
@pytest.mark.parametrize("kind", ["blank", "noise", "stripes"])
def test_any_picture_can_be_searched_for_a_pattern(size, kind):
    image = np.random.default_rng(0).integers(256 if kind == "noise" else 1, size=size, dtype=np.uint8)
    if kind == "stripes":
        image[:, np.arange(size[1]) % 6 > 1] = 200
    assert not any(part.verdict == "PASS" for part in Pipeline(JOB).inspect(image).parts)


@pytest.mark.parametrize("shape", [(1, 333), (2, 67), (200, 2), (7, 90)])
def test_a_sliver_of_a_striped_picture_has_no_pattern(shape):
    image = np.random.default_rng(0).normal(60, 2, shape).astype(np.uint8)
    image[:, ::8] = image[::8] = 200
    assert pipeline().inspect(image).belt_marks is None
