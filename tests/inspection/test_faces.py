"""The face and surface checks, from Python and through a run."""

import math

import cv2
import numpy as np
import pytest

import lastream
from lastream import Circle
from lastream.analysis.recognition.face import likeness
from lastream.analysis.recognition.face_view import RoundPart
from lastream.config import load_config
from lastream.imaging.template import MEASURES
from lastream.inspection.check import PartView
from lastream.inspection.recipe import Recipe, Rules
from lastream.simulation.belt import Belt, BeltSettings, PlacedPart, SimulatedPart
from lastream.simulation.camera import Camera
from lastream.sources.job_pictures import Picture
from lastream.values.errors import ConfigError, InputError
from lastream.values.frame import Frame
from lastream.values.part import PartInView
from tests.runs import ROOT, table

RIMS = (Circle(60.3, 59.6, 40), Circle(60.3, 59.6, 20))


def washer(fault="", angle_deg=0.0, scale=1.0, bore=20, **camera):
    part = SimulatedPart(
        (0, 0), 0, 0, 40 * scale, bore * scale, (205, 200, 195), 0, fault, 3, 2, math.radians(angle_deg)
    )
    settings = BeltSettings(width_px=round(120 * scale), height_px=round(120 * scale), max_diameter_px=64, **camera)
    return Camera(settings).expose(0, [PlacedPart(part, 60.3 * scale, 59.6 * scale)], (0, 0), (0, 0))


def with_liner(image):
    return cv2.GaussianBlur(cv2.circle(image, (60, 60), 30, 110, 5, cv2.LINE_AA), (0, 0), 0.5)


@pytest.mark.parametrize("measure", MEASURES)
def test_each_measure_passes_only_the_good_face_and_gives_its_angle(measure):
    check = lastream.FaceCheck(washer(), measure)
    for angle in (0.4, 101, 359.3):
        found = check.check(washer("", angle, gain=0.7, noise_levels=5, seed=1), *RIMS)
        assert not found.fault
        assert (found.angle_deg - angle + 180) % 360 == pytest.approx(180, abs=0.5)
    faults = [check.check(washer(fault, 50), *RIMS).fault for fault in ("no_logo", "wrong_logo", "mirrored_logo")]
    assert faults == ["blank", "different", "mirrored"]
    assert check.check(np.zeros((120, 120), np.uint8), *RIMS).fault == "blank"


def test_the_scores_match_their_formulas():
    rng = np.random.default_rng(0)
    good, face = rng.normal(size=50), 3 * rng.normal(size=50)
    pairs = list(zip(face / 1.25, good, strict=True))  # as much of the contrast as is forgiven
    gg, tt, gt = (sum(pair[i] * pair[j] for pair in pairs) for i, j in ((0, 0), (1, 1), (0, 1)))
    expected = [
        1 - sum((g - t) ** 2 for g, t in pairs) / (gg + tt),
        1 - sum(abs(g - t) for g, t in pairs) / sum(abs(g) + abs(t) for g, t in pairs),
        gt / max(gg, tt),
        gt / math.sqrt(gg * tt),
    ]
    assert [likeness(face, good, measure) for measure in MEASURES] == pytest.approx(expected)


@pytest.mark.parametrize(
    "good",
    [washer(scale=0.75), washer(scale=4), washer()[20:101, 20:101], washer(colour=True).astype(np.uint16) * 257],
    ids=["small", "large", "cropped to the rim", "16-bit colour"],
)
def test_any_picture_of_a_good_part_will_do(good):
    face, surface = lastream.FaceCheck(good), lastream.SurfaceCheck(good)
    assert face.check(washer("", 200))[1:] == (pytest.approx(200, abs=1), "")
    assert surface.check(washer("", 200)).clean
    assert not surface.check(washer("stain", 200)).clean


def test_a_liner_has_no_angle_and_does_not_drown_a_logo():
    plain = washer("no_logo", bore=0)
    liner = lastream.FaceCheck(with_liner(plain.copy()))
    assert liner.check(with_liner(washer("no_logo", bore=0, seed=1)))[1:] == (None, "")
    assert liner.check(plain).fault == "blank"
    printed = lastream.FaceCheck(with_liner(washer(bore=0)))
    assert printed.check(with_liner(plain)).fault


def test_only_a_circle_that_shows_the_belt_is_left_out_as_a_bore():
    disc = washer("no_logo", bore=0)
    black_liner = cv2.circle(disc.copy(), (60, 60), 20, 0, -1)
    printed_ring = cv2.circle(disc.copy(), (60, 60), 17, int(disc[0, 0]), 6)
    bores = [RoundPart.from_circles(image, RIMS).bore for image in (washer(), disc, black_liner, printed_ring)]
    assert bores == [RIMS[1], None, None, None]
    assert RoundPart.from_circles(black_liner, RIMS, has_bore=True).bore == RIMS[1]
    assert RoundPart.from_circles(washer(), RIMS, has_bore=False).bore is None


@pytest.mark.parametrize(
    ("picture", "cause"),
    [
        (washer("no_logo"), "featureless"),
        (washer("no_logo", noise_levels=12, blur_px=1.5), "featureless"),
        (washer()[:, 50:], "no whole round part"),
        (np.hstack([washer(), washer()]), "several parts"),
    ],
)
def test_a_useless_picture_is_refused(picture, cause):
    with pytest.raises(ConfigError, match=rf"part\.face\.picture, good\.png, .*{cause}"):
        Rules(Recipe(face={"picture": Picture.of(picture, "good.png")}))
    with pytest.raises(InputError, match=cause):
        lastream.FaceCheck(picture)


@pytest.mark.parametrize("fault", ["stain", "scratch"])
def test_a_mark_is_named_and_placed(fault):
    (blemish,) = lastream.SurfaceCheck(washer()).check(washer(fault, 40, gain=0.8), *RIMS).blemishes
    assert blemish.kind == fault
    assert math.dist(blemish.outline.mean(axis=0), (60.3 + 30 * math.cos(2), 59.6 + 30 * math.sin(2))) < 2


def test_the_histogram_finds_a_mottle_too_faint_to_mark():
    plain = washer("no_logo")
    check = lastream.SurfaceCheck()
    y, x = np.ogrid[:120, :120]
    assert check.check(plain * (0.8 + x / 400), *RIMS).clean
    found = check.check(plain * (1 + 0.07 * np.sign(np.sin(x / 3) * np.sin(y / 3))), *RIMS)
    assert (found.clean, found.blemishes) == (False, [])
    assert check.check(plain, *RIMS).features.mean == pytest.approx(199, abs=1)


def test_what_cannot_be_seen_is_unknown():
    face, surface = Rules(Recipe(face={"picture": Picture.of(washer())}, surface={})).checks

    def findings(check, image, gap):
        other = PartInView(2, 60.3 + 80 + gap, 59.6, 40, False)
        seen = check.examine(PartView(Frame(image), PartInView(1, 60.3, 59.6, 40, False, RIMS), [other]))
        return [finding[:2] for finding in seen.findings]

    assert findings(face, washer(), 0) == findings(surface, washer(), 0) == []
    assert findings(face, washer(), -10) == findings(surface, washer(), -10) == [("UNKNOWN", "hidden")]
    assert findings(surface, washer("stain", gain=2.2), 0) == [("UNKNOWN", "clipped")]


def test_the_example_job_rejects_each_bad_face_and_no_good_one(cli, tmp_path):

    job = ROOT / "config/stamped-washers.yaml"
    small = {"width_px": 480, "height_px": 360, "frames": 260, "speed_px_per_frame": 12, "bad_share": 0.6}
    source = "sim:paced=false," + ",".join(f"{key}={value}" for key, value in small.items())
    assert cli("run", source, "--config", str(job), "--out", "run").status == 0
    belt = Belt(load_config(job).simulator.model_copy(update=small))
    faults = set()
    for row in table(tmp_path / "run/parts.csv"):
        place = float(row["x_px"]), float(row["y_px"])
        part = min(belt.placed(int(row["frame"])), key=lambda placed: math.dist(placed[1:], place)).part
        faults.add(part.fault)
        assert row["verdict"] == ("FAIL" if part.fault else "PASS")
        if not part.fault:
            assert float(row["face_angle_deg"]) == pytest.approx(math.degrees(part.logo_rad), abs=1)
    assert len(faults) == 6


@pytest.mark.parametrize("key", ["face", "surface"])
def test_a_check_left_blank_is_not_silently_off(key, tmp_path):
    (tmp_path / "job.yaml").write_text(f"part:\n  bore: true\n  {key}:\n")
    with pytest.raises(ConfigError, match=f"part.{key} is empty"):
        load_config(tmp_path / "job.yaml")
