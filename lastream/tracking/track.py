"""The records that the tracker's kernels share: one for each track, and one for the scene."""

from typing import NamedTuple

import numpy as np

from lastream.detection.ellipse import length
from lastream.kernels.jit import Record, inline
from lastream.values.geometry import BORDER_PX

# A track's state. A row keeps its place in the array for as long as it is used.
UNUSED = 0
GIVEN_UP = 1  # a part that is no longer expected, but would be known if it came back
LOST = 2  # a part that left the view or stayed hidden
TENTATIVE = 3  # it may yet be a speck, or a marking on a part
CONFIRMED = 4

# How a track moves.
STANDING = 0  # it has never left its place
RIDING = 1  # with the motion field
FREE = 2  # by its own velocity

NONE = -1  # in place of a row or a number
ECHO = -2  # in place of a detection: only an old picture of the track shows
SIZE_TOLERANCE = 0.15
OUTRUN_FRAMES = 4  # at the least, so that one false step of the belt makes no machinery of a part
TERMS = 6  # of the motion field


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


TRACK = np.dtype(
    [
        *_fields(np.int64, "state mode key"),
        ("log_odds", np.float64),  # that it is a real object, which is still there
        # Where it is. The variance is that of the centre along each axis.
        *_fields(np.complex128, "centre velocity"),
        ("variance", np.float64),
        ("flow", np.complex128),  # the field's step at its place in this frame, at full pace
        # What it looks like.
        *_fields(np.float64, "radius least_radius sigma"),
        ("oval", np.complex128),
        ("rim_votes", np.float64),  # late views with a larger rim count up, and those with a smaller one count down
        *_fields(np.bool_, "is_round cut boxed"),  # as its last detection
        ("is_sound", np.bool_),  # its last outline was boxed, or so whole that it is seldom a speck
        # Its past.
        *_fields(np.complex128, "origin seen_at"),
        ("outrun", np.complex128),  # how far the belt was seen to go past it
        ("travelled_px", np.float64),
        (
            "steady",
            np.complex128,
        ),  # the sum of its steps from frame to frame in which it kept size and course
        ("escorted_px", np.float64),  # how far it has ridden together with other parts
        *_fields(np.int64, "born_frame born_gap seen_frame hits misses whole_views"),
        ("hidden", np.int64),  # the misses in which it should have been wholly in view
        ("guessed", np.int64),  # the time steps for which it has been carried while nothing showed the belt's motion
        # This frame.
        ("detection", np.int64),
        ("host", np.int64),  # the row of the part on whose face it lies
        ("host_distance", np.float64),  # from the host's centre when they met; below 0 once it has moved within it
        # The part that it is, which the counter keeps.
        ("part_id", np.int64),  # 0 for none
        ("came_from", np.complex128),  # a place on the side of the line where it began; NaN until it has travelled
        *_fields(np.bool_, "crossed recorded in_doubt"),
    ],
    align=True,
)
IDENTITY = ["part_id", "came_from", "crossed", "recorded", "in_doubt"]

SCENE = np.dtype(
    [
        ("middle", np.complex128),  # of the view
        *_fields(np.float64, "half_width half_height diagonal"),
        ("rows", np.int64),  # no track lies beyond these
        ("base", np.int64),  # is added to its keys, and to its rows in a PREDICTION; 0 for the tracker of round objects
        ("is_led", np.bool_),  # another tracker has found this frame's motion
        ("keys", np.int64),  # given so far
        # The motion field: the velocity over the view at full pace, and the pace that is expected next.
        ("field", np.complex128, TERMS),
        ("field_covariance", np.float64, (TERMS, TERMS)),
        *_fields(np.float64, "pace cruise"),  # the second is the pace when the belt last ran
        ("shift", np.complex128),  # of the picture in the last frame, if the field did not take it in
        ("jolt_px", np.float64),  # the usual shift of the picture in a frame that the belt does not account for
        ("anchor", np.complex128),  # where parts were last seen to ride
        ("heading", np.complex128),  # a unit step in the main direction of travel, or 0
        *_fields(np.complex128, "leg axis net"),  # sums from which the heading comes
        ("run", np.complex128),  # the travel since the motion last changed its direction
        ("rode_through", np.int64),  # parts that the field has carried out of the view
        ("clear_frames", np.int64),  # in a row in which only one motion fitted; it stops once the speed is proven
        ("rival_frames", np.int64),  # before that, in which several did
        ("ambiguous", np.bool_),  # the speed is not proven, and the parts' pattern fits several
        *_fields(np.int64, "repeats repeated_frame"),  # repeated pictures in a row, and the last that parts bore out
        # This frame.
        *_fields(np.int64, "frame gap steps"),  # the last is the gap, or 0 for a repeated picture
        ("witnesses", np.int64),  # tracks that may show the belt's motion
        ("fits", np.int64),  # motions that fit equally well, the likeliest first
        ("firm", np.bool_),  # it is a running belt, on which parts do not jump
        ("belt_step", np.complex128),
        ("clutter", np.float64),  # detections in a frame, lately, that were of no track and did not ride into the view
        # Round objects that came and went without becoming parts.
        ("glimpses", np.int64),
        *_fields(np.float64, "glimpse_radius suspicion"),
    ],
    align=True,
)

# A motion on trial: each part moves by `pace` times its flow, plus `shift`.
FIT = np.dtype(
    [
        ("shift", np.complex128),
        ("step", np.complex128),  # the mean of its pairs
        ("spread", np.float64),  # of their steps about that
        ("pace", np.float64),
        *_fields(np.float64, "log_prior evidence"),  # of its step, and for it from the objects; their sum is its score
        *_fields(np.int64, "pairs fresh proven"),  # the pairs whose tracks were seen in the last frame, or are parts
        *_fields(np.int64, "vanished appeared"),  # objects that it says were lost in plain view, or came from nowhere
        ("row", np.int64),  # of the paired track whose step was least expected
        ("radius", np.float64),  # of that track
    ],
    align=True,
)


class Work(NamedTuple):
    """A tracker's memory. Only the first two outlast a frame."""

    scenes: np.ndarray  # one SCENE
    tracks: np.ndarray  # of TRACK; the last row is always blank
    fits: np.ndarray  # of FIT
    notes: np.ndarray  # for each detection: its track's row, and what the search for the motion notes of it
    xs: np.ndarray  # the detections' x, from left to right
    by_x: np.ndarray  # and their numbers
    witnesses: np.ndarray  # the rows of the tracks that may show the belt's motion
    sample: np.ndarray  # of the steps of pairs
    values: np.ndarray  # as many, of which a median is taken
    order: np.ndarray
    offers: np.ndarray  # pairs that are likelier than a miss and a new object
    track_bids: np.ndarray  # the two best scores among the offers of each
    detection_bids: np.ndarray


def make_work(scenes: np.ndarray, tracks: np.ndarray, fits: np.ndarray) -> Work:
    """It has room for as many detections as tracks."""
    rows, sampled, bids = len(tracks), 31, _fields(np.float64, "best second")
    note = np.dtype([("owner", np.int64), *_fields(np.bool_, "is_witness is_paired")], align=True)
    offer = np.dtype([*_fields(np.int64, "row number"), ("score", np.float64), ("is_echo", np.bool_)], align=True)
    return Work(
        scenes=scenes,
        tracks=tracks,
        fits=fits,
        notes=np.zeros(rows, note),
        xs=np.zeros(rows),
        by_x=np.zeros(rows, np.int64),
        witnesses=np.zeros(rows, np.int64),
        sample=np.zeros(sampled, _fields(np.complex128, "travel flow")),
        values=np.zeros(sampled),
        order=np.zeros(sampled, np.int64),
        offers=np.zeros(16 * rows, offer),
        track_bids=np.zeros(rows, bids),
        detection_bids=np.zeros(rows, bids),
    )


@inline
def along(a: complex, b: complex) -> float:
    return a.real * b.real + a.imag * b.imag


@inline
def across(vector: complex, direction: complex) -> float:
    """The length of the part of `vector` that lies across `direction`; all of it if there is no direction."""
    size = length(direction)
    return abs(vector.real * direction.imag - vector.imag * direction.real) / size if size else length(vector)


@inline
def depth(scene: Record, place: complex) -> float:
    """The distance to the view's nearest border; negative outside."""
    offset = place - scene.middle
    return min(scene.half_width - abs(offset.real), scene.half_height - abs(offset.imag))


@inline
def holds(scene: Record, place: complex, radius: float) -> bool:
    """Whether an object is wholly in view, so that a detector should find it."""
    return depth(scene, place) >= radius + BORDER_PX


@inline
def slack_px(radius: float) -> float:
    """How far an object may be from where the belt should have put it, and still be riding the belt."""
    return 2 + 0.25 * radius


@inline
def still_px(radius: float) -> float:
    """Within this distance of its origin an object has not moved."""
    return 1.5 + 0.05 * radius


@inline
def alike(radius: float, other: float) -> bool:
    return abs(radius - other) <= 1 + SIZE_TOLERANCE * other


@inline
def noise(track: Record, detection: Record) -> float:
    """The standard uncertainty of a difference between their places, or their radii."""
    return np.sqrt(track.sigma**2 + detection.sigma**2)


@inline
def is_whole(scene: Record, track: Record, detection: Record) -> bool:
    """Whether the detection shows all of the track's object."""
    if detection.is_round:
        return holds(scene, detection.centre, max(detection.radius, track.radius))
    return not detection.cut


@inline
def describe(scene: Record, track: Record, row: int, out: Record) -> None:
    """Fill a PREDICTION with a track where it now is."""
    out.key, out.row = track.key, scene.base + row
    out.centre, out.seen_at = track.centre, track.seen_at
    out.radius, out.oval, out.is_round = track.radius, track.oval, track.is_round
    out.travelled_px, out.misses = track.travelled_px, track.misses
    out.confirmed = track.state == CONFIRMED


@inline
def is_outrun(track: Record) -> bool:
    """The belt has gone well past it."""
    return length(track.outrun) >= OUTRUN_FRAMES * (still_px(track.radius) + 2)


@inline
def is_machinery(track: Record) -> bool:
    return track.mode == STANDING and is_outrun(track)
