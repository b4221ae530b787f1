"""Draws the parts of a frame or a still, each as its state demands."""

from collections.abc import Mapping

from lastream.geometry import Circle
from lastream.inspection.verdict import JudgedPart, Verdict
from lastream.outputs.overlay import marks, style
from lastream.outputs.overlay.marks import View
from lastream.outputs.overlay.observations import draw_observations
from lastream.outputs.overlay.verdicts import draw_verdict
from lastream.pipeline import FrameResult, StillResult

MAX_LABELS = 300


def draw_parts(view: View, result: FrameResult | StillResult, judged: Mapping[int, JudgedPart] | None) -> None:
    """`judged` is None without a recipe. With one, green is for PASS alone."""
    colours = {part.id: style.COUNTED if part.counted and judged is None else style.WAITING for part in result.in_view}
    verdicts = {part_id: part.verdict for part_id, part in (judged or {}).items() if part.verdict}
    colours |= {part_id: style.VERDICTS[verdict] for part_id, verdict in verdicts.items()}

    def colour_of(part_id: int | None) -> style.Colour:
        return style.UNCONFIRMED if part_id is None else colours.get(part_id, style.WAITING)

    outlined = {outline.part_id for outline in result.outlines} - {None}
    circles = zip(result.circles, result.track_ids, strict=True)
    marks.draw_circles(view, ((circle, colour_of(part_id)) for circle, part_id in circles if part_id not in outlined))
    for outline in result.outlines:
        marks.draw_outline(view, outline.points, colour_of(outline.part_id))
    records = result.verdicts if isinstance(result, FrameResult) else {r.part_id: r for r in result.records}
    for part in result.in_view[-MAX_LABELS:]:
        if isinstance(record := records.get(part.id), JudgedPart):
            draw_observations(view, part, record)
    # Rejects come last, so that they are on top and are labelled however many parts there are.
    by_urgency = sorted(result.in_view, key=lambda part: verdicts.get(part.id) in (Verdict.FAIL, Verdict.UNKNOWN))
    for part in by_urgency[-MAX_LABELS:]:
        if judged and part.id in verdicts:
            draw_verdict(view, part, judged[part.id])
        else:
            colour = colours[part.id]
            marks.draw_label(view, Circle(part.x, part.y, part.radius), str(part.id), colour, colour == style.COUNTED)
