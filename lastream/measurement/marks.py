"""Tells a rim from the belt's own marks beneath it.

A mark that peeps out looks like a burr, one just beyond the rim draws its edge in, and one of the part's tone hides a
flaw. So near a mark a ray's own edge is not believed. The rim is compared there with what the belt shows behind it,
and a flaw that cannot be ruled out stops a PASS. Lengths are in the patch's pixels unless they end in _px.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lastream.detection.rays import FILTER_VARIANCE
from lastream.imaging.ranks import quantile, ranked
from lastream.imaging.sampling import directions
from lastream.kernels.jit import float32, inline, int32, int64, kernel
from lastream.kernels.simd import LANES, Vector, bits, full, gather, load, ramp, store, where
from lastream.measurement.backdrop import MIDDLE, OFFSETS, REACH, backdrop_of
from lastream.measurement.bumps import HALF_WIDTH, HEIGHTS, SHAPE, WINDOW, Bumps, RimStrip, find_bumps
from lastream.measurement.casting import FIRST_RAYS, Fan, Rays, rays_of
from lastream.measurement.material import BeltMarks, Patch, levels_at
from lastream.measurement.walls import wall_widths
from lastream.values.frame import Frame
from lastream.values.geometry import Circle

_FAINT_MARK = 0.15  # a mark with a level nearer to the belt's moves no edge
_PROBES = np.array([[-3.5], [0.0], [3.5], [6.0]])  # along each ray, where the pattern is asked for a mark
_SLACK_RAYS = 3  # to either side of those, as it knows its marks only to a few pixels
_OFF_FORM = 0.5
_SOME_MARK = 0.15  # a share of a sample
_DRAWS_BEHIND, _DRAWS_AHEAD = 1.5, 3.0  # a mark this near to an edge moves it
_HIDES_BEHIND, _HIDES_AHEAD = 3.0, 5.0  # and one this near to the form may hide a flaw
_FACE = 3  # from this far within the form, a sample shows only the material
_LEAST_NOISE = 0.011
_BESIDE_NEIGHBOUR = 3.0  # nearer than this, a neighbour's own edge shows
# These were set on the same ray-traced washers as the constants in `bumps`.
_CHAMFER = 0.6  # added to a wall's width
_GAMMA_SHIFT = 0.1  # a camera's gamma moves an edge towards its dark side
_CHIP_DEPTH = 1.3  # a chip is this many times as deep as it looks, as its own walls show in it
_MODEL_ERROR = 1.25  # 99 % of sound rims left no higher bump possible
_FLATTENING = 1.9  # a higher one may be real, and then this many times as high: the least of 2.8 px looked like 1.5
_LEAST_SEEN = 1.9  # a lower bump only stops a PASS


class MarkedRim(NamedTuple):
    lost: np.ndarray  # a mask of the rays that have no reliable edge
    on_marks: np.ndarray  # and one of those near a mark; it is complete only round rays that are in doubt
    unseen_px: float = 0.0  # how high a flaw may lie there

    @classmethod
    def plain(cls, count: int) -> "MarkedRim":
        return cls(np.zeros(count, bool), np.zeros(count, bool))


def read_over_marks(
    marks: BeltMarks, patch: Patch, centre: complex, rays: Rays, is_bore: bool, neighbours: Sequence[Circle]
) -> MarkedRim:
    """A flaw that shows plainly is written into `rays`. `neighbours` are the round ones."""
    count, sign, shrink = len(rays.radius), -1 if is_bore else 1, patch.crop.shrink
    lost, along = np.zeros(count, bool), shrink * directions(count)
    heights = np.where(rays.strength > 0, sign * (rays.radius - rays.expected), np.float32(np.nan))
    # A mark that is unlike the part cannot pass for it, so an edge on the form is the part's own.
    in_doubt = ~lost if patch.is_like_marks else ~(np.abs(heights) <= _OFF_FORM)
    if abs(patch.mark_level) < _FAINT_MARK or not in_doubt.any():
        return MarkedRim.plain(count)
    on_form, outwards = centre + rays.expected * along, sign * along
    asked, near = _widened(in_doubt, WINDOW), np.zeros(count, bool)
    near[asked] = marks.cover(on_form[asked] + _PROBES * outwards[asked]).any(axis=0)
    near = _widened(near, _SLACK_RAYS)
    if not (near & in_doubt).any():
        return MarkedRim(lost, near)
    backdrop, is_tried = backdrop_of(marks, patch, on_form, outwards, near), np.zeros(count, bool)
    _sort_rays(backdrop.shares, heights, in_doubt, lost, is_tried)
    backdrop.known[:, (-_inner_reach(patch) > OFFSETS) | (OFFSETS > REACH)] = 0
    for other in neighbours:
        clearance = np.abs(on_form[:, None] + OFFSETS * outwards[:, None] - complex(other.x, other.y)) - other.radius
        backdrop.known[clearance < _BESIDE_NEIGHBOUR * shrink] = 0
        is_tried &= clearance[:, MIDDLE] > (_BESIDE_NEIGHBOUR + HEIGHTS[-1] / 2) * shrink
    places = np.flatnonzero(is_tried)
    if not len(places):
        return MarkedRim(lost, near)
    bumps = find_bumps(_strip_of(marks, patch, rays, on_form, outwards), backdrop, places)
    _write_flaw(bumps, places, rays, sign, lost)
    unseen = float((bumps.possible * (1, _CHIP_DEPTH)).max())
    unseen *= _FLATTENING if unseen > _MODEL_ERROR else 1.0
    return MarkedRim(lost, near, shrink * min(unseen, patch.wall))


def without_marks(profiles: np.ndarray) -> np.ndarray:
    """Material levels on rays out of the material. One that has fallen to the belt's rises again only on a mark."""
    is_outside = np.arange(profiles.shape[1]) > profiles.shape[1] // 2
    beyond = np.minimum.accumulate(np.where(is_outside, profiles, np.inf), axis=1)
    return np.asarray(np.minimum(profiles, np.maximum(beyond, 0)))


def _widened(mask: np.ndarray, rays: int) -> np.ndarray:
    wrapped = np.concatenate([mask[-rays:], mask, mask[:rays]])
    return np.convolve(wrapped, np.ones(2 * rays + 1), "valid") > 0


def _inner_reach(patch: Patch) -> int:
    """On a thin wall the other rim comes first."""
    return int(min(max(patch.wall - 2, 2), REACH))


@kernel
def _sort_rays(
    shares: np.ndarray, heights: np.ndarray, in_doubt: np.ndarray, lost: np.ndarray, is_tried: np.ndarray
) -> None:
    """Mark the rays whose edge a mark may have moved, and those on which a bump is to be tried."""
    offsets = load(OFFSETS, 0, LANES)
    for i in range(len(heights)):
        if not in_doubt[i]:
            continue
        is_mark = load(shares, i * LANES, LANES) > _SOME_MARK
        inner, outer = (-REACH, REACH) if np.isnan(heights[i]) else (min(heights[i], 0), max(heights[i], 0))
        lost[i] = bits(is_mark & (offsets > inner - _DRAWS_BEHIND) & (offsets <= outer + _DRAWS_AHEAD)) != 0
        is_tried[i] = lost[i] or bits(is_mark & (offsets >= -_HIDES_BEHIND) & (offsets <= _HIDES_AHEAD)) != 0


def _strip_of(marks: BeltMarks, patch: Patch, rays: Rays, on_form: np.ndarray, outwards: np.ndarray) -> RimStrip:
    crop, count = patch.crop, len(on_form)
    levels, faces, work = np.empty((3, count, LANES), np.float32)
    starts, steps = crop.from_image(on_form), outwards / crop.shrink
    noise, blur = _read_strip(crop.pixels, starts, steps, rays.flatness, _inner_reach(patch), work, levels, faces)
    walls, black = np.zeros(count), patch.level_of(0.0)
    if patch.is_like_marks:  # a wall is lit by the belt beside it, so over a mark it takes on that tone
        walls += _CHAMFER + wall_widths(marks.calibration, on_form, outwards)
    return RimStrip(levels, faces, walls, noise, blur, _GAMMA_SHIFT if black > 0 else -_GAMMA_SHIFT, black)


@kernel
def _read_strip(
    pixels: np.ndarray,
    starts: np.ndarray,
    steps: np.ndarray,
    flatness: np.ndarray,
    inner_reach: int,
    work: np.ndarray,
    levels: np.ndarray,
    faces: np.ndarray,
) -> tuple[float, float]:
    """Fill the two strips of a RimStrip, and give its noise and blur."""
    count, offsets, flat = len(starts), load(OFFSETS, 0, LANES), work.reshape(-1)
    first, last = MIDDLE - inner_reach, MIDDLE - min(_FACE, inner_reach)
    own, errors = flat[:count], flat[count : 2 * count]
    for i in range(count):
        x, y = starts[i].real + steps[i].real * offsets, starts[i].imag + steps[i].imag * offsets
        store(levels, i * LANES, levels_at(pixels, x, y))
        own[i] = 0
        for k in range(first, last + 1):
            own[i] += levels[i, k] / (last + 1 - first)
    # A chamfer or a printed line runs all round, so it is no chip.
    profile = full(0, float32, LANES)
    for i in range(count):
        store(faces, i * LANES, _median_about(own, i))
        profile += (load(levels, i * LANES, LANES) - faces[i, 0]) * (1 / count)
    profile = where(offsets <= 1 - _FACE, profile, 0)
    for i in range(count):
        store(faces, i * LANES, load(faces, i * LANES, LANES) + profile)
        k = first + i % (last + 1 - first)
        errors[i] = abs(levels[i, k] - faces[i, k])
    noise = np.hypot(1.48 * quantile(errors, count, 0.5), _LEAST_NOISE)
    variance = -1 / np.log(min(max(quantile(flatness, count, 0.5), 0.05), 0.98)) - FILTER_VARIANCE
    return noise, np.sqrt(max(variance, 0.3))


@inline
def _median_about(values: np.ndarray, i: int) -> Vector:
    """Of every other ray within 15 of this one, in all lanes."""
    rays = i + 2 * ramp(int32, LANES) - (LANES - 1)
    rays = where(rays < 0, rays + len(values), where(rays >= len(values), rays - len(values), rays))
    return full(ranked(gather(values, rays, float32), int64(LANES // 2)), float32, LANES)


def _write_flaw(bumps: Bumps, places: np.ndarray, rays: Rays, sign: int, lost: np.ndarray) -> None:
    """The highest bump that was seen takes the place of the edges that are lost under it."""
    place, is_chip = divmod(int(bumps.seen.argmax()), 2)
    height = bumps.seen[place, is_chip]
    if height < _LEAST_SEEN:
        return
    under = (places[place] + np.arange(-HALF_WIDTH, HALF_WIDTH + 1)) % len(lost)
    radii = rays.expected[under] + sign * (-height if is_chip else height) * SHAPE
    rays.radius[under] = np.where(lost[under], radii, rays.radius[under])
    rays.strength[under] = np.where(lost[under], 1.0, rays.strength[under])
    lost[under] = False


def exercise_marks() -> None:
    """Run each kernel once, so that none compiles in mid-stream."""
    image, rim = cv2.circle(np.zeros((64, 64), np.uint8), (32, 32), 20, 200, -1), Circle(32.0, 32.0, 20.0)

    def copies(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.stack([positions] * 3, axis=-1), np.ones(positions.shape, bool)

    marks = BeltMarks(lambda positions: positions.real > 48, copies, np.array([200.0]), Frame(image))
    if patch := Patch.of(image, [rim], 1, 255, marks):
        fan = Fan(patch.crop.pixels, patch.crop.from_image(32 + 32j), rim.radius, False, np.zeros(FIRST_RAYS, bool))
        read_over_marks(marks, patch, 32 + 32j, rays_of(fan.block), False, [])
