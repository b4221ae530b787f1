"""Where the taught outline lies in each part, and whether the part has all of it."""

from functools import partial

from pydantic import BaseModel, ConfigDict, Field

from lastream.inspection.check import PartView, is_oversize, may_be_covered, own_match, teach
from lastream.part import Finding, Observation, Reason, Verdict
from lastream.recognition.outline import OutlineMatch, TaughtOutline
from lastream.sources.images import Picture


class OutlineSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    picture: Picture
    min_share: float = Field(default=0.6, ge=0.3, le=1)  # of the outline, to be located; to pass it needs all
    tolerance_px: float | None = Field(default=None, gt=0)  # None is 1 for each 64 px of radius, rounded up
    holes: bool = True  # false heeds the outer border alone


class OutlineExaminer:
    columns = ("outline_share", "outline_dx_px", "outline_dy_px", "outline_angle_deg", "outline_symmetry")

    def __init__(self, settings: OutlineSettings) -> None:
        learn = partial(TaughtOutline, **settings.model_dump(exclude={"picture"}))
        self._taught = teach("outline", settings.picture, learn)

    def examine(self, specimen: PartView) -> Observation:
        part, taught = specimen.part, self._taught
        match = own_match(specimen, taught)
        if match is None:
            verdict = Verdict.UNKNOWN if may_be_covered(specimen, taught.radius_px) else Verdict.FAIL
            return Observation({}, [Finding(verdict, Reason.OUTLINE, "the taught outline was not found")], "no outline")
        cells: dict[str, float | str] = {
            "outline_share": match.share,
            "outline_dx_px": match.x - part.x,
            "outline_dy_px": match.y - part.y,
            "outline_symmetry": str(taught.symmetry),
        }
        caption = f"outline {match.share:.0%}"
        if match.angle_deg is not None:
            cells["outline_angle_deg"] = match.angle_deg
            caption += f", {match.angle_deg:.1f} deg"
        marks = [border - (part.x, part.y) for border in match.borders]
        return Observation(cells, self._findings(specimen, match), caption, marks)

    def _findings(self, specimen: PartView, match: OutlineMatch) -> list[Finding]:
        if match.complete and not is_oversize(specimen, self._taught.radius_px):
            return []
        if may_be_covered(specimen, self._taught.radius_px):
            detail = f"{match.share:.0%} of the taught outline shows, and something else lies on or against it"
            return [Finding(Verdict.UNKNOWN, Reason.HIDDEN, detail)]
        detail = f"only {match.share:.0%} of the taught outline shows" if match.share < 1 else "it has a further hole"
        return [Finding(Verdict.FAIL, Reason.OUTLINE, detail)]
