"""A measurement against a recipe. PASS needs every limit met beyond doubt; FAIL needs one broken beyond doubt."""

from collections.abc import Collection, Iterator

import numpy as np

from lastream.inspection.recipe import Criteria, QuantityLimits
from lastream.measurement.readings import Quantity
from lastream.values.geometry import circle_points
from lastream.values.measurement import Measurement
from lastream.values.verdict import CLIPPED, HIDDEN, NEAR_LIMIT, Finding, Reason, Verdict

_DEFAULT_BLUR_PX, _DEFAULT_BLUR_SHARE = 2.0, 0.02  # of the diameter
_FLATTENING = 0.3  # blur lowers a narrow flaw by up to this share for each square pixel of its variance
_CLIPPED, _CLIPPING_PX = 0.9, 1.2  # with this share of a rim clipped, a size may be wrong by this much
_MARK_PX, _MARK_SHARE, _BESIDE_RIM_PX = 8, 0.2, 3
_MOSTLY_SEEN = 0.25  # with more of a rim hidden, its sizes prove nothing


NO_BORE = Reason.declare("no_bore", 4)
DEFECTS = {kind: Reason.declare(kind, code) for kind, code in (("burr", 8), ("chip", 9), ("gap", 10))}
BLOCKED = Reason.declare("blocked", 29)
BLURRED = Reason.declare("blurred", 13)

NOT_ROUND = Finding(
    Verdict.FAIL, Reason.declare("not_round", 1), "it is not a round part of a size that the detector looks for"
)
NEVER_WHOLE = Finding(Verdict.UNKNOWN, HIDDEN, "it was never wholly in view with a clear edge")
IN_DOUBT = Finding(Verdict.UNKNOWN, HIDDEN, "it could not be followed surely, so its views may be of other parts")
CHANGED = Finding(Verdict.UNKNOWN, NEAR_LIMIT, "it looked good at first, but not at the line")
COVERED = Finding(Verdict.UNKNOWN, HIDDEN, "it looked good at first, but was not seen whole at the line")
NOT_CROSSED = Finding(Verdict.UNKNOWN, Reason.declare("not_crossed", 14), "it did not cross the line")
_OF_OUTER_RIM = {"outer_diameter", "roundness", "least_wall"}
_OF_BORE = {"inner_diameter", "bore_offset", "least_wall", BLOCKED}


def judge_measurement(part: Measurement, criteria: Criteria) -> list[Finding]:
    """Every reason why the measurement does not pass."""
    findings = [*_gap_or_wrong_bore(part, criteria)]
    if part.hidden < _MOSTLY_SEEN:
        limited = (each for each in criteria.limits if each.quantity.name in part.px)
        findings += [finding for each in limited if (finding := _against_limits(each, part, criteria.guard_sigmas))]
    return [*findings, *_poor_view(part, criteria)]


def rim_marks(part: Measurement, reasons: Collection[str]) -> list[np.ndarray]:
    """Polygons from the part's centre: round the defect, or just clear of each rim that a reason concerns."""
    outer, defect = part.px["outer_diameter"].value / 2, part.defect
    if not DEFECTS.keys().isdisjoint(reasons):
        return [circle_points(defect.dx_px, defect.dy_px, max(_MARK_PX, _MARK_SHARE * outer))]
    radii = [] if _OF_OUTER_RIM.isdisjoint(reasons) else [outer + _BESIDE_RIM_PX]
    if (bore := part.px.get("inner_diameter")) and not _OF_BORE.isdisjoint(reasons):
        radii.append(max(bore.value / 2 - _BESIDE_RIM_PX, 1))
    return [circle_points(0, 0, radius) for radius in radii]


def _gap_or_wrong_bore(part: Measurement, criteria: Criteria) -> Iterator[Finding]:
    has_bore = "inner_diameter" in part.px
    if part.defect.kind == "gap":
        yield Finding(Verdict.FAIL, DEFECTS["gap"], f"the {part.defect.rim} rim has a gap")
    elif criteria.has_bore and not has_bore:
        yield Finding(Verdict.UNKNOWN if part.hidden else Verdict.FAIL, NO_BORE, "no round bore was found")
    elif criteria.has_bore and part.blocked:
        yield Finding(Verdict.FAIL, BLOCKED, "something lies in the bore")
    elif criteria.has_bore is False and has_bore:
        yield Finding(Verdict.FAIL, Reason.declared["inner_diameter"], "it has a bore, and should have none")


def _poor_view(part: Measurement, criteria: Criteria) -> Iterator[Finding]:
    if part.hidden:
        yield Finding(Verdict.UNKNOWN, HIDDEN, f"{max(part.hidden, 0.01):.0%} of a rim could not be seen")
    limit = criteria.max_blur_px or max(_DEFAULT_BLUR_PX, _DEFAULT_BLUR_SHARE * part.px["outer_diameter"].value)
    if part.optics.worst_blur_px > limit:
        yield Finding(Verdict.UNKNOWN, BLURRED, f"blur is {part.optics.worst_blur_px:.1f} px, over {limit:.1f}")


def _against_limits(limited: QuantityLimits, part: Measurement, guard_sigmas: float) -> Finding | None:
    (quantity, unit, limits), name = limited, limited.quantity.name
    if part.defect.kind == "gap" and quantity.local:
        return None  # the gap has been named, and is no number to compare
    scale = {"mm": part.mm_per_px or 1.0, "percent": 100 / part.px["outer_diameter"].value}.get(unit, 1.0)
    value, sigma = part.px[name].scaled(scale)
    guard, unseen = guard_sigmas * sigma, scale * _unseen_px(quantity, part)
    # Limits in pixels were set on such pictures, and share their bias.
    is_biased = unit == "mm" and not quantity.is_flaw and part.optics.clipped >= _CLIPPED and not part.has_edge_offset
    margin = guard + unseen + is_biased * scale * _CLIPPING_PX
    below, above = part.two_point.get(name, (0.0, 0.0))
    least, greatest = value - scale * below, value + scale * above
    if limits.verdict(least - margin, greatest + margin) is Verdict.PASS:
        return None
    value = limits.worse(least, greatest)
    limit, reason = limits.nearest(value), quantity.reason or DEFECTS[part.defect.kind]
    reading = f"{reason.replace('_', ' ')} {value:.3f} +/- {guard:.3f} {unit}"
    if limits.verdict(value - guard, value + guard) is Verdict.FAIL:
        return Finding(Verdict.FAIL, reason, f"{reading} is {limit}")
    if is_biased:
        remedy = "lower the exposure, or calibrate with a master part"
        return Finding(Verdict.UNKNOWN, CLIPPED, f"the picture clips, so {reading} may be {limit}: {remedy}")
    if part.touched and quantity.local:
        return Finding(Verdict.UNKNOWN, HIDDEN, f"it touches another part, where {name} may be {limit} {unit}")
    return Finding(Verdict.UNKNOWN, NEAR_LIMIT, f"{reading} may be {limit}")


def _unseen_px(quantity: Quantity, part: Measurement) -> float:
    """How much worse than it looks the worst flaw may be. This can only stop a PASS."""
    if not quantity.local:
        return 0.0
    flaw = part.px["rim_defect"].value
    flattened = flaw * min(_FLATTENING * part.optics.worst_blur_px**2, 1.0)
    return max(flattened, part.contact_px - flaw)
