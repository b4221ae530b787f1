"""The automaton's actions, which are rough outlines, and their reward.

Three points of an arc give a circle, as in the paper. A long arc that is no circle's gives an ellipse. Once the part
is known, so does a short arc, and so does a patch with the part's tones.
"""

import numpy as np

from lastream.detection.automaton import uniform
from lastream.detection.ellipse import (
    ELLIPSE_FIELDS,
    all_around,
    normals,
    place_at_level,
    place_in_image,
    spokes,
)
from lastream.detection.rim import NO_HINT
from lastream.detection.tones import OUTER, OUTSIDE_RADII, PATCH_ODDS, RING_RADII, log_odds, read_tones
from lastream.imaging.edges import weak_threshold
from lastream.imaging.pyramid import Level, strongest_gradients
from lastream.kernels.jit import Record, float32, inline, int32, int64, step
from lastream.kernels.simd import LANES, bits, convert, count_bits, load, total

NO_SCAN = -1

ACTION = np.dtype(
    [
        *ELLIPSE_FIELDS,  # in the pixels of its level
        ("level", np.int64),
        ("strength", np.float64),  # of the gradient at its seed
        ("prior", np.float64),  # its starting weight in the automaton
        ("hint", np.int64),  # which hint it came from, or NO_HINT
        ("tile", np.int64),  # or which tile, or NO_SCAN
        *((name, np.int64) for name in ("seed_x", "seed_y")),  # the edge pixel in the middle of its arc
        *((name, np.int64) for name in ("hits", "trials", "draws")),  # points on an edge, points tested, rewards
        ("by_model", np.bool_),  # it has the size and shape of the learned part
        ("is_guess", np.bool_),  # only the part model gives it that size and shape, so it must have the tones too
        ("is_rough", np.bool_),  # its outline may lie a pixel or two off the edge
        ("is_relocated", np.bool_),  # a hint that failed where it was predicted
        ("is_seen", np.bool_),  # a hint whose rim is evidently there, whether or not it is reported
    ],
    align=True,
)

POINTS = 8  # tested in one draw
MIN_RADIAL = 0.92  # cosine between a point's gradient and the outline's normal
_PHASES = 32  # angles at which the points can start
_ANGLES = 2 * np.pi * (np.arange(_PHASES)[:, None] / _PHASES + np.arange(POINTS)) / POINTS
_COS, _SIN = np.cos(_ANGLES).astype(np.float32), np.sin(_ANGLES).astype(np.float32)
_HINT_SLACK_PX, _ROUGH_SLACK_PX = 2.5, 1.5  # such an outline is also tested this far inside and outside


@inline
def set_action(action: Record, centre: complex, radius: float, oval: complex, level: int, prior: float) -> None:
    action.centre, action.radius, action.oval = centre, radius, oval
    action.level, action.prior, action.hint, action.tile = level, prior, NO_HINT, NO_SCAN
    action.hits, action.trials, action.draws = 0, 0, 0
    action.by_model = action.is_guess = action.is_rough = action.is_relocated = action.is_seen = False


@inline
def move_action(action: Record, level: int) -> None:
    scale = (1 << action.level) / (1 << level)
    action.centre = place_at_level(place_in_image(action.centre, action.level), level)
    action.radius, action.oval, action.level = scale * action.radius, scale * action.oval, level


@step
def sample_rim(image: Level, action: Record, model: Record, rng: np.ndarray) -> tuple[int, int]:
    """The reward: Eq. 8 on a few evenly spaced points of the outline, from a random start.

    Gives the number of points on an edge that runs along it, and the number that lie in the image.
    """
    _, height, width = image.planes.shape
    threshold = 0.7 * weak_threshold(image)  # a point may lie a pixel off the ridge
    start = int(uniform(rng) * _PHASES) * POINTS
    cos, sin = load(_COS, start, POINTS), load(_SIN, start, POINTS)
    (across, down), (nx, ny) = spokes(action, cos, sin, 1.0), normals(action, cos, sin)
    centre, slack = action.centre, _ROUGH_SLACK_PX if action.hint == NO_HINT else _HINT_SLACK_PX
    in_view, may_hit, hits, trials = cos == cos, cos == cos, cos != cos, 0
    if action.is_guess:
        tones = read_tones(image, centre.real + RING_RADII[OUTER] * across, centre.imag + RING_RADII[OUTER] * down)
        may_hit = log_odds(model, int64(OUTER), tones) >= -PATCH_ODDS
    for look in range(3 if action.is_rough else 1):
        offset = slack * (look if look < 2 else -1)
        x, y = centre.real + 0.5 + across + offset * nx, centre.imag + 0.5 + down + offset * ny
        in_view &= (x >= 1) & (x < width - 1) & (y >= 1) & (y < height - 1)
        gx, gy, strength = strongest_gradients(image, convert(x, int32), convert(y, int32))
        radial = convert(gx, float32) * nx + convert(gy, float32) * ny
        is_radial = radial * radial > MIN_RADIAL**2 * convert(gx * gx + gy * gy, float32)
        hits |= in_view & may_hit & is_radial & (strength > threshold)
        trials = max(trials, count_bits(bits(in_view)))
        if not bits(in_view & may_hit & ~hits):
            break
    return count_bits(bits(hits)), trials


@step
def has_parts_tones(image: Level, action: Record, model: Record) -> bool:
    """Whether the action's face looks like a part's, and more so than what lies round it."""
    face = _mean_odds(image, action, RING_RADII[OUTER], model)
    return face > -PATCH_ODDS and face > _mean_odds(image, action, OUTSIDE_RADII, model)


@step
def _mean_odds(image: Level, action: Record, radii: float, model: Record) -> float:
    x, y = spokes(action, *all_around(), radii)
    tones = read_tones(image, action.centre.real + x, action.centre.imag + y)
    return total(log_odds(model, int64(OUTER), tones)) / LANES
