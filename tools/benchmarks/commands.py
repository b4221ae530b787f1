"""The wall time of each command, start-up included, and of the Python calls, on a small input and a large one.

    python -m tools.benchmarks.commands

The inputs are simulated 20 mm washers in colour. Run it on an otherwise idle machine.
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
from lastream.simulation.belt import Belt, BeltSettings
from tools.benchmarks.belts import table
from tools.benchmarks.latency import COMMAND, address

WASHERS = {"min_diameter_px": 80, "max_diameter_px": 80, "start_fill": 1, "colour": True, "mixed_metals": False}


class Size(NamedTuple):
    belt: dict[str, object]
    stills: int
    frames: int  # of the recording


SIZES = {
    "Small": Size({"width_px": 640, "height_px": 480, "parts_in_view": 8}, 4, 100),
    "Large": Size({"width_px": 4000, "height_px": 3000, "parts_in_view": 400}, 10, 100),
}


def command(*words: object) -> None:
    with_bytecode = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run([*COMMAND, *map(str, words)], env=with_bytecode, check=True, capture_output=True)


def works(size: Size, folder: Path) -> Iterator[tuple[str, Callable[[], object]]]:
    """Each needs what those before it have written."""
    belt, stills, job, run = WASHERS | size.belt, folder / "stills", folder / "job.yaml", folder / "run"
    stills.mkdir()
    for seed in range(size.stills):
        image = Belt(BeltSettings(**belt, seed=seed)).render(0)
        cv2.imwrite(str(stills / f"{seed}.jpg"), image)
    master = ["--outer-mm", 20, "--inner-mm", 10, "--out", folder / "camera.yaml"]
    yield "`calibrate part`, one picture", partial(command, "calibrate", "part", stills / "0.jpg", *master)
    yield "`teach`, all pictures", partial(command, "teach", stills, "--out", job)
    yield "`inspect`, all pictures", partial(command, "inspect", stills, "--config", job, "--out", folder / "out")
    source = address(belt | {"paced": False, "frames": size.frames})
    command("run", source, "--config", job, "--record", "--no-display", "--out", run)
    yield "`replay --fast`", partial(command, "replay", run, "--fast", "--no-display", "--out", folder / "again")
    pipeline = lastream.Pipeline(job)
    yield "`lastream.detect`, one picture", partial(lastream.detect, image)
    yield "`Pipeline.inspect`, one picture", partial(pipeline.inspect, image)


def main() -> int:
    rows: dict[str, list[str]] = {}
    for size in SIZES.values():
        with tempfile.TemporaryDirectory() as folder:
            for name, work in works(size, Path(folder)):
                started_s = perf_counter()
                work()
                rows.setdefault(name, [name]).append(f"{perf_counter() - started_s:.3g}")
    print(table(["Seconds", *SIZES], list(rows.values())))
    return 0


if __name__ == "__main__":
    sys.exit(main())
