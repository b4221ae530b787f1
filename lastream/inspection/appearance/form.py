"""How a kind of part is unwrapped: from an image to the look of its material and the shape of its outline."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lastream.imaging.sampling import as_points, as_positions
from lastream.inspection.appearance.describer import FILTERS, Describer
from lastream.inspection.appearance.features import CELL, COLUMNS, ROWS, Look
from lastream.inspection.appearance.unwrap import (
    ANGLES,
    RHO,
    Material,
    PartPicture,
    Trace,
    in_radii,
    radii_about,
)
from lastream.measurement.outline import RAYS, USUAL_PULL
from lastream.values.geometry import Circle
from lastream.values.part import PartInView

NO_EDGE = 100.0  # a `face` that the rings never reach
NO_COLOURS = np.zeros((0, 3), np.float32)

_LEAST_BALANCE, _MOST_BALANCE = 0.01, 0.2  # of one colour, as a logarithm
_HUE_PEDESTAL = 4  # levels
_LEAST_SEEN = 0.5  # of an outline
_LEAST_MARGIN = 0.02  # in radii, inside an edge
_BORE_PLAY = 0.2
_FACE_AREAS = RHO * (RHO < 0.85) / RHO[RHO < 0.85].sum()  # a tall neighbour that only touches hides the rest
_BESIDE = (np.arange(ANGLES) + np.array([[-2], [2]])) % ANGLES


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


class Attempt(NamedTuple):
    """One way to unwrap a part. If the usual way fails it, the others show whether that was only a misreading."""

    pull: float = USUAL_PULL  # with which its outline is traced
    rescales: bool = True  # to the size at which its rings have the usual radii
    changes_belt: bool = False  # to the taught colour, for what shows through its holes


USUAL = Attempt()


class Unwrapped(NamedTuple):
    pose: Circle
    look: Look
    ignored: np.ndarray | None  # a mask of the cells that other parts reach into
    covered: float  # the share of the face, clear of its rim, that they lie over
    shape: np.ndarray | None  # its outline's radii, NaN where it is unseen, if the form traces it
    belt_change: float  # in levels, from the taught belt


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
    usual_colours: np.ndarray = NO_COLOURS  # of part and belt, if the belt's is steady
    describer: Describer = FILTERS

    def picture(self, specimen: Specimen) -> PartPicture:
        white_level = max(specimen.white_level, self.white_level)
        others = [*specimen.others, *(other.polygon for other in specimen.nearby if self.is_traced)]
        return PartPicture(
            specimen.image, white_level, specimen.rough, self.radius_px, others, specimen.on_marks, self.least_radius_px
        )

    def place(self, specimen: Specimen, pull: float = USUAL_PULL) -> Placed:
        picture, shape = self.picture(specimen), None
        if self.is_traced:
            trace = picture.traced(pull)
            ellipse = Circle.like(as_points(trace.positions))
            shape = _seen_radii(ellipse, trace)
            if not self.face:
                picture.rough = ellipse
                return Placed(picture, trace.positions, shape)
        rough = specimen.rough
        face = rough._replace(radius=self.face * rough.radius, oval=self.face * rough.oval)
        return Placed(picture, as_positions(face.outline(64)), shape)

    def unwrap(
        self, specimen: Specimen, attempt: Attempt = USUAL, phase: float = 0.0, slip: complex = 0j, growth: float = 0.0
    ) -> Unwrapped:
        """For teaching, the rays may be turned by a `phase`, and the pose be off by shares of its radius."""
        picture, outline, shape = self.place(specimen, attempt.pull)
        pose = picture.scaled_to(picture.centred(), self.profile) if attempt.rescales else picture.centred()
        if slip or growth:
            x, y = pose.x + slip.real * pose.radius, pose.y + slip.imag * pose.radius
            pose = pose._replace(x=x, y=y, radius=(1 + growth) * pose.radius)
        spanned = pose._replace(radius=self.span * pose.radius, oval=self.span * pose.oval)
        material = self.material(specimen, spanned, outline, picture.blur_px)
        belt_change = self._match_colours(picture, spanned, material, attempt) if len(self.usual_colours) else 0.0
        rings = picture.unwrap(spanned, material, phase)
        if specimen.on_marks is not None and self.shows_belt:
            rim = 1.0 if self.face == NO_EDGE else math.inf
            picture.erase_marks(rings.colours, spanned, specimen.bore / self.span, rim)
        look = self.describer.describe(Look.of(rings, self.most_slope), picture, spanned, material, phase)
        covered = rings.covered
        if covered is None:
            return Unwrapped(pose, look, None, 0.0, shape, belt_change)
        ignored = np.asarray(covered.reshape(ROWS, CELL, COLUMNS, CELL).any(axis=(1, 3)))
        return Unwrapped(pose, look, ignored, float(_FACE_AREAS @ covered.mean(axis=1)), shape, belt_change)

    def _match_colours(self, picture: PartPicture, pose: Circle, material: Material, attempt: Attempt) -> float:
        """Undo the tint that part and belt share, which is the white balance. One of the part alone is a defect.

        Gives by how many levels the belt still differs from the taught one.
        """
        colours = picture.colours(pose, material)
        tints = hues_of(self.usual_colours) - hues_of(colours)
        shared = np.array([sorted([of_part, of_belt, 0.0])[1] for of_part, of_belt in tints.T.tolist()])
        if np.abs(shared).max() > _LEAST_BALANCE:
            gains = np.exp(shared.clip(-_MOST_BALANCE, _MOST_BALANCE))
            picture.balance(gains)
            colours *= gains
        if attempt.changes_belt:
            picture.change_belt(colours, self.usual_colours[1])
        return float(np.abs(colours[1] - self.usual_colours[1]).max())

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


def hues_of(colours: np.ndarray) -> np.ndarray:
    """The logarithms of blue, green and red, less their mean."""
    logs = np.log(colours + _HUE_PEDESTAL)
    return np.asarray(logs - logs.sum(axis=-1, keepdims=True) / 3)


def _seen_radii(ellipse: Circle, trace: Trace) -> np.ndarray:
    radii = radii_about(ellipse, trace.positions, RAYS)
    if not trace.is_seen.all():
        unseen_at = np.angle(in_radii(ellipse, trace.positions[~trace.is_seen])) * RAYS / (2 * np.pi)
        radii[np.floor(unseen_at).astype(int)] = radii[np.ceil(unseen_at).astype(int)] = np.nan
    return radii


def is_mostly_seen(shape: np.ndarray) -> bool:
    return bool(np.isfinite(shape).mean() >= _LEAST_SEEN)
