"""Turns a frame's circles into objects with a place and a size. Concentric circles are one object."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from lastream.detection.ellipse import length
from lastream.detection.rim import CIRCLE
from lastream.detection.sorting import first_from, sort_together
from lastream.kernels.jit import Record, inline, kernel
from lastream.values.geometry import Circle

OVERHANG = 1.25  # a circle is within another if it ends inside this many of the other's radii
RIMS_KEPT = 4  # of an object with more, a row holds the two largest and the two smallest
OUTLINE_SCORE = -1.0  # in a row, the score of the one rim of an object that is not round
BOX_JITTER = 0.05  # of the radius: how far another detector's box is expected to stray from frame to frame

DETECTION = np.dtype(
    [
        ("centre", np.complex128),
        ("oval", np.complex128),  # as Circle.oval
        ("radius", np.float64),
        ("least_radius", np.float64),  # of its smallest rim
        ("sigma", np.float64),  # standard uncertainty of its place and radius
        ("seen", np.uint64),  # as Circle.seen
        ("rim_radii", np.float32, RIMS_KEPT),  # largest first, then zeros
        ("rim_scores", np.float32, RIMS_KEPT),
        *((name, np.bool_) for name in ("is_round", "cut", "faint", "boxed")),
    ],
    align=True,
)

# Where the tracker expects an object, which is where the detector starts its search.
PREDICTION = np.dtype(
    [
        ("key", np.int64),  # stays the same for a track, and is never used again
        ("row", np.int64),  # in Tracker.tracks
        ("centre", np.complex128),  # predicted for this frame
        ("seen_at", np.complex128),  # the centre of its last detection
        ("oval", np.complex128),  # of its last detection, as Circle.oval
        ("radius", np.float64),
        ("travelled_px", np.float64),  # the farthest that it has been seen from where it began
        ("misses", np.int64),  # frames since it was seen
        ("is_round", np.bool_),
        ("confirmed", np.bool_),
    ],
    align=True,
)


class Detection(NamedTuple):
    """One object in one frame. The tracker needs only its place and size; the rims are for measuring it."""

    position: complex
    radius: float
    rims: Sequence[Circle] = ()  # largest first
    outline: np.ndarray | None = None  # float32, (n, 2), of an object that is not round; the radius reaches round it
    cut: bool = False  # the outline meets the border of the view
    faint: bool = False  # it stands out so little that it may be a glint
    attached: np.ndarray | None = None  # float32, (n, 2): the borders of a round object's tail, corners or whisker
    boxed: bool = False  # another detector has a box round it, so it is a part whatever its shape


class Detections:
    """All the objects of one frame. Indexing gives a `Detection`.

    Attributes:
        rows: An array of DETECTION, for the kernels.
        rims: Those of each object, largest first.
        numbers: For each of the frame's circles the number of its object, or None for a speck.
        special: The objects that their rims alone do not describe, by number.
        outlines: Those of the objects that are not round, by number.
        foreign: The numbers of the objects that have outlines and no box.
    """

    def __init__(
        self,
        rows: np.ndarray,
        rims: Sequence[Sequence[Circle]],
        numbers: Sequence[int | None],
        special: dict[int, Detection] | None = None,
    ) -> None:
        self.rows, self.rims, self.numbers, self.special = rows, rims, numbers, special or {}
        self.outlines = {n: each.outline for n, each in self.special.items() if each.outline is not None}
        self.foreign = {n for n in self.outlines if not self.special[n].boxed}

    @classmethod
    def of(cls, objects: Sequence[Detection], numbers: Sequence[int | None]) -> "Detections":
        rows = np.array([as_row(detection) for detection in objects], DETECTION)
        return cls(rows, [detection.rims for detection in objects], numbers, dict(enumerate(objects)))

    @classmethod
    def of_groups(cls, circles: Sequence[Circle], rows: np.ndarray, indices: np.ndarray) -> "Detections":
        """From what `group` has filled."""
        numbers, by_size = indices[:2, : len(circles)].tolist()
        rims: list[list[Circle]] = [[] for _ in range(len(rows))]
        for i in by_size:
            rims[numbers[i]].append(circles[i])
        return cls(rows, rims, numbers)

    def __len__(self) -> int:
        return len(self.rims)

    def __getitem__(self, number: int) -> Detection:
        rims = self.rims[number]
        return self.special.get(number) or Detection(complex(rims[0].x, rims[0].y), rims[0].radius, rims)

    @property
    def objects(self) -> list[Detection]:
        return [self[number] for number in range(len(self))]

    def with_numbers(self, numbers: Sequence[int | None]) -> "Detections":
        return Detections(self.rows, self.rims, numbers, self.special)

    def only(self, wanted: Callable[[Detection], bool]) -> "Detections":
        """The circles of the others become specks."""
        return self._subset([number for number in range(len(self)) if wanted(self[number])])

    def split(self) -> tuple["Detections", "Detections"]:
        """The round or boxed objects, and the foreign ones."""
        parts = [number for number in range(len(self.rims)) if number not in self.foreign]
        return self._subset(parts), self._subset(sorted(self.foreign))

    def _subset(self, kept: list[int]) -> "Detections":
        if len(kept) == len(self.rims):
            return self
        renumbered: dict[int | None, int] = {old: new for new, old in enumerate(kept)}
        special = {renumbered[n]: each for n, each in self.special.items() if n in renumbered}
        numbers = list(map(renumbered.get, self.numbers))
        return Detections(self.rows.take(kept), [self.rims[n] for n in kept], numbers, special)


def as_row(detection: Detection) -> tuple[Any, ...]:
    """The fields of DETECTION."""
    position, radius, rims, outline, cut, faint = detection[:6]
    oval, sigma, seen, radii, scores = 0j, 0.0, 0, [radius], [1.0 if outline is None else OUTLINE_SCORE]
    if rims and outline is None:
        kept = rims if len(rims) <= RIMS_KEPT else [*rims[:2], *rims[-2:]]
        oval, sigma, seen = rims[0].oval, rims[0].radius_sigma, rims[0].seen
        radii, scores = [rim.radius for rim in kept], [rim.score for rim in kept]
    elif detection.boxed:
        sigma = BOX_JITTER * radius
    rest = [0.0] * (RIMS_KEPT - len(radii))
    flags = outline is None, cut, faint, detection.boxed
    return position, oval, radius, radii[-1], sigma, seen, radii + rest, scores + rest, *flags


def outlined(outline: np.ndarray, rims: Iterable[Circle], cut: bool, faint: bool) -> Detection:
    """An object that is not round is centred on the smallest circle round it. Arcs that leave that are no rims."""
    (x, y), radius = cv2.minEnclosingCircle(outline)
    within = (rim for rim in rims if lies_within(abs(complex(rim.x - x, rim.y - y)), rim.radius, radius))
    own = sorted(within, key=lambda rim: -rim.radius)
    return Detection(complex(x, y), radius, own, outline, cut, faint)


@inline
def centring_px(smaller_radius: float) -> float:
    """How far apart the centres of two rims of one part may be."""
    return 2 + 0.4 * smaller_radius


@inline
def lies_within(distance: float, radius: float, outer_radius: float) -> bool:
    return distance + radius <= OVERHANG * outer_radius


def group_circles(circles: Sequence[Circle]) -> Detections:
    """The objects, largest first, and for each circle the number of its object."""
    count = len(circles)
    rows, indices = np.zeros(count, DETECTION), np.empty((3, count), np.int64)
    rows = rows[: group(np.fromiter(circles, CIRCLE, count), rows, indices, np.empty(count))]
    return Detections.of_groups(circles, rows, indices)


@kernel
def group(circles: np.ndarray, rows: np.ndarray, indices: np.ndarray, keys: np.ndarray) -> int:
    """From CIRCLE to blank rows of DETECTION, whose number it gives.

    indices[0] gets the row of each circle, and indices[1] the circles' numbers, largest first.
    """
    numbers, by_size, by_x = indices[0], indices[1, : circles.size], indices[2]
    for i in range(circles.size):
        numbers[i], by_size[i], keys[i] = -1, i, -circles[i].radius
    sort_together(keys, by_size, circles.size)
    for i in range(circles.size):
        by_x[i], keys[i] = i, circles[i].x
    sort_together(keys, by_x, circles.size)
    count = 0
    for i in by_size:
        circle = circles[i]
        centre, reach = complex(circle.x, circle.y), centring_px(circle.radius - abs(circle.oval))
        for k in range(first_from(keys, circles.size, circle.x - reach), circles.size):
            if keys[k] > circle.x + reach:
                break
            outer = circles[by_x[k]]
            if numbers[by_x[k]] >= 0 and by_x[k] != i:
                distance = length(complex(outer.x, outer.y) - centre)
                if distance <= reach and lies_within(distance, circle.radius, outer.radius):
                    numbers[i] = numbers[by_x[k]]
        if numbers[i] < 0:
            row, numbers[i] = rows[count], count
            row.centre, row.radius, row.oval, row.sigma = centre, circle.radius, circle.oval, circle.radius_sigma
            row.is_round, row.seen = True, circle.seen
            count += 1
        _add_rim(rows[numbers[i]], circle)
    return count


@inline
def _add_rim(row: Record, circle: Record) -> None:
    slot = 0
    while slot < RIMS_KEPT and row.rim_radii[slot] > 0:
        slot += 1
    if slot == RIMS_KEPT:
        slot -= 1
        row.rim_radii[slot - 1], row.rim_scores[slot - 1] = row.rim_radii[slot], row.rim_scores[slot]
    row.rim_radii[slot], row.rim_scores[slot], row.least_radius = circle.radius, circle.score, circle.radius
