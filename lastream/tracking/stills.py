"""The parts of one picture, which has no history to tell parts from their markings."""

from typing import NamedTuple

import numpy as np

from lastream.tracking.diameters import combine, read_rims
from lastream.tracking.plane import close_indices
from lastream.tracking.records import Outline, PartInView, PartRecord
from lastream.tracking.sightings import Sighting, Things, lies_within


class StillCount(NamedTuple):
    track_ids: list[int | None]  # for each circle
    in_view: list[PartInView]
    records: list[PartRecord]
    outlines: list[Outline]


def count_still(things: Things, marking_px: float) -> StillCount:
    """Parts are numbered from the top down. A circle on a round face, and under `marking_px` across, belongs to it."""
    sightings = things.sightings
    hosts = {n: host for n, host in _hosts(sightings).items() if 2 * sightings[n].radius < marking_px}
    order = sorted(
        (number for number in range(len(sightings)) if number not in hosts),
        key=lambda number: (sightings[number].place.imag, sightings[number].place.real),
    )
    ids = {number: part_id for part_id, number in enumerate(order, 1)}
    rims = {number: list(sightings[number].rims) for number in order}
    for guest, host in hosts.items():
        ids[guest] = ids[host]
        rims[host] += sightings[guest].rims
    count = StillCount([None if number is None else ids[number] for number in things.numbers], [], [], [])
    for part_id, number in enumerate(order, 1):
        thing = sightings[number]
        x, y, own = thing.place.real, thing.place.imag, sorted(rims[number], key=lambda rim: -rim.radius)
        outer, inner, views = combine([read_rims(thing)])
        count.in_view.append(PartInView(part_id, x, y, thing.radius, True, own, True, thing.outline))
        count.records.append(PartRecord(part_id, 0, 0.0, x, y, outer, inner, True, views))
        if thing.outline is not None:
            count.outlines.append(Outline(part_id, thing.outline))
    return count


def _hosts(sightings: list[Sighting]) -> dict[int, int]:
    """For each round thing that lies within a larger one, the outermost of those."""
    rounds = [number for number, sighting in enumerate(sightings) if sighting.outline is None]
    rounds.sort(key=lambda number: -sightings[number].radius)
    places, radii = np.array([sightings[n].place for n in rounds]), np.array([sightings[n].radius for n in rounds])
    hosts: dict[int, int] = {}
    for i, j in zip(*close_indices(places, radii, places), strict=True):
        if i < j and rounds[i] not in hosts and lies_within(abs(places[i] - places[j]), radii[j], radii[i]):
            hosts.setdefault(rounds[j], rounds[i])
    return hosts
