"""The deep look: a pretrained network describes each cell of a part."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from lastream.inspection.appearance.describer import Describer
from lastream.inspection.appearance.network import Network
from lastream.inspection.appearance.weights import checksum_of, find_weights, read_weights

_PATCHES, _LAYERS = 16, 8


@dataclass(frozen=True)
class DeepDescriber(Describer):
    """It only names its weights, so it is cheap to make and to copy."""

    checksum: str

    suits_streams = False

    @classmethod
    def with_weights_in(cls, folder: Path | None) -> Self:
        """Ready for use. Raises LastreamError."""
        describer = cls(checksum_of(find_weights(folder)), weights=folder)
        describer.prepare()
        return describer

    def prepare(self) -> None:
        _network(self.checksum, self.weights)


@lru_cache(2)
def _network(checksum: str, folder: Path | None) -> Network:
    return Network(read_weights(find_weights(folder), checksum), (_PATCHES, _PATCHES), _LAYERS)
