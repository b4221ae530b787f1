"""How a kind of part is unwrapped: from an image to the look of its material and the shape of its outline."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.sampling import as_points
from lastream.inspection.appearance.describer import FILTERS, Describer
from lastream.inspection.appearance.features import COLUMNS, ROWS, Look
from lastream.inspection.appearance.unwrap import (
    ANGLES,
    RHO,
    Material,
    PartPicture,
    Trace,
    in_radii,
    outline_of,
    radii_about,
)
from lastream.measurement.outline import RAYS, USUAL_PULL
from lastream.values.geometry import Circle
from lastream.values.part import PartInView

NO_EDGE = 100.0  # a `face` that the rings never reach
NO_COLOURS = np.zeros((0, 3), np.float32)

_MIN_BALANCE, _MAX_BALANCE = 0.01, 0.2  # the white balance's correction of one colour, as a logarithm
_HUE_PEDESTAL = 4  # levels
_MIN_SEEN_SHARE = 0.5  # of an outline, for it to be judged
_MIN_MARGIN = 0.02  # in radii: how far the material is sampled from an edge
_BORE_TOLERANCE = 0.2  # in its usual radii: a rim that is this near to the usual bore is the bore
_FACE_RADII = 0.85  # a tall neighbour that only touches may hide what lies further out
_FACE_AREAS = RHO * (RHO < _FACE_RADII) / RHO[RHO < _FACE_RADII].sum()
_ADJACENT_RAYS = (np.arange(ANGLES) + np.array([[-2], [2]])) % ANGLES


class Specimen(NamedTuple):
    """One part in an image."""

    image: np.ndarray
    white_level: int
    rough: Circle  # where it was found
    others: Sequence[np.ndarray] = ()  # the polygons of parts that touch it
    bore: float = 0.0  # the bore's radius, as a share of the part's
    on_marks: np.ndarray | None = None  # over a patterned belt: a mask of its marks at SURROUNDINGS
    rims: Sequence[Circle] = ()
    nearby: Sequence[PartInView] = ()  # objects that lie clear of it, but might be taken for its outline


class Attempt(NamedTuple):
    """One way to unwrap a part. If the usual way fails it, the others show whether that was only a misreading."""

    rescales: bool = True  # to the size at which its rings have the usual radii
    changes_belt: bool = False  # paints the belt that shows through its holes in the taught colour


USUAL = Attempt()


class Unwrapped(NamedTuple):
    """A part, unwrapped and described."""

    pose: Circle
    look: Look
    ignored: np.ndarray | None  # a mask of the cells that other parts reach into
    covered: float  # the share of the face, clear of its rim, that they lie over
    shape: np.ndarray | None  # its outline's radii, NaN where it is unseen, if the form traces it
    belt_change: float  # how far the belt's colour is from the taught one, in levels


class Placed(NamedTuple):
    """A part whose centre and outline have been found."""

    specimen: Specimen
    picture: PartPicture
    pose: Circle  # about which its rings are concentric
    outline: np.ndarray  # the positions at which its material ends
    shape: np.ndarray | None  # as in Unwrapped


class Form(NamedTuple):
    """The settings with which all parts of one kind are unwrapped alike."""

    radius_px: float
    profile: np.ndarray  # the usual mean level of each ring
    white_level: int  # of 16-bit pictures, as a dark one may seem to have fewer bits
    is_traced: bool = False  # its outline is traced, and compared with the taught ones
    face: float = NO_EDGE  # its material ends at this share of the detected rim or, if it is 0, at the traced outline
    bore: float = 0.0  # the usual bore as a share of that rim, if the bore is left to the gauge
    span: float = 1.0  # the rings are enlarged by this, so that they reach its corners
    most_slope: float = 0.0  # of light that is taken out
    shows_belt: bool = True  # through a bore that is not gauged. If not, what seems to be a bore is a stain.
    oval_ratio: float = 0.0  # the usual short axis over the long one, if that is known
    least_radius_px: float = 0.0  # round which an outline is sought, as the detector may find only a chamfer
    usual_colours: np.ndarray = NO_COLOURS  # of part and belt, if the belt's is steady
    describer: Describer = FILTERS

    def picture(self, specimen: Specimen) -> PartPicture:
        white_level = max(specimen.white_level, self.white_level)
        others = list(specimen.others)
        if self.is_traced:
            others += [other.polygon for other in specimen.nearby]
        return PartPicture(
            specimen.image, white_level, specimen.rough, self.radius_px, others, specimen.on_marks, self.least_radius_px
        )

    def place(self, specimen: Specimen, pull: float = USUAL_PULL) -> Placed:
        """Find the part's outline and centre. `pull` is as for `trace_outline`."""
        picture = self.picture(specimen)
        outline = outline_of(_scaled(specimen.rough, self.face), 64)
        shape = None
        if self.is_traced:
            trace = picture.traced(pull)
            ellipse = Circle.fitted_to_polygon(as_points(trace.positions))
            shape = _seen_radii(ellipse, trace)
            if not self.face:
                picture.rough = ellipse
                outline = trace.positions
        return Placed(specimen, picture, picture.centred(), outline, shape)

    def spanned(self, pose: Circle) -> Circle:
        """Return the pose in whose radii the rings are laid out."""
        return _scaled(pose, self.span)

    def unwrap(self, specimen: Specimen, attempt: Attempt = USUAL, phase: float = 0.0) -> Unwrapped:
        return self.unwrap_placed(self.place(specimen), attempt, phase)

    def unwrap_placed(
        self, placed: Placed, attempt: Attempt = USUAL, phase: float = 0.0, slip: complex = 0j, growth: float = 0.0
    ) -> Unwrapped:
        """Sample the part on rings, and describe it.

        For augmentation, `phase` rotates the rays, and `slip` and `growth` move and enlarge the pose, in its radii.
        """
        specimen, picture, pose, outline, shape = placed
        if attempt.rescales:
            pose = picture.scaled_to(pose, self.profile)
        if slip or growth:
            x, y = pose.x + slip.real * pose.radius, pose.y + slip.imag * pose.radius
            pose = pose._replace(x=x, y=y, radius=(1 + growth) * pose.radius)
        spanned = self.spanned(pose)
        material = self.material(specimen, spanned, outline, picture.blur_px)
        belt_change = 0.0
        if len(self.usual_colours):
            picture, belt_change = self._match_colours(picture, spanned, material, attempt)
        rings = picture.unwrap(spanned, material, phase)
        if specimen.on_marks is not None and self.shows_belt:
            rim = 1.0 if self.face == NO_EDGE else math.inf
            picture.erase_marks(rings.colours, spanned, specimen.bore / self.span, rim)
        look = self.describer.describe(Look.of(rings, self.most_slope), picture, spanned, material, phase)
        if rings.covered is None:
            return Unwrapped(pose, look, None, 0.0, shape, belt_change)
        ignored = cv2.resize(rings.covered, (COLUMNS, ROWS), interpolation=cv2.INTER_AREA) > 0
        covered_of_ring = cv2.reduce(rings.covered, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[:, 0]
        covered = float(_FACE_AREAS @ covered_of_ring) / (255 * ANGLES)
        return Unwrapped(pose, look, ignored, covered, shape, belt_change)

    def _match_colours(
        self, picture: PartPicture, pose: Circle, material: Material, attempt: Attempt
    ) -> tuple[PartPicture, float]:
        """Undo the tint that part and belt share, which is the white balance. A tint of the part alone is a defect.

        Returns the corrected picture, and by how many levels its belt still differs from the taught one.
        """
        colours = picture.colours(pose, material)
        tints = hues_of(self.usual_colours) - hues_of(colours)
        # Of two tints with the same sign this is the smaller, and otherwise it is 0.
        shared = [sorted([of_part, of_belt, 0.0])[1] for of_part, of_belt in tints.T.tolist()]
        if max(map(abs, shared)) > _MIN_BALANCE:
            gains = np.exp([min(max(tint, -_MAX_BALANCE), _MAX_BALANCE) for tint in shared])
            picture = picture.balanced(gains)
            colours *= gains
        if attempt.changes_belt:
            picture = picture.with_belt(colours, self.usual_colours[1])
        return picture, float(np.abs(colours[1] - self.usual_colours[1]).max())

    def material(self, specimen: Specimen, pose: Circle, outline: np.ndarray, blur_px: float) -> Material:
        """Return where the material begins and ends on each ray, keeping `blur_px` clear of its edges."""
        margin = np.float32(max(blur_px / pose.radius, _MIN_MARGIN))
        outer = radii_about(pose, outline) - margin
        inner = np.zeros(ANGLES, np.float32)
        if not self.face:  # beside a step in the outline, the belt shows on the next ray too
            outer = np.minimum(outer, outer[_ADJACENT_RAYS].min(axis=0))
        if self.bore:
            usual = specimen.rough._replace(radius=self.bore * specimen.rough.radius, oval=0j)
            alike = (rim for rim in specimen.rims if math.dist(rim[:3], usual[:3]) < _BORE_TOLERANCE * usual.radius)
            bore = min(alike, key=lambda rim: abs(rim.radius - usual.radius), default=usual)
            inner = radii_about(pose, outline_of(bore, 32)) + margin
            middle = (inner + outer) / 2
            inner, outer = np.minimum(inner, middle), np.maximum(outer, middle)
        return Material(inner, outer)


def _scaled(pose: Circle, factor: float) -> Circle:
    return Circle(pose.x, pose.y, factor * pose.radius, oval=factor * pose.oval)


def hues_of(colours: np.ndarray) -> np.ndarray:
    """Return the logarithms of blue, green and red, minus their mean."""
    logs = np.log(colours + _HUE_PEDESTAL)
    return np.asarray(logs - logs.sum(axis=-1, keepdims=True) / 3)


def _seen_radii(ellipse: Circle, trace: Trace) -> np.ndarray:
    """Return a traced outline's radii about its own ellipse, with NaN where it is unseen."""
    radii = radii_about(ellipse, trace.positions, RAYS)
    if not trace.is_seen.all():
        unseen_at = np.angle(in_radii(ellipse, trace.positions[~trace.is_seen])) * RAYS / (2 * np.pi)
        radii[np.floor(unseen_at).astype(int)] = radii[np.ceil(unseen_at).astype(int)] = np.nan
    return radii


def is_mostly_seen(shape: np.ndarray) -> bool:
    return bool(np.isfinite(shape).mean() >= _MIN_SEEN_SHARE)
