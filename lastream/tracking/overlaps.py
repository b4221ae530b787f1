"""Follows things that are not round. Their size and centre change as they enter, touch, or pass under something."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lastream.tracking.plane import close_pairs
from lastream.tracking.sightings import Sighting, outlined
from lastream.tracking.track import Track

SPLIT_FRAMES = 3  # more in pieces than in one, after which the pieces are things of their own
PROVEN_VIEWS = 2  # whole ones, after which a track is a thing of its own


class Overlap(NamedTuple):
    """Tracks and sightings that cover the same place."""

    tracks: list[Track]
    numbers: list[int]  # of the sightings


def find_overlaps(expected: dict[Track, complex], sightings: dict[int, Sighting]) -> list[Overlap]:
    """The groups that are linked by one holding the centre of another, where either is not round."""
    tracks, numbers = list(expected), list(sightings)
    reach = max(sighting.radius for sighting in sightings.values())
    reaches, places = [track.radius + reach for track in tracks], [sighting.place for sighting in sightings.values()]
    groups: list[tuple[set[int], set[int]]] = []
    for i, j in close_pairs(list(expected.values()), reaches, places):
        if _overlap(tracks[i], expected[tracks[i]], sightings[numbers[j]]):
            linked = [group for group in groups if i in group[0] or j in group[1]]
            groups = [group for group in groups if group not in linked]
            groups.append(({i}.union(*(g[0] for g in linked)), {j}.union(*(g[1] for g in linked))))
    return [Overlap([tracks[i] for i in sorted(a)], [numbers[j] for j in sorted(b)]) for a, b in groups]


def distinct(tracks: list[Track], expected: dict[Track, complex]) -> list[Track]:
    """Of tracks that cover one place, those that are things of their own. There is at least one."""
    ranked = sorted(
        tracks, key=lambda track: (_is_recorded(track), track.identity is not None, track.radius), reverse=True
    )
    kept: list[Track] = []
    for track in filter(_is_proven, ranked):
        is_piece = any(abs(expected[track] - expected[other]) < 0.5 * max(track.radius, other.radius) for other in kept)
        if _is_recorded(track) or not is_piece:
            kept.append(track)
    return kept or ranked[:1]


def has_come_apart(track: Track, pieces: Sequence[Sighting]) -> bool:
    """Call it once a frame. Things that came in as one are parted, unless they already have their record."""
    is_split = sum(not piece.cut for piece in pieces) > 1
    track.split_frames = max(track.split_frames + (1 if is_split else -1), 0)
    return is_split and track.split_frames >= SPLIT_FRAMES and not _is_recorded(track)


def _is_recorded(track: Track) -> bool:
    return track.identity is not None and track.identity.recorded


def _is_proven(track: Track) -> bool:
    """Any other may be one prong of something that is coming into view."""
    return _is_recorded(track) or len(track.whole_views) >= PROVEN_VIEWS


def united(pieces: Sequence[Sighting]) -> Sighting:
    if len(pieces) == 1:
        return pieces[0]
    outline = cv2.convexHull(np.vstack([_border(piece) for piece in pieces])).reshape(-1, 2)
    rims = (rim for piece in pieces for rim in piece.rims)
    return outlined(outline, rims, any(piece.cut for piece in pieces), all(piece.faint for piece in pieces))


def carried(track: Track, place: complex, cut: bool) -> Sighting:
    """A track's last shape at the place where it must be, for a blob that shows more than it, or less."""
    step = place - track.last.place
    outline = _border(track.last) + np.array([step.real, step.imag], np.float32)
    return Sighting(place, track.radius, (), outline, cut, track.last.faint)


def _overlap(track: Track, place: complex, sighting: Sighting) -> bool:
    if track.is_round and sighting.outline is None:
        return False
    return _holds(sighting, place) or _holds(track.last, sighting.place - place + track.last.place)


def _holds(sighting: Sighting, place: complex) -> bool:
    if abs(place - sighting.place) > sighting.radius:
        return False
    if sighting.outline is None:
        return True
    depth = cv2.pointPolygonTest(cv2.convexHull(sighting.outline), (place.real, place.imag), True)
    return depth >= -(2 + 0.1 * sighting.radius)


def _border(sighting: Sighting) -> np.ndarray:
    if sighting.outline is not None:
        return sighting.outline
    places = sighting.place + sighting.radius * np.exp(2j * np.pi * np.arange(24) / 24)
    return np.column_stack([places.real, places.imag]).astype(np.float32)
