"""What a check is, and the view of a part that it gets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import cv2
import numpy as np

from lastream.analysis.recognition.classifier import IdentifySettings
from lastream.analysis.recognition.face_view import RoundPart
from lastream.calibration.model import Calibration
from lastream.imaging.crop import crop_box
from lastream.imaging.polar import PolarView, from_radii, to_pose_coordinates
from lastream.imaging.sampling import directions
from lastream.inspection.appearance.unwrap import SURROUNDINGS, PartPicture
from lastream.measurement.material import BeltMarks
from lastream.scene.segmentation.silhouette import isolate
from lastream.values.frame import Frame, to_8_bits
from lastream.values.geometry import SECTORS, Circle, circle_points
from lastream.values.part import Observation, PartInView
from lastream.values.verdict import Verdict

EDGE_PX = 2  # a mask leaves out this much along each edge, where the belt blurs into the part
KEPT_RADII = 1.55  # no check looks further from a part's centre than this many of its radii
OVERLAPPED_RADII = 0.75  # a neighbour overlaps a part if its rim comes this near to the part's centre
MARK_COLOUR = (0, 0, 255)
_SECTOR_DIRECTIONS = directions(SECTORS, 0.5)  # through the middle of each sector


@dataclass(frozen=True)
class PartView:
    """What a check gets to see of one part: in the first frame that shows it whole and clear, or else at the line."""

    frame: Frame
    part: PartInView
    neighbours: Sequence[PartInView] = ()  # objects whose enclosing circles meet its own, or nearly do
    whole: bool = True  # false if the image's border cuts it. The part is then `hidden`, whatever a check finds
    mm_per_px: float | None = None  # at the part; None without a calibration
    has_bore: bool | None = None  # None unless the recipe says
    origin: complex = 0j  # where the frame's first pixel is in the camera's picture
    nearby: Sequence[PartInView] = ()  # objects that are no neighbours, but lie within KEPT_RADII
    belt: BeltMarks | None = None  # the belt's pattern, which needs the whole frame
    kept_on_marks: np.ndarray | None = None  # `on_marks` of a view that was cut out, and so has no `belt`

    def marked(self, marks: Sequence[np.ndarray]) -> np.ndarray:
        """Return its crop in 8-bit colour with these polygons drawn on it. They are relative to its centre."""
        return PartCrop.of(self.frame, self.part).marked(marks)

    def cut_out(self) -> "PartView":
        """Return the same view with a copy of only the pixels near the part, so that it is cheap to keep."""
        frame, part = self.frame, self.part
        rows, columns = crop_box(frame.image.shape, part.x, part.y, KEPT_RADII * part.radius + 8)
        step = -complex(columns.start, rows.start)
        return replace(
            self,
            frame=replace(frame, image=frame.image[rows, columns].copy()),
            part=part.moved(step),
            neighbours=[other.moved(step) for other in self.neighbours],
            nearby=[other.moved(step) for other in self.nearby],
            origin=self.origin - step,
            belt=None,
            kept_on_marks=self.on_marks,
        )

    @cached_property
    def on_marks(self) -> np.ndarray | None:
        """On a patterned belt, a mask of the SURROUNDINGS points that lie on a mark of the belt."""
        if not self.belt:
            return self.kept_on_marks
        ellipse = self.part.ellipse
        return self.belt.cover(complex(ellipse.x, ellipse.y) + ellipse.radius * SURROUNDINGS)

    @cached_property
    def image(self) -> np.ndarray:
        """A copy of the frame's pixels round the part, grey or BGR, from 0 to `frame.white_level`."""
        return self.frame.image[self._box].copy()

    @cached_property
    def mask(self) -> np.ndarray:
        """A boolean for each pixel of `image`: true on the part's material, clear of its edges and its bore."""
        rows, columns = self._box
        frame = self.frame
        if self.part.is_round:
            face = RoundPart.from_circles(frame.image, self.part.rims, self.has_bore, frame.white_level)
            outline, *holes = (circle_points(*rim[:3]) for rim in face.rims)
        else:
            others = [other.polygon for other in self.neighbours]
            found = isolate(frame.image, self.part.polygon, others, white_level=frame.white_level)
            outline, *holes = (found.outline, *found.holes) if found else (self.part.polygon,)
        mask = np.zeros(self.image.shape[:2], np.uint8)
        corner = (columns.start, rows.start)
        cv2.fillPoly(mask, [np.rint(outline - corner).astype(np.int32)], 1)
        for hole in holes:
            cv2.fillPoly(mask, [np.rint(hole - corner).astype(np.int32)], 0)
        clear = cv2.erode(mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * EDGE_PX + 1,) * 2))
        return (clear if clear.any() else mask) > 0  # a thin ring has nothing but edge

    @cached_property
    def pose(self) -> Circle:
        """The circle or ellipse about which its rings are concentric."""
        return PartPicture(self.frame.image, self.frame.white_level, self.part.ellipse, None, self.others).centred()

    @cached_property
    def polar(self) -> PolarView:
        """Its grey levels on rings about that pose."""
        return PolarView(self.frame, self.pose)

    @property
    def others(self) -> list[np.ndarray]:
        """The polygons of the neighbours that may hide some of it.

        A neighbour under half its size is left out, as it may be a piece of this part.
        """
        peers = (other for other in self.neighbours if 2 * other.radius >= self.part.radius)
        return [other.polygon for other in peers if _may_hide(other, self.part)]

    @property
    def _box(self) -> tuple[slice, slice]:
        return part_box(self.frame.image, self.part)


def is_overlapped(part: PartInView, neighbours: Sequence[PartInView]) -> bool:
    """Return whether a neighbour reaches well over the part's rim. That is assumed if either has no rim."""
    for other in neighbours:
        if other.outline is not None or not other.rims or not part.rims:
            return True
        if _distances_in_radii(other.rims[0], part.rims[0]).min() < OVERLAPPED_RADII and _may_hide(other, part):
            return True
    return False


def _may_hide(other: PartInView, part: PartInView) -> bool:
    """Return whether `other` may lie on top of `part`.

    Where two rims overlap, the upper one shows. If neither does, the overlap is judged as belonging to both parts. A
    blob whose centre lies on the part may be its defect, so it is judged with the part too.
    """
    if other.outline is not None or not other.rims or not part.rims:
        return other.outline is None or math.hypot(other.x - part.x, other.y - part.y) > part.ellipse.half_axes[1]
    own_share = _share_seen_within(part.rims[0], other.rims[0])
    others_share = _share_seen_within(other.rims[0], part.rims[0])
    return others_share is None or others_share > max(own_share or 0, 1 / 3)


def _share_seen_within(rim: Circle, other: Circle) -> float | None:
    """Return the share that was seen of the stretch of `rim` that lies inside `other`, or None if none of it does."""
    is_within = _distances_in_radii(rim, other) < 1
    within = int.from_bytes(np.packbits(is_within, bitorder="little").tobytes(), "little")  # as the bits of `seen`
    return (rim.seen & within).bit_count() / within.bit_count() if within else None


def _distances_in_radii(rim: Circle, pose: Circle) -> np.ndarray:
    """Return how far each sector of a rim lies from the centre of a pose, in the radii of that pose."""
    return np.abs(to_pose_coordinates(pose, from_radii(rim, 1.0, _SECTOR_DIRECTIONS)))


class PartCrop(NamedTuple):
    """A copy of the pixels round a part."""

    pixels: np.ndarray
    centre: tuple[float, float]  # the part's, in these pixels
    white_level: int

    @classmethod
    def of(cls, frame: Frame, part: PartInView) -> "PartCrop":
        rows, columns = part_box(frame.image, part)
        pixels = frame.image[rows, columns].copy()
        return cls(pixels, (part.x - columns.start, part.y - rows.start), frame.white_level)

    def marked(self, marks: Sequence[np.ndarray]) -> np.ndarray:
        """Return the pixels in 8-bit colour with these polygons drawn on them, relative to the part's centre."""
        pixels = np.atleast_3d(to_8_bits(self.pixels, self.white_level))[..., :3]
        picture = np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3))).copy()
        polygons = [np.rint(mark + self.centre).astype(np.int32) for mark in marks]
        return cv2.polylines(picture, polygons, True, MARK_COLOUR, 1 + len(picture) // 250, cv2.LINE_AA)


def part_box(image: np.ndarray, part: PartInView) -> tuple[slice, slice]:
    """Return the rows and columns of a part's crop."""
    return crop_box(image.shape, part.x, part.y, 1.3 * part.radius + 8)


class CheckContext(NamedTuple):
    """What a check may know of its job."""

    recipe: Mapping[str, Any]  # the `part` section by key; empty if parts are not judged
    has_bore: bool | None
    calibration: Calibration | None
    identify: IdentifySettings

    @property
    def calibrated(self) -> bool:
        return self.calibration is not None


CheckFunction = Callable[[PartView], str | Mapping[str, Any] | None]  # a user's own; see own_check.py


class Check(ABC):
    """Looks at each part on its way to the line. To add one, subclass this and list it in `checks.CHECKS`.

    A check must keep no state from one part to the next, as all of a job's pipelines share it.
    """

    keys: ClassVar[Mapping[str, Any]] = {}  # what it adds to the `part` section, each with the type of its settings
    needs_round: ClassVar[bool] = True  # False if it can judge any shape, so that a recipe need not ask for a circle
    columns: tuple[str, ...] = ()  # what it adds to parts.csv
    part_px: float | None = None  # a good part's diameter, if it knows that
    stream_obstacle = ""  # if it can judge only single pictures, the reason why

    def __init__(self, context: CheckContext) -> None:  # noqa: B027 - not every check has settings
        """Read the settings, before the first frame. Raises ConfigError if they cannot be used."""

    @classmethod
    def is_wanted(cls, context: CheckContext) -> bool:
        """Return whether the job asks for this check."""
        return any(context.recipe.get(key) for key in cls.keys)

    def require_camera(self, image: np.ndarray) -> None:  # noqa: B027 - most checks take any picture
        """Raise ConfigError if the check was taught on another kind of picture than this frame, such as a grey one."""

    @abstractmethod
    def examine(self, view: PartView) -> Observation:
        """Return the check's measurements of a part, and its findings if the part should not pass."""

    def examine_again(self, view: PartView, before: Observation, has_changed: bool) -> Observation:
        """Return the observation that holds now that the part is at the line, given the earlier one.

        `has_changed` says whether a coarse thumbnail of the part has changed since then.
        """
        is_doubtful = any(finding.verdict is Verdict.UNKNOWN for finding in before.findings)
        return self.examine(view) if has_changed or is_doubtful else before
