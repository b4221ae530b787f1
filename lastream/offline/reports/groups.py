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


class Setup(NamedTuple):
    """All that decided the verdicts of some rows."""

    station: str
    job_text: str  # with its name, as the jobs of two products may have the same settings and so the same job_id
    checks: tuple[str, ...]  # the Python functions, which are in no job
    check_hashes: tuple[str, ...]

    @classmethod
    def of(cls, run: RunFolder, recipe: int, job: Version | None) -> "Setup":
        """`job` is None if the run does not hold the job of that recipe number."""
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

    def measure(self, run: RunFolder, parts: pd.DataFrame, recipe: Recipe | None) -> None:
        usable = parts[is_whole_and_counted(parts)]
        if limited := sizes.tolerances(recipe):
            # Not by class: the worst parts are of class `unknown`, and an index without them would look too good.
            self._extend(self.name, usable, limited)
        else:
            for class_name, alike in usable.groupby("class", observed=True):
                self._extend(class_name, alike, sizes.diameters(alike))
        own = measurements_of(usable)
        self._extend(self.name, own.assign(at_s=usable["at_s"]), dict.fromkeys(own.columns, Tolerance()))
        if recipe and recipe.appearance and sizes.SCORE in usable and usable[sizes.SCORE].notna().any():
            self.scores = self.scores or Scores(recipe.appearance.max_score)
            self.scores.add(usable, run.start_s)

    def _extend(self, class_name: str, parts: pd.DataFrame, columns: Mapping[str, Tolerance]) -> None:
        for column, tolerance in columns.items():
            self.series.setdefault((class_name, column), SizeSeries(class_name, column, tolerance)).add(parts)


@dataclass(eq=False)
class Group:
    """One lot under one version of a job."""

    setup: Setup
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
        """Empty for a job without products."""
        return [product for product in self.sorted_products if product.name]

    @property
    def sorted_products(self) -> list[Product]:
        return sorted(self.products.values(), key=lambda product: (product.name == UNKNOWN_CLASS, product.name))

    @property
    def series(self) -> list[SizeSeries]:
        return [series for product in self.sorted_products for series in product.series.values() if series.count]

    def add_parts(self, run: RunFolder, job: Version | None, parts: pd.DataFrame) -> None:
        self.sorting.add(parts, job.config if job else None)
        recipe = job.config.part if job else None
        if not (recipe and recipe.products):
            product = self.products.setdefault("", Product("", self.parts))  # its totals are the group's own
            product.totals.add(parts)
            product.gallery.add(run, parts)
            if job:
                product.measure(run, parts, recipe)
            return
        self.parts.add(parts)
        for class_name, alike in parts[parts["crossed"]].groupby("class", observed=True):
            name = class_name or UNKNOWN_CLASS
            product = self.products.setdefault(name, Product(name))
            product.totals.add(alike)
            product.gallery.add(run, alike)
            if name in recipe.products:
                product.measure(run, alike, recipe.products[name])


class Groups:
    def __init__(self) -> None:
        self._by_key: dict[tuple[Setup, str], Group] = {}

    def in_order(self) -> list[Group]:
        """Run by run, as recordings that were read quickly have times that overlap."""
        return sorted(self._by_key.values(), key=lambda group: (group.first_run_s, group.first_s))

    def add(self, run: RunFolder, jobs: Mapping[int, Version], parts: pd.DataFrame, triggers: pd.DataFrame) -> None:
        for group, job, rows in self._split(run, jobs, parts):
            group.add_parts(run, job, rows)
        for group, _, rows in self._split(run, jobs, triggers):
            group.triggers.add(rows)

    def _split(
        self, run: RunFolder, jobs: Mapping[int, Version], table: pd.DataFrame
    ) -> Iterator[tuple[Group, Version | None, pd.DataFrame]]:
        for (number, lot), rows in table.groupby(["recipe", "lot"], observed=True, sort=False):
            job = jobs.get(number)
            setup = Setup.of(run, int(number), job)
            group = self._by_key.setdefault((setup, lot), Group(setup, lot, run.start_s))
            group.first_s = min(group.first_s, rows["at_s"].min())
            group.last_s = max(group.last_s, rows["at_s"].max())
            yield group, job, rows


def job_text(job: Version) -> str:
    return f"{job.name} ({job.job_id})" if job.name else f"job {job.job_id}"
