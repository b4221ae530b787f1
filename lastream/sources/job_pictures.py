"""The pictures that a job names by their paths, which are read with the job and stored in it."""

import base64
from pathlib import Path

import cv2
import numpy as np
from pydantic import ValidationInfo, model_validator

from lastream.sources.images import decode_image, read_image
from lastream.values.errors import SourceError
from lastream.values.settings import Settings, path_in_job

MAX_SIDE_PX = 1024  # of a `Picture`, which is stored inside the job


class Picture(Settings):
    """An image that a job names by its path. It is read with the job and stored in it, so a replay needs no file."""

    name: str
    png_base64: str

    @classmethod
    def of(cls, image: np.ndarray, name: str = "picture") -> "Picture":
        if max(image.shape[:2]) > MAX_SIDE_PX:
            size = f"{image.shape[1]}x{image.shape[0]}"
            raise ValueError(f"{name} is {size} px, over the limit of {MAX_SIDE_PX} a side. Crop it to what is sought")
        _, png = cv2.imencode(".png", image)
        return cls(name=name, png_base64=base64.b64encode(png.data).decode())

    @property
    def image(self) -> np.ndarray:
        return decode_image(base64.b64decode(self.png_base64))

    @model_validator(mode="before")
    @classmethod
    def _read(cls, given: object, info: ValidationInfo) -> object:
        if not isinstance(given, str | Path):
            return given
        image, name = read_configured_image(given, info)
        return dict(cls.of(image, name))


def read_configured_image(file: str | Path, info: ValidationInfo) -> tuple[np.ndarray, str]:
    """Read an image that a job names, and return it with its file's name.

    It is for pydantic's validators, so it raises ValueError.
    """
    path = resolve_job_path(file, info)
    try:
        return read_image(path), path.name
    except SourceError as error:
        raise ValueError(str(error).rstrip(".")) from None


def resolve_job_path(file: str | Path, info: ValidationInfo) -> Path:
    """Resolve a path in a job against the job file's folder, which the loader gives as the validation's context."""
    folder = (info.context or {}).get("folder", Path())
    return path_in_job(folder, file)
