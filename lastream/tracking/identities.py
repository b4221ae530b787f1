"""Re-identification: says whether a newly confirmed track is a part that was known before, or a new one."""

import numpy as np

from lastream.detection.detections import OVERHANG
from lastream.tracking.diameters import VIEWS_KEPT, WHOLE, stored_views
from lastream.tracking.track import (
    CONFIRMED,
    FREE,
    GIVEN_UP,
    IDENTITY_FIELDS,
    LOST,
    RIDING,
    TENTATIVE,
    UNUSED,
    is_same_size,
    slack_px,
)
from lastream.tracking.tracker import Tracker
from lastream.values.geometry import dot, sideways

MAX_BLIND_STEPS = 300  # over which a part is recognised with nothing in view to show the belt's motion
MAX_STRAY_RADII = 8.0  # how far from its track a part that moves by itself is still recognised


class IdSequence:
    """The one sequence of ids that all the parts of a stream share."""

    def __init__(self, first_id: int) -> None:
        self.next_id = first_id

    def take(self) -> int:
        self.next_id += 1
        return self.next_id - 1


class PartIdentifier:
    """Gives confirmed tracks their part ids. A part outlives its track: found again, it keeps its id on a new one."""

    def __init__(self, tracker: Tracker, ids: IdSequence) -> None:
        self._tracker = tracker
        self._ids = ids

    def identify_newcomers(self, views: np.ndarray) -> None:
        """Give an id to each confirmed track that has none. `views` has each row's VIEWS, which go with the part."""
        tracks = self._tracker.used_tracks
        rows = np.flatnonzero((tracks["state"] == CONFIRMED) & (tracks["part_id"] == 0) & (tracks["misses"] == 0))
        can_have_markings = self._tracker.scene["row_offset"] == 0
        for row in rows[np.argsort(tracks["key"][rows])].tolist():
            track = tracks[row]
            distances = np.abs(tracks["centre"] - track["centre"])
            near = [other for other in np.flatnonzero(distances <= OVERHANG * track["radius"]).tolist() if other != row]
            enclosed = []
            if can_have_markings:
                enclosed = [other for other in near if _encloses_part(track, tracks[other], distances[other])]
            if enclosed:
                self._absorb_markings(track, enclosed, distances)
            if track["recorded"] or (enclosed and not track["part_id"]):
                continue
            earlier = self._find_returned_part(track, near, distances)
            if earlier is None and not enclosed:
                earlier = self._find_strayed_part(track, distances)
            if earlier is not None:
                _inherit_part(track, tracks[earlier], views[row], views[earlier])
            elif not enclosed:
                track["part_id"] = self._ids.take()

    def _absorb_markings(self, track: np.void, enclosed: list[int], distances: np.ndarray) -> None:
        """Make a rim the part, in place of the markings within it that were found first and taken for parts.

        Nothing changes until the rim has been seen half as often as they have, as a brief one may be false.
        """
        tracks = self._tracker.tracks
        if 2 * track["hits"] < tracks["hits"][enclosed].max():
            return
        # It takes the identity of a recorded one if there is any, and of those the oldest.
        first = tracks[min(enclosed, key=lambda row: (not tracks[row]["recorded"], tracks[row]["part_id"]))]
        for name in IDENTITY_FIELDS:
            track[name] = first[name]
        own_row = np.argmin(distances)
        for row in enclosed:
            marking = tracks[row]
            marking["state"] = TENTATIVE
            marking["part_id"] = 0
            marking["recorded"] = marking["crossed"] = False
            marking["container"] = own_row
            marking["container_distance"] = distances[row]

    def _find_returned_part(self, track: np.void, near: list[int], distances: np.ndarray) -> int | None:
        """The row of the lost part that the belt has brought back as this track, if there is one.

        A match also shows how wrong the guessed travel was, so the places of other lost parts are corrected by it.
        """
        tracks = self._tracker.used_tracks
        is_absent = (tracks["state"] == LOST) | (tracks["state"] == GIVEN_UP)
        matches = [row for row in near if is_absent[row] and _is_same_part(tracks[row], track, distances[row])]
        if not matches:
            matches = [row for row in near if _is_refitted_as(tracks[row], track, distances[row])]
        if not matches:
            matches = self._parts_back_after_unseen_reversal(track, is_absent)
        if not matches:
            return None
        row = max(matches, key=lambda row: tracks[row]["seen_frame"])
        blind_steps = tracks[row]["blind_steps"]
        if blind_steps:
            left_as_early = is_absent & (tracks["blind_steps"] >= blind_steps - 2 * max(tracks[row]["misses"], 1))
            tracks["centre"][left_as_early] += track["centre"] - tracks[row]["centre"]
            tracks["blind_steps"][left_as_early] = 0
        return row

    def _parts_back_after_unseen_reversal(self, track: np.void, is_absent: np.ndarray) -> list[int]:
        """The rows of the lost parts that this track may be, if the belt reversed while it looked empty."""
        tracks = self._tracker.used_tracks
        blind_rows = np.flatnonzero(is_absent & (tracks["blind_steps"] > 0)).tolist()
        if not blind_rows:
            return []
        last_to_leave = tracks[np.argmax(np.where(is_absent, tracks["seen_frame"], -1))]
        if dot(track["velocity"], last_to_leave["velocity"]) > 0:
            return []
        return [row for row in blind_rows if self._enters_where_it_left(tracks[row], track)]

    def _enters_where_it_left(self, old: np.void, new: np.void) -> bool:
        """Whether `new` is of the size of `old`, and comes in the other way at the spot where `old` left."""
        if old["blind_steps"] > MAX_BLIND_STEPS or dot(new["velocity"], old["velocity"]) > 0:
            return False
        if _was_taken_back(old):
            return False
        offset = new["origin"] - old["seen_at"]
        heading = self._tracker.scene["heading"] or old["velocity"]
        return (
            abs(offset) <= 2 * old["radius"] + abs(old["velocity"]) + abs(new["velocity"])
            and sideways(offset, heading) <= slack_px(old["radius"])
            and _share_a_rim(old, new)
        )

    def _find_strayed_part(self, track: np.void, distances: np.ndarray) -> int | None:
        """The row of a part of this size that vanished nearby before this track began, and may have moved unseen."""
        tracks = self._tracker.used_tracks
        place_before = track["origin"] - track["velocity"] * track["born_gap"]
        if not self._tracker.view.holds(place_before, track["radius"]):  # so it has just come into view
            return None
        distances = np.minimum(distances, np.abs(tracks["seen_at"] - track["origin"]))
        reach = np.minimum(2 + 0.5 * tracks["misses"], MAX_STRAY_RADII) * tracks["radius"]
        is_hidden_part = (tracks["state"] == CONFIRMED) & (tracks["part_id"] > 0) & (tracks["hidden_frames"] > 0)
        vanished_before = tracks["seen_frame"] < track["born_frame"]
        strayed = [
            row
            for row in np.flatnonzero(is_hidden_part & vanished_before & (distances <= reach)).tolist()
            if is_same_size(track["radius"], tracks[row]["radius"]) and self._may_have_strayed(tracks[row], track)
        ]
        return min(strayed, key=distances.__getitem__, default=None)

    def _may_have_strayed(self, old: np.void, new: np.void) -> bool:
        """Whether `old` can have moved by itself to where `new` began.

        On a belt or dial a part stays in its place, and one that has been pushed is never found upstream.
        """
        scene = self._tracker.scene
        if not scene["belt_is_running"]:
            return old["mode"] != RIDING or old["group_travel_px"] < MAX_STRAY_RADII * old["radius"] / 2
        return old["mode"] == FREE and dot(new["origin"] - old["seen_at"], old["flow"] * scene["pace"]) >= 0


def _is_refitted_as(old: np.void, new: np.void, distance: float) -> bool:
    """Whether the part `old` was last seen just before `new` began on top of it.

    Two parts cannot lie so, so it is one part to which the detector now fits another circle.
    """
    if not old["part_id"] or not old["seen_frame"] < new["born_frame"] <= old["seen_frame"] + old["misses"]:
        return False
    smaller, larger = sorted((old["radius"], new["radius"]))
    return bool(larger < 2 * smaller and distance < 0.7 * larger)


def _was_taken_back(track: np.void) -> bool:
    """Whether a recorded part left the way it came, with no other part to show that a belt carried it back."""
    way_in = track["origin"] - track["came_from"]
    return bool(track["recorded"] and not track["group_travel_px"] and dot(track["velocity"], way_in) < 0)


def _encloses_part(track: np.void, other: np.void, distance: float) -> bool:
    """Whether `other` has been taken for a part, but lies within `track` and may be a marking on it."""
    is_part = other["state"] == CONFIRMED and other["part_id"]
    may_be_marking = other["container_distance"] >= 0
    is_within = other["radius"] < track["radius"] and distance + other["radius"] <= OVERHANG * track["radius"]
    return bool(is_part and may_be_marking and is_within)


def _share_a_rim(old: np.void, new: np.void) -> bool:
    """Whether the outer rim of either track has the size of the other's outer or smallest rim."""
    return (
        is_same_size(new["radius"], old["radius"])
        or is_same_size(new["radius"], old["least_radius"])
        or is_same_size(new["least_radius"], old["radius"])
    )


def _is_same_part(old: np.void, new: np.void, distance: float) -> bool:
    """Whether `new` has the place and the size that the lost part `old` should have."""
    if old["blind_steps"] and not old["hidden_frames"] and dot(new["velocity"], old["velocity"]) > 0:
        return False  # a part that left cannot come in again heading the same way, whatever travel was guessed
    if not new["whole_views"] and new["radius"] < old["radius"]:  # the border cuts it, so its size is unknown
        return distance <= old["radius"]
    return distance <= new["radius"] and _share_a_rim(old, new)


def _inherit_part(track: np.void, earlier: np.void, views: np.void, earlier_views: np.void) -> None:
    """Move a part's identity, history and whole views from its earlier track to this one, and free the earlier."""
    for name in (*IDENTITY_FIELDS, "origin", "born_frame", "born_gap"):
        track[name] = earlier[name]
    whole_views = np.concatenate([stored_views(views, WHOLE), stored_views(earlier_views, WHOLE)])[:VIEWS_KEPT]
    views["rims"][WHOLE, : len(whole_views)] = whole_views
    views["counts"][WHOLE] = track["whole_views"] = len(whole_views)
    track["hits"] += earlier["hits"]
    track["steady_travel"] += earlier["steady_travel"]
    earlier["state"] = UNUSED
    earlier["part_id"] = 0
