"""A still picture, from a file or from memory, and how one is judged on its own."""

from typing import NamedTuple

from lastream.pipeline import Pipeline
from lastream.pipeline.result import Result
from lastream.sources.images import ImageFile, read_image
from lastream.values.errors import InputError, LastreamError
from lastream.values.frame import Frame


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
