"""Pairs tracks with sightings in rounds, from the surest evidence to the weakest. In each, the nearest go first."""

from collections.abc import Callable, Sequence

import numpy as np

from lastream.tracking.plane import View, close_pairs
from lastream.tracking.sightings import Sighting, centring_px
from lastream.tracking.track import Track, alike, slack_px
from lastream.tracking.travel import Travel

Test = Callable[[Track, Sighting, float], bool]


class Matching:
    """The pairs of one frame."""

    def __init__(self, tracks: Sequence[Track], sightings: Sequence[Sighting]) -> None:
        self._sightings = sightings
        self.owners: dict[int, Track] = {}  # by the number of the sighting
        self.free_tracks = list(tracks)
        self.free_numbers = list(range(len(sightings)))

    @property
    def free_sightings(self) -> list[Sighting]:
        return [self._sightings[number] for number in self.free_numbers]

    def pair_standing(self) -> None:
        """Set aside what has never moved, so that round machinery cannot outvote the parts on the belt."""
        standing = [track for track in self.free_tracks if not track.moved and track.hits > 1]
        self._round(standing, [t.origin for t in standing], [t.still_px for t in standing], _resembles)

    def pair_moving(self, travel: Travel, gap: int, view: View) -> None:
        tracks = self.free_tracks
        predicted = [track.predict(travel.shift, gap) for track in tracks]
        self._round(tracks, predicted, [2 * slack_px(track.radius) for track in tracks], _same_part)
        if self.free_tracks and self.free_numbers:
            self._pair_strays(travel, gap, view)

    def _pair_strays(self, travel: Travel, gap: int, view: View) -> None:
        # A part that has just begun, or just ceased, to move with the belt.
        tracks = self.free_tracks
        carried = [track.place - track.detour + travel.shift for track in tracks]
        self._round(tracks, carried, [track.radius for track in tracks], _resembles)
        tracks = [track for track in self.free_tracks if not track.misses]
        self._round(tracks, [t.place + t.velocity * gap for t in tracks], [t.radius for t in tracks], _resembles)

        def jumped(track: Track, sighting: Sighting, _: float) -> bool:
            return alike(sighting.radius, track.radius) and view.holds(sighting.place, sighting.radius)

        # A part that was struck or pushed. On a running belt it is far likelier to be hidden, beside a new one.
        tracks = [
            track
            for track in self.free_tracks
            if not (track.misses or (track.riding and travel.firm)) and view.holds(track.place, track.radius)
        ]
        reaches = [3 * track.radius + 0.5 * abs(track.velocity) for track in tracks]
        self._round(tracks, [track.place + track.velocity * gap for track in tracks], reaches, jumped)

    def _round(self, tracks: list[Track], places: list[complex], reaches: list[float], allowed: Test) -> None:
        if not tracks or not self.free_numbers:
            return
        numbers, sightings = self.free_numbers, self.free_sightings
        rows, columns = close_pairs(np.array(places), np.array(reaches), np.array([s.place for s in sightings]))
        offers = []
        for i, j in zip(rows.tolist(), columns.tolist(), strict=True):
            track, sighting = tracks[i], sightings[j]
            distance = abs(sighting.place - places[i])
            if allowed(track, sighting, distance):
                offers.append((track.identity is None, distance + abs(sighting.radius - track.radius), i, numbers[j]))
        taken = set()
        for _, _, i, number in sorted(offers):
            if tracks[i] not in taken and number not in self.owners:
                taken.add(tracks[i])
                self.owners[number] = tracks[i]
        self.free_tracks = [track for track in self.free_tracks if track not in taken]
        self.free_numbers = [number for number in numbers if number not in self.owners]


def _resembles(track: Track, sighting: Sighting, _: float) -> bool:
    return track.resembles(sighting.radius, sighting.least_radius)


def _same_part(track: Track, sighting: Sighting, distance: float) -> bool:
    """The same size, or another rim round the same centre."""
    return distance <= centring_px(min(track.radius, sighting.radius)) or _resembles(track, sighting, distance)
