"""`teach` with no configuration on sets of real pictures, beside PatchCore. Run it on an otherwise idle machine.

    uv run --with torch --with safetensors --with huggingface_hub python -m tools.benchmarks.appearance [--deep] SET...

A set is a folder with `teach`, `good` and `bad`, each of pictures of one part. Scoring is timed on one thread.
PatchCore (Roth et al., 2022) has layers 2 and 3 of a ResNet-18 at 224 px, and keeps 5 % of the taught patches.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from scipy.stats import mannwhitneyu
from torch.nn import functional

import lastream
from lastream.config.job import Job
from lastream.teaching.job_file import model_path
from lastream.teaching.samples import gather_stills, sort_by_size
from tools.benchmarks.belts import table

ROUNDS = 3
TIMED_PICTURES = 40  # pictures in each round
IMAGENET_MEAN, IMAGENET_SPREAD = np.array([123.7, 116.3, 103.5]), np.array([58.4, 57.1, 57.4])


class PatchCore:
    """The peer. It keeps a greedy coreset of the taught patches, and scores a picture by its most distant patch."""

    def __init__(self, images: Sequence[np.ndarray]) -> None:
        self._weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
        patches = torch.cat([self._patches(image) for image in images])
        projected = patches @ torch.randn(patches.shape[1], 64, generator=torch.Generator().manual_seed(0))
        norms = projected.square().sum(1)
        nearest = torch.full([len(patches)], torch.inf)  # each patch's squared distance to the coreset
        kept = [0]
        for _ in range(len(patches) // 20 - 1):
            to_last = torch.addmv(norms + norms[kept[-1]], projected, projected[kept[-1]], alpha=-2)
            nearest = torch.minimum(nearest, to_last)
            kept.append(int(nearest.argmax()))
        self._memory = patches[kept]

    def score(self, image: np.ndarray) -> float:
        return float(torch.cdist(self._patches(image), self._memory).amin(1).max())

    def _layer(self, x: torch.Tensor, convolution: str, normalisation: str, stride: int = 1) -> torch.Tensor:
        weights = self._weights[convolution + ".weight"]
        statistics = [
            self._weights[f"{normalisation}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")
        ]
        return functional.batch_norm(functional.conv2d(x, weights, None, stride, weights.shape[2] // 2), *statistics)

    def _patches(self, image: np.ndarray) -> torch.Tensor:
        small = cv2.cvtColor(cv2.resize(image, (224, 224), interpolation=cv2.INTER_AREA), cv2.COLOR_BGR2RGB)
        x = torch.tensor((small - IMAGENET_MEAN) / IMAGENET_SPREAD, dtype=torch.float32).movedim(2, 0).unsqueeze(0)
        x = functional.max_pool2d(self._layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
        maps = []
        for name in (f"layer{stage}.{block}." for stage in (1, 2, 3) for block in (0, 1)):
            halves = name + "downsample.0.weight" in self._weights
            shortcut = self._layer(x, name + "downsample.0", name + "downsample.1", 2) if halves else x
            inner = self._layer(x, name + "conv1", name + "bn1", 1 + halves).relu()
            x = (shortcut + self._layer(inner, name + "conv2", name + "bn2")).relu()
            if name in ("layer2.1.", "layer3.1."):
                maps.append(functional.interpolate(functional.avg_pool2d(x, 3, 1, 1), 28))
        return torch.cat(maps, 1).reshape(-1, 28 * 28).T


def auroc(good: Sequence[float], bad: Sequence[float]) -> str:
    return f"{mannwhitneyu(bad, good).statistic / len(good) / len(bad):.3f}"


def mean_ms(work: Callable[[Any], object], items: Sequence[Any]) -> float:
    start = time.perf_counter()
    for item in items:
        work(item)
    return 1e3 * (time.perf_counter() - start) / len(items)


def passed_of(pictures: Sequence[Sequence[lastream.Part]]) -> str:
    """Return how many pictures show parts and only passing ones, as the table gives it."""
    passed = sum({part.verdict for part in parts} == {"PASS"} for parts in pictures)
    return f"{passed} of {len(pictures)}"


def worst_scores(pictures: Sequence[Sequence[lastream.Part]]) -> list[float]:
    return [max((part.values["appearance_score"] for part in parts), default=np.inf) for parts in pictures]


def measure(folder: Path, job_file: Path, options: Sequence[str]) -> list[str]:
    """Return the table's row for one set."""
    paths = {kind: sorted((folder / kind).iterdir()) for kind in ("teach", "good", "bad")}
    images = {kind: [cv2.imread(str(path)) for path in own] for kind, own in paths.items()}
    command = [sys.executable, "-m", "lastream", "teach", folder / "teach"]
    start = time.perf_counter()
    subprocess.run([*command, *options, "--out", job_file, "--overwrite"], check=True, capture_output=True)
    teach_s = time.perf_counter() - start
    pipeline = lastream.Pipeline(job_file)
    peer = PatchCore(images["teach"])
    good, bad = ([pipeline.inspect(image).parts for image in images[kind]] for kind in ("good", "bad"))
    passed = passed_of(good), passed_of(bad)
    job = Job.of(job_file)
    check = job.rules.checks[-1]
    samples, _ = gather_stills(paths["good"][:TIMED_PICTURES], job.config, TIMED_PICTURES)
    views = [sample.view for sample in sort_by_size(samples).parts]
    times = [
        (mean_ms(check.examine, views), mean_ms(peer.score, images["good"][:TIMED_PICTURES])) for _ in range(ROUNDS)
    ]
    own_ms, peer_ms = np.min(times, axis=0)
    peer_scores = ([peer.score(image) for image in images[kind]] for kind in ("good", "bad"))
    areas = auroc(worst_scores(good), worst_scores(bad)), auroc(*peer_scores)
    costs = f"{own_ms:.2f} / {peer_ms:.0f}", f"{peer_ms / own_ms:.3g}", f"{teach_s:.1f}"
    size_mb = model_path(job_file).stat().st_size / 1e6
    return [folder.name, str(len(paths["teach"])), *passed, " / ".join(areas), *costs, f"{size_mb:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--deep", action="store_true", help="teach with that option")
    given = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        rows = [measure(folder, Path(scratch) / "job.yaml", ["--deep"] * given.deep) for folder in given.sets]
    columns = ["Set", "Taught", "Good passed", "Bad passed", "AUROC, ours / PatchCore", "ms a part", "Times as fast"]
    print(table([*columns, "Teaching, s", "Model, MB"], rows))


if __name__ == "__main__":
    main()
