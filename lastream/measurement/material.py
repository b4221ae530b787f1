"""Turns the pixels round a part into material levels, and finds its bore in them.

A *material level* is a pixel's colour projected onto the step from background to material, so it is 0 on the background
and 1 on the part. It is linear in the pixel, which keeps an edge where it is. A *patch* is a crop of such levels.
`segmentation.silhouette` works with the distance from the background instead, because an object of unknown shape has no
rim at which to read the step.
"""

import math
from collections.abc import Callable, Sequence
from operator import mul
from typing import NamedTuple

import numpy as np

from lastream.calibration.model import Calibration
from lastream.imaging.crop import Crop, crop_box
from lastream.imaging.ranks import value_at_rank
from lastream.imaging.sampling import sample
from lastream.kernels.jit import float32, inline, int32, int64, kernel, uint64
from lastream.kernels.simd import Vector, bits, convert, count_bits, gather, lane, load, pick, view
from lastream.values.frame import Frame
from lastream.values.geometry import Circle

_LEAST_CONTRAST = 2.0  # in the image's own levels, whatever its depth
_BESIDE_RIM_PX, _BESIDE_BORE_PX = 2.5, 3  # how far to either side of an edge the levels are read
_OPEN_BORE_LEVEL = 0.35  # the highest material level just inside a bore
_RECESS_LEVEL = 0.75  # the same if the recipe expects a bore, which may then be a blind recess
_LEAST_BORE_STEP = 0.25  # in material level, across the edge of a bore
_LEAST_BORE_PX = 3
_LIKE_BACKGROUND = 0.25  # a material level this near to 0 is background
_LIKE_MATERIAL = 0.5  # over a mark of a lower level, the rim is still the stronger edge
_POINTS = 32  # on a circle whose level is read
_ANGLES = 2 * np.pi * (np.arange(_POINTS) + 0.5) / _POINTS
_COS, _SIN = np.cos(_ANGLES).astype(np.float32), np.sin(_ANGLES).astype(np.float32)


class BeltMarks(NamedTuple):
    """Looks up the belt's own pattern of marks, such as holes, in one frame: also where a part hides it."""

    cover: Callable[[np.ndarray], np.ndarray]  # from complex positions in the image to a mask of those on a mark
    # From positions to three places each, on a new last axis, where the pattern repeats them clear of any part. The
    # second array masks the positions that have any such copy.
    copies: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    colour: np.ndarray  # of the marks: a level out of 255 for each channel
    frame: Frame
    calibration: Calibration | None = None  # it says where a part's side wall hides the marks


class Patch(NamedTuple):
    """The material levels of a part and its surroundings, in which the gauge traces its rims."""

    crop: Crop
    belt: list[float]  # the background's level out of 255, for each channel
    step: list[float]  # from there to the material's
    clipped: float  # the share of the samples beside the rim that are black or white
    wall: float  # from the outer rim to the next circle or the centre, in the patch's pixels
    marks: BeltMarks | None
    mark_level: float  # the material level of the belt's marks, or 0 without any

    @classmethod
    def of(
        cls, image: np.ndarray, rims: Sequence[Circle], shrink: int, white_level: int, marks: BeltMarks | None = None
    ) -> "Patch | None":
        """Return the patch round a part, shrunk by a factor, or None if both sides of its outer rim look the same."""
        x, y, radius = rims[0][:3]
        rows, columns = crop_box(image.shape, x, y, 1.3 * radius + 10 * shrink)
        without_alpha = image[rows, columns] if image.ndim == 2 else image[rows, columns, :3]
        pixels = without_alpha.astype(np.float32, "C")
        origin = complex(columns.start, rows.start)
        if shrink > 1:
            pixels, origin, _ = Crop(pixels, origin).shrunk(shrink)
        wall = (radius - rims[1].radius if len(rims) > 1 else radius) / shrink
        radii = radius / shrink - min(_BESIDE_RIM_PX, wall / 2), radius / shrink + _BESIDE_RIM_PX
        levels = np.empty(pixels.shape[:2], np.float32)
        colours = np.empty((2, pixels.size // levels.size))
        clipped = _project(pixels.ravel(), (complex(x, y) - origin) / shrink, radii, int(white_level), colours, levels)
        if clipped < 0:
            return None
        belt, step = colours.tolist()
        mark_level = _level_of(marks.colour, belt, step) if marks else 0.0
        return cls(Crop(levels, origin, shrink), belt, step, clipped, wall, marks, mark_level)

    def inverted(self) -> "Patch":
        """Swap background and material, for a hole, which has the background within its rim."""
        return self._replace(
            crop=self.crop.converted(lambda levels: 1 - levels),
            belt=np.add(self.belt, self.step).tolist(),
            step=np.negative(self.step).tolist(),
            mark_level=1 - self.mark_level if self.marks else 0.0,
        )

    @property
    def contrast_levels(self) -> float:
        """The step from background to material, in the channel where it is greatest."""
        return max(map(abs, self.step))

    @property
    def lighter_levels(self) -> float:
        """By how much the material is lighter than the background."""
        return sum(self.step) / len(self.step)

    @property
    def belt_level(self) -> float:
        return sum(self.belt) / len(self.belt)

    @property
    def is_like_marks(self) -> bool:
        """Whether the belt's marks have much the material's tone."""
        return self.mark_level > _LIKE_MATERIAL

    def level_of(self, colour: np.ndarray | float) -> float:
        """Return the material level of a colour, which is given in levels out of 255."""
        return _level_of(colour, self.belt, self.step)

    def levels_in(self, frame: Frame, positions: np.ndarray) -> np.ndarray:
        """Return the material levels at a 2-D array of positions anywhere in its frame."""
        pixels = sample(frame.image, positions)
        gain = 255 / frame.white_level
        if pixels.ndim == 2:
            return pixels * np.float32(gain / self.step[0]) - np.float32(self.belt[0] / self.step[0])
        weights = np.array(self.step, np.float32) / np.float32(np.dot(self.step, self.step))
        return np.asarray(pixels[..., :3] @ (weights * gain) - float(weights @ self.belt))

    def level_on(self, centre: complex, radius_px: float) -> float:
        """Return the median material level on a circle, which is given in the image's pixels."""
        levels, origin, shrink = self.crop
        return _level_on(levels, (centre - origin) / shrink, radius_px / shrink)


def _level_of(colour: np.ndarray | float, belt: list[float], step: list[float]) -> float:
    from_belt = np.subtract(colour, belt).tolist()
    return float(sum(map(mul, from_belt, step)) / sum(map(mul, step, step)))


def find_bore(
    patch: Patch, rims: Sequence[Circle], *, expected: bool = False, see_through: bool = False
) -> Circle | None:
    """Return the largest inner circle that encloses the part's centre and at which the material ends, if any.

    Args:
        patch: The part's patch.
        rims: Its circles, largest first.
        expected: The part should have a bore, so a recess counts although the background does not show in it.
        see_through: The background must show well inside the circle too, which rules out a dark liner or printed ring.
    """
    shrink = patch.crop.shrink
    level_on = patch.level_on
    rim = rims[0]
    beside = _BESIDE_BORE_PX * shrink
    for circle in rims[1:]:
        centre, radius = complex(circle.x, circle.y), circle.radius
        wall = rim.radius - radius
        if math.hypot(circle.x - rim.x, circle.y - rim.y) >= radius or wall <= shrink:
            continue
        inside = level_on(centre, max(radius - beside, 0))
        if (
            inside < (_RECESS_LEVEL if expected else _OPEN_BORE_LEVEL)
            and level_on(centre, radius + min(wall / 2, beside)) > inside + _LEAST_BORE_STEP
            and (not see_through or abs(level_on(centre, 0.6 * radius)) < _LIKE_BACKGROUND)
        ):
            return circle
    return None


def guess_bore(patch: Patch, rim: Circle) -> Circle | None:
    """Find by bisection where background gives way to material round the centre, if the detector missed the bore."""
    centre = complex(rim.x, rim.y)
    inner = 0.0
    outer = rim.radius - _BESIDE_RIM_PX * patch.crop.shrink
    if patch.level_on(centre, 1.0) > _OPEN_BORE_LEVEL:
        return None
    while outer - inner > 1:
        middle = (inner + outer) / 2
        if patch.level_on(centre, middle) < 0.5:
            inner = middle
        else:
            outer = middle
    return Circle(rim.x, rim.y, (inner + outer) / 2) if inner >= _LEAST_BORE_PX else None


@inline
def levels_at(levels: np.ndarray, x: Vector, y: Vector) -> Vector:
    """Return bilinear samples of a patch's pixels. Positions outside it move to its border."""
    height, width = levels.shape
    x, y = min(max(x, 0), width - 1.01), min(max(y, 0), height - 1.01)
    column, row = convert(x, int32), convert(y, int32)
    at = row * width + column
    right = x - convert(column, float32)
    top, bottom = _between(gather(levels, at, uint64), right), _between(gather(levels[1:], at, uint64), right)
    return top + (y - convert(row, float32)) * (bottom - top)


@inline
def _between(pairs: Vector, share: Vector) -> Vector:
    """Interpolate within pairs of adjacent pixels, each of which was fetched as one word."""
    first, second = pick(view(pairs, float32), 0, 2), pick(view(pairs, float32), 1, 2)
    return first + share * (second - first)


@inline
def _on_circle(shape: tuple[int, int], centre: complex, radius: float) -> Vector:
    """Return the flat indices of the pixels nearest to evenly spread points on a circle."""
    x, y = centre.real + 0.5 + radius * load(_COS, 0, _POINTS), centre.imag + 0.5 + radius * load(_SIN, 0, _POINTS)
    return convert(min(max(y, 0), shape[0] - 1), int32) * shape[1] + convert(min(max(x, 0), shape[1] - 1), int32)


@kernel
def _level_on(levels: np.ndarray, centre: complex, radius: float) -> float:
    return value_at_rank(gather(levels, _on_circle(levels.shape, centre, radius), float32), int64(_POINTS // 2))


@kernel
def _project(
    pixels: np.ndarray, centre: complex, radii: tuple[float, float], white: int, colours: np.ndarray, levels: np.ndarray
) -> float:
    """Fill `levels` from flat grey or BGR pixels, by the colours on a circle just inside the rim and one outside it.

    `colours` gets the background and the step from there to the material, in levels of 255. Return the share of the
    samples that are black or white, or -1 if the two sides look the same.
    """
    channels = colours.shape[1]
    inner, outer = _on_circle(levels.shape, centre, radii[0]), _on_circle(levels.shape, centre, radii[1])
    squares = offset = 0.0
    clipped = 0
    has_noise = False
    for c in range(channels):
        inside, outside = gather(pixels, inner * channels + c, float32), gather(pixels, outer * channels + c, float32)
        belt = value_at_rank(outside, int64(_POINTS // 2))
        step = value_at_rank(inside, int64(_POINTS // 2)) - belt
        colours[0, c], colours[1, c] = belt * 255 / white, step * 255 / white
        squares += step * step
        offset += belt * step
        clipped += count_bits(bits((min(inside, outside) == 0) | (max(inside, outside) >= white)))
        has_noise |= bits((inside != lane(inside, 0)) | (outside != lane(outside, 0))) != 0
    if squares < _LEAST_CONTRAST**2:
        return -1.0
    flat = levels.reshape(-1)
    gain = white / 255 / squares
    black = float32(offset / squares)
    blue = float32(gain * colours[1, 0])  # or grey
    green = float32(gain * colours[1, channels // 2])
    red = float32(gain * colours[1, -1])
    if channels == 1:
        for i in range(flat.size):
            flat[i] = blue * pixels[i] - black
    else:
        for i in range(flat.size):
            # With a constant stride, LLVM vectorises this.
            flat[i] = blue * pixels[3 * i] + green * pixels[3 * i + 1] + red * pixels[3 * i + 2] - black
    # A picture with no noise on either side was drawn, not exposed, so its black and white are not clipped.
    return has_noise * clipped / (channels * _POINTS)
