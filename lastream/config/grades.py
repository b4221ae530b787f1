"""Grades, which sort parts into bands by one column of parts.csv. They change no verdict."""

import math
from collections.abc import Sequence
from difflib import get_close_matches
from itertools import pairwise
from numbers import Real
from typing import Any

from pydantic import ConfigDict, create_model, field_validator

from lastream.inspection.columns import NOT_NUMBERS
from lastream.values.errors import ConfigError
from lastream.values.part import Part, decimals_of
from lastream.values.settings import Settings

MAX_GRADES = 32
MAX_NAME_CHARACTERS = 32

# `from` is a Python keyword, so no class body can declare it. With an alias, messages would name the wrong key.
_KEYS: dict[str, Any] = {"by": (str, ...), "from": (dict[str, float], ...)}


class GradeSettings(create_model("_GradeKeys", __base__=Settings, **_KEYS)):  # type: ignore[misc]
    """Each grade runs from its own value up to, but not including, that of the next."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    @field_validator("from")
    @classmethod
    def _in_rising_order(cls, lowest: dict[str, float]) -> dict[str, float]:
        if not 1 <= len(lowest) <= MAX_GRADES:
            raise ValueError(f"give 1 to {MAX_GRADES} grades, each with its lowest value, as in {{S: 0, M: 60}}")
        for name in lowest:
            if not (0 < len(name) <= MAX_NAME_CHARACTERS and name.isprintable() and name == name.strip()):
                wanted = f"1 to {MAX_NAME_CHARACTERS} printable characters, with no space at either end"
                raise ValueError(f"the name {name[:60]!r} must be {wanted}")
        rising = sorted(lowest.items(), key=lambda grade: grade[1])
        for (first, value), (second, next_value) in pairwise(rising):
            if value == next_value:
                raise ValueError(f"{first} and {second} both begin at {value:g}. Give each grade its own value")
        return dict(rising)

    @property
    def lowest(self) -> dict[str, float]:
        """The lowest value of each grade, in rising order."""
        lowest: dict[str, float] = getattr(self, "from")
        return lowest

    @property
    def names(self) -> tuple[str, ...]:
        """The grades' names, in rising order."""
        return tuple(self.lowest)

    def require_column(self, columns: Sequence[str], is_calibrated: bool) -> None:
        """Raise ConfigError unless `by` names one of these columns, and that column holds numbers."""
        if self.by.endswith(("_mm", "_mm2")) and not is_calibrated:
            raise ConfigError(f"grades.by is {self.by}, which needs a calibration. Add one, or grade by pixels.")
        numbers = [column for column in columns if column not in NOT_NUMBERS]
        if self.by in numbers:
            return
        trouble = "holds no number" if self.by in columns else "is no column of this job's parts.csv"
        close = get_close_matches(self.by, numbers, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(numbers)}."
        if not (close or self.by in columns):
            hint += " A Python check's measurement needs that check, with the name in its `measures`."
        raise ConfigError(f"grades.by is {self.by[:80]}, which {trouble}. {hint}")

    def grade_of(self, part: Part) -> str | None:
        """Return the part's grade, or None. The value is rounded as in parts.csv, so the row agrees with its grade."""
        value = part.values_of([self.by])[self.by]
        if not (isinstance(value, Real) and math.isfinite(value)):
            return None
        shown = float(value) if self.by in part.measured else round(float(value), decimals_of(self.by))
        return next((name for name, lowest in reversed(self.lowest.items()) if shown >= lowest), None)
