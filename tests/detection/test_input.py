"""Every form of image gives the same circles, and bad input gives an error that names the cause."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lastream import Detector, LastreamError, Pipeline, detect
from lastream.kernels import jit
from tests.scenes import assert_found, canvas, disc, expose, paint

TRUTH = [(160.3, 119.6, 40)]
SCENE = paint(canvas(), *TRUTH[0][:2], disc(40))
GREY = expose(SCENE)


def with_hot_pixel(image):
    image[10, 10] = 65535
    return image


def with_glint(image, level):
    image[8:20, 8:20] = level
    return cv2.GaussianBlur(image, (3, 3), 0.5)


FORMS = {
    "one channel": GREY[..., None],
    "BGR": cv2.cvtColor(GREY, cv2.COLOR_GRAY2BGR),
    "BGRA": cv2.cvtColor(GREY, cv2.COLOR_GRAY2BGRA),
    "strided": np.repeat(GREY, 2, axis=1)[:, ::2],
    "column-major": np.asfortranarray(GREY),
    "read-only": np.frombuffer(GREY.tobytes(), np.uint8).reshape(GREY.shape),
    "12 bit": GREY.astype(np.uint16) * 16,
    "16 bit": GREY.astype(np.uint16) * 257,
    "16 bit, big-endian": (GREY.astype(np.uint16) * 200).astype(">u2"),
    "16 bit, BGRA": cv2.cvtColor(GREY.astype(np.uint16) * 16, cv2.COLOR_GRAY2BGRA),
    "16 bit, with a glint": with_glint(GREY.astype(np.uint16) * 4, 65535),
    "16 bit, dark on light, with a glint": with_glint(np.dstack([2000 - GREY.astype(np.uint16) * 4] * 3), 41_000),
    "16 bit, faint, with a hot pixel": with_hot_pixel(GREY.astype(np.uint16) + 30_000),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_circle_and_compiles_nothing(form):
    detector = Detector(min_radius=np.float32(10), max_radius=60)
    signatures = jit.signature_count()
    for index in range(4):
        assert_found(detector.detect(FORMS[form], np.int32(index)), TRUTH, 0.03)
    assert jit.signature_count() == signatures


def test_a_small_bright_part_on_an_uneven_dark_ground_is_not_taken_for_a_glint():
    image = paint(canvas(0), 100, 100, disc(10), 40_000) + np.linspace(100, 1500, 320, dtype=np.float32)
    assert_found(detect(cv2.GaussianBlur(image, (0, 0), 0.8).astype(np.uint16)), [(100, 100, 10)], 0.1)


def test_a_mask_of_zeros_and_ones_gives_its_circle():
    mask = (SCENE > 130).astype(np.uint8)
    assert_found(detect(mask), TRUTH, 0.2)
    assert len(Pipeline().inspect(mask).parts) == 1


@pytest.mark.slow
def test_a_method_that_spends_its_budget_says_so(cli, monkeypatch):
    cv2.imwrite("a.png", GREY)
    Path("job.yaml").write_text("detector: {method: paper}")
    assert "Warning" not in cli("inspect", "a.png", "--config", "job.yaml").err
    monkeypatch.setattr("lastream.analysis.classic.problem.BUDGET", 10)
    assert "Warning: a.png: The search ran out" in cli("inspect", "a.png", "--config", "job.yaml").err
    with pytest.warns(UserWarning, match="budget"):
        detect(GREY, method="paper")


@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize("shape", [(1, 1), (1, 1, 3), (2, 500), (500, 3, 3), (5, 5), (480, 640)])
def test_blank_and_tiny_images_have_no_circles(shape, level):
    assert detect(np.full(shape, level, np.uint8)) == []


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 150), st.integers(1, 150), st.sampled_from([1, 3]), st.integers(0, 999))
def test_any_image_gives_finite_circles_in_the_range(height, width, channels, seed):
    rng = np.random.default_rng(seed)
    detector = Detector(min_radius=3, max_radius=60)
    image = rng.integers(0, 30, (height, width, channels), np.uint8)
    for x, y, radius, level in rng.integers([-20, -20, 1, 60], [width + 20, height + 20, 70, 255], (6, 4)).tolist():
        cv2.circle(image, (x, y), radius, (level, 255 - level, level), -1, cv2.LINE_AA)
    for shift in range(4):
        for circle in detector.detect(np.roll(image, 2 * shift, axis=1)):
            assert np.isfinite(circle[:5]).all()
            assert 2.9 < circle.radius < 62
            assert 0 < circle.score <= 1


def test_the_same_seed_gives_the_same_result():
    assert detect(GREY, seed=5) == detect(GREY.copy(), seed=5)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (None, "cv2.imread gives None"),
        ([[0]], "NumPy array, not list"),
        (SCENE, "uint8 or uint16, not float64"),
        (np.zeros((9, 9, 2), np.uint8), "grey, BGR or BGRA"),
        (np.zeros((0, 9), np.uint8), "not 9x0"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), "250,000,000 pixels"),
    ],
)
def test_a_bad_image_is_refused_with_its_cause(image, cause):
    with pytest.raises(LastreamError, match=cause):
        detect(image)


@pytest.mark.parametrize(
    "arguments", [{"min_radius": 0}, {"min_radius": np.nan}, {"max_radius": 5}, {"max_radius": "9"}, {"seed": 0.5}]
)
def test_a_bad_argument_is_refused_by_name(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        detect(GREY, **arguments)
