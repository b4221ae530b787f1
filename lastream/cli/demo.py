"""`lastream demo`: its job, and its verdicts beside the simulator's truth."""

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

HEADLESS_FRAMES = 480
TAUGHT_PARTS, FACE_MARKS = 60, ("stain", "scratch")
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


def demo(
    out: Out = None,
    no_display: NoDisplay = False,
    record: Record = False,
    max_frames: MaxFrames = None,
    web: WebPort = None,
) -> None:
    """Inspect washers on a simulated belt, with nothing to set up. With no window or page it ends after 8 s."""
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
    note(f"Learning the look of {TAUGHT_PARTS} good washers. Sizes are held to a drawing's limits.")
    config = demo_config(None if with_window or web else HEADLESS_FRAMES)
    job = Job(Version(config, "demo"))
    options = RunOptions("demo", out, record, max_frames=max_frames, web_port=web)
    run, totals = run_to_end(open_source("sim:", belt=config.simulator), job, options, with_window)
    run.raise_failure(totals)
    _print_score(score(run.folder, Belt(config.simulator), totals.ended == "end of source"))


def demo_config(frames: int | None) -> "Config":
    """Every fault is well beyond the recipe's limits, so each part has one right verdict."""
    from lastream.config import parse_config
    from lastream.simulation.settings import FAULTS

    diameter_px = DIAMETER_MM / MM_PER_PX
    belt = {"seed": 6, "colour": True, "parts_in_view": 14, "frames": frames, "end_empty": frames is not None}
    washers = {"mm_per_px": MM_PER_PX, "min_diameter_px": diameter_px, "max_diameter_px": diameter_px}
    faults = {"bad_share": 0.25, "min_fault_px": 3, "max_fault_px": 5, "faults": [*FAULTS, *3 * FACE_MARKS]}
    sections = {"simulator": belt | washers | faults, "calibration": {"mm_per_px": MM_PER_PX}}
    look = _learn_look(parse_config({"simulator": belt | washers | {"frames": None, "end_empty": False}}, "the demo"))
    return parse_config(sections | {"part": RECIPE | {"appearance": {"model": look}}}, "the demo")


def _learn_look(config: "Config") -> "AppearanceFile":
    """As `teach` does, from pictures of other belts that carry only good washers."""
    from lastream.inspection.appearance.file import AppearanceFile
    from lastream.inspection.appearance.training import train
    from lastream.inspection.checks.appearance import specimen_of
    from lastream.pipeline import Pipeline
    from lastream.simulation.belt import Belt
    from lastream.teaching.samples import Samples

    seen, seeds = Samples(config, TAUGHT_PARTS), count(config.simulator.seed + 1)
    pipeline = Pipeline(seen.job)
    while not seen.enough:
        belt = Belt(config.simulator.model_copy(update={"seed": next(seeds), "start_fill": 1.0}))
        for part in pipeline.inspect(belt.render(0)).parts:
            seen.add(part, "")
    return AppearanceFile.of(train([specimen_of(sample.view) for sample in seen.samples if sample.view]).model)


def score(folder: Path, belt: "Belt", to_the_end: bool) -> Score:
    """Compare the parts that crossed the line, as parts.csv has them, with the simulator's truth."""
    from lastream.outputs.run_tables import PartsTable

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


def _print_score(score: Score) -> None:
    good = f"{score.good[Verdict.PASS]:,} of {counted(score.good.total(), 'good part')}"
    bad = f"{score.bad[Verdict.PASS]:,} of {counted(score.bad.total(), 'bad one')}"
    say(f"Truth    {good} passed, and {bad}, by the simulator's own list", "bold green" if score.sound else "bold red")
    if score.missed or score.extra:
        say(f"         {counted(score.missed, 'part')} with no verdict, {counted(score.extra, 'verdict')} too many")


def _part_at(belt: "Belt", frame: int, x: float, y: float) -> "SimulatedPart | None":
    near = (placed for placed in belt.placed(frame) if math.hypot(placed.x - x, placed.y - y) < placed.part.reach_px)
    return next((placed.part for placed in near), None)
