"""Which columns of parts.csv hold the sizes that a job limits, and which rows have them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from lastream.inspection.recipe import Recipe
from lastream.measurement.quantities import DIAMETERS
from lastream.offline.reports.statistics import Tolerance

SCORE = "appearance_score"


def tolerances(recipe: Recipe | None) -> dict[str, Tolerance]:
    """By column. A minimum of 0 is no limit, as nothing can be under it, and a count of holes is no measurement."""
    if recipe is None:
        return {}
    if recipe.products:
        return {name: limit for product in recipe.products.values() for name, limit in tolerances(product).items()}
    limits = {each.key: each.limits for each in recipe.quantity_limits() if each.unit != "percent"}
    limits |= recipe.shape.limits() if recipe.shape else {}
    return {name: Tolerance(limit.min or None, limit.max) for name, limit in limits.items() if name != "holes"}


def diameters(parts: pd.DataFrame) -> dict[str, Tolerance]:
    """What is studied where nothing has limits: the diameters, in millimetres if there are any."""
    for unit in ("mm", "px"):
        columns = [f"{name}_{unit}" for name in DIAMETERS]
        if present := [column for column in columns if column in parts and measured(parts, column).any()]:
            return dict.fromkeys(present, Tolerance())
    return {}


def optional_columns(limited: Iterable[str]) -> list[str]:
    """What is read beside the limited sizes, if the table has it."""
    unlimited = [f"{name}_{unit}" for name in DIAMETERS for unit in ("mm", "px")]
    sigmas = [_related_column(column, "sigma") for column in {"outer_diameter_px", *limited} if "diameter_px" in column]
    two_point = [_related_column(column, end) for column in limited for end in ("least", "greatest")]
    return [*unlimited, *sigmas, *two_point, SCORE]


def measured(parts: pd.DataFrame, column: str) -> np.ndarray:
    """Which rows were gauged. An object that was not gauged has only the tracker's rough size, and no uncertainty."""
    found = ~np.isnan(parts[column].to_numpy())
    if (sigma := _related_column(column, "sigma")) in parts:
        found &= ~np.isnan(parts[sigma].to_numpy())
    return found


def outside(parts: pd.DataFrame, column: str, tolerance: Tolerance) -> np.ndarray:
    """Which rows break a limit. As in the verdict, a diameter must be within its limits in every direction."""
    columns = (column, _related_column(column, "least"), _related_column(column, "greatest"))
    return np.any([tolerance.is_outside(parts[name].to_numpy()) for name in columns if name in parts], axis=0)


def _related_column(column: str, word: str) -> str:
    """Such as `outer_diameter_sigma_mm`, from `outer_diameter_mm` and `sigma`."""
    quantity, _, unit = column.rpartition("_")
    return f"{quantity}_{word}_{unit}"
