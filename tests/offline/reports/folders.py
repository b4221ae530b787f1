"""Run folders with chosen contents, and reading a report without a browser."""

import csv
import html
import json
import re
from datetime import UTC, datetime, timedelta

from tests.peers import needs

needs_report = needs(modules=["jinja2", "matplotlib", "pandas"])

SIX_O_CLOCK = datetime(2026, 3, 2, 6, tzinfo=UTC)
RECIPE = {"outer_diameter_mm": {"min": 19.9, "max": 20.1}}
PART = {"crossed": "true", "verdict": "PASS", "reasons": "", "detail": "", "crop": "", "recipe": 1, "class": ""}
PART |= {"piece_of": "", "outer_diameter_mm": 20.0}


def at(seconds):
    """Return the time this many seconds after six o'clock, in ISO 8601."""
    return (SIX_O_CLOCK + timedelta(seconds=seconds)).isoformat(timespec="milliseconds")


def write_table(path, columns, rows):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([columns, *rows])


def make_run(folder, parts, start_s=0, length_s=100, frames=((0, 0, 1),), events=(), blind_s=0, **fields):
    """Write a live run that starts `start_s` after six o'clock, with a part a second. With no length it was killed."""
    folder.mkdir(parents=True)
    rows = [{"part_id": n + 1, "time_s": n} | PART | part for n, part in enumerate(parts)]
    columns = list(dict.fromkeys(["part_id", "time_s", *PART, *(name for row in rows for name in row)]))
    write_table(folder / "parts.csv", columns, [[row.get(name) for name in columns] for row in rows])
    write_table(folder / "frames.csv", ["time_s", "dropped_before", "latency_ms"], frames)
    logged = [(at(start_s + time_s), *rest) for time_s, *rest in events]
    write_table(folder / "events.csv", ["time_utc", "kind", "blind_s", "message"], logged)
    counted = sum(not row.get("shift_check") for row in rows)
    manifest = {"format_version": 1, "version": "0.1.0", "source": "0", "live": True, "started_utc": at(start_s)}
    manifest["run_id"] = re.sub(r"\W", "_", folder.name)
    if length_s:
        manifest["ended_utc"] = at(start_s + length_s)
        manifest["totals"] = {"frames": len(frames), "counted": counted, "blind_s": blind_s}
    (folder / "run.json").write_text(json.dumps(manifest | {"config": {"part": RECIPE}} | fields))
    return folder


def add_reloaded_recipes(run, *recipes):
    """Give a run these as its second and later recipes."""
    rows = [(number, 0, json.dumps(recipe)) for number, recipe in enumerate(recipes, 2)]
    write_table(run / "recipes.csv", ["recipe", "frame", "part"], rows)


def sized(values, **cells):
    """Return a part for each outer diameter, with these further cells."""
    return [{"outer_diameter_mm": value, **cells} for value in values]


def page_text(path):
    """The page's text, with single spaces."""
    body = path.read_text(encoding="utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())
