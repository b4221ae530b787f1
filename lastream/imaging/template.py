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
    """Return the score with the template's top left corner at each [y, x] where all of it lies in the image.

    With t the template and g the image under it, the measures are:

    - `euclidean`: sqrt(sum (g - t)^2). Lower is better.
    - `absolute`: sum |g - t|. Lower is better.
    - `correlation`: sum g t. Higher is better.
    - `normalised`: sum g t / sqrt(sum g^2 sum t^2). Higher is better, but even a blank image scores nearly 1.

    `centred` first subtracts the means of g and t, so that brightness does not count and a blank correlates at 0.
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
        return _absolute_differences(image, template, centred)
    products = cv2.matchTemplate(image, template, cv2.TM_CCORR).astype(np.float64)
    if measure == "correlation":
        return products
    sums_of_squares = _box_sums(np.square(image, dtype=np.float64), template.shape)
    image_energy = sums_of_squares
    if centred:
        image_energy = sums_of_squares - _box_sums(image, template.shape) ** 2 / template.size
    template_energy = np.square(template, dtype=np.float64).sum()
    if measure == "euclidean":
        return np.sqrt(np.maximum(image_energy - 2 * products + template_energy, 0))
    energies = image_energy * template_energy
    neither_is_blank = energies > _FLAT * (sums_of_squares + template.size) * template_energy
    return np.clip(products / np.sqrt(np.where(neither_is_blank, energies, np.inf)), -1, 1)


def best_match(image: np.ndarray, template: np.ndarray, measure: Measure = "normalised", centred: bool = True) -> Match:
    """Return where the template fits best, to a fraction of a pixel. The arguments are those of `score_map`."""
    scores = score_map(image, template, measure, centred)
    if measure == "euclidean":
        merits = -np.square(scores)  # the square is a parabola near its minimum
    elif measure == "absolute":
        merits = -scores
    else:
        merits = scores
    row, column = divmod(int(merits.argmax()), merits.shape[1])
    x = column + _subpixel_offset(merits[row], column, measure) + (template.shape[1] - 1) / 2
    y = row + _subpixel_offset(merits[:, column], row, measure) + (template.shape[0] - 1) / 2
    return Match(x, y, float(scores[row, column]))


def _subpixel_offset(merits: np.ndarray, index: int, measure: Measure) -> float:
    """Return the offset from the highest sample to the peak between its neighbours, or 0 at either end.

    The peak is taken to be a parabola, except that of the absolute difference, which is pointed like a V.
    """
    if not 0 < index < len(merits) - 1:
        return 0.0
    before, at, after = merits[index - 1 : index + 2]
    drop = at - min(before, after) if measure == "absolute" else 2 * at - before - after
    return float((after - before) / (2 * drop)) if drop > 0 else 0.0


def _box_sums(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the sum of the image under a box of this shape, at each position where the box fits."""
    sums = cv2.integral(image, sdepth=cv2.CV_64F)
    height, width = shape
    return sums[height:, width:] - sums[:-height, width:] - sums[height:, :-width] + sums[:-height, :-width]


def _absolute_differences(image: np.ndarray, template: np.ndarray, centred: bool) -> np.ndarray:
    """Return the sum of absolute differences at each position.

    An FFT cannot speed this sum up, so it loops over the positions or the template's pixels, whichever are fewer.
    """
    height, width = template.shape
    means = _box_sums(image, template.shape) * (centred / template.size)  # zeros unless centred
    scores = np.zeros(means.shape)
    if scores.size <= template.size:
        for y, x in np.ndindex(scores.shape):
            region = image[y : y + height, x : x + width]
            scores[y, x] = cv2.norm(region - float(means[y, x]) if centred else region, template, cv2.NORM_L1)
    else:
        for y, x in np.ndindex(template.shape):
            scores += np.abs(image[y : y + len(scores), x : x + scores.shape[1]] - means - template[y, x])
    return scores
