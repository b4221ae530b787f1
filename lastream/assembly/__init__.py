"""Turns settings into objects. Nothing else knows the whole configuration, or which outputs there are."""

from lastream.assembly.job import Job
from lastream.assembly.manifest import read_run
from lastream.assembly.run import Run, RunOptions
from lastream.assembly.stills import StillsRun, inspect_still

__all__ = ["Job", "Run", "RunOptions", "StillsRun", "inspect_still", "read_run"]
