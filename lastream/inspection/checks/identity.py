"""Measures each object's features, gives it a class, and checks both against the recipe."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Any, Self

import cv2
import numpy as np
from pydantic import BeforeValidator, Field, create_model, model_validator

from lastream.analysis.recognition.classifier import Classification, Classifier, ClassName
from lastream.analysis.recognition.features import Features, column_names, measure
from lastream.inspection.check import Check, CheckContext, PartView
from lastream.inspection.limits import CountLimits, Limits, missing_calibration
from lastream.scene.segmentation.silhouette import MAX_SIDE_PX, Silhouette, isolate
from lastream.values.errors import ConfigError
from lastream.values.frame import Frame
from lastream.values.part import UNKNOWN_CLASS, Observation, PartInView
from lastream.values.settings import Settings
from lastream.values.verdict import HIDDEN, NEAR_LIMIT, Finding, Reason, Verdict

_EDGE_ERROR_PX = 0.15  # how far a whole edge may be from where it was found
_CORNERS_PX = 2.5  # blur shortens the distance between two right-angled corners by this much
_DISC_CIRCULARITY = 0.078  # with a greater circularity there are no corners
_MIN_CLASS_PROBABILITY = 0.99  # a part passes only if it is this likely to be of an allowed class

SHAPE = Reason.declare("shape", 16)
WRONG_CLASS = Reason.declare("wrong_class", 17)
UNTAUGHT_CLASS = Reason.declare("unknown_class", 18)

_NO_SILHOUETTE = Finding(Verdict.UNKNOWN, HIDDEN, "its outline could not be told from the belt")
_TOUCHED = Finding(Verdict.UNKNOWN, HIDDEN, "it touches something, so its shape is in doubt")


class _ShapeRules(Settings):
    def limits(self) -> dict[str, Limits]:
        return {name: limits for name, limits in self if limits}

    @model_validator(mode="after")
    def _check(self) -> Self:
        limits = self.limits()
        if not limits:
            raise ValueError("give a limit, such as `length_px: {min: 70, max: 90}`")
        if "circularity" in limits and (limits["circularity"].min or 0) > 0.08:
            raise ValueError("circularity is area / perimeter^2, at most 0.0796 for a disc, so no part would pass")
        return self


def _sizes_first(column: str) -> tuple[bool, int]:
    """A sort key that puts the columns with a unit first. It orders the keys, and so the findings in a verdict."""
    feature = re.sub(r"_(px|mm2?)$", "", column)
    return feature == column, Features._fields.index(feature)


_SHAPE_KEYS: dict[str, Any] = {
    name: ((CountLimits if name == "holes" else Limits) | None, None)
    for name in sorted(column_names(in_mm=True), key=_sizes_first)
}
ShapeLimits = create_model("ShapeLimits", __base__=_ShapeRules, __module__=__name__, **_SHAPE_KEYS)
ClassNames = Annotated[
    tuple[ClassName, ...],
    Field(min_length=1),
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
]


class IdentityCheck(Check):
    keys = {"shape": ShapeLimits, "class": ClassNames}  # limits on the features, and the classes that may pass
    needs_round = False

    @classmethod
    def is_wanted(cls, context: CheckContext) -> bool:
        return context.identify.wanted or super().is_wanted(context)

    def __init__(self, context: CheckContext) -> None:
        settings = context.identify
        model = settings.model
        recipe = context.recipe
        self._classifier = Classifier(model, settings.classifier, settings.priors) if model else None
        self._limits = recipe["shape"].limits() if recipe.get("shape") else {}
        self._passing = recipe.get("class")  # the classes that may pass
        self._judges = bool(recipe)
        self.columns = (
            *(("class", "class_probability", "class_distance", "piece_of") if model else ()),
            *column_names(context.calibrated),
        )
        self._validate_recipe()
        # A warm-up, since NumPy loads some of its modules on first use.
        sample = cv2.circle(np.zeros((64, 64), np.uint8), (32, 32), 16, 200, -1)
        self.examine(PartView(Frame(sample), PartInView(0, 32, 32, 16, False), mm_per_px=1.0))

    def examine(self, view: PartView) -> Observation:
        frame, part = view.frame, view.part
        others = [other.polygon for other in view.neighbours]
        silhouette = isolate(frame.image, part.polygon, others, white_level=frame.white_level) if view.whole else None
        if silhouette is None:
            findings = [_NO_SILHOUETTE] if self._judges and (self._classifier or self._limits) else []
            if self._classifier:
                return Observation({"class": UNKNOWN_CLASS}, findings, UNKNOWN_CLASS)
            return Observation({}, findings)
        rejoined = self._rejoined(view) if self._classifier and others and not silhouette.free else None
        if rejoined:
            whole, main = rejoined
            seen = self._observe(whole, view)
            return seen if main is part else Observation({**seen.values, "piece_of": main.id}, seen.findings)
        return self._observe(silhouette, view)

    def _observe(self, silhouette: Silhouette, view: PartView) -> Observation:
        """Measure and classify a silhouette, and judge it by the recipe."""
        features = measure(silhouette)
        values = features.columns(view.mm_per_px)
        cells: dict[str, float | str] = {name: float(value) for name, value in values.items()}
        findings = list(_beyond_limits(features, view.mm_per_px, self._limits))
        unit = "mm" if view.mm_per_px else "px"
        caption = f"{values[f'box_length_{unit}']:.1f} x {values[f'box_width_{unit}']:.1f} {unit}"
        if self._classifier:
            identity = self._classifier.classify(features)
            caption = identity.name
            cells |= {"class": identity.name, "class_distance": identity.distance}
            if identity.name != UNKNOWN_CLASS:
                cells["class_probability"] = identity.probabilities[identity.name]
            if self._judges:
                findings = [*self._against_class(identity), *findings]
        if not silhouette.free and (findings or self._limits):
            findings = [_TOUCHED]
        box = cv2.boxPoints(cv2.minAreaRect(silhouette.outline)) - (view.part.x, view.part.y)
        return Observation(cells, findings, caption, [] if self._classifier and not self._limits else [box])

    def _validate_recipe(self) -> None:
        if in_mm := [name for name in self._limits if name not in self.columns]:
            raise missing_calibration(f"shape.{in_mm[0]}")
        if self._passing and not self._classifier:
            raise ConfigError("part.class needs identify.model. Make one with `lastream train`.")
        names = self._classifier.model.names if self._classifier else ()
        if unknown := [name for name in self._passing or () if name not in names]:
            cause = "which never passes" if unknown[0].casefold() == UNKNOWN_CLASS else "which the model lacks"
            raise ConfigError(f"part.class names {unknown[0]}, {cause}. The classes are {', '.join(names)}.")

    def _against_class(self, identity: Classification) -> Iterator[Finding]:
        if identity.name == UNKNOWN_CLASS:
            detail = f"it is like no taught class: {identity.distance:.0f} standard deviations from the nearest"
            yield Finding(Verdict.FAIL, UNTAUGHT_CLASS, detail)
        elif self._passing:
            probability = sum(identity.probabilities[name] for name in set(self._passing))
            wanted = " or ".join(self._passing)
            if identity.name not in self._passing and probability <= 1 - _MIN_CLASS_PROBABILITY:
                yield Finding(Verdict.FAIL, WRONG_CLASS, f"its class is {identity.name}, not {wanted}")
            elif identity.name not in self._passing or probability < _MIN_CLASS_PROBABILITY:
                yield Finding(Verdict.UNKNOWN, NEAR_LIMIT, f"it is {probability:.0%} likely to be {wanted}")

    def _rejoined(self, view: PartView) -> tuple[Silhouette, PartInView] | None:
        """Join touching objects, and return the whole and its largest piece if only the whole is of a taught class.

        The eye of a rod looks like a ring that touches a bar, and only the model can say that they are one part.
        """
        frame = view.frame
        objects = [view.part, *view.neighbours]
        isolated = partial(isolate, frame.image, white_level=frame.white_level)
        whole = isolated(view.part.polygon, [other.polygon for other in view.neighbours], joined=True)
        if not (whole and whole.free and self._is_taught(whole)):
            return None
        pieces = [each for each in objects if cv2.pointPolygonTest(whole.outline, (each.x, each.y), False) > 0]
        main = max([view.part, *pieces], key=lambda piece: (piece.radius, piece.id))
        alone = isolated(main.polygon, [other.polygon for other in objects if other is not main])
        return None if alone and self._is_taught(alone) else (whole, main)

    def _is_taught(self, silhouette: Silhouette) -> bool:
        return self._classifier is not None and self._classifier.classify(measure(silhouette)).name != UNKNOWN_CLASS


def _beyond_limits(features: Features, mm_per_px: float | None, shape: Mapping[str, Limits]) -> Iterator[Finding]:
    """Check features against `part.shape`. As in gauging, a value too near a limit neither passes nor fails."""
    coarseness = max(1.0, 2 * features.length / MAX_SIDE_PX)  # a large object was shrunk before it was measured
    values = features.columns(mm_per_px)
    uncertainties = _uncertainties(features, coarseness * _EDGE_ERROR_PX).columns(mm_per_px)
    corner_losses = _corner_losses(features, coarseness * _CORNERS_PX).columns(mm_per_px)
    for name, limits in shape.items():
        value = values[name]
        least = value - uncertainties[name]
        most = value + uncertainties[name] + corner_losses[name]
        verdict = limits.verdict(least, most)
        reading = f"{name} {value:.5g}"
        if verdict is Verdict.FAIL:
            yield Finding(verdict, SHAPE, f"{reading} is {limits.nearest(value)}")
        elif verdict is Verdict.UNKNOWN:
            yield Finding(verdict, NEAR_LIMIT, f"{reading} may be {limits.nearest(value)}")


def _uncertainties(features: Features, edge_px: float) -> Features:
    """Return how far each feature may be wrong if each edge may be wrong by `edge_px`."""
    across = 2 * edge_px
    area = edge_px * features.perimeter
    share = across / features.width
    ratios = {name: share * value for name, value in features._asdict().items()}
    lengths = dict.fromkeys(("length", "width", "box_length", "box_width"), across)
    return Features(**ratios | lengths | {"area": area, "perimeter": np.pi * across, "holes": 0})


def _corner_losses(features: Features, corners_px: float) -> Features:
    """Return how much too short each size may read because blur has rounded the corners at its ends."""
    none = Features(*[0.0] * len(features))
    if features.circularity > _DISC_CIRCULARITY:
        return none
    spans_corners = features.length - features.box_length < 1
    return none._replace(length=corners_px, perimeter=2 * corners_px, box_length=corners_px * spans_corners)
