"""Holes, balls, teeth and rings: found by `teach`, and judged by limits that a person can write."""

from functools import partial

import pytest

import lastream
from lastream.values.errors import ConfigError
from tests.scenes import disc
from tests.teaching.drawn import RED, WHITE, flange, gear, judged, picture, teach

MM = {"calibration": {"mm_per_px": 0.5}}


def brackets(limits, value, width):
    """Return whether the limits lie to either side of the value, and within `width` of it."""
    return value - width < limits.min < value < limits.max < value + width


def reasons(part_keys, image):
    (part,) = lastream.Pipeline(MM | {"part": part_keys}).inspect(image).parts
    return " ".join(part.reasons)


def test_a_flange_is_taught_with_its_holes_in_millimetres():
    result = teach([picture(flange, seed) for seed in range(12)], MM)
    holes = result.recipe.holes
    assert brackets(result.recipe.outer_diameter_mm, 85, 0.3)
    assert (holes.count, holes.angles_deg) == (5, ())
    assert brackets(holes.diameter_mm, 10, 0.4)
    assert brackets(holes.pitch_circle_mm, 58, 0.3)
    (part,) = judged(result, [picture(flange, 50)], MM)
    assert (part.verdict, part.values["hole_count"]) == ("PASS", 5)
    assert part.values["hole_pitch_circle_mm"] == pytest.approx(58, abs=0.05)


@pytest.mark.parametrize("fault", ["", "missing", "small", "pitch", "moved"])
def test_holes_are_judged_by_limits_from_a_drawing(fault):
    holes = {"count": 5, "diameter_mm": {"min": 9.7, "max": 10.3}, "pitch_circle_mm": {"min": 57.5, "max": 58.5}}
    holes["position_mm"] = {"max": 0.5}
    assert reasons({"holes": holes}, picture(flange, 3, fault)) == ("holes" if fault else "")


def test_uneven_holes_keep_their_angles_on_either_face():
    uneven = partial(flange, angles=(0, 50, 180))
    holes = teach([picture(uneven, seed) for seed in range(8)], MM).recipe.holes
    images = picture(uneven, 20), picture(uneven, 21)[::-1].copy(), picture(partial(flange, angles=(0, 55, 180)), 22)
    assert [reasons({"holes": holes}, image) for image in images] == ["", "", "holes"]


def test_circles_that_do_not_show_the_belt_are_taught_as_balls():
    bearing = partial(flange, tone=RED)
    recipe = teach([picture(bearing, seed) for seed in range(8)], MM).recipe
    assert (recipe.holes, recipe.balls.count) == (None, 5)
    assert reasons({"balls": recipe.balls}, picture(bearing, 9, "missing")) == "balls"


def test_a_gear_is_taught_with_its_teeth_and_its_bore():
    result = teach([picture(gear, seed) for seed in range(12)], MM)
    teeth = result.recipe.teeth
    (bore,) = result.recipe.rings.diameters_mm
    assert teeth.count == 18
    assert brackets(teeth.tip_diameter_mm, 84, 0.9)
    assert brackets(bore, 22, 0.4)
    parts = judged(result, [picture(gear, 40, fault) for fault in ("", "missing", "fewer", "bore")], MM)
    assert [part.values["tooth_count"] for part in parts] == [18, 17, 17, 18]
    assert [part.reasons[:1] for part in parts] == [(), ("teeth",), ("teeth",), ("rings",)]


def test_a_ring_that_is_missing_fails():
    rings = {"rings": {"diameters_mm": [{"min": 39, "max": 41}]}}
    lined = picture(lambda _: [(disc(70), WHITE), (disc(40), RED)], 0)
    plain = picture(lambda _: [(disc(70), WHITE)], 0)
    assert (reasons(rings, lined), reasons(rings, plain)) == ("", "rings")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"holes": {"count": 4, "diameter_mm": {"max": 3}}}, "holes.diameter_mm needs a calibration"),
        ({"holes": {"count": 4, "angles_deg": [0, 90, 360]}}, "that many different angles"),
        ({"holes": {"count": 4, "position_px": {"min": 1}}}, "Give max"),
        ({"teeth": {"count": 9, "tip_diameter_px": {"max": 9}, "tip_diameter_mm": {"max": 9}}}, "not both"),
        ({"teeth": {"count": 9, "defect_px": {"min": 1}}}, "Give max"),
        ({"rings": {"diameters_px": [{"max": 9}]}}, "min and max for each ring"),
    ],
)
def test_limits_that_cannot_be_used_are_named(keys, words):
    with pytest.raises(ConfigError, match=words):
        lastream.Pipeline({"part": keys})
