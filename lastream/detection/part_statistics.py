"""Kernels that estimate the part model from the latest views of parts, pooled with what `teach` stored."""

import numpy as np

from lastream.detection.ellipse import ELLIPSE_FIELDS, effective_radius, length, rough_level
from lastream.detection.tones import BINS, BINS_REACH_SIGMAS, RING_RADII, radius_at, ring_tones
from lastream.imaging.pyramid import Pyramid, level_of
from lastream.kernels.jit import Record, inline, kernel, step
from lastream.kernels.simd import LANES, convert, total

SAME_SIZE = 0.25  # views whose log radii differ by less are of one kind of part
MAX_LOBES = 0.35  # a rim with a stronger wave in its outline may be a polygon's, and is not learned from
_CLEAN_COVERAGE, _FAIR_COVERAGE = 0.8, 0.5  # only a clean outline can show a new size

# A part is viewed once it has travelled, which machinery does not, and again each time it has gone a good way further.
_FIRST_TRAVEL_RADII, _NEXT_TRAVEL_RADII = 0.3, 1.5
VIEWS_AT_ONCE = 4  # the largest, so that a crowd of small things does not push the parts out of the model

_TAUGHT_VIEWS = 24  # a taught model weighs as much as this many views, at the most
_LEVEL_RADII = 6.0  # the size is taken not to change with the place, as firmly as by one view so many radii off
_ALL_CRISP = 0.9  # among parts that are so often crisp circles, a poor outline is something else

# Parts may differ by this much more than those seen, and by more while few have been seen.
_RADIUS_SLACK, _OVAL_SLACK = 0.06, 0.04
TONE_SLACK = np.array([0.1, 0.01, 0.01])
_FEW_PARTS = 4  # with this many, the slack's variance is doubled

_BIN_MIDDLES = BINS_REACH_SIGMAS * np.linspace(-1, 1, 2 * BINS + 1)[1::2]
_WIDE_VARIANCE = 1.3

# One part in one frame.
VIEW = np.dtype(
    [
        *ELLIPSE_FIELDS,
        ("log_radius", np.float64),
        ("key", np.int64),  # of its track
        ("travelled_px", np.float64),  # by that track
        ("is_crisp", np.bool_),  # its edges alone left no doubt
        ("is_used", np.bool_),  # it has the size of the part, so the estimate rests on it
        ("tone", np.float64, (2, 3)),  # the mean on each ring
        ("products", np.float64, (2, 3, 3)),  # the second moments of the tones
    ],
    align=True,
)

# What was seen of a part. The oval and both variances are in shares of the radius.
STATISTICS = np.dtype(
    [
        ("parts", np.int64),  # how many it rests on; 0 if nothing is known
        ("centre", np.complex128),  # these three give the size at each place, as in MODEL
        ("radius", np.float64),
        ("slope", np.complex128),
        ("radius_variance", np.float64),
        ("oval", np.complex128),
        ("oval_variance", np.float64),  # of each of its two components
        ("crisp_share", np.float64),
        ("tone", np.float64, (2, 3)),
        ("tone_covariance", np.float64, (2, 3, 3)),
    ],
    align=True,
)


@kernel
def choose_due(rims: np.ndarray, views: np.ndarray, models: np.ndarray, chosen: np.ndarray) -> int:
    """Copy to `chosen` the largest rims that were seen well and are due another view. Gives their number.

    `chosen` needs room for one more than VIEWS_AT_ONCE.
    """
    count = 0
    for rim in rims:
        if rim.key > 0 and _was_seen_well(rim, models[0]) and _is_due(rim, views):
            place = min(count, VIEWS_AT_ONCE)
            while place and chosen[place - 1].radius < rim.radius:
                chosen[place] = chosen[place - 1]
                place -= 1
            chosen[place] = rim
            count += 1
    return min(count, VIEWS_AT_ONCE)


@inline
def _was_seen_well(rim: Record, model: Record) -> bool:
    if rim.coverage >= _CLEAN_COVERAGE and rim.plain_evidence > 0 and rim.lobes < MAX_LOBES:
        return True
    has_parts_size = model.radius > 0 and abs(rim.radius / radius_at(model, rim.centre) - 1) < 3 * model.radius_sigma
    return has_parts_size and rim.coverage >= _FAIR_COVERAGE and rim.visible >= 0.9


@inline
def _is_due(rim: Record, views: np.ndarray) -> bool:
    due_at_px = _FIRST_TRAVEL_RADII * rim.radius
    for view in views:
        if view.key == rim.key:
            due_at_px = max(due_at_px, view.travelled_px + _NEXT_TRAVEL_RADII * rim.radius)
    return rim.travelled_px > due_at_px


@kernel
def read_views(pyramid: Pyramid, rims: np.ndarray, may_be_crisp: bool, views: np.ndarray, first: int) -> None:
    """Make a view of each rim, in the ring buffer `views`, from index `first` on."""
    for i in range(rims.size):
        rim = rims[i]
        view = views[(first + i) % views.size]
        view.centre, view.radius, view.oval = rim.centre, rim.radius, rim.oval
        view.log_radius = np.log(rim.radius)
        view.key = rim.key
        view.travelled_px = rim.travelled_px
        is_round = length(rim.oval) < 0.05 * rim.radius
        view.is_crisp = may_be_crisp and is_round and rim.coverage >= 0.9 * rim.visible and rim.lean < 0.1
        level = rough_level(pyramid, effective_radius(view))
        for ring in range(2):
            tones = ring_tones(level_of(pyramid, level), level, view, RING_RADII[ring])
            for a in range(3):
                tone = convert(tones[a], np.float64)
                view.tone[ring, a] = total(tone) / LANES
                for b in range(3):
                    view.products[ring, a, b] = total(tone * convert(tones[b], np.float64)) / LANES


@kernel
def estimate(views: np.ndarray, size_range: float, taught: np.ndarray, learned: np.ndarray, models: np.ndarray) -> None:
    """Fill `learned` and `models` from the views and from `taught`. Each of those three arrays holds one record.

    Views whose log radius is further than `size_range` from the part's are left out.
    """
    _choose_views(views, size_range, taught[0], learned[0])
    _pool_shapes(views, taught[0], learned[0])
    _pool_tones(views, taught[0], learned[0])
    _set_model(learned[0], size_range == SAME_SIZE, models[0])


@inline
def _choose_views(views: np.ndarray, size_range: float, taught: Record, learned: Record) -> None:
    """Mark the views that are of one kind of part, and fit their size.

    Without a taught model, that is the kind that covers the most area.
    """
    commonest = 0.0 if taught.parts else _commonest_log_radius(views)
    for view in views:
        view.is_used = not taught.parts and abs(view.log_radius - commonest) < SAME_SIZE
    _fit_size(views, taught, learned)
    for _ in range(3):  # each round takes in more of a row of parts that recedes from the camera
        nearest = np.inf
        for view in views:
            nearest = min(nearest, _size_ratio(view, learned))
        limit = np.exp(2 * SAME_SIZE) if taught.parts else max(np.exp(size_range), nearest)
        for view in views:
            view.is_used = _size_ratio(view, learned) <= limit
        _fit_size(views, taught, learned)


@inline
def _commonest_log_radius(views: np.ndarray) -> float:
    commonest = most_area = 0.0
    for view in views:
        area = 0.0
        for other in views:
            area += other.radius**2 * (abs(other.log_radius - view.log_radius) < SAME_SIZE)
        if area > most_area:
            most_area = area
            commonest = view.log_radius
    return commonest


@inline
def _size_ratio(view: Record, learned: Record) -> float:
    """The larger of the view's radius and the part's, over the smaller."""
    expected = radius_at(learned, view.centre)
    return max(view.radius, expected) / min(view.radius, expected)


@inline
def _taught_weight(taught: Record) -> int:
    return min(2 * taught.parts, _TAUGHT_VIEWS)


@step
def _fit_size(views: np.ndarray, taught: Record, learned: Record) -> None:
    """Fit the radius as a plane over the picture, drawn towards the taught size and slope, or else towards no slope."""
    count, places, radii = 0, 0j, 0.0
    for view in views:
        if view.is_used:
            count += 1
            places += view.centre
            radii += view.radius
    weight = _taught_weight(taught)
    taught_at = taught.centre if taught.slope != 0 or count == 0 else places * (1 / count)
    learned.centre = (places + weight * taught_at) * (1 / (count + weight))
    learned.radius = (radii + weight * taught.radius) / (count + weight)

    # The normal equations of the slope.
    stiffness = max(weight, 1) * (_LEVEL_RADII * learned.radius) ** 2 / 4
    offset = taught_at - learned.centre
    xx = stiffness + weight * offset.real**2
    yy = stiffness + weight * offset.imag**2
    xy = weight * offset.real * offset.imag
    right = stiffness * taught.slope + weight * (taught.radius - learned.radius) * offset
    for view in views:
        if view.is_used:
            offset = view.centre - learned.centre
            xx += offset.real**2
            yy += offset.imag**2
            xy += offset.real * offset.imag
            right += (view.radius - learned.radius) * offset
    slope = complex(yy * right.real - xy * right.imag, xx * right.imag - xy * right.real)
    learned.slope = slope * (1 / (xx * yy - xy * xy))


@inline
def _pool_shapes(views: np.ndarray, taught: Record, learned: Record) -> None:
    count = _taught_weight(taught)
    size_squares = count * taught.radius_variance
    ovals = count * taught.oval
    oval_squares = count * (length(taught.oval) ** 2 + 2 * taught.oval_variance)
    crisp = count * taught.crisp_share
    learned.parts = taught.parts
    for i in range(views.size):
        view = views[i]
        if view.is_used:
            count += 1
            size_squares += (view.radius / radius_at(learned, view.centre) - 1) ** 2
            ovals += view.oval * (1 / view.radius)
            oval_squares += (length(view.oval) / view.radius) ** 2
            crisp += view.is_crisp
            learned.parts += _is_first_of_its_part(views, i)
    learned.radius_variance = size_squares / count
    learned.oval = ovals * (1 / count)
    learned.oval_variance = max(oval_squares / count - length(learned.oval) ** 2, 0.0) / 2
    learned.crisp_share = crisp / count


@inline
def _is_first_of_its_part(views: np.ndarray, index: int) -> bool:
    earlier = index - 1
    while earlier >= 0 and not (views[earlier].is_used and views[earlier].key == views[index].key):
        earlier -= 1
    return earlier < 0


@inline
def _pool_tones(views: np.ndarray, taught: Record, learned: Record) -> None:
    weight = _taught_weight(taught)
    for ring in range(2):
        for a in range(3):
            for b in range(a + 1):
                count = weight
                tones = weight * taught.tone[ring, a]
                products = weight * taught.tone_covariance[ring, a, b] + tones * taught.tone[ring, b]
                for view in views:
                    if view.is_used:
                        count += 1
                        tones += view.tone[ring, a]
                        products += view.products[ring, a, b]
                learned.tone[ring, a] = tones / count
                covariance = products / count - learned.tone[ring, a] * learned.tone[ring, b]
                learned.tone_covariance[ring, a, b] = learned.tone_covariance[ring, b, a] = covariance


@inline
def _set_model(learned: Record, is_stream: bool, model: Record) -> None:
    """Widen the statistics by the slack, and put them in the form that the search reads."""
    widening = 1 + _FEW_PARTS / learned.parts
    model.centre, model.radius, model.slope = learned.centre, learned.radius, learned.slope
    model.oval = learned.oval
    model.is_needed = learned.crisp_share < _ALL_CRISP
    model.certainty = is_stream / widening
    model.radius_sigma = np.sqrt(learned.radius_variance + _RADIUS_SLACK**2 * (1 + 1 / learned.parts))
    model.oval_sigma = np.sqrt(learned.oval_variance + _OVAL_SLACK**2 * widening)
    for ring in range(2):
        covariance = learned.tone_covariance[ring]
        for axis in range(3):
            model.tone[ring, axis] = learned.tone[ring, axis]
            variance = _set_whitening_row(covariance, widening, axis, model.whitening[ring])
            _set_shares(max(variance, 0.01), model.shares[ring, axis])


@inline
def _set_whitening_row(covariance: np.ndarray, widening: float, axis: int, whitening: np.ndarray) -> float:
    """One step of Gram-Schmidt under the widened covariance. The rows make the inverse of its Cholesky factor.

    Gives the variance of the tones that were seen, along this whitened axis.
    """
    row = whitening[axis]
    for c in range(3):
        row[c] = c == axis
    for earlier in range(axis):
        overlap = 0.0
        for c in range(3):
            overlap += covariance[axis, c] * whitening[earlier, c]
        for c in range(3):
            row[c] -= overlap * whitening[earlier, c]
    seen = slack = 0.0
    for a in range(3):
        slack += widening * (row[a] * TONE_SLACK[a]) ** 2
        for b in range(3):
            seen += row[a] * covariance[a, b] * row[b]
    for c in range(3):
        row[c] /= np.sqrt(seen + slack)
    return seen / (seen + slack)


@inline
def _set_shares(variance: float, shares: np.ndarray) -> None:
    """The share of a part's pixels in each bin of one axis: as wide as parts may be, and as peaked as they were.

    Without the peak, the parts that are not yet found in a picture would outweigh the model in their own bins.
    """
    peaked_sum = wide_sum = 0.0
    for middle in _BIN_MIDDLES:
        peaked_sum += np.exp(-0.5 * middle**2 / variance)
        wide_sum += np.exp(-0.5 * middle**2 / _WIDE_VARIANCE)
    for i in range(BINS):
        peaked = np.exp(-0.5 * _BIN_MIDDLES[i] ** 2 / variance) / peaked_sum
        wide = np.exp(-0.5 * _BIN_MIDDLES[i] ** 2 / _WIDE_VARIANCE) / wide_sum
        shares[i] = max(peaked, wide)
