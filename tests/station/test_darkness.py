import numpy as np
import pytest

from lastream.sources import SourceSettings
from lastream.station.darkness import Darkness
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
    image, red = field(1, 1), field(1, 1, shape=(480, 640, 3))
    image[200:216, 300:316] = 200
    red[..., 2] = 12
    assert not is_dark(image) and not is_dark(red)


@pytest.mark.parametrize("colour", [False, True])
def test_the_simulated_belt_dim_and_unlit(colour):
    assert not is_dark(belt(gain=0.2, parts_in_view=0, colour=colour).render(0))
    assert is_dark(belt(gain=0.05, colour=colour).render(30))


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (7, 3, 3)])
def test_any_size(shape):
    assert is_dark(np.zeros(shape, np.uint8))
