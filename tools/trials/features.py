"""Teaches and judges drawn gears and flanges of many kinds. On a bad part, one tooth or one hole has a fault.

Only the taught `teeth` or `holes` section judges, so that the appearance check cannot make up for it.
Exits 1 if a bad part passes, a section is not taught, or 3 % of the good parts do not pass.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from lastream.config import Config
from lastream.pipeline import Pipeline
from lastream.teaching.learning import learn
from lastream.teaching.samples import SampleCollector

TAUGHT_PARTS = 20
GOOD_PARTS = 10
PARTS_PER_FAULT = 2
FLAW_PX = 3.0
MAX_FALSE_REJECT_SHARE = 0.03

Shape = Callable[[np.ndarray, str], np.ndarray]  # from positions and a fault to the signed distance, positive inside


class Kind(NamedTuple):
    radius_px: float
    count: int  # of teeth or holes
    belt_level: float
    part_level: float
    noise_levels: float
    blur_px: float

    @classmethod
    def at_random(cls, rng: np.random.Generator, counts: Callable[[float], tuple[int, int]]) -> "Kind":
        """`counts` gives the range of the number of teeth or holes for a radius."""
        radius = rng.uniform(60, 170)
        dark = rng.uniform(30, 70)
        contrast = rng.uniform(50, 150)
        belt, part = rng.permutation([dark, dark + contrast]).tolist()
        return cls(radius, int(rng.integers(*counts(radius))), belt, part, rng.uniform(1, 4), rng.uniform(0.6, 1.3))


def gear(kind: Kind) -> Shape:
    root = kind.radius_px
    pitch = 2 * np.pi / kind.count
    height = min(0.6 * root * pitch, 0.2 * root)
    half_width = 0.25 * root * pitch

    def shape(z: np.ndarray, fault: str) -> np.ndarray:
        tooth = np.rint(np.angle(z) / pitch)
        local = z * np.exp(-1j * tooth * pitch)  # rotated so that its tooth points along +x
        is_faulty = tooth == 0
        tip = root + height + is_faulty * {"long": FLAW_PX, "short": -FLAW_PX}.get(fault, 0)
        flank = half_width - 0.2 * (local.real - root - height / 2)
        if fault == "thin":
            flank -= FLAW_PX * (is_faulty & (local.imag > 0))
        teeth = np.minimum(tip - local.real, flank - np.abs(local.imag))
        if fault == "missing":
            teeth[is_faulty] = -9
        body = np.maximum(teeth, root - np.abs(z))
        if fault == "burr":
            body = np.maximum(body, FLAW_PX - np.abs(z - complex(root + height / 2, half_width)))
        if fault == "swarf":
            body = np.maximum(body, FLAW_PX + 1 - np.abs(z - root * np.exp(0.5j * pitch)))
        if fault == "corner":
            body = np.minimum(body, np.abs(z - complex(root + height, half_width - 0.1 * height)) - 1.5 * FLAW_PX)
        return np.asarray(np.minimum(body, np.abs(z) - 0.3 * root))

    return shape


def flange(kind: Kind) -> Shape:
    bolt_circle = 0.68 * kind.radius_px
    pitch = 2 * np.pi / kind.count
    radius = min(0.14 * kind.radius_px, 0.28 * bolt_circle * pitch)

    def shape(z: np.ndarray, fault: str) -> np.ndarray:
        hole = np.rint(np.angle(z) / pitch)
        local = z * np.exp(-1j * hole * pitch) - bolt_circle  # from the centre of the nearest hole
        good = np.abs(local) - radius
        faulty = {
            "burr": np.maximum(good, FLAW_PX - np.abs(local - 1j * radius)),
            "chip": np.minimum(good, np.abs(local - 1j * radius) - FLAW_PX),
            "swarf": np.maximum(good, 1.2 - np.abs(local.real)),
            "crumb": np.maximum(good, FLAW_PX - np.abs(local)),
            "oval": np.abs(local + local.conj() * 0.75 / radius) - radius,
            "film": np.maximum(good, 0),
        }
        holes = np.where(hole == 0, faulty.get(fault, good), good)
        return np.asarray(np.minimum.reduce([holes, kind.radius_px - np.abs(z), np.abs(z) - 0.3 * kind.radius_px]))

    return shape


# For each section of a recipe: the shape, the range of its count for a radius, and the faults.
FAMILIES = {
    "teeth": (
        gear,
        lambda radius: (9, int(radius / 3)),
        ("missing", "short", "long", "thin", "burr", "swarf", "corner"),
    ),
    "holes": (flange, lambda _: (3, 11), ("burr", "chip", "swarf", "crumb", "oval", "film")),
}


def photograph(kind: Kind, shape: Shape, fault: str, rng: np.random.Generator) -> np.ndarray:
    """Return a picture of a part at a random angle, under light that changes by a tenth across it."""
    across = np.arange(-int(1.7 * kind.radius_px), int(1.7 * kind.radius_px))
    positions = across + 1j * across[:, None] + complex(*rng.uniform(-8, 8, 2))
    cover = np.clip(shape(positions * np.exp(2j * np.pi * rng.uniform()), fault) + 0.5, 0, 1)
    light = (kind.belt_level + cover * (kind.part_level - kind.belt_level)) * (1 + 0.05 * across / across[-1])
    light = cv2.GaussianBlur(light, (0, 0), kind.blur_px) + rng.normal(0, kind.noise_levels, light.shape)
    return np.asarray(np.rint(light).clip(0, 255), np.uint8)


def try_kind(key: str, seed: int, verbose: bool) -> Counter[tuple[str, bool]]:
    """Count the verdicts on one kind of part, by (fault, passed). The count is empty if the section was not taught."""
    rng = np.random.default_rng(seed)
    make_shape, counts, faults = FAMILIES[key]
    kind = Kind.at_random(rng, counts)
    shape = make_shape(kind)
    seen = SampleCollector(Config(), TAUGHT_PARTS)
    pipeline = Pipeline(seen.job)
    for number in range(TAUGHT_PARTS):
        for part in pipeline.inspect(photograph(kind, shape, "", rng)).parts:
            seen.add(part, str(number))
    section = getattr(learn(seen.samples, None).recipe, key)
    passed = Counter[tuple[str, bool]]()
    if not section:
        print(f"{key} {seed} were not taught: {kind}")
        return passed
    pipeline = Pipeline({"part": {key: section}})
    for fault in [""] * GOOD_PARTS + [*faults] * PARTS_PER_FAULT:
        parts = pipeline.inspect(photograph(kind, shape, fault, rng)).parts
        passes = [part.verdict for part in parts] == ["PASS"]
        passed[fault, passes] += 1
        if verbose and passes == bool(fault):
            print(f"{key} {seed}, {fault or 'good'}: {[part.detail or part.values for part in parts]}; {kind}")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kinds", type=int, default=20, help="how many kinds of gear, and how many of flange")
    parser.add_argument("--seed", type=int, default=0, help="the first kind's seed")
    parser.add_argument("--verbose", action="store_true", help="print each wrong verdict")
    options = parser.parse_args()
    missed_target = False
    for key in FAMILIES:
        kinds = [try_kind(key, options.seed + n, options.verbose) for n in range(options.kinds)]
        passed = sum(kinds, Counter[tuple[str, bool]]())
        good = passed["", True] + passed["", False]
        escapes = {fault: count for (fault, passes), count in passed.items() if fault and passes}
        print(f"{key}: taught for {sum(map(bool, kinds))} of {len(kinds)} kinds")
        print(f"  {passed['', True]} of {good} good parts passed")
        print(f"  and {sum(escapes.values())} of {passed.total() - good} bad ones {escapes or ''}")
        missed_target |= bool(escapes) or not all(kinds) or passed["", False] >= MAX_FALSE_REJECT_SHARE * good
    return int(missed_target)


if __name__ == "__main__":
    sys.exit(main())
