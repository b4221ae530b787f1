"""Tells a rim from the belt's own marks beneath it, such as its holes.

A mark that just shows beside the part looks like a burr, one a little beyond the rim draws the edge towards it, and one
of the part's tone hides a flaw. So near a mark a ray's own edge is not believed. The rim is compared there with what
the belt shows behind it, and a flaw that cannot be ruled out stops a PASS. Lengths are in the patch's pixels unless
they end in _px.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lastream.detection.rays import FILTER_VARIANCE
from lastream.imaging.ranks import quantile, value_at_rank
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
_PROBES = np.array([[-3.5], [0.0], [3.5], [6.0]])  # offsets along each ray at which the marks are looked up
_SLACK_RAYS = 3  # a mark may lie this many rays from where it is looked up, as its place is known only roughly
_OFF_FORM = 0.5  # an edge further from the form is in doubt
_SOME_MARK = 0.15  # a sample of which a greater share is mark counts as on a mark
_DRAWS_BEHIND, _DRAWS_AHEAD = 1.5, 3.0  # a mark this near behind or ahead of an edge moves it
_HIDES_BEHIND, _HIDES_AHEAD = 3.0, 5.0  # and one this near behind or ahead of the form may hide a flaw
_FACE = 3  # from this far within the form, a sample shows only the material
_LEAST_NOISE = 0.011
_BESIDE_NEIGHBOUR = 3.0  # nearer than this, a neighbour's own edge shows
# These were set on the same ray-traced washers as the constants in `bumps`.
_CHAMFER = 0.6  # added to a wall's width
_GAMMA_SHIFT = 0.1  # a camera's gamma moves an edge towards its dark side
_CHIP_DEPTH = 1.3  # a chip is this many times as deep as it looks, as its own walls show in it
_MODEL_ERROR = 1.25  # on 99 % of sound rims, any higher bump was ruled out
_UNDERESTIMATE = 1.9  # a higher bump may be real, and this many times as high: one of 2.8 px looked like 1.5
_LEAST_SEEN = 1.9  # a lower bump is not reported as a defect, and only stops a PASS


class MarkedRim(NamedTuple):
    lost: np.ndarray  # a mask of the rays that have no reliable edge
    on_marks: np.ndarray  # a mask of the rays near a mark; it is complete only round the rays that are in doubt
    unseen_px: float = 0.0  # how high a flaw may lie there


def read_over_marks(
    marks: BeltMarks, patch: Patch, centre: complex, block: np.ndarray, is_bore: bool, neighbours: Sequence[Circle]
) -> MarkedRim:
    """Find the rays of a rim that the belt's marks disturb, and how high a flaw may hide there.

    `block` holds the Rays, into which a flaw that shows plainly is written. `neighbours` are the round ones.
    """
    count = block.shape[1]
    lost = np.zeros(count, bool)
    if abs(patch.mark_level) < _FAINT_MARK:
        return MarkedRim(lost, np.zeros(count, bool))
    rays = Rays(*block)
    sign = -1 if is_bore else 1
    if patch.is_like_marks:
        in_doubt = ~lost
    else:  # a mark that is unlike the part cannot pass for it, so an edge on the form is the part's own
        in_doubt = (rays.strength <= 0) | (np.abs(rays.radius - rays.expected) > _OFF_FORM)
    if not np.count_nonzero(in_doubt):
        return MarkedRim(lost, in_doubt)

    shrink = patch.crop.shrink
    along = shrink * directions(count)
    on_form = centre + rays.expected * along
    outwards = sign * along
    near = _near_marks(marks, on_form, outwards, in_doubt)
    if not np.count_nonzero(near & in_doubt):
        return MarkedRim(lost, near)

    backdrop = backdrop_of(marks, patch, on_form, outwards, near, _inner_reach(patch))
    is_tried = np.zeros(count, bool)
    _sort_rays(backdrop.shares, block, sign, in_doubt, lost, is_tried)
    for other in neighbours:
        clearance = np.abs(on_form[:, None] + OFFSETS * outwards[:, None] - complex(other.x, other.y)) - other.radius
        backdrop.known[clearance < _BESIDE_NEIGHBOUR * shrink] = 0
        is_tried &= clearance[:, MIDDLE] > (_BESIDE_NEIGHBOUR + HEIGHTS[-1] / 2) * shrink
    places = is_tried.nonzero()[0]
    if not len(places):
        return MarkedRim(lost, near)

    bumps = find_bumps(_strip_of(marks, patch, rays, on_form, outwards), backdrop, places)
    _write_flaw(bumps, places, rays, sign, lost)
    burr, chip = bumps.possible.max(axis=0).tolist()
    unseen = max(burr, _CHIP_DEPTH * chip)
    if unseen > _MODEL_ERROR:
        unseen *= _UNDERESTIMATE
    return MarkedRim(lost, near, shrink * min(unseen, patch.wall))


def without_marks(profiles: np.ndarray) -> np.ndarray:
    """Take the belt's marks out of edge profiles, which are material levels by [sample, ray], out of the material.

    Beyond the edge, a level that has fallen to the belt's can rise again only on a mark.
    """
    outside = len(profiles) // 2 + 1
    cleaned = profiles.copy()
    lowest_so_far = np.minimum.accumulate(profiles[outside:])
    np.minimum(profiles[outside:], np.maximum(lowest_so_far, 0), out=cleaned[outside:])
    return cleaned


def _near_marks(marks: BeltMarks, on_form: np.ndarray, outwards: np.ndarray, in_doubt: np.ndarray) -> np.ndarray:
    """Return a mask of the rays near a mark. Only those within a bump's window of a ray in doubt are looked up."""
    asked = _widened(in_doubt, WINDOW)
    near = np.zeros(len(asked), bool)
    near[asked] = marks.cover((on_form + _PROBES * outwards).compress(asked, axis=1)).any(axis=0)
    return _widened(near, _SLACK_RAYS)


def _widened(mask: np.ndarray, rays: int) -> np.ndarray:
    """Dilate a mask of the rays by so many to either side, round the rim."""
    wrapped = np.concatenate((mask[-rays:], mask, mask[:rays])).view(np.uint8)
    return cv2.dilate(wrapped[None], np.ones((1, 2 * rays + 1), np.uint8))[0, rays:-rays].view(bool)


def _inner_reach(patch: Patch) -> int:
    """Return how far into the material a ray is sampled. On a thin wall it stops short of the other rim."""
    return int(min(max(patch.wall - 2, 2), REACH))


@kernel
def _sort_rays(
    shares: np.ndarray, block: np.ndarray, sign: int, in_doubt: np.ndarray, lost: np.ndarray, is_tried: np.ndarray
) -> None:
    """Fill `lost` with the rays whose edge a mark may have moved, and `is_tried` with those to try a bump on."""
    offsets = load(OFFSETS, 0, LANES)
    rays = rays_of(block)
    for i in range(len(in_doubt)):
        if not in_doubt[i]:
            continue
        is_mark = load(shares, i * LANES, LANES) > _SOME_MARK
        height = sign * (rays.radius[i] - rays.expected[i])
        inner, outer = (min(height, 0), max(height, 0)) if rays.strength[i] > 0 else (-REACH, REACH)
        lost[i] = bits(is_mark & (offsets > inner - _DRAWS_BEHIND) & (offsets <= outer + _DRAWS_AHEAD)) != 0
        is_tried[i] = lost[i] or bits(is_mark & (offsets >= -_HIDES_BEHIND) & (offsets <= _HIDES_AHEAD)) != 0


def _strip_of(marks: BeltMarks, patch: Patch, rays: Rays, on_form: np.ndarray, outwards: np.ndarray) -> RimStrip:
    crop = patch.crop
    count = len(on_form)
    levels, faces, work = np.empty((3, count, LANES), np.float32)
    starts = crop.from_image(on_form)
    steps = outwards / crop.shrink
    noise, blur = _read_strip(crop.pixels, starts, steps, rays.flatness, _inner_reach(patch), work, levels, faces)
    walls = np.zeros(count)
    black = patch.level_of(0.0)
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
    """Fill the two strips of a RimStrip, and return its noise and blur."""
    count = len(starts)
    offsets = load(OFFSETS, 0, LANES)
    first, last = MIDDLE - inner_reach, MIDDLE - min(_FACE, inner_reach)  # the columns that show only the face
    flat = work.reshape(-1)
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
        store(faces, i * LANES, _local_median(own, i))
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
def _local_median(values: np.ndarray, i: int) -> Vector:
    """Return, in all lanes, the median of the values of every other ray within 15 of ray `i`."""
    rays = i + 2 * ramp(int32, LANES) - (LANES - 1)
    rays = where(rays < 0, rays + len(values), where(rays >= len(values), rays - len(values), rays))
    return full(value_at_rank(gather(values, rays, float32), int64(LANES // 2)), float32, LANES)


def _write_flaw(bumps: Bumps, places: np.ndarray, rays: Rays, sign: int, lost: np.ndarray) -> None:
    """Write the highest bump that was seen into the rays, in place of the edges that were lost under it."""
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
    image = cv2.circle(np.zeros((64, 64), np.uint8), (32, 32), 20, 200, -1)
    rim = Circle(32.0, 32.0, 20.0)

    def copies(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.stack([positions] * 3, axis=-1), np.ones(positions.shape, bool)

    marks = BeltMarks(lambda positions: positions.real > 48, copies, np.array([200.0]), Frame(image))
    if patch := Patch.of(image, [rim], 1, 255, marks):
        fan = Fan(patch.crop.pixels, patch.crop.from_image(32 + 32j), rim.radius, False, np.zeros(FIRST_RAYS, bool))
        read_over_marks(marks, patch, 32 + 32j, fan.block, False, [])
