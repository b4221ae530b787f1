"""Series of measured values, and what each says of the process or, for a master part, of the gauge."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from lastream.offline.reports import sizes, statistics
from lastream.offline.reports.statistics import CapabilityIndex, ControlChart, Tolerance
from lastream.values.errors import InputError

SIGNAL_SHARE = 0.02  # with more subgroups beyond the limits it is not in control; chance alone gives about 0.7 %


@dataclass
class SizeSeries:
    """One size of one product or class, in one lot under one version of a job."""

    class_name: str
    column: str
    tolerance: Tolerance
    sequences: list[np.ndarray] = field(default_factory=list)  # one for each run, and each job loaded in it
    moments_s: list[np.ndarray] = field(default_factory=list)
    unmeasured: int = 0  # counted parts that lack this size
    outside: int = 0  # parts whose value, or least or greatest two-point size, is beyond a limit

    @property
    def count(self) -> int:
        return sum(map(len, self.sequences))

    def add(self, parts: pd.DataFrame) -> None:
        measured = sizes.is_measured(parts, self.column)
        self.sequences.append(parts[self.column].to_numpy()[measured])
        self.moments_s.append(parts["at_s"].to_numpy()[measured])
        self.unmeasured += int((~measured).sum())
        self.outside += int(sizes.is_outside(parts, self.column, self.tolerance)[measured].sum())


@dataclass(frozen=True, slots=True)
class CapabilityStudy:
    """What one series says of the process or, for a master part, of the gauge."""

    series: SizeSeries
    values: np.ndarray
    mean: float
    sigma: float  # overall; NaN for one value
    chart: ControlChart | None
    chart_moments_s: np.ndarray  # of each subgroup's first part
    indices: dict[str, CapabilityIndex]
    true_size: float | None

    @property
    def ppk_interval(self) -> tuple[float, float] | None:
        ppk = self.indices.get("Ppk", CapabilityIndex(None)).value
        return None if ppk is None else statistics.ppk_interval(ppk, len(self.values))

    @property
    def outside_as_oval(self) -> int:
        """The number of parts whose mean diameter is within the limits, but whose least or greatest is not."""
        return self.series.outside - self.series.tolerance.count_outside(self.values)

    def withheld(self) -> list[str]:
        """Return a sentence for each reason why some indices are not given."""
        names: dict[str, list[str]] = {}
        for name, index in self.indices.items():
            names.setdefault(index.withheld, []).append(name)
        return [f"No {', '.join(listed)}: {why}." for why, listed in names.items() if why]

    def cautions(self) -> list[str]:
        """Return a sentence for each reason to doubt the indices."""
        if all(index.value is None for index in self.indices.values()):
            return []
        groups = len(self.chart.means) if self.chart else 0
        found = []
        if self.true_size is None and groups < statistics.MIN_SETTLED_SUBGROUPS:
            found.append(f"Provisional: fewer than {statistics.MIN_SETTLED_SUBGROUPS} subgroups.")
        if self.chart and self.chart.signals > max(1, SIGNAL_SHARE * groups):
            found.append("Not in control: the indices describe these parts, and do not predict others.")
        if not statistics.looks_normal(self.values):
            found.append("Not normal (skewed, or with outliers): go by the count outside the limits.")
        return found


def studies_of(all_series: Iterable[SizeSeries], subgroup: int, masters: Mapping[str, float]) -> list[CapabilityStudy]:
    """Study each series. With `masters`, study only their columns: one part says nothing of the process."""
    chosen = [series for series in all_series if not masters or series.column in masters]
    return [_study(series, subgroup, masters.get(series.column)) for series in chosen]


def require_measured(masters: Iterable[str], all_series: Iterable[SizeSeries]) -> None:
    """Raise InputError if a master is given for a column that has no series."""
    columns = dict.fromkeys(series.column for series in all_series)
    absent = [column for column in masters if column not in columns]
    if absent:
        have = f"Give --master COLUMN=SIZE for one of: {', '.join(columns)}." if columns else "Nothing was measured."
        raise InputError(f"These parts have no {absent[0]} with limits to compare with the master. {have}")


def parse_masters(given: Sequence[str]) -> dict[str, float]:
    """Parse each --master COLUMN=SIZE into true sizes by column. A bare number is for `outer_diameter_mm`."""
    true_sizes: dict[str, float] = {}
    for text in given:
        name, _, number = text.rpartition("=")
        column = name.strip().lower() or "outer_diameter_mm"
        try:
            size = float(number)
        except ValueError:
            size = math.nan
        if not 0 < size < math.inf:
            raise InputError(f"--master {text} is not a size. Write 20.003 or outer_diameter_mm=20.003, with a point.")
        if true_sizes.get(column, size) != size:
            raise InputError(f"--master gives two sizes for {column}.")
        true_sizes[column] = size
    return true_sizes


def _study(series: SizeSeries, subgroup: int, true_size: float | None) -> CapabilityStudy:
    values = np.concatenate(series.sequences)
    mean = float(values.mean())
    sigma = statistics.sample_sigma(values)
    tolerance = series.tolerance
    groups = statistics.subgroups(series.sequences, subgroup)
    chart = statistics.control_chart(groups)
    if true_size is None:
        sigma_within = chart.sigma if chart else math.nan
        cp, cpk = statistics.process_indices(mean, sigma_within, groups.size, tolerance)
        pp, ppk = statistics.process_indices(mean, sigma, len(values), tolerance)
        indices = {"Cp": cp, "Cpk": cpk, "Pp": pp, "Ppk": ppk}
    else:
        cg, cgk = statistics.gauge_indices(mean - true_size, sigma, len(values), tolerance)
        indices = {"Cg": cg, "Cgk": cgk}
    moments_s = statistics.subgroups(series.moments_s, subgroup)[:, 0].copy()
    return CapabilityStudy(series, values, mean, sigma, chart, moments_s, indices, true_size)
