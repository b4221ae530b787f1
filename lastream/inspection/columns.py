"""The columns of parts.csv. A job's checks add their own after those of the gauge."""

from collections.abc import Iterable

from lastream.measurement.quantities import DIAMETERS, QUANTITIES
from lastream.measurement.readings import Quantity
from lastream.values.part import COUNTED_COLUMNS

GAUGED_COLUMNS = (
    *("verdict", "reasons", "detail", "crop", "recipe", "shift_check"),
    *(f"{name}{sigma}_{unit}" for unit in Quantity.units for name in QUANTITIES for sigma in ("", "_sigma")),
    *("defect", "defect_x_px", "defect_y_px", "hidden", "blur_px", "smear_px"),
    *(f"{name}_{end}_{unit}" for unit in Quantity.units for name in DIAMETERS for end in ("least", "greatest")),
)
BATCH_COLUMNS = ("batch", "batch_place", "fills_batch")
NOT_NUMBERS = (
    *("crossed", "job_id", "lot", "verdict", "reasons", "detail", "crop", "shift_check", "defect"),
    *("class", "recognised", "fills_batch", "grade"),
)
LATE_COLUMN = "late_measurements"  # only with the user's own checks, whose measurements are the columns after it
# No measurement may have one of these names: any job's rows, MQTT's messages or the report may use them.
RESERVED_COLUMNS = (
    *(*COUNTED_COLUMNS, *GAUGED_COLUMNS, *BATCH_COLUMNS, *NOT_NUMBERS, LATE_COLUMN),
    *("source", "uid", "job", "x_mm", "y_mm", "lane", "piece_of", "appearance_score"),
    *("format_version", "captured_utc", "at_s"),
)


def label_columns(calibrated: bool, lanes: bool, batches: bool, grades: bool) -> tuple[str, ...]:
    """Return the columns that a job has only if it uses these features. They come last."""
    columns: list[str] = []
    if calibrated:
        columns += ["x_mm", "y_mm"]
    if lanes:
        columns.append("lane")
    if batches:
        columns += BATCH_COLUMNS
    if grades:
        columns.append("grade")
    return tuple(columns)


def part_columns(gauged: bool, of_checks: Iterable[str] = ()) -> tuple[str, ...]:
    """Return the columns of every job, then the gauge's, then those of the checks, each once."""
    of_gauge = GAUGED_COLUMNS if gauged else ()
    return tuple(dict.fromkeys((*COUNTED_COLUMNS, *of_gauge, *of_checks)))
