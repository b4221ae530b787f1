"""The report as one HTML file that needs nothing else. The template escapes every value."""

import base64
import math
import time
from collections.abc import Sequence
from decimal import ROUND_FLOOR, Decimal
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from lastream import __version__
from lastream.errors import OutputError
from lastream.outputs import recipe_file
from lastream.reports import charts, gallery, statistics
from lastream.reports.series import Setup
from lastream.reports.shift import Shift
from lastream.reports.study import Study

MARK = b'<meta name="generator" content="lastream report">'
MOST_CHARTS = 24  # those of the series with the most parts; the others keep their figures
MOST_ROWS = 30  # of blind spells, and of events


def check_replaceable(path: Path) -> None:
    """Only an earlier report may be replaced."""
    recipe_file.check_writable(path, overwrite=True, noun="report")
    try:
        if not path.exists() and not path.is_symlink():
            return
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
    recipe_file.write(path, content, overwrite=True, noun="report")


def percent(count: int, total: int) -> str:
    """Neither 100 % nor 0 % is ever the result of rounding."""
    if not total:
        return "n/a"
    places = next((n for n in range(2, 12) if 0 < round(100 * count / total, n) < 100), 2)
    return f"{100 * count / total:.{places}f} %"


def _render(shift: Shift, studies: Sequence[Study]) -> str:
    loader = PackageLoader("lastream.reports", "templates")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.filters |= {"n": "{:,}".format, "when": shift.period.text, "duration": _duration, "size": _size}
    templates.filters |= {"index": _index, "percent": percent, "uri": _uri, "thumbnail": gallery.thumbnail}
    drawn = sorted(studies, key=lambda study: -len(study.values))[:MOST_CHARTS]
    figures = {id(study): charts.draw(study, shift.period) for study in drawn}
    setups = [study.series.setup for study in studies]
    return templates.get_template("report.html").render(
        shift=shift,
        totals=shift.totals,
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
        word for place, word in enumerate(words) if word and len({other[place] for other in all_setups}) > 1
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
