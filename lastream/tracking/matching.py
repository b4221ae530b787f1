"""Pairs tracks with detections in rounds, from the surest evidence to the weakest. In each, the nearest go first."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lastream.detection.detections import Detection, centring_px, outlined
from lastream.geometry import Bounds, close_pairs
from lastream.tracking.belt_motion import BeltMotion
from lastream.tracking.track import Track, alike, slack_px

SPLIT_FRAMES = 3  # more in pieces than in one, after which the pieces are objects of their own
PROVEN_VIEWS = 2  # whole ones, after which a track is an object of its own


SHRUNK = 0.8  # of its radius; an object that the border cuts to less no longer shows where its centre is

Test = Callable[[Track, Detection, float], bool]


class Overlap(NamedTuple):
    """Tracks and detections that cover the same place."""

    tracks: list[Track]
    numbers: list[int]  # of the detections


def find_overlaps(expected: dict[Track, complex], detections: dict[int, Detection]) -> list[Overlap]:
    """The groups that are linked by one holding the centre of another, where either is not round."""
    tracks, numbers = list(expected), list(detections)
    reach = max(detection.radius for detection in detections.values())
    reaches, positions = (
        [track.radius + reach for track in tracks],
        [detection.position for detection in detections.values()],
    )
    groups: list[tuple[set[int], set[int]]] = []
    for i, j in close_pairs(list(expected.values()), reaches, positions):
        if _overlap(tracks[i], expected[tracks[i]], detections[numbers[j]]):
            linked = [group for group in groups if i in group[0] or j in group[1]]
            groups = [group for group in groups if group not in linked]
            groups.append(({i}.union(*(g[0] for g in linked)), {j}.union(*(g[1] for g in linked))))
    return [Overlap([tracks[i] for i in sorted(a)], [numbers[j] for j in sorted(b)]) for a, b in groups]


def distinct(tracks: list[Track], expected: dict[Track, complex]) -> list[Track]:
    """Of tracks that cover one place, those that are objects of their own. There is at least one."""
    ranked = sorted(
        tracks, key=lambda track: (_is_recorded(track), track.identity is not None, track.radius), reverse=True
    )
    kept: list[Track] = []
    for track in filter(_is_proven, ranked):
        is_piece = any(abs(expected[track] - expected[other]) < 0.5 * max(track.radius, other.radius) for other in kept)
        if _is_recorded(track) or not is_piece:
            kept.append(track)
    return kept or ranked[:1]


def has_come_apart(track: Track, pieces: Sequence[Detection]) -> bool:
    """Call it once a frame. Objects that came in as one are parted, unless they already have their record."""
    is_split = sum(not piece.cut for piece in pieces) > 1
    track.split_frames = max(track.split_frames + (1 if is_split else -1), 0)
    return is_split and track.split_frames >= SPLIT_FRAMES and not _is_recorded(track)


def _is_recorded(track: Track) -> bool:
    return track.identity is not None and track.identity.recorded


def _is_proven(track: Track) -> bool:
    """Any other may be one prong of something that is coming into view."""
    return _is_recorded(track) or len(track.whole_views) >= PROVEN_VIEWS


def united(pieces: Sequence[Detection]) -> Detection:
    if len(pieces) == 1:
        return pieces[0]
    outline = cv2.convexHull(np.vstack([_border(piece) for piece in pieces])).reshape(-1, 2)
    rims = (rim for piece in pieces for rim in piece.rims)
    return outlined(outline, rims, any(piece.cut for piece in pieces), all(piece.faint for piece in pieces))


def carried(track: Track, position: complex, cut: bool) -> Detection:
    """A track's last shape at the place where it must be, for a blob that shows more than it, or less."""
    step = position - track.last.position
    outline = _border(track.last) + np.array([step.real, step.imag], np.float32)
    return Detection(position, track.radius, (), outline, cut, track.last.faint)


def _overlap(track: Track, position: complex, detection: Detection) -> bool:
    if track.is_round and detection.outline is None:
        return False
    return _holds(detection, position) or _holds(track.last, detection.position - position + track.last.position)


def _holds(detection: Detection, position: complex) -> bool:
    if abs(position - detection.position) > detection.radius:
        return False
    if detection.outline is None:
        return True
    depth = cv2.pointPolygonTest(cv2.convexHull(detection.outline), (position.real, position.imag), True)
    return depth >= -(2 + 0.1 * detection.radius)


def _border(detection: Detection) -> np.ndarray:
    if detection.outline is not None:
        return detection.outline
    positions = detection.position + detection.radius * np.exp(2j * np.pi * np.arange(24) / 24)
    return np.column_stack([positions.real, positions.imag]).astype(np.float32)


class Matching:
    """The pairs of one frame."""

    def __init__(self, tracks: Sequence[Track], detections: Sequence[Detection]) -> None:
        self._detections = detections
        self.owners: dict[int, Track] = {}  # by the number of the detection
        self.seen: dict[Track, Detection] = {}
        self.fused: list[Track] = []  # that proved to be pieces of others
        self.free_tracks = list(tracks)
        self.free_numbers = list(range(len(detections)))

    @property
    def free_detections(self) -> list[Detection]:
        return [self._detections[number] for number in self.free_numbers]

    def pair_standing(self) -> None:
        """Set aside what has never moved, so that round machinery cannot outvote the parts on the belt."""
        standing = [track for track in self.free_tracks if not track.moved and track.hits > 1]
        self._round(standing, [t.origin for t in standing], [t.still_px for t in standing], _resembles)

    def pair_moving(self, motion: BeltMotion, gap: int, view: Bounds) -> None:
        expected = {track: track.predict(motion.shift, gap) for track in self.free_tracks}
        if all(track.is_round for track in expected) and all(s.outline is None for s in self._detections):
            self._pair_expected(expected, _same_part)
        else:
            self._pair_expected(expected, _same_round_part)
            self._pair_overlapping(expected)
            self._pair_expected(expected, _same_part)
        if self.free_tracks and self.free_numbers:
            self._pair_strays(motion, gap, view)

    def _pair_expected(self, expected: dict[Track, complex], allowed: Test) -> None:
        tracks = self.free_tracks
        self._round(tracks, [expected[t] for t in tracks], [2 * slack_px(t.radius) for t in tracks], allowed)

    def _pair_overlapping(self, expected: dict[Track, complex]) -> None:
        if not (self.free_tracks and self.free_numbers):
            return
        free = {number: self._detections[number] for number in self.free_numbers}
        for overlap in find_overlaps({track: expected[track] for track in self.free_tracks}, free):
            keepers = distinct(overlap.tracks, expected)
            self.fused += [track for track in overlap.tracks if track not in keepers]
            if len(keepers) == 1:
                self._unite(keepers[0], overlap.numbers, expected[keepers[0]])
            else:
                self._share(Overlap(keepers, overlap.numbers), expected)
        self.free_tracks = [track for track in self.free_tracks if track not in self.seen and track not in self.fused]
        self.free_numbers = [number for number in self.free_numbers if number not in self.owners]

    def _unite(self, track: Track, numbers: list[int], position: complex) -> None:
        """One object, perhaps in pieces. Round objects are never pieces: each that is left over starts a track."""
        pieces = [number for number in numbers if self._detections[number].outline is not None]
        pieces = pieces or [min(numbers, key=lambda number: abs(self._detections[number].position - position))]
        if has_come_apart(track, [self._detections[number] for number in pieces]):
            pieces = [max(pieces, key=lambda number: self._detections[number].radius)]
            track.whole_views.clear()
        whole = united([self._detections[number] for number in pieces])
        leaving = whole.cut and track.whole_views and whole.radius < SHRUNK * track.radius
        self.seen[track] = carried(track, position, cut=True) if leaving else whole
        self.owners.update(dict.fromkeys(pieces, track))

    def _share(self, overlap: Overlap, expected: dict[Track, complex]) -> None:
        """Objects that have been seen apart stay apart when they touch."""
        for number in overlap.numbers:
            detection = self._detections[number]
            nearest = min(overlap.tracks, key=lambda track: abs(expected[track] - detection.position))
            self.owners[number] = nearest
            if alike(detection.radius, nearest.radius):
                self.seen[nearest] = detection
        cut = any(self._detections[number].cut for number in overlap.numbers)
        for track in overlap.tracks:
            if track not in self.seen:
                self.seen[track] = carried(track, expected[track], cut)

    def _pair_strays(self, motion: BeltMotion, gap: int, view: Bounds) -> None:
        # A part that has just begun, or just ceased, to move with the belt.
        tracks = self.free_tracks
        on_belt = [track.position - track.detour + motion.shift for track in tracks]
        self._round(tracks, on_belt, [track.radius for track in tracks], _resembles)
        tracks = [track for track in self.free_tracks if not track.misses]
        self._round(tracks, [t.position + t.velocity * gap for t in tracks], [t.radius for t in tracks], _resembles)

        def jumped(track: Track, detection: Detection, _: float) -> bool:
            return alike(detection.radius, track.radius) and view.holds(detection.position, detection.radius)

        # A part that was struck or pushed. On a running belt it is far likelier to be hidden, beside a new one.
        tracks = [
            track
            for track in self.free_tracks
            if not (track.misses or (track.riding and motion.firm)) and view.holds(track.position, track.radius)
        ]
        reaches = [3 * track.radius + 0.5 * abs(track.velocity) for track in tracks]
        self._round(tracks, [track.position + track.velocity * gap for track in tracks], reaches, jumped)

    def _round(self, tracks: list[Track], positions: list[complex], reaches: list[float], allowed: Test) -> None:
        if not tracks or not self.free_numbers:
            return
        numbers, detections = self.free_numbers, self.free_detections
        offers = []
        for i, j in close_pairs(positions, reaches, [s.position for s in detections]):
            track, detection = tracks[i], detections[j]
            distance = abs(detection.position - positions[i])
            if allowed(track, detection, distance):
                offers.append((track.identity is None, distance + abs(detection.radius - track.radius), i, numbers[j]))
        taken = set()
        for _, _, i, number in sorted(offers):
            if tracks[i] not in taken and number not in self.owners:
                taken.add(tracks[i])
                self.owners[number], self.seen[tracks[i]] = tracks[i], self._detections[number]
        self.free_tracks = [track for track in self.free_tracks if track not in taken]
        self.free_numbers = [number for number in numbers if number not in self.owners]


def _resembles(track: Track, detection: Detection, _: float) -> bool:
    return track.resembles(detection.radius, detection.least_radius)


def _same_round_part(track: Track, detection: Detection, distance: float) -> bool:
    return track.is_round and detection.outline is None and _same_part(track, detection, distance)


def _same_part(track: Track, detection: Detection, distance: float) -> bool:
    """The same size, or another rim round the same centre."""
    return distance <= centring_px(min(track.radius, detection.radius)) or _resembles(track, detection, distance)
