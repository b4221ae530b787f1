"""The report on what was taught, as `lastream teach` prints it."""

from collections.abc import Iterator
from typing import NamedTuple

from lastream.config import Config
from lastream.teaching.deep import look_ms
from lastream.teaching.job_file import stray_lines
from lastream.teaching.learning import TeachingResult
from lastream.teaching.products import TeachingResults
from lastream.values.wording import counted


class Line(NamedTuple):
    text: str
    style: str | None = None  # in a terminal


def report_lines(results: TeachingResults, config: Config, why_count_only: str) -> Iterator[Line]:
    if why_count_only:
        yield Line(f"Limits   none, so this job counts parts and judges none. {why_count_only}", "yellow")
    for name, result in results.items():
        if name:
            yield Line(f"Product  {name}", "bold")
        yield from _product_lines(result)
    if count := config.counting.expect_parts:
        yield Line(f"Picture  {counted(count, 'part')}{', in a carrier that is not judged' * config.counting.carrier}")
    if model := config.part_model:
        long_px = 4 * model.radius_px / (1 + model.oval_ratio)
        yield Line(
            f"Model    {long_px:.0f} by {long_px * model.oval_ratio:.0f} px, from {counted(model.parts, 'part')}"
        )


def warning_line(warning: str) -> Line:
    return Line(f"Warning  {warning}", "yellow")


def _product_lines(result: TeachingResult) -> Iterator[Line]:
    left_out = f", and {len(result.strays):,} left out as unlike them" if result.strays else ""
    yield Line(f"Parts    {result.used:,} used{left_out}", "bold")
    for line in stray_lines(result):
        yield Line(f"         {line}", "yellow")
    for number, taught in enumerate(result.taught):
        seen = f" seen {taught.seen}" if taught.seen else ""
        yield Line(f"{'' if number else 'Limits':9}{f'{taught.key}: {taught.text}':48}{seen}".rstrip())
    for number, line in enumerate(result.proof.lines):
        yield Line(f"{'' if number else 'Proof':9}{line}", "red" if line.startswith("ESCAPE") else None)
    if result.model.weights_sha256:
        yield Line(f"Time     the deep look takes about {look_ms(result):.0f} ms a part on one core of this computer")
    for finding in result.optics:
        yield Line(f"{finding.topic:9}{finding}", "yellow" if finding.advice else None)
    yield from map(warning_line, result.warnings)
