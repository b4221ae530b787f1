"""The class model that `lastream train` writes, and the nearest-mean and Bayes classifiers that use it.

Each class is a normal density over the features. The `identify` section, which names the model, is here too.
"""

import json
import os
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import (
    AfterValidator,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from lastream.analysis.recognition.features import Features
from lastream.sources.job_pictures import resolve_job_path
from lastream.values.errors import InputError
from lastream.values.part import UNKNOWN_CLASS
from lastream.values.settings import Settings

FORMAT = "lastream-classes"
VERSION = 1
MAX_CLASSES = 100
_MAX_NAME_LENGTH = 80
MAX_FILE_BYTES = 2_000_000

# The least standard deviation of each feature, since the focus and light on a belt are never quite those of the
# examples. It is a share of the value, except for the LINEAR features.
MIN_SIGMAS = {
    "area": 0.02, "optical_density": 0.05, "length": 0.01, "width": 0.012, "perimeter": 0.012, "box_length": 0.012,
    "box_width": 0.012, "rectangularity": 0.012, "aspect_ratio": 0.012, "elongation": 0.01, "circularity": 0.015,
    "holes": 0.1, "hole_share": 0.008,
}  # fmt: skip
LINEAR = ("holes", "hole_share")  # the others are taken as logarithms, so that a spread is a share
DEFAULT_FEATURES = ("length", "circularity", "elongation", "rectangularity", "hole_share")
_STRAY_SHARE = 1e-5  # this share of a normal class lies beyond the bound, and so comes out as unknown

Statistic = Annotated[float, Field(ge=-1e4, le=1e4)]
Method = Literal["bayes", "nearest_mean"]


def class_name(text: str) -> str:
    """The name in Unicode's composed form, since macOS stores a folder's accents apart from their letters."""
    name = unicodedata.normalize("NFC", text).strip()
    if not (0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable()):
        shown = text[:_MAX_NAME_LENGTH]
        raise ValueError(f"a class's name must be 1 to {_MAX_NAME_LENGTH} printable characters, which {shown!r} is not")
    return name


def check_features(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the names if a model can use them as its features, and else raise ValueError."""
    unknown = [name for name in names if name not in MIN_SIGMAS]
    if unknown:
        raise ValueError(f"{unknown[0]!r} is no feature. They are {', '.join(MIN_SIGMAS)}")
    if not names or len(set(names)) < len(names):
        raise ValueError("name at least one feature, and each only once")
    return names


ClassName = Annotated[str, AfterValidator(class_name)]


class TaughtClass(Settings):
    """One class of a model. Its mean and covariance are in the space of `coordinates`."""

    name: ClassName
    examples: int = Field(ge=2, le=1_000_000)
    mean: tuple[Statistic, ...]
    covariance: tuple[tuple[Statistic, ...], ...]  # of the examples themselves; see `expected_covariance`


class ClassModel(Settings):
    """What `lastream train` learns, as its JSON file holds it."""

    format: Literal["lastream-classes"]
    format_version: int = Field(ge=VERSION, le=VERSION)
    features: Annotated[tuple[str, ...], AfterValidator(check_features)]
    classes: tuple[TaughtClass, ...] = Field(min_length=1, max_length=MAX_CLASSES)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(taught.name for taught in self.classes)

    def text(self) -> str:
        """The contents of the model's JSON file."""
        return self.model_dump_json(indent=1) + "\n"

    @model_validator(mode="after")
    def _require_consistent_classes(self) -> Self:
        if len({name.casefold() for name in (*self.names, UNKNOWN_CLASS)}) <= len(self.names):
            raise ValueError(f"two classes have one name, or one is named {UNKNOWN_CLASS}")
        size = len(self.features)
        for taught in self.classes:
            if {len(taught.mean), len(taught.covariance), *map(len, taught.covariance)} != {size}:
                raise ValueError(f"the mean and covariance of {taught.name} must be of {size} features")
            matrix = np.array(taught.covariance)
            if not np.allclose(matrix, matrix.T) or np.linalg.eigvalsh(matrix)[0] < -1e-9:
                raise ValueError(f"the covariance of {taught.name} is not symmetric and positive")
        return self


def load_model(path: str | os.PathLike[str]) -> ClassModel:
    """Read a model's file. Raises InputError with the cause."""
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
    version = fields.get("format_version")
    if version != VERSION:
        raise InputError(f"{path} has format version {version!r}, but this lastream reads {VERSION}. Train it again")
    try:
        return ClassModel.model_validate_json(json.dumps(fields), strict=True)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ")
        cause = f"{key}: {message}" if key else message
        raise InputError(f"the model {path} is damaged: {cause}") from None


class IdentifySettings(Settings):
    """The `identify` section."""

    model: ClassModel | None = None  # a job file gives its path; it is read at once and stored with the run
    classifier: Method = "bayes"
    priors: dict[ClassName, Annotated[float, Field(ge=1e-9, le=1e9)]] = Field(default={})  # in any proportion
    describe: bool = False  # give the features' columns even with no model
    keep_pictures: bool = False  # save a picture of each part, to train on

    @property
    def wanted(self) -> bool:
        """Whether the section asks for anything."""
        return bool(self.model or self.describe or self.keep_pictures)

    @field_validator("model", mode="before")
    @classmethod
    def _load_from_path(cls, given: object, info: ValidationInfo) -> object:
        return load_model(resolve_job_path(given, info)) if isinstance(given, str | Path) else given

    @model_validator(mode="after")
    def _require_priors_to_fit_model(self) -> Self:
        if self.priors and not self.model:
            raise ValueError("priors need a model")
        if self.priors and self.model and set(self.priors) != set(self.model.names):
            raise ValueError(f"priors must name each of {', '.join(self.model.names)}, not {', '.join(self.priors)}")
        return self


class Classification(NamedTuple):
    name: str  # or "unknown"
    distance: float  # from that class, or else the nearest, in its standard deviations (Mahalanobis)
    probabilities: Mapping[str, float]  # of each class, by Bayes' rule


class Classifier:
    """Gives an object the best of the classes that it is near enough to, or else "unknown". Raises InputError.

    >>> from lastream.analysis.recognition.features import describe
    >>> from lastream.analysis.recognition.training import fit
    >>> def bar(length_px):
    ...     return describe(np.pad(np.full((20, length_px), 200, np.uint8), 20))[0].features
    >>> model = fit({"short": [bar(39), bar(40), bar(41)], "long": [bar(78), bar(80), bar(82)]})
    >>> [Classifier(model).classify(bar(length_px)).name for length_px in (40, 81, 200)]
    ['short', 'long', 'unknown']
    """

    def __init__(
        self,
        model: ClassModel | str | os.PathLike[str],
        method: Method = "bayes",
        priors: Mapping[str, float] | None = None,
    ) -> None:
        from scipy.special import chdtri  # slow to load, and every start imports this module for its settings

        self.model = model = model if isinstance(model, ClassModel) else load_model(model)
        try:
            settings = IdentifySettings(model=model, classifier=method, priors=dict(priors or {}))
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"wrong method or priors: {problem['msg'].removeprefix('Value error, ')}") from None
        covariances = np.array([expected_covariance(taught, model.features) for taught in model.classes])
        self._method = method
        self._means = np.array([taught.mean for taught in model.classes])
        self._inverses = np.linalg.inv(covariances)
        self._log_determinants = np.linalg.slogdet(covariances)[1]
        self._log_priors = np.log([settings.priors.get(name, 1.0) for name in model.names])
        self._pooled_variances = covariances.diagonal(axis1=1, axis2=2).mean(axis=0)
        # An object that is farther than this from a class, in its standard deviations, is not of it.
        self.bound = float(np.sqrt(chdtri(len(model.features), _STRAY_SHARE)))

    def classify(self, features: Features) -> Classification:
        """The class of an object with these features, by the classifier's method."""
        distances = self.distances(features)
        scores = (
            self._log_priors - (distances**2 + self._log_determinants) / 2
        )  # log of P(x | C) P(C), up to a constant
        odds = np.exp(scores - scores.max())
        probabilities = dict(zip(self.model.names, (odds / odds.sum()).tolist(), strict=True))
        possible = distances <= self.bound
        if not possible.any():
            return Classification(UNKNOWN_CLASS, float(distances.min()), probabilities)
        if self._method == "nearest_mean":  # one scale for all classes, so that a feature's unit does not decide
            offsets = coordinates(features, self.model.features) - self._means
            scores = self._log_priors - (offsets**2 / self._pooled_variances).sum(axis=1) / 2
        best = int(np.where(possible, scores, -np.inf).argmax())
        return Classification(self.model.names[best], float(distances[best]), probabilities)

    def distances(self, features: Features) -> np.ndarray:
        """The distance from each class, in that class's standard deviations."""
        offsets = coordinates(features, self.model.features) - self._means
        return np.sqrt(np.einsum("ci,cij,cj->c", offsets, self._inverses, offsets))


def coordinates(features: Features, names: Sequence[str]) -> np.ndarray:
    """An object's position in the feature space."""
    values = features._asdict()
    return np.array([values[name] if name in LINEAR else np.log(max(values[name], 1e-9)) for name in names], float)


def expected_covariance(taught: TaughtClass, features: Sequence[str]) -> np.ndarray:
    """The covariance to expect of new parts of a class.

    Few examples show too little spread, and correlations that are mere coincidence. So correlations are shrunk, and the
    spread is widened to that of Student's prediction. MIN_SIGMAS keeps it invertible if a feature never varied.
    """
    seen = np.array(taught.covariance)
    count = taught.examples
    shrinkage = len(features) / (count + len(features))
    shrunk = (1 - shrinkage) * seen + shrinkage * np.diag(np.diag(seen))
    widening = (1 + 1 / count) * (count - 1) / max(count - 3, 1)
    return widening * shrunk + np.diag([MIN_SIGMAS[name] ** 2 for name in features])
