"""What is wrong with a setting, in words that name the key, the value and what is allowed."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, get_args

from pydantic_core import ErrorDetails

from lastream.config.sections import Config
from lastream.sources import safe_name

Place = tuple[str | int, ...]

SECRET_KEY = re.compile(r"pass|secret|token", re.IGNORECASE)


def describe(problem: ErrorDetails) -> str:
    place, kind = problem["loc"], problem["type"]
    key, value = dotted(place), shown(place, problem["input"])
    if kind == "extra_forbidden":
        allowed = _keys_at(place[:-1])
        hint = _hint(str(place[-1]), allowed)
        return f"unknown key {key} (set to {value}).{hint} The keys here are {', '.join(allowed)}."
    if kind == "missing":
        return f"{key} is missing from {value}."
    if kind == "model_type":
        keys = ", ".join(_keys_at(place))
        space = " Put a plain space after the colon." if re.match(r"\w+:(?![ /])", str(problem["input"])) else ""
        return f"{key} is {value}, but must hold `key: value` lines with the keys {keys}.{space}"
    if kind == "value_error":
        return f"in {key}, {problem['ctx']['error']}."
    if kind == "bool_parsing":
        return f"{key} is {value}, but should be true or false."
    allowed_text = problem["msg"].partition(", unable to")[0].replace("valid integer", "whole number")
    comma = " Write numbers with a decimal point and no commas." if re.fullmatch(r"-?[\d.]+,[\d,.]+", value) else ""
    return f"{key} is {value}, but {re.sub(r'^[A-Z][a-z]+ (?=should)', '', allowed_text)}.{comma}"


def _hint(key: str, allowed: list[str]) -> str:
    if allowed == ["min", "max"] and key.lower() in ("nominal", "tolerance", "tol", "target"):
        return " Write 20 +/- 0.1 as {min: 19.9, max: 20.1}."
    if key.isdecimal():
        return " Is it the rest of a number? Write numbers with a decimal point."
    if ":" in key:
        return " Put a plain space after the colon."
    homes = [name for name in Config.model_fields if key in _keys_at((name,))]
    close = [] if homes else get_close_matches(key.lower(), allowed, n=1)
    return f" It belongs under {' or '.join(homes)}." if homes else f" Did you mean {close[0]}?" if close else ""


def _keys_at(place: Place) -> list[str]:
    model: Any = Config
    for name in place:
        if isinstance(name, str):
            annotation = model.model_fields[name].annotation
            options = (annotation, *get_args(annotation))
            model = next(option for option in options if hasattr(option, "model_fields"))
    return [field.alias or name for name, field in model.model_fields.items()]


def located(origin: str, place: Place, lines: Mapping[Place, int]) -> str:
    known = [lines[place[:length]] for length in range(1, len(place) + 1) if place[:length] in lines]
    return f"{origin}, line {known[-1]}: " if known else f"{origin}: "


def dotted(place: Place) -> str:
    return ".".join(map(str, place)) or "the configuration"


def shown(place: Place, value: object) -> str:
    if value is None or value == "":
        return "empty"
    text = str(value).replace("'", "")
    if SECRET_KEY.search(dotted(place)) or (isinstance(value, dict | list) and SECRET_KEY.search(text)):
        return "***"
    text = " ".join(map(safe_name, text.split()))
    return text if len(text) <= 80 else f"{text[:77]}..."
