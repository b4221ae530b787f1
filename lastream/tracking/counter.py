"""Gives each part its one record, and says so when parts pass that cannot be counted."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from lastream.detection.detections import Detections, group_circles, outlined
from lastream.kernels.records import joined
from lastream.tracking.identities import Numbering
from lastream.tracking.line_watch import COUNTED, TOLERANCE, LineWatch, Picture, exercise_line_watch
from lastream.tracking.outlines import Outlines
from lastream.tracking.register import Register
from lastream.tracking.track import GIVEN_UP, NONE, TENTATIVE, UNUSED
from lastream.tracking.tracker import FOLLOWER_BASE, Tracker, exercise_tracker
from lastream.tracking.zone import BeltEdges, CountingSettings, resolve_line, resolve_view
from lastream.values.geometry import Bounds, Circle, Line, Point
from lastream.values.notices import NoticeBoard
from lastream.values.part import Contour, Part, PartInView

ALARM_FRAMES = 120  # for which the station is not ready after a part that it could not follow
SUSPICION_TO_WARN = 6.0  # sightings of like objects that became no parts; each new part takes three away
UNCROSSED_TO_WARN = 3  # parts that travel and leave without crossing the line

FAULT = "tracking"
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
    "Lay counting.line where parts lie apart and are sharp, or show one with `lastream teach --example`."
)
LINE_MISSED = (
    "Parts travel through the view without being seen to cross the counting line, and are not counted. "
    "Lay counting.line across their path, where they stand out from the belt on both sides of it, and leave "
    "other paths out with counting.region."
)

_NO_LINE = Line(0j, 0j)
_NOTHING = Detections.of([], [])


class FrameCount(NamedTuple):
    """The outcome of one frame."""

    track_ids: list[int | None]  # for each circle
    in_view: list[PartInView]
    parts: list[Part]  # recorded in this frame
    line: tuple[Point, Point] | None
    outlines: list[Contour]


class PartCounter:
    """Counts the parts in one stream of images of one size. Raises ConfigError if the settings do not fit it.

    `tracker` follows the parts that are round, or in a box of another detector. Foreign objects have another tracker,
    so they never change a part's track. All take their ids from one sequence.
    """

    def __init__(
        self, settings: CountingSettings, width: int, height: int, board: NoticeBoard | None = None, first_id: int = 1
    ) -> None:
        view = resolve_view(settings.region, width, height)
        self.tracker = Tracker(view)
        self.board = board or NoticeBoard()
        self.rows = np.zeros(0, np.int64)  # for each circle of the last frame, the `row` of its PREDICTION, or NONE
        self._numbering = Numbering(first_id)
        self._outlines = Outlines(self.tracker)
        self._round = Register(self.tracker, self._numbering)
        self._others = Register(self._outlines.tracker, self._numbering)
        self._has_others = False  # their tracker takes part in this frame
        self._watch = LineWatch()
        self._set_line = resolve_line(settings.line, view) if settings.line else None
        self._middle = view.centre  # through which the line runs unless it is set
        self._belt: BeltEdges | None = None
        self._line: Line | None = None
        self._line_ends: tuple[Point, Point] | None = None
        self._is_predicted = False
        self._glimpses = 0
        self._uncrossed = 0.0

    @property
    def heading(self) -> complex | None:
        return complex(self.tracker.scene["heading"]) or complex(self._others.tracker.scene["heading"]) or None

    @property
    def next_id(self) -> int:
        return self._numbering.next_id

    @property
    def places(self) -> np.ndarray:
        """An array of PREDICTION with where each live track is after the last frame."""
        return joined(self._round.places, self._others.places) if self._has_others else self._round.places

    def predict(self, index: int, image: np.ndarray | None = None) -> np.ndarray:
        """Begin a frame, as `Tracker.predict` does. Nobody may write to the image until the next frame has ended."""
        predictions = self.tracker.predict(index, image, keep_image=True)
        self._is_predicted = True
        self._has_others = bool(self._others.tracker.scene["rows"])
        return joined(predictions, self._others.tracker.follow_leader()) if self._has_others else predictions

    def step(self, circles: Sequence[Circle], index: int, time_s: float = 0.0) -> FrameCount:
        """`index` jumps over lost frames. `time_s` is only copied into records."""
        return self.update(group_circles(circles), index, time_s)

    def update(self, found: Detections, index: int, time_s: float = 0.0) -> FrameCount:
        """As `step`, for objects that need not be round."""
        if not self._is_predicted:
            self.predict(index)
        self._is_predicted = False
        if found.foreign and not self._has_others:
            self._others.tracker.follow_leader()
            self._has_others = True
        rounds, others = found.split() if found.foreign else (found, _NOTHING)
        owners = self.tracker.update(rounds.rows)
        if self._has_others and self.tracker.newcomers:
            self._outlines.hand_over()
        self._round.take_in(time_s)
        self._lay_line()
        records = self._round.review(self._line or _NO_LINE, is_last=False)
        self._warn(self._round)
        ids, in_view = self._round.describe(rounds, owners, rounds.__getitem__)
        rows = owners.tolist()
        self.rows = np.array([NONE if number is None else rows[number] for number in rounds.numbers], np.int64)
        track_ids = [None if number is None else ids[number] or None for number in rounds.numbers]
        count = FrameCount(track_ids, in_view, records, self._line_ends, _contours(rounds, ids))
        if self._has_others:
            self._add_others(others, time_s, count)
        return count

    def watch_line(self, picture: Picture, places: np.ndarray, to_picture: Callable[[np.ndarray], np.ndarray]) -> None:
        """Check the last frame's count against its pixels, and raise the fault if they disagree.

        `places` is `self.places` in the pixels of the picture, and `to_picture` takes points (n, 2) there.
        """
        if not self._line_ends:
            return
        self._watch.lay_line(self._line_ends, self._belt, to_picture)
        counted = [(track["key"], track["is_sound"]) for track in self._round.recorded if track["crossed"]]
        if self._watch.count_is_wrong(picture, places, np.array(counted, COUNTED)):
            self.board.warn("count in doubt", MISCOUNTED, FAULT, ALARM_FRAMES)

    def finish(self) -> list[Part]:
        """The records of all parts that have none yet."""
        return [
            record
            for each in (self._round, self._others)
            for record in each.review(self._line or _NO_LINE, is_last=True)
        ]

    def renew(self, part_id: int) -> None:
        """The track of this part is of another, which gets an identity and a record of its own."""
        for tracker in self._trackers:
            for track in tracker.used:
                if track["part_id"] == part_id:
                    track["part_id"], track["recorded"], track["crossed"] = 0, False, False

    def keep_to(self, belt: BeltEdges | None) -> None:
        """Forget what lies outside it, and lay the line across it."""
        self._belt = belt
        for tracker in self._trackers:
            for track in tracker.used:
                if belt and track["state"] >= TENTATIVE and not belt.holds(track["centre"]):
                    track["state"] = UNUSED

    def move(self, step: complex, view: Bounds, unseen_frames: int) -> None:
        """The line moves with the picture. So do the parts, unless they were seen to jump in the `unseen_frames`."""
        self._middle += step
        self._belt = self._belt and self._belt.moved(step)
        self._set_line = self._set_line and self._set_line.moved(step)
        self._line = self._line and self._line.moved(step)
        self._line_ends = self._line.ends(view) if self._line else None
        for tracker in self._trackers:
            tracker.move(step, view, unseen_frames)

    @property
    def _trackers(self) -> tuple[Tracker, Tracker]:
        return self.tracker, self._others.tracker

    def _add_others(self, found: Detections, time_s: float, count: FrameCount) -> None:
        """Follow the objects that are not round, and add them to the round parts' count."""
        owners = self._outlines.update(found)
        self._others.take_in(time_s)
        count.parts.extend(self._others.review(self._line or _NO_LINE, is_last=False))
        self._warn(self._others)
        ids, in_view = self._others.describe(found, owners, self._outlines.detection)
        count.in_view.extend(in_view)
        count.in_view.sort(key=lambda part: part.id)
        count.outlines.extend(_contours(found, ids))
        for circle, number in enumerate(found.numbers):
            if number is not None:
                count.track_ids[circle] = ids[number] or None
                self.rows[circle] = FOLLOWER_BASE + owners[number]

    def _lay_line(self) -> None:
        heading = self._belt.along if self._belt else self.heading
        line = self._set_line or (Line(self._middle, heading) if heading else None)
        if line != self._line:
            self._line = line
            self._line_ends = line.ends(self.tracker.view) if line else None

    def _warn(self, register: Register) -> None:
        scene, board = register.tracker.scene, self.board
        if register is self._round and self._glimpses != scene["glimpses"]:
            self._glimpses = scene["glimpses"]
            if scene["suspicion"] >= SUSPICION_TO_WARN:
                board.warn("parts not followed", TOO_FAST, FAULT, ALARM_FRAMES)
        if register.tracker.was_frozen:
            board.warn("picture jumped", FROZEN, FAULT, ALARM_FRAMES)
        for track in register.recorded:
            if scene["ambiguous"]:
                board.warn("speed in doubt", AMBIGUOUS, FAULT, ALARM_FRAMES)
            if track["crossed"]:
                self._uncrossed = max(self._uncrossed - TOLERANCE, 0)
            elif track["state"] == GIVEN_UP and track["travelled_px"] > 2 * track["radius"]:
                self._uncrossed += not self._was_there_at_start(track)
            if self._uncrossed >= UNCROSSED_TO_WARN:
                self._uncrossed = 0
                board.warn("line not crossed", LINE_MISSED)

    def _was_there_at_start(self, track: np.void) -> bool:
        """At its own speed it was in view in the first frame, on the side of the line where it was first found."""
        velocity = (track["seen_at"] - track["origin"]) / max(track["seen_frame"] - track["born_frame"], 1)
        start = complex(track["origin"] - velocity * (track["born_frame"] - self.tracker.first_index))
        if self._line and self._line.distance(start) * self._line.distance(track["origin"]) < 0:
            return False
        return self.tracker.view.holds(start, -track["radius"])


def _contours(found: Detections, ids: list[int]) -> list[Contour]:
    """Of the objects that are confirmed parts."""
    return [Contour(ids[number], outline) for number, outline in found.outlines.items() if ids[number]]


@cache
def exercise_counter() -> None:
    """Run each kernel once, so that none compiles in mid-stream."""
    exercise_tracker()
    exercise_line_watch()
    PartCounter(CountingSettings(), 64, 64).update(
        Detections.of([outlined(np.ones((1, 2), np.float32), (), False, False)], []), 0
    )
