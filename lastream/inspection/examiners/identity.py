"""Describes each thing, gives it a class, and holds both against the recipe."""

from collections.abc import Iterator

import cv2
import numpy as np

from lastream.errors import ConfigError
from lastream.imaging.silhouette import Silhouette, isolate
from lastream.inspection.examiner import Specimen
from lastream.inspection.recipe import Recipe
from lastream.inspection.shape_limits import beyond_limits
from lastream.inspection.verdict import Finding, Observation, Reason, Verdict
from lastream.recognition.classifier import Classifier, Identity
from lastream.recognition.features import column_names, measure
from lastream.recognition.identify_settings import IdentifySettings
from lastream.recognition.model import UNKNOWN
from lastream.tracking import PartInView

SURE = 0.99  # a part passes only if it is this likely to be of a class that may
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
        self.columns = (
            *(("class", "class_probability", "class_distance", "piece_of") if model else ()),
            *column_names(calibrated),
        )
        self._check()
        sample = cv2.circle(np.zeros((64, 64), np.uint8), (32, 32), 16, 200, -1)  # NumPy loads some parts on first use
        self.examine(Specimen(sample, PartInView(0, 32, 32, 16, False), (), True, 1.0))

    def examine(self, specimen: Specimen) -> Observation:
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

    def _observe(self, silhouette: Silhouette, specimen: Specimen) -> Observation:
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

    def _rejoined(self, specimen: Specimen) -> tuple[Silhouette, PartInView] | None:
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
