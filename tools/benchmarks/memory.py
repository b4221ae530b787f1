"""Resident memory and the p99 of processing over a long run of the real command on a simulated belt, at full speed.

Exits 1 if memory reaches 500 MB, or if the last tenth of the run needs over 10 MB more than the second tenth.
--soak runs a million frames of 320x240 with a recipe, a disk quota, a PLC and a broker, and records the raw frames and
every twentieth overlay. It also exits 1 if a part is lost, or if the p99 of the last three tenths is over a quarter
above that of the first three.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

from lastream.outputs.table_reader import read_table
from tools.benchmarks.plant import Plant

LIMIT_MB = 500
MAX_GROWTH_MB = 10
MAX_P99_RATIO = 1.25
SOAK_BELT = "width_px=320,height_px=240,min_diameter_px=48,max_diameter_px=48,parts_in_view=2,bad_share=0.1"
SOAK_JOB = {
    "part": {"outer_diameter_px": {"min": 47.5, "max": 48.5}, "rim_defect_px": {"max": 1}},
    "record": {"overlay_every": 20},
    "storage": {"quota_mb": 1500},
}


def sample_mb(process: psutil.Popen, out: Path) -> list[float]:
    """Sample the process's resident memory, from the start of its run until it ends."""
    samples = []
    while process.poll() is None:
        if (out / "parts.csv").exists():
            samples.append(process.memory_info().rss / 1e6)
        time.sleep(0.2)
    return samples


def is_flat(rss_mb: list[float], process_ms: np.ndarray, with_p99: bool) -> bool:
    """Print the memory and p99 of each tenth of the run, and return whether they stay within the limits."""
    peaks_mb = [tenth.max() for tenth in np.array_split(rss_mb, 10)]
    p99s_ms = [np.percentile(tenth, 99) for tenth in np.array_split(process_ms, 10)]
    print("tenth   peak MB   process_ms p99")
    for tenth, (peak_mb, p99_ms) in enumerate(zip(peaks_mb, p99s_ms, strict=True), 1):
        print(f"{tenth:5} {peak_mb:9.1f} {p99_ms:16.2f}")
    growth_mb = peaks_mb[-1] - peaks_mb[1]
    p99_ratio = np.median(p99s_ms[-3:]) / np.median(p99s_ms[:3])
    print(f"{len(process_ms):,} frames; peak {max(peaks_mb):.0f} MB, {growth_mb:+.1f} MB; p99 times {p99_ratio:.2f}")
    return max(peaks_mb) < LIMIT_MB and growth_mb <= MAX_GROWTH_MB and not (with_p99 and p99_ratio > MAX_P99_RATIO)


def all_arrived(plant: Plant, out: Path) -> bool:
    """Whether every link's peer received every recorded part, and the run kept within its disk quota."""
    recorded = sum(1 for _ in read_table(out, "parts.csv"))
    received = plant.received()
    used_mb = sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) / 1e6
    print(f"{recorded:,} parts recorded, and received: {received}; the run takes {used_mb:,.0f} MB")
    return set(received.values()) == {recorded} and used_mb <= SOAK_JOB["storage"]["quota_mb"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--frames", type=int, help="by default 100,000, or a million with --soak")
    parser.add_argument("--soak", action="store_true")
    options = parser.parse_args()
    frames = options.frames or (1_000_000 if options.soak else 100_000)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        plant = stack.enter_context(Plant(folder)) if options.soak else None
        job = folder / "job.yaml"
        out = folder / "runs" / "run"
        job.write_text(json.dumps(SOAK_JOB | {"outputs": plant.outputs} if plant else {}))
        source = f"sim:paced=false,frames={frames},{SOAK_BELT if plant else 'width_px=1280,height_px=720'}"
        arguments = ["run", source, "--no-display", "--config", job, "--out", out]
        if options.soak:
            arguments.append("--record")
        process = psutil.Popen([sys.executable, "-m", "lastream", *arguments], stdin=subprocess.DEVNULL)
        rss_mb = sample_mb(process, out)
        if process.returncode:
            return process.returncode
        if len(rss_mb) < 10:
            sys.exit("The run was too short to sample each tenth of it. Give more --frames.")
        process_ms = np.array([float(row["process_ms"]) for row in read_table(out, "frames.csv")])
        stayed_flat = is_flat(rss_mb, process_ms, options.soak)
        nothing_lost = plant is None or all_arrived(plant, out)
        return 0 if stayed_flat and nothing_lost else 1


if __name__ == "__main__":
    sys.exit(main())
