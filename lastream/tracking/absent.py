"""Remembers parts that are out of sight by their place on the belt, so that one that comes back is not new."""

from collections import deque
from itertools import chain
from typing import NamedTuple

from lastream.tracking.plane import View, dot, sideways
from lastream.tracking.track import Moment, Track, slack_px
from lastream.tracking.travel import Travel

CAPACITY = 4000  # parts
RANGE_DIAGONALS = 3.0  # a part that the belt has carried farther from the view is forgotten
PATIENCE_FRAMES = 600  # for a part that vanished in view, before it is given up
LONGEST_BLIND_FRAMES = 300  # over which a part is recognised with nothing in view to show the belt's motion


class _Absence(NamedTuple):
    track: Track
    belt_place: complex
    blind_frames: int  # the belt's total when the part was lost


class AbsentParts:
    """A part without a record waits here until it can no longer be expected to cross the line."""

    def __init__(self, view: View, travel: Travel) -> None:
        self._view, self._travel = view, travel
        self._waiting: list[_Absence] = []
        self._settled: deque[_Absence] = deque(maxlen=CAPACITY)

    def add(self, track: Track) -> None:
        self._waiting.append(_Absence(track, track.place - self._travel.odometer, self._travel.blind_frames))

    def settle(self, now: Moment) -> list[Track]:
        """The parts that are given up in this frame. They are still recognised if they come back."""
        waiting, self._waiting = self._waiting, []
        given_up = []
        for number, absence in enumerate(waiting):
            if len(waiting) - number > CAPACITY or self._is_over(absence, now):
                self._settled.append(absence)
                given_up.append(absence.track)
            else:
                self._waiting.append(absence)
        while self._settled and self._is_far(self._settled[0]):
            self._settled.popleft()
        return given_up

    def move(self, step: complex, view: View) -> None:
        self._view = view
        for absence in chain(self._settled, self._waiting):
            absence.track.move(step)

    def waiting(self) -> list[Track]:
        return [absence.track for absence in self._waiting]

    def recall(self, newcomers: list[Track]) -> dict[Track, Track]:
        """The absent part that each newcomer is, for those that are one. It is then absent no longer."""
        recalled, near = {}, self._near_view()
        for track in newcomers:
            if absence := self._identify(track, near):
                (self._waiting if absence in self._waiting else self._settled).remove(absence)
                if absence.blind_frames != self._travel.blind_frames:
                    self._realign(absence, track.place - self._travel.odometer)
                recalled[track], near = absence.track, self._near_view()
        return recalled

    def _near_view(self) -> list[_Absence]:
        centre, reach = self._view.centre - self._travel.odometer, self._view.diagonal / 2
        return [a for a in chain(self._settled, self._waiting) if abs(a.belt_place - centre) < reach + a.track.radius]

    def _identify(self, track: Track, near: list[_Absence]) -> _Absence | None:
        belt_place = track.place - self._travel.odometer
        found = [
            absence
            for absence in near
            if _is_same(absence.track, track, abs(absence.belt_place - belt_place))
            and not self._was_guessed_past(absence, track)
        ]
        if not found and dot(track.velocity, self._last_velocity()) <= 0:
            found = [absence for absence in chain(self._settled, self._waiting) if self._turned_unseen(absence, track)]
        return max(found, key=lambda absence: absence.track.seen.frame, default=None)

    def _last_velocity(self) -> complex:
        """Of the part that was seen last."""
        latest = [group[-1].track for group in (self._waiting, self._settled) if group]
        return max(latest, key=lambda track: track.seen.frame).velocity if latest else 0j

    def _was_guessed_past(self, absence: _Absence, track: Track) -> bool:
        """A part that left cannot come in again heading the same way, whatever a guessed odometer says."""
        guessed = absence.blind_frames != self._travel.blind_frames
        return guessed and not absence.track.hidden and dot(track.velocity, absence.track.velocity) > 0

    def _turned_unseen(self, absence: _Absence, track: Track) -> bool:
        """The belt reversed while it looked empty: a like part comes back in the lane and spot where one left."""
        old, blind = absence.track, self._travel.blind_frames - absence.blind_frames
        if not 0 < blind <= LONGEST_BLIND_FRAMES or dot(track.velocity, old.velocity) > 0:
            return False
        offset = track.origin - old.seen_place
        return (
            abs(offset) <= 2 * old.radius + abs(old.velocity) + abs(track.velocity)
            and sideways(offset, self._travel.heading or old.velocity) <= slack_px(old.radius)
            and old.resembles(track.radius, track.least_radius)
        )

    def _realign(self, found: _Absence, belt_place: complex) -> None:
        """A part that is found again shows by how much the guessed travel was wrong, for all that left with it."""
        error, blind = belt_place - found.belt_place, self._travel.blind_frames

        def mended(absence: _Absence) -> _Absence:
            if absence.blind_frames > found.blind_frames + 2 * max(found.track.misses, 1):
                return absence
            return _Absence(absence.track, absence.belt_place + error, blind)

        self._waiting = [mended(absence) for absence in self._waiting]
        self._settled = deque(map(mended, self._settled), maxlen=CAPACITY)

    def _is_far(self, absence: _Absence) -> bool:
        return -self._view.depth(absence.belt_place + self._travel.odometer) > RANGE_DIAGONALS * self._view.diagonal

    def _is_over(self, absence: _Absence, now: Moment) -> bool:
        identity, heading = absence.track.identity, self._travel.heading
        if (identity and (identity.recorded or identity.crossed)) or self._is_far(absence):
            return True
        place = absence.belt_place + self._travel.odometer
        if heading and self._view.depth(place) < 0:
            # One that backed out is waited for. Its own way in counts too, as a young heading may yet turn.
            way_in = absence.track.origin - identity.came_from if identity and identity.came_from else 0j
            return all(dot(place - self._view.centre, way) > 0 for way in (heading, way_in or heading))
        return now.frame - absence.track.seen.frame > PATIENCE_FRAMES


def _is_same(old: Track, new: Track, distance: float) -> bool:
    """Of a thing that the border cuts, the size is unknown: it need only lie within the old one."""
    if not new.whole_views and new.radius < old.radius:
        return distance <= old.radius
    return distance <= new.radius and old.resembles(new.radius, new.least_radius)
