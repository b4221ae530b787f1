"""A picture that a configuration names. It is read at once and stored with the run, so a replay needs no file."""

import base64
from pathlib import Path

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationInfo, model_validator

from lastream.errors import LastreamError
from lastream.sources.images import decode_image, read_image

MAX_SIDE_PX = 1024


def beside_configuration(file: str, info: ValidationInfo) -> Path:
    """A path in a configuration is relative to that file's folder, which the loader gives as context."""
    folder = (info.context or {}).get("folder", Path())
    return folder / (Path(file).expanduser() if file.startswith(("~/", "~\\")) else Path(file))


class Picture(BaseModel):
    """In a configuration, the path of an image file."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    png_base64: str

    @classmethod
    def of(cls, image: np.ndarray, name: str = "picture") -> "Picture":
        if max(image.shape[:2]) > MAX_SIDE_PX:
            size = f"{image.shape[1]}x{image.shape[0]}"
            raise ValueError(f"{name} is {size} px, over the limit of {MAX_SIDE_PX} a side. Crop it to what is sought")
        return cls(name=name, png_base64=base64.b64encode(cv2.imencode(".png", image)[1].data).decode())

    @property
    def image(self) -> np.ndarray:
        return decode_image(base64.b64decode(self.png_base64))

    @model_validator(mode="before")
    @classmethod
    def _read(cls, given: object, info: ValidationInfo) -> object:
        if not isinstance(given, str):
            return given
        path = beside_configuration(given, info)
        try:
            return dict(cls.of(read_image(path), path.name))
        except LastreamError as error:
            raise ValueError(str(error).rstrip(".")) from None
