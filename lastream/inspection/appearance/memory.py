"""A memory of good cells for each ring, and how far a part's cells lie from the nearest of them.

This is PatchCore's nearest-neighbour search and greedy coreset (Roth et al., 2022). As the pose is known, a few plain
features can stand in for its network, and each ring is searched on its own.
"""

from typing import NamedTuple

import numpy as np

from lastream.inspection.appearance.features import BLUE, CHANNELS, COLUMNS, LUMA, RED, ROWS, SPECKS
from lastream.kernels.jit import float32, inline, kernel

BLOCK = 64  # cells of a memory that are compared at once
MOST_MARKED = 96
_SKETCH_CHANNELS = 60

# The constants were set on bottle mouths, castings, biscuits and ray-traced washers.
_WORST_AREA = 4.0  # in outermost cells: a part's distance is the mean over so much of its worst
_NOISE = np.full(CHANNELS, 0.015)  # in root levels: what no camera repeats better, however alike the taught parts were
_NOISE[LUMA], _NOISE[[RED, BLUE]], _NOISE[SPECKS] = 0.05, 0.03, 0.4
_AREAS = (np.arange(ROWS) + 0.5) / ROWS
# The cells of an inner ring overlap, so its memory knows less. The last ring is belt, where a crumb is no defect.
_TRUST = np.append(_AREAS[:-1] ** 0.1, 0.5)


class Metric(NamedTuple):
    """How one kind of features is compared. Its channels are a multiple of CHANNELS."""

    noise: np.ndarray  # of each channel: the least spread that it is taken to have
    weights: np.ndarray  # of each channel, in what it adds to those before it
    pooling: float  # the share of all rings' covariance that each gets, as an edge may stray into it
    size: int  # the cells of each ring that are remembered
    stride: int = 1  # of so many cells along a ring, one is learned from
    power: float = 1.0  # of a distance. With many channels all distances are nearly alike, and this spreads them.


FILTER_METRIC = Metric(_NOISE, np.ones(CHANNELS), 0.03, 8 * BLOCK)


class Departure(NamedTuple):
    distance: float  # in standard deviations of good cells, to the metric's power
    cells: np.ndarray  # the numbers of the worst, and of all that are beyond the limit, worst first


class Memory(NamedTuple):
    whitening: np.ndarray  # (ROWS, channels, channels)
    mean: np.ndarray  # (ROWS, 1, channels)
    cells: np.ndarray  # (ROWS, blocks, channels, BLOCK), whitened. Each is the farthest from all before it.
    power: float = 1.0

    @classmethod
    def of(cls, parts: np.ndarray, metric: Metric = FILTER_METRIC) -> "Memory":
        """From the features of good parts, (parts, ROWS, COLUMNS, channels)."""
        rings = _by_ring(parts[:, :, :: metric.stride])
        mean = rings.mean(axis=1, keepdims=True)
        rings = rings - mean
        covariance = rings.transpose(0, 2, 1) @ rings / rings.shape[1]
        covariance = covariance + metric.pooling * covariance.mean(axis=0) + np.diag(metric.noise**2)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).transpose(0, 2, 1)
        whitening = (_TRUST[:, None, None] * whitening * metric.weights).astype(np.float32)
        rings = rings @ whitening
        chosen = _coreset(_sketch(rings), min(metric.size, _whole_blocks(rings.shape[1])), 0, 0.0)
        return cls(whitening, mean, _in_blocks(rings, chosen), metric.power)

    def extended(self, parts: np.ndarray, within: float) -> "Memory":
        """With as many cells of more good parts as bring all the others `within` this distance of one."""
        known = self.cells.transpose(0, 1, 3, 2).reshape(ROWS, -1, self.cells.shape[2])
        both = np.concatenate([known, (_by_ring(parts) - self.mean) @ self.whitening], axis=1)
        chosen = _coreset(both, both.shape[1], known.shape[1], within ** (1 / self.power))
        return self._replace(cells=_in_blocks(both, chosen))

    def departure(self, features: np.ndarray, ignored: np.ndarray | None = None, limit: float = np.inf) -> Departure:
        """`ignored` masks cells that show nothing of the part."""
        cells = ((features - self.mean) @ self.whitening).reshape(ROWS * COLUMNS, -1)
        memory, squares = self.cells.reshape(*self.cells.shape[:2], -1), np.empty(BLOCK, np.float32)
        bounds, worst = np.empty(len(cells), np.float32), np.empty(MOST_MARKED + 1, np.int64)
        _bound_distances(memory, cells, squares, bounds)
        if ignored is not None:
            bounds[ignored.ravel()] = 0
        limit = float(limit) ** (1 / self.power)
        distance, count = _find_worst(memory, cells, np.argsort(-bounds), limit, squares, bounds, worst)
        return Departure(distance**self.power, worst[:count])


def _by_ring(parts: np.ndarray) -> np.ndarray:
    return parts.transpose(1, 0, 2, 3).reshape(ROWS, -1, parts.shape[3])


def _whole_blocks(cells: int) -> int:
    return -(-cells // BLOCK) * BLOCK


def _sketch(rings: np.ndarray) -> np.ndarray:
    """With the channels after the filters' projected at random on a few, which nearly keeps distances."""
    more = rings.shape[2] - CHANNELS
    if more <= _SKETCH_CHANNELS:
        return rings
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(more, _SKETCH_CHANNELS)))[0]
    projection = (axes * np.sqrt(more / _SKETCH_CHANNELS)).astype(np.float32)
    return np.dstack([rings[..., :CHANNELS], rings[..., CHANNELS:] @ projection])


def _coreset(rings: np.ndarray, most: int, given: int, within: float) -> np.ndarray:
    """The numbers of the cells to keep, with the first `given` of each ring. `most` is a whole number of blocks."""
    chosen, counts = np.zeros((ROWS, most), np.int64), []
    for ring, own in zip(rings, chosen, strict=True):
        own[:] = np.einsum("nc,nc->n", ring, ring).argmin()
        own[:given] = np.arange(given)
        scratch = np.empty((2, len(ring)), np.float32)
        counts.append(_choose(np.ascontiguousarray(ring.T), max(given, 1), within, scratch, own))
    return chosen[:, : _whole_blocks(max(counts))]


def _in_blocks(rings: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    kept = rings[np.arange(ROWS)[:, None], chosen]
    return np.ascontiguousarray(kept.reshape(ROWS, -1, BLOCK, rings.shape[2]).transpose(0, 1, 3, 2))


@inline
def _squared_distances(many: np.ndarray, one: np.ndarray, squares: np.ndarray) -> None:
    """`many` has a row for each channel. Two are done at a time, which halves the traffic to `squares`."""
    for n in range(len(squares)):
        squares[n] = 0
    for channel in range(0, len(one), 2):
        first, second, a, b = many[channel], many[channel + 1], one[channel], one[channel + 1]
        for n in range(len(squares)):
            squares[n] += (first[n] - a) * (first[n] - a) + (second[n] - b) * (second[n] - b)


@kernel
def _choose(cells: np.ndarray, given: int, within: float, scratch: np.ndarray, chosen: np.ndarray) -> int:
    """Farthest-point sampling, until `chosen` is full or every cell is `within` reach. Gives the number chosen."""
    nearest, squares = scratch[0], scratch[1]
    nearest_bits, square_bits = nearest.view(np.int32), squares.view(np.int32)  # ordered alike, and they vectorise
    for n in range(len(nearest)):
        nearest[n] = np.inf
    for count in range(1, len(chosen)):
        _squared_distances(cells, cells[:, chosen[count - 1]], squares)
        greatest = nearest_bits[0] * 0
        for n in range(len(nearest)):
            nearest_bits[n] = min(nearest_bits[n], square_bits[n])
            greatest = max(greatest, nearest_bits[n])
        if count >= given:
            farthest = 0
            while nearest_bits[farthest] != greatest:
                farthest += 1
            if nearest[farthest] <= within * within:
                return count
            chosen[count] = farthest
    return len(chosen)


@inline
def _nearest(block: np.ndarray, cell: np.ndarray, squares: np.ndarray) -> float:
    """The least squared distance to a cell of the block. Channels go in groups of a fixed size, which unroll."""
    for first in range(0, len(cell), CHANNELS):
        known, own = block[first * BLOCK :], cell[first:]
        for n in range(BLOCK):
            total = squares[n] if first else float32(0)
            for channel in range(CHANNELS):
                step = known[channel * BLOCK + n] - own[channel]
                total += step * step
            squares[n] = total
    bits = squares.view(np.int32)
    least = bits[0]
    for n in range(BLOCK):
        least = min(least, bits[n])
    bits[0] = least
    return float32(squares[0])


@kernel
def _bound_distances(memory: np.ndarray, cells: np.ndarray, squares: np.ndarray, bounds: np.ndarray) -> None:
    for n in range(len(cells)):
        bounds[n] = _nearest(memory[n // COLUMNS, 0], cells[n], squares)


@kernel
def _find_worst(
    memory: np.ndarray,
    cells: np.ndarray,
    order: np.ndarray,
    limit: float,
    squares: np.ndarray,
    bounds: np.ndarray,
    worst: np.ndarray,
) -> tuple[float, int]:
    """Only the worst cells matter, so a cell's search ends as soon as it cannot be one of them.

    `bounds` are the squared distances to the first block, and `order` sorts them downwards. Gives the part's distance,
    and the number of cells in `worst`.
    """
    count, cutoff = 0, 0.0
    for n in order:
        if bounds[n] <= cutoff:
            break
        for block in range(1, memory.shape[1]):
            if bounds[n] > cutoff:
                bounds[n] = min(bounds[n], _nearest(memory[n // COLUMNS, block], cells[n], squares))
        place = count
        while place and bounds[worst[place - 1]] < bounds[n]:
            worst[place], place = worst[place - 1], place - 1
        worst[place], count, area = n, min(count + 1, MOST_MARKED), 0.0
        for kept in range(count):
            area += _AREAS[worst[kept] // COLUMNS]
            if kept == MOST_MARKED - 1 or (area >= _WORST_AREA and bounds[worst[kept]] <= limit * limit):
                count, cutoff = kept + 1, bounds[worst[kept]]
                break
    total, area = 0.0, 1e-9
    for n in worst[:count]:
        weight = max(min(_AREAS[n // COLUMNS], _WORST_AREA - area), 0.0)
        total, area = total + weight * np.sqrt(bounds[n]), area + weight
    return total / area, count
