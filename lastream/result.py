"""What the pipeline says of a frame or a still."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lastream.frame import Frame
from lastream.geometry import Circle, Point
from lastream.monitoring.monitor import SceneState
from lastream.part import Contour, JudgedPart, PartInView, PartRecord
from lastream.tracking.zone import Region

STAGES = ("edges", "search", "objects", "track", "gauge")


@dataclass(frozen=True, slots=True)
class Result:
    """All that is known after one frame. Places are in pixels of the whole image."""

    frame: Frame
    circles: list[Circle]
    track_ids: list[int | None]  # for each circle, its part; None until that is confirmed
    in_view: list[PartInView]
    records: list[PartRecord]  # made by this frame; JudgedPart if there is an inspector
    counted: int  # parts that have crossed the line so far
    uncrossed: int  # parts recorded so far without having crossed it
    line: tuple[Point, Point] | None  # None while the direction of travel is unknown
    region: Region | None
    stage_ms: dict[str, float]  # keyed by STAGES
    process_ms: float
    verdicts: Mapping[int, JudgedPart] = field(default_factory=dict)  # by id, for judged parts in view
    outlines: Sequence[Contour] = ()  # of the things that are not round, or are seen as ovals
    scene: SceneState | None = None  # None unless the scene is watched


@dataclass(frozen=True, slots=True)
class StillResult:
    """One picture on its own. Its parts are numbered from the top down."""

    circles: list[Circle]
    track_ids: list[int | None]  # for each circle, its part; None for a speck
    in_view: list[PartInView]  # each with its rims
    records: list[PartRecord]  # in the same order; JudgedPart if there is an inspector
    outlines: Sequence[Contour] = ()
    scene: SceneState | None = None
