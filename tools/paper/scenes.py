"""Synthetic scenes of the kinds in section 4 of the paper, each with its true circles. A seed places the shapes."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

Truth = tuple[float, float, float]  # x, y, radius
Distance = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of points from an outline; negative inside
GROUND, INK = 215, 50  # grey levels


class Canvas:
    """Shapes are drawn from their distance functions, so that their true positions are known exactly."""

    def __init__(self, width: int, height: int, rng: np.random.Generator) -> None:
        self.pixels = np.full((height, width), GROUND, np.float32)
        self.rng = rng
        self.truth: list[Truth] = []

    def paint(self, x: float, y: float, reach: float, distance: Distance, level: float = INK) -> None:
        top, left = max(int(y - reach - 4), 0), max(int(x - reach - 4), 0)
        patch = self.pixels[top : int(y + reach + 5), left : int(x + reach + 5)]
        rows, columns = np.indices(patch.shape)
        patch += np.clip(0.5 - distance(columns + left - x, rows + top - y), 0, 1) * (level - patch)

    def disc(self, x: float, y: float, radius: float, level: float = INK) -> None:
        self.paint(x, y, radius, lambda dx, dy: np.hypot(dx, dy) - radius, level)
        self.truth.append((x, y, radius))

    def wavy(self, x: float, y: float, radius: float, waves: dict[int, float], stroke: float = 0) -> None:
        """Draw an imperfect circle. `waves` has each harmonic's amplitude, as a share of the radius."""
        phases = self.rng.uniform(0, 2 * np.pi, len(waves))

        def distance(dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
            angle = np.arctan2(dy, dx)
            bulge = sum(size * np.cos(n * angle + p) for (n, size), p in zip(waves.items(), phases, strict=True))
            offset = np.hypot(dx, dy) - radius * (1 + bulge)
            return np.abs(offset) - stroke / 2 if stroke else offset

        self.paint(x, y, 1.2 * radius, distance)
        self.truth.append((x, y, radius))

    def polygon(self, x: float, y: float, reach: float, sides: int, level: float = INK) -> None:
        normals = self.rng.uniform(0, 2 * np.pi) + 2 * np.pi * np.arange(sides) / sides
        apothem = reach * np.cos(np.pi / sides)

        def distance(dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
            return np.max([dx * np.cos(normal) + dy * np.sin(normal) for normal in normals], axis=0) - apothem

        self.paint(x, y, reach, distance, level)

    def ellipse(self, x: float, y: float, long: float, short: float, level: float = INK) -> None:
        turn = np.exp(1j * self.rng.uniform(0, np.pi))

        def distance(dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
            point = (dx + 1j * dy) * turn
            return (np.hypot(point.real / long, point.imag / short) - 1) * short

        self.paint(x, y, long, distance, level)

    def positions(self, columns: int, rows: int, min_size: float, max_size: float) -> list[Truth]:
        """Return a random x, y and size in each cell of a grid, in random order."""
        cell = np.array(self.pixels.shape[::-1]) / (columns, rows)
        positions = []
        for index in self.rng.permutation(columns * rows):
            size = self.rng.uniform(min_size, max_size)
            x, y = cell * (index % columns, index // columns) + self.rng.uniform(size + 6, cell - size - 6)
            positions.append((float(x), float(y), size))
        return positions


def one_circle(canvas: Canvas) -> None:
    canvas.disc(*canvas.positions(1, 1, 30, 80)[0])


def imperfect_circle(canvas: Canvas) -> None:
    canvas.wavy(*canvas.positions(1, 1, 40, 75)[0], {2: 0.03})


def shapes(canvas: Canvas) -> None:
    circle, (x, y, size), *others = canvas.positions(3, 2, 40, 65)
    canvas.disc(*circle)
    canvas.ellipse(x, y, size, 0.5 * size)
    for position, sides in zip(others, (3, 4, 4, 5), strict=True):
        canvas.polygon(*position, sides)


def several_circles(canvas: Canvas) -> None:
    for position in canvas.positions(3, 2, 25, 65)[:4]:
        canvas.disc(*position, canvas.rng.uniform(30, 130))


def occluded_arcs(canvas: Canvas) -> None:
    """A square hides a part of one disc, and only a half to two thirds of the other is drawn."""
    (x, y, radius), (cut_x, cut_y, cut_radius) = canvas.positions(2, 1, 50, 80)
    direction = np.exp(1j * canvas.rng.uniform(0, 2 * np.pi))
    canvas.disc(x, y, radius)
    canvas.polygon(x + radius * direction.real, y + radius * direction.imag, 0.9 * radius, 4, 130)
    chord = canvas.rng.uniform(0, 0.5) * cut_radius

    def segment(dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
        return np.maximum(np.hypot(dx, dy) - cut_radius, dx * direction.real + dy * direction.imag - chord)

    canvas.paint(cut_x, cut_y, cut_radius, segment)
    canvas.truth.append((cut_x, cut_y, cut_radius))


def hand_drawn(canvas: Canvas) -> None:
    circle, *others = canvas.positions(3, 1, 45, 70)
    canvas.wavy(*circle, {2: 0.025, 3: 0.015, 5: 0.008}, stroke=3)
    for position, sides in zip(others, (3, 4), strict=True):
        canvas.polygon(*position, sides)


def clutter(canvas: Canvas) -> None:
    """A disc on a heap of other objects, in uneven light: a stand-in for a photograph."""
    height, width = canvas.pixels.shape
    rng = canvas.rng
    for _ in range(40):
        x, y, size, level = rng.uniform((0, 0, 15, 110), (width, height, 70, 240))
        if rng.random() < 0.25:
            canvas.ellipse(x, y, size, 0.35 * size, level)
        else:
            canvas.polygon(x, y, size, rng.integers(3, 5), level)
    canvas.disc(*canvas.positions(1, 1, 70, 130)[0])
    canvas.pixels += cv2.GaussianBlur(rng.normal(0, 25, (height, width)), (0, 0), 2)
    canvas.pixels *= cv2.resize(rng.uniform(0.7, 1, (3, 4)), (width, height), interpolation=cv2.INTER_CUBIC)


class Kind(NamedTuple):
    draw: Callable[[Canvas], None]
    width: int
    height: int
    true_circles: bool = True  # its circles are exact, so the accuracy target applies
    impulse_share: float = 0.0  # of the pixels, which are set to black or white


KINDS = {
    "one circle": Kind(one_circle, 200, 200),
    "shapes": Kind(shapes, 540, 300),
    "impulse noise": Kind(shapes, 540, 300, impulse_share=0.05),
    "several circles": Kind(several_circles, 540, 300),
    "occluded arcs": Kind(occluded_arcs, 540, 300),
    "clutter": Kind(clutter, 640, 480),
    "imperfect circle": Kind(imperfect_circle, 200, 200, true_circles=False),
    "hand-drawn": Kind(hand_drawn, 540, 300, true_circles=False),
}


def render(kind: Kind, seed: int) -> tuple[np.ndarray, list[Truth]]:
    """Return a grey image, with 0.7 px of blur and 2 grey levels of noise, and its true circles."""
    rng = np.random.default_rng(seed)
    canvas = Canvas(kind.width, kind.height, rng)
    kind.draw(canvas)
    pixels = cv2.GaussianBlur(canvas.pixels, (0, 0), 0.7) + rng.normal(0, 2, canvas.pixels.shape)
    specks = rng.random(pixels.shape) < kind.impulse_share
    pixels[specks] = rng.choice([0, 255], specks.sum())
    return pixels.round().clip(0, 255).astype(np.uint8), canvas.truth
