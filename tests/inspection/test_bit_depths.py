"""Checks and training give the same results whatever share of 16 bits a camera fills."""

from functools import cache

import cv2
import numpy as np
import pytest

import lastream
from lastream.inspection.recipe import Recipe
from lastream.sources.job_pictures import Picture
from lastream.values.frame import Frame
from tests.inspection.test_faces import washer
from tests.outlines import SHAPES, printed, scene

DEPTHS = [(8, 10), (8, 16), (10, 8), (12, 12), (12, 16), (16, 10)]  # of the good picture, and of the frame


def at_depth(image, bits):
    return image if bits == 8 else np.rint(image * ((2**bits - 1) / 255)).astype(np.uint16)


def drawn(shape, angle_deg=0.0):
    return scene(shape, np.random.default_rng(3), angle_deg=angle_deg, side=200)


# For each check: the good picture, then a good and a bad part.
PICTURES = {
    "outline": lambda: (drawn(SHAPES["bolt"]), drawn(SHAPES["bolt"], 70), drawn(SHAPES["nut"])),
    "landmarks": lambda: (drawn(printed), drawn(printed, 70), drawn(SHAPES["nut"])),
    "face": lambda: (washer(), washer("", 70), washer("wrong_logo", 70)),
    "surface": lambda: (washer(), washer("", 70), washer("stain", 70)),
}


@cache
def inspected(key, picture_bits, frame_bits, gain=1.0):
    picture, *images = PICTURES[key]()
    recipe = Recipe(**{key: {"picture": Picture.of(at_depth(picture, picture_bits))}})
    pipeline = lastream.Pipeline({"part": recipe})
    dimmed = (np.rint(image * gain).astype(np.uint8) for image in images)
    frames = (Frame(at_depth(image, frame_bits), white_level=2**frame_bits - 1) for image in dimmed)
    return [part for frame in frames for part in pipeline.inspect(frame).parts]


def observed(part):
    return {name: value for observation in part.observations for name, value in observation.values.items()}


@pytest.mark.parametrize("depths", DEPTHS, ids=str)
@pytest.mark.parametrize("key", PICTURES)
def test_a_check_reads_the_same_at_any_depth(key, depths):
    parts, expected = inspected(key, *depths), inspected(key, 8, 8)
    assert [part.verdict for part in parts] == ["PASS", "FAIL"]
    assert [part.reasons for part in parts] == [part.reasons for part in expected]
    assert observed(parts[0]) == pytest.approx(observed(expected[0]), rel=0.02, abs=0.05)


def test_a_dark_frame_keeps_its_white_level():
    """At this gain, 12-bit pixels alone would pass for 10-bit ones, and the face would read four times as bright."""
    deep, expected = (observed(inspected("surface", 8, bits, 0.24)[0])["surface_mean"] for bits in (12, 8))
    assert deep == pytest.approx(expected, abs=0.2)
    found = lastream.SurfaceCheck(washer()).check(at_depth(washer(gain=0.24), 12), white_level=4095)
    assert found.features.mean == pytest.approx(expected, abs=1)


def test_training_has_one_white_level_for_all_its_examples(tmp_path):
    def densities(bits):
        for name, level in (("dark", 60), ("bright", 240)):
            folder = tmp_path / str(bits) / name
            folder.mkdir(parents=True)
            for length in (39, 40, 41):
                bar = np.pad(np.full((20, length), level, np.uint8), 20)
                cv2.imwrite(str(folder / f"{length}.png"), at_depth(bar, bits))
        return [taught.mean[0] for taught in lastream.train(tmp_path / str(bits), ["optical_density"]).model.classes]

    assert densities(12) == pytest.approx(densities(8), abs=0.005)
