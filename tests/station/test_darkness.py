"""Telling a dark camera from a dark belt, and a failed lamp from an empty view."""

import cv2
import numpy as np
import pytest

from lastream.sources import SourceSettings
from lastream.station.darkness import Blackout, Darkness
from lastream.values.frame import Frame
from tests.runs import belt


def is_dark(image, white=0):
    return Darkness(SourceSettings().dark_level_percent).is_dark(Frame(image, white_level=white))


def field(level, noise, bits=8, shape=(480, 640)):
    levels = np.random.default_rng(0).normal(level, noise, shape).clip(0, 255) * 2 ** (bits - 8)
    return levels.round().astype(np.uint8 if bits == 8 else np.uint16)


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize(("level", "noise", "dark"), [(0, 0, True), (4, 5, True), (10, 2, False), (10, 0, False)])
def test_a_capped_lens_and_a_dark_belt_at_each_depth(bits, level, noise, dark):
    assert is_dark(field(level, noise, bits), 2**bits - 1) == dark


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_an_unknown_depth_is_learnt_while_there_is_light(bits):
    darkness = Darkness(3)
    assert [darkness.is_dark(Frame(field(level, 1, bits))) for level in (120, 3, 12)] == [False, True, False]


def test_hot_pixels_and_a_caption_are_no_light():
    image = field(2, 1)
    image[::41, ::43] = image[10:40, 20:300] = 255
    assert is_dark(image)


def test_one_bright_part_on_black_or_one_colour_is_light():
    image = field(1, 1)
    red = field(1, 1, shape=(480, 640, 3))
    image[200:216, 300:316] = 200
    red[..., 2] = 12
    assert not is_dark(image) and not is_dark(red)


@pytest.mark.parametrize("colour", [False, True])
def test_the_simulated_belt_dim_and_unlit(colour):
    assert not is_dark(belt(gain=0.2, parts_in_view=0, colour=colour).render(0))
    assert is_dark(belt(gain=0.05, colour=colour).render(30))


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (7, 3, 3)])
def test_an_image_of_any_size_can_be_measured(shape):
    assert is_dark(np.zeros(shape, np.uint8))


def blackout_frames(images):
    """For each image, the frames that the blackout has lasted."""
    darkness = Darkness(3)
    blackout = Blackout(fps=30)
    lasted = []
    for image in images:
        blackout.update(darkness.measure(Frame(image)))
        lasted.append(blackout.frames)
    return lasted


def ride(belt_level, part_level, radius_px=40, step_px=30, lamp=lambda _: 1.0):
    """One part crosses a view of 320 px, and leaves it empty."""
    for index in range(30):
        image = np.full((200, 320), belt_level, np.float32)
        cv2.circle(image, (step_px * index - radius_px, 100), radius_px, part_level, cv2.FILLED)
        yield field(image * lamp(index), 0.7, shape=image.shape)


@pytest.mark.parametrize(("belt_level", "part_level"), [(0, 220), (5, 220), (12, 40), (255, 0)])
@pytest.mark.parametrize(("radius_px", "step_px"), [(12, 30), (40, 70), (95, 20)])
def test_a_black_belt_or_a_backlight_that_empties_is_no_blackout(belt_level, part_level, radius_px, step_px):
    assert not any(blackout_frames(ride(belt_level, part_level, radius_px, step_px)))


@pytest.mark.parametrize(
    ("belt_level", "part_level", "first"),
    [(60, 220, 6), (60, 220, 20), (255, 0, 6), (0, 220, 6), (5, 220, 20)],
    ids=["grey belt", "empty", "backlight", "only the part shows", "black and empty"],
)
def test_a_blackout_is_seen_in_its_first_frame(belt_level, part_level, first):
    lasted = blackout_frames(ride(belt_level, part_level, lamp=lambda index: 0.01 if index >= first else 1))
    assert lasted[first - 1 : first + 3] == [0, 1, 2, 3]


def test_a_lamp_that_fades_is_a_blackout_until_it_is_back():
    lasted = blackout_frames(ride(60, 220, lamp=lambda index: 0.8 ** max(index - 12, 0) if index < 29 else 1))
    assert lasted[28] > 3 and lasted[29] == 0


@pytest.mark.parametrize(("fps", "blinding"), [(60, [False, False, True, True]), (200, [False, False, False, True])])
def test_two_dark_frames_blind_a_camera_unless_they_could_be_flicker(fps, blinding):
    darkness = Darkness(3)
    blackout = Blackout(fps)
    for level, expected in zip((90, 1, 1, 1), blinding, strict=True):
        blackout.update(darkness.measure(Frame(field(level, 1))))
        assert blackout.is_blinding == expected
