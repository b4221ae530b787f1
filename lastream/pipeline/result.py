"""The pipeline's result for a frame or a still."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from lastream.measurement.material import BeltMarks
from lastream.pipeline.interchange import as_png, as_supervision
from lastream.pipeline.overlay.annotations import draw_outlines, draw_parts, draw_scene, draw_trigger, part_colours
from lastream.pipeline.overlay.canvas import Canvas, draw_line, draw_region
from lastream.pipeline.overlay.lanes import draw_batch, draw_lanes
from lastream.scene.monitoring.monitor import SceneState
from lastream.tracking.zone import Region, resolve_view
from lastream.values.batch import Batch
from lastream.values.frame import Frame
from lastream.values.geometry import Circle, Lanes, Point
from lastream.values.notices import Notice
from lastream.values.part import Contour, Part, PartInView, Tally
from lastream.values.trigger import Trigger

if TYPE_CHECKING:
    import supervision


@dataclass(frozen=True, slots=True)
class Result:
    """All that is known after one frame. Positions are in pixels of the whole image."""

    frame: Frame = field(repr=False)
    circles: list[Circle]  # all that were found, best first
    track_ids: list[int | None]  # for each circle, the id of its part; None until that is confirmed
    in_view: list[PartInView]
    parts: list[Part]  # those that this frame recorded
    totals: Tally = field(default_factory=Tally)  # of the stream so far
    trigger: Trigger | None = None  # in triggered mode: the picture's own verdict
    # By id, the records of the parts in view that have been judged.
    judged: Mapping[int, Part] = field(default_factory=dict, repr=False)
    outlines: Sequence[Contour] = field(default=(), repr=False)  # of the objects that no circle describes
    line: tuple[Point, Point] | None = None  # the counting line; None while the direction of travel is unknown
    region: Region | None = None
    belt_marks: BeltMarks | None = field(default=None, repr=False)
    scene: SceneState | None = None  # None unless the job watches the belt's edges, a fiducial or the lighting
    lanes: Lanes | None = None  # None without lanes, or while the direction of travel is unknown
    grades: Mapping[int, str] = field(default_factory=dict, repr=False)  # of the recorded parts in view, by id
    batch: Batch | None = None  # the one that is being filled; None without batches
    batch_size: int | None = None
    notices: Sequence[Notice] = ()  # messages for the operator, each given once
    alarms: Mapping[str, str] = field(default_factory=dict)  # the cause of each raised alarm, by the name of its fault
    stage_ms: Mapping[str, float] = field(default_factory=dict)  # keyed by STAGES
    process_ms: float = 0.0  # the sum of `stage_ms`
    deferred_ms: dict[str, float] = field(default_factory=dict)  # keyed by DEFERRED_STAGES, once that work is done

    def draw(self) -> np.ndarray:
        """Return a new 8-bit BGR image of the frame, with the circles, parts, verdicts and counting line on it."""
        canvas = Canvas.of(self.frame)
        self.draw_on(canvas)
        return canvas.sheet

    def to_supervision(self, masks: bool = False) -> "supervision.Detections":
        """Return the parts in view for supervision's annotators and zones. It needs the extra `supervision`.

        `tracker_id` has their ids, and `data["class_name"]` their verdicts, or "part" for those that have none.
        """
        return as_supervision(self.in_view, self.judged, self.frame.size, masks)

    def _repr_png_(self) -> bytes:
        """Let a notebook show the overlay."""
        return as_png(self.draw())

    def draw_on(self, canvas: Canvas) -> None:
        """Draw the overlay on a canvas."""
        if self.region:
            draw_region(canvas, self.region)
        if self.scene:
            draw_scene(canvas, self.scene)
        if self.lanes:
            draw_lanes(canvas, self.lanes, resolve_view(self.region, *self.frame.size))
        if self.line:
            draw_line(canvas, self.line)
        colours = part_colours(self.in_view, self.judged, judging=bool(self.totals.verdicts))
        draw_outlines(canvas, self.circles, self.track_ids, self.outlines, colours)
        draw_parts(canvas, self.in_view, self.judged, colours, self.grades)
        if self.batch and self.batch_size:
            draw_batch(canvas, self.batch, self.batch_size)
        if self.trigger:
            draw_trigger(canvas, self.trigger)
