"""A gauge study's figures for each size, and its page."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lastream.offline.reports import charts, page
from lastream.offline.reports.grr import anova, order
from lastream.offline.reports.grr.anova import Anova
from lastream.offline.reports.grr.layout import MAX_NAMED, StudyLayout, describe_wrong_order, from_labels, from_order
from lastream.offline.reports.grr.passes import Pass, studied_sizes
from lastream.offline.reports.grr.sheet import read_sheet
from lastream.offline.reports.period import Period
from lastream.offline.reports.statistics import Tolerance
from lastream.values.errors import InputError

GOOD_PERCENT, POOR_PERCENT = 10, 30  # the customary bounds of %GRR


@dataclass(frozen=True, slots=True)
class SizeStudy:
    """The gauge study's results for one size."""

    column: str
    tolerance: Tolerance
    readings: np.ndarray  # (appraisers, trials, parts)
    anova: Anova

    @property
    def percent_of_total(self) -> float:
        return self.anova.percent_of_total(self.anova.gauge)

    def percent_of_tolerance(self, variance: float) -> float | None:
        """Return a component's spread as a percentage of the tolerance, or None without both limits."""
        low, high = self.tolerance
        if low is None or high is None:
            return None
        return 100 * anova.STUDY_SIGMAS * math.sqrt(variance) / (high - low)

    def components(self) -> list[tuple[str, float]]:
        """Return the components of variance, under their customary names."""
        found = self.anova
        of_appraisers = [
            ("Reproducibility (AV)", found.reproducibility),
            ("Appraisers", found.appraisers),
            ("Interaction", found.interaction),
        ]
        return [
            ("Gauge (GRR)", found.gauge),
            ("Repeatability (EV)", found.repeatability),
            *(of_appraisers if len(self.readings) > 1 else []),
            ("Parts (PV)", found.parts),
            ("Total (TV)", found.total),
        ]

    def headline(self) -> str:
        """Return the line that sums this size up in the terminal."""
        figures = [f"GRR {self.anova.grr:#.6g}", f"{self.percent_of_total:.2f} % of the total variation"]
        of_tolerance = self.percent_of_tolerance(self.anova.gauge)
        if of_tolerance is not None:
            figures.append(f"{of_tolerance:.2f} % of the tolerance")
        categories = self.anova.categories
        figures.append(f"{categories} distinct {'category' if categories == 1 else 'categories'}")
        return f"{self.column}: {', '.join(figures)}"


class GaugeStudy:
    """A study of repeatability and reproducibility, with results for each size and notes to the reader."""

    def __init__(self, passes: Sequence[Pass], labelling: int | Path, notes: list[str]) -> None:
        """Work out the study. `labelling` is the number of parts in each round, or a sheet. Raises InputError."""
        self.notes = notes
        self.sheet = labelling if isinstance(labelling, Path) else None
        if isinstance(labelling, Path):
            labels = read_sheet(labelling, passes, notes)
            tolerances = studied_sizes(list(labels))
            self.layout = from_labels(labels)
        else:
            tolerances = studied_sizes(passes)
            self.layout = from_order(passes, labelling, tolerances)
        self.passes: list[Pass] = sorted(self.layout.passes.flat, key=lambda each: each.at_s)
        self.sizes = self._study_sizes(tolerances)
        self._note_doubts(list(tolerances))

    def write(self, path: Path, period: Period) -> None:
        page.write(
            path,
            "grr.html",
            period,
            study=self,
            figures=[charts.draw_repeats(size.readings, size.column) for size in self.sizes],
            colours=charts.APPRAISER_COLOURS,
            anova=anova,
            bounds=(GOOD_PERCENT, POOR_PERCENT),
        )

    def _study_sizes(self, tolerances: Mapping[str, Tolerance]) -> list[SizeStudy]:
        studies = []
        withheld = []
        for column, tolerance in tolerances.items():
            readings = self.layout.readings(column)
            if obstacle := _why_no_figures(self.layout, readings):
                withheld.append(f"No figures for {column}: {obstacle}.")
            else:
                studies.append(SizeStudy(column, tolerance, readings, anova.crossed_anova(readings)))
        if not studies:
            raise InputError(" ".join(withheld))
        self.notes += withheld
        return studies

    def _note_doubts(self, columns: Sequence[str]) -> None:
        """Note what casts doubt on the figures, without refusing the study.

        A sheet outranks the evidence of the sizes, and a single stray pass may be the gauge's own error.
        """
        # Without a sheet, `from_order` has already refused a wrong order.
        doubt = describe_wrong_order(self.layout, columns) if self.sheet else ""
        if doubt:
            self.notes.append(f"The sizes contradict {self.sheet}, so the figures may be wrong. {doubt}")
        elif strays := order.stray_passes(self.layout.all_readings(columns)):
            named = "; ".join(map(self.layout.describe, strays[:MAX_NAMED]))
            self.notes.append(f"Stray passes, {len(strays)} in all, raise the GRR: {named}.")
        if min(size.percent_of_total for size in self.sizes) > POOR_PERCENT:
            causes = "The gauge is poor, the parts are too alike, or passes were taken for the wrong parts"
            self.notes.append(f"No size has a GRR under {POOR_PERCENT} % of the total variation. {causes}.")


def _why_no_figures(layout: StudyLayout, readings: np.ndarray) -> str:
    """Say why a size cannot be studied. The text is empty if it can."""
    lacking = layout.passes[np.isnan(readings)]
    if len(lacking):
        return f"{len(lacking)} of the passes lack it, first {lacking[0]}. Make those again, and use a sheet"
    if not np.ptp(readings, axis=1).any():
        return "every repeat gave the same value, so the passes may be copies of one picture or recording"
    return ""
