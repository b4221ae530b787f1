"""Follows parts from frame to frame and gives one record for each.

Inside this package a place or a movement in the image is a complex number, x + iy.
"""

from lastream.tracking.records import PartInView, PartRecord
from lastream.tracking.settings import CountingLine, CountingSettings, Region

__all__ = ["CountingLine", "CountingSettings", "PartInView", "PartRecord", "Region"]
