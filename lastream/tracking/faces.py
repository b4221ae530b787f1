"""Circles that lie within a part's face, such as bolt holes and stamped figures, belong to that part."""

from collections.abc import Sequence

import numpy as np

from lastream.tracking.plane import close_pairs
from lastream.tracking.sightings import lies_within
from lastream.tracking.track import Track, slack_px


def find_hosts(tracks: Sequence[Track]) -> None:
    """Give each unconfirmed track the largest track that it lies within, if there is one."""
    guests = [track for track in tracks if track.identity is None and not track.loose]
    if not guests:
        return
    rows, columns = close_pairs(
        np.array([track.place for track in tracks]),
        np.array([track.radius for track in tracks]),
        np.array([guest.place for guest in guests]),
    )
    hosts: dict[Track, Track] = {}
    for i, j in zip(rows.tolist(), columns.tolist(), strict=True):
        host, guest = tracks[i], guests[j]
        if _can_host(host, guest) and (guest not in hosts or _rank(host) > _rank(hosts[guest])):
            hosts[guest] = host
    for guest in guests:
        _lodge(guest, hosts.get(guest))


def enclosed_parts(track: Track, tracks: Sequence[Track]) -> list[Track]:
    """The confirmed parts within a track's face."""
    place, radius = track.place, track.radius
    return [
        other
        for other in tracks
        if abs(other.place - place) < radius
        and other.identity
        and not other.loose
        and other.radius < radius
        and lies_within(abs(other.place - place), other.radius, radius)
    ]


def _rank(host: Track) -> tuple[bool, float]:
    return host.identity is not None, host.radius


def _can_host(host: Track, guest: Track) -> bool:
    if host.identity is None and (host.misses or host.radius <= guest.radius):
        return False
    return lies_within(abs(host.place - guest.place), guest.radius, host.radius)


def _lodge(guest: Track, host: Track | None) -> None:
    """A marking keeps its distance from the part's centre. What does not is a part, seen in a round window or dish."""
    if host is not None:
        distance = abs(guest.place - host.place)
        if host is not guest.host:
            guest.host_distance = distance
        elif not (guest.misses or host.misses) and host.radius > 2 * guest.radius:
            guest.loose = abs(distance - guest.host_distance) > guest.radius + slack_px(guest.radius)
    guest.host = None if guest.loose else host
