"""Whether each part's face has stains or scratches."""

from collections.abc import Sequence

from lastream.analysis.recognition.surface import SurfaceCheck, SurfaceResult, SurfaceSettings
from lastream.imaging.histogram import HistogramFeatures
from lastream.inspection.check import Check, CheckContext, PartView
from lastream.inspection.checks.face import naming_picture, require_face_in_sight, unseen_face
from lastream.values.errors import InputError
from lastream.values.part import Observation
from lastream.values.verdict import CLIPPED, Finding, Reason, Verdict

_FEATURE_COLUMNS = tuple(f"surface_{name}" for name in HistogramFeatures._fields)
BLEMISHES = {"stain": Reason.declare("stain", 22), "scratch": Reason.declare("scratch", 23)}


class BlemishCheck(Check):
    keys = {"surface": SurfaceSettings}
    columns = (*_FEATURE_COLUMNS, "surface_distance_percent", "blemish_area_px")

    def __init__(self, context: CheckContext) -> None:
        settings = context.recipe["surface"]
        face = context.recipe["face"]
        self._max_distance = settings.max_histogram_distance_percent
        picture = settings.picture or (face.picture if face else None)
        rings_only = bool(face and face.rings_only)
        with naming_picture(f"part.{'surface' if settings.picture else 'face'}.picture", picture):
            limits = settings.model_dump(exclude={"picture"})
            self._check = SurfaceCheck(picture.image if picture else None, context.has_bore, rings_only, **limits)
            if good := self._check.good:
                self._check.check(good.part.image, *good.part.rims)  # a warm-up, as the first check is slow

    def examine(self, view: PartView) -> Observation:
        try:
            require_face_in_sight(view)
            found = self._check.check(view.frame.image, *view.part.rims, white_level=view.frame.white_level)
        except InputError as error:
            return unseen_face(error)
        numbers = (*found.features, found.distance_percent, sum(blemish.area_px for blemish in found.blemishes))
        values = {column: round(float(number), 3) for column, number in zip(self.columns, numbers, strict=True)}
        findings = self._findings(found)
        marks = [blemish.outline - (view.part.x, view.part.y) for blemish in found.blemishes]
        return Observation(values, findings, marks=marks)

    def _findings(self, found: SurfaceResult) -> Sequence[Finding]:
        if found.clipped:
            return [Finding(Verdict.UNKNOWN, CLIPPED, "most of the face is white or black: change the exposure")]
        if found.blemishes:
            kind, area, _ = found.blemishes[0]
            more = ", and more marks" if len(found.blemishes) > 1 else ""
            return [Finding(Verdict.FAIL, BLEMISHES[kind], f"a {kind} of {area:.0f} square px{more}")]
        detail = f"the histogram is {found.distance_percent:.1f} % from a good face's, over {self._max_distance:g} %"
        return [] if found.clean else [Finding(Verdict.FAIL, BLEMISHES["stain"], detail)]
