"""Calibrates from pictures of a chessboard or dot grid: finds its points, fits them, and judges the result."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import cv2
import numpy as np

from lastream.calibration.lens_fit import MIN_TILTS, BoardView, LensFit, Size, fit_camera, fit_flat
from lastream.calibration.model import HeldOutError, checked_model
from lastream.calibration.result import CalibrationResult
from lastream.values.errors import InputError

LEAST_SIDE, MAX_SIDE = 3, 100  # points along a side of a board
CORNER_REACH = 0.2  # how far from a corner its four squares are sampled, in pitches
DOT_REACH = 0.48  # the radius within which a dot's centroid is taken, in pitches

LEAST_COVER, GOOD_COVER, GOOD_BELT_COVER = 0.2, 0.6, 0.1  # shares of the image that the board's points span
GOOD_RESIDUAL_PX, MAX_RESIDUAL_PX = 0.5, 1.5  # RMS, in any one picture
GOOD_VIEWS = 6
DISTANCES_AGREE = 0.05  # warn if the given camera distance differs from the fitted one by a greater share
ADVICE_TO_TILT = f"Add {GOOD_VIEWS} or more pictures with the board leaning 20 to 40 degrees, each a different way"
ADVICE_TO_SPREAD = "Add pictures with the board in each corner of the image, or use a larger board."


class Pattern(NamedTuple):
    """A printed board."""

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


class Heights(NamedTuple):
    """Heights above the belt."""

    part_mm: float = 0.0  # of the parts' top face
    board_mm: float = 0.0  # of the printed face of the board that lies on the belt
    camera_mm: float | None = None  # of the lens, if it was measured


def calibrate_from_board(
    pictures: Iterable[tuple[str, np.ndarray]], pattern: Pattern, heights: Heights
) -> CalibrationResult:
    """Calibrate from (name, image) pairs. In the first, the board must lie on the belt. Raises InputError."""
    views, size_px, warnings = _find_views(pictures, pattern)
    result = calibrate_from_views(views, size_px, heights)
    facts = {"Board": f"{pattern}, {pattern.pitch_mm:g} mm apart", **result.facts}
    return result._replace(facts=facts, warnings=warnings + result.warnings)


def calibrate_from_views(views: Sequence[BoardView], size_px: Size, heights: Heights) -> CalibrationResult:
    """Calibrate from the board's points in each picture. Raises InputError."""
    cover = _covered_share(views, size_px)
    if cover < LEAST_COVER:
        raise InputError(
            f"The board covers only {cover:.0%} of the image, too little to show the lens. {ADVICE_TO_SPREAD}"
        )
    fit = _fit(views, size_px, with_k3=cover >= GOOD_COVER)
    residuals = [_rms(residual) for residual in fit.residuals_px(views)]
    warnings = _residual_warnings(views, residuals) + _coverage_warnings(views, fit, cover)
    if fit.distortion.folds:
        raise InputError(
            f"The fitted distortion folds over in the corners of the image, so it is wrong. {ADVICE_TO_SPREAD}"
        )
    distance_mm, about_distance, distance_warnings = _camera_distance(fit, heights, len(views))
    warnings += distance_warnings
    fields = {
        "width_px": size_px[0],
        "height_px": size_px[1],
        "lens": fit.lens,
        "to_plane": fit.to_boards[0].tolist(),
        "part_height_mm": heights.part_mm,
        "plane_height_mm": heights.board_mm,
        "camera_distance_mm": distance_mm,
    }
    facts = {
        "Pictures": f"{len(views)}, covering {cover:.0%} of the image; on the belt: {views[0].name}",
        "Fit": f"{_rms(np.vstack(fit.residuals_px(views))):.3f} px RMS",
        "Lens": _describe_lens(fit),
        "Camera": about_distance,
    }
    return CalibrationResult(checked_model(fields), _held_out_error(views, fit), facts, warnings)


def _find_views(
    pictures: Iterable[tuple[str, np.ndarray]], pattern: Pattern
) -> tuple[list[BoardView], Size, list[str]]:
    """Return the board's points in each picture, the pictures' size, and a warning for each picture left out."""
    views: list[BoardView] = []
    size_px = (0, 0)
    warnings = []
    for name, image in pictures:
        width, height = image.shape[1::-1]
        if views and (width, height) != size_px:
            raise InputError(
                f"{name} is {width}x{height} px, but {views[0].name} is {size_px[0]}x{size_px[1]}. "
                "Take all the pictures with the camera set as it will run, and do not crop, scale or rotate them."
            )
        size_px = (width, height)
        try:
            points = find_pattern(image, pattern)
        except InputError as error:
            if not views:
                raise InputError(f"Cannot find the {pattern} in {name}: {error}. {_finding_advice(pattern)}") from None
            warnings.append(f"{name} is left out: {error}.")
        else:
            views.append(BoardView(name, pattern.grid * pattern.pitch_mm, points))
    return views, size_px, warnings


def _finding_advice(pattern: Pattern) -> str:
    if pattern.kind == "chessboard":
        counting = "Count the corners where four squares meet, not the squares"
    else:
        counting = "Count the dots along each side"
    return f"{counting}. The whole board must show, sharp and with a plain margin."


def _fit(views: Sequence[BoardView], size_px: Size, with_k3: bool) -> LensFit:
    """Fit the lens. The third radial term can diverge beyond the points, so it is dropped if the model then folds."""
    fit = fit_camera(views, size_px, with_k3) or fit_flat(views, size_px, with_k3)
    return _fit(views, size_px, with_k3=False) if with_k3 and fit.distortion.folds else fit


def _held_out_error(views: Sequence[BoardView], fit: LensFit) -> HeldOutError:
    """Fit the same model to every other point, like the black squares of a chessboard, and test it on the rest."""
    board = views[0].board_mm
    black = np.sum([np.unique(along, return_inverse=True)[1] for along in board.T], axis=0) % 2 == 0
    given = [view.only(black) for view in views]
    held_out = [view.only(~black) for view in views]
    with_k3 = bool(fit.lens.k3)
    trial = fit_camera(given, fit.size_px, with_k3) if fit.pose else None
    residuals = (trial or fit_flat(given, fit.size_px, with_k3)).residuals_mm(held_out)
    return HeldOutError.from_errors(np.hypot(*np.vstack(residuals).T), "board points")


def _residual_warnings(views: Sequence[BoardView], residuals_px: Sequence[float]) -> list[str]:
    """Warn of the picture that fits worst, or raise InputError if it fits too badly to be used."""
    worst = int(np.argmax(residuals_px))
    message = (
        f"The points of {views[worst].name} lie {residuals_px[worst]:.2f} px RMS from the fit. Take it again or leave "
        "it out. The board must be flat and still, and the focus and zoom the same in every picture."
    )
    if not residuals_px[worst] <= MAX_RESIDUAL_PX:
        raise InputError(message)
    return [message] if residuals_px[worst] > GOOD_RESIDUAL_PX else []


def _coverage_warnings(views: Sequence[BoardView], fit: LensFit, cover: float) -> list[str]:
    warnings = []
    if cover < GOOD_COVER:
        warnings.append(
            f"The board covers only {cover:.0%} of the image, and sizes beyond it may be off. {ADVICE_TO_SPREAD}"
        )
    on_belt = _covered_share(views[:1], fit.size_px)
    if on_belt < GOOD_BELT_COVER:
        warnings.append(
            f"On the belt the board covers only {on_belt:.0%} of the image. A larger one shows the tilt better."
        )
    if fit.pose and len(views) < GOOD_VIEWS:
        warnings.append(f"{len(views)} pictures are few, so the lens is known only roughly. {ADVICE_TO_TILT}.")
    return warnings


def _camera_distance(fit: LensFit, heights: Heights, view_count: int) -> tuple[float | None, str, list[str]]:
    """Return the camera's height above the belt in millimetres, a description of it, and any warnings."""
    given = heights.camera_mm
    if fit.pose:
        found = fit.pose.distance_mm + heights.board_mm
        words = f"{found:.1f} +- {fit.pose.distance_sigma_mm:.2f} mm above the belt"
        words += f", tilted {fit.pose.tilt_deg:.1f} degrees"
        if given is None or abs(given - found) <= DISTANCES_AGREE * found:
            return found, words, []
        doubt = f"The pictures put the camera {found:.0f} mm above the belt, not {given:g} mm, and that is used."
        return found, words, [f"{doubt} Check --pitch-mm, and that the board lies on the belt in the --belt picture."]
    if given:
        return given, f"{given:g} mm above the belt, as given", []
    why = "there are too few" if view_count < MIN_TILTS else "the board leans too alike in them"
    cause = (
        f"The pictures cannot give the camera's distance, as {why}, so the calibration holds only at the board's face, "
        f"{heights.board_mm:g} mm above the belt"
    )
    remedy = f"{ADVICE_TO_TILT}, or measure from the lens down to the belt and give --camera-distance-mm."
    if heights.part_mm != heights.board_mm:
        raise InputError(f"{cause}, and not for parts {heights.part_mm:g} mm high. {remedy}")
    return None, "its distance is not known", [f"{cause}. {remedy}"]


def _describe_lens(fit: LensFit) -> str:
    corners = np.array([(x, y) for x in (0, fit.size_px[0] - 1) for y in (0, fit.size_px[1] - 1)], float)
    moved = np.hypot(*(fit.distortion.undo(corners) - corners).T).max()
    focal = f"focal length {fit.lens.fx_px:.1f} px; " if fit.pose else ""
    return f"{focal}distortion moves a corner by up to {moved:.1f} px"


def _covered_share(views: Sequence[BoardView], size_px: Size) -> float:
    """Return the share of the image that lies inside the convex hull of the board's points."""
    points = np.vstack([view.image_px for view in views]).astype(np.float32)
    return cv2.contourArea(cv2.convexHull(points)) / (size_px[0] * size_px[1])


def _rms(offsets: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.sum(offsets**2, axis=1))))


def find_pattern(image: np.ndarray, pattern: Pattern) -> np.ndarray:
    """Return the board's points, shape (n, 2), in the order of `pattern.grid`.

    Raises InputError, which says what was seen instead.
    """
    grey = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    if grey.dtype != np.uint8:  # 10 and 12 bit cameras fill only the low bits
        grey = cv2.convertScaleAbs(grey, alpha=255 / max(int(grey.max()), 1))
    if min(grey.shape) < 32:
        raise InputError("it is too small to show a board")
    cv2.setRNGSeed(0)  # the searches draw random numbers
    return _find_chessboard(grey, pattern) if pattern.kind == "chessboard" else _find_dots(grey, pattern)


def _find_chessboard(grey: np.ndarray, pattern: Pattern) -> np.ndarray:
    """Return the inner corners.

    The search may grow past the size asked for, as it would otherwise settle for a piece of a larger board.
    """
    wanted = (pattern.columns, pattern.rows)
    for least_size in (wanted, (LEAST_SIDE, LEAST_SIDE)):
        found, corners, kinds = cv2.findChessboardCornersSBWithMeta(grey, least_size, cv2.CALIB_CB_LARGER)
        if found:
            break
    else:
        raise InputError("no chessboard shows")
    corners = corners.reshape(*kinds.shape[:2], 2)
    if sorted(corners.shape[:2]) != sorted(wanted):
        corners = _without_false_border(grey, corners)
    if corners.shape[1::-1] != wanted:
        corners = corners.transpose(1, 0, 2)
    if corners.shape[1::-1] != wanted:
        raise InputError(f"it shows {max(corners.shape[:2])}x{min(corners.shape[:2])} inner corners")
    return _refine_corners(grey, corners)


def _without_false_border(grey: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Drop an outer row or column that is really the board's border. At a true corner, opposite squares are alike."""
    down, across = np.gradient(corners, axis=(0, 1))
    diagonals = ((1, 1), (-1, -1), (1, -1), (-1, 1))
    positions = ((corners + CORNER_REACH * (i * down + j * across)).astype(np.float32) for i, j in diagonals)
    a, b, c, d = (cv2.remap(grey, at[..., 0], at[..., 1], cv2.INTER_LINEAR).astype(float) for at in positions)
    contrast = np.maximum(np.minimum(a, b) - np.maximum(c, d), np.minimum(c, d) - np.maximum(a, b))
    rows, columns = (np.median(contrast, axis=axis) >= np.median(contrast) / 2 for axis in (1, 0))
    rows[1:-1] = columns[1:-1] = True
    return corners[rows][:, columns]


def _refine_corners(grey: np.ndarray, corners: np.ndarray) -> np.ndarray:
    half = int(np.clip(0.3 * _least_spacing_px(corners), 2, 15))
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-4)
    start = np.ascontiguousarray(corners, np.float32).reshape(-1, 1, 2)
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), max(half / 6, 0.7))
    return cv2.cornerSubPix(smooth, start, (half, half), (-1, -1), criteria).reshape(-1, 2).astype(float)


def _find_dots(grey: np.ndarray, pattern: Pattern) -> np.ndarray:
    """Return the centroids of a grid of dark dots on a light background, or of light dots on a dark one."""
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
            return _dot_centroids(dark, centres.reshape(pattern.rows, pattern.columns, 2).astype(float))
    raise InputError(f"it shows {most} dots, not a square grid of {len(pattern.grid)}" if most else "no dots show")


def _is_whole_grid(centres: np.ndarray, blobs: np.ndarray) -> bool:
    """Return whether the centres are the whole grid, with no more dots beyond or between them.

    A piece of a larger grid could be taken along its diagonals, which would give a wrong scale.
    """
    near = 0.25 * _least_spacing_px(centres)
    for lines in (centres, centres[::-1], centres.transpose(1, 0, 2), centres.transpose(1, 0, 2)[::-1]):
        for expected in (2 * lines[0] - lines[1], (lines[0, 1:] + lines[1, :-1]) / 2):
            if np.mean(np.linalg.norm(expected[:, None] - blobs, axis=2).min(axis=1) < near) > 0.5:
                return False
    return True


def _dot_centroids(dark: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return each dot's centroid, weighted by darkness.

    Levels near the ink's or the paper's are clipped, so that uneven light does not move it.
    """
    steps = np.stack(np.gradient(centres, axis=(0, 1)), axis=-1).reshape(-1, 2, 2)
    centroids = []
    for centre, step in zip(centres.reshape(-1, 2), steps, strict=True):
        reach = DOT_REACH * np.linalg.norm(step, axis=1)
        left, top = np.maximum(centre - reach, 0).astype(int)
        patch = dark[top : int(centre[1] + reach[1]) + 2, left : int(centre[0] + reach[0]) + 2]
        positions = np.indices(patch.shape)[::-1].reshape(2, -1).T + np.array([left, top])
        inside = np.linalg.norm((positions - centre) @ np.linalg.inv(step).T, axis=1) < DOT_REACH
        levels = patch.ravel()[inside].astype(float)
        ink, paper = np.percentile(levels, (1, 90))
        shade = np.clip((paper - levels) / max(paper - ink, 1), 0.15, 0.85) - 0.15
        centroids.append(shade @ positions[inside] / shade.sum() if shade.any() else centre)
    return np.array(centroids)


def _least_spacing_px(points: np.ndarray) -> float:
    """Return the least distance between neighbours in a grid of points, shape (rows, columns, 2)."""
    return min(float(np.linalg.norm(np.diff(points, axis=axis), axis=2).min()) for axis in (0, 1))
