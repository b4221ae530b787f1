"""Pairs objects that are not round by overlap, as their outlines are cut by the border, merge and split."""

from collections.abc import Sequence

import cv2
import numpy as np

from lastream.detection.detections import DETECTION, Detection, Detections, as_row, outlined
from lastream.detection.ellipse import length
from lastream.kernels.jit import Record, inline, kernel
from lastream.tracking.track import FREE, NONE, STANDING, TENTATIVE, UNUSED, alike, is_machinery, slack_px, still_px
from lastream.tracking.tracker import Tracker
from lastream.values.geometry import circle_points

SPLIT_FRAMES = 3  # more in pieces than in one, after which the pieces are objects of their own
PROVEN_VIEWS = 2  # whole ones, after which a track is an object of its own
RIM_FRAMES = 6  # for which a missed oval is waited for
SHRUNK = 0.8  # of its radius; an object that the border cuts to less no longer shows where its centre is


class Outlines:
    """Keeps the last shape of each track that is not round."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self.shapes: dict[int, Detection] = {}  # by the track's key
        self._found = Detections.of([], [])
        self._added: list[Detection] = []  # put together from this frame's, and numbered on from them
        self._expected, self._pairs = np.zeros(0, complex), np.zeros((0, 3), np.int64)  # the first is by row

    def regroup(self, found: Detections, rows: np.ndarray) -> np.ndarray:
        """Give each track that overlaps others, or pieces, one detection of its own. Gives all the detections' rows."""
        self._found, self._added, tracks = found, [], self._tracker.tracks
        for group, numbers in self._overlaps():
            keepers = self._distinct(group)
            for row in group:
                if row not in keepers:
                    tracks["state"][row] = UNUSED
            if len(keepers) == 1:
                self._unite(keepers[0], numbers)
            else:
                self._share(keepers, numbers)
        if not self._added:
            return rows
        more = np.empty(len(rows) + len(self._added), DETECTION)
        more[: len(rows)], more[len(rows) :] = rows, [as_row(detection) for detection in self._added]
        return more

    def remember(self) -> list[np.ndarray]:
        """Call it after the tracker's update. Gives the outlines that have proved to be machinery, and ends them."""
        tracker = self._tracker
        if len(self._pairs) < len(tracker.tracks):
            self._pairs = np.zeros((len(tracker.tracks), 3), np.int64)
        listed = self._pairs[: _list_shaped(tracker.scenes, tracker.tracks, self._pairs)].tolist()
        self.shapes = {key: self.detection(number) if number >= 0 else self.shapes[key] for key, number, _ in listed}
        return [outline for key, _, ends in listed if ends and (outline := self.shapes[key].outline) is not None]

    def detection(self, number: int) -> Detection:
        added = number - len(self._found)
        return self._added[added] if added >= 0 else self._found[number]

    def _overlaps(self) -> list[tuple[list[int], list[int]]]:
        """The rows and numbers that are linked by one holding the centre of another, where either is not round."""
        tracker = self._tracker
        if len(self._expected) < len(tracker.tracks):
            self._expected = np.zeros(len(tracker.tracks), complex)
        given = tracker.scenes, tracker.tracks, tracker.fits, self._found.rows, self._expected
        while (count := _pair_near(*given, self._pairs)) > len(self._pairs):
            self._pairs = np.zeros((2 * count, 3), np.int64)
        groups: list[tuple[set[int], set[int]]] = []
        for row, number, _ in self._pairs[:count].tolist():
            seen, place, shape = self._found[number], self._expected.item(row), self._shape(row)
            if _holds(seen, place) or _holds(shape, seen.position - place + shape.position):
                rows, numbers = {row}, {number}
                for linked in [group for group in groups if row in group[0] or number in group[1]]:
                    groups.remove(linked)
                    rows, numbers = rows | linked[0], numbers | linked[1]
                groups.append((rows, numbers))
        return [(sorted(group), sorted(numbers)) for group, numbers in groups]

    def _shape(self, row: int) -> Detection:
        track = self._tracker.tracks[row]
        return self.shapes.get(int(track["key"])) or Detection(complex(track["seen_at"]), float(track["radius"]))

    def _distinct(self, rows: list[int]) -> list[int]:
        """Of tracks that cover one place, those that are objects of their own. There is at least one."""
        if len(rows) == 1:
            return rows
        tracks, places, radii = self._tracker.tracks, self._expected, self._tracker.tracks["radius"]
        ranked = sorted(rows, key=lambda r: (tracks[r]["recorded"], tracks[r]["part_id"] > 0, radii[r]), reverse=True)
        kept: list[int] = []
        for row in ranked:
            is_piece = any(abs(places[row] - places[other]) < 0.5 * max(radii[row], radii[other]) for other in kept)
            # One with few whole views may be a prong of something that is coming into view.
            if tracks[row]["recorded"] or (tracks[row]["whole_views"] >= PROVEN_VIEWS and not is_piece):
                kept.append(row)
        return kept or ranked[:1]

    def _unite(self, row: int, numbers: list[int]) -> None:
        """One object, perhaps in pieces. Round objects are never pieces: each that is left over starts a track."""
        track, objects = self._tracker.tracks[row], self._found
        pieces = [number for number in numbers if objects[number].outline is not None]
        pieces = pieces or [min(numbers, key=lambda number: abs(objects[number].position - self._expected[row]))]
        if objects[pieces[0]].outline is not None and self._awaits_rim(row):
            self._own(row, pieces)
            return
        is_split = sum(not objects[number].cut for number in pieces) > 1
        track["split_frames"] = max(track["split_frames"] + (1 if is_split else -1), 0)
        if is_split and track["split_frames"] >= SPLIT_FRAMES and not track["recorded"]:
            pieces, track["whole_views"] = [max(pieces, key=lambda number: objects[number].radius)], 0
        self._own(row, pieces)
        whole = _united([objects[number] for number in pieces])
        if whole.cut and track["whole_views"] and whole.radius < SHRUNK * track["radius"]:
            self._give(row, self._carried(row, cut=True))
        elif len(pieces) > 1:
            self._give(row, whole)
        else:
            track["detection"] = pieces[0]

    def _share(self, rows: list[int], numbers: list[int]) -> None:
        """Objects that have been seen apart stay apart when they touch."""
        tracks, objects = self._tracker.tracks, self._found
        for number in numbers:
            nearest = min(rows, key=lambda row: abs(self._expected[row] - objects[number].position))
            self._own(nearest, [number])
            is_stand_in = objects[number].outline is not None and self._awaits_rim(nearest)
            if alike(objects[number].radius, tracks[nearest]["radius"]) and not is_stand_in:
                tracks[nearest]["detection"] = number
        for row in rows:
            if tracks[row]["detection"] == NONE and not self._awaits_rim(row):
                self._give(row, self._carried(row, any(objects[number].cut for number in numbers)))

    def _awaits_rim(self, row: int) -> bool:
        """An oval that is missed leaves a blob. If its track took that shape, it would no longer be a hint."""
        track = self._tracker.tracks[row]
        return bool(track["is_round"] and track["oval"] and track["misses"] < RIM_FRAMES)

    def _carried(self, row: int, cut: bool) -> Detection:
        """A track's last shape at the place where it must be, for a blob that shows more than it, or less."""
        shape, place = self._shape(row), self._expected.item(row)
        step = place - shape.position
        outline = _border(shape) + np.array([step.real, step.imag], np.float32)
        return Detection(place, float(self._tracker.tracks[row]["radius"]), (), outline, cut, shape.faint)

    def _give(self, row: int, detection: Detection) -> None:
        self._tracker.tracks[row]["detection"] = number = len(self._found) + len(self._added)
        self._own(row, [number])
        self._added.append(detection)

    def _own(self, row: int, numbers: list[int]) -> None:
        owners = self._tracker.notes["owner"]
        for number in numbers:
            owners[number] = row


@kernel
def _pair_near(
    scenes: np.ndarray, tracks: np.ndarray, fits: np.ndarray, found: np.ndarray, expected: np.ndarray, pairs: np.ndarray
) -> int:
    """Set where each track is expected, and list the rows and numbers that may overlap. Gives their count.

    Either is not round, and neither has a plain partner. The count may exceed the room in `pairs`.
    """
    scene, fit, largest, outlines, count = scenes[0], fits[0], 0.0, 0, 0
    for row in range(scene.rows):
        track = tracks[row]
        is_fixed = track.mode == STANDING and length(track.outrun) > still_px(0.0)
        ridden = 0j if is_fixed else fit.pace * track.flow + fit.shift - track.detour
        is_free = track.mode == FREE and track.detour == 0
        expected[row] = track.centre + (track.velocity * scene.steps if is_free else ridden)
    for number in range(found.size):
        largest, outlines = max(largest, found[number].radius), outlines if found[number].is_round else number + 1
    for row in range(scene.rows):
        track = tracks[row]
        for number in range(0 if track.state < TENTATIVE else outlines if track.is_round else found.size):
            seen = found[number]
            if (track.is_round and seen.is_round) or length(seen.centre - expected[row]) > track.radius + largest:
                continue
            has_partner = False
            for other in found:
                has_partner |= _is_plain_pair(track, expected[row], other, largest)
            for other_row in range(scene.rows):
                has_partner |= _is_plain_pair(tracks[other_row], expected[other_row], seen, largest)
            if not has_partner and count < len(pairs):
                pairs[count, 0], pairs[count, 1] = row, number
            count += not has_partner
    return count


@inline
def _is_plain_pair(track: Record, place: complex, seen: Record, largest: float) -> bool:
    """Both are round and close, or the object stands where the track always has."""
    if track.state < TENTATIVE or abs(seen.centre.real - place.real) > track.radius + largest:
        return False
    if track.is_round and seen.is_round:
        return length(seen.centre - place) <= 2 * slack_px(track.radius)
    stands = track.mode == STANDING and track.hits > 1 and length(seen.centre - track.origin) <= still_px(track.radius)
    return stands and alike(seen.radius, track.radius)


@kernel
def _list_shaped(scenes: np.ndarray, tracks: np.ndarray, listed: np.ndarray) -> int:
    """For each track that is not round: its key, its detection, and whether it ends here as machinery."""
    count = 0
    for track in tracks[: scenes[0].rows]:
        if track.state >= TENTATIVE and not track.is_round:
            listed[count, 0], listed[count, 1], listed[count, 2] = track.key, track.detection, is_machinery(track)
            if is_machinery(track):
                track.state, track.part_id = UNUSED, 0
            count += 1
    return count


def _united(pieces: Sequence[Detection]) -> Detection:
    if len(pieces) == 1:
        return pieces[0]
    outline = cv2.convexHull(np.vstack([_border(piece) for piece in pieces])).reshape(-1, 2)
    rims = (rim for piece in pieces for rim in piece.rims)
    return outlined(outline, rims, any(piece.cut for piece in pieces), all(piece.faint for piece in pieces))


def _holds(detection: Detection, position: complex) -> bool:
    distance, play = abs(position - detection.position), 2 + 0.1 * detection.radius
    if distance > detection.radius:
        return False
    if detection.outline is None or distance <= play:  # the centre of the circle round it lies within its hull
        return True
    return cv2.pointPolygonTest(cv2.convexHull(detection.outline), (position.real, position.imag), True) >= -play


def _border(detection: Detection) -> np.ndarray:
    if detection.outline is not None:
        return detection.outline
    return circle_points(detection.position.real, detection.position.imag, detection.radius, 24).astype(np.float32)
