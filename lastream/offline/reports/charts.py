"""The report's charts, as SVG. No user's text is drawn, as Matplotlib could read it as TeX."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib import dates, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from lastream.offline.reports.appearance import Scores, run_order
from lastream.offline.reports.period import Period
from lastream.offline.reports.statistics import is_beyond_limits
from lastream.offline.reports.study import CapabilityStudy

DATA_COLOUR = "#2b5d8a"
ALARM_COLOUR = "#b3261e"
GUIDE_COLOUR = "#555555"
STYLE = {"font.size": 8, "axes.spines.top": False, "axes.spines.right": False, "axes.formatter.useoffset": False}
HISTOGRAM_BINS = 60
MAX_POINTS = 400  # in a longer chart, each point stands for several neighbouring values
MAX_SINGLE_SCORES = 1000  # with more appearance scores, each point is the median of neighbouring ones
MIN_SCORES_PER_POINT = 10
SCORE_AXIS_FACTOR = 1.5  # the axis ends at this times the limit, or a gross defect would flatten the good parts
DAY_S = 86_400
APPRAISER_COLOURS = (DATA_COLOUR, "#d1730b", "#2e7d32", "#8e44ad", "#555555", "#00838f")


def draw_study(study: CapabilityStudy, period: Period) -> bytes:
    """Draw a study's histogram and, if it has enough subgroups, its control charts."""
    with style.context(["default", STYLE]):
        figure = Figure(figsize=(9, 2.8))
        grid = figure.add_gridspec(
            2, 2, width_ratios=(2, 3), left=0.085, right=0.955, top=0.93, bottom=0.16, wspace=0.24
        )
        _draw_histogram(figure.add_subplot(grid[:, 0]), study)
        if chart := study.chart:
            mean_axes = figure.add_subplot(grid[0, 1])
            deviation_axes = figure.add_subplot(grid[1, 1])
            _draw_control_chart(mean_axes, chart.means, chart.mean_lines, "mean")
            _draw_control_chart(deviation_axes, chart.deviations, chart.deviation_lines, "s")
            mean_axes.set_xticks([])
            _label_subgroups(deviation_axes, study.chart_moments_s, period)
        return _svg(figure)


def draw_scores(lots: Sequence[Scores], period: Period) -> bytes:
    """Draw appearance scores over time, with their limit. No point mixes the parts of two lots."""
    limit = lots[0].limit
    values = np.minimum(np.concatenate([lot.values for lot in lots]), SCORE_AXIS_FACTOR * limit)
    moments_s = np.concatenate([lot.moments_s for lot in lots])
    order = run_order(lots)
    with style.context(["default", STYLE]):
        figure = Figure(figsize=(9, 2.2))
        axes = figure.add_axes((0.085, 0.2, 0.87, 0.75))
        # A time axis does not suit the stills of one run, which share a moment, or recordings whose times overlap.
        if np.ptp(moments_s) >= 1 and (np.diff(moments_s[order]) >= 0).all():
            positions = moments_s / DAY_S  # Matplotlib's dates are days since 1970
            _label_times(axes, moments_s[0], period)
        else:
            positions = np.argsort(order) + 1
            axes.set_xlabel("parts, in order")
            axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        if len(values) > MAX_SINGLE_SCORES:
            positions, low, values, high = _summarise_scores(positions, values, [len(lot.values) for lot in lots])
            axes.vlines(positions, low, high, color=DATA_COLOUR, alpha=0.25, linewidth=1.5)
        over = values > limit
        axes.plot(positions[~over], values[~over], ".", color=DATA_COLOUR, markersize=3)
        axes.plot(positions[over], values[over], "x", color=ALARM_COLOUR, markersize=4, clip_on=False)
        axes.axhline(limit, color=ALARM_COLOUR, linestyle="--", linewidth=1)
        axes.text(1.005, limit, "max", color=ALARM_COLOUR, va="center", transform=axes.get_yaxis_transform())
        axes.set(ylabel="appearance_score", ylim=(0, SCORE_AXIS_FACTOR * limit))
        return _svg(figure)


def draw_repeats(readings: np.ndarray, column: str) -> bytes:
    """Draw each reading of a gauge study minus the mean of its part. `readings` is (appraisers, trials, parts)."""
    appraiser_count, trial_count, part_count = readings.shape
    residuals = readings - readings.mean(axis=(0, 1))
    with style.context(["default", STYLE]):
        figure = Figure(figsize=(9, 2.2))
        axes = figure.add_axes((0.085, 0.2, 0.87, 0.75))
        for number, of_appraiser in enumerate(residuals):
            offset = 0.5 * ((number + 0.5) / appraiser_count - 0.5)  # sets the appraisers side by side at each part
            positions = np.arange(1, part_count + 1) + offset
            colour = APPRAISER_COLOURS[number % len(APPRAISER_COLOURS)]
            axes.plot(
                np.tile(positions, trial_count), of_appraiser.ravel(), "o", color=colour, markersize=3.5, alpha=0.8
            )
        axes.axhline(0, color=GUIDE_COLOUR, linewidth=0.7)
        axes.set(xlabel="parts, in the order of the table of readings", ylabel=f"{column}\nminus the part's mean")
        axes.set_xlim(0.5, part_count + 0.5)
        axes.xaxis.set_major_locator(MaxNLocator(25, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(5))
        return _svg(figure)


def _svg(figure: Figure) -> bytes:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()


def _summarise_scores(positions: np.ndarray, values: np.ndarray, lot_sizes: Sequence[int]) -> np.ndarray:
    """Group neighbouring scores within each lot. Return four rows: position, 5th percentile, median and 95th."""
    size = max(len(values) // MAX_POINTS, MIN_SCORES_PER_POINT)
    points = []
    for lot in np.split(np.arange(len(values)), np.cumsum(lot_sizes)[:-1]):
        for neighbours in np.array_split(lot, max(len(lot) // size, 1)):
            points.append(
                (positions[neighbours[len(neighbours) // 2]], *np.percentile(values[neighbours], (5, 50, 95)))
            )
    return np.transpose(points)


def _label_times(axes: Axes, first_s: float, period: Period) -> None:
    zone = period.zone or period.local(first_s).tzinfo
    locator = dates.AutoDateLocator(zone, minticks=3, maxticks=8)
    formats = ["%Y", "%Y-%m", "%m-%d", "%m-%d %H:%M", "%H:%M", "%H:%M:%S"]  # by the step between the ticks
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone, formats, formats, show_offset=False))
    axes.set_xlabel("time")


def _draw_histogram(axes: Axes, study: CapabilityStudy) -> None:
    low, high = _histogram_range(study)
    counts, edges = np.histogram(study.values, HISTOGRAM_BINS, (low, high))
    axes.stairs(counts, edges, fill=True, color=DATA_COLOUR)
    tolerance = study.series.tolerance
    for name, x, colour in (
        ("min", tolerance.low, ALARM_COLOUR),
        ("max", tolerance.high, ALARM_COLOUR),
        ("true", study.true_size, GUIDE_COLOUR),
    ):
        if x is not None:
            axes.axvline(x, color=colour, linestyle="--", linewidth=1)
            axes.text(x, 1.01, name, color=colour, ha="center", transform=axes.get_xaxis_transform())
    # Values beyond the limits get a cross at the nearest edge of a bin, as their bars may be too low to see.
    outside = study.values[tolerance.is_outside(study.values)].clip(low, high)
    edge_numbers = np.unique(np.round((outside - low) / (high - low) * HISTOGRAM_BINS))
    positions = edge_numbers / HISTOGRAM_BINS * (high - low) + low
    heights = np.full(len(positions), 0.04 * counts.max())
    axes.plot(positions, heights, "x", color=ALARM_COLOUR, markersize=5, clip_on=False)
    hidden = len(study.values) - counts.sum()
    axes.set(xlabel=study.series.column + (f" ({hidden:,} beyond this axis)" if hidden else ""), ylabel="parts")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))


def _histogram_range(study: CapabilityStudy) -> tuple[float, float]:
    """Return a range that holds the limits and the values, but no outlier that would squeeze the rest into one bar."""
    lower, median, upper = np.percentile(study.values, (2, 50, 98))
    limits = study.series.tolerance.limits
    outlier_distance = 6 * max(abs(limit - median) for limit in limits or (lower, upper))
    inliers = study.values[abs(study.values - median) <= outlier_distance]
    ends = [median, inliers.min(initial=median), inliers.max(initial=median), *limits]
    margin = 0.04 * (max(ends) - min(ends)) or 0.01
    return min(ends) - margin, max(ends) + margin


def _draw_control_chart(axes: Axes, points: np.ndarray, lines: tuple[float, float, float], name: str) -> None:
    """Draw one control chart. A long one shows the mean of neighbouring points, in a band that spans them."""
    if len(points) <= MAX_POINTS:
        out = np.flatnonzero(is_beyond_limits(points, lines))
        axes.plot(points, ".-", color=DATA_COLOUR, linewidth=0.6, markersize=3)
        axes.plot(out, points[out], "x", color=ALARM_COLOUR, markersize=5)
    else:
        starts = np.linspace(0, len(points), MAX_POINTS, endpoint=False).astype(int)
        least, greatest = np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)
        axes.fill_between(starts, least, greatest, color=DATA_COLOUR, alpha=0.3, linewidth=0.5)
        means = np.add.reduceat(points, starts) / np.diff(starts, append=len(points))
        axes.plot(starts, means, color=DATA_COLOUR, linewidth=0.6)
        for extremes in (least, greatest):
            out = is_beyond_limits(extremes, lines)
            axes.plot(starts[out], extremes[out], "x", color=ALARM_COLOUR, markersize=4)
    for line, dashes in zip(lines, ("--", "-", "--"), strict=True):
        axes.axhline(line, color=GUIDE_COLOUR, linestyle=dashes, linewidth=0.7)
    axes.set(ylabel=name, xlim=(-0.02 * len(points), 1.02 * (len(points) - 1)))
    axes.yaxis.set_major_locator(MaxNLocator(4))


def _label_subgroups(axes: Axes, moments_s: np.ndarray, period: Period) -> None:
    """Label the evenly spaced subgroups with their times or, if all share one time, with their numbers."""
    span_s = np.ptp(moments_s)
    time_format = "%m-%d %H:%M" if span_s > 20 * 3600 else "%H:%M:%S"

    def label(x: float, _: int) -> str:
        if not span_s:
            return f"{x + 1:.0f}"
        return period.local(moments_s[int(x)]).strftime(time_format) if 0 <= x < len(moments_s) else ""

    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(label))
    axes.set_xlabel("subgroups, in order")
