"""Judges a measurement by a recipe. PASS needs every limit met beyond doubt; FAIL needs one broken beyond doubt."""

from collections.abc import Collection, Iterator

import numpy as np

from lastream.inspection.recipe import Criteria, QuantityLimits
from lastream.measurement.readings import Quantity
from lastream.values.geometry import circle_points
from lastream.values.measurement import Measurement
from lastream.values.verdict import CLIPPED, HIDDEN, NEAR_LIMIT, Finding, Reason, Verdict

# The default limit on blur is the greater of these: pixels, and a share of the diameter.
_DEFAULT_BLUR_PX = 2.0
_DEFAULT_BLUR_SHARE = 0.02
_BLUR_FLATTENING = 0.3  # blur lowers a narrow flaw by up to this share for each square pixel of its variance
_CLIPPED_SHARE = 0.9  # with this share of a rim clipped to black or white,
_CLIPPING_PX = 1.2  # a size may be wrong by this much
_MARK_PX = 8  # the least radius of the circle that is drawn round a defect
_MARK_SHARE = 0.2  # or this share of the part's radius, if that is more
_BESIDE_RIM_PX = 3  # a rim is marked by a circle this far from it
_MAX_HIDDEN_SHARE = 0.25  # with more of a rim hidden, its sizes are not judged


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
    """Return every reason why the measurement does not pass."""
    findings = [*_gap_or_wrong_bore(part, criteria)]
    if part.hidden < _MAX_HIDDEN_SHARE:
        for limited in criteria.limits:
            if limited.quantity.name in part.px and (finding := _against_limits(limited, part, criteria.guard_sigmas)):
                findings.append(finding)
    return [*findings, *_poor_view(part, criteria)]


def rim_marks(part: Measurement, reasons: Collection[str]) -> list[np.ndarray]:
    """Return polygons that show the reasons on a crop: round the defect, or just clear of each rim concerned.

    They are relative to the part's centre.
    """
    outer = part.px["outer_diameter"].value / 2
    defect = part.defect
    if not DEFECTS.keys().isdisjoint(reasons):
        return [circle_points(defect.dx_px, defect.dy_px, max(_MARK_PX, _MARK_SHARE * outer))]
    radii = [] if _OF_OUTER_RIM.isdisjoint(reasons) else [outer + _BESIDE_RIM_PX]
    bore = part.px.get("inner_diameter")
    if bore and not _OF_BORE.isdisjoint(reasons):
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
    """Return a finding unless a quantity lies within its limits, with room for all that is uncertain of it."""
    quantity, unit, limits = limited
    name = quantity.name
    if part.defect.kind == "gap" and quantity.local:
        return None  # a gap is a finding of its own, and has no size to compare
    scale = _units_per_px(unit, part)
    value, sigma = part.px[name].scaled(scale)
    guard = guard_sigmas * sigma
    margin = guard + scale * _unseen_px(quantity, part)
    # Clipping moves the edges. Limits in pixels were set on such pictures, so they share that bias.
    is_clipped = part.optics.clipped >= _CLIPPED_SHARE and not part.has_edge_offset
    is_biased = is_clipped and unit == "mm" and not quantity.is_flaw
    if is_biased:
        margin += scale * _CLIPPING_PX
    below, above = part.two_point.get(name, (0.0, 0.0))
    least = value - scale * below
    greatest = value + scale * above
    if limits.verdict(least - margin, greatest + margin) is Verdict.PASS:
        return None
    value = limits.worse(least, greatest)
    limit = limits.nearest(value)
    reason = quantity.reason or DEFECTS[part.defect.kind]
    reading = f"{reason.replace('_', ' ')} {value:.3f} +/- {guard:.3f} {unit}"
    if limits.verdict(value - guard, value + guard) is Verdict.FAIL:
        return Finding(Verdict.FAIL, reason, f"{reading} is {limit}")
    if is_biased:
        remedy = "lower the exposure, or calibrate with a master part"
        return Finding(Verdict.UNKNOWN, CLIPPED, f"the picture clips, so {reading} may be {limit}: {remedy}")
    if part.touched and quantity.local:
        return Finding(Verdict.UNKNOWN, HIDDEN, f"it touches another part, where {name} may be {limit} {unit}")
    return Finding(Verdict.UNKNOWN, NEAR_LIMIT, f"{reading} may be {limit}")


def _units_per_px(unit: str, part: Measurement) -> float:
    if unit == "percent":
        return 100 / part.px["outer_diameter"].value
    return part.mm_per_px if unit == "mm" and part.mm_per_px else 1.0


def _unseen_px(quantity: Quantity, part: Measurement) -> float:
    """Return how much higher the worst flaw may be than it looks. This can stop a PASS, but never causes a FAIL."""
    if not quantity.local:
        return 0.0
    flaw = part.px["rim_defect"].value
    flattened = flaw * min(_BLUR_FLATTENING * part.optics.worst_blur_px**2, 1.0)
    return max(flattened, part.contact_px - flaw)
