"""Capture-to-result latency of the real command, and its start-up times. Run it on an otherwise idle machine.

A simulated belt, by default of 1280x720 at 60 fps, runs in real time, and its overlay and frames are recorded. The
simulator renders in the same process, on the same cores. A minute of raw colour frames needs 5 GB in the temporary
folder. Exits 1 if the grey run drops or loses a frame, miscounts, or has a p99 over 5 ms, or if a viewer gets under
four updates a second.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import yaml

from lastream.outputs.segments import segments
from lastream.outputs.table_reader import read_table
from lastream.simulation.belt import Belt, BeltSettings
from tools.benchmarks.plant import Plant, free_port
from tools.benchmarks.stages import RECIPE

COMMAND = [sys.executable, "-m", "lastream"]
REPLAY_OPTIONS = ["--fast", "--no-display", "--out"]
TARGET_P99_MS = 5.0
QUOTA_GB = 3
MIN_UPDATES_PER_S = 4


def first_result_s(env: dict[str, str], *options: object) -> float:
    """Return the time from starting the command to the end of a run of one frame."""
    # Python caches its bytecode, as it does for users.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", **env}
    with tempfile.TemporaryDirectory() as folder:
        started = time.time()
        arguments = map(str, ["run", "sim:", "--no-display", "--max-frames", 1, "--out", folder, *options])
        subprocess.run([*COMMAND, *arguments], env=environment, check=True, capture_output=True)
        manifest = json.loads(Path(folder, "run.json").read_text())
    return datetime.fromisoformat(manifest["ended_utc"]).timestamp() - started


def print_start_up(with_compile: bool) -> None:
    for name, options in (("counting", ()), ("verdicts", ("--config", RECIPE))):
        first_result_s({}, *options)  # fills the caches
        print(f"{name}: later starts take {median(first_result_s({}, *options) for _ in range(5)):.2f} s")
        if with_compile:
            with tempfile.TemporaryDirectory() as cache:
                print(f"{name}: the first takes {first_result_s({'XDG_CACHE_HOME': cache}, *options):.1f} s")


def peak_rss_mb(process: psutil.Popen) -> float:
    peak = 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.5)
    return peak / 1e6


def percentiles(rows: list[dict[str, str]], column: str) -> str:
    values = [float(row[column]) for row in rows if row[column]] or [np.nan]
    return "p50 {:.2f}, p99 {:.2f}, max {:.2f}".format(*np.percentile(values, [50, 99, 100]))


def write_job(folder: Path, config: Path | None, plant: Plant | None) -> Path:
    """Write a copy of the given job. With a plant, its outputs and a disk quota are added."""
    text = config.read_text() if config else ""
    if plant:
        text += yaml.safe_dump({"outputs": plant.outputs, "storage": {"quota_gb": QUOTA_GB}})
    path = folder / "job.yaml"
    path.write_text(text)
    return path


def address(belt: dict[str, object]) -> str:
    """Return the source name of a simulated belt with these settings."""
    return "sim:" + ",".join(f"{key}={value}" for key, value in belt.items())


def teach(source: str, folder: Path) -> Path:
    command = [*COMMAND, "teach", f"{source},paced=false", "--no-display", "--out", str(folder / "taught.yaml")]
    subprocess.run(command, check=True, capture_output=True)
    return folder / "taught.yaml"


def start_viewer(stack: ExitStack, port: int, log: Path) -> Path:
    """Start a stand-in for a browser. Return its log, which gets a line for each update."""
    command = [sys.executable, str(Path(__file__).with_name("viewer.py")), str(port)]
    process = stack.enter_context(subprocess.Popen(command, stdout=stack.enter_context(log.open("w"))))
    stack.callback(process.kill)
    return log


def report_viewers(sizes: list[list[int]], duration_s: float) -> bool:
    """Print what each viewer received, and return whether all of them got enough updates."""
    for number, updates in enumerate(sizes, 1):
        rates = f"{len(updates) / duration_s:.1f} updates and {sum(updates) / duration_s / 1e3:.0f} kB a second"
        print(f"  viewer {number}: {rates}")
    return all(len(updates) >= MIN_UPDATES_PER_S * duration_s for updates in sizes)


def run_station(arguments: list[object]) -> float:
    """Run the command to its end, and return its peak memory in MB."""
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen([*COMMAND, *map(str, arguments)], stdout=log, stderr=log)
        rss_mb = peak_rss_mb(process)
        log.seek(0)
        printed = log.read()
    if process.returncode or "without a window" in printed:
        sys.exit(printed)
    return rss_mb


def good_belt(colour: bool, options: argparse.Namespace) -> dict[str, object]:
    """Return the simulator's settings for an endless belt of good parts."""
    belt = {"width_px": options.width, "height_px": options.height, "fps": options.fps, "colour": colour}
    if options.config or options.taught:
        belt |= {"min_diameter_px": 80, "max_diameter_px": 80}
    return belt | dict(pair.split("=") for pair in options.belt)


def run_flags(options: argparse.Namespace, web_port: int) -> list[object]:
    flags: list[object] = []
    if options.record:
        flags.append("--record")
    if not options.window:
        flags.append("--no-display")
    if options.viewers is not None:
        flags += ["--web", web_port]
    return flags


def replays_exactly(run: Path, out: Path) -> bool:
    command = [*COMMAND, "replay", run, *REPLAY_OPTIONS, out]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def measure(colour: bool, options: argparse.Namespace) -> bool:
    """Print one run's figures, and return whether they meet the target."""
    good = good_belt(colour, options)
    bad_share = 0.1 if options.config or options.taught else 0.0
    belt = good | {"frames": round(options.fps * options.seconds), "bad_share": bad_share}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        plant = stack.enter_context(Plant(folder)) if options.plant else None
        config = teach(address(good), folder) if options.taught else options.config
        job = write_job(folder, config, plant)
        out = folder / "runs" / "run"
        port = free_port()
        logs = [start_viewer(stack, port, folder / f"viewer-{n}.log") for n in range(options.viewers or 0)]
        rss_mb = run_station(["run", address(belt), "--config", job, "--out", out, *run_flags(options, port)])
        update_sizes = [list(map(int, log.read_text().split())) for log in logs]
        totals = json.loads((out / "run.json").read_text())["totals"]
        rows = list(read_table(out, "frames.csv"))
        raw_bytes = sum(path.stat().st_size for path in segments(out))
        replay_differs = options.replay and not replays_exactly(out, folder / "again")
        received = plant.received() if plant else {}
    lost = {output["name"]: output["lost"] for output in totals["outputs"] if output["lost"]}
    true_count = len(Belt(BeltSettings(**belt)).parts)
    print(f"{'colour' if colour else 'grey'}: {totals['frames']} frames, {totals['dropped']} dropped")
    print(f"  lost by outputs: {lost or 'nothing'}; peak memory {rss_mb:.0f} MB")
    print(f"  parts: {totals['counted']} counted, {true_count} passed the middle")
    if options.record and not plant:  # with a plant, the quota deletes some frames
        share = raw_bytes / (totals["frames"] * belt["width_px"] * belt["height_px"] * (3 if colour else 1))
        print(f"  raw frames: {raw_bytes / 1e9:.2f} GB, {share:.1%} of their pixels")
    if options.replay:
        print(f"  replay: {'differs' if replay_differs else 'exact'}")
    if received:
        print(f"  received of {totals['counted'] + totals['uncrossed']} records: {received}")
    viewers_kept_up = report_viewers(update_sizes, totals["duration_s"])
    for column in ("latency_ms", "wait_ms", "process_ms", "gauge_ahead_ms", "learn_ms", "display_ms"):
        print(f"  {column}: {percentiles(rows, column)}")
    is_complete = not (totals["dropped"] or lost or replay_differs) and totals["counted"] == true_count
    return is_complete and viewers_kept_up and totals["latency_p99_ms"] <= TARGET_P99_MS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--fps", type=float, default=60)
    parser.add_argument("--width", type=int, default=1280)
    parser.add_argument("--height", type=int, default=720)
    parser.add_argument("--belt", nargs="*", default=[], metavar="KEY=VALUE", help="more settings of the simulator")
    parser.add_argument(
        "--taught", action="store_true", help="teach a recipe on good parts first; a tenth are then bad"
    )
    parser.add_argument("--record", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--window", action="store_true", help="open the window as well; needs a display")
    parser.add_argument("--config", type=Path, help="a job for 20 mm washers at 0.25 mm a pixel; a tenth are bad")
    parser.add_argument("--plant", action="store_true", help="with a PLC, a broker and a disk quota")
    parser.add_argument("--viewers", type=int, metavar="N", help="serve the live page, to N stand-ins for browsers")
    parser.add_argument("--replay", action="store_true", help="replay the recording too, which must be exact")
    parser.add_argument("--only", choices=["start-up", "grey", "colour"])
    parser.add_argument("--no-compile", action="store_true", help="do not time the first start, which compiles")
    options = parser.parse_args()
    if options.only in (None, "start-up"):
        print_start_up(with_compile=not options.no_compile)
    kinds = [kind for kind in ("grey", "colour") if options.only in (None, kind)]
    met = {kind: measure(kind == "colour", options) for kind in kinds}
    return int(not met.get("grey", True))


if __name__ == "__main__":
    sys.exit(main())
