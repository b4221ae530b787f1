"""The range of time that a report covers, and the time zone that it is shown in. Moments are POSIX seconds."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from lastream.values.errors import InputError


@dataclass(frozen=True, slots=True)
class Period:
    """A range of time that includes its start but not its end, so that consecutive shifts share no part."""

    start_s: float = -math.inf
    end_s: float = math.inf
    zone: tzinfo | None = None  # None stands for this computer's zone

    @classmethod
    def parse(cls, start: str | None, end: str | None, zone_name: str | None) -> "Period":
        """Read the options --from, --to and --zone. Raises InputError."""
        zone = None if zone_name is None else _parse_zone(zone_name)
        start_s = -math.inf if start is None else _parse_moment(start, zone, "--from")
        end_s = math.inf if end is None else _parse_moment(end, zone, "--to")
        if start_s >= end_s:
            raise InputError(f"--from {start} must be before --to {end}.")
        return cls(start_s, end_s, zone)

    def contains(self, moments_s: np.ndarray) -> np.ndarray:
        return (moments_s >= self.start_s) & (moments_s < self.end_s)

    def contains_moment(self, moment_s: float) -> bool:
        return self.start_s <= moment_s < self.end_s

    def clip(self, start_s: float, end_s: float) -> tuple[float, float]:
        """Clip an interval to the period. If they do not overlap, the start that is returned is after the end."""
        return max(start_s, self.start_s), min(end_s, self.end_s)

    def local(self, moment_s: float) -> datetime:
        return datetime.fromtimestamp(moment_s, UTC).astimezone(self.zone)

    def text(self, moment_s: float) -> str:
        return f"{self.local(moment_s):%Y-%m-%d %H:%M:%S %Z}"

    def zone_text(self, moment_s: float) -> str:
        local = self.local(moment_s)
        return f"{self.zone or local.tzname()} (UTC{local.isoformat()[-6:]})"


def _parse_zone(name: str) -> tzinfo:
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"--zone {name} is not a time zone. Give one such as Europe/Berlin or UTC.") from None


def _parse_moment(text: str, zone: tzinfo | None, option: str) -> float:
    try:
        given = datetime.fromisoformat(text.strip().upper())
        if not 1970 <= given.year < 3000:
            raise ValueError
        early, late = (given.replace(tzinfo=given.tzinfo or zone, fold=fold).timestamp() for fold in (0, 1))
    except (ValueError, OSError):
        forms = "2026-03-02, 2026-03-02T06:00 or 2026-03-02T06:00+01:00"
        raise InputError(f"{option} {text} is not a time. Write it as {forms}.") from None
    if early != late:
        raise InputError(f"{option} {text} is in the hour when the clocks change. Add its offset, such as +01:00.")
    return early
