"""Calibrating from a master, which is a part of known size: finding it, measuring it and fitting the scale.

An edge offset shrinks the bore as it grows the rim, while a scale grows both. So two diameters give both the scale and
the offset. One diameter gives the scale or, on top of another calibration, the offset.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress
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
from lastream.teaching.edge_bias import MIN_PLACES, learn_bias, spread_out
from lastream.teaching.optics import LIGHTING_ADVICE, MAX_GOOD_SIGMA_PX, TOLERANCE_SIGMAS
from lastream.values.errors import InputError, SourceError
from lastream.values.frame import white_level_of
from lastream.values.measurement import Measurement
from lastream.values.wording import counted

_SIZE_TOLERANCE = 0.03  # a view is of the master if its diameter is within this share of the median
_MIN_MASTER_SHARE = 0.8  # of the views, which must be of the master
_MAX_VIEWS = 2000
_BIAS_MARGIN_RADII = 1.0  # how far beyond the outermost masters their bias is taken to hold

# Beyond these, the calibration is refused.
_MAX_RESCALE = 0.03  # how far the master may disagree with the base calibration
# The larger of these applies to the edge offset. Gamma and clipping move an edge little further than its blur.
_OFFSET_LIMIT_PX, _OFFSET_LIMIT_BLURS = 1.5, 2.0

# Beyond these, it gets a warning.
_GOOD_RESCALE = 0.003
_GOOD_OFFSET_PX = 1.0
_GOOD_CLIPPED_SHARE = 0.2  # of the rim
_GOOD_SPREAD_PX = 0.1  # of the diameter, from view to view
_GOOD_ROUNDNESS_PX, _GOOD_ROUNDNESS_SHARE = 0.4, 0.004  # the larger applies; the share is of the diameter

_USE_A_BOARD = "Calibrate with `lastream calibrate board` first, and give that file with --calibration."


class Master(NamedTuple):
    """The true sizes of the master, as the user gives them."""

    outer_mm: float
    inner_mm: float | None = None
    height_mm: float | None = None  # of its top face; None takes that of the base calibration, or 0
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
    first = next(images, None)
    if first is None:
        raise SourceError("The source gave no frame.")
    start = starting_model(master, (first.shape[1], first.shape[0]), base)
    detect = circle_finder(config, start)
    views = find_master(chain([first], images), detect, Calibration.from_model(start), bool(master.inner_mm))
    return calibrate_from_master(views, master, start, base is not None)


def starting_model(master: Master, size_px: tuple[int, int], base: CameraModel | None) -> CameraModel:
    """Return the model to measure the master through: `base` without its edge corrections, or else 1 mm a pixel."""
    if base:
        Calibration.from_model(base).check_size(*size_px)
        fields = base.model_dump(exclude={"edge_offset_px", "masters_px", "outer_bias", "bore_bias"})
    else:
        fields = {"width_px": size_px[0], "height_px": size_px[1], "to_plane": np.eye(3).tolist()}
        fields["plane_height_mm"] = master.height_mm or 0.0
    given = {"part_height_mm": master.height_mm, "camera_distance_mm": master.camera_mm}
    return checked_model(fields | {key: value for key, value in given.items() if value is not None})


def circle_finder(config: Config, camera: CameraModel) -> Callable[[np.ndarray], Result]:
    """Return a function that finds circles as a run would: in the region, rectified, and without the belt's pattern.

    The configuration's own calibration and recipe are ignored.
    """
    sections = {"calibration": CalibrationSettings(camera=camera), "part": None, "objects": ObjectSettings()}
    config = config.model_copy(update=sections)
    pipeline = Pipeline(config)
    knows_size = False

    def find(image: np.ndarray) -> Result:
        nonlocal pipeline, knows_size
        if not knows_size:
            circles = pipeline.inspect(image).circles
            if circles:
                # The pipeline needs the master's size to tell it from the belt's pattern.
                size = {"outer_diameter_px": {"min": 2 * max(circle.radius for circle in circles)}}
                pipeline = Pipeline(config.model_copy(update={"part": Recipe.model_validate(size)}))
                knows_size = True
        return pipeline.inspect(image)

    return find


def find_master(
    images: Iterable[np.ndarray],
    detect: Callable[[np.ndarray], Result],
    calibration: Calibration,
    with_bore: bool,
) -> list[MasterView]:
    """Return every clear view of the master. Several parts of its size may show, but no others. Raises InputError."""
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
    views = _of_one_size(views)
    bored = [view for view in views if "inner_diameter" in view.measurement.px]
    if with_bore and len(bored) < len(views) / 2:
        raise InputError("The master shows no bore. Leave out --inner-mm, or light it so that the bore shows.")
    return bored if with_bore else views


def calibrate_from_master(
    views: Sequence[MasterView], master: Master, start: CameraModel, has_base: bool
) -> CalibrationResult:
    """Correct `start`, through which the views were measured, so that the master has its size. Raises InputError."""
    correction = _solve(views, master, has_base)
    warnings = _check_correction(correction, views, master, has_base)
    to_plane = np.diag([correction.scale, correction.scale, 1]) @ start.to_plane
    model = checked_model(start.model_dump() | {"to_plane": to_plane.tolist(), "edge_offset_px": correction.offset_px})
    first_rim = views[0].traced.circles[0]
    mm_per_px = Calibration.from_model(model).mm_per_px(first_rim.x, first_rim.y)
    if len(views) > 1:
        # Every other view is held out, and measured with the correction that the rest give.
        errors_mm = _diameter_errors_mm(views[1::2], master, _solve(views[::2], master, has_base))
        error = HeldOutError.from_errors(errors_mm, "diameters")
        model = model.model_copy(update={"sigma_px": round(max(error.rms_mm / mm_per_px, start.sigma_px), 4)})
    else:
        errors_mm = _rim_errors_mm(views[0].traced.traces[0], Calibration.from_model(model))
        error = HeldOutError.from_errors(errors_mm, "rim points")
    sigma_px = model.sigma_px

    with_biases = _with_biases(model, views, master)
    if with_biases:
        model, errors_mm = with_biases
        error = HeldOutError.from_errors(errors_mm, "diameters")
        sigma_px = max(bias.sigma_px for bias in (model.outer_bias, model.bore_bias) if bias)
        if sigma_px > MAX_GOOD_SIGMA_PX:
            warnings.append(f"Sizes are uncertain by {sigma_px:.2f} px under this light. {LIGHTING_ADVICE}")
    elif model.camera_distance_mm and model.part_height_mm:
        warnings.append(
            "The master was seen in too few places to show how its side wall looks, so sizes far from the middle of "
            f"the view are less certain. Show it in {MIN_PLACES} or more places all over the view."
        )
    warnings += _warnings_about_views(views, master, correction, start, has_bias=bool(with_biases))
    facts = _facts(master, len(views), correction, has_base, TOLERANCE_SIGMAS * sigma_px * mm_per_px)
    return CalibrationResult(model, error, facts, warnings)


def _facts(
    master: Master, view_count: int, correction: _Correction, has_base: bool, tolerance_mm: float
) -> dict[str, str]:
    """Return the report's lines by their headings."""
    bore = f", bore {master.inner_mm:g} mm" if master.inner_mm else ""
    facts = {"Master": f"{master.outer_mm:g} mm{bore}, in {counted(view_count, 'view')}"}
    if has_base and master.inner_mm:
        facts["Rescaled"] = f"by {correction.scale - 1:+.3%}"
    if has_base or master.inner_mm:
        facts["Edges"] = f"offset {correction.offset_px:+.3f} px; above 0, parts looked too large"
    else:
        facts["Edges"] = "one diameter cannot tell an edge offset from the scale, so only sizes near it are exact"
    if view_count > 1:
        facts["Holds"] = f"a tolerance of +/- {tolerance_mm:.2g} mm or wider"
    return facts


def _clear_views(image: np.ndarray, found: Result, gauge: Gauge, white_level: int) -> Iterator[MasterView]:
    """Yield each round object in the image that the gauge can measure clear of the others."""
    circles = list(found.circles)
    if found.belt_marks:  # a circle that belongs to no object is one of the belt's own
        circles = list(compress(circles, found.track_ids))
    parts = group_circles(circles).objects
    for part in parts:
        neighbours = [Neighbour(other.position, other.radius) for other in parts if other is not part]
        traced = gauge.trace(image, part.rims, neighbours, white_level, found.belt_marks)
        if not traced:
            continue
        measurement = gauge.fit(traced)
        if is_clear(measurement):
            yield MasterView(measurement, traced)


def _with_biases(
    model: CameraModel, views: Sequence[MasterView], master: Master
) -> tuple[CameraModel, np.ndarray] | None:
    """Return the model with the edge bias of each rim, and the held-out errors of the diameters in millimetres.

    Returns None unless the masters lay in enough places.
    """
    rims = [view.traced.circles[0] for view in views]
    chosen = spread_out(np.array([complex(rim.x, rim.y) for rim in rims]), rims[0].radius)
    if len(chosen) < MIN_PLACES:
        return None
    calibration = Calibration.from_model(model)
    gauge = Gauge(calibration)
    places = np.array([(rims[n].x, rims[n].y) for n in chosen])
    mm_per_px = np.array([calibration.mm_per_px(*place) for place in places])
    margin_px = _BIAS_MARGIN_RADII * rims[0].radius
    box = np.concatenate([places.min(axis=0) - margin_px, places.max(axis=0) + margin_px]).round(1)
    fields: dict[str, object] = {"masters_px": box.tolist()}
    errors_mm = []
    outer_centres = None  # the outer rims come first, and their centres then serve the bores
    for key, true_mm in (("outer_bias", master.outer_mm), ("bore_bias", master.inner_mm)):
        if true_mm:
            edges = [gauge.edges(views[n].traced, key == "bore_bias") for n in chosen]
            fields[key], fits = learn_bias(edges, true_mm / 2 / mm_per_px, outer_centres)
            errors_mm.append(2 * np.array([fit.radius for fit in fits]) * mm_per_px - true_mm)
            outer_centres = [fit.centre for fit in fits]
    return checked_model(model.model_dump() | fields), np.concatenate(errors_mm)


def _of_one_size(views: Sequence[MasterView]) -> list[MasterView]:
    """Return the views of about the median size. Raises InputError if too many others show."""
    sizes = np.array([view.measurement.mm["outer_diameter"].value for view in views])
    is_alike = np.abs(sizes / np.quantile(sizes, 0.5, method="higher") - 1) <= _SIZE_TOLERANCE
    if is_alike.mean() < _MIN_MASTER_SHARE:
        diameters = [view.measurement.px["outer_diameter"].value for view in views]
        raise InputError(
            f"Round objects from {min(diameters):.1f} to {max(diameters):.1f} px across show, so it is not clear which "
            "is the master. Leave only it in view, or set counting.region or the detector's radii in --config. "
            "If that is one part in different places, the view is distorted: start with `lastream calibrate board`."
        )
    return list(compress(views, is_alike))


def _rim_errors_mm(trace: RimTrace, calibration: Calibration) -> np.ndarray:
    """Return how far every other rim point lies from the circle that is fitted to the rest.

    A single view has no diameter to hold back, so its error is estimated from these.
    """
    mm_per_px = calibration.mm_per_px(trace.centre.real, trace.centre.imag)
    points = as_positions(calibration.to_mm(as_points(trace.points))) / mm_per_px
    fit = fit_rim(points[::2], trace.found[::2], points.mean())
    held_back = points[1::2][trace.found[1::2]]
    return (np.abs(held_back - fit.centre) - fit.radius) * mm_per_px


def _readings(views: Sequence[MasterView], master: Master) -> np.ndarray:
    """Return four rows, with a column for each known diameter of each view.

    They are the measured size in pixels, the scale there, the true size in millimetres, and how many edge offsets
    the diameter gains: 2 for the outer rim, and -2 for the bore.
    """
    diameters = [("outer_diameter", master.outer_mm, 2)]
    if master.inner_mm:
        diameters.append(("inner_diameter", master.inner_mm, -2))
    columns = [
        (view.measurement.px[name].value, view.measurement.mm_per_px, true_mm, offsets)
        for view in views
        for name, true_mm, offsets in diameters
    ]
    return np.array(columns).T


def _solve(views: Sequence[MasterView], master: Master, has_base: bool) -> _Correction:
    """Solve measured = true / scale + offsets * offset, which is linear in 1 / scale and the offset."""
    measured_px, mm_per_px, true_mm, offsets = _readings(views, master)
    true_px = true_mm / mm_per_px
    if master.inner_mm:
        inverse_scale, offset = np.linalg.lstsq(np.column_stack([true_px, offsets]), measured_px)[0].tolist()
        return _Correction(1 / inverse_scale, offset)
    if has_base:
        return _Correction(1.0, float(np.mean(measured_px - true_px)) / 2)
    return _Correction(float(true_px.sum() / measured_px.sum()), 0.0)


def _diameter_errors_mm(views: Sequence[MasterView], master: Master, correction: _Correction) -> np.ndarray:
    measured_px, mm_per_px, true_mm, offsets = _readings(views, master)
    return (measured_px - offsets * correction.offset_px) * mm_per_px * correction.scale - true_mm


def _check_correction(
    correction: _Correction, views: Sequence[MasterView], master: Master, has_base: bool
) -> list[str]:
    """Return the warnings about a large correction. Raises InputError if it is too large to be true."""
    scale, offset = correction
    blur_px = float(np.median([view.measurement.optics.blur_px for view in views]))
    suspects = "--outer-mm and --inner-mm" if master.inner_mm else "--outer-mm"
    if has_base:
        suspects += ", --part-height-mm and the pitch of the board"
    check = f"Check {suspects}."
    if abs(offset) > min(max(_OFFSET_LIMIT_PX, _OFFSET_LIMIT_BLURS * blur_px), MAX_EDGE_OFFSET_PX):
        raise InputError(f"The part is not the size given: its edges would have to be {offset:+.1f} px out. {check}")
    warnings = []
    if has_base and abs(scale - 1) > _GOOD_RESCALE:
        message = f"The board's calibration measures the master {1 / scale - 1:+.2%} off its size. {check}"
        if abs(scale - 1) > _MAX_RESCALE:
            raise InputError(message)
        warnings.append(message)
    if abs(offset) > _GOOD_OFFSET_PX:
        warnings.append(
            f"An edge offset of {offset:+.2f} px is large, and will drift with light and focus. {check} "
            "If all is right, turn the camera's gamma off, and shorten the exposure until nothing clips."
        )
    return warnings


def _warnings_about_views(
    views: Sequence[MasterView], master: Master, correction: _Correction, start: CameraModel, has_bias: bool
) -> list[str]:
    """Warn of poor roundness, clipping and scatter. A side wall whose bias was learned explains the first and last."""
    diameter_px = float(np.median([view.measurement.px["outer_diameter"].value for view in views]))
    roundness_px = float(np.median([view.measurement.px["roundness"].value for view in views]))
    spread_px = float(np.std(_diameter_errors_mm(views, master._replace(inner_mm=None), correction)))
    spread_px *= diameter_px / master.outer_mm
    remedy = "Has the camera moved since the board's pictures?" if start.lens else _USE_A_BOARD
    warnings = []
    wall_explains = has_bias and bool(start.camera_distance_mm and start.part_height_mm)
    good_roundness_px = max(_GOOD_ROUNDNESS_PX, _GOOD_ROUNDNESS_SHARE * diameter_px)
    if not wall_explains and roundness_px > good_roundness_px:
        warnings.append(
            f"The master looks {roundness_px:.2f} px out of round: either it is, or the view is tilted. {remedy}"
        )
    if np.median([view.measurement.optics.clipped for view in views]) > _GOOD_CLIPPED_SHARE:
        warnings.append(
            "The picture clips beside the master's rim, so sizes hold only for parts and light just as bright. "
            "Shorten the exposure until nothing clips, and calibrate again."
        )
    if not wall_explains and spread_px > _GOOD_SPREAD_PX:
        warnings.append(f"The master's diameter varies by {spread_px:.2f} px RMS from view to view. {remedy}")
    return warnings
