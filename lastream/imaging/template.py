"""Template matching: how well a small picture fits at each position in a larger one."""

from typing import Literal, NamedTuple, get_args

import cv2
import numpy as np

from lastream.values.errors import InputError
from lastream.values.frame import grey_levels, white_level_of

Measure = Literal["euclidean", "absolute", "correlation", "normalised"]
MEASURES: tuple[Measure, ...] = get_args(Measure)
_FLAT = 1e-9  # a region whose variance is under this share of its mean square is blank, apart from rounding


class Match(NamedTuple):
    x: float  # of the template's centre in the image
    y: float
    score: float  # at the best whole pixel


def score_map(
    image: np.ndarray, template: np.ndarray, measure: Measure = "normalised", centred: bool = False
) -> np.ndarray:
    """The score with the template's top left corner at each [y, x] where all of it lies in the image.

    With g the image under the template t: `euclidean` is sqrt(sum (g - t)^2), `absolute` sum |g - t|, `correlation`
    sum g t, and `normalised` that over sqrt(sum g^2 sum t^2), which is nearly 1 even where the image is blank.
    `centred` first subtracts the means of g and t, so that brightness does not count and a blank correlates at 0.
    Lower is better for the first two measures, and higher for the others.
    """
    if measure not in MEASURES:
        raise InputError(f"The measure must be one of {', '.join(MEASURES)}, not {measure!r}.")
    white_level = max(white_level_of(image), white_level_of(template))  # distances need both on one scale
    image, template = grey_levels(image, white_level), grey_levels(template, white_level)
    if template.shape[0] > image.shape[0] or template.shape[1] > image.shape[1]:
        sizes = [f"{each.shape[1]}x{each.shape[0]} px" for each in (template, image)]
        raise InputError(f"The template, {sizes[0]}, does not fit in the image, {sizes[1]}.")
    if centred:
        image, template = image - image.mean(), template - template.mean()
    if measure == "absolute":
        return _absolute(image, template, centred)
    products = cv2.matchTemplate(image, template, cv2.TM_CCORR).astype(np.float64)
    if measure == "correlation":
        return products
    squares = spread = _box_sums(np.square(image, dtype=np.float64), template.shape)
    if centred:
        spread = squares - _box_sums(image, template.shape) ** 2 / template.size
    own = np.square(template, dtype=np.float64).sum()
    if measure == "euclidean":
        return np.sqrt(np.maximum(spread - 2 * products + own, 0))
    varies = spread * own > _FLAT * (squares + template.size) * own
    return np.clip(products / np.sqrt(np.where(varies, spread * own, np.inf)), -1, 1)


def best_match(image: np.ndarray, template: np.ndarray, measure: Measure = "normalised", centred: bool = True) -> Match:
    """Where the template fits best, to a fraction of a pixel. The arguments are those of `score_map`."""
    scores = score_map(image, template, measure, centred)
    # Near its minimum, the squared Euclidean distance is a parabola and the absolute difference is a V.
    merits = {"euclidean": -np.square(scores), "absolute": -scores}.get(measure, scores)
    row, column = divmod(int(merits.argmax()), merits.shape[1])
    x = column + _offset(merits[row], column, measure) + (template.shape[1] - 1) / 2
    y = row + _offset(merits[:, column], row, measure) + (template.shape[0] - 1) / 2
    return Match(x, y, float(scores[row, column]))


def _offset(merits: np.ndarray, index: int, measure: Measure) -> float:
    if not 0 < index < len(merits) - 1:
        return 0.0
    return _peak_offset(merits[index - 1], merits[index], merits[index + 1], pointed=measure == "absolute")


def _peak_offset(before: float, at: float, after: float, pointed: bool = False) -> float:
    """From the highest of three even samples to the top of the parabola through them, or of the V if `pointed`."""
    drop = at - min(before, after) if pointed else 2 * at - before - after
    return float((after - before) / (2 * drop)) if drop > 0 else 0.0


def _box_sums(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    sums, (height, width) = cv2.integral(image, sdepth=cv2.CV_64F), shape
    return sums[height:, width:] - sums[:-height, width:] - sums[height:, :-width] + sums[:-height, :-width]


def _absolute(image: np.ndarray, template: np.ndarray, centred: bool) -> np.ndarray:
    """An FFT cannot speed this sum up, so loop over the positions or the template's pixels, whichever are fewer."""
    height, width = template.shape
    means = _box_sums(image, template.shape) * (centred / template.size)
    scores = np.zeros(means.shape)
    if scores.size <= template.size:
        for y, x in np.ndindex(scores.shape):
            region = image[y : y + height, x : x + width]
            scores[y, x] = cv2.norm(region - float(means[y, x]) if centred else region, template, cv2.NORM_L1)
    else:
        for y, x in np.ndindex(template.shape):
            scores += np.abs(image[y : y + len(scores), x : x + scores.shape[1]] - means - template[y, x])
    return scores
