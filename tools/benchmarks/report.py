"""Time and peak memory of `lastream report` on a made-up run of a million parts, with a day's log of frames.

With --grr it times a gauge study of three appraisers instead, each a run of its own.

The tables have the columns of a real run with five limits. Exits 1 at 30 s or 1 GB, or if the count is wrong or
no size was studied.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from lastream.config import load_config
from lastream.config.version import Version
from lastream.inspection.columns import part_columns
from lastream.outputs.run_folder import add_totals, opening_fields
from lastream.outputs.run_tables import EventsTable, FramesTable

LIMIT_S = 30
LIMIT_MB = 1000
FPS = 60
FRAMES_PER_PART = 5
DISTINCT_ROWS = 50_000  # in a longer table they repeat, under new numbers and times
CROPS = 500  # only the latest rejects have pictures, as if a quota had deleted the others
APPRAISERS = 3
TRIALS = 3
PROCESS_SIGMA_MM = 0.02
GAUGE_SIGMA_MM = 0.002
REASONS = ("burr", "chip roundness", "outer_diameter", "bore_offset", "near_limit")
SIZES_MM = {
    "outer_diameter": 20,
    "inner_diameter": 10,
    "least_wall": 4.9,
    "bore_offset": 0.1,
    "roundness": 0.15,
    "rim_defect": 0.1,
}
PART_COLUMNS = (*part_columns(gauged=True), "uid")
RECIPE = Path(__file__).parents[2] / "config" / "washer.yaml"


def csv_line(columns: tuple[str, ...], cells: Mapping[str, object], filler: str) -> str:
    return ",".join(str(cells.get(column, filler)) for column in columns) + "\n"


def random_sizes(rng: np.random.Generator, means_mm: Mapping[str, float], sigma_mm: float) -> dict[str, float]:
    return {name: rng.normal(mean_mm, sigma_mm) for name, mean_mm in means_mm.items()}


def part_template(sizes_mm: Mapping[str, float], rng: np.random.Generator) -> str:
    """Return a row with places for the part's number, frame, time and lot. One part in twenty is a reject."""
    cells = {"part_id": "{0}", "frame": "{1}", "time_s": "{2:.6f}", "uid": "20260302T060000-9f3c21ab-{0}", "views": "8"}
    cells |= {"crossed": "true", "recipe": "1", "verdict": "PASS", "reasons": "", "detail": "", "crop": ""}
    cells |= {"job_id": "0123456789ab", "lot": "{3}", "shift_check": ""}
    for name, value in sizes_mm.items():
        cells |= {f"{name}_mm": f"{value:.5f}", f"{name}_px": f"{4 * value:.4f}"}
        cells |= {f"{name}_least_mm": f"{value - 0.01:.5f}", f"{name}_greatest_mm": f"{value + 0.01:.5f}"}
    if rng.random() < 0.05:
        cells |= {"verdict": "FAIL", "reasons": rng.choice(REASONS), "crop": "rejects/{0:06}.png"}
        cells["detail"] = "rim_defect 0.{0} mm is over 0.25; roundness 0.512 mm is over 0.35"
    return csv_line(PART_COLUMNS, cells, "0.00412")


def write_parts(run: Path, templates: list[str], parts: int, lots: int, rng: np.random.Generator) -> None:
    rejects = []
    with (run / "parts.csv").open("w") as file:
        file.write(",".join(PART_COLUMNS) + "\n")
        for number, template in enumerate(islice(cycle(templates), parts), 1):
            frame = number * FRAMES_PER_PART
            lot = f"L{(number - 1) * lots // parts + 1}"
            file.write(template.format(number, frame, frame / FPS, lot))
            if "FAIL" in template:
                rejects.append(number)
    (run / "rejects").mkdir()
    for number in rejects[-CROPS:]:
        cv2.imwrite(str(run / "rejects" / f"{number:06}.png"), rng.integers(0, 256, (110, 110, 3), np.uint8))


def write_frames(run: Path, frames: int, rng: np.random.Generator) -> None:
    after_frame_and_time = FramesTable.columns[2:]
    row_ends = [
        csv_line(after_frame_and_time, {"dropped_before": 0, "latency_ms": f"{latency_ms:.3f}"}, "1.234")
        for latency_ms in rng.lognormal(1.2, 0.5, min(frames, DISTINCT_ROWS))
    ]
    with (run / "frames.csv").open("w") as file:
        file.write(",".join(FramesTable.columns) + "\n")
        for frame, row_end in enumerate(islice(cycle(row_ends), frames)):
            file.write(f"{frame},{frame / FPS:.6f},{row_end}")


def write_run(run: Path, templates: list[str], parts: int, lots: int, rng: np.random.Generator) -> None:
    run.mkdir(parents=True)
    frames = parts * FRAMES_PER_PART
    write_parts(run, templates, parts, lots, rng)
    write_frames(run, frames, rng)
    (run / "events.csv").write_text(",".join(EventsTable.columns) + "\n")
    job = Version(load_config(RECIPE), RECIPE.stem)
    add_totals(run, opening_fields(f"made up {run.name}", job), {"frames": frames, "counted": parts})


def write_shift(folder: Path, parts: int, lots: int) -> None:
    rng = np.random.default_rng(0)
    distinct_parts = min(parts, DISTINCT_ROWS)
    templates = [part_template(random_sizes(rng, SIZES_MM, PROCESS_SIGMA_MM), rng) for _ in range(distinct_parts)]
    write_run(folder / "shift", templates, parts, lots, rng)


def write_gauge_study(folder: Path, parts: int) -> None:
    rng = np.random.default_rng(0)
    true_sizes = [random_sizes(rng, SIZES_MM, PROCESS_SIGMA_MM) for _ in range(parts)]
    for appraiser in range(APPRAISERS):
        passes = [part_template(random_sizes(rng, sizes, GAUGE_SIGMA_MM), rng) for sizes in true_sizes * TRIALS]
        write_run(folder / f"appraiser-{appraiser + 1}", passes, len(passes), 1, rng)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", type=int, help="by default a million, or 10 with --grr")
    parser.add_argument("--lots", type=int, default=1)
    parser.add_argument("--grr", action="store_true", help="time a gauge study")
    parser.add_argument("--out", type=Path, help="where to keep the page")
    options = parser.parse_args()
    parts = options.parts or (10 if options.grr else 1_000_000)
    with tempfile.TemporaryDirectory() as scratch:
        runs = Path(scratch) / "runs"
        page = options.out or Path(scratch) / "report.html"
        command = [sys.executable, "-m", "lastream", "report", str(runs), "--out", str(page)]
        if options.grr:
            write_gauge_study(runs, parts)
            command += ["--grr", "--parts", str(parts)]
            contents = f"{parts * APPRAISERS * TRIALS:,} passes of {parts:,} parts"
            sign_of_a_study = "Components of variance"
        else:
            write_shift(runs, parts, options.lots)
            contents = f"{parts:,} parts and {parts * FRAMES_PER_PART:,} frames"
            sign_of_a_study = "Ppk is"
        tables_mb = sum(path.stat().st_size for path in runs.glob("*/*.csv")) / 1e6
        began_s = time.perf_counter()
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        taken_s = time.perf_counter() - began_s
        page_mb = page.stat().st_size / 1e6
        is_right = printed.startswith(f"{parts:,} parts") and sign_of_a_study in page.read_text(encoding="utf-8")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_mb = usage.ru_maxrss * 1024 / 1e6  # Linux counts in KiB
    cpu_s = usage.ru_utime + usage.ru_stime
    print(f"{contents}, in {tables_mb:,.0f} MB of tables")
    print(f"{taken_s:.1f} s ({cpu_s:.1f} s of CPU), {peak_mb:.0f} MB at the peak, a page of {page_mb:.1f} MB")
    return int(taken_s >= LIMIT_S or peak_mb >= LIMIT_MB or not is_right)


if __name__ == "__main__":
    sys.exit(main())
