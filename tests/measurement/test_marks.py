"""Dark washers on a light belt whose holes have nearly their tone."""

from functools import cache

import numpy as np
import pytest

from lastream.measurement.marks import without_marks
from lastream.pipeline import Pipeline
from tests.parts import minus
from tests.scenes import canvas, disc, expose, paint, ring
from tests.teaching.drawn import teach

PITCH, HOLE, RADIUS, BORE, METAL = 64, 8, 40, 20, 75
MIDDLE = 4.5 * PITCH + 3.5j * PITCH  # of one hole
JOB = {"part": {"outer_diameter_px": {"nominal": 80, "tolerance": 1}, "rim_defect_px": {"max": 1.4}, "bore": True}}


@cache
def belt(hole_level=52, level=170):
    return np.tile(paint(canvas(level, (PITCH, PITCH)), PITCH / 2, PITCH / 2, disc(HOLE), hole_level), (7, 9))


def picture(centre, spots=(), seed=0, ground=None):
    image = (belt() if ground is None else ground).copy()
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


def beside_a_hole(peep_px, turn):
    """Return the centre of a washer from under which a hole shows by `peep_px`, and the direction to that hole."""
    way = np.exp(1j * turn)
    return MIDDLE - (RADIUS - HOLE + peep_px) * way, way


@pytest.mark.parametrize("peep_px", [-1.5, 0, 1, 2, 3, 5, 14, 16, 17.5])
def test_wherever_a_holes_edge_lies_a_sound_rim_passes_and_a_flaw_on_it_does_not(peep_px):
    pipeline = Pipeline(JOB)
    centre, way = beside_a_hole(peep_px, 0.7)
    (sound,) = pipeline.inspect(picture(centre)).parts
    assert sound.verdict == "PASS", sound.detail
    for place in RADIUS * way * np.exp(1j * np.array([0, 0.08, 0.16])):
        burred = picture(centre, [(place, disc(3), METAL)])
        shape = minus(ring(RADIUS, BORE), lambda dx, dy, place=place: disc(3)(dx - place.real, dy - place.imag))
        chipped = expose(paint(belt().copy(), centre.real, centre.imag, shape, METAL))
        for image in (burred, chipped):
            (flawed,) = pipeline.inspect(image).parts
            assert flawed.verdict != "PASS"


def test_a_rim_over_a_hole_of_its_very_tone_is_not_seen():
    pipeline = Pipeline(JOB)
    ground = belt(METAL)
    (over,) = pipeline.inspect(picture(beside_a_hole(8, 0.7)[0], ground=ground)).parts
    (clear,) = pipeline.inspect(picture(MIDDLE, ground=ground)).parts
    assert (over.verdict, clear.verdict) == ("UNKNOWN", "PASS")


@pytest.mark.parametrize("peep_px", [1, 4, 8, 17])
def test_a_chamfer_is_no_chip(peep_px):
    face = (0j, ring(RADIUS - 2.5, BORE + 2.5), METAL + 15)
    (part,) = Pipeline(JOB).inspect(picture(beside_a_hole(peep_px, 2.0)[0], [face])).parts
    assert part.verdict == "PASS", part.detail


@pytest.mark.parametrize("gap_px", [1.5, 2.5, 3.5])
def test_a_black_holes_steep_edge_beside_a_faint_rim_is_no_burr(gap_px):
    centre, way = beside_a_hole(2 * HOLE + gap_px, 4.1)
    pipeline = Pipeline(JOB)
    washer = (0j, ring(RADIUS, BORE), 180)
    (good,), (bad,) = (
        pipeline.inspect(picture(centre, spots, ground=belt(10, 135))).parts
        for spots in ([washer], [washer, (RADIUS * way, disc(3), 180)])
    )
    assert good.verdict == "PASS", good.detail
    assert bad.verdict != "PASS"


def test_the_copies_of_a_place_are_exact_in_a_crowd_that_hides_every_other_row():
    image = belt().copy()
    rng = np.random.default_rng(1)
    for x, y in np.ndindex(4, 3):
        paint(image, 100 + 120 * x + rng.uniform(-9, 9), 90 + 128 * y + rng.uniform(-9, 9), ring(RADIUS, BORE), METAL)
    marks = Pipeline(JOB).inspect(expose(image)).belt_marks
    places = MIDDLE + np.array([0, 128, -64 - 64j, 192 + 128j])
    copies, in_view = marks.copies(places)
    steps = (copies - places[:, None]) / PITCH
    assert in_view.all()
    assert PITCH * np.abs(steps - steps.round()).max() < 0.3
    assert np.abs(steps).min() > 0.9


def test_a_mark_beyond_the_rim_is_taken_out_of_a_profile_and_a_shadow_is_not():
    edge = [1, 1, 1, 1, 0.9, 0.5, 0.1]
    profiles = np.array([[*edge, 0, 0, 0.4, 1.1, 1.2], [*edge, -0.2, -0.3, -0.3, -0.1, 0]])
    assert without_marks(profiles.T).T.tolist() == [[*edge, 0, 0, 0, 0, 0], profiles[1].tolist()]


def test_a_hole_that_shows_in_the_bore_is_no_part_of_the_look():
    between_holes = MIDDLE + PITCH / 2 * (1 + 1j)
    taught = teach([picture(between_holes + 0.1 * seed, seed=seed) for seed in range(12)])
    pipeline = Pipeline({"part": taught.recipe})
    (good,), (stained,) = (pipeline.inspect(picture(MIDDLE + 5, spots)).parts for spots in ([], [(30j, disc(3), 52)]))
    assert good.values["appearance_score"] < 1 < stained.values["appearance_score"]
