"""The verdicts in which a replay differs from its run."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

Row = Mapping[str, str]

NO_VERDICT, NO_RECORD = "no verdict", "not seen"
SAME_PLACE = ("frame", "x_px", "y_px")
NEAR_FRAMES = (0, -1, 1)  # a centre that is found otherwise may cross the line a frame apart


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

    If the same ids are left over on both sides, as when the line was moved, those are matched by id.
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
    for before, now in _match_the_rest(only_before.values(), only_now.values()):
        found.add(before, now)
    found.changes.sort(key=lambda change: (int(change.frame), int(change.part_id)))
    return found


def _match_the_rest(before: Iterable[Row], now: Iterable[Row]) -> Iterator[tuple[Row, Row]]:
    by_frame = defaultdict[int, list[Row]](list)
    for row in now:
        by_frame[int(row["frame"])].append(row)
    lost: dict[str, Row] = {}
    for row in before:
        near = (other for step in NEAR_FRAMES for other in by_frame.get(int(row["frame"]) + step, ()))
        if match := next((other for other in near if _overlap(row, other)), None):
            by_frame[int(match["frame"])].remove(match)
            yield row, match
        else:
            lost[row["part_id"]] = row
    new = {row["part_id"]: row for rows in by_frame.values() for row in rows}
    if lost.keys() == new.keys():
        yield from ((row, new[part_id]) for part_id, row in lost.items())
    else:
        yield from ((row, {}) for row in lost.values())
        yield from (({}, row) for row in new.values())


def _overlap(one: Row, other: Row) -> bool:
    """Whether the centre of each is within the other."""
    places = [(float(row["x_px"]), float(row["y_px"])) for row in (one, other)]
    return 2 * math.dist(*places) < min(float(row["outer_diameter_px"]) for row in (one, other))
