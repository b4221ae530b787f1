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
from lastream.outputs.table_reader import text_of_cell
from lastream.values.errors import InputError

MAX_PASSES = 2000  # a usual study has 90; with more than this, the runs are of production


@dataclass(frozen=True, slots=True, eq=False)
class Pass:
    """One measurement of one part: one trip past the camera, or one still."""

    run: str  # the folder's name or, if another of the runs has that too, its path
    source: str  # in a run of stills the picture, as each numbers its parts from 1; otherwise empty
    part_id: int
    at_s: float
    lot: str
    job: Version
    product: str
    sizes: Mapping[str, float]  # those that were gauged, by column

    def __str__(self) -> str:
        return f"part_id {self.part_id} of {self.source or self.run}"


class PassLabel(NamedTuple):
    appraiser: str
    part: str


def read_passes(given: Sequence[Path], period: Period, lot: str | None, notes: list[str]) -> list[Pass]:
    """Read every counted part of the runs as a pass, in order. Raises InputError."""
    runs = find_runs(given, notes)
    selection = Selection(period, lot)
    name_counts = Counter(run.name.casefold() for run in runs)
    passes: list[Pass] = []
    for run in runs:
        jobs = jobs_of_run(run.path)
        parts = selection.select(read_parts(run, jobs))
        parts = parts[is_whole_and_counted(parts)]
        if len(passes) + len(parts) > MAX_PASSES:
            remedy = "Give only the study's runs, or pick its passes with --from, --to or --lot"
            raise InputError(f"These runs have over {MAX_PASSES:,} parts, too many for a gauge study. {remedy}.")
        name = run.name if name_counts[run.name.casefold()] == 1 else str(run.path)
        passes += _passes_of(name, run, jobs, parts)
    selection.require_lot()
    if not passes:
        raise InputError("No part was counted in these runs and this range of time, so there is nothing to study.")
    return passes


def default_appraisers(passes: Sequence[Pass]) -> list[str]:
    """Return each pass's appraiser where no sheet names one: its lot if there are several, and otherwise its run."""
    has_lots = len({each.lot for each in passes}) > 1
    return [each.lot if has_lots and each.lot else each.run for each in passes]


def studied_sizes(passes: Sequence[Pass]) -> dict[str, Tolerance]:
    """Return the columns to study, with their limits: those that the recipe limits or, if none, all that were gauged.

    Raises InputError unless all the passes are of one version of a job and one product.
    """
    jobs = {each.job.job_id: job_text(each.job) for each in passes}
    if len(jobs) > 1:
        remedy = "Make them all with one version, or leave the others out"
        raise InputError(f"The passes were measured with different jobs: {', '.join(jobs.values())}. {remedy}.")
    first_by_product = {each.product: each for each in reversed(passes)}
    if len(first_by_product) > 1:
        examples = "; ".join(f"{each} is {name}" for name, each in sorted(first_by_product.items()))
        raise InputError(f"The passes are of different products ({examples}). Study one product at a time.")
    recipe = passes[0].job.config.part
    if recipe:
        recipe = recipe.products.get(passes[0].product, recipe)
    limited = sizes.tolerances(recipe)
    columns = limited or {column: Tolerance() for each in passes for column in each.sizes}
    if not columns:
        raise InputError("No size of these parts was gauged, so there is nothing to study.")
    return columns


def _passes_of(name: str, run: RunFolder, jobs: Mapping[int, Version], parts: pd.DataFrame) -> Iterator[Pass]:
    limited = [column for job in jobs.values() for column in sizes.tolerances(job.config.part)]
    gauged = {column: sizes.is_measured(parts, column) for column in (*limited, *sizes.diameters(parts))}
    for index, row in enumerate(parts.to_dict("records")):
        job = jobs.get(row["recipe"])
        if job is None:
            raise InputError(f"{run.path} does not hold the job of recipe {row['recipe']:.0f}.")
        source = text_of_cell(row["source"]) if run.is_stills else ""
        product = row["class"] if job.config.part and job.config.part.products else ""
        gauged_sizes = {column: row[column] for column, is_gauged in gauged.items() if is_gauged[index]}
        yield Pass(name, source, int(row["part_id"]), row["at_s"], row["lot"], job, product, gauged_sizes)
