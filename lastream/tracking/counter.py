"""Gives each part its one record, and says so when parts pass that cannot be counted."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from lastream.detection.detections import PREDICTION, Detections, group_circles, outlined
from lastream.tracking.crossing import COUNTING, NEVER, SHOWN, keep_views, review
from lastream.tracking.diameters import VIEWS_SHAPE, diameters
from lastream.tracking.identities import Identities
from lastream.tracking.lifecycle import SOUND_SCORE
from lastream.tracking.line_watch import COUNTED, LineWatch, Picture, exercise_line_watch
from lastream.tracking.outlines import Outlines
from lastream.tracking.track import GIVEN_UP, NONE, STANDING, TENTATIVE, UNUSED, machinery, still_px
from lastream.tracking.tracker import Tracker, exercise_tracker
from lastream.tracking.zone import BeltEdges, CountingSettings, resolve_line, resolve_view
from lastream.values.geometry import Bounds, Circle, Line, Point
from lastream.values.notices import NoticeBoard
from lastream.values.part import Contour, Part, PartInView

CAPACITY = 4000  # parts that are remembered after they were given up
ALARM_FRAMES = 120  # for which the station is not ready after a part that it could not follow
SUSPICION_TO_WARN = 6.0  # sightings of like objects that became no parts; each new part takes three away
UNCROSSED_TO_WARN = 3  # parts that travel and leave without crossing the line
CROSSED_TO_EXCUSE = 20  # parts that cross take one of those away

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


class FrameCount(NamedTuple):
    """The outcome of one frame."""

    track_ids: list[int | None]  # for each circle
    in_view: list[PartInView]
    parts: list[Part]  # recorded in this frame
    line: tuple[Point, Point] | None
    outlines: list[Contour]
    machinery: list[np.ndarray]  # outlines that have just proved not to ride the belt


_as_part_in_view = partial(tuple.__new__, PartInView)  # quicker than its constructor, which is Python


class PartCounter:
    """Counts the parts in one stream of images of one size. Raises ConfigError if the settings do not fit it.

    `record_fixed` is for round objects that stand in the first frame and never follow the belt.
    """

    def __init__(
        self,
        settings: CountingSettings,
        width: int,
        height: int,
        record_fixed: bool = True,
        board: NoticeBoard | None = None,
        first_id: int = 1,
    ) -> None:
        view = resolve_view(settings.region, width, height)
        self.tracker, self.board = Tracker(view), board or NoticeBoard()
        self.rows = np.zeros(0, np.int64)  # for each circle of the last frame, its row in the tracker's tracks, or NONE
        self._identities, self._outlines = Identities(self.tracker, first_id), Outlines(self.tracker)
        self._counting = np.array([(0, 0, NEVER, record_fixed)], COUNTING)
        self._set_line = resolve_line(settings.line, view) if settings.line else None
        self._middle = view.centre  # through which the line runs unless it is set
        self._along: complex | None = None  # the belt's direction by its edges
        self._line: Line | None = None
        self._line_ends: tuple[Point, Point] | None = None
        self._views, self._due, self._shown = np.zeros((0, *VIEWS_SHAPE), np.float32), self.rows, np.zeros(0, SHOWN)
        self._is_predicted = False
        self._watch = LineWatch()
        self.places = self._places = np.zeros(0, PREDICTION)  # where the live tracks are after the last frame
        self._counted: list[tuple[int, bool]] = []  # in that frame, as COUNTED
        self._glimpses, self._uncrossed = 0, 0.0

    @property
    def heading(self) -> complex | None:
        return complex(self.tracker.scene["heading"]) or None

    @property
    def next_id(self) -> int:
        return self._identities.next_id

    def predict(self, index: int, image: np.ndarray | None = None) -> np.ndarray:
        """Begin a frame, as `Tracker.predict` does. Nobody may write to the image until the next frame has ended."""
        predictions, self._is_predicted = self.tracker.predict(index, image, keep_image=True), True
        return predictions

    def step(self, circles: Sequence[Circle], index: int, time_s: float = 0.0) -> FrameCount:
        """`index` jumps over lost frames. `time_s` is only copied into records."""
        return self.update(group_circles(circles), index, time_s)

    def update(self, found: Detections, index: int, time_s: float = 0.0) -> FrameCount:
        """As `step`, for objects that need not be round."""
        if not self._is_predicted:
            self.predict(index)
        self._is_predicted, tracker = False, self.tracker
        has_outlines = bool(self._outlines.shapes or found.outlines)
        regroup = partial(self._outlines.regroup, found) if has_outlines else None
        owners = tracker.update(found.rows, time_s, regroup)
        fixed = self._outlines.remember() if has_outlines else []
        self._make_room()
        self._counted = []
        live = keep_views(tracker.scenes, tracker.tracks, tracker.found, self._views, self._places)
        self.places = self._places[:live]
        if tracker.newcomers:
            self._identities.name_newcomers(self._views)
        records, shown = self._review(is_last=False)
        self._warn(records)

        tracks, rows = tracker.tracks, [*owners.tolist(), NONE]  # NONE is the tracker's blank row, of no part
        self.rows = np.array([rows[NONE if number is None else number] for number in found.numbers], np.int64)
        ids, rims = tracks["part_id"][owners].tolist(), found.rims
        markings: dict[int, list[Circle]] = {}
        for number in [number for number, part_id in enumerate(ids) if not part_id]:
            if (host := int(tracks[rows[number]]["host"])) != NONE:
                ids[number] = int(tracks[host]["part_id"])
                markings.setdefault(host, []).extend(rims[number])
        in_view = self._in_view(shown, found, markings)
        outlines = [Contour(ids[number], outline) for number, outline in found.outlines.items() if ids[number]]
        track_ids = [None if number is None else ids[number] or None for number in found.numbers]
        return FrameCount(track_ids, in_view, records, self._line_ends, outlines, fixed)

    def watch_line(self, picture: Picture, places: np.ndarray, to_picture: Callable[[np.ndarray], np.ndarray]) -> None:
        """Check the last frame's count against its pixels, and raise the fault if they disagree.

        `places` is `self.places` in the pixels of the picture, and `to_picture` takes points (n, 2) there.
        """
        if not self._line_ends:
            return
        self._watch.lay_line(self._line_ends, to_picture)
        if self._watch.count_is_wrong(picture, places, np.array(self._counted, COUNTED)):
            self.board.warn("count in doubt", MISCOUNTED, FAULT, ALARM_FRAMES)

    def finish(self) -> list[Part]:
        """The records of all parts that have none yet."""
        self._make_room()
        return self._review(is_last=True)[0]

    def renew(self, part_id: int) -> None:
        """The track of this part is of another, which gets an identity and a record of its own."""
        for track in self.tracker.used:
            if track["part_id"] == part_id:
                track["part_id"], track["recorded"], track["crossed"] = 0, False, False

    def keep_to(self, belt: BeltEdges | None) -> None:
        """Forget what lies outside it, and lay the line across it."""
        self._along = belt.along if belt else None
        for track in self.tracker.used if belt else ():
            if belt and track["state"] >= TENTATIVE and not belt.holds(track["centre"]):
                track["state"] = UNUSED

    def move(self, step: complex, view: Bounds, unseen_frames: int) -> None:
        """The line moves with the picture. So do the parts, unless they were seen to jump in the `unseen_frames`."""
        self._middle, self._set_line, self._line = (
            self._middle + step,
            self._set_line and self._set_line.moved(step),
            None,
        )
        self.tracker.set_view(view)
        tracks = self.tracker.used
        for name in () if unseen_frames else ("origin", "centre", "seen_at", "came_from", "shifted"):
            tracks[name] += step
        tracks["excuses"] = machinery(tracks)
        if unseen_frames:
            self._excuse(step, (self.tracker.index or 0) - unseen_frames)
        self._note_move()

    def expect_camera_shift(self) -> None:
        """The picture may have moved unnoticed. Machinery may jump once; what goes on moving is a part after all."""
        tracks = self.tracker.used
        tracks["excuses"] = machinery(tracks) & (tracks["excuses"] >= 0)
        self._note_move()

    def _excuse(self, step: complex, since_frame: int) -> None:
        """The picture moved unnoticed after that frame. What made only that step has stood still."""
        for track in self.tracker.used:
            if track["state"] < TENTATIVE or track["recorded"] or abs(track["velocity"]) >= 1:
                continue
            if not track["is_round"] and track["born_frame"] > since_frame:
                track["state"] = UNUSED  # machinery that no longer fits the background
            elif abs(track["centre"] - track["origin"] - step) <= still_px(track["radius"]) + 2:
                track["origin"], track["mode"] = track["centre"], STANDING

    def _note_move(self) -> None:
        if self.tracker.index is not None:
            self._counting["moved_after"] = min(self._counting["moved_after"][0], self.tracker.index)

    def _make_room(self) -> None:
        tracks = self.tracker.tracks
        if (more := len(tracks) - len(self._views)) > 0:
            self._views = np.concatenate([self._views, np.zeros((more, *VIEWS_SHAPE), np.float32)])
            self._due, self._shown = np.zeros(len(tracks), np.int64), np.zeros(len(tracks), SHOWN)
            self._places = np.zeros(len(tracks), PREDICTION)
        if self.tracker.newcomers and self.tracker.scene["rows"] > CAPACITY:
            rows = np.flatnonzero(tracks["state"] == GIVEN_UP)
            if len(rows) > CAPACITY:
                tracks["state"][rows[np.argsort(tracks["seen_frame"][rows], kind="stable")[:-CAPACITY]]] = UNUSED

    def _review(self, is_last: bool) -> tuple[list[Part], np.ndarray]:
        """The records that are due, and the parts in view as SHOWN."""
        tracker, heading = self.tracker, self._along or self.heading
        line = self._set_line or (Line(self._middle, heading) if heading else None)
        if line != self._line:
            self._line, self._line_ends = line, line.ends(tracker.view) if line else None
            self._counting["point"], self._counting["normal"] = line or (0, 0)
        due, shown = review(tracker.scenes, tracker.tracks, self._counting, self._due, self._shown, is_last)
        if not due:
            return [], self._shown[:shown]
        rows = sorted(self._due[:due].tolist(), key=lambda row: tracker.tracks[row]["key"])  # as they came into view
        return [self._record(row) for row in rows], self._shown[:shown]

    def _record(self, row: int) -> Part:
        track = self.tracker.tracks[row]
        part_id, frame, time_s, crossed, in_doubt = (
            track[name].item() for name in ("part_id", "seen_frame", "seen_s", "crossed", "in_doubt")
        )
        place = complex(track["seen_at"] - track["shifted"])
        outer, inner, views = diameters(self._views[row], track["whole_views"], track["cut_views"])
        if crossed and track["is_round"]:
            self._counted.append((track["key"], track["score"] >= SOUND_SCORE))
        if crossed or (
            track["state"] == GIVEN_UP and track["travelled_px"] > 2 * track["radius"] and track["born_gap"]
        ):
            self._uncrossed = max(self._uncrossed - 1 / CROSSED_TO_EXCUSE, 0) if crossed else self._uncrossed + 1
        return Part(part_id, frame, time_s, place.real, place.imag, outer, inner, crossed, views, in_doubt=in_doubt)

    def _warn(self, records: list[Part]) -> None:
        scene, board = self.tracker.scene, self.board
        if self._glimpses != (glimpses := scene["glimpses"]):
            self._glimpses = glimpses
            if scene["suspicion"] >= SUSPICION_TO_WARN:
                board.warn("parts not followed", TOO_FAST, FAULT, ALARM_FRAMES)
        if self.tracker.was_frozen:
            board.warn("picture jumped", FROZEN, FAULT, ALARM_FRAMES)
        if records and scene["ambiguous"]:
            board.warn("speed in doubt", AMBIGUOUS, FAULT, ALARM_FRAMES)
        if records and self._uncrossed >= UNCROSSED_TO_WARN:
            self._uncrossed = 0
            board.warn("line not crossed", LINE_MISSED)

    def _in_view(self, shown: np.ndarray, found: Detections, markings: dict[int, list[Circle]]) -> list[PartInView]:
        in_view, rims, outlines = [], found.rims, found.outlines
        for part_id, row, number, x, y, radius, counted in sorted(shown.tolist()):
            if number >= len(rims):
                own, outline = self._outlines.detection(number)[2:4]
            else:
                own, outline = rims[number] if number >= 0 else (), outlines.get(number)
            if own and row in markings:
                own = sorted([*own, *markings[row]], key=lambda rim: -rim.radius)
            if own and own[0].oval:
                radius = max(radius, own[0].half_axes[0])
            in_view.append(_as_part_in_view((part_id, x, y, radius, counted, own, number >= 0, outline)))
        return in_view


@cache
def exercise_counter() -> None:
    """Run each kernel once, so that none compiles in mid-stream."""
    exercise_tracker()
    exercise_line_watch()
    PartCounter(CountingSettings(), 64, 64).update(
        Detections.of([outlined(np.ones((1, 2), np.float32), (), False, False)], []), 0
    )
