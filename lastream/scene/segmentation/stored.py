"""The `scene` section of a job: the background that `lastream teach` has seen, as small pictures in base 64."""

import base64
import math
from typing import Annotated, Literal, Self

import cv2
import numpy as np
from pydantic import Field, model_validator

from lastream.scene.segmentation.background import Ranges
from lastream.scene.segmentation.rims import USUAL_CONTRAST
from lastream.scene.segmentation.surround import SURROUND_SIDE
from lastream.values.settings import Settings

MAX_TILES = 5000  # the cells are merged into at most about this many tiles
MIN_BUSY_CELLS = 12  # with a wide range of tones, for a scene to be worth storing
LEVEL_STEP = 4  # coarse levels compress better
_Side = Annotated[int, Field(ge=1, le=32_000)]
_Picture = Annotated[str, Field(max_length=200_000, repr=False)]


class SceneSettings(Settings):
    """A stored scene. It applies only to pictures of the taught size, after `counting.region` and `view`."""

    format_version: Annotated[Literal[1, "1"], Field(description="Of this section.")] = 1
    size_px: tuple[_Side, _Side]
    planes: Annotated[int, Field(ge=1, le=3, description="1 for grey, or 3 for luma and chroma.")]
    ranges: _Picture = Field(description="A PNG file: the lowest tone of each tile in each plane, then the highest.")
    surround: _Picture = Field(description="A PNG file: what lies against every part.")

    @classmethod
    def of(cls, ranges: Ranges, surround: np.ndarray, size_px: tuple[int, int]) -> Self | None:
        """Store a background. Returns None for a plain scene, which can be estimated from any one picture."""
        is_busy = (ranges.high - ranges.low).max(axis=0) > USUAL_CONTRAST
        if np.count_nonzero(is_busy) < MIN_BUSY_CELLS and not surround.any():
            return None
        planes, rows, columns = ranges.low.shape
        side = max(math.sqrt(rows * columns / MAX_TILES), 1)
        tops = _tile_starts(rows, math.ceil(rows / side))
        lefts = _tile_starts(columns, math.ceil(columns / side))
        low = np.minimum.reduceat(np.minimum.reduceat(ranges.low, tops, axis=1), lefts, axis=2)
        high = np.maximum.reduceat(np.maximum.reduceat(ranges.high, tops, axis=1), lefts, axis=2)
        levels = LEVEL_STEP * np.rint(np.concatenate([low, high]) / LEVEL_STEP)
        picture = levels.clip(0, 255).astype(np.uint8).reshape(-1, len(lefts))
        return cls(size_px=size_px, planes=planes, ranges=_encoded(picture), surround=_encoded(surround))

    def ranges_in(self, shape: tuple[int, ...]) -> Ranges | None:
        """Return the ranges as bytes, in planes of this shape, or None if one is grey and the other in colour."""
        if shape[0] != self.planes:
            return None
        picture = _decoded(self.ranges)
        tiles = picture.reshape(2, self.planes, -1, picture.shape[1])
        rows = np.arange(shape[1]) * tiles.shape[2] // shape[1]
        columns = np.arange(shape[2]) * tiles.shape[3] // shape[2]
        return Ranges(*np.ascontiguousarray(tiles[:, :, rows][..., columns]))

    @property
    def surround_mask(self) -> np.ndarray:
        return _decoded(self.surround)

    @model_validator(mode="after")
    def _is_intact(self) -> Self:
        try:
            has_whole_planes = len(_decoded(self.ranges)) % (2 * self.planes) == 0
            is_intact = has_whole_planes and self.surround_mask.shape == (SURROUND_SIDE, SURROUND_SIDE)
        except (ValueError, cv2.error):
            is_intact = False
        if not is_intact:
            raise ValueError("it is not as `lastream teach` wrote it. Teach again, or remove the section")
        return self


def _tile_starts(cells: int, tiles: int) -> np.ndarray:
    """Return the first cell of each tile along one side."""
    return -(-np.arange(tiles) * cells // tiles)


def _encoded(picture: np.ndarray) -> str:
    _, png = cv2.imencode(".png", picture, [cv2.IMWRITE_PNG_COMPRESSION, 9])
    return base64.encodebytes(png.tobytes()).decode()


def _decoded(text: str) -> np.ndarray:
    """Return the picture in a base-64 PNG file. Raises ValueError if it is damaged or too large."""
    picture = cv2.imdecode(np.frombuffer(base64.b64decode(text), np.uint8), cv2.IMREAD_GRAYSCALE)
    if picture is None or picture.size > 24 * MAX_TILES:
        raise ValueError("no such picture")
    return picture
