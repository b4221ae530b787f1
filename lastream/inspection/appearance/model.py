"""The learned look of a good part, and its verdict on one part."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.sampling import as_points
from lastream.inspection.appearance.features import CELL, COLUMNS, ROWS, Look
from lastream.inspection.appearance.memory import MOST_MARKED, Memory
from lastream.inspection.appearance.unwrap import REACH, RHO, PartPicture, place_of
from lastream.values.geometry import Circle

_MOST_GAIN = 1.08  # in root levels, so the light may drift by 16 %. More than that may be another material.
_DOUBTFUL_SCALE = 0.04
_MOST_MARKS = 4
_FACE_AREAS = RHO * (RHO < 0.85) / RHO[RHO < 0.85].sum()  # a tall neighbour that only touches hides the rest
_CORNERS = np.array([(-0.3, -0.5), (-0.3, 1.5), (1.3, -0.5), (1.3, 1.5)])  # of a cell, and a little beyond


class Specimen(NamedTuple):
    """One part in an image."""

    image: np.ndarray
    white_level: int
    rough: Circle  # where it was found
    others: Sequence[np.ndarray] = ()  # the polygons of parts that touch it
    bore: float = 0.0  # its radius, as a share of the part's
    on_marks: np.ndarray | None = None  # over a patterned belt: a mask of its marks at SURROUNDINGS


class Unwrapped(NamedTuple):
    pose: Circle
    look: Look
    ignored: np.ndarray | None  # a mask of the cells that other parts reach into
    covered: float  # the share of the face, clear of its rim, that they lie over


class Form(NamedTuple):
    """What is needed to unwrap all parts alike."""

    radius_px: float
    profile: np.ndarray
    white_level: int  # of 16-bit pictures, as a dark one may seem to have fewer bits

    def picture(self, specimen: Specimen) -> PartPicture:
        white_level = max(specimen.white_level, self.white_level)
        return PartPicture(specimen.image, white_level, specimen.rough, self.radius_px, specimen.others)

    def unwrap(self, specimen: Specimen, rescale: bool = True) -> Unwrapped:
        picture = self.picture(specimen)
        pose = picture.scaled_to(picture.centred(), self.profile) if rescale else picture.centred()
        rings, covered = picture.unwrap(pose)
        if specimen.on_marks is not None:
            picture.erase_marks(rings, pose, specimen.on_marks, specimen.bore)
        if covered is None:
            return Unwrapped(pose, Look.of(rings), None, 0.0)
        ignored = np.asarray(covered.reshape(ROWS, CELL, COLUMNS, CELL).any(axis=(1, 3)))
        return Unwrapped(pose, Look.of(rings), ignored, float(_FACE_AREAS @ covered.mean(axis=1)))


class Likeness(NamedTuple):
    score: float  # 1 at the limit
    pose: Circle
    covered: float
    marks: list[np.ndarray]  # polygons round what is beyond the limit, the worst first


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

    def features(self, look: Look) -> np.ndarray:
        return look.features(self.spectrum, gain_of(look, self.tones))

    def compare(self, specimen: Specimen, max_score: float = 1.0) -> Likeness:
        found = self._compare(self.form.unwrap(specimen), max_score)
        if found.score > max_score and abs(found.pose.radius / specimen.rough.radius - 1) > _DOUBTFUL_SCALE:
            # One ring may have been taken for the next.
            return min(found, self._compare(self.form.unwrap(specimen, False), max_score), key=lambda each: each.score)
        return found

    def stricter(self, factor: float) -> "AppearanceModel":
        """With its limits times this."""
        colours = {"colours": self.colours / factor, "colour_units": factor * self.colour_units}
        return self._replace(limit=factor * self.limit, **colours)

    def colour(self, look: Look) -> np.ndarray:
        return np.asarray(gain_of(look, self.tones) * look.colour / self.colour_units)

    def _compare(self, part: Unwrapped, max_score: float) -> Likeness:
        """A tint all over may be slight in each cell, so the colour of the whole face has a limit of its own."""
        pose, look = part.pose, part.look
        distance, cells = self.memory.departure(self.features(look), part.ignored, max_score * self.limit)
        apart = self.colours - self.colour(look)
        score, tint = distance / self.limit, math.sqrt(np.einsum("nc,nc->n", apart, apart).min())
        if max(score, tint) <= max_score:
            return Likeness(max(score, tint), pose, part.covered, [])
        marks = [_whole(pose)] if tint > score else _marks(pose, np.column_stack(np.divmod(cells, COLUMNS)))
        return Likeness(max(score, tint), pose, part.covered, marks)


def gain_of(look: Look, usual_tones: np.ndarray) -> float:
    """What undoes a drift of the light. That changes every ring alike, which a defect does not."""
    return min(max(float(np.sort(usual_tones / look.tones)[ROWS // 2]), 1 / _MOST_GAIN), _MOST_GAIN)


def _places(pose: Circle, cells: np.ndarray) -> np.ndarray:
    return place_of(pose, cells[..., 0] * REACH / ROWS, (cells[..., 1] - 0.5 / CELL) * 2 * np.pi / COLUMNS)


def _whole(pose: Circle) -> np.ndarray:
    return pose._replace(radius=REACH * pose.radius, oval=REACH * pose.oval).outline()


def _marks(pose: Circle, cells: np.ndarray) -> list[np.ndarray]:
    """A hull round each group of cells, the worst first. With too many cells, the whole part is unlike a good one."""
    if len(cells) == MOST_MARKED and np.ptp(as_points(_places(pose, cells)), axis=0).min() > pose.radius:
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
