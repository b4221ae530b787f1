"""Template matching and histograms against their formulas, written out."""

import cv2
import numpy as np
import pytest
from scipy import stats

from lastream.imaging.histogram import histogram, histogram_distance, histogram_features
from lastream.imaging.template import MEASURES, best_match, score_map
from lastream.values.errors import InputError

FORMULAS = {
    "euclidean": lambda g, t: np.sqrt(((g - t) ** 2).sum()),
    "absolute": lambda g, t: np.abs(g - t).sum(),
    "correlation": lambda g, t: (g * t).sum(),
    "normalised": lambda g, t: (g * t).sum() / np.sqrt((g * g).sum() * (t * t).sum()),
}


@pytest.mark.parametrize("shape", [(3, 4), (12, 15)])
@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("measure", MEASURES)
def test_scores_match_the_formulas(measure, centred, shape):
    rng = np.random.default_rng(0)
    image, template = rng.integers(0, 256, (16, 20), np.uint8), rng.integers(0, 256, shape, np.uint8)
    scores = score_map(image.astype(np.uint16) * 257, cv2.merge([template] * 3), measure, centred)
    assert scores.shape == (17 - shape[0], 21 - shape[1])
    for y, x in np.ndindex(scores.shape):
        pair = [each.astype(float) for each in (image[y : y + shape[0], x : x + shape[1]], template)]
        expected = FORMULAS[measure](*(each - centred * each.mean() for each in pair))
        assert scores[y, x] == pytest.approx(expected, rel=1e-4, abs=0.2 if measure == "correlation" else 1e-4)


@pytest.mark.parametrize("measure", MEASURES)
def test_the_best_place_is_found_between_pixels(measure):
    def spot(size, x, y):
        rows, columns = np.ogrid[:size, :size]
        return 40 + 150 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 18)

    match = best_match(spot(60, 31.3, 22.6) + 20, spot(21, 10, 10), measure)
    assert (match.x, match.y) == pytest.approx((31.3, 22.6), abs=0.05)


def test_a_blank_scores_zero_only_when_centred():
    blank, template = np.full((20, 20), 200, np.uint8), 200 - 60 * np.eye(9, dtype=np.uint8)
    assert score_map(blank, template).min() > 0.99
    assert best_match(blank, template).score == best_match(template, blank[:5, :5]).score == 0


def test_a_16_bit_template_is_scaled_to_an_8_bit_image():
    image = np.random.default_rng(0).integers(0, 256, (16, 20), np.uint8)
    assert score_map(image, image[2:9, 3:9].astype(np.uint16) * 257, "absolute")[2, 3] == pytest.approx(0, abs=0.01)


def test_bad_arguments_are_named():
    with pytest.raises(InputError, match="does not fit"):
        score_map(np.zeros((4, 9)), np.zeros((5, 5)))
    with pytest.raises(InputError, match="at least one pixel"):
        histogram(np.zeros((4, 4)), np.zeros((4, 4)))


def test_histogram_features_and_distance_match_those_of_the_pixels():
    rng = np.random.default_rng(1)
    image = rng.gamma(2, 15, (40, 40)).astype(np.uint8)
    mask = rng.random((40, 40)) < 0.6
    pixels = image[mask].astype(float)
    shares = histogram(image.astype(np.uint16) * 257, mask)
    energy = (pixels[:, None] == pixels).mean()
    expected = (pixels.mean(), pixels.var(), stats.skew(pixels), stats.kurtosis(pixels), energy)
    assert histogram_features(shares) == pytest.approx(expected)
    distance = stats.wasserstein_distance(pixels, image.ravel() // 2)
    assert histogram_distance(shares, histogram(image // 2)) == pytest.approx(distance)
    assert histogram_features(histogram(np.full((3, 3), 7, np.uint8))) == (7, 0, 0, 0, 1)
