"""Where the taught outline lies in each part, and whether the part has all of it."""

from functools import partial

from lastream.inspection.examiner import Specimen
from lastream.inspection.examiners.placing import is_oversize, may_be_covered, own_match, teach
from lastream.inspection.verdict import Finding, Observation, Reason, Verdict
from lastream.recognition.locate_settings import OutlineSettings
from lastream.recognition.outline import OutlineMatch, TaughtOutline


class OutlineExaminer:
    columns = ("outline_share", "outline_dx_px", "outline_dy_px", "outline_angle_deg", "outline_symmetry")

    def __init__(self, settings: OutlineSettings) -> None:
        learn = partial(TaughtOutline, **settings.model_dump(exclude={"picture"}))
        self._taught = teach("outline", settings.picture, learn)

    def examine(self, specimen: Specimen) -> Observation:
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

    def _findings(self, specimen: Specimen, match: OutlineMatch) -> list[Finding]:
        if match.complete and not is_oversize(specimen, self._taught.radius_px):
            return []
        if may_be_covered(specimen, self._taught.radius_px):
            detail = f"{match.share:.0%} of the taught outline shows, and something else lies on or against it"
            return [Finding(Verdict.UNKNOWN, Reason.HIDDEN, detail)]
        detail = f"only {match.share:.0%} of the taught outline shows" if match.share < 1 else "it has a further hole"
        return [Finding(Verdict.FAIL, Reason.OUTLINE, detail)]
