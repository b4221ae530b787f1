"""The report's charts, as SVG. No user's text is drawn, as Matplotlib could read it as TeX."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib import dates, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from lastream.offline.reports.appearance import Scores, order_of
from lastream.offline.reports.period import Period
from lastream.offline.reports.statistics import beyond
from lastream.offline.reports.study import Study

INK, ALARM, GUIDE = "#2b5d8a", "#b3261e", "#555555"
STYLE = {"font.size": 8, "axes.spines.top": False, "axes.spines.right": False, "axes.formatter.useoffset": False}
BINS = 60
MOST_POINTS = 400  # more are drawn as the mean of neighbours, in a band from their least to their greatest
MOST_SCORES = 1000  # more are drawn as the median of neighbours
SCORES_A_POINT = 10  # at least
SCORE_AXIS = 1.5  # of the limit; a gross defect scores far more, and would flatten the good parts
DAY_S = 86_400
APPRAISER_COLOURS = (INK, "#d1730b", "#2e7d32", "#8e44ad", "#555555", "#00838f")


def draw_study(study: Study, period: Period) -> bytes:
    """A study's histogram and control chart."""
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
        return _svg(figure)


def draw_scores(lots: Sequence[Scores], period: Period) -> bytes:
    """Appearance scores over time, under their limit. No point holds parts of two lots."""
    limit = lots[0].limit
    values = np.minimum(np.concatenate([lot.values for lot in lots]), SCORE_AXIS * limit)
    moments_s = np.concatenate([lot.moments_s for lot in lots])
    order = order_of(lots)
    with style.context(["default", STYLE]):
        figure = Figure(figsize=(9, 2.2))
        axes = figure.add_axes((0.085, 0.2, 0.87, 0.75))
        # The stills of one run share a moment, and the times of recordings may overlap.
        if np.ptp(moments_s) >= 1 and (np.diff(moments_s[order]) >= 0).all():
            places = moments_s / DAY_S  # Matplotlib's dates are days since 1970
            _label_times(axes, moments_s[0], period)
        else:
            places = np.argsort(order) + 1
            axes.set_xlabel("parts, in order")
            axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        if len(values) > MOST_SCORES:
            places, low, values, high = _neighbours(places, values, [len(lot.values) for lot in lots])
            axes.vlines(places, low, high, color=INK, alpha=0.25, linewidth=1.5)
        over = values > limit
        axes.plot(places[~over], values[~over], ".", color=INK, markersize=3)
        axes.plot(places[over], values[over], "x", color=ALARM, markersize=4, clip_on=False)
        axes.axhline(limit, color=ALARM, linestyle="--", linewidth=1)
        axes.text(1.005, limit, "max", color=ALARM, va="center", transform=axes.get_yaxis_transform())
        axes.set(ylabel="appearance_score", ylim=(0, SCORE_AXIS * limit))
        return _svg(figure)


def draw_repeats(readings: np.ndarray, column: str) -> bytes:
    """Each reading of a gauge study less the mean of its part. `readings` is (appraisers, trials, parts)."""
    appraiser_count, trial_count, part_count = readings.shape
    departures = readings - readings.mean(axis=(0, 1))
    with style.context(["default", STYLE]):
        figure = Figure(figsize=(9, 2.2))
        axes = figure.add_axes((0.085, 0.2, 0.87, 0.75))
        for number, own in enumerate(departures):
            places = np.arange(1, part_count + 1) + 0.5 * ((number + 0.5) / appraiser_count - 0.5)
            colour = APPRAISER_COLOURS[number % len(APPRAISER_COLOURS)]
            axes.plot(np.tile(places, trial_count), own.ravel(), "o", color=colour, markersize=3.5, alpha=0.8)
        axes.axhline(0, color=GUIDE, linewidth=0.7)
        axes.set(xlabel="parts, in the order of the table of readings", ylabel=f"{column}\nless the part's mean")
        axes.set_xlim(0.5, part_count + 0.5)
        axes.xaxis.set_major_locator(MaxNLocator(25, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(5))
        return _svg(figure)


def _svg(figure: Figure) -> bytes:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()


def _neighbours(places: np.ndarray, values: np.ndarray, lot_sizes: Sequence[int]) -> np.ndarray:
    """Rows of the places, 5th percentiles, medians and 95th percentiles of neighbouring scores of one lot."""
    size = max(len(values) // MOST_POINTS, SCORES_A_POINT)
    points = []
    for lot in np.split(np.arange(len(values)), np.cumsum(lot_sizes)[:-1]):
        for near in np.array_split(lot, max(len(lot) // size, 1)):
            points.append((places[near[len(near) // 2]], *np.percentile(values[near], (5, 50, 95))))
    return np.transpose(points)


def _label_times(axes: Axes, first_s: float, period: Period) -> None:
    zone = period.zone or period.local(first_s).tzinfo
    locator = dates.AutoDateLocator(zone, minticks=3, maxticks=8)
    forms = ["%Y", "%Y-%m", "%m-%d", "%m-%d %H:%M", "%H:%M", "%H:%M:%S"]  # by the step between the ticks
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone, forms, forms, show_offset=False))
    axes.set_xlabel("time")


def _histogram(axes: Axes, study: Study) -> None:
    low, high = _histogram_range(study)
    counts, edges = np.histogram(study.values, BINS, (low, high))
    axes.stairs(counts, edges, fill=True, color=INK)
    marks = zip(("min", "max", "true"), (*study.series.tolerance, study.true_size), (ALARM, ALARM, GUIDE), strict=True)
    for name, x, colour in marks:
        if x is not None:
            axes.axvline(x, color=colour, linestyle="--", linewidth=1)
            axes.text(x, 1.01, name, color=colour, ha="center", transform=axes.get_xaxis_transform())
    outside = study.values[study.series.tolerance.is_outside(study.values)]
    places = np.unique(np.round((outside.clip(low, high) - low) / (high - low) * BINS)) / BINS * (high - low) + low
    axes.plot(places, np.full(len(places), 0.04 * counts.max()), "x", color=ALARM, markersize=5, clip_on=False)
    hidden = len(study.values) - counts.sum()
    axes.set(xlabel=study.series.column + (f" ({hidden:,} beyond this axis)" if hidden else ""), ylabel="parts")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))


def _histogram_range(study: Study) -> tuple[float, float]:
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
        starts = np.linspace(0, len(points), MOST_POINTS, endpoint=False).astype(int)
        least, greatest = np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)
        axes.fill_between(starts, least, greatest, color=INK, alpha=0.3, linewidth=0.5)
        axes.plot(
            starts, np.add.reduceat(points, starts) / np.diff(starts, append=len(points)), color=INK, linewidth=0.6
        )
        for extremes in (least, greatest):
            out = beyond(extremes, lines)
            axes.plot(starts[out], extremes[out], "x", color=ALARM, markersize=4)
    for line, dashes in zip(lines, ("--", "-", "--"), strict=True):
        axes.axhline(line, color=GUIDE, linestyle=dashes, linewidth=0.7)
    axes.set(ylabel=name, xlim=(-0.02 * len(points), 1.02 * (len(points) - 1)))
    axes.yaxis.set_major_locator(MaxNLocator(4))


def _label_subgroups(axes: Axes, moments_s: np.ndarray, period: Period) -> None:
    """Subgroups are evenly spaced, and the labels give their times where those differ."""
    span_s = np.ptp(moments_s)
    form = "%m-%d %H:%M" if span_s > 20 * 3600 else "%H:%M:%S"

    def label(x: float, _: int) -> str:
        if not span_s:
            return f"{x + 1:.0f}"
        return period.local(moments_s[int(x)]).strftime(form) if 0 <= x < len(moments_s) else ""

    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(label))
    axes.set_xlabel("subgroups, in order")
