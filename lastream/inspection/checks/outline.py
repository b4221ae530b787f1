"""Where the taught outline lies in each part, and whether the part has all of it."""

from functools import partial

from pydantic import Field

from lastream.analysis.recognition.outline import OutlineMatch, TaughtOutline
from lastream.inspection.check import Check, CheckContext, PartView
from lastream.inspection.checks.locating import is_oversize, may_be_covered, own_match, teach
from lastream.sources.job_pictures import Picture
from lastream.values.part import Observation
from lastream.values.settings import Settings
from lastream.values.verdict import HIDDEN, Finding, Reason, Verdict

OUTLINE = Reason.declare("outline", 19)


class OutlineSettings(Settings):
    """The key `part.outline`."""

    picture: Picture
    # The share of the outline that must show to locate a part. To pass, all of it must show.
    min_share: float = Field(default=0.6, ge=0.3, le=1)
    tolerance_px: float | None = Field(default=None, gt=0)  # None is 1 for each 64 px of radius, rounded up
    holes: bool = True  # false compares only the outer border


class OutlineCheck(Check):
    keys = {"outline": OutlineSettings}
    needs_round = False
    columns = ("outline_share", "outline_dx_px", "outline_dy_px", "outline_angle_deg", "outline_symmetry")

    def __init__(self, context: CheckContext) -> None:
        settings = context.recipe["outline"]
        learn = partial(TaughtOutline, **settings.model_dump(exclude={"picture"}))
        self._taught = teach("outline", settings.picture, learn)

    def examine(self, view: PartView) -> Observation:
        part = view.part
        taught = self._taught
        match = own_match(view, taught)
        if match is None:
            verdict = Verdict.UNKNOWN if may_be_covered(view, taught.radius_px) else Verdict.FAIL
            return Observation({}, [Finding(verdict, OUTLINE, "the taught outline was not found")], "no outline")
        values: dict[str, float] = {
            "outline_share": match.share,
            "outline_dx_px": match.x - part.x,
            "outline_dy_px": match.y - part.y,
            "outline_symmetry": int(taught.symmetry),
        }
        caption = f"outline {match.share:.0%}"
        if match.angle_deg is not None:
            values["outline_angle_deg"] = match.angle_deg
            caption += f", {match.angle_deg:.1f} deg"
        marks = [border - (part.x, part.y) for border in match.borders]
        return Observation(values, self._findings(view, match), caption, marks)

    def _findings(self, view: PartView, match: OutlineMatch) -> list[Finding]:
        if match.complete and not is_oversize(view, self._taught.radius_px):
            return []
        if may_be_covered(view, self._taught.radius_px):
            detail = f"{match.share:.0%} of the taught outline shows, and something else lies on or against it"
            return [Finding(Verdict.UNKNOWN, HIDDEN, detail)]
        detail = f"only {match.share:.0%} of the taught outline shows" if match.share < 1 else "it has a further hole"
        return [Finding(Verdict.FAIL, OUTLINE, detail)]
