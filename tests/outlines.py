"""Pictures of parts in known poses, some of them under a cover that has edges of its own."""

import cv2
import numpy as np

OVERSAMPLING = 4  # samples across a pixel


def box(z, x, y, half_length, half_width):
    return (abs(z.real - x) < half_length) & (abs(z.imag - y) < half_width)


def hexagon(z):
    return np.maximum(abs(z.imag), abs(z.real) * 0.866 + abs(z.imag) / 2) < 0.866


def washer(z):
    return (abs(z) < 1) & (abs(z) > 0.5)


MARKS = (0.6 + 0.1j, -0.2 + 0.62j, -0.6 - 0.2j, 0.15 - 0.6j, 0.05 + 0.05j)


def printed(z, places=MARKS):
    """A disc with five different marks."""
    a, b, c, d, e = (z - place for place in places)
    ink = box(a, 0, 0, 0.16, 0.05) | box(a, 0, 0, 0.05, 0.16) | box(b, 0, 0, 0.12, 0.12) | hexagon(e / 0.09)
    ink |= box(c, 0, 0.1, 0.15, 0.05) | box(c, -0.1, 0, 0.05, 0.15) | box(d, 0, 0, 0.18, 0.06)
    return (abs(z) < 1) * (1 - 0.6 * ink)


# Each says whether there is material at the complex positions z, in radii. The filled outline's centroid is at 0.
SHAPES = {
    "nut": lambda z: hexagon(z) & (abs(z) > 0.45),
    "bolt": lambda z: box(z, 0.5902, 0, 0.1801, 0.42) | box(z, -0.2898, 0, 0.7, 0.22),
    "plate": lambda z: box(z, 0, 0, 0.8, 0.6),
    "keyway": lambda z: washer(z) & ~box(z, 0.5, 0, 0.22, 0.15),
    "bracket": lambda z: box(z, 0.1761, -0.2739, 0.7, 0.25) | box(z, -0.2739, 0.1761, 0.25, 0.7),
}
SYMMETRY = {"nut": 6, "bolt": 1, "plate": 2, "keyway": 1, "bracket": 1}


def scene(shape, rng, centre=None, angle_deg=0.0, radius=40, hidden=0.0, side=None, spare=None):
    """Return a picture of one part on a grainy belt.

    `hidden` is the share of its outline under a cover. The cover keeps clear of `spare`, a position on the part.
    """
    side = side or int(3.2 * radius)
    centre = complex(side / 2, side / 2) if centre is None else centre
    axis = ((np.arange(side * OVERSAMPLING) + 0.5) / OVERSAMPLING - 0.5).astype(np.float32)
    z = ((axis + 1j * axis[:, None] - centre) / radius * np.exp(-1j * np.radians(angle_deg))).astype(np.complex64)
    material = shape(z).astype(np.float32)
    levels = 50 + rng.uniform(110, 150) * material
    if hidden:
        levels = cover(levels, z, material > 0, hidden, spare, rng)
    image = cv2.GaussianBlur(cv2.resize(levels, (side, side), interpolation=cv2.INTER_AREA), (0, 0), 0.8)
    grain = cv2.GaussianBlur(rng.normal(0, 14, image.shape), (0, 0), 1.5)
    return np.clip(image + grain + rng.normal(0, 2, image.shape), 0, 255).round().astype(np.uint8)


def cover(levels, z, material, share, spare, rng):
    """Slide a striped sheet with a straight or pointed edge over the part, until it hides `share` of the outline."""
    solid = material.astype(np.uint8)
    contours = cv2.findContours(solid, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    points = np.concatenate([contour[:, 0] for contour in contours])
    while True:
        turned = z * np.complex64(np.exp(2j * np.pi * rng.random()))
        depth = turned.real - rng.choice([0, 0.5, 1]) * abs(turned.imag)
        edge = np.quantile(depth[points[:, 1], points[:, 0]], 1 - share)
        if spare is None or not (depth > edge)[abs(z - spare) < 0.35].any():
            stripes = rng.choice([-40, 40]) * ((depth - edge) % 0.4 > 0.25)
            return np.where(depth > edge, rng.uniform(45, 215) + stripes, levels).astype(np.float32)


def posed(shape, rng, radius=40, **options):
    """Return a picture of a part in a random pose, with its true centre and angle."""
    centre = complex(*(1.6 * radius + rng.uniform(-4, 4, 2)))
    angle = rng.uniform(0, 360)
    return scene(shape, rng, centre, angle, radius, **options), centre, angle


def angle_error(found, true, symmetry):
    """Return the difference in degrees between two angles of a part with this order of rotational symmetry."""
    period = 360 / symmetry
    return abs((found - true + period / 2) % period - period / 2)
