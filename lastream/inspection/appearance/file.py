"""An appearance model as a JSON file, whose arrays are little-endian floats in base 64."""

import base64
import hashlib
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, ValidationError, ValidationInfo, model_validator

from lastream.inspection.appearance.centring import PROFILE_RINGS
from lastream.inspection.appearance.deep import DeepDescriber
from lastream.inspection.appearance.describer import FILTERS, Describer
from lastream.inspection.appearance.features import CHANNELS, HARMONICS, PATTERN_RINGS, ROWS, aligned
from lastream.inspection.appearance.form import NO_EDGE, Form
from lastream.inspection.appearance.memory import BLOCK, MemoryBank
from lastream.inspection.appearance.model import AppearanceModel
from lastream.measurement.outline import RAYS
from lastream.sources.job_pictures import resolve_job_path
from lastream.values.settings import Settings

SUFFIX = ".appearance.json"
_MAX_BYTES = 5_000_000
_MAX_DEEP_BYTES = 30_000_000
_REMEDY = "Restore it from a copy, or teach again"
_ARRAYS = {  # the type and the shape of each
    "profile": ("<f4", (PROFILE_RINGS,)),
    "spectrum": ("<c8", (PATTERN_RINGS, 1 + HARMONICS)),  # a file has harmonic 0 too, which is always zero
    "tones": ("<f4", (ROWS,)),
    "colours": ("<f4", (-1, 3)),
    "colour_units": ("<f4", (3,)),
    "whitening": ("<f4", (ROWS, CHANNELS, CHANNELS)),
    "mean": ("<f4", (ROWS, 1, CHANNELS)),
    "cells": ("<f2", (ROWS, -1, CHANNELS, BLOCK)),
    "shapes": ("<f2", (-1, RAYS)),
    "shape_limits": ("<f4", (-1,)),
    "usual_colours": ("<f4", (-1, 3)),
}
_DEEP_CHANNELS = len(DeepDescriber.metric.noise)
_DEEP_ARRAYS = _ARRAYS | {
    "whitening": ("<f2", (ROWS, _DEEP_CHANNELS, _DEEP_CHANNELS)),
    "mean": ("<f4", (ROWS, 1, _DEEP_CHANNELS)),
    "cells": ("<f2", (ROWS, -1, _DEEP_CHANNELS, BLOCK)),
}
_MAY_BE_EMPTY = ("shapes", "shape_limits", "usual_colours")
_FORM_KEYS = ("is_traced", "face", "bore", "span", "most_slope", "shows_belt", "oval_ratio", "least_radius_px")
_VERSION_1_CHANNELS = 18  # it had no channels for specks


class AppearanceFile(Settings):
    """The file's contents. A job gives its path, and it is read at once and stored with the run, for replays."""

    kind: Literal["lastream appearance model"]
    format_version: Literal[1, 2]
    id: str = Field(max_length=64)  # from the checksum, except in files to which release 0.2.0 added parts
    parts: int = Field(ge=1)
    limit: float = Field(gt=0)
    radius_px: float = Field(ge=1, le=32_000)
    channels: Literal[1, 3]
    white_level: int = Field(ge=255, le=65_535)
    # These are fields of `Form`. Version 1 has none of them, and its rings reach past the rim.
    is_traced: bool = False
    face: float = Field(default=NO_EDGE, ge=0)
    bore: float = Field(default=0.0, ge=0, lt=1)
    span: float = Field(default=1.0, gt=0, le=3)
    most_slope: float = Field(default=0.0, ge=0, le=1)
    shows_belt: bool = True
    oval_ratio: float = Field(default=0.0, ge=0, le=1)
    least_radius_px: float = Field(default=0.0, ge=0, le=32_000)
    weights_sha256: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")  # of a deep look
    checksum: str
    arrays: Annotated[dict[str, str], Field(repr=False)]

    @classmethod
    def of(cls, model: AppearanceModel) -> Self:
        values = model._asdict() | model.form._asdict() | model.memory._asdict()
        values["spectrum"] = np.pad(model.spectrum, [(0, 0), (1, 0)])
        layout = _DEEP_ARRAYS if isinstance(model.form.describer, DeepDescriber) else _ARRAYS
        arrays = {name: base64.b64encode(values[name].astype(layout[name][0]).tobytes()).decode() for name in layout}
        limit = round(model.limit, 4)
        radius_px = round(model.form.radius_px, 3)
        form = {key: values[key] for key in _FORM_KEYS}
        if isinstance(model.form.describer, DeepDescriber):
            form["weights_sha256"] = model.form.describer.checksum
        checksum = _checksum(arrays, limit, radius_px, *form.values())
        return cls.model_construct(
            kind="lastream appearance model",
            format_version=2,
            id=f"m{checksum[:8]}",
            parts=model.parts,
            limit=limit,
            radius_px=radius_px,
            channels=model.channels,
            white_level=model.form.white_level,
            checksum=checksum,
            arrays=arrays,
            **form,
        )

    @property
    def most_bytes(self) -> int:
        """The size limit of the file. A larger memory bank would take too long to search."""
        return _MAX_DEEP_BYTES if self.weights_sha256 else _MAX_BYTES

    def text(self) -> str:
        return self.model_dump_json(indent=1) + "\n"

    def describer(self, weights: Path | None = None) -> Describer:
        return DeepDescriber(self.weights_sha256, weights=weights) if self.weights_sha256 else FILTERS

    def model(self, weights: Path | None = None) -> AppearanceModel:
        """Decode the model. A deep look will read its network from the folder `weights`, or else from the model hub."""
        arrays = {name: self._array(name) for name in _ARRAYS}
        arrays["spectrum"] = arrays["spectrum"][:, 1:].copy()
        if self.is_traced and not (len(arrays["shapes"]) and len(arrays["shape_limits"]) == 2):
            raise ValueError("it has no outlines")
        if len(arrays["usual_colours"]) not in (0, 2) or not (self.face or self.is_traced):
            raise ValueError("it does not say where a part ends, or what its colours are")
        form = Form(self.radius_px, arrays["profile"], self.white_level, *(getattr(self, key) for key in _FORM_KEYS))
        form = form._replace(usual_colours=arrays["usual_colours"], describer=self.describer(weights))
        memory = MemoryBank(arrays["whitening"], arrays["mean"], aligned(arrays["cells"]), form.describer.metric.power)
        own = {
            name: arrays[name] for name in ("spectrum", "tones", "colours", "colour_units", "shapes", "shape_limits")
        }
        return AppearanceModel(form, memory=memory, limit=self.limit, parts=self.parts, channels=self.channels, **own)

    def _array(self, name: str) -> np.ndarray:
        """Decode one array. Channels that version 1 lacks are filled with zeros, so that they have no effect."""
        kind, shape = (_DEEP_ARRAYS if self.weights_sha256 else _ARRAYS)[name]
        missing_channels = CHANNELS - _VERSION_1_CHANNELS if self.format_version == 1 else 0
        missing = [missing_channels if side == CHANNELS else 0 for side in shape]
        stored = np.frombuffer(base64.b64decode(self.arrays.get(name, "")), kind).reshape(np.subtract(shape, missing))
        if not ((stored.size or name in _MAY_BE_EMPTY) and np.isfinite(stored).all()):
            raise ValueError(f"{name} is not finite")
        return np.pad(stored, [(0, more) for more in missing]).astype(np.promote_types(stored.dtype.type, np.float32))

    @model_validator(mode="before")
    @classmethod
    def _read(cls, given: object, info: ValidationInfo) -> object:
        if not isinstance(given, str | Path):
            return given
        path = resolve_job_path(given, info)
        try:
            if not path.is_file():
                raise ValueError(f"{path} is missing. `lastream teach` wrote it beside the recipe: keep them together")
            _check_size(path, _MAX_DEEP_BYTES)
            file = cls.model_validate_json(path.read_text("utf-8-sig", "replace"))
            _check_size(path, file.most_bytes)
            return dict(file)
        except OSError as error:
            raise ValueError(f"cannot read {path}: {error.strerror or error}") from None
        except ValidationError as error:
            if any(each["loc"] == ("format_version",) and each["type"] != "missing" for each in error.errors()):
                raise ValueError(f"{path} is of a later format. Upgrade lastream, or teach again") from None
            raise ValueError(f"{path} is damaged, or is no appearance model. {_REMEDY}") from None

    @model_validator(mode="after")
    def _is_intact(self) -> Self:
        form = [getattr(self, key) for key in _FORM_KEYS] if self.format_version > 1 else []
        if self.weights_sha256:
            form.append(self.weights_sha256)
        if self.checksum != _checksum(self.arrays, self.limit, self.radius_px, *form):
            raise ValueError(f"the model is damaged. {_REMEDY}")
        self.model()  # raises ValueError if the arrays do not fit together
        return self


def _check_size(path: Path, most_bytes: int) -> None:
    if path.stat().st_size > most_bytes:
        raise ValueError(f"{path} is over {most_bytes // 10**6} MB, so it is no appearance model")


def _checksum(arrays: dict[str, str], *numbers: float) -> str:
    return hashlib.sha256(repr((sorted(arrays.items()), numbers)).encode()).hexdigest()
