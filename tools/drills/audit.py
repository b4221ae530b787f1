"""The fault drill's checks of the files that its runs left, and of what the PLC and the MQTT subscriber received."""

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
    """Yield a run's files that cannot be read. A kill may cut the last raw segment short, but no table or picture."""
    yield from (str(path) for path in run.rglob("*.csv") if not _has_only_complete_rows(path))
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


def _has_only_complete_rows(table: Path) -> bool:
    text = table.read_text(encoding="utf-8")
    row_lengths = {len(row) for row in csv.reader(text.splitlines())}
    return not text or (text.endswith("\n") and len(row_lengths) == 1)


def used_mb(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def parts_of(run: Path) -> list[dict[str, str]]:
    return list(read_table(run, "parts.csv")) if (run / "parts.csv").exists() else []


def unrecorded(rig: Rig, runs: Sequence[Path], only_accepted: bool) -> list[str]:
    """Return the results that the PLC or the subscriber got from these runs, but that have no row with that verdict.

    With `only_accepted`, just the parts that the PLC was told to accept are checked.
    """
    lost = []
    for run in runs:
        if (run / "parts.csv").exists():
            run_id = read_manifest(run)["run_id"]
            if not only_accepted:
                lost += _unrecorded_messages(rig, run, run_id)
            lost += _unrecorded_plc_results(rig, run, run_id, only_accepted)
    return lost


def _unrecorded_messages(rig: Rig, run: Path, run_id: str) -> list[str]:
    recorded = {(row["uid"], row["verdict"]) for row in parts_of(run)}
    messages = [part for part in rig.mqtt_messages("parts") if part["uid"].startswith(run_id)]
    return [part["uid"] for part in messages if (part["uid"], part["verdict"]) not in recorded]


def _unrecorded_plc_results(rig: Rig, run: Path, run_id: str, only_accepted: bool) -> list[str]:
    is_triggered = (run / "triggers.csv").exists()
    rows = read_table(run, "triggers.csv") if is_triggered else parts_of(run)
    key = "frame" if is_triggered else "part_id"
    recorded = {(int(row[key]), row["verdict"]) for row in rows}
    run_number = int(run_id[-8:], 16)
    results = [got for got in rig.plc.taken if got.run == run_number and (got.accept or not only_accepted)]
    return [str(got.row()) for got in results if (getattr(got, key), got.verdict) not in recorded]


def against_truth(run: Path) -> Counter[str]:
    """Count a run's rows by what the simulator had at that position, and by verdict.

    Keys are such as "good PASS", "bad FAIL", "nothing UNKNOWN", and "repeated PASS" for a part that passed twice.
    """
    counts = Counter[str]()
    if (run / "triggers.csv").exists():  # `frame` then counts triggers, which does not say where the belt was
        return counts
    belt = Belt(BELT.model_copy(update={"seed": int(run.name)}))
    passed_keys = set()
    for row in parts_of(run):
        position = float(row["x_px"]), float(row["y_px"])
        near = [p.part for p in belt.placed(int(row["frame"])) if math.dist(position, (p.x, p.y)) < p.part.reach_px]
        truth = "nothing"
        if near:
            part = near[0]
            truth = "bad" if part.fault else "good"
            if row["verdict"] == "PASS":
                if part.key in passed_keys:
                    truth = "repeated"
                passed_keys.add(part.key)
        counts[f"{truth} {row['verdict']}"] += 1
    return counts
