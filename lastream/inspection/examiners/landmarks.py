"""Whether each part is the taught one, by its corners and marks. One that is partly hidden never passes."""

from lastream.errors import ConfigError, InputError
from lastream.inspection.examiner import Specimen
from lastream.inspection.examiners.placing import is_oversize, may_be_covered, own_match, reach_px
from lastream.inspection.verdict import Finding, Observation, Reason, Verdict
from lastream.recognition.landmarks import TaughtLandmarks
from lastream.recognition.locate_settings import LandmarkSettings


class LandmarkExaminer:
    columns = ("recognised", "landmarks_found", "visible_share")

    def __init__(self, settings: LandmarkSettings) -> None:
        picture = settings.picture.image
        try:
            self._taught = TaughtLandmarks(picture, min_share=settings.min_share)
        except InputError as error:
            raise ConfigError(f"part.landmarks cannot be taught from {settings.picture.name}: {error}.") from None
        next(self._taught.find_near(picture, 0, 0, max(picture.shape)), None)  # the first search is the slowest

    def examine(self, specimen: Specimen) -> Observation:
        part, taught = specimen.part, self._taught
        match = own_match(
            specimen, taught.find_near(specimen.image, part.x, part.y, reach_px(specimen, taught.radius_px))
        )
        if match is None:
            verdict = Verdict.UNKNOWN if may_be_covered(specimen, taught.radius_px) else Verdict.FAIL
            finding = Finding(verdict, Reason.UNRECOGNISED, "too few of its landmarks lie at the taught distances")
            return Observation({"recognised": "false"}, [finding], "not recognised")
        count = f"{match.found} of {taught.templates}"
        findings = []
        if not match.complete or is_oversize(specimen, taught.radius_px):
            detail = f"recognised by {count} landmarks, but some of it is hidden or unlike its picture"
            findings.append(Finding(Verdict.UNKNOWN, Reason.HIDDEN, detail))
        return Observation(
            {"recognised": "true", "landmarks_found": str(match.found), "visible_share": match.visible},
            findings,
            f"recognised, {count}",
            [box - (part.x, part.y) for box in match.boxes],
        )
