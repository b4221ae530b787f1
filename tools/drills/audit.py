"""What the fault drill asks of the files that its runs left, and of what the plant was told."""

import csv
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2

from lastream.outputs.run_folder import read_manifest
from lastream.outputs.segments import read_segment, segments
from lastream.outputs.table_reader import read_table
from lastream.simulation.belt import Belt
from lastream.values.errors import InputError
from tools.drills.rig import BELT, Rig


def damaged_files(run: Path) -> Iterator[str]:
    """Tables are read with no allowance for half a line. A kill may cut the last raw frame short, but no other."""
    for path in run.rglob("*.csv"):
        text = path.read_text(encoding="utf-8")
        if text and not (text.endswith("\n") and len({len(row) for row in csv.reader(text.splitlines())}) == 1):
            yield str(path)
    yield from (str(path) for path in run.glob("rejects/*.png") if cv2.imread(str(path)) is None)
    for path in segments(run)[:-1]:
        try:
            sum(1 for _ in read_segment(path))
        except ValueError:
            yield str(path)
    try:
        if (run / "parts.csv").exists():
            read_manifest(run)
    except InputError as error:
        yield str(error)


def used_mb(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def parts_of(run: Path) -> list[dict[str, str]]:
    return list(read_table(run, "parts.csv")) if (run / "parts.csv").exists() else []


def unrecorded(rig: Rig, runs: Sequence[Path], only_accepted: bool) -> list[str]:
    """What the PLC or the subscriber got from these runs, but their tables do not have with that verdict."""
    lost = []
    for run in filter(lambda run: (run / "parts.csv").exists(), runs):
        run_id, parts = read_manifest(run)["run_id"], parts_of(run)
        by_uid, key = {(row["uid"], row["verdict"]) for row in parts}, "part_id"
        heard = [] if only_accepted else [part for part in rig.heard("parts") if part["uid"].startswith(run_id)]
        lost += [part["uid"] for part in heard if (part["uid"], part["verdict"]) not in by_uid]
        if (run / "triggers.csv").exists():
            parts, key = list(read_table(run, "triggers.csv")), "frame"
        rows = {(int(row[key]), row["verdict"]) for row in parts}
        taken = [got for got in rig.plc.taken if got.run == int(run_id[-8:], 16) and (got.accept or not only_accepted)]
        lost += [str(got.row()) for got in taken if (getattr(got, key), got.verdict) not in rows]
    return lost


def against_truth(run: Path) -> Counter[str]:
    """Records by what the simulator had there: "good PASS", "bad FAIL", "nothing UNKNOWN", "repeated PASS"..."""
    if (run / "triggers.csv").exists():  # `frame` then counts triggers, which does not say where the belt was
        return Counter()
    belt, found, seen = (
        Belt(BELT.model_copy(update={"seed": int(run.name)})),
        Counter[str](),
        set(),
    )
    for row in parts_of(run):
        position = float(row["x_px"]), float(row["y_px"])
        near = [p.part for p in belt.placed(int(row["frame"])) if math.dist(position, (p.x, p.y)) < p.part.reach_px]
        truth = "nothing" if not near else "bad" if near[0].fault else "good"
        if near and row["verdict"] == "PASS":
            truth = "repeated" if near[0].key in seen else truth
            seen.add(near[0].key)
        found[f"{truth} {row['verdict']}"] += 1
    return found
