"""Prints a line that describes the compiler, and then all results of pipelines on simulated belts, to the last digit.

The argument is a folder for the belts' pictures. Pictures that are there already are used, and the rest are simulated.
"""

import gc
import itertools
import json
import re
import sys
import zlib
from pathlib import Path

import numba
import numpy as np

import lastream
from lastream.__main__ import GC_OBJECTS
from lastream.kernels import shortcuts, simd
from lastream.kernels.simd import LANES

EXAMPLES = Path(__file__).parents[1] / "config" / "examples"
BELT = "sim:paced=false,width_px=640,height_px=360,parts_in_view=6,min_diameter_px=80,max_diameter_px=80,start_fill=0.7"
GAUGE = {"outer_diameter_px": {"min": 79, "max": 81}, "roundness_px": {"max": 2}, "rim_defect_px": {"max": 1.5}}
RUNS = {  # the simulator's options for each belt, and the job that is run on it
    "colour=true,bad_share=0.4": {"part": GAUGE},
    "pattern=round_holes": {"part": GAUGE},
    "bore_ratio=0,logo=true": {"part": {"appearance": {"model": str(EXAMPLES / "disc.appearance.json")}}},
    "oval_ratio=0.6": None,
    "layout=touching,speed_px_per_frame=30": None,
}
FRAMES = 60


def widest_registers() -> str:
    """Return the widest x86 vector registers that Numba compiles for, such as "ymm", or "" on other processors."""

    @numba.njit
    def double(values: np.ndarray) -> None:
        simd.store(values, 0, 2 * simd.load(values, 0, LANES))

    double(np.zeros(LANES, np.float32))
    return max(re.findall("[xyz]mm", double.inspect_asm(double.signatures[0])), default="")


def pictures(options: str) -> np.ndarray:
    file = Path(sys.argv[1], f"{options}.npy")
    if not file.exists():
        frames = itertools.islice(lastream.open_source(f"{BELT},{options}"), FRAMES)
        np.save(file, [frame.image.copy() for frame in frames])
    return np.load(file)


gc.set_threshold(GC_OBJECTS)  # or the collector would take a good share of the time of compiling
print(json.dumps({"numba": numba.__version__, "registers": widest_registers(), **shortcuts.kernel_options()}))
for options, job in RUNS.items():
    pipeline = lastream.Pipeline(job)
    for picture in pictures(options):
        result = pipeline.step(picture)
        print("frame", options, zlib.crc32(picture), result.circles, result.track_ids)
        for part in result.parts:
            print("part", part.id, part.verdict, part.reasons, json.dumps(part.values, default=float))
