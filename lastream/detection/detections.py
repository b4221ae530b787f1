"""Groups a frame's circles into objects with a position and a size. Concentric circles are one object."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from lastream.detection.ellipse import length
from lastream.detection.rim import CIRCLE
from lastream.detection.sorting import lower_bound, sort_together
from lastream.kernels.jit import Record, inline, kernel
from lastream.values.geometry import Circle

OVERHANG = 1.25  # a circle is within another if it ends inside this many of the other's radii
RIMS_KEPT = 4  # in a row; of an object with more rims, the two largest and the two smallest are kept
OUTLINE_SCORE = -1.0  # in a row, the score of the one rim of an object that is not round
BOX_JITTER = 0.05  # of the radius: how far another detector's box is expected to stray from frame to frame

# The rows of the array `indices` that `group` works in. Each has an element for each circle.
OBJECT_OF_CIRCLE = 0  # the number of the circle's object
BY_SIZE = 1  # the circles' indices, largest first
BY_X = 2  # the circles' indices, from left to right
GROUPING_ROWS = 3

# One object, as the kernels see it. `Detection` explains the flags.
DETECTION = np.dtype(
    [
        ("centre", np.complex128),
        ("oval", np.complex128),  # as Circle.oval
        ("radius", np.float64),
        ("least_radius", np.float64),  # of its smallest rim
        ("sigma", np.float64),  # standard uncertainty of its position and radius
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
    """One object in one frame. The tracker needs only its position and size; the rims are for measuring it."""

    position: complex
    radius: float
    rims: Sequence[Circle] = ()  # largest first
    outline: np.ndarray | None = None  # float32, (n, 2), of an object that is not round; `radius` then encloses it
    cut: bool = False  # the outline meets the border of the view
    faint: bool = False  # it stands out so little that it may be a glint
    attached: np.ndarray | None = None  # float32, (n, 2): the borders of a round object's tail, corners or whisker
    boxed: bool = False  # another detector has a box round it, so it is a part whatever its shape


class Detections:
    """All the objects of one frame. Indexing gives a `Detection`.

    Attributes:
        rows: An array of DETECTION, for the kernels.
        rims: Each object's rims, largest first.
        numbers: For each of the frame's circles, the number of its object, or None if it is ignored as a speck.
        special: The objects that their rims alone do not describe, by number.
        outlines: The outlines of the objects that are not round, by number.
        foreign: The numbers of the foreign objects: those with an outline and no box from another detector.
    """

    def __init__(
        self,
        rows: np.ndarray,
        rims: Sequence[Sequence[Circle]],
        numbers: Sequence[int | None],
        special: dict[int, Detection] | None = None,
    ) -> None:
        self.rows = rows
        self.rims = rims
        self.numbers = numbers
        self.special = special or {}
        self.outlines = {n: each.outline for n, each in self.special.items() if each.outline is not None}
        self.foreign = {n for n in self.outlines if not self.special[n].boxed}

    @classmethod
    def of(cls, objects: Sequence[Detection], numbers: Sequence[int | None]) -> "Detections":
        rows = np.array([as_row(detection) for detection in objects], DETECTION)
        return cls(rows, [detection.rims for detection in objects], numbers, dict(enumerate(objects)))

    @classmethod
    def of_groups(cls, circles: Sequence[Circle], rows: np.ndarray, indices: np.ndarray) -> "Detections":
        """Build them from the `rows` and `indices` that `group` has filled."""
        numbers, by_size = indices[OBJECT_OF_CIRCLE : BY_SIZE + 1, : len(circles)].tolist()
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
        """Return the same objects, with another mapping from circles to objects."""
        return Detections(self.rows, self.rims, numbers, self.special)

    def only(self, wanted: Callable[[Detection], bool]) -> "Detections":
        """Return only the wanted objects. The circles of the others get the number None."""
        return self._subset([number for number in range(len(self)) if wanted(self[number])])

    def split(self) -> tuple["Detections", "Detections"]:
        """Return the round or boxed objects, and the foreign objects."""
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
    """Return the values of a detection's DETECTION record, in the order of its fields."""
    position, radius, rims, outline, cut, faint = detection[:6]
    is_round = outline is None
    if rims and is_round:
        outer = rims[0]
        oval, sigma, seen = outer.oval, outer.radius_sigma, outer.seen
        kept = rims if len(rims) <= RIMS_KEPT else [*rims[:2], *rims[-2:]]
        radii = [rim.radius for rim in kept]
        scores = [rim.score for rim in kept]
    else:
        oval = 0j
        sigma = BOX_JITTER * radius if detection.boxed else 0.0
        seen = 0
        radii = [radius]
        scores = [1.0 if is_round else OUTLINE_SCORE]
    padding = [0.0] * (RIMS_KEPT - len(radii))
    flags = is_round, cut, faint, detection.boxed
    return position, oval, radius, radii[-1], sigma, seen, radii + padding, scores + padding, *flags


def outline_detection(outline: np.ndarray, rims: Iterable[Circle], cut: bool, faint: bool) -> Detection:
    """Return the detection of an object that is not round, with the centre and radius of its enclosing circle.

    Of the given rims, it keeps those that lie within that circle.
    """
    (x, y), radius = cv2.minEnclosingCircle(outline)
    within = (rim for rim in rims if lies_within(abs(complex(rim.x - x, rim.y - y)), rim.radius, radius))
    largest_first = sorted(within, key=lambda rim: -rim.radius)
    return Detection(complex(x, y), radius, largest_first, outline, cut, faint)


@inline
def max_centre_offset_px(smaller_radius: float) -> float:
    """Return how far apart the centres of two rims of one part may be."""
    return 2 + 0.4 * smaller_radius


@inline
def lies_within(distance: float, radius: float, outer_radius: float) -> bool:
    """Whether a circle lies within an outer one, whose centre is `distance` away. It may overhang a little."""
    return distance + radius <= OVERHANG * outer_radius


def group_circles(circles: Sequence[Circle]) -> Detections:
    """Group concentric circles into objects, largest first."""
    count = len(circles)
    rows = np.zeros(count, DETECTION)
    indices = np.empty((GROUPING_ROWS, count), np.int64)
    object_count = group(np.fromiter(circles, CIRCLE, count), rows, indices, np.empty(count))
    return Detections.of_groups(circles, rows[:object_count], indices)


@kernel
def group(circles: np.ndarray, rows: np.ndarray, indices: np.ndarray, keys: np.ndarray) -> int:
    """Group CIRCLE records into objects, and return how many there are.

    It fills `rows`, which must be blank DETECTION records, and the rows of `indices`. `keys` is scratch space.
    """
    numbers = indices[OBJECT_OF_CIRCLE]
    by_size = indices[BY_SIZE, : circles.size]
    by_x = indices[BY_X]
    for i in range(circles.size):
        numbers[i] = -1
        by_size[i] = i
        keys[i] = -circles[i].radius
    sort_together(keys, by_size, circles.size)
    for i in range(circles.size):
        by_x[i] = i
        keys[i] = circles[i].x
    sort_together(keys, by_x, circles.size)

    count = 0
    for i in by_size:  # so a circle's outer rims have their objects before it is reached
        circle = circles[i]
        centre = complex(circle.x, circle.y)
        reach = max_centre_offset_px(circle.radius - abs(circle.oval))
        for k in range(lower_bound(keys, circles.size, circle.x - reach), circles.size):
            if keys[k] > circle.x + reach:
                break
            outer = circles[by_x[k]]
            if numbers[by_x[k]] >= 0 and by_x[k] != i:
                distance = length(complex(outer.x, outer.y) - centre)
                if distance <= reach and lies_within(distance, circle.radius, outer.radius):
                    numbers[i] = numbers[by_x[k]]
        if numbers[i] < 0:
            numbers[i] = count
            _start_object(rows[count], circle)
            count += 1
        _add_rim(rows[numbers[i]], circle)
    return count


@inline
def _start_object(row: Record, outer_rim: Record) -> None:
    row.centre = complex(outer_rim.x, outer_rim.y)
    row.radius = outer_rim.radius
    row.oval = outer_rim.oval
    row.sigma = outer_rim.radius_sigma
    row.seen = outer_rim.seen
    row.is_round = True


@inline
def _add_rim(row: Record, circle: Record) -> None:
    """Add a rim that is smaller than the object's others. If the row is full, its second smallest rim is dropped."""
    slot = 0
    while slot < RIMS_KEPT and row.rim_radii[slot] > 0:
        slot += 1
    if slot == RIMS_KEPT:
        slot -= 1
        row.rim_radii[slot - 1], row.rim_scores[slot - 1] = row.rim_radii[slot], row.rim_scores[slot]
    row.rim_radii[slot], row.rim_scores[slot] = circle.radius, circle.score
    row.least_radius = circle.radius
