"""Keeps the identity of objects with a place and a size. It knows nothing of circles or of counting."""

from collections import deque
from collections.abc import Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from lastream.detection.detections import Detection, lies_within
from lastream.geometry import Bounds, close_pairs, dot, sideways
from lastream.tracking.belt_motion import BeltMotion
from lastream.tracking.matching import Matching
from lastream.tracking.track import Identity, Moment, Track, alike, slack_px
from lastream.tracking.zone import BeltEdges

CAPACITY = 4000  # parts
RANGE_DIAGONALS = 3.0  # a part that the belt has carried farther from the view is forgotten
PATIENCE_FRAMES = 600  # for a part that vanished in view, before it is given up
LONGEST_BLIND_FRAMES = 300  # over which a part is recognised with nothing in view to show the belt's motion


MAX_MISSES = 20  # processed frames; after these a part is remembered only by its place on the belt
MAX_SPECK_MISSES = 2  # for an object that was seen once
FAINT_TRAVEL = 0.08  # of the view's diagonal
MAX_STRAY_RADII = 8.0  # how far from its track a part that moves by itself is still recognised


def find_hosts(tracks: Sequence[Track]) -> None:
    """Give each unconfirmed track the largest track that it lies within, as bolt holes and stamps belong to a part."""
    guests = [track for track in tracks if track.identity is None and not track.loose]
    if not guests:
        return
    hosts: dict[Track, Track] = {}
    for host, guest in _nested(tracks, guests):
        if _can_host(host, guest) and (guest not in hosts or _rank(host) > _rank(hosts[guest])):
            hosts[guest] = host
    for guest in guests:
        _lodge(guest, hosts.get(guest))


def enclosed_parts(newcomers: Sequence[Track], tracks: Sequence[Track]) -> dict[Track, list[Track]]:
    """The confirmed parts within the face of each newcomer that has any."""
    enclosed: dict[Track, list[Track]] = {}
    for outer, part in _nested(newcomers, [track for track in tracks if track.identity and not track.loose]):
        if part.radius < outer.radius:
            enclosed.setdefault(outer, []).append(part)
    return enclosed


def _nested(outers: Sequence[Track], inners: Sequence[Track]) -> list[tuple[Track, Track]]:
    """The pairs of which the second lies within the first. The circle round an outline holds more than its face."""
    outers, inners = ([track for track in tracks if track.is_round] for tracks in (outers, inners))
    close = close_pairs([t.position for t in outers], [t.radius for t in outers], [t.position for t in inners])
    pairs = ((outers[i], inners[j]) for i, j in close)
    return [(a, b) for a, b in pairs if lies_within(abs(a.position - b.position), b.radius, a.radius)]


def _rank(host: Track) -> tuple[bool, float]:
    return host.identity is not None, host.radius


def _can_host(host: Track, guest: Track) -> bool:
    return host.identity is not None or (not host.misses and host.radius > guest.radius)


def _lodge(guest: Track, host: Track | None) -> None:
    """A marking keeps its distance from the part's centre. What does not is a part, seen in a round window or dish."""
    if host is not None:
        distance = abs(guest.position - host.position)
        if host is not guest.host:
            guest.host_distance = distance
        elif not (guest.misses or host.misses) and host.radius > 2 * guest.radius:
            guest.loose = abs(distance - guest.host_distance) > guest.radius + slack_px(guest.radius)
    guest.host = None if guest.loose else host


class _Absence(NamedTuple):
    track: Track
    belt_position: complex
    blind_frames: int  # the belt's total when the part was lost


class AbsentParts:
    """Remembers parts that are out of sight by their position on the belt, so that one that comes back is not new.

    A part without a record waits here until it can no longer be expected to cross the line.
    """

    def __init__(self, view: Bounds, motion: BeltMotion) -> None:
        self._view, self._motion = view, motion
        self._waiting: list[_Absence] = []
        self._settled: deque[_Absence] = deque(maxlen=CAPACITY)

    def add(self, track: Track) -> None:
        self._waiting.append(_Absence(track, track.position - self._motion.odometer, self._motion.blind_frames))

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

    def move(self, step: complex, view: Bounds) -> None:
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
                if absence.blind_frames != self._motion.blind_frames:
                    self._realign(absence, track.position - self._motion.odometer)
                recalled[track], near = absence.track, self._near_view()
        return recalled

    def _near_view(self) -> list[_Absence]:
        centre, reach = self._view.centre - self._motion.odometer, self._view.diagonal / 2
        return [
            a for a in chain(self._settled, self._waiting) if abs(a.belt_position - centre) < reach + a.track.radius
        ]

    def _identify(self, track: Track, near: list[_Absence]) -> _Absence | None:
        belt_position = track.position - self._motion.odometer
        found = [
            absence
            for absence in near
            if _is_same(absence.track, track, abs(absence.belt_position - belt_position))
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
        guessed = absence.blind_frames != self._motion.blind_frames
        return guessed and not absence.track.hidden and dot(track.velocity, absence.track.velocity) > 0

    def _turned_unseen(self, absence: _Absence, track: Track) -> bool:
        """The belt reversed while it looked empty: a like part comes back in the lane and spot where one left."""
        old, blind = absence.track, self._motion.blind_frames - absence.blind_frames
        if not 0 < blind <= LONGEST_BLIND_FRAMES or dot(track.velocity, old.velocity) > 0:
            return False
        offset = track.origin - old.seen_position
        return (
            abs(offset) <= 2 * old.radius + abs(old.velocity) + abs(track.velocity)
            and sideways(offset, self._motion.heading or old.velocity) <= slack_px(old.radius)
            and old.resembles(track.radius, track.least_radius)
        )

    def _realign(self, found: _Absence, belt_position: complex) -> None:
        """A part that is found again shows by how much the guessed travel was wrong, for all that left with it."""
        error, blind = belt_position - found.belt_position, self._motion.blind_frames

        def mended(absence: _Absence) -> _Absence:
            if absence.blind_frames > found.blind_frames + 2 * max(found.track.misses, 1):
                return absence
            return _Absence(absence.track, absence.belt_position + error, blind)

        self._waiting = [mended(absence) for absence in self._waiting]
        self._settled = deque(map(mended, self._settled), maxlen=CAPACITY)

    def _is_far(self, absence: _Absence) -> bool:
        return -self._view.depth(absence.belt_position + self._motion.odometer) > RANGE_DIAGONALS * self._view.diagonal

    def _is_over(self, absence: _Absence, now: Moment) -> bool:
        identity, heading = absence.track.identity, self._motion.heading
        if (identity and (identity.recorded or identity.crossed)) or self._is_far(absence):
            return True
        position = absence.belt_position + self._motion.odometer
        if heading and self._view.depth(position) < 0:
            # One that backed out is waited for. Its own way in counts too, as a young heading may yet turn.
            way_in = absence.track.origin - identity.came_from if identity and identity.came_from else 0j
            return all(dot(position - self._view.centre, way) > 0 for way in (heading, way_in or heading))
        return now.frame - absence.track.seen.frame > PATIENCE_FRAMES


def _is_same(old: Track, new: Track, distance: float) -> bool:
    """Of an object that the border cuts, the size is unknown: it need only lie within the old one."""
    if not new.whole_views and new.radius < old.radius:
        return distance <= old.radius
    return distance <= new.radius and old.resembles(new.radius, new.least_radius)


class Update(NamedTuple):
    """What one frame changed."""

    owners: list[Track]  # for each detection
    lost: list[Track]  # parts that left the view or stayed hidden; they may yet come back
    given_up: list[Track]  # lost parts that are no longer expected
    machinery: list[np.ndarray]  # outlines that have proved not to ride the belt; their tracks are ended


class Tracker:
    """A track becomes a part, with an identity, once it has been seen often enough not to be a speck."""

    def __init__(self, view: Bounds) -> None:
        self._view = view
        self._ids = count(1)
        self.tracks: list[Track] = []
        self.motion = BeltMotion(view)
        self.absent = AbsentParts(view, self.motion)

    def update(self, detections: Sequence[Detection], now: Moment) -> Update:
        owners = self._follow(detections, now)
        machinery = {t: t.last.outline for t in self.tracks if t.last.outline is not None and t.machinery}
        self._drop(list(machinery))
        lost = self._retire()
        find_hosts(self.tracks)
        if newcomers := [t for t in self.tracks if not (t.identity or t.host or t.misses) and self._is_ready(t)]:
            self._confirm(newcomers)
        return Update(owners, lost, self.absent.settle(now), list(machinery.values()))

    def move(self, step: complex, view: Bounds) -> None:
        """The picture has moved since the last update."""
        self._view = view
        self.motion.move(step, view)
        self.absent.move(step, view)
        for track in self.tracks:
            track.move(step)

    def expect_shift(self) -> None:
        """The picture may have moved unnoticed. Machinery may jump once; what goes on moving is a part after all."""
        for track in self.tracks:
            track.shifted = track.machinery and not track.jumped

    def excuse(self, step: complex, since_frame: int) -> None:
        """The picture moved unnoticed after that frame. What made only that step has stood still.

        Outlines that have appeared and stand are machinery that no longer fits the background.
        """
        standing = [t for t in self.tracks if abs(t.velocity) < 1 and not (t.identity and t.identity.recorded)]
        self._drop([track for track in standing if not track.is_round and track.born.frame > since_frame])
        for track in standing:
            if abs(track.position - track.origin - step) <= track.still_px + 2:
                track.origin, track.moved = track.position, False

    def keep_to(self, belt: BeltEdges) -> None:
        self._drop([track for track in self.tracks if not belt.holds(track.position)])

    def _is_ready(self, track: Track) -> bool:
        """An object that is faint, or that the border still cuts, must first show that it travels."""
        diagonal, travelled = self._view.diagonal, abs(track.position - track.origin)
        if track.last.faint and travelled < FAINT_TRAVEL * diagonal:
            return False
        return track.convincing and not (track.entering and travelled < min(2 * track.radius, diagonal / 4))

    def _follow(self, detections: Sequence[Detection], now: Moment) -> list[Track]:
        view, motion = self._view, self.motion
        matching = Matching(self.tracks, detections)
        matching.pair_standing()
        motion.advance(*_witnesses(matching), now.gap)
        matching.pair_moving(motion, now.gap, view)
        owners = matching.owners
        self._drop(matching.fused)
        for track, detection in matching.seen.items():
            track.see(detection, now, motion.shift, view)
            if motion.measured and not track.moved:
                track.stand(motion.shift)
        for track in matching.free_tracks:
            track.miss(motion.shift, now.gap, view)
        for number in matching.free_numbers:
            owners[number] = Track.begin(detections[number], now, view)
            self.tracks.append(owners[number])
        return [owners[number] for number in range(len(detections))]

    def _retire(self) -> list[Track]:
        ended = [track for track in self.tracks if track.misses and self._has_ended(track)]
        self._drop(ended)
        lost = [track for track in ended if track.identity]
        for track in lost:
            self.absent.add(track)
        return lost

    def _has_ended(self, track: Track) -> bool:
        if self._view.depth(track.position) < -track.radius or track.hidden > MAX_MISSES:
            return True
        if track.misses <= (MAX_MISSES if track.hits > 1 else MAX_SPECK_MISSES):
            return False
        # A part whose rim the border cuts lives on while its markings show, or they would become parts.
        return not (track.identity and any(other.host is track for other in self.tracks))

    def _drop(self, tracks: list[Track]) -> None:
        for track in tracks:
            track.host = None  # or a chain of dead tracks could stay in memory
        if dropped := set(tracks):
            self.tracks = [track for track in self.tracks if track not in dropped]

    def _confirm(self, newcomers: list[Track]) -> None:
        enclosed = enclosed_parts(newcomers, self.tracks)
        recalled = self.absent.recall([track for track in newcomers if track not in enclosed])
        hidden = [track for track in self.tracks if track.hidden and track.identity]
        for track in newcomers:
            if track in enclosed:
                self._take_over(track, enclosed[track])
            elif earlier := recalled.get(track) or self._claim_strayed(track, hidden):
                track.succeed(earlier)
            else:
                track.identity = Identity(next(self._ids))

    def _take_over(self, track: Track, enclosed: list[Track]) -> None:
        """A rim found after the markings within it is the part, once it has lasted: a brief one is false."""
        identities = [part.identity for part in enclosed if part.identity]
        if not identities or 2 * track.hits < max(part.hits for part in enclosed):
            return
        track.identity = min(identities, key=lambda identity: (not identity.recorded, identity.part_id))
        if not track.identity.recorded and (earlier := self.absent.recall([track]).get(track)):
            track.succeed(earlier)
        for part in enclosed:
            part.identity = None
            part.host, part.host_distance = track, abs(part.position - track.position)

    def _claim_strayed(self, track: Track, hidden: list[Track]) -> Track | None:
        """A part that moved by itself while it was hidden: one of its size vanished nearby before this appeared."""
        if not self._view.holds(track.origin - track.velocity * track.born.gap, track.radius):
            return None

        def distance(old: Track) -> float:
            return min(abs(track.position - old.position), abs(track.origin - old.seen_position))

        strayed = [
            old
            for old in hidden
            if old.identity
            and old.seen.frame < track.born.frame
            and not (old.riding and self.motion.firm)
            and alike(track.radius, old.radius)
            and distance(old) <= min(2 + 0.5 * old.misses, MAX_STRAY_RADII) * old.radius
        ]
        nearest = min(strayed, key=distance, default=None)
        self._drop([nearest] if nearest else [])
        return nearest


def _witnesses(matching: Matching) -> tuple[list[Track], list[Detection]]:
    """What may show the belt's motion. The centre of an outline that the border cuts lags, so it is a last resort."""
    tracks, detections = [track for track in matching.free_tracks if not track.fixed], matching.free_detections
    whole = [detection for detection in detections if not detection.cut]
    uncut = [track for track in tracks if not track.last.cut]
    return (uncut, whole) if whole and uncut else (tracks, detections)
