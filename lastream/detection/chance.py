"""Random numbers for kernels: SplitMix64, whose whole state is one array element."""

import numpy as np

from lastream.jit import inline, int64, uint64

_MASK = (1 << 64) - 1
_INCREMENT = uint64(0x9E3779B97F4A7C15)


def initial_state(seed: int, frame_index: int) -> int:
    """Each frame has a stream of its own, so that a replay draws the same numbers."""
    return (seed * 0xD1342543DE82EF95 + frame_index * 0xA0761D6478BD642F) & _MASK


@inline
def uniform(rng: np.ndarray) -> float:
    """A number from 0 up to, but not including, 1."""
    rng[0] += _INCREMENT
    z = rng[0]
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int64((z ^ (z >> uint64(31))) >> uint64(11)) * 2.0**-53
