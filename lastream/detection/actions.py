"""The automaton's actions, which are candidate outlines, and the reward that tests one against the image.

Three points of an arc give a circle, as in the paper. A long arc that fits no circle gives an ellipse. Once the part
model is known, a short arc or a patch with the part's tones also gives an action, with the part's size and shape.
"""

import numpy as np

from lastream.detection.automaton import uniform
from lastream.detection.ellipse import (
    ELLIPSE_FIELDS,
    normals,
    place_at_level,
    place_in_image,
    spokes,
)
from lastream.detection.rim import NO_HINT
from lastream.detection.tones import OUTER, PATCH_ODDS, RING_RADII, log_odds, read_tones
from lastream.imaging.edges import weak_threshold
from lastream.imaging.pyramid import Level, strongest_gradients
from lastream.kernels.jit import Record, float32, inline, int32, int64, step
from lastream.kernels.simd import bits, convert, count_bits, load

NO_SCAN = -1  # in place of a tile's index

ACTION = np.dtype(
    [
        *ELLIPSE_FIELDS,  # in the pixels of its level
        ("level", np.int64),
        ("strength", np.float64),  # of the gradient at its seed pixel
        ("prior", np.float64),  # its starting weight in the automaton
        ("hint", np.int64),  # index of the hint that it came from, or NO_HINT
        ("tile", np.int64),  # index of the tile whose scan gave it, or NO_SCAN
        *((name, np.int64) for name in ("seed_x", "seed_y")),  # the edge pixel in the middle of its arc
        ("hits", np.int64),  # points that were found to lie on an edge, over all its draws
        ("trials", np.int64),  # points that were tested
        ("draws", np.int64),  # times that the automaton has chosen it
        ("by_model", np.bool_),  # it has the size and shape of the learned part
        # Its size and shape come from the part model alone, so it must have the part's tones too.
        ("is_guess", np.bool_),
        ("is_rough", np.bool_),  # its outline may lie a pixel or two off the edge
        ("is_relocated", np.bool_),  # a hint that failed where it was predicted, and has been looked for nearby
        ("is_seen", np.bool_),  # a hint whose rim is evidently there, whether or not it is reported
    ],
    align=True,
)

POINTS = 8  # of an outline that are tested in one draw
MIN_RADIAL = 0.92  # least cosine between the gradient at an edge point and the outline's normal
_PHASES = 32  # number of angles at which the first point can lie
_ANGLES = 2 * np.pi * (np.arange(_PHASES)[:, None] / _PHASES + np.arange(POINTS)) / POINTS
_COS, _SIN = np.cos(_ANGLES).astype(np.float32), np.sin(_ANGLES).astype(np.float32)
# A rough outline is also tested this far outside and inside itself.
_HINT_SLACK_PX = 2.5  # if it came from a hint
_ROUGH_SLACK_PX = 1.5  # otherwise


@inline
def set_action(action: Record, centre: complex, radius: float, oval: complex, level: int, prior: float) -> None:
    """Start a new action with this outline. It has no hint or tile, and has not been drawn yet."""
    action.centre = centre
    action.radius = radius
    action.oval = oval
    action.level = level
    action.prior = prior
    action.hint = NO_HINT
    action.tile = NO_SCAN
    action.hits = 0
    action.trials = 0
    action.draws = 0
    action.by_model = action.is_guess = action.is_rough = action.is_relocated = action.is_seen = False


@inline
def move_action(action: Record, level: int) -> None:
    """Express the action's outline in the pixels of another level."""
    scale = (1 << action.level) / (1 << level)
    action.centre = place_at_level(place_in_image(action.centre, action.level), level)
    action.radius = scale * action.radius
    action.oval = scale * action.oval
    action.level = level


@step
def sample_rim(image: Level, action: Record, model: Record, rng: np.ndarray) -> tuple[int, int]:
    """Test a few evenly spaced points of the outline, from a random start. This is the paper's reward, Eq. 8.

    Returns the number of points on an edge that runs along the outline, and the number that lie in the image.
    """
    _, height, width = image.planes.shape
    threshold = 0.7 * weak_threshold(image)  # lower than Canny's, as a point may lie a pixel off the edge
    start = int(uniform(rng) * _PHASES) * POINTS
    cos, sin = load(_COS, start, POINTS), load(_SIN, start, POINTS)
    across, down = spokes(action, cos, sin, 1.0)
    nx, ny = normals(action, cos, sin)
    centre = action.centre
    slack = _ROUGH_SLACK_PX if action.hint == NO_HINT else _HINT_SLACK_PX
    in_view = may_hit = cos == cos  # true in every lane
    hits = cos != cos  # false in every lane
    trials = 0
    if action.is_guess:
        tones = read_tones(image, centre.real + RING_RADII[OUTER] * across, centre.imag + RING_RADII[OUTER] * down)
        may_hit = log_odds(model, int64(OUTER), tones) >= -PATCH_ODDS
    for look in range(3 if action.is_rough else 1):
        offset = slack * (look if look < 2 else -1)  # on the outline, then outside it, then inside
        x = centre.real + 0.5 + across + offset * nx
        y = centre.imag + 0.5 + down + offset * ny
        in_view &= (x >= 1) & (x < width - 1) & (y >= 1) & (y < height - 1)
        gx, gy, strength = strongest_gradients(image, convert(x, int32), convert(y, int32))
        radial = convert(gx, float32) * nx + convert(gy, float32) * ny
        is_radial = radial * radial > MIN_RADIAL**2 * convert(gx * gx + gy * gy, float32)
        hits |= in_view & may_hit & is_radial & (strength > threshold)
        trials = max(trials, count_bits(bits(in_view)))
        if not bits(in_view & may_hit & ~hits):
            break
    return count_bits(bits(hits)), trials
