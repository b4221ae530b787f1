"""`lastream report`."""

from pathlib import Path
from typing import Annotated

import typer

from lastream.cli.options import require_opencv
from lastream.cli.terminal import counted, say, warn
from lastream.values.errors import require

RUNS = "Run folders, or folders that hold them."
OUT = "The page to write. Only an earlier report is replaced."
FROM = "The first moment, such as 2026-03-02T06:00."
ZONE = "The time zone of the page, --from and --to, such as Europe/Berlin; by default this computer's."
MASTER = "The parts are passes of one master with this true outer diameter in mm: give Cg and Cgk. Or COLUMN=SIZE."


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help=RUNS)],
    out: Annotated[Path, typer.Option("--out", metavar="FILE.html", help=OUT)] = Path("report.html"),
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help=FROM)] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="The first moment to leave out.")] = None,
    zone: Annotated[str | None, typer.Option("--zone", metavar="NAME", help=ZONE)] = None,
    subgroup: Annotated[int, typer.Option("--subgroup", metavar="N", min=2, max=100, help="Parts in a subgroup.")] = 5,
    master: Annotated[list[str] | None, typer.Option("--master", metavar="SIZE", help=MASTER)] = None,
) -> None:
    """Write a shift report as one page: totals, rejects, control charts, capability, latency and blind time."""
    require_opencv()
    for module in ("jinja2", "matplotlib", "pandas"):
        require(module, "report")
    from lastream.offline.reports import page
    from lastream.offline.reports.period import Period
    from lastream.offline.reports.shift import Shift
    from lastream.offline.reports.study import parse_masters, studies_of

    period, masters = Period.parse(start, end, zone), parse_masters(master or [])
    page.check_replaceable(out)
    shift = Shift(runs, period)
    for note in shift.notes:
        warn(note)
    page.write(out, shift, studies_of(list(shift.measured.series.values()), subgroup, masters))
    totals = shift.totals
    judged = f", yield {page.percent(totals.verdicts['PASS'], totals.judged)}" if totals.judged else ""
    say(f"{counted(totals.tally.counted, 'part')} in {counted(len(shift.lines), 'run')}{judged}. The report is {out}")
