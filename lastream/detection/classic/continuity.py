"""The test of continuity in section 4.3: a circle must be made of long unbroken arcs."""

import numpy as np

from lastream.geometry import SECTORS

MAX_GAP_PX = 3.0  # along the rim, between the pixels of one arc
TURN = 2 * np.pi


def tolerance_px(radius: float) -> float:
    """How far from a circle its edge may lie. At 4 % of the radius, a straight line follows it for 46 degrees."""
    return min(max(0.04 * radius, 1.0), 3.0)


def unbroken_arcs(angles: np.ndarray, radius: float, least_turns: float) -> np.ndarray:
    """Rows of (start, length) in radians, for edge pixels at `angles`. Shorter arcs than `least_turns` are dropped."""
    angles = np.sort(angles % TURN)
    ends = np.flatnonzero(np.diff(angles, append=angles[:1] + TURN) * radius > MAX_GAP_PX)
    if angles.size and not ends.size:
        return np.array([[0, TURN]])
    starts = angles[(np.roll(ends, 1) + 1) % max(angles.size, 1)]
    arcs = np.column_stack([starts, (angles[ends] - starts) % TURN])
    return arcs[arcs[:, 1] >= least_turns * TURN]


def seen_sectors(arcs: np.ndarray) -> int:
    """As Circle.seen: the sectors whose middle lies on an arc."""
    middles = (np.arange(SECTORS)[:, None] + 0.5) * TURN / SECTORS
    seen = ((middles - arcs[:, 0]) % TURN <= arcs[:, 1]).any(axis=1)
    return int.from_bytes(np.packbits(seen, bitorder="little").tobytes(), "little")
