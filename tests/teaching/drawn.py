"""Drawn parts at any turn, each in a picture of its own, and recipes taught on them."""

import cv2
import numpy as np

import lastream
from lastream.config import Config
from lastream.teaching.learning import learn
from lastream.teaching.samples import SampleCollector
from tests.parts import minus, plus, spot
from tests.scenes import canvas, disc, expose, paint, ring

BELT, SIDE = 60, 220
WHITE, RED = (205, 205, 205), (50, 50, 190)


def picture(draw, seed, fault="", light=1.0, belt=BELT):
    """Draw one part at a random place and turn. `draw(fault)` returns its layers, each a shape and a colour."""
    rng = np.random.default_rng(seed)
    x, y = SIDE / 2 + rng.uniform(-8, 8, 2)
    turn = np.exp(2j * np.pi * rng.uniform())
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
    """Its print is five like strokes and a rule, so a missing stroke leaves only what is normal elsewhere."""
    strokes = [bar(x, -12, 3, 14) for x in (-36, -22, -2, 12, 34) if not (fault == "stroke" and x == 12)]
    strokes.append(bar(10, 24, 30, 3))
    if fault == "mirrored":
        strokes = [lambda dx, dy, stroke=stroke: stroke(-dx, dy) for stroke in strokes]
    return [(disc(70), RED), *((stroke, WHITE) for stroke in strokes)]


def flange(fault, angles=(0, 72, 144, 216, 288), tone=None):
    """A ring with holes at these angles or, with a `tone`, balls of that colour."""
    shape = ring(85, 25)
    balls = []
    pitch_radius = 59.5 if fault == "pitch" else 58
    for n, angle in enumerate(np.radians(angles[1:] if fault == "missing" else angles)):
        radius = 9 if n == 0 and fault == "small" else 10
        shift = 0.03 if n == 0 and fault == "moved" else 0
        hole = spot(radius, pitch_radius, angle + shift)
        if tone:
            balls.append((hole, tone))
        else:
            shape = minus(shape, hole)
    return [(shape, WHITE), *balls]


def gear(fault):
    shape = ring(72, 24 if fault == "bore" else 22)
    teeth = 17 if fault == "fewer" else 18
    for n in range(1 if fault == "missing" else 0, teeth):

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
    """Learn a recipe from these images, without the steps that `lastream.teach` adds round that."""
    seen = SampleCollector(Config.model_validate(config or {}), len(images))
    pipeline = lastream.Pipeline(seen.job)
    for number, image in enumerate(images):
        for part in pipeline.inspect(image).parts:
            seen.add(part, str(number))
    return learn(seen.samples, seen.job.calibration)


def judged(result, images, config=None):
    """Judge the images by the taught recipe, and return the one part of each."""
    pipeline = lastream.Pipeline({**(config or {}), "part": result.recipe})
    found = [pipeline.inspect(image).parts for image in images]
    assert {len(parts) for parts in found} == {1}
    return [parts[0] for parts in found]


def save(folder, images):
    folder.mkdir()
    for number, image in enumerate(images):
        cv2.imwrite(str(folder / f"{number}.png"), image)
    return folder
