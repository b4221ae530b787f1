"""The automaton that learns across frames: where, and at what scale, to look for new circles.

Its actions are the tiles of the pyramid's levels. A circle that lasts for some frames rewards the tiles where it was
first found, by the linear reward-inaction scheme. Each tile also remembers its *clutter*, which is the work that it has
lately taken without giving a circle, and whether its picture has changed. A frame scans the tiles that have waited
their longest, and then draws more at random until its budget of work is spent.

Most scans are *quick*: they pass over the circles that are known and, once the part is known by its tones, over all
places that lack those tones. A *full* scan passes over nothing, so it also finds bores and things unlike the part.

Work is counted, never timed, so that a replay is exact. Its unit is the linking of one edge point.
"""

from typing import NamedTuple

import numpy as np

from lastream.detection import automaton
from lastream.detection.ellipse import length
from lastream.detection.tones import MAX_MISFIT
from lastream.imaging.edges import TILE
from lastream.imaging.pyramid import Pyramid
from lastream.kernels.jit import Record, inline, int64, kernel, step

NO_LEVEL = -1  # the `found_level` of a circle that earns no reward

# The work of one reward and of one measurement of an action, from timings on real clips.
DRAW_WORK, VERIFY_WORK = 3.0, 120.0
_PIXEL_WORK = 1 / 160  # Canny on one pixel of one plane

# Learning. These and the constants below were set on real clips, panned photographs and simulated belts together.
_BUDGET = 0.05  # for each frame, as a share of all the clutter beyond what plain tiles have
RATE = 0.05  # theta of Eq. 1
_REWARD_AGES = (2, 4, 8, 16, 32)  # a circle found early lasts longer, and so earns more than one found as it leaves
_PRIOR_SHARE = 0.1  # of the draws' probability stays with the prior, whatever is learned
_SPARE_PRIOR = 0.2  # that of a spare level, against 1 for each of the others
_SCALE_SHARE = 0.25  # of a reward goes to the whole level, since the next part may be as large but elsewhere
_UPSTREAM_PX = 16  # the rest goes to the tiles this far round a place this far upstream, in the pixels of their level
_CLUTTER_RATE = 0.3  # the weight of the last scan in a tile's clutter

# Clutter whose picture does not change is *still*.
_CHANGE_LEVEL = 3  # pictures are compared at this resolution
_CHANGE_STEP = 8  # grey levels; noise and compression stay below it there
_STILL_WEIGHT = 0.05  # of a still tile in the draws and in the budget; not 0, since noise decides doubtful circles

# Waits, in frames between scans. A plain tile waits its level's *patience*, and a cluttered one longer. Full resolution
# is *spare* if every wanted circle also shows at a coarser level.
_PATIENCE, _SPARE_PATIENCE = 3, 72
_FINE_RADIUS = 8  # smaller circles show only at full resolution
_PLAIN_CLUTTER = 100.0  # a tile with this much waits twice as long
_LONGEST_WAIT = 12  # at full resolution; it halves with each level, since those cost less, down to _PATIENCE
_FULL_SCAN_PERIODS = (4, 6, 12)  # for cluttered tiles that have a quick scan every frame, every second, or less often
_EARNED_SCANS = 8  # in each frame, beyond the budget, shared out by the probability that rewards have added
SETTLED_AGE = 3  # frames; a younger circle may be chance
_CLEAR_RADIUS = 12  # a lost circle is sought at the coarsest level at which it is this large

_Range = tuple[int, int]

TILE_STATE = np.dtype(
    [
        *((name, np.int64) for name in ("level", "row", "column")),
        *((name, np.int64) for name in ("patience", "waited")),  # frames
        *((name, np.float64) for name in ("initial", "probability")),  # that the next lasting circle is found here
        ("canny_work", np.float64),
        ("wasted_work", np.float64),  # the work in this frame that gave no circle
        ("clutter", np.float64),  # the running mean of that over its scans
        ("prior", np.float64),  # its weight in this frame's draws
        ("drawn", np.bool_),
        ("is_quick", np.bool_),  # this frame's scan is no full one
        ("has_changed", np.bool_),  # since its last full scan
        ("is_revisited", np.bool_),  # a hint has failed in it
        ("needs_full_scan", np.bool_),  # that hint was unlike the part, so a quick scan would pass over it
    ],
    align=True,
)


class Tiling(NamedTuple):
    """What the kernels keep of the tiles from frame to frame."""

    tiles: np.ndarray  # TILE_STATE, level by level and row by row
    layout: np.ndarray  # for each level: its first tile, its rows and its columns
    picture: np.ndarray  # a small copy of each full-resolution tile, as it was when it last changed
    balance: np.ndarray  # one number: the work that earlier frames overspent, as a negative
    tree: np.ndarray  # the automaton's weights


class Attention:
    """Owns the tiles of one size of image. `grids` has a view of each level's, by row and column."""

    def __init__(self, shape: tuple[int, ...], depth: int, min_radius: float) -> None:
        planes, height, width = shape
        self.rate = RATE
        sizes = [(-(-(height >> level) // TILE), -(-(width >> level) // TILE)) for level in range(depth)]
        ends = np.cumsum([rows * columns for rows, columns in sizes])
        self.tiles = np.zeros(ends[-1], TILE_STATE)
        self.grids = [part.reshape(size) for part, size in zip(np.split(self.tiles, ends[:-1]), sizes, strict=True)]
        for level, grid in enumerate(self.grids):
            is_spare = level == 0 and depth > 1 and min_radius >= _FINE_RADIUS
            grid["level"] = level
            grid["row"], grid["column"] = np.indices(grid.shape)
            grid["patience"] = _SPARE_PATIENCE if is_spare else _PATIENCE
            if level == 1:  # half resolution shows most parts, and is cheap enough to scan always where it is plain
                grid["patience"] = 1
            grid["initial"] = (_SPARE_PRIOR if is_spare else 1.0) / grid.size
        self.tiles["initial"] /= self.tiles["initial"].sum()
        self.tiles["canny_work"] = planes * TILE**2 * _PIXEL_WORK
        self._fresh = self.tiles.copy()
        self._fresh["probability"] = self.tiles["initial"]
        self._fresh["drawn"] = True
        self.tiling = Tiling(
            tiles=self.tiles,
            layout=np.array([(end - grid.size, *grid.shape) for end, grid in zip(ends, self.grids, strict=True)]),
            picture=np.zeros((planes, height >> _CHANGE_LEVEL, width >> _CHANGE_LEVEL), np.uint8),
            balance=np.zeros(1),
            tree=np.zeros(2 << self.tiles.size.bit_length()),
        )
        self.frame = 0  # counts the frames since the whole image was last scanned
        self.reset()

    def reset(self) -> None:
        """Forget what was learned, and draw every tile."""
        self.tiles.view(np.uint8)[:] = self._fresh.view(np.uint8)
        self.tiling.picture[:] = 0
        self.tiling.balance[0] = 0
        self.frame = 0

    def learn(self, rims: np.ndarray) -> None:
        """Take in a frame's outcome: the clutter of its tiles, and the rims that have now proved lasting."""
        _learn(self.tiles, rims, self.rate, self.frame)


@step
def choose_tiles(
    pyramid: Pyramid,
    hints: np.ndarray,
    actions: np.ndarray,
    last_frame: int,
    tiling: Tiling,
    rng: np.ndarray,
) -> int:
    """Set `drawn` and `is_quick` on this frame's tiles. Gives a bit for each level that has a drawn one.

    `actions` are those of the hints.
    """
    level = min(_CHANGE_LEVEL, len(tiling.layout) - 1)
    _notice_changes(pyramid.levels[level], level, tiling.picture, tiling.tiles, tiling.layout)
    _revisit_lost(tiling.tiles, hints, actions, last_frame)
    for tile in tiling.tiles:
        _draw_if_due(tile, last_frame)
    _spend_budget(tiling, rng)
    drawn_levels = 0
    for tile in tiling.tiles:
        drawn_levels |= int64(tile.drawn) << tile.level
    return drawn_levels


@step
def _notice_changes(planes: np.ndarray, level: int, picture: np.ndarray, tiles: np.ndarray, layout: np.ndarray) -> None:
    """Set `has_changed` on the tiles whose picture has changed. A still tile can only show the same clutter again."""
    side = TILE >> _CHANGE_LEVEL
    pitch = 1 << (_CHANGE_LEVEL - level)
    for tile in tiles[: layout[0, 1] * layout[0, 2]]:
        lies_in_still_tile = False
        for above in range(len(layout)):
            lies_in_still_tile |= _is_still(tiles[_tile_above(tile, above, layout)])
        if not lies_in_still_tile:
            continue
        rows = (tile.row * side, min((tile.row + 1) * side, picture.shape[1]))
        columns = (tile.column * side, min((tile.column + 1) * side, picture.shape[2]))
        if _greatest_change(planes, pitch, rows, columns, picture) > _CHANGE_STEP:
            _copy_to_picture(planes, pitch, rows, columns, picture)
            for above in range(len(layout)):
                tiles[_tile_above(tile, above, layout)].has_changed = True


@inline
def _tile_above(tile: Record, level: int, layout: np.ndarray) -> int:
    """The index of the tile of a level that covers a full-resolution tile, or of the nearest one at the border."""
    first, rows, columns = layout[level, 0], layout[level, 1], layout[level, 2]
    return first + min(tile.row >> level, rows - 1) * columns + min(tile.column >> level, columns - 1)


@inline
def _greatest_change(planes: np.ndarray, pitch: int, rows: _Range, columns: _Range, picture: np.ndarray) -> int:
    most = 0
    for c in range(picture.shape[0]):
        for y in range(*rows):
            for x in range(*columns):
                most = max(most, abs(int64(planes[c, y * pitch, x * pitch]) - int64(picture[c, y, x])))
    return most


@inline
def _copy_to_picture(planes: np.ndarray, pitch: int, rows: _Range, columns: _Range, picture: np.ndarray) -> None:
    for c in range(picture.shape[0]):
        for y in range(*rows):
            for x in range(*columns):
                picture[c, y, x] = planes[c, y * pitch, x * pitch]


@step
def _revisit_lost(tiles: np.ndarray, hints: np.ndarray, actions: np.ndarray, last_frame: int) -> None:
    """Make the tiles due in which a circle of the last frame is missing."""
    lost = kept = 0
    for i in range(hints.size):
        hint = hints[i]
        if hint.frame != last_frame:
            continue
        if hint.age >= SETTLED_AGE:
            lost += not actions[i].is_seen
            kept += actions[i].is_seen
        if not actions[i].is_seen:
            _revisit(tiles, hint)
    if lost > 1 + kept:  # the belt or the camera has jumped, and the parts may be anywhere
        for tile in tiles:
            tile.is_revisited |= tile.level > 0


@inline
def _revisit(tiles: np.ndarray, hint: Record) -> None:
    clear_level = min(int(np.log2(max(hint.radius / _CLEAR_RADIUS, 1.0))), tiles[-1].level)
    level = max(clear_level, hint.found_level)
    reach = hint.radius if hint.age == 0 else 0.0  # a circle that was seen only once may have moved far
    is_unlike_part = hint.misfit >= MAX_MISFIT or hint.likeness < 0
    for tile in tiles:
        if tile.level == level and _is_near(tile, hint.centre, reach):
            tile.is_revisited = True
            tile.needs_full_scan |= is_unlike_part and hint.age >= SETTLED_AGE


@inline
def _draw_if_due(tile: Record, frame: int) -> None:
    """Draw a tile that has waited its longest, and decide whether a scan of it in this frame would be quick."""
    tile.waited += 1
    longest_wait = _longest_wait(tile)
    tile.drawn = tile.is_revisited or tile.waited >= longest_wait
    if not is_plain(tile):
        # The tiles of a row have their full scans in the same frames, so that they share their margins.
        period = _FULL_SCAN_PERIODS[min(longest_wait, 3) - 1] if longest_wait <= _LONGEST_WAIT else _SPARE_PATIENCE
        tile.is_quick = (frame + 5 * tile.row + 2 * tile.level) % period > 0 and not tile.needs_full_scan
        tile.drawn |= not tile.is_quick
    else:
        tile.is_quick = tile.waited == 1 and frame % _PATIENCE > 0 and not tile.is_revisited
    tile.is_revisited = tile.needs_full_scan = False


@inline
def _spend_budget(tiling: Tiling, rng: np.ndarray) -> None:
    """Draw more tiles at random while the budget lasts.

    The frames for which new parts go unseen in a tile grow with the square of its wait, so its weight does too.
    """
    tiles, tree = tiling.tiles, tiling.tree
    balance = min(tiling.balance[0], 0.0)
    for tile in tiles:
        probability = _PRIOR_SHARE * tile.initial + (1 - _PRIOR_SHARE) * tile.probability
        weight = _STILL_WEIGHT if _is_still(tile) else 1.0
        tile.prior = 0.0 if tile.drawn else weight * probability * tile.waited**2 / _cost(tile)
        level_share = _SPARE_PRIOR if tile.patience == _SPARE_PATIENCE else 1.0
        balance += _BUDGET * level_share * weight * max(tile.clutter - _PLAIN_CLUTTER, 0.0)
    if balance > 0:
        automaton.set_priors(tree, tiles)
    while balance > 0 and automaton.has_actions(tree):
        chosen = automaton.select(tree, rng)
        automaton.set_weight(tree, chosen, 0.0)
        tiles[chosen].drawn = True
        balance -= _cost(tiles[chosen])
    tiling.balance[0] = balance


@inline
def _cost(tile: Record) -> float:
    """The work of scanning a tile on its own. With its margin, Canny runs on four times its area."""
    return 4 * tile.canny_work + tile.clutter


@inline
def is_plain(tile: Record) -> bool:
    return tile.clutter < _PLAIN_CLUTTER


@inline
def _is_still(tile: Record) -> bool:
    return not (is_plain(tile) or tile.has_changed)


@inline
def _longest_wait(tile: Record) -> int:
    """The most frames between two scans of a tile. Clutter lengthens that, and rewards shorten it."""
    if _is_still(tile):
        return _SPARE_PATIENCE
    by_clutter = tile.patience * (1 + int(tile.clutter / _PLAIN_CLUTTER))
    limit = max(_LONGEST_WAIT >> tile.level, _PATIENCE, tile.patience)
    earned_scans = _EARNED_SCANS * max(tile.probability - tile.initial, 1e-6)
    return min(by_clutter, limit, int(1 / earned_scans) + 1)


@kernel
def _learn(tiles: np.ndarray, rims: np.ndarray, rate: float, frame: int) -> None:
    is_cold = frame == 0
    for tile in tiles:
        if tile.drawn:
            if not tile.is_quick:
                tile.has_changed = False
                tile.clutter += _CLUTTER_RATE * (max(tile.wasted_work, 0.0) - tile.clutter)
            # After a cold frame the rows of full resolution fall due in turn, as all at once would make a slow frame.
            tile.waited = 5 * tile.row % tile.patience if is_cold and tile.level == 0 else 0
        tile.wasted_work = 0.0
    for rim in rims:
        rim.frame = frame
        if is_cold or (rim.age == 0 and rim.hint >= 0):  # it was there all along, or is a better fit of a known rim
            rim.found_level = NO_LEVEL
        if rim.found_level != NO_LEVEL and rim.age in _REWARD_AGES:
            _reward(tiles, rim, rate)


@inline
def _reward(tiles: np.ndarray, rim: Record, rate: float) -> None:
    """Eq. 1, with the gain shared among the tiles just upstream of where the rim was found, and the rest of the level.

    A part is found in the first scanned tile that it reaches. So these rewards move the scans upstream, step by step,
    to where parts come into view.
    """
    level = rim.found_level
    upstream_px = _UPSTREAM_PX * (1 << level)
    travel = rim.centre - rim.found_at
    place = rim.found_at - upstream_px / max(length(travel), rim.age) * travel
    reach = rim.radius + upstream_px
    near = on_level = 0
    for tile in tiles:
        on_level += tile.level == level
        near += tile.level == level and _is_near(tile, place, reach)
    if near == 0:
        return
    for tile in tiles:
        share = _SCALE_SHARE / on_level + (1 - _SCALE_SHARE) * _is_near(tile, place, reach) / near
        tile.probability += rate * (share * (tile.level == level) - tile.probability)


@inline
def _is_near(tile: Record, place: complex, reach: float) -> bool:
    side = TILE << tile.level
    offset = side * complex(tile.column + 0.5, tile.row + 0.5) - place
    return max(abs(offset.real), abs(offset.imag)) <= reach + 0.5 * side
