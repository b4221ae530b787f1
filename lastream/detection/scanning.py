"""Runs Canny on the tiles that the attention drew at one level, and makes actions of the edges that are new."""

import numpy as np

from lastream.detection.arcs import SCAN, propose_arcs
from lastream.detection.attention import SETTLED_AGE, Attention, is_plain
from lastream.detection.ellipse import length, place_at_level
from lastream.detection.rim import CLEAN_SHARE, WHOLE_COVERAGE, rim_width
from lastream.detection.search import Workspace, mask_rim
from lastream.detection.suppression import is_due_for_refit
from lastream.detection.tones import is_known_by_tone, radius_at
from lastream.imaging.edges import TILE, EdgeMap, chain_points, has_marks, make_edge_map, mark_edges, set_ignored
from lastream.imaging.pyramid import Pyramid, level_of
from lastream.kernels.jit import Record, inline, kernel, uint8

_LEAST_RADIUS = (0.0, 3.5, 4.5)  # of an action at full, half and coarser resolution
_SMALL_RADIUS = 16  # half the height of the blocks of rows that Canny can ignore
_PATCH_REACH_RADII = 1.3  # edges are sought this far round a patch of the part's tones


class Scanner:
    """Owns the edge map of one level. `size` is the image's height and width, and `radii` the range that is wanted."""

    def __init__(self, level: int, attention: Attention, size: tuple[int, int], radii: tuple[float, float]) -> None:
        self._edges = make_edge_map(size[0] >> level, size[1] >> level)
        self.marks = self._edges.marks
        self._points = chain_points()
        self._scan = np.zeros(1, SCAN)
        self._scan["level"] = level
        self._scan["first_tile"] = sum(grid.size for grid in attention.grids[:level])
        self._scan["rows"], self._scan["columns"] = attention.grids[level].shape
        # An arc gives only a rough radius, so actions may lie well outside the wanted range.
        self._scan["min_radius"] = max(0.75 * radii[0] / 2**level, _LEAST_RADIUS[min(level, 2)])
        self._scan["max_radius"] = 1.3 * radii[1] / 2**level

    def scan(self, pyramid: Pyramid, workspace: Workspace) -> int:
        """Fill the workspace's actions, and give their number."""
        return _scan(pyramid, self._scan, self._edges, self._points, workspace)


@kernel
def _scan(pyramid: Pyramid, scans: np.ndarray, edges: EdgeMap, points: np.ndarray, workspace: Workspace) -> int:
    scan = scans[0]
    tiles = workspace.tiles[scan.first_tile : scan.first_tile + scan.rows * scan.columns]
    rims = workspace.found.rims[: workspace.found.counts[0].measured]
    _narrow_quick_scans(edges, scan, tiles, rims, workspace)
    mark_edges(level_of(pyramid, scan.level), tiles, edges)
    _erase_known_rims(edges, scan.level, rims)
    model, probe = workspace.model[0], workspace.probe[0]
    return propose_arcs(pyramid, edges, scan, workspace.tiles, points, model, probe, workspace.actions)


@inline
def _narrow_quick_scans(
    edges: EdgeMap, scan: Record, tiles: np.ndarray, rims: np.ndarray, workspace: Workspace
) -> None:
    """Have Canny ignore the settled rims and, if the part is known by its tones, all places that lack those.

    Tiles that are due a full scan are exempt.
    """
    model = workspace.model[0]
    level = scan.level
    set_ignored(edges, 0j, float(edges.marks.size), uint8(is_known_by_tone(model)))
    for place in workspace.patches[: workspace.state[0].patches]:
        reach = _PATCH_REACH_RADII * radius_at(model, place) / (1 << level)
        set_ignored(edges, place_at_level(place, level), reach, uint8(0))
    for rim in rims:
        if _may_ignore(rim, scan, tiles):
            set_ignored(edges, place_at_level(rim.centre, level), _reach(rim, level), uint8(1))
    for tile in tiles:
        if tile.drawn and not tile.is_quick:
            set_ignored(edges, TILE * complex(tile.column + 0.5, tile.row + 0.5), TILE - 1.0, uint8(0))


@inline
def _may_ignore(rim: Record, scan: Record, tiles: np.ndarray) -> bool:
    """A small rim's neighbours are ignored with it. That is harmless in a plain tile, as it often has full scans."""
    if not (rim.is_kept and rim.age >= SETTLED_AGE and rim.coverage >= WHOLE_COVERAGE):
        return False
    centre = place_at_level(rim.centre, scan.level)
    row = min(max(int(centre.imag) // TILE, 0), scan.rows - 1)
    column = min(max(int(centre.real) // TILE, 0), scan.columns - 1)
    return rim.radius >= _SMALL_RADIUS * (1 << scan.level) or is_plain(tiles[row * scan.columns + column])


@inline
def _erase_known_rims(edges: EdgeMap, level: int, rims: np.ndarray) -> None:
    """A rim that may yet be fitted better keeps its edges."""
    for rim in rims:
        is_rough_fit = rim.age == 0 and rim.level >= level and rim.coverage < CLEAN_SHARE * rim.visible
        if not rim.is_kept or is_rough_fit or is_due_for_refit(rim):
            continue
        if has_marks(edges.blocks, place_at_level(rim.centre, level), _reach(rim, level)):
            mask_rim(rim, edges.marks, level)


@inline
def _reach(rim: Record, level: int) -> float:
    """The distance from a rim's centre to beyond its widest mask, in the pixels of a level."""
    return (rim.radius + length(rim.oval) + abs(rim.correction) + rim_width(rim)) / (1 << level) + 4
