"""Parts and triggers, kept apart by station, job version, lot and product. No figure is pooled across these."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from lastream.config.version import Version
from lastream.inspection.recipe import Recipe
from lastream.offline.reports import sizes
from lastream.offline.reports.appearance import Scores
from lastream.offline.reports.records import is_whole_and_counted, measurements_of
from lastream.offline.reports.runs import RunFolder
from lastream.offline.reports.sorting import Sorting
from lastream.offline.reports.statistics import Tolerance
from lastream.offline.reports.study import SizeSeries
from lastream.offline.reports.totals import Gallery, ReportTotals
from lastream.values.part import UNKNOWN_CLASS


class GroupSetup(NamedTuple):
    """Everything that decided some parts' verdicts. Parts with different set-ups are never pooled."""

    station: str
    job_text: str  # its name and job_id; two jobs with the same settings share a job_id
    checks: tuple[str, ...]  # the names of the Python checks, which are not part of the job
    check_hashes: tuple[str, ...]

    @classmethod
    def of(cls, run: RunFolder, recipe: int, job: Version | None) -> "GroupSetup":
        """Return the set-up of a run's parts with this recipe number. `job` is None if the run has lost that job."""
        text = job_text(job) if job else f"recipe {recipe} of {run.path}"
        return cls(run.station, text, tuple(run.manifest.checks), tuple(run.manifest.check_hashes))


@dataclass
class Product:
    """The parts of one product. A job without products has one, with an empty name."""

    name: str
    totals: ReportTotals = field(default_factory=ReportTotals)
    gallery: Gallery = field(default_factory=Gallery)
    series: dict[tuple[str, str], SizeSeries] = field(default_factory=dict)  # by class and column
    scores: Scores | None = None

    def add_measurements(self, run: RunFolder, parts: pd.DataFrame, recipe: Recipe | None) -> None:
        """Add the sizes that the recipe limits, or else the diameters. Add Python checks' values and scores too."""
        usable = parts[is_whole_and_counted(parts)]
        limited = sizes.tolerances(recipe)
        if limited:
            # Not by class: the worst parts are of class `unknown`, and an index without them would look too good.
            self._add_to_series(self.name, usable, limited)
        else:
            for class_name, of_class in usable.groupby("class", observed=True):
                self._add_to_series(class_name, of_class, sizes.diameters(of_class))
        from_checks = measurements_of(usable)
        self._add_to_series(
            self.name, from_checks.assign(at_s=usable["at_s"]), dict.fromkeys(from_checks.columns, Tolerance())
        )
        if recipe and recipe.appearance and sizes.SCORE_COLUMN in usable and usable[sizes.SCORE_COLUMN].notna().any():
            self.scores = self.scores or Scores(recipe.appearance.max_score)
            self.scores.add(usable, run.start_s)

    def _add_to_series(self, class_name: str, parts: pd.DataFrame, columns: Mapping[str, Tolerance]) -> None:
        for column, tolerance in columns.items():
            self.series.setdefault((class_name, column), SizeSeries(class_name, column, tolerance)).add(parts)


@dataclass(eq=False)
class Group:
    """One lot under one version of a job."""

    setup: GroupSetup
    lot: str
    first_run_s: float  # the start of its first run
    first_s: float = math.inf
    last_s: float = -math.inf
    parts: ReportTotals = field(default_factory=ReportTotals)
    triggers: ReportTotals = field(default_factory=ReportTotals)
    sorting: Sorting = field(default_factory=Sorting)
    products: dict[str, Product] = field(default_factory=dict)

    @property
    def job_text(self) -> str:
        return self.setup.job_text

    @property
    def judged(self) -> ReportTotals:
        """The totals that the yield is taken from: triggers at a triggered station, and parts at any other."""
        return self.triggers if self.triggers.tally.counted else self.parts

    @property
    def named_products(self) -> list[Product]:
        """The products of a job that has several. The list is empty for any other job."""
        return [product for product in self.sorted_products if product.name]

    @property
    def sorted_products(self) -> list[Product]:
        return sorted(self.products.values(), key=lambda product: (product.name == UNKNOWN_CLASS, product.name))

    @property
    def series(self) -> list[SizeSeries]:
        return [series for product in self.sorted_products for series in product.series.values() if series.count]

    def add_parts(self, run: RunFolder, job: Version | None, parts: pd.DataFrame) -> None:
        """Add parts to the group's totals and, if the job has products, to those of each part's product."""
        self.sorting.add(parts, job.config if job else None)
        recipe = job.config.part if job else None
        if not (recipe and recipe.products):
            product = self.products.setdefault("", Product("", self.parts))  # it shares the group's totals
            product.totals.add(parts)
            product.gallery.add(run, parts)
            if job:
                product.add_measurements(run, parts, recipe)
            return
        self.parts.add(parts)
        for class_name, of_class in parts[parts["crossed"]].groupby("class", observed=True):
            name = class_name or UNKNOWN_CLASS
            product = self.products.setdefault(name, Product(name))
            product.totals.add(of_class)
            product.gallery.add(run, of_class)
            if name in recipe.products:
                product.add_measurements(run, of_class, recipe.products[name])


class Groups:
    """All the groups of a report, made as their parts and triggers are added."""

    def __init__(self) -> None:
        self._by_key: dict[tuple[GroupSetup, str], Group] = {}

    def in_order(self) -> list[Group]:
        """Return the groups by run, and then by time. Recordings that were processed faster than real time overlap."""
        return sorted(self._by_key.values(), key=lambda group: (group.first_run_s, group.first_s))

    def add(self, run: RunFolder, jobs: Mapping[int, Version], parts: pd.DataFrame, triggers: pd.DataFrame) -> None:
        for group, job, rows in self._split(run, jobs, parts):
            group.add_parts(run, job, rows)
        for group, _, rows in self._split(run, jobs, triggers):
            group.triggers.add(rows)

    def _split(
        self, run: RunFolder, jobs: Mapping[int, Version], table: pd.DataFrame
    ) -> Iterator[tuple[Group, Version | None, pd.DataFrame]]:
        """Split a run's parts or triggers by job and lot. Yield each set of rows with its group and job."""
        for (number, lot), rows in table.groupby(["recipe", "lot"], observed=True, sort=False):
            job = jobs.get(number)
            setup = GroupSetup.of(run, int(number), job)
            group = self._by_key.setdefault((setup, lot), Group(setup, lot, run.start_s))
            group.first_s = min(group.first_s, rows["at_s"].min())
            group.last_s = max(group.last_s, rows["at_s"].max())
            yield group, job, rows


def job_text(job: Version) -> str:
    """Name a job for the reader, with its id."""
    return f"{job.name} ({job.job_id})" if job.name else f"job {job.job_id}"
