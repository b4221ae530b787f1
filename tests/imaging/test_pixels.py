"""The pixel kernels against OpenCV and NumPy, at sizes that do not fill whole vectors."""

from itertools import pairwise

import cv2
import numpy as np
import pytest

from lastream.imaging.edges import edge_map, make_edge_map, normal_of
from lastream.imaging.planes import PlaneMaker, read_only
from lastream.imaging.pyramid import GAIN_UNIT, PyramidMaker
from tests.imaging.marks import mark
from tests.scenes import canvas, disc, expose, paint

SHAPES = [(1, 45, 97), (3, 301, 163), (3, 64, 64), (1, 70, 41)]


def smooth_noise(shape):
    planes = np.random.default_rng(0).normal(128, 200, shape)
    return read_only(np.stack([cv2.GaussianBlur(plane, (0, 0), 2) for plane in planes]).clip(0, 255).astype(np.uint8))


def test_planes_are_luma_and_chroma():
    image = np.ascontiguousarray(smooth_noise((3, 37, 53)).transpose(1, 2, 0))
    image[:9, :9], image[-9:, -9:] = (255, 0, 0), (0, 0, 255)
    expected = cv2.cvtColor(image, cv2.COLOR_BGR2YCrCb).transpose(2, 0, 1)
    assert np.abs(PlaneMaker()(image).astype(int) - expected).max() <= 2


@pytest.mark.parametrize("shape", SHAPES)
def test_each_level_is_the_mean_of_four_pixels(shape):
    maker = PyramidMaker(shape, 7)
    levels = maker(smooth_noise(shape)).levels[: maker.depth]
    assert len(levels) > 1
    for finer, coarser in pairwise(levels):
        count, height, width = coarser.shape
        blocks = finer[:, : 2 * height, : 2 * width].reshape(count, height, 2, width, 2)
        assert np.array_equal(coarser, (blocks.sum(axis=(2, 4)) + 2) // 4)


@pytest.mark.parametrize("shape", SHAPES)
def test_marks_are_the_ridges_of_the_strongest_gradient(shape):
    planes = smooth_noise(shape)
    pyramid = PyramidMaker(shape, 1)(planes)
    edges = make_edge_map(*shape[1:])
    pyramid.noise[0] = 10
    pyramid.gains[0] = (GAIN_UNIT, 6, 9)
    marks = mark(pyramid, edges)

    gx = np.array([cv2.Sobel(plane, cv2.CV_16S, 1, 0) for plane in planes])
    gy = np.array([cv2.Sobel(plane, cv2.CV_16S, 0, 1) for plane in planes])
    lengths = np.maximum(abs(gx), abs(gy)) + 3 * np.minimum(abs(gx), abs(gy)) // 8
    strengths = lengths * pyramid.gains[0, : shape[0], None, None] // GAIN_UNIT
    strongest_plane = strengths.argmax(0)[None]
    gx, gy, strength = (np.take_along_axis(values, strongest_plane, 0)[0] for values in (gx, gy, strengths))
    is_peak_in_y, is_peak_in_x = (
        (strength > np.roll(strength, 1, axis)) & (strength >= np.roll(strength, -1, axis)) for axis in (0, 1)
    )
    is_ridge = np.where(abs(gx) >= abs(gy), is_peak_in_x, is_peak_in_y)
    states = is_ridge * (strength > 22) * (2 + (strength > 36))  # 2 for a weak edge, 3 for a strong one
    expected = np.pad(states[2:-2, 2:-2], 2)
    assert np.array_equal(marks[:, : shape[2]] // 64, expected)
    assert not marks[:, shape[2] :].any()

    rows, columns = np.nonzero(expected)
    normals = np.array([complex(*normal_of(each)) for each in marks[rows, columns]])
    true_normals = np.exp(1j * np.arctan2(gy, gx)[rows, columns])
    errors = np.angle((normals / true_normals) ** 2) / 2  # squared, as a normal may point either way
    assert np.degrees(np.abs(errors)).max() < 2


@pytest.mark.parametrize("noise", [0, 2, 8])
def test_thresholds_follow_the_noise(noise):
    rows, columns = np.nonzero(edge_map(expose(paint(canvas(), 160, 120, disc(50)), noise=noise)))
    on_rim = abs(np.hypot(columns - 160, rows - 120) - 50) < 1.2
    assert 0.85 * 2 * np.pi * 50 < on_rim.sum() < 1.1 * 2 * np.pi * 50
    assert (~on_rim).sum() < 0.0015 * 240 * 320  # 0.01 % of pixels are seeds, each with a short chain
