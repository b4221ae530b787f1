"""A PASS rests on the part itself, seen whole and unchanged at the line, with its bore clear."""

import cv2
import numpy as np
import pytest

import lastream
from lastream.analysis.recognition.face import FaceCheck
from lastream.analysis.recognition.landmarks import TaughtLandmarks
from tests.parts import WASHER, flawed, plus, spot
from tests.scenes import canvas, disc, expose, paint, ring
from tests.teaching.drawn import bar

SIZE = (140, 420)
JOB = {"counting": {"line": {"x_px": 260}}, "part": {"inner_diameter_px": {"nominal": 40, "tolerance": 0.5}}}
JOB["part"]["rim_defect_px"] = {"max": 1}


def picture(x, *layers, seed=0):
    image = canvas(size=SIZE)
    for shape, level in layers:
        image = paint(image, x, 70, shape, level)
    return expose(image, seed=seed)


def run(frames, job=JOB, checks=()):
    pipeline = lastream.Pipeline(job, checks)
    return [part for image in frames for part in pipeline.step(image).parts] + pipeline.finish()


def belt_frames(layers_at, places=range(-50, 480, 14)):
    """Return frames of a part at each x in `places`. `layers_at(x)` gives the shapes and levels to paint there."""
    return [picture(x, *layers_at(x), seed=n) for n, x in enumerate(places)]


@pytest.mark.parametrize(
    ("inside", "level", "reasons"),
    [
        (disc(16), 190, ("blocked",)),
        (ring(15, 9), 190, ("blocked",)),
        (bar(3, 0, 9, 2), 190, ("blocked",)),
        (bar(0, 0, 7, 4), 10, ("blocked",)),
        (disc(21), 110, ("blocked",)),
        (spot(1, 5, 0), 190, ()),
        (lambda dx, dy: np.minimum(disc(21)(dx, dy), -disc(21)(dx - 9, dy)), 20, ()),
    ],
    ids=["slug", "washer", "swarf", "dark swarf", "plug", "dust", "shadow"],
)
def test_a_bore_must_be_clear(inside, level, reasons):
    job = {"part": {"bore": True}}
    (part,) = lastream.Pipeline(job).inspect(picture(200, (inside, level), (WASHER, 190))).parts
    assert part.reasons == reasons


@pytest.mark.parametrize("cover", [bar(34, 0, 12, 6), disc(52)], ids=["partly", "wholly"])
def test_a_part_that_is_covered_at_the_line_does_not_pass(cover):
    assert [part.verdict for part in run(belt_frames(lambda x: [(WASHER, 190)]))] == ["PASS"]
    parts = run(belt_frames(lambda x: [(WASHER, 190), *[(cover, 170)] * (x > 220)]))
    assert parts
    assert "PASS" not in [part.verdict for part in parts]


def test_a_face_that_changes_on_the_way_is_checked_again():
    def is_clean(view):
        return None if view.image[view.mask].min() > 150 else "stain"

    for stained, verdict in [(False, "PASS"), (True, "FAIL")]:
        frames = belt_frames(
            lambda x, stained=stained: [(disc(40), 190), *[(spot(6, 12, 0), 100)] * (stained and x > 230)]
        )
        assert [part.verdict for part in run(frames, {"counting": JOB["counting"]}, [is_clean])] == [verdict]


@pytest.mark.parametrize(
    ("back", "verdicts"), [(WASHER, ["PASS", "PASS"]), (flawed("chip", "outer", 3, 1), ["PASS", "FAIL"])]
)
def test_another_part_that_comes_back_in_a_counted_ones_place_gets_its_own_record(back, verdicts):
    there_and_back = belt_frames(lambda x: [(WASHER, 190)], [*range(-50, 320, 14), *range(300, -80, -14)])
    assert [part.verdict for part in run(there_and_back + belt_frames(lambda x: [(back, 190)]))] == verdicts


@pytest.mark.parametrize("turn", [0, 0.7, 2])
def test_a_whisker_is_one_reject(turn):
    def whisker(dx, dy):
        place = (dx + 1j * dy) * np.exp(-1j * turn)
        return bar(52, 0, 14, 0.5)(place.real, place.imag)

    assert [part.verdict for part in run(belt_frames(lambda x: [(WASHER, 190), (whisker, 190)]))] == ["FAIL"]


def test_a_bore_under_the_detectors_least_radius_is_gauged():
    (part,) = lastream.Pipeline({"part": {"bore": True}}).inspect(picture(200, (ring(40, 5), 190))).parts
    assert (part.verdict, part.inner_diameter_px) == ("PASS", pytest.approx(10, abs=0.15))


def test_a_cover_of_nearly_the_parts_shade_leaves_its_landmarks_incomplete():
    bracket = (plus(bar(0, 20, 36, 11), bar(-25, 0, 11, 31)), 190)
    taught = TaughtLandmarks(picture(70, bracket)[:, :140])
    plain, covered = (taught.find(picture(200, bracket, *more, seed=1))[0] for more in ([], [(bar(0, 20, 14, 8), 177)]))
    assert (plain.complete, covered.complete) == (True, False)


@pytest.mark.parametrize("degrees", [70, 160, 250])
def test_a_shadow_that_stays_does_not_decide_the_angle_of_a_face(degrees):
    def face(turn):
        ink = np.zeros((140, 140), np.uint8)
        cv2.putText(ink, "K7", (42, 82), cv2.FONT_HERSHEY_SIMPLEX, 1.3, 255, 2, cv2.LINE_AA)
        ink = cv2.warpAffine(ink, cv2.getRotationMatrix2D((70, 70), -turn, 1), (140, 140)) / 255
        y, x = np.mgrid[:140, :140]
        shadow = 1 - 0.4 * np.exp(-((x - 95) ** 2 + (y - 45) ** 2) / 700)
        return expose(paint(canvas(40, (140, 140)), 70, 70, disc(55), 200) * (1 - 0.2 * ink) * shadow, seed=turn)

    result = FaceCheck(face(0)).check(face(degrees))
    assert (result.fault, result.angle_deg) == ("", pytest.approx(degrees, abs=3))
