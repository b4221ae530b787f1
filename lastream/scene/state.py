"""What the scene's tools tell the rest of the product."""

from collections.abc import Mapping
from typing import NamedTuple

from lastream.tracking.strip import BeltEdges


class Notice(NamedTuple):
    """For the log of events."""

    kind: str
    message: str


class Jolt(NamedTuple):
    """The picture has moved."""

    step: complex
    unseen_frames: int  # 0 if it did so in this frame; else in one of so many, in which the fiducial was not seen


class FiducialMark(NamedTuple):
    place: complex  # of its centre, when last seen
    size: complex
    shift: complex  # from its home
    seen: bool


class SceneState(NamedTuple):
    belt: BeltEdges | None
    belt_missing: bool  # it was looked for in vain
    fiducial: FiducialMark | None
    drift_percent: float | None  # of the lighting; below 0 is darker
    alarms: Mapping[str, str]  # the cause of each, by the name of its fault
    notices: tuple[Notice, ...]  # since the last frame
