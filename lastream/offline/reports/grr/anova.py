"""The analysis of variance of a balanced, crossed gauge study, in which parts and appraisers are random effects."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

POOLING_P = 0.25  # an interaction with a greater p-value is pooled with the repeatability
STUDY_SIGMAS = 6  # this many sigmas of a component are compared with the tolerance
CATEGORY_FACTOR = 1.41  # the root of 2, rounded as is customary


class AnovaRow(NamedTuple):
    """One row of an ANOVA table."""

    name: str
    degrees: int  # of freedom
    squares: float  # the sum of squares
    f: float | None = None
    p: float | None = None

    @property
    def mean_square(self) -> float:
        return self.squares / self.degrees

    def tested_against(self, error: "AnovaRow") -> "AnovaRow":
        """Return this row with the F-test of its mean square against `error`'s, unless that is 0."""
        if not error.squares:
            return self
        f = self.mean_square / error.mean_square
        return self._replace(f=f, p=float(fdtrc(self.degrees, error.degrees, f)))


@dataclass(frozen=True, slots=True)
class Anova:
    """The ANOVA tables, and the components as variances. A component whose estimate is negative counts as 0."""

    table: list[AnovaRow]
    pooled_table: list[AnovaRow]  # without the interaction; empty if that is kept, or there is one appraiser
    repeatability: float
    appraisers: float
    interaction: float
    parts: float

    @property
    def reproducibility(self) -> float:
        return self.appraisers + self.interaction

    @property
    def gauge(self) -> float:
        return self.repeatability + self.reproducibility

    @property
    def total(self) -> float:
        return self.gauge + self.parts

    @property
    def grr(self) -> float:
        """The gauge's standard deviation."""
        return math.sqrt(self.gauge)

    @property
    def categories(self) -> int:
        """The number of distinct categories: how many classes of these parts the gauge can tell apart."""
        return max(1, math.floor(CATEGORY_FACTOR * math.sqrt(self.parts / self.gauge)))

    def percent_of_total(self, variance: float) -> float:
        """Return a component's sigma as a percentage of the total sigma. Such shares do not add up to 100."""
        return 100 * math.sqrt(variance / self.total)


def crossed_anova(readings: np.ndarray) -> Anova:
    """Analyse `readings` of shape (appraisers, trials, parts), with at least two trials and two parts."""
    appraiser_count, trial_count, part_count = readings.shape
    parts, appraisers, interaction, repeats = _sums_of_squares(readings)
    pooled_table = []
    # `error` is the row that parts and appraisers are tested against: the interaction, unless it is absent or pooled.
    if appraiser_count == 1:
        error = repeats
        table = [parts.tested_against(error), repeats]
    else:
        error = interaction.tested_against(repeats)
        table = [parts.tested_against(error), appraisers.tested_against(error), error, repeats]
        if error.p is not None and error.p > POOLING_P:
            repeats = AnovaRow(repeats.name, repeats.degrees + error.degrees, repeats.squares + error.squares)
            error = repeats
            pooled_table = [parts.tested_against(error), appraisers.tested_against(error), repeats]
    return Anova(
        table,
        pooled_table,
        repeatability=repeats.mean_square,
        appraisers=_variance_component(appraisers, error, part_count * trial_count),
        interaction=_variance_component(error, repeats, trial_count),
        parts=_variance_component(parts, error, appraiser_count * trial_count),
    )


def _sums_of_squares(readings: np.ndarray) -> tuple[AnovaRow, AnovaRow, AnovaRow, AnovaRow]:
    """Return the untested rows for parts, appraisers, their interaction and repeatability."""
    appraiser_count, trial_count, part_count = readings.shape
    centred = readings - readings.mean()
    cells = centred.mean(axis=1, keepdims=True)  # the mean of each appraiser's trials of each part
    parts = cells.mean(axis=0, keepdims=True)
    appraisers = cells.mean(axis=2, keepdims=True)

    def source(name: str, degrees: int, effects: np.ndarray) -> AnovaRow:
        return AnovaRow(name, degrees, float((np.broadcast_to(effects, readings.shape) ** 2).sum()))

    return (
        source("Parts", part_count - 1, parts),
        source("Appraisers", appraiser_count - 1, appraisers),
        source("Interaction", (part_count - 1) * (appraiser_count - 1), cells - parts - appraisers),
        source("Repeatability", appraiser_count * part_count * (trial_count - 1), centred - cells),
    )


def _variance_component(source: AnovaRow, error: AnovaRow, readings_per_level: int) -> float:
    """Return the variance that a source adds to that of its error term, from their expected mean squares."""
    if not source.degrees:
        return 0.0
    return max((source.mean_square - error.mean_square) / readings_per_level, 0.0)
