"""Pairs objects that are not round by overlap, as their outlines are cut by the border, merge and split."""

from collections.abc import Sequence

import cv2
import numpy as np

from lastream.detection.detections import DETECTION, Detection, as_row, outlined
from lastream.geometry import circle_points, close_pairs
from lastream.tracking.track import FREE, NONE, STANDING, TENTATIVE, UNUSED, alike, slack_px, still_px
from lastream.tracking.tracker import Tracker

SPLIT_FRAMES = 3  # more in pieces than in one, after which the pieces are objects of their own
PROVEN_VIEWS = 2  # whole ones, after which a track is an object of its own
RIM_FRAMES = 6  # for which a missed oval is waited for
SHRUNK = 0.8  # of its radius; an object that the border cuts to less no longer shows where its centre is


class Outlines:
    """Keeps the last shape of each track that is not round."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self.shapes: dict[int, Detection] = {}  # by the track's key
        self._objects: list[Detection] = []  # this frame's, and after them those that were put together
        self._expected: dict[int, complex] = {}  # by row

    def regroup(self, objects: Sequence[Detection], found: np.ndarray) -> np.ndarray:
        """Give each track that overlaps others, or pieces, one detection of its own. Gives all the detections."""
        self._objects = list(objects)
        tracks, fit = self._tracker.used, self._tracker.fits[0]
        rows = np.flatnonzero(tracks["state"] >= TENTATIVE)
        live = tracks[rows]
        is_fixed = (live["mode"] == STANDING) & (np.abs(live["outrun"]) > still_px(0))
        ridden = np.where(is_fixed, 0, fit["pace"] * live["flow"] + fit["shift"] - live["detour"])
        steps = np.where(
            (live["mode"] == FREE) & (live["detour"] == 0), live["velocity"] * self._tracker.scene["steps"], ridden
        )
        self._expected = dict(zip(rows.tolist(), (live["centre"] + steps).tolist(), strict=True))
        for group, numbers in self._overlaps(live) if objects else ():
            keepers = self._distinct(group)
            tracks["state"][[row for row in group if row not in keepers]] = UNUSED
            if len(keepers) == 1:
                self._unite(keepers[0], numbers)
            else:
                self._share(keepers, numbers)
        added = [as_row(detection) for detection in self._objects[len(objects) :]]
        return np.concatenate([found, np.array(added, DETECTION)]) if added else found

    def remember(self) -> None:
        """Call it after the tracker's update."""
        tracks = self._tracker.used
        shaped = tracks[(tracks["state"] >= TENTATIVE) & ~tracks["is_round"]]
        pairs = zip(shaped["key"].tolist(), shaped["detection"].tolist(), strict=True)
        self.shapes = {key: self._objects[number] if number >= 0 else self.shapes[key] for key, number in pairs}

    def detection(self, number: int) -> Detection:
        return self._objects[number]

    def _overlaps(self, live: np.ndarray) -> list[tuple[list[int], list[int]]]:
        """The rows and numbers that are linked by one holding the centre of another, where either is not round."""
        rows, places, objects = list(self._expected), list(self._expected.values()), self._objects
        radii, rounds, largest = live["radius"].tolist(), live["is_round"].tolist(), max(o.radius for o in objects)
        origins = np.where((live["mode"] == STANDING) & (live["hits"] > 1), live["origin"], np.inf).tolist()
        near = close_pairs(places, [radius + largest for radius in radii], [o.position for o in objects])
        plain = [
            (i, j)
            for i, j in near
            if (
                abs(objects[j].position - places[i]) <= 2 * slack_px(radii[i])
                if rounds[i] and objects[j].outline is None
                else abs(objects[j].position - origins[i]) <= still_px(radii[i]) and alike(objects[j].radius, radii[i])
            )
        ]
        plain_tracks, plain_objects = {i for i, _ in plain}, {j for _, j in plain}
        groups: list[tuple[set[int], set[int]]] = []
        for i, j in near:
            if i in plain_tracks or j in plain_objects or (rounds[i] and objects[j].outline is None):
                continue
            shape = self._shape(rows[i])
            if _holds(objects[j], places[i]) or _holds(shape, objects[j].position - places[i] + shape.position):
                linked = [group for group in groups if rows[i] in group[0] or j in group[1]]
                groups = [group for group in groups if group not in linked]
                groups.append(({rows[i]}.union(*(g[0] for g in linked)), {j}.union(*(g[1] for g in linked))))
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
        track, objects = self._tracker.tracks[row], self._objects
        pieces = [number for number in numbers if objects[number].outline is not None]
        pieces = pieces or [min(numbers, key=lambda number: abs(objects[number].position - self._expected[row]))]
        if objects[pieces[0]].outline is not None and self._awaits_rim(row):
            self._tracker.notes["owner"][pieces] = row
            return
        is_split = sum(not objects[number].cut for number in pieces) > 1
        track["split_frames"] = max(track["split_frames"] + (1 if is_split else -1), 0)
        if is_split and track["split_frames"] >= SPLIT_FRAMES and not track["recorded"]:
            pieces, track["whole_views"] = [max(pieces, key=lambda number: objects[number].radius)], 0
        self._tracker.notes["owner"][pieces] = row
        whole = _united([objects[number] for number in pieces])
        if whole.cut and track["whole_views"] and whole.radius < SHRUNK * track["radius"]:
            self._give(row, self._carried(row, cut=True))
        elif len(pieces) > 1:
            self._give(row, whole)
        else:
            track["detection"] = pieces[0]

    def _share(self, rows: list[int], numbers: list[int]) -> None:
        """Objects that have been seen apart stay apart when they touch."""
        tracks, objects = self._tracker.tracks, self._objects
        for number in numbers:
            nearest = min(rows, key=lambda row: abs(self._expected[row] - objects[number].position))
            self._tracker.notes["owner"][number] = nearest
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
        shape, place = self._shape(row), self._expected[row]
        step = place - shape.position
        outline = _border(shape) + np.array([step.real, step.imag], np.float32)
        return Detection(place, float(self._tracker.tracks[row]["radius"]), (), outline, cut, shape.faint)

    def _give(self, row: int, detection: Detection) -> None:
        self._tracker.tracks[row]["detection"] = len(self._objects)
        self._tracker.notes["owner"][len(self._objects)] = row
        self._objects.append(detection)


def _united(pieces: Sequence[Detection]) -> Detection:
    if len(pieces) == 1:
        return pieces[0]
    outline = cv2.convexHull(np.vstack([_border(piece) for piece in pieces])).reshape(-1, 2)
    rims = (rim for piece in pieces for rim in piece.rims)
    return outlined(outline, rims, any(piece.cut for piece in pieces), all(piece.faint for piece in pieces))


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
    return circle_points(detection.position.real, detection.position.imag, detection.radius, 24).astype(np.float32)
