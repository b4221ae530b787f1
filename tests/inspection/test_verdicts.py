"""From pictures of a part to its verdict."""

from dataclasses import replace

import numpy as np
import pytest

from lastream import detect
from lastream.calibration.model import Calibration
from lastream.detection.detections import group_circles
from lastream.inspection.inspector import Inspector
from lastream.inspection.recipe import Recipe, Rules
from lastream.values.errors import ConfigError
from lastream.values.frame import Frame
from lastream.values.part import Part, PartInView
from tests.parts import OVAL_RING, WASHER, flawed, minus, plus, slit, spot
from tests.scenes import canvas, disc, expose, paint, polygon, ring

RECIPE = Recipe(
    outer_diameter_px={"min": 79.6, "max": 80.4},
    inner_diameter_px={"min": 39.6, "max": 40.4},
    bore_offset_px={"max": 0.8},
    rim_defect_px={"max": 1.0},
)
RECORD = Part(1, 0, 0.0, 80, 80, 80, 40, crossed=True)


def picture(shape, **camera):
    return expose(paint(canvas(size=(160, 260)), 80.3, 79.6, shape), **camera)


def parts_in_view(image):
    sightings = sorted(group_circles(detect(image)).objects, key=lambda sighting: sighting.position.real)
    return [
        PartInView(i, s.position.real, s.position.imag, s.radius, False, s.rims) for i, s in enumerate(sightings, 1)
    ]


def show(inspector, image, due=(), in_view=None):
    """Give the inspector one frame, and return the judged records of those that are due."""
    inspector.measure(Frame(image), in_view or parts_in_view(image), due)
    inspector.check(due)
    judged = inspector.judge(due)
    inspector.run_deferred(None)
    return judged


def judge(image, recipe=RECIPE, calibration=None, in_view=None):
    return show(Inspector(Rules(recipe, calibration)), image, [RECORD], in_view)[0]


def judge_after_frames(images, record=RECORD):
    inspector = Inspector(Rules(RECIPE))
    for image in images:
        show(inspector, image)
    inspector.measure_again([record])
    return inspector.judge([record])[0]


@pytest.mark.parametrize(
    ("shape", "verdict", "reasons"),
    [
        (WASHER, "PASS", ""),
        (flawed("burr", "outer", 0.4, 1), "PASS", ""),
        (ring(40.4, 20), "FAIL", "outer_diameter"),
        (ring(40, 19.6), "FAIL", "inner_diameter"),
        (ring(40, 20, 1.2), "FAIL", "bore_offset"),
        (disc(40), "FAIL", "no_bore"),
        (flawed("burr", "inner", 2, 1), "FAIL", "burr"),
        (flawed("chip", "outer", 2, 5), "FAIL", "chip"),
        (minus(WASHER, slit(4, 3)), "FAIL", "gap"),
        (ring(40.195, 20), "UNKNOWN", "near_limit"),
        (ring(40.205, 20), "UNKNOWN", "near_limit"),
        (flawed("chip", "outer", 1.05, 5), "UNKNOWN", "near_limit"),
        (plus(WASHER, lambda dx, dy: np.minimum(6 - abs(dy), dx - 30)), "UNKNOWN", "hidden"),
    ],
)
def test_verdicts(shape, verdict, reasons):
    part = judge(picture(shape))
    assert (part.verdict, " ".join(part.reasons)) == (verdict, reasons), part.detail
    assert (part.crop is None) == (part.detail == "") == (verdict == "PASS")


def test_the_crop_is_exact_and_its_own():
    image = picture(disc(40))
    crop = judge(image).crop
    assert np.array_equal(crop, image[19:141, 20:142])
    assert not np.shares_memory(crop, image)


def test_a_blurred_part_does_not_pass():
    part = judge(picture(WASHER, blur=2.6, noise=1))
    assert (part.verdict, part.reasons) == ("UNKNOWN", ("blurred",))


def test_clipping_cannot_make_an_undersize_part_pass():
    recipe = Recipe(outer_diameter_mm={"min": 79.6, "max": 80.4})

    def verdict(image, edge_offset_px=0.0):
        return judge(image, recipe, Calibration.from_scale(1, edge_offset_px))

    small, good = (expose(paint(canvas(size=(160, 160)), 80, 80, ring(r, 20), 350)) for r in (39.55, 40))
    assert 79.6 < verdict(small).outer_diameter_px < 80.4
    assert verdict(small).reasons == ("clipped",)
    offset = verdict(good).outer_diameter_px / 2 - 40
    assert (verdict(small, offset).verdict, verdict(good, offset).verdict) == ("FAIL", "PASS")
    assert verdict(expose(paint(canvas(0, (160, 160)), 80, 80, WASHER, 255), noise=0)).verdict == "PASS"


def test_a_touching_part_passes_only_if_no_flaw_that_matters_could_hide_there():
    image = picture(plus(WASHER, spot(40, 80, 0)))
    assert judge(image).verdict == "PASS"
    for kind, apart in [("chip", 80), ("chip", 81), ("burr", 81.5), ("burr", 82.5)]:
        height = apart - 80 if kind == "burr" else 1.5
        touching = plus(flawed(kind, "outer", height, 0), spot(40, apart, 0))
        assert judge(picture(touching)).verdict != "PASS", (kind, apart)
    assert judge(picture(plus(WASHER, spot(40, 70, 0))), Recipe(rim_defect_px={"max": 4})).reasons == ("hidden",)


@pytest.mark.parametrize(("degrees", "verdict"), [(5, "PASS"), (12, "PASS"), (90, "FAIL")])
def test_a_rim_may_fade_into_the_belt_for_a_few_degrees(degrees, verdict):
    y, x = np.mgrid[:160, :260]
    away = np.abs(np.degrees(np.angle(x - 80.3 + 1j * (y - 79.6))) - 60)
    belt, part = canvas(size=(160, 260)), paint(canvas(size=(160, 260)), 80.3, 79.6, disc(40))
    image = expose(belt + (part - belt) * np.clip((away - degrees / 2) / 25, 0, 1))
    assert judge(image, Recipe(outer_diameter_px={"min": 79, "max": 81})).verdict == verdict


def test_an_oval_ring_fails_only_on_roundness():
    assert judge(picture(OVAL_RING), Recipe(rim_defect_px={"max": 1}, bore=True)).verdict == "PASS"
    assert judge(picture(OVAL_RING), Recipe(roundness_px={"max": 3})).reasons == ("roundness",)


def test_a_bore_where_none_should_be():
    assert judge(picture(WASHER), Recipe(bore=False)).verdict == "FAIL"
    assert judge(picture(disc(40)), Recipe(bore=False)).verdict == "PASS"


def test_the_round_bore_of_a_nut_is_not_the_part():
    image = picture(minus(polygon(45, 6, 0), disc(20)))
    part = judge(image, Recipe(rim_defect_px={"max": 1}), in_view=[parts_in_view(image)[0]._replace(radius=45)])
    assert (part.verdict, part.reasons, part.measurement) == ("FAIL", ("not_round",), None)


def test_views_are_combined_and_a_covered_one_is_left_out():
    covered = picture(plus(WASHER, lambda dx, dy: np.minimum(6 - abs(dy), dx - 30)))
    part = judge_after_frames([covered, *(picture(WASHER, seed=seed) for seed in range(4))])
    assert (part.verdict, part.views) == ("PASS", 4)


@pytest.mark.parametrize("last", [flawed("chip", "outer", 2, 1), disc(40), ring(40.25, 20)])
def test_a_flaw_that_only_the_last_view_shows_stops_a_pass(last):
    assert judge_after_frames([picture(WASHER)] * 12 + [picture(last)]).verdict == "UNKNOWN"


def test_a_thing_that_is_not_round_cannot_inherit_a_washers_views():
    inspector = Inspector(Rules(RECIPE))
    image = picture(WASHER)
    for _ in range(12):
        show(inspector, image)
    (part,) = show(inspector, picture(polygon(40, 4, 0)), [RECORD], [PartInView(1, 80, 80, 40, True)])
    assert part.verdict == "UNKNOWN"


def test_a_part_that_did_not_cross_or_was_never_whole_does_not_pass():
    assert judge_after_frames([picture(WASHER)], replace(RECORD, crossed=False)).reasons == ("not_crossed",)
    assert judge_after_frames([picture(WASHER)[:110]]).reasons == ("hidden",)


@pytest.mark.parametrize(("is_graded", "views"), [(False, 2), (True, 6)])
def test_sizes_that_decide_neither_a_verdict_nor_a_grade_come_from_two_views(is_graded, views):
    inspector = Inspector(Rules(Recipe(round=False)), is_graded=is_graded)
    for seed in range(7):
        show(inspector, picture(WASHER, seed=seed))
    (part,) = show(inspector, picture(WASHER), [RECORD])
    assert (part.verdict, part.views) == ("PASS", views)
    assert part.outer_diameter_px == pytest.approx(80, abs=0.1)


def test_millimetres_need_a_calibration():
    with pytest.raises(ConfigError, match=r"part\.roundness_mm needs a calibration"):
        Rules(Recipe(roundness_mm={"max": 1}))
