"""Whether each part looks like the good ones that `lastream teach` was shown."""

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
from lastream.inspection.appearance.model import AppearanceModel, Likeness
from lastream.inspection.appearance.training import exercise_appearance
from lastream.inspection.check import Check, CheckContext, PartView
from lastream.inspection.lengths import Length, LengthSettings, in_column, length_columns
from lastream.inspection.limits import Limits
from lastream.measurement.quantities import QUANTITIES
from lastream.sources.images import beside_configuration
from lastream.values.errors import ConfigError
from lastream.values.frame import to_8_bits
from lastream.values.geometry import Circle
from lastream.values.measurement import Reading
from lastream.values.part import Observation
from lastream.values.settings import VERSIONS_FOLDER
from lastream.values.verdict import HIDDEN, Finding, Reason, Verdict

APPEARANCE = Reason.declare("appearance", 26)
# Of the face. Parts that are not gauged are solid and ragged: they lean over each other, and their ellipses overlap.
MOST_COVERED, MOST_COVERED_UNGAUGED = 0.005, 0.2

OVERLAPPED = Finding(Verdict.UNKNOWN, HIDDEN, "another part overlaps it")
OUTLINE_UNSEEN = Finding(Verdict.UNKNOWN, HIDDEN, "most of its outline lies against neighbours or the belt's marks")

_COLOURED, _COLOURED_LEVELS = 0.15, 8  # the least chroma of a taught part, in root levels, and of a picture
_TOO_SLOW = "part.appearance is a deep look, which is too slow for a belt's stream"
_PLACE_COLUMNS = ("appearance_dx_px", "appearance_dy_px")  # of the worst mark, from the part's centre


def stored_look_path(job_folder: Path, model_id: str) -> Path:
    """Where the history of the jobs in a folder keeps a look."""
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
        """The model, with its network if it has one. Raises LastreamError."""
        model = self.model.model(Path(self.weights) if self.weights else None)
        model.form.describer.prepare()
        return model

    @model_validator(mode="before")
    @classmethod
    def _look_with_that_id(cls, keys: object, info: ValidationInfo) -> object:
        """The job's history has each of its looks. So a job stays whole when the file that it names is replaced."""
        if not (isinstance(keys, dict) and isinstance(keys.get("model"), str) and keys.get("model_id")):
            return keys
        stored = stored_look_path(beside_configuration("", info), str(keys["model_id"]))
        for file in (keys["model"], stored.absolute()):
            with suppress(ValidationError):
                look = AppearanceFile.model_validate(file, context=info.context)
                if look.id == keys["model_id"]:
                    return keys | {"model": look}
        return keys  # whose file will now be refused, with the cause

    @field_validator("weights")
    @classmethod
    def _beside_the_job(cls, folder: str | None, info: ValidationInfo) -> str | None:
        return folder and str(beside_configuration(folder, info).absolute())

    @model_validator(mode="after")
    def _belong_together(self) -> Self:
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
        self._diameters, self.part_px = Length.all_of(context, "appearance", "diameter"), 2 * model.form.radius_px
        self._needs_colour = np.abs(model.memory.mean[..., [RED, BLUE]]).max() > _COLOURED
        self._most_covered = MOST_COVERED if context.recipe["round"] else MOST_COVERED_UNGAUGED
        self._size_columns = length_columns(context, "appearance_diameter") if self._diameters else ()
        self.columns = ("appearance_score", *_PLACE_COLUMNS, *self._size_columns)
        self.stream_obstacle = "" if model.form.describer.suits_streams else _TOO_SLOW
        exercise_appearance()

    def examine(self, view: PartView) -> Observation:
        found = self._compare(view)
        ovality_score = self._ovality_score(found.pose)
        values = {"appearance_score": round(max(found.score, ovality_score), 3)}
        values |= dict.fromkeys(self._size_columns, in_column(2 * found.pose.radius, view))
        if not view.whole:
            return Observation(values)
        if found.covered > self._most_covered:
            return Observation(values, [OVERLAPPED])
        seen = self._with_departure(Observation(values, self._judge_shape(found, view)), found, view)
        return seen if seen.findings or found.shows_outline else Observation(values, [OUTLINE_UNSEEN])

    def examine_again(self, view: PartView, before: Observation, has_changed: bool) -> Observation:
        """The light may show a defect only from some places, so the look must pass in both views.

        A neighbour may lie over a part that has been seen whole, if what still shows of it is good.
        """
        if any(finding.verdict is Verdict.FAIL for finding in before.findings):
            return before
        if before.findings:
            return self.examine(view)
        found = self._compare(view)
        if found.score > self._settings.max_score and found.covered > self._most_covered:
            return before._replace(findings=[OVERLAPPED])
        worst = max(float(before.values["appearance_score"]), round(found.score, 3))
        return self._with_departure(Observation({**before.values, "appearance_score": worst}), found, view)

    def _compare(self, view: PartView) -> Likeness:
        self.require_camera(view.frame.image)
        return self._model.compare(specimen_of(view), self._settings.max_score)

    def _with_departure(self, seen: Observation, found: Likeness, view: PartView) -> Observation:
        """With a finding and marks, if the part is unlike the good ones."""
        limit = self._settings.max_score
        if found.score <= limit:
            return seen
        marks = [mark - (view.part.x, view.part.y) for mark in found.marks]
        place = dict(zip(_PLACE_COLUMNS, marks[0].mean(axis=0).round(1).tolist(), strict=True))
        detail = f"it is unlike the good parts: it scores {found.score:.2f}, and the most allowed is {limit:g}"
        findings = [*seen.findings, Finding(Verdict.FAIL, APPEARANCE, detail)]
        return Observation({**seen.values, **place}, findings, "", marks)

    def _ovality_score(self, pose: Circle) -> float:
        """Outlines are compared as if they were not oval, so ovality is scored apart: 1 at `min_oval_ratio`."""
        (long, short), usual, least = pose.half_axes, self._model.form.oval_ratio, self._settings.min_oval_ratio
        return (usual - short / long) / (usual - least) if least and least < usual else 0.0

    def _judge_shape(self, found: Likeness, view: PartView) -> list[Finding]:
        """Unwrapping hides the size and the ovality from the model."""
        size, reason = Reading(2 * found.pose.radius, 0.0), QUANTITIES["outer_diameter"].reason
        assert reason
        findings = [finding for each in self._diameters for finding in each.judge(size, view, reason, "mean diameter")]
        (long, short), least = found.pose.half_axes, self._settings.min_oval_ratio
        if least and short < least * long:
            detail = f"its short axis is {short / long:.2f} of its long one, under {least:g}"
            findings.append(Finding(Verdict.FAIL, Reason.declared["roundness"], detail))
        return findings

    def require_camera(self, image: np.ndarray) -> None:
        is_grey = image[0, 0].size == 1
        if is_grey and self._needs_colour:
            raise ConfigError("part.appearance was taught in colour, but these pictures are grey. Teach again on them.")
        if (
            self._model.channels == 1
            and not is_grey
            and np.ptp(to_8_bits(image[::16, ::16, :3]), axis=2).mean() > _COLOURED_LEVELS
        ):
            raise ConfigError(
                "part.appearance was taught in grey, but these pictures are in colour. Teach again on them."
            )


def specimen_of(view: PartView, bore: float = 0.0) -> Specimen:
    """Without `bore`, one is looked for only where the belt's marks may show through it."""
    frame, part = view.frame, view.part
    if not bore and view.on_marks is not None and part.is_round:
        outer, *inner = RoundPart.within(frame.image, part.rims, view.has_bore, frame.white_level).rims
        bore = inner[0].radius / outer.radius if inner else 0.0
    return Specimen(
        frame.image, frame.white_level, part.ellipse, view.others, bore, view.on_marks, part.rims, view.nearby
    )
