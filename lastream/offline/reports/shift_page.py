"""Chooses what a shift report shows in full and draws, so that the page stays readable with hundreds of lots."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from lastream.offline.reports import charts, page, statistics
from lastream.offline.reports.appearance import Trend
from lastream.offline.reports.groups import Group
from lastream.offline.reports.shift import Shift
from lastream.offline.reports.study import Study, require_measured, studies_of

MOST_SECTIONS = 12  # the latest groups; the others have only their rows in the overview
MOST_CHARTS = 24  # of each kind; the other series keep their figures
MOST_ROWS = 30  # of job changes, checks, blind spells and events
MOST_DIFFERENCES = 12  # lines that are shown unfolded for a new version; those between two jobs are folded
PICTURES = 6  # for each reason
PICTURES_AMONG_MANY = 2  # where there are more than FEW_GALLERIES
FEW_GALLERIES = 4


class Section(NamedTuple):
    number: int
    group: Group
    studies: list[Study]
    is_shown: bool

    def lowest_index(self, name: str, product: str = "") -> float | None:
        """Over the sizes of one product. A job with products has none of its own."""
        if not product and self.group.named_products:
            return None
        indices = [study.indices[name].value for study in self.studies if product in ("", study.series.class_name)]
        return min((value for value in indices if value is not None), default=None)


def write(path: Path, shift: Shift, subgroup: int, masters: Mapping[str, float]) -> None:
    require_measured(masters, (series for group in shift.groups for series in group.series))
    latest = sorted(shift.groups, key=lambda group: group.last_s)[-MOST_SECTIONS:]
    sections = [
        Section(number, group, studies_of(group.series, subgroup, masters), group in latest)
        for number, group in enumerate(shift.groups, 1)
    ]
    shown = [section for section in sections if section.is_shown]
    galleries = sum(bool(product.totals.rejects) for group in latest for product in group.products.values())
    page.write(
        path,
        "report.html",
        shift.period,
        shift=shift,
        sections=sections,
        shown=shown,
        figures=_figures(shift, shown),
        trend_of=Trend.of,
        gaps=shift.gaps(),
        changes=shift.jobs.changes(),
        several_stations=len({group.setup.station for group in shift.groups}) > 1,
        master=bool(masters),
        statistics=statistics,
        pictures=PICTURES if galleries <= FEW_GALLERIES else PICTURES_AMONG_MANY,
        most_rows=MOST_ROWS,
        most_differences=MOST_DIFFERENCES,
        id=id,
    )


def _figures(shift: Shift, shown: Sequence[Section]) -> dict[int, bytes]:
    """By the id of what each shows. Drawing is slow, so only the largest series are drawn, and of equals the latest."""
    studies = sorted(
        (study for section in shown[::-1] for study in section.studies), key=lambda study: -len(study.values)
    )
    figures = {id(study): charts.draw_study(study, shift.period) for study in studies[:MOST_CHARTS]}
    scores = [product.scores for section in shown for product in section.group.products.values() if product.scores]
    candidates = {id(look): look.lots for look in shift.looks if len(look.lots) > 1}
    candidates |= {id(lot): [lot] for lot in scores}
    largest = sorted(candidates, key=lambda key: -sum(len(lot.values) for lot in candidates[key]))
    return figures | {key: charts.draw_scores(candidates[key], shift.period) for key in largest[:MOST_CHARTS]}
