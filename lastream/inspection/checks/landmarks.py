"""Whether each part is the taught one, by its corners and marks. One that is partly hidden never passes."""

from functools import partial

from pydantic import Field

from lastream.analysis.recognition.landmarks import TaughtLandmarks
from lastream.inspection.check import Check, CheckContext, PartView
from lastream.inspection.checks.locating import is_oversize, may_be_covered, own_match, teach
from lastream.sources.job_pictures import Picture
from lastream.values.part import Observation
from lastream.values.settings import Settings
from lastream.values.verdict import HIDDEN, Finding, Reason, Verdict

UNRECOGNISED = Reason.declare("unrecognised", 20)


class LandmarkSettings(Settings):
    """The key `part.landmarks`."""

    picture: Picture
    # The share of the landmarks that must be found to recognise a part, and never fewer than three.
    min_share: float = Field(default=0.4, gt=0, le=1)


class LandmarkCheck(Check):
    keys = {"landmarks": LandmarkSettings}
    needs_round = False
    columns = ("recognised", "landmarks_found", "visible_share")

    def __init__(self, context: CheckContext) -> None:
        settings = context.recipe["landmarks"]
        learn = partial(TaughtLandmarks, min_share=settings.min_share)
        self._taught = teach("landmarks", settings.picture, learn)

    def examine(self, view: PartView) -> Observation:
        part = view.part
        taught = self._taught
        match = own_match(view, taught)
        if match is None:
            verdict = Verdict.UNKNOWN if may_be_covered(view, taught.radius_px) else Verdict.FAIL
            finding = Finding(verdict, UNRECOGNISED, "too few of its landmarks lie at the taught distances")
            return Observation({"recognised": False}, [finding], "not recognised")
        count = f"{match.found} of {taught.templates}"
        findings = []
        if not match.complete or is_oversize(view, taught.radius_px):
            detail = f"recognised by {count} landmarks, but some of it is hidden or unlike its picture"
            findings.append(Finding(Verdict.UNKNOWN, HIDDEN, detail))
        return Observation(
            {"recognised": True, "landmarks_found": int(match.found), "visible_share": match.visible},
            findings,
            f"recognised, {count}",
            [box - (part.x, part.y) for box in match.boxes],
        )
