"""Teaches limits on what nearly all the parts have besides their rims: holes or balls, teeth and rings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lastream.calibration.model import Calibration
from lastream.imaging.polar import PolarView
from lastream.imaging.sampling import pixels_on_circle
from lastream.inspection.check import PartView
from lastream.inspection.checks.holes import holes_of, rims_of
from lastream.measurement.holes import HoleRim, fit_pattern
from lastream.measurement.rings import RadialProfile
from lastream.measurement.teeth import Teeth, find_teeth
from lastream.teaching.limits import TaughtKey, teach_limits
from lastream.teaching.samples import Sample
from lastream.teaching.series import ReadingSeries, robust_sigma
from lastream.values.frame import Frame
from lastream.values.geometry import Circle
from lastream.values.measurement import Reading

AGREEMENT = 0.9  # share of the parts that must show the same feature, for it to be taught
SAME_HOLE, SAME_PITCH = 0.15, 0.03  # shares of a hole's radius and the part's
EVEN_DEG = 2.0
LIKE_BELT = 0.15  # a circle is a hole if its colour is within this share of white of the belt's
AT_RIM = 0.9  # teeth end further out than this share of the radius
RING_SLOPE, MOST_RINGS = 6.0, 4  # the first in levels a pixel, for a part with a radius of up to RING_RADIUS_PX
RING_RADIUS_PX = 100
RING_APART_PX, RING_APART = 6.0, 0.03  # between the radii of rings, and from a rim; the second in radii
STEADY_PX, STEADY = 0.3, 0.004  # the most scatter of a ring's radius; the second in radii


class Survey(NamedTuple):
    """What one part shows."""

    sample: Sample
    view: PartView
    holes: list[Circle]
    spokes: np.ndarray
    rims: list[HoleRim]  # of those circles, if they are holes
    teeth: Teeth | None
    profile: RadialProfile

    @classmethod
    def of(cls, sample: Sample, view: PartView, calibration: Calibration | None) -> "Survey":
        holes, spokes = holes_of(view, calibration)
        rims = rims_of(view, calibration, holes) if holes else []
        polar = PolarView(view.frame, view.pose)  # a new one, as hundreds of views would each keep their cached one
        return cls(sample, view, holes, spokes, rims, find_teeth(polar), RadialProfile.of(polar))


def teach_features(parts: Sequence[Survey], gauged_px: Sequence[float]) -> list[TaughtKey]:
    """`gauged_px` are the diameters of the rims that have limits of their own."""
    teeth = list(_teach_teeth(parts))
    circles = [(p.teeth.tip_diameter.value, p.teeth.root_diameter.value) for p in parts if p.teeth]
    rims = [*gauged_px, *(np.median(circles, axis=0) if teeth else ())]
    return [*_teach_holes(parts), *teeth, *_teach_rings(parts, rims)]


def _agreed(counts: Sequence[int]) -> int:
    """The count that nearly all parts have, or 0."""
    count, votes = Counter(counts).most_common(1)[0]
    return count if votes >= AGREEMENT * len(counts) else 0


def _limits(key: str, meaning: str, readings: list[tuple[Sample, Reading]], limited: str = "both") -> TaughtKey:
    series = ReadingSeries.of(key, readings)
    return teach_limits(key, meaning, series.without(dict(series.strays(limited == "max"))), limited)


def _teach_holes(parts: Sequence[Survey]) -> Iterator[TaughtKey]:
    """The pattern with the most area. Any other is left to the appearance."""
    radii = np.array([hole.radius for part in parts for hole in part.holes])
    reaches, play = np.abs(np.concatenate([part.spokes for part in parts])), 1 + SAME_PITCH * parts[0].view.pose.radius
    if len(radii) < AGREEMENT * len(parts):
        return
    some = slice(None, None, len(radii) // 500 + 1)
    alike = (np.abs(np.log(radii[some, None] / radii)) < SAME_HOLE) & (np.abs(reaches[some, None] - reaches) < play)
    members = alike[(alike @ radii**2).argmax()]
    radius, reach = float(np.median(radii[members])), float(np.median(reaches[members]))
    chosen = [np.flatnonzero(np.abs(np.abs(part.spokes) - reach) < radius) for part in parts]
    if not (count := _agreed([len(own) for own in chosen])):
        return
    whole = [
        (p, [p.holes[n] for n in own], p.spokes[own]) for p, own in zip(parts, chosen, strict=True) if len(own) == count
    ]
    angles = _uneven_angles([spokes for _, _, spokes in whole])
    fits = [(part.sample, fit_pattern(holes, spokes, angles)) for part, holes, spokes in whole]
    is_open = np.median([_unlikeness(part.view.frame, part.view.pose, holes) for part, holes, _ in whole]) < LIKE_BELT
    key, noun = ("holes", "hole") if is_open else ("balls", "ball or boss")
    yield TaughtKey(f"{key}.count", count, "On one pitch circle")
    rims = [
        (part.sample, part.rims[n] if is_open else HoleRim.of_circle(part.holes[n]))
        for part, own in zip(parts, chosen, strict=True)
        if len(own) == count
        for n in own
    ]
    sizes = [(sample, size) for sample, rim in rims for size in (rim.least, rim.greatest)]
    yield _limits(f"{key}.diameter", f"Across each {noun}", sizes)
    yield _limits(f"{key}.pitch_circle", "Across the circle through them", [(s, fit.pitch_circle) for s, fit in fits])
    if count > 1:
        meaning = "The diameter of the zone round each true place"
        yield _limits(f"{key}.position", meaning, [(s, fit.position) for s, fit in fits], "max")
    if angles:
        yield TaughtKey(f"{key}.angles_deg", angles, "Their true places, at any turn and on either face")


def _uneven_angles(patterns: Sequence[np.ndarray]) -> list[float]:
    """The usual angle of each hole from the first, or none if they are evenly spaced."""
    angles = np.sort(np.degrees(np.angle(patterns)))
    steps, count = np.diff(angles, append=angles[:, :1] + 360), angles.shape[1]
    if np.median(np.abs(steps - 360 / count).max(axis=1)) < EVEN_DEG:
        return []
    orders = np.stack([np.roll(way, n, axis=1) for way in (steps, steps[:, ::-1]) for n in range(count)], axis=1)
    usual = np.median(orders[np.arange(len(steps)), np.abs(orders - steps[0]).sum(axis=2).argmin(axis=1)], axis=0)
    return [round(float(angle), 1) for angle in (usual.cumsum() - usual) * 360 / usual.sum()]


def _unlikeness(frame: Frame, pose: Circle, holes: Sequence[Circle]) -> float:
    """The difference between the colour inside the holes and the colour round the part."""
    within = [pixels_on_circle(frame.image, complex(hole.x, hole.y), hole.radius / 2) for hole in holes]
    beyond = pixels_on_circle(frame.image, complex(pose.x, pose.y), 1.2 * pose.radius)
    return float(
        np.abs(np.median(np.concatenate(within), axis=0) - np.median(beyond, axis=0)).max() / frame.white_level
    )


def _teach_teeth(parts: Sequence[Survey]) -> Iterator[TaughtKey]:
    toothed = [
        (part.sample, teeth)
        for part in parts
        if (teeth := part.teeth)
        and teeth.present == teeth.pitches
        and teeth.tip_diameter.value > 2 * AT_RIM * part.view.pose.radius
    ]
    if count := _agreed([teeth.present for _, teeth in toothed] + [0] * (len(parts) - len(toothed))):
        toothed = [(sample, teeth) for sample, teeth in toothed if teeth.present == count]
        yield TaughtKey("teeth.count", count, "Round the rim")
        for name, meaning in (("tip_diameter", "Through each tip"), ("root_diameter", "Through each root")):
            yield _limits(
                f"teeth.{name}", meaning, [(s, size) for s, teeth in toothed for size in teeth.extremes(name)]
            )
        meaning = "How far any tooth's outline lies from the usual one"
        yield _limits("teeth.defect", meaning, [(s, teeth.defect) for s, teeth in toothed], "max")


def _teach_rings(parts: Sequence[Survey], rims_px: Sequence[float]) -> Iterator[TaughtKey]:
    """The steepest edges that every part has at one radius."""
    radius = float(np.median([part.view.pose.radius for part in parts]))
    radii, apart = np.arange(0, 1.05 * radius), max(RING_APART_PX, RING_APART * radius)
    slopes = np.median([np.interp(radii, *part.profile) for part in parts], axis=0)
    taken = [0.0, *(diameter / 2 for diameter in rims_px)]
    rings: list[TaughtKey] = []
    for n in np.argsort(-slopes, kind="stable"):
        if slopes[n] < RING_SLOPE * min(RING_RADIUS_PX / radius, 1) or len(rings) == MOST_RINGS:
            break
        if min(abs(radii[n] - other) for other in taken) < apart:
            continue
        taken.append(radii[n])
        found = [(part.sample, part.profile.ring_between(2 * radii[n] - apart, 2 * radii[n] + apart)) for part in parts]
        readings = [(sample, reading) for sample, reading in found if reading]
        scatter = robust_sigma(np.array([reading.value for _, reading in readings] or [0])) / 2
        if len(readings) == len(parts) and scatter < max(STEADY_PX, STEADY * radius):
            rings.append(_limits("rings.diameters", "", readings))
    if rings := sorted(rings, key=lambda ring: ring.value["min"]):
        seen = "; ".join(ring.seen for ring in rings)
        yield rings[0]._replace(
            value=[ring.value for ring in rings], meaning="Across each edge that runs round", seen=seen
        )
