"""Turns a frame's circles into objects with a place and a size. Concentric circles are one object."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lastream.geometry import Circle, close_pairs

OVERHANG = 1.25  # a circle is within another if it ends inside this many of the other's radii


class Detection(NamedTuple):
    """One object in one frame. The tracker needs only its place and size; the rims are for measuring it."""

    position: complex
    radius: float
    rims: Sequence[Circle] = ()  # largest first
    outline: np.ndarray | None = None  # float32, (n, 2), of an object that is not round; the radius reaches round it
    cut: bool = False  # the outline meets the border of the view
    faint: bool = False  # it stands out so little that it may be a glint

    @property
    def least_radius(self) -> float:
        return self.rims[-1].radius if self.rims and self.outline is None else self.radius


class Detections(NamedTuple):
    """All that one frame shows."""

    objects: list[Detection]
    numbers: Sequence[int | None]  # for each circle, its detection; None for a speck

    def only(self, wanted: Callable[[Detection], bool]) -> "Detections":
        """The circles of the others become specks."""
        kept = [number for number, detection in enumerate(self.objects) if wanted(detection)]
        renumbered: dict[int | None, int] = {old: new for new, old in enumerate(kept)}
        return Detections([self.objects[number] for number in kept], [renumbered.get(n) for n in self.numbers])


def outlined(outline: np.ndarray, rims: Iterable[Circle], cut: bool, faint: bool) -> Detection:
    """An object that is not round is centred on the smallest circle round it. Arcs that leave that are no rims."""
    (x, y), radius = cv2.minEnclosingCircle(outline)
    within = (rim for rim in rims if lies_within(abs(complex(rim.x - x, rim.y - y)), rim.radius, radius))
    own = sorted(within, key=lambda rim: -rim.radius)
    return Detection(complex(x, y), radius, own, outline, cut, faint)


def centring_px(smaller_radius: float) -> float:
    """How far apart the centres of two rims of one part may be."""
    return 2 + 0.4 * smaller_radius


def lies_within(distance: float, radius: float, outer_radius: float) -> bool:
    return distance + radius <= OVERHANG * outer_radius


def group_circles(circles: Sequence[Circle]) -> Detections:
    """The detections, and for each circle the number of its detection."""
    positions = [complex(circle.x, circle.y) for circle in circles]
    radii = [circle.radius for circle in circles]
    outer_of = {
        i: j
        for i, j in close_pairs(positions, [centring_px(radius) for radius in radii], positions)
        if (radii[j], i) > (radii[i], j) and lies_within(abs(positions[i] - positions[j]), radii[i], radii[j])
    }
    rims: list[list[Circle]] = []
    detections: list[Detection] = []
    numbers = [0] * len(circles)
    for i in sorted(range(len(circles)), key=radii.__getitem__, reverse=True):
        if i in outer_of:
            numbers[i] = numbers[outer_of[i]]
            rims[numbers[i]].append(circles[i])
        else:
            numbers[i] = len(detections)
            rims.append([circles[i]])
            detections.append(Detection(positions[i], radii[i], rims[-1]))
    return Detections(detections, numbers)
