"""The records that the tracker's kernels share, and small tests on them.

There is one TRACK for each object, and one SCENE for what is known of the view and the belt. Positions, steps and
distances are in pixels, and a point or a vector is a complex number, x + iy. A track is addressed by its `row` in the
array of tracks, and a detection by its `number` in the frame.
"""

from typing import NamedTuple

import numpy as np

from lastream.detection.ellipse import length
from lastream.kernels.jit import Record, inline
from lastream.values.geometry import BORDER_PX

# A track's state. Tracks from TENTATIVE up are live: they are predicted, and can be paired with detections.
UNUSED = 0
GIVEN_UP = 1  # a part that is not expected back, but would be recognised if it came
LOST = 2  # a part that left the view or stayed hidden
TENTATIVE = 3  # it may yet turn out to be a speck, or a marking on a part
CONFIRMED = 4

# A track's mode: how it moves.
STANDING = 0  # it has never left its place
RIDING = 1  # with the motion field
FREE = 2  # by its own velocity

NONE = -1  # in place of a row or a detection's number
STALE = -2  # in place of a detection's number: the object shows only in an old band of a torn frame

SIZE_TOLERANCE = 0.15  # radii that differ by less than this share are of the same size
MIN_LAG_FRAMES = 4  # of lagging behind the belt, so that one false belt step does not make a part look like machinery
FIELD_TERMS = 6  # of the motion field's polynomial
SAMPLE_SIZE = 31  # at most so many pairs refine a motion, or update the motion field, in a frame

TRACK = np.dtype(
    [
        ("state", np.int64),
        ("mode", np.int64),
        ("key", np.int64),  # identifies the track. Unlike its row, it is never used again.
        ("log_odds", np.float64),  # that it is a real object, which is still there
        # Where it is.
        ("centre", np.complex128),
        ("velocity", np.complex128),  # per frame
        ("variance", np.float64),  # of the centre, along each axis
        ("flow", np.complex128),  # the motion field's step at its place in this frame, at full pace
        # What it looks like.
        ("radius", np.float64),
        ("least_radius", np.float64),  # of its smallest rim
        ("sigma", np.float64),  # the standard uncertainty of its last detection
        ("oval", np.complex128),
        ("rim_votes", np.float64),  # recent views with a larger rim count up, and those with a smaller one count down
        ("is_round", np.bool_),  # this and the next two are copied from its last detection
        ("cut", np.bool_),
        ("boxed", np.bool_),
        ("has_clear_outline", np.bool_),  # its last detection was boxed, or so whole that it is seldom a speck
        # Its history.
        ("origin", np.complex128),  # where it was first seen
        ("seen_at", np.complex128),  # where it was last seen
        ("lag", np.complex128),  # how far the belt was seen to move past it
        ("travelled_px", np.float64),  # the farthest that it has been seen from its origin
        ("steady_travel", np.complex128),  # the sum of the steps in which it kept its size and its course
        ("group_travel_px", np.float64),  # how far it has ridden together with other parts
        ("stepped_alone", np.bool_),  # no other track was seen to make its last step
        ("born_frame", np.int64),
        ("born_gap", np.int64),  # the scene's frame_gap in that frame
        ("seen_frame", np.int64),  # the last frame that showed it
        ("hits", np.int64),  # frames that showed it
        ("misses", np.int64),  # frames since it was last seen, while it was live
        ("whole_views", np.int64),  # frames that showed all of it
        ("hidden_frames", np.int64),  # since it was last seen, in which it should have been wholly in view
        ("blind_steps", np.int64),  # time steps since it was last seen in which nothing showed the belt's motion
        # This frame.
        ("detection", np.int64),  # the number of its detection, or NONE or STALE
        ("container", np.int64),  # the row of the part on which it is a marking, or NONE
        ("container_distance", np.float64),  # between their centres when they met; below 0 once it has moved inside
        # The physical part that it stands for. The counter keeps these.
        ("part_id", np.int64),  # 0 for none
        ("came_from", np.complex128),  # a place on the side of the line where it began; NaN until it has travelled
        ("crossed", np.bool_),
        ("recorded", np.bool_),
        ("in_doubt", np.bool_),  # it may have been confused with another part
    ],
    align=True,
)
# What a track takes over from another track of the same part.
IDENTITY_FIELDS = ["part_id", "came_from", "crossed", "recorded", "in_doubt"]

SCENE = np.dtype(
    [
        # The view.
        ("middle", np.complex128),
        ("half_width", np.float64),
        ("half_height", np.float64),
        ("diagonal", np.float64),
        # The array of tracks.
        ("used_rows", np.int64),  # all later rows are UNUSED
        ("row_offset", np.int64),  # is added to the rows in a PREDICTION; 0 for the tracker of round objects
        ("has_leaders_motion", np.bool_),  # another tracker has found this frame's motion
        ("last_key", np.int64),
        # The belt's motion. The field is the velocity over the view at full pace, and a pace is a multiple of that.
        ("field", np.complex128, FIELD_TERMS),
        ("field_covariance", np.float64, (FIELD_TERMS, FIELD_TERMS)),
        ("pace", np.float64),  # expected in the next frame
        ("running_pace", np.float64),  # when the belt last ran
        ("last_jolt", np.complex128),  # the picture's shift in the last frame, if it was not taken into the field
        ("jolt_px", np.float64),  # the usual shift of the picture in a frame that the belt does not account for
        ("anchor", np.complex128),  # the mean place at which parts were last seen to ride
        ("heading", np.complex128),  # a unit vector in the main direction of travel, or 0 until that is known
        ("pending_travel", np.complex128),  # not yet long enough to be added to the next two
        ("axis_sum", np.complex128),  # of the travel at twice its angle, which gives the heading's axis
        ("net_travel", np.complex128),  # which gives the heading's sign
        ("straight_travel", np.complex128),  # since the motion last changed its direction
        ("parts_carried_out", np.int64),  # that have ridden out of the view
        ("clear_frames", np.int64),  # in a row in which only one motion fitted; it stops once the speed is trusted
        ("ambiguous_frames", np.int64),  # before that, in which several motions fitted
        ("speed_in_doubt", np.bool_),  # the speed is not yet trusted, and the parts' pattern fits several
        ("repeats", np.int64),  # pictures in a row that looked like the one before
        ("repeated_frame", np.int64),  # the last frame that the objects confirmed as a repeat
        # This frame.
        ("frame", np.int64),
        ("frame_gap", np.int64),  # since the last frame: more than 1 if frames were lost, and 0 in the first
        ("time_steps", np.int64),  # the frame gap, or 0 for a repeated picture
        ("voter_count", np.int64),  # tracks that vote on the belt's motion
        ("fit_count", np.int64),  # motions that fit about equally well
        ("belt_is_running", np.bool_),  # the parts lie on a belt that is moving, so they do not jump
        ("belt_step", np.complex128),
        ("clutter", np.float64),  # the recent mean number of new detections in a frame that did not ride into the view
        # Glimpses: round objects that came and went without becoming parts.
        ("glimpses", np.int64),
        ("glimpse_radius", np.float64),  # of the last one
        ("glimpse_score", np.float64),  # rises with glimpses of one size, and falls with time and with each new part
    ],
    align=True,
)

# A candidate for this frame's motion, and how well it fits: each part moves by `pace` times its flow, plus `shift`.
FIT = np.dtype(
    [
        ("shift", np.complex128),
        ("step", np.complex128),  # the mean step of its pairs
        ("spread", np.float64),  # the standard deviation of those steps
        ("pace", np.float64),
        ("log_prior", np.float64),  # of its step, given the belt's past
        ("evidence", np.float64),  # log odds for it from the objects. Its score is the sum of these two.
        ("pairs", np.int64),  # tracks that it moves onto a detection of their size
        ("fresh_pairs", np.int64),  # those that were seen in the last frame
        ("confirmed_pairs", np.int64),  # those that are CONFIRMED
        ("vanished", np.int64),  # tracks that it leaves without a detection, in plain view
        ("appeared", np.int64),  # detections that it leaves without a track, and that cannot have just ridden in
        ("row", np.int64),  # of the paired track whose step was least expected
        ("radius", np.float64),  # of that track
    ],
    align=True,
)

_DETECTION_NOTE = np.dtype(
    [
        ("owner", np.int64),  # the row of its track, or NONE
        ("is_voter", np.bool_),  # it votes on the belt's motion
        ("is_paired", np.bool_),  # by the motion that is being scored
    ],
    align=True,
)
_SAMPLED_STEP = np.dtype([("travel", np.complex128), ("flow", np.complex128)])
_CANDIDATE_PAIR = np.dtype(
    [("row", np.int64), ("number", np.int64), ("score", np.float64), ("is_stale", np.bool_)], align=True
)
_TOP_SCORES = np.dtype([("best", np.float64), ("second", np.float64)])


class TrackerArrays(NamedTuple):
    """All the arrays that a tracker's kernels work on. Only the first two outlast a frame."""

    scenes: np.ndarray  # one SCENE
    tracks: np.ndarray  # of TRACK; the last row is always blank
    fits: np.ndarray  # of FIT, the likeliest first
    notes: np.ndarray  # a _DETECTION_NOTE for each detection
    sorted_xs: np.ndarray  # the detections' x, from left to right
    by_x: np.ndarray  # the detections' numbers, in that order
    voters: np.ndarray  # the rows of the tracks that vote on the belt's motion
    sample: np.ndarray  # of _SAMPLED_STEP, from which a motion is refined
    values: np.ndarray  # scratch, as long as the sample
    order: np.ndarray  # scratch for sorting those
    candidates: np.ndarray  # of _CANDIDATE_PAIR: the pairs that are likelier than a miss and a new object
    track_scores: np.ndarray  # the _TOP_SCORES among each track's candidates
    detection_scores: np.ndarray  # and among each detection's


def make_arrays(scenes: np.ndarray, tracks: np.ndarray, fits: np.ndarray) -> TrackerArrays:
    """Add scratch arrays to a tracker's state, with room for as many detections as tracks."""
    rows = len(tracks)
    return TrackerArrays(
        scenes=scenes,
        tracks=tracks,
        fits=fits,
        notes=np.zeros(rows, _DETECTION_NOTE),
        sorted_xs=np.zeros(rows),
        by_x=np.zeros(rows, np.int64),
        voters=np.zeros(rows, np.int64),
        sample=np.zeros(SAMPLE_SIZE, _SAMPLED_STEP),
        values=np.zeros(SAMPLE_SIZE),
        order=np.zeros(SAMPLE_SIZE, np.int64),
        candidates=np.zeros(16 * rows, _CANDIDATE_PAIR),
        track_scores=np.zeros(rows, _TOP_SCORES),
        detection_scores=np.zeros(rows, _TOP_SCORES),
    )


@inline
def dot(a: complex, b: complex) -> float:
    """The dot product of two vectors, for kernels."""
    return a.real * b.real + a.imag * b.imag


@inline
def length_across(vector: complex, direction: complex) -> float:
    """The length of the component of `vector` at right angles to `direction`; its whole length if that is 0."""
    size = length(direction)
    return abs(vector.real * direction.imag - vector.imag * direction.real) / size if size else length(vector)


@inline
def border_distance(scene: Record, place: complex) -> float:
    """The distance to the view's nearest border; negative outside."""
    offset = place - scene.middle
    return min(scene.half_width - abs(offset.real), scene.half_height - abs(offset.imag))


@inline
def is_in_view(scene: Record, place: complex, radius: float) -> bool:
    """Whether an object is wholly in view, so that a detector should find it."""
    return border_distance(scene, place) >= radius + BORDER_PX


@inline
def slack_px(radius: float) -> float:
    """How far an object may be from where the belt should have put it, and still be riding the belt."""
    return 2 + 0.25 * radius


@inline
def jitter_px(radius: float) -> float:
    """How far an object may be from its origin, and still count as not having moved."""
    return 1.5 + 0.05 * radius


@inline
def is_same_size(radius: float, other: float) -> bool:
    return abs(radius - other) <= 1 + SIZE_TOLERANCE * other


@inline
def pair_sigma(track: Record, detection: Record) -> float:
    """The standard uncertainty of a difference between their places, or their radii."""
    return np.sqrt(track.sigma**2 + detection.sigma**2)


@inline
def is_whole(scene: Record, track: Record, detection: Record) -> bool:
    """Whether the detection shows all of the track's object."""
    if detection.is_round:
        return is_in_view(scene, detection.centre, max(detection.radius, track.radius))
    return not detection.cut


@inline
def fill_prediction(scene: Record, track: Record, row: int, out: Record) -> None:
    """Fill a PREDICTION from a track, at the track's present centre."""
    out.key = track.key
    out.row = scene.row_offset + row
    out.centre = track.centre
    out.seen_at = track.seen_at
    out.radius = track.radius
    out.oval = track.oval
    out.is_round = track.is_round
    out.travelled_px = track.travelled_px
    out.misses = track.misses
    out.confirmed = track.state == CONFIRMED


@inline
def is_follower(scene: Record) -> bool:
    """Whether this is the scene of the tracker that has a leader, whose objects are not round."""
    return scene.row_offset > 0


@inline
def is_left_behind(track: Record) -> bool:
    """Whether the belt has moved well past the track."""
    return length(track.lag) >= MIN_LAG_FRAMES * (jitter_px(track.radius) + 2)


@inline
def is_machinery(track: Record) -> bool:
    """Whether the track has never moved, though the belt has."""
    return track.mode == STANDING and is_left_behind(track)
