"""Turns one tracker's tracks into parts: keeps their views, and makes the one record that each is due."""

from collections.abc import Callable
from functools import partial

import numpy as np

from lastream.detection.detections import PREDICTION, Detection, Detections
from lastream.kernels.records import grown
from lastream.tracking.crossing import VISIBLE_PART, review_parts
from lastream.tracking.diameters import VIEWS, diameters_of_track, store_views
from lastream.tracking.identities import IdSequence, PartIdentifier
from lastream.tracking.track import GIVEN_UP, NONE, UNUSED
from lastream.tracking.tracker import Tracker
from lastream.values.geometry import Circle, Line
from lastream.values.part import Part, PartInView

MAX_GIVEN_UP = 4000  # parts that are remembered after they were given up

_as_part_in_view = partial(tuple.__new__, PartInView)  # quicker than its constructor, which is Python


class PartRecorder:
    """After each update of the tracker call `update`, then `take_records`, and then `describe`.

    Attributes:
        places: An array of PREDICTION with where each live track is after the last frame.
        recorded: The tracks whose records `take_records` last returned.
    """

    def __init__(self, tracker: Tracker, ids: IdSequence) -> None:
        self.tracker = tracker
        self.places = self._places = np.zeros(0, PREDICTION)
        self.recorded: list[np.void] = []
        self._identifier = PartIdentifier(tracker, ids)
        self._views = np.zeros(0, VIEWS)
        self._due_rows = np.zeros(0, np.int64)
        self._visible = np.zeros(0, VISIBLE_PART)
        self._visible_count = 0

    def update(self, time_s: float) -> None:
        """Store this frame's views, and give each newly confirmed track the id of its part."""
        tracker = self.tracker
        if len(tracker.tracks) > len(self._views):
            self._grow(len(tracker.tracks))
        live = store_views(tracker.scenes, tracker.tracks, tracker.found, self._views, self._places, float(time_s))
        self.places = self._places[:live]
        if tracker.newcomers:
            self._forget_oldest()
            self._identifier.identify_newcomers(self._views)

    def take_records(self, line: Line, is_last: bool) -> list[Part]:
        """The records that are due, in the order in which their parts came into view. At the last, all are due."""
        tracker = self.tracker
        due_count, self._visible_count = review_parts(
            tracker.scenes, tracker.tracks, line, self._due_rows, self._visible, is_last
        )
        if not due_count:
            self.recorded = []
            return []
        rows = sorted(self._due_rows[:due_count].tolist(), key=lambda row: tracker.tracks[row]["key"])
        self.recorded = [tracker.tracks[row] for row in rows]
        return [self._record(row) for row in rows]

    def describe(
        self, found: Detections, owners: np.ndarray, detection: Callable[[int], Detection]
    ) -> tuple[list[int], list[PartInView]]:
        """The id of each object's part, or 0, and the parts in view in the order of their ids.

        `owners` has the row of each object's track. `detection` looks up the objects that regrouping added to `found`.
        """
        rims, outlines = found.rims, found.outlines
        found_count = len(rims)
        ids = self.tracker.tracks["part_id"][owners].tolist()
        markings = self._give_markings_ids(ids, found, owners) if 0 in ids else {}
        in_view = []
        for part_id, row, number, x, y, radius, counted in sorted(self._visible[: self._visible_count].tolist()):
            if number >= found_count:
                added = detection(number)
                own_rims, outline = added.rims, added.outline
            else:
                own_rims = rims[number] if number >= 0 else ()
                outline = outlines.get(number) if outlines else None
            if own_rims:
                if row in markings:
                    own_rims = sorted([*own_rims, *markings[row]], key=lambda rim: -rim.radius)
                if own_rims[0].oval:
                    radius = max(radius, own_rims[0].half_axes[0])
            in_view.append(_as_part_in_view((part_id, x, y, radius, counted, own_rims, number >= 0, outline)))
        return ids, in_view

    def _give_markings_ids(self, ids: list[int], found: Detections, owners: np.ndarray) -> dict[int, list[Circle]]:
        """In `ids`, give each marking the id of the part that it is on. Returns their rims, by that part's row."""
        tracks = self.tracker.tracks
        markings: dict[int, list[Circle]] = {}
        for number, part_id in enumerate(ids):
            if part_id:
                continue
            container = int(tracks[owners[number]]["container"])
            if container != NONE:
                ids[number] = int(tracks[container]["part_id"])
                markings.setdefault(container, []).extend(found.rims[number])
        return markings

    def _record(self, row: int) -> Part:
        track, views = self.tracker.tracks[row], self._views[row]
        place = complex(views["place"])
        diameters = diameters_of_track(views)
        return Part(
            int(track["part_id"]),
            int(track["seen_frame"]),
            float(views["time_s"]),
            place.real,
            place.imag,
            diameters.outer_px,
            diameters.inner_px,
            bool(track["crossed"]),
            diameters.views,
            in_doubt=bool(track["in_doubt"]),
        )

    def _grow(self, rows: int) -> None:
        self._views = grown(self._views, rows)
        self._due_rows = np.zeros(rows, np.int64)
        self._visible = np.zeros(rows, VISIBLE_PART)
        self._places = np.zeros(rows, PREDICTION)

    def _forget_oldest(self) -> None:
        if self.tracker.scene["used_rows"] > MAX_GIVEN_UP:
            tracks = self.tracker.tracks
            rows = np.flatnonzero(tracks["state"] == GIVEN_UP)
            oldest_first = rows[np.argsort(tracks["seen_frame"][rows], kind="stable")]
            tracks["state"][oldest_first[:-MAX_GIVEN_UP]] = UNUSED
