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


def part_columns(gauged: bool, of_checks: Iterable[str] = ()) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*COUNTED_COLUMNS, *(GAUGED_COLUMNS if gauged else ()), *of_checks)))
