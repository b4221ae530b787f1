"""changes.csv: the verdicts that a replay changed. It is written once, at the end; a failure raises."""

from collections.abc import Sequence
from pathlib import Path

from lastream.outputs.run_folder import unwritable
from lastream.outputs.table import csv_text
from lastream.runtime.verdict_changes import Change

NAME = "changes.csv"


def write(folder: Path, changes: Sequence[Change]) -> None:

    try:
        with (folder / NAME).open("xb") as file:
            file.write(csv_text([Change._fields, *changes]).encode())
    except OSError as error:
        raise unwritable(folder, error) from error
