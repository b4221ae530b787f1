"""Checks the count against the pixels on the counting line, by the part model's tones and not by edges or motion.

Stations along the line each read the tones of a patch of the part's size and shape. Three things are errors:

- a patch of the part's tones passes with no track on it;
- a track is lost near the line on the part's tones, and is never counted;
- a track with a poor outline is counted on the background's tones.

The watch keeps quiet until counted parts have shown that their tones tell them from the belt.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from lastream.detection.detections import PREDICTION
from lastream.detection.ellipse import ELLIPSE_FIELDS, girth, length, rough_level
from lastream.detection.tones import INNER, MODEL, OUTER, RING_RADII, log_odds, radius_at, ring_tones
from lastream.imaging.planes import PlaneMaker
from lastream.imaging.pyramid import Pyramid, PyramidMaker, level_of
from lastream.kernels.jit import Record, inline, kernel, step
from lastream.kernels.simd import LANES, bits, count_bits, total
from lastream.tracking.track import across
from lastream.tracking.zone import BeltEdges
from lastream.values.geometry import Point

# These were set on the apples, the jars and the eggs, plain and grey, and on the simulator's belts.
TELLING_ODDS = 1.0  # the mean log odds on counted parts, below which tones do not tell part from belt
CLAIM_RADII = 1.25  # a patch whose centre is this near a track's is that track's
COMPANION_SHARE = 0.75  # part-like tones on one side of more of the parts than this are their wall or their shadow
TOLERANCE = 0.05  # each counted part takes away this much of an error
ERRORS_TO_WARN = 3.5
HEAPED_SHARE = 0.35  # where more of the parts lie over each other, most that are missed leave no sign

SIDES = 8  # of a part, on which its companions are looked for
AWAITED = 64  # tracks at a time
STATIONS = 512  # along the line. Where parts are large, most are skipped.

# A part that was counted in this frame: its track's key, and whether its outline leaves no doubt.
COUNTED = np.dtype([("key", np.int64), ("is_sound", np.bool_)], align=True)

_STATE = np.dtype(
    [
        *((name, np.complex128) for name in ("start", "end")),  # of the line, in the picture
        ("parts", np.int64),  # counted parts whose tones have been read
        ("part_odds", np.float64),  # their mean log odds
        ("companions", np.float64, SIDES),  # the share of them that had part-like tones, and no track, on each side
        ("overlapping", np.float64),  # the share that had another part over them or under them
        ("errors", np.float64),
        ("is_armed", np.uint8, STATIONS),  # the station has seen the belt or a track since it last found an error
        ("awaited", np.int64, AWAITED),  # keys of tracks that were unseen near the line, on the part's tones; or 0
        ("counted", np.int64, AWAITED),  # keys of tracks that were counted lately
        *ELLIPSE_FIELDS,  # of the patch that is being read
    ],
    align=True,
)


class Picture(NamedTuple):
    """The picture that the detector searched, and what it knows of the part."""

    pyramid: Pyramid
    models: np.ndarray  # one MODEL


class LineWatch:
    """Call `count_is_wrong` once for each frame."""

    def __init__(self) -> None:
        self._states = np.zeros(1, _STATE)
        self._laid: tuple[tuple[Point, Point], BeltEdges | None] | None = None

    def lay_line(
        self, line: tuple[Point, Point], belt: BeltEdges | None, to_picture: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """Give the ends of the line in the image, and a function that takes points from there to the picture.

        What passes beside the belt is not counted, so only the stretch between its edges is watched.
        """
        if (line, belt) != self._laid:
            self._laid = line, belt
            ends = np.array([complex(*end) for end in line])
            if belt:
                ends = np.array(belt.clip(*ends))
            start, end = to_picture(ends.view(float).reshape(2, 2)).tolist()
            self._states["start"] = complex(*start)
            self._states["end"] = complex(*end)

    def count_is_wrong(self, picture: Picture, tracks: np.ndarray, counted: np.ndarray) -> bool:
        """Whether this frame showed an error, after more than chance explains.

        `tracks` is an array of PREDICTION with where each object now is in the picture. `counted` is of COUNTED.
        """
        return _watch(self._states, picture, tracks, counted)


@kernel
def _watch(states: np.ndarray, picture: Picture, tracks: np.ndarray, counted: np.ndarray) -> bool:
    state = states[0]
    if picture.models[0].radius == 0:
        state.parts = 0
        return False
    errors = 0
    for part in counted:
        state.counted[part.key % AWAITED] = part.key
        for track in tracks:
            if track.key == part.key and track.misses == 0:
                errors += _check_counted(state, picture, tracks, track, part.is_sound)
    if _tones_tell(state):
        errors += _find_untracked(state, picture, tracks)
        errors += _find_abandoned(state, picture, tracks)
    weight = 2.5 if state.overlapping > HEAPED_SHARE else 1.0
    state.errors = max(state.errors - TOLERANCE * counted.size, 0.0)
    state.errors = min(state.errors + weight * errors, ERRORS_TO_WARN)
    return errors > 0 and state.errors >= ERRORS_TO_WARN


@inline
def _tones_tell(state: Record) -> bool:
    return state.parts > 1 and state.part_odds >= TELLING_ODDS


@step
def _check_counted(state: Record, picture: Picture, tracks: np.ndarray, track: Record, is_sound: bool) -> bool:
    """Learn how a part and its surroundings look. Gives whether the track lay on the background instead."""
    odds = _odds_at(state, picture, track.centre)
    if odds < 0 and _tones_tell(state) and not is_sound:
        return True
    state.parts += 1
    rate = max(1 / state.parts, 0.15)
    state.part_odds += rate * (odds - state.part_odds)
    overlaps = False
    for other in tracks:
        is_part = other.confirmed and other.is_round and other.key != track.key and 2 * other.radius > track.radius
        overlaps |= is_part and length(_offset_in_radii(track, other.centre)) < CLAIM_RADII
    state.overlapping += rate * (overlaps - state.overlapping)
    for side in range(SIDES):
        spoke = np.exp(2j * np.pi * side / SIDES)
        place = track.centre + 2 * (track.radius * spoke + track.oval * spoke.conjugate())
        is_companion = _odds_at(state, picture, place) > 0
        for other in tracks:
            is_companion &= length(_offset_in_radii(other, place)) > 1
        state.companions[side] += rate * (is_companion - state.companions[side])
    return False


@step
def _find_untracked(state: Record, picture: Picture, tracks: np.ndarray) -> int:
    """The number of part-like patches that have just come to the line with no track.

    A station must be armed again before it reports another, so machinery of the part's tone is never reported twice.
    """
    spacing = (state.end - state.start) * (1 / STATIONS)
    reach = int(min(picture.models[0].radius / length(spacing), STATIONS)) + 1  # the stations within a radius
    stride = reach // 3 + 1
    found = 0
    for station in range(reach, STATIONS - reach, stride):
        place = state.start + station * spacing
        odds = _odds_at(state, picture, place)
        if odds < -TELLING_ODDS:
            state.is_armed[station] = True
            continue
        distance, is_claimed = _nearest_track(state, tracks, place)
        if distance < 0.5 or (odds < 0 and picture.models[0].is_needed):
            state.is_armed[station] = True
        elif state.is_armed[station] and not is_claimed and _holds_part(state, picture, tracks, place, odds):
            found += 1
            for near in range(max(station - reach, 0), min(station + reach + 1, STATIONS)):
                state.is_armed[near] = False
    return found


@step
def _find_abandoned(state: Record, picture: Picture, tracks: np.ndarray) -> int:
    """The number of tracks that have just ended uncounted, having been lost near the line on the part's tones.

    A part that is taken off leaves the belt's tones. One that another part hides does not.
    """
    found = 0
    for slot in range(AWAITED):
        key = state.awaited[slot]
        if key and not _has_key(tracks, key):
            found += state.counted[slot] != key
            state.awaited[slot] = 0
    for track in tracks:
        slot = track.key % AWAITED
        if track.misses == 0:
            state.awaited[slot] *= state.awaited[slot] != track.key
        elif track.confirmed and track.is_round:
            is_near = across(track.centre - state.start, state.end - state.start) < 2 * track.radius
            if is_near and _is_part_like(state, _odds_at(state, picture, track.centre)):
                state.awaited[slot] = track.key
    return found


@inline
def _has_key(tracks: np.ndarray, key: int) -> bool:
    for track in tracks:  # noqa: SIM110 - Numba compiles no generators
        if track.key == key:
            return True
    return False


@inline
def _is_part_like(state: Record, odds: float) -> bool:
    return odds >= max(0.75 * state.part_odds, TELLING_ODDS)


@step
def _holds_part(state: Record, picture: Picture, tracks: np.ndarray, place: complex, odds: float) -> bool:
    """Whether a part lies at a station, whose own patch has these odds.

    A part with a crisp outline is looked for in a band, as a fast one is seldom just on the line. Its tones must end
    where it does, or it is a plate or a large scrap. That is not asked of rough parts, which are missed in heaps.
    """
    model = picture.models[0]
    if model.is_needed:
        return _is_part_like(state, odds)
    spacing = 1j * (state.end - state.start) * (0.25 * model.radius / length(state.end - state.start))
    for row in range(-2, 3):
        if _is_part_like(state, _odds_at(state, picture, place + row * spacing)):
            level = rough_level(picture.pyramid, girth(state))
            beyond = ring_tones(level_of(picture.pyramid, level), level, state, CLAIM_RADII)
            is_oversized = count_bits(bits(log_odds(model, OUTER, beyond) > 0)) > 1
            if not (is_oversized or _nearest_track(state, tracks, place + row * spacing)[1]):
                return True
    return False


@step
def _nearest_track(state: Record, tracks: np.ndarray, place: complex) -> tuple[float, bool]:
    """The distance to it in its radii, and whether any track or its companion accounts for a patch at this place."""
    nearest, is_claimed = np.inf, False
    for track in tracks:
        if track.confirmed or not track.is_round:
            offset = _offset_in_radii(track, place)
            distance = length(offset)
            nearest = min(nearest, distance)
            if distance <= 3 * CLAIM_RADII:  # as far as a companion reaches
                side = round(np.angle(offset) * SIDES / (2 * np.pi)) % SIDES
                is_claimed |= distance <= CLAIM_RADII or state.companions[side] > COMPANION_SHARE
    return nearest, is_claimed


@inline
def _offset_in_radii(track: Record, place: complex) -> complex:
    """From the track's centre, in a plane that is stretched until its ellipse is the unit circle."""
    offset = place - track.centre
    return (track.radius * offset - track.oval * offset.conjugate()) / (track.radius**2 - length(track.oval) ** 2)


@step
def _odds_at(patch: Record, picture: Picture, place: complex) -> float:
    """The mean log odds of the pixels on two rings of a part that would lie here."""
    model = picture.models[0]
    patch.centre = place
    patch.radius = radius_at(model, place)
    patch.oval = model.oval * patch.radius
    level = rough_level(picture.pyramid, girth(patch))
    image = level_of(picture.pyramid, level)
    inner = log_odds(model, INNER, ring_tones(image, level, patch, RING_RADII[INNER]))
    outer = log_odds(model, OUTER, ring_tones(image, level, patch, RING_RADII[OUTER]))
    return total(inner + outer) / (2 * LANES)


@cache
def exercise_line_watch() -> None:
    planes = PlaneMaker()(np.zeros((64, 64), np.uint8))
    picture = Picture(PyramidMaker(planes.shape, 1)(planes), np.zeros(1, MODEL))
    LineWatch().count_is_wrong(picture, np.zeros(0, PREDICTION), np.zeros(0, COUNTED))
