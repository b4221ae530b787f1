"""A part as a row of parts.csv, for runs and for stills."""

from collections.abc import Sequence

from lastream.gauging.measurement import QUANTITIES, Measurement
from lastream.inspection.verdict import JudgedPart
from lastream.outputs.crops import crop_name
from lastream.outputs.table import Row, boolean, decimal, literal
from lastream.tracking import PartRecord

COUNTED = ("part_id", "frame", "time_s", "x_px", "y_px", "outer_diameter_px", "inner_diameter_px", "crossed", "views")
JUDGED = ("verdict", "reasons", "detail", "crop", "recipe")
PLACES = {"mm": 5, "px": 4}
MEASURED = tuple(f"{name}{sigma}_{unit}" for unit in PLACES for name in QUANTITIES for sigma in ("", "_sigma"))
SEEN = ("defect", "defect_x_px", "defect_y_px", "hidden", "blur_px", "smear_px")


def part_columns(gauged: bool) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*COUNTED, *JUDGED, *MEASURED, *SEEN))) if gauged else COUNTED


class PartRows:
    """With a `run_id`, each row ends with an identity that no other run gives."""

    def __init__(self, columns: Sequence[str], run_id: str | None = None) -> None:
        self.columns = (*columns, "uid") if run_id else tuple(columns)
        self._run_id = run_id

    def cells(self, part: PartRecord, crop_prefix: str = "") -> Row:
        lengths = map(decimal, (part.x_px, part.y_px, part.outer_diameter_px, part.inner_diameter_px))
        counted = (part.part_id, part.frame, decimal(part.time_s, 6), *lengths, boolean(part.crossed), part.views)
        cells: dict[str, object] = dict(zip(COUNTED, counted, strict=True), uid=f"{self._run_id}-{part.part_id}")
        if isinstance(part, JudgedPart) and part.verdict:
            why = (" ".join(part.reasons), literal(part.detail))
            cells.update(zip(JUDGED, (part.verdict, *why, crop_name(part, crop_prefix), part.recipe), strict=True))
        if isinstance(part, JudgedPart) and part.measurement:
            cells.update(_measured(part, part.measurement))
        for observation in part.observations if isinstance(part, JudgedPart) else ():
            cells.update({name: _cell(name, value) for name, value in observation.cells.items()})
        return [cells.get(column, "") for column in self.columns]


def _cell(column: str, value: float | str) -> str:
    return literal(value) if isinstance(value, str) else decimal(value, PLACES.get(column.rpartition("_")[2], 4))


def _measured(part: PartRecord, measurement: Measurement) -> dict[str, object]:
    """These take the place of the tracker's diameters, so that the row shows the values that were judged."""
    cells: dict[str, object] = {"inner_diameter_px": "", "views": measurement.views}
    for unit, quantities in (("px", measurement.px), ("mm", measurement.mm)):
        for name, (value, sigma) in quantities.items():
            cells[f"{name}_{unit}"] = decimal(value, PLACES[unit])
            cells[f"{name}_sigma_{unit}"] = decimal(sigma, PLACES[unit])
    if defect := measurement.defect:
        cells["defect"] = f"{defect.rim} {defect.kind}"
        cells["defect_x_px"] = decimal(part.x_px + defect.dx_px, 1)
        cells["defect_y_px"] = decimal(part.y_px + defect.dy_px, 1)
    cells["hidden"] = decimal(measurement.hidden, 2)
    cells["blur_px"] = decimal(measurement.optics.blur_px, 2)
    cells["smear_px"] = decimal(measurement.optics.smear_px, 2)
    return cells
