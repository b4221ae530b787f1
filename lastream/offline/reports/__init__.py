"""The shift report: run folders in, one page out. It needs the extra `report`."""
