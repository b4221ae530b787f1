import cmath
import math

import cv2
import numpy as np
import pytest

from lastream import LastreamError, TaughtOutline
from lastream.analysis.recognition.outline_fit import TURNS, Edges, accumulate, pivot_of
from tests.outlines import SHAPES, SYMMETRY, angle_error, box, hexagon, posed, scene, washer


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def test_the_accumulator_matches_the_textbooks_loop_over_turns(rng):
    step = math.tau / TURNS
    table, edges = (
        Edges(rng.uniform(*span, 25) + 1j * rng.uniform(*span, 25), np.exp(1j * step * rng.integers(0, TURNS, 25)))
        for span in ((-20, 20), (0, 60))
    )
    entries = {}
    for position, normal in zip(*table, strict=True):
        entries.setdefault(round(cmath.phase(normal) / step) % TURNS, []).append(cmath.polar(-position))
    expected = np.zeros((21, 21, TURNS), int)
    for position, normal in zip(*edges, strict=True):
        for turn in range(TURNS):
            for r, beta in entries.get((round(cmath.phase(normal) / step) - turn) % TURNS, []):
                x, y = (
                    position.real + r * math.cos(beta + turn * step),
                    position.imag + r * math.sin(beta + turn * step),
                )
                if 0 <= x < 63 and 0 <= y < 63:
                    expected[int(y / 3), int(x / 3), turn] += 1
    assert expected.sum() > 300
    assert np.array_equal(accumulate(table, edges, (60, 60), 3), expected)


def test_the_pivot_of_an_arc_with_a_flat_is_the_arcs_centre():
    normals = np.exp(1j * np.linspace(0.6, math.tau - 0.6, 100))
    flat = 24 + 1j * np.linspace(-16, 16, 20)
    outline = Edges(np.append(30 * normals, flat) + (3 - 2j), np.append(normals, np.ones(20)))
    assert abs(pivot_of(outline) - (3 - 2j)) < 0.1


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("hidden", [0, 0.3])
def test_an_outline_is_located_to_half_a_pixel_and_a_degree(rng, name, hidden):
    taught = TaughtOutline(scene(SHAPES[name], rng))
    assert taught.symmetry == SYMMETRY[name]
    for _ in range(10):
        image, centre, angle = posed(SHAPES[name], rng, hidden=hidden, spare=0.6 if name == "keyway" else None)
        for match in (taught.find(image)[0], next(taught.find_near(image, 64, 64, 60))):
            assert abs(complex(match.x, match.y) - centre) < 0.5
            assert angle_error(match.angle_deg, angle, taught.symmetry) < 1
            assert 0 <= match.angle_deg <= 360 / taught.symmetry
            assert match.complete == (not hidden)


def test_a_large_part_is_located_as_well(rng):
    taught = TaughtOutline(scene(SHAPES["bolt"], rng, radius=140))
    image, centre, angle = posed(SHAPES["bolt"], rng, 140, hidden=0.3)
    match = taught.find(image)[0]
    assert abs(complex(match.x, match.y) - centre) < 0.5
    assert angle_error(match.angle_deg, angle, 1) < 1


def test_there_is_no_angle_for_a_circle_or_a_hidden_keyway(rng):
    ring = TaughtOutline(scene(washer, rng))
    assert ring.symmetry == 0
    assert [(match.angle_deg, match.complete) for match in ring.find(posed(washer, rng)[0])] == [(None, True)]
    image = scene(SHAPES["keyway"], rng)
    image[48:80, 76:] = 110
    (match,) = TaughtOutline(scene(SHAPES["keyway"], rng)).find(image)
    assert (match.angle_deg, match.complete) == (None, False)
    assert math.hypot(match.x - 64, match.y - 64) < 0.5


@pytest.mark.parametrize(
    ("taught", "other"),
    [
        (SHAPES["keyway"], washer),
        (washer, SHAPES["keyway"]),
        (SHAPES["nut"], hexagon),
        (hexagon, SHAPES["nut"]),
        (SHAPES["nut"], washer),
        (SHAPES["nut"], lambda z: SHAPES["nut"](z / 1.05)),
        (SHAPES["bolt"], lambda z: SHAPES["bolt"](z) & (z.real > -0.9)),
        (SHAPES["plate"], lambda z: SHAPES["plate"](z) | box(z, 0.8, 0, 0.08, 0.08)),
        (SHAPES["plate"], lambda z: SHAPES["plate"](z) & (abs(z - 0.3) > 0.1)),
    ],
)
def test_another_outline_is_never_complete(rng, taught, other):
    outline = TaughtOutline(scene(taught, rng))
    assert outline.find(posed(taught, rng)[0])[0].complete
    assert not any(match.complete for _ in range(3) for match in outline.find(posed(other, rng)[0]))


def test_a_picture_in_uneven_light_can_teach(rng):
    picture = (scene(SHAPES["bolt"], rng) * 0.6 + np.linspace(0, 80, 128)).astype(np.uint8)
    assert TaughtOutline(picture).find(posed(SHAPES["bolt"], rng)[0])[0].complete


def test_holes_can_be_left_out(rng):
    assert TaughtOutline(scene(SHAPES["nut"], rng), holes=False).find(posed(hexagon, rng)[0])[0].complete


@pytest.mark.parametrize(
    "convert", [np.copy, lambda i: cv2.cvtColor(i, cv2.COLOR_GRAY2BGRA), lambda i: i.astype(np.uint16) * 16]
)
def test_a_whole_image_gives_each_part_once(rng, convert):
    names = ["bolt", "nut", "bolt", "bolt", "plate", "bolt"]
    pictures = [posed(SHAPES[name], rng) for name in names]
    image = 255 - np.hstack([picture for picture, _, _ in pictures])
    found = TaughtOutline(255 - scene(SHAPES["bolt"], rng)).find(convert(image))
    expected = [centre.real + 128 * index for index, (_, centre, _) in enumerate(pictures) if names[index] == "bolt"]
    assert sorted(match.x for match in found) == pytest.approx(expected, abs=0.5)


def test_nothing_is_found_in_a_blank_or_in_noise(rng):
    taught = TaughtOutline(scene(SHAPES["nut"], rng))
    for image in (
        np.zeros((1, 1), np.uint8),
        np.full((90, 90), 7, np.uint8),
        rng.integers(0, 256, (200, 200), np.uint8),
    ):
        assert taught.find(image) == []
    assert list(taught.find_near(image, -500, 900, 50)) == []


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda picture: picture * 0, "no part stands out"),
        (lambda picture: picture[:15], "no part stands out"),
        (lambda picture: picture[:, :90], "touches the picture's border"),
        (lambda picture: np.hstack([picture, picture]), "more than one part"),
        (lambda picture: picture[::6, ::6], "too small"),
        (lambda picture: None, "cv2.imread"),
    ],
)
def test_a_picture_that_cannot_teach_is_refused(rng, spoil, words):
    with pytest.raises(LastreamError, match=words):
        TaughtOutline(spoil(scene(SHAPES["nut"], rng)))
