"""A report as one HTML file that needs nothing else. The templates escape every value."""

import base64
import math
import re
import time
from decimal import ROUND_FLOOR, Decimal
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from lastream import __version__
from lastream.offline.reports.groups import job_text
from lastream.offline.reports.period import Period
from lastream.outputs.crops import thumbnail
from lastream.sources.images import read_image
from lastream.system.files import check_writable, write_user_file
from lastream.values.errors import LastreamError, OutputError

GENERATOR_TAG = b'<meta name="generator" content="lastream report">'  # by this, an earlier report is recognised
THUMBNAIL_PX = 200
THUMBNAIL_QUALITY = 88


def check_replaceable(path: Path) -> None:
    """Raise OutputError unless `path` is an earlier report, or a new file whose name suits HTML."""
    check_writable(path, overwrite=True, noun="report")
    try:
        if not path.exists() and not path.is_symlink():
            if path.suffix.lower() in (".html", ".htm", ""):
                return
            raise OutputError(f"A report is HTML, so {path} must end in .html. For a PDF, print it from a browser.")
        if path.is_file():
            with path.open("rb") as file:
                if GENERATOR_TAG in file.read(300):
                    return
    except OSError as error:
        raise OutputError(f"Cannot read {path}, which the report would replace: {error.strerror}.") from error
    raise OutputError(f"{path} exists and is not a lastream report, so it is left as it is. Give another --out.")


def write(path: Path, template: str, period: Period, **values: object) -> None:
    """Fill in a template with `values`, and write the page. Raises OutputError."""
    loader = PackageLoader("lastream.offline.reports", "templates")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.filters |= {
        "thousands": "{:,}".format,
        "when": period.text,
        "minute": lambda moment_s: f"{period.local(moment_s):%Y-%m-%d %H:%M}",
        "duration": _duration_text,
        "size": _size_text,
        "capability": _index_text,
        "percent": percent,
        "share": share,
        "data_uri": _data_uri,
        "thumbnail": _thumbnail,
        "heading": _caution_heading,
        "job": lambda job: job_text(job) if job else "not known",
    }
    text = templates.get_template(template).render(values, period=period, version=__version__, now_s=time.time())
    check_replaceable(path)
    write_user_file(path, text.encode(errors="backslashreplace"), overwrite=True, noun="report")


def percent(count: int, total: int) -> str:
    return share(count / total if total else None)


def share(fraction: float | None) -> str:
    """Format a fraction in per cent, with enough decimals that it never rounds to 0 % or 100 %."""
    if fraction is None:
        return "n/a"
    decimals = next((n for n in range(2, 12) if 0 < round(100 * fraction, n) < 100), 2)
    return f"{100 * fraction:.{decimals}f} %"


def _index_text(value: float) -> str:
    """Format a capability index, rounded down so that 1.329 does not pass for 1.33."""
    return str(Decimal(f"{value:.9f}").quantize(Decimal("0.01"), ROUND_FLOOR))


def _caution_heading(caution: str) -> str:
    """Return the words before a caution's first colon or bracket, such as "not normal"."""
    return re.split(r":| \(", caution)[0].lower()


def _size_text(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "none"
    return f"{value:#.3g}" if 0 < abs(value) < 0.01 else f"{value:.4f}"


def _duration_text(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min {rest} s"


def _data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _thumbnail(crop: Path | None) -> bytes | None:
    """Return a small JPEG of a reject's picture, or None if the picture is gone or damaged."""
    try:
        return thumbnail(read_image(crop), THUMBNAIL_PX, THUMBNAIL_QUALITY) if crop else None
    except LastreamError:
        return None
