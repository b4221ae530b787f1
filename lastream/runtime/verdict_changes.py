"""The verdicts in which a replay differs from its run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

Row = Mapping[str, str]

NO_VERDICT, NO_RECORD = "no verdict", "not seen"
SAME_PLACE = ("frame", "x_px", "y_px")


class Change(NamedTuple):
    part_id: str  # in the run, or in the replay for a part that the run did not see
    frame: str
    x_px: str
    y_px: str
    was: str
    now: str
    reasons_before: str
    reasons: str
    detail: str
    replay_part_id: str


@dataclass
class VerdictChanges:
    compared: int = 0
    changes: list[Change] = field(default_factory=list)

    def add(self, before: Row, now: Row) -> None:
        """A part that is missing from one table has an empty row there."""
        if not (before.get("verdict") or now.get("verdict")):
            return
        self.compared += 1
        was, is_now = ((row.get("verdict") or NO_VERDICT) if row else NO_RECORD for row in (before, now))
        if was != is_now:
            where = [(before or now).get(name) or "" for name in ("part_id", *SAME_PLACE)]
            why = [before.get("reasons") or "", *(now.get(name) or "" for name in ("reasons", "detail", "part_id"))]
            self.changes.append(Change._make([*where, was, is_now, *why]))


def verdict_changes(pairs: Iterable[tuple[Row | None, ...]]) -> VerdictChanges:
    """Parts are matched by where they were recorded, as one more object under a new recipe shifts every later id.

    What is left, as when the line was moved, is matched by id.
    """
    found = VerdictChanges()
    only_before: dict[tuple[str | None, ...], Row] = {}
    only_now: dict[tuple[str | None, ...], Row] = {}
    for pair in pairs:
        for row, unmatched in zip(pair, (only_before, only_now), strict=True):
            if row:
                place = tuple(map(row.get, SAME_PLACE))
                unmatched[place] = row
                if place in only_before and place in only_now:
                    found.add(only_before.pop(place), only_now.pop(place))
    by_id = {row["part_id"]: row for row in only_now.values()}
    for row in only_before.values():
        found.add(row, by_id.pop(row["part_id"], {}))
    for row in by_id.values():
        found.add({}, row)
    found.changes.sort(key=lambda change: int(change.part_id))
    return found
