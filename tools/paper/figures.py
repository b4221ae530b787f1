"""Draws the pictures of docs/paper.md, after the paper's Figs. 4 and 9.

uv run --group bench python -m tools.paper.figures [FOLDER]
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Arc
from matplotlib.patches import Circle as Ring

from lastream import approximate
from lastream.analysis.classic.paper import Automaton, sample_points
from lastream.analysis.classic.problem import make_problem
from lastream.detector import edge_map
from tools.paper.scenes import KINDS, Canvas, render

COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7")
CYCLES_SHOWN = 12_000
CYCLES_PER_SAMPLE = 25
DPI = 90


def show(axes: Axes, image: np.ndarray, title: str) -> None:
    axes.imshow(image, cmap="gray", vmin=-250, vmax=215)
    axes.set(title=title, xticks=[], yticks=[])
    axes.autoscale(False)


def learning_history(automaton: Automaton) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Return the sampled cycles, the actions that were ever rewarded, and their probabilities by [cycle, action]."""
    cycles, snapshots = [], []
    for cycle in range(CYCLES_PER_SAMPLE, CYCLES_SHOWN + 1, CYCLES_PER_SAMPLE):
        automaton.learn(cycle)
        cycles.append(automaton.cycles)
        snapshots.append(automaton.tried())
    actions = snapshots[-1][0]
    history = np.zeros((len(cycles), actions.size))
    for row, (tried, probabilities) in zip(history, snapshots, strict=True):
        row[np.searchsorted(actions["triplet"], tried["triplet"])] = probabilities
    return cycles, actions, history


def probabilities_figure() -> Figure:
    image, _ = render(KINDS["shapes"], 0)
    sample = sample_points(make_problem(edge_map(image), 8, None, seed=0))
    automaton = Automaton(sample)
    cycles, actions, history = learning_history(automaton)
    figure = Figure(figsize=(12, 3.3), layout="constrained")
    picture, plot = figure.subplots(1, 2)
    show(picture, image, f"{sample.x.size} sampled edge points make {automaton.action_count:,} actions")
    picture.plot(sample.x, sample.y, "k.", markersize=3)
    leaders = np.argsort(-history.max(axis=0))[: len(COLOURS)]
    for leader, colour in zip(leaders, COLOURS, strict=True):
        plot.plot(cycles, history[:, leader], color=colour, label=f"action with β = {actions[leader]['beta']:.2f}")
    plot.plot(cycles, 1 - history.sum(axis=1), "k--", label="all not yet tried")
    plot.plot(cycles, np.delete(history, leaders, axis=1).sum(axis=1), color="grey", label="all others tried")
    plot.set(xlabel="cycle k", ylabel="probability p(k)", title="Probabilities of the actions", xlim=(0, cycles[-1]))
    figure.legend(loc="outside right center", frameon=False)
    x, y, radius = automaton.solution()
    picture.add_patch(Ring((x, y), radius, fill=False, color=COLOURS[0], linewidth=2))
    return figure


def curves() -> dict[str, np.ndarray]:
    def spiral(dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
        angle = np.arctan2(dy, dx)
        return np.maximum(np.abs(np.hypot(dx, dy) - 100 - 24 * angle) - 0.8, 100 * (np.abs(angle) - 2.3))

    arc, ellipse = (Canvas(400, 340, np.random.default_rng(3)) for _ in range(2))
    arc.paint(180, 130, 170, spiral)
    ellipse.ellipse(200, 170, 140, 100)
    return {"An arc of a spiral": arc.pixels.astype(np.uint8), "An ellipse": ellipse.pixels.astype(np.uint8)}


def approximation_figure() -> Figure:
    figure = Figure(figsize=(9, 4.3), layout="constrained")
    for axes, (name, image), count in zip(figure.subplots(1, 2), curves().items(), (2, 4), strict=True):
        circles = approximate(image, count)
        show(axes, image, f"{name}, by {len(circles)} circles")
        for circle, colour in zip(circles, COLOURS, strict=False):
            centre = (circle.x, circle.y)
            diameter = 2 * circle.radius
            axes.add_patch(Ring(centre, circle.radius, fill=False, color=colour, linewidth=0.7, linestyle=":"))
            for start, end in circle.arcs:
                axes.add_patch(Arc(centre, diameter, diameter, theta1=start, theta2=end, color=colour, linewidth=2.5))
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parents[2] / "docs")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    probabilities_figure().savefig(folder / "paper-probabilities.png", dpi=DPI)
    approximation_figure().savefig(folder / "paper-approximation.png", dpi=DPI)


if __name__ == "__main__":
    main()
