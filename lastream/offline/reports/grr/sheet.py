"""The sheet of a gauge study: a CSV file that says which part and which appraiser each pass was of."""

import csv
import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from lastream.offline.reports.grr.passes import Label, Pass, usual_appraisers
from lastream.offline.reports.period import Period
from lastream.outputs.table import SOURCE, csv_text, decimal, literal
from lastream.outputs.table_reader import unguarded
from lastream.system.files import write_user_file
from lastream.values.errors import InputError, OutputError

NEEDED = ("part_id", "part")
KNOWN = ("run", SOURCE, *NEEDED, "appraiser")
SEPARATORS = ",;\t"

Row = dict[str, str]


def write_sheet(path: Path, passes: Sequence[Pass], part_count: int | None, period: Period) -> None:
    """With a `part_count`, the parts are filled in as if each appraiser had kept the order."""
    if os.path.lexists(path):
        raise OutputError(f"{path} exists, so it is left as it is. Give --new-sheet another name.")
    columns = list(dict.fromkeys(column for each in passes for column in each.sizes))
    place = ("run", SOURCE) if any(each.source for each in passes) else ("run",)
    rows: list[Sequence[object]] = [(*place, "part_id", "appraiser", "part", "time", *columns)]
    made: dict[str, int] = {}
    for each, appraiser in zip(passes, usual_appraisers(passes), strict=True):
        earlier = made.get(appraiser, 0)
        made[appraiser] = earlier + 1
        part = earlier % part_count + 1 if part_count else ""
        where = [literal(getattr(each, name)) for name in place]
        readings = [decimal(each.sizes.get(column), 5) for column in columns]
        rows.append((*where, each.part_id, literal(appraiser), part, period.text(each.at_s), *readings))
    write_user_file(path, csv_text(rows).encode("utf-8-sig", "backslashreplace"), overwrite=False, noun="sheet")


def read_sheet(path: Path, passes: Sequence[Pass], notes: list[str]) -> dict[Pass, Label]:
    """A pass with no row, or with an empty `part`, gets no label. Raises InputError."""
    usual = dict(zip(passes, usual_appraisers(passes), strict=True))
    by_id: dict[str, list[Pass]] = {}
    for each in passes:
        by_id.setdefault(str(each.part_id), []).append(each)
    lines: dict[Pass, int] = {}
    labels: dict[Pass, Label] = {}
    spellings: dict[tuple[str, str], str] = {}  # the first of each name, so that Anna and ANNA are one person
    for line, row in _rows(path):
        where = f"Line {line} of {path}"
        found = _pass_of(row, by_id.get(row["part_id"].removesuffix(".0"), []), where)
        if lines.setdefault(found, line) != line:
            raise InputError(f"{where} is for the same pass as line {lines[found]}: {found}.")
        if not row["part"]:
            continue
        if not (appraiser := row.get("appraiser", usual[found])):
            raise InputError(f"{where} has a part but no appraiser.")
        appraiser = spellings.setdefault(("appraiser", appraiser.casefold()), appraiser)
        labels[found] = Label(appraiser, spellings.setdefault(("part", row["part"].casefold()), row["part"]))
    if not labels:
        raise InputError(f"{path} gives no pass a part. Fill in its column 'part'.")
    if left_out := [each for each in passes if each not in labels]:
        notes.append(f"{path} leaves out {len(left_out):,} of {len(passes):,} passes; the first is {left_out[0]}.")
    return {each: labels[each] for each in passes if each in labels}


def _pass_of(row: Row, with_its_id: Sequence[Pass], where: str) -> Pass:
    found = list(with_its_id)
    named = [name for name in ("run", SOURCE) if row.get(name)]
    for name in named:
        found = [each for each in found if getattr(each, name).casefold() == row[name].casefold()]
    told = " and ".join(f"{name} '{row[name]}'" for name in (*named, "part_id"))
    if not found:
        raise InputError(f"{where} has {told}, but no such part was counted. --new-sheet lists those that were.")
    if len(found) > 1:
        needed = "run" if len({each.run for each in found}) > 1 else SOURCE
        raise InputError(f"{where} has {told}, which fits {len(found)} passes. Tell them apart in a column '{needed}'.")
    return found[0]


def _rows(path: Path) -> Iterator[tuple[int, Row]]:
    """Each row under the header that is not empty, with its line's number."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        for separator in SEPARATORS:
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            names = next((names for names in map(_names, reader) if set(NEEDED) <= set(names)), None)
            if names:
                break
        else:
            raise InputError(f"{path} needs a header with the columns part_id and part. --new-sheet writes one.")
        if twice := [name for name in KNOWN if names.count(name) > 1]:
            raise InputError(f"{path} has two columns named '{twice[0]}'.")
        for cells in reader:
            if any(map(str.strip, cells[len(names) :])):
                raise InputError(f"Line {reader.line_num} of {path} has more cells than the header.")
            if any(map(str.strip, cells)):
                given = {name: unguarded(cell.strip()) for name, cell in zip(names, cells, strict=False)}
                yield reader.line_num, dict.fromkeys(names, "") | given
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise InputError(f"{path} is not text in UTF-8. Save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}.") from None


def _names(header: Sequence[str]) -> list[str]:
    return ["_".join(cell.lower().replace("-", " ").split()) for cell in header]
