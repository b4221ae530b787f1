"""Making a share of the parts bad."""

import math

import numpy as np

from lastream.simulation.part import Part
from lastream.simulation.settings import BeltSettings

BROKEN_DEPTHS = (0.4, 1.2)  # how far the break lies inside the rim, in radii


def spoil(part: Part, settings: BeltSettings) -> Part:
    """The part, or a bad one in its place. It has its own seed, so the good parts stay as they were."""
    if not settings.bad_share:
        return part
    rng = np.random.default_rng([settings.seed, *part.key, 2])
    if rng.random() >= settings.bad_share:
        return part
    kinds = settings.possible_faults
    fault = kinds[rng.integers(len(kinds))]
    size = rng.uniform(settings.min_fault_px, settings.max_fault_px)
    outer, inner = part.outer_radius_px, part.inner_radius_px
    if fault == "broken":
        size = outer * rng.uniform(*BROKEN_DEPTHS)
    outer += {"oversize": size / 2, "undersize": -size / 2}.get(fault, 0.0)
    inner += {"wide_bore": size / 2, "tight_bore": -size / 2, "no_bore": -inner}.get(fault, 0.0)
    return part._replace(
        outer_radius_px=max(outer, 0.5),
        inner_radius_px=max(inner, 0.0),
        fault=fault,
        fault_px=size,
        fault_rad=rng.uniform(0, math.tau),
    )
