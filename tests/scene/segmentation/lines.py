"""A belt that runs to the right under a fixed camera, with any shapes on it. A good washer is 48 px across."""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from lastream.pipeline import Pipeline
from lastream.values.frame import Frame
from tests.scenes import canvas, expose, paint, polygon, ring

WIDTH, HEIGHT = 480, 320
RECIPE = {"outer_diameter_px": {"min": 47, "max": 49}, "inner_diameter_px": {"min": 23, "max": 25}}
REACH = 100  # of any shape from its centre


def bar(length, width, turn=0.0):
    """A rectangle. Like every shape here, it is a function that gives how deep a point lies inside it."""

    def depth(dx, dy):
        along = (dx + 1j * dy) * np.exp(-1j * turn)
        return np.minimum(length / 2 - abs(along.real), width / 2 - abs(along.imag))

    return depth


def piece(offset):
    """What is left of a washer beyond a chord."""
    return lambda dx, dy: np.minimum(WASHER(dx, dy), 0.6 * dx + 0.8 * dy - offset)


def nut(dx, dy):
    return np.minimum(polygon(26, 6, 0.3)(dx, dy), np.hypot(dx, dy) - 10)


WASHER, BOLT = ring(24, 12), bar(60, 12, 0.5)


class Thing(NamedTuple):
    shape: object
    x: int  # in the first frame
    y: int
    level: float = 200
    rides: bool = True  # on the belt; otherwise it is fixed to the machine


def pictures(things, travels, belt=70, grain=4.0, shadow=None, rails=False):
    """Yield a picture for each distance that the belt has gone. `shadow` is the offset of the things' hard shadows."""
    texture = cv2.GaussianBlur(np.random.default_rng(1).normal(size=(HEIGHT, WIDTH)), (0, 0), 1.5)
    ground = belt + grain * texture / texture.std()
    covers = [_cover(thing.shape) for thing in things]
    for index, travel in enumerate(travels):
        image = np.roll(ground, travel, axis=1)
        if rails:
            image[:14], image[-14:] = 180, 20
        laid = [
            (thing.x + travel * thing.rides, thing.y, cover, thing.level)
            for thing, cover in zip(things, covers, strict=True)
        ]
        if shadow:
            for x, y, cover, _ in laid:
                _lay(image, x + shadow[0], y + shadow[1], cover, 0.6 * belt)
        for each in laid:
            _lay(image, *each)
        yield expose(image, seed=index)


@lru_cache
def _cover(shape):
    """The share of each pixel that a shape covers. Painting it takes longer than a frame does."""
    return paint(canvas(0, (2 * REACH, 2 * REACH)), REACH, REACH, shape, 1)


def _lay(image, x, y, cover, level):
    left, top = max(x - REACH, 0), max(y - REACH, 0)
    window = image[top : y + REACH, left : max(x + REACH, 0)]
    window += cover[top - y + REACH :, left - x + REACH :][: window.shape[0], : window.shape[1]] * (level - window)


def pipeline(**sections):
    return Pipeline({"part": RECIPE} | sections)


def run(images, **sections):
    """Return every frame's result, and all records."""
    steps = pipeline(**sections)
    results = [steps.step(Frame(image, index, index / 60)) for index, image in enumerate(images)]
    return results, [record for result in results for record in result.parts] + steps.finish()


def one_each(records, things, travels=(0,)):
    """Assert that each thing that rides the belt has exactly one record, and return those in the things' order."""
    riding = [thing for thing in things if thing.rides]

    def nearest(record):
        place = (record.x_px - travels[record.frame], record.y_px)
        return min(range(len(riding)), key=lambda n: math.dist(place, riding[n][1:3]))

    assert sorted(map(nearest, records)) == list(range(len(riding))), [
        (r.frame, r.x_px, r.y_px, r.outer_diameter_px) for r in records
    ]
    return sorted(records, key=nearest)


def passed(records):
    return [record.verdict == "PASS" for record in records]
