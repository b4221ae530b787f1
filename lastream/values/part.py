"""What is known of a part: while it is in view, in its one record, and in the running totals."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lastream.values.geometry import Circle, circle_points
from lastream.values.measurement import Measurement
from lastream.values.verdict import Finding, Reason, Verdict

UNKNOWN_CLASS = "unknown"  # of a part that is like no taught class
ROUND_REACH = 1.3  # a round part's enclosing circle is at most this many times as large as its outer rim
ROUND_OVAL = 0.135  # the greatest `Circle.oval` that the gauge can follow, as a share of the radius
WHOLE_SCORE = 0.9  # a rim with at least this score describes its part better than a traced outline does
REJECTS_FOLDER, PICTURES_FOLDER, MARKED_FOLDER = "rejects", "pictures", "marked"

# The columns of parts.csv that every job has. inspection/columns.py adds the rest.
COUNTED_COLUMNS = (
    *("part_id", "frame", "time_s", "x_px", "y_px"),
    *("outer_diameter_px", "inner_diameter_px", "crossed", "views", "job_id", "lot"),
)
DECIMALS = {"mm": 5, "px": 4}  # how many decimals a cell shows, by its column's unit
COLUMN_DECIMALS = {"time_s": 6, "defect_x_px": 1, "defect_y_px": 1, "hidden": 2, "blur_px": 2, "smear_px": 2}


def decimals_of(column: str) -> int:
    """Return how many decimals a column of parts.csv shows."""
    return COLUMN_DECIMALS.get(column) or DECIMALS.get(column.rpartition("_")[2], 4)


class PartInView(NamedTuple):
    """A confirmed part in this frame. One that is hidden for the moment is at its predicted position."""

    id: int
    x: float
    y: float
    radius: float  # of a circle that covers it, whether or not it is round
    counted: bool
    rims: Sequence[Circle] = ()  # its circles in this frame, largest first; none if it is hidden or has none
    seen: bool = True  # it shows in this frame
    outline: np.ndarray | None = None  # float32, (n, 2), if it shows and is not round

    @property
    def is_round(self) -> bool:
        """Whether its largest rim is its outline, and not a feature of something larger, and is not plainly oval."""
        if not self.rims:
            return False
        outer = self.rims[0]
        return self.radius <= ROUND_REACH * outer.radius and abs(outer.oval) <= ROUND_OVAL * outer.radius

    def moved(self, step: complex) -> "PartInView":
        """Return a copy that is shifted by `step` pixels."""
        rims = [rim._replace(x=rim.x + step.real, y=rim.y + step.imag) for rim in self.rims]
        outline = None if self.outline is None else self.outline + np.array([step.real, step.imag], np.float32)
        return self._replace(x=self.x + step.real, y=self.y + step.imag, rims=rims, outline=outline)

    @property
    def ellipse(self) -> Circle:
        """Its outer rim or, if that does not describe it, the ellipse with the same moments as its outline."""
        is_found_by_rim = self.rims and (self.outline is None or self.rims[0][:2] == (self.x, self.y))
        if is_found_by_rim or (self.is_round and self.rims[0].score >= WHOLE_SCORE and not self.rims[0].oval):
            return self.rims[0]
        return Circle.fitted_to_polygon(self.polygon)

    @property
    def polygon(self) -> np.ndarray:
        """Its rough outline, (n, 2), whether or not it is round."""
        if self.outline is None and self.rims and self.rims[0].oval:
            return self.rims[0].outline(48)
        return circle_points(self.x, self.y, self.radius, 48) if self.outline is None else self.outline


class Contour(NamedTuple):
    """The outline of an object that is not round, or of a round one that is seen obliquely."""

    part_id: int | None  # None until it is confirmed
    points: np.ndarray  # float32, (n, 2): x and y of a closed polygon


class Observation(NamedTuple):
    """What one check found in a part."""

    values: Mapping[str, float | int | bool | str]  # by column of parts.csv; one that is left out stays empty
    findings: Sequence[Finding] = ()
    caption: str = ""  # for the overlay
    marks: Sequence[np.ndarray] = ()  # polygons (n, 2) for the overlay, relative to the moving part's centre
    marked: np.ndarray | None = None  # the crop that was examined, with the marks drawn on it


@dataclass(frozen=True, slots=True)
class Part:
    """The one record of a physical part. Its position is where it was in `frame`, in pixels of the whole image."""

    id: int
    frame: int
    time_s: float
    x_px: float
    y_px: float
    outer_diameter_px: float
    inner_diameter_px: float | None
    crossed: bool  # False for a part that left, or was still in view at the end, without crossing the line
    views: int = 0  # the number of frames from which the diameters were taken
    verdict: Verdict | None = None  # None unless the job has a recipe or checks
    reasons: tuple[Reason, ...] = ()  # the gravest first
    detail: str = ""  # the same for a person, with values and limits
    recipe: int = 1  # which of the run's recipes judged it
    job: int = 0  # the number of its job, in a folder of jobs
    job_id: str = ""  # of the version of the job that judged it
    lot: str = ""
    shift_check: bool = False  # it is a known bad part of a start-of-shift check, so it is in no total
    x_mm: float | None = None  # its place on the calibration's plane; None without one
    y_mm: float | None = None
    lane: int | None = None  # from 1, from the top or the left
    batch: int | None = None  # from 1; None for a part that goes into none, such as a reject
    batch_place: int | None = None  # 1 for the first part of its batch
    fills_batch: bool = False  # it is the last part of its batch
    grade: str | None = None
    measurement: Measurement | None = field(default=None, repr=False)  # None unless it was gauged, round and whole
    observations: Sequence[Observation] = field(default=(), compare=False, repr=False)
    crop: np.ndarray | None = field(default=None, compare=False, repr=False)  # a copy of its pixels, if it did not pass
    columns: tuple[str, ...] = field(default=COUNTED_COLUMNS, compare=False, repr=False)  # its job's, in parts.csv
    measured: tuple[str, ...] = field(default=(), compare=False, repr=False)  # the columns of the user's own checks
    in_doubt: bool = field(default=False, repr=False)  # its track may have jumped from one part to another

    @property
    def values(self) -> dict[str, Any]:
        """Its row of parts.csv, as unrounded numbers and plain text. An empty cell is None."""
        return self.values_of((*self.columns, *self.measured))

    @property
    def class_name(self) -> str | None:
        """Its class or product. It is None if the job has neither."""
        return self._observed("class")

    @property
    def piece_of(self) -> int | None:
        """The id of the part that it belongs to, where one object was tracked as two. Otherwise None."""
        return self._observed("piece_of")

    @property
    def marked(self) -> np.ndarray | None:
        """Its crop in 8-bit colour with the defects outlined, or None if no check marked any."""
        return next((seen.marked for seen in self.observations if seen.marked is not None), None)

    def with_fields(self, labels: Mapping[str, Any]) -> "Part":
        """Return a copy with these fields changed. `dataclasses.replace` is slower, which shows with 1,000 parts."""
        copy = object.__new__(Part)
        for store, value in zip(_SLOT_SETTERS.values(), _read_fields(self), strict=True):
            store(copy, value)
        for name, value in labels.items():
            _SLOT_SETTERS[name](copy, value)
        return copy

    def crop_name(self, prefix: str = "") -> str | None:
        """Return the path of its crop within a run folder, or None if it has no crop."""
        if self.crop is None or not self.crop.size:
            return None
        if not self.reasons:
            return f"{PICTURES_FOLDER}/{prefix}{self.id:06}.png"
        return f"{REJECTS_FOLDER}/{prefix}{self.id:06}-{self.verdict}-{self.reasons[0]}.png"

    def values_of(self, columns: Iterable[str]) -> dict[str, Any]:
        """Return its value for each of these columns of parts.csv. An empty cell is None."""
        known: dict[str, Any] = {"part_id": self.id, "frame": self.frame, "crossed": self.crossed, "views": self.views}
        if self.job:
            known.update(job=self.job, recipe=self.recipe)
        known.update(job_id=self.job_id or None, lot=self.lot or None, shift_check=self.shift_check or None)
        known.update(lane=self.lane, grade=self.grade)
        known.update(batch=self.batch, batch_place=self.batch_place, fills_batch=self.fills_batch or None)
        for name in ("time_s", "x_px", "y_px", "x_mm", "y_mm", "outer_diameter_px", "inner_diameter_px"):
            number = getattr(self, name)
            known[name] = None if number is None else float(number)
        if self.verdict:
            known.update(verdict=self.verdict, reasons=" ".join(self.reasons) or None, detail=self.detail or None)
            known.update(crop=self.crop_name(), recipe=self.recipe)
        if self.measurement:
            known.update(self._measured_values(self.measurement))
        for observation in self.observations:
            known.update(observation.values)
        return {column: known.get(column) for column in columns}

    def _measured_values(self, measurement: Measurement) -> dict[str, float | str]:
        optics, defect = measurement.optics, measurement.defect
        numbers = {"hidden": measurement.hidden, "blur_px": optics.blur_px, "smear_px": optics.smear_px}
        numbers.update(defect_x_px=self.x_px + defect.dx_px, defect_y_px=self.y_px + defect.dy_px)
        scales = {"px": 1.0, "mm": measurement.mm_per_px} if measurement.mm_per_px else {"px": 1.0}
        for unit, scale in scales.items():
            for name, reading in measurement.px.items():
                numbers[f"{name}_{unit}"] = reading.value * scale
                numbers[f"{name}_sigma_{unit}"] = reading.sigma * scale
            for name, (below, above) in measurement.two_point.items():
                mean = numbers[f"{name}_{unit}"]
                numbers[f"{name}_least_{unit}"] = mean - scale * below
                numbers[f"{name}_greatest_{unit}"] = mean + scale * above
        values: dict[str, float | str] = {name: float(number) for name, number in numbers.items()}
        return values | {"defect": f"{defect.rim} {defect.kind}"}

    def _observed(self, column: str) -> Any:  # noqa: ANN401 - each column has its own type
        """Return the value that a check gave for a column, or None if no check did."""
        return next((seen.values[column] for seen in self.observations if column in seen.values), None)


_SLOT_SETTERS = {each.name: getattr(Part, each.name).__set__ for each in fields(Part)}  # they work on a frozen Part
_read_fields = attrgetter(*_SLOT_SETTERS)


class PartKind(NamedTuple):
    """The fields of a part by which the totals count it."""

    crossed: bool
    verdict: str | None = None
    reasons: tuple[str, ...] = ()
    class_name: str | None = None
    shift_check: bool = False
    lane: int | None = None
    grade: str | None = None
    fills_batch: bool = False

    @classmethod
    def of(cls, part: Part) -> "PartKind":
        class_name = None if part.piece_of else part.class_name
        labels = part.lane, part.grade, part.fills_batch
        return cls(part.crossed, part.verdict, part.reasons, class_name, part.shift_check, *labels)


@dataclass(frozen=True, slots=True)
class Tally:
    """Running totals. All but `uncrossed` count only parts that crossed the line. Any thread may read them."""

    counted: int = 0
    uncrossed: int = 0
    verdicts: Mapping[str, int] = field(default_factory=dict)  # empty unless parts are judged
    reasons: Mapping[str, int] = field(default_factory=dict)  # commonest first; a part counts under each of its own
    classes: Mapping[str, int] = field(default_factory=dict)  # empty without a class model
    lanes: Mapping[str, int] = field(default_factory=dict)  # by "1", "2" and so on; empty without lanes
    grades: Mapping[str, int] = field(default_factory=dict)  # the lowest first; empty without grades
    batches: int = 0  # how many have been filled

    @staticmethod
    def empty(judging: bool, classes: Sequence[str] = (), lane_count: int = 0, grades: Sequence[str] = ()) -> "Tally":
        """Return totals with a 0 for each verdict, class, lane and grade, so that displays show them from the start."""
        return Tally(
            verdicts={verdict.value: 0 for verdict in Verdict if judging},
            classes=dict.fromkeys((*classes, UNKNOWN_CLASS), 0) if classes else {},
            lanes={str(lane): 0 for lane in range(1, lane_count + 1)},
            grades=dict.fromkeys(grades, 0),
        )

    @property
    def yield_share(self) -> float | None:
        """The share of the verdicts that are PASS, or None before the first.

        A triggered station's yield is that of its triggers' totals.
        """
        judged = sum(self.verdicts.values())
        return self.verdicts.get(Verdict.PASS, 0) / judged if judged else None

    def plus(self, parts: Sequence[Part]) -> "Tally":
        """Return the totals with these parts added."""
        return self.plus_kinds(Counter(map(PartKind.of, parts))) if parts else self

    def plus_kinds(self, counts: Mapping[PartKind, int]) -> "Tally":
        """Return the totals with so many parts of each kind added."""
        counted, uncrossed, batches = self.counted, self.uncrossed, self.batches
        verdicts, reasons, classes = dict(self.verdicts), dict(self.reasons), dict(self.classes)
        lanes, grades = dict(self.lanes), dict(self.grades)
        for kind, count in counts.items():
            if kind.shift_check:
                continue
            if not kind.crossed:
                uncrossed += count
                continue
            counted += count
            batches += count * kind.fills_batch
            named = [(verdicts, kind.verdict), (classes, kind.class_name), (lanes, kind.lane), (grades, kind.grade)]
            for totals, name in (*named, *((reasons, reason) for reason in kind.reasons)):
                if name:
                    totals[str(name)] = totals.get(str(name), 0) + count
        commonest = sorted(reasons.items(), key=lambda pair: (-pair[1], pair[0]))
        return Tally(counted, uncrossed, verdicts, dict(commonest), classes, lanes, grades, batches)

    def continued_for(self, empty: "Tally") -> "Tally":
        """Return these totals for use under another job, whose empty totals are given.

        That job's verdicts, classes, lanes and grades are added, and come first.
        """
        return replace(
            self,
            verdicts={**empty.verdicts, **self.verdicts},
            classes={**empty.classes, **self.classes},
            lanes={**empty.lanes, **self.lanes},
            grades={**empty.grades, **self.grades},
        )

    def classes_text(self) -> str:
        return ", ".join(f"{name} {count:,}" for name, count in self.classes.items())

    def verdicts_text(self) -> str:
        return ", ".join(f"{count:,} {verdict}" for verdict, count in self.verdicts.items())

    def reasons_text(self) -> str:
        return ", ".join(f"{reason} {count:,}" for reason, count in self.reasons.items())


def marked_name(crop_name: str) -> str:
    """Return the path, within a run folder, of the copy of a crop that has its defects marked."""
    return f"{MARKED_FOLDER}/{Path(crop_name).name}"
