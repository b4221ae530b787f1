from functools import partial
from itertools import combinations

import cv2
import numpy as np
import pytest
from scipy.optimize import least_squares

from lastream import LastreamError, TaughtLandmarks
from lastream.analysis.recognition import landmarks
from tests.outlines import MARKS, SHAPES, angle_error, posed, printed, scene, washer


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def test_correlations_match_pearsons_at_each_turn(rng):
    image = rng.uniform(0, 255, (40, 40)).astype(np.float32)
    seen, taught = (landmarks.rings_at(image, np.array([position]), 6) for position in (12 + 15j, 25 + 22j))
    expected = [np.corrcoef(seen.ravel(), np.roll(taught, turn, 2).ravel())[0, 1] for turn in range(landmarks.TURNS)]
    assert landmarks.correlations(seen, landmarks.at_every_turn(taught))[0, 0] == pytest.approx(expected, abs=1e-5)


def test_the_rigid_fit_matches_a_general_solver(rng):
    taught, noise = rng.normal(0, 20, (2, 6, 2)) @ [1, 1j]
    positions = 5 - 3j + np.exp(0.7j) * taught + noise / 20
    fit = least_squares(lambda p: (p[0] + 1j * p[1] + np.exp(1j * p[2]) * taught - positions).view(float), [0, 0, 0]).x
    assert landmarks.rigid_fit(taught, positions) == pytest.approx(
        (fit[0] + 1j * fit[1], np.exp(1j * fit[2])), abs=1e-4
    )


def test_the_consistent_ones_are_those_that_trying_all_subsets_gives(rng):
    taught = rng.normal(0, 20, (7, 2)) @ [1, 1j]
    positions = taught * 1j + [0, 9, 0, 0, -8j, 0, 0]

    def agrees(subset):
        return all(
            abs(abs(positions[a] - positions[b]) - abs(taught[a] - taught[b])) <= 1 for a, b in combinations(subset, 2)
        )

    largest = next(subset for size in range(7, 0, -1) for subset in combinations(range(7), size) if agrees(subset))
    assert tuple(np.flatnonzero(landmarks.consistent(positions, taught, 1))) == largest == (0, 2, 3, 5, 6)


@pytest.mark.parametrize(("shape", "symmetry"), [(printed, 1), (SHAPES["nut"], 6)])
@pytest.mark.parametrize("hidden", [0, 0.3])
def test_a_part_is_recognised_at_any_turn_but_complete_only_in_full_view(rng, shape, symmetry, hidden):
    taught = TaughtLandmarks(scene(shape, rng))
    for _ in range(10):
        image, centre, angle = posed(shape, rng, hidden=hidden)
        match = taught.find(image)[0]
        assert abs(complex(match.x, match.y) - centre) < 2
        assert angle_error(match.angle_deg, angle, symmetry) < 4
        assert match.complete == (not hidden)


def test_a_cover_between_the_templates_is_seen(rng):
    taught = TaughtLandmarks(scene(printed, rng))
    (match,) = taught.find(cv2.circle(scene(printed, rng), (84, 86), 4, 60, -1))
    assert (match.found, match.complete) == (taught.templates, False)


@pytest.mark.parametrize(
    "other", [partial(printed, places=MARKS[2:] + MARKS[:2]), lambda z: printed(z / 1.2), washer, SHAPES["nut"]]
)
def test_scrambled_marks_and_other_parts_are_refused(rng, other):
    taught = TaughtLandmarks(scene(printed, rng))
    assert not any(taught.find(posed(other, rng)[0]) for _ in range(5))


def test_each_part_in_a_deep_colour_image_is_found_once(rng):
    image = np.hstack([posed(shape, rng)[0] for shape in (printed, washer, printed, printed, SHAPES["bolt"])])
    found = TaughtLandmarks(scene(printed, rng)).find(cv2.cvtColor(image, cv2.COLOR_GRAY2BGR).astype(np.uint16) * 200)
    assert sorted((match.x // 128, match.complete) for match in found) == [(0, True), (2, True), (3, True)]


def test_a_blank_shows_nothing(rng):
    taught = TaughtLandmarks(scene(printed, rng))
    assert taught.find(np.zeros((1, 1), np.uint8)) == taught.find(rng.integers(0, 256, (150, 150), np.uint8)) == []


def test_a_plain_washer_has_no_landmarks(rng):
    with pytest.raises(LastreamError, match="0 corners or marks"):
        TaughtLandmarks(scene(washer, rng))
