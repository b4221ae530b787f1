"""A picture of the examples and their classes. OpenCV draws it, so that training needs no plotting library."""

from collections.abc import Sequence

import cv2
import numpy as np

from lastream.analysis.recognition.classifier import LINEAR, Classifier, Model, coordinates, expected_covariance
from lastream.analysis.recognition.training import Training
from lastream.pipeline.overlay import style
from lastream.values.part import UNKNOWN_CLASS

SIDE, LEFT, TOP, BELOW, GAP = 340, 64, 40, 52, 16
KEY_WIDTH, KEY_HEIGHT = 200, 22
MOST_PANELS, TICKS = 3, 5
COLOURS = ((233, 180, 86), (0, 159, 230), (115, 200, 0), (167, 121, 204), (66, 228, 240), (60, 94, 233), (240,) * 3)
MARKERS = (cv2.MARKER_SQUARE, cv2.MARKER_TRIANGLE_UP, cv2.MARKER_DIAMOND, cv2.MARKER_CROSS, cv2.MARKER_TRIANGLE_DOWN)
CIRCLE = np.column_stack([np.cos(turn := np.linspace(0, 2 * np.pi, 90)), np.sin(turn)])


def draw_feature_space(training: Training) -> np.ndarray:
    """The features in pairs, the most discriminating first. An object outside every ellipse is unknown."""
    model, pairs = training.model, _pairs(training.model)
    names = [*model.names, *{trial.truth for trial in training.trials} & {UNKNOWN_CLASS}]
    panel_width = LEFT + SIDE + GAP
    in_row = len(pairs) * panel_width // KEY_WIDTH
    height = TOP + SIDE + BELOW + KEY_HEIGHT * -(-len(names) // in_row) + GAP
    image = np.full((height, len(pairs) * panel_width + GAP, 3), style.PANEL, np.uint8)
    for number, pair in enumerate(pairs):
        _draw_panel(image, number * panel_width + LEFT, training, pair, names)
    for number, name in enumerate(names):
        row, column = divmod(number, in_row)
        x, y = 2 * GAP + column * KEY_WIDTH, TOP + SIDE + BELOW + GAP + row * KEY_HEIGHT
        _mark(image, (x, y - 5), number)
        style.put_text(image, style.shortened(name, 11, KEY_WIDTH - 2 * GAP), x + 12, y, 11, style.INK)
    return image


def _pairs(model: Model) -> list[list[int]]:
    """Ranked by Fisher's ratio. An odd one out is paired with the best."""
    within = np.mean([np.diag(expected_covariance(taught, model.features)) for taught in model.classes], axis=0)
    ranked = np.argsort(-np.var([taught.mean for taught in model.classes], axis=0) / within, kind="stable").tolist()
    ranked += ranked[: len(ranked) % 2]
    return [ranked[first : first + 2] for first in range(0, len(ranked), 2)][:MOST_PANELS]


def _draw_panel(image: np.ndarray, left: int, training: Training, pair: list[int], names: Sequence[str]) -> None:
    model, bound = training.model, Classifier(training.model).bound
    features = [model.features[axis] for axis in pair]
    points = np.array([coordinates(trial.example.features, features) for trial in training.trials])
    ellipses = []
    for taught in model.classes:
        variances, axes = np.linalg.eigh(expected_covariance(taught, model.features)[np.ix_(pair, pair)])
        ellipses.append(np.array(taught.mean)[pair] + bound * (CIRCLE * np.sqrt(variances.clip(0))) @ axes.T)
    everything = np.vstack([points, *ellipses])
    low, span = everything.min(axis=0) - 0.04 * np.ptp(everything, axis=0), 1.08 * np.ptp(everything, axis=0)

    def to_pixels(values: np.ndarray) -> np.ndarray:
        return np.rint((values - low) / span * (SIDE, -SIDE) + (left, TOP + SIDE)).astype(np.int32)

    _draw_axes(image, left, features, low, span)
    for number, ellipse in enumerate(ellipses):
        cv2.polylines(image, [to_pixels(ellipse)], True, COLOURS[number % len(COLOURS)], 1, cv2.LINE_AA)
    for trial, point in zip(training.trials, to_pixels(points).tolist(), strict=True):
        _mark(image, point, names.index(trial.truth))


def _draw_axes(image: np.ndarray, left: int, features: list[str], low: np.ndarray, span: np.ndarray) -> None:
    style.fill(image, left, TOP, left + SIDE, TOP + SIDE, style.WELL)
    for share in (np.arange(TICKS) + 0.5) / TICKS:
        x, y = left + round(share * SIDE), TOP + SIDE - round(share * SIDE)
        across, up = map(_label, features, low + share * span)
        cv2.line(image, (x, TOP), (x, TOP + SIDE), style.PANEL)
        cv2.line(image, (left, y), (left + SIDE, y), style.PANEL)
        style.put_text(image, across, x - style.text_width(across, 9) // 2, TOP + SIDE + 16, 9, style.MUTED)
        style.put_text(image, up, left - style.text_width(up, 9) - 6, y + 4, 9, style.MUTED)
    middle = left + (SIDE - style.text_width(features[0], 11)) // 2
    style.put_text(image, features[0], middle, TOP + SIDE + 38, 11, style.INK)
    style.put_text(image, features[1], left - 40, TOP - 12, 11, style.INK)


def _label(feature: str, coordinate: float) -> str:
    value = coordinate if feature in LINEAR else np.exp(coordinate)
    return f"{value:.0f}" if 100 <= value < 1e6 else f"{value:.3g}"


def _mark(image: np.ndarray, point: Sequence[int], number: int) -> None:
    cv2.drawMarker(image, point, COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)], 7, 1, cv2.LINE_AA)
