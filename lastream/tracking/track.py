"""What is known of one object over time."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from lastream.detection.detections import Detection
from lastream.geometry import Bounds

RIM_SHARE = 0.15  # of the views; a larger circle that is seen less often is not the part's rim
BORE_SHARE = 0.3  # stricter, as markings on a solid face come and go
SCORE_SHARE = 0.85  # of a rim's best score; views below it are partly hidden
OUTLINE_SCORE = -1.0  # marks a view in which the object was not round

# The radius and score of each rim in one view. Plain tuples, because the garbage collector soon stops visiting them:
# with named ones, its pauses grew tenfold at 1,000 parts in view.
Rims = tuple[tuple[float, float], ...]


VIEWS_KEPT = 32
FEW_VIEWS = 8
SIZE_TOLERANCE = 0.15
CREDIT_TO_CONFIRM = 3.0  # a detection earns 1
MISS_COST = 0.5
OUTRUN_FRAMES = 4  # at the least, so that one false shift makes no machinery of a part


class Diameters(NamedTuple):
    outer_px: float
    inner_px: float | None
    views: int  # that gave the outer one


class _RimSample(NamedTuple):
    radius: float
    score: float


def read_rims(detection: Detection) -> Rims:
    if detection.outline is not None:
        return ((detection.radius, OUTLINE_SCORE),)
    return tuple([(rim.radius, rim.score) for rim in detection.rims]) or ((detection.radius, 1.0),)


def combine(views: Collection[Rims]) -> Diameters:
    """The medians of the largest and the smallest rim that were seen often enough."""
    outlines = [view[0][0] for view in views if view[0][1] == OUTLINE_SCORE]
    if 2 * len(outlines) > len(views):
        return Diameters(2 * median(outlines), None, len(outlines))
    views = [view for view in views if view[0][1] != OUTLINE_SCORE]
    rims = _split_into_rims(sorted(_RimSample(*rim) for view in views for rim in view))
    enough = min(RIM_SHARE * len(views), max(map(len, rims)))
    *smaller, outer = (rim for rim in rims if len(rim) >= enough)
    bore = next((rim for rim in smaller if len(rim) >= BORE_SHARE * len(views)), None)
    outer_radii = _well_seen(outer)
    return Diameters(2 * median(outer_radii), 2 * median(_well_seen(bore)) if bore else None, len(outer_radii))


def _split_into_rims(readings: list[_RimSample]) -> list[list[_RimSample]]:
    """A gap in the sorted radii divides two rims."""
    rims = [[readings[0]]]
    for reading in readings[1:]:
        if reading.radius - rims[-1][-1].radius > 0.75 + 0.015 * reading.radius:
            rims.append([])
        rims[-1].append(reading)
    return rims


def _well_seen(rim: list[_RimSample]) -> list[float]:
    least = SCORE_SHARE * max(reading.score for reading in rim)
    return [reading.radius for reading in rim if reading.score >= least]


class Moment(NamedTuple):
    """A frame. Only `frame` and `gap` enter decisions."""

    frame: int
    time_s: float
    gap: int  # frames since the one before that was processed; 0 for the first


@dataclass(slots=True)
class Identity:
    """A physical part. It outlives its track when the part is lost and found again."""

    part_id: int
    came_from: complex | None = None  # a place on the side of the counting line where it began
    crossed: bool = False
    recorded: bool = False

    @property
    def counted(self) -> bool:
        return self.crossed and self.recorded


def alike(radius: float, other: float, tolerance: float = SIZE_TOLERANCE) -> bool:
    return abs(radius - other) <= 1 + tolerance * other


def slack_px(radius: float) -> float:
    """How far an object may be from where the belt should have put it, and still be riding the belt."""
    return 2 + 0.25 * radius


@dataclass(slots=True, eq=False)
class Track:
    """A chain of detections. It is a part once it has an identity."""

    origin: complex
    born: Moment
    position: complex  # now: as seen, or else as predicted
    seen_position: complex
    seen: Moment
    radius: float
    least_radius: float  # of the smallest rim, which may be all that a frame shows
    last: Detection
    velocity: complex = 0j  # its own, in pixels a frame
    first_velocity: complex = 0j
    hits: int = 1
    misses: int = 0  # frames since it was seen
    hidden: int = 0  # those of the misses in which it should have been wholly in view
    credit: float = 1.0
    steady: bool = False  # its last step continued the one before, which a chain of chance specks does not
    riding: bool = True  # its last step was the belt's
    detour: complex = 0j  # by how much its last detection left the belt's course; it may have been of something else
    moved: bool = False  # it has left its origin
    fixed: bool = False  # it has never moved, though the belt has
    outrun: complex = 0j  # how far the belt was seen to go while it had not moved
    carried: complex = 0j  # how far the picture has moved since it was seen
    shifted: bool = False  # it was machinery when the picture last moved, and has not been seen since
    jumped: bool = False  # its last detection was put down to a camera shift
    identity: Identity | None = None
    host: "Track | None" = None  # the part on whose face it lies
    host_distance: float = 0.0  # from the host's centre, when they met
    loose: bool = False  # it has moved within a larger circle, so it is no marking on that
    split_frames: int = 0  # by how many the frames that lately showed it in pieces outnumber the others
    whole_views: deque[Rims] = field(default_factory=lambda: deque(maxlen=VIEWS_KEPT))
    cut_views: deque[Rims] = field(default_factory=lambda: deque(maxlen=VIEWS_KEPT))

    @classmethod
    def begin(cls, detection: Detection, now: Moment, view: Bounds) -> "Track":
        position = detection.position
        track = cls(position, now, position, position, now, detection.radius, detection.least_radius, detection)
        track._keep(detection, view)
        return track

    @property
    def convincing(self) -> bool:
        return self.credit >= CREDIT_TO_CONFIRM and self.steady

    @property
    def is_round(self) -> bool:
        return self.last.outline is None

    @property
    def entering(self) -> bool:
        """Only a piece of it has shown, so its size and centre are not yet known."""
        return self.last.cut and not self.whole_views

    @property
    def machinery(self) -> bool:
        """It has stood while the belt went well past it."""
        return not self.moved and abs(self.outrun) >= OUTRUN_FRAMES * (self.still_px + 2)

    @property
    def still_px(self) -> float:
        """Within this distance of its origin it has not moved."""
        return 1.5 + 0.05 * self.radius

    def diameters(self) -> Diameters:
        measured = combine(self.whole_views or self.cut_views)
        if self.cut_views and 0 < len(self.whole_views) < FEW_VIEWS:
            # The views that passed for whole may have been of the bore alone.
            pooled = combine([*self.whole_views, *self.cut_views])
            if pooled.outer_px > (1 + SIZE_TOLERANCE) * measured.outer_px:
                return pooled
        return measured

    def resembles(self, radius: float, least_radius: float) -> bool:
        """Whether the rims agree, given that either side may lack its outer one."""
        return alike(radius, self.radius) or alike(radius, self.least_radius) or alike(least_radius, self.radius)

    def predict(self, belt_shift: complex, gap: int) -> complex:
        if self.fixed:
            return self.position
        return self.position + (belt_shift if self.riding else self.velocity * gap)

    def see(self, detection: Detection, now: Moment, belt_shift: complex, view: Bounds) -> None:
        position, frames = detection.position, now.frame - self.seen.frame
        self.jumped = self.shifted and abs(position - self.origin) > self.still_px
        if self.shifted:  # a bump also turns the picture a little
            self.origin = self.position = self.seen_position = position
        self.carried, self.shifted = 0j, False
        step, slack = position - self.seen_position, slack_px(self.radius)
        off_course = position - self.position - belt_shift
        was_riding = self.riding
        if not detection.cut:  # the centre of an outline that the border cuts lags behind the belt
            self.riding = min(abs(off_course), abs(off_course + self.detour)) <= slack
        self.detour = off_course if self.identity and was_riding and not (self.riding or self.fixed) else 0j
        self.steady = abs(step - self.velocity * frames) <= 2 * slack + 0.15 * abs(step)
        self.velocity = step / frames
        if self.hits == 1:
            self.first_velocity = self.velocity
        self.moved = self.moved or abs(position - self.origin) > self.still_px
        self.fixed = not self.moved and (self.fixed or abs(belt_shift) > 0.5 * self.still_px)
        self.position = self.seen_position = position
        self.seen = now
        self.hits += 1
        self.credit += 1
        self.misses = self.hidden = 0
        self._keep(detection, view)
        self._resize(detection)
        self.last = detection

    def move(self, step: complex) -> None:
        """The picture has moved."""
        self.origin += step
        self.position += step
        self.seen_position += step
        self.carried += step
        self.shifted = self.machinery
        if self.identity and self.identity.came_from is not None:
            self.identity.came_from += step

    def stand(self, belt_shift: complex) -> None:
        self.outrun += belt_shift / max(abs(belt_shift) / (self.still_px + 2), 1)

    def _resize(self, detection: Detection) -> None:
        if detection.cut:
            self.radius = max(self.radius, detection.radius)
        elif detection.outline is not None or not self.is_round:
            self.radius, self.least_radius = detection.radius, detection.least_radius
        elif alike(detection.radius, self.radius):
            self.radius = detection.radius
            if len(detection.rims) > 1:
                self.least_radius = detection.least_radius
        else:
            outer, inner, _ = self.diameters()
            self.radius, self.least_radius = outer / 2, (inner or outer) / 2

    def miss(self, belt_shift: complex, gap: int, view: Bounds) -> None:
        if self.detour:
            self.position, self.riding, self.detour = self.position - self.detour, True, 0j
        self.position = self.predict(belt_shift, gap)
        self.misses += 1
        self.hidden += view.holds(self.position, self.radius)
        self.credit = max(self.credit - MISS_COST, 0)
        if not self.riding:
            self.velocity *= 0.8  # an object that moves by itself soon turns or stops

    def succeed(self, earlier: "Track") -> None:
        """Go on as the part that an earlier track was."""
        self.identity, earlier.identity = earlier.identity, None
        self.origin, self.born, self.first_velocity = earlier.origin, earlier.born, earlier.first_velocity
        self.hits += earlier.hits
        self.whole_views.extend(earlier.whole_views)

    def _keep(self, detection: Detection, view: Bounds) -> None:
        whole = view.holds(detection.position, max(detection.radius, self.radius))
        if detection.outline is not None:
            whole = not detection.cut
        (self.whole_views if whole else self.cut_views).append(read_rims(detection))
