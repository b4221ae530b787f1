"""Follows parts from frame to frame and gives one record for each.

Inside this package a place or a movement in the image is a complex number, x + iy.
"""

from lastream.part import PartInView, PartRecord
from lastream.tracking.zone import CountingLine, CountingSettings, Region

__all__ = ["CountingLine", "CountingSettings", "PartInView", "PartRecord", "Region"]
