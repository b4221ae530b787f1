"""The examiners of a part's face: its print, and its stains and scratches."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import cv2
import numpy as np

from lastream.errors import ConfigError, InputError
from lastream.imaging.histogram import HistogramFeatures
from lastream.inspection.check import PartView
from lastream.part import Finding, Observation, Reason, Verdict
from lastream.recognition.face import FaceCheck, FaceSettings
from lastream.recognition.face_view import MARGIN_PX
from lastream.recognition.surface import SurfaceCheck, SurfaceResult, SurfaceSettings
from lastream.sources.images import Picture

FEATURE_COLUMNS = tuple(f"surface_{name}" for name in HistogramFeatures._fields)
POINTER = np.array([-1.02j, -0.09 - 1.2j, 0.09 - 1.2j])  # at the top of the good picture, in radii
FILLS = 1.3  # a circle in a thing that is more than this much larger is not its rim


class FaceExaminer:
    columns = ("face_score", "face_angle_deg")

    def __init__(self, settings: FaceSettings, has_bore: bool | None) -> None:
        with _naming("part.face.picture", settings.picture):
            picture = settings.picture.image
            self._check = FaceCheck(picture, settings.measure, settings.min_score, settings.rings_only, has_bore)
            self._check.check(picture, *self._check.good.part.rims)  # the first is slow

    def examine(self, specimen: PartView) -> Observation:
        try:
            _require_in_sight(specimen)
            score, angle, fault = self._check.check(specimen.image, *specimen.part.rims)
        except InputError as error:
            return _unseen(error)
        cells, caption, marks = {"face_score": round(score, 3)}, f"face {fault or f'{score:.2f}'}", []
        if angle is not None and not fault:
            cells["face_angle_deg"] = round(angle, 1) % 360
            caption += f" at {round(angle) % 360} deg"
            pointer = POINTER * specimen.part.rims[0].radius * np.exp(1j * math.radians(angle))
            marks.append(np.column_stack([pointer.real, pointer.imag]))
        detail = f"the face is {fault}: it scores {score:.2f}, and the least allowed is {self._check.min_score:g}"
        return Observation(cells, [Finding(Verdict.FAIL, Reason.FACE, detail)] if fault else [], caption, marks)


class SurfaceExaminer:
    columns = (*FEATURE_COLUMNS, "surface_distance_percent", "blemish_area_px")

    def __init__(self, settings: SurfaceSettings, face: FaceSettings | None, has_bore: bool | None) -> None:
        self._max_distance = settings.max_histogram_distance_percent
        picture = settings.picture or (face.picture if face else None)
        rings_only = bool(face and face.rings_only)
        with _naming(f"part.{'surface' if settings.picture else 'face'}.picture", picture):
            limits = settings.model_dump(exclude={"picture"})
            self._check = SurfaceCheck(picture.image if picture else None, has_bore, rings_only, **limits)
            if good := self._check.good:
                self._check.check(good.part.image, *good.part.rims)  # the first is slow

    def examine(self, specimen: PartView) -> Observation:
        try:
            _require_in_sight(specimen)
            found = self._check.check(specimen.image, *specimen.part.rims)
        except InputError as error:
            return _unseen(error)
        values = (*found.features, found.distance_percent, sum(blemish.area_px for blemish in found.blemishes))
        cells = {column: round(value, 3) for column, value in zip(self.columns, values, strict=True)}
        findings = self._findings(found)
        marks = [blemish.outline - (specimen.part.x, specimen.part.y) for blemish in found.blemishes]
        return Observation(cells, findings, marks=marks)

    def _findings(self, found: SurfaceResult) -> Sequence[Finding]:
        if found.clipped:
            return [Finding(Verdict.UNKNOWN, Reason.CLIPPED, "most of the face is white or black: change the exposure")]
        if found.blemishes:
            kind, area, _ = found.blemishes[0]
            more = ", and more marks" if len(found.blemishes) > 1 else ""
            return [Finding(Verdict.FAIL, Reason(kind), f"a {kind} of {area:.0f} square px{more}")]
        detail = f"the histogram is {found.distance_percent:.1f} % from a good face's, over {self._max_distance:g} %"
        return [] if found.clean else [Finding(Verdict.FAIL, Reason.STAIN, detail)]


@contextmanager
def _naming(key: str, picture: Picture | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise ConfigError(f"{key}, {picture.name if picture else ''}, cannot be used: {error}.") from None


def _require_in_sight(specimen: PartView) -> None:
    """A neighbour may touch the part, but not lie over its face."""
    part = specimen.part
    if not (specimen.whole and part.rims and part.radius <= FILLS * part.rims[0].radius):
        raise InputError("no whole round rim was seen")
    x, y, radius = part.rims[0][:3]
    for other in specimen.neighbours:
        if other.outline is None:
            gap = math.hypot(other.x - x, other.y - y) - (other.rims[0].radius if other.rims else other.radius)
        else:
            gap = -cv2.pointPolygonTest(other.outline, (x, y), True)
        if gap < radius - MARGIN_PX:
            raise InputError("another part overlaps it")


def _unseen(error: InputError) -> Observation:
    return Observation({}, [Finding(Verdict.UNKNOWN, Reason.HIDDEN, f"the face was not checked: {error}")])
