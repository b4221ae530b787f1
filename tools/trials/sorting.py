"""Trains on simulated pictures, then sorts a simulated belt through the whole pipeline with each classifier.

    python -m tools.trials.sorting [--parts 1000] [--seed 1] [--set colour=true ...]
    python -m tools.trials.sorting --examples DIR      # only write the pictures, for `lastream train DIR`

The belt carries washers, nuts and bolts, and plates that were never taught. Both classifiers see the same features.
"""

import argparse
import math
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

import cv2

from lastream.analysis.recognition.classifier import Classifier, ClassModel, IdentifySettings
from lastream.analysis.recognition.features import Features
from lastream.analysis.recognition.training import train
from lastream.config import Config
from lastream.pipeline import Pipeline
from lastream.simulation.belt import Belt, BeltSettings
from lastream.values.frame import Frame
from lastream.values.part import UNKNOWN_CLASS, Part

TAUGHT = ("washer", "nut", "bolt")
MIXED = {"bad_share": 0.7, "faults": ("nut", "nut", "nut", "bolt", "bolt", "bolt", "plate")}
BELT = {"width_px": 640, "height_px": 480, "parts_in_view": 12, "speed_px_per_frame": 16}


def write_examples(folder: Path, count: int = 30, **options: object) -> None:
    """Write a folder of pictures of single parts for each class. They have no motion blur, unlike the belt's."""
    seed = int(str(options.pop("seed", 0)))
    for kind, name in enumerate(TAUGHT):
        fault = {} if name == "washer" else {"bad_share": 1, "faults": (name,)}
        alone = {"layout": "even", "pitch_px": 200, "speed_px_per_frame": 200, "speed_ripple": 0, "exposure": 0}
        view = {"width_px": 400, "height_px": 128, "start_fill": 1, "seed": 1000 + 3 * seed + kind}
        belt = Belt(BeltSettings.model_validate(options | alone | view | fault))
        (folder / name).mkdir(parents=True)
        for index in range(count):
            x = round(min(belt.placed(index), key=lambda placed: abs(placed.x - 200)).x)
            cv2.imwrite(str(folder / name / f"{index:02}.png"), belt.render(index)[:, x - 64 : x + 64])


def sorted_parts(model: ClassModel, belt: Belt) -> Iterator[tuple[str, Part]]:
    """Yield the true class and the record of each part that crosses the line."""
    pipeline = Pipeline(Config(identify=IdentifySettings(model=model)))
    for index in range(belt.settings.frames or 10**9):
        for part in pipeline.step(Frame(belt.render(index), index, index / 60)).parts:
            if part.crossed:
                position = (part.x_px, part.y_px)
                nearest = min(belt.placed(part.frame), key=lambda placed: math.dist(placed[1:], position))
                yield nearest.part.fault or "washer", part


def answer(classifier: Classifier, part: Part) -> str:
    """Return the class that another classifier gives a part, from the features that the pipeline measured."""
    cells = {name.removesuffix("_px"): value for name, value in part.observations[0].values.items()}
    if "area" not in cells:
        return UNKNOWN_CLASS
    return classifier.classify(Features(*(float(cells[name]) for name in Features._fields))).name


def report(method: str, counts: Mapping[tuple[str, str], int]) -> None:
    taught = sum(count for (truth, _), count in counts.items() if truth in TAUGHT)
    right = sum(counts.get((name, name), 0) for name in TAUGHT)
    plates = sum(counts.values()) - taught
    wrong = {}
    for (truth, given), count in counts.items():
        expected = truth if truth in TAUGHT else UNKNOWN_CLASS
        if given != expected:
            wrong[truth, given] = count
    print(f"{method}: {right} of {taught} right ({right / taught:.2%});", end=" ")
    print(f"{counts.get(('plate', UNKNOWN_CLASS), 0)} of {plates} plates unknown; wrong: {wrong or 'none'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", type=int, default=1200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE", help="settings of the simulator")
    parser.add_argument("--examples", type=Path)
    arguments = parser.parse_args()
    options = dict(pair.split("=") for pair in arguments.set) | {"seed": arguments.seed}
    if arguments.examples:
        write_examples(arguments.examples, **options)
        return
    with tempfile.TemporaryDirectory() as folder:
        write_examples(Path(folder), **options)
        model = train(folder).model
    nearest_mean = Classifier(model, "nearest_mean")
    counts: dict[str, Counter[tuple[str, str]]] = {"bayes": Counter(), "nearest_mean": Counter()}
    belt = Belt(BeltSettings.model_validate(BELT | MIXED | options))
    for truth, part in islice(sorted_parts(model, belt), arguments.parts):
        counts["bayes"][truth, str(part.class_name)] += 1
        counts["nearest_mean"][truth, answer(nearest_mean, part)] += 1
    for method, tally in counts.items():
        report(method, tally)


if __name__ == "__main__":
    main()
