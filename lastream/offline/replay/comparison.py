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
from lastream.outputs.run_folder import unwritable_error
from lastream.outputs.run_tables import TRIGGERS_FILE
from lastream.outputs.segments import segments
from lastream.outputs.table import csv_text
from lastream.outputs.table_reader import first_complete_frame, has_rotated, read_table
from lastream.values.errors import InputError

PartRow = Mapping[str, str]
Row = dict[str, str]

NO_VERDICT = "no verdict"  # the part has a row, but was not judged
NO_RECORD = "not seen"  # the part has no row
POSITION_COLUMNS = ("frame", "x_px", "y_px")
NEAR_FRAME_OFFSETS = (0, -1, 1)  # a slightly different centre may cross the line a frame apart
CLIP_MARGIN_SHARE = 0.5  # this share of record.around_s is not compared at each end of a clip

MAX_EXAMPLES = 5  # differing rows that are described, for each table
MAX_NAMED_COLUMNS = 4  # in the description of one row
NAMED_LAST = ("detail", "crop")  # these mostly follow from a change in another column
# These depend on how many parts came before, so they differ if the start of the recording is gone.
SEQUENCE_COLUMNS = ("part_id", "track_id", "uid", "crop", *BATCH_COLUMNS)
# Another job may give the same results. The measurements in LATE_COLUMN are unpacked, and compared one by one.
NOT_COMPARED = ("job_id", LATE_COLUMN)
KEY_COLUMNS = {"frames.csv": "frame", "circles.csv": "frame", "parts.csv": "part_id"}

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
    """How many verdicts were compared, and those that changed."""

    compared: int = 0
    changes: list[Change] = field(default_factory=list)

    def add(self, before: PartRow, now: PartRow) -> None:
        """Compare one part's rows in the run and the replay. If a table lacks the part, its row is empty."""
        if not (before.get("verdict") or now.get("verdict")):
            return
        self.compared += 1
        if _verdict_text(before) == _verdict_text(now):
            return
        located = before or now
        change = Change(
            part_id=located.get("part_id") or "",
            frame=located.get("frame") or "",
            x_px=located.get("x_px") or "",
            y_px=located.get("y_px") or "",
            was=_verdict_text(before),
            now=_verdict_text(now),
            reasons_before=before.get("reasons") or "",
            reasons=now.get("reasons") or "",
            detail=now.get("detail") or "",
            replay_part_id=now.get("part_id") or "",
        )
        self.changes.append(change)


@dataclass
class Differences:
    """How many frames, parts or triggers were compared and how many differ, with the first few described."""

    compared: int = 0
    differing: int = 0
    other_outcomes: int = 0  # triggers with another verdict or, for parts, the difference between the two counts
    examples: list[str] = field(default_factory=list)

    def add(self, label: str, difference: str | None) -> None:
        self.compared += 1
        if difference:
            self.differing += 1
            if len(self.examples) < MAX_EXAMPLES:
                self.examples.append(f"{label}: {difference}")


@dataclass
class Comparison:
    """All the differences between a run and its replay, and what could not be compared."""

    frames: Differences = field(default_factory=Differences)  # the circles of each frame
    parts: Differences = field(default_factory=Differences)
    triggers: Differences = field(default_factory=Differences)
    verdicts: VerdictChanges = field(default_factory=VerdictChanges)
    missing_frames: int = 0  # processed by the run, but not in its recording
    gaps: list[tuple[int, int]] = field(default_factory=list)  # the first and last frame of each gap
    unlogged_frames: int = 0  # in the recording, but not in the run's tables
    late_start: int = 0  # the first recorded frame, if the start of the recording is gone
    rotated: dict[str, float] = field(default_factory=dict)  # for each rotated table, the frame it is whole from

    @property
    def same(self) -> bool:
        return self.is_whole and not self.differs

    @property
    def same_outcome(self) -> bool:
        """Whether the whole run was compared and has the same count and verdicts, whatever else differs."""
        outcome_differs = self.verdicts.changes or self.parts.other_outcomes or self.triggers.other_outcomes
        return self.is_whole and not outcome_differs

    @property
    def is_whole(self) -> bool:
        """Whether every frame of the run could be compared."""
        return self.frames.compared > 0 and not (self.missing_frames or self.late_start or self.rotated)

    @property
    def differs(self) -> bool:
        return bool(self.frames.differing or self.parts.differing or self.triggers.differing or self.verdicts.changes)


def check_tables(run: Path) -> None:
    """Raise InputError if one of the run's tables is missing or unreadable, before a long replay is wasted."""
    for name in KEY_COLUMNS:
        next(_rows(run, name), None)


def late_start(run: Path) -> int:
    """Return the first recorded frame if the run had earlier ones, or else 0.

    A replay that starts late gives its parts other ids than the run did.
    """
    first_recorded = next((int(path.stem) for path in segments(run)), 0)
    first_logged = next((int(row["frame"]) for row in _rows(run, "frames.csv")), first_recorded)
    return first_recorded if has_rotated(run, "frames.csv") or first_logged < first_recorded else 0


def compare(run: Path, replay: Path, run_ended: bool, replay_ended: bool, start: int = 0) -> Comparison:
    """Compare the tables of a run and its replay. `start` is the run's `late_start`. Raises InputError.

    If the run was killed or the replay stopped, only the frames that both reached are compared.
    """
    rotated = {
        name: first_complete_frame(run, name) for name in ("frames.csv", "circles.csv") if has_rotated(run, name)
    }
    comparison = Comparison(late_start=start, rotated=rotated)
    _compare_frames(comparison, run, replay, run_ended, replay_ended)
    both_ended = run_ended and replay_ended
    if all((folder / TRIGGERS_FILE).exists() for folder in (run, replay)):
        _compare_triggers(comparison.triggers, run, replay, start)
    try:
        pairs = _part_pairs(run, replay, both_ended, start)
        if start:
            pairs = (tuple(_without_sequence_columns(row) if row else None for row in pair) for pair in pairs)
        _compare_parts(comparison.parts, pairs)
        comparison.verdicts = verdict_changes(_part_pairs(run, replay, both_ended, start))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{run / 'parts.csv'} is not as lastream wrote it: a part's place cannot be read.") from error
    return comparison


def compare_clips(run: Path, replay: Path, around_s: float) -> VerdictChanges:
    """Compare the verdicts of a run that recorded only the seconds round its rejects and faults. Raises InputError.

    A clip lacks what came before and after it, so the parts near its ends are left out.
    """
    try:
        frames = _frames_inside_clips(run, replay, CLIP_MARGIN_SHARE * around_s)

        def parts_in(folder: Path) -> Iterator[Row]:
            rows = _rows(folder, "parts.csv")
            return (row for row in rows if row["crossed"] == "true" and int(row["frame"]) in frames)

        return verdict_changes(zip_longest(parts_in(run), parts_in(replay)))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"The tables of {run} are not as lastream wrote them: a row cannot be read.") from error


def write_changes(folder: Path, changes: Sequence[Change]) -> None:
    """Write changes.csv into the replay's folder. Raises OutputError."""
    try:
        with (folder / CHANGES_FILE).open("xb") as file:
            file.write(csv_text([Change._fields, *changes]).encode())
    except OSError as error:
        raise unwritable_error(folder, error) from error


def verdict_changes(pairs: Iterable[tuple[PartRow | None, ...]]) -> VerdictChanges:
    """Find the verdicts that changed, given the rows of the run and of the replay side by side.

    Parts are matched by frame and position, not by id: one more object under a new recipe shifts every later id.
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
    for before, now in _match_moved_parts(only_before.values(), only_now.values()):
        found.add(before, now)
    found.changes.sort(key=lambda change: (int(change.frame), int(change.part_id)))
    return found


def _verdict_text(row: PartRow) -> str:
    if not row:
        return NO_RECORD
    return row.get("verdict") or NO_VERDICT


def _frames_inside_clips(run: Path, replay: Path, margin_s: float) -> set[int]:
    """Return the frames that were replayed, and lie at least `margin_s` from both ends of their clip."""
    replayed = _RowsByFrame(_rows(replay, "frames.csv"))

    def was_replayed(row: Row) -> bool:
        return bool(replayed.take(int(row["frame"])))

    inside = set[int]()
    for is_clip, rows in groupby(_rows(run, "frames.csv"), was_replayed):
        if is_clip:
            frames, times_s = zip(*((int(row["frame"]), float(row["time_s"])) for row in rows), strict=True)
            first = bisect_left(times_s, times_s[0] + margin_s)
            end = bisect_right(times_s, times_s[-1] - margin_s)
            inside.update(frames[first:end])
    return inside


def _match_moved_parts(before: Iterable[PartRow], now: Iterable[PartRow]) -> Iterator[tuple[PartRow, PartRow]]:
    """Pair up the parts whose positions are not exactly equal. A part with no match is paired with an empty row.

    Parts that overlap within a frame of each other are paired first. If the same ids are then left over on both sides,
    as when the counting line was moved, those are paired by id.
    """
    by_frame = defaultdict[int, list[PartRow]](list)
    for row in now:
        by_frame[int(row["frame"])].append(row)
    only_before: dict[str, PartRow] = {}
    for row in before:
        near = (other for offset in NEAR_FRAME_OFFSETS for other in by_frame.get(int(row["frame"]) + offset, ()))
        match = next((other for other in near if _overlap(row, other)), None)
        if match:
            by_frame[int(match["frame"])].remove(match)
            yield row, match
        else:
            only_before[row["part_id"]] = row
    only_now = {row["part_id"]: row for rows in by_frame.values() for row in rows}
    if only_before.keys() == only_now.keys():
        yield from ((row, only_now[part_id]) for part_id, row in only_before.items())
    else:
        yield from ((row, {}) for row in only_before.values())
        yield from (({}, row) for row in only_now.values())


def _overlap(one: PartRow, other: PartRow) -> bool:
    """Return whether the centre of each part lies within the other."""
    centres = [(float(row["x_px"]), float(row["y_px"])) for row in (one, other)]
    return 2 * math.dist(*centres) < min(float(row["outer_diameter_px"]) for row in (one, other))


def _compare_frames(comparison: Comparison, run: Path, replay: Path, run_ended: bool, replay_ended: bool) -> None:
    """Compare the circles of each frame, and note the frames that only the run or only the recording has."""

    def circles_in(folder: Path) -> _RowsByFrame:
        rows = _rows(folder, "circles.csv")
        return _RowsByFrame(map(_without_sequence_columns, rows) if comparison.late_start else rows)

    run_circles = circles_in(run)
    replay_circles = circles_in(replay)
    start = max([comparison.late_start, *comparison.rotated.values()])
    if start == math.inf:  # no whole frame is left in a rotated table
        return
    replayed = _RowsByFrame(row for row in _rows(replay, "frames.csv") if int(row["frame"]) >= start)
    in_gap = False
    for row in _rows(run, "frames.csv"):
        frame = int(row["frame"])
        if frame < start:
            continue
        if replayed.is_exhausted and not replay_ended:
            break
        was_in_gap = in_gap
        in_gap = not replayed.take(frame)
        if in_gap:
            comparison.missing_frames += 1
            gap_start = comparison.gaps.pop()[0] if was_in_gap else frame
            comparison.gaps.append((gap_start, frame))
            continue
        before = run_circles.take(frame)
        now = replay_circles.take(frame)
        if run_ended or not run_circles.is_exhausted:  # a killed run may not have written all its last circles
            comparison.frames.add(f"frame {frame}", _circles_difference(before, now))
    comparison.unlogged_frames = replayed.count_untaken()


def _compare_triggers(found: Differences, run: Path, replay: Path, start: int) -> None:
    """Compare the triggers, apart from their `detail`: it names parts by id, and is compared in parts.csv anyway."""
    replayed = _RowsByFrame(read_table(replay, TRIGGERS_FILE, "frame"))
    for before in read_table(run, TRIGGERS_FILE, "frame"):
        frame = int(before["frame"])
        rows = replayed.take(frame) if frame >= start else []
        if not rows:
            continue
        now = rows[0]
        found.add(f"trigger {before['frame']}", _row_difference(before | {"detail": now["detail"]}, now))
        if before["verdict"] != now["verdict"]:
            found.other_outcomes += 1


def _part_pairs(run: Path, replay: Path, both_ended: bool, start: int) -> Iterator[tuple[Row | None, ...]]:
    """Yield the rows of the two tables of parts side by side. The rows of a pair need not be of the same part."""
    tables = [_rows(folder, "parts.csv") for folder in (run, replay)]
    if both_ended and not start:
        return zip_longest(*tables)
    # Whichever stopped first, or started late, recorded the parts that were then in view as not crossed.
    counted = [(row for row in table if _is_counted(row) and int(row["frame"]) >= start) for table in tables]
    return zip_longest(*counted) if both_ended else zip(*counted, strict=False)


def _compare_parts(found: Differences, pairs: Iterator[tuple[Row | None, ...]]) -> None:
    """Compare the parts cell by cell. They are matched by id or, where the ids were removed, by position."""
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


def _without_sequence_columns(row: Row) -> Row:
    return {name: cell for name, cell in row.items() if name not in SEQUENCE_COLUMNS}


def _circles_difference(before: list[Row], now: list[Row]) -> str | None:
    if len(before) != len(now):
        return f"{len(before)} circles in the run, {len(now)} in the replay"
    return next(filter(None, map(_row_difference, before, now)), None)


def _row_difference(before: Row, now: Row) -> str | None:
    """Describe the cells that differ, or return None if none does.

    A column that only one side has is ignored, unless it is a Python check's measurement that the replay lacks.
    """
    measured_before = measurements_in(before)
    before = before | measured_before
    now = dict.fromkeys(measured_before, "") | now | measurements_in(now)
    changed = [name for name in before if name in now and before[name] != now[name] and name not in NOT_COMPARED]
    changed.sort(key=lambda name: name in NAMED_LAST)
    named = changed[:MAX_NAMED_COLUMNS]
    clauses = [f"{name} was {before[name] or 'empty'}, is {now[name] or 'empty'}" for name in named]
    if len(changed) > len(named):
        clauses.append(f"and {len(changed) - len(named)} more")
    return "; ".join(clauses) or None


class _RowsByFrame:
    """Hands out a table's rows frame by frame. The frames must be asked for in rising order."""

    def __init__(self, rows: Iterator[Row]) -> None:
        self._groups = ((frame, list(group)) for frame, group in groupby(rows, lambda row: int(row["frame"])))
        self._next = next(self._groups, None)
        self._passed_over = 0

    @property
    def is_exhausted(self) -> bool:
        return self._next is None

    def take(self, frame: int) -> list[Row]:
        """Return this frame's rows, if it has any, and pass over those of earlier frames."""
        while self._next and self._next[0] <= frame:
            number, rows = self._next
            self._next = next(self._groups, None)
            if number == frame:
                return rows
            self._passed_over += 1
        return []

    def count_untaken(self) -> int:
        """Count the frames that were passed over or never reached. This reads the table to its end."""
        return self._passed_over + (self._next is not None) + sum(1 for _ in self._groups)


def _rows(folder: Path, name: str) -> Iterator[Row]:
    return read_table(folder, name, KEY_COLUMNS[name])
