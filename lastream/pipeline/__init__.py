"""One frame in, one result out. No threads and no I/O, and no decision reads a clock, so a replay is exact."""

from lastream.pipeline.results import STAGES, FrameResult, StillResult
from lastream.pipeline.steps import Pipeline

__all__ = ["STAGES", "FrameResult", "Pipeline", "StillResult"]
