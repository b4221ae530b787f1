"""Describes each thing, gives it a class, and holds both against the recipe."""

from collections.abc import Iterator, Mapping

import cv2
import numpy as np

from lastream.errors import ConfigError
from lastream.imaging.silhouette import isolate
from lastream.inspection.examiner import Specimen
from lastream.inspection.recipe import Recipe
from lastream.inspection.verdict import Finding, Observation, Reason, Verdict
from lastream.recognition.classifier import Classifier, Identity
from lastream.recognition.features import Features, column_names, measure
from lastream.recognition.identify_settings import IdentifySettings
from lastream.recognition.model import UNKNOWN
from lastream.tracking import PartInView

SURE = 0.99  # a part passes only if it is this likely to be of a class that may
EDGE_DOUBT_PX = 0.15  # how far a whole edge may be from where it was found
CIRCLE = np.column_stack([np.cos(turn := np.linspace(0, 2 * np.pi, 48, endpoint=False)), np.sin(turn)])
UNSEEN = Finding(Verdict.UNKNOWN, Reason.HIDDEN, "its outline could not be told from the belt")
TOUCHED = Finding(Verdict.UNKNOWN, Reason.HIDDEN, "it touches something, so its shape is in doubt")


class IdentityExaminer:
    def __init__(self, settings: IdentifySettings, recipe: Recipe | None, calibrated: bool) -> None:
        model = settings.model
        self._classifier = Classifier(model, settings.classifier, settings.priors) if model else None
        self._limits = recipe.shape.limits() if recipe and recipe.shape else {}
        self._passing = recipe.classes if recipe else None
        self._judges = recipe is not None
        self.columns = (*(("class", "class_probability", "class_distance") if model else ()), *column_names(calibrated))
        self._check()
        sample = cv2.circle(np.zeros((64, 64), np.uint8), (32, 32), 16, 200, -1)  # NumPy loads some parts on first use
        self.examine(Specimen(sample, PartInView(0, 32, 32, 16, False), (), True, 1.0))

    def examine(self, specimen: Specimen) -> Observation:
        part, others = specimen.part, [_rough(other) for other in specimen.neighbours]
        silhouette = isolate(specimen.image, _rough(part), others) if specimen.whole else None
        if silhouette is None:
            findings = [UNSEEN] if self._judges and (self._classifier or self._limits) else []
            return Observation({"class": UNKNOWN}, findings, UNKNOWN) if self._classifier else Observation({}, findings)
        features = measure(silhouette)
        values = features.columns(specimen.mm_per_px)
        cells: dict[str, float | str] = {**values}
        findings = list(self._beyond_limits(values, _doubts(features).columns(specimen.mm_per_px)))
        unit = "mm" if specimen.mm_per_px else "px"
        caption = f"{values[f'box_length_{unit}']:.1f} x {values[f'box_width_{unit}']:.1f} {unit}"
        if self._classifier:
            identity = self._classifier.classify(features)
            caption = identity.name
            cells |= {"class": identity.name, "class_distance": identity.distance}
            if identity.name != UNKNOWN:
                cells["class_probability"] = identity.probabilities[identity.name]
            findings[:0] = self._against_class(identity) if self._judges else ()
        if not silhouette.free and (findings or self._limits):
            findings = [TOUCHED]
        box = cv2.boxPoints(cv2.minAreaRect(silhouette.outline)) - (part.x, part.y)
        return Observation(cells, findings, caption, [] if self._classifier and not self._limits else [box])

    def _check(self) -> None:
        if in_mm := [name for name in self._limits if name not in self.columns]:
            remedy = "add `calibration: {mm_per_px: ...}`, or use _px limits"
            raise ConfigError(f"part.shape.{in_mm[0]} needs a calibration: {remedy}.")
        if self._passing and not self._classifier:
            raise ConfigError("part.class needs identify.model. Make one with `lastream train`.")
        names = self._classifier.model.names if self._classifier else ()
        if strange := [name for name in self._passing or () if name not in names]:
            cause = "which never passes" if strange[0].casefold() == UNKNOWN else "which the model lacks"
            raise ConfigError(f"part.class names {strange[0]}, {cause}. The classes are {', '.join(names)}.")

    def _against_class(self, identity: Identity) -> Iterator[Finding]:
        if identity.name == UNKNOWN:
            detail = f"it is like no taught class: {identity.distance:.0f} standard deviations from the nearest"
            yield Finding(Verdict.FAIL, Reason.UNKNOWN_CLASS, detail)
        elif self._passing:
            chance = sum(identity.probabilities[name] for name in set(self._passing))
            wanted = " or ".join(self._passing)
            if identity.name not in self._passing and chance <= 1 - SURE:
                yield Finding(Verdict.FAIL, Reason.WRONG_CLASS, f"its class is {identity.name}, not {wanted}")
            elif identity.name not in self._passing or chance < SURE:
                yield Finding(Verdict.UNKNOWN, Reason.NEAR_LIMIT, f"it is {chance:.0%} likely to be {wanted}")

    def _beyond_limits(self, values: Mapping[str, float], doubts: Mapping[str, float]) -> Iterator[Finding]:
        for name, limits in self._limits.items():
            value, doubt = values[name], doubts[name]
            low, high = limits.min or -np.inf, np.inf if limits.max is None else limits.max
            if low <= value - doubt and value + doubt <= high:
                continue
            reading, limit = f"{name} {value:.5g}", f"under {low:g}" if value - low < high - value else f"over {high:g}"
            if value + doubt < low or value - doubt > high:
                yield Finding(Verdict.FAIL, Reason.SHAPE, f"{reading} is {limit}")
            else:
                yield Finding(Verdict.UNKNOWN, Reason.NEAR_LIMIT, f"{reading} +/- {doubt:.2g} may be {limit}")


def _rough(part: PartInView) -> np.ndarray:
    return part.radius * CIRCLE + (part.x, part.y) if part.outline is None else part.outline


def _doubts(features: Features) -> Features:
    """By how much each feature may be wrong."""
    across, area = 2 * EDGE_DOUBT_PX, EDGE_DOUBT_PX * features.perimeter
    share = across / features.width
    ratios = {name: share * value for name, value in features._asdict().items()}
    lengths = dict.fromkeys(("length", "width", "box_length", "box_width"), across)
    return Features(**ratios | lengths | {"area": area, "perimeter": np.pi * across, "holes": 0})
