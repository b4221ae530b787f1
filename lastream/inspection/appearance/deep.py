"""The deep look: a pretrained network describes each cell of a part, beside the plain filters.

The network knows what a crack or a stain is, however the parts vary, but is nearly blind to colour and to specks.
"""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from lastream.imaging.sampling import polar_grid, quick_quantile, sample
from lastream.inspection.appearance.describer import Describer
from lastream.inspection.appearance.features import CELL, CHANNELS, COLUMNS, ROWS, Look
from lastream.inspection.appearance.memory import BLOCK, FILTER_METRIC, Metric
from lastream.inspection.appearance.network import PATCH_PX, WIDTH, Network
from lastream.inspection.appearance.unwrap import ANGLES, REACH, Material, PartPicture, place_of
from lastream.inspection.appearance.weights import REPOSITORY, checksum_of, find_weights, read_weights
from lastream.values.errors import ConfigError, LastreamError
from lastream.values.geometry import Circle

# These were set on metal nuts, hexagonal nuts, hazelnut kernels and castings. A stored model depends on all of them.
_PATCHES = 20  # along a side. For the same run time, more patches found more defects than more layers did.
_LAYERS = 6
_NOISE, _WEIGHT = 0.5, 0.25  # of each of the network's channels, where a filter weighs 1
_POWER = 1.5  # good and bad parts then score about as they do with the filters alone
_GREY = 115.0  # the mean level to which a part is normalised
_PEDESTAL = 30.0  # added first, so that a black part is not all noise

_KEPT_CHANNELS = WIDTH - WIDTH % CHANNELS  # the memory bank compares whole groups of channels
_SIDE_PX = _PATCHES * PATCH_PX
_AXIS = np.linspace(-REACH, REACH, 2 * _SIDE_PX + 1)[1::2]
# The polar coordinates of each pixel of the network's input.
_RHO, _ANGLE = np.hypot(_AXIS, _AXIS[:, None]), np.arctan2(_AXIS[:, None], _AXIS)
_CELL_MIDDLES = polar_grid((np.arange(ROWS) + 0.5) / ROWS, COLUMNS) * np.exp(1j * np.pi * (CELL - 1) / ANGLES)
_CELL_PLACES = (_CELL_MIDDLES + 1 + 1j) * _PATCHES / 2 - (0.5 + 0.5j)  # in the grid of patches


@dataclass(frozen=True)
class DeepDescriber(Describer):
    """Adds the network's channels. It holds only the checksum of the weights, so it is cheap to make and to copy."""

    checksum: str

    metric = Metric(
        noise=np.append(FILTER_METRIC.noise, np.full(_KEPT_CHANNELS, _NOISE)),
        weights=np.append(FILTER_METRIC.weights, np.full(_KEPT_CHANNELS, _WEIGHT)),
        pooling=FILTER_METRIC.pooling,
        size=4 * BLOCK,
        stride=2,  # a patch is wider than a cell
        power=_POWER,
    )
    min_limit = 6.5**_POWER  # set on drawn parts, which differ by the camera's noise alone
    turn_rays = ANGLES
    most_turns = 12
    suits_streams = False

    @classmethod
    def with_weights_in(cls, folder: Path | None) -> Self:
        """Return a describer whose network is loaded. Raises LastreamError."""
        describer = cls(checksum_of(find_weights(folder)), weights=folder)
        describer.prepare()
        return describer

    def prepare(self) -> None:
        try:
            _network(self.checksum, self.weights)
        except LastreamError as error:  # so that a running station refuses such a job, and goes on
            raise ConfigError(str(error)) from None

    def describe(self, look: Look, picture: PartPicture, pose: Circle, material: Material, phase: float) -> Look:
        patches = _network(self.checksum, self.weights).describe(material_picture(picture, pose, material, phase))
        # OpenCV samples at most four channels at once.
        fours = np.split(patches[..., :_KEPT_CHANNELS], _KEPT_CHANNELS // 4, axis=2)
        cells = np.dstack([sample(np.ascontiguousarray(four), _CELL_PLACES) for four in fours])
        return look._replace(learned=cells.astype(np.float16))


def material_picture(picture: PartPicture, pose: Circle, material: Material, phase: float = 0.0) -> np.ndarray:
    """Return the network's RGB input: the part at a fixed size and exposure, with grey for belt and neighbours."""
    angles = _ANGLE + phase * 2 * np.pi / ANGLES
    rays = np.rint(angles * ANGLES / (2 * np.pi)).astype(int) % ANGLES
    inner, outer = material.inner[rays], material.outer[rays]
    places = place_of(pose, _RHO.clip(inner, outer), angles)
    pixels, is_covered = picture.sampled(places, pitch_px=2 * REACH * pose.radius / _SIDE_PX)
    levels = np.broadcast_to(pixels[..., ::-1], (_SIDE_PX, _SIDE_PX, 3)) + np.float32(_PEDESTAL)
    is_material = (inner <= _RHO) & (outer >= _RHO) & ~is_covered
    if not is_material.any():
        return np.full(levels.shape, _GREY, np.float32)
    contrast = levels / quick_quantile(levels[is_material][::7]) - 1
    inside = np.maximum(2 * cv2.blur(is_material.astype(np.float32), (5, 5)) - 1, 0) * is_material
    return np.asarray(_GREY * (1 + inside[..., None] * contrast))


@lru_cache(2)
def _network(checksum: str, folder: Path | None) -> Network:
    path = find_weights(folder)
    weights = read_weights(path, checksum)
    try:
        return Network(weights, (_PATCHES, _PATCHES), _LAYERS)
    except (KeyError, ValueError):
        raise ConfigError(f"{path} holds the weights of another network than {REPOSITORY}.") from None
