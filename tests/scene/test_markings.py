"""In a still, what is on a face belongs to its part, and what lies in a dish does not."""

import cmath

import pytest

from lastream.pipeline import Pipeline
from tests.scenes import canvas, disc, expose, paint, ring

LOOSE = [(190, 120), (280, 110), (305, 215), (170, 205), (245, 265)]


def diameters(image, size_px=None):
    job = size_px and {"part": {"outer_diameter_px": {"min": size_px - 2, "max": size_px + 2}}}
    return sorted(round(part.outer_diameter_px) for part in Pipeline(job).inspect(expose(image)).parts)


@pytest.mark.parametrize("size_px", [None, 120])
@pytest.mark.parametrize("mark", [disc(12), ring(14, 11)])
def test_print_and_stamps_belong_to_the_part(mark, size_px):
    image = canvas(60, (340, 480))
    for x in (110, 330):
        paint(paint(paint(image, x, 170, disc(60), 200), x + 25, 150, mark, 120), x - 28, 160, mark, 120)
    assert diameters(image, size_px) == [120, 120]


@pytest.mark.parametrize("size_px", [None, 300])
@pytest.mark.parametrize("holes", [(0, 3), range(6), range(5)])
def test_bolt_holes_belong_to_the_flange(holes, size_px):
    image = paint(canvas(60, (340, 480)), 240, 170, ring(150, 50), 200)
    for hole in holes:
        spoke = cmath.rect(110, 0.2 + hole * cmath.pi / 3)
        paint(image, 240 + spoke.real, 170 + spoke.imag, disc(12), 60)
    assert diameters(image, size_px) == [300]


@pytest.mark.parametrize("size_px", [None, 44])
@pytest.mark.parametrize(
    ("outside", "floor", "level", "count"), [(40, 120, 220, 1), (40, 120, 220, 5), (20, 220, 20, 4)]
)
def test_parts_in_a_dish_or_a_window_stay_parts(outside, floor, level, count, size_px):
    image = paint(canvas(outside, (340, 480)), 240, 170, disc(140), floor)
    for x, y in LOOSE[:count]:
        paint(paint(image, x, y, disc(22), level), x + 10, y, disc(6), 150)
    assert [size for size in diameters(image, size_px) if size < 200] == [44] * count
