"""The parts of one picture on its own."""

from collections.abc import Callable

import numpy as np

from lastream.detection.detections import Detection, Detections, lies_within
from lastream.geometry import close_indices
from lastream.part import Contour, Part, PartInView
from lastream.tracking.counter import FrameCount, PartCounter
from lastream.tracking.diameters import combine, read_rims
from lastream.tracking.zone import CountingSettings, Region

MARKING_SHARE = 0.8  # of the part's diameter; in a still, a smaller circle on a round face is a marking on it


class StillCounter(PartCounter):
    """The parts of one picture, which has no history to tell parts from their markings. All are taken to have crossed.

    `part_px` gives the usual diameter of a part, if that is known. A much smaller circle on a round face is a marking.
    """

    def __init__(self, region: Region | None, width: int, height: int, part_px: Callable[[], float | None]) -> None:
        super().__init__(CountingSettings(region=region), width, height)
        self._part_px = part_px

    def update(self, found: Detections, index: int, time_s: float = 0.0) -> FrameCount:
        """Parts are numbered from the top down."""
        detections, marking_px = found.objects, MARKING_SHARE * (self._part_px() or 0)
        hosts = {n: host for n, host in _hosts(detections).items() if 2 * detections[n].radius < marking_px}
        order = sorted(
            (number for number in range(len(detections)) if number not in hosts),
            key=lambda number: (detections[number].position.imag, detections[number].position.real),
        )
        ids = {number: part_id for part_id, number in enumerate(order, 1)}
        rims = {number: list(detections[number].rims) for number in order}
        for guest, host in hosts.items():
            ids[guest] = ids[host]
            rims[host] += detections[guest].rims
        count = FrameCount([None if number is None else ids[number] for number in found.numbers], [], [], None, [], [])
        for part_id, number in enumerate(order, 1):
            obj = detections[number]
            x, y, own = obj.position.real, obj.position.imag, sorted(rims[number], key=lambda rim: -rim.radius)
            outer, inner, views = combine([read_rims(obj)])
            reach = max(obj.radius, own[0].half_axes[0]) if own and own[0].oval else obj.radius
            count.in_view.append(PartInView(part_id, x, y, reach, True, own, True, obj.outline))
            count.parts.append(Part(part_id, index, time_s, x, y, outer, inner, True, views))
            if obj.outline is not None:
                count.outlines.append(Contour(part_id, obj.outline))
        return count


def _hosts(detections: list[Detection]) -> dict[int, int]:
    """For each round object that lies within a larger one, the outermost of those."""
    rounds = [number for number, detection in enumerate(detections) if detection.outline is None]
    rounds.sort(key=lambda number: -detections[number].radius)
    positions, radii = (
        np.array([detections[n].position for n in rounds]),
        np.array([detections[n].radius for n in rounds]),
    )
    hosts: dict[int, int] = {}
    for i, j in zip(*close_indices(positions, radii, positions), strict=True):
        if i < j and rounds[i] not in hosts and lies_within(abs(positions[i] - positions[j]), radii[j], radii[i]):
            hosts.setdefault(rounds[j], rounds[i])
    return hosts
