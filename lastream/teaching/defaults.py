"""Defaults and bounds that the commands' help shows too. It imports nothing, so that `lastream --help` stays quick."""

LIVE_PARTS = 100  # how many parts are taught from a source that has no end
MAX_PARTS = 100_000  # from any source
LIVE_FRAMES = 300  # how many frames of a source that has no end are searched for a master part
MIN_MM, MAX_MM = 0.001, 100_000  # the range of a length that is given for a calibration
