"""Drawn gears and flanges of many kinds, each taught on good ones. One tooth or hole of a bad one has a fault.

Only the taught `teeth` or `holes` section judges, so that the look cannot make up for it.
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
from lastream.teaching.samples import Samples

TAUGHT, GOOD, EACH_FAULT = 20, 10, 2
FLAW_PX = 3.0
FALSE_REJECTS = 0.03

Shape = Callable[[np.ndarray, str], np.ndarray]  # from places and a fault to the signed distance, positive inside


class Kind(NamedTuple):
    radius_px: float
    count: int
    belt: float
    part: float
    noise_levels: float
    blur_px: float

    @classmethod
    def drawn(cls, rng: np.random.Generator, counts: Callable[[float], tuple[int, int]]) -> "Kind":
        radius, dark, contrast = rng.uniform(60, 170), rng.uniform(30, 70), rng.uniform(50, 150)
        belt, part = rng.permutation([dark, dark + contrast]).tolist()
        return cls(radius, int(rng.integers(*counts(radius))), belt, part, rng.uniform(1, 4), rng.uniform(0.6, 1.3))


def gear(kind: Kind) -> Shape:
    root, pitch = kind.radius_px, 2 * np.pi / kind.count
    height = min(0.6 * root * pitch, 0.2 * root)
    half_width = 0.25 * root * pitch

    def shape(z: np.ndarray, fault: str) -> np.ndarray:
        number = np.rint(np.angle(z) / pitch)
        own = z * np.exp(-1j * number * pitch)
        tip = root + height + FLAW_PX * (number == 0) * ((fault == "long") - (fault == "short"))
        flank = (
            half_width
            - 0.2 * (own.real - root - height / 2)
            - FLAW_PX * (number == 0) * (own.imag > 0) * (fault == "thin")
        )
        teeth = np.where((number == 0) & (fault == "missing"), -9, np.minimum(tip - own.real, flank - np.abs(own.imag)))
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
    reach, pitch = 0.68 * kind.radius_px, 2 * np.pi / kind.count
    radius = min(0.14 * kind.radius_px, 0.28 * reach * pitch)

    def shape(z: np.ndarray, fault: str) -> np.ndarray:
        number = np.rint(np.angle(z) / pitch)
        own = z * np.exp(-1j * number * pitch) - reach
        faulty = {
            "burr": np.maximum(np.abs(own) - radius, FLAW_PX - np.abs(own - 1j * radius)),
            "chip": np.minimum(np.abs(own) - radius, np.abs(own - 1j * radius) - FLAW_PX),
            "swarf": np.maximum(np.abs(own) - radius, 1.2 - np.abs(own.real)),
            "crumb": np.maximum(np.abs(own) - radius, FLAW_PX - np.abs(own)),
            "oval": np.abs(own + own.conj() * 0.75 / radius) - radius,
            "film": np.maximum(np.abs(own) - radius, 0),
        }
        holes = np.where(number == 0, faulty.get(fault, np.abs(own) - radius), np.abs(own) - radius)
        return np.asarray(np.minimum.reduce([holes, kind.radius_px - np.abs(z), np.abs(z) - 0.3 * kind.radius_px]))

    return shape


FAMILIES = {
    "teeth": (
        gear,
        lambda radius: (9, int(radius / 3)),
        ("missing", "short", "long", "thin", "burr", "swarf", "corner"),
    ),
    "holes": (flange, lambda _: (3, 11), ("burr", "chip", "swarf", "crumb", "oval", "film")),
}


def photograph(kind: Kind, shape: Shape, fault: str, rng: np.random.Generator) -> np.ndarray:
    """At any turn, under light that slopes by a tenth."""
    across = np.arange(-int(1.7 * kind.radius_px), int(1.7 * kind.radius_px))
    places = across + 1j * across[:, None] + complex(*rng.uniform(-8, 8, 2))
    cover = np.clip(shape(places * np.exp(2j * np.pi * rng.uniform()), fault) + 0.5, 0, 1)
    light = (kind.belt + cover * (kind.part - kind.belt)) * (1 + 0.05 * across / across[-1])
    light = cv2.GaussianBlur(light, (0, 0), kind.blur_px) + rng.normal(0, kind.noise_levels, light.shape)
    return np.asarray(np.rint(light).clip(0, 255), np.uint8)


def try_kind(key: str, seed: int, verbose: bool) -> Counter[tuple[str, bool]]:
    """How many parts with each fault did and did not pass. It is empty if the section was not taught."""
    rng, (draw, counts, faults) = np.random.default_rng(seed), FAMILIES[key]
    kind = Kind.drawn(rng, counts)
    shape, seen = draw(kind), Samples(Config(), TAUGHT)
    pipeline = Pipeline(seen.job)
    for number in range(TAUGHT):
        for part in pipeline.inspect(photograph(kind, shape, "", rng)).parts:
            seen.add(part, str(number))
    section, passed = getattr(learn(seen.samples, None).recipe, key), Counter[tuple[str, bool]]()
    if not section:
        print(f"{key} {seed} were not taught: {kind}")
        return passed
    pipeline = Pipeline({"part": {key: section}})
    for fault in [""] * GOOD + [*faults] * EACH_FAULT:
        parts = pipeline.inspect(photograph(kind, shape, fault, rng)).parts
        passes = [part.verdict for part in parts] == ["PASS"]
        passed[fault, passes] += 1
        if verbose and passes == bool(fault):
            print(f"{key} {seed}, {fault or 'good'}: {[part.detail or part.values for part in parts]}; {kind}")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kinds", type=int, default=20, help="of gear, and of flange")
    parser.add_argument("--seed", type=int, default=0, help="of the first kind")
    parser.add_argument("--verbose", action="store_true", help="print each wrong verdict")
    options, is_short = parser.parse_args(), False
    for key in FAMILIES:
        kinds = [try_kind(key, options.seed + n, options.verbose) for n in range(options.kinds)]
        passed = sum(kinds, Counter[tuple[str, bool]]())
        good = passed["", True] + passed["", False]
        escapes = {fault: count for (fault, passes), count in passed.items() if fault and passes}
        print(f"{key}: taught for {sum(map(bool, kinds))} of {len(kinds)} kinds")
        print(f"  {passed['', True]} of {good} good parts passed")
        print(f"  and {sum(escapes.values())} of {passed.total() - good} bad ones {escapes or ''}")
        is_short |= bool(escapes) or not all(kinds) or passed["", False] >= FALSE_REJECTS * good
    return int(is_short)


if __name__ == "__main__":
    sys.exit(main())
