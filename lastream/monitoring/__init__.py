"""Watches the scene rather than a part: the belt's edges, a fiducial and the lighting."""

from typing import NamedTuple


class Notice(NamedTuple):
    """For the log of events."""

    kind: str
    message: str
