"""The `identify` section."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from lastream.recognition.model import ClassName, Model, load_model
from lastream.recognition.picture import beside_configuration

Method = Literal["bayes", "nearest_mean"]


class IdentifySettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: Model | None = None  # in a file, a path; it is read at once and stored with the run
    classifier: Method = "bayes"
    priors: dict[ClassName, Annotated[float, Field(ge=1e-9, le=1e9)]] = {}  # in any proportion; empty is equal
    describe: bool = False  # give the features' columns even with no model
    keep_pictures: bool = False  # save a picture of each part, to train on

    @property
    def wanted(self) -> bool:
        return bool(self.model or self.describe or self.keep_pictures)

    @field_validator("model", mode="before")
    @classmethod
    def _read(cls, given: object, info: ValidationInfo) -> object:
        return load_model(beside_configuration(given, info)) if isinstance(given, str) else given

    @model_validator(mode="after")
    def _priors_fit(self) -> Self:
        if self.priors and not self.model:
            raise ValueError("priors need a model")
        if self.priors and self.model and set(self.priors) != set(self.model.names):
            raise ValueError(f"priors must name each of {', '.join(self.model.names)}, not {', '.join(self.priors)}")
        return self
