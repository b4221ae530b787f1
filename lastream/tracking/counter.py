"""Gives each part its one record, and warns when parts pass that cannot be counted."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from lastream.detection.detections import Detections, group_circles, outline_detection
from lastream.kernels.records import joined
from lastream.tracking.identities import IdSequence
from lastream.tracking.line_watch import COUNTED, ERROR_TOLERANCE, LineWatch, SearchedPicture, exercise_line_watch
from lastream.tracking.outlines import OutlineTracker
from lastream.tracking.recorder import PartRecorder
from lastream.tracking.track import GIVEN_UP, NONE, TENTATIVE, UNUSED
from lastream.tracking.tracker import FOLLOWER_OFFSET, Tracker, exercise_tracker
from lastream.tracking.zone import BeltEdges, CountingSettings, resolve_line, resolve_view
from lastream.values.geometry import Bounds, Circle, Line, Point
from lastream.values.notices import NoticeBoard
from lastream.values.part import Contour, Part, PartInView

ALARM_FRAMES = 120  # for which the station is not ready after a part that it could not follow
GLIMPSE_SCORE_TO_WARN = 6.0  # about so many objects of one size have come and gone without becoming parts
UNCROSSED_TO_WARN = 3  # parts that travel and leave without crossing the line

TRACKING_FAULT = "tracking"
TOO_FAST = (
    "Parts pass that are seen in too few frames to be followed, and are not counted. "
    "Raise the frame rate, lengthen the view or slow the belt."
)
AMBIGUOUS = (
    "The parts are alike and evenly spaced and the belt shows no texture, so its speed is in doubt: the count may be "
    "wrong, and no part passes. Start on an empty or standing belt, leave a gap in the row, or mark the belt."
)
FROZEN = (
    "The picture stood still while the belt went on, so parts may have passed unseen. "
    "Check the camera, its cable and whatever records or relays its pictures."
)
MISCOUNTED = (
    "What passes the counting line does not match the parts that are counted, so the count is wrong. "
    "Put counting.line where parts lie apart and are in focus, or point out a part with `lastream teach --example`."
)
LINE_MISSED = (
    "Parts travel through the view without being seen to cross the counting line, and are not counted. "
    "Put counting.line across their path, where they stand out from the belt on both sides of it, and leave "
    "other paths out with counting.region."
)

_NO_LINE = Line(0j, 0j)
_NOTHING = Detections.of([], [])


class FrameCount(NamedTuple):
    """The outcome of one frame."""

    track_ids: list[int | None]  # for each circle, the id of its part
    in_view: list[PartInView]
    parts: list[Part]  # recorded in this frame
    line: tuple[Point, Point] | None  # the ends of the counting line, once it is known
    outlines: list[Contour]  # of the parts that are not round


class PartCounter:
    """Counts the parts in one stream of images of one size. Raises ConfigError if the settings do not fit it.

    `tracker` follows the parts that are round, or in a box of another detector. Foreign objects have another tracker,
    so they never change a part's track. Both kinds take their ids from one sequence.
    """

    def __init__(
        self, settings: CountingSettings, width: int, height: int, board: NoticeBoard | None = None, first_id: int = 1
    ) -> None:
        view = resolve_view(settings.region, width, height)
        self.tracker = Tracker(view)
        self.board = board or NoticeBoard()
        self.rows = np.zeros(0, np.int64)  # for each circle of the last frame, the `row` of its PREDICTION, or NONE
        self._ids = IdSequence(first_id)
        self._outline_tracker = OutlineTracker(self.tracker)
        self._round_parts = PartRecorder(self.tracker, self._ids)
        self._foreign = PartRecorder(self._outline_tracker.tracker, self._ids)
        self._has_foreign = False  # the foreign objects' tracker takes part in this frame
        self._line_watch = LineWatch()
        self._configured_line = resolve_line(settings.line, view) if settings.line else None
        self._middle = view.centre  # the line runs through this unless it is configured
        self._belt: BeltEdges | None = None
        self._line: Line | None = None
        self._line_ends: tuple[Point, Point] | None = None
        self._is_predicted = False
        self._last_glimpses = 0
        self._uncrossed = 0.0  # recent parts that travelled but did not cross the line

    @property
    def heading(self) -> complex | None:
        """The main direction of travel as a unit vector, or None until it is known."""
        return complex(self.tracker.scene["heading"]) or complex(self._foreign.tracker.scene["heading"]) or None

    @property
    def next_id(self) -> int:
        return self._ids.next_id

    @property
    def places(self) -> np.ndarray:
        """An array of PREDICTION with where each live track is after the last frame."""
        return joined(self._round_parts.places, self._foreign.places) if self._has_foreign else self._round_parts.places

    def predict(self, index: int, image: np.ndarray | None = None) -> np.ndarray:
        """Begin a frame, as `Tracker.predict` does. Nobody may write to the image until the next frame has ended."""
        predictions = self.tracker.predict(index, image, keep_image=True)
        self._is_predicted = True
        self._has_foreign = bool(self._foreign.tracker.scene["used_rows"])
        return joined(predictions, self._foreign.tracker.follow_leader()) if self._has_foreign else predictions

    def step(self, circles: Sequence[Circle], index: int, time_s: float = 0.0) -> FrameCount:
        """Count one frame's circles. `index` jumps over lost frames. `time_s` is only copied into records."""
        return self.update(group_circles(circles), index, time_s)

    def update(self, found: Detections, index: int, time_s: float = 0.0) -> FrameCount:
        """As `step`, for objects that need not be round."""
        if not self._is_predicted:
            self.predict(index)
        self._is_predicted = False
        if found.foreign and not self._has_foreign:
            self._foreign.tracker.follow_leader()
            self._has_foreign = True
        rounds, foreign = found.split() if found.foreign else (found, _NOTHING)
        owners = self.tracker.update(rounds.rows)
        if self._has_foreign and self.tracker.newcomers:
            self._outline_tracker.pass_ids_to_round_tracks()
        self._round_parts.update(time_s)
        self._update_line()
        records = self._round_parts.take_records(self._line or _NO_LINE, is_last=False)
        self._warn_of_glimpses()
        self._warn_of_miscounts(self._round_parts)
        ids, in_view = self._round_parts.describe(rounds, owners, rounds.__getitem__)
        rows = owners.tolist()
        self.rows = np.array([NONE if number is None else rows[number] for number in rounds.numbers], np.int64)
        track_ids = [None if number is None else ids[number] or None for number in rounds.numbers]
        count = FrameCount(track_ids, in_view, records, self._line_ends, _contours(rounds, ids))
        if self._has_foreign:
            self._add_foreign(foreign, time_s, count)
        return count

    def watch_line(
        self, picture: SearchedPicture, places: np.ndarray, to_picture: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """Check the last frame's count against its pixels, and raise the fault if they disagree.

        `places` is `self.places` in the pixels of the picture, and `to_picture` takes points (n, 2) there.
        """
        if not self._line_ends:
            return
        self._line_watch.set_line(self._line_ends, self._belt, to_picture)
        recorded = self._round_parts.recorded
        counted = [(track["key"], track["has_clear_outline"]) for track in recorded if track["crossed"]]
        if self._line_watch.count_is_wrong(picture, places, np.array(counted, COUNTED)):
            self.board.warn("count in doubt", MISCOUNTED, TRACKING_FAULT, ALARM_FRAMES)

    def finish(self) -> list[Part]:
        """The records of all parts that have none yet."""
        line = self._line or _NO_LINE
        return self._round_parts.take_records(line, is_last=True) + self._foreign.take_records(line, is_last=True)

    def release_id(self, part_id: int) -> None:
        """Take this id from its track, which has proved to follow another part. That gets a new id and a record."""
        for tracker in self._trackers:
            for track in tracker.used_tracks:
                if track["part_id"] == part_id:
                    track["part_id"] = 0
                    track["recorded"] = track["crossed"] = False

    def restrict_to_belt(self, belt: BeltEdges | None) -> None:
        """Drop the tracks that lie beside the belt. Unless the line is configured, it will run across the belt."""
        self._belt = belt
        if belt is None:
            return
        for tracker in self._trackers:
            for track in tracker.used_tracks:
                if track["state"] >= TENTATIVE and not belt.holds(track["centre"]):
                    track["state"] = UNUSED

    def move(self, step: complex, view: Bounds, unseen_frames: int) -> None:
        """Move the line and the belt's edges with a picture that has moved by `step`. See also `Tracker.move`."""
        self._middle += step
        if self._belt:
            self._belt = self._belt.moved(step)
        if self._configured_line:
            self._configured_line = self._configured_line.moved(step)
        if self._line:
            self._line = self._line.moved(step)
            self._line_ends = self._line.ends(view)
        for tracker in self._trackers:
            tracker.move(step, view, unseen_frames)

    @property
    def _trackers(self) -> tuple[Tracker, Tracker]:
        return self.tracker, self._foreign.tracker

    def _add_foreign(self, found: Detections, time_s: float, count: FrameCount) -> None:
        """Follow the objects that are not round, and add them to the round parts' count."""
        owners = self._outline_tracker.update(found)
        self._foreign.update(time_s)
        count.parts.extend(self._foreign.take_records(self._line or _NO_LINE, is_last=False))
        self._warn_of_miscounts(self._foreign)
        ids, in_view = self._foreign.describe(found, owners, self._outline_tracker.detection)
        count.in_view.extend(in_view)
        count.in_view.sort(key=lambda part: part.id)
        count.outlines.extend(_contours(found, ids))
        for circle, number in enumerate(found.numbers):
            if number is not None:
                count.track_ids[circle] = ids[number] or None
                self.rows[circle] = FOLLOWER_OFFSET + owners[number]

    def _update_line(self) -> None:
        """Use the configured line, or else one through the middle of the view, across the direction of travel."""
        line = self._configured_line
        if line is None:
            heading = self._belt.along if self._belt else self.heading
            line = Line(self._middle, heading) if heading else None
        if line != self._line:
            self._line = line
            self._line_ends = line.ends(self.tracker.view) if line else None

    def _warn_of_glimpses(self) -> None:
        """Raise the fault if round objects keep passing too fast to be followed."""
        scene = self.tracker.scene
        if scene["glimpses"] != self._last_glimpses:
            self._last_glimpses = scene["glimpses"]
            if scene["glimpse_score"] >= GLIMPSE_SCORE_TO_WARN:
                self.board.warn("parts not followed", TOO_FAST, TRACKING_FAULT, ALARM_FRAMES)

    def _warn_of_miscounts(self, recorder: PartRecorder) -> None:
        """Warn of a frozen picture, of records made at a doubtful speed, and of parts that keep missing the line."""
        if recorder.tracker.was_frozen:
            self.board.warn("picture jumped", FROZEN, TRACKING_FAULT, ALARM_FRAMES)
        for track in recorder.recorded:
            if recorder.tracker.scene["speed_in_doubt"]:
                self.board.warn("speed in doubt", AMBIGUOUS, TRACKING_FAULT, ALARM_FRAMES)
            if track["crossed"]:
                self._uncrossed = max(self._uncrossed - ERROR_TOLERANCE, 0)
            elif self._should_have_crossed(track):
                self._uncrossed += 1
            if self._uncrossed >= UNCROSSED_TO_WARN:
                self._uncrossed = 0
                self.board.warn("line not crossed", LINE_MISSED)

    def _should_have_crossed(self, track: np.void) -> bool:
        """Whether a part has come, travelled and gone while the stream ran."""
        has_travelled = track["travelled_px"] > 2 * track["radius"]
        return track["state"] == GIVEN_UP and has_travelled and not self._was_there_at_start(track)

    def _was_there_at_start(self, track: np.void) -> bool:
        """Whether, by its speed, the part was in view in the first frame, on the same side of the line as later."""
        velocity = (track["seen_at"] - track["origin"]) / max(track["seen_frame"] - track["born_frame"], 1)
        start = complex(track["origin"] - velocity * (track["born_frame"] - self.tracker.first_index))
        if self._line and self._line.distance(start) * self._line.distance(track["origin"]) < 0:
            return False
        return self.tracker.view.holds(start, -track["radius"])


def _contours(found: Detections, ids: list[int]) -> list[Contour]:
    """The outlines of those objects that have a part id."""
    return [Contour(ids[number], outline) for number, outline in found.outlines.items() if ids[number]]


@cache
def exercise_counter() -> None:
    """Run each kernel once, so that none compiles in mid-stream."""
    exercise_tracker()
    exercise_line_watch()
    foreign = outline_detection(np.ones((1, 2), np.float32), (), False, False)
    PartCounter(CountingSettings(), 64, 64).update(Detections.of([foreign], []), 0)
