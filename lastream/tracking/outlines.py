"""Follows objects that are not round. They have a tracker of their own, so they cannot change a round part's track.

They are paired by overlap, as their outlines are cut by the border, merge and split.
"""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from lastream.detection.detections import DETECTION, Detection, Detections, as_row, lies_within, outlined
from lastream.detection.ellipse import length
from lastream.kernels.jit import Record, inline, kernel
from lastream.tracking.track import CONFIRMED, FREE, IDENTITY, NONE, STANDING, TENTATIVE, UNUSED, alike, still_px
from lastream.tracking.tracker import Tracker

PROVEN_VIEWS = 2  # a track that was seen whole or in pieces for more frames than these is believed to be so
RIM_FRAMES = 6  # for which a missed rim is waited for
SWOLLEN = 2.0  # times its radius; its blob has then run into another, as of a part whose rim was missed
SHRUNK = 0.8  # of its radius; an object that the border cuts to less no longer shows where its centre is


class Outlines:
    """Keeps the last shape of each track. `leader` is the tracker of the round parts."""

    def __init__(self, leader: Tracker) -> None:
        self.tracker = Tracker(leader.view, leader)
        self._leader = leader
        self._shapes: dict[int, Detection] = {}  # by the track's key
        self._odd_frames: dict[int, int] = {}  # by key: how many more late frames showed it split or swollen than not
        self._found = Detections.of([], [])
        self._added: list[Detection] = []  # put together from this frame's, and numbered on from them
        self._expected = np.zeros(0, complex)  # by row
        self._pairs = np.zeros((0, 2), np.int64)

    def update(self, found: Detections) -> np.ndarray:
        """As `Tracker.update`, after the leader's. All the objects have outlines."""
        tracker, leader = self.tracker, self._leader
        owners = tracker.update(found.rows, partial(self._regroup, found))
        tracker.newcomers = _yield_to_parts(tracker.scenes, tracker.tracks, leader.scenes, leader.tracks)
        tracks = tracker.used
        is_live = tracks["state"] >= TENTATIVE
        live = zip(tracks["key"][is_live].tolist(), tracks["detection"][is_live].tolist(), strict=True)
        self._shapes = {key: self.detection(number) if number >= 0 else self._shapes[key] for key, number in live}
        self._odd_frames = {key: count for key, count in self._odd_frames.items() if key in self._shapes}
        return owners

    def hand_over(self) -> None:
        """After the leader's update: an outline that has its record, and now passes for round, gets no second one."""
        tracks, parts = self.tracker.used, self._leader.used
        recorded = np.flatnonzero((tracks["state"] == CONFIRMED) & tracks["recorded"]).tolist()
        for part_row in np.flatnonzero((parts["state"] == CONFIRMED) & (parts["part_id"] == 0)).tolist():
            part = parts[part_row]
            for track in (tracks[row] for row in recorded):
                is_in_place = abs(track["centre"] + self._leader.belt_step - part["centre"]) < 0.5 * part["radius"]
                is_as_large = SHRUNK < part["radius"] / track["radius"] < 1 / SHRUNK
                frames = part["seen_frame"] - min(part["born_frame"], track["born_frame"]) + 1
                take_turns = part["hits"] + track["hits"] <= frames  # two objects would show in the same frames
                if is_in_place and is_as_large and track["part_id"] and take_turns:
                    for name in IDENTITY:
                        part[name] = track[name]
                    track["state"], track["part_id"] = UNUSED, 0

    def detection(self, number: int) -> Detection:
        added = number - len(self._found)
        return self._added[added] if added >= 0 else self._found[number]

    def _regroup(self, found: Detections, rows: np.ndarray) -> np.ndarray:
        """Give each track that overlaps others, or pieces, one detection of its own. Gives all the detections' rows."""
        self._found, self._added = found, []
        for group, numbers in self._overlaps():
            keepers = self._distinct(group, is_merged=len(numbers) == 1)
            for row in group:
                if row not in keepers:
                    self.tracker.tracks["state"][row] = UNUSED
            if len(keepers) == 1:
                self._unite(keepers[0], numbers)
            else:
                self._share(keepers, numbers)
        if not self._added:
            return rows
        more = np.empty(len(rows) + len(self._added), DETECTION)
        more[: len(rows)] = rows
        more[len(rows) :] = [as_row(detection) for detection in self._added]
        return more

    def _overlaps(self) -> list[tuple[list[int], list[int]]]:
        """The rows and numbers that are linked by one holding the centre of another."""
        tracker = self.tracker
        if len(self._expected) < len(tracker.tracks):
            self._expected = np.zeros(len(tracker.tracks), complex)
        given = tracker.scenes, tracker.tracks, tracker.fits, self._found.rows, self._expected
        while (count := _pair_near(*given, self._pairs)) > len(self._pairs):
            self._pairs = np.zeros((2 * count, 2), np.int64)
        groups: list[tuple[set[int], set[int]]] = []
        for row, number in self._pairs[:count].tolist():
            seen, place, shape = self._found[number], self._expected.item(row), self._shape(row)
            if _holds(seen, place) or _holds(shape, seen.position - place + shape.position):
                rows, numbers = {row}, {number}
                for linked in [group for group in groups if row in group[0] or number in group[1]]:
                    groups.remove(linked)
                    rows, numbers = rows | linked[0], numbers | linked[1]
                groups.append((rows, numbers))
        return [(sorted(group), sorted(numbers)) for group, numbers in groups]

    def _shape(self, row: int) -> Detection:
        return self._shapes[int(self.tracker.tracks[row]["key"])]

    def _distinct(self, rows: list[int], is_merged: bool) -> list[int]:
        """Of tracks that cover one place, those that are objects of their own. There is at least one."""
        if len(rows) == 1:
            return rows
        tracks, places, radii = self.tracker.tracks, self._expected, self.tracker.tracks["radius"]
        ranked = sorted(rows, key=lambda r: (tracks[r]["recorded"], tracks[r]["part_id"] > 0, radii[r]), reverse=True)
        kept: list[int] = []
        for row in ranked:
            reach = 1.0 if is_merged else 0.5
            is_piece = any(abs(places[row] - places[other]) < reach * max(radii[row], radii[other]) for other in kept)
            # One with few whole views may be a prong of something that is coming into view.
            if tracks[row]["recorded"] or (tracks[row]["whole_views"] >= PROVEN_VIEWS and not is_piece):
                kept.append(row)
        return kept or ranked[:1]

    def _unite(self, row: int, pieces: list[int]) -> None:
        """One object, perhaps in pieces. Pieces that stay apart become objects of their own."""
        track, objects = self.tracker.tracks[row], self._found
        key = int(track["key"])
        is_split = sum(not objects[number].cut for number in pieces) > 1
        widest = max(objects[number].radius for number in pieces)
        is_swollen = track["whole_views"] > PROVEN_VIEWS and widest > SWOLLEN * track["radius"]
        self._odd_frames[key] = max(self._odd_frames.get(key, 0) + (1 if is_split or is_swollen else -1), 0)
        has_changed = self._odd_frames[key] > PROVEN_VIEWS
        if is_split and has_changed and not track["recorded"]:
            pieces = [max(pieces, key=lambda number: objects[number].radius)]
            track["whole_views"] = 0
        self._own(row, pieces)
        whole = _united([objects[number] for number in pieces])
        if is_swollen and not has_changed:
            self._give(row, self._carried(row, cut=False))
        elif whole.cut and track["whole_views"] and whole.radius < SHRUNK * track["radius"]:
            self._give(row, self._carried(row, cut=True))
        elif len(pieces) > 1:
            self._give(row, whole)
        else:
            track["detection"] = pieces[0]

    def _share(self, rows: list[int], numbers: list[int]) -> None:
        """Objects that have been seen apart stay apart when they touch."""
        tracks, objects = self.tracker.tracks, self._found
        for number in numbers:
            nearest = min(rows, key=lambda row: abs(self._expected[row] - objects[number].position))
            self._own(nearest, [number])
            if alike(objects[number].radius, tracks[nearest]["radius"]):
                tracks[nearest]["detection"] = number
        for row in rows:
            if tracks[row]["detection"] == NONE:
                self._give(row, self._carried(row, any(objects[number].cut for number in numbers)))

    def _carried(self, row: int, cut: bool) -> Detection:
        """A track's last shape at the place where it must be, for a blob that shows more than it, or less."""
        shape, place = self._shape(row), self._expected.item(row)
        step = place - shape.position
        outline = _outline(shape) + np.array([step.real, step.imag], np.float32)
        return Detection(place, float(self.tracker.tracks[row]["radius"]), (), outline, cut, shape.faint)

    def _give(self, row: int, detection: Detection) -> None:
        self.tracker.tracks[row]["detection"] = number = len(self._found) + len(self._added)
        self._own(row, [number])
        self._added.append(detection)

    def _own(self, row: int, numbers: list[int]) -> None:
        owners = self.tracker.work.notes["owner"]
        for number in numbers:
            owners[number] = row


@kernel
def _pair_near(
    scenes: np.ndarray, tracks: np.ndarray, fits: np.ndarray, found: np.ndarray, expected: np.ndarray, pairs: np.ndarray
) -> int:
    """Set where each track is expected, and list the rows and numbers that may overlap. Gives their count.

    An object that stands where it always has is left to its own track. The count may exceed the room in `pairs`.
    """
    scene, fit, count = scenes[0], fits[0], 0
    for row in range(scene.rows):
        track = tracks[row]
        is_fixed = track.mode == STANDING and length(track.outrun) > still_px(0.0)
        ridden = 0j if is_fixed else fit.pace * track.flow + fit.shift
        expected[row] = track.centre + (track.velocity * scene.steps if track.mode == FREE else ridden)
    for row in range(scene.rows):
        track = tracks[row]
        for number in range(found.size if track.state >= TENTATIVE else 0):
            seen = found[number]
            if length(seen.centre - expected[row]) > track.radius + seen.radius:
                continue
            has_partner = False
            for other in found:
                has_partner |= _stands_as(track, other)
            for other_row in range(scene.rows):
                has_partner |= _stands_as(tracks[other_row], seen)
            if not has_partner and count < len(pairs):
                pairs[count, 0], pairs[count, 1] = row, number
            count += not has_partner
    return count


@inline
def _stands_as(track: Record, seen: Record) -> bool:
    stands = track.state >= TENTATIVE and track.mode == STANDING and track.hits > 1
    return stands and length(seen.centre - track.origin) <= still_px(track.radius) and alike(seen.radius, track.radius)


@kernel
def _yield_to_parts(scenes: np.ndarray, tracks: np.ndarray, part_scenes: np.ndarray, parts: np.ndarray) -> int:
    """A round part whose rim is missed, or cut by the border, leaves an outline. That gets no record of its own.

    Gives the number of confirmed tracks that are no part yet.
    """
    newcomers = 0
    for track in tracks[: scenes[0].rows]:
        for part in parts[: part_scenes[0].rows if track.state >= TENTATIVE else 0]:
            if part.state == CONFIRMED and _is_outline_of(track, part):
                if part.misses == 0 and not track.recorded:
                    track.state = UNUSED
                elif track.part_id == 0 and _has_replaced(track, part):
                    track.state, track.part_id, track.origin = CONFIRMED, part.part_id, part.origin
                    track.came_from, track.born_frame = part.came_from, part.born_frame
                    part.state = UNUSED
                elif track.part_id == 0:
                    track.state = TENTATIVE
                    track.recorded |= part.recorded
        if track.state == CONFIRMED and track.part_id == 0:
            track.state = TENTATIVE if track.recorded else CONFIRMED
            newcomers += not track.recorded
    return newcomers


@inline
def _is_outline_of(track: Record, part: Record) -> bool:
    """It lies within the part, and no frame shows both."""
    reach = part.radius + length(part.oval)
    return track.misses + part.misses > 0 and lies_within(
        length(track.centre - part.centre), SHRUNK * track.radius, reach
    )


@inline
def _has_replaced(track: Record, part: Record) -> bool:
    """What passed for a round part has long shown only as this outline, so it never was one."""
    is_as_large = not track.cut and track.radius > SHRUNK * part.radius
    return is_as_large and not part.recorded and track.misses == 0 and min(track.hits, part.misses) > RIM_FRAMES


def _united(pieces: Sequence[Detection]) -> Detection:
    if len(pieces) == 1:
        return pieces[0]
    outline = cv2.convexHull(np.vstack([_outline(piece) for piece in pieces])).reshape(-1, 2)
    rims = (rim for piece in pieces for rim in piece.rims)
    return outlined(outline, rims, any(piece.cut for piece in pieces), all(piece.faint for piece in pieces))


def _holds(detection: Detection, position: complex) -> bool:
    distance, play = abs(position - detection.position), 2 + 0.1 * detection.radius
    if distance > detection.radius:
        return False
    if distance <= play:  # the centre of the circle round it lies within its hull
        return True
    return cv2.pointPolygonTest(cv2.convexHull(_outline(detection)), (position.real, position.imag), True) >= -play


def _outline(detection: Detection) -> np.ndarray:
    assert detection.outline is not None
    return detection.outline
