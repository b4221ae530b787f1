"""The quantities that are measured. To add one, list it here. docs/gauging.md defines each."""

import math

import numpy as np

from lastream.detection.ellipse import length
from lastream.kernels.jit import kernel
from lastream.measurement.readings import FittedRims, Quantity
from lastream.values.measurement import Reading
from lastream.values.verdict import Reason

DIAMETERS = ("outer_diameter", "inner_diameter")
_OFF_CENTRE = Reason.declare("bore_offset", 5)
_DIFFERENCE_SIGMAS = 1.4  # the uncertainty of a difference of two values, over that of one


def _outer_diameter(rims: FittedRims) -> Reading:
    return Reading(2 * rims.outer.radius, 2 * rims.outer.radius_sigma)


def _inner_diameter(rims: FittedRims) -> Reading:
    return Reading(2 * rims.bore.radius, 2 * rims.bore.radius_sigma)


def _bore_offset(rims: FittedRims) -> Reading:
    outer, bore = rims.outer, rims.bore
    return Reading(
        abs(bore.centre - outer.centre), _DIFFERENCE_SIGMAS * math.hypot(outer.radius_sigma, bore.radius_sigma)
    )


def _concentricity(rims: FittedRims) -> Reading:
    return _bore_offset(rims).scaled(2)


def _roundness(rims: FittedRims) -> Reading:
    return Reading(max(fit.roundness for fit in rims.fits), _DIFFERENCE_SIGMAS * rims.point_sigma)


def _least_wall(rims: FittedRims) -> Reading:
    return Reading(
        _thinnest_wall(rims.outer.points, rims.bore.points, rims.outer.centre), _DIFFERENCE_SIGMAS * rims.point_sigma
    )


@kernel
def _thinnest_wall(outer: np.ndarray, inner: np.ndarray, centre: complex) -> float:
    """Return the least distance between the rims, along the radii through the inner points.

    Both rims go round the same way, so one walk round them pairs their points.
    """
    way = np.sign(((outer[outer.size // 4] - centre) / (outer[0] - centre)).imag)
    thinnest = np.inf
    n = 0
    for point in inner:
        spoke = point - centre
        for _ in range(outer.size):
            after = n + 1 if n + 1 < outer.size else 0
            a, b = outer[n] - centre, outer[after] - centre
            past = way * (spoke * a.conjugate()).imag  # how far the spoke lies past a, and short of b
            short = way * (b * spoke.conjugate()).imag
            if past >= 0 and short > 0:
                thinnest = min(thinnest, (length(a) * short + length(b) * past) / (past + short) - length(spoke))
                break
            n = after
    return thinnest


def _rim_defect(rims: FittedRims) -> Reading:
    return Reading(rims.defect.height_px, rims.point_sigma)


# In the order of their columns in parts.csv.
QUANTITIES = {
    quantity.name: quantity
    for quantity in (
        Quantity(
            "outer_diameter", "Across the outer rim", _outer_diameter, Reason.declare("outer_diameter", 2), "both"
        ),
        Quantity(
            "inner_diameter",
            "Across the bore",
            _inner_diameter,
            Reason.declare("inner_diameter", 3),
            "both",
            of_bore=True,
        ),
        Quantity(
            "bore_offset",
            "Between the centres of the bore and the rim",
            _bore_offset,
            _OFF_CENTRE,
            "max",
            of_bore=True,
        ),
        Quantity(
            "roundness",
            "The narrowest ring that holds the rim; for soft parts, put `flexible: true` in its place",
            _roundness,
            Reason.declare("roundness", 6),
            "max",
            local=True,
        ),
        Quantity(
            "least_wall",
            "The thinnest place between the bore and the rim",
            _least_wall,
            Reason.declare("least_wall", 7),
            "min",
            of_bore=True,
            local=True,
        ),
        Quantity("rim_defect", "The height of a local burr, chip or gap", _rim_defect, None, "max", local=True),
        Quantity(
            "concentricity",
            "As on a drawing: twice the bore's offset",
            _concentricity,
            _OFF_CENTRE,
            "max",
            of_bore=True,
            taught=False,
        ),
    )
}
