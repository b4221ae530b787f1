"""A part's base and its shadow are not reported as parts."""

import cv2
import numpy as np
import pytest

import lastream
from tests.scenes import canvas, disc, expose, oval, paint


def part_positions(image):
    return [(round(part.x_px), round(part.y_px)) for part in lastream.Pipeline().inspect(image).parts]


@pytest.mark.parametrize("height", [60, 90])
def test_a_jar_seen_obliquely_is_one_part(height):
    def body(dx, dy):
        return oval(62, 24, 0)(dx, dy - np.clip(dy, 0, height))

    with_body = paint(canvas(50, (240, 320)), 160, 70, body, 190)
    image = paint(with_body, 160, 70, oval(56, 20, 0), 110)
    assert part_positions(expose(image)) == [(160, 70)]


def test_a_shadow_far_to_one_side_of_a_coloured_part_is_no_part():
    shade = 1 - 0.4 * cv2.GaussianBlur(paint(canvas(0, (240, 320)), 130, 150, disc(40), 1), (0, 0), 1.5)
    planes = [paint(160 * shade, 160, 110, disc(40), level) for level in (110, 150, 210)]
    assert part_positions(np.dstack([expose(plane) for plane in planes])) == [(160, 110)]
