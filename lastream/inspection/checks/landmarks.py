"""Whether each part is the taught one, by its corners and marks. One that is partly hidden never passes."""

from functools import partial

from pydantic import BaseModel, ConfigDict, Field

from lastream.inspection.check import PartView, is_oversize, may_be_covered, own_match, teach
from lastream.part import Finding, Observation, Reason, Verdict
from lastream.recognition.landmarks import TaughtLandmarks
from lastream.sources.images import Picture


# MERGED The recipe's `outline` and `landmarks`. They are apart from the tools, which load only when they are set.
class LandmarkSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    picture: Picture
    min_share: float = Field(default=0.4, gt=0, le=1)  # of the templates, to be recognised; never fewer than three


class LandmarkExaminer:
    columns = ("recognised", "landmarks_found", "visible_share")

    def __init__(self, settings: LandmarkSettings) -> None:
        learn = partial(TaughtLandmarks, min_share=settings.min_share)
        self._taught = teach("landmarks", settings.picture, learn)

    def examine(self, specimen: PartView) -> Observation:
        part, taught = specimen.part, self._taught
        match = own_match(specimen, taught)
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
