"""Time and peak memory of `lastream report` on a made-up run of a million parts, with a day's log of frames.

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

LIMIT_S, LIMIT_MB = 30, 1000
FPS, FRAMES_A_PART = 60, 5
DISTINCT = 50_000  # rows, which repeat under new numbers and times
CROPS = 500  # the latest; a quota has taken the others
REASONS = ("burr", "chip roundness", "outer_diameter", "bore_offset", "near_limit")
SIZES = {"outer_diameter": 20, "inner_diameter": 10, "least_wall": 4.9, "bore_offset": 0.1, "roundness": 0.15}
RECIPE = Path(__file__).parents[2] / "config" / "washer.yaml"


def line(columns: tuple[str, ...], cells: Mapping[str, object], filler: str) -> str:
    return ",".join(str(cells.get(column, filler)) for column in columns) + "\n"


def part_line(columns: tuple[str, ...], rng: np.random.Generator) -> str:
    """A template for the part's number, frame, time and lot. One part in twenty is a reject."""
    cells = {"part_id": "{0}", "frame": "{1}", "time_s": "{2:.6f}", "uid": "20260302T060000-9f3c21ab-{0}", "views": "8"}
    cells |= {"crossed": "true", "recipe": "1", "verdict": "PASS", "reasons": "", "detail": "", "crop": ""}
    cells |= {"job_id": "0123456789ab", "lot": "{3}", "shift_check": ""}
    for name, size in (SIZES | {"rim_defect": 0.1}).items():
        value = rng.normal(size, 0.02)
        cells |= {f"{name}_mm": f"{value:.5f}", f"{name}_px": f"{4 * value:.4f}"}
        cells |= {f"{name}_least_mm": f"{value - 0.01:.5f}", f"{name}_greatest_mm": f"{value + 0.01:.5f}"}
    if rng.random() < 0.05:
        cells |= {"verdict": "FAIL", "reasons": rng.choice(REASONS), "crop": "rejects/{0:06}.png"}
        cells["detail"] = "rim_defect 0.{0} mm is over 0.25; roundness 0.512 mm is over 0.35"
    return line(columns, cells, "0.00412")


def write_parts(run: Path, parts: int, lots: int, rng: np.random.Generator) -> None:
    columns = (*part_columns(gauged=True), "uid")
    templates = [part_line(columns, rng) for _ in range(min(parts, DISTINCT))]
    rejects = []
    with (run / "parts.csv").open("w") as file:
        file.write(",".join(columns) + "\n")
        for number, template in enumerate(islice(cycle(templates), parts), 1):
            frame = number * FRAMES_A_PART
            file.write(template.format(number, frame, frame / FPS, f"L{(number - 1) * lots // parts + 1}"))
            rejects += [number] if "FAIL" in template else []
    (run / "rejects").mkdir()
    for number in rejects[-CROPS:]:
        cv2.imwrite(str(run / "rejects" / f"{number:06}.png"), rng.integers(0, 256, (110, 110, 3), np.uint8))


def write_frames(run: Path, frames: int, rng: np.random.Generator) -> None:
    rest = FramesTable.columns[2:]
    tails = [
        line(rest, {"dropped_before": 0, "latency_ms": f"{ms:.3f}"}, "1.234")
        for ms in rng.lognormal(1.2, 0.5, DISTINCT)
    ]
    with (run / "frames.csv").open("w") as file:
        file.write(",".join(FramesTable.columns) + "\n")
        file.writelines(f"{n},{n / FPS:.6f},{tail}" for n, tail in enumerate(islice(cycle(tails), frames)))


def write_run(run: Path, parts: int, lots: int) -> None:
    rng = np.random.default_rng(0)
    run.mkdir()
    write_parts(run, parts, lots, rng)
    write_frames(run, parts * FRAMES_A_PART, rng)
    (run / "events.csv").write_text(",".join(EventsTable.columns) + "\n")
    add_totals(
        run,
        opening_fields("made up", Version(load_config(RECIPE), RECIPE.stem)),
        {"frames": parts * FRAMES_A_PART, "counted": parts},
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", type=int, default=1_000_000)
    parser.add_argument("--lots", type=int, default=1)
    parser.add_argument("--out", type=Path, help="where to keep the page")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run, out = Path(scratch) / "run", options.out or Path(scratch) / "report.html"
        write_run(run, options.parts, options.lots)
        tables_mb = sum(path.stat().st_size for path in run.glob("*.csv")) / 1e6
        began_s = time.perf_counter()
        command = [sys.executable, "-m", "lastream", "report", str(run), "--out", str(out)]
        said = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        taken_s, page_mb = time.perf_counter() - began_s, out.stat().st_size / 1e6
        is_right = said.startswith(f"{options.parts:,} parts") and "Ppk is" in out.read_text(encoding="utf-8")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_mb, cpu_s = usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime  # Linux counts in KiB
    print(f"{options.parts:,} parts and {options.parts * FRAMES_A_PART:,} frames, in {tables_mb:,.0f} MB of tables")
    print(f"{taken_s:.1f} s ({cpu_s:.1f} s of CPU), {peak_mb:.0f} MB at the peak, a page of {page_mb:.1f} MB")
    return int(taken_s >= LIMIT_S or peak_mb >= LIMIT_MB or not is_right)


if __name__ == "__main__":
    sys.exit(main())
