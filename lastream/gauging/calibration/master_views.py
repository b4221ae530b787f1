"""Finding and measuring the master part in pictures."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lastream.errors import InputError
from lastream.gauging.calibration.mapping import Calibration
from lastream.gauging.gauge import Gauge
from lastream.gauging.measurement import Measurement
from lastream.gauging.outline import Neighbour
from lastream.geometry import Circle
from lastream.tracking.sightings import group_circles

ALIKE, LEAST_ALIKE_SHARE = 0.03, 0.8  # views within this share of the usual diameter show the master; so many must
MAX_VIEWS = 2000
RAYS, RAY_REACH_PX, RAY_STEP_PX = 128, 4.0, 0.25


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
        neighbours = [Neighbour(other.place, other.radius) for other in parts if other is not part]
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
