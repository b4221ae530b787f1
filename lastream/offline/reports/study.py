"""Series of measured values, and what each says of the process or, for a master part, of the gauge."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from lastream.inspection.recipe import Recipe
from lastream.offline.reports import statistics
from lastream.offline.reports.runs import RunFolder
from lastream.offline.reports.statistics import ControlChart, Index, Tolerance
from lastream.values.errors import InputError

DIAMETERS = ("outer_diameter", "inner_diameter")

SIGNAL_SHARE = 0.02  # of subgroups; chance alone puts about 0.7 % beyond the limits of two charts


class Setup(NamedTuple):
    """Values are pooled only where all of this is the same. Recipes and calibrations are numbered by content."""

    station: str
    calibration: int
    recipe: int  # 0 is none
    class_name: str = ""


@dataclass
class Series:
    setup: Setup
    column: str
    tolerance: Tolerance
    sequences: list[np.ndarray] = field(default_factory=list)  # one for each run, and each recipe loaded in it
    moments_s: list[np.ndarray] = field(default_factory=list)
    unmeasured: int = 0


class SeriesSet:
    """The measured values of all runs, kept apart wherever they may not be pooled."""

    def __init__(self) -> None:
        self.series: dict[tuple[Setup, str], Series] = {}
        self._recipes: dict[str, int] = {}
        self._calibrations: dict[str, int] = {}

    def add(self, run: RunFolder, recipes: dict[int, Recipe], parts: pd.DataFrame, notes: list[str]) -> None:
        usable = parts[parts["crossed"] & (parts["piece_of"] == 0)]
        for number, judged in usable.groupby("recipe"):
            recipe = recipes.get(int(number))
            if recipes and recipe is None:
                lacking = f"recipes.csv lacks recipe {number:.0f}"
                notes.append(f"{run.path}: {lacking}, so {len(judged):,} parts are counted but in no chart or index.")
                continue
            recipe_number = _number(self._recipes, recipe.model_dump_json()) if recipe else 0
            setup = Setup(run.station, _number(self._calibrations, run.calibration), recipe_number)
            if recipe and recipe.products:
                for name, product in recipe.products.items():
                    self._extend(setup._replace(class_name=name), judged[judged["class"] == name], tolerances(product))
                continue
            if limited := tolerances(recipe):
                # Not by class: the worst parts are of class `unknown`, and an index without them would look too good.
                self._extend(setup, judged, limited)
                continue
            for class_name, alike in judged.groupby("class", observed=True):
                self._extend(setup._replace(class_name=class_name), alike, _unlimited(alike))

    def _extend(self, setup: Setup, parts: pd.DataFrame, columns: dict[str, Tolerance]) -> None:
        for column, tolerance in columns.items():
            series = self.series.setdefault((setup, column), Series(setup, column, tolerance))
            measured = _measured(parts, column)
            series.sequences.append(parts[column].to_numpy()[measured])
            series.moments_s.append(parts["at_s"].to_numpy()[measured])
            series.unmeasured += int((~measured).sum())


@dataclass(frozen=True, slots=True)
class Study:
    """What one series says of the process or, for a master part, of the gauge."""

    series: Series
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

    def withheld(self) -> list[str]:
        names: dict[str, list[str]] = {}
        for name, index in self.indices.items():
            names.setdefault(index.withheld, []).append(name)
        return [f"No {', '.join(listed)}: {why}." for why, listed in names.items() if why]

    def cautions(self) -> list[str]:
        """Why the indices should not be taken at their word."""
        if all(index.value is None for index in self.indices.values()):
            return []
        groups, found = len(self.chart.means) if self.chart else 0, []
        if self.true_size is None and groups < statistics.SETTLED_SUBGROUPS:
            found.append(f"Provisional: fewer than {statistics.SETTLED_SUBGROUPS} subgroups.")
        if self.chart and self.chart.signals > max(1, SIGNAL_SHARE * groups):
            found.append("Not in control: the indices describe these parts, and do not predict others.")
        if not statistics.looks_normal(self.values):
            found.append("Not normal (skewed, or with outliers): go by the count outside the limits.")
        return found


def studies_of(all_series: Sequence[Series], subgroup: int, masters: Mapping[str, float]) -> list[Study]:
    """With masters only their columns are studied, since passes of one part say nothing of the process."""
    measured = [series for series in all_series if any(map(len, series.sequences))]
    columns = dict.fromkeys(series.column for series in measured)
    if absent := [column for column in masters if column not in columns]:
        have = f"Give --master COLUMN=SIZE for one of: {', '.join(columns)}." if columns else "Nothing was measured."
        raise InputError(f"These parts have no {absent[0]} with limits to compare with the master. {have}")
    chosen = [series for series in measured if not masters or series.column in masters]
    return [_study(series, subgroup, masters.get(series.column)) for series in chosen]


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


def tolerances(recipe: Recipe | None) -> dict[str, Tolerance]:
    """By column. A minimum of 0 is no limit, as nothing can be under it, and a count of holes is no measurement."""
    if recipe is None:
        return {}
    if recipe.products:
        return {name: limit for product in recipe.products.values() for name, limit in tolerances(product).items()}
    limits = {each.key: each.limits for each in recipe.quantity_limits() if each.unit != "percent"}
    limits |= recipe.shape.limits() if recipe.shape else {}
    return {name: Tolerance(limit.min or None, limit.max) for name, limit in limits.items() if name != "holes"}


def optional_columns(limited: Iterable[str]) -> list[str]:
    """The diameters, which are charted where nothing has limits, and whatever tells a rough size from a gauged one."""
    diameters = [f"{name}_{unit}" for name in DIAMETERS for unit in ("mm", "px")]
    return [*diameters, *(_sigma(column) for column in {"outer_diameter_px", *limited} if "diameter_px" in column)]


def _study(series: Series, subgroup: int, true_size: float | None) -> Study:
    values = np.concatenate(series.sequences)
    mean, sigma, tolerance = float(values.mean()), statistics.deviation(values), series.tolerance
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


def _number(known: dict[str, int], content: str) -> int:
    return known.setdefault(content, len(known) + 1)


def _unlimited(parts: pd.DataFrame) -> dict[str, Tolerance]:
    """The diameters, in millimetres if there are any."""
    for unit in ("mm", "px"):
        columns = [f"{name}_{unit}" for name in DIAMETERS]
        if present := [column for column in columns if column in parts and _measured(parts, column).any()]:
            return dict.fromkeys(present, Tolerance())
    return {}


def _measured(parts: pd.DataFrame, column: str) -> np.ndarray:
    """Which rows were gauged. An object that was not has the tracker's rough size, and no uncertainty."""
    return parts[parts.columns.intersection([column, _sigma(column)])].notna().all(axis=1).to_numpy()


def _sigma(column: str) -> str:
    return "{}_sigma_{}".format(*column.rpartition("_")[::2])
