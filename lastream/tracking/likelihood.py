"""How likely a detection is to be a track's object, against being a new object or clutter.

The object may have ridden the belt, kept its own velocity, stood, or been knocked aside. Each way predicts a normal
distribution of its place. Their mixture, times the likeness of the sizes, is set against the density of detections that
belong to no track. The logarithm of that ratio decides the assignment, and its sum over a track's life is the track's
score (Sittler, 1964).
"""

import math
from typing import NamedTuple

import numpy as np

from lastream.detection.ellipse import length
from lastream.kernels.jit import Record, inline, step
from lastream.tracking.field import SCATTER
from lastream.tracking.track import CONFIRMED, FREE, RIDING, STANDING, along, holds, slack_px

# These were set on the simulator's belts, dials and falls, with a third of the detections missing or with specks.
DETECTION_CHANCE = 0.7  # that an object in view is found in a frame
CHANGE_CHANCE = 0.03  # that an object, or the belt, changes its way of moving in a frame
ACCELERATION = 0.1  # standard deviation in a frame for a free object, as a share of its radius and speed together
OLDEST_ECHO = 4  # frames; a torn picture shows a band of one that is at most this old

LOG_MISS = math.log(1 - DETECTION_CHANCE)


class Evidence(NamedTuple):
    """For one track and one detection."""

    log_ratio: float  # that it is the track's object, against a new one
    log_course: float  # 0 for the likeliest place, and less the farther it is from any that was predicted
    rides: bool  # the belt explains its place better than its own velocity does
    is_echo: bool  # it is likeliest to be an old picture of the object


@inline
def normal(offset: complex, variance: float) -> float:
    """The density of a normal distribution in the plane, with this variance along each axis."""
    exponent = 0.5 * along(offset, offset) / variance
    return math.exp(-exponent) / (2 * np.pi * variance) if exponent < 30 else 0.0


@inline
def ridden_to(track: Record, fit: Record) -> complex:
    return track.centre + fit.pace * track.flow + fit.shift


@inline
def rolled_to(scene: Record, track: Record) -> complex:
    """Where its own velocity takes it."""
    if track.mode == FREE:
        return track.centre + scene.steps * track.velocity
    return track.seen_at + (track.misses + scene.steps) * track.velocity


@inline
def is_held(scene: Record, track: Record) -> bool:
    """It is a part that rides a running belt, on which parts do not jump."""
    return scene.firm and track.mode == RIDING and track.state == CONFIRMED


@inline
def size_ratio(track: Record, detection: Record) -> float:
    """The likelihood of the detection's size for this track, over that for any. Either may lack its outer rim."""
    spread = (0.5 + SCATTER * track.radius) ** 2 + track.sigma**2 + detection.sigma**2
    same = _student((detection.radius - track.radius) ** 2 / spread)
    inner = min(abs(detection.radius - track.least_radius), abs(detection.least_radius - track.radius))
    return 4 * max(same, 0.3 * _student(inner**2 / spread))


@inline
def _student(squared_sigmas: float) -> float:
    """Student's t with five degrees of freedom, as a share of its peak."""
    return 1 / (1 + squared_sigmas / 5) ** 3


@inline
def new_density(scene: Record, place: complex, radius: float, travel: complex) -> float:
    """Of detections that belong to no track, for each square pixel. Parts ride in as densely as they lie in view."""
    is_entering = not holds(scene, place - travel, radius)
    return (0.1 + scene.clutter + is_entering * (1 + scene.witnesses)) / (4 * scene.half_width * scene.half_height)


@step
def weigh_pair(scene: Record, track: Record, detection: Record, fit: Record) -> Evidence:
    found, radius, mode = detection.centre, track.radius, track.mode
    ridden, rolled = ridden_to(track, fit), rolled_to(scene, track)
    travel = ridden - track.centre
    is_cut, is_young = track.cut or detection.cut, track.hits == 1
    cannot_jump = is_held(scene, track)

    # The centre of an outline that the border cuts lags behind the belt.
    measured = (slack_px(radius) * (1.0 if is_cut else 0.25)) ** 2 + track.sigma**2 + detection.sigma**2
    riding = measured + min(track.variance + (SCATTER * length(travel)) ** 2, radius**2 / 4)
    riding += scene.jolt_px**2 * (fit.pairs == 0)
    drift = (ACCELERATION * (radius + length(track.velocity))) ** 2 * (track.misses + scene.steps) ** 3
    by_belt = normal(found - ridden, riding)
    by_itself = 0.0 if is_young else normal(found - rolled, measured + min(drift, radius**2))
    in_place = normal(found - track.seen_at, measured)

    may_change = track.misses <= 2
    on_course = by_belt * (1.0 if mode == RIDING or is_young else CHANGE_CHANCE)
    on_course += by_itself * (1.0 if mode == FREE else CHANGE_CHANCE * (may_change and not cannot_jump))
    on_course += in_place * (mode == STANDING and not is_young)
    off_course = CHANGE_CHANCE * normal(found - ridden, riding + slack_px(radius) ** 2)
    off_course += in_place * may_change * (CHANGE_CHANCE**2 if cannot_jump else CHANGE_CHANCE)
    echo = 0.0
    is_on_belt = cannot_jump or (mode == RIDING and fit.proven > 0 and 4 * fit.spread < length(fit.step))
    if is_on_belt and track.misses < 2 and scene.steps:
        age = np.rint(along(ridden - found, travel) / max(along(travel, travel), 1e-9))
        echo = CHANGE_CHANCE**1.5 * normal(found - ridden + age * travel, measured) * (1 <= age <= OLDEST_ECHO)
    if not cannot_jump and track.misses == 0 and scene.steps:
        off_course += _knocked(scene, track, found, ridden if is_young else rolled)

    size = 1.0 if is_cut else size_ratio(track, detection)
    if not holds(scene, found, detection.radius) or not holds(scene, track.seen_at, radius):
        size = max(size, 0.1)  # an arc tells the size badly
    # Another rim round the same centre may be of any size.
    likelihood = on_course * max(size, CHANGE_CHANCE / 3) + (off_course + echo) * size + 1e-300
    log_ratio = math.log(DETECTION_CHANCE * likelihood / new_density(scene, found, detection.radius, travel))
    log_course = math.log((on_course + off_course) * 2 * np.pi * riding + 1e-300)
    rides = by_belt > 0 and by_belt >= max(by_itself, normal(found - ridden, radius**2))
    return Evidence(log_ratio, log_course, rides, echo > on_course + off_course)


@inline
def _knocked(scene: Record, track: Record, found: complex, expected: complex) -> float:
    """The density for an object that was struck or pushed, or whose speed is not yet known."""
    radius, is_young = track.radius, track.hits == 1
    is_upstream = scene.firm and along(found - track.seen_at, scene.pace * track.flow) < 0
    if is_upstream or not (is_young or (holds(scene, track.centre, radius) and holds(scene, found, radius))):
        return 0.0
    density = normal(found - expected, (radius + length(expected - track.centre) / 3) ** 2)
    return density * CHANGE_CHANCE * (3 if is_young else 1 / 3)
