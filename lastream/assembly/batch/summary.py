"""summary.csv: one row for each input of the latest call."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from lastream.assembly.batch.outcome import Outcome
from lastream.errors import OutputError
from lastream.inspection.verdict import Verdict
from lastream.outputs.table import Row, csv_text, decimal, literal

NAME = "summary.csv"
COLUMNS = ("source", "folder", "status", "frames", "counted", "uncrossed", *Verdict, "seconds", "message")
# What a spreadsheet would turn into a number or a date, as it would 0012, 1e5 and 2026-03-01.
NUMERIC = re.compile(r"\s*\d[\d\s.,:/eE+-]*")


def check_ours(out: Path) -> None:
    if not os.path.lexists(out / NAME):
        return
    with (out / NAME).open(encoding="utf-8-sig", errors="replace") as file:
        if not file.readline(1000).startswith(",".join(COLUMNS)):
            raise OutputError(f"{out / NAME} is not as a batch wrote it. Move it away, or give another --out.")


def write(out: Path, workspace: Path, outcomes: Mapping[str, Outcome]) -> None:
    """All or nothing. Excel reads the accents in file names only after a byte order mark."""
    classes = list(dict.fromkeys(name for outcome in outcomes.values() for name in outcome.classes))
    header = (*COLUMNS, *(f"class_{name}" for name in classes))
    rows = (_row(given, outcome, classes) for given, outcome in outcomes.items())
    (workspace / NAME).write_bytes(csv_text([header, *rows]).encode("utf-8-sig", "backslashreplace"))
    (workspace / NAME).replace(out / NAME)


def _row(given: str, outcome: Outcome, classes: list[str]) -> Row:
    return (
        *(_text(given), _text(outcome.folder), outcome.status, outcome.frames, outcome.counted, outcome.uncrossed),
        *map(outcome.verdicts.get, Verdict),
        *(decimal(outcome.seconds, 1), _text(outcome.message)),
        *map(outcome.classes.get, classes),
    )


def _text(text: str) -> str:
    text = text.replace("\r", "\\r")  # the writer would leave it unquoted
    return f"'{text}" if NUMERIC.fullmatch(text) else literal(text)
