"""The report on what was taught, as `lastream teach` prints it."""

from collections.abc import Iterator
from typing import NamedTuple

from lastream.config import Config
from lastream.teaching.deep import time_look_ms
from lastream.teaching.job_file import stray_lines
from lastream.teaching.learning import TeachingResult
from lastream.teaching.products import TeachingResults
from lastream.values.wording import counted


class ReportLine(NamedTuple):
    text: str
    style: str | None = None  # its colour or weight in a terminal


def report_lines(results: TeachingResults, config: Config, why_count_only: str) -> Iterator[ReportLine]:
    """Yield the report. `why_count_only` is empty for a job that judges."""
    if why_count_only:
        yield ReportLine(f"Limits   none, so this job counts parts and judges none. {why_count_only}", "yellow")
    for name, result in results.items():
        if name:
            yield ReportLine(f"Product  {name}", "bold")
        yield from _product_lines(result)
    if config.counting.expect_parts:
        carrier = ", in a carrier that is not judged" if config.counting.carrier else ""
        yield ReportLine(f"Picture  {counted(config.counting.expect_parts, 'part')}{carrier}")
    if model := config.part_model:
        long_px = 4 * model.radius_px / (1 + model.oval_ratio)
        short_px = long_px * model.oval_ratio
        yield ReportLine(f"Model    the detector looks for parts of about {long_px:.0f} by {short_px:.0f} px")


def warning_line(warning: str) -> ReportLine:
    return ReportLine(f"Warning  {warning}", "yellow")


def _product_lines(result: TeachingResult) -> Iterator[ReportLine]:
    left_out = f", and {len(result.strays):,} left out as unlike them" if result.strays else ""
    yield ReportLine(f"Parts    {result.used:,} used{left_out}", "bold")
    for line in stray_lines(result):
        yield ReportLine(f"         {line}", "yellow")
    for number, taught in enumerate(result.taught):
        heading = "Limits" if number == 0 else ""
        entry = f"{taught.key}: {taught.text}"
        seen = f" seen {taught.seen}" if taught.seen else ""
        yield ReportLine(f"{heading:9}{entry:48}{seen}".rstrip())
    for number, line in enumerate(result.proof.lines):
        heading = "Proof" if number == 0 else ""
        yield ReportLine(f"{heading:9}{line}", "red" if line.startswith("ESCAPE") else None)
    if result.model.weights_sha256:
        look_ms = time_look_ms(result)
        yield ReportLine(f"Time     the deep look takes about {look_ms:.0f} ms a part on one core of this computer")
    for finding in result.optics:
        yield ReportLine(f"{finding.topic:9}{finding}", "yellow" if finding.advice else None)
    yield from map(warning_line, result.warnings)
