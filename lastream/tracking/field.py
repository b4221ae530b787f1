"""The motion field: the velocity at each place in the view, learned from the parts that pass.

It is a polynomial of the second degree in x and y, which covers a belt, perspective, a dial and a fall. A Kalman filter
keeps its terms. They hold the velocity at full pace, so a belt that stops, reverses or steps unevenly changes only
`scene.pace`, and what was learned is kept.
"""

import math

import numpy as np

from lastream.detection.ellipse import length
from lastream.kernels.jit import Record, inline, step
from lastream.tracking.track import TERMS, along, slack_px

# Standard deviations, as shares of the speed. They were set on simulated belts, dials and falls.
FIRST_SPREAD = 0.3  # of each term of a new field
DRIFT = 0.01  # of each term, in a frame
SCATTER = 0.05  # of one part's step about the field

PACE_GAIN, STEADY = 0.4, 0.2  # a pace within the second share of the last is smoothed with the first
LEG_SHARE = 0.04  # of the view's diagonal; shorter moves are shaking and say nothing of the direction
HEADING_MEMORY = 10.0  # diagonals of travel over which an old direction fades


@inline
def _terms(scene: Record, place: complex) -> tuple[float, float, float, float, float, float]:
    offset, scale = place - scene.middle, 2 / scene.diagonal
    x = scale * min(max(offset.real, -scene.half_width), scene.half_width)
    y = scale * min(max(offset.imag, -scene.half_height), scene.half_height)
    return 1.0, x, y, x * x, x * y, y * y


@step
def velocity_at(scene: Record, place: complex) -> complex:
    """At full pace. Beyond the view it is as at the border."""
    terms, velocity = _terms(scene, place), 0j
    for k in range(TERMS):
        velocity += scene.field[k] * terms[k]
    return velocity


@inline
def flow_at(scene: Record, place: complex) -> complex:
    """The step over this frame's gap at full pace, by the velocity half-way along the step that is expected."""
    return scene.gap * velocity_at(scene, place + 0.5 * scene.gap * scene.pace * velocity_at(scene, place))


@inline
def is_shaking(scene: Record, radius: float) -> bool:
    """Whether the picture keeps jumping by so much that one frame's step says little of the belt."""
    return scene.jolt_px > 0.6 * slack_px(radius)


@step
def follow_pace(scene: Record, fit: Record) -> float:
    """Take over the motion that was found in this frame. Gives the pace that it has in the field as that now is."""
    top, pace, shift = length(velocity_at(scene, scene.anchor)), fit.pace, fit.shift / scene.gap
    # One jump is a bump or a new direction. Only a run of them makes the jolt grow large.
    jump = length(fit.shift + (pace - scene.pace) * flow_at(scene, scene.anchor))
    scene.jolt_px += 0.25 * (min(jump, length(fit.shift), 2 * scene.jolt_px + slack_px(fit.radius)) - scene.jolt_px)
    if is_shaking(scene, fit.radius):
        _scale(scene, pace)
        scene.field[0] += 0.1 * shift
        scene.pace = scene.cruise = 1.0
        return 0.0
    usual = top * abs(scene.cruise) if scene.heading != 0 else 0.0
    last_shift, scene.shift = scene.shift, 0j
    if length(shift) > max(0.5 * usual, 0.25 * length(fit.step) / scene.gap):  # a motion of another kind
        if usual > 0 and length(fit.shift - last_shift) > 0.5 * length(fit.shift):
            scene.shift = fit.shift  # it is a jolt, unless the next frame shows it again
            return 0.0
        _scale(scene, pace)
        scene.field[0] += shift
        loosen(scene, FIRST_SPREAD * length(shift))
        scene.pace = scene.cruise = 1.0
        return 1.0
    is_steady = abs(pace - scene.pace) <= STEADY * abs(pace)
    scene.pace = scene.pace + PACE_GAIN * (pace - scene.pace) if is_steady else pace
    if abs(pace) > STEADY * abs(scene.cruise) or (is_steady and abs(pace) * top > 1):
        scene.cruise = scene.pace
    excess = max(abs(scene.pace), 1.0)
    _scale(scene, excess)
    scene.pace, scene.cruise = scene.pace / excess, scene.cruise / excess
    loosen(scene, DRIFT * top * pace)
    return pace / excess


@step
def loosen(scene: Record, spread: float) -> None:
    """Let each term be less certain by this standard deviation."""
    for k in range(TERMS):
        scene.field_covariance[k, k] += spread * spread


@step
def _scale(scene: Record, factor: float) -> None:
    for k in range(TERMS):
        scene.field[k] *= factor
        for m in range(TERMS):
            scene.field_covariance[k, m] *= factor * factor


@step
def observe(scene: Record, start: complex, end: complex, time: float, sigma: float, scratch: np.ndarray) -> float:
    """Learn from one part's step, which took `time` at full pace. The farther off it is, the less it counts.

    Gives by how much the field erred beyond what noise explains, in pixels a frame.
    """
    middle, covariance = 0.5 * (start + end), scene.field_covariance
    terms, error = _terms(scene, middle), end - start - time * velocity_at(scene, middle)
    variance = 0.1 + sigma**2 + (SCATTER * length(end - start)) ** 2 + along(error, error)
    for k in range(TERMS):
        scratch[k] = 0.0
        for m in range(TERMS):
            scratch[k] += covariance[k, m] * terms[m] * time
        variance += scratch[k] * terms[k] * time
    for k in range(TERMS):
        scene.field[k] += error * (scratch[k] / variance)
        for m in range(TERMS):
            covariance[k, m] -= scratch[k] * scratch[m] / variance
    return max(length(error) - 0.3 - 1.5 * sigma, 0.0) / scene.gap


@step
def add_to_heading(scene: Record, travel: complex) -> None:
    scene.leg += travel
    size = length(scene.leg)
    if size < LEG_SHARE * scene.diagonal + 4 * scene.jolt_px:
        return
    kept = math.exp(-size / (HEADING_MEMORY * scene.diagonal))
    scene.axis = kept * scene.axis + scene.leg * scene.leg * (1 / size)  # squaring makes a reversal add to the axis
    scene.net, scene.leg = kept * scene.net + scene.leg, 0j
    angle = math.atan2(scene.axis.imag, scene.axis.real) / 2
    direction = complex(math.cos(angle), math.sin(angle))
    scene.heading = direction if along(direction, scene.net) >= 0 else -direction
