"""Triggered mode: the time from a picture's arrival to its result at the PLC, and the time to change jobs.

A stand-in camera gives simulated 1280x720 pictures of one washer, a tenth of them bad, as if on an input's pulses. The
stand-in PLC is a process of its own, and the time is the `age` that it first reads, in whole milliseconds.
Exits 1 if a result is missing, the p99 is 5 ms or more, or a change takes a second.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

from lastream.config.folder import JobFolder
from lastream.kernels.loading import kernel_groups, load_kernels
from lastream.outputs.controls import JobState
from lastream.outputs.table_reader import read_table
from lastream.simulation.belt import Belt, BeltSettings
from lastream.sources import Source, SourceSettings
from lastream.station.run import Run, RunOptions
from lastream.system.scheduling import low_latency
from lastream.values.frame import Frame
from tools.benchmarks.plant import free_port

ROOT = Path(__file__).parents[2]
PICTURES = 60
TARGET_P99_MS = 5.0


class PulsedCamera(Source):
    """Gives `count` pictures at a steady rate, and then waits as a camera does for its next trigger."""

    live = triggered = True
    reuses_buffer = False
    last_answer_s = property(lambda self: time.perf_counter())

    def __init__(self, images: list[np.ndarray], count: int, rate: float) -> None:
        super().__init__("pulsed camera", SourceSettings())
        self._images = images
        self._count = count
        self.fps = rate
        self.index = 0
        self._start_s = time.perf_counter() + 2  # gives the PLC time to start

    def read(self) -> Frame | None:
        time.sleep(max(self._start_s + self.index / self.fps - time.perf_counter(), 0))
        while self.index == self._count and not self.is_cancelled:
            time.sleep(0.05)
        self.index += 1
        return Frame(self._images[self.index % PICTURES], self.index - 1, 0.0, time.perf_counter_ns())


def single_part_pictures() -> list[np.ndarray]:
    """Return pictures that each have one part, near the middle."""
    images = []
    for seed in range(PICTURES):
        sizes = {"min_diameter_px": 80, "max_diameter_px": 80, "parts_in_view": 1, "exposure": 0}
        belt = Belt(BeltSettings(seed=seed, bad_share=float(seed % 10 == 9), **sizes))
        for index in range(10_000):
            placed = belt.placed(index)
            if len(placed) == 1 and abs(placed[0].x - 640) < 20:
                images.append(belt.render(index))
                break
    return images


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--triggers", type=int, default=1500)
    parser.add_argument("--rate", type=float, default=50, help="triggers a second")
    parser.add_argument("--scan-ms", type=float, default=0.5, help="the time between the PLC's reads")
    options = parser.parse_args()
    load_kernels(kernel_groups("la", gauging=True), print)
    images = single_part_pictures()
    port = free_port()
    job = yaml.safe_load((ROOT / "config/washer.yaml").read_text())
    job |= {"counting": {"mode": "triggered", "expect_parts": 1}, "outputs": {"modbus": {"port": port}}}
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as log:
        for number in (1, 2):
            Path(name, f"{number}.yaml").write_text(json.dumps(job))
        jobs = JobFolder(Path(name))
        camera = PulsedCamera(images, options.triggers, options.rate)
        run = Run(camera, jobs.start(), RunOptions(out=Path(name, "run"), jobs=jobs))
        command = [sys.executable, ROOT / "tools/plc.py", "--port", port, "--scan-ms", options.scan_ms, "--once"]
        with subprocess.Popen(list(map(str, command)), stdout=log), low_latency():
            run.station.start()
            while run.station.health.frames < options.triggers:
                time.sleep(0.5)
            asked_s = time.perf_counter()
            run.controls.select(2)
            while run.controls.job.state is JobState.CHANGING:
                time.sleep(0.002)
            change_s = time.perf_counter() - asked_s
            summary = run.station.finish()
        log.seek(0)
        ages_ms = [int(row["age_ms"]) for row in csv.DictReader(log)]
        judged_ms = [float(row["latency_ms"]) for row in read_table(run.folder, "frames.csv")]
    print(f"{len(ages_ms)} results for {options.triggers} triggers: {summary.triggers.verdicts_text()}")
    for title, values in (("to the verdict", judged_ms), ("to the PLC", ages_ms)):
        print("{}: p50 {:.1f}, p99 {:.1f}, max {:.1f} ms".format(title, *np.percentile(values, [50, 99, 100])))
    print(f"change of job: {1e3 * change_s:.0f} ms, {run.controls.job.state.name.lower()}")
    return int(len(ages_ms) != options.triggers or np.percentile(ages_ms, 99) >= TARGET_P99_MS or change_s >= 1)


if __name__ == "__main__":
    sys.exit(main())
