"""The part model's kernels against plain NumPy, and the scans that the part's tones steer."""

import cv2
import numpy as np
import pytest

from lastream import Pipeline
from lastream.detection.finder import Finder
from lastream.detection.part_statistics import SAME_SIZE, STATISTICS, TONE_SLACK, VIEW, estimate
from lastream.detection.tones import MODEL

ORANGE, BLUE = (30, 130, 230), (230, 120, 40)


def random_views(count, radius, seed):
    """Views of `count // 2` parts whose radius grows down the picture, as under perspective."""
    rng = np.random.default_rng(seed)
    views = np.zeros(count, VIEW)
    views["centre"] = rng.uniform(0, 2000, count) + 1j * rng.uniform(0, 2000, count)
    views["radius"] = radius * (0.9 + 1e-4 * views["centre"].imag) + rng.normal(0, 0.2, count)
    views["log_radius"] = np.log(views["radius"])
    views["oval"] = radius * (0.1 + 0.03 * rng.normal(size=count) + 0.03j * rng.normal(size=count))
    views["key"] = 1000 * seed + np.arange(count) // 2
    tones = rng.normal(size=(count, 2, 16, 3)) @ [[0.2, 0.05, 0], [0, 0.03, 0.01], [0, 0, 0.02]] + (5, 0.3, -0.2)
    views["tone"] = tones.mean(axis=2)
    views["products"] = np.einsum("vrpa,vrpb->vrab", tones, tones) / 16
    return views


def estimated(views, taught=None):
    learned, model = np.zeros(1, STATISTICS), np.zeros(1, MODEL)
    estimate(views, SAME_SIZE, np.zeros(1, STATISTICS) if taught is None else taught, learned, model)
    return learned, model[0]


def test_the_estimate_is_of_the_kind_that_covers_most_and_agrees_with_numpy():
    parts, specks = random_views(60, 40, seed=1), random_views(100, 10, seed=2)
    (learned,), model = estimated(np.concatenate([specks, parts], dtype=VIEW))

    assert learned["parts"] == 30
    assert learned["radius"] == pytest.approx(parts["radius"].mean())
    assert learned["slope"] == pytest.approx(40e-4j, abs=2e-4)
    ovals = parts["oval"] / parts["radius"]
    assert learned["oval"] == pytest.approx(ovals.mean())
    assert learned["oval_variance"] == pytest.approx(ovals.var() / 2)
    tone = parts["tone"].mean(axis=0)
    covariance = parts["products"].mean(axis=0) - tone[:, :, None] * tone[:, None, :]
    assert learned["tone_covariance"] == pytest.approx(covariance)
    widened = covariance + np.diag(TONE_SLACK**2) * (1 + 4 / 30)
    assert model["whitening"] == pytest.approx(np.linalg.inv(np.linalg.cholesky(widened)))


def test_a_taught_model_stands_without_views_and_ignores_views_of_another_size():
    taught, _ = estimated(random_views(60, 40, seed=1))
    for views in (np.zeros(0, VIEW), random_views(100, 10, seed=2)):
        learned, _ = estimated(views, taught)
        for name in STATISTICS.names:
            assert learned[name] == pytest.approx(taught[name]), name


def scratched_belt():
    image, rng = np.full((360, 1600, 3), 70, np.uint8), np.random.default_rng(0)
    for x, y, dx, dy in rng.uniform((0, 0, -20, -20), (1600, 360, 20, 20), (1600, 4)).astype(int):
        cv2.line(image, (x, y), (x + dx, y + dy), (130, 130, 130), 2, cv2.LINE_AA)
    return image


def frames_with_newcomer(colour, place, learning_frames, more_frames):
    """A row of orange ovals rides a scratched belt. Once they are learned, a disc lands on it beside the row."""
    belt = scratched_belt()
    for index in range(learning_frames + more_frames):
        image = np.roll(belt, 6 * index, axis=1)[:, :640].copy()
        for x in range(6 * index % 110 - 110, 750, 110):
            cv2.ellipse(image, (x, 50), (30, 24), 0, 0, 360, ORANGE, -1, cv2.LINE_AA)
        if index >= learning_frames:
            cv2.circle(image, (place[0] + 6 * (index - learning_frames), place[1]), 26, colour, -1, cv2.LINE_AA)
        yield image


@pytest.mark.parametrize(("colour", "frames"), [(ORANGE, 6), (BLUE, 12)])
@pytest.mark.parametrize("place", [(60, 180), (300, 300), (480, 240)])
def test_a_part_that_lands_in_clutter_is_found_in_time_whatever_its_colour(colour, frames, place):
    pipeline = Pipeline()
    for image in frames_with_newcomer(colour, place, 60, frames):
        circles = pipeline.step(image).circles
    x = place[0] + 6 * (frames - 1)
    assert any(abs(circle.x - x) < 1.5 and abs(circle.y - place[1]) < 1.5 for circle in circles)


def test_distinct_tones_spare_much_of_the_clutter_from_being_scanned(monkeypatch):
    def linked_edges(is_distinct):
        counts, find = [], Finder.find

        def counting_find(finder, *arguments, **keywords):
            finder.model["distinct_share"] *= is_distinct
            rims = find(finder, *arguments, **keywords)
            drawn = [grid["drawn"].any() for grid in finder.attention.grids]
            counts.append(np.dot(drawn, [(scanner.marks // 64 == 1).sum() for scanner in finder._scanners]))
            return rims

        with monkeypatch.context() as patch:
            patch.setattr(Finder, "find", counting_find)
            pipeline = Pipeline()
            for image in frames_with_newcomer(None, None, 100, 0):
                pipeline.step(image)
        return sum(counts[-48:])

    assert 0 < linked_edges(is_distinct=True) < 0.7 * linked_edges(is_distinct=False)
