"""Series of measured values, and what each says of the process or, for a master part, of the gauge."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from lastream.offline.reports import sizes, statistics
from lastream.offline.reports.statistics import ControlChart, Index, Tolerance
from lastream.values.errors import InputError

SIGNAL_SHARE = 0.02  # of subgroups; chance alone puts about 0.7 % beyond the limits of two charts


@dataclass
class SizeSeries:
    """One size of one product or class, in one lot under one version of a job."""

    class_name: str
    column: str
    tolerance: Tolerance
    sequences: list[np.ndarray] = field(default_factory=list)  # one for each run, and each job loaded in it
    moments_s: list[np.ndarray] = field(default_factory=list)
    unmeasured: int = 0
    outside: int = 0  # of the limits, by the value or by a two-point size

    @property
    def count(self) -> int:
        return sum(map(len, self.sequences))

    def add(self, parts: pd.DataFrame) -> None:
        measured = sizes.measured(parts, self.column)
        self.sequences.append(parts[self.column].to_numpy()[measured])
        self.moments_s.append(parts["at_s"].to_numpy()[measured])
        self.unmeasured += int((~measured).sum())
        self.outside += int(sizes.outside(parts, self.column, self.tolerance)[measured].sum())


@dataclass(frozen=True, slots=True)
class Study:
    """What one series says of the process or, for a master part, of the gauge."""

    series: SizeSeries
    values: np.ndarray
    mean: float
    sigma: float  # overall; NaN for one value
    chart: ControlChart | None
    chart_moments_s: np.ndarray  # of each subgroup's first part
    indices: dict[str, Index]
    true_size: float | None

    @property
    def ppk_interval(self) -> tuple[float, float] | None:
        ppk = self.indices.get("Ppk", Index(None)).value
        return None if ppk is None else statistics.interval(ppk, len(self.values))

    @property
    def outside_as_oval(self) -> int:
        """The parts whose mean diameter is within the limits, but not their least or greatest."""
        return self.series.outside - self.series.tolerance.outside(self.values)

    def withheld(self) -> list[str]:
        names: dict[str, list[str]] = {}
        for name, index in self.indices.items():
            names.setdefault(index.withheld, []).append(name)
        return [f"No {', '.join(listed)}: {why}." for why, listed in names.items() if why]

    def cautions(self) -> list[str]:
        """Why the indices should not be taken at their word."""
        if all(index.value is None for index in self.indices.values()):
            return []
        groups = len(self.chart.means) if self.chart else 0
        found = []
        if self.true_size is None and groups < statistics.SETTLED_SUBGROUPS:
            found.append(f"Provisional: fewer than {statistics.SETTLED_SUBGROUPS} subgroups.")
        if self.chart and self.chart.signals > max(1, SIGNAL_SHARE * groups):
            found.append("Not in control: the indices describe these parts, and do not predict others.")
        if not statistics.looks_normal(self.values):
            found.append("Not normal (skewed, or with outliers): go by the count outside the limits.")
        return found


def studies_of(all_series: Iterable[SizeSeries], subgroup: int, masters: Mapping[str, float]) -> list[Study]:
    """With masters only their columns are studied, since passes of one part say nothing of the process."""
    chosen = [series for series in all_series if not masters or series.column in masters]
    return [_study(series, subgroup, masters.get(series.column)) for series in chosen]


def require_measured(masters: Iterable[str], all_series: Iterable[SizeSeries]) -> None:
    columns = dict.fromkeys(series.column for series in all_series)
    if absent := [column for column in masters if column not in columns]:
        have = f"Give --master COLUMN=SIZE for one of: {', '.join(columns)}." if columns else "Nothing was measured."
        raise InputError(f"These parts have no {absent[0]} with limits to compare with the master. {have}")


def parse_masters(given: Sequence[str]) -> dict[str, float]:
    """True sizes by column, from `outer_diameter_mm=20.003`. A bare number is that column's."""
    sizes: dict[str, float] = {}
    for text in given:
        name, _, number = text.rpartition("=")
        column = name.strip().lower() or "outer_diameter_mm"
        try:
            size = float(number)
        except ValueError:
            size = math.nan
        if not 0 < size < math.inf:
            raise InputError(f"--master {text} is not a size. Write 20.003 or outer_diameter_mm=20.003, with a point.")
        if sizes.setdefault(column, size) != size:
            raise InputError(f"--master gives two sizes for {column}.")
    return sizes


def _study(series: SizeSeries, subgroup: int, true_size: float | None) -> Study:
    values = np.concatenate(series.sequences)
    mean = float(values.mean())
    sigma = statistics.deviation(values)
    tolerance = series.tolerance
    groups = statistics.subgroups(series.sequences, subgroup)
    chart = statistics.control_chart(groups)
    if true_size is None:
        cp, cpk = statistics.process_indices(mean, chart.sigma if chart else math.nan, groups.size, tolerance)
        pp, ppk = statistics.process_indices(mean, sigma, len(values), tolerance)
        indices = {"Cp": cp, "Cpk": cpk, "Pp": pp, "Ppk": ppk}
    else:
        cg, cgk = statistics.gauge_indices(mean - true_size, sigma, len(values), tolerance)
        indices = {"Cg": cg, "Cgk": cgk}
    moments_s = statistics.subgroups(series.moments_s, subgroup)[:, 0].copy()
    return Study(series, values, mean, sigma, chart, moments_s, indices, true_size)
