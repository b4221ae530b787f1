"""Washers with one flaw each, for tests.scenes.paint. The good one is 80 px across with a bore of 40."""

import numpy as np

from tests.scenes import disc, oval, ring

WASHER = ring(40, 20)


def spot(radius, away, turn):
    """A disc whose centre lies `away` from the part's, at the angle `turn`."""
    return lambda dx, dy: disc(radius)(dx - away * np.cos(turn), dy - away * np.sin(turn))


def plus(shape, more):
    return lambda dx, dy: np.maximum(shape(dx, dy), more(dx, dy))


def minus(shape, less):
    return lambda dx, dy: np.minimum(shape(dx, dy), -less(dx, dy))


def slit(width, turn):
    """A straight cut from the centre outwards, at the angle `turn`."""

    def depth(dx, dy):
        place = (dx + 1j * dy) * np.exp(-1j * turn)
        return np.minimum(width / 2 - abs(place.imag), place.real)

    return depth


def flawed(kind, rim, height, turn):
    """A washer with a burr or a chip of radius 4, which stands out of a rim or cuts into it by `height`."""
    radius, outwards = (40, 1) if rim == "outer" else (20, -1)
    if kind == "burr":
        return plus(WASHER, spot(4, radius + outwards * (height - 4), turn))
    return minus(WASHER, spot(4, radius + outwards * (4 - height), turn))


OVAL_RING = minus(oval(54, 46, 0.5), oval(46, 38, 0.5))
