"""A measurement against a recipe. PASS needs every limit met beyond doubt; FAIL needs one broken beyond doubt."""

from collections.abc import Iterator

from lastream.inspection.recipe import QuantityLimits, Recipe
from lastream.measurement.quantities import Measurement
from lastream.part import Finding, Reason, Verdict

_DEFAULT_BLUR_PX, _DEFAULT_BLUR_SHARE = 2.0, 0.02  # of the diameter
_FOLLOW_FLAWS = ("roundness", "least_wall")  # a burr or a chip breaks these too, and is the better reason
_LOCAL = ("rim_defect", *_FOLLOW_FLAWS)  # quantities that one small flaw can decide
_FLATTENING = 0.3  # blur lowers a narrow flaw by up to this share for each square pixel of its variance
_CONTACT_PX = 2.5  # a flaw of this height can hide where two parts touch
_SIZES = ("outer_diameter", "inner_diameter", "least_wall")
_CLIPPED, _CLIPPING_PX = 0.9, 1.2  # with this share of a rim clipped, a size may be wrong by this much
_MOSTLY_SEEN = 0.25  # with more of a rim hidden, its sizes prove nothing


NOT_ROUND = Finding(Verdict.FAIL, Reason.NOT_ROUND, "it is not a round part of a size that the detector looks for")
NEVER_WHOLE = Finding(Verdict.UNKNOWN, Reason.HIDDEN, "it was never wholly in view with a clear edge")
CHANGED = Finding(Verdict.UNKNOWN, Reason.NEAR_LIMIT, "it looked good at first, but not at the line")
NOT_CROSSED = Finding(Verdict.UNKNOWN, Reason.NOT_CROSSED, "it did not cross the line")


def examine(part: Measurement, recipe: Recipe) -> list[Finding]:
    """All that stands between a part and a PASS."""
    findings = [*_whole(part, recipe)]
    if part.hidden < _MOSTLY_SEEN:
        checks = [check for check in recipe.checks() if check.quantity in part.px]
        checks.sort(key=lambda check: check.quantity in _FOLLOW_FLAWS)
        findings += [finding for check in checks if (finding := _apply(check, part, recipe.guard_sigmas))]
    return [*findings, *_seen_well(part, recipe)]


def conclude(findings: list[Finding]) -> tuple[Verdict, tuple[Reason, ...], str]:
    """The verdict, its reasons and their detail. A part that fails is not also given the reasons for doubt."""
    grave = [finding for finding in findings if finding.verdict is Verdict.FAIL] or findings
    details = dict.fromkeys(finding.detail for finding in grave)
    reasons = tuple(dict.fromkeys(finding.reason for finding in grave))
    return grave[0].verdict if grave else Verdict.PASS, reasons, "; ".join(details)


def _whole(part: Measurement, recipe: Recipe) -> Iterator[Finding]:
    has_bore = "inner_diameter" in part.px
    if part.defect and part.defect.kind == "gap":
        yield Finding(Verdict.FAIL, Reason.GAP, f"the {part.defect.rim} rim has a gap")
    elif recipe.needs_bore and not has_bore:
        yield Finding(Verdict.UNKNOWN if part.hidden else Verdict.FAIL, Reason.NO_BORE, "no round bore was found")
    elif recipe.bore is False and has_bore:
        yield Finding(Verdict.FAIL, Reason.INNER_DIAMETER, "it has a bore, and should have none")


def _seen_well(part: Measurement, recipe: Recipe) -> Iterator[Finding]:
    if part.hidden:
        yield Finding(Verdict.UNKNOWN, Reason.HIDDEN, f"{max(part.hidden, 0.01):.0%} of a rim could not be seen")
    limit = recipe.max_blur_px or max(_DEFAULT_BLUR_PX, _DEFAULT_BLUR_SHARE * part.px["outer_diameter"].value)
    if part.optics.worst_blur_px > limit:
        yield Finding(Verdict.UNKNOWN, Reason.BLURRED, f"blur is {part.optics.worst_blur_px:.1f} px, over {limit:.1f}")


def _apply(check: QuantityLimits, part: Measurement, guard_sigmas: float) -> Finding | None:
    name, unit, limits = check
    if part.defect and part.defect.kind == "gap" and name in _LOCAL:
        return None  # the gap has been named, and is no number to compare
    scale = part.mm_per_px if unit == "mm" and part.mm_per_px else 1.0
    value, sigma = part.px[name].scaled(scale)
    low, high = limits.min or -float("inf"), limits.max or float("inf")
    guard, unseen = guard_sigmas * sigma, scale * _unseen_px(name, part)
    # Limits in pixels were set on such pictures, and share their bias.
    is_biased = unit == "mm" and name in _SIZES and part.optics.clipped >= _CLIPPED and not part.has_edge_offset
    margin = guard + unseen + is_biased * scale * _CLIPPING_PX
    if low <= value - margin and value + margin <= high:
        return None
    limit = f"under {low:g}" if value - low < high - value else f"over {high:g}"
    reason = Reason(part.defect.kind if name == "rim_defect" and part.defect else name)
    reading = f"{reason.replace('_', ' ')} {value:.3f} +/- {guard:.3f} {unit}"
    if value + guard < low or value - guard > high:
        return Finding(Verdict.FAIL, reason, f"{reading} is {limit}")
    if is_biased:
        remedy = "lower the exposure, or calibrate with a master part"
        return Finding(Verdict.UNKNOWN, Reason.CLIPPED, f"the picture clips, so {reading} may be {limit}: {remedy}")
    if part.touched and name in _LOCAL:
        return Finding(Verdict.UNKNOWN, Reason.HIDDEN, f"it touches another part, where {name} may be {limit} {unit}")
    return Finding(Verdict.UNKNOWN, Reason.NEAR_LIMIT, f"{reading} may be {limit}")


def _unseen_px(name: str, part: Measurement) -> float:
    """How much worse than it looks the worst flaw may be. This can only stop a PASS."""
    if name not in _LOCAL:
        return 0.0
    flaw = part.px["rim_defect"].value
    flattened = flaw * min(_FLATTENING * part.optics.worst_blur_px**2, 1.0)
    return max(flattened, _CONTACT_PX - flaw if part.touched else 0.0)
