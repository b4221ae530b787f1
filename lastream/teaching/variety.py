"""Warns if the taught parts were too few, repeats of each other, or of two looks, and pictures the evidence."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lastream.inspection.check import PartCrop
from lastream.teaching.samples import Sample

ENOUGH_PARTS = 20
_CARD_PX, _MOST_CARDS, _MOST_ROWS = 128, 10, 20
_REPEATED = 2  # pictures of each part, on average, beyond which they seem to be repeats


class Variety(NamedTuple):
    warnings: list[str]
    rows: list[Sequence[Sample]]  # of the picture that illustrates the warnings

    def picture(self) -> bytes:
        """A PNG file."""
        sheet = np.zeros(
            (_CARD_PX * len(self.rows), _CARD_PX * min(max(map(len, self.rows)), _MOST_CARDS), 3), np.uint8
        )
        for row, samples in enumerate(self.rows):
            for column, sample in enumerate(samples[:_MOST_CARDS]):
                crop = PartCrop.of(sample.views[0].frame, sample.views[0].part).marked([])
                card = cv2.resize(crop, (_CARD_PX, _CARD_PX), interpolation=cv2.INTER_AREA)
                sheet[_CARD_PX * row : _CARD_PX * (row + 1), _CARD_PX * column : _CARD_PX * (column + 1)] = card
        return cv2.imencode(".png", sheet)[1].tobytes()


def assess_variety(samples: Sequence[Sample], groups: Sequence[int], looks: Sequence[int], used: int) -> Variety:
    """`groups` and `looks` give each sample's physical part and its look. `used` includes samples with no views."""
    parts, warnings, rows = _split(samples, groups), [], []
    if len(by_look := _split(samples, looks)) > 1:
        usual, rare = sorted(by_look, key=len, reverse=True)
        rows = [usual, rare]
        warnings.append(
            f"The parts show two looks, and both will pass: {len(usual):,} are like {usual[0].name}, and {len(rare):,} "
            f"like {rare[0].name}. If one is wrong, as when they lie upside down, teach again without it."
        )
    if len(parts) < ENOUGH_PARTS and len(samples) >= _REPEATED * len(parts):
        rows += parts[:_MOST_ROWS]
        warnings.append(
            f"Too few different parts to know how good ones vary: the {len(samples):,} seem to be pictures of only "
            f"{len(parts)}, or of parts that lie alike. Show {ENOUGH_PARTS} or more, at all the turns that they take."
        )
    elif used < ENOUGH_PARTS:
        remedy = f"The limits are a guess; show {ENOUGH_PARTS} or more."
        warnings.append(f"Too few parts to know how good ones vary: {used}. {remedy}")
    return Variety(warnings, rows)


def _split(samples: Sequence[Sample], numbers: Sequence[int]) -> list[Sequence[Sample]]:
    by_number: dict[int, list[Sample]] = {}
    for sample, number in zip(samples, numbers, strict=True):
        by_number.setdefault(number, []).append(sample)
    return list(by_number.values())
