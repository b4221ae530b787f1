"""Draws scatter plots of the examples and classes for `lastream train`. OpenCV draws them, so it needs no extra."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from lastream.analysis.recognition.classifier import LINEAR, Classifier, ClassModel, coordinates, expected_covariance
from lastream.analysis.recognition.training import Training
from lastream.pipeline.overlay import style
from lastream.values.part import UNKNOWN_CLASS

PANEL_PX = 340  # the side of one plot
LEFT_PX, TOP_PX, BOTTOM_PX = 64, 40, 52  # its margins, for the axes' labels
GAP_PX = 16
LEGEND_WIDTH_PX, LEGEND_HEIGHT_PX = 200, 22  # of one entry
MAX_PANELS = 3
TICKS = 5
COLOURS = ((233, 180, 86), (0, 159, 230), (115, 200, 0), (167, 121, 204), (66, 228, 240), (60, 94, 233), (240,) * 3)
MARKERS = (cv2.MARKER_SQUARE, cv2.MARKER_TRIANGLE_UP, cv2.MARKER_DIAMOND, cv2.MARKER_CROSS, cv2.MARKER_TRIANGLE_DOWN)
_ANGLES = np.linspace(0, 2 * np.pi, 90)
UNIT_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])


def draw_feature_space(training: Training) -> np.ndarray:
    """Plot the features in pairs, the most discriminating first. An object outside every class's ellipse is unknown."""
    pairs = _feature_pairs(training.model)
    names = list(training.model.names)
    if any(trial.truth == UNKNOWN_CLASS for trial in training.trials):
        names.append(UNKNOWN_CLASS)
    panel_width = LEFT_PX + PANEL_PX + GAP_PX
    legend_columns = len(pairs) * panel_width // LEGEND_WIDTH_PX
    height = TOP_PX + PANEL_PX + BOTTOM_PX + LEGEND_HEIGHT_PX * math.ceil(len(names) / legend_columns) + GAP_PX
    image = np.full((height, len(pairs) * panel_width + GAP_PX, 3), style.PANEL, np.uint8)
    for number, pair in enumerate(pairs):
        _draw_panel(image, number * panel_width + LEFT_PX, training, pair, names)
    for number, name in enumerate(names):
        row, column = divmod(number, legend_columns)
        x = 2 * GAP_PX + column * LEGEND_WIDTH_PX
        y = TOP_PX + PANEL_PX + BOTTOM_PX + GAP_PX + row * LEGEND_HEIGHT_PX
        _draw_marker(image, (x, y - 5), number)
        style.put_text(image, style.shortened(name, 11, LEGEND_WIDTH_PX - 2 * GAP_PX), x + 12, y, 11, style.INK)
    return image


def _feature_pairs(model: ClassModel) -> list[list[int]]:
    """Return the features' indices in pairs, ranked by Fisher's ratio. An odd one out is paired with the best."""
    within = np.mean([np.diag(expected_covariance(taught, model.features)) for taught in model.classes], axis=0)
    between = np.var([taught.mean for taught in model.classes], axis=0)
    ranked = np.argsort(-between / within, kind="stable").tolist()
    if len(ranked) % 2:
        ranked.append(ranked[0])
    return [ranked[first : first + 2] for first in range(0, len(ranked), 2)][:MAX_PANELS]


def _draw_panel(image: np.ndarray, left: int, training: Training, pair: list[int], names: Sequence[str]) -> None:
    model = training.model
    bound = Classifier(model).bound
    features = [model.features[axis] for axis in pair]
    points = np.array([coordinates(trial.example.features, features) for trial in training.trials])
    ellipses = []
    for taught in model.classes:
        variances, axes = np.linalg.eigh(expected_covariance(taught, model.features)[np.ix_(pair, pair)])
        ellipses.append(np.array(taught.mean)[pair] + bound * (UNIT_CIRCLE * np.sqrt(variances.clip(0))) @ axes.T)
    everything = np.vstack([points, *ellipses])
    extent = np.ptp(everything, axis=0)
    low = everything.min(axis=0) - 0.04 * extent
    span = 1.08 * extent

    def to_pixels(values: np.ndarray) -> np.ndarray:
        return np.rint((values - low) / span * (PANEL_PX, -PANEL_PX) + (left, TOP_PX + PANEL_PX)).astype(np.int32)

    _draw_axes(image, left, features, low, span)
    for number, ellipse in enumerate(ellipses):
        cv2.polylines(image, [to_pixels(ellipse)], True, COLOURS[number % len(COLOURS)], 1, cv2.LINE_AA)
    for trial, point in zip(training.trials, to_pixels(points).tolist(), strict=True):
        _draw_marker(image, point, names.index(trial.truth))


def _draw_axes(image: np.ndarray, left: int, features: list[str], low: np.ndarray, span: np.ndarray) -> None:
    style.fill(image, left, TOP_PX, left + PANEL_PX, TOP_PX + PANEL_PX, style.WELL)
    for share in (np.arange(TICKS) + 0.5) / TICKS:
        x, y = left + round(share * PANEL_PX), TOP_PX + PANEL_PX - round(share * PANEL_PX)
        x_label, y_label = map(_tick_label, features, low + share * span)
        cv2.line(image, (x, TOP_PX), (x, TOP_PX + PANEL_PX), style.PANEL)
        cv2.line(image, (left, y), (left + PANEL_PX, y), style.PANEL)
        style.put_text(image, x_label, x - style.text_width(x_label, 9) // 2, TOP_PX + PANEL_PX + 16, 9, style.MUTED)
        style.put_text(image, y_label, left - style.text_width(y_label, 9) - 6, y + 4, 9, style.MUTED)
    middle = left + (PANEL_PX - style.text_width(features[0], 11)) // 2
    style.put_text(image, features[0], middle, TOP_PX + PANEL_PX + 38, 11, style.INK)
    style.put_text(image, features[1], left - 40, TOP_PX - 12, 11, style.INK)


def _tick_label(feature: str, coordinate: float) -> str:
    value = coordinate if feature in LINEAR else np.exp(coordinate)
    return f"{value:.0f}" if 100 <= value < 1e6 else f"{value:.3g}"


def _draw_marker(image: np.ndarray, point: Sequence[int], class_number: int) -> None:
    colour = COLOURS[class_number % len(COLOURS)]
    cv2.drawMarker(image, point, colour, MARKERS[class_number % len(MARKERS)], 7, 1, cv2.LINE_AA)
