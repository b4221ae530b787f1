"""Checks the count against the pixels on the counting line, by the part model's tones and not by edges or motion.

Probes along the line each read the tones of a patch of the part's size and shape, as log odds that it is a part. Three
things are errors:

- a patch with the part's tones passes with no track on it;
- a track is lost near the line, where the part's tones still show, and is never counted;
- a track with a poor outline is counted where the background's tones show.

The watch reports nothing until counted parts have shown that their tones differ from the belt's.

Without a recipe, an object that is not round but has the part's tones and nearly its size counts as an error too.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from lastream.detection.detections import PREDICTION
from lastream.detection.ellipse import ELLIPSE_FIELDS, effective_radius, length, rough_level
from lastream.detection.tones import INNER, MODEL, OUTER, RING_RADII, log_odds, radius_at, ring_tones
from lastream.imaging.planes import PlaneMaker
from lastream.imaging.pyramid import Pyramid, PyramidMaker, level_of
from lastream.kernels.jit import Record, inline, int64, kernel, step
from lastream.kernels.simd import LANES, bits, count_bits, total
from lastream.tracking.track import length_across
from lastream.tracking.zone import BeltEdges
from lastream.values.geometry import Point

# These were set on the apples, the jars and the eggs, plain and grey, and on the simulator's belts.
MIN_PART_ODDS = 1.0  # the mean log odds on counted parts, below which tones do not tell a part from the belt
CLAIM_RADII = 1.25  # a patch whose centre is this near a track's belongs to that track
SHADOW_REACH_RADII = 3 * CLAIM_RADII
SHADOW_SHARE = 0.75  # part-like tones on one side of more of the parts than this are their shadow or their side wall
ERROR_TOLERANCE = 0.05  # each counted part takes away this much of an error
ERRORS_TO_WARN = 3.5
HEAPED_SHARE = 0.35  # where more of the parts overlap, most that are missed leave no sign, so each error weighs more

SIDES = 8  # of a part, on which a shadow is looked for
KEY_SLOTS = 64  # a track's key is kept in the slot `key % KEY_SLOTS`
PROBES = 512  # places along the line. Where parts are large, most are skipped.

# A part that was counted in this frame.
COUNTED = np.dtype([("key", np.int64), ("has_clear_outline", np.bool_)], align=True)

_STATE = np.dtype(
    [
        ("start", np.complex128),  # of the line, in the picture
        ("end", np.complex128),
        ("parts", np.int64),  # counted parts whose tones have been read
        ("part_odds", np.float64),  # their mean log odds
        ("shadow_shares", np.float64, SIDES),  # the share of them that had part-like tones, and no track, on each side
        ("overlap_share", np.float64),  # the share that had another part over them or under them
        ("errors", np.float64),
        ("is_armed", np.uint8, PROBES),  # the probe has seen the belt or a track since it last found an error
        ("lost_keys", np.int64, KEY_SLOTS),  # of tracks that were unseen near the line, on the part's tones; or 0
        ("counted_keys", np.int64, KEY_SLOTS),  # of tracks that were counted lately
        *ELLIPSE_FIELDS,  # scratch: the patch that is being read
    ],
    align=True,
)


class SearchedPicture(NamedTuple):
    """The picture that the detector searched, and what it knows of the part."""

    pyramid: Pyramid
    models: np.ndarray  # one MODEL


class LineWatch:
    """For each frame call `set_line`, and then `count_is_wrong`."""

    def __init__(self) -> None:
        self._states = np.zeros(1, _STATE)
        self._line_and_belt: tuple[tuple[Point, Point], BeltEdges | None] | None = None

    def set_line(
        self, line: tuple[Point, Point], belt: BeltEdges | None, to_picture: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """Say where the line ends in the image. `to_picture` takes points (n, 2) from the image to the picture.

        What passes beside the belt is not counted, so only the stretch between its edges is watched.
        """
        if (line, belt) != self._line_and_belt:
            self._line_and_belt = line, belt
            ends = np.array([complex(*end) for end in line])
            if belt:
                ends = np.array(belt.clip(*ends))
            start, end = to_picture(ends.view(float).reshape(2, 2)).tolist()
            self._states["start"] = complex(*start)
            self._states["end"] = complex(*end)

    def count_is_wrong(self, picture: SearchedPicture, tracks: np.ndarray, counted: np.ndarray) -> bool:
        """Whether this frame showed an error, and there have been more of late than chance explains.

        `tracks` is an array of PREDICTION with where each object now is in the picture. `counted` is of COUNTED.
        """
        return _watch(self._states, picture, tracks, counted)


@kernel
def _watch(states: np.ndarray, picture: SearchedPicture, tracks: np.ndarray, counted: np.ndarray) -> bool:
    state = states[0]
    if picture.models[0].radius == 0:  # no part is known yet
        state.parts = 0
        return False
    errors = 0
    for part in counted:
        state.counted_keys[part.key % KEY_SLOTS] = part.key
        for track in tracks:
            if track.key == part.key and track.misses == 0:
                odds = _odds_at(state, picture, track.centre)
                if odds < 0 and _are_tones_distinct(state) and not part.has_clear_outline:
                    errors += 1
                else:
                    _learn_counted_part(state, picture, tracks, track, odds)
    if _are_tones_distinct(state):
        errors += _count_untracked(state, picture, tracks)
        errors += _count_lost_at_line(state, picture, tracks)
    weight = 2.5 if state.overlap_share > HEAPED_SHARE else 1.0
    state.errors = max(state.errors - ERROR_TOLERANCE * counted.size, 0.0)
    state.errors = min(state.errors + weight * errors, ERRORS_TO_WARN)
    return errors > 0 and state.errors >= ERRORS_TO_WARN


@inline
def _are_tones_distinct(state: Record) -> bool:
    """Whether the counted parts have shown that tones tell a part from the belt."""
    return state.parts > 1 and state.part_odds >= MIN_PART_ODDS


@step
def _learn_counted_part(
    state: Record, picture: SearchedPicture, tracks: np.ndarray, track: Record, odds: float
) -> None:
    """Update the running means of a part's odds, of how often parts overlap, and of the shadows on each side."""
    state.parts += 1
    rate = max(1 / state.parts, 0.15)
    state.part_odds += rate * (odds - state.part_odds)
    overlaps = False
    for other in tracks:
        is_part = other.confirmed and other.is_round and other.key != track.key and 2 * other.radius > track.radius
        overlaps |= is_part and _is_within(track, other.centre, CLAIM_RADII)
    state.overlap_share += rate * (overlaps - state.overlap_share)
    for side in range(SIDES):
        direction = np.exp(2j * np.pi * side / SIDES)
        place = track.centre + 2 * (track.radius * direction + track.oval * direction.conjugate())
        is_shadow = _odds_at(state, picture, place) > 0
        for other in tracks:
            is_shadow &= not _is_within(other, place, 1.0)
        state.shadow_shares[side] += rate * (is_shadow - state.shadow_shares[side])


@step
def _count_untracked(state: Record, picture: SearchedPicture, tracks: np.ndarray) -> int:
    """The number of part-like patches that have just come to the line with no track.

    A probe must be armed again before it reports another, so machinery of the part's tone is never reported twice.
    """
    model = picture.models[0]
    spacing = (state.end - state.start) * (1 / PROBES)
    probes_per_radius = int(min(model.radius / length(spacing), PROBES)) + 1
    stride = probes_per_radius // 3 + 1
    count = 0
    for probe in range(probes_per_radius, PROBES - probes_per_radius, stride):
        place = state.start + probe * spacing
        odds = _odds_at(state, picture, place)
        if odds < -MIN_PART_ODDS:
            state.is_armed[probe] = True
            continue
        is_on_track, is_claimed = _compare_with_tracks(state, tracks, place)
        if is_on_track or (odds < 0 and model.is_needed):
            state.is_armed[probe] = True
        elif state.is_armed[probe] and not is_claimed and _is_part_at(state, picture, tracks, place, odds):
            count += 1
            for near in range(max(probe - probes_per_radius, 0), min(probe + probes_per_radius + 1, PROBES)):
                state.is_armed[near] = False
    return count


@step
def _count_lost_at_line(state: Record, picture: SearchedPicture, tracks: np.ndarray) -> int:
    """The number of tracks that have just ended uncounted, having been lost near the line on the part's tones.

    A part that is taken off leaves the belt's tones, and is no error. One that another part hides does not.
    """
    count = 0
    for slot in range(KEY_SLOTS):
        key = state.lost_keys[slot]
        if key and not _has_key(tracks, key):
            count += state.counted_keys[slot] != key
            state.lost_keys[slot] = 0
    for track in tracks:
        slot = track.key % KEY_SLOTS
        if track.misses == 0:
            if state.lost_keys[slot] == track.key:
                state.lost_keys[slot] = 0
        elif track.confirmed and track.is_round:
            is_near_line = length_across(track.centre - state.start, state.end - state.start) < 2 * track.radius
            if is_near_line and _is_part_like(state, _odds_at(state, picture, track.centre)):
                state.lost_keys[slot] = track.key
    return count


@inline
def _has_key(tracks: np.ndarray, key: int) -> bool:
    for track in tracks:  # noqa: SIM110 - Numba compiles no generators
        if track.key == key:
            return True
    return False


@inline
def _is_part_like(state: Record, odds: float) -> bool:
    return odds >= max(0.75 * state.part_odds, MIN_PART_ODDS)


@step
def _is_part_at(state: Record, picture: SearchedPicture, tracks: np.ndarray, place: complex, odds: float) -> bool:
    """Whether a part lies at a probe, whose own patch has these odds.

    A part with a crisp outline is looked for in a band, as a fast one is seldom just on the line. Its tones must end
    where it does, or it is a plate or a large scrap. That is not asked of rough parts, which are missed in heaps.
    """
    model = picture.models[0]
    if model.is_needed:  # the parts are rough
        return _is_part_like(state, odds)
    line = state.end - state.start
    step_across = 1j * line * (0.25 * model.radius / length(line))
    for steps in range(-2, 3):
        centre = place + steps * step_across
        if _is_part_like(state, _odds_at(state, picture, centre)) and not _do_tones_spread(state, picture):
            _, is_claimed = _compare_with_tracks(state, tracks, centre)
            if not is_claimed:
                return True
    return False


@inline
def _do_tones_spread(patch: Record, picture: SearchedPicture) -> bool:
    """Whether the part's tones also show on a ring outside the patch that `_odds_at` has just read."""
    level = rough_level(picture.pyramid, effective_radius(patch))
    outside = ring_tones(level_of(picture.pyramid, level), level, patch, CLAIM_RADII)
    return count_bits(bits(log_odds(picture.models[0], int64(OUTER), outside) > 0)) > 1


@step
def _compare_with_tracks(state: Record, tracks: np.ndarray, place: complex) -> tuple[bool, bool]:
    """Whether a place lies on the middle of a track, and whether any track or its shadow explains a patch there."""
    is_on_track = is_claimed = False
    for track in tracks:
        if _is_within(track, place, SHADOW_REACH_RADII) and (track.confirmed or not track.is_round):
            offset = _offset_in_radii(track, place)
            distance = length(offset)
            side = round(math.atan2(offset.imag, offset.real) * SIDES / (2 * np.pi)) % SIDES
            is_on_track |= distance < 0.5
            is_claimed |= distance <= CLAIM_RADII or state.shadow_shares[side] > SHADOW_SHARE
    return is_on_track, is_claimed


@inline
def _is_within(track: Record, place: complex, radii: float) -> bool:
    """Whether a place lies within so many radii of a track. Most tracks of a crowd fail the first, cheap test."""
    offset = place - track.centre
    if max(abs(offset.real), abs(offset.imag)) > 2 * radii * track.radius:  # no long axis is twice the mean one
        return False
    return length(_offset_in_radii(track, place)) <= radii


@inline
def _offset_in_radii(track: Record, place: complex) -> complex:
    """A place's offset from the track's centre, in a plane that is stretched until its ellipse is the unit circle."""
    offset = place - track.centre
    return (track.radius * offset - track.oval * offset.conjugate()) / (track.radius**2 - length(track.oval) ** 2)


@step
def _odds_at(patch: Record, picture: SearchedPicture, place: complex) -> float:
    """The mean log odds of the pixels on two rings of a part that would lie here. It leaves that ellipse in `patch`."""
    model = picture.models[0]
    patch.centre = place
    patch.radius = radius_at(model, place)
    patch.oval = model.oval * patch.radius
    level = rough_level(picture.pyramid, effective_radius(patch))
    image = level_of(picture.pyramid, level)
    inner = log_odds(model, int64(INNER), ring_tones(image, level, patch, RING_RADII[INNER]))
    outer = log_odds(model, int64(OUTER), ring_tones(image, level, patch, RING_RADII[OUTER]))
    return total(inner + outer) / (2 * LANES)


@cache
def exercise_line_watch() -> None:
    """Run the kernel once, so that it does not compile in mid-stream."""
    planes = PlaneMaker()(np.zeros((64, 64), np.uint8))
    picture = SearchedPicture(PyramidMaker(planes.shape, 1)(planes), np.zeros(1, MODEL))
    LineWatch().count_is_wrong(picture, np.zeros(0, PREDICTION), np.zeros(0, COUNTED))
