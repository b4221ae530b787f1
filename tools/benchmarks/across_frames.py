"""What learning across frames earns on videos. `ablation.py` runs it.

The truth is what a cold search of every frame finds in five frames running, and a miss is one such circle in one frame.
Times are of a whole `Detector.detect` on one thread, and the least of three seeds. Misses are their mean.
"""

import time
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np

import lastream
from lastream.detection import attention, finder
from lastream.imaging.pyramid import Pyramid

MOST_FRAMES, LASTING_FRAMES, SEEDS = 600, 5, range(3)
BUDGETS = (0.0, 0.08, 0.25)
BUSY_CLUTTER = 50  # mean of the half-resolution tiles, above which the fixed schedule scans a third of them

Outcome = tuple[float, float]  # ms for a frame, and % missed


class NoRewards(attention.Attention):
    """Remembers clutter and change, but its probabilities stay as they began."""

    def learn(self, rims: np.ndarray) -> None:
        self.rate = 0.0
        super().learn(rims)


class Uniform(NoRewards):
    """Treats the tiles of a level alike. It keeps only their mean clutter, which sets the budget and the floor."""

    def learn(self, rims: np.ndarray) -> None:
        super().learn(rims)
        self.tiles["has_changed"] = True
        for grid in self.grids:
            grid["clutter"] = grid["clutter"].mean()


class FixedSchedule(Uniform):
    """Bands of rows in turn: a third of half resolution, coarser levels every third frame, full resolution slowly."""

    def draw(self, pyramid: Pyramid, hints: np.ndarray, actions: np.ndarray, rng: np.ndarray) -> list[int]:
        self.frame += 1
        for level, grid in enumerate(self.grids):
            period = 3 if level == 1 and grid["clutter"][0, 0] > BUSY_CLUTTER else grid["patience"][0, 0]
            turn = level % period if level > 1 else grid["row"] * period // len(grid)
            grid["drawn"] = turn == self.frame % period
        return [np.count_nonzero(grid["drawn"]) for grid in self.grids]


def read(path: str) -> list[np.ndarray]:
    video, frames = cv2.VideoCapture(path), []
    while len(frames) < MOST_FRAMES and (frame := video.read()[1]) is not None:
        frames.append(frame)
    if len(frames) < LASTING_FRAMES:
        raise SystemExit(f"{path} is not a photograph, or a video of {LASTING_FRAMES} frames or more")
    return frames


def as_rows(circles: list[lastream.Circle]) -> np.ndarray:
    return np.array([circle[:3] for circle in circles]).reshape(-1, 3)


def matches(circles: np.ndarray, others: np.ndarray, reach: float) -> np.ndarray:
    """For each pair, whether they are of one size and within `reach` radii."""
    x, y, radius = circles.T[..., None]
    is_near = np.hypot(x - others[:, 0], y - others[:, 1]) < 1 + reach * radius
    return is_near & (abs(radius - others[:, 2]) < 1 + 0.1 * radius)


def lasting(found: list[np.ndarray]) -> list[np.ndarray]:
    def run_lengths(frames: list[np.ndarray]) -> list[np.ndarray]:
        lengths = [np.ones(len(frames[0]))]
        for now, before in zip(frames[1:], frames, strict=False):
            lengths.append(1 + (matches(now, before, 1.0) * lengths[-1]).max(1, initial=0))
        return lengths

    runs = zip(found, run_lengths(found), run_lengths(found[::-1])[::-1], strict=True)
    return [circles[since + until > LASTING_FRAMES] for circles, since, until in runs]


def run(frames: list[np.ndarray], truth: list[np.ndarray], min_radius: float, seed: int) -> Outcome:
    detector = lastream.Detector(min_radius, seed=seed)
    detector.detect(frames[0])
    start = time.process_time()
    found = [detector.detect(frame) for frame in frames[1:]]
    ms = 1e3 * (time.process_time() - start) / len(found)
    missed = sum((~matches(true, as_rows(ours), 0.2).any(1)).sum() for true, ours in zip(truth[1:], found, strict=True))
    return ms, 100 * missed / max(sum(map(len, truth[1:])), 1)


def report(videos: list[str]) -> None:
    cv2.setNumThreads(1)
    cases = {
        "Learning": (attention.Attention, attention.BUDGET),
        "No rewards": (NoRewards, attention.BUDGET),
        **{f"Uniform, budget {budget:g}": (Uniform, budget) for budget in BUDGETS},
        "Fixed schedule": (FixedSchedule, 0.0),
    }
    print(f"| ms / % missed | Lasting circles | Cold ms | {' | '.join(cases)} |\n" + "|---" * (len(cases) + 3) + "|")
    for video in videos:
        path, radius = (video, "8") if Path(video).exists() or ":" not in video else video.rsplit(":", 1)
        frames, cold = read(path), lastream.Detector(float(radius), warm_start=False)
        start = time.process_time()
        found = [as_rows(cold.detect(frame)) for frame in frames]
        cold_ms, truth = 1e3 * (time.process_time() - start) / len(frames), lasting(found)
        outcomes: dict[str, list[Outcome]] = {name: [] for name in cases}
        for seed in SEEDS:
            for name, (kind, budget) in cases.items():
                with patch.object(finder, "Attention", kind), patch.object(attention, "BUDGET", budget):
                    outcomes[name].append(run(frames, truth, float(radius), seed))
        cells = [f"{np.min(runs, 0)[0]:.2f} / {np.mean(runs, 0)[1]:.1f}" for runs in outcomes.values()]
        print(f"| {video} | {sum(map(len, truth))} | {cold_ms:.1f} | {' | '.join(cells)} |", flush=True)
