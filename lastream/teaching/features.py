"""Teaches limits on the features that nearly all the parts have besides their rims: holes or balls, teeth and rings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lastream.calibration.model import Calibration
from lastream.imaging.polar import PolarView
from lastream.imaging.sampling import pixels_on_circle
from lastream.inspection.check import PartView
from lastream.inspection.checks.holes import holes_of, measure_holes
from lastream.measurement.holes import HoleRim, fit_pattern
from lastream.measurement.rings import RadialProfile
from lastream.measurement.teeth import Teeth, find_teeth
from lastream.teaching.limits import TaughtKey, teach_limits
from lastream.teaching.samples import Sample
from lastream.teaching.series import ReadingSeries, robust_sigma
from lastream.values.geometry import Circle
from lastream.values.measurement import Reading

MIN_AGREEMENT = 0.9  # the share of the parts that must show the same feature, for it to be taught

# Two holes belong to one pattern if their radii, and their distances from the part's centre, are this alike.
HOLE_RADIUS_TOLERANCE = 0.15  # a log ratio
PITCH_RADIUS_TOLERANCE = 0.03  # in part radii
MAX_SEED_HOLES = 500  # that are tried as the typical hole of a pattern
EVEN_SPACING_DEG = 2.0  # holes are evenly spaced if each step is this near to an equal share of the turn
MAX_HOLE_CONTRAST = 0.15  # a circle is a hole, not a ball, if its colour is within this share of white of the belt's

MIN_TIP_RADIUS = 0.9  # in part radii; teeth that end further in are not on the rim

MAX_RINGS = 4
MIN_RING_SLOPE = 6.0  # in levels a pixel; on a part that is larger than RING_SLOPE_RADIUS_PX, in proportion less
RING_SLOPE_RADIUS_PX = 100
# Of each pair, in pixels and in part radii, the larger applies.
MIN_RING_GAP_PX, MIN_RING_GAP = 6.0, 0.03  # from another ring, or from a rim
MAX_RING_SCATTER_PX, MAX_RING_SCATTER = 0.3, 0.004  # of a ring's radius, from part to part


class PartFeatures(NamedTuple):
    """The features that one part shows."""

    sample: Sample
    view: PartView
    holes: list[Circle]  # every circle off the part's centre, which may also be a ball or a boss
    spokes: np.ndarray  # from the part's centre to each of those, as complex numbers
    rims: list[HoleRim]  # each of those, traced as a hole
    teeth: Teeth | None
    profile: RadialProfile

    @classmethod
    def of(cls, sample: Sample, view: PartView, calibration: Calibration | None) -> "PartFeatures":
        holes, spokes = holes_of(view, calibration)
        rims = measure_holes(view, calibration, holes) if holes else []
        polar = PolarView(view.frame, view.pose)  # a new one, as hundreds of views would each keep their cached one
        return cls(sample, view, holes, spokes, rims, find_teeth(polar), RadialProfile.of(polar))

    def with_holes_near(self, pitch_radius_px: float, tolerance_px: float) -> "PartFeatures":
        """Keep only the holes that lie about this far from the part's centre."""
        kept = np.flatnonzero(np.abs(np.abs(self.spokes) - pitch_radius_px) < tolerance_px)
        return self._replace(
            holes=[self.holes[n] for n in kept], spokes=self.spokes[kept], rims=[self.rims[n] for n in kept]
        )


def teach_features(parts: Sequence[PartFeatures], rim_diameters_px: Sequence[float]) -> list[TaughtKey]:
    """Return the keys for holes, teeth and rings. The rims have their own limits, so none is taken for a ring."""
    teeth_keys = list(_teach_teeth(parts))
    limited_diameters_px = list(rim_diameters_px)
    if teeth_keys:
        all_teeth = [part.teeth for part in parts if part.teeth]
        tips_and_roots = [(teeth.tip_diameter.value, teeth.root_diameter.value) for teeth in all_teeth]
        limited_diameters_px.extend(np.median(tips_and_roots, axis=0))
    return [*_teach_holes(parts), *teeth_keys, *_teach_rings(parts, limited_diameters_px)]


def _agreed_count(counts: Sequence[int]) -> int:
    """Return the count that nearly all parts have, or 0 if there is none."""
    count, votes = Counter(counts).most_common(1)[0]
    return count if votes >= MIN_AGREEMENT * len(counts) else 0


def _limits(key: str, meaning: str, readings: list[tuple[Sample, Reading]], limited: str = "both") -> TaughtKey:
    """Fit limits to the readings, without the parts that have an outlier among them."""
    series = ReadingSeries.of(key, readings)
    strays = dict(series.strays(is_flaw=limited == "max"))
    return teach_limits(key, meaning, series.without(strays), limited)


def _teach_holes(parts: Sequence[PartFeatures]) -> Iterator[TaughtKey]:
    """Yield the keys for the pattern of holes or balls that has the most area. Any other is left to the appearance."""
    if sum(len(part.holes) for part in parts) < MIN_AGREEMENT * len(parts):
        return
    hole_radius_px, pitch_radius_px = _largest_pattern(parts)
    parts = [part.with_holes_near(pitch_radius_px, hole_radius_px) for part in parts]
    count = _agreed_count([len(part.holes) for part in parts])
    if not count:
        return
    complete = [part for part in parts if len(part.holes) == count]
    angles_deg = _uneven_angles_deg([part.spokes for part in complete])
    fits = [(part.sample, fit_pattern(part.holes, part.spokes, angles_deg)) for part in complete]
    are_holes = np.median([_contrast_with_belt(part) for part in complete]) < MAX_HOLE_CONTRAST
    section, noun = ("holes", "hole") if are_holes else ("balls", "ball or boss")
    yield TaughtKey(f"{section}.count", count, "On one pitch circle")

    diameters = []
    for part in complete:
        rims = part.rims if are_holes else [HoleRim.of_circle(ball) for ball in part.holes]
        diameters += [(part.sample, size) for rim in rims for size in (rim.least, rim.greatest)]
    yield _limits(f"{section}.diameter", f"Across each {noun}", diameters)
    pitch_circles = [(sample, fit.pitch_circle) for sample, fit in fits]
    yield _limits(f"{section}.pitch_circle", "Across the circle through them", pitch_circles)
    if count > 1:
        positions = [(sample, fit.position) for sample, fit in fits]
        yield _limits(f"{section}.position", "The diameter of the zone round each true place", positions, "max")
    if angles_deg:
        yield TaughtKey(f"{section}.angles_deg", angles_deg, "Their true places, at any turn and on either face")


def _largest_pattern(parts: Sequence[PartFeatures]) -> tuple[float, float]:
    """Return the hole radius and the pitch radius of the group of like holes that has the most area, in pixels."""
    radii = np.array([hole.radius for part in parts for hole in part.holes])
    pitch_radii = np.abs(np.concatenate([part.spokes for part in parts]))
    pitch_tolerance_px = 1 + PITCH_RADIUS_TOLERANCE * parts[0].view.pose.radius
    seeds = slice(None, None, len(radii) // MAX_SEED_HOLES + 1)
    is_alike = np.abs(np.log(radii[seeds, None] / radii)) < HOLE_RADIUS_TOLERANCE
    is_alike &= np.abs(pitch_radii[seeds, None] - pitch_radii) < pitch_tolerance_px
    members = is_alike[(is_alike @ radii**2).argmax()]
    return float(np.median(radii[members])), float(np.median(pitch_radii[members]))


def _uneven_angles_deg(spokes_by_part: Sequence[np.ndarray]) -> list[float]:
    """Return the usual angle of each hole from the first, or an empty list if the holes are evenly spaced."""
    angles = np.sort(np.degrees(np.angle(spokes_by_part)))
    count = angles.shape[1]
    steps = np.diff(angles, append=angles[:, :1] + 360)
    if np.median(np.abs(steps - 360 / count).max(axis=1)) < EVEN_SPACING_DEG:
        return []
    # A part may lie at any turn and on either face, so its steps are put in the order that best fits the first part's.
    orders = np.stack([np.roll(face, n, axis=1) for face in (steps, steps[:, ::-1]) for n in range(count)], axis=1)
    best_orders = np.abs(orders - steps[0]).sum(axis=2).argmin(axis=1)
    usual_steps = np.median(orders[np.arange(len(steps)), best_orders], axis=0)
    return [round(float(angle), 1) for angle in (usual_steps.cumsum() - usual_steps) * 360 / usual_steps.sum()]


def _contrast_with_belt(part: PartFeatures) -> float:
    """Return how far the colour inside the holes is from the colour round the part, as a share of white."""
    frame, pose = part.view.frame, part.view.pose
    inside = [pixels_on_circle(frame.image, complex(hole.x, hole.y), hole.radius / 2) for hole in part.holes]
    belt = pixels_on_circle(frame.image, complex(pose.x, pose.y), 1.2 * pose.radius)
    difference = np.median(np.concatenate(inside), axis=0) - np.median(belt, axis=0)
    return float(np.abs(difference).max() / frame.white_level)


def _teach_teeth(parts: Sequence[PartFeatures]) -> Iterator[TaughtKey]:
    """Yield the keys for teeth, if nearly all the parts have the same full set of them round the rim."""
    toothed = [(part.sample, part.teeth) for part in parts if part.teeth and _is_full_set(part.teeth, part.view.pose)]
    toothless_counts = [0] * (len(parts) - len(toothed))
    count = _agreed_count([teeth.present for _, teeth in toothed] + toothless_counts)
    if not count:
        return
    toothed = [(sample, teeth) for sample, teeth in toothed if teeth.present == count]
    yield TaughtKey("teeth.count", count, "Round the rim")
    for name, meaning in (("tip_diameter", "Through each tip"), ("root_diameter", "Through each root")):
        diameters = [(sample, size) for sample, teeth in toothed for size in teeth.extremes(name)]
        yield _limits(f"teeth.{name}", meaning, diameters)
    defects = [(sample, teeth.defect) for sample, teeth in toothed]
    yield _limits("teeth.defect", "How far any tooth's outline lies from the usual one", defects, "max")


def _is_full_set(teeth: Teeth, pose: Circle) -> bool:
    """Return whether no tooth is missing, and the tips wait_for_state the part's rim."""
    return teeth.present == teeth.pitches and teeth.tip_diameter.value > 2 * MIN_TIP_RADIUS * pose.radius


def _teach_rings(parts: Sequence[PartFeatures], limited_diameters_px: Sequence[float]) -> Iterator[TaughtKey]:
    """Yield one key for the steepest concentric edges that every part has, other than those that have limits."""
    part_radius_px = float(np.median([part.view.pose.radius for part in parts]))
    min_slope = MIN_RING_SLOPE * min(RING_SLOPE_RADIUS_PX / part_radius_px, 1)
    gap_px = max(MIN_RING_GAP_PX, MIN_RING_GAP * part_radius_px)
    max_scatter_px = max(MAX_RING_SCATTER_PX, MAX_RING_SCATTER * part_radius_px)
    radii = np.arange(0, 1.05 * part_radius_px)
    slopes = np.median([np.interp(radii, *part.profile) for part in parts], axis=0)
    taken_radii = [0.0, *(diameter / 2 for diameter in limited_diameters_px)]
    rings: list[TaughtKey] = []
    for n in np.argsort(-slopes, kind="stable"):
        if slopes[n] < min_slope or len(rings) == MAX_RINGS:
            break
        if min(abs(radii[n] - other) for other in taken_radii) < gap_px:
            continue
        taken_radii.append(radii[n])
        diameter_px = 2 * radii[n]
        found = [(part.sample, part.profile.ring_between(diameter_px - gap_px, diameter_px + gap_px)) for part in parts]
        readings = [(sample, reading) for sample, reading in found if reading]
        if len(readings) < len(parts):
            continue
        radius_scatter_px = robust_sigma(np.array([reading.value for _, reading in readings])) / 2
        if radius_scatter_px < max_scatter_px:
            rings.append(_limits("rings.diameters", "Across each concentric edge", readings))
    if rings:
        rings.sort(key=lambda ring: ring.value["min"])
        yield rings[0]._replace(value=[ring.value for ring in rings], seen="; ".join(ring.seen for ring in rings))
