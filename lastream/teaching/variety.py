"""Warns if the taught parts were too few, repeats of each other, or of two looks, and draws them for the user."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lastream.inspection.check import PartCrop
from lastream.teaching.samples import Sample

ENOUGH_PARTS = 20
_TILE_PX = 128
_MAX_COLUMNS, _MAX_ROWS = 10, 20
_REPEATS = 2  # with this many pictures of each part on average, the warning is of repeats


class Variety(NamedTuple):
    warnings: list[str]
    rows: list[Sequence[Sample]]  # the parts in each row of the picture that illustrates the warnings

    def picture(self) -> bytes:
        """Return a contact sheet of the rows, as a PNG file."""
        columns = min(max(map(len, self.rows)), _MAX_COLUMNS)
        sheet = np.zeros((_TILE_PX * len(self.rows), _TILE_PX * columns, 3), np.uint8)
        for row, samples in enumerate(self.rows):
            for column, sample in enumerate(samples[:_MAX_COLUMNS]):
                crop = PartCrop.of(sample.views[0].frame, sample.views[0].part).marked([])
                tile = cv2.resize(crop, (_TILE_PX, _TILE_PX), interpolation=cv2.INTER_AREA)
                sheet[_TILE_PX * row : _TILE_PX * (row + 1), _TILE_PX * column : _TILE_PX * (column + 1)] = tile
        return cv2.imencode(".png", sheet)[1].tobytes()


def assess_variety(good: Sequence[Sample], identities: Mapping[Sample, int], looks: Mapping[Sample, int]) -> Variety:
    """Return the warnings about the good parts' variety.

    `identities` and `looks` number the physical part and the look of each sample that taught the appearance.
    """
    pictured = [sample for sample in good if sample in identities]
    by_part = _grouped(pictured, identities)
    by_look = _grouped(pictured, looks)
    warnings = []
    rows = []
    if len(by_look) > 1:
        usual, rare = sorted(by_look, key=len, reverse=True)
        rows = [usual, rare]
        warnings.append(
            f"The parts show two looks, and both will pass: {len(usual):,} are like {usual[0].name}, and {len(rare):,} "
            f"like {rare[0].name}. If one is wrong, as when they lie upside down, teach again without it."
        )
    if len(by_part) < ENOUGH_PARTS and len(pictured) >= _REPEATS * len(by_part):
        rows += by_part[:_MAX_ROWS]
        warnings.append(
            f"Too few different parts to know how good ones vary: the {len(pictured):,} seem to be pictures of only "
            f"{len(by_part)}, or of parts that lie alike. Show {ENOUGH_PARTS} or more, turned as they will be in use."
        )
    elif len(good) < ENOUGH_PARTS:
        remedy = f"The limits are a guess; show {ENOUGH_PARTS} or more."
        warnings.append(f"Too few parts to know how good ones vary: {len(good)}. {remedy}")
    return Variety(warnings, rows)


def _grouped(samples: Sequence[Sample], numbers: Mapping[Sample, int]) -> list[Sequence[Sample]]:
    by_number: dict[int, list[Sample]] = {}
    for sample in samples:
        by_number.setdefault(numbers[sample], []).append(sample)
    return list(by_number.values())
