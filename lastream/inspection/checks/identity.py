"""Describes each thing, gives it a class, and holds both against the recipe."""

from collections.abc import Iterator, Mapping

import cv2
import numpy as np

from lastream.errors import ConfigError
from lastream.inspection.check import PartView
from lastream.inspection.limits import Limits
from lastream.inspection.recipe import Recipe
from lastream.part import Finding, Observation, PartInView, Reason, Verdict
from lastream.recognition.classifier import UNKNOWN, Classification, Classifier, IdentifySettings
from lastream.recognition.features import Features, column_names, measure
from lastream.segmentation.silhouette import MAX_SIDE_PX, Silhouette, isolate

EDGE_DOUBT_PX = 0.15  # how far a whole edge may be from where it was found
CORNERS_PX = 2.5  # blur rounds off two right-angled corners by this much between them
DISC = 0.078  # with a greater circularity there are no corners


SURE = 0.99  # a part passes only if it is this likely to be of a class that may
CIRCLE = np.column_stack([np.cos(turn := np.linspace(0, 2 * np.pi, 48, endpoint=False)), np.sin(turn)])
UNSEEN = Finding(Verdict.UNKNOWN, Reason.HIDDEN, "its outline could not be told from the belt")
TOUCHED = Finding(Verdict.UNKNOWN, Reason.HIDDEN, "it touches something, so its shape is in doubt")


# MERGED A thing's features against `part.shape`. As in gauging, a value too near a limit neither passes nor fails.
def beyond_limits(features: Features, mm_per_px: float | None, shape: Mapping[str, Limits]) -> Iterator[Finding]:
    coarseness = max(1.0, 2 * features.length / MAX_SIDE_PX)  # a large thing is averaged down
    values, doubts = features.columns(mm_per_px), _doubts(features, coarseness * EDGE_DOUBT_PX).columns(mm_per_px)
    roundings = _roundings(features, coarseness * CORNERS_PX).columns(mm_per_px)
    for name, limits in shape.items():
        value = values[name]
        least, most = value - doubts[name], value + doubts[name] + roundings[name]
        low, high = limits.min or -np.inf, np.inf if limits.max is None else limits.max
        if low <= least and most <= high:
            continue
        reading, limit = f"{name} {value:.5g}", f"under {low:g}" if least < low else f"over {high:g}"
        if most < low or least > high:
            yield Finding(Verdict.FAIL, Reason.SHAPE, f"{reading} is {limit}")
        else:
            yield Finding(Verdict.UNKNOWN, Reason.NEAR_LIMIT, f"{reading} may be {limit}")


def _doubts(features: Features, edge_px: float) -> Features:
    """By how much each feature may be wrong."""
    across, area = 2 * edge_px, edge_px * features.perimeter
    share = across / features.width
    ratios = {name: share * value for name, value in features._asdict().items()}
    lengths = dict.fromkeys(("length", "width", "box_length", "box_width"), across)
    return Features(**ratios | lengths | {"area": area, "perimeter": np.pi * across, "holes": 0})


def _roundings(features: Features, corners_px: float) -> Features:
    """By how much more a size may read short, where it runs from corner to corner."""
    none = Features(*[0.0] * len(features))
    if features.circularity > DISC:
        return none
    spans_corners = features.length - features.box_length < 1
    return none._replace(length=corners_px, perimeter=2 * corners_px, box_length=corners_px * spans_corners)


class IdentityExaminer:
    def __init__(self, settings: IdentifySettings, recipe: Recipe | None, calibrated: bool) -> None:
        model = settings.model
        self._classifier = Classifier(model, settings.classifier, settings.priors) if model else None
        self._limits = recipe.shape.limits() if recipe and recipe.shape else {}
        self._passing = recipe.classes if recipe else None
        self._judges = recipe is not None
        self.columns = (
            *(("class", "class_probability", "class_distance", "piece_of") if model else ()),
            *column_names(calibrated),
        )
        self._check()
        sample = cv2.circle(np.zeros((64, 64), np.uint8), (32, 32), 16, 200, -1)  # NumPy loads some parts on first use
        self.examine(PartView(sample, PartInView(0, 32, 32, 16, False), (), True, 1.0))

    def examine(self, specimen: PartView) -> Observation:
        part, others = specimen.part, [_rough(other) for other in specimen.neighbours]
        silhouette = isolate(specimen.image, _rough(part), others) if specimen.whole else None
        if silhouette is None:
            findings = [UNSEEN] if self._judges and (self._classifier or self._limits) else []
            return Observation({"class": UNKNOWN}, findings, UNKNOWN) if self._classifier else Observation({}, findings)
        if self._classifier and others and not silhouette.free and (rejoined := self._rejoined(specimen)):
            whole, main = rejoined
            seen = self._observe(whole, specimen)
            return seen if main is part else Observation({**seen.cells, "piece_of": str(main.id)}, seen.findings)
        return self._observe(silhouette, specimen)

    def _observe(self, silhouette: Silhouette, specimen: PartView) -> Observation:
        features = measure(silhouette)
        values = features.columns(specimen.mm_per_px)
        cells: dict[str, float | str] = {**values}
        findings = list(beyond_limits(features, specimen.mm_per_px, self._limits))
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
        box = cv2.boxPoints(cv2.minAreaRect(silhouette.outline)) - (specimen.part.x, specimen.part.y)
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

    def _against_class(self, identity: Classification) -> Iterator[Finding]:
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

    def _rejoined(self, specimen: PartView) -> tuple[Silhouette, PartInView] | None:
        """The eye of a rod looks like a ring that touches a bar, and only the model can say that they are one.

        Gives the whole and its largest piece, if the whole is of a taught class and that piece alone is not.
        """
        image, things = specimen.image, [specimen.part, *specimen.neighbours]
        whole = isolate(image, _rough(specimen.part), [_rough(other) for other in specimen.neighbours], joined=True)
        if not (whole and whole.free and self._is_taught(whole)):
            return None
        pieces = [thing for thing in things if cv2.pointPolygonTest(whole.outline, (thing.x, thing.y), False) > 0]
        main = max([specimen.part, *pieces], key=lambda piece: (piece.radius, piece.id))
        alone = isolate(image, _rough(main), [_rough(other) for other in things if other is not main])
        return None if alone and self._is_taught(alone) else (whole, main)

    def _is_taught(self, silhouette: Silhouette) -> bool:
        return self._classifier is not None and self._classifier.classify(measure(silhouette)).name != UNKNOWN


def _rough(part: PartInView) -> np.ndarray:
    return part.radius * CIRCLE + (part.x, part.y) if part.outline is None else part.outline
