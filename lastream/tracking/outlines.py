"""Follows objects that are not round. They have a tracker of their own, so they cannot change a round part's track.

They are paired by overlap, as their outlines are cut by the border, merge and split.

An unrecorded round track that shows only as an outline of its size for over six frames passes its id to that outline.
"""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from lastream.detection.detections import DETECTION, Detection, Detections, as_row, lies_within, outline_detection
from lastream.detection.ellipse import length
from lastream.kernels.jit import Record, inline, kernel
from lastream.tracking.track import (
    CONFIRMED,
    FREE,
    IDENTITY_FIELDS,
    NONE,
    STANDING,
    TENTATIVE,
    UNUSED,
    is_same_size,
    jitter_px,
)
from lastream.tracking.tracker import Tracker

FRAMES_TO_BELIEVE = 2  # that an object is whole, or that it has split or grown
RIM_WAIT_FRAMES = 6  # for which a round part whose rim is missed is still taken to be round
SWOLLEN_RATIO = 2.0  # of a track's radius; its blob has then run into another, as of a part whose rim was missed
SHRUNK_RATIO = 0.8  # of a track's radius; what the border cuts to less does not show where its centre is


class OutlineTracker:
    """A `Tracker` for outlines, with the last shape of each track. `leader` is the tracker of the round parts."""

    def __init__(self, leader: Tracker) -> None:
        self.tracker = Tracker(leader.view, leader)
        self._leader = leader
        self._shapes: dict[int, Detection] = {}  # by the track's key
        self._change_votes: dict[int, int] = {}  # by key: up for a frame that shows it split or swollen, and else down
        self._found = Detections.of([], [])
        self._added: list[Detection] = []  # made by regrouping this frame's detections, and numbered on from them
        self._expected = np.zeros(0, complex)  # each track's place in this frame, by row
        self._near_pairs = np.zeros((0, 2), np.int64)  # of a row and a detection's number

    def update(self, found: Detections) -> np.ndarray:
        """As `Tracker.update`, after the leader's. All the objects must have outlines."""
        tracker, leader = self.tracker, self._leader
        owners = tracker.update(found.rows, partial(self._regroup, found))
        tracker.newcomers = _merge_with_round_parts(tracker.scenes, tracker.tracks, leader.scenes, leader.tracks)
        tracks = tracker.used_tracks
        is_live = tracks["state"] >= TENTATIVE
        live = zip(tracks["key"][is_live].tolist(), tracks["detection"][is_live].tolist(), strict=True)
        self._shapes = {key: self.detection(number) if number >= 0 else self._shapes[key] for key, number in live}
        self._change_votes = {key: votes for key, votes in self._change_votes.items() if key in self._shapes}
        return owners

    def pass_ids_to_round_tracks(self) -> None:
        """Move a recorded outline's identity to a new round track in its place, so that it gets no second record.

        Call it after the leader's update.
        """
        outlines, round_tracks = self.tracker.used_tracks, self._leader.used_tracks
        recorded_rows = np.flatnonzero((outlines["state"] == CONFIRMED) & outlines["recorded"]).tolist()
        new_rows = np.flatnonzero((round_tracks["state"] == CONFIRMED) & (round_tracks["part_id"] == 0)).tolist()
        for new_row in new_rows:
            new = round_tracks[new_row]
            for row in recorded_rows:
                outline = outlines[row]
                if outline["part_id"] and self._has_become_round(outline, new):
                    for name in IDENTITY_FIELDS:
                        new[name] = outline[name]
                    outline["state"] = UNUSED
                    outline["part_id"] = 0

    def detection(self, number: int) -> Detection:
        """This frame's detection with this number, whether it was found or added by regrouping."""
        index_in_added = number - len(self._found)
        return self._added[index_in_added] if index_in_added >= 0 else self._found[number]

    def _has_become_round(self, outline: np.void, new: np.void) -> bool:
        """Whether the round track `new` is the object that the track `outline` has followed."""
        is_in_place = abs(outline["centre"] + self._leader.belt_step - new["centre"]) < 0.5 * new["radius"]
        is_as_large = SHRUNK_RATIO < new["radius"] / outline["radius"] < 1 / SHRUNK_RATIO
        frames = new["seen_frame"] - min(new["born_frame"], outline["born_frame"]) + 1
        show_in_turn = new["hits"] + outline["hits"] <= frames  # two objects would show in the same frames
        return bool(is_in_place and is_as_large and show_in_turn)

    def _regroup(self, found: Detections, detections: np.ndarray) -> np.ndarray:
        """Pair each track that overlaps detections with exactly one, which may have to be put together or made up.

        Returns the array of DETECTION with those added.
        """
        self._found = found
        self._added = []
        for rows, numbers in self._overlapping_groups():
            kept_rows = self._distinct_objects(rows, is_merged=len(numbers) == 1)
            for row in rows:
                if row not in kept_rows:
                    self.tracker.tracks["state"][row] = UNUSED
            if len(kept_rows) == 1:
                self._pair_one_track(kept_rows[0], numbers)
            else:
                self._pair_touching_tracks(kept_rows, numbers)
        if not self._added:
            return detections
        extended = np.empty(len(detections) + len(self._added), DETECTION)
        extended[: len(detections)] = detections
        extended[len(detections) :] = [as_row(detection) for detection in self._added]
        return extended

    def _overlapping_groups(self) -> list[tuple[list[int], list[int]]]:
        """The connected groups of track rows and detection numbers. Two are linked if one holds the other's centre."""
        groups: list[tuple[set[int], set[int]]] = []
        for row, number in self._find_near_pairs():
            seen = self._found[number]
            shape = self._last_shape(row)
            place = self._expected.item(row)
            if _contains(seen, place) or _contains(shape, seen.position - place + shape.position):
                rows, numbers = {row}, {number}
                for linked in [group for group in groups if row in group[0] or number in group[1]]:
                    groups.remove(linked)
                    rows |= linked[0]
                    numbers |= linked[1]
                groups.append((rows, numbers))
        return [(sorted(rows), sorted(numbers)) for rows, numbers in groups]

    def _find_near_pairs(self) -> list[list[int]]:
        """Each row and detection number that are near enough to overlap. It also fills `_expected`."""
        tracker = self.tracker
        if len(self._expected) < len(tracker.tracks):
            self._expected = np.zeros(len(tracker.tracks), complex)
        while True:
            count = _list_near_pairs(
                tracker.scenes, tracker.tracks, tracker.fits, self._found.rows, self._expected, self._near_pairs
            )
            if count <= len(self._near_pairs):
                return self._near_pairs[:count].tolist()
            self._near_pairs = np.zeros((2 * count, 2), np.int64)

    def _last_shape(self, row: int) -> Detection:
        return self._shapes[int(self.tracker.tracks[row]["key"])]

    def _distinct_objects(self, rows: list[int], is_merged: bool) -> list[int]:
        """Of the tracks in one group, the rows of those that are separate objects. There is at least one."""
        if len(rows) == 1:
            return rows
        tracks = self.tracker.tracks
        places, radii = self._expected, tracks["radius"]
        ranked = sorted(rows, key=lambda r: (tracks[r]["recorded"], tracks[r]["part_id"] > 0, radii[r]), reverse=True)
        reach = 1.0 if is_merged else 0.5  # in radii
        kept: list[int] = []
        for row in ranked:
            is_piece = any(abs(places[row] - places[other]) < reach * max(radii[row], radii[other]) for other in kept)
            # One with few whole views may be a prong of something that is coming into view.
            if tracks[row]["recorded"] or (tracks[row]["whole_views"] >= FRAMES_TO_BELIEVE and not is_piece):
                kept.append(row)
        return kept or ranked[:1]

    def _pair_one_track(self, row: int, pieces: list[int]) -> None:
        """Pair a track with the union of its pieces. Pieces that stay apart are left to become separate objects."""
        track = self.tracker.tracks[row]
        found = self._found
        is_split = sum(not found[number].cut for number in pieces) > 1
        largest_radius = max(found[number].radius for number in pieces)
        is_swollen = track["whole_views"] > FRAMES_TO_BELIEVE and largest_radius > SWOLLEN_RATIO * track["radius"]
        key = int(track["key"])
        vote = 1 if is_split or is_swollen else -1
        self._change_votes[key] = max(self._change_votes.get(key, 0) + vote, 0)
        has_changed = self._change_votes[key] > FRAMES_TO_BELIEVE
        if is_split and has_changed and not track["recorded"]:
            pieces = [max(pieces, key=lambda number: found[number].radius)]
            track["whole_views"] = 0
        self._set_owner(row, pieces)
        union = _union([found[number] for number in pieces])
        if is_swollen and not has_changed:
            self._add_and_pair(row, self._predicted_shape(row, cut=False))
        elif union.cut and track["whole_views"] and union.radius < SHRUNK_RATIO * track["radius"]:
            self._add_and_pair(row, self._predicted_shape(row, cut=True))
        elif len(pieces) > 1:
            self._add_and_pair(row, union)
        else:
            track["detection"] = pieces[0]

    def _pair_touching_tracks(self, rows: list[int], numbers: list[int]) -> None:
        """Keep objects apart when their blobs merge. A track with no detection of its size gets its predicted shape."""
        tracks = self.tracker.tracks
        found = self._found
        for number in numbers:
            nearest = min(rows, key=lambda row: abs(self._expected[row] - found[number].position))
            self._set_owner(nearest, [number])
            if is_same_size(found[number].radius, tracks[nearest]["radius"]):
                tracks[nearest]["detection"] = number
        for row in rows:
            if tracks[row]["detection"] == NONE:
                is_cut = any(found[number].cut for number in numbers)
                self._add_and_pair(row, self._predicted_shape(row, is_cut))

    def _predicted_shape(self, row: int, cut: bool) -> Detection:
        """A track's last shape at its expected place. It stands in for a blob that is too large or too small."""
        shape = self._last_shape(row)
        place = self._expected.item(row)
        step = place - shape.position
        outline = _outline(shape) + np.array([step.real, step.imag], np.float32)
        return Detection(place, float(self.tracker.tracks[row]["radius"]), (), outline, cut, shape.faint)

    def _add_and_pair(self, row: int, detection: Detection) -> None:
        number = len(self._found) + len(self._added)
        self._added.append(detection)
        self.tracker.tracks[row]["detection"] = number
        self._set_owner(row, [number])

    def _set_owner(self, row: int, numbers: list[int]) -> None:
        """Say that these detections belong to a track, so that they begin none of their own."""
        owners = self.tracker.arrays.notes["owner"]
        for number in numbers:
            owners[number] = row


@kernel
def _list_near_pairs(
    scenes: np.ndarray, tracks: np.ndarray, fits: np.ndarray, found: np.ndarray, expected: np.ndarray, pairs: np.ndarray
) -> int:
    """Fill `expected` with each track's place, and `pairs` with the rows and numbers that may overlap.

    Returns the number of pairs, which may exceed the room for them. An object that stands where it always has is left
    out, for the tracker to pair.
    """
    scene, fit = scenes[0], fits[0]
    tracks = tracks[: scene.used_rows]
    count = 0
    for row in range(tracks.size):
        track = tracks[row]
        expected[row] = _expected_place(scene, track, fit)
        if track.state < TENTATIVE:
            continue
        for number in range(found.size):
            seen = found[number]
            is_near = length(seen.centre - expected[row]) <= track.radius + seen.radius
            if is_near and not _is_either_standing(track, seen, tracks, found):
                if count < len(pairs):
                    pairs[count, 0] = row
                    pairs[count, 1] = number
                count += 1
    return count


@inline
def _expected_place(scene: Record, track: Record, fit: Record) -> complex:
    if track.mode == FREE:
        return track.centre + track.velocity * scene.time_steps
    if track.mode == STANDING and length(track.lag) > jitter_px(0.0):
        return track.centre
    travel = fit.pace * track.flow + fit.shift
    return track.centre + travel


@inline
def _is_either_standing(track: Record, seen: Record, tracks: np.ndarray, found: np.ndarray) -> bool:
    """Whether the track, or the detection, is of an object that this frame shows standing where it always has."""
    is_standing = False
    for other_detection in found:
        is_standing |= _is_seen_standing(track, other_detection)
    for other_track in tracks:
        is_standing |= _is_seen_standing(other_track, seen)
    return is_standing


@inline
def _is_seen_standing(track: Record, seen: Record) -> bool:
    """Whether the track has never moved, and this detection shows it at its origin."""
    if not (track.state >= TENTATIVE and track.mode == STANDING and track.hits > 1):
        return False
    return length(seen.centre - track.origin) <= jitter_px(track.radius) and is_same_size(seen.radius, track.radius)


@kernel
def _merge_with_round_parts(scenes: np.ndarray, tracks: np.ndarray, part_scenes: np.ndarray, parts: np.ndarray) -> int:
    """Keep the outline that a round part leaves, when its rim is missed or cut, from getting a record of its own.

    Returns the number of confirmed outline tracks that are still to be given a part_id.
    """
    newcomers = 0
    for track in tracks[: scenes[0].used_rows]:
        if track.state < TENTATIVE:
            continue
        for part in parts[: part_scenes[0].used_rows]:
            if part.state == CONFIRMED and _is_outline_of(track, part):
                _merge_with_part(track, part)
        if track.state == CONFIRMED and track.part_id == 0:
            if track.recorded:  # as the round part that it was
                track.state = TENTATIVE
            else:
                newcomers += 1
    return newcomers


@inline
def _merge_with_part(track: Record, part: Record) -> None:
    """Of a round part's track and the track of its outline, end one, or keep the outline's tentative for now."""
    if part.misses == 0 and not track.recorded:
        track.state = UNUSED
    elif track.part_id == 0 and _has_replaced(track, part):
        track.state = CONFIRMED
        track.part_id = part.part_id
        track.origin = part.origin
        track.came_from = part.came_from
        track.born_frame = part.born_frame
        part.state = UNUSED
    elif track.part_id == 0:
        track.state = TENTATIVE
        track.recorded |= part.recorded


@inline
def _is_outline_of(track: Record, part: Record) -> bool:
    """Whether the outline lies within the round part, and this frame does not show both."""
    if track.misses == 0 and part.misses == 0:
        return False
    part_radius = part.radius + length(part.oval)
    return lies_within(length(track.centre - part.centre), SHRUNK_RATIO * track.radius, part_radius)


@inline
def _has_replaced(track: Record, part: Record) -> bool:
    """Whether what passed for a round part has long shown only as this outline, and so never was round."""
    is_as_large = not track.cut and track.radius > SHRUNK_RATIO * part.radius
    has_lasted = track.misses == 0 and min(track.hits, part.misses) > RIM_WAIT_FRAMES
    return is_as_large and has_lasted and not part.recorded


def _union(pieces: Sequence[Detection]) -> Detection:
    """One detection whose outline is the convex hull of the pieces."""
    if len(pieces) == 1:
        return pieces[0]
    outline = cv2.convexHull(np.vstack([_outline(piece) for piece in pieces])).reshape(-1, 2)
    rims = (rim for piece in pieces for rim in piece.rims)
    return outline_detection(outline, rims, any(piece.cut for piece in pieces), all(piece.faint for piece in pieces))


def _contains(detection: Detection, position: complex) -> bool:
    """Whether a position lies in the convex hull of a detection's outline, or nearly."""
    distance = abs(position - detection.position)
    tolerance = 2 + 0.1 * detection.radius
    if distance > detection.radius:
        return False
    if distance <= tolerance:  # the centre of the smallest circle round an outline lies within its hull
        return True
    hull = cv2.convexHull(_outline(detection))
    return cv2.pointPolygonTest(hull, (position.real, position.imag), True) >= -tolerance


def _outline(detection: Detection) -> np.ndarray:
    assert detection.outline is not None
    return detection.outline
