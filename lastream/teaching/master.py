"""Calibrating from a master, which is a part of known size: finding it, measuring it and fitting the scale.

An edge offset shrinks the bore as it grows the rim, while a scale grows both. So two diameters give both the scale and
the offset. One diameter gives the scale or, on top of another calibration, the offset.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from lastream.calibration.file import CalibrationSettings
from lastream.calibration.model import (
    MAX_EDGE_OFFSET_PX,
    Calibration,
    CameraModel,
    HeldOutError,
    checked_model,
)
from lastream.calibration.result import CalibrationResult
from lastream.config import Config
from lastream.detection.detections import group_circles
from lastream.imaging.sampling import as_points, as_positions
from lastream.inspection.recipe import Recipe
from lastream.measurement.fit import fit_rim
from lastream.measurement.gauge import Gauge, TracedPart, is_clear
from lastream.measurement.tracing import Neighbour, RimTrace
from lastream.pipeline import Pipeline
from lastream.pipeline.result import Result
from lastream.scene.segmentation.settings import ObjectSettings
from lastream.teaching.edge_bias import LEAST_PLACES, learn_bias, spread_out
from lastream.teaching.optics import BETTER_LIGHT, LEAST_TOLERANCE_SIGMAS, UNCERTAIN_PX
from lastream.values.errors import InputError, SourceError
from lastream.values.frame import white_level_of
from lastream.values.measurement import Measurement

_ALIKE, _LEAST_ALIKE_SHARE = 0.03, 0.8  # this share of the views must be that near to the median diameter
BIAS_REACH = 1.0  # in radii: how far beyond the outermost masters their bias is taken to hold
_MAX_VIEWS = 2000
_GOOD_RESCALE, _MAX_RESCALE = 0.003, 0.03  # how far the master may disagree with the base calibration
_GOOD_OFFSET_PX = 1.0
_GOOD_CLIPPED = 0.2  # share of the rim
_LEAST_OFFSET_LIMIT_PX, _OFFSET_BLURS = 1.5, 2.0  # gamma and clipping move an edge little further than its blur
_GOOD_SPREAD_PX, _GOOD_ROUNDNESS_PX, _GOOD_ROUNDNESS_SHARE = 0.1, 0.4, 0.004
_USE_A_BOARD = "Calibrate with `lastream calibrate board` first, and give that file with --calibration."


class Master(NamedTuple):
    """The true sizes of the master, as the user gives them."""

    outer_mm: float
    inner_mm: float | None = None
    height_mm: float | None = None  # None takes that of the base calibration, or 0
    camera_mm: float | None = None  # from the lens down to the belt, if it was measured


class _Correction(NamedTuple):
    scale: float
    offset_px: float


class MasterView(NamedTuple):
    measurement: Measurement
    traced: TracedPart


def calibrate_from_images(
    images: Iterator[np.ndarray], master: Master, config: Config, base: CameraModel | None
) -> CalibrationResult:
    """Find the master in the images, and make a calibration or correct `base`. Raises LastreamError."""
    if (first := next(images, None)) is None:
        raise SourceError("The source gave no frame.")
    start = starting_model(master, (first.shape[1], first.shape[0]), base)
    detect = circle_finder(config, start)
    views = find_master(chain([first], images), detect, Calibration.from_model(start), bool(master.inner_mm))
    return calibrate_from_master(views, master, start, base is not None)


def starting_model(master: Master, size_px: tuple[int, int], base: CameraModel | None) -> CameraModel:
    """The model to measure the master through: `base` without its offset, or else one millimetre to the pixel."""
    if base:
        Calibration.from_model(base).check_size(*size_px)
        fields = base.model_dump(exclude={"edge_offset_px", "masters_px", "outer_bias", "bore_bias"})
    else:
        fields = {"width_px": size_px[0], "height_px": size_px[1], "to_plane": np.eye(3).tolist()}
        fields["plane_height_mm"] = master.height_mm or 0.0
    given = {"part_height_mm": master.height_mm, "camera_distance_mm": master.camera_mm}
    return checked_model(fields | {key: value for key, value in given.items() if value is not None})


def circle_finder(config: Config, camera: CameraModel) -> Callable[[np.ndarray], Result]:
    """Finds circles as a run would: within the region, with a steep tilt undone, and less the belt's own pattern.

    The configuration's own calibration and recipe are ignored.
    """
    sections = {"calibration": CalibrationSettings(camera=camera), "part": None, "objects": ObjectSettings()}
    config = config.model_copy(update=sections)
    pipelines = [Pipeline(config)]

    def find(image: np.ndarray) -> Result:
        if len(pipelines) == 1 and (circles := pipelines[0].inspect(image).circles):
            # The pattern is told from the master by the master's size.
            size = {"outer_diameter_px": {"min": 2 * max(circle.radius for circle in circles)}}
            pipelines.append(Pipeline(config.model_copy(update={"part": Recipe.model_validate(size)})))
        return pipelines[-1].inspect(image)

    return find


def find_master(
    images: Iterable[np.ndarray],
    detect: Callable[[np.ndarray], Result],
    calibration: Calibration,
    with_bore: bool,
) -> list[MasterView]:
    """Every clear view of the master. Several parts of its size may show, but no others. Raises InputError."""
    gauge = Gauge(calibration, expect_bore=with_bore)
    views: list[MasterView] = []
    white_level = 0
    for number, image in enumerate(images, 1):
        if calibration.size_px and image.shape[1::-1] != calibration.size_px:
            this, first = ("{}x{}".format(*size) for size in (image.shape[1::-1], calibration.size_px))
            raise InputError(f"Picture {number} is {this} px, but the first is {first}. Take all at the same size.")
        white_level = white_level_of(image, white_level)
        views += _clear_views(image, detect(image), gauge, white_level)
        if len(views) >= _MAX_VIEWS:
            break
    if not views:
        raise InputError("No round part shows whole and on its own. Put the master in view, clear of the borders.")
    views = _alike(views)
    bored = [view for view in views if "inner_diameter" in view.measurement.px]
    if with_bore and len(bored) < len(views) / 2:
        raise InputError("The master shows no bore. Leave out --inner-mm, or light it so that the bore shows.")
    return bored if with_bore else views


def calibrate_from_master(
    views: Sequence[MasterView], master: Master, start: CameraModel, has_base: bool
) -> CalibrationResult:
    """Correct `start`, through which the views were measured, so that the master has its size. Raises InputError."""
    correction = _solve(views, master, has_base)
    warnings = _judge_correction(correction, views, master, has_base)
    to_plane = np.diag([correction.scale, correction.scale, 1]) @ start.to_plane
    model = checked_model(start.model_dump() | {"to_plane": to_plane.tolist(), "edge_offset_px": correction.offset_px})
    mm_per_px = Calibration.from_model(model).mm_per_px(*views[0].traced.circles[0][:2])
    if len(views) > 1:
        errors = _errors_mm(views[1::2], master, _solve(views[::2], master, has_base))
        error = HeldOutError.from_errors(errors, "diameters")
        model = model.model_copy(update={"sigma_px": round(max(error.rms_mm / mm_per_px, start.sigma_px), 4)})
    else:
        rim_errors = _rim_errors_mm(views[0].traced.traces[0], Calibration.from_model(model))
        error = HeldOutError.from_errors(rim_errors, "rim points")
    if biased := _with_biases(model, views, master):
        model, error = biased[0], HeldOutError.from_errors(biased[1], "diameters")
    bore = f", bore {master.inner_mm:g} mm" if master.inner_mm else ""
    facts = {"Master": f"{master.outer_mm:g} mm{bore}, in {len(views):,} {'views' if len(views) > 1 else 'view'}"}
    if has_base and master.inner_mm:
        facts["Rescaled"] = f"by {correction.scale - 1:+.3%}"
    if has_base or master.inner_mm:
        facts["Edges"] = f"offset {correction.offset_px:+.3f} px; above 0, parts looked too large"
    else:
        facts["Edges"] = "one diameter cannot tell an edge offset from the scale, so only sizes near it are exact"
    sigma_px = max(bias.sigma_px for bias in (model.outer_bias, model.bore_bias) if bias) if biased else model.sigma_px
    if len(views) > 1:
        facts["Holds"] = f"a tolerance of +/- {LEAST_TOLERANCE_SIGMAS * sigma_px * mm_per_px:.2g} mm or wider"
    if not biased and model.camera_distance_mm and model.part_height_mm:
        warnings.append(
            "The master was seen in too few places to show how its side wall looks, so sizes far from the middle of "
            f"the view are less certain. Show it in {LEAST_PLACES} or more places all over the view."
        )
    if biased and sigma_px > UNCERTAIN_PX:
        warnings.append(f"Sizes are uncertain by {sigma_px:.2f} px under this light. {BETTER_LIGHT}")
    return CalibrationResult(
        model, error, facts, warnings + _judge_views(views, master, correction, start, bool(biased))
    )


def _clear_views(image: np.ndarray, found: Result, gauge: Gauge, white_level: int) -> Iterator[MasterView]:
    owned = [
        circle for circle, owner in zip(found.circles, found.track_ids, strict=True) if owner or not found.belt_marks
    ]
    parts = group_circles(owned).objects
    for part in parts:
        neighbours = [Neighbour(other.position, other.radius) for other in parts if other is not part]
        traced = gauge.trace(image, part.rims, neighbours, white_level, found.belt_marks)
        if traced and is_clear(measurement := gauge.fit(traced)):
            yield MasterView(measurement, traced)


def _with_biases(
    model: CameraModel, views: Sequence[MasterView], master: Master
) -> tuple[CameraModel, np.ndarray] | None:
    """Also gives the errors of the diameters in millimetres. None unless the masters lay in enough places."""
    rims = [view.traced.circles[0] for view in views]
    chosen = spread_out(np.array([complex(rim.x, rim.y) for rim in rims]), rims[0].radius)
    if len(chosen) < LEAST_PLACES:
        return None
    calibration, places = Calibration.from_model(model), np.array([rims[n][:2] for n in chosen])
    gauge, scales = Gauge(calibration), np.array([calibration.mm_per_px(*place) for place in places])
    reach = BIAS_REACH * rims[0].radius
    box = np.concatenate([places.min(axis=0) - reach, places.max(axis=0) + reach]).round(1)
    fields: dict[str, object] = {"masters_px": box.tolist()}
    errors, centres = [], None
    for key, true_mm in (("outer_bias", master.outer_mm), ("bore_bias", master.inner_mm)):
        if true_mm:
            edges = [gauge.edges(views[n].traced, key == "bore_bias") for n in chosen]
            fields[key], fits = learn_bias(edges, true_mm / 2 / scales, centres)
            errors.append(2 * np.array([fit.radius for fit in fits]) * scales - true_mm)
            centres = [fit.centre for fit in fits]
    return checked_model(model.model_dump() | fields), np.concatenate(errors)


def _alike(views: Sequence[MasterView]) -> list[MasterView]:
    sizes = np.array([view.measurement.mm["outer_diameter"].value for view in views])
    alike = np.abs(sizes / np.quantile(sizes, 0.5, method="higher") - 1) <= _ALIKE
    if alike.mean() < _LEAST_ALIKE_SHARE:
        diameters = [view.measurement.px["outer_diameter"].value for view in views]
        raise InputError(
            f"Round objects from {min(diameters):.1f} to {max(diameters):.1f} px across show, so it is not clear which "
            "is the master. Leave only it in view, or set counting.region or the detector's radii in --config. "
            "If that is one part in different places, the view is distorted: start with `lastream calibrate board`."
        )
    return [view for view, is_alike in zip(views, alike, strict=True) if is_alike]


def _rim_errors_mm(trace: RimTrace, calibration: Calibration) -> np.ndarray:
    """How far every other rim point lies from the circle that is fitted to the rest.

    A single view has no diameter to hold back, so its error is estimated from these.
    """
    mm_per_px = calibration.mm_per_px(trace.centre.real, trace.centre.imag)
    points = as_positions(calibration.to_mm(as_points(trace.points))) / mm_per_px
    fit, held_back = fit_rim(points[::2], trace.found[::2], points.mean()), points[1::2][trace.found[1::2]]
    return (np.abs(held_back - fit.centre) - fit.radius) * mm_per_px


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
    if abs(offset) > min(max(_LEAST_OFFSET_LIMIT_PX, _OFFSET_BLURS * blur_px), MAX_EDGE_OFFSET_PX):
        raise InputError(f"The part is not the size given: its edges would have to be {offset:+.1f} px out. {check}")
    warnings = []
    if has_base and abs(scale - 1) > _GOOD_RESCALE:
        message = f"The calibration under it measures the master {1 / scale - 1:+.2%} off its size. {check}"
        if abs(scale - 1) > _MAX_RESCALE:
            raise InputError(message)
        warnings.append(message)
    if abs(offset) > _GOOD_OFFSET_PX:
        warnings.append(
            f"An edge offset of {offset:+.2f} px is large, and will drift with light and focus. {check} "
            "If all is right, turn the camera's gamma off, and shorten the exposure until nothing clips."
        )
    return warnings


def _judge_views(
    views: Sequence[MasterView], master: Master, correction: _Correction, start: CameraModel, has_bias: bool
) -> list[str]:
    """Warnings about the views. With a learned bias, the side wall explains scatter and poor roundness."""
    diameter_px = float(np.median([view.measurement.px["outer_diameter"].value for view in views]))
    roundness_px = float(np.median([view.measurement.px["roundness"].value for view in views]))
    spread_px = float(np.std(_errors_mm(views, master._replace(inner_mm=None), correction)))
    spread_px *= diameter_px / master.outer_mm
    remedy = "Has the camera moved since the board's pictures?" if start.lens else _USE_A_BOARD
    warnings = []
    has_wall = has_bias and bool(start.camera_distance_mm and start.part_height_mm)
    if not has_wall and roundness_px > max(_GOOD_ROUNDNESS_PX, _GOOD_ROUNDNESS_SHARE * diameter_px):
        warnings.append(f"The master looks {roundness_px:.2f} px out of round: it is, or the view is askew. {remedy}")
    if np.median([view.measurement.optics.clipped for view in views]) > _GOOD_CLIPPED:
        warnings.append(
            "The picture clips beside the master's rim, so sizes hold only for parts and light just as bright. "
            "Shorten the exposure until nothing clips, and calibrate again."
        )
    if not has_wall and spread_px > _GOOD_SPREAD_PX:
        warnings.append(f"The master's diameter varies by {spread_px:.2f} px RMS from view to view. {remedy}")
    return warnings
