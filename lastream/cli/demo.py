"""`lastream demo`: builds a job for simulated washers, runs it, and compares its verdicts with the truth."""

import csv
import math
from collections import Counter
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lastream.cli.options import MaxFrames, NoDisplay, Out, Record, WebPort, get_ready, require_opencv
from lastream.cli.terminal import note, say
from lastream.values.verdict import Verdict
from lastream.values.wording import counted

if TYPE_CHECKING:
    from lastream.config import Config
    from lastream.inspection.appearance.file import AppearanceFile
    from lastream.simulation.belt import Belt, SimulatedPart

HEADLESS_FRAMES = 480  # the length of the demo if it has no window or page
TAUGHT_PARTS = 60
FACE_MARKS = ("stain", "scratch")
MM_PER_PX = 0.25
DIAMETER_MM = 20
RECIPE = {
    "outer_diameter_mm": {"min": 19.8, "max": 20.2},
    "inner_diameter_mm": {"min": 9.8, "max": 10.2},
    "bore_offset_mm": {"max": 0.25},
    "roundness_mm": {"max": 0.4},
    "rim_defect_mm": {"max": 0.3},
}


class TruthComparison(NamedTuple):
    """How a run's verdicts compare with the simulator's truth."""

    good: Counter[str]  # the good parts, by verdict
    bad: Counter[str]
    extra: int  # records that match no part, or a part that already had a record
    missed: int  # parts with no record; known only if the belt ran to its end

    @property
    def is_safe(self) -> bool:
        """Whether no mistake could reach a customer. A rejected good part is only waste."""
        return not (self.bad[Verdict.PASS] or self.extra or self.missed)


def demo(
    out: Out = None,
    no_display: NoDisplay = False,
    record: Record = False,
    max_frames: MaxFrames = None,
    web: WebPort = None,
) -> None:
    """Inspect washers on a simulated belt, with nothing to set up. With no window or web page it ends after 8 s."""
    require_opencv()
    from lastream.cli.watching import run_to_end
    from lastream.config.job import Job
    from lastream.config.version import Version
    from lastream.outputs.run_folder import check_unused
    from lastream.simulation.belt import Belt
    from lastream.sources import open_source
    from lastream.station.run import RunOptions

    check_unused(out)
    with_window = get_ready(not no_display, gauging=True)
    note(f"Learning the appearance of {TAUGHT_PARTS} good washers. The size limits are those of a drawing.")
    config = demo_config(None if with_window or web else HEADLESS_FRAMES)
    job = Job(Version(config, "demo"))
    options = RunOptions("demo", out, record, max_frames=max_frames, web_port=web)
    run, totals = run_to_end(open_source("sim:", belt=config.simulator), job, options, with_window)
    run.raise_failure(totals)
    ran_to_the_end = totals.ended == "end of source"
    _print_comparison(compare_with_truth(run.folder, Belt(config.simulator), ran_to_the_end))


def demo_config(frames: int | None) -> "Config":
    """Return the demo's job. Every fault is well beyond the recipe's limits, so each part has one right verdict."""
    from lastream.config import parse_config
    from lastream.simulation.settings import FAULTS

    diameter_px = DIAMETER_MM / MM_PER_PX
    belt = {"seed": 6, "colour": True, "parts_in_view": 14, "frames": frames, "end_empty": frames is not None}
    washers = {"mm_per_px": MM_PER_PX, "min_diameter_px": diameter_px, "max_diameter_px": diameter_px}
    faults = {"bad_share": 0.25, "min_fault_px": 3, "max_fault_px": 5, "faults": [*FAULTS, *3 * FACE_MARKS]}
    sections = {"simulator": belt | washers | faults, "calibration": {"mm_per_px": MM_PER_PX}}
    endless_good_belt = belt | washers | {"frames": None, "end_empty": False}
    look = _learn_look(parse_config({"simulator": endless_good_belt}, "the demo"))
    return parse_config(sections | {"part": RECIPE | {"appearance": {"model": look}}}, "the demo")


def _learn_look(config: "Config") -> "AppearanceFile":
    """Train an appearance model as `teach` does, on pictures of simulated belts that carry only good washers."""
    from lastream.inspection.appearance.file import AppearanceFile
    from lastream.inspection.appearance.training import train
    from lastream.inspection.checks.appearance import specimen_of
    from lastream.pipeline import Pipeline
    from lastream.simulation.belt import Belt
    from lastream.teaching.samples import SampleCollector

    seen = SampleCollector(config, TAUGHT_PARTS)
    seeds = count(config.simulator.seed + 1)
    pipeline = Pipeline(seen.job)
    while not seen.has_enough:
        belt = Belt(config.simulator.model_copy(update={"seed": next(seeds), "start_fill": 1.0}))
        for part in pipeline.inspect(belt.render(0)).parts:
            seen.add(part, "")
    return AppearanceFile.of(train([specimen_of(sample.view) for sample in seen.samples if sample.view]).model)


def compare_with_truth(folder: Path, belt: "Belt", to_the_end: bool) -> TruthComparison:
    """Compare the parts that crossed the line, as parts.csv has them, with the simulator's truth."""
    from lastream.outputs.run_tables import PartsTable

    good = Counter[str]()
    bad = Counter[str]()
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
                verdicts = bad if part.fault else good
                verdicts[row["verdict"]] += 1
    missed = len({part.key for part in belt.parts} - recorded) if to_the_end else 0
    return TruthComparison(good, bad, extra, missed)


def _print_comparison(truth: TruthComparison) -> None:
    good = f"{truth.good[Verdict.PASS]:,} of {counted(truth.good.total(), 'good part')}"
    bad = f"{truth.bad[Verdict.PASS]:,} of {counted(truth.bad.total(), 'bad one')}"
    style = "bold green" if truth.is_safe else "bold red"
    say(f"Truth    {good} passed, and {bad}, by the simulator's own list", style)
    if truth.missed or truth.extra:
        say(f"         {counted(truth.missed, 'part')} with no verdict, {counted(truth.extra, 'verdict')} too many")


def _part_at(belt: "Belt", frame: int, x: float, y: float) -> "SimulatedPart | None":
    near = (placed for placed in belt.placed(frame) if math.hypot(placed.x - x, placed.y - y) < placed.part.reach_px)
    return next((placed.part for placed in near), None)
