"""Whether a part's face is that of a good one."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from lastream.errors import InputError
from lastream.geometry import Circle
from lastream.imaging.template import MEASURES, Measure
from lastream.recognition.face_template import MAX_RADIUS_PX, FaceMatch, FaceTemplate
from lastream.recognition.face_view import RoundPart

MIN_SCORES: dict[Measure, float] = {"euclidean": 0.9, "absolute": 0.82, "correlation": 0.9, "normalised": 0.9}
MIRROR_LEAD = 0.01  # a face whose mirror image scores this much more is mirrored, however well it scores itself
LEAST_CONTRAST = 0.4  # of the good print's; the normalised measure alone would pass the ghost of one
BORE_SLACK = 0.3  # of its radius
SIZE_STEP_PX = 4  # of the radii at which templates are made


class FaceResult(NamedTuple):
    score: float  # 1 for the same face, and about 0 for a blank one
    angle_deg: float | None  # how far it is turned from the good one, clockwise; None if that has only rings
    fault: str  # "blank", "mirrored" or "different"; empty for a good face


class GoodFace:
    """A picture of one good part, to which parts of any size are matched."""

    def __init__(self, picture: np.ndarray, has_bore: bool | None = None, rings_only: bool = False) -> None:
        self.part = good = RoundPart.in_picture(picture, has_bore)
        self._template = cache(lambda radius_px: FaceTemplate(good, radius_px, rings_only))
        finest = self._template(self.common_radius(good, MAX_RADIUS_PX))
        self.has_features, self._turns = finest.has_features, finest.turns

    def alike(self, image: np.ndarray, rims: Sequence[Circle]) -> RoundPart:
        """The part with the good one's bore, so that a hole where there should be metal counts against it."""
        part, good = RoundPart.of(image, rims, has_bore=False), self.part
        if good.bore is None:
            return part
        size = good.bore.radius * part.rim.radius / good.rim.radius
        # Its own bore, where it is about right: a small error in that is the gauge's to judge.
        own = (
            each for each in rims[1:] if math.dist(each[:2], part.rim[:2]) + abs(each.radius - size) < BORE_SLACK * size
        )
        return part._replace(bore=next(own, part.rim._replace(radius=size)))

    def common_radius(self, part: RoundPart, limit_px: int) -> int:
        """The larger of the two is reduced to the smaller, so that neither has detail that the other lacks."""
        radius = min(self.part.rim.radius, part.rim.radius, limit_px)
        return max(round(radius / SIZE_STEP_PX), 1) * SIZE_STEP_PX

    def match(self, part: RoundPart, measure: Measure = "normalised", mirrored: bool = False) -> FaceMatch:
        template = self._template(self.common_radius(part, MAX_RADIUS_PX))
        if not self.has_features:
            return FaceMatch(0.0, None, 0.0)
        if not template.has_features or (self._turns and not template.turns):
            raise InputError("the part is too small in the image to show the good face's pattern")
        return template.match(part, measure, mirrored)


class FaceCheck:
    """Checks a logo, a liner or the side that is up, at any rotation, against a picture of one good part."""

    def __init__(
        self,
        good: np.ndarray,
        measure: Measure = "normalised",
        min_score: float | None = None,
        rings_only: bool = False,
        has_bore: bool | None = None,
    ) -> None:
        if measure not in MEASURES:
            raise InputError(f"The measure must be one of {', '.join(MEASURES)}, not {measure!r}.")
        self.good = GoodFace(good, has_bore, rings_only)
        if not self.good.has_features:
            raise InputError("its face is featureless, so there is nothing to match. Show the printed side, well lit")
        self._measure, self.min_score = measure, MIN_SCORES[measure] if min_score is None else min_score

    def check(self, image: np.ndarray, *rims: Circle) -> FaceResult:
        """Of the part with these circles, the outer first. With none, the image must show just one part."""
        part = self.good.alike(image, rims)
        match = self.good.match(part, self._measure)
        return FaceResult(match.score, match.angle_deg, self._fault(part, match))

    def _fault(self, part: RoundPart, match: FaceMatch) -> str:
        if match.contrast < LEAST_CONTRAST:
            return "blank"
        to_beat = max(match.score + MIRROR_LEAD, self.min_score)
        if to_beat < 1 and self.good.match(part, self._measure, mirrored=True).score >= to_beat:
            return "mirrored"
        return "" if match.score >= self.min_score else "different"
