"""Small belts, and reading what a run wrote."""

import csv
import json
import time
from pathlib import Path

import lastream
from lastream.outputs.output import DisplayStamp, FrameReport
from lastream.pipeline.result import Result
from lastream.simulation.belt import Belt, BeltSettings
from lastream.values.frame import Frame
from lastream.values.geometry import Circle

ROOT = Path(__file__).parents[1]
PACKAGE = Path(lastream.__file__).parent  # not in ROOT when a wheel is tested
SMALL = {"width_px": 320, "height_px": 200, "min_diameter_px": 40, "max_diameter_px": 52, "parts_in_view": 4}


def sim(**options):
    """Return the source name of a small simulated belt."""
    return "sim:" + ",".join(f"{key}={value}" for key, value in (SMALL | options).items())


def belt(**options):
    return Belt(BeltSettings(**SMALL | options))


def table(path):
    """Return the rows of a CSV file, and assert that each is complete."""
    text = Path(path).read_text(encoding="utf-8-sig")
    rows = list(csv.DictReader(text.splitlines()))
    assert text.endswith("\n")
    assert all(None not in row and None not in row.values() for row in rows)
    return rows


def line_count(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def manifest(folder):
    return json.loads((Path(folder) / "run.json").read_text())


def wait_until(condition, patience_s=60):
    """Wait until the condition gives a true value, and return that value."""
    deadline = time.monotonic() + patience_s
    while True:
        value = condition()
        if value:
            return value
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def report(image, index=0, circles=(), **fields):
    """Return a `FrameReport`, which is what an output is given for a frame."""
    plain = {"track_ids": [None] * len(circles), "in_view": [], "parts": [], "process_ms": 1.0}
    result = Result(Frame(image, index, index / 60), [Circle(*c) for c in circles], **plain | fields)
    return FrameReport(result, 0.1, 1.1, DisplayStamp(time.perf_counter_ns()), recent_latencies_ms=(1.0, 1.1))
