"""The diameters of the latest parts of one version of a job and one lot, for the page's charts."""

import math
from collections import Counter, deque
from typing import NamedTuple

from lastream.inspection.recipe import QuantityLimits, Recipe
from lastream.values.part import DECIMALS, UNKNOWN_CLASS, Part

CHARTED_PARTS = 100
MAX_CHARTS = 4
OUTER, INNER = "outer_diameter", "inner_diameter"


class _ChartPoint(NamedTuple):
    part_id: int
    verdict: str | None
    class_name: str
    sizes: dict[tuple[str, str], float]  # by quantity and unit, as in parts.csv


class Charts:
    """Keeps the latest parts' diameters, and the recipe's limits on them."""

    def __init__(self, recipe: Recipe | None) -> None:
        self._points: deque[_ChartPoint] = deque(maxlen=CHARTED_PARTS)
        products = recipe.by_product if recipe else {}
        self._limits = {
            (name, quantity): limits for name, product in products.items() for quantity, limits in product.sizes.items()
        }

    def add(self, part: Part) -> None:
        self._points.append(_ChartPoint(part.id, part.verdict, part.class_name or "", _sizes(part)))

    def as_json(self) -> dict[str, object]:
        """Return a chart of the outer diameter for each of the commonest classes, and of the bore if it has limits."""
        counts = Counter(point.class_name for point in self._points if point.class_name != UNKNOWN_CLASS)
        names = sorted(name for name, _ in counts.most_common(MAX_CHARTS)) or [""]
        charts = [self._chart(name, OUTER) for name in names]
        charts += [self._chart(name, INNER) for name in names if self._limits_of(name, INNER)]
        return {"verdicts": [point.verdict for point in self._points], "charts": charts[:MAX_CHARTS]}

    def _limits_of(self, class_name: str, quantity: str) -> QuantityLimits | None:
        return self._limits.get((class_name, quantity)) or self._limits.get(("", quantity))

    def _chart(self, class_name: str, quantity: str) -> dict[str, object]:
        """Return one chart, with its parts as parallel lists, oldest first."""
        points = [point for point in self._points if point.class_name == class_name]
        limited = self._limits_of(class_name, quantity)
        if limited:
            unit: str = limited.unit
            limits = [limit for limit in (limited.limits.min, limited.limits.max) if limit is not None]
        else:
            unit = "mm" if any((quantity, "mm") in point.sizes for point in points) else "px"
            limits = []
        return {
            "quantity": quantity,
            "class": class_name,
            "unit": unit,
            "ids": [point.part_id for point in points],
            "verdicts": [point.verdict for point in points],
            "values": [point.sizes.get((quantity, unit)) for point in points],
            "limits": limits,
        }


def _sizes(part: Part) -> dict[tuple[str, str], float]:
    """Return the part's diameters by quantity and unit, rounded as in parts.csv."""
    if "verdict" not in part.columns:  # the job only counts, so the detector's diameter is all there is
        return {(OUTER, "px"): round(part.outer_diameter_px, DECIMALS["px"])}
    measured = {"px": part.measurement.px, "mm": part.measurement.mm} if part.measurement else {}
    return {
        (name, unit): round(float(sizes[name].value), DECIMALS[unit])
        for unit, sizes in measured.items()
        for name in (OUTER, INNER)
        if name in sizes and math.isfinite(sizes[name].value)
    }
