"""The passes of a gauge study: every counted part of its runs, in order, with the sizes that are studied."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lastream.config.version import Version
from lastream.offline.reports import sizes
from lastream.offline.reports.groups import job_text
from lastream.offline.reports.period import Period
from lastream.offline.reports.records import Selection, is_whole_and_counted, read_parts
from lastream.offline.reports.runs import RunFolder, find_runs
from lastream.offline.reports.statistics import Tolerance
from lastream.outputs.run_jobs import jobs_of_run
from lastream.outputs.table_reader import unguarded
from lastream.values.errors import InputError

MOST_PASSES = 2000  # a usual study has 90; with more than this, the runs are of production


@dataclass(frozen=True, slots=True, eq=False)
class Pass:
    run: str  # a name that no other of the runs has
    source: str  # the picture, in a run of stills, each of which numbers its parts from 1
    part_id: int
    at_s: float
    lot: str
    job: Version
    product: str
    sizes: Mapping[str, float]  # by column, of those that were gauged

    def __str__(self) -> str:
        return f"part_id {self.part_id} of {self.source or self.run}"


class Label(NamedTuple):
    appraiser: str
    part: str


def read_passes(given: Sequence[Path], period: Period, lot: str | None, notes: list[str]) -> list[Pass]:
    """Raises InputError."""
    runs = find_runs(given, notes)
    selection = Selection(period, lot)
    uses = Counter(run.name.casefold() for run in runs)
    passes: list[Pass] = []
    for run in runs:
        jobs = jobs_of_run(run.path)
        parts = selection.of(read_parts(run, jobs))
        parts = parts[is_whole_and_counted(parts)]
        if len(passes) + len(parts) > MOST_PASSES:
            remedy = "Give only the study's runs, or pick its passes with --from, --to or --lot"
            raise InputError(f"These runs have over {MOST_PASSES:,} parts, too many for a gauge study. {remedy}.")
        passes += _passes_of(run.name if uses[run.name.casefold()] == 1 else str(run.path), run, jobs, parts)
    selection.require_lot()
    if not passes:
        raise InputError("No part was counted in these runs and this range of time, so there is nothing to study.")
    return passes


def usual_appraisers(passes: Sequence[Pass]) -> list[str]:
    """For each pass: its lot if there are several lots, and otherwise its run."""
    has_lots = len({each.lot for each in passes}) > 1
    return [each.lot if has_lots and each.lot else each.run for each in passes]


def studied_sizes(passes: Sequence[Pass]) -> dict[str, Tolerance]:
    """Raises InputError unless all are of one version of a job and one product, and have a size."""
    jobs = {each.job.job_id: job_text(each.job) for each in passes}
    if len(jobs) > 1:
        remedy = "Make them all with one version, or leave the others out"
        raise InputError(f"The passes were measured with different jobs: {', '.join(jobs.values())}. {remedy}.")
    products = {each.product: each for each in reversed(passes)}
    if len(products) > 1:
        examples = "; ".join(f"{each} is {name}" for name, each in sorted(products.items()))
        raise InputError(f"The passes are of different products ({examples}). Study one product at a time.")
    recipe, product = passes[0].job.config.part, passes[0].product
    limited = sizes.tolerances(recipe.products.get(product, recipe) if recipe else None)
    columns = limited or {column: Tolerance() for each in passes for column in each.sizes}
    if not columns:
        raise InputError("No size of these parts was gauged, so there is nothing to study.")
    return columns


def _passes_of(name: str, run: RunFolder, jobs: Mapping[int, Version], parts: pd.DataFrame) -> Iterator[Pass]:
    limited = [column for job in jobs.values() for column in sizes.tolerances(job.config.part)]
    gauged = {column: sizes.measured(parts, column) for column in (*limited, *sizes.diameters(parts))}
    for index, row in enumerate(parts.to_dict("records")):
        if (job := jobs.get(row["recipe"])) is None:
            raise InputError(f"{run.path} does not hold the job of recipe {row['recipe']:.0f}.")
        source = unguarded(row["source"]) if run.is_stills else ""
        product = row["class"] if job.config.part and job.config.part.products else ""
        found = {column: row[column] for column, is_gauged in gauged.items() if is_gauged[index]}
        yield Pass(name, source, int(row["part_id"]), row["at_s"], row["lot"], job, product, found)
