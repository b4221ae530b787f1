"""Calibrating from pictures of a board, and judging whether they were good enough."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lastream.errors import InputError
from lastream.gauging.calibration.lens_fit import LEAST_LEANS, LensFit, Size, View, fit_camera, fit_flat
from lastream.gauging.calibration.outcome import HeldOutError, Outcome, checked_model
from lastream.gauging.calibration.pattern import Pattern, find_pattern

LEAST_COVER, GOOD_COVER, GOOD_BELT_COVER = 0.2, 0.6, 0.1  # shares of the image
GOOD_MISFIT_PX, MAX_MISFIT_PX = 0.5, 1.5  # RMS, in any one picture
GOOD_VIEWS = 6
DISTANCES_AGREE = 0.05
LEAN_IT = f"Add {GOOD_VIEWS} or more pictures with the board leaning 20 to 40 degrees, each a different way"
SPREAD_IT = "Add pictures with the board in each corner of the image, or use a larger board."


class Heights(NamedTuple):
    part_mm: float = 0.0  # of the parts' top face above the belt
    board_mm: float = 0.0  # of the printed face of the board that lies on the belt
    camera_mm: float | None = None  # of the lens, if it was measured


def calibrate_from_board(pictures: Iterable[tuple[str, np.ndarray]], pattern: Pattern, heights: Heights) -> Outcome:
    """From named pictures, in the first of which the board lies on the belt. Raises InputError."""
    views, size_px, warnings = _find_views(pictures, pattern)
    outcome = calibrate_from_views(views, size_px, heights)
    facts = {"Board": f"{pattern}, {pattern.pitch_mm:g} mm apart", **outcome.facts}
    return outcome._replace(facts=facts, warnings=warnings + outcome.warnings)


def calibrate_from_views(views: Sequence[View], size_px: Size, heights: Heights) -> Outcome:
    cover = _cover(views, size_px)
    if cover < LEAST_COVER:
        raise InputError(f"The board covers only {cover:.0%} of the image, too little to show the lens. {SPREAD_IT}")
    fit = _fit(views, size_px, with_k3=cover >= GOOD_COVER)
    misfits = [_rms(misfit) for misfit in fit.misfits_px(views)]
    warnings = _judge_misfits(views, misfits) + _judge_views(views, fit, cover)
    if fit.distortion.folds:
        raise InputError(f"The fitted distortion folds over in the corners of the image, so it is wrong. {SPREAD_IT}")
    distance_mm, about_distance, doubts = _distance(fit, heights, len(views))
    fields = {"width_px": size_px[0], "height_px": size_px[1], "lens": fit.lens, "to_plane": fit.to_boards[0].tolist()}
    levels = {"part_height_mm": heights.part_mm, "plane_height_mm": heights.board_mm, "camera_distance_mm": distance_mm}
    facts = {
        "Pictures": f"{len(views)}, covering {cover:.0%} of the image; on the belt: {views[0].name}",
        "Fit": f"{_rms(np.vstack(fit.misfits_px(views))):.3f} px RMS",
        "Lens": _describe_lens(fit),
        "Camera": about_distance,
    }
    return Outcome(checked_model(fields | levels), _held_out_error(views, fit), facts, warnings + doubts)


def _find_views(pictures: Iterable[tuple[str, np.ndarray]], pattern: Pattern) -> tuple[list[View], Size, list[str]]:
    views: list[View] = []
    size_px, warnings = (0, 0), []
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
            views.append(View(name, pattern.grid * pattern.pitch_mm, points))
    return views, size_px, warnings


def _finding_advice(pattern: Pattern) -> str:
    counting = "Count the corners where four squares meet, not the squares" if pattern.kind == "chessboard" else ""
    return f"{counting or 'Count the dots along each side'}. The whole board must show, sharp and with a plain margin."


def _fit(views: Sequence[View], size_px: Size, with_k3: bool) -> LensFit:
    """The third radial term runs wild beyond the points, so it is dropped if it makes the model fold."""
    fit = fit_camera(views, size_px, with_k3) or fit_flat(views, size_px, with_k3)
    return _fit(views, size_px, with_k3=False) if with_k3 and fit.distortion.folds else fit


def _held_out_error(views: Sequence[View], fit: LensFit) -> HeldOutError:
    """The same model is fitted to every other point, like the black squares of a chessboard, and tried on the rest."""
    board = views[0].board_mm
    black = np.sum([np.unique(along, return_inverse=True)[1] for along in board.T], axis=0) % 2 == 0
    given, kept_back = [view.only(black) for view in views], [view.only(~black) for view in views]
    with_k3 = bool(fit.lens.k3)
    trial = fit_camera(given, fit.size_px, with_k3) if fit.stance else None
    misfits = (trial or fit_flat(given, fit.size_px, with_k3)).misfits_mm(kept_back)
    return HeldOutError.from_errors(np.hypot(*np.vstack(misfits).T), "board points")


def _judge_misfits(views: Sequence[View], misfits_px: Sequence[float]) -> list[str]:
    worst = int(np.argmax(misfits_px))
    message = (
        f"The points of {views[worst].name} lie {misfits_px[worst]:.2f} px RMS from the fit. Take it again or leave "
        "it out. The board must be flat and still, and the focus and zoom the same in every picture."
    )
    if not misfits_px[worst] <= MAX_MISFIT_PX:
        raise InputError(message)
    return [message] if misfits_px[worst] > GOOD_MISFIT_PX else []


def _judge_views(views: Sequence[View], fit: LensFit, cover: float) -> list[str]:
    warnings = []
    if cover < GOOD_COVER:
        warnings.append(f"The board covers only {cover:.0%} of the image, and sizes beyond it may be off. {SPREAD_IT}")
    if (on_belt := _cover(views[:1], fit.size_px)) < GOOD_BELT_COVER:
        warnings.append(
            f"On the belt the board covers only {on_belt:.0%} of the image. A larger one fixes tilt better."
        )
    if fit.stance and len(views) < GOOD_VIEWS:
        warnings.append(f"{len(views)} pictures are few, so the lens is known only roughly. {LEAN_IT}.")
    return warnings


def _distance(fit: LensFit, heights: Heights, view_count: int) -> tuple[float | None, str, list[str]]:
    """The camera's height above the belt, the same in words, and any warning about it."""
    given = heights.camera_mm
    if fit.stance:
        found = fit.stance.distance_mm + heights.board_mm
        words = f"{found:.1f} +- {fit.stance.distance_sigma_mm:.2f} mm above the belt"
        words += f", tilted {fit.stance.tilt_deg:.1f} degrees"
        if given is None or abs(given - found) <= DISTANCES_AGREE * found:
            return found, words, []
        doubt = f"The pictures put the camera {found:.0f} mm above the belt, not {given:g} mm, and theirs is used."
        return found, words, [f"{doubt} Check --pitch-mm, and that the board lies on the belt in the --belt picture."]
    if given:
        return given, f"{given:g} mm above the belt, as given", []
    why = "there are too few" if view_count < LEAST_LEANS else "the board leans too alike in them"
    cause = (
        f"The pictures cannot give the camera's distance, as {why}, so the calibration holds only at the board's face, "
        f"{heights.board_mm:g} mm above the belt"
    )
    remedy = f"{LEAN_IT}, or measure from the lens down to the belt and give --camera-distance-mm."
    if heights.part_mm != heights.board_mm:
        raise InputError(f"{cause}, and not for parts {heights.part_mm:g} mm high. {remedy}")
    return None, "its distance is not known", [f"{cause}. {remedy}"]


def _describe_lens(fit: LensFit) -> str:
    corners = np.array([(x, y) for x in (0, fit.size_px[0] - 1) for y in (0, fit.size_px[1] - 1)], float)
    moved = np.hypot(*(fit.distortion.undo(corners) - corners).T).max()
    focal = f"focal length {fit.lens.fx_px:.1f} px; " if fit.stance else ""
    return f"{focal}distortion moves a corner by up to {moved:.1f} px"


def _cover(views: Sequence[View], size_px: Size) -> float:
    """The share of the image inside the hull of the points."""
    points = np.vstack([view.image_px for view in views]).astype(np.float32)
    return cv2.contourArea(cv2.convexHull(points)) / (size_px[0] * size_px[1])


def _rms(offsets: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.sum(offsets**2, axis=1))))
