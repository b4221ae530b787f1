"""A memory bank of good cells for each ring, and the distance from a part's cells to the nearest of them.

This is PatchCore's nearest-neighbour search and greedy coreset (Roth et al., 2022). As the pose is known, a few plain
features can stand in for its network, and each ring is searched on its own.
"""

from typing import NamedTuple

import numpy as np

from lastream.inspection.appearance.features import BLUE, CHANNELS, COLUMNS, LUMA, RED, ROWS, SPECKS, aligned
from lastream.kernels.jit import float32, inline, int64, kernel
from lastream.kernels.simd import Vector, bits, first_bit, full, greatest, load, store

BLOCK = 64  # cells of a memory bank that are compared at once
MAX_MARKED_CELLS = 96
_SKETCH_CHANNELS = 60  # to which a network's channels are reduced while the coreset is chosen

# The constants were set on bottle mouths, castings, biscuits and ray-traced washers.
_WORST_AREA = 4.0  # in outermost cells: a part's distance is the mean over this area of its worst cells
_NOISE = np.full(CHANNELS, 0.015)  # in root levels: the camera's own noise, however alike the taught parts were
_NOISE[LUMA] = 0.05
_NOISE[[RED, BLUE]] = 0.03
_NOISE[SPECKS:] = 0.4
_AREAS = (np.arange(ROWS) + 0.5) / ROWS  # of a cell in each ring
# The cells of an inner ring overlap, so fewer distinct ones were seen.
# The last ring is belt, where a crumb is no defect.
_RING_WEIGHTS = np.append(_AREAS[:-1] ** 0.1, 0.5)


class Metric(NamedTuple):
    """How one kind of features is compared. Its channels are a multiple of CHANNELS."""

    noise: np.ndarray  # the least standard deviation that each channel is taken to have
    weights: np.ndarray  # of each channel after whitening, which leaves what it adds to the channels before it
    pooling: float  # the share of all rings' covariance that is added to each ring's, as an edge may stray into it
    size: int  # the number of cells that are kept for each ring
    stride: int = 1  # one cell in this many along a ring is learned from
    power: float = 1.0  # to which distances are raised. With many channels they are all alike, and this spreads them.


_NONE_IGNORED = np.zeros((ROWS, COLUMNS), bool)
FILTER_METRIC = Metric(_NOISE, np.ones(CHANNELS), 0.03, 8 * BLOCK)


class Anomaly(NamedTuple):
    """How far a part is from the good ones, and where."""

    distance: float  # in standard deviations of good cells, to the metric's power
    cells: np.ndarray  # flat indices of the worst cells and of those beyond the limit, worst first


class MemoryBank(NamedTuple):
    """For each ring, a coreset of the good parts' cells, and the transform that makes distances Mahalanobis ones."""

    whitening: np.ndarray  # (ROWS, channels, channels)
    mean: np.ndarray  # (ROWS, 1, channels)
    cells: np.ndarray  # (ROWS, blocks, channels, BLOCK), whitened. Each is the farthest from all before it.
    power: float = 1.0

    @classmethod
    def of(cls, parts: np.ndarray, metric: Metric = FILTER_METRIC) -> "MemoryBank":
        """Build one from the features of good parts, of shape (parts, ROWS, COLUMNS, channels)."""
        rings = _by_ring(parts[:, :, :: metric.stride])
        mean = rings.mean(axis=1, keepdims=True)
        rings = rings - mean
        covariance = rings.transpose(0, 2, 1) @ rings / rings.shape[1]
        covariance = covariance + metric.pooling * covariance.mean(axis=0) + np.diag(metric.noise**2)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).transpose(0, 2, 1)
        whitening = (_RING_WEIGHTS[:, None, None] * whitening * metric.weights).astype(np.float32)
        rings = rings @ whitening
        chosen = _coreset(_sketch(rings), min(metric.size, _whole_blocks(rings.shape[1])), 0, 0.0)
        return cls(whitening, mean, _in_blocks(rings, chosen), metric.power)

    def extended(self, parts: np.ndarray, within: float) -> "MemoryBank":
        """Return the bank with enough cells of more good parts added that all their cells are `within` this of one."""
        known = self.cells.transpose(0, 1, 3, 2).reshape(ROWS, -1, self.cells.shape[2])
        both = np.concatenate([known, (_by_ring(parts) - self.mean) @ self.whitening], axis=1)
        chosen = _coreset(both, both.shape[1], known.shape[1], within ** (1 / self.power))
        return self._replace(cells=_in_blocks(both, chosen))

    def anomaly(self, features: np.ndarray, ignored: np.ndarray | None = None, limit: float = np.inf) -> Anomaly:
        """Compare one part's features with the bank. `ignored` masks cells that show nothing of the part."""
        cells = self.whitening.transpose(0, 2, 1) @ (features - self.mean).transpose(0, 2, 1)
        worst = np.empty(MAX_MARKED_CELLS + 1, np.int64)
        squares = np.empty(MAX_MARKED_CELLS + 1, np.float32)
        ignored = _NONE_IGNORED if ignored is None else ignored
        bank = self.cells.reshape(-1, *self.cells.shape[2:])
        distance, count = _find_worst(bank, cells, ignored, float(limit) ** (1 / self.power), worst, squares)
        return Anomaly(distance**self.power, worst[:count])


def _by_ring(parts: np.ndarray) -> np.ndarray:
    return parts.transpose(1, 0, 2, 3).reshape(ROWS, -1, parts.shape[3])


def _whole_blocks(cells: int) -> int:
    return -(-cells // BLOCK) * BLOCK


def _sketch(rings: np.ndarray) -> np.ndarray:
    """Return the cells with a network's channels projected on a few random axes, which nearly keeps distances."""
    more = rings.shape[2] - CHANNELS
    if more <= _SKETCH_CHANNELS:
        return rings
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(more, _SKETCH_CHANNELS)))[0]
    projection = (axes * np.sqrt(more / _SKETCH_CHANNELS)).astype(np.float32)
    return np.dstack([rings[..., :CHANNELS], rings[..., CHANNELS:] @ projection])


def _coreset(rings: np.ndarray, most: int, given: int, within: float) -> np.ndarray:
    """Return the indices of the cells to keep in each ring, starting with the first `given`.

    `most` is a whole number of blocks, and so is the length of the result.
    """
    chosen = np.zeros((ROWS, most), np.int64)
    counts = []
    for ring, own in zip(rings, chosen, strict=True):
        own[:] = np.einsum("nc,nc->n", ring, ring).argmin()
        own[:given] = np.arange(given)
        padded = np.pad(ring, [(0, -len(ring) % BLOCK), (0, 0)], "edge")
        blocks = _in_blocks(padded[None], np.arange(len(padded))[None])[0]
        nearest = np.full(len(padded), np.inf, np.float32)
        counts.append(_sample_farthest(blocks, max(given, 1), within, nearest, own))
    return chosen[:, : _whole_blocks(max(counts))]


def _in_blocks(rings: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return the chosen cells of each ring, laid out as `MemoryBank.cells`."""
    kept = rings[np.arange(len(rings))[:, None], chosen]
    return aligned(kept.reshape(len(rings), -1, BLOCK, rings.shape[2]).transpose(0, 1, 3, 2))


@inline
def _squared_distances(blocks: np.ndarray, block: int, cells: np.ndarray, group: int, column: int) -> Vector:
    """Return the squared distances from the cells of one block to `cells[group, :, column]`."""
    channels = cells.shape[1]
    squares = full(0, float32, BLOCK)
    for channel in range(channels):
        difference = load(blocks, (block * channels + channel) * BLOCK, BLOCK) - cells[group, channel, column]
        squares += difference * difference
    return squares


@kernel
def _sample_farthest(blocks: np.ndarray, given: int, within: float, nearest: np.ndarray, chosen: np.ndarray) -> int:
    """Choose the cell farthest from all chosen so far, until `chosen` is full or every cell is `within` this of one.

    `nearest` starts as infinities, and holds each cell's squared distance to the chosen. Returns how many were chosen.
    """
    for count in range(1, len(chosen)):
        last = chosen[count - 1]
        largest = full(0, float32, BLOCK)
        for block in range(len(blocks)):
            squares = _squared_distances(blocks, block, blocks, last // BLOCK, last % BLOCK)
            squares = min(squares, load(nearest, block * BLOCK, BLOCK))
            store(nearest, block * BLOCK, squares)
            largest = max(largest, squares)
        if count >= given:
            farthest = greatest(largest)
            if farthest <= within * within:
                return count
            for start in range(0, len(nearest), BLOCK):
                lanes = bits(load(nearest, start, BLOCK) == farthest)
                if lanes:
                    chosen[count] = start + first_bit(lanes)
                    break
    return len(chosen)


@kernel
def _find_worst(
    bank: np.ndarray, cells: np.ndarray, ignored: np.ndarray, limit: float, worst: np.ndarray, squares: np.ndarray
) -> tuple[float, int]:
    """Return the part's distance, and the number of cells that were put in `worst`, with their `squares`.

    Only the worst cells matter, so a cell's search ends as soon as it finds a neighbour that rules it out of those.
    `bank` has the blocks of each ring in turn.
    """
    blocks = len(bank) // ROWS
    count = int64(0)
    cutoff = float32(0)
    for row in range(ROWS - 1, -1, -1):  # the outer cells are larger, so they raise the cutoff sooner
        first_block = 0
        # A ring's first cell is its most usual one, which alone rules out most. A row of cells is as long as a block.
        from_usual = _squared_distances(cells, row, bank, row * blocks, int64(0))
        for column in range(COLUMNS):
            if ignored[row, column] or bits(from_usual <= cutoff) >> column & 1:
                continue
            nearest = full(np.inf, float32, BLOCK)
            for tried in range(blocks):
                # Neighbouring cells are alike, so the block that ended the last search is tried first.
                block = first_block if tried == 0 else tried - (tried <= first_block)
                nearest = min(nearest, _squared_distances(bank, row * blocks + block, cells, row, column))
                if bits(nearest <= cutoff):
                    first_block = block
                    break
            else:
                count, cutoff = _add_to_worst(row * COLUMNS + column, -greatest(-nearest), limit, count, worst, squares)
    weighted_sum, area = 0.0, 1e-9
    for n in range(count):
        weight = max(min(_AREAS[worst[n] // COLUMNS], _WORST_AREA - area), 0.0)
        weighted_sum += weight * squares[n] ** 0.5
        area += weight
    return weighted_sum / area, count


@inline
def _add_to_worst(
    cell: int, square: float, limit: float, count: int, worst: np.ndarray, squares: np.ndarray
) -> tuple[int, float]:
    """Insert a cell in order, and drop those that no longer count.

    Returns the new count, and the squared distance that another cell must exceed to be inserted.
    """
    place = count
    while place and squares[place - 1] < square:
        worst[place], squares[place] = worst[place - 1], squares[place - 1]
        place -= 1
    worst[place], squares[place] = cell, square
    area = 0.0
    for n in range(count + 1):
        area += _AREAS[worst[n] // COLUMNS]
        if n == MAX_MARKED_CELLS - 1 or (area >= _WORST_AREA and squares[n] <= limit * limit):
            return n + 1, squares[n]
    return count + 1, float32(0)
