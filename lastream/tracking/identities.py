"""Says which physical part a newly confirmed track is: one that was known before, or a new one."""

import numpy as np

from lastream.detection.detections import OVERHANG
from lastream.tracking.diameters import VIEWS_KEPT, WHOLE
from lastream.tracking.track import (
    CONFIRMED,
    FREE,
    GIVEN_UP,
    IDENTITY,
    LOST,
    RIDING,
    TENTATIVE,
    UNUSED,
    alike,
    slack_px,
)
from lastream.tracking.tracker import Tracker
from lastream.values.geometry import dot, sideways

LONGEST_BLIND_FRAMES = 300  # over which a part is recognised with nothing in view to show the belt's motion
MAX_STRAY_RADII = 8.0  # how far from its track a part that moves by itself is still recognised


class Numbering:
    """The one sequence of ids that all the parts of a stream share."""

    def __init__(self, first_id: int) -> None:
        self.next_id = first_id

    def take(self) -> int:
        self.next_id += 1
        return self.next_id - 1


class Identities:
    """A part outlives its track: the identity moves to a new one when the part is found again."""

    def __init__(self, tracker: Tracker, numbering: Numbering) -> None:
        self._tracker = tracker
        self._numbering = numbering

    def name_newcomers(self, views: np.ndarray) -> None:
        """`views` has the VIEWS of each row, which follow the part."""
        tracks = self._tracker.used
        rows = np.flatnonzero((tracks["state"] == CONFIRMED) & (tracks["part_id"] == 0) & (tracks["misses"] == 0))
        is_round = self._tracker.scene["base"] == 0
        for row in rows[np.argsort(tracks["key"][rows])].tolist():
            track = tracks[row]
            distances = np.abs(tracks["centre"] - track["centre"])
            near = [r for r in np.flatnonzero(distances <= OVERHANG * track["radius"]).tolist() if r != row]
            enclosed = [r for r in near if is_round and _encloses(track, tracks[r], distances[r])]
            if enclosed:
                self._take_over(track, enclosed, distances)
            if track["recorded"] or (enclosed and not track["part_id"]):
                continue
            earlier = self._recall(track, near, distances)
            if earlier is None and not enclosed:
                earlier = self._strayed(track, distances)
            if earlier is not None:
                _succeed(track, tracks[earlier], views[row], views[earlier])
            elif not enclosed:
                track["part_id"] = self._numbering.take()

    def _take_over(self, track: np.void, enclosed: list[int], distances: np.ndarray) -> None:
        """A rim found after the markings within it is the part, once it has lasted: a brief one is false."""
        tracks = self._tracker.tracks
        if 2 * track["hits"] < tracks["hits"][enclosed].max():
            return
        first = tracks[min(enclosed, key=lambda row: (not tracks[row]["recorded"], tracks[row]["part_id"]))]
        for name in IDENTITY:
            track[name] = first[name]
        for row in enclosed:
            marking = tracks[row]
            marking["state"], marking["part_id"], marking["recorded"], marking["crossed"] = TENTATIVE, 0, False, False
            marking["host"], marking["host_distance"] = np.argmin(distances), distances[row]

    def _recall(self, track: np.void, near: list[int], distances: np.ndarray) -> int | None:
        """The row of the lost part that the belt has brought back as this track."""
        tracks = self._tracker.used
        found = [r for r in near if _is_absent(tracks[r]) and _is_same(tracks[r], track, distances[r])]
        found = found or [r for r in near if _has_given_way(tracks[r], track, distances[r])]
        absent = (tracks["state"] == LOST) | (tracks["state"] == GIVEN_UP)
        if not found and len(blind := np.flatnonzero(absent & (tracks["guessed"] > 0))):
            latest = tracks[np.argmax(np.where(absent, tracks["seen_frame"], -1))]
            if dot(track["velocity"], latest["velocity"]) <= 0:
                found = [row for row in blind.tolist() if self._turned_unseen(tracks[row], track)]
        if not found:
            return None
        row = max(found, key=lambda row: tracks[row]["seen_frame"])
        if guessed := tracks[row]["guessed"]:
            # It shows by how much the guessed travel was wrong, for all that left before it or with it.
            mended = absent & (tracks["guessed"] >= guessed - 2 * max(tracks[row]["misses"], 1))
            tracks["centre"][mended] += track["centre"] - tracks[row]["centre"]
            tracks["guessed"][mended] = 0
        return row

    def _turned_unseen(self, old: np.void, track: np.void) -> bool:
        """The belt reversed while it looked empty: a like part comes back in the lane and spot where one left."""
        if old["guessed"] > LONGEST_BLIND_FRAMES or dot(track["velocity"], old["velocity"]) > 0:
            return False
        if _has_withdrawn(old):
            return False
        offset, heading = track["origin"] - old["seen_at"], self._tracker.scene["heading"]
        return (
            abs(offset) <= 2 * old["radius"] + abs(old["velocity"]) + abs(track["velocity"])
            and sideways(offset, heading or old["velocity"]) <= slack_px(old["radius"])
            and _resembles(old, track)
        )

    def _strayed(self, track: np.void, distances: np.ndarray) -> int | None:
        """A part that moved by itself while it was hidden: one of its size vanished nearby before this appeared."""
        tracker, tracks = self._tracker, self._tracker.used
        if not tracker.view.holds(track["origin"] - track["velocity"] * track["born_gap"], track["radius"]):
            return None
        distances = np.minimum(distances, np.abs(tracks["seen_at"] - track["origin"]))
        reach = np.minimum(2 + 0.5 * tracks["misses"], MAX_STRAY_RADII) * tracks["radius"]
        is_gone = (tracks["state"] == CONFIRMED) & (tracks["hidden"] > 0) & (tracks["seen_frame"] < track["born_frame"])
        strayed = [
            row
            for row in np.flatnonzero(is_gone & (tracks["part_id"] > 0) & (distances <= reach)).tolist()
            if alike(track["radius"], tracks[row]["radius"]) and self._may_stray(tracks[row], track)
        ]
        return min(strayed, key=distances.__getitem__, default=None)

    def _may_stray(self, old: np.void, track: np.void) -> bool:
        """On a belt or dial a part stays in its place, and one that has been pushed is never found upstream."""
        scene = self._tracker.scene
        if not scene["firm"]:
            return old["mode"] != RIDING or old["escorted_px"] < MAX_STRAY_RADII * old["radius"] / 2
        return old["mode"] == FREE and dot(track["origin"] - old["seen_at"], old["flow"] * scene["pace"]) >= 0


def _is_absent(track: np.void) -> bool:
    return track["state"] in (LOST, GIVEN_UP)


def _has_given_way(old: np.void, new: np.void, distance: float) -> bool:
    """A part was last seen just before this track began in its place. Two parts cannot lie so, so its fit changed."""
    if not (
        old["part_id"]
        and old["misses"] > 0
        and old["seen_frame"] < new["born_frame"] <= old["seen_frame"] + old["misses"]
    ):
        return False
    smaller, larger = sorted((old["radius"], new["radius"]))
    return bool(larger < 2 * smaller and distance < 0.7 * larger)


def _has_withdrawn(track: np.void) -> bool:
    """It was counted, and left the way it came with no other part to show that a belt took it back."""
    way_in = track["origin"] - track["came_from"]
    return bool(track["recorded"] and not track["escorted_px"] and dot(track["velocity"], way_in) < 0)


def _encloses(track: np.void, part: np.void, distance: float) -> bool:
    is_part = part["state"] == CONFIRMED and part["part_id"] and part["host_distance"] >= 0
    is_within = part["radius"] < track["radius"] and distance + part["radius"] <= OVERHANG * track["radius"]
    return bool(is_part and is_within)


def _resembles(old: np.void, new: np.void) -> bool:
    pairs = (("radius", "radius"), ("radius", "least_radius"), ("least_radius", "radius"))
    return any(alike(new[a], old[b]) for a, b in pairs)


def _is_same(old: np.void, new: np.void, distance: float) -> bool:
    if old["guessed"] and not old["hidden"] and dot(new["velocity"], old["velocity"]) > 0:
        return False  # a part that left cannot come in again heading the same way, whatever was guessed
    if not new["whole_views"] and new["radius"] < old["radius"]:  # the border cuts it, so its size is unknown
        return distance <= old["radius"]
    return distance <= new["radius"] and _resembles(old, new)


def _succeed(track: np.void, earlier: np.void, views: np.void, earlier_views: np.void) -> None:
    """Go on as the part that an earlier track was."""
    for name in (*IDENTITY, "origin", "born_frame", "born_gap"):
        track[name] = earlier[name]
    own, before = (
        views["rims"][WHOLE, : views["counts"][WHOLE]],
        earlier_views["rims"][WHOLE, : earlier_views["counts"][WHOLE]],
    )
    both = np.concatenate([own, before])[:VIEWS_KEPT]
    views["rims"][WHOLE, : len(both)] = both
    views["counts"][WHOLE] = track["whole_views"] = len(both)
    track["hits"] += earlier["hits"]
    track["steady"] += earlier["steady"]
    earlier["state"], earlier["part_id"] = UNUSED, 0
