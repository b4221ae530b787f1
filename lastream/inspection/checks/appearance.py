"""Checks whether each part looks like the good ones that `lastream teach` was shown."""

from contextlib import suppress
from pathlib import Path
from typing import Self
from urllib.parse import quote

import numpy as np
from pydantic import Field, ValidationError, ValidationInfo, field_validator, model_validator

from lastream.analysis.recognition.face_view import RoundPart
from lastream.inspection.appearance.features import BLUE, RED
from lastream.inspection.appearance.file import SUFFIX, AppearanceFile
from lastream.inspection.appearance.form import Specimen
from lastream.inspection.appearance.model import AppearanceModel, Comparison
from lastream.inspection.appearance.training import exercise_appearance
from lastream.inspection.check import Check, CheckContext, PartView
from lastream.inspection.lengths import LengthLimits, LengthSettings, in_column_units, length_columns
from lastream.inspection.limits import Limits
from lastream.measurement.quantities import QUANTITIES
from lastream.sources.job_pictures import resolve_job_path
from lastream.values.errors import ConfigError
from lastream.values.frame import to_8_bits
from lastream.values.geometry import Circle
from lastream.values.measurement import Reading
from lastream.values.part import Observation
from lastream.values.settings import VERSIONS_FOLDER
from lastream.values.verdict import HIDDEN, Finding, Reason, Verdict

APPEARANCE = Reason.declare("appearance", 26)
# The share of a part's face that neighbours may cover. Parts that are not gauged get more: they are thick and
# irregular, so they lean over each other, and their ellipses overlap.
MAX_COVERED_SHARE = 0.005
MAX_COVERED_SHARE_UNGAUGED = 0.2

OVERLAPPED = Finding(Verdict.UNKNOWN, HIDDEN, "another part overlaps it")
OUTLINE_UNSEEN = Finding(Verdict.UNKNOWN, HIDDEN, "most of its outline lies against neighbours or the belt's marks")

_MIN_MODEL_CHROMA = 0.15  # in root levels: a model with more needs pictures in colour
_MIN_PICTURE_CHROMA = 8  # in levels: a picture with more is in colour
_TOO_SLOW = "part.appearance is a deep look, which is too slow for a belt's stream"
_PLACE_COLUMNS = ("appearance_dx_px", "appearance_dy_px")  # of the worst mark, from the part's centre


def stored_look_path(job_folder: Path, model_id: str) -> Path:
    """Return where the job history in this folder keeps an appearance model."""
    return job_folder / VERSIONS_FOLDER / f"{quote(model_id, safe='')}{SUFFIX}"


class AppearanceSettings(LengthSettings):
    """The key `part.appearance`."""

    model: AppearanceFile
    model_id: str | None = None  # the model with which the recipe was proved
    weights: str | None = None  # the folder of a deep look's network; without it, the model hub's is used
    max_score: float = Field(default=1.0, gt=0, le=100)
    diameter_mm: Limits | None = None  # the mean of the long and the short axis, for parts that cannot be gauged
    diameter_px: Limits | None = None
    min_oval_ratio: float | None = Field(default=None, gt=0, lt=1)  # the short axis over the long one

    def loaded(self) -> AppearanceModel:
        """Return the model, with its network loaded if it has one. Raises LastreamError."""
        model = self.model.model(Path(self.weights) if self.weights else None)
        model.form.describer.prepare()
        return model

    @model_validator(mode="before")
    @classmethod
    def _find_model_by_id(cls, keys: object, info: ValidationInfo) -> object:
        """Take the model from the job history if the named file has another id, as after it has been replaced."""
        if not (isinstance(keys, dict) and isinstance(keys.get("model"), str) and keys.get("model_id")):
            return keys
        stored = stored_look_path(resolve_job_path("", info), str(keys["model_id"]))
        for file in (keys["model"], stored.absolute()):
            with suppress(ValidationError):
                look = AppearanceFile.model_validate(file, context=info.context)
                if look.id == keys["model_id"]:
                    return keys | {"model": look}
        return keys  # validation then refuses the file, and says why

    @field_validator("weights")
    @classmethod
    def _beside_the_job(cls, folder: str | None, info: ValidationInfo) -> str | None:
        return folder and str(resolve_job_path(folder, info).absolute())

    @model_validator(mode="after")
    def _model_has_that_id(self) -> Self:
        if self.model_id not in (None, self.model.id):
            raise ValueError(
                f"the model is {self.model.id}, but this recipe was taught with {self.model_id}. "
                "Restore that model, or teach again"
            )
        return self


class AppearanceCheck(Check):
    keys = {"appearance": AppearanceSettings}
    needs_round = False

    def __init__(self, context: CheckContext) -> None:
        self._settings = settings = context.recipe["appearance"]
        self._model = model = settings.loaded()
        self._diameters = LengthLimits.all_of(context, "appearance", "diameter")
        self.part_px = 2 * model.form.radius_px
        self._needs_colour = np.abs(model.memory.mean[..., [RED, BLUE]]).max() > _MIN_MODEL_CHROMA
        self._max_covered = MAX_COVERED_SHARE if context.recipe["round"] else MAX_COVERED_SHARE_UNGAUGED
        self._size_columns = length_columns(context, "appearance_diameter") if self._diameters else ()
        self.columns = ("appearance_score", *_PLACE_COLUMNS, *self._size_columns)
        self.stream_obstacle = "" if model.form.describer.suits_streams else _TOO_SLOW
        exercise_appearance()

    def examine(self, view: PartView) -> Observation:
        comparison = self._compare(view)
        ovality_score = self._ovality_score(comparison.pose)
        values = {"appearance_score": round(max(comparison.score, ovality_score), 3)}
        values |= dict.fromkeys(self._size_columns, in_column_units(2 * comparison.pose.radius, view))
        if not view.whole:
            return Observation(values)
        if comparison.covered > self._max_covered:
            return Observation(values, [OVERLAPPED])
        seen = self._with_anomaly(Observation(values, self._judge_shape(comparison, view)), comparison, view)
        return seen if seen.findings or comparison.shows_outline else Observation(values, [OUTLINE_UNSEEN])

    def examine_again(self, view: PartView, before: Observation, has_changed: bool) -> Observation:
        """Compare the part again at the line. The light may show a defect only in some places, so both views must pass.

        A neighbour may lie over a part that has been seen whole, if what still shows of it is good.
        """
        if any(finding.verdict is Verdict.FAIL for finding in before.findings):
            return before
        if before.findings:
            return self.examine(view)
        comparison = self._compare(view)
        if comparison.score > self._settings.max_score and comparison.covered > self._max_covered:
            return before._replace(findings=[OVERLAPPED])
        worst = max(float(before.values["appearance_score"]), round(comparison.score, 3))
        return self._with_anomaly(Observation({**before.values, "appearance_score": worst}), comparison, view)

    def _compare(self, view: PartView) -> Comparison:
        self.require_camera(view.frame.image)
        return self._model.compare(specimen_of(view), self._settings.max_score)

    def _with_anomaly(self, seen: Observation, comparison: Comparison, view: PartView) -> Observation:
        """Return the observation, with a finding and marks added if the part's score is over the limit."""
        limit = self._settings.max_score
        if comparison.score <= limit:
            return seen
        marks = [mark - (view.part.x, view.part.y) for mark in comparison.marks]
        place = dict(zip(_PLACE_COLUMNS, marks[0].mean(axis=0).round(1).tolist(), strict=True))
        detail = f"it is unlike the good parts: it scores {comparison.score:.2f}, and the most allowed is {limit:g}"
        findings = [*seen.findings, Finding(Verdict.FAIL, APPEARANCE, detail)]
        return Observation({**seen.values, **place}, findings, "", marks)

    def _ovality_score(self, pose: Circle) -> float:
        """Outlines are compared as if they were not oval, so ovality is scored apart: 1 at `min_oval_ratio`."""
        long, short = pose.half_axes
        usual_ratio = self._model.form.oval_ratio
        min_ratio = self._settings.min_oval_ratio
        if not (min_ratio and min_ratio < usual_ratio):
            return 0.0
        return (usual_ratio - short / long) / (usual_ratio - min_ratio)

    def _judge_shape(self, comparison: Comparison, view: PartView) -> list[Finding]:
        """Judge the size and the ovality, which unwrapping hides from the model."""
        size = Reading(2 * comparison.pose.radius, 0.0)
        reason = QUANTITIES["outer_diameter"].reason
        assert reason
        findings = [finding for each in self._diameters for finding in each.judge(size, view, reason, "mean diameter")]
        long, short = comparison.pose.half_axes
        min_ratio = self._settings.min_oval_ratio
        if min_ratio and short < min_ratio * long:
            detail = f"its short axis is {short / long:.2f} of its long one, under {min_ratio:g}"
            findings.append(Finding(Verdict.FAIL, Reason.declared["roundness"], detail))
        return findings

    def require_camera(self, image: np.ndarray) -> None:
        is_grey = image[0, 0].size == 1
        if is_grey and self._needs_colour:
            raise ConfigError("part.appearance was taught in colour, but these pictures are grey. Teach again on them.")
        if self._model.channels == 1 and not is_grey and _mean_chroma(image) > _MIN_PICTURE_CHROMA:
            raise ConfigError(
                "part.appearance was taught in grey, but these pictures are in colour. Teach again on them."
            )


def _mean_chroma(image: np.ndarray) -> float:
    return float(np.ptp(to_8_bits(image[::16, ::16, :3]), axis=2).mean())


def specimen_of(view: PartView, bore: float = 0.0) -> Specimen:
    """Return the part as a model takes it. With no `bore` given, one is sought only if the belt has a pattern."""
    frame, part = view.frame, view.part
    if not bore and view.on_marks is not None and part.is_round:
        outer, *inner = RoundPart.from_circles(frame.image, part.rims, view.has_bore, frame.white_level).rims
        bore = inner[0].radius / outer.radius if inner else 0.0
    return Specimen(
        frame.image, frame.white_level, part.ellipse, view.others, bore, view.on_marks, part.rims, view.nearby
    )
