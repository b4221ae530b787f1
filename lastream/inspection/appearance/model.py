"""The learned look of a good part, and its verdict on one part."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.sampling import as_points, as_positions, directions
from lastream.inspection.appearance.describer import FILTERS, Describer
from lastream.inspection.appearance.features import CELL, COLUMNS, ROWS, Look
from lastream.inspection.appearance.memory import MOST_MARKED, Memory
from lastream.inspection.appearance.shapes import completed, misfit
from lastream.inspection.appearance.unwrap import (
    ANGLES,
    REACH,
    RHO,
    Material,
    PartPicture,
    Trace,
    in_radii,
    place_of,
    radii_about,
)
from lastream.measurement.outline import RAYS, STRONG_PULL, USUAL_PULL
from lastream.values.geometry import Circle
from lastream.values.part import PartInView

NO_EDGE = 100.0  # a `face` that the rings never reach
NO_HUES = np.zeros((0, 3), np.float32)

_LEAST_BALANCE, _MOST_BALANCE = 0.01, 0.2  # of one colour, as a logarithm
_LEAST_SEEN = 0.5  # of an outline
_MOST_GAIN = 1.08  # in root levels, so the light may drift by 16 %. More than that may be another material.
_BETTER = 0.7  # of a misfit
_DOUBTFUL_SCALE = 0.04
_MOST_MARKS, _ALL_OVER = 4, 1.6  # the latter in radii, across and down
_LEAST_MARGIN = 0.02  # in radii, inside an edge
_BORE_PLAY = 0.2
_FACE_AREAS = RHO * (RHO < 0.85) / RHO[RHO < 0.85].sum()  # a tall neighbour that only touches hides the rest
_BESIDE = (np.arange(ANGLES) + np.array([[-2], [2]])) % ANGLES
_CORNERS = np.array([(-0.3, -0.5), (-0.3, 1.5), (1.3, -0.5), (1.3, 1.5)])  # of a cell, and a little beyond


class Specimen(NamedTuple):
    """One part in an image."""

    image: np.ndarray
    white_level: int
    rough: Circle  # where it was found
    others: Sequence[np.ndarray] = ()  # the polygons of parts that touch it
    bore: float = 0.0  # its radius, as a share of the part's
    on_marks: np.ndarray | None = None  # over a patterned belt: a mask of its marks at SURROUNDINGS
    rims: Sequence[Circle] = ()
    nearby: Sequence[PartInView] = ()  # objects that lie clear of it, but might be taken for its outline
    pull: float = USUAL_PULL  # with which that is traced


class Unwrapped(NamedTuple):
    pose: Circle
    look: Look
    ignored: np.ndarray | None  # a mask of the cells that other parts reach into
    covered: float  # the share of the face, clear of its rim, that they lie over
    shape: np.ndarray | None  # its outline's radii, NaN where it is unseen, if the form traces it


class Placed(NamedTuple):
    picture: PartPicture
    outline: np.ndarray  # the positions at which its material ends
    shape: np.ndarray | None


class Form(NamedTuple):
    """What is needed to unwrap all parts alike."""

    radius_px: float
    profile: np.ndarray
    white_level: int  # of 16-bit pictures, as a dark one may seem to have fewer bits
    is_traced: bool = False  # its outline is traced, and held to the taught ones
    face: float = NO_EDGE  # its material ends at this share of the rim that it was found by or, for 0, at that outline
    bore: float = 0.0  # the usual one, as such a share, if the gauge judges what is in it
    span: float = 1.0  # of the rings, in radii of its pose, so that they reach its corners
    most_slope: float = 0.0  # of light that is taken out
    shows_belt: bool = True  # in a bore that is not gauged. If not, what seems to be a bore is a stain.
    oval_ratio: float = 0.0  # the usual short axis over the long one, if that is known
    least_radius_px: float = 0.0  # about which an outline is sought, as the detector may find only a chamfer
    hues: np.ndarray = NO_HUES  # the usual ones of part and belt, if they tell the camera's white balance
    describer: Describer = FILTERS

    def picture(self, specimen: Specimen) -> PartPicture:
        white_level = max(specimen.white_level, self.white_level)
        others = [*specimen.others, *(other.polygon for other in specimen.nearby if self.is_traced)]
        return PartPicture(
            specimen.image, white_level, specimen.rough, self.radius_px, others, specimen.on_marks, self.least_radius_px
        )

    def place(self, specimen: Specimen) -> Placed:
        picture, shape = self.picture(specimen), None
        if self.is_traced:
            trace = picture.traced(specimen.pull)
            ellipse = Circle.like(as_points(trace.positions))
            shape = _seen_radii(ellipse, trace)
            if not self.face:
                picture.rough = ellipse
                return Placed(picture, trace.positions, shape)
        rough = specimen.rough
        face = rough._replace(radius=self.face * rough.radius, oval=self.face * rough.oval)
        return Placed(picture, as_positions(face.outline(64)), shape)

    def unwrap(
        self, specimen: Specimen, rescale: bool = True, phase: float = 0.0, slip: complex = 0j, growth: float = 0.0
    ) -> Unwrapped:
        """For teaching, the rays may be turned by a `phase`, and the pose be off by shares of its radius."""
        picture, outline, shape = self.place(specimen)
        pose = picture.scaled_to(picture.centred(), self.profile) if rescale else picture.centred()
        if slip or growth:
            x, y = pose.x + slip.real * pose.radius, pose.y + slip.imag * pose.radius
            pose = pose._replace(x=x, y=y, radius=(1 + growth) * pose.radius)
        spanned = pose._replace(radius=self.span * pose.radius, oval=self.span * pose.oval)
        material = self.material(specimen, spanned, outline, picture.blur_px)
        if len(self.hues):
            _balance(picture, self.hues - picture.hues(spanned, material))
        rings = picture.unwrap(spanned, material, phase)
        if specimen.on_marks is not None and self.shows_belt:
            rim = 1.0 if self.face == NO_EDGE else math.inf
            picture.erase_marks(rings.colours, spanned, specimen.bore / self.span, rim)
        look = self.describer.describe(Look.of(rings, self.most_slope), picture, spanned, material, phase)
        covered = rings.covered
        if covered is None:
            return Unwrapped(pose, look, None, 0.0, shape)
        ignored = np.asarray(covered.reshape(ROWS, CELL, COLUMNS, CELL).any(axis=(1, 3)))
        return Unwrapped(pose, look, ignored, float(_FACE_AREAS @ covered.mean(axis=1)), shape)

    def material(self, specimen: Specimen, pose: Circle, outline: np.ndarray, blur_px: float) -> Material:
        margin = np.float32(max(blur_px / pose.radius, _LEAST_MARGIN))
        outer, inner = radii_about(pose, outline) - margin, np.zeros(ANGLES, np.float32)
        if not self.face:  # beside a step in the outline, the belt shows on the next ray too
            outer = np.minimum(outer, outer[_BESIDE].min(axis=0))
        if self.bore:
            usual = specimen.rough._replace(radius=self.bore * specimen.rough.radius, oval=0j)
            alike = (rim for rim in specimen.rims if math.dist(rim[:3], usual[:3]) < _BORE_PLAY * usual.radius)
            bore = min(alike, key=lambda rim: abs(rim.radius - usual.radius), default=usual)
            inner = radii_about(pose, as_positions(bore.outline(32))) + margin
            middle = (inner + outer) / 2
            inner, outer = np.minimum(inner, middle), np.maximum(outer, middle)
        return Material(inner, outer)


class Likeness(NamedTuple):
    score: float  # 1 at the limit
    pose: Circle
    covered: float
    marks: list[np.ndarray]  # polygons round what is beyond the limit, the worst first
    shows_outline: bool  # enough of it to be judged, if it is to be


class AppearanceModel(NamedTuple):
    form: Form
    spectrum: np.ndarray  # of the usual pattern
    tones: np.ndarray  # the usual luma of each row of cells
    memory: Memory
    limit: float  # the distance that scores 1
    parts: int  # that it was learned from
    channels: int  # of their pictures
    colours: np.ndarray  # of their faces, in units that make the limit 1
    colour_units: np.ndarray
    shapes: np.ndarray  # the radii of their outlines, if the form traces those
    shape_limits: np.ndarray  # the distances of a Misfit that score 1

    def features(self, look: Look) -> np.ndarray:
        return look.features(self.spectrum, gain_of(look, self.tones))

    def compare(self, specimen: Specimen, max_score: float = 1.0) -> Likeness:
        part = self.form.unwrap(specimen)
        found = self._compare(part, max_score)
        if found.score > max_score and self._traces_better(pulled := specimen._replace(pull=STRONG_PULL), part.shape):
            found = min(found, self._compare(self.form.unwrap(pulled), max_score), key=lambda each: each.score)
        if found.score > max_score and abs(found.pose.radius / specimen.rough.radius - 1) > _DOUBTFUL_SCALE:
            # One ring may have been taken for the next.
            return min(found, self._compare(self.form.unwrap(specimen, False), max_score), key=lambda each: each.score)
        return found

    def stricter(self, factor: float) -> "AppearanceModel":
        """With its limits times this."""
        colours = {"colours": self.colours / factor, "colour_units": factor * self.colour_units}
        return self._replace(limit=factor * self.limit, shape_limits=factor * self.shape_limits, **colours)

    def colour(self, look: Look) -> np.ndarray:
        return np.asarray(gain_of(look, self.tones) * look.colour / self.colour_units)

    def _traces_better(self, specimen: Specimen, shape: np.ndarray | None) -> bool:
        """Whether its outline is much more like the taught ones than that shape, whose trace has then strayed."""
        if shape is None or (own := self.form.place(specimen).shape) is None:
            return False
        if not (is_mostly_seen(shape) and is_mostly_seen(own)):
            return False
        return bool(misfit(own, self.shapes).distances[0] < _BETTER * misfit(shape, self.shapes).distances[0])

    def _compare(self, part: Unwrapped, max_score: float) -> Likeness:
        """A tint all over may be slight in each cell, so the colour of the whole face has a limit of its own."""
        pose, look = part.pose, part.look
        distance, cells = self.memory.departure(self.features(look), part.ignored, max_score * self.limit)
        apart = self.colours - self.colour(look)
        score, tint = distance / self.limit, math.sqrt(np.einsum("nc,nc->n", apart, apart).min())
        off_shape = misfit(part.shape, self.shapes) if part.shape is not None and is_mostly_seen(part.shape) else None
        shape_score = float((off_shape.distances / self.shape_limits).max()) if off_shape else 0.0
        worst, marks = max(score, tint, shape_score), []
        spanned = pose._replace(radius=self.form.span * pose.radius, oval=self.form.span * pose.oval)
        if score > max_score:
            marks += _marks(spanned, np.column_stack(np.divmod(cells, COLUMNS)))
        if off_shape and part.shape is not None and shape_score > max_score:
            marks += _outline_marks(pose, completed(part.shape), off_shape.rays > 0.7 * off_shape.distances[0])
        if worst > max_score and not marks:
            marks = [_whole(pose)]
        return Likeness(worst, pose, part.covered, marks, part.shape is None or off_shape is not None)


def _balance(picture: PartPicture, tints: np.ndarray) -> None:
    """Undo the tint that part and belt share, which is the white balance. One of the part alone is a defect."""
    shared = np.array([sorted([of_part, of_belt, 0.0])[1] for of_part, of_belt in tints.T.tolist()])
    if np.abs(shared).max() > _LEAST_BALANCE:
        picture.balance(np.exp(shared.clip(-_MOST_BALANCE, _MOST_BALANCE)))


def _seen_radii(ellipse: Circle, trace: Trace) -> np.ndarray:
    radii = radii_about(ellipse, trace.positions, RAYS)
    if not trace.is_seen.all():
        unseen_at = np.angle(in_radii(ellipse, trace.positions[~trace.is_seen])) * RAYS / (2 * np.pi)
        radii[np.floor(unseen_at).astype(int)] = radii[np.ceil(unseen_at).astype(int)] = np.nan
    return radii


def is_mostly_seen(shape: np.ndarray) -> bool:
    return bool(np.isfinite(shape).mean() >= _LEAST_SEEN)


def gain_of(look: Look, usual_tones: np.ndarray) -> float:
    """What undoes a drift of the light. That changes every ring alike, which a defect does not."""
    return min(max(float(np.sort(usual_tones / look.tones)[ROWS // 2]), 1 / _MOST_GAIN), _MOST_GAIN)


def _places(pose: Circle, cells: np.ndarray) -> np.ndarray:
    return place_of(pose, cells[..., 0] * REACH / ROWS, (cells[..., 1] - 0.5 / CELL) * 2 * np.pi / COLUMNS)


def _whole(pose: Circle) -> np.ndarray:
    return pose._replace(radius=REACH * pose.radius, oval=REACH * pose.oval).outline()


def _outline_marks(pose: Circle, radii: np.ndarray, is_off: np.ndarray) -> list[np.ndarray]:
    """A hull round each stretch of the outline that is unlike the taught ones, the longest first."""
    angles, first = np.angle(directions(RAYS)), int(is_off.argmin())
    rays = first + np.flatnonzero(np.roll(is_off, -first))
    stretches = sorted(np.split(rays, np.flatnonzero(np.diff(rays) > 3) + 1), key=len, reverse=True)
    marks = []
    for stretch in stretches[:_MOST_MARKS]:
        own = np.arange(stretch[0] - 1, stretch[-1] + 2) % RAYS
        corners = as_points(place_of(pose, radii[own] + np.array([[-0.08], [0.08]]), angles[own]).ravel())
        marks.append(cv2.convexHull(corners.astype(np.float32)).reshape(-1, 2))
    return marks


def _marks(pose: Circle, cells: np.ndarray) -> list[np.ndarray]:
    """A hull round each group of cells, the worst first, or round the whole part if even the worst lie all over it."""
    if len(cells) == MOST_MARKED:
        cells = cells[: MOST_MARKED // 2]
        if np.ptp(as_points(_places(pose, cells)), axis=0).min() > _ALL_OVER * pose.radius:
            return [_whole(pose)]
    places, left = _places(pose, cells + 0.5), np.ones(len(cells), bool)
    marks: list[np.ndarray] = []
    near = np.abs(places[:, None] - places) < 2.5 * REACH / ROWS * pose.radius
    while left.any() and len(marks) < _MOST_MARKS:
        group = near[left.argmax()]
        while (grown := near[group].any(axis=0)).sum() > group.sum():
            group = grown
        left &= ~group
        if group.sum() > 1 or not marks:
            corners = as_points(_places(pose, cells[group][:, None] + _CORNERS).ravel())
            marks.append(cv2.convexHull(corners.astype(np.float32)).reshape(-1, 2))
    return marks
