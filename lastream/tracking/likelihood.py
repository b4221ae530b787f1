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
from lastream.tracking.track import CONFIRMED, FREE, RIDING, STANDING, dot, is_in_view, slack_px

# These were set on the simulator's belts, dials and falls, with a third of the detections missing or with specks.
DETECTION_CHANCE = 0.7  # that an object in view is found in a frame
CHANGE_CHANCE = 0.03  # that an object, or the belt, changes its way of moving in a frame
ACCELERATION = 0.1  # standard deviation in a frame for a free object, as a share of its radius and speed together
MAX_STALE_FRAMES = 4  # a torn frame shows a band of an earlier frame that is at most this old

LOG_MISS = math.log(1 - DETECTION_CHANCE)
SAME_SIZE_RATIO = 4  # what `size_ratio` gives for equal sizes


class PairEvidence(NamedTuple):
    """What `weigh_pair` finds for one track and one detection."""

    log_ratio: float  # that the detection is the track's object, against a new one
    log_on_course: float  # about 0 at the likeliest place, and less the farther it is from any that was predicted
    rides: bool  # the belt explains its place better than its own velocity does
    is_stale: bool  # it is likeliest to be the object as an earlier frame showed it


@inline
def normal_density(offset: complex, variance: float) -> float:
    """The density of a normal distribution in the plane, with this variance along each axis."""
    exponent = 0.5 * dot(offset, offset) / variance
    return math.exp(-exponent) / (2 * np.pi * variance) if exponent < 30 else 0.0


@inline
def place_by_belt(track: Record, fit: Record) -> complex:
    """Where the motion `fit` takes the track in this frame."""
    return track.centre + fit.pace * track.flow + fit.shift


@inline
def place_by_own_velocity(scene: Record, track: Record) -> complex:
    """Where the track is in this frame if it has kept its last velocity."""
    if track.mode == FREE:
        return track.centre + scene.time_steps * track.velocity
    return track.seen_at + (track.misses + scene.time_steps) * track.velocity


@inline
def is_fixed_to_belt(scene: Record, track: Record) -> bool:
    """Whether the track is a part that rides a running belt, on which parts do not jump."""
    return scene.belt_is_running and track.mode == RIDING and track.state == CONFIRMED


@inline
def size_ratio(track: Record, detection: Record) -> float:
    """The likelihood of the detection's size for this track, over that for any. Either may lack its outer rim."""
    variance = (0.5 + SCATTER * track.radius) ** 2 + track.sigma**2 + detection.sigma**2
    by_outer_rims = _student_t((detection.radius - track.radius) ** 2 / variance)
    inner_error = min(abs(detection.radius - track.least_radius), abs(detection.least_radius - track.radius))
    by_inner_rim = 0.3 * _student_t(inner_error**2 / variance)
    return SAME_SIZE_RATIO * max(by_outer_rims, by_inner_rim)


@inline
def _student_t(squared_sigmas: float) -> float:
    """The density of Student's t with five degrees of freedom, as a share of its peak."""
    return 1 / (1 + squared_sigmas / 5) ** 3


@step
def weigh_pair(scene: Record, track: Record, detection: Record, fit: Record) -> PairEvidence:
    """Weigh a detection as the track's object, given that the belt has moved as `fit` says."""
    found = detection.centre
    radius = track.radius
    belt_place = place_by_belt(track, fit)
    own_place = place_by_own_velocity(scene, track)
    travel = belt_place - track.centre
    is_cut = track.cut or detection.cut
    is_new = track.hits == 1  # so it has no velocity yet
    is_fixed = is_fixed_to_belt(scene, track)

    # The centre of an outline that the border cuts lags behind the belt, so it gets more room.
    slack_share = 1.0 if is_cut else 0.25
    measured_variance = (slack_px(radius) * slack_share) ** 2 + track.sigma**2 + detection.sigma**2
    belt_variance = measured_variance + min(track.variance + (SCATTER * length(travel)) ** 2, radius**2 / 4)
    if fit.pairs == 0:
        belt_variance += scene.jolt_px**2
    drift_variance = (ACCELERATION * (radius + length(track.velocity))) ** 2 * (track.misses + scene.time_steps) ** 3

    # The density at the detection for each way of moving.
    if_riding = normal_density(found - belt_place, belt_variance)
    if_free = 0.0 if is_new else normal_density(found - own_place, measured_variance + min(drift_variance, radius**2))
    if_standing = normal_density(found - track.seen_at, measured_variance)

    # On course: it is where one of those ways puts it. A way that is not the track's mode needs a change of mode.
    may_change = track.misses <= 2
    on_course = if_riding if track.mode == RIDING or is_new else if_riding * CHANGE_CHANCE
    if track.mode == FREE:
        on_course += if_free
    elif may_change and not is_fixed:
        on_course += if_free * CHANGE_CHANCE
    if track.mode == STANDING and not is_new:
        on_course += if_standing

    # Off course: it has slipped on the belt, stopped dead, or been knocked aside.
    off_course = CHANGE_CHANCE * normal_density(found - belt_place, belt_variance + slack_px(radius) ** 2)
    if may_change:
        off_course += if_standing * (CHANGE_CHANCE**2 if is_fixed else CHANGE_CHANCE)
    if not is_fixed and track.misses == 0 and scene.time_steps:
        off_course += _knocked_density(scene, track, found, belt_place if is_new else own_place)

    stale = _stale_density(scene, track, fit, found, measured_variance)

    size = 1.0 if is_cut else size_ratio(track, detection)
    if not is_in_view(scene, found, detection.radius) or not is_in_view(scene, track.seen_at, radius):
        size = max(size, 0.1)  # an arc tells the size badly
    # A detection that is on course may be another rim round the same centre, and so of any size.
    likelihood = on_course * max(size, CHANGE_CHANCE / 3) + (off_course + stale) * size + 1e-300
    log_ratio = math.log(DETECTION_CHANCE * likelihood / _untracked_density(scene, found, detection.radius, travel))
    log_on_course = math.log((on_course + off_course) * 2 * np.pi * belt_variance + 1e-300)
    rides = if_riding > 0 and if_riding >= max(if_free, normal_density(found - belt_place, radius**2))
    return PairEvidence(log_ratio, log_on_course, rides, stale > on_course + off_course)


@inline
def _stale_density(scene: Record, track: Record, fit: Record, found: complex, variance: float) -> float:
    """The density for a torn frame, which shows the object a whole number of belt steps back."""
    rides_with_others = track.mode == RIDING and fit.confirmed_pairs > 0 and 4 * fit.spread < length(fit.step)
    is_on_belt = is_fixed_to_belt(scene, track) or rides_with_others
    if not (is_on_belt and track.misses < 2 and scene.time_steps):
        return 0.0
    belt_place = place_by_belt(track, fit)
    travel = belt_place - track.centre
    age_frames = np.rint(dot(belt_place - found, travel) / max(dot(travel, travel), 1e-9))
    if not 1 <= age_frames <= MAX_STALE_FRAMES:
        return 0.0
    return CHANGE_CHANCE**1.5 * normal_density(found - belt_place + age_frames * travel, variance)


@inline
def _knocked_density(scene: Record, track: Record, found: complex, expected: complex) -> float:
    """The density for an object that was struck or pushed, or whose speed is not yet known."""
    radius = track.radius
    is_new = track.hits == 1
    is_upstream = scene.belt_is_running and dot(found - track.seen_at, scene.pace * track.flow) < 0
    stays_in_view = is_in_view(scene, track.centre, radius) and is_in_view(scene, found, radius)
    if is_upstream or not (is_new or stays_in_view):
        return 0.0
    density = normal_density(found - expected, (radius + length(expected - track.centre) / 3) ** 2)
    return density * CHANGE_CHANCE * (3 if is_new else 1 / 3)


@inline
def _untracked_density(scene: Record, place: complex, radius: float, travel: complex) -> float:
    """The expected number of detections that belong to no track, per square pixel at this place."""
    expected = 0.1 + scene.clutter
    is_entering = not is_in_view(scene, place - travel, radius)
    if is_entering:
        expected += 1 + scene.voter_count  # parts ride in as densely as they lie in view
    return expected / (4 * scene.half_width * scene.half_height)
