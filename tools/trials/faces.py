"""How often the face and surface checks reject simulated parts, good and bad, and how long they take.

python -m tools.trials.faces [PARTS]    # of each kind in each condition; 40 by default
"""

import math
import sys
import time
from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from lastream import Circle, Detector
from lastream.analysis.recognition.face import FaceCheck
from lastream.analysis.recognition.surface import SurfaceCheck
from lastream.imaging.template import MEASURES
from lastream.simulation.belt import Belt, BeltSettings
from lastream.simulation.settings import FACE_FAULTS

# For each condition: the belt's settings, and the part's diameter in the reference picture, which has plain light.
CONDITIONS: dict[str, tuple[dict[str, Any], float]] = {
    "plain": ({}, 80),
    "dim, noisy": ({"gain": 0.6, "noise_levels": 6}, 80),
    "bright, soft": ({"gain": 1.2, "blur_px": 1.2, "exposure": 0.25}, 80),
    "picture at 0.7": ({"colour": True}, 56),
    "picture at 1.5": ({}, 120),
    "discs": ({"bore_ratio": 0}, 80),
}


class Sample(NamedTuple):
    crop: np.ndarray
    rims: list[Circle]  # that the detector finds in it, largest first
    logo_deg: float  # the true angle


def samples(settings: dict[str, Any], diameter: float = 80) -> Iterator[Sample]:
    """Yield crops of single parts from a simulated belt, without end."""
    sizes: dict[str, Any] = {"min_diameter_px": diameter, "max_diameter_px": diameter}
    belt = Belt(
        BeltSettings(width_px=400, height_px=400, logo=True, start_fill=1, parts_in_view=9, **sizes, **settings)
    )
    half = round(diameter / 2) + 6
    detector = Detector(warm_start=False)
    for index in count(0, 45):
        image = belt.render(index)
        for part, x, y in belt.placed(index):
            if half < x < 399 - half and half < y < 399 - half:
                crop = image[round(y) - half : round(y) + half, round(x) - half : round(x) + half].copy()
                rims = [each for each in detector.detect(crop) if math.dist(each[:2], (half, half)) < 3]
                yield Sample(crop, sorted(rims, key=lambda each: -each.radius), math.degrees(part.logo_rad or 0))


def timed(check: FaceCheck | SurfaceCheck, parts: list[Sample], times_s: list[float]) -> list[Any]:
    """Return the check's result for each part, and append its mean processor time to `times_s`."""
    start = time.thread_time()
    results = [check.check(part.crop, *part.rims) for part in parts]
    times_s.append((time.thread_time() - start) / len(parts))
    return results


def main(number: int) -> None:
    print("Rejected of", number, "(least and greatest score):", *MEASURES, "surface")
    angle_errors: list[float] = []
    times_s: dict[str, list[float]] = {name: [] for name in (*MEASURES, "surface")}
    for seed, (name, (belt, diameter)) in enumerate(CONDITIONS.items(), 1):
        reference = next(samples(belt if "bore_ratio" in belt else {}, diameter))
        for fault in ("", *FACE_FAULTS):
            bad = {"bad_share": 1, "faults": [fault]} if fault else {}
            parts = list(islice(samples({"seed": seed} | belt | bad), number))
            print(f"{name:15}{fault or 'good':14}", end="")
            for measure in MEASURES:
                faces = timed(FaceCheck(reference.crop, measure), parts, times_s[measure])
                scores = [face.score for face in faces]
                print(f"{sum(bool(face.fault) for face in faces):4} ({min(scores):5.2f} {max(scores):4.2f})", end="")
                if not fault:
                    for face, part in zip(faces, parts, strict=True):
                        angle_errors.append((face.angle_deg or 0) + reference.logo_deg - part.logo_deg)
            surfaces = timed(SurfaceCheck(reference.crop), parts, times_s["surface"])
            named = sum(each.blemishes[0].kind == fault for each in surfaces if each.blemishes)
            print(f"{sum(not each.clean for each in surfaces):4}", f"({named} by name)" if named else "")
    worst_deg = np.abs((np.array(angle_errors) + 180) % 360 - 180).max()
    print(f"Greatest error of a good part's angle: {worst_deg:.2f} degrees")
    print("CPU ms a part:", ", ".join(f"{name} {1e3 * np.median(each):.1f}" for name, each in times_s.items()))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 40)
