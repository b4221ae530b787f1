"""A still picture, from a file or from memory, and how one is judged on its own."""

from typing import NamedTuple

from lastream.measurement.gauge import is_whole
from lastream.pipeline import Pipeline
from lastream.pipeline.result import Result
from lastream.sources.images import ImageFile, read_image
from lastream.values.errors import InputError, LastreamError
from lastream.values.frame import Frame
from lastream.values.part import Part
from lastream.values.verdict import Verdict


class Snapshot(NamedTuple):
    """A still that is in memory."""

    name: str
    frame: Frame

    def __str__(self) -> str:
        return self.name


Still = ImageFile | Snapshot


def frame_of(still: Still) -> Frame:
    return still.frame if isinstance(still, Snapshot) else Frame(read_image(still))


def inspect_still(still: Still, pipeline: Pipeline) -> Result:
    frame = frame_of(still)
    try:
        return pipeline.inspect(frame)
    except LastreamError as error:
        raise InputError(f"Cannot inspect {still}: {error}") from None


def parts_to_prove(result: Result) -> list[Part]:
    """Return the parts of a good still that a job should pass.

    A picture of a belt also shows parts that are entering or leaving. They are UNKNOWN here, but a run would judge them
    in another frame, so they are left out. That does not hold for a triggered picture, or one with no whole part.
    """
    if result.trigger:
        return result.parts
    shape = result.frame.image.shape
    return [part for part in result.parts if not _is_cut_by_border(part, shape)] or result.parts


def _is_cut_by_border(part: Part, shape: tuple[int, ...]) -> bool:
    return part.verdict is Verdict.UNKNOWN and not is_whole(shape, part.x_px, part.y_px, part.outer_diameter_px / 2)
