"""How the tables of a replay differ from those of its run. Tables are read as streams, so length costs no memory."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, zip_longest
from pathlib import Path

from lastream.errors import InputError
from lastream.runtime.verdict_changes import VerdictChanges, verdict_changes

Row = dict[str, str]

EXAMPLES = 5
NAMED_COLUMNS = 4
WORDY = ("detail", "crop")
KEYS = {"frames.csv": "frame", "circles.csv": "frame", "parts.csv": "part_id"}


@dataclass
class Differences:
    compared: int = 0
    differing: int = 0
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
    verdicts: VerdictChanges = field(default_factory=VerdictChanges)
    missing_frames: int = 0  # processed by the run, but not in its recording
    gaps: list[tuple[int, int]] = field(default_factory=list)  # the first and last frame of each stretch of them
    unlogged_frames: int = 0  # in the recording, but not in the run's tables

    @property
    def same(self) -> bool:
        return self.frames.compared > 0 and not (self.differs or self.missing_frames)

    @property
    def differs(self) -> bool:
        return bool(self.frames.differing or self.parts.differing or self.verdicts.changes)


def check_tables(run: Path) -> None:
    """Raises InputError now, rather than after a long replay, if a table is missing or is not ours."""
    for name in KEYS:
        next(_rows(run / name), None)


def compare(run: Path, replay: Path, run_ended: bool, replay_ended: bool) -> Comparison:
    """If either was cut off (the run killed, the replay stopped), only what both got to is compared."""
    comparison = Comparison()
    circles = [_ByFrame(folder / "circles.csv") for folder in (run, replay)]
    replayed, in_gap = _ByFrame(replay / "frames.csv"), False
    for row in _rows(run / "frames.csv"):
        frame = int(row["frame"])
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
    whole = run_ended and replay_ended
    _compare_parts(comparison.parts, _part_pairs(run, replay, whole))
    try:
        comparison.verdicts = verdict_changes(_part_pairs(run, replay, whole))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{run / 'parts.csv'} is not as lastream wrote it: a part's place cannot be read.") from error
    return comparison


def _part_pairs(run: Path, replay: Path, whole: bool) -> Iterator[tuple[Row | None, ...]]:
    """The two tables side by side. The rows of a pair need not be of the same part."""
    tables = [_rows(folder / "parts.csv") for folder in (run, replay)]
    if whole:
        return zip_longest(*tables)
    # Whichever stopped first recorded its parts in view as not crossed.
    return zip(*((row for row in table if row.get("crossed") == "true") for table in tables), strict=False)


def _compare_parts(found: Differences, pairs: Iterator[tuple[Row | None, ...]]) -> None:
    only_before: dict[str, Row] = {}
    only_now: dict[str, Row] = {}
    for before, now in pairs:
        for row, unmatched in ((before, only_before), (now, only_now)):
            if row:
                part_id = row["part_id"]
                unmatched[part_id] = row
                if part_id in only_before and part_id in only_now:
                    found.add(f"part {part_id}", _row_difference(only_before.pop(part_id), only_now.pop(part_id)))
    for unmatched, where in ((only_before, "run"), (only_now, "replay")):
        for part_id in unmatched:
            found.add(f"part {part_id}", f"only in the {where}")


def _circles_difference(before: list[Row], now: list[Row]) -> str | None:
    if len(before) != len(now):
        return f"{len(before)} circles in the run, {len(now)} in the replay"
    return next(filter(None, map(_row_difference, before, now)), None)


def _row_difference(before: Row, now: Row) -> str | None:
    changed = [name for name in before if name in now and before[name] != now[name]]
    changed.sort(key=lambda name: name in WORDY)
    told = [f"{name} was {before[name] or 'empty'}, is {now[name] or 'empty'}" for name in changed[:NAMED_COLUMNS]]
    more = [f"and {len(changed) - NAMED_COLUMNS} more"] if len(changed) > NAMED_COLUMNS else []
    return "; ".join(told + more) or None


class _ByFrame:
    """A table's rows, to be taken for one frame after another."""

    def __init__(self, path: Path) -> None:
        self._groups = ((frame, list(rows)) for frame, rows in groupby(_rows(path), lambda row: int(row["frame"])))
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


def _rows(path: Path) -> Iterator[Row]:
    """Whole lines only: a power cut can leave half of one."""
    key = KEYS[path.name]
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(line for line in file if line.endswith(("\n", "\r")))
            if key not in (reader.fieldnames or ()):
                raise ValueError(f"its first line has no column '{key}'")
            for row in reader:
                if not (row[key] or "").isdecimal():
                    raise ValueError(f"line {reader.line_num} has '{row[key]}' for its {key}")
                yield row
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} is not as lastream wrote it: {error}.") from error
