"""Finding a printed chessboard or dot grid in a picture."""

from typing import Literal, NamedTuple

import cv2
import numpy as np

from lastream.errors import InputError

LEAST_SIDE = 3
CORNER_REACH = 0.2  # pitches from a corner into each of its squares
DOT_WINDOW = 0.48  # pitches round a dot, within which its light is weighed


class Pattern(NamedTuple):
    kind: Literal["chessboard", "dots"]
    columns: int  # of inner corners, or of dots
    rows: int
    pitch_mm: float

    def __str__(self) -> str:
        size = f"{self.columns}x{self.rows}"
        return f"chessboard of {size} inner corners" if self.kind == "chessboard" else f"grid of {size} dots"

    @property
    def grid(self) -> np.ndarray:
        """Each point's column and row, (n, 2), row by row."""
        return np.mgrid[: self.rows, : self.columns][::-1].reshape(2, -1).T


def find_pattern(image: np.ndarray, pattern: Pattern) -> np.ndarray:
    """The points (n, 2) in the order of `pattern.grid`. Raises InputError, which says what was seen instead."""
    grey = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    if grey.dtype != np.uint8:  # 10 and 12 bit cameras fill only the low bits
        grey = cv2.convertScaleAbs(grey, alpha=255 / max(int(grey.max()), 1))
    if min(grey.shape) < 32:
        raise InputError("it is too small to show a board")
    cv2.setRNGSeed(0)  # the searches draw random numbers
    return _chessboard(grey, pattern) if pattern.kind == "chessboard" else _dots(grey, pattern)


def _chessboard(grey: np.ndarray, pattern: Pattern) -> np.ndarray:
    """The search may grow past the size asked for, as it would otherwise settle for a piece of a larger board."""
    wanted = (pattern.columns, pattern.rows)
    for least in (wanted, (LEAST_SIDE, LEAST_SIDE)):
        found, corners, kinds = cv2.findChessboardCornersSBWithMeta(grey, least, cv2.CALIB_CB_LARGER)
        if found:
            break
    else:
        raise InputError("no chessboard shows")
    corners = corners.reshape(*kinds.shape[:2], 2)
    if sorted(corners.shape[:2]) != sorted(wanted):
        corners = _trimmed(grey, corners)
    if corners.shape[1::-1] != wanted:
        corners = corners.transpose(1, 0, 2)
    if corners.shape[1::-1] != wanted:
        raise InputError(f"it shows {max(corners.shape[:2])}x{min(corners.shape[:2])} inner corners")
    return _refine_corners(grey, corners)


def _trimmed(grey: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """The search can take the board's border for one more row. At a true corner, opposite squares are alike."""
    down, across = np.gradient(corners, axis=(0, 1))
    turns = ((1, 1), (-1, -1), (1, -1), (-1, 1))
    places = ((corners + CORNER_REACH * (i * down + j * across)).astype(np.float32) for i, j in turns)
    a, b, c, d = (cv2.remap(grey, at[..., 0], at[..., 1], cv2.INTER_LINEAR).astype(float) for at in places)
    contrast = np.maximum(np.minimum(a, b) - np.maximum(c, d), np.minimum(c, d) - np.maximum(a, b))
    rows, columns = (np.median(contrast, axis=axis) >= np.median(contrast) / 2 for axis in (1, 0))
    rows[1:-1] = columns[1:-1] = True
    return corners[rows][:, columns]


def _refine_corners(grey: np.ndarray, corners: np.ndarray) -> np.ndarray:
    half = int(np.clip(0.3 * _least_step(corners), 2, 15))
    until = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-4)
    start = np.ascontiguousarray(corners, np.float32).reshape(-1, 1, 2)
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), max(half / 6, 0.7))
    return cv2.cornerSubPix(smooth, start, (half, half), (-1, -1), until).reshape(-1, 2).astype(float)


def _dots(grey: np.ndarray, pattern: Pattern) -> np.ndarray:
    """Dark dots on a light ground, or the reverse."""
    parameters = cv2.SimpleBlobDetector.Params()
    parameters.minArea, parameters.maxArea = 12, grey.size / (pattern.columns * pattern.rows)
    parameters.minDistBetweenBlobs, parameters.minThreshold = 4, 20
    detector = cv2.SimpleBlobDetector.create(parameters)
    most = 0
    for dark in (grey, 255 - grey):
        blobs = np.array([blob.pt for blob in detector.detect(dark)]).reshape(-1, 2)
        most = max(most, len(blobs))
        if not len(pattern.grid) <= len(blobs) <= len(pattern.grid) * 2 + 50:  # the search is slow among many
            continue
        found, centres = cv2.findCirclesGrid(
            dark, pattern[1:3], flags=cv2.CALIB_CB_SYMMETRIC_GRID, blobDetector=detector
        )
        if found and _is_whole_grid(centres.reshape(pattern.rows, pattern.columns, 2), blobs):
            return _weigh_dots(dark, centres.reshape(pattern.rows, pattern.columns, 2).astype(float))
    raise InputError(f"it shows {most} dots, not a square grid of {len(pattern.grid)}" if most else "no dots show")


def _is_whole_grid(centres: np.ndarray, blobs: np.ndarray) -> bool:
    """A piece of a larger grid could be taken along its diagonals, which would give a wrong scale."""
    near = 0.25 * _least_step(centres)
    for lines in (centres, centres[::-1], centres.transpose(1, 0, 2), centres.transpose(1, 0, 2)[::-1]):
        for expected in (2 * lines[0] - lines[1], (lines[0, 1:] + lines[1, :-1]) / 2):
            if np.mean(np.linalg.norm(expected[:, None] - blobs, axis=2).min(axis=1) < near) > 0.5:
                return False
    return True


def _weigh_dots(dark: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Centroids of the dots' shade. Levels near the ink's and the paper's count as those, which evens out the light."""
    steps = np.stack(np.gradient(centres, axis=(0, 1)), axis=-1).reshape(-1, 2, 2)
    weighed = []
    for centre, step in zip(centres.reshape(-1, 2), steps, strict=True):
        reach = DOT_WINDOW * np.linalg.norm(step, axis=1)
        left, top = np.maximum(centre - reach, 0).astype(int)
        patch = dark[top : int(centre[1] + reach[1]) + 2, left : int(centre[0] + reach[0]) + 2]
        places = np.indices(patch.shape)[::-1].reshape(2, -1).T + np.array([left, top])
        inside = np.linalg.norm((places - centre) @ np.linalg.inv(step).T, axis=1) < DOT_WINDOW
        levels = patch.ravel()[inside].astype(float)
        ink, paper = np.percentile(levels, (1, 90))
        shade = np.clip((paper - levels) / max(paper - ink, 1), 0.15, 0.85) - 0.15
        weighed.append(shade @ places[inside] / shade.sum() if shade.any() else centre)
    return np.array(weighed)


def _least_step(points: np.ndarray) -> float:
    return min(float(np.linalg.norm(np.diff(points, axis=axis), axis=2).min()) for axis in (0, 1))
