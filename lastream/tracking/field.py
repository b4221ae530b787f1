"""The motion field: the velocity at each place in the view, learned from the parts that pass.

It is a polynomial of the second degree in x and y, which covers a belt, perspective, a dial and a fall. A Kalman filter
keeps its terms. They hold the velocity at full pace, so a belt that stops, reverses or steps unevenly changes only
`scene.pace`, and what was learned is kept.
"""

import math

import numpy as np

from lastream.detection.ellipse import length
from lastream.kernels.jit import Record, inline, step
from lastream.tracking.track import FIELD_TERMS, dot, length_across, slack_px

# Standard deviations, as shares of the speed. They were set on simulated belts, dials and falls.
FIRST_SPREAD = 0.3  # of each term of a new field
DRIFT = 0.01  # of each term, in a frame
SCATTER = 0.05  # of one part's step about the field

STEADY_SHARE = 0.2  # a pace that differs from the last by less than this share is smoothed; any other is taken as it is
PACE_GAIN = 0.4  # of that smoothing
MIN_HEADING_TRAVEL = 0.04  # of the view's diagonal; shorter moves are shaking and say nothing of the direction
HEADING_MEMORY_DIAGONALS = 10.0  # of travel, over which an old direction fades


@inline
def _terms(scene: Record, place: complex) -> tuple[float, float, float, float, float, float]:
    """The polynomial's terms at a place. x and y are measured from the middle of the view, in half diagonals."""
    offset = place - scene.middle
    scale = 2 / scene.diagonal
    x = scale * min(max(offset.real, -scene.half_width), scene.half_width)
    y = scale * min(max(offset.imag, -scene.half_height), scene.half_height)
    return 1.0, x, y, x * x, x * y, y * y


@step
def velocity_at(scene: Record, place: complex) -> complex:
    """The velocity at full pace. Beyond the view it is the same as at the border."""
    terms = _terms(scene, place)
    velocity = 0j
    for k in range(FIELD_TERMS):
        velocity += scene.field[k] * terms[k]
    return velocity


@inline
def flow_at(scene: Record, place: complex) -> complex:
    """The step from a place since the last frame, at full pace, by the midpoint rule."""
    midpoint = place + 0.5 * scene.frame_gap * scene.pace * velocity_at(scene, place)
    return scene.frame_gap * velocity_at(scene, midpoint)


@inline
def is_shaking(scene: Record, radius: float) -> bool:
    """Whether the picture keeps jumping by so much that one frame's step says little of the belt."""
    return scene.jolt_px > 0.6 * slack_px(radius)


@inline
def update_belt_is_running(scene: Record, fit: Record) -> None:
    """Decide whether the parts lie on a running belt.

    There is a belt if it has carried parts out of the view, or if it carries most of them steadily one way.
    """
    is_belt = scene.parts_carried_out > 1
    if fit.pairs == 0:
        scene.belt_is_running &= is_belt
        return
    so_far = scene.straight_travel
    is_straight_on = length_across(fit.step, so_far) < 0.5 * dot(fit.step, so_far) / length(so_far)
    scene.straight_travel = so_far + fit.step if is_straight_on else fit.step
    is_steady = length(scene.straight_travel) > fit.radius and 4 * fit.spread < length(fit.step)
    is_belt |= is_steady and fit.confirmed_pairs > max(2 * fit.vanished, 1)
    scene.belt_is_running = is_belt and length(fit.step) > 0.05 * fit.radius * scene.frame_gap


@step
def update_pace(scene: Record, fit: Record) -> float:
    """Take this frame's motion into the scene's pace and, where a pace cannot express it, into the field.

    Returns this frame's pace in the updated field, or 0 if the frame was a jolt and says nothing of the field.
    """
    pace = fit.pace
    full_speed = length(velocity_at(scene, scene.anchor))
    shift_per_frame = fit.shift / scene.frame_gap

    # One jump is a bump or a new direction. The cap lets only a run of them make `jolt_px` large.
    jump_px = length(fit.shift + (pace - scene.pace) * flow_at(scene, scene.anchor))
    capped_px = min(jump_px, length(fit.shift), 2 * scene.jolt_px + slack_px(fit.radius))
    scene.jolt_px += 0.25 * (capped_px - scene.jolt_px)
    if is_shaking(scene, fit.radius):
        _rebase_field(scene, pace, 0.1 * shift_per_frame)
        return 0.0

    usual_speed = full_speed * abs(scene.running_pace) if scene.heading != 0 else 0.0
    last_jolt = scene.last_jolt
    scene.last_jolt = 0j
    is_off_field = length(shift_per_frame) > max(0.5 * usual_speed, 0.25 * length(fit.step) / scene.frame_gap)
    if is_off_field:
        if usual_speed > 0 and length(fit.shift - last_jolt) > 0.5 * length(fit.shift):
            scene.last_jolt = fit.shift  # it is a jolt, unless the next frame shows it again
            return 0.0
        _rebase_field(scene, pace, shift_per_frame)
        add_field_noise(scene, FIRST_SPREAD * length(shift_per_frame))
        return 1.0

    is_steady = abs(pace - scene.pace) <= STEADY_SHARE * abs(pace)
    scene.pace = scene.pace + PACE_GAIN * (pace - scene.pace) if is_steady else pace
    is_running = abs(pace) > STEADY_SHARE * abs(scene.running_pace) or (is_steady and abs(pace) * full_speed > 1)
    if is_running:
        scene.running_pace = scene.pace

    # A belt that runs faster than the field sets a new full pace.
    speed_up = max(abs(scene.pace), 1.0)
    _scale_field(scene, speed_up)
    scene.pace /= speed_up
    scene.running_pace /= speed_up
    add_field_noise(scene, DRIFT * full_speed * pace)
    return pace / speed_up


@inline
def _rebase_field(scene: Record, pace: float, added_velocity: complex) -> None:
    """Make the motion at this pace, plus a uniform velocity, the field's new full pace."""
    _scale_field(scene, pace)
    scene.field[0] += added_velocity
    scene.pace = scene.running_pace = 1.0


@step
def _scale_field(scene: Record, factor: float) -> None:
    for k in range(FIELD_TERMS):
        scene.field[k] *= factor
        for m in range(FIELD_TERMS):
            scene.field_covariance[k, m] *= factor * factor


@step
def add_field_noise(scene: Record, sigma: float) -> None:
    """Add process noise of this standard deviation to each term of the field."""
    for k in range(FIELD_TERMS):
        scene.field_covariance[k, k] += sigma * sigma


@step
def learn_step(scene: Record, start: complex, end: complex, time: float, sigma: float, scratch: np.ndarray) -> float:
    """Correct the field by one part's step, which took `time` frames at full pace. The farther off, the less it counts.

    Returns the field's error beyond what the noise `sigma` explains, in pixels per frame.
    """
    covariance = scene.field_covariance
    middle = 0.5 * (start + end)
    terms = _terms(scene, middle)
    error = end - start - time * velocity_at(scene, middle)
    error_variance = 0.1 + sigma**2 + (SCATTER * length(end - start)) ** 2 + dot(error, error)
    cross_covariance = scratch  # of each term with the step
    for k in range(FIELD_TERMS):
        cross_covariance[k] = 0.0
        for m in range(FIELD_TERMS):
            cross_covariance[k] += covariance[k, m] * terms[m] * time
        error_variance += cross_covariance[k] * terms[k] * time
    for k in range(FIELD_TERMS):
        scene.field[k] += error * (cross_covariance[k] / error_variance)
        for m in range(FIELD_TERMS):
            covariance[k, m] -= cross_covariance[k] * cross_covariance[m] / error_variance
    return max(length(error) - 0.3 - 1.5 * sigma, 0.0) / scene.frame_gap


@step
def add_to_heading(scene: Record, travel: complex) -> None:
    """Update the main direction of travel with a move of the belt."""
    scene.pending_travel += travel
    move = scene.pending_travel
    move_px = length(move)
    if move_px < MIN_HEADING_TRAVEL * scene.diagonal + 4 * scene.jolt_px:
        return
    scene.pending_travel = 0j
    kept = math.exp(-move_px / (HEADING_MEMORY_DIAGONALS * scene.diagonal))
    # Squaring doubles the angle, so a reversal adds to the axis and does not cancel it.
    scene.axis_sum = kept * scene.axis_sum + move * move * (1 / move_px)
    scene.net_travel = kept * scene.net_travel + move
    angle = math.atan2(scene.axis_sum.imag, scene.axis_sum.real) / 2
    direction = complex(math.cos(angle), math.sin(angle))
    scene.heading = direction if dot(direction, scene.net_travel) >= 0 else -direction
