"""Chooses what a shift report shows in full and draws, so that the page stays readable with hundreds of lots."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from lastream.offline.reports import charts, page, statistics
from lastream.offline.reports.appearance import Trend
from lastream.offline.reports.groups import Group
from lastream.offline.reports.shift import Shift
from lastream.offline.reports.study import CapabilityStudy, require_measured, studies_of

MAX_SECTIONS = 12  # the latest groups are shown in full; the others have only a row in the overview
MAX_CHARTS = 24  # of sizes, and as many of appearance scores; a series without a chart still has its numbers
MAX_ROWS = 30  # in each list of job changes, start-of-shift checks, blind intervals and events
MAX_DIFFERENCES = 12  # lines shown for a new version of a job; the rest, and all between two jobs, open on a click
PICTURES_PER_REASON = 6
PICTURES_PER_REASON_IF_MANY = 2  # if more than FEW_GALLERIES products have rejects to show
FEW_GALLERIES = 4


class Section(NamedTuple):
    """One group's place on the page: a row in the overview and, if it is shown, a section of its own."""

    number: int
    group: Group
    studies: list[CapabilityStudy]
    is_shown: bool

    def lowest_index(self, name: str, product: str = "") -> float | None:
        """Return the lowest index of this name, such as Cpk, over one product's sizes, or None if there is none.

        A job with products has no index for the whole group.
        """
        if not product and self.group.named_products:
            return None
        indices = [study.indices[name].value for study in self.studies if product in ("", study.series.class_name)]
        return min((value for value in indices if value is not None), default=None)


def write(path: Path, shift: Shift, subgroup: int, masters: Mapping[str, float]) -> None:
    """Write a shift report or, given the true sizes of a master part, a type 1 gauge study."""
    require_measured(masters, (series for group in shift.groups for series in group.series))
    latest = sorted(shift.groups, key=lambda group: group.last_s)[-MAX_SECTIONS:]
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
        is_master_study=bool(masters),
        statistics=statistics,
        pictures_per_reason=PICTURES_PER_REASON if galleries <= FEW_GALLERIES else PICTURES_PER_REASON_IF_MANY,
        max_rows=MAX_ROWS,
        max_differences=MAX_DIFFERENCES,
        id=id,
    )


def _figures(shift: Shift, shown: Sequence[Section]) -> dict[int, bytes]:
    """Draw the charts, and return each under the `id` of what it shows.

    Drawing is slow, so only the series with the most values are drawn. Among sizes with as many, the latest win.
    """
    studies = [study for section in reversed(shown) for study in section.studies]
    studies.sort(key=lambda study: -len(study.values))
    figures = {id(study): charts.draw_study(study, shift.period) for study in studies[:MAX_CHARTS]}

    lots_by_id = {id(history): history.lots for history in shift.appearance_histories if len(history.lots) > 1}
    for section in shown:
        for product in section.group.products.values():
            if product.scores:
                lots_by_id[id(product.scores)] = [product.scores]
    largest_first = sorted(lots_by_id, key=lambda key: -sum(len(lot.values) for lot in lots_by_id[key]))
    for key in largest_first[:MAX_CHARTS]:
        figures[key] = charts.draw_scores(lots_by_id[key], shift.period)
    return figures
