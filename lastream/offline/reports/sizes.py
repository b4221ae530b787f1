"""Which columns of parts.csv hold the sizes that a job limits, and which rows have them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from lastream.inspection.recipe import Recipe
from lastream.measurement.quantities import DIAMETERS
from lastream.offline.reports.statistics import Tolerance

SCORE_COLUMN = "appearance_score"


def tolerances(recipe: Recipe | None) -> dict[str, Tolerance]:
    """Return the recipe's limits on sizes, by column.

    A minimum of 0 is left out, as nothing can be under it. So are percentages and the count of holes, which are not
    sizes.
    """
    if recipe is None:
        return {}
    if recipe.products:
        return {name: limit for product in recipe.products.values() for name, limit in tolerances(product).items()}
    limits = {each.key: each.limits for each in recipe.quantity_limits() if each.unit != "percent"}
    limits |= recipe.shape.limits() if recipe.shape else {}
    return {name: Tolerance(limit.min or None, limit.max) for name, limit in limits.items() if name != "holes"}


def diameters(parts: pd.DataFrame) -> dict[str, Tolerance]:
    """Return the columns to study if the job limits no size: the diameters, in millimetres if they were measured so."""
    for unit in ("mm", "px"):
        columns = [f"{name}_{unit}" for name in DIAMETERS]
        present = [column for column in columns if column in parts and is_measured(parts, column).any()]
        if present:
            return dict.fromkeys(present, Tolerance())
    return {}


def optional_columns(limited: Iterable[str]) -> list[str]:
    """Return the columns to read beside the limited sizes, if the table has them."""
    unlimited = [f"{name}_{unit}" for name in DIAMETERS for unit in ("mm", "px")]
    sigmas = [_related_column(column, "sigma") for column in {"outer_diameter_px", *limited} if "diameter_px" in column]
    two_point = [_related_column(column, end) for column in limited for end in ("least", "greatest")]
    return [*unlimited, *sigmas, *two_point, SCORE_COLUMN]


def is_measured(parts: pd.DataFrame, column: str) -> np.ndarray:
    """Return a mask of the rows that were gauged. The others may have the tracker's rough size, but have no sigma."""
    mask = ~np.isnan(parts[column].to_numpy())
    sigma_column = _related_column(column, "sigma")
    if sigma_column in parts:
        mask &= ~np.isnan(parts[sigma_column].to_numpy())
    return mask


def is_outside(parts: pd.DataFrame, column: str, tolerance: Tolerance) -> np.ndarray:
    """Return a mask of the rows beyond a limit. As in the verdict, a diameter must be within it in every direction."""
    columns = (column, _related_column(column, "least"), _related_column(column, "greatest"))
    return np.any([tolerance.is_outside(parts[name].to_numpy()) for name in columns if name in parts], axis=0)


def _related_column(column: str, word: str) -> str:
    """Return a name such as `outer_diameter_sigma_mm`, given `outer_diameter_mm` and `sigma`."""
    quantity, _, unit = column.rpartition("_")
    return f"{quantity}_{word}_{unit}"
