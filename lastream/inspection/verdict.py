"""A part's record with its verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from lastream.gauging.measurement import Measurement
from lastream.tracking import PartRecord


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
