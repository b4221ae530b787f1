"""Lays the passes of a gauge study out by appraiser, trial and part, and refuses a layout that cannot be right."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lastream.offline.reports.grr import order
from lastream.offline.reports.grr.passes import Label, Pass, usual_appraisers
from lastream.values.errors import InputError

USE_A_SHEET = "Write a sheet with --new-sheet FILE.csv, correct it, and give it with --sheet."
MOST_NAMED = 4  # in a message


@dataclass(frozen=True, slots=True)
class Layout:
    appraisers: list[str]
    parts: list[str]
    passes: np.ndarray  # of Pass, (appraisers, trials, parts)

    @property
    def trials(self) -> int:
        return self.passes.shape[1]

    def readings(self, column: str) -> np.ndarray:
        """NaN where a pass lacks the size."""
        return _readings(self.passes.flat, [column]).reshape(self.passes.shape)

    def all_readings(self, columns: Iterable[str]) -> np.ndarray:
        """With a last axis for those sizes that can tell one part from another."""
        passes = list(self.passes.flat)
        return _readings(passes, _varying_columns(passes, columns)).reshape(*self.passes.shape, -1)

    def describe(self, stray: order.StrayPass) -> str:
        found = self.passes[stray.appraiser, stray.round, stray.part]
        like = "is far from that part's other passes"
        if stray.looks_like is not None:
            like = f"measures like part {self.parts[stray.looks_like]}"
        return f"{found} should be part {self.parts[stray.part]}, but {like}"


def from_order(passes: Sequence[Pass], part_count: int, columns: Iterable[str]) -> Layout:
    """Each appraiser passed the same parts in the same order, round after round. Raises InputError."""
    by_appraiser: dict[str, list[Pass]] = {}
    for each, appraiser in zip(passes, usual_appraisers(passes), strict=True):
        by_appraiser.setdefault(appraiser, []).append(each)
    varying = _varying_columns(passes, columns)
    sequences = {appraiser: _readings(own, varying) for appraiser, own in by_appraiser.items()}
    if better := order.better_part_count(list(sequences.values()), part_count):
        raise InputError(f"The sizes repeat after every {better} passes, not {part_count}. Check --parts.")
    for appraiser, own in by_appraiser.items():
        _require_whole_rounds(appraiser, own, sequences[appraiser], part_count)
    rounds = {appraiser: len(own) // part_count for appraiser, own in by_appraiser.items()}
    if len(set(rounds.values())) > 1 or min(rounds.values()) < 2:
        made = _listed([f"{appraiser} made {count}" for appraiser, count in rounds.items()])
        need = f"Every appraiser must make the same number of rounds of {part_count} parts, and at least 2"
        raise InputError(f"{need}, but {made}. Each lot, or else each run folder, is an appraiser. {USE_A_SHEET}")
    grid = np.array(list(by_appraiser.values()), dtype=object).reshape(len(rounds), -1, part_count)
    layout = Layout(list(by_appraiser), [str(number + 1) for number in range(part_count)], grid)
    if varying and order.is_part_by_part(layout.all_readings(varying)):
        raise InputError(f"By the sizes, each part was passed several times in a row, not in rounds. {USE_A_SHEET}")
    if doubt := wrong_order(layout, varying):
        raise InputError(f"{doubt} {USE_A_SHEET}")
    return layout


def from_labels(labels: Mapping[Pass, Label]) -> Layout:
    """Raises InputError unless every appraiser passed every part equally often."""
    cells: dict[Label, list[Pass]] = {}
    for each, label in labels.items():
        cells.setdefault(label, []).append(each)
    appraisers = list(dict.fromkeys(label.appraiser for label in cells))
    parts = sorted({label.part for label in cells}, key=lambda name: (len(name), name))  # so that 10 follows 9
    trials = Counter(map(len, cells.values())).most_common(1)[0][0]
    counts = {Label(who, part): len(cells.get(Label(who, part), ())) for who in appraisers for part in parts}
    if odd := [f"{who} has {count} of part {part}" for (who, part), count in counts.items() if count != trials]:
        remedy = "Correct the sheet, make a missed pass again and add it, or empty the part's cells to leave it out"
        raise InputError(f"The study is unbalanced. Most have {trials} passes of a part, but {_listed(odd)}. {remedy}.")
    if trials < 2 or len(parts) < 2:
        has = f"this one has {len(parts)} and {trials}"
        raise InputError(f"A gauge study needs at least 2 parts, and 2 passes of each by each appraiser; {has}.")
    grid = np.array([[cells[Label(who, part)] for part in parts] for who in appraisers], dtype=object)
    return Layout(appraisers, parts, grid.transpose(0, 2, 1))


def wrong_order(layout: Layout, columns: Iterable[str]) -> str:
    """How the readings contradict the layout, if they plainly do."""
    readings = layout.all_readings(columns)
    if not readings.size:
        return ""
    if misplaced := order.slipped(order.strays(readings)):
        where = f"round {misplaced[0].round + 1} of {layout.appraisers[misplaced[0].appraiser]}"
        return f"The order of the parts slipped in {where}: {_listed(list(map(layout.describe, misplaced)), '; ')}."
    if order.is_shuffled(readings):
        return "The order of the parts changed: the rounds hold the same sizes, but in different orders."
    return ""


def _require_whole_rounds(appraiser: str, passes: Sequence[Pass], readings: np.ndarray, part_count: int) -> None:
    if not len(passes) % part_count:
        return
    cause = "A pass was missed or made twice, or --parts is wrong."
    if readings.size and (place := order.slip_place(readings, part_count)) is not None:
        if len(passes) % part_count == 1:
            cause = f"By the sizes, {passes[place]} is one too many."
        else:
            cause = f"By the sizes, part {place % part_count + 1} was missed in round {place // part_count + 1}."
    made = f"Appraiser {appraiser} made {len(passes)} passes, which are not whole rounds of {part_count} parts"
    raise InputError(f"{made}. {cause} {USE_A_SHEET}")


def _readings(passes: Iterable[Pass], columns: Sequence[str]) -> np.ndarray:
    """(passes, columns)."""
    return np.array([[each.sizes.get(column, math.nan) for column in columns] for each in passes])


def _varying_columns(passes: Sequence[Pass], columns: Iterable[str]) -> list[str]:
    """The sizes that every pass has, and that vary. With a NaN among them, the range is NaN."""
    return [column for column in columns if np.ptp(_readings(passes, [column])) > 0]


def _listed(texts: Sequence[str], separator: str = ", ") -> str:
    more = [f"and {len(texts) - MOST_NAMED} more"] if len(texts) > MOST_NAMED else []
    return separator.join([*texts[:MOST_NAMED], *more])
