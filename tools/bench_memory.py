"""Resident memory of the real command over a long run of the simulated belt, flat out.

Exits 1 if it reaches 500 MB, or if the last tenth of the run needs over 10 MB more than the second tenth.
With --record, the overlay video is recorded too: allow 10 GB in the temporary folder for 100,000 frames.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

LIMIT_MB = 500
GROWTH_MB = 10


def sample(process: psutil.Popen, table: Path) -> np.ndarray:
    """Rows of (frames done, resident MB) until the process ends."""
    samples, lines, offset = [], 0, 0
    while process.poll() is None:
        rss_mb = process.memory_info().rss / 1e6
        if table.exists():
            with table.open("rb") as file:
                file.seek(offset)
                lines += file.read().count(b"\n")
                offset = file.tell()
            samples.append((max(lines - 1, 0), rss_mb))
        time.sleep(0.1)
    return np.array(samples)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--frames", type=int, default=100_000)
    parser.add_argument("--belt", default="width_px=1280,height_px=720", help="options of sim:")
    parser.add_argument("--record", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        job, out = Path(name, "job.yaml"), Path(name, "run")
        job.write_text("record: {raw: false}")
        source = f"sim:paced=false,frames={options.frames},{options.belt}"
        arguments = ["run", source, "--no-display", "--config", job, "--out", out, *["--record"] * options.record]
        process = psutil.Popen([sys.executable, "-m", "lastream", *arguments], stdin=subprocess.DEVNULL)
        frames, rss_mb = sample(process, out / "frames.csv").T
        if process.returncode:
            return process.returncode
        with (out / "frames.csv").open() as file:
            process_ms = np.array([float(row["process_ms"]) for row in csv.DictReader(file)])
    tenths = np.minimum(10 * frames // options.frames, 9)
    peaks_mb = [rss_mb[tenths == tenth].max(initial=0) for tenth in range(10)]
    if not all(peaks_mb):
        sys.exit("The run was too short to sample each tenth of it. Give more --frames.")
    print("  frames   peak MB   process_ms p99")
    for tenth, part in enumerate(np.array_split(process_ms, 10)):
        print(f"{(tenth + 1) * options.frames // 10:8,} {peaks_mb[tenth]:9.1f} {np.percentile(part, 99):16.2f}")
    growth_mb = peaks_mb[-1] - peaks_mb[1]
    print(f"peak {max(peaks_mb):.0f} MB; {growth_mb:+.1f} MB from the second tenth to the last")
    return int(max(peaks_mb) >= LIMIT_MB or growth_mb > GROWTH_MB)


if __name__ == "__main__":
    sys.exit(main())
