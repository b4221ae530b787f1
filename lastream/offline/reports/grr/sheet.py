"""The sheet of a gauge study: a CSV file that gives each pass its part and its appraiser."""

import csv
import io
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from lastream.offline.reports.grr.passes import Pass, PassLabel, default_appraisers
from lastream.offline.reports.period import Period
from lastream.outputs.table import SOURCE, csv_text, decimal, text_cell
from lastream.outputs.table_reader import text_of_cell
from lastream.system.files import write_user_file
from lastream.values.errors import InputError, OutputError

REQUIRED_COLUMNS = ("part_id", "part")
KNOWN_COLUMNS = ("run", SOURCE, *REQUIRED_COLUMNS, "appraiser")
SEPARATORS = ",;\t"

Row = dict[str, str]


def write_sheet(path: Path, passes: Sequence[Pass], part_count: int | None, period: Period) -> None:
    """Write a new sheet. With a `part_count`, the parts are filled in as if each appraiser had kept the order."""
    if os.path.lexists(path):
        raise OutputError(f"{path} exists, so it is left as it is. Give --new-sheet another name.")
    columns = list(dict.fromkeys(column for each in passes for column in each.sizes))
    origin_columns = ("run", SOURCE) if any(each.source for each in passes) else ("run",)
    rows: list[Sequence[object]] = [(*origin_columns, "part_id", "appraiser", "part", "time", *columns)]
    passes_made = Counter[str]()
    for each, appraiser in zip(passes, default_appraisers(passes), strict=True):
        part = passes_made[appraiser] % part_count + 1 if part_count else ""
        passes_made[appraiser] += 1
        where = [text_cell(getattr(each, name)) for name in origin_columns]
        readings = [decimal(each.sizes.get(column), 5) for column in columns]
        rows.append((*where, each.part_id, text_cell(appraiser), part, period.text(each.at_s), *readings))
    write_user_file(path, csv_text(rows).encode("utf-8-sig", "backslashreplace"), overwrite=False, noun="sheet")


def read_sheet(path: Path, passes: Sequence[Pass], notes: list[str]) -> dict[Pass, PassLabel]:
    """Read the label of each pass. A pass with no row, or with an empty `part`, is left out. Raises InputError."""
    default_appraiser = dict(zip(passes, default_appraisers(passes), strict=True))
    by_id: dict[str, list[Pass]] = {}
    for each in passes:
        by_id.setdefault(str(each.part_id), []).append(each)
    line_of: dict[Pass, int] = {}
    labels: dict[Pass, PassLabel] = {}
    # Each name keeps its first spelling, so that Anna and ANNA are one person.
    appraiser_spellings: dict[str, str] = {}
    part_spellings: dict[str, str] = {}
    for line, row in _rows(path):
        where = f"Line {line} of {path}"
        part_id = row["part_id"].removesuffix(".0")  # a spreadsheet may save 12 as 12.0
        found = _pass_of(row, by_id.get(part_id, []), where)
        if found in line_of:
            raise InputError(f"{where} is for the same pass as line {line_of[found]}: {found}.")
        line_of[found] = line
        part = row["part"]
        if not part:
            continue
        appraiser = row.get("appraiser", default_appraiser[found])
        if not appraiser:
            raise InputError(f"{where} has a part but no appraiser.")
        appraiser = appraiser_spellings.setdefault(appraiser.casefold(), appraiser)
        part = part_spellings.setdefault(part.casefold(), part)
        labels[found] = PassLabel(appraiser, part)
    if not labels:
        raise InputError(f"The column 'part' of {path} is empty. Fill in which part each pass was of.")
    left_out = [each for each in passes if each not in labels]
    if left_out:
        notes.append(f"{path} leaves out {len(left_out):,} of {len(passes):,} passes; the first is {left_out[0]}.")
    return {each: labels[each] for each in passes if each in labels}


def _pass_of(row: Row, with_its_id: Sequence[Pass], where: str) -> Pass:
    """Return the pass that a row means, among those with its part_id. Raises InputError unless exactly one fits."""
    found = list(with_its_id)
    named = [name for name in ("run", SOURCE) if row.get(name)]
    for name in named:
        found = [each for each in found if getattr(each, name).casefold() == row[name].casefold()]
    keys = " and ".join(f"{name} '{row[name]}'" for name in (*named, "part_id"))
    if not found:
        raise InputError(f"{where} has {keys}, but no such part was counted. --new-sheet lists those that were.")
    if len(found) > 1:
        needed = "run" if len({each.run for each in found}) > 1 else SOURCE
        raise InputError(f"{where} has {keys}, which fits {len(found)} passes. Tell them apart in a column '{needed}'.")
    return found[0]


def _rows(path: Path) -> Iterator[tuple[int, Row]]:
    """Yield each row under the header that is not empty, with its line number."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        for separator in SEPARATORS:
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            names = _read_to_header(reader)
            if names:
                break
        else:
            raise InputError(f"{path} needs a header with the columns part_id and part. --new-sheet writes one.")
        doubled = [name for name in KNOWN_COLUMNS if names.count(name) > 1]
        if doubled:
            raise InputError(f"{path} has two columns named '{doubled[0]}'.")
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if any(cells[len(names) :]):
                raise InputError(f"Line {reader.line_num} of {path} has more cells than the header.")
            if any(cells):
                given = {name: text_of_cell(cell) for name, cell in zip(names, cells, strict=False)}
                yield reader.line_num, dict.fromkeys(names, "") | given
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise InputError(f"{path} is not text in UTF-8. Save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}.") from None


def _read_to_header(rows: Iterator[list[str]]) -> list[str] | None:
    """Skip any title rows, and return the header's names, in which "Part ID" reads as part_id. None if it has none."""
    for cells in rows:
        names = ["_".join(cell.lower().replace("-", " ").split()) for cell in cells]
        if set(REQUIRED_COLUMNS) <= set(names):
            return names
    return None
