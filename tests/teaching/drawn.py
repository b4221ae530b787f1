"""Drawn parts at any turn, each in a picture of its own, and recipes taught on them."""

import cv2
import numpy as np

import lastream
from lastream.config import Config
from lastream.teaching.learning import learn
from lastream.teaching.samples import Samples
from tests.parts import minus, plus, spot
from tests.scenes import canvas, disc, expose, paint, ring

BELT, SIDE = 60, 220
WHITE, RED = (205, 205, 205), (50, 50, 190)


def picture(draw, seed, fault="", light=1.0, belt=BELT):
    """`draw(fault)` gives layers of a shape and a colour, which are turned together."""
    rng = np.random.default_rng(seed)
    (x, y), turn = SIDE / 2 + rng.uniform(-8, 8, 2), np.exp(2j * np.pi * rng.uniform())
    image = np.dstack([canvas(belt, (SIDE, SIDE))] * 3)
    for shape, colour in draw(fault):

        def turned(dx, dy, shape=shape):
            place = (dx + 1j * dy) * turn
            return shape(place.real, place.imag)

        cover = paint(canvas(0, (SIDE, SIDE)), x, y, turned, 1)[..., None]
        image += cover * (np.array(colour) - image)
    return expose(light * image, seed=seed)


def bar(x, y, half_width, half_height):
    return lambda dx, dy: np.minimum(half_width - abs(dx - x), half_height - abs(dy - y))


def tablet(fault):
    marks = {"speck": [(spot(2, 45, 0), (90,) * 3)], "stain": [(spot(7, 20, 0), (150, 205, 215))]}
    return [(disc(50), (185, 200, 215) if fault == "tint" else WHITE), *marks.get(fault, [])]


def cap(fault):
    """Its print is five like strokes and a rule, so that a missing one leaves only what is normal elsewhere."""
    strokes = [bar(x, -12, 3, 14) for x in (-36, -22, -2, 12, 34) if not (fault == "stroke" and x == 12)]
    strokes.append(bar(10, 24, 30, 3))
    if fault == "mirrored":
        strokes = [lambda dx, dy, stroke=stroke: stroke(-dx, dy) for stroke in strokes]
    return [(disc(70), RED), *((stroke, WHITE) for stroke in strokes)]


def flange(fault, angles=(0, 72, 144, 216, 288), tone=None):
    shape, balls = ring(85, 25), []
    for n, angle in enumerate(np.radians(angles)[fault == "missing" :]):
        first = fault if n == 0 else ""
        hole = spot(9 if first == "small" else 10, 58 + 1.5 * (fault == "pitch"), angle + 0.03 * (first == "moved"))
        balls += [(hole, tone)] if tone else []
        shape = shape if tone else minus(shape, hole)
    return [(shape, WHITE), *balls]


def gear(fault):
    shape, teeth = ring(72, 24 if fault == "bore" else 22), 17 if fault == "fewer" else 18
    for n in range(fault == "missing", teeth):

        def tooth(dx, dy, turn=np.exp(-2j * np.pi * n / teeth)):  # noqa: B008
            place = (dx + 1j * dy) * turn
            return bar(72, 0, 12, 6)(place.real, place.imag)

        shape = plus(shape, tooth)
    return [(shape, WHITE)]


def biscuit(fault):
    def rough(dx, dy):
        angle = np.arctan2(dy, dx)
        return 66 + 6 * np.cos(2 * angle) + 5 * np.cos(4 * angle + 1) + 2 * np.cos(9 * angle) - np.hypot(dx, dy)

    size = 0.85 if fault == "small" else 1
    shape = minus(rough, spot(18, 62, 2)) if fault == "bitten" else lambda dx, dy: rough(dx / size, dy / size)
    return [(shape, (110, 170, 215))]


def teach(images, config=None):
    seen = Samples(Config.model_validate(config or {}), len(images))
    pipeline = lastream.Pipeline(seen.job)
    for number, image in enumerate(images):
        for part in pipeline.inspect(image).parts:
            seen.add(part, str(number))
    return learn(seen.samples, seen.job.calibration)


def judged(result, images, config=None):
    """The one part of each image."""
    pipeline = lastream.Pipeline({**(config or {}), "part": result.recipe})
    found = [pipeline.inspect(image).parts for image in images]
    assert {len(parts) for parts in found} == {1}
    return [parts[0] for parts in found]


def save(folder, images):
    folder.mkdir()
    for number, image in enumerate(images):
        cv2.imwrite(str(folder / f"{number}.png"), image)
    return folder
