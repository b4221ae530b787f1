"""How the tables of a replay differ from those of its run, and which verdicts changed.

Tables are read as streams, so their length costs no memory.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, zip_longest
from pathlib import Path
from typing import NamedTuple

from lastream.inspection.columns import BATCH_COLUMNS, LATE_COLUMN
from lastream.outputs.own_checks import measurements_in
from lastream.outputs.run_folder import unwritable
from lastream.outputs.run_tables import TRIGGERS_FILE
from lastream.outputs.segments import segments
from lastream.outputs.table import csv_text
from lastream.outputs.table_reader import has_rotated, read_table, whole_from
from lastream.values.errors import InputError

PartRow = Mapping[str, str]
Row = dict[str, str]

NO_VERDICT, NO_RECORD = "no verdict", "not seen"
POSITION_COLUMNS = ("frame", "x_px", "y_px")
NEAR_FRAMES = (0, -1, 1)  # a slightly different centre may cross the line a frame apart
CUT_SHARE = 0.5  # of record.around_s, which is left out at each end of a clip

EXAMPLES = 5
NAMED_COLUMNS = 4
NAMED_LAST = ("detail", "crop")
NUMBERED = ("part_id", "track_id", "uid", "crop", *BATCH_COLUMNS)  # these depend on how many parts came before
# Another job may well judge alike, and late measurements are compared one by one.
NOT_COMPARED = ("job_id", LATE_COLUMN)
KEYS = {"frames.csv": "frame", "circles.csv": "frame", "parts.csv": "part_id"}

CHANGES_FILE = "changes.csv"


class Change(NamedTuple):
    """A verdict in which a replay differs from its run, as a row of changes.csv."""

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

    def add(self, before: PartRow, now: PartRow) -> None:
        """A part that is missing from one table has an empty row there."""
        if not (before.get("verdict") or now.get("verdict")):
            return
        self.compared += 1
        was, is_now = ((row.get("verdict") or NO_VERDICT) if row else NO_RECORD for row in (before, now))
        if was != is_now:
            where = [(before or now).get(name) or "" for name in ("part_id", *POSITION_COLUMNS)]
            why = [before.get("reasons") or "", *(now.get(name) or "" for name in ("reasons", "detail", "part_id"))]
            self.changes.append(Change._make([*where, was, is_now, *why]))


@dataclass
class Differences:
    compared: int = 0
    differing: int = 0
    other_outcomes: int = 0  # of those, the ones that differ in a verdict or in being counted
    examples: list[str] = field(default_factory=list)

    def add(self, label: str, difference: str | None) -> None:
        self.compared += 1
        if difference:
            self.differing += 1
            if len(self.examples) < EXAMPLES:
                self.examples.append(f"{label}: {difference}")


@dataclass
class Comparison:
    frames: Differences = field(default_factory=Differences)  # the circles of each frame
    parts: Differences = field(default_factory=Differences)
    triggers: Differences = field(default_factory=Differences)
    verdicts: VerdictChanges = field(default_factory=VerdictChanges)
    missing_frames: int = 0  # processed by the run, but not in its recording
    gaps: list[tuple[int, int]] = field(default_factory=list)  # the first and last frame of each gap
    unlogged_frames: int = 0  # in the recording, but not in the run's tables
    late_start: int = 0  # the first recorded frame, if the start of the recording is gone
    rotated: dict[str, float] = field(default_factory=dict)  # tables that are whole only from this frame on

    @property
    def same(self) -> bool:
        return self.is_whole and not self.differs

    @property
    def same_outcome(self) -> bool:
        """All of the run was compared, and it has the same count and verdicts, whatever else differs."""
        return self.is_whole and not (
            self.verdicts.changes or self.parts.other_outcomes or self.triggers.other_outcomes
        )

    @property
    def is_whole(self) -> bool:
        return self.frames.compared > 0 and not (self.missing_frames or self.late_start or self.rotated)

    @property
    def differs(self) -> bool:
        return bool(self.frames.differing or self.parts.differing or self.triggers.differing or self.verdicts.changes)


def check_tables(run: Path) -> None:
    """Raises InputError now, rather than after a long replay, if a table is missing or is not ours."""
    for name in KEYS:
        next(_rows(run, name), None)


def late_start(run: Path) -> int:
    """The first recorded frame if the run had earlier ones, else 0. A replay then numbers its parts differently."""
    recorded = next((int(path.stem) for path in segments(run)), 0)
    logged = next((int(row["frame"]) for row in _rows(run, "frames.csv")), recorded)
    return recorded if has_rotated(run, "frames.csv") or logged < recorded else 0


def compare(run: Path, replay: Path, run_ended: bool, replay_ended: bool, start: int = 0) -> Comparison:
    """If either was cut off (the run killed, the replay stopped), only what both got to is compared.

    `start` is the run's `late_start`.
    """
    rotated = {name: whole_from(run, name) for name in ("frames.csv", "circles.csv") if has_rotated(run, name)}
    comparison = Comparison(late_start=start, rotated=rotated)
    _compare_frames(comparison, run, replay, run_ended, replay_ended)
    whole = run_ended and replay_ended
    if all((folder / TRIGGERS_FILE).exists() for folder in (run, replay)):
        _compare_triggers(comparison.triggers, run, replay, start)
    try:
        pairs = _part_pairs(run, replay, whole, start)
        if start:
            pairs = (tuple(row and _unnumbered(row) for row in pair) for pair in pairs)
        _compare_parts(comparison.parts, pairs)
        comparison.verdicts = verdict_changes(_part_pairs(run, replay, whole, start))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{run / 'parts.csv'} is not as lastream wrote it: a part's place cannot be read.") from error
    return comparison


def compare_clips(run: Path, replay: Path, around_s: float) -> VerdictChanges:
    """For a recording of only the seconds round rejects and faults.

    A clip lacks what came before and after it. So only verdicts are compared, and not those near a cut.
    """
    replayed, margin_s, settled = _ByFrame(_rows(replay, "frames.csv")), CUT_SHARE * around_s, set[int]()
    try:
        clips = groupby(_rows(run, "frames.csv"), lambda row: bool(replayed.take(int(row["frame"]))))
        for is_kept, rows in clips:
            if is_kept:
                frames, times_s = zip(*((int(row["frame"]), float(row["time_s"])) for row in rows), strict=True)
                first, end = bisect_left(times_s, times_s[0] + margin_s), bisect_right(times_s, times_s[-1] - margin_s)
                settled.update(frames[first:end])
        tables = (_rows(folder, "parts.csv") for folder in (run, replay))
        parts = ((row for row in rows if row["crossed"] == "true" and int(row["frame"]) in settled) for rows in tables)
        return verdict_changes(zip_longest(*parts))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"The tables of {run} are not as lastream wrote them: a row cannot be read.") from error


def write_changes(folder: Path, changes: Sequence[Change]) -> None:
    """changes.csv, which is written once, at the end. Raises OutputError."""
    try:
        with (folder / CHANGES_FILE).open("xb") as file:
            file.write(csv_text([Change._fields, *changes]).encode())
    except OSError as error:
        raise unwritable(folder, error) from error


def verdict_changes(pairs: Iterable[tuple[PartRow | None, ...]]) -> VerdictChanges:
    """Parts are matched by where they were recorded, as one more object under a new recipe shifts every later id.

    If the same ids are left over on both sides, as when the line was moved, those are matched by id.
    """
    found = VerdictChanges()
    only_before: dict[tuple[str | None, ...], PartRow] = {}
    only_now: dict[tuple[str | None, ...], PartRow] = {}
    for pair in pairs:
        for row, unmatched in zip(pair, (only_before, only_now), strict=True):
            if row:
                position = tuple(map(row.get, POSITION_COLUMNS))
                unmatched[position] = row
                if position in only_before and position in only_now:
                    found.add(only_before.pop(position), only_now.pop(position))
    for before, now in _match_the_rest(only_before.values(), only_now.values()):
        found.add(before, now)
    found.changes.sort(key=lambda change: (int(change.frame), int(change.part_id)))
    return found


def _match_the_rest(before: Iterable[PartRow], now: Iterable[PartRow]) -> Iterator[tuple[PartRow, PartRow]]:
    by_frame = defaultdict[int, list[PartRow]](list)
    for row in now:
        by_frame[int(row["frame"])].append(row)
    lost: dict[str, PartRow] = {}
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


def _overlap(one: PartRow, other: PartRow) -> bool:
    """Whether the centre of each is within the other."""
    centres = [(float(row["x_px"]), float(row["y_px"])) for row in (one, other)]
    return 2 * math.dist(*centres) < min(float(row["outer_diameter_px"]) for row in (one, other))


def _compare_frames(comparison: Comparison, run: Path, replay: Path, run_ended: bool, replay_ended: bool) -> None:
    tables = [_rows(folder, "circles.csv") for folder in (run, replay)]
    circles = [_ByFrame(map(_unnumbered, table) if comparison.late_start else table) for table in tables]
    start = max([comparison.late_start, *comparison.rotated.values()])
    if start == math.inf:
        return
    replayed, in_gap = _ByFrame(row for row in _rows(replay, "frames.csv") if int(row["frame"]) >= start), False
    for row in _rows(run, "frames.csv"):
        frame = int(row["frame"])
        if frame < start:
            continue
        if replayed.exhausted and not replay_ended:
            break
        was_in_gap, in_gap = in_gap, not replayed.take(frame)
        if in_gap:
            comparison.missing_frames += 1
            comparison.gaps.append((comparison.gaps.pop()[0] if was_in_gap else frame, frame))
            continue
        before, now = circles[0].take(frame), circles[1].take(frame)
        if run_ended or not circles[0].exhausted:
            comparison.frames.add(f"frame {frame}", _circles_difference(before, now))
    comparison.unlogged_frames = replayed.count_untaken()


def _compare_triggers(found: Differences, run: Path, replay: Path, start: int) -> None:
    """A detail names parts by their ids, and is in parts.csv too."""
    replayed = _ByFrame(read_table(replay, TRIGGERS_FILE, "frame"))
    for row in read_table(run, TRIGGERS_FILE, "frame"):
        if int(row["frame"]) >= start and (again := replayed.take(int(row["frame"]))):
            found.add(f"trigger {row['frame']}", _row_difference(row | {"detail": again[0]["detail"]}, again[0]))
            found.other_outcomes += row["verdict"] != again[0]["verdict"]


def _part_pairs(run: Path, replay: Path, whole: bool, start: int) -> Iterator[tuple[Row | None, ...]]:
    """The two tables side by side. The rows of a pair need not be of the same part."""
    tables = [_rows(folder, "parts.csv") for folder in (run, replay)]
    if whole and not start:
        return zip_longest(*tables)
    # Whichever stopped first, or started late, recorded its parts in view as not crossed.
    crossed = (
        (row for row in table if row.get("crossed") == "true" and int(row["frame"]) >= start) for table in tables
    )
    return zip_longest(*crossed) if whole else zip(*crossed, strict=False)


def _compare_parts(found: Differences, pairs: Iterator[tuple[Row | None, ...]]) -> None:
    only_before: dict[str, Row] = {}
    only_now: dict[str, Row] = {}
    more_counted = 0  # by the replay
    for before, now in pairs:
        more_counted += _is_counted(now) - _is_counted(before)
        for row, unmatched in ((before, only_before), (now, only_now)):
            if row:
                part_id = row.get("part_id") or _position_text(row)
                unmatched[part_id] = row
                if part_id in only_before and part_id in only_now:
                    found.add(f"part {part_id}", _row_difference(only_before.pop(part_id), only_now.pop(part_id)))
    for unmatched, where in ((only_before, "run"), (only_now, "replay")):
        for part_id in unmatched:
            found.add(f"part {part_id}", f"only in the {where}")
    found.other_outcomes = abs(more_counted)


def _is_counted(part: Row | None) -> bool:
    return part is not None and part.get("crossed") == "true"


def _position_text(part: Row) -> str:
    return f"at x {float(part['x_px']):.0f}, y {float(part['y_px']):.0f} in frame {part['frame']}"


def _unnumbered(row: Row) -> Row:
    return {name: cell for name, cell in row.items() if name not in NUMBERED}


def _circles_difference(before: list[Row], now: list[Row]) -> str | None:
    if len(before) != len(now):
        return f"{len(before)} circles in the run, {len(now)} in the replay"
    return next(filter(None, map(_row_difference, before, now)), None)


def _row_difference(before: Row, now: Row) -> str | None:
    """A check's measurement that the replay lacks is a difference, but any other column that one side lacks is not."""
    measured = measurements_in(before)
    before, now = before | measured, dict.fromkeys(measured, "") | now | measurements_in(now)
    changed = [name for name in before if name in now and before[name] != now[name] and name not in NOT_COMPARED]
    changed.sort(key=lambda name: name in NAMED_LAST)
    told = [f"{name} was {before[name] or 'empty'}, is {now[name] or 'empty'}" for name in changed[:NAMED_COLUMNS]]
    more = [f"and {len(changed) - NAMED_COLUMNS} more"] if len(changed) > NAMED_COLUMNS else []
    return "; ".join(told + more) or None


class _ByFrame:
    """A table's rows, to be taken for one frame after another."""

    def __init__(self, rows: Iterator[Row]) -> None:
        self._groups = ((frame, list(group)) for frame, group in groupby(rows, lambda row: int(row["frame"])))
        self._next = next(self._groups, None)
        self._passed_over = 0

    @property
    def exhausted(self) -> bool:
        return self._next is None

    def take(self, frame: int) -> list[Row]:
        while self._next and self._next[0] <= frame:
            (number, rows), self._next = self._next, next(self._groups, None)
            if number == frame:
                return rows
            self._passed_over += 1
        return []

    def count_untaken(self) -> int:
        return self._passed_over + (self._next is not None) + sum(1 for _ in self._groups)


def _rows(folder: Path, name: str) -> Iterator[Row]:
    return read_table(folder, name, KEYS[name])
