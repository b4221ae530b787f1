"""The environment's answer to an action: Eq. 8 on a few random points of its rim, with edge direction."""

import numpy as np

from lastream.detection.actions import NO_HINT
from lastream.detection.chance import uniform
from lastream.imaging.edges import weak_threshold
from lastream.imaging.pyramid import Level, strongest_gradient
from lastream.jit import Record, inline, step

POINTS = 8
_PHASES = 32
_ANGLES = 2 * np.pi * np.arange(POINTS * _PHASES) / (POINTS * _PHASES)
_COS, _SIN = np.cos(_ANGLES), np.sin(_ANGLES)
_MIN_RADIAL_SQUARED = 0.92**2
_HINT_SLACK = 2.5  # pixels by which a hint's predicted motion may be out


@step
def sample_rim(image: Level, action: Record, rng: np.ndarray) -> tuple[int, int]:
    """Test evenly spaced points from a random start. Gives the points on an edge, and those in the image."""
    _, height, width = image.planes.shape
    threshold = 0.7 * weak_threshold(image)  # a point may lie a pixel off the ridge
    phase = int(uniform(rng) * _PHASES)
    looks = 1 if action.hint == NO_HINT else 3
    hits, trials = 0, 0
    for i in range(phase, POINTS * _PHASES, _PHASES):
        for look in range(looks):
            radius = action.radius + _HINT_SLACK * (look if look < 2 else -1)
            x, y = int(action.x + radius * _COS[i] + 0.5), int(action.y + radius * _SIN[i] + 0.5)
            if not (1 <= x < width - 1 and 1 <= y < height - 1):
                break
            trials += look == 0
            if _is_radial_edge(strongest_gradient(image, x, y), _COS[i], _SIN[i], threshold):
                hits += 1
                break
    return hits, trials


@inline
def _is_radial_edge(gradient: tuple[int, int, int], cos: float, sin: float, threshold: float) -> bool:
    gx, gy, strength = gradient
    return (strength > threshold) & ((gx * cos + gy * sin) ** 2 > _MIN_RADIAL_SQUARED * (gx * gx + gy * gy))
