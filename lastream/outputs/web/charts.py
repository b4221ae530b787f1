"""The latest parts' diameters, and the limits by which each was judged."""

import math
from collections import deque
from typing import NamedTuple

from lastream.inspection.recipe import Check, Recipe
from lastream.inspection.verdict import JudgedPart
from lastream.outputs.part_rows import PLACES
from lastream.tracking import PartRecord

PARTS = 100
OUTER, INNER = "outer_diameter", "inner_diameter"


class _Point(NamedTuple):
    part_id: int
    verdict: str | None
    recipe: int
    sizes: dict[tuple[str, str], float]  # by quantity and unit, as in parts.csv


class Charts:
    def __init__(self, recipe: Recipe | None) -> None:
        self._points: deque[_Point] = deque(maxlen=PARTS)
        self._checks: dict[int, dict[str, Check]] = {}  # by recipe, the newest last
        self.change_recipe(1, recipe)

    def change_recipe(self, number: int, recipe: Recipe | None) -> None:
        self._checks[number] = {check.quantity: check for check in recipe.checks()} if recipe else {}
        if len(self._checks) > PARTS:
            del self._checks[min(self._checks)]

    def add(self, part: PartRecord) -> None:
        verdict, recipe = (part.verdict, part.recipe) if isinstance(part, JudgedPart) else (None, 1)
        self._points.append(_Point(part.part_id, verdict, recipe, _sizes(part)))

    def view(self) -> dict[str, object]:
        """In columns, oldest first. The bore has a chart only while the recipe limits it."""
        newest = self._checks[max(self._checks)]
        return {
            "ids": [point.part_id for point in self._points],
            "verdicts": [point.verdict for point in self._points],
            "recipes": [point.recipe for point in self._points],
            "charts": [self._chart(name, newest.get(name)) for name in (OUTER, *[INNER] * (INNER in newest))],
        }

    def _chart(self, quantity: str, newest: Check | None) -> dict[str, object]:
        unit = newest.unit if newest else "mm" if any((quantity, "mm") in p.sizes for p in self._points) else "px"
        checks = ((number, of_recipe.get(quantity)) for number, of_recipe in self._checks.items())
        return {
            "quantity": quantity,
            "unit": unit,
            "values": [point.sizes.get((quantity, unit)) for point in self._points],
            "limits": {n: (check.limits.min, check.limits.max) for n, check in checks if check and check.unit == unit},
        }


def _sizes(part: PartRecord) -> dict[tuple[str, str], float]:
    if not isinstance(part, JudgedPart):
        return {(OUTER, "px"): round(part.outer_diameter_px, PLACES["px"])}
    measured = {"px": part.measurement.px, "mm": part.measurement.mm} if part.measurement else {}
    return {
        (name, unit): round(float(sizes[name].value), PLACES[unit])
        for unit, sizes in measured.items()
        for name in (OUTER, INNER)
        if name in sizes and math.isfinite(sizes[name].value)
    }
