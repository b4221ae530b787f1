"""Capture-to-result latency of the real command, and its start-up times. Run it on an otherwise idle machine.

A simulated belt, by default of 1280x720 at 60 fps, is paced, with the overlay video and the raw frames recorded. The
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
REPLAY = ["--fast", "--no-display", "--out"]
TARGET_P99_MS = 5.0
QUOTA_GB = 3
LEAST_UPDATES_A_SECOND = 4


def first_result_s(env: dict[str, str], *options: object) -> float:
    """From starting the command to the end of a run of one frame. Python keeps its bytecode, as for users."""
    with tempfile.TemporaryDirectory() as folder:
        started, own = time.time(), os.environ | {"PYTHONDONTWRITEBYTECODE": "", **env}
        arguments = map(str, ["run", "sim:", "--no-display", "--max-frames", 1, "--out", folder, *options])
        subprocess.run([*COMMAND, *arguments], env=own, check=True, capture_output=True)
        about = json.loads(Path(folder, "run.json").read_text())
    return datetime.fromisoformat(about["ended_utc"]).timestamp() - started


def print_start_up(with_compile: bool) -> None:
    for name, options in (("counting", ()), ("verdicts", ("--config", RECIPE))):
        first_result_s({}, *options)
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


def spread(rows: list[dict[str, str]], column: str) -> str:
    values = [float(row[column]) for row in rows if row[column]] or [np.nan]
    return "p50 {:.2f}, p99 {:.2f}, max {:.2f}".format(*np.percentile(values, [50, 99, 100]))


def write_job(folder: Path, config: Path | None, plant: Plant | None) -> Path:
    """The given job, with the plant's outputs and a quota if there is a plant."""
    sections = {"outputs": plant.outputs, "storage": {"quota_gb": QUOTA_GB}} if plant else {}
    (folder / "job.yaml").write_text((config.read_text() if config else "") + yaml.safe_dump(sections) * bool(plant))
    return folder / "job.yaml"


def address(belt: dict[str, object]) -> str:
    return "sim:" + ",".join(f"{key}={value}" for key, value in belt.items())


def teach(source: str, folder: Path) -> Path:
    command = [*COMMAND, "teach", f"{source},paced=false", "--no-display", "--out", str(folder / "taught.yaml")]
    subprocess.run(command, check=True, capture_output=True)
    return folder / "taught.yaml"


def start_viewer(stack: ExitStack, port: int, log: Path) -> Path:
    """Gives its log, which gets a line for each update."""
    command = [sys.executable, str(Path(__file__).with_name("viewer.py")), str(port)]
    process = stack.enter_context(subprocess.Popen(command, stdout=stack.enter_context(log.open("w"))))
    stack.callback(process.kill)
    return log


def report_viewers(sizes: list[list[int]], duration_s: float) -> bool:
    """Prints what each viewer got, and gives whether all of them really watched."""
    for number, updates in enumerate(sizes, 1):
        rates = f"{len(updates) / duration_s:.1f} updates and {sum(updates) / duration_s / 1e3:.0f} kB a second"
        print(f"  viewer {number}: {rates}")
    return all(len(updates) >= LEAST_UPDATES_A_SECOND * duration_s for updates in sizes)


def run_station(arguments: list[object]) -> float:
    """Gives its peak memory in MB."""
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen([*COMMAND, *map(str, arguments)], stdout=log, stderr=log)
        rss_mb = peak_rss_mb(process)
        log.seek(0)
        printed = log.read()
    if process.returncode or "without a window" in printed:
        sys.exit(printed)
    return rss_mb


def measure(colour: bool, options: argparse.Namespace) -> bool:
    """Prints one run's figures, and gives whether they meet the target."""
    belt = {"width_px": options.width, "height_px": options.height, "fps": options.fps, "colour": colour}
    belt |= {"min_diameter_px": 80, "max_diameter_px": 80} if options.config or options.taught else {}
    belt |= dict(pair.split("=") for pair in options.belt)
    good, belt = address(belt), belt | {"frames": round(options.fps * options.seconds)}
    source = address(belt := belt | {"bad_share": 0.1 * bool(options.config or options.taught)})
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        plant = stack.enter_context(Plant(folder)) if options.plant else None
        config = teach(good, folder) if options.taught else options.config
        job, out = write_job(folder, config, plant), folder / "runs" / "run"
        headless = [] if options.window else ["--no-display"]
        port = free_port()
        web = [] if options.viewers is None else ["--web", port]
        logs = [start_viewer(stack, port, folder / f"viewer-{n}.log") for n in range(options.viewers or 0)]
        rss_mb = run_station(
            ["run", source, *["--record"] * options.record, "--config", job, "--out", out, *headless, *web]
        )
        viewed = [list(map(int, log.read_text().split())) for log in logs]
        totals = json.loads((out / "run.json").read_text())["totals"]
        rows = list(read_table(out, "frames.csv"))
        raw_bytes = sum(path.stat().st_size for path in segments(out))
        replayed = (
            subprocess.run([*COMMAND, "replay", out, *REPLAY, folder / "again"], capture_output=True, check=False)
            if options.replay
            else None
        )
        received = plant.received() if plant else {}
    lost = {output["name"]: output["lost"] for output in totals["outputs"] if output["lost"]}
    sent = len(Belt(BeltSettings(**belt)).parts)
    print(f"{'colour' if colour else 'grey'}: {totals['frames']} frames, {totals['dropped']} dropped")
    print(f"  lost by outputs: {lost or 'nothing'}; peak memory {rss_mb:.0f} MB")
    print(f"  parts: {totals['counted']} counted, {sent} passed the middle")
    if options.record and not plant:  # whose quota deletes some
        share = raw_bytes / (totals["frames"] * belt["width_px"] * belt["height_px"] * (3 if colour else 1))
        print(f"  raw frames: {raw_bytes / 1e9:.2f} GB, {share:.1%} of their pixels")
    if replayed:
        print(f"  replay: {'differs' if replayed.returncode else 'exact'}")
    if received:
        print(f"  received of {totals['counted'] + totals['uncrossed']} records: {received}")
    watched = report_viewers(viewed, totals["duration_s"])
    for column in ("latency_ms", "wait_ms", "process_ms", "gauge_ahead_ms", "learn_ms", "display_ms"):
        print(f"  {column}: {spread(rows, column)}")
    whole = not (totals["dropped"] or lost) and totals["counted"] == sent and not (replayed and replayed.returncode)
    return whole and watched and totals["latency_p99_ms"] <= TARGET_P99_MS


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
    parser.add_argument("--no-compile", action="store_true", help="leave out the first start")
    options = parser.parse_args()
    if options.only in (None, "start-up"):
        print_start_up(with_compile=not options.no_compile)
    kinds = [kind for kind in ("grey", "colour") if options.only in (None, kind)]
    met = {kind: measure(kind == "colour", options) for kind in kinds}
    return int(not met.get("grey", True))


if __name__ == "__main__":
    sys.exit(main())
