"""A user's function as a check, and the columns that its measurements become."""

import copy
import math
import re
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from lastream.inspection.check import Check, CheckFunction, PartView
from lastream.inspection.check_source import source_hash
from lastream.inspection.columns import RESERVED_COLUMNS
from lastream.values.errors import InputError
from lastream.values.part import Observation
from lastream.values.verdict import Finding, Reason, Verdict

REASON_KEY = "reason"  # in a dict of measurements
MEASUREMENT_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,47}")  # so it is no formula, and needs no quoting
MOST_MEASUREMENTS = 200  # a name that changes from part to part must not fill the memory
MAX_REASON_LETTERS = 48  # so that a crop's name stays under 255 bytes
MAX_DETAIL_LETTERS = 200

CUSTOM = Reason.declare("custom", 24)  # every reason that a user's function makes up has this code
CHECK_ERROR = Reason.declare("check_error", 25)


class MeasuredColumns:
    """The columns that the user's checks have declared or returned so far.

    Each belongs to the first check to use it.
    """

    def __init__(self, built_in: Iterable[str]) -> None:
        self.names: tuple[str, ...] = ()
        self._taken = {*RESERVED_COLUMNS, *built_in}  # in lower case, as spreadsheets and the report ignore case
        self._owners: dict[str, FunctionCheck] = {}

    def claim(self, name: object, check: "FunctionCheck") -> None:
        """Reserve a column for a check. Raises ValueError, with the reason, if it cannot have one of that name."""
        if not (isinstance(name, str) and MEASUREMENT_NAME.fullmatch(name)):
            raise ValueError("a name must be up to 48 of A-Z, a-z, 0-9 and _, and begin with a letter")
        if owner := self._owners.get(name):
            if owner is not check:
                raise ValueError(f"the check {owner.name} has a measurement of that name too")
            return
        if name.lower() in self._taken:
            raise ValueError("parts.csv already has a column of that name")
        if len(self.names) >= MOST_MEASUREMENTS:
            raise ValueError(f"a job can have only {MOST_MEASUREMENTS} names, so use the same for every part")
        self._owners[name] = check
        self._taken.add(name.lower())
        self.names += (str(name),)


class FunctionCheck(Check):
    """A user's function. It gives None for a good part, a reason for a bad one, or a dict of measurements."""

    def __init__(self, function: CheckFunction, name: str = "") -> None:
        """Hash the function's source now, as its file may be edited later while this code goes on running."""
        self.function = function
        self.name: str = name or getattr(function, "__name__", type(function).__name__)
        self.source_hash = source_hash(function)
        self.declared = getattr(function, "measures", ())
        if not isinstance(self.declared, list | tuple):
            raise InputError(f'{self.name}.measures must be a list of names, as in ["level"], not {self.declared!r}.')
        self._measured = MeasuredColumns(())

    def __call__(self, view: PartView) -> str | Mapping[str, Any] | None:
        """Call the function, so that this check can be given to another job in its place."""
        return self.function(view)

    def measuring_into(self, measured: MeasuredColumns) -> "FunctionCheck":
        """Return a copy that adds its columns to one job's. Raises InputError if a declared name cannot be a column."""
        check = copy.copy(self)
        check._measured = measured
        for name in self.declared:
            try:
                measured.claim(name, check)
            except ValueError as error:
                raise InputError(f"{self.name}.measures has {name!r}, but {error}.") from None
        return check

    def examine(self, view: PartView) -> Observation:
        if not view.whole:
            return Observation({})
        try:
            answer = self.function(view)
        except (Exception, SystemExit) as error:
            return Observation({}, [self._error(f"raised {error!r}")])
        given = dict(answer) if isinstance(answer, Mapping) else {REASON_KEY: answer}
        reason = given.pop(REASON_KEY, None)
        values, errors = self._measurements(given)
        if not (reason is None or (isinstance(reason, str) and reason.strip())):
            errors.append(self._error(f"must return None, a reason as text or a dict of numbers, not {answer!r}"))
        if errors or reason is None:  # after an error, such as a NaN, the reason is not trusted either
            return Observation(values, errors[:1])
        return Observation(values, [Finding(Verdict.FAIL, _as_reason(reason), f"{self.name}: {_one_line(reason)}")])

    def _measurements(self, given: Mapping[Any, object]) -> tuple[dict[str, float], list[Finding]]:
        """Return the measurements that can be recorded, and a finding for each one that cannot."""
        values, errors = {}, []
        for name, value in given.items():
            try:
                self._measured.claim(name, self)
                values[name] = _as_number(value)
            except (ValueError, OverflowError) as error:
                errors.append(self._error(f"returned {name!r}, but {error}"))
        return values, errors

    def _error(self, what: str) -> Finding:
        return Finding(Verdict.UNKNOWN, CHECK_ERROR, f"the check {self.name} {_one_line(what)}")


def as_checks(functions: Iterable[CheckFunction]) -> list[FunctionCheck]:
    """Wrap the user's functions as checks. Raises InputError if they are not a list of functions."""
    listed = list(functions) if isinstance(functions, Iterable) else None
    if listed is None or not all(map(callable, listed)):
        raise InputError(f"checks must be a list of functions, as in checks=[is_bright], not {functions!r}.")
    return [each if isinstance(each, FunctionCheck) else FunctionCheck(each) for each in listed]


def _as_number(value: object) -> float:
    """Return a measurement as an int or a float, or raise ValueError.

    True and False are refused, as otherwise a part with {"is_good": False} would pass.
    """
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ValueError(f'its value must be a number, not {value!r}. To fail a part, give "{REASON_KEY}" a text')
    if not math.isfinite(value):
        raise ValueError(f"its value is {value}")
    return int(value) if isinstance(value, Integral) else float(value)


def _as_reason(answer: str) -> Reason:
    """Turn a check's answer into a one-word reason, as it goes into a file name and a space-separated list."""
    word = "_".join(re.findall(r"\w+", answer))[:MAX_REASON_LETTERS] or CUSTOM
    return Reason.declared.get(word) or Reason(word, CUSTOM.code)


def _one_line(text: str) -> str:
    return " ".join(text.split())[:MAX_DETAIL_LETTERS]
