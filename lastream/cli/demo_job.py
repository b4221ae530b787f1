"""The demo's job, and its verdicts beside the simulator's truth."""

import csv
import math
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from lastream.config import Config, parse_config
from lastream.outputs.run_tables import PartsTable
from lastream.simulation.belt import Belt, SimulatedPart
from lastream.verdict import Verdict

MM_PER_PX, DIAMETER_MM = 0.25, 20
RECIPE = {
    "outer_diameter_mm": {"min": 19.8, "max": 20.2},
    "inner_diameter_mm": {"min": 9.8, "max": 10.2},
    "bore_offset_mm": {"max": 0.25},
    "roundness_mm": {"max": 0.4},
    "rim_defect_mm": {"max": 0.3},
}


class Score(NamedTuple):
    good: Counter[str]  # the good parts, by verdict
    bad: Counter[str]
    extra: int  # records of no part, or of one that already had a record
    missed: int  # parts with no record; known only if the belt ran to its end

    @property
    def sound(self) -> bool:
        """A good part that is held back is waste; anything else that is wrong could reach a customer."""
        return not (self.bad[Verdict.PASS] or self.extra or self.missed)


def demo_config(frames: int | None) -> Config:
    """Every fault is well beyond the recipe's limits, so each part has one right verdict."""
    diameter_px = DIAMETER_MM / MM_PER_PX
    belt = {"seed": 6, "colour": True, "parts_in_view": 14, "frames": frames, "end_empty": frames is not None}
    washers = {"mm_per_px": MM_PER_PX, "min_diameter_px": diameter_px, "max_diameter_px": diameter_px}
    faults = {"bad_share": 0.25, "min_fault_px": 3, "max_fault_px": 5}
    sections = {"simulator": belt | washers | faults, "calibration": {"mm_per_px": MM_PER_PX}, "part": RECIPE}
    return parse_config(sections, "the demo")


def score(folder: Path, belt: Belt, to_the_end: bool) -> Score:
    """Of the parts that crossed the line, as the run's own table has them."""
    good, bad = Counter[str](), Counter[str]()
    recorded: set[tuple[int, int]] = set()
    extra = 0
    with (folder / PartsTable.name).open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            if row["crossed"] != "true":
                continue
            part = _part_at(belt, int(row["frame"]), float(row["x_px"]), float(row["y_px"]))
            if part is None or part.key in recorded:
                extra += 1
            else:
                recorded.add(part.key)
                (bad if part.fault else good)[row["verdict"]] += 1
    return Score(good, bad, extra, len({part.key for part in belt.parts} - recorded) if to_the_end else 0)


def _part_at(belt: Belt, frame: int, x: float, y: float) -> SimulatedPart | None:
    near = (placed for placed in belt.placed(frame) if math.hypot(placed.x - x, placed.y - y) < placed.part.reach_px)
    return next((placed.part for placed in near), None)
