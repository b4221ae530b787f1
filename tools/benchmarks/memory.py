"""Resident memory and the p99 of processing over a long run of the real command on the simulated belt, flat out.

Exits 1 if memory reaches 500 MB, or if the last tenth of the run needs over 10 MB more than the second tenth.
--soak runs a million frames of 320x240 with a recipe, the raw frames, every twentieth overlay, a quota, a PLC and a
broker. It also exits 1 if the p99 of the last three tenths is a quarter above the first three's, or a part is lost.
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

LIMIT_MB, GROWTH_MB, P99_GROWTH = 500, 10, 1.25
SOAK_BELT = "width_px=320,height_px=240,min_diameter_px=48,max_diameter_px=48,parts_in_view=2,bad_share=0.1"
SOAK_JOB = {
    "part": {"outer_diameter_px": {"min": 47.5, "max": 48.5}, "rim_defect_px": {"max": 1}},
    "record": {"overlay_every": 20},
    "storage": {"quota_mb": 1500},
}


def sample_mb(process: psutil.Popen, out: Path) -> list[float]:
    """Resident memory from the first frame to the last."""
    samples = []
    while process.poll() is None:
        if (out / "parts.csv").exists():
            samples.append(process.memory_info().rss / 1e6)
        time.sleep(0.2)
    return samples


def is_flat(rss_mb: list[float], process_ms: np.ndarray, with_p99: bool) -> bool:
    peaks_mb = [tenth.max() for tenth in np.array_split(rss_mb, 10)]
    p99s_ms = [np.percentile(tenth, 99) for tenth in np.array_split(process_ms, 10)]
    print("tenth   peak MB   process_ms p99")
    for tenth, (peak_mb, p99_ms) in enumerate(zip(peaks_mb, p99s_ms, strict=True), 1):
        print(f"{tenth:5} {peak_mb:9.1f} {p99_ms:16.2f}")
    growth_mb, slowing = peaks_mb[-1] - peaks_mb[1], np.median(p99s_ms[-3:]) / np.median(p99s_ms[:3])
    print(f"{len(process_ms):,} frames; peak {max(peaks_mb):.0f} MB, {growth_mb:+.1f} MB; p99 times {slowing:.2f}")
    return max(peaks_mb) < LIMIT_MB and growth_mb <= GROWTH_MB and not (with_p99 and slowing > P99_GROWTH)


def all_arrived(plant: Plant, out: Path) -> bool:
    recorded, received = sum(1 for _ in read_table(out, "parts.csv")), plant.received()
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
        job, out = folder / "job.yaml", folder / "runs" / "run"
        job.write_text(json.dumps(SOAK_JOB | {"outputs": plant.outputs} if plant else {}))
        source = f"sim:paced=false,frames={frames},{SOAK_BELT if plant else 'width_px=1280,height_px=720'}"
        arguments = ["run", source, "--no-display", "--config", job, "--out", out, *["--record"] * options.soak]
        process = psutil.Popen([sys.executable, "-m", "lastream", *arguments], stdin=subprocess.DEVNULL)
        rss_mb = sample_mb(process, out)
        if process.returncode or len(rss_mb) < 10:
            sys.exit(process.returncode or "The run was too short to sample each tenth of it. Give more --frames.")
        process_ms = np.array([float(row["process_ms"]) for row in read_table(out, "frames.csv")])
        return int(not all([is_flat(rss_mb, process_ms, options.soak), plant is None or all_arrived(plant, out)]))


if __name__ == "__main__":
    sys.exit(main())
