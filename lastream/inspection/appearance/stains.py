"""Paints a plain stain on good parts, to find how wide an appearance limit may be before such a defect would pass.

The spread of good parts says only how wide a limit they need. Where they vary much, as fruit does, that is too wide.
"""

import cmath
from collections.abc import Sequence

import cv2
import numpy as np

from lastream.inspection.appearance.form import Specimen
from lastream.inspection.appearance.model import AppearanceModel

# These were set on a belt of apples, printed caps and drawn fruit.
_STAINED_PARTS = 12  # good parts are painted again and again if there are fewer
_HIDDEN_SHARE = 1 / 3  # of the stains, which may fall on like print or behind a neighbour, and do not set the limit
_MARGIN = 0.85  # the limit is at most this share of the other stains' least distance
_STAIN_RADII = 0.25  # its radius, in the part's
_STAIN_GAIN = 0.3  # a stain leaves this share of the light
_BLUR_PX = 0.8  # of its edge, as by a sharp lens. A hard edge would score up to twice as high as a real one.
# Where a face's brightest colour is under this share of white, a dark stain hardly shows, so a white one is painted.
_DARK_SHARE = 0.4


def rejecting_stains(model: AppearanceModel, good: Sequence[Specimen], lowest_limit: float) -> AppearanceModel:
    """Return the model with a limit that a plain stain exceeds, even if more good parts are then rejected.

    The limit is not taken below `lowest_limit`. A stain that stays within that is like the parts' own print.
    """
    if model.limit <= lowest_limit:
        return model
    scores = []
    for number, across in enumerate(np.linspace(0.25, 0.75, _STAINED_PARTS)):
        specimen = good[number * len(good) // _STAINED_PARTS]
        stained = _with_stain(specimen, across, angle=number)
        scores.append(model.compare(stained, max_score=np.inf).score)
    factor = min(_MARGIN * float(np.quantile(scores, _HIDDEN_SHARE)), 1.0)
    return model._replace(limit=max(factor * model.limit, lowest_limit))


def _with_stain(specimen: Specimen, across: float, angle: float) -> Specimen:
    """Return the part with a round stain, at the share `across` of the way from its centre or bore to its rim."""
    image, pose = specimen.image, specimen.rough
    offset_radii = specimen.bore + across * (1 - specimen.bore)
    centre = complex(pose.x, pose.y) + cmath.rect(offset_radii * pose.half_axes[1], angle)
    mask = np.zeros(image.shape[:2], np.uint8)
    cv2.circle(mask, (round(centre.real), round(centre.imag)), round(_STAIN_RADII * pose.radius), 1, cv2.FILLED)
    is_dark = max(cv2.mean(image, mask)[:3]) < _DARK_SHARE * specimen.white_level
    levels = np.atleast_3d(image).astype(np.float32)
    stain = specimen.white_level if is_dark else _STAIN_GAIN * levels
    cover = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), _BLUR_PX)[..., None]
    stained = levels + cover * (stain - levels)
    return specimen._replace(image=stained.astype(image.dtype).reshape(image.shape))
