"""Keeps the identity of things with a place and a size. It knows nothing of circles or of counting."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from lastream.tracking.absent import AbsentParts
from lastream.tracking.faces import enclosed_parts, find_hosts
from lastream.tracking.matching import Matching
from lastream.tracking.plane import View
from lastream.tracking.sightings import Sighting
from lastream.tracking.strip import BeltEdges
from lastream.tracking.track import Identity, Moment, Track, alike
from lastream.tracking.travel import Travel

MAX_MISSES = 20  # processed frames; after these a part is remembered only by its place on the belt
MAX_SPECK_MISSES = 2  # for a thing that was seen once
FAINT_TRAVEL = 0.08  # of the view's diagonal
MAX_STRAY_RADII = 8.0  # how far from its track a part that moves by itself is still recognised


class Update(NamedTuple):
    """What one frame changed."""

    owners: list[Track]  # for each sighting
    lost: list[Track]  # parts that left the view or stayed hidden; they may yet come back
    given_up: list[Track]  # lost parts that are no longer expected
    machinery: list[np.ndarray]  # outlines that have proved not to ride the belt; their tracks are ended


class Tracker:
    """A track becomes a part, with an identity, once it has been seen often enough not to be a speck."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._ids = count(1)
        self.tracks: list[Track] = []
        self.travel = Travel(view)
        self.absent = AbsentParts(view, self.travel)

    def update(self, sightings: Sequence[Sighting], now: Moment) -> Update:
        owners = self._follow(sightings, now)
        machinery = {t: t.last.outline for t in self.tracks if t.last.outline is not None and t.machinery}
        self._drop(list(machinery))
        lost = self._retire()
        find_hosts(self.tracks)
        if newcomers := [t for t in self.tracks if not (t.identity or t.host or t.misses) and self._is_ready(t)]:
            self._confirm(newcomers)
        return Update(owners, lost, self.absent.settle(now), list(machinery.values()))

    def move(self, step: complex, view: View) -> None:
        """The picture has moved since the last update."""
        self._view = view
        self.travel.move(step, view)
        self.absent.move(step, view)
        for track in self.tracks:
            track.move(step)

    def expect_jolt(self) -> None:
        """The picture may have moved unnoticed. Machinery may jump once; what goes on moving is a part after all."""
        for track in self.tracks:
            track.jolted = track.machinery and not track.jumped

    def excuse(self, step: complex, since_frame: int) -> None:
        """The picture moved unnoticed after that frame. What made only that step has stood still.

        Outlines that have appeared and stand are machinery that no longer fits the ground. A part is soon found again.
        """
        standing = [t for t in self.tracks if abs(t.velocity) < 1 and not (t.identity and t.identity.recorded)]
        self._drop([track for track in standing if not track.is_round and track.born.frame > since_frame])
        for track in standing:
            if abs(track.place - track.origin - step) <= track.still_px + 2:
                track.origin, track.moved = track.place, False

    def keep_to(self, belt: BeltEdges) -> None:
        self._drop([track for track in self.tracks if not belt.holds(track.place)])

    def _is_ready(self, track: Track) -> bool:
        """A thing that is faint, or that the border still cuts, must first show that it travels."""
        diagonal, travelled = self._view.diagonal, abs(track.place - track.origin)
        if track.last.faint and travelled < FAINT_TRAVEL * diagonal:
            return False
        return track.convincing and not (track.entering and travelled < min(2 * track.radius, diagonal / 4))

    def _follow(self, sightings: Sequence[Sighting], now: Moment) -> list[Track]:
        view, travel = self._view, self.travel
        matching = Matching(self.tracks, sightings)
        matching.pair_standing()
        travel.advance(*_witnesses(matching), now.gap)
        matching.pair_moving(travel, now.gap, view)
        owners = matching.owners
        self._drop(matching.fused)
        for track, sighting in matching.seen.items():
            track.see(sighting, now, travel.shift, view)
            if travel.measured and not track.moved:
                track.stand(travel.shift)
        for track in matching.free_tracks:
            track.miss(travel.shift, now.gap, view)
        for number in matching.free_numbers:
            owners[number] = Track.begin(sightings[number], now, view)
            self.tracks.append(owners[number])
        return [owners[number] for number in range(len(sightings))]

    def _retire(self) -> list[Track]:
        ended = [track for track in self.tracks if track.misses and self._has_ended(track)]
        self._drop(ended)
        lost = [track for track in ended if track.identity]
        for track in lost:
            self.absent.add(track)
        return lost

    def _has_ended(self, track: Track) -> bool:
        if self._view.depth(track.place) < -track.radius or track.hidden > MAX_MISSES:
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
            part.host, part.host_distance = track, abs(part.place - track.place)

    def _claim_strayed(self, track: Track, hidden: list[Track]) -> Track | None:
        """A part that moved by itself while it was hidden: one of its size vanished nearby before this appeared."""
        if not self._view.holds(track.origin - track.velocity * track.born.gap, track.radius):
            return None

        def distance(old: Track) -> float:
            return min(abs(track.place - old.place), abs(track.origin - old.seen_place))

        strayed = [
            old
            for old in hidden
            if old.identity
            and old.seen.frame < track.born.frame
            and not (old.riding and self.travel.firm)
            and alike(track.radius, old.radius)
            and distance(old) <= min(2 + 0.5 * old.misses, MAX_STRAY_RADII) * old.radius
        ]
        nearest = min(strayed, key=distance, default=None)
        self._drop([nearest] if nearest else [])
        return nearest


def _witnesses(matching: Matching) -> tuple[list[Track], list[Sighting]]:
    """What may show the belt's motion. The centre of an outline that the border cuts lags, so it is a last resort."""
    tracks, sightings = [track for track in matching.free_tracks if not track.fixed], matching.free_sightings
    whole = [sighting for sighting in sightings if not sighting.cut]
    uncut = [track for track in tracks if not track.last.cut]
    return (uncut, whole) if whole and uncut else (tracks, sightings)
