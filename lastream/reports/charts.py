"""A study's histogram and control chart, as SVG. No user's text is drawn, so none can be taken for mathematics."""

import io

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from lastream.reports.period import Period
from lastream.reports.statistics import beyond
from lastream.reports.study import Study

INK, ALARM, GUIDE = "#2b5d8a", "#b3261e", "#555555"
STYLE = {"font.size": 8, "axes.spines.top": False, "axes.spines.right": False, "axes.formatter.useoffset": False}
BINS = 60
MOST_POINTS = 400  # more are drawn as the mean of neighbours, in a band from their least to their greatest


def draw(study: Study, period: Period) -> bytes:
    with style.context(["default", STYLE]):
        figure = Figure(figsize=(9, 2.8))
        grid = figure.add_gridspec(
            2, 2, width_ratios=(2, 3), left=0.085, right=0.955, top=0.93, bottom=0.16, wspace=0.24
        )
        _histogram(figure.add_subplot(grid[:, 0]), study)
        if chart := study.chart:
            means, deviations = figure.add_subplot(grid[0, 1]), figure.add_subplot(grid[1, 1])
            _control(means, chart.means, chart.mean_lines, "mean")
            _control(deviations, chart.deviations, chart.deviation_lines, "s")
            means.set_xticks([])
            _label_subgroups(deviations, study.chart_moments_s, period)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()


def _histogram(axes: Axes, study: Study) -> None:
    low, high = _reach(study)
    counts, edges = np.histogram(study.values, BINS, (low, high))
    axes.stairs(counts, edges, fill=True, color=INK)
    marks = zip(("min", "max", "true"), (*study.series.tolerance, study.true_size), (ALARM, ALARM, GUIDE), strict=True)
    for name, place, colour in marks:
        if place is not None:
            axes.axvline(place, color=colour, linestyle="--", linewidth=1)
            axes.text(place, 1.01, name, color=colour, ha="center", transform=axes.get_xaxis_transform())
    hidden = len(study.values) - counts.sum()
    axes.set(xlabel=study.series.column + (f" ({hidden:,} beyond this axis)" if hidden else ""), ylabel="parts")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))


def _reach(study: Study) -> tuple[float, float]:
    """The limits and the values, but not a stray so far out that it would squeeze the rest into one bar."""
    lower, median, upper = np.percentile(study.values, (2, 50, 98))
    limits = study.series.tolerance.limits
    far = 6 * max(abs(limit - median) for limit in limits or (lower, upper))
    near = study.values[abs(study.values - median) <= far]
    ends = [median, near.min(initial=median), near.max(initial=median), *limits]
    margin = 0.04 * (max(ends) - min(ends)) or 0.01
    return min(ends) - margin, max(ends) + margin


def _control(axes: Axes, points: np.ndarray, lines: tuple[float, float, float], name: str) -> None:
    if len(points) <= MOST_POINTS:
        out = np.flatnonzero(beyond(points, lines))
        axes.plot(points, ".-", color=INK, linewidth=0.6, markersize=3)
        axes.plot(out, points[out], "x", color=ALARM, markersize=5)
    else:
        places = np.linspace(0, len(points), MOST_POINTS, endpoint=False).astype(int)
        least, greatest = np.minimum.reduceat(points, places), np.maximum.reduceat(points, places)
        axes.fill_between(places, least, greatest, color=INK, alpha=0.3, linewidth=0.5)
        axes.plot(
            places, np.add.reduceat(points, places) / np.diff(places, append=len(points)), color=INK, linewidth=0.6
        )
    for line, dashes in zip(lines, ("--", "-", "--"), strict=True):
        axes.axhline(line, color=GUIDE, linestyle=dashes, linewidth=0.7)
    axes.set(ylabel=name, xlim=(-0.02 * len(points), 1.02 * (len(points) - 1)))
    axes.yaxis.set_major_locator(MaxNLocator(4))


def _label_subgroups(axes: Axes, moments_s: np.ndarray, period: Period) -> None:
    """Subgroups are evenly spaced, and the labels give their times where those differ."""
    span_s = np.ptp(moments_s)
    form = "%m-%d %H:%M" if span_s > 20 * 3600 else "%H:%M:%S"

    def label(place: float, _: int) -> str:
        if not span_s:
            return f"{place + 1:.0f}"
        return period.local(moments_s[int(place)]).strftime(form) if 0 <= place < len(moments_s) else ""

    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(label))
    axes.set_xlabel("subgroups, in order")
