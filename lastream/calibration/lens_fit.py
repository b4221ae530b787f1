"""Fitting a lens, and the plane of the board in each picture, to the board's points."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.optimize import least_squares

from lastream.calibration.model import Calibration, Distortion, Lens, project

MIN_TILTS = 3  # the focal length needs pictures of the board at this many different tilts
DISTINCT_TILT_DEG = 10.0  # two tilts count as different if they are this far apart
MAX_FOCAL_SIGMA = 0.02  # as a share of the focal length
STOP_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-10)
CENTRE_PULL = 0.02  # residual added for each pixel that the lens's axis lies from the middle

Size = tuple[int, int]


class BoardView(NamedTuple):
    """A board's points in one picture."""

    name: str
    board_mm: np.ndarray  # (n, 2)
    image_px: np.ndarray  # (n, 2)

    def only(self, chosen: np.ndarray) -> "BoardView":
        return BoardView(self.name, self.board_mm[chosen], self.image_px[chosen])


class CameraPose(NamedTuple):
    """Where the camera is, relative to the board of the first view."""

    distance_mm: float
    distance_sigma_mm: float
    tilt_deg: float


class LensFit(NamedTuple):
    lens: Lens
    size_px: Size
    to_boards: list[np.ndarray]  # for each view, from undistorted pixels to millimetres
    pose: CameraPose | None  # None if the views cannot give the focal length; the lens then has an arbitrary one

    @property
    def distortion(self) -> Distortion:
        return Distortion(self.lens, *self.size_px)

    def residuals_px(self, views: Sequence[BoardView]) -> list[np.ndarray]:
        """Return for each view the offsets (n, 2) from where its points were seen to where the fit puts them."""
        return [
            each.to_px(view.board_mm) - view.image_px for each, view in zip(self._calibrations(), views, strict=True)
        ]

    def residuals_mm(self, views: Sequence[BoardView]) -> list[np.ndarray]:
        return [
            each.to_mm(view.image_px) - view.board_mm for each, view in zip(self._calibrations(), views, strict=True)
        ]

    def _calibrations(self) -> list[Calibration]:
        distortion = self.distortion
        return [Calibration(to_board, distortion) for to_board in self.to_boards]


def fit_camera(views: Sequence[BoardView], size_px: Size, with_k3: bool) -> LensFit | None:
    """Fit the camera by Zhang's method. Return None if the board's tilts are too few to give the focal length."""
    if len(views) < MIN_TILTS:
        return None
    boards = [np.pad(view.board_mm, ((0, 0), (0, 1))).astype(np.float32) for view in views]
    images = [view.image_px.astype(np.float32) for view in views]
    flags = 0 if with_k3 else cv2.CALIB_FIX_K3
    try:
        _, matrix, coefficients, rotation_vectors, translations, sigmas, *_ = cv2.calibrateCameraExtended(
            boards, images, size_px, np.eye(3), np.zeros(5), flags=flags, criteria=STOP_CRITERIA
        )
    except cv2.error:  # views that are all square on can make its equations singular
        return None
    rotations = [cv2.Rodrigues(vector)[0] for vector in rotation_vectors]
    (fx, _, cx), (_, fy, cy) = matrix[:2].tolist()
    focal_sigma = float(sigmas.ravel()[0] / fx)
    if not (0 < focal_sigma < MAX_FOCAL_SIGMA and fy > 0) or _count_tilts(rotations) < MIN_TILTS:
        return None
    k1, k2, p1, p2, k3 = coefficients.ravel()[:5].tolist()
    lens = Lens(fx_px=fx, fy_px=fy, cx_px=cx, cy_px=cy, k1=k1, k2=k2, p1=p1, p2=p2, k3=k3)
    to_images = (matrix @ np.column_stack([r[:, :2], t.ravel()]) for r, t in zip(rotations, translations, strict=True))
    normal = rotations[0][:, 2]
    distance = abs(float(normal @ translations[0].ravel()))
    pose = CameraPose(distance, distance * focal_sigma, math.degrees(math.acos(min(abs(normal[2]), 1))))
    return LensFit(lens, size_px, [_inverse(to_image) for to_image in to_images], pose)


def fit_flat(views: Sequence[BoardView], size_px: Size, with_k3: bool) -> LensFit:
    """Fit radial distortion, and a free homography for each view. One picture is enough, but it gives no distance."""
    unit = math.hypot(*size_px) / 2  # stands in for the focal length
    middle = (np.array(size_px) - 1) / 2

    def candidate(guess: np.ndarray) -> LensFit:
        cx, cy = middle + unit * guess[:2]
        k1, k2 = guess[2:4]
        k3 = guess[4] if with_k3 else 0.0
        lens = Lens(fx_px=unit, fy_px=unit, cx_px=cx, cy_px=cy, k1=k1, k2=k2, k3=k3)
        distortion = Distortion(lens, *size_px)
        to_images = (_homography(view.board_mm, distortion.undo(view.image_px)) for view in views)
        return LensFit(lens, size_px, [_inverse(to_image) for to_image in to_images], None)

    def residuals(guess: np.ndarray) -> np.ndarray:
        """The last row pulls the axis to the middle, in case there is too little distortion to locate it."""
        return np.vstack([*candidate(guess).residuals_px(views), CENTRE_PULL * unit * guess[:2]]).ravel()

    return candidate(least_squares(residuals, np.zeros(5 if with_k3 else 4), max_nfev=50).x)


def _homography(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Fit a homography by the normalised direct linear transform.

    OpenCV's rounds the points to float32, which is too coarse for numerical derivatives.
    """
    into, out_of = _normaliser(source), _normaliser(target)
    a = np.pad(project(into, source), ((0, 0), (0, 1)), constant_values=1)
    b = project(out_of, target)
    rows = np.block([[a, 0 * a, -b[:, :1] * a], [0 * a, a, -b[:, 1:] * a]])
    return np.linalg.inv(out_of) @ np.linalg.svd(rows.T @ rows)[2][-1].reshape(3, 3) @ into


def _normaliser(points: np.ndarray) -> np.ndarray:
    x, y = points.mean(axis=0)
    spread = points.std(axis=0).mean()
    return np.array([[1, 0, -x], [0, 1, -y], [0, 0, spread]]) / spread


def _inverse(homography: np.ndarray) -> np.ndarray:
    inverse = np.linalg.inv(homography)
    return inverse / inverse[2, 2]


def _count_tilts(rotations: Sequence[np.ndarray]) -> int:
    """Count the board's different tilts. Moving or turning it in its own plane tells nothing of the focal length."""
    normals: list[np.ndarray] = []
    for rotation in rotations:
        if all(abs(rotation[:, 2] @ other) < math.cos(math.radians(DISTINCT_TILT_DEG)) for other in normals):
            normals.append(rotation[:, 2])
    return len(normals)
