"""Measured values, kept apart wherever they may not be pooled."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from lastream.inspection.recipe import Recipe
from lastream.reports.runs import RunFolder
from lastream.reports.statistics import Tolerance

DIAMETERS = ("outer_diameter", "inner_diameter")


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
    stretches: list[np.ndarray] = field(default_factory=list)  # one for each run, and each recipe loaded in it
    moments_s: list[np.ndarray] = field(default_factory=list)
    unmeasured: int = 0


def tolerances(recipe: Recipe | None) -> dict[str, Tolerance]:
    """By column. A minimum of 0 is no limit, as nothing can be under it, and a count of holes is no measurement."""
    if recipe is None:
        return {}
    limits = {f"{check.quantity}_{check.unit}": check.limits for check in recipe.checks()}
    limits |= recipe.shape.limits() if recipe.shape else {}
    return {name: Tolerance(limit.min or None, limit.max) for name, limit in limits.items() if name != "holes"}


def optional_columns(limited: Iterable[str]) -> list[str]:
    """The diameters, which are charted where nothing has limits, and whatever tells a rough size from a gauged one."""
    diameters = [f"{name}_{unit}" for name in DIAMETERS for unit in ("mm", "px")]
    return [*diameters, *(_sigma(column) for column in {"outer_diameter_px", *limited} if "diameter_px" in column)]


class SeriesSet:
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
            if limited := tolerances(recipe):
                # Not by class: the worst parts are of class `unknown`, and an index without them would flatter.
                self._extend(setup, judged, limited)
                continue
            for class_name, alike in judged.groupby("class", observed=True):
                self._extend(setup._replace(class_name=class_name), alike, _unlimited(alike))

    def _extend(self, setup: Setup, parts: pd.DataFrame, columns: dict[str, Tolerance]) -> None:
        for column, tolerance in columns.items():
            series = self.series.setdefault((setup, column), Series(setup, column, tolerance))
            measured = _measured(parts, column)
            series.stretches.append(parts[column].to_numpy()[measured])
            series.moments_s.append(parts["at_s"].to_numpy()[measured])
            series.unmeasured += int((~measured).sum())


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
    """A thing that could not be gauged has the tracker's rough size, and no uncertainty."""
    return parts[parts.columns.intersection([column, _sigma(column)])].notna().all(axis=1).to_numpy()


def _sigma(column: str) -> str:
    return "{}_sigma_{}".format(*column.rpartition("_")[::2])
