"""Still pictures with exactly known shapes, which are painted by area coverage and then blurred and made noisy."""

import cv2
import numpy as np


def canvas(level=70, size=(240, 320)):
    return np.full(size, level, np.float64)


def paint(image, x, y, depth, level=190):
    """Paint a shape centred on (x, y), and return the image. `depth(dx, dy)` is the distance inside the shape."""
    rows, columns = np.indices(image.shape)
    offsets = (-1 / 3, 0, 1 / 3)
    cover = np.mean(
        [np.clip(0.5 + 3 * depth(columns + u - x, rows + v - y), 0, 1) for u in offsets for v in offsets], 0
    )
    image += cover * (level - image)
    return image


def disc(radius):
    return lambda dx, dy: radius - np.hypot(dx, dy)


def ring(outer, inner, offset=0.0):
    return lambda dx, dy: np.minimum(disc(outer)(dx, dy), -disc(inner)(dx - offset, dy))


def oval(long, short, turn):
    def depth(dx, dy):
        along = (dx + 1j * dy) * np.exp(-1j * turn)
        return short * (1 - np.hypot(along.real / long, along.imag / short))

    return depth


def polygon(radius, sides, turn):
    def depth(dx, dy):
        from_side = (np.arctan2(dy, dx) - turn) % (2 * np.pi / sides) - np.pi / sides
        return radius * np.cos(np.pi / sides) - np.hypot(dx, dy) * np.cos(from_side)

    return depth


def toothed(radius, teeth, depth):
    """A gear. `depth` is half a tooth's height, as a share of the radius."""
    return lambda dx, dy: radius * (1 + depth * np.cos(teeth * np.arctan2(dy, dx) + 1)) - np.hypot(dx, dy)


def expose(image, blur=0.8, noise=2.0, seed=0):
    """Return the 8-bit picture that a camera would take, with blur and noise."""
    noisy = cv2.GaussianBlur(image, (0, 0), blur) + np.random.default_rng(seed).normal(0, noise, image.shape)
    return np.clip(np.rint(noisy), 0, 255).astype(np.uint8)


def grid_of_discs(columns, rows, radius=9, pitch=24):
    tile = cv2.GaussianBlur(paint(canvas(size=(pitch, pitch)), pitch / 2, pitch / 2, disc(radius)), (0, 0), 0.8)
    return np.tile(tile, (rows, columns)).round().astype(np.uint8)


def assert_found(circles, truth, tolerance):
    """Assert that exactly the true circles were found, each within the tolerance in x, y and radius."""
    assert len(circles) == len(truth), circles
    found = np.array([circle[:3] for circle in circles])
    for true in truth:
        assert np.abs(found - true).max(axis=1).min() <= tolerance, (true, circles)
