"""The report as one HTML file that needs nothing else, with its charts. The template escapes every value."""

import base64
import io
import math
import re
import time
from collections.abc import Sequence
from decimal import ROUND_FLOOR, Decimal
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from lastream import __version__
from lastream.offline.reports import statistics
from lastream.offline.reports.period import Period
from lastream.offline.reports.shift import Shift
from lastream.offline.reports.statistics import beyond
from lastream.offline.reports.study import Setup, Study
from lastream.outputs.crops import thumbnail
from lastream.sources.images import read_image
from lastream.system.files import check_writable, write_user_file
from lastream.values.errors import LastreamError, OutputError

INK, ALARM, GUIDE = "#2b5d8a", "#b3261e", "#555555"
STYLE = {"font.size": 8, "axes.spines.top": False, "axes.spines.right": False, "axes.formatter.useoffset": False}
BINS = 60
MOST_POINTS = 400  # more are drawn as the mean of neighbours, in a band from their least to their greatest

MARK = b'<meta name="generator" content="lastream report">'
MOST_CHARTS = 24  # those of the series with the most parts; the others keep their figures
MOST_ROWS = 30  # of blind spells, and of events
THUMBNAIL_PX, THUMBNAIL_QUALITY = 200, 88


def check_replaceable(path: Path) -> None:
    """Only an earlier report may be replaced, and a new one must not pass for another format."""
    check_writable(path, overwrite=True, noun="report")
    try:
        if not path.exists() and not path.is_symlink():
            if path.suffix.lower() in (".html", ".htm", ""):
                return
            raise OutputError(f"A report is HTML, so {path} must end in .html. For a PDF, print it from a browser.")
        if path.is_file():
            with path.open("rb") as file:
                if MARK in file.read(300):
                    return
    except OSError as error:
        raise OutputError(f"Cannot read {path}, which the report would replace: {error.strerror}.") from error
    raise OutputError(f"{path} exists and is not a lastream report, so it is left as it is. Give another --out.")


def write(path: Path, shift: Shift, studies: Sequence[Study]) -> None:
    content = _render(shift, studies).encode(errors="backslashreplace")
    check_replaceable(path)
    write_user_file(path, content, overwrite=True, noun="report")


def percent(count: int, total: int) -> str:
    """Neither 100 % nor 0 % is ever the result of rounding."""
    if not total:
        return "n/a"
    decimals = next((n for n in range(2, 12) if 0 < round(100 * count / total, n) < 100), 2)
    return f"{100 * count / total:.{decimals}f} %"


def _render(shift: Shift, studies: Sequence[Study]) -> str:
    loader = PackageLoader("lastream.offline.reports", "templates")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.filters |= {"n": "{:,}".format, "when": shift.period.text, "duration": _duration, "size": _size}
    templates.filters |= {"index": _index, "percent": percent, "uri": _uri, "thumbnail": _thumbnail}
    templates.filters["heading"] = lambda caution: re.split(r":| \(", caution)[0].lower()
    drawn = sorted(studies, key=lambda study: -len(study.values))[:MOST_CHARTS]
    figures = {id(study): draw_charts(study, shift.period) for study in drawn}
    setups = [study.series.setup for study in studies]
    return templates.get_template("report.html").render(
        shift=shift,
        totals=shift.totals,
        tally=shift.totals.tally,
        gaps=shift.gaps(),
        studies=[(study, _setup_text(study.series.setup, setups), figures.get(id(study))) for study in studies],
        master=any(study.true_size for study in studies),
        statistics=statistics,
        most_rows=MOST_ROWS,
        version=__version__,
        now_s=time.time(),
    )


def _setup_text(setup: Setup, all_setups: Sequence[Setup]) -> str:
    """Only what sets it apart from the others."""
    recipe = f"recipe {setup.recipe}" if setup.recipe else "no recipe"
    words = (setup.station or "recordings", f"calibration {setup.calibration}", recipe, setup.class_name)
    return ", ".join(
        word for index, word in enumerate(words) if word and len({other[index] for other in all_setups}) > 1
    )


def _index(value: float) -> str:
    """Rounded down, so that 1.329 does not pass for 1.33."""
    return str(Decimal(f"{value:.9f}").quantize(Decimal("0.01"), ROUND_FLOOR))


def _size(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "none"
    return f"{value:#.3g}" if 0 < abs(value) < 0.01 else f"{value:.4f}"


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min {rest} s"


def _uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _thumbnail(crop: Path | None) -> bytes | None:
    """None if the crop is gone or damaged."""
    try:
        return thumbnail(read_image(crop), THUMBNAIL_PX, THUMBNAIL_QUALITY) if crop else None
    except LastreamError:
        return None


def draw_charts(study: Study, period: Period) -> bytes:
    """A study's histogram and control chart, as SVG. No user's text is drawn, as Matplotlib could read it as TeX."""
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
