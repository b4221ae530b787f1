"""What `lastream train` learns, and its file."""

import json
import os
import unicodedata
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from lastream.errors import InputError

FORMAT, VERSION = "lastream-classes", 1
UNKNOWN = "unknown"
MAX_CLASSES = 100
MAX_NAME = 80
MAX_FILE_BYTES = 2_000_000

# The least standard deviation granted to each feature, since a belt's focus and light are never quite the examples'.
# It is a share of the value, but for the LINEAR ones.
LEAST_SPREAD = {
    "area": 0.02, "optical_density": 0.05, "length": 0.01, "width": 0.012, "perimeter": 0.012, "box_length": 0.012,
    "box_width": 0.012, "rectangularity": 0.012, "aspect_ratio": 0.012, "elongation": 0.01, "circularity": 0.015,
    "holes": 0.1, "hole_share": 0.008,
}  # fmt: skip
LINEAR = ("holes", "hole_share")  # the others are taken as logarithms, so that a spread is a share
DEFAULT_FEATURES = ("length", "circularity", "elongation", "rectangularity", "hole_share")


def class_name(text: str) -> str:
    """Composed, since macOS stores a folder's accents apart from their letters."""
    name = unicodedata.normalize("NFC", text).strip()
    if not (0 < len(name) <= MAX_NAME and name.isprintable()):
        raise ValueError(
            f"a class's name must be 1 to {MAX_NAME} printable characters, which {text[:MAX_NAME]!r} is not"
        )
    return name


def check_features(names: tuple[str, ...]) -> tuple[str, ...]:
    if strange := [name for name in names if name not in LEAST_SPREAD]:
        raise ValueError(f"{strange[0]!r} is no feature. They are {', '.join(LEAST_SPREAD)}")
    if not names or len(set(names)) < len(names):
        raise ValueError("name at least one feature, and each only once")
    return names


ClassName = Annotated[str, AfterValidator(class_name)]
Statistic = Annotated[float, Field(ge=-1e4, le=1e4)]


class TaughtClass(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: ClassName
    examples: int = Field(ge=2, le=1_000_000)
    mean: tuple[Statistic, ...]
    covariance: tuple[tuple[Statistic, ...], ...]  # of the examples, as they were


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal["lastream-classes"]
    format_version: int = Field(ge=VERSION, le=VERSION)
    features: Annotated[tuple[str, ...], AfterValidator(check_features)]
    classes: tuple[TaughtClass, ...] = Field(min_length=1, max_length=MAX_CLASSES)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(taught.name for taught in self.classes)

    def text(self) -> str:
        return self.model_dump_json(indent=1) + "\n"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({name.casefold() for name in (*self.names, UNKNOWN)}) <= len(self.names):
            raise ValueError(f"two classes have one name, or one is named {UNKNOWN}")
        size = len(self.features)
        for taught in self.classes:
            if {len(taught.mean), len(taught.covariance), *map(len, taught.covariance)} != {size}:
                raise ValueError(f"the mean and covariance of {taught.name} must be of {size} features")
            matrix = np.array(taught.covariance)
            if not np.allclose(matrix, matrix.T) or np.linalg.eigvalsh(matrix)[0] < -1e-9:
                raise ValueError(f"the covariance of {taught.name} is not symmetric and positive")
        return self


def load_model(path: str | os.PathLike[str]) -> Model:
    """Raises InputError with the cause."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over a model's limit of {MAX_FILE_BYTES:,} bytes")
    try:
        fields = json.loads(data)  # from bytes, so that a byte order mark does no harm
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a model from `lastream train`: it is not JSON ({error})") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise InputError(f"{path} is not a model from `lastream train`")
    if (version := fields.get("format_version")) != VERSION:
        raise InputError(f"{path} has format version {version!r}, but this lastream reads {VERSION}. Train it again")
    try:
        return Model.model_validate_json(json.dumps(fields), strict=True)
    except ValidationError as error:
        problem = error.errors()[0]
        what = (".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, "))
        raise InputError(f"the model {path} is damaged: {': '.join(filter(None, what))}") from None
