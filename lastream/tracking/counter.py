"""Decides when each part gets its one record, and whether it crossed the counting line."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lastream.detection.detections import Detections, group_circles
from lastream.errors import InputError
from lastream.geometry import Bounds, Circle, Line, Point, dot
from lastream.part import Contour, Part, PartInView
from lastream.tracking.track import Identity, Moment, Track
from lastream.tracking.tracker import Tracker
from lastream.tracking.zone import BeltEdges, CountingSettings, resolve_line, resolve_view

LEAST_TRAVEL_RADII = 0.5  # a part that only shakes on the line has not crossed it
LATE_FRAMES = 2  # a part may be in view for this long before it is first detected
MAX_HIDDEN_TO_CROSS = 15  # frames; a part that was hidden for longer and never seen again may have been taken off
WHOLE_VIEWS_WANTED = 3
SETTLING_RADII = 3.0  # of travel from the border, by which a rim shows round a bore that was seen first


class FrameCount(NamedTuple):
    """The outcome of one frame."""

    track_ids: list[int | None]  # for each circle
    in_view: list[PartInView]
    parts: list[Part]  # recorded in this frame
    line: tuple[Point, Point] | None
    outlines: list[Contour]
    machinery: list[np.ndarray]  # outlines that have just proved not to ride the belt


class PartCounter:
    """Counts the parts in one stream of images of one size. Raises ConfigError if the settings do not fit it."""

    def __init__(self, settings: CountingSettings, width: int, height: int, record_fixed: bool = True) -> None:
        self._record_fixed = record_fixed  # round objects that stand in the first frame and never follow the belt
        self._view = resolve_view(settings.region, width, height)
        self._set_line = resolve_line(settings.line, self._view) if settings.line else None
        self._tracker = Tracker(self._view)
        self._last_index: int | None = None
        self._middle = self._view.centre  # through which the line runs unless it is set
        self._along: complex | None = None  # the belt's direction by its edges
        self._moved_after: int | None = None  # the last frame before the picture first moved

    @property
    def heading(self) -> complex | None:
        return self._tracker.motion.heading

    def keep_to(self, belt: BeltEdges | None) -> None:
        """Forget what lies outside it, and lay the line across it."""
        self._along = belt.along if belt else None
        if belt:
            self._tracker.keep_to(belt)

    def move(self, step: complex, view: Bounds, unseen_frames: int) -> None:
        """The line moves with the picture. So do the parts, unless they were seen to jump in the `unseen_frames`."""
        self._view, self._middle = view, self._middle + step
        self._set_line = self._set_line and self._set_line.moved(step)
        self._tracker.move(0j if unseen_frames else step, view)
        if unseen_frames:
            self._tracker.excuse(step, (self._last_index or 0) - unseen_frames)
        self._note_move()

    def expect_camera_shift(self) -> None:
        """For a frame in which it is not known whether the picture has moved."""
        self._tracker.expect_shift()
        self._note_move()

    def _note_move(self) -> None:
        if self._moved_after is None:
            self._moved_after = self._last_index

    def step(self, circles: Sequence[Circle], index: int, time_s: float = 0.0) -> FrameCount:
        """`index` jumps over lost frames. `time_s` is only copied into records."""
        return self.update(group_circles(circles), index, time_s)

    def update(self, found: Detections, index: int, time_s: float = 0.0) -> FrameCount:
        """As `step`, for objects that need not be round."""
        update = self._tracker.update(found.objects, self._moment(index, time_s))
        line = self._line()
        parts = [(track, track.identity) for track in self._tracker.tracks if track.identity and self._is_part(track)]
        due = list(filter(self._is_part, update.given_up))
        if line:
            due += [track for track, identity in parts if not identity.recorded and self._is_due(track, identity, line)]
            due += [track for track in update.lost if self._crossed_unseen(track, line)]
        records = _record(due)
        ids = [_part_id(track) for track in update.owners]
        markings: dict[Track, list[Circle]] = {}
        for track, detection in zip(update.owners, found.objects, strict=True):
            if track.host and not track.identity:
                markings.setdefault(track.host, []).extend(detection.rims)
        in_view = [
            _in_view(track, identity, markings.get(track, []))
            for track, identity in parts
            if not track.misses or (track.misses <= track.hits and self._view.depth(track.position) >= 0)
        ]
        outlines = [
            Contour(part_id, detection.outline)
            for part_id, detection in zip(ids, found.objects, strict=True)
            if part_id and detection.outline is not None
        ]
        track_ids = [None if number is None else ids[number] for number in found.numbers]
        return FrameCount(
            track_ids, in_view, records, line.ends(self._view) if line else None, outlines, update.machinery
        )

    def finish(self) -> list[Part]:
        """The records of all parts that have none yet."""
        return _record(list(filter(self._is_part, [*self._tracker.absent.waiting(), *self._tracker.tracks])))

    def _is_part(self, track: Track) -> bool:
        if track.machinery and self._moved_after is not None and track.born.frame > self._moved_after:
            return False  # a bump has brought it into view
        bumped_away = track.carried and not track.moved
        return self._record_fixed or track.born.gap > 0 or not (track.machinery or bumped_away)

    def _moment(self, index: int, time_s: float) -> Moment:
        last, self._last_index = self._last_index, index
        if last is not None and index <= last:
            self._last_index = last
            raise InputError(f"frame {index} came after frame {last}: frame indices must increase")
        return Moment(index, time_s, 0 if last is None else index - last)

    def _line(self) -> Line | None:
        heading = self._along or self.heading
        return self._set_line or (Line(self._middle, heading) if heading else None)

    def _is_due(self, track: Track, identity: Identity, line: Line) -> bool:
        """It is seen across the line. Near the border it may first go on a little, to be measured whole."""
        if track.misses or track.detour or not self._has_crossed(track, identity, line):
            return False
        settling_px = min(SETTLING_RADII * track.radius, 0.15 * self._view.diagonal)
        if abs(track.position - track.origin) >= settling_px:
            return True
        return len(track.whole_views) >= WHOLE_VIEWS_WANTED and self._view.holds(track.origin, 2 * track.radius)

    def _crossed_unseen(self, track: Track, line: Line) -> bool:
        """It left the view beyond the line, which it passed in lost frames, briefly hidden or cut by the border."""
        left = self._view.depth(track.position) < 0 and track.hidden <= MAX_HIDDEN_TO_CROSS
        identity = track.identity
        return left and identity is not None and not identity.recorded and self._has_crossed(track, identity, line)

    def _has_crossed(self, track: Track, identity: Identity, line: Line) -> bool:
        if identity.came_from is None:
            if abs(track.seen_position - track.origin) < LEAST_TRAVEL_RADII * track.radius:
                return False
            identity.came_from = self._came_from(track)
        identity.crossed = identity.crossed or line.divides(identity.came_from, track.position)
        return identity.crossed

    def _came_from(self, track: Track) -> complex:
        """A part may pass the line before it is first seen: in lost frames, or while the border cuts it."""
        velocity = (track.seen_position - track.origin) / (track.seen.frame - track.born.frame)
        if not track.born.gap or dot(velocity, track.first_velocity) <= 0:
            return track.origin
        before = track.origin - velocity * (track.born.gap + LATE_FRAMES)
        if self._view.holds(before, track.radius):
            return track.origin - velocity * (track.born.gap - 1)
        return before - velocity / abs(velocity) * self._view.diagonal


def _in_view(track: Track, identity: Identity, markings: list[Circle]) -> PartInView:
    rims = () if track.misses else track.last.rims
    if rims and markings:
        rims = sorted([*rims, *markings], key=lambda rim: -rim.radius)
    position, seen = track.position, not track.misses
    outline = track.last.outline if seen else None
    return PartInView(
        identity.part_id, position.real, position.imag, track.radius, identity.counted, rims, seen, outline
    )


def _part_id(track: Track) -> int | None:
    identity = track.identity or (track.host and track.host.identity)
    return identity.part_id if identity else None


def _record(tracks: Sequence[Track]) -> list[Part]:
    """The only place where records are made, and it makes none twice."""
    records = []
    for track in tracks:
        identity, position = track.identity, track.seen_position - track.carried
        if identity is None or identity.recorded:
            continue
        identity.recorded = True
        outer, inner, views = track.diameters()
        index, time_s, _ = track.seen
        records.append(
            Part(identity.part_id, index, time_s, position.real, position.imag, outer, inner, identity.crossed, views)
        )
    return records
