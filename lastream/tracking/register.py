"""The parts of one tracker: their identities, their views, and the one record that each is due."""

from collections.abc import Callable
from functools import partial

import numpy as np

from lastream.detection.detections import PREDICTION, Detection, Detections
from lastream.kernels.records import grown
from lastream.tracking.crossing import SHOWN, keep_views, review
from lastream.tracking.diameters import VIEWS, diameters
from lastream.tracking.identities import Identities, Numbering
from lastream.tracking.track import GIVEN_UP, NONE, UNUSED
from lastream.tracking.tracker import Tracker
from lastream.values.geometry import Circle, Line
from lastream.values.part import Part, PartInView

CAPACITY = 4000  # parts that are remembered after they were given up

_as_part_in_view = partial(tuple.__new__, PartInView)  # quicker than its constructor, which is Python


class Register:
    """After each update of the tracker call `take_in`, and then `review`.

    Attributes:
        places: An array of PREDICTION with where each live track is after the last frame.
        recorded: The tracks whose records the last review gave.
    """

    def __init__(self, tracker: Tracker, numbering: Numbering) -> None:
        self.tracker = tracker
        self.places = self._places = np.zeros(0, PREDICTION)
        self.recorded: list[np.void] = []
        self._identities = Identities(tracker, numbering)
        self._views = np.zeros(0, VIEWS)
        self._due = np.zeros(0, np.int64)
        self._shown = np.zeros(0, SHOWN)
        self._shown_count = 0

    def take_in(self, time_s: float) -> None:
        """Keep this frame's views, and say which part each newly confirmed track is."""
        tracker = self.tracker
        if len(tracker.tracks) > len(self._views):
            self._grow(len(tracker.tracks))
        live = keep_views(tracker.scenes, tracker.tracks, tracker.found, self._views, self._places, float(time_s))
        self.places = self._places[:live]
        if tracker.newcomers:
            self._forget_oldest()
            self._identities.name_newcomers(self._views)

    def review(self, line: Line, is_last: bool) -> list[Part]:
        """The records that are due, in the order in which their parts came into view."""
        tracker = self.tracker
        due, self._shown_count = review(tracker.scenes, tracker.tracks, line, self._due, self._shown, is_last)
        if not due:
            self.recorded = []
            return []
        rows = sorted(self._due[:due].tolist(), key=lambda row: tracker.tracks[row]["key"])
        self.recorded = [tracker.tracks[row] for row in rows]
        return [self._record(row) for row in rows]

    def describe(
        self, found: Detections, owners: np.ndarray, detection: Callable[[int], Detection]
    ) -> tuple[list[int], list[PartInView]]:
        """After `review`: the id of each object's part, or 0, and the parts in view by their ids.

        `owners` has the row of each object's track. `detection` gives the objects that were added to those found.
        """
        tracks, rims, outlines = self.tracker.tracks, found.rims, found.outlines
        ids = tracks["part_id"][owners].tolist()
        markings: dict[int, list[Circle]] = {}
        for number, part_id in enumerate(ids if 0 in ids else ()):
            if not part_id and (host := int(tracks[owners[number]]["host"])) != NONE:
                ids[number] = int(tracks[host]["part_id"])
                markings.setdefault(host, []).extend(rims[number])
        in_view, count = [], len(rims)
        for part_id, row, number, x, y, radius, counted in sorted(self._shown[: self._shown_count].tolist()):
            if number >= count:
                own, outline = detection(number)[2:4]
            else:
                own = rims[number] if number >= 0 else ()
                outline = outlines.get(number) if outlines else None
            if own:
                if row in markings:
                    own = sorted([*own, *markings[row]], key=lambda rim: -rim.radius)
                if own[0].oval:
                    radius = max(radius, own[0].half_axes[0])
            in_view.append(_as_part_in_view((part_id, x, y, radius, counted, own, number >= 0, outline)))
        return ids, in_view

    def _record(self, row: int) -> Part:
        track, views = self.tracker.tracks[row], self._views[row]
        part_id, frame, crossed, in_doubt = (
            track[name].item() for name in ("part_id", "seen_frame", "crossed", "in_doubt")
        )
        place, time_s = complex(views["place"]), float(views["time_s"])
        outer, inner, count = diameters(views)
        return Part(part_id, frame, time_s, place.real, place.imag, outer, inner, crossed, count, in_doubt=in_doubt)

    def _grow(self, rows: int) -> None:
        self._views = grown(self._views, rows)
        self._due = np.zeros(rows, np.int64)
        self._shown = np.zeros(rows, SHOWN)
        self._places = np.zeros(rows, PREDICTION)

    def _forget_oldest(self) -> None:
        if self.tracker.scene["rows"] > CAPACITY:
            tracks = self.tracker.tracks
            rows = np.flatnonzero(tracks["state"] == GIVEN_UP)
            oldest_first = rows[np.argsort(tracks["seen_frame"][rows], kind="stable")]
            tracks["state"][oldest_first[:-CAPACITY]] = UNUSED
