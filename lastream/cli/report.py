"""`lastream report`, which writes a shift report or a gauge study from run folders."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lastream.cli.options import require_opencv
from lastream.cli.terminal import say, warn
from lastream.values.errors import InputError, require
from lastream.values.wording import counted

if TYPE_CHECKING:
    from lastream.offline.reports.period import Period

RUNS = "Run folders, or folders that hold them."
OUT = "The HTML page to write. An existing file is replaced only if it is an earlier report."
FROM = "The start of the period, such as 2026-03-02T06:00."
TO = "The end of the period. Parts from this time on are left out."
ZONE = "The time zone of the page, --from and --to, such as Europe/Berlin; by default this computer's."
SUBGROUP = "The number of parts in each subgroup of the control charts."
MASTER = (
    "Report Cg and Cgk: the parts are repeated passes of one master with this true outer diameter in mm. "
    "For another size, give COLUMN=SIZE."
)
LOT = "Report only on the parts of this lot."
GRR = "Make a gauge R&R study (repeatability and reproducibility). It needs --parts or --sheet."
PARTS = (
    "With --grr: each appraiser passed the same N parts in the same order, round after round. "
    "Each lot, or else each run folder, is one appraiser."
)
SHEET = "With --grr: a table that names the part and the appraiser of each pass."
NEW_SHEET = "With --grr: write a table to fill in for --sheet, instead of a report."
MAX_LISTED_GROUPS = 12  # lines for jobs and lots in the terminal


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN", help=RUNS)],
    out: Annotated[Path, typer.Option("--out", metavar="FILE.html", help=OUT)] = Path("report.html"),
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help=FROM)] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help=TO)] = None,
    zone: Annotated[str | None, typer.Option("--zone", metavar="NAME", help=ZONE)] = None,
    subgroup: Annotated[int, typer.Option("--subgroup", metavar="N", min=2, max=100, help=SUBGROUP)] = 5,
    master: Annotated[list[str] | None, typer.Option("--master", metavar="SIZE", help=MASTER)] = None,
    lot: Annotated[str | None, typer.Option("--lot", metavar="NAME", help=LOT)] = None,
    grr: Annotated[bool, typer.Option("--grr", help=GRR)] = False,
    parts: Annotated[int | None, typer.Option("--parts", metavar="N", min=2, help=PARTS)] = None,
    sheet: Annotated[Path | None, typer.Option("--sheet", metavar="FILE.csv", help=SHEET)] = None,
    new_sheet: Annotated[Path | None, typer.Option("--new-sheet", metavar="FILE.csv", help=NEW_SHEET)] = None,
) -> None:
    """Write a shift report (totals, rejects, charts and capability by job and lot) or a gauge study, as one page."""
    _check_options(grr, bool(master), parts, sheet, new_sheet)
    require_opencv()
    for module in ("jinja2", "matplotlib", "pandas"):
        require(module, "report")
    from lastream.offline.reports.period import Period

    period = Period.parse(start, end, zone)
    labelling = sheet or parts
    if new_sheet:
        _write_sheet(runs, period, lot, parts, new_sheet)
    elif labelling:
        _study_gauge(runs, period, lot, labelling, out)
    else:
        _report_shift(runs, period, lot, subgroup, master or [], out)


def _check_options(grr: bool, master: bool, parts: int | None, sheet: Path | None, new_sheet: Path | None) -> None:
    given = [name for name, value in (("--sheet", sheet), ("--parts", parts), ("--new-sheet", new_sheet)) if value]
    if given and not grr:
        raise InputError(f"{given[0]} is for a gauge study. Add --grr.")
    if grr and master:
        raise InputError("--grr studies several parts, and --master one. Give one of them.")
    if grr and not given:
        raise InputError(
            "--grr needs to know which passes were of which part. Give --parts N if each appraiser (a lot, or else a "
            "run folder) passed the same N parts in the same order, round after round. Otherwise write a sheet with "
            "--new-sheet FILE.csv, fill it in, and give it with --sheet."
        )
    if sheet and len(given) > 1:
        raise InputError(f"--sheet already says which passes were of which part. Leave out {given[1]}.")


def _report_shift(
    runs: list[Path], period: "Period", lot: str | None, subgroup: int, master: list[str], out: Path
) -> None:
    from lastream.offline.reports import page, shift_page
    from lastream.offline.reports.shift import Shift
    from lastream.offline.reports.study import parse_masters

    masters = parse_masters(master)
    page.check_replaceable(out)
    shift = Shift(runs, period, lot)
    for note in shift.notes:
        warn(note)
    shift_page.write(out, shift, subgroup, masters)
    shares = [group.judged.tally.yield_share for group in shift.groups]
    yields = ["" if share is None else f", yield {page.share(share)}" for share in shares]
    whole = f"{counted(shift.counted, 'part')} in {counted(len(shift.selected_runs), 'run')}"
    say(f"{whole}{yields[0] if len(yields) == 1 else ''}. The report is {out}")
    if len(yields) < 2:
        return
    if len(yields) > MAX_LISTED_GROUPS:
        say(f"The last {MAX_LISTED_GROUPS} of {len(yields):,} jobs and lots:")
    for group, its_yield in list(zip(shift.groups, yields, strict=True))[-MAX_LISTED_GROUPS:]:
        of_lot = f", lot {group.lot}" if group.lot else ""
        say(f"  {group.job_text}{of_lot}: {counted(group.parts.tally.counted, 'part')}{its_yield}")


def _study_gauge(runs: list[Path], period: "Period", lot: str | None, labelling: int | Path, out: Path) -> None:
    """Write a gauge R&R study. `labelling` is the number of parts in a round, or the sheet that names each pass."""
    from lastream.offline.reports import page
    from lastream.offline.reports.grr.passes import read_passes
    from lastream.offline.reports.grr.study import GaugeStudy

    page.check_replaceable(out)
    notes: list[str] = []
    try:
        study = GaugeStudy(read_passes(runs, period, lot, notes), labelling, notes)
    finally:  # a run that was left out may be why the study is refused
        for note in notes:
            warn(note)
    study.write(out, period)
    layout = study.layout
    appraisers = f"{counted(len(layout.appraisers), 'appraiser')} ({', '.join(layout.appraisers)})"
    say(f"{counted(len(layout.parts), 'part')}, {appraisers}, {layout.trials} trials. The report is {out}")
    for size in study.sizes:
        say(size.headline())


def _write_sheet(runs: list[Path], period: "Period", lot: str | None, parts: int | None, path: Path) -> None:
    from lastream.offline.reports.grr.passes import read_passes
    from lastream.offline.reports.grr.sheet import write_sheet

    notes: list[str] = []
    passes = read_passes(runs, period, lot, notes)
    for note in notes:
        warn(note)
    write_sheet(path, passes, parts, period)
    say(f"{path} has a row for each of {len(passes):,} passes. Set `part` and `appraiser`, and give it with --sheet.")
