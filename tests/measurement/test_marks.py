"""Dark washers on a light belt whose holes have nearly their tone."""

from functools import cache

import numpy as np
import pytest

from lastream.measurement.marks import without_marks
from lastream.pipeline import Pipeline
from tests.scenes import canvas, disc, expose, paint, ring
from tests.teaching.drawn import teach

PITCH, HOLE, RADIUS, BORE, METAL = 64, 8, 40, 20, 75
MIDDLE = 4.5 * PITCH + 3.5j * PITCH  # of one hole
JOB = {"part": {"outer_diameter_px": {"nominal": 80, "tolerance": 1}, "rim_defect_px": {"max": 1.4}, "bore": True}}


@cache
def belt():
    return np.tile(paint(canvas(170, (PITCH, PITCH)), PITCH / 2, PITCH / 2, disc(HOLE), 52), (7, 9))


def picture(centre, spots=(), seed=0):
    image = belt().copy()
    near = image[int(centre.imag) - 50 :, int(centre.real) - 50 :][:100, :100]
    for place, shape, level in [(0j, ring(RADIUS, BORE), METAL), *spots]:
        paint(near, 50 + centre.real % 1 + place.real, 50 + centre.imag % 1 + place.imag, shape, level)
    return expose(image, seed=seed)


@pytest.mark.parametrize("towards_hole", np.exp(1j * np.array([0.3, 2.0, 4.1])))
@pytest.mark.parametrize("side", [1, -1])
def test_a_burr_that_adjoins_a_hole_is_told_from_it(towards_hole, side):
    centre = MIDDLE - (RADIUS + 3) * towards_hole
    burr = (RADIUS * towards_hole * np.exp(0.21j * side), disc(3), METAL)
    (good,), (bad,) = (Pipeline(JOB).inspect(picture(centre, spots)).parts for spots in ([], [burr]))
    assert good.verdict == "PASS", good.detail
    assert (bad.verdict, bad.reasons) == ("FAIL", ("burr",))


@pytest.mark.parametrize("towards_hole", np.exp(1j * np.array([0.3, 2.0, 4.1])))
def test_a_burr_whose_peak_lies_over_a_hole_does_not_pass_on_its_flank(towards_hole):
    job = {"part": JOB["part"] | {"rim_defect_px": {"max": 2.8}}}
    burr = (RADIUS * towards_hole * np.exp(0.2j), disc(3), METAL)
    (part,) = Pipeline(job).inspect(picture(MIDDLE - (RADIUS + 3) * towards_hole, [burr])).parts
    assert part.verdict != "PASS"


@pytest.mark.parametrize("towards_hole", np.exp(1j * np.array([0.3, 2.0, 4.1])))
@pytest.mark.parametrize(("kind", "level"), [("burr", METAL), ("chip", 52)])
def test_a_flaw_over_a_hole_shows_in_the_faint_step(towards_hole, kind, level):
    flaw = (RADIUS * towards_hole * np.exp(0.06j), disc(3), level)
    (part,) = Pipeline(JOB).inspect(picture(MIDDLE - (RADIUS + 1) * towards_hole, [flaw])).parts
    assert part.verdict != "PASS"
    assert kind in part.detail


def test_a_mark_beyond_the_rim_is_taken_out_of_a_profile_and_a_shadow_is_not():
    edge = [1, 1, 1, 1, 0.9, 0.5, 0.1]
    profiles = np.array([[*edge, 0, 0, 0.4, 1.1, 1.2], [*edge, -0.2, -0.3, -0.3, -0.1, 0]])
    assert without_marks(profiles).tolist() == [[*edge, 0, 0, 0, 0, 0], profiles[1].tolist()]


def test_a_hole_that_shows_in_the_bore_is_no_part_of_the_look():
    between_holes = MIDDLE + PITCH / 2 * (1 + 1j)
    lesson = teach([picture(between_holes + 0.1 * seed, seed=seed) for seed in range(12)])
    pipeline = Pipeline({"part": lesson.recipe})
    (good,), (stained,) = (pipeline.inspect(picture(MIDDLE + 5, spots)).parts for spots in ([], [(30j, disc(3), 52)]))
    assert good.values["appearance_score"] < 1 < stained.values["appearance_score"]
