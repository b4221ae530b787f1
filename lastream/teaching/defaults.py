"""Figures that the commands' help shows too. It imports nothing, so that `lastream --help` stays quick."""

LIVE_PARTS = 100  # taught from a source that has no end
MOST_PARTS = 100_000
LIVE_FRAMES = 300  # searched for a master, of a source that has no end
LEAST_MM, MAX_MM = 0.001, 100_000
