"""Arranges the passes of a gauge study by appraiser, trial and part, and refuses a layout that cannot be right."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import mode

import numpy as np

from lastream.offline.reports.grr import order
from lastream.offline.reports.grr.passes import Pass, PassLabel, default_appraisers
from lastream.values.errors import InputError
from lastream.values.wording import counted

USE_A_SHEET = "Write a sheet with --new-sheet FILE.csv, correct it, and give it with --sheet."
MAX_NAMED = 4  # a message names up to this many passes or appraisers


@dataclass(frozen=True, slots=True)
class StudyLayout:
    """Which pass was which appraiser's trial of which part."""

    appraisers: list[str]
    parts: list[str]
    passes: np.ndarray  # of Pass, (appraisers, trials, parts)

    @property
    def trials(self) -> int:
        return self.passes.shape[1]

    def readings(self, column: str) -> np.ndarray:
        """Return one size as (appraisers, trials, parts), with NaN where a pass lacks it."""
        return _readings(self.passes.flat, [column]).reshape(self.passes.shape)

    def all_readings(self, columns: Iterable[str]) -> np.ndarray:
        """Return (appraisers, trials, parts, sizes), for those sizes that every pass has and that vary."""
        passes = list(self.passes.flat)
        return _readings(passes, _varying_columns(passes, columns)).reshape(*self.passes.shape, -1)

    def describe(self, stray: order.StrayPass) -> str:
        found = self.passes[stray.appraiser, stray.round, stray.part]
        like = "is far from that part's other passes"
        if stray.looks_like is not None:
            like = f"measures like part {self.parts[stray.looks_like]}"
        return f"{found} should be part {self.parts[stray.part]}, but {like}"


def from_order(passes: Sequence[Pass], part_count: int, columns: Iterable[str]) -> StudyLayout:
    """Lay out passes in which each appraiser kept one order of the parts, round after round. Raises InputError."""
    by_appraiser: dict[str, list[Pass]] = {}
    for each, appraiser in zip(passes, default_appraisers(passes), strict=True):
        by_appraiser.setdefault(appraiser, []).append(each)
    varying = _varying_columns(passes, columns)
    sequences = {appraiser: _readings(own, varying) for appraiser, own in by_appraiser.items()}
    if better_count := order.better_part_count(list(sequences.values()), part_count):
        raise InputError(f"The sizes repeat after every {better_count} passes, not {part_count}. Check --parts.")
    for appraiser, own in by_appraiser.items():
        _require_whole_rounds(appraiser, own, sequences[appraiser], part_count)
    rounds = {appraiser: len(own) // part_count for appraiser, own in by_appraiser.items()}
    if len(set(rounds.values())) > 1 or min(rounds.values()) < 2:
        made = _listed([f"{appraiser} made {count}" for appraiser, count in rounds.items()])
        need = f"Every appraiser must make the same number of rounds of {part_count} parts, and at least 2"
        raise InputError(f"{need}, but {made}. Each lot, or else each run folder, is an appraiser. {USE_A_SHEET}")
    grid = np.array(list(by_appraiser.values()), dtype=object).reshape(len(rounds), -1, part_count)
    layout = StudyLayout(list(by_appraiser), [str(number + 1) for number in range(part_count)], grid)
    if varying and order.is_part_by_part(layout.all_readings(varying)):
        raise InputError(f"By the sizes, each part was passed several times in a row, not in rounds. {USE_A_SHEET}")
    if doubt := describe_wrong_order(layout, varying):
        raise InputError(f"{doubt} {USE_A_SHEET}")
    return layout


def from_labels(labels: Mapping[Pass, PassLabel]) -> StudyLayout:
    """Lay out passes by a sheet's labels. Raises InputError unless each appraiser passed each part equally often."""
    cells: dict[PassLabel, list[Pass]] = {}
    for each, label in labels.items():
        cells.setdefault(label, []).append(each)
    appraisers = list(dict.fromkeys(label.appraiser for label in cells))
    parts = sorted({label.part for label in cells}, key=lambda name: (len(name), name))  # so that 10 follows 9
    trials = mode(len(passes) for passes in cells.values())
    counts = {PassLabel(who, part): len(cells.get(PassLabel(who, part), ())) for who in appraisers for part in parts}
    odd = [f"{who} has {count} of part {part}" for (who, part), count in counts.items() if count != trials]
    if odd:
        remedy = "Correct the sheet, make a missed pass again and add it, or empty the part's cells to leave it out"
        raise InputError(f"The study is unbalanced. Most have {trials} passes of a part, but {_listed(odd)}. {remedy}.")
    if trials < 2 or len(parts) < 2:
        has = f"this one has {counted(len(parts), 'part')} and {counted(trials, 'trial')}"
        raise InputError(f"A gauge study needs at least 2 parts, and 2 trials of each by each appraiser; {has}.")
    grid = np.array([[cells[PassLabel(who, part)] for part in parts] for who in appraisers], dtype=object)
    return StudyLayout(appraisers, parts, grid.transpose(0, 2, 1))


def describe_wrong_order(layout: StudyLayout, columns: Iterable[str]) -> str:
    """Say how the readings contradict the layout. The text is empty unless they plainly do."""
    readings = layout.all_readings(columns)
    if not readings.size:
        return ""
    misplaced = order.first_slipped_round(order.stray_passes(readings))
    if misplaced:
        where = f"round {misplaced[0].round + 1} of {layout.appraisers[misplaced[0].appraiser]}"
        evidence = _listed([layout.describe(stray) for stray in misplaced], "; ")
        return f"The order of the parts slipped in {where}: {evidence}."
    if order.is_shuffled(readings):
        return "The order of the parts changed: the rounds hold the same sizes, but in different orders."
    return ""


def _require_whole_rounds(appraiser: str, passes: Sequence[Pass], readings: np.ndarray, part_count: int) -> None:
    """Raise InputError unless the passes make whole rounds. If the sizes show the missed or extra pass, name it."""
    left_over = len(passes) % part_count
    if not left_over:
        return
    index = order.slip_index(readings, part_count) if readings.size else None
    if index is None:
        cause = "A pass was missed or made twice, or --parts is wrong."
    elif left_over == 1:
        cause = f"By the sizes, {passes[index]} is one too many."
    else:
        cause = f"By the sizes, part {index % part_count + 1} was missed in round {index // part_count + 1}."
    made = f"Appraiser {appraiser} made {len(passes)} passes, which are not whole rounds of {part_count} parts"
    raise InputError(f"{made}. {cause} {USE_A_SHEET}")


def _readings(passes: Iterable[Pass], columns: Sequence[str]) -> np.ndarray:
    """Return the sizes as (passes, columns), with NaN where a pass lacks one."""
    return np.array([[each.sizes.get(column, math.nan) for column in columns] for each in passes])


def _varying_columns(passes: Sequence[Pass], columns: Iterable[str]) -> list[str]:
    """Return the columns that vary and that every pass has. One NaN makes the range NaN, which fails the test."""
    return [column for column in columns if np.ptp(_readings(passes, [column])) > 0]


def _listed(texts: Sequence[str], separator: str = ", ") -> str:
    more = [f"and {len(texts) - MAX_NAMED} more"] if len(texts) > MAX_NAMED else []
    return separator.join([*texts[:MAX_NAMED], *more])
