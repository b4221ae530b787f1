"""Calibrating from a master, which is a part of known size: finding it, measuring it and fitting the scale."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lastream.calibration.file import CalibrationSettings
from lastream.calibration.model import (
    MAX_EDGE_OFFSET_PX,
    Calibration,
    CalibrationResult,
    CameraModel,
    HeldOutError,
    checked_model,
)
from lastream.config import Config
from lastream.detection.detections import group_circles
from lastream.errors import InputError
from lastream.geometry import Circle
from lastream.measurement.gauge import Gauge
from lastream.measurement.readings import Measurement
from lastream.measurement.tracing import Neighbour
from lastream.pipeline import Pipeline
from lastream.segmentation.segmenter import ObjectSettings

ALIKE, LEAST_ALIKE_SHARE = 0.03, 0.8  # views within this share of the usual diameter show the master; so many must
MAX_VIEWS = 2000
RAYS, RAY_REACH_PX, RAY_STEP_PX = 128, 4.0, 0.25


GOOD_RESCALE, MAX_RESCALE = 0.003, 0.03  # how far the master may disagree with the calibration under it
GOOD_OFFSET_PX = 1.0
GOOD_CLIPPED = 0.2  # share of the rim
LEAST_OFFSET_LIMIT_PX, OFFSET_BLURS = 1.5, 2.0  # no response moves an edge much beyond its own blur
GOOD_SPREAD_PX, GOOD_ROUNDNESS_PX, GOOD_ROUNDNESS_SHARE = 0.1, 0.4, 0.004
USE_A_BOARD = "Calibrate with `lastream calibrate board` first, and give that file with --calibration."


# MERGED Finding and measuring the master part in pictures.
class MasterView(NamedTuple):
    measurement: Measurement
    rim_px: np.ndarray  # (n, 2) points on the outer rim


def find_master(
    images: Iterable[np.ndarray],
    detect: Callable[[np.ndarray], list[Circle]],
    calibration: Calibration,
    with_bore: bool,
) -> list[MasterView]:
    """Every clear view of it. Several parts of its size may show, but no others. Raises InputError."""
    gauge = Gauge(calibration, expect_bore=with_bore)
    views: list[MasterView] = []
    for number, image in enumerate(images, 1):
        if calibration.size_px and image.shape[1::-1] != calibration.size_px:
            this, first = ("{}x{}".format(*size) for size in (image.shape[1::-1], calibration.size_px))
            raise InputError(f"Picture {number} is {this} px, but the first is {first}. Take all at the same size.")
        views += _clear_views(image, detect(image), gauge)
        if len(views) >= MAX_VIEWS:
            break
    if not views:
        raise InputError("No round part shows whole and on its own. Put the master in view, clear of the borders.")
    views = _alike(views)
    bored = [view for view in views if "inner_diameter" in view.measurement.px]
    if with_bore and len(bored) < len(views) / 2:
        raise InputError("The master shows no bore. Leave out --inner-mm, or light it so that the bore shows.")
    return bored if with_bore else views


def rim_errors_mm(view: MasterView, calibration: Calibration) -> np.ndarray:
    """With only one view: how far every other rim point lies from the circle that is fitted to the rest."""
    points = calibration.to_mm(view.rim_px)
    fitted, kept_back = points[::2], points[1::2]
    centre = np.linalg.lstsq(np.pad(2 * fitted, ((0, 0), (0, 1)), constant_values=1), np.sum(fitted**2, axis=1))[0][:2]
    return np.hypot(*(kept_back - centre).T) - np.hypot(*(fitted - centre).T).mean()


def _clear_views(image: np.ndarray, circles: Sequence[Circle], gauge: Gauge) -> Iterator[MasterView]:
    parts = group_circles(circles)[0]
    for part in parts:
        neighbours = [Neighbour(other.position, other.radius) for other in parts if other is not part]
        measurement = gauge.measure(image, part.rims, neighbours)
        if measurement and not (measurement.hidden or measurement.touched):
            yield MasterView(measurement, _rim_points(image, part.rims))


def _alike(views: Sequence[MasterView]) -> list[MasterView]:
    sizes = np.array([view.measurement.mm["outer_diameter"].value for view in views])
    alike = np.abs(sizes / np.quantile(sizes, 0.5, method="higher") - 1) <= ALIKE
    if alike.mean() < LEAST_ALIKE_SHARE:
        diameters = [view.measurement.px["outer_diameter"].value for view in views]
        raise InputError(
            f"Round things from {min(diameters):.1f} to {max(diameters):.1f} px across show, so it is not clear which "
            "is the master. Leave only it in view, or set counting.region or the detector's radii in a --config. "
            "If that is one part in different places, the view is distorted: start with `lastream calibrate board`."
        )
    return [view for view, is_alike in zip(views, alike, strict=True) if is_alike]


def _rim_points(image: np.ndarray, rims: Sequence[Circle]) -> np.ndarray:
    """On each ray, the centroid of the squared slope."""
    rim = rims[0]
    reach = float(np.clip((rim.radius - rims[1].radius) / 2, 1, RAY_REACH_PX)) if len(rims) > 1 else RAY_REACH_PX
    radii = rim.radius + np.arange(-reach, reach + RAY_STEP_PX / 2, RAY_STEP_PX)
    rays = np.exp(2j * np.pi * np.arange(RAYS) / RAYS)
    places = (complex(rim.x, rim.y) + rays[:, None] * radii).astype(np.complex64)
    profiles = cv2.remap(image, places.real.copy(), places.imag.copy(), cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
    weights = np.sum(np.diff(np.atleast_3d(profiles).astype(float), axis=1) ** 2, axis=2) + 1e-9
    points = complex(rim.x, rim.y) + rays * (weights @ (radii[:-1] + RAY_STEP_PX / 2) / weights.sum(axis=1))
    return np.column_stack([points.real, points.imag])


# MERGED Calibrating from a master: a part of known size.
# MERGED An edge offset shrinks the bore as it grows the rim, while a scale grows both. So two diameters give both,
# MERGED and one
# MERGED gives the scale or, on top of another calibration, the offset.
class Master(NamedTuple):
    outer_mm: float
    inner_mm: float | None = None
    height_mm: float | None = None  # None is that of the calibration under it, or 0
    camera_mm: float | None = None  # from the lens down to the belt, if it was measured


class _Correction(NamedTuple):
    scale: float
    offset_px: float


def starting_model(master: Master, size_px: tuple[int, int], base: CameraModel | None) -> CameraModel:
    """What the master is to be measured through: `base` with no offset, or else one millimetre to the pixel."""
    if base:
        Calibration.from_model(base).check_size(*size_px)
        fields = base.model_dump() | {"edge_offset_px": 0.0}
    else:
        fields = {"width_px": size_px[0], "height_px": size_px[1], "to_plane": np.eye(3).tolist()}
        fields["plane_height_mm"] = master.height_mm or 0.0
    given = {"part_height_mm": master.height_mm, "camera_distance_mm": master.camera_mm}
    return checked_model(fields | {key: value for key, value in given.items() if value is not None})


def calibrate_from_master(
    views: Sequence[MasterView], master: Master, start: CameraModel, has_base: bool
) -> CalibrationResult:
    """`views` were measured through `start`. Raises InputError."""
    correction = _solve(views, master, has_base)
    warnings = _judge_correction(correction, views, master, has_base)
    to_plane = np.diag([correction.scale, correction.scale, 1]) @ start.to_plane
    model = checked_model(start.model_dump() | {"to_plane": to_plane.tolist(), "edge_offset_px": correction.offset_px})
    if len(views) > 1:
        errors = _errors_mm(views[1::2], master, _solve(views[::2], master, has_base))
        error = HeldOutError.from_errors(errors, "diameters")
    else:
        error = HeldOutError.from_errors(rim_errors_mm(views[0], Calibration.from_model(model)), "rim points")
    bore = f", bore {master.inner_mm:g} mm" if master.inner_mm else ""
    facts = {"Master": f"{master.outer_mm:g} mm{bore}, in {len(views):,} {'views' if len(views) > 1 else 'view'}"}
    if has_base and master.inner_mm:
        facts["Rescaled"] = f"by {correction.scale - 1:+.3%}"
    if has_base or master.inner_mm:
        facts["Edges"] = f"offset {correction.offset_px:+.3f} px; above 0, parts looked too large"
    else:
        facts["Edges"] = "one diameter cannot tell an edge offset from the scale, so only sizes near it are exact"
    return CalibrationResult(model, error, facts, warnings + _judge_views(views, master, correction, start))


def _readings(views: Sequence[MasterView], master: Master) -> np.ndarray:
    """Four rows over all diameters: measured pixels, the scale there, the true size, and 2 (rim) or -2 (bore)."""
    known = [("outer_diameter", master.outer_mm, 2), ("inner_diameter", master.inner_mm, -2)]
    sizes = (view.measurement for view in views)
    return np.array([(m.px[name].value, m.mm_per_px, mm, side) for m in sizes for name, mm, side in known if mm]).T


def _solve(views: Sequence[MasterView], master: Master, has_base: bool) -> _Correction:
    """measured = true / scale + side * offset, which is linear in 1 / scale and the offset."""
    measured_px, mm_per_px, true_mm, sides = _readings(views, master)
    true_px = true_mm / mm_per_px
    if master.inner_mm:
        inverse_scale, offset = np.linalg.lstsq(np.column_stack([true_px, sides]), measured_px)[0].tolist()
        return _Correction(1 / inverse_scale, offset)
    if has_base:
        return _Correction(1.0, float(np.mean(measured_px - true_px)) / 2)
    return _Correction(float(true_px.sum() / measured_px.sum()), 0.0)


def _errors_mm(views: Sequence[MasterView], master: Master, correction: _Correction) -> np.ndarray:
    measured_px, mm_per_px, true_mm, sides = _readings(views, master)
    return (measured_px - sides * correction.offset_px) * mm_per_px * correction.scale - true_mm


def _judge_correction(
    correction: _Correction, views: Sequence[MasterView], master: Master, has_base: bool
) -> list[str]:
    scale, offset = correction
    blur_px = float(np.median([view.measurement.optics.blur_px for view in views]))
    given = "--outer-mm and --inner-mm" if master.inner_mm else "--outer-mm"
    check = f"Check {given}{', --part-height-mm and the pitch of the board' if has_base else ''}."
    if abs(offset) > min(max(LEAST_OFFSET_LIMIT_PX, OFFSET_BLURS * blur_px), MAX_EDGE_OFFSET_PX):
        raise InputError(f"The part is not the size given: its edges would have to be {offset:+.1f} px out. {check}")
    warnings = []
    if has_base and abs(scale - 1) > GOOD_RESCALE:
        message = f"The calibration under it measures the master {1 / scale - 1:+.2%} off its size. {check}"
        if abs(scale - 1) > MAX_RESCALE:
            raise InputError(message)
        warnings.append(message)
    if abs(offset) > GOOD_OFFSET_PX:
        warnings.append(
            f"An edge offset of {offset:+.2f} px is large, and will drift with light and focus. {check} "
            "If all is right, turn the camera's gamma off, and shorten the exposure until nothing clips."
        )
    return warnings


def _judge_views(views: Sequence[MasterView], master: Master, correction: _Correction, start: CameraModel) -> list[str]:
    diameter_px = float(np.median([view.measurement.px["outer_diameter"].value for view in views]))
    roundness_px = float(np.median([view.measurement.px["roundness"].value for view in views]))
    spread_px = float(np.std(_errors_mm(views, master._replace(inner_mm=None), correction)))
    spread_px *= diameter_px / master.outer_mm
    remedy = "Has the camera moved since the board's pictures?" if start.lens else USE_A_BOARD
    warnings = []
    if roundness_px > max(GOOD_ROUNDNESS_PX, GOOD_ROUNDNESS_SHARE * diameter_px):
        warnings.append(f"The master looks {roundness_px:.2f} px out of round: it is, or the view is askew. {remedy}")
    if np.median([view.measurement.optics.clipped for view in views]) > GOOD_CLIPPED:
        warnings.append(
            "The picture clips beside the master's rim, so sizes hold only for parts and light just as bright. "
            "Shorten the exposure until nothing clips, and calibrate again."
        )
    if spread_px > GOOD_SPREAD_PX:
        warnings.append(f"The master's diameter varies by {spread_px:.2f} px RMS from view to view. {remedy}")
    return warnings


# MERGED Looking for a master part as a run would look for its parts.
def circle_finder(config: Config, camera: CameraModel) -> Callable[[np.ndarray], list[Circle]]:
    """It keeps to the region and undoes a steep tilt. The configuration's own calibration and recipe play no part."""
    sections = {"calibration": CalibrationSettings(camera=camera), "part": None, "objects": ObjectSettings()}
    pipeline = Pipeline(config.model_copy(update=sections))
    return lambda image: pipeline.inspect(image).circles
