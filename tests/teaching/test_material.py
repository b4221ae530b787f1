"""The appearance check looks at a part's material and outline, and at nothing round it."""

from functools import cache

import cv2
import numpy as np
import pytest

import lastream
from tests.parts import minus, spot
from tests.scenes import canvas, disc, expose, paint, polygon
from tests.teaching.drawn import BELT, RED, SIDE, WHITE, bar, cap, flange, judged, picture, tablet, teach

pytestmark = pytest.mark.slow

BRASS = (90, 170, 200)


def nut_shape(fault=""):
    shape = polygon(60, 6, 0)
    flaws = {
        "worn": lambda dx, dy: np.minimum(shape(dx, dy), 54 - np.hypot(dx, dy)),
        "nick": minus(shape, spot(9, 62, 0)),
    }
    return flaws.get(fault, shape)


def nut(fault):
    return [(nut_shape(fault), BRASS)]


def bored_nut(fault):
    plug = [(disc(12), BRASS)] if fault else []
    return [(minus(nut_shape(), disc(28)), BRASS), *plug]


@cache
def taught_on(draw):
    return teach([picture(draw, seed) for seed in range(24)])


def verdicts(draw, images):
    return [part.verdict for part in judged(taught_on(draw), images)]


SURROUNDINGS = {
    "darker belt": {"belt": 40},
    "lighter belt": {"belt": 75},
    "sloping light": {"light": np.linspace(0.8, 1.2, SIDE)[:, None]},
    "warmer light": {"light": np.array([0.9, 1, 1.1])},
    "greener light": {"light": np.array([0.95, 1.08, 0.95])},
}


@pytest.mark.parametrize("name", SURROUNDINGS)
@pytest.mark.parametrize(
    ("draw", "fault"), [(tablet, "stain"), (cap, "stroke"), (nut, "nick"), (bored_nut, "plugged"), (flange, "missing")]
)
def test_other_surroundings_change_no_verdict(name, draw, fault):
    images = [picture(draw, 100 + n, fault if n > 2 else "", **SURROUNDINGS[name]) for n in range(5)]
    pipeline = lastream.Pipeline({"part": taught_on(draw).recipe})
    found = [{part.verdict for part in pipeline.inspect(image).parts} for image in images]
    assert found == [{"PASS"}] * 3 + [{"FAIL"}] * 2


def test_a_tint_of_the_part_alone_is_not_taken_for_white_balance():
    def tinted(_):
        return [(disc(50), np.multiply(WHITE, (0.9, 1, 1.1)))]

    assert verdicts(tablet, [picture(tinted, 100)]) == ["FAIL"]


@pytest.mark.parametrize("fault", ["worn", "nick"])
def test_an_outline_is_held_to_the_taught_ones_at_any_turn(fault):
    assert not taught_on(nut).recipe.round
    assert verdicts(nut, [picture(nut, seed) for seed in range(100, 108)]) == ["PASS"] * 8
    assert verdicts(nut, [picture(nut, seed, fault) for seed in range(100, 108)]) == ["FAIL"] * 8


def test_a_nick_is_marked_where_it_is():
    (part,) = judged(taught_on(nut), [picture(nut, 100, "nick")])
    (mark, *_) = next(seen.marks for seen in part.observations if seen.marks)
    assert np.ptp(mark, axis=0).max() < 40
    assert 45 < np.hypot(*mark.mean(axis=0)) < 62


@pytest.mark.parametrize("colour", [BRASS, (125, 125, 125)])
def test_an_outline_is_judged_over_a_perforated_belt(colour):
    holes = np.tile(paint(canvas(0, (24, 24)), 12, 12, disc(4), 1), (16, 20))[..., None]

    def over_holes(seed, fault=""):
        shape = turned(nut_shape(fault), seed)
        cover = paint(canvas(0, holes.shape[:2]), 200 + 7 * seed % 50, 190, shape, 1)[..., None]
        belt = BELT - 45 * holes
        return expose(belt + cover * (np.array(colour) - belt), seed=seed)

    result = teach([over_holes(seed) for seed in range(24)])
    parts = judged(result, [over_holes(seed, "worn" if seed > 55 else "") for seed in range(50, 60)])
    assert [part.verdict for part in parts] == ["PASS"] * 6 + ["FAIL"] * 4


@pytest.mark.parametrize(("fault", "verdict"), [("", "PASS"), ("worn", "FAIL")])
@pytest.mark.parametrize("pitch_px", [122, 126, 132, 145])
def test_an_outline_is_judged_where_a_neighbour_lies_near(fault, verdict, pitch_px):
    image = paint(canvas(0, (240, 380)), 120, 120, turned(nut_shape(fault), 0), 1)
    cover = paint(image, 120 + pitch_px, 120, turned(nut_shape(), 0), 1)[..., None]
    pipeline = lastream.Pipeline({"part": taught_on(nut).recipe})
    parts = pipeline.inspect(expose(BELT + cover * (np.array(BRASS) - BELT))).parts
    assert [part.verdict for part in sorted(parts, key=lambda part: part.x_px)] == [verdict, "PASS"]


@pytest.mark.parametrize(
    ("crumb", "gap_px"), [(disc(2), 4), (disc(6), 4), (disc(6), 12), (bar(0, 0, 2, 25), 9), (bar(0, 0, 2, 25), 18)]
)
def test_a_crumb_near_by_is_not_taken_into_the_outline(gap_px, crumb):
    cover = paint(canvas(0, (240, 240)), 110, 120, nut_shape(), 1)
    cover = paint(cover, 110 + 60 + gap_px + crumb(0.0, 0.0), 120, crumb, 1)[..., None]
    parts = (
        lastream.Pipeline({"part": taught_on(nut).recipe})
        .inspect(expose(BELT + cover * (np.array(BRASS) - BELT)))
        .parts
    )
    assert [part.verdict for part in parts if part.outer_diameter_px > 100] == ["PASS"]


def turned(shape, angle):
    def shape_at(dx, dy):
        place = (dx + 1j * dy) * np.exp(1j * angle)
        return shape(place.real, place.imag)

    return shape_at


@pytest.mark.parametrize("radius", [60, 150, 400])
def test_a_speck_of_4_px_is_seen_on_a_lid_of_any_size(radius):
    def lid(seed, speck_at=None):
        side = round(2.3 * radius) + 30
        image = np.full((side, side, 3), BELT, np.uint8)
        cv2.circle(image, (side // 2 + seed % 7, side // 2), radius, RED, -1, cv2.LINE_AA)
        if speck_at is not None:
            place = speck_at * radius * np.exp(1j * seed) + side // 2 * (1 + 1j)
            image[round(place.imag) : round(place.imag) + 4, round(place.real) : round(place.real) + 4] = 10
        return expose(image.astype(np.float32), seed=seed)

    result = teach([lid(seed) for seed in range(12)])
    images = [lid(20), lid(21), *(lid(22 + n, share) for n, share in enumerate((0.1, 0.3, 0.5, 0.7, 0.85)))]
    assert [part.verdict for part in judged(result, images)] == ["PASS"] * 2 + ["FAIL"] * 5


@pytest.mark.parametrize(
    ("shows_at", "verdict"), [(range(0), "PASS"), (range(200, 600), "FAIL"), (range(200), "FAIL")], ids=str
)
def test_a_defect_that_shows_only_on_entry_or_only_at_the_line_fails(shows_at, verdict):
    pipeline = lastream.Pipeline({"part": taught_on(tablet).recipe})
    parts = []
    for x in range(-60, 600, 12):
        image = paint(canvas(BELT, (160, 540)), x, 80, disc(50), WHITE[0])
        if x in shows_at:
            paint(image, x + 44, 80, disc(3), 90)
        parts += pipeline.step(expose(np.dstack([image] * 3), seed=x + 60)).parts
    assert [part.verdict for part in parts] == [verdict]


def test_a_stain_over_a_perforated_belt_is_not_taken_for_a_bore():
    holes = np.tile(paint(canvas(BELT + 60, (20, 20)), 10, 10, disc(6), 25), (16, 20))

    def over_holes(seed, stain_px=0):
        image = paint(holes.copy(), 190 + seed % 20, 160, disc(50), 220)
        return expose(paint(image, 190 + seed % 20, 160, disc(stain_px), 25) if stain_px else image, seed=seed)

    job = {"part": {"appearance": {"model": teach([over_holes(seed) for seed in range(20)]).model}}}
    pipeline = lastream.Pipeline(job)
    found = [pipeline.inspect(over_holes(20, stain_px)).parts for stain_px in (0, 7, 14)]
    assert [[part.verdict for part in parts] for parts in found] == [["PASS"], ["FAIL"], ["FAIL"]]
