"""Whether each part's face has the print of a good one, and how far it is turned."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np

from lastream.analysis.recognition.face import FaceCheck, FaceSettings
from lastream.analysis.recognition.face_view import MARGIN_PX
from lastream.imaging.sampling import as_points
from lastream.inspection.check import Check, CheckContext, PartView
from lastream.sources.job_pictures import Picture
from lastream.values.errors import ConfigError, InputError
from lastream.values.part import Observation
from lastream.values.verdict import HIDDEN, Finding, Reason, Verdict

# A triangle for the overlay that shows which way is up in the good picture, in radii.
_POINTER = np.array([-1.02j, -0.09 - 1.2j, 0.09 - 1.2j])

FACE = Reason.declare("face", 21)


class FaceMatchCheck(Check):
    keys = {"face": FaceSettings}
    columns = ("face_score", "face_angle_deg")

    def __init__(self, context: CheckContext) -> None:
        settings = context.recipe["face"]
        has_bore = context.has_bore
        with naming_picture("part.face.picture", settings.picture):
            picture = settings.picture.image
            self._check = FaceCheck(picture, settings.measure, settings.min_score, settings.rings_only, has_bore)
            self._check.check(picture, *self._check.good.part.rims)  # a warm-up, as the first check is slow

    def examine(self, view: PartView) -> Observation:
        try:
            require_face_in_sight(view)
            score, angle, fault = self._check.check(
                view.frame.image, *view.part.rims, white_level=view.frame.white_level
            )
        except InputError as error:
            return unseen_face(error)
        values = {"face_score": round(float(score), 3)}
        caption = f"face {fault}" if fault else f"face {score:.2f}"
        marks = []
        if angle is not None and not fault:
            values["face_angle_deg"] = round(float(angle), 1) % 360
            caption += f" at {round(angle) % 360} deg"
            pointer = _POINTER * view.part.rims[0].radius * np.exp(1j * math.radians(angle))
            marks.append(as_points(pointer))
        detail = f"the face is {fault}: it scores {score:.2f}, and the least allowed is {self._check.min_score:g}"
        return Observation(values, [Finding(Verdict.FAIL, FACE, detail)] if fault else [], caption, marks)


@contextmanager
def naming_picture(key: str, picture: Picture | None) -> Iterator[None]:
    """Turn an InputError into a ConfigError that names the key and its picture."""
    try:
        yield
    except InputError as error:
        raise ConfigError(f"{key}, {picture.name if picture else ''}, cannot be used: {error}.") from None


def require_face_in_sight(view: PartView) -> None:
    """Raise InputError unless the whole face shows. A neighbour may touch the part, but not lie over it."""
    part = view.part
    if not (view.whole and part.is_round):
        raise InputError("no whole round rim was seen")
    x, y, radius = part.rims[0][:3]
    for other in view.neighbours:
        if other.outline is None:
            gap = math.hypot(other.x - x, other.y - y) - (other.rims[0].radius if other.rims else other.radius)
        else:
            gap = -cv2.pointPolygonTest(other.outline, (x, y), True)
        if gap < radius - MARGIN_PX:
            raise InputError("another part overlaps it")


def unseen_face(error: InputError) -> Observation:
    """Return the UNKNOWN observation of a face that could not be checked."""
    return Observation({}, [Finding(Verdict.UNKNOWN, HIDDEN, f"the face was not checked: {error}")])
