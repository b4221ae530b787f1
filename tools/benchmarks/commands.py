"""The wall time of each command, start-up included, and of the Python calls, on a small input and a large one.

    python -m tools.benchmarks.commands

The inputs are simulated 20 mm washers in colour. The job's challenge set has as many pictures of oversize washers as
there are pictures of good ones. Run it on an otherwise idle machine.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import cv2

import lastream
from lastream.config.editing import with_key
from lastream.config.history import History
from lastream.simulation.belt import Belt, BeltSettings
from lastream.station.admission import save_job
from tools.benchmarks.belts import table
from tools.benchmarks.latency import COMMAND, address

WASHERS = {"min_diameter_px": 80, "max_diameter_px": 80, "start_fill": 1, "colour": True, "mixed_metals": False}
OVERSIZE = {"bad_share": 1, "faults": ["oversize"], "min_fault_px": 3, "max_fault_px": 5}

Task = tuple[str, Callable[[], object]]  # a row's title, and the call to time


class Size(NamedTuple):
    belt: dict[str, object]
    stills: int
    frames: int  # of the recording
    edits: int  # in the job's history


SIZES = {
    "Small": Size({"width_px": 640, "height_px": 480, "parts_in_view": 8}, stills=4, frames=100, edits=3),
    "Large": Size({"width_px": 4000, "height_px": 3000, "parts_in_view": 400}, stills=10, frames=100, edits=100),
}


def command(*words: object) -> None:
    with_bytecode = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run([*COMMAND, *map(str, words)], env=with_bytecode, check=True, capture_output=True)


def write_stills(folder: Path, belt: dict[str, object], seeds: range) -> Path:
    folder.mkdir()
    for seed in seeds:
        cv2.imwrite(str(folder / f"{seed}.jpg"), Belt(BeltSettings(**belt, seed=seed)).render(0))
    return folder


def judging_tasks(size: Size, folder: Path, good: Path, job: Path) -> Iterator[Task]:
    """Yield the tasks that teach `job` and judge with it. Each needs what the earlier ones have written."""
    master = ["--outer-mm", 20, "--inner-mm", 10, "--out", folder / "camera.yaml"]
    yield "`calibrate part`, one picture", partial(command, "calibrate", "part", good / "0.jpg", *master)
    yield "`teach`, all pictures", partial(command, "teach", good, "--out", job)
    yield "`inspect`, all pictures", partial(command, "inspect", good, "--config", job, "--out", folder / "out")

    run = folder / "run"
    source = address(WASHERS | size.belt | {"paced": False, "frames": size.frames})
    command("run", source, "--config", job, "--record", "--no-display", "--out", run)
    yield "`replay --fast`", partial(command, "replay", run, "--fast", "--no-display", "--out", folder / "again")

    image = Belt(BeltSettings(**WASHERS | size.belt, seed=size.stills - 1)).render(0)
    pipeline = lastream.Pipeline(job)
    yield "`lastream.detect`, one picture", partial(lastream.detect, image)
    yield "`Pipeline.inspect`, one picture", partial(pipeline.inspect, image)


def version_tasks(size: Size, folder: Path, good: Path, job: Path) -> Iterator[Task]:
    """Yield the tasks that prove and change the taught `job`. Each change is tried on the challenge set."""
    belt = WASHERS | size.belt
    bad = write_stills(folder / "bad", belt | OVERSIZE, range(size.stills))
    more_good = write_stills(folder / "more-good", belt, range(size.stills, size.stills + 1))
    for seed in range(1, size.edits + 1):
        save_job(job, with_key(job.read_text(), ("detector", "seed"), seed), {}, "an edit")

    # A part that the picture's border cuts is UNKNOWN, so no share of whole pictures can be required to pass.
    known_parts = ["--good", good, "--bad", bad, "--min-good", 0]
    yield "`verify --keep`, all good and bad pictures", partial(command, "verify", job, *known_parts, "--keep")
    before = History(job).entries()[-1].job_id
    yield "`teach --add`, one picture", partial(command, "teach", more_good, "--add", "--config", job)
    yield "`history`", partial(command, "history", job)
    yield "`history --restore`", partial(command, "history", job, "--restore", before)


def tasks(size: Size, folder: Path) -> Iterator[Task]:
    good = write_stills(folder / "good", WASHERS | size.belt, range(size.stills))
    job = folder / "job.yaml"
    yield from judging_tasks(size, folder, good, job)
    yield from version_tasks(size, folder, good, job)


def main() -> int:
    rows: dict[str, list[str]] = {}
    for size in SIZES.values():
        with tempfile.TemporaryDirectory() as folder:
            for name, task in tasks(size, Path(folder)):
                started_s = perf_counter()
                task()
                rows.setdefault(name, [name]).append(f"{perf_counter() - started_s:.3g}")
    print(table(["Seconds", *SIZES], list(rows.values())))
    return 0


if __name__ == "__main__":
    sys.exit(main())
