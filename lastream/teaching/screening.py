"""Sorts the parts of one product into good parts and strays, and fits the appearance model to the good ones.

A stray is an outlier: a part that is so unlike the rest that it is left out of the teaching.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from lastream.inspection.appearance.describer import Describer
from lastream.inspection.appearance.training import AppearanceFit, train
from lastream.inspection.checks.appearance import MAX_COVERED_SHARE, MAX_COVERED_SHARE_UNGAUGED, specimen_of
from lastream.teaching.limits import taught_quantities
from lastream.teaching.samples import Sample
from lastream.teaching.series import ReadingSeries
from lastream.values.errors import InputError
from lastream.values.geometry import Circle
from lastream.values.measurement import Measurement, Reading

BORE_AGREEMENT = 0.8  # the bore is judged only if this share of the parts have one, or this share have none
MAX_UNGAUGED_SHARE = 0.05  # if more of the good parts cannot be gauged, only the appearance judges the rims
# More may be ungauged if the other rims are smooth, since the appearance alone would pass wrong sizes.
MAX_UNGAUGED_SHARE_IF_SMOOTH = 0.25
SMOOTH_RIM_PX = 0.6  # rims are smooth if their median defect is lower
ROUGH_STRAY_SIGMAS = 10.0  # the sizes of rough parts have long tails
NOT_ROUND_REASON = "it is not round"


class ScreenedParts:
    """Parts of about one size, sorted. Raises InputError if they are of two sizes, or if none is good.

    Attributes:
        good: The parts from which the limits are taught.
        unobstructed: Those that are no strays and that no other part covers. Some may lack a measurement.
        overlapped: Those that another part covers in every view.
        stray_reasons: Why each stray was left out.
        odd_looking: The strays that the appearance model picked out.
        is_gauged: Whether the recipe is to gauge the rims. If not, it limits the size of the fitted ellipse.
        has_bore: None if the parts do not agree, and the bore is then not judged.
        poses: The ellipse that the appearance model fitted to each part.
        scores: Each part's worst appearance score, from a model that was fitted without it.
        identities: A number that is shared by samples that seem to be pictures of one physical part.
        looks: 0 for a part with the usual look, and 1 for one with a second, rarer look.
    """

    appearance: AppearanceFit
    scores: dict[Sample, float]
    identities: dict[Sample, int]
    looks: dict[Sample, int]

    def __init__(self, parts: Sequence[Sample], parts_per_pack: int, describer: Describer) -> None:
        self.parts = parts
        self._parts_per_pack = parts_per_pack
        self._describer = describer
        self.odd_looking: set[Sample] = set()
        self.overlapped: set[Sample] = set()
        self.poses: dict[Sample, Circle] = {}

        are_circles = sum(sample.is_round and sample.is_circle for sample in parts) > len(parts) / 2
        self._max_covered = MAX_COVERED_SHARE if are_circles else MAX_COVERED_SHARE_UNGAUGED
        look_strays = {sample: NOT_ROUND_REASON for sample in parts if are_circles and not sample.is_round}
        pictured = [sample for sample in parts if sample.view and sample not in look_strays]
        look_strays |= self._fit_appearance(pictured, are_circles, bore_share=0.0)

        alike = [sample for sample in parts if sample not in look_strays and sample not in self.overlapped]
        self.is_gauged = are_circles and _can_be_gauged(alike)
        self.has_bore = _agreed_bore(parts) if self.is_gauged else None
        size_strays = _rim_strays(parts, self.has_bore) if self.is_gauged else self._mean_diameter_strays()
        self.stray_reasons = look_strays | size_strays
        self._refit_appearance_if_needed(are_circles, first_count=len(self.poses.keys() - look_strays))

        self.unobstructed = [sample for sample in parts if self._is_usable(sample)]
        if self.is_gauged:
            self.good = [sample for sample in self.unobstructed if sample.is_gauged]
        else:
            self.good = [sample for sample in self.unobstructed if sample in self.poses]
        if not self.good:
            raise InputError("No part was seen clear of the others, so there is nothing to learn. Lay them apart.")

    def mean_diameters(self, samples: Sequence[Sample]) -> ReadingSeries:
        """Return the diameters of these parts' fitted ellipses, each the mean of the long and the short axis."""
        readings = [(sample, Reading(2 * self.poses[sample].radius, 0)) for sample in samples if sample in self.poses]
        return ReadingSeries.of("mean diameter", readings)

    def _is_usable(self, sample: Sample) -> bool:
        return sample not in self.stray_reasons and sample not in self.overlapped

    def _refit_appearance_if_needed(self, first_as_circles: bool, first_count: int) -> None:
        """Fit again if sorting by size has left parts out, found a bore, or shown that the rims cannot be gauged."""
        usable = [sample for sample in self.poses if self._is_usable(sample)]
        bore_shares = [share for share in map(_bore_share, usable) if share] if self.has_bore else []
        has_changed = bool(bore_shares) or self.is_gauged != first_as_circles or len(usable) < first_count
        if usable and has_changed:
            bore_share = round(float(np.median(bore_shares or [0])), 4)
            self.stray_reasons = self._fit_appearance(usable, self.is_gauged, bore_share) | self.stray_reasons

    def _fit_appearance(self, samples: Sequence[Sample], are_circles: bool, bore_share: float) -> dict[Sample, str]:
        """Fit the appearance model, and return the parts whose look is unlike the rest, each with the reason."""
        part_numbers = [number for number, sample in enumerate(samples) for _ in sample.views]
        specimens = [specimen_of(view, _bore_share(sample)) for sample in samples for view in sample.views]
        fit = train(specimens, self._parts_per_pack, are_circles, bore_share, self._describer, part_numbers)
        self.appearance = fit

        # The fit has a row for each view, and the views of one part follow each other.
        first_rows = np.searchsorted(part_numbers, range(len(samples)))
        self.scores = dict(zip(samples, np.maximum.reduceat(fit.scores, first_rows).tolist(), strict=True))
        self.identities = dict(zip(samples, fit.groups[first_rows].tolist(), strict=True))
        self.looks = dict(zip(samples, np.maximum.reduceat(fit.looks, first_rows).clip(0).tolist(), strict=True))
        for sample, first_row in zip(samples, first_rows.tolist(), strict=True):
            views = fit.unwrapped[first_row : first_row + len(sample.views)]
            clear_views = [view for view in views if view.covered <= self._max_covered]
            self.poses[sample] = (clear_views or views)[0].pose
            if not clear_views:
                self.overlapped.add(sample)
        strays = list(compress(samples, np.logical_and.reduceat(fit.is_stray, first_rows)))
        self.odd_looking.update(strays)
        return {sample: f"its appearance scores {self.scores[sample]:.2f}" for sample in strays}

    def _mean_diameter_strays(self) -> dict[Sample, str]:
        diameters = self.mean_diameters(list(self.poses))
        diameters.require_one_size()
        return dict(diameters.strays(sigmas=ROUGH_STRAY_SIGMAS))


def _can_be_gauged(parts: Sequence[Sample]) -> bool:
    """Return whether enough of the parts were traced all round for a recipe that gauges their rims."""
    ungauged = sum(not sample.is_gauged for sample in parts)
    defects_px = [
        sample.measurement.px["rim_defect"].value for sample in parts if sample.measurement and sample.is_gauged
    ]
    are_smooth = bool(defects_px) and np.median(defects_px) < SMOOTH_RIM_PX
    allowed_share = MAX_UNGAUGED_SHARE_IF_SMOOTH if are_smooth else MAX_UNGAUGED_SHARE
    return ungauged <= max(allowed_share * len(parts), 1) and ungauged < len(parts) / 2


def _fully_measured(parts: Sequence[Sample]) -> dict[Sample, Measurement]:
    """Return the measurement of each part whose rims were nowhere hidden."""
    return {sample: sample.measurement for sample in parts if sample.measurement and not sample.measurement.hidden}


def _agreed_bore(parts: Sequence[Sample]) -> bool | None:
    """Return whether the parts have an open bore, or None if they do not agree."""
    measured = _fully_measured(parts)
    bored = [measurement for measurement in measured.values() if "inner_diameter" in measurement.px]
    if sum(measurement.blocked for measurement in bored) > (1 - BORE_AGREEMENT) * len(bored):
        return None  # good parts have something in the bore, such as a hub or a mesh
    if max(len(bored), len(measured) - len(bored)) < BORE_AGREEMENT * len(measured):
        return None
    return 2 * len(bored) > len(measured)


def _rim_strays(parts: Sequence[Sample], has_bore: bool | None) -> dict[Sample, str]:
    """Return the parts whose rims are unlike the rest, each with the reason. Raises InputError for two sizes."""
    measured = _fully_measured(parts)
    reasons = {sample: NOT_ROUND_REASON for sample in parts if not sample.is_round}
    for sample, measurement in measured.items():
        if measurement.defect.kind == "gap":
            reasons[sample] = f"a gap in the {measurement.defect.rim} rim"
        elif has_bore and measurement.blocked:
            reasons[sample] = "something in its bore"
        elif has_bore is not None and has_bore != ("inner_diameter" in measurement.px):
            reasons[sample] = "no bore" if has_bore else "a bore"
    # The first reason found is kept: sizes come first, then a defect, then the flaws that a defect also causes.
    sizes_and_flaws = [quantity for quantity in taught_quantities(has_bore) if quantity.limited != "min"]
    sizes_and_flaws.sort(key=lambda quantity: (quantity.is_flaw, quantity.reason is not None))
    for quantity in sizes_and_flaws:
        series = ReadingSeries.gauged(list(measured), quantity.name)
        if not quantity.is_flaw:
            series.require_one_size()
        reasons = dict(series.strays(quantity.is_flaw)) | reasons
    return reasons


def _bore_share(sample: Sample) -> float:
    """Return the bore's diameter over the part's, or 0 if no bore was measured."""
    sizes = sample.measurement.px if sample.measurement else {}
    return sizes["inner_diameter"].value / sizes["outer_diameter"].value if "inner_diameter" in sizes else 0.0
