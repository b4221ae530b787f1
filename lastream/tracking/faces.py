"""Circles that lie within a part's face, such as bolt holes and stamped figures, belong to that part."""

from collections.abc import Sequence

from lastream.tracking.plane import close_pairs
from lastream.tracking.sightings import lies_within
from lastream.tracking.track import Track, slack_px


def find_hosts(tracks: Sequence[Track]) -> None:
    """Give each unconfirmed track the largest track that it lies within, if there is one."""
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
    close = close_pairs([t.place for t in outers], [t.radius for t in outers], [t.place for t in inners])
    pairs = ((outers[i], inners[j]) for i, j in close)
    return [(a, b) for a, b in pairs if lies_within(abs(a.place - b.place), b.radius, a.radius)]


def _rank(host: Track) -> tuple[bool, float]:
    return host.identity is not None, host.radius


def _can_host(host: Track, guest: Track) -> bool:
    return host.identity is not None or (not host.misses and host.radius > guest.radius)


def _lodge(guest: Track, host: Track | None) -> None:
    """A marking keeps its distance from the part's centre. What does not is a part, seen in a round window or dish."""
    if host is not None:
        distance = abs(guest.place - host.place)
        if host is not guest.host:
            guest.host_distance = distance
        elif not (guest.misses or host.misses) and host.radius > 2 * guest.radius:
            guest.loose = abs(distance - guest.host_distance) > guest.radius + slack_px(guest.radius)
    guest.host = None if guest.loose else host
