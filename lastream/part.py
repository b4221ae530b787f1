"""What is known of a part: while it is in view, and in its one record."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from lastream.geometry import Circle
from lastream.measurement.quantities import Measurement
from lastream.recognition.classifier import UNKNOWN


# MERGED What tracking tells the rest of the product.
@dataclass(frozen=True, slots=True)
class PartRecord:
    """The one record of a physical part. Its place is where it was in `frame`."""

    part_id: int
    frame: int
    time_s: float
    x_px: float
    y_px: float
    outer_diameter_px: float
    inner_diameter_px: float | None
    crossed: bool  # False for a part that left, or was still in view at the end, without crossing the line
    views: int = 0  # the number of frames from which the outer diameter was taken


class PartInView(NamedTuple):
    """A confirmed part in this frame. One that is hidden for the moment is at its predicted place."""

    id: int
    x: float
    y: float
    radius: float  # covers the whole thing, round or not
    counted: bool
    rims: Sequence[Circle] = ()  # its circles in this frame, largest first; none if it is hidden or has none
    seen: bool = True  # it shows in this frame, as circles or as an object
    outline: np.ndarray | None = None  # as in Outline, if it shows and is not round


class Contour(NamedTuple):
    """The border of a thing that no circle describes."""

    part_id: int | None  # None until it is confirmed
    points: np.ndarray  # float32, (n, 2): x and y of a closed polygon


# MERGED A part's record with its verdict.
class Verdict(StrEnum):
    PASS = "PASS"
    FAIL = "FAIL"
    UNKNOWN = "UNKNOWN"


class Reason(StrEnum):
    """Why a part did not pass. These names are stored in tables, so they never change."""

    NOT_ROUND = "not_round"
    OUTER_DIAMETER = "outer_diameter"
    INNER_DIAMETER = "inner_diameter"
    NO_BORE = "no_bore"
    BORE_OFFSET = "bore_offset"
    ROUNDNESS = "roundness"
    LEAST_WALL = "least_wall"
    BURR = "burr"
    CHIP = "chip"
    GAP = "gap"
    NEAR_LIMIT = "near_limit"
    HIDDEN = "hidden"
    BLURRED = "blurred"
    NOT_CROSSED = "not_crossed"
    CLIPPED = "clipped"
    SHAPE = "shape"
    WRONG_CLASS = "wrong_class"
    UNKNOWN_CLASS = "unknown_class"
    OUTLINE = "outline"
    UNRECOGNISED = "unrecognised"
    FACE = "face"
    STAIN = "stain"
    SCRATCH = "scratch"


class Finding(NamedTuple):
    verdict: Verdict  # FAIL or UNKNOWN
    reason: Reason
    detail: str


class Observation(NamedTuple):
    """What one examiner made of a part. Places are from the part's centre, since it moves on."""

    cells: Mapping[str, float | str]  # by column; one that is left out stays empty
    findings: Sequence[Finding] = ()  # against a PASS
    caption: str = ""  # for the overlay
    marks: Sequence[np.ndarray] = ()  # closed polygons for the overlay, each (n, 2)


@dataclass(frozen=True, slots=True, kw_only=True)
class JudgedPart(PartRecord):
    """With a calibration but no recipe a part is measured, and has no verdict."""

    verdict: Verdict | None
    reasons: tuple[Reason, ...] = ()  # the gravest first
    detail: str = ""  # the same for a person, with values and limits
    recipe: int = 1  # which of the run's recipes judged it
    measurement: Measurement | None = None  # None for what is not round, or was never wholly in view
    observations: Sequence[Observation] = field(default=(), compare=False)
    crop: np.ndarray | None = field(default=None, compare=False, repr=False)  # own copy, if it did not pass

    @property
    def class_name(self) -> str | None:
        """None without a model."""
        return next((str(seen.cells["class"]) for seen in self.observations if "class" in seen.cells), None)

    @property
    def piece_of(self) -> int | None:
        """The part that it belongs to, where one thing was followed as two."""
        return next((int(seen.cells["piece_of"]) for seen in self.observations if "piece_of" in seen.cells), None)


# MERGED Running totals of verdicts and classes.
@dataclass(frozen=True, slots=True)
class Tally:
    """Of the parts that crossed the line. Never changed in place, so any thread may read one."""

    verdicts: Mapping[str, int] = field(default_factory=lambda: {verdict.value: 0 for verdict in Verdict})
    reasons: Mapping[str, int] = field(default_factory=dict)  # commonest first; a part counts under each of its own
    classes: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def empty(cls, judging: bool, classes: Sequence[str]) -> "Tally | None":
        """With no recipe it has no verdicts, and with no model no classes. With neither there is none."""
        counts = dict.fromkeys((*classes, UNKNOWN), 0) if classes else {}
        return cls(classes=counts) if judging else cls({}, {}, counts) if classes else None

    def plus(self, records: Iterable[PartRecord]) -> "Tally":
        judged = [part for part in records if isinstance(part, JudgedPart) and part.crossed]
        if not judged:
            return self
        verdicts, reasons, classes = Counter(self.verdicts), Counter(self.reasons), Counter(self.classes)
        verdicts.update(str(part.verdict) for part in judged if part.verdict)
        reasons.update(reason.value for part in judged for reason in part.reasons)
        classes.update(part.class_name for part in judged if part.class_name and part.piece_of is None)
        commonest = sorted(reasons.items(), key=lambda pair: (-pair[1], pair[0]))
        return Tally(dict(verdicts), dict(commonest), dict(classes))

    def classes_text(self) -> str:
        return ", ".join(f"{name} {count:,}" for name, count in self.classes.items())

    def verdicts_text(self) -> str:
        return ", ".join(f"{count:,} {verdict}" for verdict, count in self.verdicts.items())

    def reasons_text(self) -> str:
        return ", ".join(f"{reason} {count:,}" for reason, count in self.reasons.items())
