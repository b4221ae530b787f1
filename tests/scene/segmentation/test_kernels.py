"""The segmenter's vectorised kernels against slow, obvious twins."""

import cv2
import numba
import numpy as np
import pytest

from lastream.imaging.planes import PlaneMaker
from lastream.imaging.pyramid import PyramidMaker
from lastream.imaging.ranks import quantile, value_at_rank
from lastream.kernels.simd import load
from lastream.scene.segmentation import pattern
from lastream.scene.segmentation.background import Background
from lastream.scene.segmentation.grid import Grid, square
from lastream.scene.segmentation.polygons import fill_polygon


def poll(relief, copies, grain, row, column):
    """Return the state and the fill level of one cell."""
    tones, levels, depths, covered = (plane.astype(int) for plane in relief)
    nearby = cv2.dilate(relief.depths, np.ones((3, 3))).astype(int)
    tone, own = tones[row, column], levels[row, column]
    places = [(row + dy, column + dx) for dx, dy in copies[row // pattern.BLOCK, column // pattern.BLOCK].tolist()]
    voters = [(i, j) for i, j in places if 0 <= i < len(tones) and 0 <= j < tones.shape[1] and not covered[i, j]][:8]
    least = {at: max(min(own, levels[at]) - tone, 2 * grain) for at in voters}
    agreeing = [at for at in voters if 2 * nearby[at] >= least[at]]
    needed = max(0.45 * len(voters), min(len(voters), 2), 1)
    if len(agreeing) < needed or (depths[row, column] < grain and not covered[row, column]):
        return 0, 0
    exact = sum(2 * depths[at] >= least[at] for at in agreeing) >= needed
    shown = sum(2 * (levels[at] - tone) >= nearby[at] for at in agreeing) >= needed
    return 1 + 2 * exact + 4 * shown, min(own, sorted(levels[at] for at in agreeing)[len(agreeing) // 2])


@pytest.mark.parametrize("count", [3, 24])
def test_copies_are_polled_as_cell_by_cell(count):
    rng = np.random.default_rng(0)
    shape = (21, 30)
    levels, depths = rng.integers(100, 200, shape, np.uint8), rng.integers(0, 90, shape, np.uint8)
    depths[rng.random(shape) < 0.6] = 0
    relief = pattern.Relief(levels - depths, levels, depths, (rng.random(shape) < 0.2).view(np.uint8))
    copies = rng.integers(-14, 15, (6, 8, count, 2), np.int16)
    found = np.zeros((2, *shape), np.uint8)
    pattern.poll_copies(pattern._packed(relief), relief.tones, copies, 6, True, np.empty((8, 16), np.int16), *found)
    expected = np.array([poll(relief, copies, 6, *cell) for cell in np.ndindex(shape)])
    assert len(np.unique(expected[:, 0])) > 3
    assert np.array_equal(found.reshape(2, -1).T, expected)


@pytest.mark.parametrize("channels", [(), (3,), (4,)])
@pytest.mark.parametrize("size", [(1283, 722), (321, 181)])
def test_the_cells_from_the_pyramid_are_those_from_the_image(channels, size):
    coarse = np.random.default_rng(0).integers(0, 256, (18, 32, *channels), np.uint8)
    image = cv2.resize(coarse, size)
    grid = Grid(*size, None)
    planes = PlaneMaker()(image)
    shared = grid.reduce(image, 255, PyramidMaker(planes.shape, 4)(planes))
    assert np.abs(shared.astype(int) - grid.reduce(image)).max() <= (4 if channels else 0)


@numba.njit
def filled(corners, left, top, mask):
    fill_polygon(corners, left, top, mask)
    return mask


def traced_and_convex_polygons():
    rng = np.random.default_rng(0)
    noise = cv2.blur(rng.random((60, 60)), (3, 3))
    yield from cv2.findContours((noise > 0.5).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    for corners in rng.integers(0, 60, (100, 5, 2), np.int32):
        yield cv2.convexHull(corners)


def test_polygons_are_filled_as_opencv_fills_them():
    for polygon in traced_and_convex_polygons():
        left, top, width, height = cv2.boundingRect(polygon)
        expected = cv2.fillPoly(np.zeros((height, width), np.uint8), [polygon], 1, offset=(-left, -top))
        assert np.array_equal(filled(polygon.reshape(-1, 2), left, top, np.zeros_like(expected)), expected)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 3, 70), (3, 20, 64), (3, 9, 131)])
def test_the_backgrounds_limits_allow_for_shake_and_glints(shape):
    planes = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    background = Background(planes.astype(np.float32), np.zeros(shape[1:], np.uint8), None, forgets=True)
    difference = background.compare(planes, None)
    low = np.array([cv2.erode(plane, square(5)) for plane in planes], int)
    high = np.array([cv2.dilate(plane, square(5)) for plane in planes], int)
    glint = (high - low) // 8
    assert np.array_equal(difference.low, (low - glint).clip(0, 255))
    assert np.array_equal(difference.high, (high + glint).clip(0, 255))


@pytest.mark.parametrize("count", [1, 2, 50, 51])
def test_the_median_of_bytes_is_numpys(count):
    levels = np.random.default_rng(count).integers(0, 256, count, np.uint8)
    assert pattern.median_level(levels) == np.median(levels)


@numba.njit
def both_quantiles(values, count, share):
    return value_at_rank(load(values, 0, 32), int(share * 32)), quantile(values, count, share)


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.99])
def test_quantiles_are_those_of_sorting(share):
    values = np.random.default_rng(0).integers(-20, 20, 64).astype(np.float32)  # with ties
    expected = [np.sort(values[:count])[int(share * count)] for count in (32, 53)]
    assert both_quantiles(values, 53, share) == pytest.approx(expected, abs=0.003)
