"""Where a round part's material is: its contrast with the background at the rim, its patch and its bore.

A material level is a pixel's colour projected onto the step from background to material, so it is 0 on the background
and 1 on the part. It is linear in the pixel, which keeps an edge where it is. `segmentation.silhouette` works with
the distance from the background instead, because an object of unknown shape has no rim at which to read the step.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lastream.calibration.model import Calibration
from lastream.imaging.crop import Crop, crop_box
from lastream.imaging.ranks import ranked
from lastream.imaging.sampling import sample
from lastream.kernels.jit import float32, inline, int32, int64, kernel, uint64
from lastream.kernels.simd import Vector, bits, convert, count_bits, gather, lane, load, pick, view
from lastream.values.frame import Frame
from lastream.values.geometry import Circle

_LEAST_CONTRAST = 2.0  # in the image's own levels, whatever its depth
_BESIDE_RIM_PX, _BESIDE_BORE_PX = 2.5, 3  # how far to either side of an edge the levels are read
_OPEN, _RECESSED = 0.35, 0.75  # the highest material level just inside a bore, and inside one that is expected
_LEAST_BORE_STEP = 0.25  # in material level, across the edge of a bore
_LEAST_BORE_PX = 3
_LIKE_BACKGROUND = 0.25  # a material level this near to 0
_LIKE_MATERIAL = 0.5  # over a mark of a lower level, the rim is still the stronger edge
_POINTS = 32  # on a circle whose level is read
_ANGLES = 2 * np.pi * (np.arange(_POINTS) + 0.5) / _POINTS
_COS, _SIN = np.cos(_ANGLES).astype(np.float32), np.sin(_ANGLES).astype(np.float32)


class BeltMarks(NamedTuple):
    """Where the belt's pattern has a mark, whether or not a part hides it."""

    cover: Callable[[np.ndarray], np.ndarray]  # from complex positions in the image to a mask
    # From positions to three copies of each, on a new last axis, and a mask of those that have any in view.
    copies: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    colour: np.ndarray  # a level of 255 for each channel
    frame: Frame
    calibration: Calibration | None = None  # which says where the parts' side walls hide them


class Patch(NamedTuple):
    """The material levels of a part and its surroundings, in which the gauge traces its rims."""

    crop: Crop
    belt: list[float]  # a level of 255 for each channel
    step: list[float]  # from there to the material
    clipped: float  # the share of the samples beside the rim that are black or white
    wall: float  # from the outer rim to the next circle or the centre, in the patch's pixels
    marks: BeltMarks | None

    @classmethod
    def of(
        cls, image: np.ndarray, rims: Sequence[Circle], shrink: int, white_level: int, marks: BeltMarks | None = None
    ) -> "Patch | None":
        """None if the two sides of the outer rim look the same."""
        x, y, radius = rims[0][:3]
        crop = Crop.of(image, crop_box(image.shape, x, y, 1.3 * radius + 10 * shrink))
        pixels, origin, _ = Crop(crop.pixels.astype(np.float32, "C"), crop.origin).shrunk(shrink)
        wall = (radius - rims[1].radius if len(rims) > 1 else radius) / shrink
        radii = radius / shrink - min(_BESIDE_RIM_PX, wall / 2), radius / shrink + _BESIDE_RIM_PX
        levels, colours = np.empty(pixels.shape[:2], np.float32), np.empty((2, min(pixels[0, 0].size, 3)))
        clipped = _project(
            pixels.reshape(-1), (complex(x, y) - origin) / shrink, radii, int(white_level), colours, levels
        )
        if clipped < 0:
            return None
        belt, step = colours
        return cls(Crop(levels, origin, shrink), belt.tolist(), step.tolist(), clipped, wall, marks)

    def inverted(self) -> "Patch":
        """For a hole, which has the background within its rim and the material round it."""
        belt, step = np.add(self.belt, self.step).tolist(), np.negative(self.step).tolist()
        return self._replace(crop=self.crop.converted(lambda levels: 1 - levels), belt=belt, step=step)

    @property
    def contrast_levels(self) -> float:
        return max(map(abs, self.step))

    @property
    def lighter_levels(self) -> float:
        """By how much the material is lighter than the background."""
        return sum(self.step) / len(self.step)

    @property
    def belt_level(self) -> float:
        return sum(self.belt) / len(self.belt)

    @property
    def mark_level(self) -> float:
        return self.level_of(self.marks.colour) if self.marks else 0.0

    @property
    def is_like_marks(self) -> bool:
        """Whether the belt's marks have much the material's tone."""
        return self.mark_level > _LIKE_MATERIAL

    def level_of(self, colour: np.ndarray | float) -> float:
        """The material level of a colour, which is given in levels of 255."""
        return float(np.subtract(colour, self.belt) @ self.step / np.dot(self.step, self.step))

    def levels_in(self, frame: Frame, positions: np.ndarray) -> np.ndarray:
        """The material levels at a 2-D array of positions anywhere in its frame."""
        pixels = sample(frame.image, positions).reshape(*positions.shape, -1)[..., : len(self.step)]
        weights = np.array(self.step, np.float32) / np.float32(np.dot(self.step, self.step))
        return np.asarray(pixels @ (weights * (255 / frame.white_level)) - float(weights @ self.belt))

    def level_on(self, centre: complex, radius_px: float) -> float:
        """The median material level on a circle, which is given in the image's pixels."""
        crop = self.crop
        return _level_on(crop.pixels, complex(crop.from_image(centre)), radius_px / crop.shrink)


def find_bore(
    patch: Patch, rims: Sequence[Circle], *, expected: bool = False, see_through: bool = False
) -> Circle | None:
    """The largest inner circle that encloses the part's centre, and at which the material ends.

    Args:
        patch: Of the part.
        rims: Its circles, largest first.
        expected: The part should have a bore, so a recess counts although the background does not show in it.
        see_through: The background must show well inside the circle too, which rules out a dark liner or printed ring.
    """
    shrink, level_on = patch.crop.shrink, patch.level_on
    rim, beside = rims[0], _BESIDE_BORE_PX * shrink
    for circle in rims[1:]:
        centre, radius, wall = complex(circle.x, circle.y), circle.radius, rim.radius - circle.radius
        if math.hypot(circle.x - rim.x, circle.y - rim.y) >= radius or wall <= shrink:
            continue
        inside = level_on(centre, max(radius - beside, 0))
        if (
            inside < (_RECESSED if expected else _OPEN)
            and level_on(centre, radius + min(wall / 2, beside)) > inside + _LEAST_BORE_STEP
            and (not see_through or abs(level_on(centre, 0.6 * radius)) < _LIKE_BACKGROUND)
        ):
            return circle
    return None


def guess_bore(patch: Patch, rim: Circle) -> Circle | None:
    """Where the background gives way to material round the part's centre, for a bore that the detector has missed."""
    centre, inner, outer = complex(rim.x, rim.y), 0.0, rim.radius - _BESIDE_RIM_PX * patch.crop.shrink
    if patch.level_on(centre, 1.0) > _OPEN:
        return None
    while outer - inner > 1:
        middle = (inner + outer) / 2
        inner, outer = (middle, outer) if patch.level_on(centre, middle) < 0.5 else (inner, middle)
    return Circle(rim.x, rim.y, (inner + outer) / 2) if inner >= _LEAST_BORE_PX else None


@inline
def levels_at(levels: np.ndarray, x: Vector, y: Vector) -> Vector:
    """Bilinear samples of a patch's pixels. Positions outside it move to its border."""
    height, width = levels.shape
    x, y = min(max(x, 0), width - 1.01), min(max(y, 0), height - 1.01)
    column, row = convert(x, int32), convert(y, int32)
    at, right = row * width + column, x - convert(column, float32)
    top, bottom = _between(gather(levels, at, uint64), right), _between(gather(levels[1:], at, uint64), right)
    return top + (y - convert(row, float32)) * (bottom - top)


@inline
def _between(pairs: Vector, share: Vector) -> Vector:
    first, second = pick(view(pairs, float32), 0, 2), pick(view(pairs, float32), 1, 2)
    return first + share * (second - first)


@inline
def _on_circle(shape: tuple[int, int], centre: complex, radius: float) -> Vector:
    """The flat indices of the pixels nearest to its points."""
    x, y = centre.real + 0.5 + radius * load(_COS, 0, _POINTS), centre.imag + 0.5 + radius * load(_SIN, 0, _POINTS)
    return convert(min(max(y, 0), shape[0] - 1), int32) * shape[1] + convert(min(max(x, 0), shape[1] - 1), int32)


@kernel
def _level_on(levels: np.ndarray, centre: complex, radius: float) -> float:
    return ranked(gather(levels, _on_circle(levels.shape, centre, radius), float32), int64(_POINTS // 2))


@kernel
def _project(
    pixels: np.ndarray, centre: complex, radii: tuple[float, float], white: int, colours: np.ndarray, levels: np.ndarray
) -> float:
    """Fill `levels` from flat pixels, by the colours on two circles: just inside the rim and just outside it.

    `colours` gets the background and the step from there to the material, in levels of 255. Gives the share of the
    samples that are black or white, or -1 if the two sides look the same.
    """
    channels, used = pixels.size // levels.size, colours.shape[1]
    inner, outer = _on_circle(levels.shape, centre, radii[0]), _on_circle(levels.shape, centre, radii[1])
    squares, offset, clipped, has_noise = 0.0, 0.0, 0, False
    for c in range(used):
        inside, outside = gather(pixels, inner * channels + c, float32), gather(pixels, outer * channels + c, float32)
        belt = ranked(outside, int64(_POINTS // 2))
        step = ranked(inside, int64(_POINTS // 2)) - belt
        colours[0, c], colours[1, c] = belt * 255 / white, step * 255 / white
        squares, offset = squares + step * step, offset + belt * step
        clipped += count_bits(bits((min(inside, outside) == 0) | (max(inside, outside) >= white)))
        has_noise |= bits((inside != lane(inside, 0)) | (outside != lane(outside, 0))) != 0
    if squares < _LEAST_CONTRAST**2:
        return -1.0
    flat, gain, black = levels.reshape(-1), white / 255 / squares, float32(offset / squares)
    blue, green, red = (
        float32(gain * colours[1, 0]),
        float32(gain * colours[1, used // 2]),
        float32(gain * colours[1, -1]),
    )
    for i in range(flat.size if used == 1 else 0):
        flat[i] = blue * pixels[i] - black
    for i in range(flat.size if used > 1 else 0):
        at = uint64(i * channels)
        flat[i] = blue * pixels[at] + green * pixels[at + uint64(1)] + red * pixels[at + uint64(2)] - black
    # A picture with no noise on either side was drawn, not exposed, so its black and white are not clipped.
    return has_noise * clipped / (used * _POINTS)
