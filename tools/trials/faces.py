"""How often the face and surface checks reject simulated parts, good and bad, and how long they take.

python -m tools.trials.faces [PARTS]    # of each kind in each condition; 40 by default
"""

import math
import sys
import time
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np

from lastream import Circle, Detector
from lastream.analysis.recognition.face import FaceCheck
from lastream.analysis.recognition.surface import SurfaceCheck
from lastream.imaging.template import MEASURES
from lastream.simulation.belt import Belt, BeltSettings
from lastream.simulation.settings import FACE_FAULTS

# The belt, and the diameter in the good part's picture, which is taken on the plain belt.
CONDITIONS: dict[str, tuple[dict[str, Any], float]] = {
    "plain": ({}, 80),
    "dim, noisy": ({"gain": 0.6, "noise_levels": 6}, 80),
    "bright, soft": ({"gain": 1.2, "blur_px": 1.2, "exposure": 0.25}, 80),
    "picture at 0.7": ({"colour": True}, 56),
    "picture at 1.5": ({}, 120),
    "discs": ({"bore_ratio": 0}, 80),
}


def parts(settings: dict[str, Any], diameter: float = 80) -> Iterator[tuple[np.ndarray, list[Circle], float]]:
    """A crop of each, the circles that the detector finds in it, and the true angle of its logo."""
    sizes: dict[str, Any] = {
        "min_diameter_px": diameter,
        "max_diameter_px": diameter,
        "width_px": 400,
        "height_px": 400,
    }
    belt = Belt(BeltSettings(**sizes, logo=True, start_fill=1, parts_in_view=9, **settings))
    half, detector = round(diameter / 2) + 6, Detector(warm_start=False)
    for index in count(0, 45):
        image = belt.render(index)
        for part, x, y in belt.placed(index):
            if half < x < 399 - half and half < y < 399 - half:
                crop = image[round(y) - half : round(y) + half, round(x) - half : round(x) + half].copy()
                rims = [each for each in detector.detect(crop) if math.dist(each[:2], (half, half)) < 3]
                yield crop, sorted(rims, key=lambda each: -each.radius), math.degrees(part.logo_rad or 0)


def main(number: int) -> None:
    print("Rejected of", number, "(least and greatest score):", *MEASURES, "surface")
    errors: list[float] = []
    times: dict[str, list[float]] = {name: [] for name in (*MEASURES, "surface")}
    for seed, (name, (belt, diameter)) in enumerate(CONDITIONS.items(), 1):
        good, _, good_deg = next(parts(belt if "bore_ratio" in belt else {}, diameter))
        for fault in ("", *FACE_FAULTS):
            bad = {"bad_share": 1, "faults": [fault]} if fault else {}
            sample = list(islice(parts({"seed": seed} | belt | bad), number))
            print(f"{name:15}{fault or 'good':14}", end="")
            for measure in MEASURES:
                check, start = FaceCheck(good, measure), time.thread_time()
                faces = [check.check(crop, *rims) for crop, rims, _ in sample]
                times[measure].append((time.thread_time() - start) / number)
                scores = [face.score for face in faces]
                print(f"{sum(bool(face.fault) for face in faces):4} ({min(scores):5.2f} {max(scores):4.2f})", end="")
                if not fault:
                    errors += [(f.angle_deg or 0) + good_deg - part[2] for f, part in zip(faces, sample, strict=True)]
            surface, start = SurfaceCheck(good), time.thread_time()
            found = [surface.check(crop, *rims) for crop, rims, _ in sample]
            times["surface"].append((time.thread_time() - start) / number)
            named = sum(each.blemishes[0].kind == fault for each in found if each.blemishes)
            print(f"{sum(not each.clean for each in found):4}", f"({named} by name)" if named else "")
    print(f"Greatest error of a good part's angle: {np.abs((np.array(errors) + 180) % 360 - 180).max():.2f} degrees")
    print("CPU ms a part:", ", ".join(f"{name} {1e3 * np.median(each):.1f}" for name, each in times.items()))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 40)
